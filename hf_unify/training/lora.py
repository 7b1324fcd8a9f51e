"""LoRA adapters on the encoder, through peft. They are there only while the model trains."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError
from ..modeling.hub.portable_model import open_to_readers
from .training_args import UnifyTrainingArguments

_ADAPTER = "default"
# Not peft's name for it, or transformers would take the checkpoint for a bare adapter.
_TRAINED_WEIGHTS = "lora_state.safetensors"


def check_lora(args: UnifyTrainingArguments, has_own_optimizer: bool = False) -> None:
    if args.lora_alpha is not None and not (args.lora_rank and args.lora_alpha > 0):
        raise UsageError("lora_alpha must be above 0, and needs a lora_rank, such as 8.")
    if not args.lora_rank:
        return
    if args.freeze_encoder:
        raise UsageError(
            "lora_rank trains adapters in the encoder, and freeze_encoder forbids that. Remove one of them."
        )
    if has_own_optimizer:
        raise UsageError("An optimizer made beforehand would miss the adapters. Give optimizer_cls_and_kwargs instead.")
    if find_spec("peft") is None:
        raise UsageError("lora_rank needs peft, which is not installed. Install the extra 'lora', or: pip install peft")


@torch.no_grad()
def _as_merged(layer: Any, weights: dict[str, torch.Tensor], prefix: str, _: Any) -> None:
    """Puts a plain Linear's entries in the place of an adapted layer's, so that whatever saves writes a usual model."""
    for key in [key for key in weights if key.startswith(prefix)]:
        del weights[key]
    weights.update(layer.base_layer.state_dict(prefix=prefix))
    weights[f"{prefix}weight"] = layer.base_layer.weight + layer.get_delta_weight(_ADAPTER)


class Adapters:
    """Adds adapters to each linear layer of an encoder, in place, and freezes the rest of it.

    A checkpoint holds the merged model, and beside it the adapters, since rounding makes a merge irreversible.
    """

    def __init__(self, model: UnifyModel, rank: int, alpha: float | None) -> None:
        from peft import LoraConfig, LoraModel
        from peft.tuners.lora import LoraLayer

        self.model, encoder = model, model.encoder
        self.trainable = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
        config = LoraConfig(r=rank, lora_alpha=alpha or 2 * rank, target_modules="all-linear")
        self.tuner = LoraModel(encoder, config, _ADAPTER)
        for layer in encoder.modules():
            if isinstance(layer, LoraLayer):
                layer.register_state_dict_post_hook(_as_merged)

    def merge(self) -> None:
        self.tuner.merge_and_unload()
        for parameter in self.trainable:
            parameter.requires_grad_(True)

    def save(self, checkpoint: Path) -> None:
        trained = {name: weight.data for name, weight in self.model.named_parameters() if weight.requires_grad}
        save_file(trained | self.model.heads.state_dict(prefix="heads."), checkpoint / _TRAINED_WEIGHTS)
        open_to_readers(checkpoint)

    def load(self, checkpoint: Path) -> None:
        self.model.load_state_dict(load_file(checkpoint / _TRAINED_WEIGHTS), strict=False)
