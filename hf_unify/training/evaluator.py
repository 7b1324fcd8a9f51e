"""Scoring each task with its own metrics, and fitting thresholds to the kept model."""

import logging
from collections.abc import Callable
from dataclasses import replace
from time import time
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from datasets import Dataset
from transformers import TrainerState
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, speed_metrics

from ..data.prepared import PreparedTask
from ..data.tokens import column, tokenize
from ..evaluation.metric_keys import check_best_metric, named_metrics, task_keys, with_own_metrics
from ..evaluation.outcomes import Outcome, ScoredRows, model_outputs
from ..evaluation.own_metrics import own_metrics
from ..evaluation.training_rows import TrainingRows
from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError, require_choice
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask
from ..tasks.families import outcome_class
from ..tasks.prepare import read_examples
from .batching.shared_pass import SharingAnswerer
from .card_scores import card_scores
from .python_tasks import TaskDatasets, by_task
from .recipe.holding import moved_tasks
from .setup.preparation import Preparation
from .stock_keys import stock_keys
from .training_args import UnifyTrainingArguments

logger = logging.getLogger(__name__)

# On fewer validation rows than this, the best checkpoint is only the luckiest, and the last is likely to be better.
_ROWS_THAT_CHOOSE, _RARE_ROW_WORTH = 200, 4
_CHOICE_SETTINGS = {"load_best_model_at_end", "metric_for_best_model", "early_stopping_patience"}


def _telling_rows(data: PreparedTask) -> int:
    """An F1 rests on the rows of the rare labels, however many others there are."""
    rows = data.splits.get("validation")
    if rows is None or not data.has_rare_labels:
        return len(rows or ())
    counts = np.bincount(column(rows, "target").to_numpy())
    return min(len(rows), int(_RARE_ROW_WORTH * (counts.sum() - counts.max())))


def settle_evaluation(args: UnifyTrainingArguments, prepared: Preparation, has_own_metrics: bool) -> None:
    """Turns off what the run has too few validation rows for."""
    validated = [prepared.data[name].task for name in prepared.split("validation")]
    for name in prepared.shares if not prepared.is_trial else ():
        is_scored = name in prepared.folded or name in prepared.split("validation")
        if prepared.data[name].task.min_precision and not (is_scored and args.calibrate):
            raise UsageError(
                f"Task {name!r}: min_precision is fitted to validation rows. Give some, and leave calibrate on."
            )
    if args.early_stopping_patience and (not validated or args.eval_strategy == "no"):
        raise UsageError("early_stopping_patience needs validation data, and an eval_strategy other than 'no'.")
    if not validated:
        args.eval_strategy = IntervalStrategy.NO
        args.load_best_model_at_end, args.metric_for_best_model = False, None
        args.save_strategy = SaveStrategy.EPOCH if args.save_strategy == "best" else args.save_strategy
    elif args.metric_for_best_model:
        if not has_own_metrics:
            check_best_metric(args.metric_for_best_model, validated)
        fewest = min((_telling_rows(prepared.data[name]) for name in prepared.shares), default=0)
        is_open = args.recipe == "auto" and args.left_open >= _CHOICE_SETTINGS and args.save_strategy != "best"
        if is_open and fewest < _ROWS_THAT_CHOOSE:
            args.load_best_model_at_end, args.metric_for_best_model = False, None


