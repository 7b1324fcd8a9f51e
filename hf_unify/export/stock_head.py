"""Our sentence head as the weights of a stock one: a dense layer, an activation, and an output layer."""

from typing import NamedTuple

import torch
from torch import nn
from transformers.activations import get_activation

from ..modeling.errors import UsageError
from ..modeling.heads.sentence import SentenceHead
from ..modeling.kinds.table import kind_of, sentence_kind_of
from ..modeling.task import Task

# At this scale, tanh changes a feature of 10 by 3e-5 of itself.
_TANH_SCALE = 2.0**-10
# Above this, GELU is the identity in fp32.
_GELU_REACH = 6.0


class Affine(NamedTuple):
    """`weight` is (outputs, inputs)."""

    weight: torch.Tensor
    bias: torch.Tensor

    @classmethod
    def of(cls, layer: nn.Module) -> Affine:
        return cls(layer.get_parameter("weight").detach(), layer.get_parameter("bias").detach())

    def scaled(self, factor: float, shift: float = 0.0) -> Affine:
        return Affine(self.weight * factor, self.bias * factor + shift)

    def padded(self, outputs: int) -> Affine:
        extra = outputs - len(self.bias)
        return Affine(nn.functional.pad(self.weight, (0, 0, 0, extra)), nn.functional.pad(self.bias, (0, extra)))


def _calibrated(output: Affine, task: Task) -> Affine:
    """The layer whose logits the stock pipeline turns into our scores."""
    kind = sentence_kind_of(task)
    output = output.scaled(*kind.stock_scaling())
    # One logit z for two labels: the softmax of (0, z) is its sigmoid.
    return Affine(*(part.flip(0) for part in output.padded(2))) if len(kind.labels) > kind.width else output


def _through(activation: str, linear: Affine, largest_feature: float) -> tuple[Affine, Affine]:
    """Two layers that compute `linear` in spite of the activation between them."""
    count, size = linear.weight.shape
    identity = Affine(torch.eye(size), torch.zeros(size))
    if activation == "tanh":
        return identity.scaled(_TANH_SCALE), Affine(linear.weight / _TANH_SCALE, linear.bias)
    if 2 * count <= size:
        # f(z) - f(-z) = z for ReLU and GELU, with no large numbers for half precision to round.
        both_signs = Affine(*(torch.cat([part, -part]) for part in linear)).padded(size)
        return both_signs, Affine(identity.weight[:count] - identity.weight[count : 2 * count], torch.zeros(count))
    shift = largest_feature + _GELU_REACH
    return identity.scaled(1.0, shift), Affine(linear.weight, linear.bias - shift * linear.weight.sum(1))


def _bounded_score(output: Affine, task: Task) -> tuple[Affine, Affine]:
    """sigmoid(z) = (1 + tanh(z / 2)) / 2, so a stock tanh can be our sigmoid."""
    (low, high), size = task.ends, output.weight.shape[1]
    first_only = Affine(torch.eye(1, size), torch.zeros(1))
    return output.scaled(0.5).padded(size), first_only.scaled((high - low) / 2, (high + low) / 2)


def stock_layers(
    head: SentenceHead, task: Task, activation: str, has_norm: bool, largest_feature: float
) -> tuple[Affine, Affine]:
    """The stock dense and output layers. A `UsageError` gives the reason where there are none."""
    output, is_bounded = Affine.of(head.output), bool(task.bounded)
    if has_norm != isinstance(head.norm, nn.LayerNorm):
        raise UsageError("the stock head of this encoder normalises its features, and this head does not")
    if is_bounded and (head.layers or activation != "tanh"):
        raise UsageError("its score passes through a sigmoid, for which the stock head has no place")
    if is_bounded:
        return _bounded_score(output, task)
    if not head.layers:
        return _through(activation, _calibrated(output, task), largest_feature)
    if len(head.layers) > 1 or type(head.activation) is not type(get_activation(activation)):
        raise UsageError(f"the stock head has one hidden layer, with {activation}, and this head's layers differ")
    if has_norm:
        # The stock norm may have no bias, so the output layer takes it over.
        output = Affine(output.weight, output.bias + output.weight @ Affine.of(head.norm).bias)
    return Affine.of(head.layers[0]), _calibrated(output, task)


def label_fields(task: Task) -> dict[str, object]:
    """What the stock config needs, for its pipeline to name and scale the logits as we do."""
    kind = kind_of(task)
    labels = kind.labels or ([] if kind.reads_tokens else [task.name])
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    return {key: value or None for key, value in names.items()} | {"problem_type": getattr(kind, "problem_type", None)}
