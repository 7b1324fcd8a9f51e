"""A sentence task's logits, as scores and calibration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch
from markupsafe import Markup

from ...data.glue import GLUE_TASKS
from ...evaluation.intervals import Interval, metric_interval
from ...evaluation.outcomes import Outcome
from ...metrics.sentence import ERRORS, compute_metrics
from ...modeling.kinds.base import Record
from ...modeling.kinds.sentence.base import SentenceKind
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.table import kind_of, sentence_kind_of
from ...modeling.task import ResolvedTask
from .diagnosis import diagnose_classes, diagnose_label_sets, diagnose_numbers

_SHUFFLES = 5
_FITTED_LOGITS = 2_000_000


def _metric(name: str, predictions: np.ndarray, references: np.ndarray) -> float:
    return compute_metrics([name], predictions, references)[name]


class SentenceOutcome(Outcome):
    @cached_property
    def kind(self) -> SentenceKind:
        return sentence_kind_of(self.task)

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The logits and references, for the labelled rows."""
        logits = self.outputs if len(self.labelled) == len(self.outputs) else self.outputs[self.labelled]
        return logits, self.kind.references([self.targets[row] for row in self.labelled])

    def records(self) -> list[Record]:
        return self.kind.records(self.outputs)

    def records_in_parts(self) -> Iterator[tuple[slice, list[Record]]]:
        return ((part, self.kind.records(self.outputs[part])) for part in self.kind.in_parts(len(self.outputs)))

    def metrics(self) -> dict[str, float]:
        kind, (logits, references) = self.kind, self.scored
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
        kind, random = self.kind, np.random.default_rng(0)
        constant = np.broadcast_to(kind.majority(truths), truths.shape)
        shuffled = [_metric(kind.main_metric, random.permutation(said), truths) for _ in range(_SHUFFLES)]
        return {"baseline": _metric(kind.main_metric, constant, truths), "chance": fmean(shuffled)}

    def interval(self, metric: str, value: float) -> Interval:
        return metric_interval(metric, value, *self.kind.metric_inputs(metric, *self.scored))

    def mark(self, value: float) -> float:
        low, high = self.task.ends
        power = ERRORS.get(self.kind.main_metric)
        return value if power is None else 1 - value / (high - low) ** power

    def fit(self) -> dict[str, float]:
        kind, (logits, references) = self.kind, self.scored
        # A few values need no more rows than these, and their fit holds many copies of the logits.
        chosen = np.sort(np.random.default_rng(0).permutation(len(logits))[: _FITTED_LOGITS // kind.width])
        # A fit to the likeliest labels would sharpen what soft targets have taught.
        is_left = self.rows.is_probe or "soft_target" in self.examples.column_names
        return {} if is_left else kind.calibrate(logits[chosen], references[chosen])

    def after_fitting(self, fitted: ResolvedTask) -> dict[str, float]:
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

    def diagnosis(self) -> list[Markup]:
        kind, (logits, truths) = self.kind, self.scored
        if not isinstance(kind, LabelledKind):
            return diagnose_numbers(self, kind.predictions(logits), truths)
        return (diagnose_label_sets if truths.ndim == 2 else diagnose_classes)(self, kind, logits, truths)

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
