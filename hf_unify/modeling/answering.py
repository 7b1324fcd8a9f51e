"""Running a model over many rows. Evaluation, `Predictor` and the pipelines all answer through this."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from .base_model import UnifyModel
from .encoder.encoding import Reads, Tokens, encode
from .encoder.precision import autocast, native_precision
from .errors import UsageError
from .familiar import lone_questions
from .inputs import split_inputs
from .kinds.base import Record, Texts, TokenKind, by_example
from .kinds.sentence.base import SentenceKind
from .kinds.sentence.long_texts import text_windows
from .kinds.table import kind_of
from .questions import QuestionsOf, question_texts
from .task import ResolvedTask, Task
from .text.featurizer import Joined, TokenRows, runs_of

logger = logging.getLogger(__name__)

# Tokens in a pass: on a CPU, few enough to stay in its cache.
_CPU_TOKENS, _DEVICE_TOKENS = 2048, 32768
_QUADRATIC_FROM = 512
# Sequences that are built and sorted at a time, which bounds memory whatever the number of rows and labels.
_SEQUENCES_AT_ONCE = 8192
# A text of these many characters, or tokens, counts as one of those sequences.
_SEQUENCE_CHARACTERS, _SEQUENCE_TOKENS = 1000, 256
_KEPT_QUESTION_SETS = 64


def further_sequences(*texts: str) -> int:
    """About how many more sequences than one the texts of a row will take, known before they are tokenized."""
    return sum(map(len, texts)) // _SEQUENCE_CHARACTERS


def rows_in(rows: TokenRows, part: slice) -> TokenRows:
    return {name: column[part] for name, column in rows.items()}


class Answerer:
    """Answers with a model whose weights stay as they are: it keeps encoded questions between calls.

    Rows with a `features` column, from a frozen encoder, are answered without the encoder.
    """

    def __init__(self, model: UnifyModel, precision: str | None = None, batch_size: int | None = None) -> None:
        self.model, self.batch_size = model, batch_size
        self.precision = precision or ("fp32" if model.config.precision == "fp32" else native_precision(model.device))
        self.question_features: dict[Any, torch.Tensor] = {}
        # By task, the rows that were cut short since `warn_of_cuts`.
        self.cut_rows: Counter[str] = Counter()

    @contextmanager
    def running(self) -> Iterator[None]:
        was_training = self.model.training
        if was_training:
            self.model.eval()
        try:
            with torch.no_grad(), autocast(self.model.device, self.precision):
                yield
        finally:
            if was_training:
                self.model.train()

    def require_trained(self, task: Task) -> None:
        if not self.model.is_trained(task):
            raise UsageError(f"The head for task {task.name!r} has not been trained, so its answers would be noise.")

    def _passes(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """Indices of sequences of like length, longest first."""
        budget = _CPU_TOKENS if self.model.device.type == "cpu" else _DEVICE_TOKENS
        chosen: list[int] = []
        most = 0
        for index in np.argsort(-np.asarray(lengths), kind="stable").tolist():
            if chosen and len(chosen) >= most:
                yield chosen
                chosen = []
            if not chosen:
                # What is allocated has the length of the longest, and for attention its square.
                longest = max(1, lengths[index])
                most = min(budget // (longest * max(1, longest // _QUADRATIC_FROM)), self.batch_size or budget)
            chosen.append(index)
        if chosen:
            yield chosen

    def _encoded(self, sequences: list[Joined], reads: Reads) -> Iterator[tuple[list[int], torch.Tensor, Tokens]]:
        for chosen in self._passes([len(ids) for ids, _ in sequences]):
            tokens = self.model.featurizer.pad([sequences[index] for index in chosen]).to(self.model.device)
            yield chosen, encode(self.model.encoder, tokens, reads), tokens

    def _features_of(self, sequences: list[Joined], reads: Reads) -> list[torch.Tensor]:
        found: list[Any] = [None] * len(sequences)
        with self.running():
            for chosen, features, _ in self._encoded(sequences, reads):
                for index, feature in zip(chosen, features, strict=True):
                    found[index] = feature[: len(sequences[index][0])] if reads == "tokens" else feature
        return found

    def features(self, task: Task, rows: TokenRows) -> list[torch.Tensor]:
        """What the head reads of each row: (sequences, ...) for a sentence task, (length, width) for a window."""
        reads = self.model.head_of(task).reads
        sequences, parts = self.model.sequences(task, rows)
        found, questions = self._features_of(sequences, reads), len(self.model.prefixes(task))
        sizes = questions if parts is None else [count * questions for count in parts]
        return found if reads == "tokens" else list(torch.stack(found).split(sizes))

    def question_inputs(self, task: Task, phrasing: int = 0) -> dict[str, Any]:
        """What the head needs beside the text: in the shared layout, the encoded questions."""
        kind = kind_of(task)
        return {} if kind.reads_tokens else self._question_inputs([task], kind.takes_pairs, phrasing)[0]

    def _question_inputs(self, tasks: Sequence[Task], reads_pairs: bool, phrasing: int = 0) -> list[dict[str, Any]]:
        if not self.model.shares_text:
            return [{} for _ in tasks]
        model = self.model
        # In the same pass, since a new question will be compared with these.
        known = lone_questions(next(filter(None, map(model.compared_tasks, tasks)), []))
        return [
            {
                "question_features": features,
                "reads_pairs": reads_pairs,
                "familiar": model.familiar(task, reads_pairs, lambda one: self._encoded_questions([one])[0]),
            }
            for task, features in zip(tasks, self._encoded_questions([*tasks, *known], phrasing), strict=False)
        ]

    def _encoded_questions(self, tasks: Sequence[Task], phrasing: int = 0) -> list[torch.Tensor]:
        kept, keys = self.question_features, [question_texts(task, phrasing) for task in tasks]
        if new := {key: task for key, task in zip(keys, tasks, strict=True) if key not in kept}:
            with self.running():
                encoded = self.model.encode_questions(QuestionsOf("together", tasks=list(new.values())), phrasing)
            kept.update(zip(new, encoded.split([len(key) for key in new]), strict=True))
        questions = [kept[key] for key in keys]
        for key in list(kept)[:-_KEPT_QUESTION_SETS]:
            del kept[key]
        return questions

    def _sentence_features(
        self, tasks: Sequence[Task], rows: TokenRows, reads: Reads
    ) -> list[tuple[torch.Tensor, list[int] | None]]:
        """For each task, (sequences, ...) and the rows' parts. The sequences of all the tasks are batched together."""
        by_task, parts = zip(*(self.model.sequences(task, rows) for task in tasks), strict=True)
        if "features" in rows:
            return [(torch.cat(rows["features"]).to(self.model.device), own) for own in parts]
        found = torch.stack(self._features_of(list(chain.from_iterable(by_task)), reads))
        return list(zip(found.split([len(sequences) for sequences in by_task]), parts, strict=True))

    def sentence_logits(self, tasks: Sequence[Task], rows: TokenRows) -> list[np.ndarray]:
        """Each task's logits, by row. Sequences that several tasks have in common are encoded once."""
        model, lengths, is_pair = self.model, np.array(rows["length"], dtype=int), "pair_ids" in rows
        text_lengths = lengths - model.featurizer.special_count(1 + is_pair)
        sharing: dict[Any, list[int]] = {}
        for at, task in enumerate(tasks):
            self.require_trained(task)
            max_length, prefixes = kind_of(task).max_length, model.prefixes(task)
            long_rows = int((text_lengths > model.featurizer.room(max_length, is_pair, prefixes)).sum())
            self.cut_rows[task.name] += long_rows * (task.long_texts != "windows")
            reading = (max_length, task.long_texts) if long_rows else ()
            sharing.setdefault(reading if prefixes == [None] else at, []).append(at)
        leaders = [tasks[group[0]] for group in sharing.values()]
        reads: Reads = "first" if all(model.head_of(task).reads == "first" for task in tasks) else "summary"
        questions = self._question_inputs(tasks, is_pair)
        outputs = [kind_of(task).new_outputs(len(lengths)) for task in tasks]

        budget = max(1, _SEQUENCES_AT_ONCE // sum(len(model.prefixes(leader)) for leader in leaders))
        for part in runs_of(lengths // _SEQUENCE_TOKENS, budget):
            by_group = self._sentence_features(leaders, rows_in(rows, part), reads)
            with self.running():
                for group, (features, parts) in zip(sharing.values(), by_group, strict=True):
                    for at in group:
                        logits = self._finite(model.score(tasks[at], features, **questions[at]))
                        joined = logits if parts is None else kind_of(tasks[at]).join_parts(logits, parts)
                        for row, found in enumerate(joined.numpy(), part.start):
                            outputs[at][row] = found
        return outputs

    def _finite(self, logits: torch.Tensor) -> torch.Tensor:
        """In fp32, on the CPU."""
        if not (logits := logits.float().cpu()).isfinite().all():
            raise UsageError(
                f"The model's outputs are not finite in {self.precision}. Its weights are damaged, or need fp32."
            )
        return logits

    def warn_of_cuts(self) -> None:
        for name, count in (+self.cut_rows).items():
            logger.warning(
                "Task %r read only part of %s rows, which are longer than its max_seq_length.", name, f"{count:,}"
            )
        self.cut_rows.clear()

    def _window_logits(self, task: Task, windows: TokenRows) -> Iterator[tuple[list[int], torch.Tensor]]:
        if "features" not in windows:
            for chosen, hidden, tokens in self._encoded(self.model.sequences(task, windows)[0], "tokens"):
                yield chosen, self.model.score(task, hidden, tokens.attention_mask)
            return
        for chosen in self._passes(windows["length"]):
            hidden, mask = pad_features([windows["features"][index] for index in chosen])
            yield chosen, self.model.score(task, hidden.to(self.model.device), mask.to(self.model.device))

    def outputs(self, task: Task, rows: TokenRows, top_k: int = 1) -> np.ndarray:
        """For each row, a sentence task's logits, or what the kind keeps of a window's."""
        kind = kind_of(task)
        if not isinstance(kind, TokenKind):
            return self.sentence_logits([task], rows)[0]
        self.require_trained(task)
        outputs = kind.new_outputs(len(rows["length"]))
        with self.running():
            for chosen, logits in self._window_logits(task, rows):
                windows = {name: [column[index] for index in chosen] for name, column in rows.items()}
                found = kind.window_outputs(self._finite(logits), windows, self.model.featurizer, top_k)
                for index, output in zip(chosen, found, strict=True):
                    outputs[index] = output
        return outputs

    def records(
        self, tasks: Sequence[Task], texts: Texts, pairs: Texts | None, top_k: int = 1
    ) -> dict[str, list[Record]]:
        """Each task's record for each text or pair."""
        if top_k < 1:
            raise UsageError(f"top_k must be 1 or more, but is {top_k}.")
        found: dict[str, list[Record]] = {task.name: [] for task in tasks}
        featurizer, kinds = self.model.featurizer, [kind_of(task) for task in tasks]
        sharing = [kind for kind in kinds if isinstance(kind, SentenceKind)]
        sizes = [further_sequences(*row) for row in zip(texts, *([pairs] if pairs else []), strict=True)]
        for part in runs_of(sizes, _SEQUENCES_AT_ONCE):
            inputs = texts[part], None if pairs is None else pairs[part]
            if sharing:
                rows = max(sharing, key=lambda kind: kind.kept_tokens or math.inf).tokenize(featurizer, *inputs)
                for one, logits in zip(sharing, self.sentence_logits([one.task for one in sharing], rows), strict=True):
                    found[one.task.name] += one.answers(logits, inputs[1])
            for kind in (kind for kind in kinds if isinstance(kind, TokenKind)):
                rows = kind.tokenize(featurizer, *inputs)
                outputs = by_example(self.outputs(kind.task, rows, top_k), rows["example"])
                found[kind.task.name] += kind.records(outputs, *inputs, top_k)
        return found

    def predict(self, task: Task, inputs: Iterable[Any], top_k: int = 1) -> list[Record]:
        """The records for what a Python caller passes, with a warning if any text was cut."""
        records = self.records([task], *split_inputs(task, inputs), top_k)[task.name]
        self.warn_of_cuts()
        return records

    def token_features(self, sequences: list[Joined]) -> list[torch.Tensor]:
        """Each sequence's (length, width)."""
        return [self._finite(features).clone() for features in self._features_of(sequences, "tokens")]

    def embed(self, task: ResolvedTask, texts: Texts, prefix: str) -> np.ndarray:
        """(rows, width), pooled as the model pools. A text of several windows gets their mean."""
        featurizer, is_mean = self.model.featurizer, self.model.config.pooling == "mean"
        room, lead = (
            featurizer.room(task.max_seq_length, False, [None]),
            len(featurizer.token_ids([prefix.rstrip()])[0]),
        )
        vectors = np.empty((len(texts), self.model.encoder.config.hidden_size), dtype=np.float32)
        for part in runs_of(list(map(further_sequences, texts)), _SEQUENCES_AT_ONCE):
            by_text = [
                [ids] if task.long_texts == "start" else text_windows([ids], room, lead, task.long_texts == "end")[0]
                for ids in featurizer.token_ids([prefix + text for text in texts[part]])
            ]
            sequences = [featurizer.join(None, ids, None, task.max_seq_length) for ids in chain.from_iterable(by_text)]
            found = self._finite(torch.stack(self._features_of(sequences, "summary" if is_mean else "first")))
            by_window = (found[:, 1] if is_mean else found).split(list(map(len, by_text)))
            vectors[part] = torch.stack([windows.mean(0) for windows in by_window]).numpy()
        return vectors


def pad_features(features: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Windows' (length, width) features as (windows, length, width), and its mask."""
    hidden = pad_sequence(features, batch_first=True).float()
    return hidden, (torch.arange(hidden.shape[1]) < torch.tensor([len(window) for window in features])[:, None]).long()
