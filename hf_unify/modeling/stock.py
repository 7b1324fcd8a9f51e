"""Taking over the trained head of a stock checkpoint, such as a `*ForSequenceClassification`."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
import transformers
from transformers import PreTrainedModel

from .errors import UsageError, listing
from .kinds.base import Kind, TokenKind
from .kinds.table import KINDS, kind_of
from .loading import encoder_config_of, load_weights, read_config
from .task import Task


class StockHead(NamedTuple):
    """The modules between [CLS] and the logits. `activation` names a function, or the config field that does."""

    dense: str
    activation: str
    output: str = "classifier"
    norm: str | None = None


_ROBERTA_HEAD = StockHead("classifier.dense", "tanh", "classifier.out_proj")
STOCK_HEADS = {
    "albert": StockHead("albert.pooler", "tanh"),
    "bert": StockHead("bert.pooler.dense", "tanh"),
    "camembert": _ROBERTA_HEAD,
    "deberta": StockHead("pooler.dense", "pooler_hidden_act"),
    "deberta-v2": StockHead("pooler.dense", "pooler_hidden_act"),
    "distilbert": StockHead("pre_classifier", "relu"),
    "electra": StockHead("classifier.dense", "gelu", "classifier.out_proj"),
    "modernbert": StockHead("head.dense", "classifier_activation", norm="head.norm"),
    "mpnet": _ROBERTA_HEAD,
    "roberta": _ROBERTA_HEAD,
    "xlm-roberta": _ROBERTA_HEAD,
}


def classifier_task(saved: dict[str, Any]) -> Task | None:
    """The task that the config.json of any stock sequence classifier describes."""
    if not (saved.get("architectures") or [""])[0].endswith("ForSequenceClassification"):
        return None
    labels = [label for _, label in sorted(encoder_config_of(saved).id2label.items())]
    return Task("label", "classification", labels=labels, max_seq_length=512, long_texts="start")


def stock_task(saved: dict[str, Any]) -> Task | None:
    """The task that a stock config.json describes, if it has a head that can be taken over."""
    architecture = (saved.get("architectures") or [""])[0]
    for name, token_kind in KINDS.items():
        if issubclass(token_kind, TokenKind) and architecture.endswith(f"For{token_kind.stock_class}"):
            return Task(name, name, **token_kind.stock_fields(saved))
    task = classifier_task(saved)
    if task is None or saved["model_type"] not in STOCK_HEADS:
        return None
    config, head = encoder_config_of(saved), STOCK_HEADS[saved["model_type"]]
    options: dict[str, Any] = {"layers": 1, "activation": getattr(config, head.activation, head.activation)}
    if head.norm:
        options |= {"norm_eps": config.norm_eps, "mean_pooled": config.classifier_pooling == "mean"}
    task = replace(task, head_options=options)
    if config.num_labels == 1:
        return replace(task, name="score", kind="regression", labels=None, range=[0, 1], bounded=False, loss="mse")
    return replace(task, kind="multi_label") if config.problem_type == "multi_label_classification" else task


def stock_auto_class(kind: Kind) -> Any:
    return getattr(transformers, f"AutoModelFor{kind.stock_class}")


def stock_logits(output: Any) -> torch.Tensor:
    """A stock model's, in the shape of ours."""
    return torch.stack(output[:2], dim=2) if "start_logits" in output else output.logits


def _weights(module: torch.nn.Module, prefix: str) -> dict[str, torch.Tensor]:
    weight = module.get_parameter("weight")
    bias = getattr(module, "bias", None)
    return {f"{prefix}.weight": weight, f"{prefix}.bias": weight.new_zeros(len(weight)) if bias is None else bias}


def load_trained(kind: Kind, name: str, hub: dict[str, Any]) -> tuple[PreTrainedModel, dict[str, Any]]:
    """The kind's stock model, and transformers' loading report."""
    stock, report = load_weights(stock_auto_class(kind), name, hub)
    if report["missing_keys"]:
        raise UsageError(f"{name} lacks the weights {listing(sorted(report['missing_keys']), 4)}. Train it first.")
    return stock, report


def load_stock(name: str, hub: dict[str, Any]) -> tuple[PreTrainedModel, Task, dict[str, torch.Tensor], dict[str, Any]]:
    """The stock model, the task, its head's weights under our names, and transformers' loading report."""
    task = stock_task(read_config(name, hub))
    if task is None:
        raise UsageError(
            f"{name} has no trained head that hf_unify can run, so its answers would be noise. Train it first: "
            "pass it as model_name_or_path, or to from_encoder."
        )
    kind = kind_of(task)
    stock, report = load_trained(kind, name, hub)
    if isinstance(kind, TokenKind):
        if not isinstance(layer := getattr(stock, kind.stock_layer, None), torch.nn.Linear):
            raise UsageError(f"The head of {name} is not one linear layer, so hf_unify cannot take it over.")
        return stock, task, _weights(layer, "output"), report
    head = STOCK_HEADS[stock.config.model_type]
    weights: dict[str, torch.Tensor] = {}
    for path, prefix in ((head.dense, "layers.0"), (head.norm, "norm"), (head.output, "output")):
        weights |= _weights(stock.get_submodule(path), prefix) if path else {}
    return stock, task, weights, report
