"""The Trainer for several tasks on one encoder."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from statistics import fmean
from time import time
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, PreTrainedTokenizerBase
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, speed_metrics

from ..data.features import model_outputs, tokenize
from ..data.frozen import FrozenFeatures, encoder_identity, require_room
from ..data.prepare import read_examples
from ..data.report_text import format_report
from ..data.source import Source
from ..fast import speed_up
from ..fast.process import keep_freed_memory, use_all_cores
from ..metrics.outcomes import Outcome, outcome_of
from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError, require_choice
from ..modeling.kind import Record
from ..modeling.kinds import kind_of
from ..modeling.task import Task
from .batches import TaskBatches, only_item
from .checkpoints import CheckpointTrainer
from .hub import HubTrainer
from .losses import LossLog, diverged
from .model_setup import build_model
from .negatives import NegativeSampler
from .output_dir import remove_checkpoints, require_free
from .preparation import Preparation, prepare
from .results import check_best_metric, named_metrics
from .sampler import TaskBatchSampler
from .training_args import UnifyTrainingArguments
from .warm_start import without_fit

logger = logging.getLogger(__name__)

# A Dataset, a DataFrame or a file, or a mapping of those by task.
TaskDatasets = Any


def _by_task(data: TaskDatasets, names: list[str]) -> dict[str, Any]:
    """One data set serves every task, each reading its own columns."""
    if not isinstance(data, Mapping):
        return {} if data is None else dict.fromkeys(names, data)
    for name in data:
        require_choice("task", name, names)
    return dict(data)


class UnifyTrainer(HubTrainer, CheckpointTrainer):
    """Trains on batches of one task each, and scores each task with its own metrics.

    `model` is one of our models, or an encoder's name; by default `args.model_name_or_path`. `tasks` are `Task`s, whose
    rows are in `train_dataset` and `eval_dataset` under their names, or `(Task, Source)` pairs; by default the model's.
    """

    args: UnifyTrainingArguments

    def __init__(
        self,
        model: UnifyModel | str | None = None,
        args: UnifyTrainingArguments | None = None,
        tasks: Iterable[Task | tuple[Task, Source]] | Preparation | None = None,
        train_dataset: TaskDatasets = None,
        eval_dataset: TaskDatasets = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **trainer_options: Any,
    ) -> None:
        args = args or UnifyTrainingArguments()
        if not isinstance(args, UnifyTrainingArguments):
            raise UsageError(f"args must be UnifyTrainingArguments, but is {type(args).__name__}.")
        if isinstance(model, str):
            args.model_name_or_path, model = model, None
        use_all_cores(args.num_threads)
        if args.device.type == "cpu":
            keep_freed_memory()
        if not isinstance(tasks, Preparation):
            tasks = prepare(args, self._pairs(model, tasks, train_dataset, eval_dataset), model, processing_class)
            logger.info(format_report(tasks.report, short=True))
        self.prepared = tasks
        self._settle_evaluation(args)
        self.unify_model = build_model(args, tasks, model)
        self.unify_model.config.precision = args.precision
        # Trainer would copy these itself, with a warning that means nothing for an encoder.
        for name in ("pad_token_id", "bos_token_id", "eos_token_id"):
            setattr(self.unify_model.config, name, getattr(tasks.tokenizer, name))
        speed_up(self.unify_model.encoder)
        if args.freeze_encoder:
            self.unify_model.freeze_encoder()
        trainer_options |= {"eval_dataset": tasks.split("validation") or None, "processing_class": tasks.tokenizer}
        super().__init__(self.unify_model, args, **trainer_options)
        if args.early_stopping_patience:
            self.add_callback(EarlyStoppingCallback(args.early_stopping_patience))

        self.frozen_answerer = self.answerer()
        if args.freeze_encoder and args.cache_features and tasks.shares:
            self._cache_features()
        self.train_dataset = TaskBatches(self.unify_model, tasks.split("train")) if tasks.shares else None
        updates = len(self._batch_sampler()) // (args.world_size * args.gradient_accumulation_steps)
        args.choose_rates_and_epochs(self.unify_model.encoder.config.hidden_size, updates)
        self.weight_count = self.unify_model.num_parameters(exclude_embeddings=True)
        self.losses = LossLog()
        self.negatives = {
            task.name: NegativeSampler(len(task.labels or []), args.max_questions)
            for task in self.unify_model.tasks.values()
            if self._samples_negatives(task)
        }
        self.outcomes_by_step: dict[int, dict[str, Outcome]] = {}
        # Filled by `train`: the kept model's validation outputs before calibration, and its scores after.
        self.final_outcomes: dict[str, Outcome] = {}
        self.final_metrics: dict[str, float] = {}

    @staticmethod
    def _pairs(model: UnifyModel | None, tasks: Any, training: TaskDatasets, validation: TaskDatasets) -> list[Any]:
        named = [data for data in (training, validation) if isinstance(data, Mapping)]
        if tasks is None and named:
            tasks = [Task(name) for name in dict.fromkeys(chain(*named))]
        elif tasks is None:
            tasks = [Task(name) for name in (model.tasks if model is not None else ["label"])]
        pairs = [entry if isinstance(entry, tuple) else (entry, Source()) for entry in tasks]
        if model is not None:
            # What the caller put in the model's own tasks holds for this run too.
            own = {name: without_fit(task).to_dict() for name, task in model.tasks.items()}
            pairs = [(Task(**own.get(task.name, {}) | task.to_dict()), source) for task, source in pairs]
        for field, data in (("train_file", training), ("validation_file", validation)):
            given = _by_task(data, [task.name for task, _ in pairs])
            pairs = [
                (task, replace(source, **{field: given[task.name]}) if task.name in given else source)
                for task, source in pairs
            ]
        return pairs

    def _settle_evaluation(self, args: UnifyTrainingArguments) -> None:
        validated = [self.prepared.data[name].task for name in self.prepared.split("validation")]
        if args.early_stopping_patience and (not validated or args.eval_strategy == "no"):
            raise UsageError("early_stopping_patience needs validation data, and an eval_strategy other than 'no'.")
        if not validated:
            args.eval_strategy, args.load_best_model_at_end, args.metric_for_best_model = (
                IntervalStrategy.NO,
                False,
                None,
            )
            args.save_strategy = SaveStrategy.EPOCH if args.save_strategy == "best" else args.save_strategy
        elif args.metric_for_best_model:
            check_best_metric(args.metric_for_best_model, validated)

    def _samples_negatives(self, task: Task) -> bool:
        many = kind_of(task).asks_each_label and len(task.labels or []) > self.args.max_questions
        return many and getattr(self.unify_model, "shares_text", False) and not self._is_cached(task.name)

    def _is_cached(self, name: str) -> bool:
        return any("features" in split.column_names for split in self.prepared.features.get(name, {}).values())

    def _cache_features(self) -> None:
        identity, model, wanted = encoder_identity(self.unify_model.encoder), self.unify_model, {}
        for name, splits in self.prepared.features.items():
            task = self.scored_task(name)
            # With a choice of phrasings before the text, the encoder's input changes from epoch to epoch.
            if model.prefixes(task) == [None] or len(task.phrasings) == 1:
                for split in splits.keys() - {"test"}:
                    source = self.prepared.sources[name]
                    wanted[name, split] = FrozenFeatures(self.frozen_answerer, task, splits[split], source, identity)
        require_room(list(wanted.values()))
        with self.args.main_process_first(desc="encoding the data"):
            for (name, split), features in wanted.items():
                self.prepared.features[name][split] = features.dataset()

    def _batch_sampler(self) -> TaskBatchSampler:
        args = self.args
        return TaskBatchSampler(
            {name: len(rows) for name, rows in self.prepared.split("train").items()},
            self.prepared.shares,
            args.per_device_train_batch_size,
            args.seed if args.data_seed is None else args.data_seed,
            args.world_size,
            args.gradient_accumulation_steps,
            args.dataloader_drop_last,
        )

    def get_train_dataloader(self) -> Any:
        self.batch_sampler = self._batch_sampler()
        loader = DataLoader(
            self.train_dataset,
            batch_sampler=self.batch_sampler,
            collate_fn=only_item,
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory,
            # Its own, or starting an epoch would draw from the generator that dropout uses.
            generator=torch.Generator(),
        )
        return self.accelerator.prepare(loader)

    def _run_epoch(self, model: Any, epoch: int, **kwargs: Any) -> None:
        # Trainer's own `set_epoch` does not reach a batch sampler in a mid-epoch resume on several ranks.
        self.batch_sampler.epoch = epoch
        super()._run_epoch(model=model, epoch=epoch, **kwargs)

    def create_optimizer(self, model: Any = None) -> Any:
        """Trainer's optimizer, with the heads in groups of their own."""
        if self.optimizer is None:
            optimizer = super().create_optimizer(model)
            heads = {id(parameter) for parameter in self.unify_model.heads.parameters()}
            for group in list(optimizer.param_groups):
                own = [parameter for parameter in group["params"] if id(parameter) in heads]
                group["params"] = [parameter for parameter in group["params"] if id(parameter) not in heads]
                optimizer.add_param_group(group | {"params": own, "lr": self.args.head_learning_rate})
        return self.optimizer

    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        inputs = dict(inputs)
        weight, seed, name = inputs.pop("weight"), inputs.pop("seed"), inputs["task"]
        negatives, labels = self.negatives.get(name), inputs["labels"]
        if negatives is not None:
            marks = labels if labels.ndim == 2 else torch.nn.functional.one_hot(labels, len(negatives.rivals))
            marks = marks.bool().cpu().numpy()
            inputs["asked"] = negatives.choose(marks, seed)
        if "features" in inputs:
            inputs |= self.frozen_answerer.asking(self.unify_model.tasks[name], inputs["phrasing"])
        outputs = model(**inputs)
        if negatives is not None:
            negatives.observe(marks, outputs.logits)
        self.losses.add(self.state.global_step + 1, name, outputs.loss)
        loss = outputs.loss * weight
        return (loss, outputs) if return_outputs else loss

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 6 * self.weight_count * int(inputs["host_mask"].sum()) if "host_mask" in inputs else 0

    def _maybe_log_save_evaluate(self, tr_loss: Any, grad_norm: Any, *args: Any, **kwargs: Any) -> None:
        if self.control.should_log or self.control.should_evaluate or self.control.should_save:
            self.losses.check()
            # With fp16 an overflow is routine, and the scaler skips that step.
            if grad_norm is not None and self.args.precision != "fp16" and not np.isfinite(float(grad_norm)):
                raise diverged("gradient", self.state.global_step, self.losses.last_task)
            self._share_trained_heads()
        super()._maybe_log_save_evaluate(tr_loss, grad_norm, *args, **kwargs)

    def _share_trained_heads(self) -> None:
        """A head is trained once any rank has had a batch for it."""
        config = self.unify_model.config
        by_rank = gather_object([config.untrained_heads])
        config.untrained_heads = [key for key in config.untrained_heads if all(key in keys for keys in by_rank)]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            by_rank = gather_object([self.losses.take()])
            for name in self.prepared.shares:
                if losses := [loss for taken in by_rank for loss in taken.get(name, [])]:
                    logs[f"{name}_loss"] = fmean(losses)
        super().log(logs, start_time)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        """Trains, keeps the best checkpoint, and fits thresholds and temperatures to the validation data."""
        if self.train_dataset is None:
            raise UsageError("No task has training data. Give a train_file or a train_dataset.")
        if not resume_from_checkpoint and not self.state.global_step:
            if not self.args.overwrite_output_dir:
                require_free(self.args.output_dir)
            self.accelerator.wait_for_everyone()
            if self.args.should_save:
                remove_checkpoints(self.args.output_dir)
        for name in self.prepared.shares:
            self.unify_model.set_task(without_fit(self.unify_model.tasks[name]))
        self.outcomes_by_step.clear()
        output = super().train(resume_from_checkpoint, **kwargs)
        self.losses.check()
        self._share_trained_heads()
        if self.eval_dataset:
            self._calibrate_and_score()
        return output

    def _calibrate_and_score(self) -> None:
        started, state = time(), self.state
        keeps_best = self.args.load_best_model_at_end and state.best_model_checkpoint is not None
        step = int(state.best_model_checkpoint.rpartition("-")[2]) if keeps_best else state.global_step
        outcomes = self.final_outcomes = self.outcomes_by_step.get(step) or self.outcomes("validation")
        for name, outcome in outcomes.items():
            if self.args.calibrate and name in self.prepared.shares and (values := outcome.fit()):
                self.unify_model.set_task(replace(outcome.task, fitted=sorted(values), **values))  # type: ignore[arg-type]
        metrics = {name: outcome.after_fitting(self.scored_task(name)) for name, outcome in outcomes.items()}
        self.final_metrics = self._named("eval", outcomes, metrics, started)

    def answerer(self) -> Answerer:
        answerer = Answerer(self.unify_model, self.args.precision, self.args.per_device_eval_batch_size)
        if hasattr(self, "frozen_answerer") and self.args.freeze_encoder:
            answerer.question_features = self.frozen_answerer.question_features
        return answerer

    def scored_task(self, name: str) -> Task:
        guest = self.prepared.data[name].task.scored_as if name in self.prepared.data else None
        return self.unify_model.task_named(guest or name)

    def outcomes(self, data: str | TaskDatasets) -> dict[str, Outcome]:
        """The model's outputs for a split, by its name, or for other rows. Each rank runs its part, and gets them all."""
        model, answerer, outcomes = self.unify_model, self.answerer(), {}
        if isinstance(data, str) and data in ("validation", "test"):
            inputs = {
                name: (self.prepared.data[name].splits[data], rows) for name, rows in self.prepared.split(data).items()
            }
        else:
            inputs = {}
            for name, rows in _by_task(data, list(self.prepared.data)).items():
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

    def _named(
        self, prefix: str, outcomes: dict[str, Outcome], metrics: dict[str, dict[str, float]], started: float
    ) -> dict[str, float]:
        rows = sum(len(outcome.labelled) for outcome in outcomes.values())
        # Tasks that were not trained stay out of the overall score, so that they choose no checkpoint.
        named = named_metrics(prefix, outcomes, metrics, counted=list(self.prepared.shares))
        return named | speed_metrics(prefix, started, num_samples=rows) | {f"{prefix}_samples": rows}

    def score(self, outcomes: dict[str, Outcome], prefix: str, started: float) -> dict[str, float]:
        metrics = {name: outcome.metrics() for name, outcome in outcomes.items() if outcome.labelled}
        return self._named(prefix, outcomes, metrics, started)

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
