"""For each kind of label: how a probe learns it in spite of wrong ones, and which labels its answers put in doubt.

Some labels are taken to have been drawn without a look at the text. A row that the probe finds absurd then stops
pulling at it, and its label has odds of being such a draw.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import log
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ..modeling.kinds.base import Kind
from ..modeling.kinds.sentence.multi_label import MultiLabel
from ..modeling.kinds.sentence.regression import Regression
from ..modeling.kinds.sentence.single_label import SingleLabelKind
from ..modeling.kinds.tagging.kind import Tagging
from ..modeling.kinds.tagging.tags import entities_of
from .units import Units

_NOISE = 0.05
# A score is in doubt where it lies this many mean errors from the probe's.
_FAR = 2.0


class Doubt(NamedTuple):
    """`log_odds` are those of a wrong label."""

    example: int
    label: Any
    likelier: Any
    log_odds: float


def _with_noise(log_shares: torch.Tensor, usual: torch.Tensor) -> torch.Tensor:
    """The summed loss of labels with these probabilities, where a blind draw gives them as often as is `usual`."""
    return -torch.logaddexp(log_shares + log(1 - _NOISE), (_NOISE * usual).log()).sum()


def _log_odds_of_wrong(log_shares: torch.Tensor, usual: torch.Tensor, labels: int) -> torch.Tensor:
    """A slip is taken to favour a common label, by the root of its share. Were all labels as likely, the rows of the
    rare ones would fill the list.
    """
    return (_NOISE * (usual / labels).sqrt()).log() + (-log_shares.clamp(max=-1e-9).expm1()).log() - log_shares


class Judge(ABC):
    """Has the `width` and `probe_loss` that `solve_probe` asks of a kind. `targets` are those of a sample of rows."""

    target_dtype = torch.float32
    # The mean error of the folds' answers, and that of the best answer that ignores the text.
    error: float
    blind_error: float

    def __init__(self, kind: Any, targets: np.ndarray) -> None:
        self.kind, self.width = kind, len(kind.labels) or 1
        if (marks := self.marks(targets)) is not None:
            self.shares = torch.from_numpy((marks.sum(0) + 0.5) / (len(marks) + 1)).float()

    def marks(self, targets: np.ndarray) -> np.ndarray | None:
        """(units, labels) of 0 and 1, if the targets are labels."""
        return None

    @abstractmethod
    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: None = None) -> torch.Tensor:
        """Summed over the units, which all weigh the same."""

    @abstractmethod
    def measure(self, logits: torch.Tensor, targets: np.ndarray) -> None:
        """Sets `error` and `blind_error`."""

    @abstractmethod
    def doubts(self, logits: torch.Tensor, units: Units, is_taught: np.ndarray) -> Iterator[Doubt]:
        """`is_taught` (units, labels) says whether a unit's probe has seen a label. If not, it cannot doubt it."""


class ClassJudge(Judge):
    target_dtype = torch.long

    def marks(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, None] == np.arange(self.width)

    def log_shares(self, logits: torch.Tensor) -> torch.Tensor:
        """The logits are counted from the labels' shares, to which a probe that has learnt nothing falls back."""
        return (logits + self.shares.log()).log_softmax(1)

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: None = None) -> torch.Tensor:
        return _with_noise(self.log_shares(logits).gather(1, targets[:, None])[:, 0], self.shares[targets])

    def measure(self, logits: torch.Tensor, targets: np.ndarray) -> None:
        # With each label weighing the same, a probe gets credit for a rare one too.
        is_wrong, counts = logits.argmax(1).numpy() != targets, np.bincount(targets)
        self.error = (is_wrong / counts[targets]).sum() / np.count_nonzero(counts)
        self.blind_error = 1 - 1 / np.count_nonzero(counts)

    def log_odds(self, log_shares: torch.Tensor, targets: np.ndarray, is_taught: np.ndarray) -> np.ndarray:
        own = np.arange(len(targets)), targets
        log_odds = _log_odds_of_wrong(log_shares[own], self.shares[targets], self.width).numpy()
        return np.where(is_taught[own], log_odds, -np.inf)

    def doubts(self, logits: torch.Tensor, units: Units, is_taught: np.ndarray) -> Iterator[Doubt]:
        log_shares, labels = self.log_shares(logits), self.kind.labels
        likeliest, log_odds = log_shares.argmax(1).numpy(), self.log_odds(log_shares, units.targets, is_taught)
        for at in np.flatnonzero((likeliest != units.targets) & np.isfinite(log_odds)):
            yield Doubt(units.examples[at], labels[units.targets[at]], labels[likeliest[at]], log_odds[at])


