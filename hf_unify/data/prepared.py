"""One task, with all that a run knows of its data."""

from dataclasses import dataclass, field

import numpy as np
from datasets import Dataset

from ..modeling.task import Task
from .examples import Examples
from .source import Source


@dataclass
class Origin:
    """Where a split's examples come from."""

    file: Examples
    used: np.ndarray
    is_held_out: bool = False

    def line(self, example: int) -> str:
        rows = self.file.rows
        return rows.tally.where(rows.line(self.used[example])) if example < len(self.used) else ""


@dataclass
class PreparedTask:
    """Each mapping goes by split. docs/data.md describes the examples' columns, and the counts."""

    task: Task
    source: Source
    notes: list[str]
    splits: dict[str, Dataset] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    tokens: dict[str, Dataset] = field(default_factory=dict)
    # Where the training rows also give the scores: each one's fold, or -1.
    folds: np.ndarray | None = None
    # The checkpoint's task whose head this one goes on with.
    continues: str | None = None
    # Its part of the training batches, if it is trained.
    share: float | None = None
    # Set where one label dominates, and the recipe has weighted the others up.
    has_rare_labels: bool = False
