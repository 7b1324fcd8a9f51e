"""From a run's training files to the rows whose labels are in doubt."""

import logging
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from tqdm.auto import tqdm

from ..data.prepared import PreparedTask
from ..data.splitting import FOLDS, SplitRules, split_file
from ..data.tally import LINES_A_FILE
from ..data.tokens import column
from ..evaluation.training_rows import example_hashes
from ..fast.process import keep_freed_memory, use_all_cores
from ..inference.predictor import Predictor
from ..modeling.errors import UsageError, listing
from ..modeling.kinds.table import kind_of
from ..modeling.loading import load_encoder
from ..modeling.models import MultiHeadModel, load_model
from ..modeling.text.featurizer import runs_of
from ..training.run import Run
from ..training.setup.preparation import Preparation
from ..training.training_args import UnifyTrainingArguments
from .fold_models import FoldModels
from .judges import Doubt, judge_class
from .units import UnitReader

logger = logging.getLogger(__name__)

COLUMNS = ("task", "file", "line", "id", "label", "likelier_label", "score", "text", "text_pair")

_MOST_LABELS, _FEWEST_ROWS = 1000, 10
# The models learn from no more units than these, and no more units times labels. The others are only judged.
_MOST_UNITS, _MOST_LOGITS = 60_000, 16_000_000
# A probe that leaves more than this part of the errors of a blind answer knows too little to judge by.
_WEAK = 0.75


def audit(run: Run) -> list[dict[str, Any]]:
    """A record of `COLUMNS` for each suspect, with the likeliest to be wrong first."""
    args, fold_count = copy(run.args), run.args.folds or FOLDS
    # Rows that training would hold out of the file are audited too.
    args.folds, pairs = None, [(task, replace(source, validation_fraction=0)) for task, source in run.tasks]
    prepared = replace(run, args=args, tasks=pairs, stages={}).prepare()
    folds, skipped = {}, []
    for name, data in prepared.data.items():
        if (reason := _reason_to_skip(data)) is None:
            folds[name] = _folds(data, fold_count, args.rows_seed)
            if not np.ptp(folds[name]):
                reason = "its rows all have the same text or group, so none can be judged by others"
                del folds[name]
        if reason:
            skipped.append(f"Task {name!r} is skipped: {reason}.")
    if not folds:
        raise UsageError(f"There is nothing to audit. {' '.join(skipped)}")
    for message in skipped:
        logger.warning(message)

    reader = _reader(args, prepared, list(folds))
    found: list[tuple[Doubt, dict[str, Any]]] = []
    for name, own in folds.items():
        _warn_if_trained_on(prepared, name)
        doubts = _doubts(reader, prepared.data[name], own, args)
        found += zip(doubts, _records(prepared.data[name], doubts), strict=True)
    return [record for _, record in sorted(found, key=lambda pair: -pair[0].log_odds)]


def _reason_to_skip(data: PreparedTask) -> str | None:
    kind = kind_of(data.task)
    if "train" not in data.splits:
        return "it has no training rows. To audit another file, give it as train_file"
    if judge_class(kind) is None:
        return f"a {data.task.kind} task's answers take a fine-tuned encoder to find, and the audit trains none"
    if len(kind.labels) > _MOST_LABELS:
        return f"it has {len(kind.labels):,} labels, and the limit is {_MOST_LABELS:,}"
    if len(data.splits["train"]) < _FEWEST_ROWS:
        return f"it has fewer than {_FEWEST_ROWS} labelled rows"
    return None


def _folds(data: PreparedTask, count: int, seed: int) -> np.ndarray:
    """As training would make them: stratified, and with equal texts and each group in one fold."""
    file = copy(data.origins["train"].file)
    file.source = replace(file.source, validation_fraction=None)
    folds = split_file({data.task.name: file}, SplitRules(seed, folds=count), 0).folds
    assert folds is not None
    return folds[data.origins["train"].used]


def _reader(args: UnifyTrainingArguments, prepared: Preparation, names: list[str]) -> UnitReader:
    use_all_cores(args.num_threads)
    keep_freed_memory()
    name, hub = prepared.start_name, args.hub_options
    encoder = load_model(name, **hub).encoder if prepared.start.is_ours else load_encoder(name, hub)
    reading = {key: prepared.options[key] for key in ("text_prefix", "keeps_added_tokens")}
    tasks = [prepared.data[name].task for name in names]
    model = MultiHeadModel.from_encoder(encoder, tasks, prepared.tokenizer, pooling="mean", **reading)
    return UnitReader(Predictor(model.float().to(args.device), args.precision).answerer)


