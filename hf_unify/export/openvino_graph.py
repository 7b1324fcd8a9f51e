"""An export that `Predictor` runs on OpenVINO, in float or int8."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..data.columns import has_columns, label_columns
from ..data.names import matching_columns
from ..data.readers.stream import stream_rows
from ..data.source import Source
from ..inference.export_files import save_export
from ..inference.exported_encoder import ExportedEncoder
from ..inference.predictor import Predictor
from ..modeling.base_model import UnifyModel, longest_input
from ..modeling.encoder.encoding import Tokens, encode
from ..modeling.errors import UsageError, first_line, listing
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask, Task
from .quantization import SAMPLE_QUESTION, SAMPLE_SENTENCES, quantize
from .tracing import trace

logger = logging.getLogger(__name__)


def _batch(model: UnifyModel, texts: Sequence[str], pairs: Sequence[str] | None = None) -> Tokens:
    longest = min(256, longest_input(model.encoder.config))
    featurizer = model.featurizer
    return featurizer.pad(featurizer.sequences(featurizer.rows(texts, pairs, longest), longest))


def _checked_graph(model: UnifyModel) -> Any:
    """An encoder that branches on its input's shape traces without complaint, and is then wrong at other shapes."""
    tokens = _batch(model, [SAMPLE_QUESTION] * 3, [" ".join(SAMPLE_SENTENCES[:count]) for count in (6, 1, 0)])
    refusal = f"This {model.encoder.config.model_type} encoder cannot be exported"
    with torch.no_grad():
        expected = encode(model.encoder, tokens, "summary")
    try:
        graph = trace(model.encoder)
        found = encode(ExportedEncoder(graph, model.encoder.config), tokens, "summary")
    # Tracing, converting and compiling each have errors of their own.
    except Exception as error:
        raise UsageError(f"{refusal}. {type(error).__name__}: {first_line(error)}") from error
    if not torch.allclose(found, expected, rtol=1e-3, atol=1e-3):
        raise UsageError(f"{refusal}: its graph gives other features than it does.")
    return graph


def _tasks_to_score(model: UnifyModel, given: str) -> tuple[list[ResolvedTask], str]:
    """The tasks and the path in `TASK=FILE`, or in `FILE`."""
    name, equals, path = given.partition("=")
    if equals and (name in model.tasks or not os.path.exists(given)):
        return [model.task_named(name)], path
    if len(model.tasks) == 1:
        return [model.task_named(None)], given
    columns = next(stream_rows(given, Source())).column_names
    fitting = [task for task in model.tasks.values() if has_columns(task, columns) and _labelled(task, columns)]
    if not fitting:
        raise UsageError(
            f"{given} has the columns {listing(columns)}, which fit none of the tasks {listing(model.tasks)}. "
            f"Name one: --validation_file TASK={given}"
        )
    return fitting, given


def _labelled(task: Task, columns: list[str]) -> bool:
    return all(matching_columns(name, columns) for name in label_columns(task))


def _files_by_task(model: UnifyModel, validation_files: Sequence[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for tasks, path in (_tasks_to_score(model, given) for given in validation_files):
        for task in tasks:
            if files.setdefault(task.name, path) != path:
                raise UsageError(f"Task {task.name!r} has two validation files, {files[task.name]} and {path}.")
    return files


def _scores(predictor: Predictor, files: dict[str, str], what: str) -> dict[str, float]:
    scores = {}
    for name, path in files.items():
        logger.info("Scoring the %s on %s, for %s.", what, path, name)
        scores[name] = predictor.evaluate(name, path)[kind_of(predictor.tasks[name]).main_metric]
    return scores


def export(
    model: UnifyModel, folder: Path, int8: bool = False, validation_files: Sequence[str] = ()
) -> dict[str, dict[str, Any]]:
    """Fills `folder` from an fp32 model on the CPU. Gives the main metric, before and after, of each task with a file.

    A validation file is `FILE` or `TASK=FILE`. It is only scored: the export is the same without it.
    """
    files = _files_by_task(model.eval(), validation_files)
    # First, so that a mistake in a file costs no tracing.
    before = _scores(Predictor(model), files, "original")
    logger.info("Tracing the encoder.")
    graph = _checked_graph(model)
    if int8:
        samples = [_batch(model, [sentence]) for sentence in SAMPLE_SENTENCES]
        quantize(graph, [*samples, _batch(model, [SAMPLE_QUESTION], [" ".join(SAMPLE_SENTENCES)])])
    save_export(model, graph, int8, folder)
    after = _scores(Predictor.from_pretrained(folder), files, "export") if files else {}
    return {
        name: {
            "metric": kind_of(model.tasks[name]).main_metric,
            "original": before[name],
            "export": after[name],
            "change": after[name] - before[name],
        }
        for name in files
    }
