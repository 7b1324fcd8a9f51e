"""Speed-ups that only training needs, or that change the whole process. Each has a parity test."""

from transformers import PreTrainedModel

from ..modeling.encoder.fusing import fuse_layers
from .dropout import replace_dropout


def speed_up(encoder: PreTrainedModel) -> None:
    """Changes how the encoder runs, and neither its weights nor what is saved."""
    replace_dropout(encoder)
    fuse_layers(encoder)
