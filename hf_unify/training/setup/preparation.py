"""From tasks and sources to tokenized data. Every mistake that can be found without the encoder is found here."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from ...data.prepared import PreparedTask
from ...data.source import Source
from ...data.splitting import SplitRules
from ...data.tokens import column, row_weights, token_stats, tokenize
from ...evaluation.training_rows import TrainingRows
from ...modeling.base_model import UnifyModel, longest_input
from ...modeling.errors import UsageError, listing, require_choice
from ...modeling.kinds.sentence.single_label import SingleLabelKind
from ...modeling.kinds.table import kind_of, resolve
from ...modeling.loading import encoder_config_of, load_tokenizer, read_config, stated_reading
from ...modeling.models import MultiHeadModel, SpanModel
from ...modeling.qa_head_model import QAHeadModel
from ...modeling.questions import tokenize_questions, with_question
from ...modeling.task import ResolvedTask, Task
from ...modeling.text.featurizer import Featurizer
from ...reporting.data_report import data_report
from ...tasks.multiple_choice.answers import right_answers
from ..batching.sampler import task_shares
from ..training_args import MULTILINGUAL_ENCODER, UnifyTrainingArguments
from .encoder_choice import require_readable, sample_words, suits_multilingual
from .idle_keys import require_run_keys_used, settle_task_keys
from .warm_start import Checkpoint, prepare_from

logger = logging.getLogger(__name__)


@dataclass
class Preparation:
    # The encoder or checkpoint that the run starts from, and the rows that it has been trained on.
    start_name: str
    start: Checkpoint
    earlier_rows: TrainingRows
    model_class: type[UnifyModel]
    # Fields of the model's config.
    options: dict[str, Any]
    tokenizer: PreTrainedTokenizerBase
    data: dict[str, PreparedTask]
    report: dict[str, Any]
    # The questions of `answers_file`, each with its right answer.
    answers: list[tuple[str, str]] = field(default_factory=list)
    # Set where the run only serves to score another one.
    is_trial: bool = False

    @property
    def shares(self) -> dict[str, float]:
        """Those of the tasks that are trained."""
        return {name: data.share for name, data in self.data.items() if data.share is not None}

    @property
    def continued(self) -> dict[str, str]:
        return {name: data.continues for name, data in self.data.items() if data.continues}

    @property
    def folded(self) -> dict[str, np.ndarray]:
        """For each task that is scored on its training rows, each row's fold."""
        return {name: data.folds for name, data in self.data.items() if data.folds is not None and name in self.shares}

    def split(self, name: str) -> dict[str, Dataset]:
        return {task: data.tokens[name] for task, data in self.data.items() if name in data.tokens}


def prepare(
    args: UnifyTrainingArguments,
    pairs: list[tuple[Task, Source]],
    model: UnifyModel | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    trains: bool = True,
    is_stock: bool = False,
    shared_keys: Iterable[str] = (),
) -> Preparation:
    """`model` takes the place of the checkpoint that `args` names. `shared_keys` were set for all tasks at once."""
    names = [task.name for task, _ in pairs]
    if not names or len(set(names)) < len(names) or "overall" in names:
        raise UsageError(f"Give one task or more, each with a name of its own other than 'overall', not {names}.")
    saved = read_config(args.model_name_or_path, args.hub_options) if model is None else model.config.to_dict()
    start_name, start = args.model_name_or_path, Checkpoint(saved)
    earlier_rows = _earlier_rows(args, start, model)
    spares = trains and args.recipe == "auto" and not args.needs_validation
    rules = SplitRules(
        args.rows_seed, spares, args.folds if trains else None, earlier_rows.hashes, earlier_rows.held_out
    )
    with args.main_process_first(desc="reading the data"):
        found = prepare_from(Checkpoint({"tasks": []}) if args.fresh_heads else start, pairs, rules, trains)
        data = {entry.task.name: entry for entry in found}
        if not trains:
            for entry in found:
                entry.splits.pop("train", None)
                entry.counts.pop("train", None)
        if args.folds and all(entry.folds is None for entry in found):
            raise UsageError(
                "folds scores a task on its training file, and no task here is scored so. "
                "Remove folds, or remove validation_file and validation_fraction."
            )

        chooses = args.leaves_encoder_open and model is None and tokenizer is None
        tokenizer = tokenizer or (model.tokenizer if model is not None else None) or _tokenizer(args, start_name, model)
        samples = {name: sample_words(entry.splits["train"]) for name, entry in data.items() if "train" in entry.splits}
        if chooses and suits_multilingual(tokenizer, samples.values(), args):
            logger.info("The texts are not English, so the encoder is %s.", MULTILINGUAL_ENCODER)
            start_name, start = MULTILINGUAL_ENCODER, Checkpoint(read_config(MULTILINGUAL_ENCODER, args.hub_options))
            tokenizer = _tokenizer(args, start_name, None)
        if not args.allow_unknown_tokens:
            require_readable(tokenizer, samples, start_name if model is None else "The model")

        model_class, options = _architecture(args, start, found)
        options |= _reading(args, start_name, start, takes_stock_head=any(entry.continues for entry in found))
        if args.recipe == "auto" and options["pooling"] == "mean":
            # Dropout would only blur a head that starts as a probe.
            options.setdefault("head_dropout", 0.0)
        layout = options.get("question_layout", "shared") if model_class is QAHeadModel else None
        settle_task_keys(pairs, data, start.tasks, set(shared_keys), layout, trains)
        require_run_keys_used(args, [*start.tasks.values(), *(entry.task for entry in found)], layout)
        answers = right_answers(args.answers_file, found[0].source) if args.answers_file and trains else []
        featurizer = Featurizer(tokenizer, options["text_prefix"], options["keeps_added_tokens"])
        longest = longest_input(encoder_config_of(start.saved))
        for entry in found:
            if is_stock and not entry.continues:
                entry.task = kind_of(entry.task).as_in_stock_scripts()
            if args.recipe == "auto":
                entry.task = _for_rare_labels(entry.task, entry)
            entry.task = _resolved(entry, longest, is_asked=model_class is QAHeadModel)
            entry.tokens = {
                split: tokenize(rows, entry.task, featurizer, entry.source) for split, rows in entry.splits.items()
            }
    sizes = {name: len(entry.tokens["train"]) for name, entry in data.items() if "train" in entry.tokens}
    shares, stats = task_shares(sizes, args.mixing, args.mixing_temperature), {}
    for name, entry in data.items():
        added, entry.share = _question_length(featurizer, entry, layout == "separate"), shares.get(name)
        stats[name] = {split: token_stats(rows, entry.task, added) for split, rows in entry.tokens.items()}
    report = data_report(found, stats, shares, longest)
    return Preparation(start_name, start, earlier_rows, model_class, options, tokenizer, data, report, answers)


