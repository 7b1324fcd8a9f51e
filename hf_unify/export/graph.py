"""An export that `Predictor` runs: one traced graph, in float or int8, for OpenVINO or ONNX Runtime."""

import copy
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..data.source import Source
from ..inference.export_files import (
    ONNX_ENCODER,
    ONNX_MODEL,
    OPENVINO_GRAPH,
    TASKS,
    model_around,
    save_export,
    write_json,
)
from ..inference.exported_encoder import ExportedEncoder
from ..inference.predictor import Predictor
from ..inference.runtime import CORE, OnnxRunner, OpenVinoRunner, onnx, openvino
from ..modeling.base_model import UnifyModel
from ..modeling.encoder.encoding import Reads, Tokens, encode
from ..modeling.errors import UsageError
from ..modeling.kinds.table import kind_of
from ..tasks.file_arguments import labelled_tasks
from .onnx_model import described_tasks, whole_graph
from .quantization import quantized
from .samples import SENTENCES, batch_of, uneven_batch, unpadded_batches
from .tracing import refusing, require_close, trace_encoder

logger = logging.getLogger(__name__)

# Protobuf, in which ONNX is stored, ends a little above this.
_LARGEST_ONNX_BYTES = 2.1e9
_TIMED_PASSES = 3


def _require_one_file(model: UnifyModel, int8: bool) -> None:
    if (size := model.num_parameters() * (1 if int8 else 4)) > _LARGEST_ONNX_BYTES:
        raise UsageError(
            f"An ONNX file holds at most 2.1 GB, and this model would take {size / 1e9:.1f} GB. "
            + ("Export it without --onnx and --int8." if int8 else "Add --int8, or leave out --onnx.")
        )


def _write_graph(model: UnifyModel, path: Path, int8: bool, scratch: Path) -> None:
    """The name of `path` says which form."""
    traced, tokens, config = scratch / "traced.onnx", uneven_batch(model), model.encoder.config
    with torch.no_grad():
        expected = encode(model.encoder, tokens, "summary")
    with refusing(f"This {config.model_type} encoder cannot be exported"):
        trace_encoder(model.encoder, traced)
        converted = CORE.read_model(traced) if path.name == OPENVINO_GRAPH else None
        runner = OnnxRunner(str(traced)) if converted is None else OpenVinoRunner(converted)
        require_close(encode(ExportedEncoder(runner, config), tokens, "summary"), expected)
    del runner
    if converted is not None:
        openvino.save_model(converted, path, compress_to_fp16=False)
        return
    graph = quantized(traced, unpadded_batches(model)) if int8 else onnx.load(traced)
    if path.name == ONNX_MODEL:
        parts = OnnxRunner(graph.SerializeToString()), copy.deepcopy(model.config), model.tokenizer
        graph = whole_graph(model_around(*parts, model.heads.state_dict()), graph, scratch)
    onnx.save(graph, path)


def _speed_up(original: Predictor, exported: Predictor, tokens: Tokens) -> float:
    """Of the encoder, which is all but a sliver of the work. The two take turns, and each one's best pass counts."""
    heads: Any = original.model.heads.values()
    reads: Reads = "first" if all(head.reads == "first" for head in heads) else "tokens"

    def seconds(predictor: Predictor) -> float:
        with predictor.answerer.running():
            started = time.perf_counter()
            encode(predictor.model.encoder, tokens, reads)
            return time.perf_counter() - started

    before, after = zip(*((seconds(original), seconds(exported)) for _ in range(1 + _TIMED_PASSES)), strict=True)
    return min(before) / min(after)


def _report_speed(original: Predictor, exported: Predictor) -> None:
    batch, single = (batch_of(original.model, texts) for texts in ((SENTENCES * 6)[:32], SENTENCES[:1]))
    logger.info(
        "Speed-up over the checkpoint in %s, measured on this CPU with %s thread(s): %.2fx on 32 short texts, "
        "and %.2fx on one.",
        original.answerer.precision,
        torch.get_num_threads(),
        _speed_up(original, exported, batch),
        _speed_up(original, exported, single),
    )


def _files_by_task(model: UnifyModel, validation_files: Sequence[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for names, path in (labelled_tasks(one, model.tasks, Source(), "--validation_file") for one in validation_files):
        for name in names:
            if files.setdefault(name, path) != path:
                raise UsageError(f"Task {name!r} has two validation files, {files[name]} and {path}.")
    return files


def _scores(predictor: Predictor, files: dict[str, str], what: str) -> dict[str, float]:
    scores = {}
    for name, path in files.items():
        logger.info("Scoring the %s on %s, for %s.", what, path, name)
        scores[name] = predictor.evaluate(name, path)[kind_of(predictor.tasks[name]).main_metric]
    return scores


def export(
    model: UnifyModel, folder: Path, int8: bool = False, validation_files: Sequence[str] = (), whole: bool = False
) -> dict[str, dict[str, Any]]:
    """Fills `folder` from an fp32 model on the CPU. Gives the main metric, before and after, of each task with a file.

    With `whole`, the graph is an ONNX file that holds the heads too.
    A validation file is `FILE` or `TASK=FILE`. It is only scored: the export is the same without it.
    """
    graph_name = ONNX_MODEL if whole else ONNX_ENCODER if int8 else OPENVINO_GRAPH
    if graph_name != OPENVINO_GRAPH:
        _require_one_file(model, int8)
    if whole and not model.trained_tasks:
        raise UsageError("This model has no trained head to put into an ONNX file. Train it first.")
    files, original = _files_by_task(model, validation_files), Predictor(model)
    # First, so that a mistake in a file costs no tracing.
    before = _scores(original, files, "original")
    logger.info("Tracing the encoder.")
    with TemporaryDirectory(dir=folder) as scratch:
        _write_graph(model, folder / graph_name, int8, Path(scratch))
    save_export(model, graph_name, int8, folder)
    if whole:
        write_json(folder / TASKS, described_tasks(model))
    if not (files or int8):
        return {}
    exported = Predictor.from_pretrained(folder)
    after = _scores(exported, files, "export")
    if int8:
        _report_speed(original, exported)
    return {
        name: {
            "metric": kind_of(model.tasks[name]).main_metric,
            "original": before[name],
            "export": after[name],
            "change": after[name] - before[name],
        }
        for name in files
    }
