"""One task as an ordinary checkpoint, such as a `*ForSequenceClassification`."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, PreTrainedModel

from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.encoder.bert_layers import Layer, layers_of
from ..modeling.encoder_checks import PROBE
from ..modeling.errors import UsageError, listing
from ..modeling.heads.sentence import QUESTION_HEAD
from ..modeling.hub.model_card import has_windows
from ..modeling.hub.portable_model import open_to_readers
from ..modeling.kinds.base import Kind, TokenKind
from ..modeling.kinds.multiple_choice import MultipleChoice
from ..modeling.kinds.sentence.single_label import SingleLabelKind
from ..modeling.kinds.table import kind_of
from ..modeling.stock import STOCK_HEADS, StockHead, stock_auto_class, stock_logits
from ..modeling.task import Task
from .stock_head import Affine, label_fields, stock_layers

# The largest gap allowed on the probe: in a probability, a token's logit, or a score as a share of its range.
_TOLERANCE = 1e-3
_PUNCTUATED = "a, b"
# In an averaging layer, the mean outweighs the token's own feature by the square of this.
_AVERAGING_GAIN = 2.0**9
# The heads of `*ForMultipleChoice`, where they differ from those of `*ForSequenceClassification`.
_CHOICE_HEADS = dict.fromkeys(("camembert", "roberta", "xlm-roberta"), StockHead("roberta.pooler.dense", "tanh")) | {
    "electra": StockHead("sequence_summary.summary", "summary_activation"),
    "mpnet": StockHead("mpnet.pooler.dense", "tanh"),
}


def _with_our_encoder(model: UnifyModel, kind: Kind, fields: dict[str, Any]) -> PreTrainedModel:
    config = AutoConfig.for_model(**model.config.to_dict()["encoder_config"] | fields)
    try:
        stock = stock_auto_class(kind).from_config(config, dtype=torch.float32)
    except ValueError as error:
        raise UsageError(f"transformers has no such class for {config.model_type}") from error
    # Not strict, as only the stock encoder has a pooler. The probe would show any other gap.
    stock.base_model.load_state_dict(model.encoder.state_dict(), strict=False)
    return stock.eval()


def _fill(layer: nn.Module, values: Affine) -> None:
    layer.load_state_dict(values._asdict())


def _token_model(model: UnifyModel, kind: TokenKind) -> PreTrainedModel:
    head = model.head_of(kind.task)
    if {name.partition(".")[0] for name in head.state_dict()} != {"output"}:
        raise UsageError(f"the stock head is one linear layer, and this one is {kind.task.span_head}")
    stock = _with_our_encoder(model, kind, label_fields(kind.task))
    # ModernBERT's has a dense layer before that one.
    if not isinstance(layer := getattr(stock, kind.stock_layer, None), nn.Linear) or hasattr(stock, "head"):
        raise UsageError(f"the head of {type(stock).__name__} is more than the one linear layer that this task has")
    _fill(layer, Affine.of(head.output))
    return stock


def _largest_feature(encoder: PreTrainedModel) -> float:
    """No output of a LayerNorm, and so of the encoder, can be larger."""
    norms = [Affine.of(module) for module in encoder.modules() if "LayerNorm" in type(module).__name__]
    return max(float((norm.weight.abs() * len(norm.weight) ** 0.5 + norm.bias.abs()).max()) for norm in norms)


@torch.no_grad()
def _make_averaging(before: Layer, layer: Layer) -> None:
    """Stock heads read [CLS]. After `layer`, whose attention is even, [CLS] holds the normalised mean of all tokens."""
    for weight in before.down_norm.parameters():
        weight /= _AVERAGING_GAIN
    for weight in (
        weight for module in (*layer.projections, layer.merge_norm, layer.down_norm) for weight in module.parameters()
    ):
        weight.zero_()
    for linear in (layer.value, layer.merge):
        linear.weight.fill_diagonal_(_AVERAGING_GAIN)
    for norm in (layer.merge_norm, layer.down_norm):
        norm.weight.fill_(1.0)


def _sentence_model(model: UnifyModel, task: Task) -> PreTrainedModel:
    config, head = model.encoder.config, model.head_of(task)
    if QUESTION_HEAD in model.heads:
        raise UsageError("a qa_head model reads the task's questions too, and the stock class reads only the text")
    if config.model_type not in STOCK_HEADS:
        raise UsageError(f"its encoder is {config.model_type}, and only {listing(STOCK_HEADS)} are known")
    layout, fields = STOCK_HEADS[config.model_type], label_fields(task)
    if isinstance(kind_of(task), MultipleChoice):
        layout, fields = _CHOICE_HEADS.get(config.model_type, layout), {}
    activation = layout.activation
    if hasattr(config, layout.activation):
        # Where the stock config chooses the activation, it can be the one that suits this head.
        activation = task.head_options.get("activation", "relu") if head.layers else "tanh"
        fields[layout.activation] = activation
    if layout.norm:
        fields |= {"classifier_bias": True, "classifier_pooling": "mean" if head.reads == "summary" else "cls"}
    averages = head.pooling == "mean" and not head.mean_pooled
    if averages and not layers_of(model.encoder):
        raise UsageError(f"it reads the mean of the tokens, which {config.model_type} cannot. Train with pooling: cls")
    fields |= {"num_hidden_layers": config.num_hidden_layers + 1} if averages else {}
    largest = 0.0 if layout.norm else config.hidden_size**0.5 if averages else _largest_feature(model.encoder)
    dense, output = stock_layers(head, task, activation, layout.norm is not None, largest)

    stock = _with_our_encoder(model, kind_of(task), fields)
    if averages:
        _make_averaging(*layers_of(stock.base_model)[-2:])
    _fill(stock.get_submodule(layout.dense), dense)
    _fill(stock.get_submodule(layout.output), output)
    if layout.norm:
        norm = stock.get_submodule(layout.norm)
        values = Affine.of(head.norm)._replace(bias=torch.zeros(config.hidden_size))._asdict()
        norm.load_state_dict({name: values[name] for name in norm.state_dict()})
    return stock


@torch.no_grad()
def _gap(model: UnifyModel, task: Task, stock: PreTrainedModel, tokenizer: Any) -> float:
    """How far the stock model's answer to the probe is from ours."""
    kind = kind_of(task)
    text, *pair = PROBE if kind.takes_pairs else PROBE[1:]
    prefix = "" if kind.reads_tokens else model.config.text_prefix
    if isinstance(kind, MultipleChoice):
        inputs = tokenizer([prefix + text] * 2, choices := [*pair, text], padding=True, truncation=True)
        shares = stock(**{name: torch.tensor([part]) for name, part in inputs.items()}).logits[0].softmax(0)
        [record] = Answerer(model, "fp32").records([task], *kind.texts_and_pairs([[text], [choices]]))[task.name]
        return float((shares - torch.tensor(record["scores"])).abs().max())
    inputs = tokenizer(prefix + text, *pair, truncation=True, return_tensors="pt")
    logits = stock_logits(stock(**inputs))
    if kind.reads_tokens:
        return float((logits - UnifyModel.forward(model, **inputs, task=task.name).logits).abs().max())
    [record] = Answerer(model, "fp32").records([replace(task, long_texts="start")], [text], pair or None)[task.name]
    if "scores" not in record:
        low, high = task.ends
        return abs(logits.item() - record["prediction"]) / (high - low)
    scores = logits[0].softmax(0) if isinstance(kind, SingleLabelKind) else logits[0].sigmoid()
    return float((scores - torch.tensor(list(record["scores"].values()))).abs().max())


