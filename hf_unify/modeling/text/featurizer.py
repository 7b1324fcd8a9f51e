"""Text to token ids, and token ids to padded tensors: the one way in for training, evaluation and prediction."""

import copy
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from ..encoder.encoding import Tokens
from ..errors import UsageError

# Columns of equal length, as `datasets` batches them. Every row has `text_ids`; pairs and windows have `pair_ids`.
TokenRows = dict[str, list[Any]]
# A sequence's ids, and where its second segment starts.
Joined = tuple[list[int], int]

# The tokenizer takes about 25 bytes a character, also for the part of a long text that is then cut off.
_CHARACTERS_AT_ONCE = 1 << 20


def runs_of(sizes: Any, budget: int) -> list[slice]:
    """Runs of neighbouring rows whose `sizes` add up to about `budget`. Each row counts as 1 at least."""
    counted = np.maximum(sizes, 1)
    begins = np.unique((counted.cumsum() - counted) // budget, return_index=True)[1].tolist()
    return [slice(*ends) for ends in pairwise([*begins, len(counted)])]


def added_markers(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """The special tokens that have no role such as [SEP]'s or [MASK]'s, as those that a user adds for entities."""
    roles = {getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")}
    roles |= set(tokenizer("a", "b")["input_ids"])
    return {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special} - roles


class Featurizer:
    """Tokenizes each text alone, and joins them with the special tokens and token types of the tokenizer's pairs."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, text_prefix: str = "", keeps_added_tokens: bool = True
    ) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UsageError(f"{type(tokenizer).__name__} is not a fast tokenizer. Choose an encoder that has one.")
        self.text_prefix = text_prefix
        self.backend = copy.deepcopy(tokenizer.backend_tokenizer)
        markers = added_markers(tokenizer) if keeps_added_tokens else set()
        if markers:
            # As ordinary added tokens, they are found in a text. The special ones are not, and so stay text.
            saved = json.loads(self.backend.to_str())
            saved["added_tokens"] = [
                one | {"special": one["special"] and one["id"] not in markers} for one in saved["added_tokens"]
            ]
            self.backend = self.backend.from_str(json.dumps(saved))
        self.backend.no_padding()
        self.backend.no_truncation()
        self.pad_id = tokenizer.pad_token_id or 0
        self.unknown_id = tokenizer.unk_token_id
        self.special_ids = frozenset(tokenizer.all_special_ids) - {self.unknown_id, *markers}

        pair = self.backend.encode("a", "b")
        first, second = ([at for at, owner in enumerate(pair.sequence_ids) if owner == which] for which in (0, 1))
        self.opening = pair.ids[: first[0]]
        self.separator = pair.ids[first[-1] + 1 : second[0]]
        self.closing = pair.ids[second[-1] + 1 :]
        self.first_type, self.second_type = pair.type_ids[first[0]], pair.type_ids[second[0]]
        self.separators_in_second = pair.type_ids[first[-1] + 1 : second[0]].count(self.second_type)
        if not self.opening:
            raise UsageError("This tokenizer starts a text with no [CLS] or like token, and the heads read that token.")

    @cached_property
    def identity(self) -> str:
        """Differs between any two tokenizers that could give different ids."""
        return sha256(f"{self.backend.to_str()}{sorted(self.special_ids)}{self.text_prefix}".encode()).hexdigest()

    def encodings(self, texts: Sequence[Any], offsets: bool = False, are_words: bool = False) -> Iterator[Any]:
        """With `are_words`, each text is a list of words, and offsets start anew in each."""
        # Text that spells a special token stays text. The setting does not survive a copy, so it is made here.
        self.backend.encode_special_tokens = True
        encode = self.backend.encode_batch if offsets else self.backend.encode_batch_fast
        for part in runs_of([len(text) for text in texts], _CHARACTERS_AT_ONCE):
            yield from encode(list(texts[part]), is_pretokenized=are_words, add_special_tokens=False)

    @cached_property
    def prefix_length(self) -> int:
        return len(self.token_ids([self.text_prefix.rstrip()])[0])

    def ids_of(self, encoding: Any) -> list[int]:
        ids: list[int] = encoding.ids
        if self.unknown_id is None or self.special_ids.isdisjoint(ids):
            return ids
        # A SentencePiece vocabulary holds its special tokens as ordinary pieces too.
        return [self.unknown_id if token in self.special_ids else token for token in ids]

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.ids_of(encoding) for encoding in self.encodings(texts)]

    def special_count(self, segments: int) -> int:
        return len(self.opening) + (segments - 1) * len(self.separator) + len(self.closing)

    def room(self, max_length: int, is_pair: bool, questions: Sequence[list[int] | None]) -> int:
        """How many tokens of text fit beside the longest question."""
        lengths = (0 if question is None else len(question) + len(self.separator) for question in questions)
        return max_length - self.special_count(1 + is_pair) - max(lengths)

    def second_start(self, first: list[int]) -> int:
        """Where a pair's second text starts, after the ids of its `first`."""
        return len(self.opening) + len(first) + len(self.separator)

    def rows(self, texts: Sequence[str], pairs: Sequence[str] | None, max_length: int | None) -> TokenRows:
        """Ids of each text, up to `max_length`; `length` counts the sequence's tokens before any were cut."""
        firsts = [self.text_prefix + text for text in texts]
        columns: dict[str, Sequence[str]] = {"text_ids": firsts} | ({} if pairs is None else {"pair_ids": pairs})
        rows: TokenRows = {name: [] for name in columns} | {"length": [self.special_count(len(columns))] * len(texts)}
        for name, column in columns.items():
            for at, encoding in enumerate(self.encodings(column)):
                rows[name].append(self.ids_of(encoding)[:max_length])
                rows["length"][at] += len(encoding)
        return rows

    def join(self, question: list[int] | None, text: list[int], pair: list[int] | None, max_length: int) -> Joined:
        """`[CLS] (question [SEP]) text [SEP] (pair [SEP])`. The longer text is cut first, and the question never."""
        ids = self.opening if question is None else self.opening + question + self.separator
        room = max_length - len(ids) - len(self.closing) - (0 if pair is None else len(self.separator))
        if room < (1 if pair is None else 2):
            raise UsageError(
                f"max_seq_length {max_length} leaves no room for the text. Raise it"
                + (f", or shorten the question ({len(question)} tokens)." if question else ".")
            )
        if pair is not None:
            # The longer gets an odd token. Past max_length they count as equal, since `rows` keeps no more.
            kept = max(room - len(pair), (room + (min(len(text), max_length) > len(pair))) // 2)
            ids, text, room = ids + text[:kept] + self.separator, pair, room - min(kept, len(text))
        single = question is None and pair is None
        return ids + text[:room] + self.closing, max_length if single else len(ids) - self.separators_in_second

    def pad(self, sequences: Sequence[Joined]) -> Tokens:
        lengths = np.array([len(ids) for ids, _ in sequences])
        steps = np.arange(lengths.max())
        mask = steps < lengths[:, None]
        input_ids = np.full(mask.shape, self.pad_id)
        input_ids[mask] = np.fromiter(chain.from_iterable(ids for ids, _ in sequences), dtype=np.int64)
        in_second = steps >= np.array([start for _, start in sequences])[:, None]
        types = np.where(in_second & mask, self.second_type, self.first_type)
        return Tokens(torch.from_numpy(input_ids), torch.from_numpy(mask).long(), torch.from_numpy(types), mask)

    def sequences(
        self, rows: TokenRows, max_length: int, questions: Sequence[list[int] | None] = (None,)
    ) -> list[Joined]:
        """A sequence for each row and question, with a row's sequences side by side."""
        pairs = rows.get("pair_ids") or [None] * len(rows["text_ids"])
        return [
            self.join(question, text, pair, max_length)
            for text, pair in zip(rows["text_ids"], pairs, strict=True)
            for question in questions
        ]
