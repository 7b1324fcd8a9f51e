"""A stock classifier whose head cannot be taken over, such as BART's, run whole in the place of a model's encoder."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.encoder.encoding import Reads, Tokens, encode, encoder_inputs
from ..modeling.encoder_checks import PROBE, probing
from ..modeling.errors import UsageError, first_line
from ..modeling.kinds.table import kind_of
from ..modeling.loading import load_tokenizer
from ..modeling.models import MultiHeadModel
from ..modeling.stock import load_trained
from ..modeling.task import Task


class _WholeClassifier(nn.Module):
    """Its summary of a sequence is the stock model's logits."""

    def __init__(self, stock: PreTrainedModel) -> None:
        super().__init__()
        self.stock, self.config = stock, stock.config
        # A decoder would keep keys and values that nothing reads.
        self.config.use_cache = False

    def run_graph(self, tokens: Tokens, reads: Reads, focus: torch.Tensor | None) -> torch.Tensor:
        if reads != "summary":
            return encode(self.stock.base_model, tokens, reads)
        return self.stock(**encoder_inputs(self.config, tokens), attention_mask=tokens.attention_mask).logits


class _NoHead(nn.Identity):
    reads: Reads = "summary"


def load_whole_classifier(name: str, task: Task, hub: dict[str, Any]) -> UnifyModel:
    """For prediction only. Its batches are sorted by length, but padded."""
    stock, _ = load_trained(kind_of(task), name, hub)
    model = MultiHeadModel.from_encoder(_WholeClassifier(stock), [task])
    model.tokenizer, model.heads[model.head_key(task)] = load_tokenizer(name, hub), _NoHead()
    model.mark_trained(task)
    _require_stock_answers(model, stock, name)
    return model


def _require_stock_answers(model: UnifyModel, stock: PreTrainedModel, name: str) -> None:
    """A family may need other inputs than ours, or padding on the left."""
    texts, pairs = PROBE, (PROBE[0], PROBE[0])
    rows = model.featurizer.rows(texts, pairs, None)
    refusal = f"hf_unify cannot run the {type(stock).__name__} of {name}. Use transformers' pipeline for it."
    assert model.tokenizer is not None
    try:
        ours = torch.from_numpy(Answerer(model, "fp32").outputs(model.task_named(None), rows))
        with probing(stock):
            inputs = (model.tokenizer(*pair, return_tensors="pt") for pair in zip(texts, pairs, strict=True))
            expected = torch.cat([stock(**one).logits for one in inputs])
    # A family that we do not know may fail in any way.
    except Exception as error:
        raise UsageError(f"{refusal} {first_line(error)}") from error
    if not torch.allclose(ours, expected, rtol=1e-3, atol=1e-3):
        raise UsageError(f"{refusal} Its answers would differ here.")
