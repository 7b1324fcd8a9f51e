"""Puts the leaner layers in the place of an encoder's own, where its family has them."""

from contextlib import suppress

from transformers import PreTrainedModel

from .bert_layers import FAMILIES, FusedForward
from .deberta_layers import DebertaForward


def fuse_layers(encoder: PreTrainedModel) -> None:
    family = encoder.config.model_type
    # A checkpoint's copy of this file may meet a later transformers, whose layers have other parts.
    with suppress(AttributeError):
        if family in FAMILIES:
            attribute, parts = FAMILIES[family]
            stack = getattr(encoder, attribute)
            stack.forward = FusedForward(stack, parts)
        elif family == "deberta-v2" and DebertaForward.suits(encoder):
            encoder.forward = DebertaForward(encoder)
