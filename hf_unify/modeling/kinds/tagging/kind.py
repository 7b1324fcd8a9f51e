"""The entities of a text, from a tag for each of its words. `labels` are the tags."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ...configuration import UnifyConfig
from ...errors import UsageError
from ...heads.tags import TagHead
from ...task import Task
from ...text.featurizer import Featurizer, TokenRows
from ..base import MAX_LABELS, CellCounts, Kind, Record, Texts, TokenKind
from ..cells import commonest_spellings, label_key
from ..words import reads_words, trimmed
from .tags import OUTSIDE, Tag, TagSet, entities_of, is_outside, parse_tags
from .windows import IGNORED, TAGGED_COLUMNS, tagged_windows, token_tags, word_tokens

# Marks a stock checkpoint's head, which reads the tokenizer's own words, and whose scheme may let I- open an entity.
_AS_STOCK = {"as_stock": True}
# Where fewer of the tokens than this lie in entities, a tagger misses many more than it invents.
_ORDINARY_SHARE, _HEAVIEST_ENTITY = 0.2, 10
# A window's output has a row for each word: its first character, its end, its true tag, and then its logits.
START, END, TRUTH, LOGITS = 0, 1, 2, slice(3, None)


class Tagging(TokenKind):
    family = "tagging"
    pipeline = "token-classification"
    example_input = '"Anna took the ferry to Skagen."'
    stock_class = "TokenClassification"
    metric_names = ("f1", "precision", "recall")
    other_metrics = ("accuracy",)
    defaults = Kind.defaults | {"label_all_tokens": True}
    keys = ("labels", "label_values", "label_all_tokens", "head_options")
    usual_columns = (["tokens"], ["words"], ["text"])
    takes_lists = has_label_outputs = True

    @classmethod
    def stock_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        names = saved.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        return {
            "labels": [names[key] for key in sorted(names, key=int)],
            "head_options": _AS_STOCK,
            "max_seq_length": 512,
        }

    @cached_property
    def tag_set(self) -> TagSet:
        return TagSet(self.labels)

    @property
    def input_columns(self) -> list[str]:
        return ["text"] if reads_words(self.task) else super().input_columns

    @property
    def is_stock(self) -> bool:
        return self.task.head_options == _AS_STOCK

    def as_in_stock_scripts(self) -> Task:
        return replace(self.task, label_all_tokens=bool(self.task.label_all_tokens))

    def input_cells(self, cells: list[Any]) -> list[Any]:
        """A list of several texts is the words of one."""
        return cells if len(cells) == 1 or not all(isinstance(cell, str) for cell in cells) else [cells]

    def settle(self, training: CellCounts) -> Task:
        """`training` counts the entities of each type. Each type gets a B- and an I- tag, unless it has them."""
        task = self.task
        if self.is_stock:
            return task
        if len(given := parse_tags(self.labels)) < len(self.labels):
            raise UsageError("labels holds a tag more than once.")
        tags = [tag._replace(prefix="B") if tag == ("S", name) else tag for name, tag in given.items()]
        names = [
            tag.name if tag.type == name or is_outside(name) else name for name, tag in zip(given, tags, strict=True)
        ]
        found = sorted(commonest_spellings(training, label_key).values()) if task.open_labels or not names else []
        types = {label_key(type_): type_ for type_ in reversed([*(tag.type for tag in tags if tag.type), *found])}
        wanted = [Tag(OUTSIDE, ""), *(Tag(prefix, type_) for type_ in reversed(types.values()) for prefix in "BI")]
        known = {(prefix, label_key(type_)) for prefix, type_ in tags}
        added = [tag.name for tag in wanted if (tag.prefix, label_key(tag.type)) not in known]
        if not 1 < len(names + added) <= MAX_LABELS:
            raise UsageError(
                f"A tagging task needs 1 to {MAX_LABELS // 2 - 1:,} types of entity, but has {len(types):,}."
            )
        values = task.label_values and task.label_values + added
        return replace(task, labels=names + added, label_values=values, open_labels=False)

    @property
    def token_settings(self) -> object:
        return self.labels, self.is_stock, self.task.label_all_tokens

    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        windows = []
        for example, words in enumerate(word_tokens(featurizer, texts, self.is_stock)):
            tags = token_tags(words, targets and targets[example], self.tag_set, bool(self.task.label_all_tokens))
            windows += [(example, *window) for window in tagged_windows(featurizer, words, tags, self.max_length)]
        return {name: [window[at] for window in windows] for at, name in enumerate(("example", *TAGGED_COLUMNS))}

    def references(self, targets: Sequence[Any]) -> np.ndarray:
        longest = max(map(len, targets))
        return np.array([row + [IGNORED] * (longest - len(row)) for row in targets])

    def rare_entity_weights(self, tags: np.ndarray) -> list[float] | None:
        """For each tag, what would lift the entities' tokens among these `tags` to an ordinary share."""
        is_entity = np.array([tag.prefix != OUTSIDE for tag in self.tag_set.tags])
        share = is_entity[tags[tags != IGNORED]].mean()
        weight = _ORDINARY_SHARE / max(share, _ORDINARY_SHARE / _HEAVIEST_ENTITY)
        return np.where(is_entity, weight, 1.0).tolist() if weight > 1 else None

    def check_head(self) -> None:
        if self.task.head_options and not self.is_stock:
            raise UsageError(f"The head of task {self.task.name!r} is one linear layer. Remove head_options.")

    def build_head(self, hidden_size: int, config: UnifyConfig) -> nn.Module:
        return TagHead(hidden_size, len(self.labels))

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """Logits (windows, tokens, tags), and targets (windows, tokens) with -100 for a token that has no tag."""
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)
        # A mean over rows, unlike one over tokens, makes the update independent of how rows are batched.
        return (losses.sum(1) / (targets != IGNORED).sum(1).clamp(min=1)).mean()

    def window_outputs(
        self, logits: torch.Tensor, windows: TokenRows, featurizer: Featurizer, top_k: int
    ) -> Iterator[np.ndarray]:
        columns = (windows[name] for name in ("places", "starts", "ends", "target"))
        for row, places, starts, ends, target in zip(logits.log_softmax(2).numpy(), *columns, strict=True):
            yield np.column_stack([starts, ends, [target[place] for place in places], row[places]])

    def best_tags(self, words: np.ndarray) -> np.ndarray:
        return words[:, LOGITS].argmax(1) if self.is_stock else self.tag_set.best_path(words[:, LOGITS])

    def records(self, outputs: list[list[np.ndarray]], texts: Texts, pairs: Texts | None, top_k: int) -> list[Record]:
        return [
            {"prediction": list(self._entities(np.concatenate(windows), text))}
            for windows, text in zip(outputs, texts, strict=True)
        ]

    def _entities(self, words: np.ndarray, text: str) -> Iterator[dict[str, Any]]:
        path = self.best_tags(words)
        shares = np.exp(words[:, LOGITS][np.arange(len(path)), path])
        for first, after, label in entities_of([self.tag_set.tags[tag] for tag in path]):
            start, end = trimmed(text, int(words[first, START]), int(words[after - 1, END]))
            if start < end:
                score = float(shares[first:after].mean())
                yield {"label": label, "text": text[start:end], "start": start, "end": end, "score": score}
