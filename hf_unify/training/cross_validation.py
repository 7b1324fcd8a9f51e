"""Scores for a model that trains on all its rows, from other models that were trained without the scored ones."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from datasets import Dataset
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from ..data.tokens import column
from ..evaluation.outcomes import Outcome, ScoredRows
from ..modeling.base_model import UnifyModel
from ..tasks.families import outcome_class
from .recipe.probe import Probe
from .setup.preparation import Preparation
from .training_args import UnifyTrainingArguments

logger = logging.getLogger(__name__)


def _rows(dataset: Dataset, marks: np.ndarray) -> Dataset:
    """Of examples or their token rows. `marks` has one for each example."""
    return dataset.select(np.flatnonzero(_by_row(dataset, marks)), keep_in_memory=True)


def _by_row(dataset: Dataset, of_examples: np.ndarray) -> np.ndarray:
    return of_examples[column(dataset, "example").to_numpy()] if "example" in dataset.column_names else of_examples


def trial_preparation(prepared: Preparation, fold: int) -> Preparation:
    """The same run, with one fold of the training rows as its only test rows."""
    data = {}
    for name in prepared.shares:
        entry = prepared.data[name]
        held = np.zeros(0, dtype=bool) if entry.folds is None else entry.folds == fold
        splits, tokens = (
            {"train": _rows(rows, ~held), "test": _rows(rows, held)} if held.any() else {"train": rows}
            for rows in (entry.splits["train"], entry.tokens["train"])
        )
        origins = dict.fromkeys(splits, entry.origins["train"])
        data[name] = replace(entry, splits=splits, tokens=tokens, origins=origins, folds=None)
    return replace(prepared, data=data, is_trial=True)


def trial_arguments(args: UnifyTrainingArguments, folder: str) -> UnifyTrainingArguments:
    """The same training, which leaves no trace."""
    trial = copy.copy(args)
    trial.output_dir, trial.report_to, trial.push_to_hub = folder, [], False
    trial.eval_strategy = trial.logging_strategy = IntervalStrategy.NO
    trial.save_strategy, trial.eval_on_start = SaveStrategy.NO, False
    trial.early_stopping_patience = trial.folds = None
    return trial


def _outcome(
    model: UnifyModel, prepared: Preparation, name: str, places: np.ndarray, logits: np.ndarray, rows: ScoredRows
) -> Outcome:
    """`logits` are those of the task's training examples at `places`, which are in order."""
    entry = prepared.data[name]
    marks = np.isin(np.arange(len(entry.splits["train"])), places)
    examples, tokens = (_rows(split["train"], marks) for split in (entry.splits, entry.tokens))
    rows = replace(rows, line=lambda example: entry.origins["train"].line(places[example]))
    return prepared.earlier_rows.judged(
        outcome_class(entry.task)(model, model.tasks[name], examples, tokens, logits, rows=rows)
    )


def probe_outcomes(model: UnifyModel, prepared: Preparation, probes: dict[str, Probe]) -> dict[str, Outcome]:
    rows = ScoredRows("training rows, by cross-validation of the head before fine-tuning", is_probe=True)
    places = {name: np.flatnonzero(folds >= 0) for name, folds in prepared.folded.items()}
    return {
        name: _outcome(model, prepared, name, own, probes[name].out_of_fold.numpy()[own], rows)
        for name, own in places.items()
    }


def trial_outcomes(
    model: UnifyModel, prepared: Preparation, count: int | None, trial_logits: Callable[[int], dict[str, np.ndarray]]
) -> dict[str, Outcome]:
    """From a trial for each of `count` folds, or without a count, for the first fold alone."""
    numbers = [np.unique(folds[folds >= 0])[: count or 1] for folds in prepared.folded.values()]
    tried = np.unique(np.concatenate(numbers)).tolist()
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for at, fold in enumerate(tried, 1):
        logger.info("Training trial model %d of %d, to score it on the rows that it leaves out.", at, len(tried))
        for name, logits in trial_logits(fold).items():
            token_folds = _by_row(prepared.data[name].tokens["train"], prepared.folded[name])
            parts.setdefault(name, []).append((np.flatnonzero(token_folds == fold), logits))
    how = f"by {count}-fold cross-validation" if count else "held out from a trial of the same run"
    outcomes = {}
    for name, own in parts.items():
        token_places, logits = map(np.concatenate, zip(*own, strict=True))
        places, rows = np.flatnonzero(np.isin(prepared.folded[name], tried)), ScoredRows(f"training rows, {how}")
        outcomes[name] = _outcome(model, prepared, name, places, logits[token_places.argsort()], rows)
    return outcomes
