"""What the pipelines share."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from transformers import Pipeline

from ..answering import Answerer
from ..base_model import UnifyModel
from ..encoder.fusing import fuse_layers
from ..errors import UsageError, listing, require_choice
from ..kinds.base import Record
from ..kinds.table import kind_of

# Inputs that are taken from a stream at a time, so that those of like length can share a pass.
_STREAMED_AT_ONCE = 256


class UnifyPipeline(Pipeline):
    """`Answerer` tokenizes, batches and decodes, so `_forward` takes a list of inputs and gives their answers."""

    name: str
    # What may be passed when the pipeline is built, or with a call.
    option_names: tuple[str, ...] = ()

    def __init__(self, model: UnifyModel, precision: str | None = None, **options: Any) -> None:
        super().__init__(model.eval(), model.tokenizer, task=self.name, **options)
        fuse_layers(model.encoder)
        self.answerer = Answerer(model, precision)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        for option in options:
            require_choice(f"option of the {self.name} pipeline", option, (*self.option_names, "batch_size"))
        top_k = options.get("top_k")
        if top_k is not None and top_k < 1:
            raise UsageError(f"top_k must be 1 or more, but is {top_k}.")
        return {}, options, {}

    def push_to_hub(self, *args: Any, **options: Any) -> Any:
        """The model's own push. The one that a pipeline inherits would make a public repository."""
        return self.model.push_to_hub(*args, **options)

    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def postprocess(self, answers: Any) -> Any:
        return answers

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Takes one input, or many."""
        if not isinstance(inputs, str | Mapping):
            return self.answer_all(inputs, options)
        [answer] = self.answer_all([inputs], options)
        return answer

    def answer_some(self, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
        return list(self.forward(inputs, **options))

    def answer_all(self, inputs: Iterable[Any], options: dict[str, Any]) -> list[Any] | Iterator[Any]:
        """A list for a list. A generator or a data set is read as its answers are."""
        options = {"batch_size": self._batch_size} | self._forward_params | self._sanitize_parameters(**options)[1]
        self.answerer.batch_size = options.pop("batch_size")
        if isinstance(inputs, list | tuple):
            return self.answer_some(list(inputs), options)
        stream = iter(inputs)
        parts = iter(lambda: list(islice(stream, _STREAMED_AT_ONCE)), [])
        return (answer for part in parts for answer in self.answer_some(part, options))

    def records(self, inputs: list[Any], task_name: str | None, top_k: int = 1, **fields: Any) -> list[Record]:
        """What `Predictor.predict` gives. `fields` that are not None stand in for those of the task."""
        task = self.model.tasks[self.chosen_task(task_name)]
        task = self.model.resolve(replace(task, **{key: value for key, value in fields.items() if value is not None}))
        return self.answerer.predict(task, inputs, top_k)

    def chosen_task(self, task_name: str | None) -> str:
        fitting = [name for name, task in self.model.tasks.items() if kind_of(task).pipeline == self.name]
        if not fitting:
            raise UsageError(f"None of this model's tasks, {listing(self.model.tasks)}, is for {self.name}.")
        if task_name is None and len(fitting) > 1:
            raise UsageError(f"Pass task_name: for {self.name}, this model has {listing(fitting)}.")
        require_choice(f"{self.name} task", task_name or fitting[0], fitting)
        return task_name or fitting[0]
