"""Scoring each task with its own metrics, and fitting thresholds to the kept model."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from time import time
from typing import Any

from accelerate.utils import gather_object
from transformers import Trainer, TrainerControl
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, speed_metrics

from ..data.features import model_outputs, tokenize
from ..data.prepare import read_examples
from ..metrics.outcomes import Outcome, outcome_of
from ..modeling.answering import Answerer
from ..modeling.errors import UsageError, require_choice
from ..modeling.kind import Record
from ..modeling.task import Task
from .output_dir import step_of
from .results import check_best_metric, named_metrics
from .stock_outputs import stock_keys
from .training_args import UnifyTrainingArguments

logger = logging.getLogger(__name__)

# A Dataset, a DataFrame or a file, or a mapping of those by task.
TaskDatasets = Any


def by_task(data: TaskDatasets, names: list[str]) -> dict[str, Any]:
    """One data set serves every task, each reading its own columns."""
    if not isinstance(data, Mapping):
        return {} if data is None else dict.fromkeys(names, data)
    for name in data:
        require_choice("task", name, names)
    return dict(data)


class EvaluationTrainer(Trainer):
    args: UnifyTrainingArguments
    control: TrainerControl
    outcomes_by_step: dict[int, dict[str, Outcome]]

    def _settle_evaluation(self, args: UnifyTrainingArguments) -> None:
        validated = [self.prepared.data[name].task for name in self.prepared.split("validation")]
        if args.early_stopping_patience and (not validated or args.eval_strategy == "no"):
            raise UsageError("early_stopping_patience needs validation data, and an eval_strategy other than 'no'.")
        if not validated:
            args.eval_strategy = IntervalStrategy.NO
            args.load_best_model_at_end, args.metric_for_best_model = False, None
            args.save_strategy = SaveStrategy.EPOCH if args.save_strategy == "best" else args.save_strategy
        elif args.metric_for_best_model:
            check_best_metric(args.metric_for_best_model, validated)

    def _calibrate_and_score(self) -> None:
        started, state = time(), self.state
        keeps_best = self.args.load_best_model_at_end and state.best_model_checkpoint is not None
        step = step_of(Path(state.best_model_checkpoint)) if keeps_best else state.global_step
        outcomes = self.final_outcomes = self.outcomes_by_step.get(step) or self.outcomes("validation")
        for name, outcome in outcomes.items():
            if self.args.calibrate and name in self.prepared.shares and (values := outcome.fit()):
                self.unify_model.set_task(replace(outcome.task, fitted=sorted(values), **values))  # type: ignore[arg-type]
        metrics = {name: outcome.after_fitting(self.scored_task(name)) for name, outcome in outcomes.items()}
        self.final_metrics = self.named("eval", outcomes, metrics, started)

    def answerer(self) -> Answerer:
        answerer = Answerer(self.unify_model, self.args.precision, self.args.per_device_eval_batch_size)
        if hasattr(self, "frozen_answerer") and self.args.freeze_encoder:
            answerer.question_features = self.frozen_answerer.question_features
        return answerer

    def scored_task(self, name: str) -> Task:
        guest = self.prepared.data[name].task.scored_as if name in self.prepared.data else None
        return self.unify_model.task_named(guest or name)

    def outcomes(self, data: str | TaskDatasets) -> dict[str, Outcome]:
        """The model's outputs for a named split, or for other rows. Each rank runs its part, and gets them all."""
        model, answerer, outcomes = self.unify_model, self.answerer(), {}
        if isinstance(data, str) and data in ("validation", "test"):
            inputs = {
                name: (self.prepared.data[name].splits[data], rows) for name, rows in self.prepared.split(data).items()
            }
        else:
            inputs = {}
            for name, rows in by_task(data, list(self.prepared.data)).items():
                task, source = self.scored_task(name), self.prepared.sources[name]
                examples, _ = read_examples(task, rows, source)
                inputs[name] = examples, tokenize(examples, task, model.featurizer, source)
        for name, (examples, features) in inputs.items():
            task = self.scored_task(name)
            if not model.is_trained(task) and (self.is_in_train or self.state.global_step):
                logger.warning("%s: not scored, as no training step has reached its head", name)
                continue
            begin, end = ((self.args.process_index + at) * len(features) // self.args.world_size for at in (0, 1))
            outputs = gather_object(model_outputs(answerer, task, features, range(begin, end), self.args.n_best_size))
            outcomes[name] = outcome_of(model, task, examples, features, outputs, self.args.n_best_size)
        return outcomes

    def named(
        self, prefix: str, outcomes: dict[str, Outcome], metrics: dict[str, dict[str, float]], started: float
    ) -> dict[str, float]:
        rows = sum(len(outcome.labelled) for outcome in outcomes.values())
        # Tasks that were not trained stay out of the overall score, so that they choose no checkpoint.
        named = named_metrics(prefix, outcomes, metrics, counted=list(self.prepared.shares))
        named |= stock_keys(named, list(outcomes))
        return named | speed_metrics(prefix, started, num_samples=rows) | {f"{prefix}_samples": rows}

    def score(self, outcomes: dict[str, Outcome], prefix: str, started: float) -> dict[str, float]:
        metrics = {name: outcome.metrics() for name, outcome in outcomes.items() if outcome.labelled}
        return self.named(prefix, outcomes, metrics, started)

    def evaluate(
        self, eval_dataset: TaskDatasets = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> Any:
        if eval_dataset is None and not self.eval_dataset:
            raise UsageError("No task has validation data. Give a validation_file or an eval_dataset.")
        started = time()
        outcomes = self.outcomes("validation" if eval_dataset is None else eval_dataset)
        metrics = self.score(outcomes, metric_key_prefix, started)
        if self.is_in_train and eval_dataset is None:
            # The last and the best are kept, so that the end of the run need not evaluate them again.
            best = {step: kept for step, kept in self.outcomes_by_step.items() if step == self.state.best_global_step}
            self.outcomes_by_step = best | {self.state.global_step: outcomes}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        wanted = f"eval_{(self.args.metric_for_best_model or '').removeprefix('eval_')}"
        return wanted in metrics and bool(super()._determine_best_metric(metrics, trial))

    def predict(self, test_dataset: TaskDatasets = "test", **_: Any) -> dict[str, list[Record]]:
        """Each task's records, for its test data or for the rows given."""
        return {name: outcome.records() for name, outcome in self.outcomes(test_dataset).items()}
