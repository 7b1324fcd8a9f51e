"""From tasks and sources to tokenized data. Every mistake that can be found without the encoder is found here."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from ...data.features import column, token_stats, tokenize
from ...data.prepare import TaskData
from ...data.source import Source
from ...data.splitting import SplitRules
from ...evaluation.training_rows import TrainingRows
from ...modeling.base_model import UnifyModel, longest_input, with_defaults
from ...modeling.errors import UsageError, listing, require_choice
from ...modeling.heads.sentence import SentenceHead
from ...modeling.heads.span_table import check_span_head
from ...modeling.kinds.single_label import SingleLabelKind
from ...modeling.kinds.table import kind_of
from ...modeling.loading import encoder_config_of, load_tokenizer, read_config, stated_reading
from ...modeling.models import MultiHeadModel, SpanModel
from ...modeling.qa_head_model import QAHeadModel
from ...modeling.task import Task
from ...modeling.text.featurizer import Featurizer
from ...modeling.text.questions import tokenize_questions, with_question
from ...reporting.data_report import data_report
from ..sampler import task_shares
from ..training_args import MULTILINGUAL_ENCODER, UnifyTrainingArguments
from .encoder_choice import require_readable, sample_words, suits_multilingual
from .idle_keys import require_run_keys_used, settle_task_keys
from .warm_start import Start, prepare_from

logger = logging.getLogger(__name__)


@dataclass
class Preparation:
    # The encoder or checkpoint that the run starts from, and the rows that it has been trained on.
    start_name: str
    start: Start
    earlier_rows: TrainingRows
    model_class: type[UnifyModel]
    # Fields of the model's config.
    options: dict[str, Any]
    tokenizer: PreTrainedTokenizerBase
    data: dict[str, TaskData]
    sources: dict[str, Source]
    # By task and split.
    features: dict[str, dict[str, Dataset]]
    # For each task that continues one of the checkpoint's, the name of that one.
    origins: dict[str, str]
    shares: dict[str, float]
    report: dict[str, Any]
    # Set where the run only serves to score another one.
    is_trial: bool = False

    @property
    def folded(self) -> dict[str, np.ndarray]:
        """For each task that is scored on its training rows, each row's fold."""
        return {name: data.folds for name, data in self.data.items() if data.folds is not None and name in self.shares}

    def split(self, name: str) -> dict[str, Dataset]:
        return {task: splits[name] for task, splits in self.features.items() if name in splits}


