"""`hf-unify compress`."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import fields
from statistics import fmean
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from ..export.folder import new_folder
from ..modeling.errors import UsageError
from .model_options import positive, source_of

if TYPE_CHECKING:
    from ..compression.comparison import Comparison


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hf-unify compress",
        description="Distils a model into a smaller, faster encoder with the same tasks, and prints what was kept.",
    )
    parser.add_argument("model", metavar="MODEL", help="a folder or Hub id: one of ours, or a stock checkpoint")
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")
    for name, summary in {
        "texts": "inputs like those that the model will get; any labels are not read",
        "train_file": "labelled rows, which teach beside the teacher",
        "validation_file": "labelled rows that score both models, and fit the student's thresholds",
    }.items():
        parser.add_argument(f"--{name}", action="extend", nargs="+", default=[], metavar="[TASK=]FILE", help=summary)
    parser.add_argument("--student", metavar="ENCODER", help="default: a MiniLM, or the teacher's first layers")
    parser.add_argument("--layers", type=positive, help="keep only the student's first layers")
    parser.add_argument("--variants", type=int, help="altered copies of each row; default: up to 7, for few rows")
    parser.add_argument("--num_train_epochs", type=float)
    parser.add_argument("--learning_rate", type=float)
    parser.add_argument("--per_device_train_batch_size", type=positive)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--trust_remote_code", action="store_true", help="run the code that an encoder brings")
    file = parser.add_argument_group("how to read the files")
    for name in ("text_columns", "column_names"):
        file.add_argument(f"--{name}", nargs="+")
    for name in ("label_column", "encoding", "delimiter", "quoting", "sheet"):
        file.add_argument(f"--{name}")
    return parser


def _share(teacher: float, student: float) -> str:
    return f"{student / teacher:.1%}" if teacher > 0 else ""


def _print(found: Comparison, out: str) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    table = Table("Task", "Metric", "Teacher", "Student", "Kept", "Agreement", "", box=None, pad_edge=False)
    for name, kept in found.tasks.items():
        teacher, student, agreement = (
            "" if score is None else f"{score:.{kept.digits}f}"
            for score in (kept.teacher, kept.student, kept.agreement)
        )
        agreement += f" {kept.agreement_metric}" * (kept.agreement_metric != kept.metric)
        table.add_row(name, kept.metric, teacher, student, _share(*kept.marks or (0, 0)), agreement, kept.rows)
    if len(marks := [kept.marks for kept in found.tasks.values() if kept.marks]) > 1:
        means = [fmean(own) for own in zip(*marks, strict=True)]
        table.add_row("overall", "", *(f"{mean:.3f}" for mean in means), _share(*means))
    console.print(table)
    before, after = found.megabytes
    for line in (
        "Agreement is the student's score when the teacher's answers count as the labels.",
        f"Size:   {before:,.1f} MB to {after:,.1f} MB",
        f"Speed:  {found.speed_up:.1f} times the teacher's, on {found.timed_on}",
        f"Model:  {out} ({found.student_name})",
        f"Next:   hf-unify export {shlex.quote(out)} YOUR_FOLDER --int8",
    ):
        console.print(line, soft_wrap=True)


def main(argv: Sequence[str]) -> None:
    options = _parser().parse_args(argv)
    if not options.texts and not options.train_file:
        raise UsageError("The student needs texts to learn from. Give --texts FILE, or a labelled --train_file.")
    if (options.variants or 0) < 0:
        raise UsageError(f"variants cannot be negative, but is {options.variants}.")
    columns = {name: getattr(options, name) for name in ("text_columns", "label_column") if getattr(options, name)}
    # Trainer prints its logs.
    with new_folder(options.out) as folder, redirect_stdout(sys.stderr):
        from ..compression.files import Files
        from ..compression.run import Settings, compress

        files = Files(options.texts, options.train_file, options.validation_file, source_of(options), columns)
        settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
        found = compress(options.model, folder, files, settings)
    _print(found, options.out)
