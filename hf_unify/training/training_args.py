"""`TrainingArguments` with our few extra fields, and defaults chosen for a newcomer."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch
from transformers import TrainingArguments

from ..fast.process import launcher_arguments
from ..modeling.configuration import POOLINGS, QUESTION_LAYOUTS
from ..modeling.encoder.precision import native_precision
from ..modeling.errors import UsageError, require_choice

logger = logging.getLogger(__name__)

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH_SIZE, KEPT_CHECKPOINTS = 32, 2
RECIPES = ("auto", "plain")
ARCHITECTURES = ("multi_head", "qa_head")
MIXINGS = ("proportional", "equal")
_POSITIVE = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps", "num_train_epochs"),
    *("mixing_temperature", "lora_rank", "max_questions", "num_threads", "early_stopping_patience", "n_best_size"),
)
# Whoever sets one of these wants to watch or steer the run by its validation scores.
_NEED_VALIDATION = ("eval_strategy", "eval_steps", "metric_for_best_model", "early_stopping_patience")
# Trainer's options that our loss or our batches would silently ignore.
_UNSUPPORTED = {
    "train_sampling_strategy": "random",
    "auto_find_batch_size": False,
    "use_liger_kernel": False,
    "prediction_loss_only": False,
    "dataloader_in_order": True,
}


@contextmanager
def refusing_settings() -> Iterator[None]:
    """Around Trainer's own checks of its settings, and of the packages that they need."""
    try:
        yield
    except (ValueError, ImportError, RuntimeError, TypeError) as error:
        raise UsageError(" ".join(str(error).split())) from error


class _Unnamed(str):
    """The default encoder, as opposed to the same one named by the user."""


