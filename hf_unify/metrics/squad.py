"""SQuAD 2.0 scores of a set of answers, from 0 to 100, and the no-answer threshold that is best for them."""

from collections.abc import Hashable, Sequence, Sized

import numpy as np

from ..modeling.errors import UsageError
from .answer_text import exact_and_f1
from .threshold import Gap, assign_folds, best_gap

_MEASURES = ("exact", "f1")


def score_answers(
    predictions: Sequence[str],
    golds: Sequence[Sequence[str]],
    null_odds: Sequence[float] | None = None,
    threshold: float = 1.0,
    characters: bool = False,
) -> dict[str, float]:
    """The figures of the official script. A question with no golds is unanswerable.

    With `null_odds`, a prediction counts as no answer where they exceed `threshold`, and `best_*` are added.
    Unlike the official script's, each best threshold always gives its best score when it is applied.
    `characters` scores Chinese and Japanese by character.
    """
    answers = ScoredAnswers(predictions, golds, null_odds, characters)
    return answers.figures(threshold) | ({} if null_odds is None else answers.best_figures())


def span_results(
    answers: ScoredAnswers, threshold: float, groups: Sequence[Hashable]
) -> tuple[dict[str, float], float | None]:
    """The figures before and after tuning, and the threshold that gives `best_f1`.

    `answers` are the best non-empty spans, and `groups` tell which questions share a context. Nothing is tuned,
    and the threshold is None, unless there are both answerable and unanswerable questions.
    """
    _require_one_each("groups", groups, answers.null_odds)
    results = answers.figures(threshold)
    tuned = answers.tuned_threshold()
    if tuned is None:
        return results, None
    results |= answers.best_figures()
    # The F1 at the tuned threshold is already there as best_f1.
    results |= {
        f"tuned_{key}": value
        for key, value in answers.figures(tuned).items()
        if key != "f1" and not key.endswith("total")
    }
    return results | {"crossfit_f1": answers.crossfit_f1(assign_folds(groups), threshold)}, tuned


def _require_one_each(what: str, values: Sized, golds: Sized) -> None:
    if len(values) != len(golds):
        raise UsageError(f"There are {len(values):,} {what} for {len(golds):,} questions.")


def _percent(scores: np.ndarray) -> float:
    return 100 * float(scores.mean())


class ScoredAnswers:
    """Answers whose text is scored once, so that any number of thresholds can be tried on them."""

    def __init__(
        self,
        predictions: Sequence[str],
        golds: Sequence[Sequence[str]],
        null_odds: Sequence[float] | None,
        characters: bool = False,
    ) -> None:
        if len(golds) == 0:
            raise UsageError("There are no questions to score.")
        odds = [-np.inf] * len(golds) if null_odds is None else null_odds
        _require_one_each("predictions", predictions, golds)
        _require_one_each("null odds", odds, golds)
        self.null_odds = np.asarray(odds, dtype=np.float64)
        if np.isnan(self.null_odds).any():
            raise UsageError(f"The null odds of question {np.isnan(self.null_odds).argmax() + 1:,} are not a number.")
        self.answerable = np.array([len(answers) > 0 for answers in golds])
        matches = [exact_and_f1(text, answers, characters) for text, answers in zip(predictions, golds, strict=True)]
        self.if_answered = dict(zip(_MEASURES, np.array(matches).T, strict=True))
        self.if_abstained = (~self.answerable).astype(np.float64)

    def scores(self, measure: str, threshold: float | np.ndarray) -> np.ndarray:
        return np.where(self.null_odds > threshold, self.if_abstained, self.if_answered[measure])

    def figures(self, threshold: float) -> dict[str, float]:
        subsets = {"": np.ones_like(self.answerable), "HasAns_": self.answerable, "NoAns_": ~self.answerable}
        figures: dict[str, float] = {}
        for prefix, rows in subsets.items():
            if rows.any():
                figures |= {prefix + measure: _percent(self.scores(measure, threshold)[rows]) for measure in _MEASURES}
                figures[prefix + "total"] = int(rows.sum())
        return figures

    def best_gap(self, measure: str, rows: np.ndarray | slice = slice(None)) -> Gap:
        return best_gap((self.if_answered[measure] - self.if_abstained)[rows], self.null_odds[rows])

    def best_figures(self) -> dict[str, float]:
        figures = {}
        for measure in _MEASURES:
            threshold = self.best_gap(measure).official
            figures[f"best_{measure}"] = _percent(self.scores(measure, threshold))
            figures[f"best_{measure}_thresh"] = threshold
        return figures

    def tuned_threshold(self, rows: np.ndarray | slice = slice(None)) -> float | None:
        # Questions of one sort would only ever teach "always answer" or "never answer".
        has_both_sorts = self.answerable[rows].any() and not self.answerable[rows].all()
        return self.best_gap("f1", rows).middle if has_both_sorts else None

    def crossfit_f1(self, folds: np.ndarray, untuned: float) -> float:
        """The F1 when each fold is scored at the threshold that the other folds would have saved."""
        thresholds = np.empty(len(folds))
        for fold in np.unique(folds):
            tuned = self.tuned_threshold(folds != fold)
            thresholds[folds == fold] = untuned if tuned is None else tuned
        return _percent(self.scores("f1", thresholds))
