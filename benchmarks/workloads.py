"""The real text that every contender gets."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from hf_unify import Source, Task
from hf_unify.tasks.prepare import prepare_tasks

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"
QUESTION = "Does it have the sentiment score of #{label}?"
# Trainer's group_by_length sorts this many batches at a time.
SORTED_TOGETHER = 50


@dataclass
class Workload:
    """`rows` have `text`, perhaps `text_pair`, and `target`. An epoch is one pass over them."""

    encoder: str
    batch_size: int
    task: Task
    rows: list[dict[str, Any]]
    max_length: int = 128

    def texts(self) -> list[list[str]]:
        return [[row[name] for row in self.rows] for name in ("text", "text_pair") if name in self.rows[0]]

    def lengths(self) -> list[int]:
        tokenizer = AutoTokenizer.from_pretrained(self.encoder)
        return [len(ids) for ids in tokenizer(*self.texts(), truncation=True, max_length=self.max_length)["input_ids"]]

    def cut_to(self, batches: int) -> Workload:
        """A few batches that sort as tightly as a long run's would, so that a short run is fair to peers that sort."""
        pool = replace(self, rows=random.Random(0).sample(self.rows, SORTED_TOGETHER * self.batch_size))
        ranked = [row for _, row in sorted(zip(pool.lengths(), pool.rows, strict=True), key=lambda pair: pair[0])]
        starts = [int((at + 0.5) * SORTED_TOGETHER / batches) * self.batch_size for at in range(batches)]
        rows = [row for start in starts for row in ranked[start : start + self.batch_size]]
        random.Random(1).shuffle(rows)
        return replace(self, rows=rows)


def _read(task: Task, path: Path) -> tuple[Task, list[dict[str, Any]]]:
    [data] = prepare_tasks([(task, Source(path, validation_fraction=0))], seed=0)
    return data.task, data.splits["train"].remove_columns("id").to_list()


def quora(data_dir: Path, encoder: str, batch_size: int) -> Workload:
    task = Task("paraphrase", "classification", ["sentence1", "sentence2"], "is_duplicate")
    return Workload(encoder, batch_size, *_read(task, data_dir / "cs224n/quora-dev.csv"))


def sst(data_dir: Path, encoder: str, batch_size: int) -> Workload:
    task = Task("sentiment", "classification", ["sentence"], "sentiment", question=QUESTION)
    return Workload(encoder, batch_size, *_read(task, data_dir / "cs224n/ids-sst-train.csv"))


def squad(data_dir: Path, encoder: str, batch_size: int) -> Workload:
    """Questions that fit one window, so that a row is a window for every contender."""
    work = Workload(encoder, batch_size, *_read(Task("squad", "span"), data_dir / "squad2/by_article/train.json"), 384)
    work = replace(work, rows=random.Random(0).sample(work.rows, 2000))
    return replace(work, rows=[row for row, length in zip(work.rows, work.lengths(), strict=True) if length < 384])


def banking(data_dir: Path, encoder: str) -> Workload:
    task = Task("intent", "classification", ["text"], "category", question="Is it about {label}?")
    task, rows = _read(task, data_dir / "banking77/test.csv")
    return Workload(encoder, 32, task, random.Random(0).sample(rows, len(rows)))
