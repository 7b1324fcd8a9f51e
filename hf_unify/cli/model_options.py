"""The arguments that `evaluate`, `predict` and `serve` share."""

import argparse
from typing import TYPE_CHECKING, Any

from ..data.source import Source
from ..modeling.task import LONG_TEXTS, OVERRIDABLE

if TYPE_CHECKING:
    from ..inference.predictor import Predictor

_OF_THE_FILE = ("column_names", "encoding", "delimiter", "quoting", "sheet")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def predictor_parser(command: str, description: str) -> argparse.ArgumentParser:
    """The model, and how to run it."""
    parser = argparse.ArgumentParser(prog=f"hf-unify {command}", description=description)
    parser.add_argument(
        "model", metavar="MODEL", help="a folder or Hub id: one of ours, an export, or a stock checkpoint"
    )
    parser.add_argument("--precision", choices=("fp32", "bf16", "fp16"), help="default: the fastest that is native")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--batch_size", type=positive, help="the most sequences in a pass; default: by their tokens")
    parser.add_argument("--trust_remote_code", action="store_true", help="run the code that the encoder brings")
    return parser


def model_parser(command: str, description: str) -> argparse.ArgumentParser:
    """The model, and a file to run it on."""
    parser = predictor_parser(command, description)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--task", help="needed only where the model has several")
    task = parser.add_argument_group("in place of what the model saved")
    task.add_argument("--text_columns", nargs="+")
    task.add_argument("--label_column")
    task.add_argument("--id_column")
    task.add_argument("--choices_column", nargs="+")
    task.add_argument("--query_column")
    task.add_argument("--long_texts", choices=LONG_TEXTS)
    task.add_argument("--threshold", type=float)
    for name in ("max_seq_length", "doc_stride", "max_answer_length"):
        task.add_argument(f"--{name}", type=int)
    file = parser.add_argument_group("how to read the file")
    file.add_argument("--column_names", nargs="+")
    for name in _OF_THE_FILE[1:]:
        file.add_argument(f"--{name}")
    return parser


def _given(options: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return {name: ",".join(value).split(",") if isinstance(value, list) else value for name, value in given.items()}


def source_of(options: argparse.Namespace) -> Source:
    return Source(**_given(options, _OF_THE_FILE))


def task_overrides(options: argparse.Namespace) -> dict[str, Any]:
    return _given(options, OVERRIDABLE)


def load_predictor(options: argparse.Namespace) -> Predictor:
    """For a `model_parser`. A file that is missing is refused before the model is loaded."""
    from ..data.readers.files import require_path
    from ..data.readers.stream import paths_of

    require_path(paths_of(options.file)[0])
    return predictor_of(options)


def predictor_of(options: argparse.Namespace) -> Predictor:
    from ..fast.process import keep_freed_memory, use_all_cores
    from ..inference.predictor import Predictor

    use_all_cores()
    keep_freed_memory()
    trust = {"trust_remote_code": True} if options.trust_remote_code else {}
    return Predictor.from_pretrained(options.model, options.device, options.precision, options.batch_size, **trust)
