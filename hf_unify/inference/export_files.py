"""The files of an export: writing them, and loading them as a model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load_file, save
from transformers import AutoTokenizer, PreTrainedConfig
from transformers.utils import cached_file

from ..modeling.base_model import UnifyModel
from ..modeling.configuration import EXPORT_TYPE
from ..modeling.encoder.precision import DTYPES, native_precision
from ..modeling.errors import UsageError, require_choice
from ..modeling.heads.sentence import QuestionScorer, SentenceHead
from ..modeling.models import MODELS

if TYPE_CHECKING:
    from .runtime import Runner

# An export has one of these graphs: the encoder in OpenVINO's form or in ONNX, or the whole model in ONNX.
OPENVINO_GRAPH, ONNX_ENCODER, ONNX_MODEL = "encoder.xml", "encoder.onnx", "model.onnx"
OPENVINO_WEIGHTS, HEADS, TASKS = "encoder.bin", "heads.safetensors", "tasks.json"


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_export(model: UnifyModel, graph_name: str, int8: bool, folder: Path) -> None:
    """Writes all that `load_export` needs beside the graph."""
    assert model.tokenizer is not None
    (folder / HEADS).write_bytes(save({name: weight.contiguous() for name, weight in model.heads.state_dict().items()}))
    model.tokenizer.save_pretrained(folder)
    # The checkpoint's code stays behind, and its scores are not the export's.
    left_out = ("_name_or_path", "architectures", "auto_map", "custom_pipelines", "scores")
    source = json.loads(model.config.to_json_string(use_diff=False))
    source = {key: value for key, value in source.items() if key not in left_out}
    config = {"model_type": EXPORT_TYPE, "int8": int8, "graph": graph_name, "source_config": source}
    write_json(folder / "config.json", config)


def export_config(name: str, hub: dict[str, Any]) -> dict[str, Any] | None:
    """None for anything but an export. What is wrong with that is for the checkpoints' loader to say."""
    try:
        config: dict[str, Any] = PreTrainedConfig.get_config_dict(name, **hub)[0]
    except OSError:
        return None
    return config if config.get("model_type") == EXPORT_TYPE else None


def _runner(name: str, saved: dict[str, Any], precision: str, hub: dict[str, Any]) -> Runner:
    from .onnx_graph import encoder_of, move_zero_points
    from .runtime import CORE, OnnxRunner, OpenVinoRunner, has_vnni, onnx

    path = cached_file(name, graph_name := saved.get("graph", OPENVINO_GRAPH), **hub)
    if graph_name == OPENVINO_GRAPH:
        return OpenVinoRunner(CORE.read_model(path, cached_file(name, OPENVINO_WEIGHTS, **hub)), precision)
    encoder = encoder_of(onnx.load(path, format="protobuf", load_external_data=False))
    # OpenVINO's int8 is the faster with VNNI, and far slower without. Only it has half precision.
    if (saved["int8"] and has_vnni()) or precision != "fp32":
        move_zero_points(encoder.graph)
        return OpenVinoRunner(CORE.read_model(encoder.SerializeToString()), precision)
    return OnnxRunner(encoder.SerializeToString())


def model_around(runner: Runner, config: Any, tokenizer: Any, heads: dict[str, torch.Tensor]) -> UnifyModel:
    """The model's own class and heads, around the graph."""
    from .exported_encoder import ExportedEncoder, on_one_thread

    model = MODELS[config.model_type](config, ExportedEncoder(runner, config.encoder_config), tokenizer)
    model.heads.load_state_dict(heads)
    for head in model.heads.values():
        if isinstance(head, SentenceHead | QuestionScorer):
            head.forward = on_one_thread(head.forward)  # type: ignore[method-assign]
    return model.eval()


def load_export(name: str, saved: dict[str, Any], precision: str | None, hub: dict[str, Any]) -> UnifyModel:
    config = MODELS[saved["source_config"]["model_type"]].config_class.from_dict(saved["source_config"])
    # Beside int8's rounding, bf16's is lost. A float export keeps to the checkpoint's answers.
    precision = precision or (native_precision(torch.device("cpu")) if saved["int8"] else "fp32")
    require_choice("precision", precision, DTYPES)
    require_choice("graph of an export", saved.get("graph", OPENVINO_GRAPH), (OPENVINO_GRAPH, ONNX_ENCODER, ONNX_MODEL))
    try:
        runner, heads = _runner(name, saved, precision, hub), load_file(cached_file(name, HEADS, **hub))
        cached_file(name, "tokenizer.json", **hub)
        tokenizer = AutoTokenizer.from_pretrained(name, config=config.encoder_config, trust_remote_code=False, **hub)
    except UsageError:
        raise
    # Each kind of file has a reader with errors of its own.
    except Exception as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise UsageError(f"The export {name} is incomplete or damaged, so export it again. {reason}") from error
    return model_around(runner, config, tokenizer, heads)
