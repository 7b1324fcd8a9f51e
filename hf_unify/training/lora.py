"""LoRA adapters on the encoder, through peft. They are there only while the model trains."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from ..modeling.errors import UsageError
from ..modeling.portable_model import open_to_readers
from .checkpoints import CheckpointTrainer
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
    """Adds adapters to each linear layer of an encoder, in place, and freezes the rest of it."""

    def __init__(self, encoder: PreTrainedModel, rank: int, alpha: float | None) -> None:
        from peft import LoraConfig, LoraModel
        from peft.tuners.lora import LoraLayer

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


class LoraTrainer(CheckpointTrainer):
    """A checkpoint holds the merged model, and beside it the adapters, since rounding makes a merge irreversible."""

    adapters: Adapters | None = None

    def _add_adapters(self) -> None:
        if self.args.lora_rank and self.adapters is None:
            self.adapters = Adapters(self.unify_model.encoder, self.args.lora_rank, self.args.lora_alpha)
            # An earlier `train` leaves both, made for other parameters.
            self.optimizer, self.model_wrapped = None, self.model

    def _merge_adapters(self) -> None:
        if self.adapters is not None:
            self.adapters.merge()
            self.adapters = None
            # The encoder has other weights now, and thresholds are to be fitted to those as they round.
            del self.identity
            self.outcomes_by_step.clear()

    def _write_files(self, staging: Path, resumable: bool) -> None:
        super()._write_files(staging, resumable)
        if self.adapters is not None and self.args.should_save:
            trained = {
                name: weight.data for name, weight in self.unify_model.named_parameters() if weight.requires_grad
            }
            save_file(trained | self.unify_model.heads.state_dict(prefix="heads."), staging / _TRAINED_WEIGHTS)
            open_to_readers(staging)

    def _load_weights(self, checkpoint: str, model: Any) -> None:
        if self.adapters is None:
            super()._load_weights(checkpoint, model)
        else:
            self.unify_model.load_state_dict(load_file(Path(checkpoint) / _TRAINED_WEIGHTS), strict=False)
