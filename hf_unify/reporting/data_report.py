"""The data report: what each task will see, and what looks wrong with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.holdout import text_hashes
from ..data.prepared import PreparedTask
from ..data.tokens import column
from ..modeling.kinds.cells import is_blank
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task

Entry = dict[str, Any]

# A task with less than this part of an equal share of the batches is drowned by the others.
_DROWNED = 0.2
_MUCH_TRUNCATED = 0.1
_SCORED_SPLITS = ("train", "validation")


class _Texts:
    """The texts of one split, as numbers."""

    def __init__(self, data: PreparedTask, split: str) -> None:
        self.table = data.splits[split].with_format("arrow")[:]
        hashes = {name: self.hashes(name) for name in ("text", "text_pair") if name in self.table.column_names}
        self.whole = hashes["text"] * 31 + hashes.get("text_pair", 0)
        self.sides = [side for name, side in hashes.items() if name in data.origins[split].file.telling_texts]

    def hashes(self, column: str) -> np.ndarray:
        return text_hashes([self.table.select([column])])

    def found_in(self, other: _Texts) -> np.ndarray:
        """Marks the rows that `other` holds too: the whole pair where both have pairs, and else any one text."""
        if len(self.sides) == len(other.sides) == 2:
            return np.isin(self.whole, other.whole)
        seen = np.concatenate(other.sides)
        return np.any([np.isin(side, seen) for side in self.sides], axis=0)

    def duplicates(self) -> tuple[int, np.ndarray]:
        """How many rows repeat an earlier one's texts, and a mark for those whose texts have several targets."""
        _, first, group = np.unique(self.whole, return_index=True, return_inverse=True)
        if len(first) == len(group):
            return 0, np.zeros(len(group), dtype=bool)
        targets = self.hashes("target")
        return len(group) - len(first), np.isin(group, group[targets != targets[first][group]])

    def example(self, marks: np.ndarray) -> str:
        row = int(marks.argmax())
        id_, text = self.table["id"][row].as_py(), self.table["text"][row].as_py()
        return f"such as {text.strip()[:60]!r}" if is_blank(id_) else f"such as id {id_}"


def data_report(
    tasks: list[PreparedTask],
    token_stats: dict[str, dict[str, Entry]],
    shares: dict[str, float],
    longest: int | None = None,
) -> dict[str, Entry]:
    """The content of data_report.json.

    `shares` holds each task's part of the training batches, and `longest` is the most tokens that the encoder takes.
    """
    texts = {
        split: {data.task.name: _Texts(data, split) for data in tasks if split in data.splits}
        for split in _SCORED_SPLITS
    }
    report = {}
    for data in tasks:
        task, file = data.task, next(iter(data.origins.values())).file
        entry: Entry = {
            "kind": task.kind,
            "columns": {"text": task.text_columns, "label": task.label_column, "id": task.id_column},
        }
        for split, dataset in data.splits.items():
            targets = column(dataset, "target").drop_null()
            entry[split] = data.counts[split] | token_stats.get(task.name, {}).get(split, {})
            entry[split] |= file.summary(targets) if len(targets) else {}
        labelled = [entry[split]["label_counts"] for split in data.splits if "label_counts" in entry[split]]
        entry["label_counts"] = labelled[0] if labelled else {}
        if task.name in shares:
            entry["share_of_batches"] = round(float(shares[task.name]), 4)
        entry["notes"] = list(data.notes)
        entry["warnings"] = [
            *file.warnings(entry),
            *_range_warnings(task, entry),
            *_length_warnings(task, entry, kind_of(task).max_length == longest),
            *_check_duplicates(task.name, entry, texts),
            *_check_overlap(task.name, entry, texts),
            *_mixing_warnings(task.name, shares),
        ]
        report[task.name] = entry
    return report


def _range_warnings(task: Task, entry: Entry) -> Iterator[str]:
    scores, (low, high) = entry.get("train", {}).get("scores"), task.ends
    for score in (scores["min"], scores["max"]) if scores and task.bounded else ():
        if not low <= score <= high:
            yield (
                f"The training score {score:.10g} is outside {low:g} to {high:g}, the range that predictions keep to. "
                "Correct the row, or set range."
            )


def _length_warnings(task: Task, entry: Entry, is_at_limit: bool) -> Iterator[str]:
    other = ", or set long_texts: windows" if task.long_texts else ""
    train = entry.get("train", {})
    longer = "Choose an encoder for longer texts, such as ModernBERT" if is_at_limit else "Raise max_seq_length"
    # A long context is read in several windows, and nothing of it is lost.
    if train and "windows" not in train and train.get("truncated", 0) > _MUCH_TRUNCATED * train["used"]:
        yield f"{train['truncated']:,} of {train['used']:,} training rows are cut short. {longer}{other}."
    if lost := train.get("answers_in_no_window"):
        yield f"{lost:,} training answers fit in no window. Raise doc_stride. {longer}."


def _check_duplicates(name: str, entry: Entry, texts: dict[str, dict[str, _Texts]]) -> Iterator[str]:
    """Adds the counts to `entry`, and yields the warnings."""
    for split in _SCORED_SPLITS:
        if own := texts[split].get(name):
            repeats, conflicts = own.duplicates()
            entry[split] |= {"duplicates": repeats, "conflicting_duplicates": int(conflicts.sum())}
            if conflicts.any():
                yield (
                    f"{conflicts.sum():,} {split} rows are duplicates with conflicting labels, "
                    f"{own.example(conflicts)}. Give equal texts one label."
                )


def _check_overlap(name: str, entry: Entry, texts: dict[str, dict[str, _Texts]]) -> Iterator[str]:
    """Adds the counts to `entry`, and yields the warnings."""
    if own := texts["validation"].get(name):
        found = {other: marks for other, train in texts["train"].items() if (marks := own.found_in(train)).any()}
        entry["validation"]["also_in_training"] = {other: int(marks.sum()) for other, marks in found.items()}
        for other, marks in found.items():
            yield (
                f"{marks.sum():,} of {len(marks):,} validation rows overlap the training texts of {other!r}, "
                f"{own.example(marks)}. Remove them from one side."
            )


def _mixing_warnings(name: str, shares: dict[str, float]) -> Iterator[str]:
    if 0 < shares.get(name, 0) < _DROWNED / max(len(shares), 1):
        yield (
            f"The task gets only {shares[name]:.1%} of the training batches, so the others may drown it. "
            "Set mixing_temperature: 2 or mixing: equal, or max_train_samples on the large tasks."
        )