class TagJudge(ClassJudge):
    """A row is as doubtful as its most doubtful word. Its labels are the entities that differ: start, end and type."""

    def doubts(self, logits: torch.Tensor, units: Units, is_taught: np.ndarray) -> Iterator[Doubt]:
        log_shares, tag_set = self.log_shares(logits), self.kind.tag_set
        log_odds = self.log_odds(log_shares, units.targets, is_taught)
        examples, firsts = np.unique(units.examples, return_index=True)
        for example, words in zip(examples, np.split(np.arange(len(logits)), firsts[1:]), strict=False):
            tags, places = units.targets[words], units.places[words].tolist()
            path = tag_set.best_path(log_shares[words].numpy())
            given, likelier = (
                {
                    (places[first][0], places[after - 1][1], label)
                    for first, after, label in entities_of([tag_set.tags[tag] for tag in own])
                }
                for own in (tags, path)
            )
            if given != likelier and np.isfinite(highest := log_odds[words][tags != path].max()):
                yield Doubt(example, sorted(given - likelier), sorted(likelier - given), highest)


class LabelSetJudge(Judge):
    """A row is as doubtful as its most doubtful yes or no."""

    def marks(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _of_answers(self, logits: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For each given yes or no: the logarithm of its probability, and how usual it is."""
        log_shares = F.logsigmoid((logits + self.shares.logit()) * (2 * targets - 1))
        return log_shares, torch.where(targets > 0, self.shares, 1 - self.shares)

    def _says_yes(self, logits: torch.Tensor) -> np.ndarray:
        return (logits + self.shares.logit() > 0).numpy()

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: None = None) -> torch.Tensor:
        return _with_noise(*self._of_answers(logits, targets))

    def measure(self, logits: torch.Tensor, targets: np.ndarray) -> None:
        self.error = (self._says_yes(logits) != targets).mean()
        self.blind_error = ((targets.mean(0) > 0.5) != targets).mean()

    def doubts(self, logits: torch.Tensor, units: Units, is_taught: np.ndarray) -> Iterator[Doubt]:
        log_shares, usual = self._of_answers(logits, torch.from_numpy(units.targets).float())
        # A slip touches one of the labels, whether it adds that or leaves it out.
        log_odds = _log_odds_of_wrong(log_shares, self.shares.expand_as(usual), self.width).numpy()
        given, labels = units.targets > 0, np.array(self.kind.labels, dtype=object)
        differs = (self._says_yes(logits) != given) & is_taught
        for at in np.flatnonzero(differs.any(1)):
            label, likelier = (labels[marks].tolist() for marks in (given[at], given[at] ^ differs[at]))
            yield Doubt(units.examples[at], label, likelier, log_odds[at, differs[at]].max())


class ScoreJudge(Judge):
    """A right score's error is taken to follow Laplace's law, and a wrong score to lie anywhere in the range."""

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: None = None) -> torch.Tensor:
        return self.kind.probe_loss(logits, targets, weights)

    def measure(self, logits: torch.Tensor, targets: np.ndarray) -> None:
        # One absurd score would otherwise hide all other wrong ones.
        targets = targets.clip(*self.kind.task.ends) if self.kind.task.bounded else targets
        self.error = max(float(np.abs(self.kind.predictions(logits.numpy()) - targets).mean()), 1e-12)
        self.blind_error = np.abs(np.median(targets) - targets).mean()

    def doubts(self, logits: torch.Tensor, units: Units, is_taught: np.ndarray) -> Iterator[Doubt]:
        said, (low, high) = self.kind.predictions(logits.numpy()), self.kind.task.ends
        errors = np.abs(said - units.targets) / self.error
        log_odds = errors + log(2 * self.error * _NOISE / (high - low))
        for at in np.flatnonzero(errors > _FAR):
            yield Doubt(units.examples[at], float(units.targets[at]), float(f"{said[at]:.4g}"), log_odds[at])


_JUDGES: dict[type, type[Judge]] = {
    SingleLabelKind: ClassJudge,
    MultiLabel: LabelSetJudge,
    Regression: ScoreJudge,
    Tagging: TagJudge,
}


def judge_class(kind: Kind) -> type[Judge] | None:
    return next((judge for base, judge in _JUDGES.items() if isinstance(kind, base)), None)
