"""Scores for a model that trains on all its rows, from other models that were trained without the scored ones."""

import copy
from dataclasses import replace

import numpy as np
from datasets import Dataset
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from ..metrics.outcomes import Outcome, ScoredRows, SentenceOutcome
from ..modeling.base_model import UnifyModel
from .preparation import Preparation
from .training_args import UnifyTrainingArguments


def _rows(dataset: Dataset, marks: np.ndarray) -> Dataset:
    return dataset.select(np.flatnonzero(marks), keep_in_memory=True)


def trial_preparation(prepared: Preparation, fold: int) -> Preparation:
    """The same run, with one fold of the training rows as its only test rows."""
    data, features = {}, {}
    for name, rows in prepared.split("train").items():
        entry = prepared.data[name]
        held = np.zeros(len(rows), dtype=bool) if entry.folds is None else entry.folds == fold
        parts = {"train": ~held, "test": held} if held.any() else {}
        examples = {split: _rows(entry.splits["train"], marks) for split, marks in parts.items()}
        origins = dict.fromkeys(parts, entry.origins["train"])
        data[name] = replace(entry, splits=examples or {"train": entry.splits["train"]}, origins=origins, folds=None)
        features[name] = {split: _rows(rows, marks) for split, marks in parts.items()} or {"train": rows}
    return replace(prepared, data=data, features=features, is_trial=True)


def trial_arguments(args: UnifyTrainingArguments, folder: str) -> UnifyTrainingArguments:
    """The same training, which leaves no trace."""
    trial = copy.copy(args)
    trial.output_dir, trial.report_to, trial.push_to_hub = folder, [], False
    trial.eval_strategy = trial.logging_strategy = IntervalStrategy.NO
    trial.save_strategy, trial.eval_on_start = SaveStrategy.NO, False
    trial.early_stopping_patience = trial.folds = None
    return trial


def fold_outcome(
    model: UnifyModel, prepared: Preparation, name: str, scored: np.ndarray, logits: np.ndarray, rows: ScoredRows
) -> Outcome:
    """`logits` has a row for each of the task's training rows, and `scored` marks those that count."""
    entry, places = prepared.data[name], np.flatnonzero(scored)
    examples, features = _rows(entry.splits["train"], scored), _rows(prepared.features[name]["train"], scored)
    rows = replace(rows, line=lambda example: entry.origins["train"].line(places[example]))
    outcome = SentenceOutcome(model, model.tasks[name], examples, features, logits[scored], rows=rows)
    return prepared.earlier_rows.judged(outcome)