@dataclass
class UnifyTrainingArguments(TrainingArguments):
    """docs/config.md describes each field. None stands for a value that follows from the rest, or from the data."""

    model_name_or_path: str = _Unnamed(ENGLISH_ENCODER)
    allow_unknown_tokens: bool = False
    tokenizer_name: str | None = None
    model_revision: str | None = None
    cache_dir: str | None = None
    token: str | None = None
    trust_remote_code: bool = False

    recipe: str = "auto"
    pooling: str | None = None
    text_prefix: str | None = None
    folds: int | None = None
    architecture: str | None = None
    question_layout: str | None = None
    zero_shot: bool = False
    answers_file: str | None = None
    head_dropout: float | None = None
    head_layers: int | None = None
    fresh_heads: bool = False
    freeze_encoder: bool = False
    cache_features: bool = True
    progressive_freezing: bool | None = None
    lora_rank: int | None = None
    lora_alpha: float | None = None

    mixing: str = "proportional"
    mixing_temperature: float = 1.0
    one_task_per_batch: bool | None = None
    max_questions: int = 64
    head_learning_rate: float | None = None
    early_stopping_patience: int | None = None
    calibrate: bool = True
    n_best_size: int = 1
    num_threads: int | None = None
    overwrite_output_dir: bool = False

    learning_rate: float | None = None
    num_train_epochs: float | None = None
    per_device_train_batch_size: int | None = None
    per_device_eval_batch_size: int | None = None
    warmup_steps: float = 0.06
    weight_decay: float = 0.01
    logging_steps: float = 50
    eval_strategy: str | None = None
    save_strategy: str | None = None
    save_steps: float | None = None
    save_total_limit: int | None = KEPT_CHECKPOINTS
    load_best_model_at_end: bool | None = None
    restore_callback_states_from_checkpoint: bool = True
    bf16: bool | None = None
    fp16: bool | None = None
    # Each step leaves the other tasks' heads idle.
    ddp_find_unused_parameters: bool | None = True
    # A loss that is not finite stops the run instead.
    logging_nan_inf_filter: bool = False

    def __post_init__(self) -> None:
        self.check()
        self.left_open = frozenset(
            field.name for field in fields(self) if isinstance(getattr(self, field.name), _Unnamed | None)
        )
        self.needs_validation: bool = (
            any(getattr(self, name) not in (None, "no") for name in _NEED_VALIDATION)
            or bool(self.load_best_model_at_end or self.eval_on_start)
            or self.save_strategy == "best"
            or self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy")
        )
        self.model_name_or_path = str(self.model_name_or_path)
        self.per_device_train_batch_size = self.per_device_train_batch_size or BATCH_SIZE
        if self.disable_tqdm is None:
            self.disable_tqdm: bool | None = not (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if self.max_steps > 0 and self.num_train_epochs is None:
            self.num_train_epochs = 1  # Trainer wants a number here, though max_steps overrules it.
        self.follow_recipe()
        self._choose_schedule()
        self._choose_hardware()
        with refusing_settings():
            super().__post_init__()
        # DataParallel would cut a batch between a text's questions. Several GPUs take a process each.
        if self._n_gpu > 1:
            logger.warning(
                "This run uses one of %d GPUs. To use all, start it with: accelerate launch --multi_gpu", self._n_gpu
            )
        self._n_gpu: int = min(self._n_gpu, 1)
        launched = int(os.environ.get("WORLD_SIZE", 1))
        if launched != self.world_size:
            raise UsageError(
                f"{launched} processes were started, but each believes that it is alone, and would overwrite the "
                "others' work. For CPU ranks, set use_cpu: true and launch with configs/accelerate/cpu_ranks.yaml."
            )

    def follow_recipe(self) -> None:
        """Sets the switches that were left open, from the recipe and the weights that train."""
        if "one_task_per_batch" in self.left_open:
            self.one_task_per_batch = self.recipe == "plain"
        if "progressive_freezing" in self.left_open:
            self.progressive_freezing = self.recipe == "auto" and not (self.freeze_encoder or self.lora_rank)

    def check(self) -> None:
        for name, options in (
            ("recipe", RECIPES),
            ("pooling", POOLINGS),
            ("architecture", ARCHITECTURES),
            ("question_layout", QUESTION_LAYOUTS),
            ("mixing", MIXINGS),
        ):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), options)
        for name in _POSITIVE:
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise UsageError(f"{name} must be above 0, but is {getattr(self, name)}.")
        for name in ("learning_rate", "head_learning_rate", "head_layers", "head_dropout", "seed", "data_seed"):
            if (getattr(self, name) or 0) < 0:
                raise UsageError(f"{name} cannot be negative, but is {getattr(self, name)}.")
        if self.folds is not None and self.folds < 2:
            raise UsageError(f"folds must be 2 or more, but is {self.folds}.")
        if self.progressive_freezing and (self.freeze_encoder or self.lora_rank):
            raise UsageError("progressive_freezing has no effect with freeze_encoder or lora_rank. Remove it.")
        if self.dataloader_persistent_workers and not self.dataloader_num_workers:
            raise UsageError("dataloader_persistent_workers has no effect without dataloader_num_workers. Remove it.")
        if (self.head_dropout or 0) >= 1:
            raise UsageError(f"head_dropout must be below 1, but is {self.head_dropout}.")
        if not 0 <= self.label_smoothing_factor < 1:
            raise UsageError(
                f"label_smoothing_factor must be 0 or more and below 1, but is {self.label_smoothing_factor}."
            )
        for name, default in _UNSUPPORTED.items():
            if getattr(self, name, default) != default:
                raise UsageError(
                    f"hf_unify runs its own batches, layers and losses, so it cannot follow {name}. Remove it."
                )

    def _choose_schedule(self) -> None:
        """By default a run evaluates and saves after each epoch, and keeps the best."""
        by_steps = self.eval_steps is not None or self.save_strategy == "steps" or self.save_steps is not None
        if self.eval_strategy is None:
            self.eval_strategy = "steps" if by_steps and self.save_strategy != "epoch" else "epoch"
            if self.eval_strategy == "steps" and self.eval_steps is None:
                self.eval_steps: float | None = self.save_steps or TrainingArguments.save_steps
        if self.eval_strategy == "steps" and self.save_strategy is None and self.save_steps is None:
            self.save_steps = self.eval_steps or self.logging_steps
        if self.save_steps is None:
            self.save_steps = TrainingArguments.save_steps
        if self.save_strategy is None:
            self.save_strategy = "steps" if by_steps or self.eval_strategy == "steps" else "epoch"
        if self.load_best_model_at_end is None:
            in_step = self.eval_strategy != "steps" or self.save_steps == (self.eval_steps or self.logging_steps)
            matched = self.save_strategy == "best" or (self.save_strategy == self.eval_strategy and in_step)
            self.load_best_model_at_end = self.eval_strategy != "no" and matched
        if self.metric_for_best_model is None and self.eval_strategy != "no":
            self.metric_for_best_model: str | None = "overall"
        if self.greater_is_better is None and (self.metric_for_best_model or "").endswith(
            ("calibration_error", "mae", "mse")
        ):
            self.greater_is_better: bool | None = False

    def _choose_hardware(self) -> None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        self.use_cpu: bool = (
            self.use_cpu or accelerator is None or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
        )
        # The launcher sets this to "no" unasked, so there only its own command line shows a choice.
        launched_with = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        asked_launcher = any(part.replace("-", "_").startswith("__mixed_precision") for part in launcher_arguments())
        if self.bf16 is None and not self.fp16 and launched_with == "no" and not asked_launcher:
            native = native_precision(torch.device("cpu") if self.use_cpu or accelerator is None else accelerator)
            self.bf16, self.fp16 = native == "bf16", native == "fp16" and self.fp16 is None
        self.bf16, self.fp16 = bool(self.bf16), bool(self.fp16)

    @property
    def precision(self) -> str:
        halves_on_cpu = self.mixed_precision == "fp16" and self.device.type == "cpu"
        return self.mixed_precision if self.mixed_precision in ("bf16", "fp16") and not halves_on_cpu else "fp32"

    @property
    def eval_batch_size(self) -> int:
        return self.per_device_eval_batch_size or self.per_device_train_batch_size or BATCH_SIZE

    @property
    def leaves_encoder_open(self) -> bool:
        return {"model_name_or_path", "tokenizer_name"} <= self.left_open and self.model_name_or_path == ENGLISH_ENCODER

    @property
    def rows_seed(self) -> int:
        """For the split, the samples and the order of batches."""
        return int(self.seed if self.data_seed is None else self.data_seed)

    @property
    def hub_options(self) -> dict[str, Any]:
        options = {"revision": self.model_revision, "cache_dir": self.cache_dir, "token": self.token}
        return {key: value for key, value in (options | {"trust_remote_code": self.trust_remote_code}).items() if value}

    def to_dict(self) -> dict[str, Any]:
        """Trackers receive this, and Trainer hides only the fields whose names end in `_token`."""
        return dict(super().to_dict()) | {"token": "<TOKEN>"}
