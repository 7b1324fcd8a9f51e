"""A model's outputs for one split, as answers, scores and calibration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..data.features import column
from ..modeling.answering import null_threshold
from ..modeling.base_model import UnifyModel
from ..modeling.kind import Record
from ..modeling.kinds import kind_of, sentence_kind_of
from ..modeling.span_decoding import SpanAnswer, span_answers
from ..modeling.task import Task
from .answer_text import has_cjk
from .sentence import compute_metrics
from .squad import ScoredAnswers, score_answers, span_results


def _values(dataset: Dataset, name: str) -> list[Any]:
    return list(column(dataset, name).to_pylist())


@dataclass
class Outcome:
    """`outputs` has a row for each row of `features`. Only labelled examples are scored."""

    model: UnifyModel
    task: Task
    examples: Dataset
    features: Dataset
    outputs: np.ndarray
    top_k: int = 1

    # What the main metric is divided by, to lie between 0 and 1.
    full_marks = 1.0

    @cached_property
    def targets(self) -> list[Any]:
        return _values(self.examples, "target")

    @cached_property
    def labelled(self) -> list[int]:
        return [row for row, target in enumerate(self.targets) if target is not None]

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """A sentence task's logits and references, for the labelled rows."""
        return self.outputs[self.labelled], kind_of(self.task).references([self.targets[row] for row in self.labelled])

    @property
    def ids(self) -> list[Any]:
        return _values(self.examples, "id")

    def records(self) -> list[Record]:
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """With `loss`, and `baseline`: the main metric of always giving the commonest answer."""
        raise NotImplementedError

    def with_task(self, task: Task) -> "Outcome":
        """The same outputs under other thresholds."""
        return replace(self, task=task)

    def test_metrics(self) -> dict[str, float]:
        """The metrics with nothing in them that is tuned on these rows."""
        return self.metrics()

    def fit(self) -> dict[str, float]:
        """The task's threshold, temperature and shift, fitted to these rows, where it has not set them."""
        raise NotImplementedError

    def after_fitting(self, fitted: Task) -> dict[str, float]:
        """What a run reports once the task holds what `fit` gave."""
        return self.metrics()


class SentenceOutcome(Outcome):
    def records(self) -> list[Record]:
        return sentence_kind_of(self.task).records(self.outputs)

    def metrics(self) -> dict[str, float]:
        kind, (logits, references) = sentence_kind_of(self.task), self.scored
        metrics = compute_metrics(kind.metric_names, kind.predictions(logits), references)
        constant = np.broadcast_to(kind.majority(references), references.shape)
        [metrics["baseline"]] = compute_metrics([kind.main_metric], constant, references).values()
        targets = torch.tensor(references, dtype=kind.target_dtype)
        metrics["loss"] = self.model.loss(self.task, torch.tensor(logits), targets).item()
        error = kind.calibration_error(logits, references)
        return metrics if error is None else metrics | {"calibration_error": error}

    def fit(self) -> dict[str, float]:
        return sentence_kind_of(self.task).calibrate(*self.scored)

    def after_fitting(self, fitted: Task) -> dict[str, float]:
        before, after = self.metrics(), self.with_task(fitted).metrics()
        if fitted.fitted:
            after["calibration_error_before"] = before["calibration_error"]
        if "threshold" in fitted.fitted:
            # A score on the rows that chose the threshold is optimistic.
            main = kind_of(fitted).main_metric
            after[f"untuned_{main}"] = before[main]
        return after


class SpanOutcome(Outcome):
    full_marks = 100.0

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
        return self._results[0]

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
    return outcome(model, task, examples, features, np.concatenate(outputs), top_k)
