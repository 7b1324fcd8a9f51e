"""Training the student with `UnifyTrainer`, on the teacher's outputs and on any labels."""

import logging
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ..data.prepared import PreparedTask
from ..data.source import Source
from ..data.tokens import column, read_rows, tokenize
from ..evaluation.training_rows import TrainingRows
from ..modeling.base_model import UnifyModel
from ..modeling.encoder.precision import to_device
from ..modeling.kinds.sentence.base import SentenceKind
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from ..training.batching.sampler import task_shares
from ..training.setup.model_setup import model_to_train
from ..training.setup.preparation import Preparation
from ..training.setup.warm_start import Checkpoint
from ..training.trainer import UnifyTrainer
from ..training.training_args import UnifyTrainingArguments
from .lessons import Lesson
from .transfer_set import TransferSet, as_examples, table_of

logger = logging.getLogger(__name__)

# Few rows get more epochs, so that a run has about these many steps.
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 600, 2, 10
# Of a labelled row's own loss, beside 1 for the teacher's.
_LABEL_WEIGHT = 0.5


@dataclass
class Targets:
    """For each of a task's token rows: the teacher's soft target, and the hard one, which may be a true label."""

    lesson: Lesson
    soft: list[torch.Tensor]
    hard: list[Any]
    is_labelled: np.ndarray

    def loss(self, student: UnifyModel, task: Task, logits: torch.Tensor, rows: list[int]) -> torch.Tensor:
        soft = pad_sequence([self.soft[row] for row in rows], batch_first=True)
        loss = self.lesson.loss(logits.float(), to_device(soft, logits.device))
        if len(labelled := np.flatnonzero(self.is_labelled[rows])):
            kind = kind_of(task)
            labels = torch.tensor(kind.references([self.hard[row] for row in rows])[labelled], dtype=kind.target_dtype)
            own = type(student).loss(student, task, logits[labelled.tolist()], to_device(labels, logits.device))
            # A regression's own loss is in the unit of its scores, and would drown the teacher's.
            low, high = task.ends
            unit = max(1.0, (high - low) / 5) ** (2 if task.loss == "mse" else 1)
            loss = loss + _LABEL_WEIGHT * own / unit * len(labelled) / len(rows)
        return loss


def _prepared(student: UnifyModel, lesson: Lesson, rows: TransferSet) -> tuple[PreparedTask, Targets]:
    task, source = student.tasks[lesson.task.name], Source()
    examples = as_examples(table_of(rows.training, lesson.training_answers()))
    tokens = tokenize(examples, task, student.featurizer, source)
    token_rows, kind = read_rows(tokens, slice(None)), kind_of(task)
    soft = list(lesson.soft_targets(token_rows, student.featurizer))
    hard, is_labelled = token_rows["target"], np.zeros(len(tokens), dtype=bool)
    if len(rows.labelled):
        labelled = tokenize(as_examples(rows.labelled), task, student.featurizer, source)
        labels = column(labelled, "target").to_pylist()
        usable = np.arange(len(labels))
        if isinstance(kind, SentenceKind):
            usable = usable[kind.trained_rows(kind.references(labels))]
        elif "lost" in labelled.column_names:
            usable = usable[~column(labelled, "lost").to_numpy()]
        is_labelled[usable] = True
        hard = [labels[row] if is_labelled[row] else target for row, target in enumerate(hard)]
    # Soft targets differ in shape, so a batch carries only their numbers.
    tokens = tokens.add_column("soft_target", np.arange(len(tokens)))
    data = PreparedTask(task, source, [], splits={"train": examples}, tokens={"train": tokens})
    return data, Targets(lesson, soft, hard, is_labelled)


def _choose_schedule(args: UnifyTrainingArguments, student: UnifyModel, rows: int) -> None:
    """Soft targets bear a higher rate than labels do."""
    width = student.encoder.config.hidden_size
    args.learning_rate = args.learning_rate or (2e-4 if width <= 512 else 1e-4 if width <= 768 else 3e-5)
    epochs = ceil(_STEPS * args.train_batch_size / rows)
    args.num_train_epochs = args.num_train_epochs or min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, epochs))
    args.left_open -= {"learning_rate", "num_train_epochs"}


def distil(
    student: UnifyModel,
    lessons: dict[str, Lesson],
    sets: dict[str, TransferSet],
    taught: TrainingRows,
    args: UnifyTrainingArguments,
) -> UnifyTrainer:
    """Trains `student` in place. It counts as trained on `taught`, the teacher's rows, too."""
    data, targets = {}, {}
    for name, lesson in lessons.items():
        data[name], targets[name] = _prepared(student, lesson, sets[name])
    sizes = {name: len(one.tokens["train"]) for name, one in data.items()}
    for name, share in task_shares(sizes, args.mixing, args.mixing_temperature).items():
        data[name].share = share
    _choose_schedule(args, student, len({row for rows in sets.values() for row in rows.training}))
    start, tokenizer = Checkpoint(student.config.to_dict()), student.tokenizer
    prepared = Preparation("the student", start, taught, type(student), {}, tokenizer, data, {})
    model_to_train(args, prepared, student)
    # As in a trial, the trainer is to leave the scores, the thresholds and the files to its caller.
    trainer = UnifyTrainer(student, args, replace(prepared, is_trial=True))
    logger.info("Training the student: %g epochs, learning rate %g.", args.num_train_epochs, args.learning_rate)

    def loss(task: Task, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return targets[task.name].loss(student, task, logits, labels.tolist())

    # This hides the model's own `loss` for the run. With `compute_loss_func`, that would still read the row numbers.
    student.__dict__["loss"] = loss
    try:
        trainer.train()
    finally:
        del student.__dict__["loss"]
    return trainer
