"""An encoder that is no part of transformers, and brings its own code."""

import sys
from pathlib import Path
from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig, AutoModel, PreTrainedModel
from transformers.dynamic_module_utils import custom_object_save, get_class_from_dynamic_module
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from ..errors import UsageError, first_line


def register_own_code(name: str, encoder: dict[str, Any], hub: dict[str, Any]) -> None:
    """Makes the Auto classes know the type of `encoder`, which is its part of a config.json."""
    family, classes = encoder["model_type"], encoder.get("auto_map") or {}
    if family in CONFIG_MAPPING_NAMES or family.startswith("hf_unify"):
        return
    if not {"AutoConfig", "AutoModel"} <= classes.keys():
        if family not in CONFIG_MAPPING:
            raise UsageError(f"{name} is a {family} model, which this version of transformers does not know.")
        return
    if not hub.get("trust_remote_code"):
        raise UsageError(f"{name} runs code of its own. Read that code, and if you trust it, set trust_remote_code.")
    options = {key: value for key, value in hub.items() if key not in ("trust_remote_code", "subfolder")}
    try:
        config, model = (
            get_class_from_dynamic_module(classes[key], name, **options) for key in ("AutoConfig", "AutoModel")
        )
    except (OSError, ImportError) as error:
        raise UsageError(f"Cannot load the code of {name}. {first_line(error)}") from error
    # Each of the two may come with a copy of the config's module.
    model.config_class = config
    AutoConfig.register(family, config, exist_ok=True)
    AutoModel.register(config, model, exist_ok=True)


def save_own_code(encoder: PreTrainedModel, folder: Path) -> list[str]:
    """Copies the encoder's code into a checkpoint, points its config at the copy, and gives the files' names."""
    if encoder.config.model_type in CONFIG_MAPPING_NAMES or not getattr(encoder.config, "auto_map", None):
        return []
    parts = {"AutoConfig": encoder.config, "AutoModel": encoder}
    files = {key: Path(sys.modules[type(part).__module__].__file__ or "") for key, part in parts.items()}
    encoder.config.auto_map = {key: f"{files[key].stem}.{type(part).__name__}" for key, part in parts.items()}
    return sorted({path.name for part in parts.values() for path in custom_object_save(part, folder)})
