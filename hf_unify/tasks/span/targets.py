"""Span targets: answers checked against their context, and unanswerable questions made from answerable ones."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...data.cache import cached_table, fingerprint
from ...data.columns import Columns, texts_of
from ...data.offsets import locate
from ...data.rows import Rows
from ...data.source import Source
from .answers import Answer, read_answers

SPAN_TARGET = pa.list_(pa.struct({"text": pa.string(), "start": pa.int64()}))
_CHECKED = pa.schema({"scored": SPAN_TARGET, "trained": SPAN_TARGET, "moved": pa.int64(), "lost": pa.int64()})
_TRIES_FOR_A_CONTEXT = 20


def checked_answers(rows: Rows, columns: Columns, source: Source) -> pa.Table:
    """For each row: the target to score, the target to train on, and how many answers were moved or not found."""

    def check() -> Iterator[pa.Table]:
        for first, batch in rows.batches(rows.table.column_names):
            place = f"{rows.place}, {rows.tally.unit}"
            answers = (
                read_answers(batch, columns.labels[0], rows.lines[first:], place)
                if columns.labels
                else [None] * len(batch)
            )
            contexts = texts_of(batch[columns.texts[1]])
            yield pa.Table.from_pylist([_check(*row) for row in zip(answers, contexts, strict=True)], _CHECKED)

    return cached_table(source, fingerprint("answers", rows.fingerprint, columns.texts, columns.labels), check)


def _check(answers: list[Answer] | None, context: str) -> dict[str, object]:
    if answers is None:
        return {"moved": 0, "lost": 0}
    scored, found, moved = [], [], 0
    for text, given in answers:
        # Spaces around an answer belong to no token.
        start = None if given is None else given + len(text) - len(text.lstrip())
        at = locate(text.strip(), start, context)
        scored.append({"text": text.strip(), "start": at})
        if at >= 0:
            found.append(scored[-1])
            moved += at != start
    trained = found if found or not answers else None
    return {"scored": scored, "trained": trained, "moved": moved, "lost": len(scored) - len(found)}


def pair_with_other_contexts(
    contexts: pa.ChunkedArray, targets: pa.ChunkedArray, used: np.ndarray, share: float, seed: int
) -> list[tuple[int, int]]:
    """Pairs of rows among `used`: an answerable question, and a context that holds none of its answers."""
    random, wanted = np.random.default_rng(seed), round(share * len(used))
    pairs: list[tuple[int, int]] = []
    for row in random.permutation(used).tolist():
        if len(pairs) == wanted:
            break
        answers = [answer["text"].casefold() for answer in targets[row].as_py()]
        for other in random.choice(used, _TRIES_FOR_A_CONTEXT).tolist() if answers else ():
            context = str(contexts[other].as_py() or "").casefold()
            if context and contexts[other] != contexts[row] and not any(answer in context for answer in answers):
                pairs.append((row, other))
                break
    return sorted(pairs)