def prepare(
    args: UnifyTrainingArguments,
    pairs: list[tuple[Task, Source]],
    model: UnifyModel | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    trains: bool = True,
    adjust: Callable[[Task], Task] = lambda task: task,
    shared_keys: Iterable[str] = (),
) -> Preparation:
    """`model` takes the place of the checkpoint that `args` names. `adjust` has the last word on each new task.

    `shared_keys` were set for all the tasks at once.
    """
    names = [task.name for task, _ in pairs]
    if not names or len(set(names)) < len(names) or "overall" in names:
        raise UsageError(f"Give one task or more, each with a name of its own other than 'overall', not {names}.")
    saved = read_config(args.model_name_or_path, args.hub_options) if model is None else model.config.to_dict()
    start_name, start = args.model_name_or_path, Start(saved)
    earlier_rows = _earlier_rows(args, start, model)
    spares = trains and args.recipe == "auto" and not args.needs_validation
    rules = SplitRules(args.rows_seed, spares, args.folds if trains else None, earlier_rows.hashes)
    with args.main_process_first(desc="reading the data"):
        found, origins = prepare_from(Start({"tasks": []}) if args.fresh_heads else start, pairs, rules, trains)
        data = {entry.task.name: entry for entry in found}
        if not trains:
            for entry in found:
                entry.splits.pop("train", None)
                entry.counts.pop("train", None)
        if args.folds and all(entry.folds is None for entry in found):
            raise UsageError(
                "folds scores a sentence task on its training file, and no task here is scored so. "
                "Remove folds, or remove validation_file and validation_fraction."
            )

        chooses = args.leaves_encoder_open and model is None and tokenizer is None
        tokenizer = tokenizer or (model.tokenizer if model is not None else None) or _tokenizer(args, start_name, model)
        samples = {name: sample_words(entry.splits["train"]) for name, entry in data.items() if "train" in entry.splits}
        if chooses and suits_multilingual(tokenizer, samples.values(), args):
            logger.info("The texts are not English, so the encoder is %s.", MULTILINGUAL_ENCODER)
            start_name, start = MULTILINGUAL_ENCODER, Start(read_config(MULTILINGUAL_ENCODER, args.hub_options))
            tokenizer = _tokenizer(args, start_name, None)
        if not args.allow_unknown_tokens:
            require_readable(tokenizer, samples, start_name if model is None else "The model")

        model_class, options = _architecture(args, start, found)
        options |= _reading(args, start_name, start, takes_stock_head=bool(origins))
        if args.recipe == "auto" and options["pooling"] == "mean":
            # Dropout would only blur a head that starts as a probe.
            options.setdefault("head_dropout", 0.0)
        layout = options.get("question_layout", "shared") if model_class is QAHeadModel else None
        settle_task_keys(pairs, data, start.tasks, set(shared_keys), layout, trains)
        require_run_keys_used(args, [*start.tasks.values(), *(entry.task for entry in found)], layout)
        for entry in found:
            given = entry.task if entry.task.name in origins else adjust(entry.task)
            given = _for_rare_labels(given, entry) if args.recipe == "auto" else given
            entry.task = _completed(given, entry, start.saved, asks=model_class is QAHeadModel)

        featurizer = Featurizer(tokenizer, options["text_prefix"], options["keeps_added_tokens"])
        sources = {task.name: source for task, source in pairs}
        features = {
            name: {split: tokenize(rows, entry.task, featurizer, sources[name]) for split, rows in entry.splits.items()}
            for name, entry in data.items()
        }
    stats = {}
    for name, entry in data.items():
        added = _question_length(featurizer, entry, options.get("question_layout") == "separate")
        stats[name] = {split: token_stats(rows, entry.task, added) for split, rows in features[name].items()}
    sizes = {name: len(splits["train"]) for name, splits in features.items() if "train" in splits}
    shares = task_shares(sizes, args.mixing, args.mixing_temperature)
    report = data_report(found, stats, shares, longest_input(encoder_config_of(start.saved)))
    return Preparation(
        start_name,
        start,
        earlier_rows,
        model_class,
        options,
        tokenizer,
        data,
        sources,
        features,
        origins,
        shares,
        report,
    )


def _earlier_rows(args: UnifyTrainingArguments, start: Start, model: UnifyModel | None) -> TrainingRows:
    has_been_trained = start.tasks if model is None else any(map(model.is_trained, model.tasks.values()))
    if not has_been_trained:
        return TrainingRows()
    folder = args.model_name_or_path if model is None else model.name_or_path
    return TrainingRows.of_checkpoint(folder, start.saved, args.cache_dir)


def _reading(args: UnifyTrainingArguments, name: str, start: Start, takes_stock_head: bool) -> dict[str, Any]:
    """`pooling` and `text_prefix`: as the user set them, or else as the checkpoint or the encoder was trained."""
    reading = {"pooling": "cls", "text_prefix": ""}
    if start.is_ours:
        reading = {key: start.saved.get(key, default) for key, default in reading.items()}
    elif args.recipe == "auto" and not takes_stock_head:
        reading = stated_reading(name, args.hub_options)
    reading |= {key: getattr(args, key) for key in reading if getattr(args, key) is not None}
    keeps_added_tokens = start.saved.get("keeps_added_tokens") or not start.is_ours or args.tokenizer_name is not None
    return reading | {"keeps_added_tokens": keeps_added_tokens}


