"""Fetching configs, encoders and tokenizers, with a plain message where that fails."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file
from transformers.utils.logging import get_verbosity, set_verbosity, set_verbosity_error

from .configuration import EXPORT_TYPE, require_known_format
from .encoder.own_code import register_own_code
from .encoder_checks import require_finite
from .errors import UsageError, first_line, listing

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)


def hub_options(options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in _HUB_OPTIONS if options.get(key) is not None}


def public_name(name: str) -> str | None:
    """What a checkpoint may record of where it came from: a Hub id, and never a local path."""
    return None if os.path.exists(name) else name


def read_config(name: str, hub: dict[str, Any]) -> dict[str, Any]:
    try:
        config: dict[str, Any] = PreTrainedConfig.get_config_dict(name, **hub)[0]
    except OSError as error:
        raise UsageError(f"Cannot load {name!r} as a model's folder or Hub id. {first_line(error)}") from error
    if "model_type" not in config:
        raise UsageError(f"{name} holds no model: it has no config.json with a model_type.")
    if config["model_type"].startswith("hf_unify"):
        require_known_format(config.get("format_version", 1))
    if config["model_type"] == EXPORT_TYPE:
        raise UsageError(
            f"{name} is an export, which only Predictor, evaluate, predict and serve run. Use the original model."
        )
    register_own_code(name, config.get("encoder_config", config), hub)
    return config


def _optional_json(name: str, file: str, hub: dict[str, Any]) -> dict[str, Any]:
    hub = {key: value for key, value in hub.items() if key != "trust_remote_code"}
    path = cached_file(
        name, file, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False, **hub
    )
    return {} if path is None else dict(json.loads(Path(path).read_bytes()))


def stated_reading(name: str, hub: dict[str, Any]) -> dict[str, str]:
    """The `pooling` and `text_prefix` that a sentence-transformers encoder says it was trained with."""
    pooling = _optional_json(name, "1_Pooling/config.json", hub)
    is_mean = pooling.get("pooling_mode_mean_tokens") or pooling.get("pooling_mode") in ("mean", ["mean"])
    settings = _optional_json(name, "config_sentence_transformers.json", hub)
    prompts = {key.lower(): text for key, text in (settings.get("prompts") or {}).items()}
    # The makers of E5 and its like ask for the query's prompt wherever a text becomes a feature.
    wanted = ("classification", (settings.get("default_prompt_name") or "").lower(), "query")
    return {"pooling": "mean" if is_mean else "cls", "text_prefix": next(filter(None, map(prompts.get, wanted)), "")}


def encoder_config_of(saved: dict[str, Any]) -> PreTrainedConfig:
    """The encoder's part of what `read_config` gave, for our checkpoints and stock ones alike."""
    return AutoConfig.for_model(**saved.get("encoder_config", saved))


@contextmanager
def _without_load_report() -> Iterator[None]:
    """The report lists pretraining heads that nobody wants. The callers check what matters in it."""
    level = get_verbosity()
    set_verbosity_error()
    try:
        yield
    finally:
        set_verbosity(level)


@contextmanager
def reading_weights(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError, UnpicklingError, EOFError) as error:
        small = [path for path in Path(name).glob("*model*.*") if path.is_file() and path.stat().st_size < 1000]
        if any(path.read_bytes().startswith(b"version https://git-lfs") for path in small):
            raise UsageError(f"The weights of {name} are only a Git LFS pointer. Run `git lfs pull` there.") from error
        cure = " The file is damaged or cut short, so copy it again." if isinstance(error, SafetensorError) else ""
        raise UsageError(f"Cannot load the weights of {name}. {first_line(error).rstrip('.')}.{cure}") from error


def load_weights(auto_class: Any, name: str, hub: dict[str, Any]) -> tuple[PreTrainedModel, dict[str, Any]]:
    """In fp32, however the checkpoint is stored: half-precision weights lose small updates."""
    read_config(name, hub)
    # `read_config` has registered an encoder's own code. With kernels on, a GPU would fetch more code from the Hub.
    options = hub | {"trust_remote_code": False, "use_kernels": False}
    with reading_weights(name), _without_load_report():
        model, report = auto_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **options)
    require_finite(model, name)
    return model, report


def load_encoder(name: str, hub: dict[str, Any]) -> PreTrainedModel:
    encoder, report = load_weights(AutoModel, name, hub)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UsageError(f"{name} lacks the encoder weights {listing(missing, 4)}.")
    return encoder


def load_tokenizer(name: str, hub: dict[str, Any]) -> PreTrainedTokenizerBase | None:
    """None where the checkpoint has no tokenizer files."""
    config = encoder_config_of(read_config(name, hub))
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, config=config, **{"trust_remote_code": False} | hub)
    except (OSError, ValueError):
        return None
    # With no files, transformers makes up a tokenizer that holds only special tokens.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


def release_weight_files(model: PreTrainedModel) -> None:
    """Loaded weights may be mapped from their file, which Windows could then neither replace nor remove."""
    for tensor in model.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.clone()
