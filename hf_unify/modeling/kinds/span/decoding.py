"""Start and end logits to answers, as characters of the original context."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ..base import Record
from ..words import trimmed


class Candidate(NamedTuple):
    text: str
    start: int
    end: int
    logit: float
    start_logit: float = 0.0


class SpanAnswer(NamedTuple):
    """A question's best spans, best first, with its no-answer logit and the log-sum that turns logits into scores."""

    spans: list[Candidate]
    null_logit: float
    log_total: float

    @property
    def null_odds(self) -> float:
        return self.null_logit - self.spans[0].logit if self.spans else math.inf

    def ranked(self, threshold: float) -> list[Candidate]:
        """The spans, with "no answer" placed before the first that it beats by more than `threshold`."""
        kept = sum(self.null_logit - span.logit <= threshold for span in self.spans)
        return [*self.spans[:kept], Candidate("", 0, 0, self.null_logit), *self.spans[kept:]]

    def record(self, threshold: float, top_k: int = 1) -> Record:
        records = [
            {
                "prediction": span.text,
                "score": math.exp(span.logit - self.log_total),
                "start": span.start,
                "end": span.end,
            }
            for span in self.ranked(threshold)[:top_k]
        ]
        return records[0] if top_k == 1 else records[0] | {"top_k": records}


def window_table(
    logits: torch.Tensor,
    context_starts: Sequence[int],
    starts: Sequence[Sequence[int]],
    ends: Sequence[Sequence[int]],
    max_answer_length: int,
    top_k: int,
) -> np.ndarray:
    """Logits (windows, length, 2) to (windows, 1 + candidates, 4).

    A window's first row is its no-answer logit and log-sum. The others are its best spans: logit, first character, end
    character and start logit. `context_starts` says where each window's context begins among its tokens.
    """
    count, length, _ = logits.shape
    characters = np.zeros((2, count, length), dtype=np.int64)
    for window, begin in enumerate(context_starts):
        characters[:, window, begin : begin + len(starts[window])] = starts[window], ends[window]
    null = logits[:, 0]
    # Question tokens, special tokens and bare spaces cover no characters.
    in_context = logits.masked_fill(torch.from_numpy(characters[1] <= characters[0])[..., None], -math.inf)
    log_total = torch.logaddexp(in_context.logsumexp(1), null).sum(1)

    reach = min(max_answer_length, length)
    end_logits = F.pad(in_context[..., 1], (0, reach - 1), value=-math.inf).unfold(1, reach, 1)
    # Spares stand in for spans that turn out blank or equal once they are characters.
    wanted = 2 * top_k + 1
    # The best spans begin at the starts whose own best span is best, so only those need ranking in full.
    best_starts = (in_context[..., 0] + end_logits.amax(2)).topk(min(wanted, length)).indices
    rows = torch.arange(count)[:, None]
    band = (in_context[rows, best_starts, :1] + end_logits[rows, best_starts]).flatten(1)
    scores, cells = F.pad(band, (0, wanted), value=-math.inf).topk(wanted)
    first = best_starts.gather(1, (cells // reach).clamp(max=best_starts.shape[1] - 1))
    last = (first + cells % reach).clamp(max=length - 1)

    table = np.zeros((count, 1 + wanted, 4))
    table[:, 0, 0], table[:, 0, 1] = null.sum(1).numpy(), log_total.numpy()
    offsets = torch.from_numpy(characters)
    for column, values in enumerate((scores, offsets[0][rows, first], offsets[1][rows, last], logits[rows, first, 0])):
        table[:, 1:, column] = values.numpy()
    return table


def span_answer(tables: Iterable[np.ndarray], context: str, top_k: int) -> SpanAnswer:
    """Merges the windows of one question."""
    windows = [table.tolist() for table in tables]
    spans: dict[tuple[int, int], Candidate] = {}
    for logit, first, last, start_logit in sorted((row for window in windows for row in window[1:]), reverse=True):
        if logit == -math.inf or len(spans) == top_k:
            break
        start, end = trimmed(context, int(first), int(last))
        if start < end:
            spans.setdefault((start, end), Candidate(context[start:end], start, end, logit, start_logit))
    # One window's log-sum serves them all, so that scores fall in the order of the logits.
    log_total = max(windows, key=lambda window: window[1][0])[0][1]
    return SpanAnswer(list(spans.values()), min(window[0][0] for window in windows), log_total)