class Evaluator:
    """Every rank calls each method, runs its part of the rows, and gets the outputs of all."""

    def __init__(
        self,
        model: UnifyModel,
        prepared: Preparation,
        args: UnifyTrainingArguments,
        metric_functions: dict[str, Callable[..., Any]],
    ) -> None:
        self.model, self.prepared, self.args, self.metric_functions = model, prepared, args, metric_functions
        # While the encoder is frozen, encoded questions stay valid.
        self.frozen_answerer = Answerer(model, args.precision, args.per_device_eval_batch_size)
        # Whether training has begun, and the rows that the model will then be trained on.
        self.has_begun = False
        self.all_rows = prepared.earlier_rows.including([prepared.data[name] for name in prepared.shares])
        # The checkpoint's scores that this run leaves true.
        changed = {*moved_tasks(model, list(prepared.shares)), *prepared.shares}
        lasting = [name for name, task in model.tasks.items() if name not in changed and model.is_trained(task)]
        self.lasting_scores = [one for one in prepared.start.saved.get("scores") or [] if one["head"] in lasting]
        self.start_scores: dict[str, float] = {}
        # For the tasks that are scored on their training rows.
        self.fold_outcomes: dict[str, Outcome] = {}
        self.outcomes_by_step: dict[int, dict[str, Outcome]] = {}
        # The kept model's validation outputs before calibration, and its scores after.
        self.final_outcomes: dict[str, Outcome] = {}
        self.final_metrics: dict[str, float] = {}

    @property
    def training_rows(self) -> TrainingRows:
        return self.all_rows if self.has_begun else self.prepared.earlier_rows

    @property
    def has_validation(self) -> bool:
        return bool(self.fold_outcomes or self.prepared.split("validation"))

    def answerer(self) -> Answerer:
        """Good for as long as the weights stay as they are."""
        if self.args.freeze_encoder:
            return self.frozen_answerer
        answerer_class = SharingAnswerer if len(self.prepared.data) > 1 else Answerer
        return answerer_class(self.model, self.args.precision, self.args.per_device_eval_batch_size)

    def task(self, name: str) -> ResolvedTask:
        """The task whose head answers for the rows of `name`."""
        scored_as = self.prepared.data[name].task.scored_as if name in self.prepared.data else None
        return self.model.task_named(scored_as or name)

    def outcomes(self, data: str | TaskDatasets) -> dict[str, Outcome]:
        """The model's outputs for a named split, or for other rows."""
        if isinstance(data, str) and data in ("validation", "test"):
            folded = self.fold_outcomes if data == "validation" else {}
            fitted = {name: outcome.with_task(self.task(name)) for name, outcome in folded.items()}
            return self._in_order(self._split_outcomes(data) | fitted)
        outcomes, answerer = {}, self.answerer()
        for name, rows in by_task(data, list(self.prepared.data)).items():
            task, source = self.task(name), self.prepared.data[name].source
            examples, _ = read_examples(task, rows, source)
            if outcome := self._outcome(
                answerer, name, examples, tokenize(examples, task, self.model.featurizer, source)
            ):
                # The caller chose these very rows.
                outcomes[name] = self.training_rows.judged(outcome, leaves_out=False)
        return outcomes

    def outcomes_at_step(self, state: TrainerState) -> dict[str, Outcome]:
        """The last and the best are kept, so that the end of the run need not evaluate them again."""
        outcomes = self._split_outcomes("validation")
        best = {step: kept for step, kept in self.outcomes_by_step.items() if step == state.best_global_step}
        self.outcomes_by_step = best | {state.global_step: outcomes}
        return outcomes

    def _in_order(self, outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
        return {name: outcomes[name] for name in self.prepared.data if name in outcomes}

    def _split_outcomes(self, split: str, names: list[str] | None = None) -> dict[str, Outcome]:
        outcomes, answerer = {}, self.answerer()
        for name in self.prepared.split(split) if names is None else names:
            data = self.prepared.data[name]
            if outcome := self._outcome(answerer, name, data.splits[split], data.tokens[split]):
                origin = data.origins[split]
                what = "rows held out of the training file" if origin.is_held_out else f"{split} rows"
                outcome = replace(outcome, rows=ScoredRows(what, origin.line))
                outcomes[name] = self.all_rows.judged(outcome, leaves_out=self.args.recipe == "auto")
        return outcomes

    def _outcome(self, answerer: Answerer, name: str, examples: Dataset, tokens: Dataset) -> Outcome | None:
        task, args = self.task(name), self.args
        if self.has_begun and not self.model.is_trained(task):
            logger.warning("%s: not scored, as no training step has reached its head", name)
            return None
        begin, end = ((args.process_index + at) * len(tokens) // args.world_size for at in (0, 1))
        by_rank = gather_object([model_outputs(answerer, task, tokens, range(begin, end), args.n_best_size)])
        outputs = by_rank[0] if len(by_rank) == 1 else np.concatenate(by_rank)
        return outcome_class(task)(self.model, task, examples, tokens, outputs, args.n_best_size)

    def score(
        self,
        outcomes: dict[str, Outcome],
        prefix: str,
        started: float,
        metrics_of: Callable[[str, Outcome], dict[str, float]] = lambda _, outcome: outcome.metrics(),
    ) -> dict[str, float]:
        """All the tasks' metrics, under the keys that a run reports."""
        rows = sum(len(outcome.labelled) for outcome in outcomes.values())
        metrics = {name: metrics_of(name, one) | one.row_counts() for name, one in outcomes.items() if one.labelled}
        # Tasks that were not trained stay out of the overall score, so that they choose no checkpoint.
        named = named_metrics(prefix, outcomes, metrics, counted=list(self.prepared.shares))
        named |= stock_keys(named, list(outcomes))
        own = {name: self._own_metrics(name, outcomes[name]) for name in metrics}
        named = with_own_metrics(named, task_keys(prefix, outcomes, own))
        return named | speed_metrics(prefix, started, num_samples=rows) | {f"{prefix}_samples": rows}

    def _own_metrics(self, name: str, outcome: Outcome) -> dict[str, float]:
        function = self.metric_functions.get(name) or self.metric_functions.get(outcome.task.name)
        return {} if function is None else own_metrics(function, outcome.with_task(self.task(name)))

    def require_best_metric(self, outcomes: dict[str, Outcome], metrics: dict[str, float]) -> None:
        """Only an evaluation shows the names of the user's own metrics."""
        wanted = self.args.metric_for_best_model
        if wanted and self.metric_functions and outcomes.keys() >= self.prepared.split("validation").keys():
            known = [key.removeprefix("eval_") for key in metrics]
            require_choice("metric_for_best_model", wanted.removeprefix("eval_"), known)

    def score_start(self) -> None:
        """Forgets an earlier training's scores, and takes those of the tasks that the checkpoint already answers."""
        self.outcomes_by_step, self.final_outcomes, self.final_metrics = {}, {}, {}
        names = [name for name in self.prepared.split("validation") if name in self.prepared.continued]
        outcomes = self._split_outcomes("validation", [one for one in names if self.model.is_trained(self.task(one))])
        self.start_scores = {name: one.metrics()[kind_of(one.task).main_metric] for name, one in outcomes.items()}

    def calibrate_and_score(self, kept_step: int) -> None:
        if not self.has_validation:
            return
        started, live = time(), self.outcomes_by_step.get(kept_step) or self._split_outcomes("validation")
        self.final_outcomes = self._in_order(live | self.fold_outcomes)
        for name, outcome in self.final_outcomes.items():
            if self.args.calibrate and name in self.prepared.shares and (values := outcome.fit()):
                self.model.set_task(replace(outcome.task, fitted=sorted(values), **values))

        def metrics_of(name: str, outcome: Outcome) -> dict[str, float]:
            before = {"before": self.start_scores[name]} if name in self.start_scores else {}
            return outcome.after_fitting(self.task(name)) | before

        self.final_metrics = self.score(self.final_outcomes, "eval", started, metrics_of)

    def record_scores(self, state: TrainerState, is_in_train: bool = False) -> None:
        """Puts the validation scores of the present weights, if they have any, where the model card finds them."""
        metrics, outcomes = self.final_metrics, self.final_outcomes
        if is_in_train:
            logged = [entry for entry in state.log_history if entry["step"] == state.global_step]
            metrics = {key: value for entry in logged for key, value in entry.items()}
            outcomes = self.outcomes_by_step.get(state.global_step, {})
        if self.has_begun:
            scores = card_scores(self.prepared, outcomes, metrics)
            new = {entry["task"] for entry in scores}
            self.model.config.scores = [old for old in self.lasting_scores if old["task"] not in new] + scores
