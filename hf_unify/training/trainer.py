"""The Trainer for several tasks on one encoder."""

import copy
import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import time
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from huggingface_hub import CommitInfo
from torch.utils.data import DataLoader
from transformers import (
    EarlyStoppingCallback,
    PreTrainedTokenizerBase,
    PrinterCallback,
    TrainerCallback,
    get_scheduler,
    set_seed,
)
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK, TRAINER_STATE_NAME
from transformers.trainer_utils import BestRun

from ..data.source import Source
from ..fast.process import keep_freed_memory, use_all_cores
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError, require_choice
from ..modeling.hub.card_file import write_card
from ..modeling.kinds.base import Record
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from ..reporting.data_report_text import format_report
from .batch_loss import BatchLoss
from .batching.batches import TaskBatches, only_item
from .batching.negatives import negative_samplers
from .batching.sampler import TaskBatchSampler
from .checkpoints.output_dir import step_of
from .checkpoints.store import CheckpointStore, output_lock
from .cross_validation import probe_outcomes, trial_arguments, trial_outcomes, trial_preparation
from .evaluator import Evaluator, settle_evaluation
from .interrupts import Interrupts
from .lora import Adapters, check_lora
from .losses import LossLog
from .overrides import TrainerOverrides
from .progress import Progress
from .python_tasks import TaskDatasets, TaskFunctions, functions_by_task, own_arguments, task_pairs
from .recipe.freezing import LayerFreezing
from .recipe.steps import Recipe
from .setup.feature_cache import cache_features
from .setup.model_setup import model_to_train
from .setup.preparation import Preparation, prepare
from .training_args import UnifyTrainingArguments, refusing_settings
from .tuning.task_losses import TaskLosses
from .uploads import Uploader, card_metadata

logger = logging.getLogger(__name__)

_NO_TRAINING_DATA = "No task has training data. Give a train_file or a train_dataset."


