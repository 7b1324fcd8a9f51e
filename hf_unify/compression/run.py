"""One whole compression: read, ask the teacher, train the student, compare the two, and save."""

import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..data.source import Source
from ..data.tokens import row_runs, tokenize
from ..evaluation.outcomes import Outcome, ScoredRows, model_outputs
from ..evaluation.training_rows import TrainingRows
from ..fast.process import keep_freed_memory, use_all_cores
from ..inference.predictor import Predictor
from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError, listing
from ..modeling.kinds.table import kind_of
from ..modeling.loading import read_config
from ..tasks.families import outcome_class
from ..training.setup.encoder_choice import sample_words
from ..training.trainer import UnifyTrainer
from ..training.training_args import UnifyTrainingArguments
from .comparison import Comparison, kept_of, speed_up
from .distillation import distil
from .files import Files, Tasks
from .lessons import TAUGHT_SPANS, lesson_class
from .student import build_student, choose_student
from .thresholds import fitted_task
from .transfer_set import as_examples, rows_of, table_of, transfer_sets

logger = logging.getLogger(__name__)


@dataclass
class Settings:
    """docs/compress.md describes each field. None stands for a value that follows from the teacher and the texts."""

    student: str | None = None
    layers: int | None = None
    variants: int | None = None
    num_train_epochs: float | None = None
    learning_rate: float | None = None
    per_device_train_batch_size: int | None = None
    seed: int = 42
    trust_remote_code: bool = False

    def arguments(self, output_dir: str) -> UnifyTrainingArguments:
        own = {key: value for key, value in vars(self).items() if key not in ("student", "layers", "variants")}
        # A student has far more to learn than a head, so all its layers train to the end.
        fixed: dict[str, Any] = {"eval_strategy": "no", "save_strategy": "no", "progressive_freezing": False}
        return UnifyTrainingArguments(output_dir=output_dir, **fixed | own)


def _outcomes(answerer: Answerer, tables: dict[str, pa.Table], top_k: int = 1) -> dict[str, Outcome]:
    """Sentence tasks with the same rows share a pass. `top_k` is for spans."""
    model, examples = answerer.model, {name: as_examples(table) for name, table in tables.items()}
    tasks = {name: model.tasks[name] for name in tables}
    tokens = {name: tokenize(examples[name], task, model.featurizer, Source()) for name, task in tasks.items()}
    outputs: dict[str, np.ndarray] = {}
    for name, own in tokens.items():
        if kind_of(tasks[name]).reads_tokens:
            outputs[name] = model_outputs(answerer, tasks[name], own, top_k=top_k)
        elif name not in outputs:
            sharing = [task for task in tasks.values() if tokens[task.name]._fingerprint == own._fingerprint]
            parts = [answerer.sentence_logits(sharing, rows) for _, rows in row_runs(own, range(len(own)))]
            outputs |= {task.name: np.concatenate([part[at] for part in parts]) for at, task in enumerate(sharing)}
    rows = ScoredRows("held-out rows")
    return {
        name: outcome_class(task)(model, task, examples[name], tokens[name], outputs[name], top_k, rows)
        for name, task in tasks.items()
    }


def _trained_tasks(teacher: Predictor, files: Files) -> Tasks:
    """With the columns to read."""
    names = list(teacher.model.trained_tasks)
    if not names:
        raise UsageError("The model has no trained head, so there is nothing to learn from it. Train it first.")
    if files.columns and len(names) > 1:
        raise UsageError(f"{listing(files.columns)} is for a model with one task. Give the columns the tasks' names.")
    return {name: teacher.task_with(name, **files.columns) for name in names}


def _megabytes(model: UnifyModel) -> float:
    return float(4 * model.num_parameters() / 1e6)


def _save(trainer: UnifyTrainer, outcomes: dict[str, Outcome], folder: Path) -> None:
    """With the scores on its card."""
    evaluator = trainer.evaluator
    evaluator.final_outcomes = {name: outcome for name, outcome in outcomes.items() if outcome.labelled}
    evaluator.final_metrics = evaluator.score(evaluator.final_outcomes, "eval", time())
    evaluator.training_rows.remember(None)
    trainer.save_model(str(folder), _internal_call=True)


def compress(model: str, folder: Path, files: Files, settings: Settings) -> Comparison:
    """Fills the empty `folder` with a student of `model`, a folder or a Hub id."""
    with TemporaryDirectory(prefix="hf_unify_compress_") as scratch:
        return _compress(model, folder, files, settings, settings.arguments(scratch))


def _compress(model: str, folder: Path, files: Files, settings: Settings, args: UnifyTrainingArguments) -> Comparison:
    if args.world_size > 1:
        raise UsageError("compress runs in one process. Start it without a launcher.")
    use_all_cores()
    keep_freed_memory()
    taught = TrainingRows.of_checkpoint(model, read_config(model, args.hub_options))
    teacher = Predictor.from_pretrained(model, args.device, **args.hub_options)
    tasks = _trained_tasks(teacher, files)
    lessons = {name: lesson_class(task) for name, task in tasks.items()}
    sets = transfer_sets(tasks, files, taught, settings.variants, args.seed)

    tables = {name: table_of(rows.training) for name, rows in sets.items()}
    samples = {name: sample_words(as_examples(table)) for name, table in tables.items()}
    source = settings.student or choose_student(teacher.model, samples, args)
    student = build_student(teacher.model, None if source == model else source, settings.layers, samples, args)
    student_name = f"{student.encoder.config.num_hidden_layers} layers of {source or 'the teacher'}"
    logger.info("The student is %s.", student_name)
    if _megabytes(student) >= _megabytes(teacher.model):
        logger.warning("The student is no smaller than the teacher. Name another --student, or fewer --layers.")

    logger.info(
        "Asking the teacher about %s.", ", ".join(f"{len(rows):,} rows of {name}" for name, rows in tables.items())
    )
    answers = _outcomes(teacher.answerer, tables, TAUGHT_SPANS)
    trainer = distil(student, {name: lesson(answers[name]) for name, lesson in lessons.items()}, sets, taught, args)

    answerer, held_out = Predictor(student).answerer, {name: rows.held_out for name, rows in sets.items()}
    outcomes, theirs, kept = _outcomes(answerer, held_out), _outcomes(teacher.answerer, held_out), {}
    for name, rows in sets.items():
        student.set_task(fitted_task(outcomes[name], theirs[name]))
        outcomes[name] = outcomes[name].with_task(student.tasks[name])
        kept[name] = kept_of(outcomes[name], taught.judged(theirs[name], leaves_out=False), rows.is_made_up)
    _save(trainer, outcomes, folder)
    timed = {name: rows_of(rows.held_out) + rows.training for name, rows in sets.items()}
    place = f"{torch.get_num_threads()} CPU thread(s)" if args.device.type == "cpu" else str(args.device)
    sizes = _megabytes(teacher.model), _megabytes(student)
    return Comparison(student_name, kept, sizes, speed_up(answerer, teacher.answerer, timed), place)
