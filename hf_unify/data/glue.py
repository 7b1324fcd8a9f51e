"""Presets for the nine GLUE tasks (Wang et al. 2019), from the Hub or from GLUE's TSV folders."""

from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from ..modeling.errors import UsageError, require_choice
from ..modeling.task import Task
from .names import name_key
from .readers.files import require_path
from .readers.stream import stream_rows
from .source import Data, Source

HUB_NAME = "nyu-mll/glue"


@dataclass(frozen=True)
class _Preset:
    folder: str
    hub_texts: list[str]
    file_texts: list[str]
    file_label: str
    # In the order of the Hub's ClassLabel; none for scores.
    labels: list[str] | None
    # The official ones, the main one first.
    metrics: tuple[str, ...]
    question: str
    # For those of the task's files that have no header.
    column_names: list[str] | None = None


_SENTENCES = ["sentence1", "sentence2"]
_QUESTIONS = ["question1", "question2"]
_ENTAILMENT = ["entailment", "not_entailment"]
_RELATION = "Is the relation of the first text to the second {label}?"

_PRESETS = {
    "cola": _Preset(
        "CoLA",
        ["sentence"],
        ["sentence"],
        "label",
        ["unacceptable", "acceptable"],
        ("matthews_correlation",),
        "Is the grammar of this sentence {label}?",
        ["source", "label", "mark", "sentence"],
    ),
    "mnli": _Preset(
        "MNLI",
        ["premise", "hypothesis"],
        _SENTENCES,
        "gold_label",
        ["entailment", "neutral", "contradiction"],
        ("accuracy",),
        _RELATION,
    ),
    "mrpc": _Preset(
        "MRPC",
        _SENTENCES,
        ["#1 String", "#2 String"],
        "Quality",
        ["not_equivalent", "equivalent"],
        ("accuracy", "f1"),
        "Are the two sentences {label} in meaning?",
    ),
    "qnli": _Preset(
        "QNLI",
        ["question", "sentence"],
        ["question", "sentence"],
        "label",
        _ENTAILMENT,
        ("accuracy",),
        "Does the sentence answer the question: is it {label}?",
    ),
    "qqp": _Preset(
        "QQP",
        _QUESTIONS,
        _QUESTIONS,
        "is_duplicate",
        ["not_duplicate", "duplicate"],
        ("accuracy", "f1"),
        "Are the two questions {label}?",
    ),
    "rte": _Preset("RTE", _SENTENCES, _SENTENCES, "label", _ENTAILMENT, ("accuracy",), _RELATION),
    "sst2": _Preset(
        "SST-2",
        ["sentence"],
        ["sentence"],
        "label",
        ["negative", "positive"],
        ("accuracy",),
        "Is the sentiment of this review {label}?",
    ),
    "stsb": _Preset(
        "STS-B",
        _SENTENCES,
        _SENTENCES,
        "score",
        None,
        ("pearson", "spearmanr"),
        "How similar in meaning are the two sentences?",
        ["genre", "filename", "year", "old_index", "score", *_SENTENCES, "source1", "source2"],
    ),
    "wnli": _Preset("WNLI", _SENTENCES, _SENTENCES, "label", _ENTAILMENT[::-1], ("accuracy",), _RELATION),
}

GLUE_TASKS = tuple(_PRESETS)
GLUE_METRICS = {name: preset.metrics for name, preset in _PRESETS.items()}


def glue_tasks(name: str, data_dir: str | None) -> list[tuple[Task, Source]]:
    """A GLUE task and its data. MNLI has a second entry, `mnli_mm`, for its mismatched validation and test rows."""
    name = name_key(name)
    require_choice("GLUE task", name, GLUE_TASKS)
    preset = _PRESETS[name]
    task = Task(
        name,
        kind="classification" if preset.labels else "regression",
        text_columns=list(preset.hub_texts if data_dir is None else preset.file_texts),
        label_column="label" if data_dir is None else preset.file_label,
        labels=preset.labels,
        range=None if preset.labels else [0, 5],
        metric=preset.metrics[0],
        question=preset.question,
    )
    endings = {"mnli": "_matched", "mnli_mm": "_mismatched"} if name == "mnli" else {name: ""}
    pairs = []
    for entry, ending in endings.items():
        if data_dir is None:
            source = Source(
                dataset_name=HUB_NAME,
                dataset_config_name=name,
                validation_split=f"validation{ending}",
                test_split=f"test{ending}",
            )
        else:
            source = _folder_source(preset, Path(data_dir).expanduser(), ending)
        if entry != name:
            source = replace(source, train_file=None, train_split=None)
        if any(data is not None for data in (source.dataset_name, source.train_file, source.validation_file)):
            pairs.append((replace(task, name=entry, scored_as=None if entry == name else name), source))
    return pairs


def _folder_source(preset: _Preset, root: Path, ending: str) -> Source:
    require_path(root)
    inside = root.iterdir() if root.is_dir() else []
    folder = next((entry for entry in inside if name_key(entry.name) == name_key(preset.folder)), root)
    # GLUE's files have bare quotes, which CSV quoting would take for the start of a cell.
    source = Source(delimiter="\t", quoting="none", column_names=preset.column_names)

    def first(*names: str) -> str | None:
        return next((str(folder / name) for name in names if (folder / name).is_file()), None)

    source.train_file = first("train.tsv", "in_domain_train.tsv", "original/sts-train.tsv")
    source.test_file = first(f"test{ending}.tsv", "original/sts-test.tsv")
    # GLUE's CoLA dev set is the two dev files of the original release, one after the other.
    parts = [path for name in ("in_domain_dev.tsv", "out_of_domain_dev.tsv") if (path := first(name))]
    source.validation_file = first(f"dev{ending}.tsv", "original/sts-dev.tsv") or _joined(parts, source)
    if source.train_file is None and source.validation_file is None and ending != "_mismatched":
        raise UsageError(
            f"{folder} has neither train.tsv nor dev{ending}.tsv. Set data_dir to GLUE's {preset.folder} folder or "
            "to the folder above it, or leave it out to read from the Hub."
        )
    return source


def _joined(paths: list[str], source: Source) -> Data | None:
    from datasets import Dataset

    tables = [table for path in paths for table in stream_rows(path, source)]
    return Dataset(pa.concat_tables(tables)) if tables else None
