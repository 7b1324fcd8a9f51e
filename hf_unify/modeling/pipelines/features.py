"""The `feature-extraction` pipeline: the encoder's vector for each token, as the stock one gives them."""

from typing import Any

from ..base_model import longest_input
from ..errors import UsageError, require_choice
from ..inputs import split_inputs
from ..task import Task
from .base import UnifyPipeline

# Callers of the stock pipeline pass `padding`. No text's answer has any.
_TOKENIZING = ("truncation", "max_length", "padding")


class FeaturePipeline(UnifyPipeline):
    name = "feature-extraction"
    option_names = ("return_tensors", "tokenize_kwargs", *_TOKENIZING)

    def _forward(self, inputs: list[Any], return_tensors: bool = False, **options: Any) -> list[Any]:
        """Each text's (1, tokens, width)."""
        options |= options.pop("tokenize_kwargs", None) or {}
        for option in options:
            require_choice("key of tokenize_kwargs", option, _TOKENIZING)
        texts, _ = split_inputs(Task(self.name, "classification", ["text"]), inputs)
        featurizer, longest = self.model.featurizer, longest_input(self.model.encoder.config)
        most = min(options.get("max_length") or longest, longest)
        by_text, room = featurizer.token_ids(texts), featurizer.room(most, False, [None])
        cuts = options.get("truncation", options.get("max_length")) not in (None, False, "do_not_truncate")
        if not cuts and any(len(ids) > room for ids in by_text):
            raise UsageError(
                f"A text has more than {most} tokens. Pass truncation=True, or use Predictor.embed, which reads it all."
            )
        found = self.answerer.token_features([featurizer.join(None, ids, None, most) for ids in by_text])
        return [features[None] if return_tensors else [features.tolist()] for features in found]
