"""What a sentence-transformers encoder does to its tokens' vectors, where that is more than our own pooling."""

import json
from pathlib import Path
from typing import Any

from torch import nn
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

from ..modeling.errors import UsageError, listing
from ..modeling.loading import reading_weights

_ACTIVATIONS = {one.__name__: one for one in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)}
# Each as new files spell it, and as older ones do.
_POOLINGS = {"cls": ("cls", "cls_token"), "mean": ("mean", "mean_tokens")}


class SentenceModules:
    """The modules that `modules.json` lists. A plain encoder has none."""

    def __init__(self, name: str, hub: dict[str, Any]) -> None:
        self.name, self.hub = name, {key: value for key, value in hub.items() if key != "trust_remote_code"}

    @property
    def is_sentence_encoder(self) -> bool:
        return self._file("1_Pooling/config.json") is not None

    def projection(self, pooling: str) -> nn.Sequential:
        """The `Dense` layers after `pooling`. Refuses a model whose vectors those would not give."""
        path = self._file("modules.json")
        modules = json.loads(Path(path).read_bytes())[1:] if path else []
        layers: list[nn.Module] = []
        for module in modules:
            kind, folder = module["type"].rpartition(".")[2], module["path"]
            if kind == "Pooling":
                self._require_pooling(self._settings(folder), pooling)
            elif kind == "Dense":
                layers += self._dense(folder)
            # `embed` has its own say in the vectors' length.
            elif kind != "Dropout" and (kind != "Normalize" or module is not modules[-1]):
                raise self._refusal(f"a {kind} module")
        return nn.Sequential(*layers).requires_grad_(False)

    def _file(self, name: str) -> str | None:
        lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
        return cached_file(self.name, name, **lenient | self.hub)

    def _required(self, *names: str) -> str:
        if (path := next(filter(None, map(self._file, names)), None)) is None:
            raise UsageError(f"{self.name} lacks {names[0]}, which its modules.json calls for. Copy the whole model.")
        return path

    def _settings(self, folder: str) -> dict[str, Any]:
        return dict(json.loads(Path(self._required(f"{folder}/config.json")).read_bytes()))

    def _require_pooling(self, settings: dict[str, Any], pooling: str) -> None:
        marked = [key[len("pooling_mode_") :] for key, on in settings.items() if key.startswith("pooling_mode_") and on]
        modes = settings.get("pooling_mode") or marked
        modes = [modes] if isinstance(modes, str) else modes
        if len(modes) != 1 or modes[0] not in _POOLINGS[pooling]:
            raise self._refusal(f"pooling by {listing(modes)}")
        if not settings.get("include_prompt", True):
            raise self._refusal("pooling that leaves out the prompt")

    def _dense(self, folder: str) -> list[nn.Module]:
        settings = self._settings(folder)
        activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
        reads = settings.get("module_input_name", "sentence_embedding")
        if activation not in _ACTIVATIONS or settings.get("use_residual") or reads != "sentence_embedding":
            raise self._refusal(f"an unusual Dense module in {folder}")
        linear = nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True), "meta")
        path = self._required(f"{folder}/model.safetensors", f"{folder}/pytorch_model.bin")
        with reading_weights(self.name):
            nn.ModuleDict({"linear": linear}).load_state_dict(load_state_dict(path), assign=True)
        return [linear.float(), _ACTIVATIONS[activation]()]

    def _refusal(self, what: str) -> UsageError:
        return UsageError(
            f"{self.name} makes its vectors with {what}, which embed lacks. Run it with sentence-transformers. "
            "It can still be trained here, as model_name_or_path."
        )
