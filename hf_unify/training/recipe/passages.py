"""Short rows that are cut from long texts, for a head to start from and to learn from first.

Where one sentence in thousands of tokens decides, a few hundred texts are too few for gradients to find it: the rest of
each text is learnt by heart sooner. Counting phrases finds it at once.
"""

from math import ceil

import numpy as np
from datasets import Dataset
from scipy import special, stats

from ...data.tokens import column, row_runs, row_weights
from ...modeling.base_model import UnifyModel
from ...modeling.kinds.sentence.single_label import SingleLabelKind
from ...modeling.kinds.table import kind_of
from ...modeling.task import ResolvedTask
from ...modeling.text.featurizer import Featurizer

_LONGEST_PHRASE, _FEWEST_ROWS = 3, 5
# Phrases are counted in no more tokens than these.
_MOST_TOKENS = 4_000_000
# About a long sentence.
_SHORT_PASSAGE = 32
# A probe reads one stretch of each long text, or more where that makes fewer than these.
_PROBED_STRETCHES = 256


def has_long_texts(task: ResolvedTask, rows: Dataset) -> bool:
    is_plain = not {"features", "soft_target"} & {*rows.column_names}
    return is_plain and task.long_texts == "windows" and column(rows, "length").to_numpy().max() > task.max_seq_length


def _phrases(ids: np.ndarray) -> np.ndarray:
    """(phrase lengths, tokens): a hash of the phrase that starts at each token."""
    padded, hashes = np.pad(ids.astype(np.uint64) + 1, (0, _LONGEST_PHRASE)), [np.zeros(len(ids), dtype=np.uint64)]
    for at in range(_LONGEST_PHRASE):
        hashes.append(hashes[-1] * np.uint64(1_000_003) + padded[at : at + len(ids)])
    return np.stack(hashes[1:])


def _telling(by_row: list[np.ndarray], labels: np.ndarray) -> dict[int, dict[int, float]]:
    """For each label, the phrases that more of its rows have than chance explains, with their G statistics."""
    known, totals = np.unique(np.concatenate(by_row), return_counts=True)
    tests, rows, telling = max(1, int((totals >= _FEWEST_ROWS).sum())), len(labels), {}
    for label, size in zip(*np.unique(labels, return_counts=True), strict=True):
        phrases, hits = np.unique(
            np.concatenate([by_row[row] for row in np.flatnonzero(labels == label)]), return_counts=True
        )
        having = totals[known.searchsorted(phrases)]
        found = np.stack([hits, having - hits, size - hits, rows - size - having + hits])
        expected = np.stack([one * other for one in (having, rows - having) for other in (size, rows - size)]) / rows
        strengths = 2 * special.rel_entr(found, expected).sum(0)
        is_telling = (hits >= _FEWEST_ROWS) & (hits > expected[0]) & (strengths > stats.chi2.isf(0.05 / tests, 1))
        telling[int(label)] = dict(zip(phrases[is_telling].tolist(), strengths[is_telling].tolist(), strict=True))
    return telling


def _stretch(ids: list[int], featurizer: Featurizer, begin: int, size: int) -> list[int]:
    """With the prefix, and moved to where it fits."""
    lead = min(featurizer.prefix_length, size // 2)
    begin = max(lead, min(begin, len(ids) - size + lead))
    return ids[:lead] + ids[begin : begin + size - lead]


def key_passages(model: UnifyModel, task: ResolvedTask, rows: Dataset, seed: int) -> Dataset | None:
    """For each long text with a phrase that tells its label: a sentence's length around it, and a window's."""
    if not has_long_texts(task, rows) or task.takes_pairs or not isinstance(kind_of(task), SingleLabelKind):
        return None
    random, featurizer = np.random.default_rng(seed), model.featurizer
    order = random.permutation(len(rows))
    counted = order[: 1 + column(rows, "length").to_numpy()[order].cumsum().searchsorted(_MOST_TOKENS)]
    texts = [cell.values.to_numpy() for cell in column(rows, "text_ids").take(counted)]
    labels = column(rows, "target").take(counted).to_numpy()
    telling = _telling([np.unique(_phrases(ids)) for ids in texts], labels)
    room, passages = featurizer.room(task.max_seq_length, False, model.prefixes(task)), []
    weights = row_weights(rows)
    for row, ids, label in zip(counted, texts, labels.tolist(), strict=True):
        phrases = _phrases(ids)
        if len(ids) > room and (marks := np.isin(phrases, np.fromiter(telling[label], dtype=np.uint64))).any():
            place = int(np.nonzero(marks)[1][np.argmax([telling[label][one] for one in phrases[marks].tolist()])])
            for size in (min(_SHORT_PASSAGE, room), room):
                margin = min(_SHORT_PASSAGE, size) // 3
                passage = _stretch(ids.tolist(), featurizer, place - int(random.integers(margin, size - margin)), size)
                passages.append(
                    {"text_ids": passage, "length": len(passage) + featurizer.special_count(1), "target": label}
                    | ({} if weights is None else {"weight": float(weights[row])})
                )
    return Dataset.from_list(passages, rows.features) if passages else None


def rows_to_probe(model: UnifyModel, task: ResolvedTask, rows: Dataset, seed: int) -> Dataset:
    """A head reads one window at a time, so a probe on whole texts' means would be far too sure of each window."""
    random, featurizer, stretches = np.random.default_rng(seed), model.featurizer, []
    names = [name for name in ("text_ids", "pair_ids") if name in rows.column_names]
    room = featurizer.room(task.max_seq_length, len(names) > 1, [None]) // len(names)
    for _, part in row_runs(rows, range(len(rows))):
        for at, length in enumerate(part["length"]):
            row = {name: cells[at] for name, cells in part.items()}
            count = min(ceil(length / task.max_seq_length), ceil(_PROBED_STRETCHES / len(rows)))
            for step in range(count):
                share = (step + random.random()) / count
                cut = {
                    name: _stretch(row[name], featurizer, int(share * (len(row[name]) - room)), room) for name in names
                }
                stretches.append(row | cut | {"length": task.max_seq_length} if length > task.max_seq_length else row)
    return Dataset.from_list(stretches, rows.features)
