"""Scoring each task with its own metrics, and fitting thresholds to the kept model."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from time import time
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset
from transformers import Trainer, TrainerControl
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, speed_metrics

from ..data.features import model_outputs, tokenize
from ..data.prepare import read_examples
from ..metrics.outcomes import Outcome, ScoredRows, outcome_of
from ..modeling.answering import Answerer
from ..modeling.errors import UsageError, require_choice
from ..modeling.kind import Record
from ..modeling.kinds import kind_of
from ..modeling.task import Task
from .output_dir import step_of
from .results import check_best_metric, named_metrics
from .stock_outputs import stock_keys
from .training_args import UnifyTrainingArguments

logger = logging.getLogger(__name__)

# A Dataset, a DataFrame or a file, or a mapping of those by task.
TaskDatasets = Any
# On fewer validation rows than this, the best checkpoint is only the luckiest, and the last is likely to be better.
_ROWS_THAT_CHOOSE = 200
_CHOICE_SETTINGS = {"load_best_model_at_end", "metric_for_best_model", "early_stopping_patience"}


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
    # For the tasks that are scored on their training rows. Filled by `train`.
    fold_outcomes: dict[str, Outcome]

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
            splits = [data.splits for name, data in self.prepared.data.items() if name in self.prepared.shares]
            fewest = min((len(rows.get("validation", ())) for rows in splits), default=0)
            is_open = args.recipe == "auto" and args.left_open >= _CHOICE_SETTINGS and args.save_strategy != "best"
            if is_open and fewest < _ROWS_THAT_CHOOSE:
                args.load_best_model_at_end, args.metric_for_best_model = False, None

    @property
    def kept_step(self) -> int:
        """The step whose weights the model has once it is trained."""
        best = self.state.best_model_checkpoint
        return step_of(Path(best)) if self.args.load_best_model_at_end and best else int(self.state.global_step)

    def _scores_before_training(self) -> dict[str, float]:
        """The main metric of each task that the checkpoint can already answer."""
        trained = [name for name in self.prepared.split("validation") if name in self.prepared.origins]
        outcomes = self._split_outcomes(
            "validation", [one for one in trained if self.unify_model.is_trained(self.scored_task(one))]
        )
        return {name: one.metrics()[kind_of(one.task).main_metric] for name, one in outcomes.items() if one.labelled}

    def _calibrate_and_score(self, before: dict[str, float]) -> None:
        started = time()
        live = self.outcomes_by_step.get(self.kept_step) or self._split_outcomes("validation")
        outcomes = self.final_outcomes = self._in_order(live | self.fold_outcomes)
        for name, outcome in outcomes.items():
            if self.args.calibrate and name in self.prepared.shares and (values := outcome.fit()):
                self.unify_model.set_task(replace(outcome.task, fitted=sorted(values), **values))  # type: ignore[arg-type]
        metrics = {name: outcome.after_fitting(self.scored_task(name)) for name, outcome in outcomes.items()}
        for name in before.keys() & metrics.keys():
            metrics[name]["before"] = before[name]
        self.final_metrics = self.named("eval", outcomes, metrics, started)

    def answerer(self) -> Answerer:
        answerer = Answerer(self.unify_model, self.args.precision, self.args.per_device_eval_batch_size)
        if hasattr(self, "frozen_answerer") and self.args.freeze_encoder:
            answerer.question_features = self.frozen_answerer.question_features
        return answerer

    def scored_task(self, name: str) -> Task:
        guest = self.prepared.data[name].task.scored_as if name in self.prepared.data else None
        return self.unify_model.task_named(guest or name)

    def _in_order(self, outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
        return {name: outcomes[name] for name in self.prepared.data if name in outcomes}

    def outcomes(self, data: str | TaskDatasets) -> dict[str, Outcome]:
        """The model's outputs for a named split, or for other rows."""
        if isinstance(data, str) and data in ("validation", "test"):
            folded = self.fold_outcomes if data == "validation" and not self.is_in_train else {}
            fitted = {name: outcome.with_task(self.scored_task(name)) for name, outcome in folded.items()}
            return self._in_order(self._split_outcomes(data) | fitted)
        outcomes = {}
        for name, rows in by_task(data, list(self.prepared.data)).items():
            task, source = self.scored_task(name), self.prepared.sources[name]
            examples, _ = read_examples(task, rows, source)
            if outcome := self._outcome(name, examples, tokenize(examples, task, self.unify_model.featurizer, source)):
                # The caller chose these very rows.
                outcomes[name] = self.training_rows.judged(outcome, leaves_out=False)
        return outcomes

    def _split_outcomes(self, split: str, names: list[str] | None = None) -> dict[str, Outcome]:
        outcomes = {}
        for name in self.prepared.split(split) if names is None else names:
            data = self.prepared.data[name]
            if outcome := self._outcome(name, data.splits[split], self.prepared.features[name][split]):
                origin = data.origins[split]
                what = "rows held out of the training file" if origin.is_held_out else f"{split} rows"
                outcome = replace(outcome, rows=ScoredRows(what, origin.line))
                outcomes[name] = self.rows_to_avoid.judged(outcome, leaves_out=self.args.recipe == "auto")
        return outcomes

    def _outcome(self, name: str, examples: Dataset, features: Dataset) -> Outcome | None:
        """Each rank runs its part of the rows, and gets them all."""
        task, args = self.scored_task(name), self.args
        if not self.unify_model.is_trained(task) and (self.is_in_train or self.state.global_step):
            logger.warning("%s: not scored, as no training step has reached its head", name)
            return None
        begin, end = ((args.process_index + at) * len(features) // args.world_size for at in (0, 1))
        outputs = gather_object(model_outputs(self.answerer(), task, features, range(begin, end), args.n_best_size))
        return outcome_of(self.unify_model, task, examples, features, outputs, args.n_best_size)

    def named(
        self, prefix: str, outcomes: dict[str, Outcome], metrics: dict[str, dict[str, float]], started: float
    ) -> dict[str, float]:
        rows = sum(len(outcome.labelled) for outcome in outcomes.values())
        metrics = {name: scores | outcomes[name].row_counts() for name, scores in metrics.items()}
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
        if eval_dataset is None and not (self.eval_dataset or self.fold_outcomes):
            first = "Train first, or give" if self.prepared.folded else "Give"
            raise UsageError(f"No task has validation data. {first} a validation_file or an eval_dataset.")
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
        state = self.state
        if wanted in metrics and metrics[wanted] == state.best_metric:
            # Trainer gives a tie to the earliest step.
            logged = (entry for entry in state.log_history if entry["step"] == state.best_global_step)
            if metrics["eval_loss"] < min((entry.get("eval_loss", math.inf) for entry in logged), default=math.inf):
                state.best_metric = None
        return wanted in metrics and bool(super()._determine_best_metric(metrics, trial))

    def predict(self, test_dataset: TaskDatasets = "test", **_: Any) -> dict[str, list[Record]]:
        """Each task's records, for its test data or for the rows given."""
        return {name: outcome.records() for name, outcome in self.outcomes(test_dataset).items()}
