"""How a training file that has no validation file beside it gives scores: by a held-out split, or by folds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..modeling.errors import UsageError, listing
from .cache import cached_table, fingerprint
from .examples import Examples
from .holdout import RowGroups, text_hashes
from .names import require_column
from .rows import Rows

VALIDATION_FRACTION, FOLDS = 0.1, 5
# A run with fewer rows than these, in all or for each label, would miss the held-out tenth.
_ENOUGH_ROWS, FEW_OF_A_LABEL = 2000, 16


@dataclass
class SplitRules:
    seed: int
    # Whether a file that cannot spare a tenth gets folds, and trains on all its rows.
    spares_small_files: bool = False
    # Set where every file gets folds.
    folds: int | None = None
    # The `text_hashes` of the rows that the starting checkpoint was trained on.
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    # Those of the rows that its training held out.
    held_before: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))


@dataclass
class FileSplit:
    """Has a value for each row, in one of `held_out` and `folds`."""

    note: str
    held_out: np.ndarray | None = None
    folds: np.ndarray | None = None

    def for_rows(self, rows: Rows) -> tuple[np.ndarray | None, np.ndarray | None]:
        """`held_out` and `folds` for one task's rows, which may be only some of those that were split."""
        held_out, folds = (
            parts[rows.part_of[1]] if parts is not None and rows.part_of and len(parts) > len(rows) else parts
            for parts in (self.held_out, self.folds)
        )
        return held_out, folds


def _strata_among(rows: Rows, examples: Examples) -> np.ndarray:
    """Those of `rows` that the task leaves out count as having no label."""
    if len(rows) == len(examples.rows) or not examples.rows.part_of:
        return examples.strata()
    strata = np.full(len(rows), -1)
    strata[examples.rows.part_of[1]] = examples.strata()
    return strata


def _is_small(examples: Examples, strata: np.ndarray, run_rows: int) -> bool:
    counts = np.bincount(strata[strata >= 0])
    # Where the user caps the rows, those to spare are there anyway.
    if (examples.source.max_train_samples or np.inf) <= (1 - VALIDATION_FRACTION) * counts.sum():
        return False
    return bool(run_rows < _ENOUGH_ROWS or counts.sum() <= FEW_OF_A_LABEL * np.count_nonzero(counts))


def _kept_together(examples: Examples) -> list[list[str]]:
    named, rows = (
        {"group_column": examples.source.group_column, "query_column": examples.task.query_column},
        examples.rows,
    )
    found = [[require_column(name, rows.table.column_names, rows.place, key)] for key, name in named.items() if name]
    return found or examples.kept_together()


def split_file(by_task: dict[str, Examples], rules: SplitRules, run_rows: int) -> FileSplit:
    """One split for all tasks that train on a file, or one task would train on another's validation texts.

    `run_rows` counts the rows of all the run's training files.
    """
    sharing = [by_task[name] for name in sorted(by_task)]
    rows, source = sharing[0].rows, sharing[0].source
    if any(examples.rows.fingerprint != rows.fingerprint for examples in sharing):
        rows = rows.whole
    if len({examples.source.validation_fraction for examples in sharing}) > 1:
        names = listing(sorted(by_task))
        raise UsageError(f"The tasks {names} share {rows.place}, and so its split. Give them one validation_fraction.")
    together = sorted({tuple(names) for examples in sharing for names in _kept_together(examples)})
    texts = sorted(str((examples.columns.texts, examples.task.text_separator)) for examples in sharing)
    strata = [_strata_among(rows, examples) for examples in sharing]
    may_fold = source.validation_fraction is None and all(one.may_fold for one in sharing)
    is_small = rules.spares_small_files and any(
        _is_small(*task, run_rows) for task in zip(sharing, strata, strict=True)
    )
    folds = (rules.folds or (FOLDS if is_small else None)) if may_fold else None
    fraction = source.validation_fraction or VALIDATION_FRACTION

    def hashes(names: tuple[str, ...]) -> np.ndarray:
        return text_hashes(batch for _, batch in rows.batches(list(names)))

    def choose() -> Iterator[pa.Table]:
        blanks = [text_hashes([pa.table([[""]] * len(set(names)), names=list(set(names)))]) for names in together]
        # Rows with a blank group have nothing in common.
        keys = [
            np.where(key == blank, np.arange(len(rows)), key)
            for key, blank in zip(map(hashes, together), blanks, strict=True)
        ]
        own_hashes = [
            text_hashes(one.texts_in(batch) for _, batch in rows.batches(one.columns.texts))
            for one in sharing
            if len(rules.trained_on)
        ]
        earlier = (np.isin(own_hashes, known).any(0) for known in (rules.trained_on, rules.held_before) if own_hashes)
        groups = RowGroups(keys, strata, rules.seed, *earlier)
        yield pa.table({"part": groups.folds(folds) if folds else groups.held_out(fraction)})

    key = fingerprint(
        "split",
        rows.fingerprint,
        together,
        texts,
        folds or fraction,
        rules.seed,
        rules.trained_on,
        rules.held_before,
        *strata,
    )
    parts = cached_table(source, key, choose)["part"].to_numpy()
    if folds:
        return FileSplit(f"trains on all the rows of {rows.name}, and holds none out", folds=parts)
    kept = " or ".join(" and ".join(map(repr, names)) for names in together)
    return FileSplit(
        f"held out {parts.sum():,} of the {len(rows):,} rows of {rows.name} for validation, "
        f"with rows of equal {kept} on one side",
        held_out=parts,
    )
