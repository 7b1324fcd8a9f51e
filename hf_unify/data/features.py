"""Examples as token ids, kept in the cache, and a model's outputs for them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset

from ..modeling.answering import Answerer
from ..modeling.kinds.table import kind_of, sentence_kind_of
from ..modeling.task import Task
from ..modeling.text.featurizer import Featurizer, Rows
from ..modeling.text.windows import make_windows
from .cache import cached_dataset, fingerprint
from .source import Source

_ROWS_AT_ONCE, _LOGITS_AT_ONCE = 2048, 4_000_000
_INTEGER_LISTS = ("text_ids", "pair_ids", "starts", "ends")


def tokenize(examples: Dataset, task: Task, featurizer: Featurizer, source: Source) -> Dataset:
    """A row for each example, or for each window of a span task, with its `target`."""
    length, reads_spans = task.max_seq_length or 0, kind_of(task).reads_spans

    def tables() -> Iterator[pa.Table]:
        for begin in range(0, len(examples), _ROWS_AT_ONCE):
            batch = examples.with_format("arrow")[begin : begin + _ROWS_AT_ONCE]
            texts = batch["text"].to_pylist()
            pairs = batch["text_pair"].to_pylist() if "text_pair" in batch.column_names else None
            if reads_spans:
                numbers = range(begin, begin + len(texts))
                rows = make_windows(featurizer, task, length, texts, pairs or [], batch["target"].to_pylist(), numbers)
            else:
                rows = featurizer.rows(texts, pairs, length) | {
                    name: batch[name] for name in ("target", "soft_target") if name in batch.column_names
                }
            yield pa.table(
                {
                    name: pa.array(column, pa.list_(pa.int32())) if name in _INTEGER_LISTS else column
                    for name, column in rows.items()
                }
            )

    settings = (length, reads_spans, task.doc_stride, task.max_question_length)
    return cached_dataset(source, fingerprint("tokens", examples._fingerprint, featurizer.identity, settings), tables)


def column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    return dataset.with_format("arrow")[:][name]


def token_stats(features: Dataset, task: Task, question_length: int) -> dict[str, Any]:
    """For the data report. `question_length` counts what the longest question adds to each sequence."""
    lengths = column(features, "length").to_numpy() + question_length
    stats: dict[str, Any] = {
        "truncated": int((lengths > (task.max_seq_length or 0)).sum()),
        "mean_tokens": round(float(lengths.mean()), 1),
        "p95_tokens": int(np.percentile(lengths, 95)),
        "max_tokens": int(lengths.max()),
    }
    if "example" in features.column_names:
        examples = column(features, "example").to_numpy()
        shortened, lost = (len(set(examples[column(features, flag).to_numpy()])) for flag in ("shortened", "lost"))
        stats |= {"truncated": shortened, "windows": len(features)}
        stats |= {"questions_shortened": shortened, "answers_in_no_window": lost}
    return stats


def read_rows(features: Dataset, which: slice | list[int]) -> Rows:
    """Some rows, with a frozen encoder's features as tensors."""
    table = features.with_format("arrow")[which]
    if "features" not in table.column_names:
        return table.to_pydict()
    rows = table.drop_columns("features").to_pydict()
    rows["features"] = [
        torch.frombuffer(bytearray(cell.as_buffer()), dtype=getattr(torch, dtype)).view(shape)
        for cell, dtype, shape in zip(table["features"], rows["dtype"], rows["shape"], strict=True)
    ]
    return rows


def model_outputs(
    answerer: Answerer, task: Task, features: Dataset, part: range | None = None, top_k: int = 1
) -> list[np.ndarray]:
    """In one chunk or more, the logits of each row in `part`, or the table of each window."""
    part = range(len(features)) if part is None else part
    step = max(1, min(_ROWS_AT_ONCE, _LOGITS_AT_ONCE // len(task.labels or [0])))
    chunks = (read_rows(features, slice(begin, min(begin + step, part.stop))) for begin in part[::step])
    if kind_of(task).reads_spans:
        return [answerer.window_tables(task, rows, top_k) for rows in chunks]
    # Filled in place, as joining the chunks would hold them all twice.
    logits = np.empty((len(part), sentence_kind_of(task).width), dtype=np.float32)
    for begin, rows in zip(range(0, len(part), step), chunks, strict=True):
        logits[begin : begin + step] = answerer.sentence_logits([task], rows)[0]
    return [logits]
