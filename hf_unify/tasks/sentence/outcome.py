"""A sentence task's logits, as scores and calibration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from markupsafe import Markup

from ...data.glue import GLUE_TASKS
from ...evaluation.intervals import Interval, jackknife_variance, metric_interval, share_interval, wilson
from ...evaluation.outcomes import Outcome
from ...metrics.ranking import ranking_scores
from ...metrics.sentence import ERRORS, compute_metrics
from ...modeling.kinds.base import Record
from ...modeling.kinds.sentence.base import RANKING_METRICS, SentenceKind
from ...modeling.kinds.sentence.classification import Classification
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.table import kind_of, sentence_kind_of
from ...modeling.task import ResolvedTask
from ...reporting.charts import chart
from .abstention import Abstention, fit_abstention
from .diagnosis import diagnose_classes, diagnose_label_sets, diagnose_numbers

_SHUFFLES = 5
_FITTED_LOGITS = 2_000_000


def _metric(name: str, predictions: np.ndarray, references: np.ndarray) -> float:
    return compute_metrics([name], predictions, references)[name]


def _answer_metrics(said: np.ndarray, truths: np.ndarray, none_of_these: int) -> dict[str, float]:
    """The share of the rows that get an answer, and the share of those answers that is right."""
    is_answered = said != none_of_these
    precision = float((said == truths)[is_answered].sum() / max(is_answered.sum(), 1))
    low, high = wilson(precision, is_answered.sum())
    bounds = {"answer_precision_low": low, "answer_precision_high": high}
    return {"coverage": float(is_answered.mean()), "answer_precision": precision} | bounds


@dataclass
class SentenceOutcome(Outcome):
    def __post_init__(self) -> None:
        if self.task.query_column and "query" not in self.examples.column_names:
            metric = None if self.task.metric in RANKING_METRICS else self.task.metric
            self.task = replace(self.task, query_column=None, metric=metric)

    @cached_property
    def kind(self) -> SentenceKind:
        return sentence_kind_of(self.task)

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The logits and references, for the labelled rows."""
        logits = self.outputs if len(self.labelled) == len(self.outputs) else self.outputs[self.labelled]
        return logits, self.kind.references([self.targets[row] for row in self.labelled])

    def predictions_and_labels(self) -> tuple[np.ndarray, np.ndarray]:
        logits, references = self.scored
        return self.kind.as_stock_logits(torch.tensor(logits)).numpy(), references.copy()

    def records(self) -> list[Record]:
        return [record for _, records in self.records_in_parts() for record in records]

    def records_in_parts(self) -> Iterator[tuple[slice, list[Record]]]:
        pairs = self.examples.select_columns([name for name in self.examples.column_names if name == "text_pair"])
        for part in self.kind.in_parts(len(self.outputs)):
            yield part, self.kind.answers(self.outputs[part], pairs[part]["text_pair"] if pairs.num_columns else None)

    @cached_property
    def _by_query(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The scores and gains of each query that has a relevant row. No order of the others' rows is better."""
        scores, gains = self.kind.relevance(*self.scored)
        queries = np.array(self.values("query"))[self.labelled]
        order = queries.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(queries[order])) + 1)
        return [(scores[rows], gains[rows].astype(float)) for rows in groups if gains[rows].any()]

    @cached_property
    def _rankings(self) -> dict[str, np.ndarray]:
        by_query = [ranking_scores(*query) for query in self._by_query]
        return {name: np.array([scores[name] for scores in by_query] or [0.0]) for name in RANKING_METRICS}

    def metrics(self) -> dict[str, float]:
        kind, (logits, references), main = self.kind, self.scored, self.kind.main_metric
        metrics = {name: _metric(name, *kind.metric_inputs(name, logits, references)) for name in kind.row_metrics}
        if self.task.query_column:
            metrics |= {name: float(scores.mean()) for name, scores in self._rankings.items()}
            metrics["queries"] = len(self._by_query)
        metrics |= self.intervals(metrics, [main]) | self._baselines(main)
        if isinstance(kind, Classification) and kind.abstains:
            metrics |= _answer_metrics(kind.predictions(logits), references, kind.none_of_these)
        logits, references = (array[kind.trained_rows(references)] for array in self.scored)
        # Without the weights of one run's classes, so that any run's loss on these rows can be compared with it.
        unweighted, total = replace(self.task, class_weight=None), 0.0
        if not len(logits):
            return metrics | {"loss": total}
        for part in kind.in_parts(len(logits)):
            targets = torch.tensor(references[part], dtype=kind.target_dtype)
            total += self.model.loss(unweighted, torch.tensor(logits[part]), targets).item() * len(targets)
        metrics["loss"] = total / len(logits)
        error = kind.calibration_error(logits, references)
        return metrics if error is None else metrics | {"calibration_error": error}

    def _baselines(self, metric: str) -> dict[str, float]:
        """`chance` is the score of the same answers on the wrong rows. On F1, even that beats the majority."""
        random = np.random.default_rng(0)
        if metric in RANKING_METRICS:
            orders = [
                ranking_scores(random.random(len(gains)), gains)[metric] for _, gains in self._by_query * _SHUFFLES
            ]
            return dict.fromkeys(("baseline", "chance"), fmean(orders or [0.0]))
        said, truths = self.kind.metric_inputs(metric, *self.scored)
        constant = np.broadcast_to(self.kind.majority(truths), truths.shape)
        shuffled = [_metric(metric, random.permutation(said), truths) for _ in range(_SHUFFLES)]
        return {"baseline": _metric(metric, constant, truths), "chance": fmean(shuffled)}

    def interval(self, metric: str, value: float) -> Interval:
        if metric in RANKING_METRICS:
            scores = self._rankings[metric]
            variance = jackknife_variance(lambda kept: scores[kept].mean(), np.arange(len(scores)))
            return share_interval(value, variance, len(self._by_query) * (1 if np.ptp(scores) == 0 else np.inf))
        return metric_interval(metric, value, *self.kind.metric_inputs(metric, *self.scored))

    def mark(self, value: float) -> float:
        low, high = self.task.ends
        power = ERRORS.get(self.kind.main_metric)
        return value if power is None else 1 - value / (high - low) ** power

    @cached_property
    def _abstention(self) -> Abstention | None:
        kind = self.kind
        return fit_abstention(kind, *self.scored) if isinstance(kind, Classification) and kind.abstains else None

    def with_task(self, task: ResolvedTask) -> Self:
        other = super().with_task(task)
        # The abstention reads raw logits, so no fitted value changes it, and it takes six fits to find.
        if "_abstention" in vars(self) and other.task.without_fit() == self.task.without_fit():
            other._abstention = self._abstention
        return other

    def fit(self) -> dict[str, Any]:
        kind = self.kind
        logits, references = (array[kind.trained_rows(self.scored[1])] for array in self.scored)
        # A few values need no more rows than these, and their fit holds many copies of the logits.
        chosen = np.sort(np.random.default_rng(0).permutation(len(logits))[: _FITTED_LOGITS // kind.width])
        # A fit to the likeliest labels would sharpen what soft targets have taught.
        is_left = self.rows.is_probe or "soft_target" in self.examples.column_names
        fitted: dict[str, Any] = {} if is_left else kind.calibrate(logits[chosen], references[chosen])
        return fitted | ({"sureness_weights": self._abstention.weights} if self._abstention else {})

    def after_fitting(self, fitted: ResolvedTask) -> dict[str, float]:
        after = self.with_task(fitted).test_metrics()
        if fitted.min_precision:
            after["min_precision_supported"] = float(bool(self._abstention and self._abstention.is_supported))
        if not fitted.fitted:
            return after
        before = self.metrics()
        if "calibration_error" in before:
            after["calibration_error_before"] = before["calibration_error"]
        if {"threshold", "sureness_weights"} & {*fitted.fitted}:
            # A score on the rows that chose the threshold is optimistic.
            main = kind_of(fitted).main_metric
            after[f"untuned_{main}"] = before[main]
        return after

    def remarks(self, scores: dict[str, float]) -> list[str]:
        remarks = []
        if "queries" in scores:
            remarks.append(
                f"{scores['queries']:,} queries with a relevant row; MRR {scores['mrr']:.3f}, nDCG {scores['ndcg']:.3f}"
            )
        if "coverage" in scores:
            value, low, high = (scores[f"answer_precision{end}"] for end in ("", "_low", "_high"))
            remarks.append(
                f"answers {scores['coverage']:.1%} of the rows, with precision {value:.3f} ({low:.3f} to {high:.3f})"
            )
            remarks[-1] += ", on the rows that chose the cut" * (f"untuned_{self.kind.main_metric}" in scores)
        if scores.get("min_precision_supported") == 0:
            remarks.append(
                f"these rows cannot support min_precision {self.task.min_precision:g}: add rows, or lower it"
            )
        return remarks

    def diagnosis(self) -> list[Markup]:
        kind, (logits, truths) = self.kind, self.scored
        if not isinstance(kind, LabelledKind):
            return diagnose_numbers(self, kind.predictions(logits), truths)
        curve = {"precision": self._abstention.curve} if self._abstention else {}
        diagnose = diagnose_label_sets if truths.ndim == 2 else diagnose_classes
        return [chart("Precision against coverage", "coverage", curve), *diagnose(self, kind, logits, truths)]

    def stock_files(self, stage: str, name: str) -> dict[str, Any]:
        if stage != "predict":
            return {}
        answers = [record["prediction"] for _, records in self.records_in_parts() for record in records]

        def table(of_list: Callable[[list[str]], str]) -> str:
            texts = (
                f"{one:3.3f}" if isinstance(one, float) else of_list(one) if isinstance(one, list) else one
                for one in answers
            )
            return "index\tprediction\n" + "".join(f"{index}\t{text}\n" for index, text in enumerate(texts))

        # run_glue.py names the file after its task_name, which is None for a user's own files.
        stock_name = "mnli-mm" if name == "mnli_mm" else name if name in GLUE_TASKS else None
        # run_classification.py has another name for the file, and writes several labels as a list.
        return {f"predict_results_{stock_name}.txt": table(",".join)} | (
            {} if stock_name else {"predict_results.txt": table(str)}
        )
