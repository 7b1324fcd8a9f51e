"""What the estimators share: reading texts, a run that leaves nothing behind, and pickling."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from transformers.trainer_utils import SaveStrategy
from transformers.utils.logging import set_tqdm_hook

from ..data.source import Source
from ..inference.predictor import Predictor
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError
from ..modeling.inputs import split_inputs
from ..modeling.kinds.base import Record
from ..modeling.loading import release_weight_files
from ..modeling.task import Task
from ..training.progress import Progress
from ..training.trainer import UnifyTrainer
from ..training.training_args import UnifyTrainingArguments

TASK = "label"
_TEXT_COLUMNS = ("text", "text_pair")
# The parameters that are fields of UnifyTrainingArguments.
_ARGUMENTS = (
    *("model_name_or_path", "learning_rate", "num_train_epochs", "per_device_train_batch_size"),
    *("freeze_encoder", "label_smoothing_factor"),
)


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """Without transformers' bars for reading and writing weights, of which a search would show hundreds."""
    earlier = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        # Windows cannot remove a file that is still mapped.
        with TemporaryDirectory(prefix="hf_unify_estimator_", ignore_cleanup_errors=True) as folder:
            yield folder
    finally:
        set_tqdm_hook(earlier)


@contextmanager
def _own_random_state() -> Iterator[None]:
    """Trainer seeds the global generators, which would make the caller's later splits and searches repeat."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise UsageError(f"sample_weight must have a number for each of {rows:,} rows, but has shape {weights.shape}.")
    if weights.min() < 0:
        raise UsageError(f"sample_weight[{weights.argmin()}] is {weights.min():g}. A weight must be 0 or more.")
    if not weights.any():
        raise UsageError("Every sample_weight is zero, which leaves nothing to learn from.")
    return np.asarray(weights)


class UnifyEstimator(BaseEstimator):
    """A subclass sets these parameters, which docs/python.md describes."""

    max_seq_length: int | None
    validation_fraction: float | None
    random_state: Any
    training_args: dict[str, Any] | None
    verbose: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, one_d_array=True, two_d_array=False, string=True, allow_nan=True)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def _texts(self, X: Any, is_fitting: bool) -> pd.DataFrame:
        """A column of texts, or two for pairs. A missing text is an empty one."""
        cells = np.asarray(X, dtype=object)
        cells = cells[:, None] if cells.ndim == 1 else cells
        if cells.ndim != 2 or cells.shape[1] not in (1, 2):
            shape = f"has shape {cells.shape}" if cells.ndim else f"is a {type(X).__name__}"
            raise UsageError(f"X must be a list of texts, or one or two columns of them, but {shape}. Pass raw texts.")
        for at, column in enumerate(cells.T):
            if is_fitting and not any(isinstance(cell, str | bytes | list | tuple) for cell in column):
                raise UsageError(f"Column {at} of X, of {len(column):,} rows, holds no text. Pass raw texts.")
        validate_data(self, X if isinstance(X, pd.DataFrame) else cells, reset=is_fitting, skip_check_array=True)
        names = list(_TEXT_COLUMNS[: cells.shape[1]])
        columns = split_inputs(Task(TASK, "classification", names), cells.tolist())
        return pd.DataFrame(dict(zip(names, columns, strict=False)), dtype=object)

    def _training_texts(self, X: Any, y: Any) -> pd.DataFrame:
        # A fit that fails must not leave the earlier model beside the new labels.
        self.__dict__.pop("predictor_", None)
        if y is None:
            raise UsageError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return self._texts(X, is_fitting=True)

    def _arguments(self, folder: str) -> UnifyTrainingArguments:
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1)
        given = {name: value for name in _ARGUMENTS if (value := getattr(self, name, None)) is not None}
        # A grid gives numpy's numbers, which Trainer cannot write as JSON.
        given = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        quiet = {} if self.verbose else {"disable_tqdm": True}
        settings: dict[str, Any] = (
            {"seed": int(seed), "save_only_model": True} | quiet | given | (self.training_args or {})
        )
        if "output_dir" in settings:
            raise UsageError("An estimator writes no files. Remove output_dir, and call save_pretrained after fit.")
        return UnifyTrainingArguments(folder, **settings)

    def _train(self, task: Task, texts: pd.DataFrame, targets: Any, sample_weight: Any) -> None:
        check_consistent_length(texts, targets)
        rows = texts.assign(label=targets)
        length = self.max_seq_length and int(self.max_seq_length)
        task = replace(task, text_columns=list(texts), label_column="label", max_seq_length=length)
        if sample_weight is not None:
            rows["weight"], task.weight_column = _checked_weights(sample_weight, len(rows)), "weight"
        with _scratch_folder() as folder:
            args = self._arguments(str(Path(folder, "run")))
            source = Source(rows, validation_fraction=self.validation_fraction, cache_dir=folder)
            with _own_random_state():
                model = self._trained_model(args, task, source)
        self.predictor_ = Predictor(model)

    def _trained_model(self, args: UnifyTrainingArguments, task: Task, source: Source) -> UnifyModel:
        trainer = UnifyTrainer(args=args, tasks=[(task, source)])
        # Only now, or the encoder would be downloaded into this folder at every fit.
        trainer.args.cache_dir = source.cache_dir
        if not trainer.args.load_best_model_at_end:
            trainer.args.save_strategy = SaveStrategy.NO
        if not self.verbose:
            trainer.remove_callback(Progress)
        trainer.train()
        return trainer.unify_model

    def _records(self, X: Any) -> list[Record]:
        check_is_fitted(self)
        return self.predictor_.predict(TASK, self._texts(X, is_fitting=False))

    def save_pretrained(self, folder: str | Path) -> None:
        """Writes an ordinary checkpoint, for `Predictor`, the commands and the Hub."""
        check_is_fitted(self)
        self.predictor_.model.save_pretrained(folder)

    def __getstate__(self) -> dict[str, Any]:
        """The model travels as a checkpoint's files, which later releases read, on any device."""
        state = dict(super().__getstate__())
        if state.pop("predictor_", None) is not None:
            with _scratch_folder() as folder:
                self.save_pretrained(folder)
                files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
                state["checkpoint"] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "checkpoint"})
        if "checkpoint" not in state:
            return
        with _scratch_folder() as folder:
            for name, content in state["checkpoint"].items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            options = self.training_args or {}
            self.predictor_ = Predictor.from_pretrained(
                folder, "cpu" if options.get("use_cpu") else None, trust_remote_code=options.get("trust_remote_code")
            )
            release_weight_files(self.predictor_.model)