def _earlier_rows(args: UnifyTrainingArguments, start: Checkpoint, model: UnifyModel | None) -> TrainingRows:
    has_been_trained = start.tasks if model is None else any(map(model.is_trained, model.tasks.values()))
    if not has_been_trained:
        return TrainingRows()
    folder = args.model_name_or_path if model is None else model.name_or_path
    return TrainingRows.of_checkpoint(folder, start.saved, args.cache_dir)


def _reading(args: UnifyTrainingArguments, name: str, start: Checkpoint, takes_stock_head: bool) -> dict[str, Any]:
    """`pooling` and `text_prefix`: as the user set them, or else as the checkpoint or the encoder was trained."""
    reading = {"pooling": "cls", "text_prefix": ""}
    if start.is_ours:
        reading = {key: start.saved.get(key, default) for key, default in reading.items()}
    elif args.recipe == "auto" and not takes_stock_head:
        reading = stated_reading(name, args.hub_options)
    reading |= {key: getattr(args, key) for key in reading if getattr(args, key) is not None}
    keeps_added_tokens = start.saved.get("keeps_added_tokens") or not start.is_ours or args.tokenizer_name is not None
    return reading | {"keeps_added_tokens": keeps_added_tokens}


def _for_rare_labels(task: Task, data: PreparedTask) -> Task:
    kind = kind_of(task)
    if not isinstance(kind, SingleLabelKind) or "train" not in data.splits:
        return task
    targets, weights = column(data.splits["train"], "target").to_numpy(), row_weights(data.splits["train"])
    suited = kind.for_label_counts(*(np.bincount(targets, own, len(kind.labels)) for own in (None, weights)))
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
    args: UnifyTrainingArguments, start: Checkpoint, data: list[PreparedTask]
) -> tuple[type[UnifyModel], dict[str, Any]]:
    """What the user set, or else what the checkpoint has."""
    saved = start.saved if start.is_ours else {}
    asks = args.architecture == "qa_head" or (args.architecture is None and start.has_question_head)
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
    return SpanModel if SpanModel.can_hold(tasks.values()) and args.architecture is None else MultiHeadModel, options


def _resolved(data: PreparedTask, longest: int, is_asked: bool) -> ResolvedTask:
    task, kind = data.task, kind_of(data.task)
    require_choice(f"metric for task {task.name!r}:", kind.main_metric, kind.metric_names)
    if (task.max_seq_length or 0) > longest:
        data.notes.append(f"max_seq_length is {longest}, the most that this encoder takes")
    if "train" in data.splits:
        task = data.origins["train"].file.trained_on(task, column(data.splits["train"], "target"))
    if is_asked and not kind.reads_tokens and not task.phrasings:
        task = with_question(task)
        data.notes.append(f"asks {listing(task.phrasings)}; set question to word it better")
    resolved = resolve(task, longest)
    kind_of(resolved).check_head()
    return resolved


def _question_length(featurizer: Featurizer, data: PreparedTask, before_text: bool) -> int:
    """What the longest question adds to each sequence. One that leaves no room for the text is refused."""
    task, longest = data.task, None
    if before_text and not kind_of(task).reads_tokens:
        questions = (one for at in range(len(task.phrasings)) for one in tokenize_questions(featurizer, task, at))
        longest = max((question.ids for question in questions), key=len)
    featurizer.join(longest, [], [] if kind_of(task).takes_pairs else None, kind_of(task).max_length)
    return 0 if longest is None else len(longest) + len(featurizer.separator)
