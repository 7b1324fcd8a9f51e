"""The files of an export: writing them, and loading them as a model."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from transformers import AutoTokenizer, PreTrainedConfig
from transformers.utils import cached_file

from ..modeling.base_model import UnifyModel
from ..modeling.configuration import EXPORT_TYPE
from ..modeling.encoder.precision import native_precision
from ..modeling.errors import UsageError
from ..modeling.heads.sentence import QuestionScorer, SentenceHead
from ..modeling.models import MODELS

GRAPH, GRAPH_WEIGHTS, HEADS = "encoder.xml", "encoder.bin", "heads.safetensors"


def save_export(model: UnifyModel, graph: Any, int8: bool, folder: Path) -> None:
    from .runtime import openvino

    assert model.tokenizer is not None
    openvino.save_model(graph, folder / GRAPH, compress_to_fp16=False)
    (folder / HEADS).write_bytes(save({name: weight.contiguous() for name, weight in model.heads.state_dict().items()}))
    model.tokenizer.save_pretrained(folder)
    # The checkpoint's code stays behind, and its scores are not the export's.
    left_out = ("_name_or_path", "architectures", "auto_map", "custom_pipelines", "scores")
    source = json.loads(model.config.to_json_string(use_diff=False))
    source = {key: value for key, value in source.items() if key not in left_out}
    config = {"model_type": EXPORT_TYPE, "int8": int8, "source_config": source}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def export_config(name: str, hub: dict[str, Any]) -> dict[str, Any] | None:
    """None for anything but an export. What is wrong with that is for the checkpoints' loader to say."""
    try:
        config: dict[str, Any] = PreTrainedConfig.get_config_dict(name, **hub)[0]
    except OSError:
        return None
    return config if config.get("model_type") == EXPORT_TYPE else None


def load_export(name: str, saved: dict[str, Any], precision: str | None, hub: dict[str, Any]) -> UnifyModel:
    """The model's own class and heads, around the graph."""
    from .exported_encoder import ExportedEncoder, on_one_thread
    from .runtime import CORE

    model_class = MODELS[saved["source_config"]["model_type"]]
    config = model_class.config_class.from_dict(saved["source_config"])
    # Beside int8's rounding, bf16's is lost. A float export keeps to the checkpoint's answers.
    precision = precision or (native_precision(torch.device("cpu")) if saved["int8"] else "fp32")
    try:
        graph_file, weights_file, heads_file = (
            cached_file(name, file, **hub) for file in (GRAPH, GRAPH_WEIGHTS, HEADS)
        )
        graph, heads = CORE.read_model(graph_file, weights_file), load_file(heads_file)
        cached_file(name, "tokenizer.json", **hub)
        tokenizer = AutoTokenizer.from_pretrained(name, config=config.encoder_config, trust_remote_code=False, **hub)
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise UsageError(f"The export {name} is incomplete or damaged, so export it again. {reason}") from error
    model = model_class(config, ExportedEncoder(graph, config.encoder_config, precision), tokenizer)
    model.heads.load_state_dict(heads)
    for head in model.heads.values():
        if isinstance(head, SentenceHead | QuestionScorer):
            head.forward = on_one_thread(head.forward)  # type: ignore[method-assign]
    return model
