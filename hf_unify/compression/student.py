"""Choosing a student, and giving it the teacher's tasks."""

import copy
import logging
from dataclasses import replace
from typing import Any

from transformers import AutoModel, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase, set_seed

from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError
from ..modeling.kinds.table import kind_of
from ..modeling.loading import encoder_config_of, load_encoder, load_tokenizer, public_name, read_config, stated_reading
from ..modeling.models import load_model
from ..modeling.text.featurizer import Featurizer, added_markers
from ..training.setup.carried_heads import carry_head
from ..training.setup.encoder_choice import require_readable, suits_multilingual
from ..training.training_args import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, UnifyTrainingArguments

logger = logging.getLogger(__name__)

# That of both pretrained students. A teacher that is no wider gains nothing from them.
_STUDENT_WIDTH = 384
_READING = ("pooling", "text_prefix", "keeps_added_tokens")

# Words from each task's texts.
Samples = dict[str, list[str]]


def _own_layers(config: PreTrainedConfig) -> int:
    """A third of a deep encoder's, and half of a shallow one's."""
    return int(max(config.num_hidden_layers // 3, min(3, config.num_hidden_layers // 2)))


def _costs(config: PreTrainedConfig, layers: int) -> tuple[int, int]:
    """About how many weights a token passes through, and how many there are."""
    in_layers = 12 * layers * config.hidden_size**2
    return in_layers, in_layers + config.vocab_size * config.hidden_size


def _keeps_case(tokenizer: PreTrainedTokenizerBase) -> bool:
    upper, lower = Featurizer(tokenizer).token_ids(["Anna", "anna"])
    return upper != lower


def _reads(tokenizer: PreTrainedTokenizerBase, samples: Samples) -> bool:
    try:
        require_readable(tokenizer, samples, "")
    except UsageError:
        return False
    return True


def _tokenizer(name: str, hub: dict[str, Any]) -> PreTrainedTokenizerBase:
    if (tokenizer := load_tokenizer(name, hub)) is None:
        raise UsageError(f"{name} has no tokenizer. Save one beside it, or name another --student.")
    return tokenizer


def choose_student(teacher: UnifyModel, samples: Samples, args: UnifyTrainingArguments) -> str | None:
    """A MiniLM that reads the texts, where that is faster and smaller than the teacher's first layers; else None."""
    config, hub = teacher.encoder.config, args.hub_options
    if config.hidden_size <= _STUDENT_WIDTH:
        return None
    kinds = map(kind_of, teacher.tasks.values())
    # Capitals mark names.
    needs_case = any(kind.reads_tokens and kind.has_label_outputs for kind in kinds) and _keeps_case(teacher.tokenizer)
    try:
        is_foreign = suits_multilingual(_tokenizer(ENGLISH_ENCODER, hub), samples.values(), args)
        name = MULTILINGUAL_ENCODER if is_foreign or needs_case else ENGLISH_ENCODER
        other = encoder_config_of(read_config(name, hub))
        costs = zip(_costs(other, other.num_hidden_layers), _costs(config, _own_layers(config)), strict=True)
        is_cheaper = all(cost < own for cost, own in costs)
        return name if is_cheaper and _reads(_tokenizer(name, hub), samples) else None
    except UsageError as error:
        logger.warning("The pretrained students are out of reach. %s", error)
        return None


def _first_layers(encoder: PreTrainedModel, layers: int) -> PreTrainedModel:
    """A copy. Dropping the top layers loses the least (Sajjad et al. 2020, arXiv:2004.03844)."""
    config = copy.deepcopy(encoder.config)
    if layers > config.num_hidden_layers:
        raise UsageError(f"The student's encoder has {config.num_hidden_layers} layers. Lower --layers to that.")
    config.num_hidden_layers, config._attn_implementation = layers, None
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
    cut = AutoModel.from_config(config)
    cut.load_state_dict(encoder.state_dict(), strict=False)
    return cut


def build_student(
    teacher: UnifyModel, name: str | None, layers: int | None, samples: Samples, args: UnifyTrainingArguments
) -> UnifyModel:
    """The teacher's architecture and tasks, with new heads, on the encoder `name`, or on its own first layers."""
    hub, saved = args.hub_options, teacher.config
    set_seed(args.seed)
    if name is None:
        if not (layers := layers or _own_layers(teacher.encoder.config)):
            raise UsageError("The teacher has only one layer, so none can be dropped. Name a smaller --student.")
        ours: UnifyModel | None = teacher
    else:
        ours = load_model(name, **hub).float() if "tasks" in read_config(name, hub) else None
    if ours is not None:
        encoder, tokenizer = ours.encoder, ours.tokenizer
        options = {key: getattr(ours.config, key) for key in (*_READING, "base_model")}
    else:
        encoder, tokenizer = load_encoder(str(name), hub), _tokenizer(str(name), hub)
        options = {"base_model": public_name(str(name)), **stated_reading(str(name), hub)}
        # For [CLS], the last layer skips the other tokens. A student without that would lose much of its lead.
        options |= {"pooling": "cls"} if saved.pooling == "cls" else {}
    assert tokenizer is not None and teacher.tokenizer is not None
    if not _reads(tokenizer, samples) and _reads(teacher.tokenizer, samples):
        raise UsageError(f"{name} cannot read the texts: too many of their tokens are unknown. Name another --student.")
    if name is not None and saved.keeps_added_tokens:
        markers = teacher.tokenizer.convert_ids_to_tokens(sorted(added_markers(teacher.tokenizer)))
        tokenizer.add_tokens(markers, special_tokens=True)

    options |= {"question_layout": saved.question_layout} if hasattr(saved, "question_layout") else {}
    # A sentence head is linear, so that it can start from a probe.
    tasks = [task if kind_of(task).reads_tokens else replace(task, head_options={}) for task in teacher.tasks.values()]
    encoder = encoder if layers is None else _first_layers(encoder, layers)
    student = type(teacher).from_encoder(encoder, tasks, tokenizer, head_dropout=0.0, **options)
    for task in student.tasks.values():
        if name is None and kind_of(task).reads_tokens:
            carry_head(teacher, teacher.tasks[task.name], student, task)
    return student
