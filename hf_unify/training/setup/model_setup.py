"""Building the model that a run trains or evaluates."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import set_seed

from ...fast import speed_up
from ...modeling.base_model import UnifyModel
from ...modeling.configuration import FORMAT_VERSION
from ...modeling.errors import UsageError, listing
from ...modeling.heads.sentence import QUESTION_HEAD
from ...modeling.kinds.table import kind_of
from ...modeling.loading import load_encoder, public_name, release_weight_files
from ...modeling.models import load_model
from ...modeling.qa_head_model import QAHeadModel
from ...modeling.task import Task
from ..training_args import UnifyTrainingArguments
from .carried_heads import carry_head
from .centring import centre_question_head
from .preparation import Preparation

logger = logging.getLogger(__name__)

# The fields of a config without which a question head's weights would mean something else.
_QUESTION_HEAD_FORM = ("always_adds_cosine", "cosine_centre", "has_correction")


def _is_asked(task: Task, prepared: Preparation) -> bool:
    return prepared.model_class is QAHeadModel and not kind_of(task).reads_tokens


def require_heads(args: UnifyTrainingArguments, prepared: Preparation) -> None:
    """Refuses a task whose head nothing would have trained."""
    trained = [prepared.data[name].task for name in prepared.shares]
    asked_before = prepared.start.has_question_head and not args.fresh_heads
    can_ask = asked_before or any(_is_asked(task, prepared) for task in trained)
    for name, data in prepared.data.items():
        has_head = name in prepared.shares or name in prepared.continued or data.task.scored_as
        if not has_head and not (can_ask and _is_asked(data.task, prepared)):
            raise UsageError(
                f"Task {name!r} is not trained in this run, and {args.model_name_or_path} has no trained head for it, "
                "so its scores would be noise. Train it on a train_file, or ask it of a trained qa_head model."
            )


def model_to_train(args: UnifyTrainingArguments, prepared: Preparation, given: UnifyModel | None) -> UnifyModel:
    """On the fast path, and frozen if the run asks for that."""
    if given is not None and prepared.is_trial:
        return given
    if given is not None and given.encoder_is_frozen:
        given.freeze_encoder(False)
    # Half-precision weights lose small updates, and the fused optimizer takes none.
    model = _with_heads(args, prepared, None if given is None else given.float())
    if Path(args.model_name_or_path).resolve() == Path(args.output_dir).resolve():
        release_weight_files(model)
    if args.activation_checkpointing and not model.encoder.supports_gradient_checkpointing:
        raise UsageError(f"{type(model.encoder).__name__} has no activation_checkpointing. Remove it.")
    model.config.precision, model.config.format_version = args.precision, FORMAT_VERSION
    # Trainer would copy these itself, with a warning that means nothing for an encoder.
    for name in ("pad_token_id", "bos_token_id", "eos_token_id"):
        setattr(model.config, name, getattr(prepared.tokenizer, name))
    speed_up(model.encoder)
    if args.freeze_encoder:
        model.freeze_encoder()
    return model


def _with_heads(args: UnifyTrainingArguments, prepared: Preparation, given: UnifyModel | None) -> UnifyModel:
    """The run's tasks and the checkpoint's other ones, with every trained head that still fits."""
    require_heads(args, prepared)
    set_seed(args.seed)
    start, name = prepared.start, args.model_name_or_path
    tasks = {task: data.task for task, data in prepared.data.items() if not data.task.scored_as}
    old = given or (load_model(name, **args.hub_options).float() if start.is_ours or prepared.continued else None)
    trained_before = list(old.trained_tasks) if old is not None else []
    seen = set() if args.fresh_heads or old is None else {*trained_before} - {*getattr(old.config, "unseen_tasks", ())}
    if (
        old is not None
        and type(old) is prepared.model_class
        and _same_heads(old, tasks, prepared)
        and not args.fresh_heads
    ):
        model, model.tokenizer = old, prepared.tokenizer
        for task in tasks.values():
            model.set_task(task)
        model.fit_to_tokenizer()
    else:
        model = _rebuilt(args, prepared, tasks, old)
    if isinstance(model, QAHeadModel):
        # A run that only evaluates must give an older checkpoint's own answers.
        tells_new_questions = old is None or getattr(old.config, "tells_new_questions", True)
        model.config.tells_new_questions = bool(prepared.shares) or tells_new_questions
        _settle_questions(model, seen & model.trained_tasks.keys(), {*prepared.shares}, args.zero_shot)
        centre_question_head(model, prepared.split("train"))
    for key in prepared.continued:
        if model.is_trained(model.tasks[key]):
            logger.info("%s: starts from the checkpoint's trained head", key)
    others = [key for key in trained_before if key not in prepared.shares and start.is_ours and not args.fresh_heads]
    kept = [key for key in others if key in model.trained_tasks]
    if lost := [key for key in others if key not in kept]:
        logger.warning(
            "The new model has no head for the checkpoint's %s, since these settings change the heads.", listing(lost)
        )
    return model


def _settle_questions(model: QAHeadModel, seen: set[str], training: set[str], zero_shot: bool) -> None:
    """Says which tasks get the learnt score. `seen` are those that got it before this run."""
    model.trains_zero_shot, model.is_only_zero_shot = zero_shot, not seen
    seen = seen - training if zero_shot else seen | training
    model.config.unseen_tasks = [name for name in model.tasks if name not in seen]


def _question_head_form(old: UnifyModel, prepared: Preparation) -> dict[str, Any]:
    """Nothing where the old head's weights will not fit, as the head is then a new one."""
    shape = prepared.options.keys() & {"pooling", "head_layers", "question_layout"}
    fits = all(prepared.options[key] == getattr(old.config, key) for key in shape)
    is_carried = fits and QUESTION_HEAD not in old.config.untrained_heads
    return {key: getattr(old.config, key) for key in _QUESTION_HEAD_FORM} if is_carried else {}