def _warn_if_trained_on(prepared: Preparation, name: str) -> None:
    earlier = prepared.earlier_rows
    seen = len(earlier.hashes) and np.isin(example_hashes(prepared.data[name].splits["train"]), earlier.hashes).sum()
    if seen or not earlier.is_complete:
        logger.warning(
            "%s: %s %s, and so hides wrong labels that it has learnt. Set model_name_or_path to the plain encoder.",
            *(name, prepared.start_name),
            f"was trained on {seen:,} of these rows" if seen else "may have been trained on these rows",
        )


def _runs(sizes: np.ndarray, folds: np.ndarray, budget: int, seed: int) -> list[np.ndarray]:
    """The examples in random runs whose `sizes` add up to about `budget`. The first run has some of several folds."""
    order = np.random.default_rng(seed).permutation(len(folds))
    firsts = np.unique(folds[order], return_index=True)[1]
    order = np.concatenate([order[firsts], np.delete(order, firsts)])
    return [order[run] for run in runs_of(sizes[order].clip(max=budget // FOLDS), budget)]


def _doubts(reader: UnitReader, data: PreparedTask, folds: np.ndarray, args: UnifyTrainingArguments) -> list[Doubt]:
    task, tokens, kind = data.task, data.tokens["train"], kind_of(data.task)
    of_rows = column(tokens, "example").to_numpy() if kind.reads_tokens else np.arange(len(tokens))
    sizes = np.bincount(of_rows, column(tokens, "length").to_numpy() if kind.reads_tokens else None).astype(int)
    budget, judge_of = min(_MOST_UNITS, _MOST_LOGITS // max(1, len(kind.labels))), judge_class(kind)
    assert judge_of is not None
    models, doubts = None, list[Doubt]()
    with tqdm(desc=f"Auditing {task.name}", total=len(tokens), disable=args.disable_tqdm) as bar:
        for examples in _runs(sizes, folds, budget, args.rows_seed):
            rows = np.flatnonzero(np.isin(of_rows, examples))
            units = reader.read(task, tokens, rows, of_rows[rows], bar)
            models = models or FoldModels(judge_of(kind, units.targets), units, folds)
            doubts += models.judge.doubts(models.logits(units), units, models.is_taught[folds[units.examples]])
    assert models is not None
    _log_findings(task.name, doubts, models)
    return doubts


def _log_findings(name: str, doubts: list[Doubt], models: FoldModels) -> None:
    counts = (f"{count:,}" for count in (len(doubts), len(models.folds), sum(doubt.log_odds > 0 for doubt in doubts)))
    logger.info("%s: %s suspects in %s rows, %s of them with a score over 0.5.", name, *counts)
    judge, taught = models.judge, models.is_taught[np.unique(models.folds)]
    if judge.error > _WEAK * judge.blind_error:
        logger.warning(
            "%s: the frozen encoder tells these labels little better than a blind guess, so most suspects will be "
            "its own mistakes. More rows or another encoder may help.",
            name,
        )
    if rare := [label for label, own in zip(judge.kind.labels, taught.T, strict=False) if own.any() and not own.all()]:
        logger.warning("%s: too few rows have %s to check them. Look at those yourself.", name, listing(rare))


def _records(data: PreparedTask, doubts: list[Doubt]) -> list[dict[str, Any]]:
    origin, records = data.origins["train"], []
    rows, places = origin.file.rows, [int(doubt.example) for doubt in doubts]
    for doubt, example in zip(doubts, data.splits["train"].select(places, keep_in_memory=True), strict=True):
        file, line = divmod(rows.line(origin.used[doubt.example]), LINES_A_FILE)
        labels = [doubt.label, doubt.likelier]
        if kind_of(data.task).reads_tokens:
            labels = [
                "; ".join(f"{label}: {example['text'][start:end]}" for start, end, label in own) for own in labels
            ]
        place = data.task.name, rows.tally.files[file] if rows.tally.files else rows.name, line, example["id"]
        cells = *place, *labels, round(float(expit(doubt.log_odds)), 4), example["text"], example.get("text_pair")
        records.append(dict(zip(COLUMNS, cells, strict=True)))
    return records