class UnifyTrainer(TrainerOverrides):
    """Trains on batches of one data set each, and scores each task with its own metrics.

    `model` is one of our models, or an encoder's name; by default `args.model_name_or_path`. `tasks` are `Task`s, whose
    rows are in `train_dataset` and `eval_dataset` under their names, or `(Task, Source)` pairs; by default the model's.
    `compute_metrics` and `compute_loss_func` are as Trainer's, and either may be a mapping by task.
    """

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
        *,
        compute_metrics: TaskFunctions = None,
        compute_loss_func: TaskFunctions = None,
        **trainer_options: Any,
    ) -> None:
        args = own_arguments(args or UnifyTrainingArguments(), model, trainer_options, type(self) is not UnifyTrainer)
        given = model if isinstance(model, UnifyModel) else None
        has_own_optimizer = any(trainer_options.get("optimizers", ()))
        check_lora(args, has_own_optimizer)
        use_all_cores(args.num_threads)
        if args.device.type == "cpu":
            keep_freed_memory()

        if not isinstance(tasks, Preparation):
            tasks = task_pairs(args, given, tasks, train_dataset, eval_dataset)
        # What each trial of a search starts from, before this run fills in what was left open.
        functions: dict[str, Any] = {"compute_metrics": compute_metrics, "compute_loss_func": compute_loss_func}
        self._inputs = given, copy.copy(args), tasks, processing_class, trainer_options | functions
        if not isinstance(tasks, Preparation):
            tasks = prepare(args, tasks, given, processing_class)
            logger.info(format_report(tasks.report, short=True))
        self.prepared, args.model_name_or_path = tasks, tasks.start_name
        metric_functions = functions_by_task("compute_metrics", compute_metrics, list(tasks.data))
        loss_functions = functions_by_task("compute_loss_func", compute_loss_func, list(tasks.shares or tasks.data))
        settle_evaluation(args, tasks, bool(metric_functions))
        self.unify_model = built = model_to_train(args, tasks, given)
        if has_own_optimizer and built is not given:
            raise UsageError(
                "These tasks need new heads, which your optimizer would not train. Build the model with their labels."
            )
        trainer_options |= {"eval_dataset": tasks.split("validation") or None, "processing_class": tasks.tokenizer}
        self.uploader = Uploader(args)
        with refusing_settings():
            super().__init__(built, args, **trainer_options)

        self.evaluator, self.store = (
            Evaluator(built, tasks, args, metric_functions),
            CheckpointStore(built, tasks, args),
        )
        self.task_losses = TaskLosses(built, list(tasks.shares), args.label_smoothing_factor, loss_functions)
        if args.freeze_encoder and args.cache_features and tasks.shares and not tasks.is_trial:
            cache_features(self.evaluator.frozen_answerer, tasks, args)
        self.recipe = Recipe(built, tasks, args, is_sharded=not self._has_plain_weights)
        self.recipe.choose_schedule(lambda: len(self._batch_sampler()))
        self.train_dataset = TaskBatches(built, self.recipe.rows, self.recipe.groups) if tasks.shares else None
        self.negatives = negative_samplers(built, self.recipe.rows, args.max_questions)
        self.interrupts, self.losses = Interrupts(), LossLog()
        self.batch_loss = BatchLoss(
            built, self.recipe, self.negatives, self.task_losses, self.losses, self.evaluator.frozen_answerer
        )
        self.weight_count = built.num_parameters(exclude_embeddings=True)
        if tasks.shares and not has_own_optimizer:
            self._check_optimizer()
        if self.recipe.freezes_layers:
            self.add_callback(LayerFreezing(built.encoder))
        if args.early_stopping_patience:
            self.add_callback(EarlyStoppingCallback(args.early_stopping_patience))
        self.pop_callback(PrinterCallback if args.disable_tqdm else DEFAULT_PROGRESS_CALLBACK)
        self.add_callback(Progress({name: kind_of(self.evaluator.task(name)).main_metric for name in tasks.data}))

    def _check_optimizer(self) -> None:
        """What Trainer would find out only after an earlier run's files are cleared."""
        with refusing_settings():
            if self.optimizer_cls_and_kwargs is None:
                self.get_optimizer_cls_and_kwargs(self.args, self.unify_model)
            stand_in = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=self.args.learning_rate or 1.0)
            get_scheduler(self.args.lr_scheduler_type, stand_in, 1, 10**9, self.args.lr_scheduler_kwargs)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        """Trains, keeps the best or the last checkpoint, and fits thresholds and temperatures to the scored rows."""
        if self.train_dataset is None:
            raise UsageError(_NO_TRAINING_DATA)
        model, evaluator = self.unify_model, self.evaluator
        with output_lock(self.args), self.interrupts.held():
            checkpoint = self.store.claim(resume_from_checkpoint, has_trained=self.state.global_step > 0)
            evaluator.score_start()
            for name in self.prepared.shares:
                model.set_task(model.tasks[name].without_fit())
            self._start_recipe()
            evaluator.has_begun = True
            if self.args.lora_rank and self.adapters is None:
                self.adapters = Adapters(model, self.args.lora_rank, self.args.lora_alpha)
                # An earlier `train` leaves both, made for other parameters.
                self.optimizer, self.model_wrapped = None, self.model
            try:
                with self.recipe.fixed_weights():
                    output = super().train(checkpoint and str(checkpoint), **kwargs)
            finally:
                self.is_in_train = False
            if self.adapters is not None:
                self.adapters.merge()
                self.adapters = None
                # The encoder has other weights now, and thresholds are to be fitted to those as they round.
                del self.store.identity
                evaluator.outcomes_by_step.clear()
            if self.recipe.finish(evaluator.answerer()):
                evaluator.outcomes_by_step.clear()
            if self.prepared.is_trial:
                return output

            evaluator.training_rows.remember(self.args.cache_dir)
            model.config.training_rows_checksum = evaluator.training_rows.checksum
            if self.saves_model:
                self.save_model(_internal_call=True)
            evaluator.calibrate_and_score(self.kept_step)
            evaluator.record_scores(self.state)
            if self.saves_model:
                self.store.save_config()
                self.store.remove_spare_checkpoints(self.state)
        return output

    def _start_recipe(self) -> None:
        """First scores the tasks that will train on all their rows, as the model knows none of those yet."""
        model, prepared, evaluator = self.unify_model, self.prepared, self.evaluator
        scores_folds, by_probe = bool(prepared.folded) and not evaluator.has_begun, self.recipe.scores_by_probe
        # A probe would not show what a loss of the user's own does.
        by_probe &= not self.task_losses.functions
        evaluator.fold_outcomes = {}
        if scores_folds and not by_probe:
            evaluator.fold_outcomes = trial_outcomes(model, prepared, self.recipe.trial_folds, self._trial_logits)
            set_seed(self.args.seed)
        probes = self.recipe.start(evaluator.answerer())
        self.train_dataset = TaskBatches(model, self.recipe.rows, self.recipe.groups)
        if scores_folds and by_probe:
            evaluator.fold_outcomes = probe_outcomes(model, prepared, probes)

    def _trial_logits(self, fold: int) -> dict[str, np.ndarray]:
        """The fold's logits from a model that is trained as this one will be, but without the fold."""
        with TemporaryDirectory(prefix="hf_unify_trial_") as folder:
            trial = UnifyTrainer(
                copy.deepcopy(self.unify_model),
                trial_arguments(self.args, folder),
                trial_preparation(self.prepared, fold),
                compute_loss_func=self.task_losses.functions,
                optimizer_cls_and_kwargs=self.optimizer_cls_and_kwargs,
            )
            trial.interrupts = self.interrupts
            trial.train()
            return {name: outcome.outputs for name, outcome in trial.evaluator.outcomes("test").items()}

    def hyperparameter_search(
        self,
        hp_space: Callable[[Any], dict[str, Any]] | None = None,
        compute_objective: Callable[[dict[str, float]], Any] | None = None,
        n_trials: int = 20,
        direction: str | list[str] | None = None,
        backend: str | None = None,
        **study_options: Any,
    ) -> BestRun | list[BestRun]:
        """Searches with Optuna, by default for the best `metric_for_best_model`. This trainer stays as it is."""
        from .tuning.search import default_objective, search, space_around

        given, args, _, _, options = self._inputs
        require_choice("backend", backend or "optuna", ["optuna"])
        if self.train_dataset is None or not (self.prepared.folded or self.prepared.split("validation")):
            raise UsageError("A search needs training rows, and rows to score: give an eval_dataset, or hold some out.")
        if args.world_size > 1 or any(options.get("optimizers", ())):
            raise UsageError("A search runs in one process, and gives each trial a new optimizer of its own.")
        if given is not None and self.evaluator.has_begun:
            raise UsageError("This trainer has changed the model that the trials would start from. Search first.")
        if compute_objective is None:
            compute_objective, direction = default_objective(args, direction)
        space = hp_space or space_around(self.args)
        return search(
            self._scores_with, args, space, compute_objective, direction or "minimize", n_trials, study_options
        )

    def _scores_with(self, args: UnifyTrainingArguments, callbacks: list[TrainerCallback]) -> dict[str, float]:
        """The validation scores of this run, started anew with other arguments."""
        given, _, tasks, tokenizer, options = self._inputs
        options = options | {"callbacks": [*(options.get("callbacks") or ()), *callbacks]}
        # A probe's scores would be the same for most settings.
        args.left_open -= {"folds"}
        # A copy keeps what a subclass has added, whatever its constructor takes.
        trial = copy.copy(self)
        UnifyTrainer.__init__(trial, copy.deepcopy(given), args, tasks, processing_class=tokenizer, **options)
        if trial.prepared.split("validation"):
            trial.train()
            return trial.final_metrics
        # Only the folds give scores, so the model for all the rows need not be trained.
        outcomes = trial_outcomes(trial.unify_model, trial.prepared, trial.recipe.trial_folds, trial._trial_logits)
        return trial.evaluator.score(outcomes, "eval", time())

    def _batch_sampler(self) -> TaskBatchSampler:
        args, groups = self.args, self.recipe.groups
        rows = sum(map(len, groups.values()))
        return TaskBatchSampler(
            {name: len(group) for name, group in groups.items()},
            {name: group.draws / rows for name, group in groups.items()},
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
        self.update_weight = inputs["update_weight"]
        loss, outputs = self.batch_loss(model, inputs, self.state.global_step + 1)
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

    def evaluate(
        self, eval_dataset: TaskDatasets = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> Any:
        evaluator, started = self.evaluator, time()
        if eval_dataset is None and not evaluator.has_validation:
            first = "Train first, or give" if self.prepared.folded else "Give"
            raise UsageError(f"No task has validation data. {first} a validation_file or an eval_dataset.")
        if self.is_in_train and eval_dataset is None:
            outcomes = evaluator.outcomes_at_step(self.state)
        else:
            outcomes = evaluator.outcomes("validation" if eval_dataset is None else eval_dataset)
        metrics = evaluator.score(outcomes, metric_key_prefix, started)
        if self.is_in_train and eval_dataset is None:
            evaluator.require_best_metric(outcomes, metrics)
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(self, test_dataset: TaskDatasets = "test", **_: Any) -> dict[str, list[Record]]:
        """Each task's records, for its test data or for the rows given."""
        return {name: outcome.records() for name, outcome in self.evaluator.outcomes(test_dataset).items()}

    @property
    def final_metrics(self) -> dict[str, float]:
        """The validation scores of the trained and calibrated model."""
        return self.evaluator.final_metrics

    @property
    def kept_step(self) -> int:
        """The step whose weights the model has once it is trained."""
        best = self.state.best_model_checkpoint
        return step_of(Path(best)) if self.args.load_best_model_at_end and best else int(self.state.global_step)

    def save_metrics(self, split: str, metrics: dict[str, float], combined: bool = True) -> None:
        self.store.save_metrics(f"{split}_results.json", metrics)
        if combined:
            self.store.save_metrics("all_results.json", metrics, adds=True)

    def save_state(self) -> None:
        self.store.save_files(lambda folder: self.state.save_to_json(folder / TRAINER_STATE_NAME))

    def create_model_card(self, **options: Any) -> None:
        if self.is_world_process_zero():
            self.evaluator.record_scores(self.state, self.is_in_train)
            write_card(Path(self.args.output_dir), self.unify_model.config.to_dict(), card_metadata(options))

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        self.hub_model_id = self.uploader.open(token, private)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_options: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Saves to `output_dir`, and uploads the checkpoint. Every rank calls this, and the first uploads."""
        metadata = card_metadata(card_options)
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if self.uploader.repository is None or token is not None or private is not None:
            self.init_hf_repo(token, private)
        self.save_model(_internal_call=True)
        return self.uploader.upload_model(commit_message or "End of training", revision, metadata, blocking)
