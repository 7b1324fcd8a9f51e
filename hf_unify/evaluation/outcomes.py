"""A model's outputs for one split, as answers, scores and calibration."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..data.features import column
from ..metrics.answer_text import has_cjk
from ..metrics.sentence import ERRORS, compute_metrics
from ..metrics.squad import ScoredAnswers, score_answers, span_results
from ..modeling.answering import null_threshold
from ..modeling.base_model import UnifyModel
from ..modeling.kinds.base import Record
from ..modeling.kinds.span_decoding import SpanAnswer, span_answers
from ..modeling.kinds.table import kind_of, sentence_kind_of
from ..modeling.task import Task
from .intervals import Interval, jackknife_variance, metric_interval, share_interval

_SHUFFLES = 5
_FITTED_LOGITS = 2_000_000


def _metric(name: str, predictions: np.ndarray, references: np.ndarray) -> float:
    return compute_metrics([name], predictions, references)[name]


def _values(dataset: Dataset, name: str) -> list[Any]:
    return list(column(dataset, name).to_pylist())


@dataclass(frozen=True)
class ScoredRows:
    """Which rows a score comes from, in words that quote nothing of the user's."""

    what: str = "rows"
    # An example's place in its file.
    line: Callable[[int], str] = lambda example: f"row {example + 1}"
    # Marks the examples that the model was trained on, and says whether those are kept out of the score.
    trained_on: np.ndarray | None = None
    leaves_those_out: bool = False
    # False where the model has been through some training whose rows are not known.
    is_known: bool = True
    # True where the outputs are not those of a fine-tuned model, so that nothing may be fitted to them.
    is_probe: bool = False


@dataclass
class Outcome:
    """`outputs` has a row for each row of `features`. Only the labelled examples are scored."""

    model: UnifyModel
    task: Task
    examples: Dataset
    features: Dataset
    outputs: np.ndarray
    top_k: int = 1
    rows: ScoredRows = field(default_factory=ScoredRows)

    @cached_property
    def targets(self) -> list[Any]:
        return _values(self.examples, "target")

    @cached_property
    def _has_label(self) -> np.ndarray:
        return np.array([target is not None for target in self.targets], dtype=bool)

    @cached_property
    def labelled(self) -> list[int]:
        scored = self._has_label & ~self.seen_labelled if self.rows.leaves_those_out else self._has_label
        return list(np.flatnonzero(scored).tolist())

    @cached_property
    def seen_labelled(self) -> np.ndarray:
        """Marks the labelled examples that the model was trained on."""
        return self._has_label & (False if self.rows.trained_on is None else self.rows.trained_on)

    def row_counts(self) -> dict[str, float]:
        """`trained_on` and `maybe_trained_on` stand only where they put the score in doubt."""
        seen, scored = int(self.seen_labelled.sum()), len(self.labelled)
        counts = {"left_out" if self.rows.leaves_those_out else "trained_on": seen}
        counts["maybe_trained_on"] = 0 if self.rows.is_known else scored
        return {"rows": scored} | {key: count for key, count in counts.items() if count}

    def describe_rows(self) -> str:
        counts = self.row_counts()
        remarks = {
            "left_out": "{:,} more were trained on, and are left out",
            "trained_on": "{:,} of them were trained on, so new rows will score lower",
            "maybe_trained_on": "they may have been trained on, as the starting checkpoint has no list of its rows",
        }
        return "; ".join(
            [
                f"{counts['rows']:,} {self.rows.what}",
                *(text.format(counts[key]) for key, text in remarks.items() if key in counts),
            ]
        )

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """A sentence task's logits and references, for the labelled rows."""
        logits = self.outputs if len(self.labelled) == len(self.outputs) else self.outputs[self.labelled]
        return logits, kind_of(self.task).references([self.targets[row] for row in self.labelled])

    @property
    def ids(self) -> list[Any]:
        return _values(self.examples, "id")

    def records(self) -> list[Record]:
        raise NotImplementedError

    def records_in_parts(self) -> Iterator[tuple[slice, list[Record]]]:
        """With many labels, all the records at once would take gigabytes."""
        yield slice(None), self.records()

    def metrics(self) -> dict[str, float]:
        """With the main metric's interval, `loss`, and `baseline`: the main metric of the commonest answer."""
        raise NotImplementedError

    def interval(self, metric: str, value: float) -> Interval:
        raise NotImplementedError

    def intervals(self, metrics: dict[str, float], names: Iterable[str] | None = None) -> dict[str, float]:
        """`<metric>_low` and `<metric>_high`, by default for each of the kind's metrics."""
        return {
            f"{name}_{side}": end
            for name in names or kind_of(self.task).metric_names
            for side, end in zip(("low", "high"), self.interval(name, metrics[name]), strict=True)
        }

    def mark(self, value: float) -> float:
        """A value of the main metric, on a scale where 1 is perfect."""
        raise NotImplementedError

    def with_task(self, task: Task) -> "Outcome":
        """The same outputs under other thresholds."""
        return replace(self, task=task)

    def all_metrics(self) -> dict[str, float]:
        """With an interval for each."""
        metrics = self.metrics()
        return metrics | self.intervals(metrics)

    def test_metrics(self) -> dict[str, float]:
        """The metrics with nothing in them that is tuned on these rows."""
        return self.all_metrics()

    def fit(self) -> dict[str, float]:
        """The task's threshold, temperature and shift, fitted to these rows, where it has not set them."""
        raise NotImplementedError

    def after_fitting(self, fitted: Task) -> dict[str, float]:
        """What a run reports once the task holds what `fit` gave."""
        return self.all_metrics()