def _rebuilt(
    args: UnifyTrainingArguments, prepared: Preparation, tasks: dict[str, Task], old: UnifyModel | None
) -> UnifyModel:
    name, start = args.model_name_or_path, prepared.start
    keeps_tasks = start.is_ours and not args.fresh_heads
    switches = (prepared.model_class is QAHeadModel) != start.has_question_head
    kept = {
        key: task for key, task in start.tasks.items() if keeps_tasks and (not switches or kind_of(task).reads_tokens)
    }
    keeps_question_head = keeps_tasks and isinstance(old, QAHeadModel) and prepared.model_class is QAHeadModel
    head_form = _question_head_form(old, prepared) if old and keeps_question_head else {}
    model = prepared.model_class.from_encoder(
        load_encoder(name, args.hub_options) if old is None else old.encoder,
        (kept | tasks).values(),
        prepared.tokenizer,
        base_model=public_name(name) if old is None else old.config.base_model,
        **prepared.options | head_form,
    )
    if old is None:
        return model
    continued = {key: key for key in kept if key not in tasks} | prepared.continued
    pairs = [(old.tasks[origin], model.tasks[key]) for key, origin in continued.items()]
    if keeps_question_head:
        pairs.append((model.resolve(Task("asked", "binary")),) * 2)
    for old_task, task in pairs:
        if carry_head(old, old_task, model, task):
            model.mark_trained(task)
        elif task.name in model.tasks:
            # What was fitted to the old head means nothing for a new one.
            model.set_task(task.without_fit())
    return model


def _same_heads(old: UnifyModel, tasks: dict[str, Task], prepared: Preparation) -> bool:
    """Whether the model can be trained as it is, so that a caller who passed it in still holds the trained one."""

    def shape(task: Task) -> Task:
        bare = Task(task.name, task.kind, span_head=task.span_head, head_options=task.head_options)
        return replace(bare, labels=task.labels if kind_of(task).has_label_outputs else None)

    same_options = all(getattr(old.config, key) == value for key, value in prepared.options.items())
    return same_options and all(
        _is_asked(task, prepared) or (name in old.tasks and shape(old.tasks[name]) == shape(task))
        for name, task in tasks.items()
    )
