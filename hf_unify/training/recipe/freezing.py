"""Freezing the encoder from the bottom up as a run goes on (Brock et al. 2017, "FreezeOut").

The lower layers settle first, and a frozen layer costs a third of a trained one, as it needs no backward pass.
"""

from typing import Any

from torch import nn
from transformers import PreTrainedModel, TrainerCallback, TrainerState

# A shallower encoder has no layers to spare.
_FEWEST_LAYERS = 4


def weights_by_depth(encoder: PreTrainedModel) -> list[list[nn.Parameter]]:
    """Each layer's weights, the first with the embeddings. Empty unless the encoder is a deep stack of layers."""
    count = getattr(encoder.config, "num_hidden_layers", 0)
    stacks = [
        (owner, part)
        for owner in encoder.modules()
        for part in owner.children()
        if isinstance(part, nn.ModuleList) and len(part) == count
    ]
    if len(stacks) != 1 or count < _FEWEST_LAYERS or not hasattr(encoder, "embeddings"):
        return []
    owner, stack = stacks[0]
    # Every layer reads DeBERTa's and MPNet's relative positions, so training those would need the whole backward pass.
    beside = [] if owner is encoder else [part for part in owner.children() if part is not stack]
    first, *others = stack
    return [list(part.parameters()) for part in (nn.ModuleList([encoder.embeddings, *beside, first]), *others)]


class LayerFreezing(TrainerCallback):
    """Of n layers, the lowest trains for 1/n of the steps, the next for 2/n, and the last to the end.

    It goes by the step alone, so a resumed run and every rank freeze the same layers.
    """

    def __init__(self, encoder: PreTrainedModel) -> None:
        self.layers = weights_by_depth(encoder)

    def on_step_begin(self, args: Any, state: TrainerState, control: Any, optimizer: Any = None, **_: Any) -> None:
        for layer in self.layers[: state.global_step * len(self.layers) // state.max_steps]:
            for weight in layer:
                weight.requires_grad_(False)
                # Its moments would take twice its size, in memory and in each checkpoint.
                optimizer.state.pop(weight, None)
