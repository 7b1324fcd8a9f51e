"""Examples as token ids, kept in the cache."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from datasets import Dataset

from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from ..modeling.text.featurizer import Featurizer, TokenRows, runs_of
from .cache import cached_dataset, fingerprint
from .source import Source

_ROWS_AT_ONCE = 2048
# A longer row counts as several.
_BYTES_OF_A_ROW, _TOKENS_OF_A_ROW = 2000, 512
_INTEGER_LISTS = ("text_ids", "pair_ids", "pair_lengths", "places", "starts", "ends")


def tokenize(examples: Dataset, task: Task, featurizer: Featurizer, source: Source) -> Dataset:
    """The kind's token rows, with their `target`."""
    kind = kind_of(task)

    def tables() -> Iterator[pa.Table]:
        names = [name for name in ("text", "text_pair") if name in examples.column_names]
        sizes = sum(pc.binary_length(column(examples, name)).to_numpy() for name in names)
        for part in runs_of(sizes // _BYTES_OF_A_ROW, _ROWS_AT_ONCE):
            batch = examples.with_format("arrow")[part]
            texts = batch["text"].to_pylist()
            pairs = batch["text_pair"].to_pylist() if "text_pair" in batch.column_names else None
            rows = kind.tokenize(featurizer, texts, pairs, batch["target"].to_pylist())
            if "weight" in batch.column_names:
                rows["weight"] = batch["weight"].take(rows["example"]) if "example" in rows else batch["weight"]
            if "example" in rows:
                rows["example"] = [part.start + number for number in rows["example"]]
            else:
                # These keep their types, which the cells of an unlabelled batch cannot show.
                rows |= {name: batch[name] for name in ("target", "soft_target") if name in batch.column_names}
            yield pa.table(
                {
                    name: pa.array(column, pa.list_(pa.int32())) if name in _INTEGER_LISTS else column
                    for name, column in rows.items()
                }
            )

    settings = kind.family, kind.max_length, kind.token_settings
    return cached_dataset(source, fingerprint("tokens", examples._fingerprint, featurizer.identity, settings), tables)


def column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    return dataset.with_format("arrow")[:][name]


def row_weights(dataset: Dataset) -> np.ndarray | None:
    return column(dataset, "weight").to_numpy() if "weight" in dataset.column_names else None


def token_stats(tokens: Dataset, task: Task, question_length: int) -> dict[str, Any]:
    """For the data report. `question_length` counts what the longest question adds to each sequence."""
    lengths = column(tokens, "length").to_numpy() + question_length
    stats: dict[str, Any] = {
        "truncated": int((lengths > kind_of(task).max_length).sum()),
        "mean_tokens": round(float(lengths.mean()), 1),
        "p95_tokens": int(np.percentile(lengths, 95)),
        "max_tokens": int(lengths.max()),
    }
    if task.long_texts == "windows":
        stats |= {"truncated": 0} | ({"read_in_windows": stats["truncated"]} if stats["truncated"] else {})
    if "example" in tokens.column_names:
        stats["windows"] = len(tokens)
    if "shortened" in tokens.column_names:
        examples = column(tokens, "example").to_numpy()
        shortened, lost = (len(set(examples[column(tokens, flag).to_numpy()])) for flag in ("shortened", "lost"))
        stats |= {"truncated": shortened, "questions_shortened": shortened, "answers_in_no_window": lost}
    return stats


def read_rows(tokens: Dataset, which: slice | list[int]) -> TokenRows:
    """Some rows, with a frozen encoder's features as tensors."""
    table = tokens.with_format("arrow")[which]
    if "features" not in table.column_names:
        return table.to_pydict()
    rows = table.drop_columns("features").to_pydict()
    rows["features"] = [
        torch.frombuffer(bytearray(cell.as_buffer()), dtype=getattr(torch, dtype)).view(shape)
        for cell, dtype, shape in zip(table["features"], rows["dtype"], rows["shape"], strict=True)
    ]
    return rows


def row_runs(tokens: Dataset, rows: Sequence[int], most: int = _ROWS_AT_ONCE) -> Iterator[tuple[slice, TokenRows]]:
    """`rows`, a few at a time, with their places among those."""
    for part in runs_of(column(tokens, "length").to_numpy()[rows] // _TOKENS_OF_A_ROW, min(most, _ROWS_AT_ONCE)):
        chosen = rows[part]
        yield part, read_rows(tokens, slice(chosen.start, chosen.stop) if isinstance(chosen, range) else list(chosen))
