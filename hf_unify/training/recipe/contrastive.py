"""A loss on the pairs within a batch, for tasks with few rows (Khosla et al. 2020, "Supervised Contrastive Learning").

A head can fit a few rows without the encoder learning anything. This loss asks the encoder itself to put texts of one
label together, as SetFit's pairs do, and gets all the pairs of a batch from one pass.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.nn import functional as F

from ...modeling.base_model import UnifyModel
from ...modeling.encoder.packing import MASKED
from ...modeling.kinds.sentence.single_label import SingleLabelKind
from ...modeling.kinds.table import kind_of
from ...modeling.task import ResolvedTask

_TEMPERATURE = 0.3
# The loss has half its weight at this many rows for each label, and fades beyond.
_HALF_WEIGHT_ROWS = 64
_LEAST_WEIGHT = 0.25
# With more labels than a batch has rows, few rows meet another of their label, and the loss does harm.
_MOST_LABELS = 32
_TINY = 1e-30


def contrastive_weight(model: UnifyModel, task: ResolvedTask, rows: int) -> float:
    """0 where the loss does not apply. It is for encoders whose mean was trained on cosines."""
    reads_text_alone = not task.takes_pairs and model.prefixes(task) == [None]
    if not (isinstance(kind_of(task), SingleLabelKind) and reads_text_alone and model.config.pooling == "mean"):
        return 0.0
    weight = 1 / (1 + (rows / len(task.labels) / _HALF_WEIGHT_ROWS) ** 2)
    has_pairs = len(task.labels) <= _MOST_LABELS
    return weight if weight >= _LEAST_WEIGHT and has_pairs and not model.encoder_is_frozen else 0.0


@contextmanager
def features_given_to(heads: Iterable[nn.Module]) -> Iterator[list[torch.Tensor]]:
    """In the order in which the heads are called."""
    given: list[torch.Tensor] = []
    with ExitStack() as hooks:
        for head in heads:
            hooks.enter_context(head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])))
        yield given


def contrastive_loss(
    features: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor | None = None
) -> torch.Tensor:
    """`features` is (rows, width). Each row should find the others of its class among the batch.

    A row's weight counts both where it seeks and where it is found.
    """
    unit = F.normalize(features.float(), dim=1)
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    weights = unit.new_ones(len(unit)) if weights is None else weights.clamp(min=_TINY)
    log_shares = (unit @ unit.T / _TEMPERATURE + weights.log()).masked_fill(itself, MASKED).log_softmax(1)
    alike = ((classes[:, None] == classes) & ~itself) * weights
    # A row whose only partners weigh next to nothing has as good as none.
    return -(weights * ((log_shares - weights.log()) * alike).sum(1) / alike.sum(1).clamp(min=1)).mean()