class SentenceOutcome(Outcome):
    def records(self) -> list[Record]:
        return sentence_kind_of(self.task).records(self.outputs)

    def records_in_parts(self) -> Iterator[tuple[slice, list[Record]]]:
        kind = sentence_kind_of(self.task)
        return ((part, kind.records(self.outputs[part])) for part in kind.in_parts(len(self.outputs)))

    def metrics(self) -> dict[str, float]:
        kind, (logits, references) = sentence_kind_of(self.task), self.scored
        main = kind.main_metric
        metrics = {name: _metric(name, *kind.metric_inputs(name, logits, references)) for name in kind.metric_names}
        metrics |= self.intervals(metrics, [main]) | self._baselines(*kind.metric_inputs(main, logits, references))
        # Without the weights of one run's classes, so that any run's loss on these rows can be compared with it.
        unweighted, total = replace(self.task, class_weight=None), 0.0
        for part in kind.in_parts(len(logits)):
            targets = torch.tensor(references[part], dtype=kind.target_dtype)
            total += self.model.loss(unweighted, torch.tensor(logits[part]), targets).item() * len(targets)
        metrics["loss"] = total / len(logits)
        error = kind.calibration_error(logits, references)
        return metrics if error is None else metrics | {"calibration_error": error}

    def _baselines(self, said: np.ndarray, truths: np.ndarray) -> dict[str, float]:
        """`chance` is the score of the same answers on the wrong rows. On F1, even that beats the majority."""
        kind, random = sentence_kind_of(self.task), np.random.default_rng(0)
        constant = np.broadcast_to(kind.majority(truths), truths.shape)
        shuffled = [_metric(kind.main_metric, random.permutation(said), truths) for _ in range(_SHUFFLES)]
        return {"baseline": _metric(kind.main_metric, constant, truths), "chance": fmean(shuffled)}

    def interval(self, metric: str, value: float) -> Interval:
        return metric_interval(metric, value, *sentence_kind_of(self.task).metric_inputs(metric, *self.scored))

    def mark(self, value: float) -> float:
        low, high = self.task.ends
        power = ERRORS.get(kind_of(self.task).main_metric)
        return value if power is None else 1 - value / (high - low) ** power

    def fit(self) -> dict[str, float]:
        kind, (logits, references) = sentence_kind_of(self.task), self.scored
        # A few values need no more rows than these, and their fit holds many copies of the logits.
        chosen = np.sort(np.random.default_rng(0).permutation(len(logits))[: _FITTED_LOGITS // kind.width])
        # A fit to the likeliest labels would sharpen what soft targets have taught.
        is_left = self.rows.is_probe or "soft_target" in self.examples.column_names
        return {} if is_left else kind.calibrate(logits[chosen], references[chosen])

    def after_fitting(self, fitted: Task) -> dict[str, float]:
        after = self.with_task(fitted).test_metrics()
        if not fitted.fitted:
            return after
        before = self.metrics()
        after["calibration_error_before"] = before["calibration_error"]
        if "threshold" in fitted.fitted:
            # A score on the rows that chose the threshold is optimistic.
            main = kind_of(fitted).main_metric
            after[f"untuned_{main}"] = before[main]
        return after


class SpanOutcome(Outcome):
    @cached_property
    def _contexts(self) -> list[str]:
        return _values(self.examples, "text_pair")

    @cached_property
    def answers(self) -> list[SpanAnswer]:
        return span_answers(self.outputs, _values(self.features, "example"), self._contexts, self.top_k)

    @cached_property
    def golds(self) -> list[list[str]]:
        return [[gold["text"] for gold in self.targets[row]] for row in self.labelled]

    @cached_property
    def best_spans(self) -> ScoredAnswers:
        """The labelled rows' best spans, whether or not the threshold lets them through."""
        answers = [self.answers[row] for row in self.labelled]
        return ScoredAnswers(
            [answer.spans[0].text if answer.spans else "" for answer in answers],
            self.golds,
            [answer.null_odds for answer in answers],
            has_cjk(text for texts in self.golds for text in texts),
        )

    @cached_property
    def _results(self) -> tuple[dict[str, float], float | None]:
        contexts = [self._contexts[row] for row in self.labelled]
        metrics, threshold = span_results(self.best_spans, null_threshold(self.task), contexts)
        baseline = score_answers([""] * len(self.golds), self.golds)[kind_of(self.task).main_metric]
        return metrics | {"baseline": baseline, "loss": float(self.outputs[:, 0, 2].mean())}, threshold

    def records(self) -> list[Record]:
        return [answer.record(null_threshold(self.task), self.top_k) for answer in self.answers]

    def metrics(self) -> dict[str, float]:
        return self._results[0] | self.intervals(self._results[0])

    def interval(self, metric: str, value: float) -> Interval:
        scores = self.best_spans.scores(metric, null_threshold(self.task))
        # The questions on one context tend to be right or wrong together.
        numbers: dict[str, int] = {}
        groups = np.array([numbers.setdefault(self._contexts[row], len(numbers)) for row in self.labelled])
        variance = jackknife_variance(lambda kept: scores[kept].mean(), groups)
        low, high = share_interval(self.mark(value), variance, len(scores))
        return 100 * low, 100 * high

    def mark(self, value: float) -> float:
        return value / 100

    def test_metrics(self) -> dict[str, float]:
        kept = {
            key: value for key, value in self.metrics().items() if not key.startswith(("best_", "tuned_", "crossfit_"))
        }
        if "threshold" not in self.task.fitted:
            return kept
        untuned = self.with_task(replace(self.task, threshold=None)).metrics()
        return kept | {f"untuned_{key}": untuned[key] for key in kept if key.endswith(kind_of(self.task).metric_names)}

    def fit(self) -> dict[str, float]:
        threshold = self._results[1]
        is_open = self.task.threshold is None and self.task.abstains is not False
        return {"threshold": threshold} if threshold is not None and is_open else {}


def outcome_of(
    model: UnifyModel, task: Task, examples: Dataset, features: Dataset, outputs: list[np.ndarray], top_k: int = 1
) -> Outcome:
    outcome = SpanOutcome if kind_of(task).reads_spans else SentenceOutcome
    return outcome(model, task, examples, features, outputs[0] if len(outputs) == 1 else np.concatenate(outputs), top_k)
