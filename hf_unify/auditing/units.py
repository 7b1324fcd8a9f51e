"""What an audit judges: whole rows, or the words of a tagging task, as a frozen encoder sees them."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise

import numpy as np
import torch
from datasets import Dataset
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..data.tokens import row_runs
from ..modeling.answering import Answerer
from ..modeling.kinds.table import kind_of
from ..modeling.kinds.tagging.windows import IGNORED
from ..modeling.task import Task
from ..modeling.text.featurizer import TokenRows

_ROWS_AT_ONCE, _KEPT_TEXTS = 1024, 100_000
# A pair's cosine says more than any other one feature, and the probe's penalty would hold it back.
_COSINE_WEIGHT = 4.0
_HASHER = FeatureHasher(1 << 20, input_type="string", alternate_sign=False, dtype=np.float32)


@dataclass
class Units:
    """Each field has a row for each unit. Those of an example stand together. A word's `places` are its characters."""

    examples: np.ndarray
    features: torch.Tensor
    phrases: sparse.csr_array
    targets: np.ndarray
    places: np.ndarray


def _text_phrases(ids: list[int]) -> set[str]:
    return {*map(str, ids), *(f"{first} {second}" for first, second in pairwise([-1, *ids]))}


def _pair_phrases(first: list[int], second: list[int]) -> set[str]:
    sides = set(first), set(second)
    return {f"{token} {token in sides[0]} {token in sides[1]}" for token in (*first, *second)}


class UnitReader:
    def __init__(self, answerer: Answerer) -> None:
        self.answerer = answerer
        # Tasks often share their texts, and pairs one of their sides.
        self.kept: dict[bytes, torch.Tensor] = {}

    def read(self, task: Task, tokens: Dataset, rows: np.ndarray, examples: np.ndarray, bar: tqdm) -> Units:
        """`rows` are among `tokens`, and `examples` has each of those rows' example."""
        parts = []
        for run, part in row_runs(tokens, rows.tolist(), _ROWS_AT_ONCE):
            parts.append((self._words if kind_of(task).reads_tokens else self._rows)(task, part, examples[run]))
            bar.update(len(part["length"]))
        return Units(
            np.concatenate([part.examples for part in parts]),
            torch.cat([part.features for part in parts]),
            sparse.vstack([part.phrases for part in parts], "csr"),
            np.concatenate([part.targets for part in parts]),
            np.concatenate([part.places for part in parts]),
        )

    def _embedded(self, task: Task, texts: list[list[int]]) -> torch.Tensor:
        """(texts, width): the mean of the tokens, at length 1. Even in an encoder that was trained for [CLS], that
        tells more while it is frozen.
        """
        if len(self.kept) > _KEPT_TEXTS:
            self.kept.clear()
        reading = f"{task.max_seq_length} {task.long_texts}".encode()
        keys = [blake2b(reading + np.array(ids).tobytes(), digest_size=16).digest() for ids in texts]
        if new := {key: ids for key, ids in zip(keys, texts, strict=True) if key not in self.kept}:
            lengths = [len(ids) + self.answerer.model.featurizer.special_count(1) for ids in new.values()]
            found = self.answerer.features(task, {"text_ids": list(new.values()), "length": lengths})
            means = torch.stack([windows[:, 1].float().mean(0) for windows in found]).cpu()
            self.kept.update(zip(new, F.normalize(means), strict=True))
        return torch.stack([self.kept[key] for key in keys])

    def _rows(self, task: Task, rows: TokenRows, examples: np.ndarray) -> Units:
        features = first = self._embedded(task, rows["text_ids"])
        phrases: Iterator[set[str]] = map(_text_phrases, rows["text_ids"])
        if "pair_ids" in rows:
            # Read as one sequence, a pair shows a frozen encoder little of how its texts relate.
            second = self._embedded(task, rows["pair_ids"])
            products = first * second
            relation = [(first - second).abs(), F.normalize(products), _COSINE_WEIGHT * products.sum(1, keepdim=True)]
            features = torch.cat([first / 2, second / 2, *relation], dim=1)
            phrases = map(_pair_phrases, rows["text_ids"], rows["pair_ids"], strict=True)
        targets = kind_of(task).references(rows["target"])
        return Units(examples, features, _HASHER.transform(phrases), targets, np.zeros((len(examples), 2), dtype=int))

    def _words(self, task: Task, windows: TokenRows, examples: np.ndarray) -> Units:
        lead, features, phrases, cells = len(self.answerer.model.featurizer.opening), [], [], []
        for at, hidden in enumerate(self.answerer.features(task, windows)):
            places, target = windows["places"][at], windows["target"][at]
            hidden, ids = F.normalize(hidden.float().cpu()), [-1] * lead + windows["text_ids"][at] + [-1, -1]
            words = [word for word, place in enumerate(places) if target[place] != IGNORED]
            own = torch.tensor([places[word] for word in words], dtype=torch.long)
            # The token before tells an entity's first word from its others.
            features.append(torch.cat([hidden[own], hidden[own - 1] / 2], dim=1))
            for word, place in zip(words, own.tolist(), strict=True):
                before, token, after = ids[place - 1 : place + 2]
                phrases.append([f"{token}", f"{before} _", f"_ {after}", f"{before} {token} _", f"_ {token} {after}"])
                cells.append((examples[at], target[place], windows["starts"][at][word], windows["ends"][at][word]))
        table = np.array(cells, dtype=int).reshape(-1, 4)
        hashed = _HASHER.transform([*phrases, []])[:-1]  # It refuses an empty list.
        return Units(table[:, 0], torch.cat(features), hashed, table[:, 1], table[:, 2:])
