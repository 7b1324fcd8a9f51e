"""Training on those windows of a long text that have the most say in its answer.

Reading a window costs a third of training on it, and most of a long text's windows have next to no say.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import torch

from ...modeling.base_model import UnifyModel
from ...modeling.encoder.encoding import Tokens, encode_in_passes
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.table import kind_of
from ...modeling.task import ResolvedTask

_TRAINED_WINDOWS = 3


@torch.no_grad()
def with_telling_windows(model: UnifyModel, task: ResolvedTask, inputs: dict[str, Any], seed: int) -> dict[str, Any]:
    """The batch with a few windows of each row, drawn by their weights."""
    parts, kind = inputs.get("parts", [1]), kind_of(task)
    if max(parts) <= _TRAINED_WINDOWS or "features" in inputs or not isinstance(kind, LabelledKind):
        return inputs
    tokens, questions = Tokens._make(inputs[name] for name in Tokens._fields), len(model.prefixes(task))
    logits = model.logits(task, tokens, encode_in_passes, phrasing=inputs["phrasing"], asked=inputs.get("asked"))
    random, kept = np.random.default_rng(seed), []
    for first, weights in zip(
        accumulate(parts, initial=0), kind.window_weights(logits.float().cpu()).split(parts), strict=False
    ):
        # With Gumbel noise, the highest few are a draw without replacement.
        draws = weights.log_softmax(0).amax(1).numpy() + random.gumbel(size=len(weights))
        kept += sorted((first + np.argsort(-draws)[:_TRAINED_WINDOWS]).tolist())
    sequences = [window * questions + question for window in kept for question in range(questions)]
    chosen = {name: inputs[name][sequences] for name in (*Tokens._fields, "sequences")}
    return inputs | chosen | {"parts": [min(count, _TRAINED_WINDOWS) for count in parts]}
