"""Where one task's rows come from."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..modeling.errors import UsageError, require_choice

if TYPE_CHECKING:
    from datasets import Dataset
    from pandas import DataFrame

type Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Dataset | DataFrame

SPLITS = ("train", "validation", "test")


@dataclass
class Source:
    """One task's data, and how to read it. docs/data.md describes each field."""

    train_file: Data | None = None
    validation_file: Data | None = None
    test_file: Data | None = None

    dataset_name: str | None = None
    dataset_config_name: str | None = None
    train_split: str | None = "train"
    validation_split: str | None = None
    test_split: str | None = None

    column_names: list[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quoting: str | None = None
    sheet: str | int | None = None
    # As run_glue.py does: two columns that could each be the text are a pair, whatever their names.
    pair_two_texts: bool = False

    group_column: str | None = None
    validation_fraction: float | None = None
    make_unanswerable: float = 0.0

    max_train_samples: int | None = None
    max_eval_samples: int | None = None
    max_predict_samples: int | None = None
    shuffle_before_cap: bool = True

    cache_dir: str | None = None
    token: str | bool | None = None
    overwrite_cache: bool = False
    # The splits that no stage of the run needs.
    unread: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.column_names, str):
            self.column_names = self.column_names.split(",")
        if self.column_names is not None:
            self.column_names = [str(name).strip() for name in self.column_names]
        if self.delimiter in ("tab", "\\t"):
            self.delimiter = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"delimiter must be one character, such as ',', or 'tab', but is {self.delimiter!r}.")
        if self.quoting is not None:
            require_choice("quoting", self.quoting, ("csv", "none"))
        if not 0 <= (self.validation_fraction or 0) < 1:
            raise UsageError(f"validation_fraction must be 0 or more and below 1, but is {self.validation_fraction}.")
        if not 0 <= self.make_unanswerable <= 1:
            raise UsageError(f"make_unanswerable is a share, from 0 to 1, but is {self.make_unanswerable}.")
        for split in SPLITS:
            if (cap := self.cap(split)) is not None and cap < 1:
                raise UsageError(f"The most samples for the {split} split must be 1 or more, but is {cap}.")

    @property
    def offers_training(self) -> bool:
        return self.train_file is not None or (self.dataset_name is not None and self.train_split is not None)

    def file(self, split: str) -> Data | None:
        return getattr(self, f"{split}_file")

    def split_name(self, split: str) -> str | None:
        return getattr(self, f"{split}_split")

    def cap(self, split: str) -> int | None:
        return (self.max_train_samples, self.max_eval_samples, self.max_predict_samples)[SPLITS.index(split)]
