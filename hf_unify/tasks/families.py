"""Finds a kind's classes in the folder that its `family` names. Each loads on first use, as prediction needs few."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..data.columns import ColumnChooser
from ..modeling.kinds.table import KINDS, kind_of
from ..modeling.task import Task

if TYPE_CHECKING:
    from ..data.examples import Examples
    from ..evaluation.outcomes import Outcome


def _part(task: Task, part: str) -> Any:
    """Such as `SpanExamples` in span/examples.py. Labels will show which sentence kind a task without one is."""
    family = "sentence" if task.kind is None else kind_of(task).family
    return getattr(import_module(f".{family}.{part}", __package__), f"{family}_{part}".title().replace("_", ""))


def columns_class(task: Task) -> type[ColumnChooser]:
    return _part(task, "columns")


def examples_class(task: Task) -> type[Examples]:
    return _part(task, "examples")


def outcome_class(task: Task) -> type[Outcome]:
    return _part(task, "outcome")


def with_evident_kind(task: Task, table: pa.Table, place: str) -> Task:
    """Where the columns alone show the kind."""
    tasks = (replace(task, kind=kind) for kind in KINDS if task.kind is None)
    return next((one for one in tasks if columns_class(one)(table, place).shows_kind(task)), task)
