"""The Trainer for several tasks on one encoder."""

import copy
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import concatenate_datasets
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, PreTrainedTokenizerBase, PrinterCallback, set_seed
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK

from ..data.features import read_rows
from ..data.frozen import FrozenFeatures, encoder_identity, require_room
from ..data.report_text import format_report
from ..data.source import Source
from ..fast.process import keep_freed_memory, use_all_cores
from ..metrics.outcomes import Outcome
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError, listing
from ..modeling.heads import pooled
from ..modeling.kinds import kind_of
from ..modeling.precision import autocast, to_device
from ..modeling.task import Task
from .batches import TaskBatches, only_item
from .contrastive import contrastive_loss, contrastive_weight, features_given_to
from .cross_validation import probe_outcomes, trial_arguments, trial_outcomes, trial_preparation
from .evaluation import EvaluationTrainer, TaskDatasets
from .head_start import name_rows, scores_by_probe, start_heads, takes_probe
from .holding import HeldTasks, moved_tasks
from .hub import HubTrainer
from .lora import LoraTrainer, check_lora
from .losses import LossLog
from .model_setup import model_to_train
from .negatives import NegativeSampler
from .preparation import Preparation, prepare
from .probe import Probe
from .progress import Progress
from .python_tasks import task_pairs
from .sampler import TaskBatchSampler
from .schedule import choose_schedule
from .stopping import StoppingTrainer
from .training_args import UnifyTrainingArguments, refusing_settings
from .training_rows import TrainingRows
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
    # Whether `train` saves the model in `output_dir`, which it then does before anything else can fail.
    saves_model = False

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
        # What this run chooses must not stick to arguments that the caller uses again.
        args = copy.copy(args)
        if isinstance(model, str | os.PathLike):
            args.model_name_or_path, args.left_open = os.fspath(model), args.left_open - {"model_name_or_path"}
            model = None
        has_own_optimizer = any(trainer_options.get("optimizers", ()))
        if any(isinstance(callback, EarlyStoppingCallback) for callback in trainer_options.get("callbacks") or ()):
            args.needs_validation, args.left_open = True, args.left_open - {"early_stopping_patience"}
        if has_own_optimizer or type(self) is not UnifyTrainer:
            # A trial model could not be trained in the same way.
            args.needs_validation = True
            if args.folds:
                raise UsageError("folds trains further models, which cannot share your optimizer or subclass.")
        check_lora(args, has_own_optimizer)
        use_all_cores(args.num_threads)
        if args.device.type == "cpu":
            keep_freed_memory()
        if not isinstance(tasks, Preparation):
            tasks = prepare(args, task_pairs(args, model, tasks, train_dataset, eval_dataset), model, processing_class)
            logger.info(format_report(tasks.report, short=True))
        self.prepared, args.model_name_or_path = tasks, tasks.start_name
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
        self.pop_callback(PrinterCallback if args.disable_tqdm else DEFAULT_PROGRESS_CALLBACK)
        self.add_callback(Progress({name: kind_of(self.scored_task(name)).main_metric for name in tasks.data}))

        self.frozen_answerer = self.answerer()
        if args.freeze_encoder and args.cache_features and tasks.shares and not tasks.is_trial:
            self._cache_features()
        self.train_dataset = TaskBatches(self.unify_model, tasks.split("train")) if tasks.shares else None
        self._choose_schedule()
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
        self.fold_outcomes = {}
        # The rows that the model has been trained on so far, and those that it will have been once this run is over.
        self.training_rows: TrainingRows = tasks.earlier_rows
        self.rows_to_avoid = tasks.earlier_rows.including(tasks.data[name].splits["train"] for name in tasks.shares)
        self.moved_tasks = moved_tasks(self.unify_model, list(tasks.shares))
        self.held_tasks: HeldTasks | None = None
        changed = {*self.moved_tasks, *tasks.shares}
        self.lasting_scores = [
            scores
            for scores in (tasks.start.saved.get("scores") or [] if not args.fresh_heads else [])
            if scores["head"] in self.unify_model.tasks.keys() - changed
            and self.unify_model.is_trained(self.unify_model.tasks[scores["head"]])
        ]

    def _choose_schedule(self) -> None:
        model, args, sizes = self.unify_model, self.args, self._sizes()
        trained, is_auto = [model.tasks[name] for name in sizes], args.recipe == "auto"
        # A sentence encoder's features already tell texts apart, but not how the two texts of a pair relate.
        has_head_start = (is_auto and model.config.pooling == "mean") and all(
            takes_probe(model, task, self.prepared) and not task.takes_pairs for task in trained
        )
        # A short run changes the vectors of only the few words that it meets, and each step would pay for them all.
        self.keeps_word_vectors = has_head_start and "num_train_epochs" in args.left_open and args.max_steps < 0
        self.keeps_word_vectors &= len(self.prepared.tokenizer) == self.prepared.tokenizer.vocab_size
        hidden_size = model.encoder.config.hidden_size
        choose_schedule(args, hidden_size, sum(sizes.values()), has_head_start, lambda: len(self._batch_sampler()))
        self.contrastive_weights = {
            task.name: contrastive_weight(model, task, sizes[task.name]) for task in trained if is_auto
        }

    def _sizes(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in self.train_dataset.features.items()} if self.train_dataset else {}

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
            self._sizes(),
            self.prepared.shares,
            args.train_batch_size,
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
            persistent_workers=self.args.dataloader_persistent_workers,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            multiprocessing_context=getattr(self.args, "dataloader_multiprocessing_context", None),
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
        task, rows = self.unify_model.tasks[name], inputs.pop("rows")
        self.update_weight = inputs.pop("update_weight")
        negatives, labels = self.negatives.get(name), inputs.pop("host_labels")
        if negatives is not None:
            marks = labels > 0 if labels.ndim == 2 else labels[:, None] == np.arange(len(negatives.rivals))
            inputs["asked"] = negatives.choose(marks, seed)
        if "features" in inputs:
            inputs |= self.frozen_answerer.asking(task, inputs["phrasing"])
        with features_given_to(self.unify_model.head_of(task)) as given:
            outputs = model(**inputs)
        if negatives is not None:
            negatives.observe(marks, outputs.logits)
        self.losses.add(self.state.global_step + 1, name, outputs.loss, counts=weight > 0)
        loss = outputs.loss
        if pair_weight := self.contrastive_weights.get(name):
            loss = loss + pair_weight * contrastive_loss(pooled(given[0], "mean"), to_device(labels, self.args.device))
        if self.held_tasks is not None and self.train_dataset is not None:
            texts = read_rows(self.train_dataset.features[name], rows.tolist())
            with autocast(self.args.device, self.args.precision):
                # A regression's loss is in the unit of its scores, and would drown this one.
                loss = loss + self.held_tasks.loss(texts, task, seed) * outputs.loss.detach().clamp(min=1)
        loss = loss * weight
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

    def _trial_logits(self, fold: int) -> dict[str, np.ndarray]:
        """The fold's logits from a model that is trained as this one will be, but without the fold."""
        with TemporaryDirectory(prefix="hf_unify_trial_") as folder:
            trial = UnifyTrainer(
                copy.deepcopy(self.unify_model),
                trial_arguments(self.args, folder),
                trial_preparation(self.prepared, fold),
                optimizer_cls_and_kwargs=self.optimizer_cls_and_kwargs,
            )
            trial.interrupts = self.interrupts
            trial.train()
            return {name: outcome.outputs for name, outcome in trial.outcomes("test").items()}

    def _start_from_probes(self) -> dict[str, Probe]:
        model, features = self.unify_model, self.prepared.split("train")
        # The first rank's, as other hardware might choose otherwise.
        probes: dict[str, Probe] = gather_object([start_heads(self.answerer(), self.prepared, self.args.rows_seed)])[0]
        for name, probe in probes.items():
            if probe.name_weight and not {"features", "soft_target"} & {*features[name].column_names}:
                features[name] = concatenate_datasets(
                    [features[name], name_rows(model, model.tasks[name], features[name])]
                )
        self.train_dataset = TaskBatches(model, features)
        return probes

    def _before_first_step(self) -> None:
        args, model, prepared = self.args, self.unify_model, self.prepared
        if args.recipe == "auto" and self.moved_tasks:
            if not prepared.is_trial:
                logger.info("Holding the answers of %s in place while the others train.", listing(self.moved_tasks))
        elif self.moved_tasks:
            logger.warning("This run changes the model, so the tasks %s may get worse.", listing(self.moved_tasks))
        # Whoever sets the rate or the length of a run wants to see what those do.
        is_default = {"folds", "learning_rate", "num_train_epochs"} <= args.left_open and args.max_steps < 0
        by_probe = is_default and all(scores_by_probe(model, model.tasks[name], prepared) for name in prepared.folded)
        # A second `train` starts from weights that know every row.
        scores_folds = bool(prepared.folded) and not self.state.global_step
        self.fold_outcomes = {}
        if scores_folds and not by_probe:
            self.fold_outcomes = trial_outcomes(model, prepared, args.folds, self._trial_logits)
            set_seed(args.seed)
        if args.recipe == "auto":
            self.held_tasks = HeldTasks(model, self.moved_tasks, args.max_questions) if self.moved_tasks else None
            probes = self._start_from_probes()
            if scores_folds and by_probe:
                self.fold_outcomes = probe_outcomes(model, prepared, probes)

    @contextmanager
    def _fixed_weights(self) -> Iterator[None]:
        """Keeps the heads of the held tasks, and in a short run the word vectors, out of training."""
        model = self.unify_model
        trained = {model.head_key(model.tasks[name]) for name in self.prepared.shares}
        modules = [head for key, head in model.heads.items() if key not in trained and self.held_tasks]
        modules += [model.get_input_embeddings()] if self.keeps_word_vectors else []
        fixed = [weight for module in modules for weight in module.parameters() if weight.requires_grad]
        for weight in fixed:
            weight.requires_grad_(False)
        try:
            yield
        finally:
            self.held_tasks = None
            for weight in fixed:
                weight.requires_grad_(True)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        """Trains, keeps the best or the last checkpoint, and fits thresholds and temperatures to the scored rows."""
        if self.train_dataset is None:
            raise UsageError(_NO_TRAINING_DATA)
        with self.output_lock():
            return self._train_and_score(resume_from_checkpoint, kwargs)

    def _train_and_score(self, resume_from_checkpoint: str | bool | None, kwargs: dict[str, Any]) -> Any:
        checkpoint, before = self._claim_output_dir(resume_from_checkpoint), self._scores_before_training()
        for name in self.prepared.shares:
            self.unify_model.set_task(without_fit(self.unify_model.tasks[name]))
        self.outcomes_by_step.clear()
        self.final_outcomes, self.final_metrics = {}, {}
        with self.interrupts.held():
            self._before_first_step()
            self.training_rows = self.rows_to_avoid
            self._add_adapters()
            try:
                with self._fixed_weights():
                    output = super().train(checkpoint, **kwargs)
            finally:
                self.is_in_train = False
            self._merge_adapters()
            if not self.prepared.is_trial:
                self.training_rows.remember()
                self.unify_model.config.training_rows_checksum = self.training_rows.checksum
            if self.saves_model:
                self.save_model(_internal_call=True)
            if self.eval_dataset or self.fold_outcomes:
                self._calibrate_and_score(before)
            self.record_scores()
            if self.saves_model:
                self.save_config()
        return output
