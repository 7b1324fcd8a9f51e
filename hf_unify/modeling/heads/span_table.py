"""The table of span heads."""

from inspect import signature

from ..errors import UsageError, require_choice
from ..span_head import SpanHead
from ..task import Task
from .cnn import CnnSpanHead
from .context_cnn import ContextCnnSpanHead
from .lstm import LstmSpanHead


class LinearSpanHead(SpanHead):
    """The head of the stock question-answering classes."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__(hidden_size)


SPAN_HEADS: dict[str, type[SpanHead]] = {
    "linear": LinearSpanHead,
    "cnn": CnnSpanHead,
    "context_cnn": ContextCnnSpanHead,
    "lstm": LstmSpanHead,
}


def check_span_head(task: Task) -> None:
    require_choice("span_head", task.span_head, SPAN_HEADS)
    known = list(signature(SPAN_HEADS[str(task.span_head)]).parameters)[1:]
    for option, value in task.head_options.items():
        require_choice(f"option of the {task.span_head} span head", option, known)
        sizes = value if isinstance(value, list | tuple) else [value]
        if not isinstance(value, bool) and not (sizes and all(isinstance(size, int) and size > 0 for size in sizes)):
            raise UsageError(f"head_options.{option} must be whole and positive, or true or false, but is {value!r}.")
