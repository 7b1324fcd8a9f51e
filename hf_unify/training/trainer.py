"""The Trainer for several tasks on one encoder."""

import logging
import os
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, PreTrainedTokenizerBase

from ..data.frozen import FrozenFeatures, encoder_identity, require_room
from ..data.report_text import format_report
from ..data.source import Source
from ..fast.process import keep_freed_memory, use_all_cores
from ..metrics.outcomes import Outcome
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError
from ..modeling.kinds import kind_of
from ..modeling.precision import to_device
from ..modeling.task import Task
from .batches import TaskBatches, only_item
from .evaluation import EvaluationTrainer, TaskDatasets
from .hub import HubTrainer
from .lora import LoraTrainer, check_lora
from .losses import LossLog
from .model_setup import model_to_train
from .negatives import NegativeSampler
from .preparation import Preparation, prepare
from .python_tasks import task_pairs
from .sampler import TaskBatchSampler
from .stopping import StoppingTrainer
from .training_args import UnifyTrainingArguments, refusing_settings
from .updates import UpdateTrainer
from .warm_start import without_fit

logger = logging.getLogger(__name__)

_NO_TRAINING_DATA = "No task has training data. Give a train_file or a train_dataset."


def _check_arguments(model: object, args: object, trainer_options: dict[str, Any]) -> None:
    if not isinstance(args, UnifyTrainingArguments):
        raise UsageError(f"args must be UnifyTrainingArguments, but is {type(args).__name__}.")
    if not isinstance(model, UnifyModel | str | os.PathLike | None):
        raise UsageError(
            f"model is a {type(model).__name__}. Pass its name, or MultiHeadModel.from_encoder(encoder, tasks)."
        )
    for name in ("model_init", "data_collator", "compute_metrics", "compute_loss_func"):
        if trainer_options.get(name) is not None:
            raise UsageError(f"UnifyTrainer has its own model, batches, metrics and losses, and takes no {name}.")


class UnifyTrainer(HubTrainer, EvaluationTrainer, UpdateTrainer, LoraTrainer, StoppingTrainer):
    """Trains on batches of one task each, and scores each task with its own metrics.

    `model` is one of our models, or an encoder's name; by default `args.model_name_or_path`. `tasks` are `Task`s, whose
    rows are in `train_dataset` and `eval_dataset` under their names, or `(Task, Source)` pairs; by default the model's.
    """

    args: UnifyTrainingArguments

    def __init__(
        self,
        model: UnifyModel | str | os.PathLike[str] | None = None,
        args: UnifyTrainingArguments | None = None,
        tasks: Iterable[Task | tuple[Task, Source]] | Preparation | None = None,
        train_dataset: TaskDatasets = None,
        eval_dataset: TaskDatasets = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **trainer_options: Any,
    ) -> None:
        args = args or UnifyTrainingArguments()
        _check_arguments(model, args, trainer_options)
        if isinstance(model, str | os.PathLike):
            args.model_name_or_path, model = os.fspath(model), None
        has_own_optimizer = any(trainer_options.get("optimizers", ()))
        check_lora(args, has_own_optimizer)
        use_all_cores(args.num_threads)
        if args.device.type == "cpu":
            keep_freed_memory()
        if not isinstance(tasks, Preparation):
            tasks = prepare(args, task_pairs(args, model, tasks, train_dataset, eval_dataset), model, processing_class)
            logger.info(format_report(tasks.report, short=True))
        self.prepared = tasks
        self._settle_evaluation(args)
        self.unify_model = model_to_train(args, tasks, model)
        if has_own_optimizer and self.unify_model is not model:
            raise UsageError(
                "These tasks need new heads, which your optimizer would not train. Build the model with their labels."
            )
        trainer_options |= {"eval_dataset": tasks.split("validation") or None, "processing_class": tasks.tokenizer}
        with refusing_settings():
            super().__init__(self.unify_model, args, **trainer_options)
        if args.early_stopping_patience:
            self.add_callback(EarlyStoppingCallback(args.early_stopping_patience))

        self.frozen_answerer = self.answerer()
        if args.freeze_encoder and args.cache_features and tasks.shares:
            self._cache_features()
        self.train_dataset = TaskBatches(self.unify_model, tasks.split("train")) if tasks.shares else None
        updates = len(self._batch_sampler()) // (args.world_size * args.gradient_accumulation_steps)
        args.choose_rates_and_epochs(self.unify_model.encoder.config.hidden_size, updates)
        if tasks.shares and not has_own_optimizer:
            self._check_optimizer()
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
                # Unlabelled test rows may be many, and no run compares heads on them.
                for split in (split for split in splits if self.prepared.data[name].counts[split]["labelled"]):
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
            args.rows_seed,
            args.world_size,
            args.gradient_accumulation_steps,
            args.dataloader_drop_last,
        )

    def get_train_dataloader(self) -> Any:
        if self.train_dataset is None:
            raise UsageError(_NO_TRAINING_DATA)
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
        # `_prepare_input` moves each batch, which the loader would do with a wait.
        return self.accelerator.prepare_data_loader(loader, device_placement=False)

    def _prepare_input(self, data: Any) -> Any:
        return super()._prepare_input(to_device(data, self.args.device) if isinstance(data, torch.Tensor) else data)

    def _run_epoch(self, **kwargs: Any) -> None:
        # Trainer's own `set_epoch` does not reach a batch sampler in a mid-epoch resume on several ranks.
        self.batch_sampler.epoch = kwargs["epoch"]
        super()._run_epoch(**kwargs)

    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        inputs = dict(inputs)
        weight, seed, name = inputs.pop("weight"), inputs.pop("seed"), inputs["task"]
        self.update_weight = inputs.pop("update_weight")
        negatives, labels = self.negatives.get(name), inputs.pop("host_labels")
        if negatives is not None:
            marks = labels > 0 if labels.ndim == 2 else labels[:, None] == np.arange(len(negatives.rivals))
            inputs["asked"] = negatives.choose(marks, seed)
        if "features" in inputs:
            inputs |= self.frozen_answerer.asking(self.unify_model.tasks[name], inputs["phrasing"])
        outputs = model(**inputs)
        if negatives is not None:
            negatives.observe(marks, outputs.logits)
        self.losses.add(self.state.global_step + 1, name, outputs.loss, counts=weight > 0)
        loss = outputs.loss * weight
        return (loss, outputs) if return_outputs else loss

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 6 * self.weight_count * int(inputs["host_mask"].sum()) if "host_mask" in inputs else 0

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
            raise UsageError(_NO_TRAINING_DATA)
        checkpoint = self._claim_output_dir(resume_from_checkpoint)
        for name in self.prepared.shares:
            self.unify_model.set_task(without_fit(self.unify_model.tasks[name]))
        self.outcomes_by_step.clear()
        self._add_adapters()
        with self.interrupts.held():
            try:
                output = super().train(checkpoint, **kwargs)
            finally:
                self.is_in_train = False
            self._merge_adapters()
            if self.eval_dataset:
                self._calibrate_and_score()
                self.record_scores()
        return output
