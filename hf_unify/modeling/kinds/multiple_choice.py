"""One of a row's own candidates. Each is scored as a pair with the row's text, and they compete in a softmax."""

import json
from collections.abc import Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..encoder.packing import MASKED
from ..errors import UsageError
from ..task import Task
from ..text.featurizer import Featurizer, Joined, TokenRows
from .base import Kind, Record, Texts
from .cells import is_blank
from .sentence.base import SentenceKind


def candidates_in(pair: str) -> list[str]:
    """A row's candidates travel as its second text, in JSON."""
    return list(json.loads(pair))


class MultipleChoice(SentenceKind):
    family = "multiple_choice"
    pipeline = "multiple-choice"
    example_input = '{"text": "What melts ice?", "choices": ["heat", "cold"]}'
    stock_class = "MultipleChoice"
    row_metrics = ("accuracy",)
    defaults = Kind.defaults
    keys = ("choices_column", "label_values", "text_separator", "question", "head_options")
    target_dtype = torch.long
    takes_pairs = takes_lists = True
    takes_probe = False
    kept_tokens = None

    @property
    def usual_columns(self) -> tuple[list[str], ...]:  # type: ignore[override]
        return [*(self.task.text_columns or ["question"]), "choices"], ["text", "choices"]

    @property
    def input_columns(self) -> list[str]:
        named = self.task.choices_column or []
        return [*super().input_columns, *([named] if isinstance(named, str) else named)] if named else []

    def as_in_stock_scripts(self) -> Task:
        return self.task

    def input_cells(self, cells: list[Any]) -> list[Any]:
        """The text, and the candidates. Those are one list, or a cell each, of which the last may be blank."""
        is_listed = bool(cells) and isinstance(cells[-1], list)
        count = len(cells) - 1 if is_listed else len(self.task.text_columns or [""])
        texts, choices = cells[:count], cells[-1] if is_listed else cells[count:]
        while choices and is_blank(choices[-1]):
            choices = choices[:-1]
        if not 0 < count < len(cells) or not all(isinstance(cell, str) for cell in (*texts, *choices)):
            raise UsageError(f"Task {self.task.name!r} takes a text and a list of candidates for each input.")
        return [(" " if self.task.text_separator is None else self.task.text_separator).join(texts), choices]

    def texts_and_pairs(self, columns: Sequence[Sequence[Any]]) -> tuple[list[str], list[str]]:
        rows = [self.input_cells(list(cells)) for cells in zip(*columns, strict=True)]
        return [text for text, _ in rows], [json.dumps(choices, ensure_ascii=False) for _, choices in rows]

    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        """`pair_ids` holds all the candidates in a row, and `pair_lengths` parts them."""
        # A row without candidates is scored on a blank one, and answered with null.
        choices = [candidates_in(pair) or [""] for pair in pairs or []]
        ids = iter(featurizer.token_ids(list(chain.from_iterable(choices))))
        by_row = [list(islice(ids, len(row))) for row in choices]
        rows = super().tokenize(featurizer, texts, None, targets)
        added = (len(featurizer.separator) + max(map(len, row)) for row in by_row)
        return rows | {
            "length": [length + more for length, more in zip(rows["length"], added, strict=True)],
            "pair_ids": [list(chain.from_iterable(row)) for row in by_row],
            "pair_lengths": [list(map(len, row)) for row in by_row],
        }

    def sequences(
        self, featurizer: Featurizer, rows: TokenRows, questions: Sequence[list[int] | None]
    ) -> tuple[list[Joined], list[int]]:
        room, sequences = featurizer.room(self.max_length, True, questions), []
        for text, choices, lengths in zip(rows["text_ids"], rows["pair_ids"], rows["pair_lengths"], strict=True):
            # A long text loses its middle, as the question stands at one end of its passage.
            if len(text) > (kept := room - min(max(lengths), room // 2)) > 1:
                text = text[: kept // 2] + text[kept // 2 - kept :]
            sequences += [
                featurizer.join(question, text, choices[begin:end], self.max_length)
                for begin, end in pairwise(accumulate(lengths, initial=0))
                for question in questions
            ]
        return sequences, list(map(len, rows["pair_lengths"]))

    def join_parts(self, logits: torch.Tensor, parts: list[int]) -> torch.Tensor:
        """(candidates, 1) to (rows, the most candidates), filled up with a logit that no softmax notices."""
        return pad_sequence(list(logits[:, 0].split(parts)), batch_first=True, padding_value=MASKED)

    def new_outputs(self, rows: int) -> np.ndarray:
        return Kind.new_outputs(self, rows)

    def default_question(self) -> str:
        return "Is the second text the right answer to the first?"

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        return F.cross_entropy(logits, targets)

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1)

    def majority(self, references: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(references).argmax())

    def records(self, logits: np.ndarray) -> list[Record]:
        shares = (torch.tensor(row, dtype=torch.float64).softmax(0) for row in logits)
        return [{"index": int(row.argmax()), "score": row.max().item(), "scores": row.tolist()} for row in shares]

    def answers(self, outputs: np.ndarray, pairs: Texts | None) -> list[Record]:
        return [
            {"prediction": choices[record["index"]]} | record | {"scores": record["scores"][: len(choices)]}
            if choices
            else {"prediction": None, "index": None, "score": 0.0, "scores": []}
            for record, choices in zip(self.records(outputs), map(candidates_in, pairs or []), strict=True)
        ]