def _for_rare_labels(task: Task, data: TaskData) -> Task:
    kind = kind_of(task)
    if not isinstance(kind, SingleLabelKind) or "train" not in data.splits:
        return task
    targets = column(data.splits["train"], "target").to_numpy()
    suited = kind.for_label_counts(np.bincount(targets, minlength=len(kind.labels)))
    if suited.metric != task.metric:
        data.notes.append(f"the main metric is {suited.metric}, as the commonest label alone is mostly accurate")
    if suited.class_weight != task.class_weight:
        data.notes.append("the rare labels get more weight in the loss; set class_weight to choose")
    data.has_rare_labels = suited.class_weight != task.class_weight and suited.metric in ("f1", "macro_f1")
    return suited


def _tokenizer(args: UnifyTrainingArguments, name: str, model: UnifyModel | None) -> PreTrainedTokenizerBase:
    name = args.tokenizer_name or (name if model is None else model.encoder.name_or_path)
    tokenizer = load_tokenizer(name, args.hub_options) if name else None
    if tokenizer is None:
        raise UsageError(f"{name or 'The model'} has no tokenizer. Save one beside the model, or set tokenizer_name.")
    return tokenizer


def _architecture(
    args: UnifyTrainingArguments, start: Start, data: list[TaskData]
) -> tuple[type[UnifyModel], dict[str, Any]]:
    """What the user set, or else what the checkpoint has."""
    saved = start.saved if start.is_ours else {}
    asks = args.architecture == "qa_head" or (args.architecture is None and start.asks)
    if args.question_layout and not asks:
        raise UsageError("question_layout is for the question head. Set architecture: qa_head, or remove it.")
    names = ["head_dropout", "head_layers", *(["question_layout"] if asks else [])]
    options = {name: saved[name] for name in names if name in saved}
    options |= {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if asks:
        return QAHeadModel, options
    tasks = (start.tasks if start.is_ours and not args.fresh_heads else {}) | {
        entry.task.name: entry.task for entry in data if not entry.task.scored_as
    }
    only_spans = [kind_of(task).reads_spans for task in tasks.values()] == [True]
    return SpanModel if only_spans and args.architecture is None else MultiHeadModel, options


def _completed(task: Task, data: TaskData, saved: dict[str, Any], asks: bool) -> Task:
    kind = kind_of(task)
    require_choice(f"metric for task {task.name!r}:", kind.main_metric, kind.metric_names)
    fitting = with_defaults(task, encoder_config_of(saved))
    if task.max_seq_length not in (None, fitting.max_seq_length):
        data.notes.append(f"max_seq_length is {fitting.max_seq_length}, the most that this encoder takes")
    if kind.reads_spans:
        check_span_head(fitting)
        if "train" in data.splits and task.abstains is None:
            shortest = pc.min(pc.list_value_length(column(data.splits["train"], "target"))).as_py()
            return replace(fitting, abstains=shortest == 0)
    else:
        for option in task.head_options:
            require_choice(f"head option of task {task.name!r}:", option, list(signature(SentenceHead).parameters)[4:])
    if asks and not kind.reads_spans and not task.phrasings:
        fitting = with_question(fitting)
        data.notes.append(f"asks {listing(fitting.phrasings)}; set question to word it better")
    return fitting


def _question_length(featurizer: Featurizer, data: TaskData, before_text: bool) -> int:
    """What the longest question adds to each sequence. One that leaves no room for the text is refused."""
    task, longest = data.task, None
    if before_text and not kind_of(task).reads_spans:
        questions = (one for at in range(len(task.phrasings)) for one in tokenize_questions(featurizer, task, at))
        longest = max((question.ids for question in questions), key=len)
    featurizer.join(longest, [], [] if task.takes_pairs else None, task.max_seq_length or 0)
    return 0 if longest is None else len(longest) + len(featurizer.separator)
