"""A number: a sigmoid scaled to the task's range, or an unbounded output."""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from ...errors import UsageError, require_choice
from ...task import Task
from ..base import CellCounts, Record
from ..cells import Cell, parse_number, spelling
from .base import SentenceKind

_LOSSES = {"l1": F.l1_loss, "mse": F.mse_loss}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
# The share of the different scores, at each end, that may be outliers.
_TAIL, _FEWEST_RANKED = 0.02, 5
# An outlier lies further from the other scores than this many times their range.
_FAR = 5
# Makes a probe's penalty weigh on scores about as it does on classes.
_PROBE_LOSS_SCALE = 0.1


def _without_outliers(rows_by_score: Counter[float]) -> list[float]:
    """The different scores, in order.

    One 99999999 for "price on request" would leave all true prices a sliver of the sigmoid.
    """
    distinct = sorted(rows_by_score)
    # A few different scores have no tails, so there each row counts.
    counts = [rows_by_score[score] if len(distinct) < _FEWEST_RANKED else 1 for score in distinct]
    if (total := sum(counts)) < _FEWEST_RANKED:
        return distinct
    tail = max(1, int(_TAIL * total))
    low, high = (distinct[at] for at in np.cumsum(counts).searchsorted([tail, total - 1 - tail], "right"))
    if low == high:
        return distinct
    return [number for number in distinct if low - _FAR * (high - low) <= number <= high + _FAR * (high - low)]


class Regression(SentenceKind):
    row_metrics = ("pearson", "spearmanr", "mae", "mse")
    defaults = SentenceKind.defaults | {"loss": "l1", "bounded": True}
    keys = (*SentenceKind.keys, "range", "loss", "bounded", "decimal_mark", "query_column")
    problem_type = "regression"
    takes_smoothing = False

    def as_in_stock_scripts(self) -> Task:
        task = super().as_in_stock_scripts()
        return task if task.bounded else replace(task, range=[0, 1], bounded=False, loss=task.loss or "mse")

    def stock_scaling(self) -> tuple[float, float]:
        low, high = self.task.ends
        return high - low, low

    def settle(self, training: CellCounts) -> Task:
        if self.task.loss is not None:
            require_choice("loss", self.task.loss, _LOSSES)
        elif self.task.query_column:
            # Most candidates are irrelevant, and the absolute error is least for a model that calls them all so.
            return Regression(replace(self.task, loss="mse")).settle(training)
        if self.task.range is not None:
            return self.task
        rows_by_score: Counter[float] = Counter()
        for cell, count in training.items():
            if (score := parse_number(cell)) is not None:
                rows_by_score[score] += count
        numbers = _without_outliers(+rows_by_score)
        if len(numbers) < 2:
            raise UsageError("A regression task needs scores that differ. Check label_column and kind.")
        # Whole numbers, or the first significant digit of a scale narrower than 1.
        step = min(1.0, 10.0 ** math.ceil(math.log10(max(numbers) - min(numbers))))
        low, high = math.floor(min(numbers) / step) * step, math.ceil(max(numbers) / step) * step
        return replace(self.task, range=[min(low, *numbers), max(high, *numbers)])

    def read_label(self, cell: Cell) -> float:
        text, (low, high) = spelling(cell), self.task.ends
        readings = [parse_number(text), float(text.replace(",", "")) if _THOUSANDS.fullmatch(text) else None]
        numbers = [number for number in readings if number is not None]
        if not numbers:
            raise UsageError(f"The score {text[:80]!r} is not a number. Correct the row, or leave the cell blank.")
        inside = [number for number in numbers if low <= number <= high]
        if len(inside) > 1:
            raise UsageError(f"The comma in {text!r} could mark decimals or thousands. Set decimal_mark to say which.")
        return (inside or numbers)[0]

    def default_question(self) -> str:
        return f"What is the {self.task.name.replace('_', ' ')} score?"

    def values(self, logits: torch.Tensor) -> torch.Tensor:
        low, high = self.task.ends
        return low + (high - low) * (logits[:, 0].sigmoid() if self.task.bounded else logits[:, 0])

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        # The paper's question head learns on a scale of 0 to 1, and any other head on the task's scale.
        unit = self.task.ends[1] - self.task.ends[0] if by_question else 1.0
        return _LOSSES[str(self.task.loss)](
            self.values(logits) / unit, self._reachable(targets).to(logits.dtype) / unit
        )

    def _reachable(self, targets: torch.Tensor) -> torch.Tensor:
        return targets.clamp(*self.task.ends) if self.task.bounded else targets

    def as_stock_logits(self, logits: torch.Tensor) -> torch.Tensor:
        return self.values(logits)[:, None]

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
        targets = self._reachable(targets)
        spread = (targets - targets.median()).abs().mean().clamp(min=1e-12)
        losses = F.huber_loss(self.values(logits) / spread, targets / spread, reduction="none")
        return _PROBE_LOSS_SCALE * (losses.sum() if weights is None else losses @ weights)

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return self.values(torch.tensor(logits, dtype=torch.float64)).numpy()

    def relevance(self, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return logits[:, 0], (references - self.task.ends[0]).clip(min=0)

    def records(self, logits: np.ndarray) -> list[Record]:
        return [{"prediction": value} for value in self.predictions(logits).tolist()]

    def majority(self, references: np.ndarray) -> np.ndarray:
        return np.asarray(np.median(references))
