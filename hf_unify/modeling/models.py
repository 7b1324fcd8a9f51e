"""The public model classes."""

from collections.abc import Iterable
from typing import Any

import torch
from transformers.modeling_outputs import QuestionAnsweringModelOutput

from .base_model import UnifyModel
from .configuration import MultiHeadConfig, SpanConfig
from .errors import UsageError, listing
from .kinds.span.kind import Span
from .kinds.table import kind_of
from .loading import hub_options, read_config
from .pipeline_access import ModelWithPipelines
from .qa_head_model import QAHeadModel
from .stock import stock_task
from .task import Task

# What only the stock, padded call of the encoder can take or give.
_ENCODER_OPTIONS = ("position_ids", "inputs_embeds", "output_hidden_states", "output_attentions")


class MultiHeadModel(ModelWithPipelines):
    """One encoder, with a head for each task."""

    config_class = MultiHeadConfig


class SpanModel(ModelWithPipelines):
    """One span task, with the inputs and outputs of the stock `*ForQuestionAnswering` classes."""

    config_class = SpanConfig

    @staticmethod
    def can_hold(tasks: Iterable[Task]) -> bool:
        return [isinstance(kind_of(task), Span) for task in tasks] == [True]

    def build_heads(self) -> None:
        if not self.can_hold(self.tasks.values()):
            raise UsageError(f"SpanModel holds one span task, but got {listing(self.tasks)}. Use MultiHeadModel.")
        super().build_heads()

    def forward(  # type: ignore[override]
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        start_positions: torch.Tensor | None = None,
        end_positions: torch.Tensor | None = None,
        return_dict: bool = True,
        **kwargs: Any,
    ) -> Any:
        if start_positions is not None and end_positions is not None:
            kwargs["labels"] = torch.stack([start_positions.view(-1), end_positions.view(-1)], dim=1)
        options = {key: value for key in _ENCODER_OPTIONS if (value := kwargs.pop(key, None)) is not None}
        inner: dict[str, Any] = {}
        if any(value is not False for value in options.values()):
            options |= {} if token_type_ids is None else {"token_type_ids": token_type_ids}
            inner = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **options)
            kwargs["features"] = hidden = inner["last_hidden_state"]
            attention_mask = hidden.new_ones(hidden.shape[:2]) if attention_mask is None else attention_mask
        scored = super().forward(input_ids, attention_mask, token_type_ids, **kwargs)
        output = QuestionAnsweringModelOutput(
            loss=scored.loss,
            start_logits=scored.logits[..., 0].contiguous(),
            end_logits=scored.logits[..., 1].contiguous(),
            hidden_states=inner.get("hidden_states"),
            attentions=inner.get("attentions"),
        )
        return output if return_dict else output.to_tuple()


MODELS: dict[str, type[UnifyModel]] = {
    model.config_class.model_type: model for model in (MultiHeadModel, QAHeadModel, SpanModel)
}


def load_model(name: str, **options: Any) -> UnifyModel:
    """Any checkpoint of ours, or a stock one with a trained head, as the class that fits it."""
    saved = read_config(name, hub_options(options))
    stock = stock_task(saved)
    for_stock = SpanModel if stock is not None and SpanModel.can_hold([stock]) else MultiHeadModel
    model: UnifyModel = MODELS.get(saved["model_type"], for_stock).from_pretrained(name, **options)
    return model
