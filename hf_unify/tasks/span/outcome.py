"""A span task's outputs, as answers and SQuAD's scores."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from markupsafe import Markup

from ...evaluation.intervals import Interval, jackknife_variance, share_interval
from ...evaluation.outcomes import Outcome
from ...metrics.answer_text import has_cjk
from ...metrics.squad import ScoredAnswers, score_answers, span_results
from ...modeling.kinds.base import Record
from ...modeling.kinds.span.decoding import SpanAnswer, span_answer
from ...modeling.kinds.span.kind import Span
from ...modeling.kinds.table import kind_of
from ...reporting.charts import chart
from ...reporting.diagnosis import mistakes_table

# Stands for the null odds of a context with no span in it, since JSON has no infinity.
_CERTAIN = 1e9


def _n_best(answer: SpanAnswer, threshold: float) -> list[dict[str, Any]]:
    ranked = sorted(answer.ranked(threshold), key=lambda span: -span.logit)
    total = sum(math.exp(span.logit - ranked[0].logit) for span in ranked)
    return [
        {
            "start_logit": span.start_logit,
            "end_logit": span.logit - span.start_logit,
            "text": span.text,
            "probability": math.exp(span.logit - ranked[0].logit) / total,
        }
        for span in ranked
    ]


class SpanOutcome(Outcome):
    digits = 2

    @property
    def threshold(self) -> float:
        return Span(self.task).null_threshold

    @cached_property
    def _contexts(self) -> list[str]:
        return self.values("text_pair")

    @cached_property
    def answers(self) -> list[SpanAnswer]:
        return [span_answer(*one, self.top_k) for one in zip(self.windows, self._contexts, strict=True)]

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
        metrics, threshold = span_results(self.best_spans, self.threshold, contexts)
        baseline = score_answers([""] * len(self.golds), self.golds)[kind_of(self.task).main_metric]
        return metrics | {
            "baseline": baseline,
            "loss": float(np.mean([table[0, 2] for table in self.outputs])),
        }, threshold

    def records(self) -> list[Record]:
        return [answer.record(self.threshold, self.top_k) for answer in self.answers]

    def metrics(self) -> dict[str, float]:
        return self._results[0] | self.intervals(self._results[0])

    def interval(self, metric: str, value: float) -> Interval:
        scores = self.best_spans.scores(metric, self.threshold)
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

    def remarks(self, scores: dict[str, float]) -> list[str]:
        remarks = []
        if "best_f1" in scores:
            remarks.append(f"{scores['best_f1']:.2f} tuned, {scores['crossfit_f1']:.2f} cross-fitted")
        for group, name in (("HasAns", "answerable"), ("NoAns", "unanswerable")):
            if f"tuned_{group}_f1" in scores:
                remarks.append(f"{name} {scores[f'{group}_f1']:.2f}, tuned {scores[f'tuned_{group}_f1']:.2f}")
        return remarks

    def diagnosis(self) -> list[Markup]:
        spans, golds, all_records = self.best_spans, self.golds, self.records()
        records, odds = [all_records[row] for row in self.labelled], spans.null_odds
        finite = odds[np.isfinite(odds)] if np.isfinite(odds).any() else np.zeros(1)
        points = [(cut, 100 * spans.scores("f1", cut).mean()) for cut in np.linspace(finite.min(), finite.max(), 200)]
        wrong = spans.scores("f1", self.threshold) == 0
        return [
            chart("F1 against the no-answer threshold", "threshold", {"F1": points}),
            mistakes_table(
                self,
                wrong * np.array([record["score"] for record in records]),
                "Score",
                lambda at: golds[at][0] if golds[at] else "(no answer)",
                lambda at: records[at]["prediction"] or "(no answer)",
            ),
        ]

    def stock_files(self, stage: str, name: str) -> dict[str, Any]:
        """The official scorer's inputs. They go with the scores of these rows, so they use the same threshold."""
        answers = dict(zip(map(str, self.ids), self.answers, strict=True)).items()
        return {
            f"{stage}_predictions.json": {key: answer.ranked(self.threshold)[0].text for key, answer in answers},
            f"{stage}_nbest_predictions.json": {key: _n_best(answer, self.threshold) for key, answer in answers},
            f"{stage}_null_odds.json": {key: min(answer.null_odds, _CERTAIN) for key, answer in answers},
        }
