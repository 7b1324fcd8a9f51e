"""Training contenders. Each gives its seconds a row, for every epoch after the first, which warms it up."""

import time
from dataclasses import replace
from typing import Any

import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from hf_unify import Source, UnifyTrainer, UnifyTrainingArguments
from hf_unify.training.batching.sampler import TaskBatchSampler

from .workloads import Workload

TIMED_EPOCHS = 3


class Stopwatch(TrainerCallback):
    def __init__(self, rows: int) -> None:
        self.rows, self.started = rows, 0.0
        self.laps: list[float] = []

    def on_epoch_begin(self, *args: Any, **kwargs: Any) -> None:
        self.started = time.perf_counter()

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        self.laps.append((time.perf_counter() - self.started) / self.rows)


def _common(work: Workload, folder: str) -> dict[str, Any]:
    return {
        "output_dir": folder,
        "per_device_train_batch_size": work.batch_size,
        "num_train_epochs": 1 + TIMED_EPOCHS,
        "save_strategy": "no",
        "disable_tqdm": True,
    }


def ours(work: Workload, folder: str, **options: Any) -> list[float]:
    rows = work.rows
    if work.task.kind == "span":
        rows = [
            row
            | {
                "target": {
                    "text": [a["text"] for a in row["target"]],
                    "answer_start": [a["start"] for a in row["target"]],
                }
            }
            for row in rows
        ]
    columns = [name for name in ("text", "text_pair") if name in rows[0]]
    task = replace(
        work.task, text_columns=columns, label_column="target", id_column=None, max_seq_length=work.max_length
    )
    source, watch = Source(Dataset.from_list(rows), validation_fraction=0), Stopwatch(len(rows))
    args = UnifyTrainingArguments(recipe="plain", **_common(work, folder), **options)
    UnifyTrainer(work.encoder, args, [(task, source)], callbacks=[watch]).train()
    return watch.laps[1:]


class _SameBatches(Trainer):
    """Takes the batches that hf_unify would make."""

    def get_train_dataloader(self) -> Any:
        sizes, name = {self.task_name: len(self.train_dataset)}, self.task_name
        sampler = TaskBatchSampler(sizes, {name: 1.0}, self.args.per_device_train_batch_size, self.args.seed)
        trainer = self

        class Batches:
            def __len__(self) -> int:
                return len(sampler)

            def __iter__(self) -> Any:
                sampler.epoch = trainer.state.global_step // len(sampler)
                return (plan.rows for [plan] in sampler)

        return DataLoader(self.train_dataset, batch_sampler=Batches(), collate_fn=self.data_collator)


def _stock_features(work: Workload, tokenizer: Any, padding: str | bool) -> dict[str, Any]:
    encoded = tokenizer(*work.texts(), truncation=True, max_length=work.max_length, padding=padding)
    if work.task.kind != "span":
        return dict(encoded) | {"labels": [row["target"] for row in work.rows]}
    ends = [[(a["start"], a["start"] + len(a["text"]) - 1) for a in row["target"][:1]] for row in work.rows]
    return dict(encoded) | {
        name: [(encoded.char_to_token(row, found[0][side], 1) or 0) if found else 0 for row, found in enumerate(ends)]
        for side, name in enumerate(("start_positions", "end_positions"))
    }


def stock(work: Workload, folder: str, batches: str = "sorted", **options: Any) -> list[float]:
    """`batches` is `padded` to the full length, the `same` as ours, or `sorted`. AdamW is fused by default."""
    tokenizer, watch = AutoTokenizer.from_pretrained(work.encoder), Stopwatch(len(work.rows))
    if work.task.kind == "span":
        model = AutoModelForQuestionAnswering.from_pretrained(work.encoder)
    else:
        new_head = {"num_labels": len(work.task.labels or []), "ignore_mismatched_sizes": True}
        model = AutoModelForSequenceClassification.from_pretrained(work.encoder, **new_head)
    strategy = "group_by_length" if batches == "sorted" else "random"
    trainer = (_SameBatches if batches == "same" else Trainer)(
        model,
        TrainingArguments(**_common(work, folder), train_sampling_strategy=strategy, **options),
        DataCollatorWithPadding(tokenizer),
        Dataset.from_dict(_stock_features(work, tokenizer, "max_length" if batches == "padded" else False)),
        callbacks=[watch],
    )
    trainer.task_name = work.task.name
    if batches == "sorted":
        # A short epoch would be sorted in stretches of a quarter of its length, not of 50 batches.
        sampler = trainer._get_train_sampler()
        trainer._get_train_sampler = lambda _=None: sorted(range(len(work.rows)), key=lambda row: -sampler.lengths[row])
    trainer.train()
    return watch.laps[1:]


def stock_five_passes(work: Workload, folder: str, **options: Any) -> list[float]:
    """The paper's question head from stock parts: a pair for each label, with as many to a step as ours."""
    labels = work.task.labels or []
    rows = [
        {
            "text": work.task.phrasings[0].format(label=label),
            "text_pair": row["text"],
            "target": int(row["target"] == at),
        }
        for row in work.rows
        for at, label in enumerate(labels)
    ]
    pairs = replace(
        work, rows=rows, batch_size=work.batch_size * len(labels), task=replace(work.task, labels=["0", "1"])
    )
    return [lap * len(labels) for lap in stock(pairs, folder, **options)]


def cross_encoder(work: Workload, folder: str, **options: Any) -> list[float]:
    from sentence_transformers.cross_encoder import CrossEncoder, CrossEncoderTrainer, CrossEncoderTrainingArguments

    watch = Stopwatch(len(work.rows))
    rows = Dataset.from_list(work.rows).rename_column("target", "label")
    args = CrossEncoderTrainingArguments(**_common(work, folder), **options)
    CrossEncoderTrainer(CrossEncoder(work.encoder, max_length=work.max_length), args, rows, callbacks=[watch]).train()
    return watch.laps[1:]