def _left_behind(task: Task) -> str:
    """What the export's user has to apply."""
    threshold = task.threshold
    lost = [f"the windows of {task.max_seq_length} tokens that a long text is read in"] if has_windows(task) else []
    if kind_of(task).reads_tokens:
        lost += ["the decoding", *([] if threshold is None else [f"the no-answer threshold of {threshold:.6g}"])]
    elif threshold is not None:
        lost.append(f"the threshold: this task says yes where a label's score is above {threshold:.6g}")
    if task.sureness_weights or task.unknown_label:
        lost.append('the answer "none of these"')
    return f" It does not carry {', nor '.join(lost)}." if lost else ""


def export(model: UnifyModel, folder: Path, task_name: str | None = None) -> str:
    task = model.task_named(task_name)
    Answerer(model.eval()).require_trained(task)
    if model.tokenizer is None:
        raise UsageError("This model has no tokenizer. Save one beside it.")
    tokenizer = copy.deepcopy(model.tokenizer)
    # So that `truncation=True` cuts a text where we do.
    tokenizer.model_max_length = task.max_seq_length
    try:
        if (kind := kind_of(task)).stock_class is None:
            raise UsageError(f"transformers has none for a {task.kind} task")
        stock = _token_model(model, kind) if isinstance(kind, TokenKind) else _sentence_model(model, task)
        if not (gap := _gap(model, task, stock, tokenizer)) <= _TOLERANCE:
            raise UsageError(f"on a probe text, {type(stock).__name__} is off by {gap:.2g}")
    except UsageError as error:
        raise UsageError(
            f"No stock class computes what task {task.name!r} does: {error}. The checkpoint itself runs without "
            "hf_unify, in pipeline(..., trust_remote_code=True)."
        ) from error
    stock.save_pretrained(folder)
    open_to_readers(folder)
    tokenizer.save_pretrained(folder)
    prefix = model.config.text_prefix if not kind_of(task).reads_tokens else ""
    notes = _left_behind(task) + (f" Put {prefix!r} before each text." if prefix else "")
    ours = kind.tokenize(model.featurizer, [_PUNCTUATED], None) if kind.reads_tokens and not kind.takes_pairs else None
    if ours and ours["text_ids"] != model.featurizer.token_ids([_PUNCTUATED]):
        notes += " Its tokenizer reads spaces, so put one before each word and each punctuation mark, as training did."
    return f"a {type(stock).__name__}, within {gap:.1g} of the model on a probe text.{notes}"
