"""The whole model as one ONNX file, from a tokenizer's output to each task's logits, and what those mean."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..inference.exported_encoder import PLACES
from ..inference.runtime import onnx, run_session, start_session
from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel, longest_input
from ..modeling.encoder.encoding import Tokens, read
from ..modeling.kinds.sentence.base import SentenceKind
from ..modeling.kinds.sentence.classification import Classification
from ..modeling.kinds.sentence.multi_label import ThresholdedKind
from ..modeling.kinds.span.kind import Span
from ..modeling.kinds.table import kind_of
from ..modeling.questions import question_texts
from ..modeling.task import Task
from .samples import uneven_batch
from .tracing import PADDED, Axes, refusing, require_close, sample_mask, trace

# The keys of a task that someone who reads its logits needs, where it has them.
_TASK_KEYS = (
    *("kind", "labels", "bounded", "sureness_weights"),
    *("text_columns", "text_separator", "max_seq_length", "doc_stride", "max_question_length", "max_answer_length"),
)


def _is_asked(model: UnifyModel, task: Task) -> bool:
    """Whether each of the task's questions goes before the text, in a sequence of its own."""
    return model.prefixes(task) != [None]


class _Places(nn.Module):
    """The mask to the `PLACES` that the encoder takes, so that the graph drops the padding by itself."""

    def __init__(self, first_only: bool) -> None:
        super().__init__()
        self.first_only = first_only

    def forward(self, attention_mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        real, lengths = attention_mask.flatten().nonzero()[:, 0], attention_mask.sum(1)
        return real, lengths.cumsum(0) - lengths if self.first_only else torch.arange(real.shape[0])


class _Heads(nn.Module):
    """The encoder's (read, width) features to each task's logits."""

    def __init__(self, model: UnifyModel) -> None:
        super().__init__()
        self.model, self.tasks, answerer = model, list(model.trained_tasks.values()), Answerer(model, "fp32")
        self.first_only = all(model.head_of(task).reads == "first" for task in self.tasks)
        self.questions = [answerer.question_inputs(task) for task in self.tasks]

    def sample(self, mask: torch.Tensor) -> dict[str, torch.Tensor]:
        size = len(mask) if self.first_only else int(mask.sum()), self.model.encoder.config.hidden_size
        return {"features": torch.randn(size, generator=torch.Generator().manual_seed(0)), "attention_mask": mask}

    def forward(self, features: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        model, mask, outputs = self.model, attention_mask, []
        if not self.first_only:
            features = F.embedding((mask.flatten().cumsum(0) - 1).clamp(min=0).view_as(mask), features)
        for task, questions in zip(self.tasks, self.questions, strict=True):
            head = model.head_of(task)
            seen = features if self.first_only else read(features, mask, head.reads)
            # Tasks ask different numbers of questions, so the graph cannot group a text's sequences.
            outputs.append(head(seen) if _is_asked(model, task) else model.score(task, seen, mask, **questions))
        return tuple(outputs)


def _output_name(task: Task) -> str:
    return f"{task.name}.logits"


def _traced_heads(heads: _Heads, path: Path) -> Any:
    inputs: Axes = {"features": ("tokens_read",), "attention_mask": PADDED}
    outputs = {_output_name(task): PADDED if kind_of(task).reads_tokens else PADDED[:1] for task in heads.tasks}
    # A head may take the length as a plain number, to rank padding last. The longest then serves any other.
    sample = heads.sample(sample_mask(longest_input(heads.model.encoder.config)))
    other = heads.sample(uneven_batch(heads.model).attention_mask)
    with refusing("This model's heads cannot go into an ONNX file, so leave out --onnx"), torch.no_grad():
        trace(heads, sample, inputs, outputs, path)
        found = run_session(start_session(str(path), 1), {name: part.numpy() for name, part in other.items()})
        for logits, expected in zip(found, heads(**other), strict=True):
            require_close(torch.from_numpy(logits), expected)
    return onnx.load(path)


def whole_graph(model: UnifyModel, encoder: Any, scratch: Path) -> Any:
    """Joins the heads to the `onnx.ModelProto` of the encoder. `model` runs that, and encodes the questions with it."""
    heads, path = _Heads(model), scratch / "ends.onnx"
    trace(_Places(heads.first_only), {"attention_mask": sample_mask()}, {"attention_mask": PADDED}, PLACES, path)
    before, after = (
        onnx.compose.add_prefix_graph(part.graph, prefix, rename_inputs=False, rename_outputs=False)
        for prefix, part in (("places/", onnx.load(path)), ("heads/", _traced_heads(heads, path)))
    )
    assert model.tokenizer is not None
    # A runtime refuses an input that the graph lacks, so it takes all that the tokenizer gives.
    taken = {*model.tokenizer.model_input_names, "attention_mask", *(port.name for port in encoder.graph.input)}
    parts = before, encoder.graph, after
    graph = onnx.helper.make_graph(
        [node for part in parts for node in part.node],
        "hf_unify",
        [
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, PADDED)
            for name in Tokens._fields
            if name in taken
        ],
        after.output,
        [weight for part in parts for weight in part.initializer],
        # `Predictor` cuts the encoder out again at these.
        value_info=[*before.output, *encoder.graph.output],
    )
    return onnx.helper.make_model(
        graph, ir_version=encoder.ir_version, opset_imports=encoder.opset_import, producer_name="hf_unify"
    )


def _described(model: UnifyModel, task: Task) -> dict[str, Any]:
    kind, saved = kind_of(task), task.to_dict()
    entry = {"output": _output_name(task), "takes_pairs": kind.takes_pairs}
    entry |= {key: saved[key] for key in _TASK_KEYS if key in saved}
    if isinstance(kind, SentenceKind):
        entry |= dict(zip(("scale", "shift"), kind.stock_scaling(), strict=True))
        entry["text_prefix"] = model.config.text_prefix
    if isinstance(kind, Classification) and kind.none_of_these < kind.width:
        entry["unknown_label"] = kind.labels[kind.none_of_these]
    if isinstance(kind, ThresholdedKind):
        entry["threshold"] = 0.5 if task.threshold is None else task.threshold
    if isinstance(kind, Span):
        entry["threshold"] = kind.null_threshold
    if _is_asked(model, task):
        entry["questions"] = [text for text, _ in question_texts(task)]
        entry["separator"] = "".join(map(model.featurizer.backend.id_to_token, model.featurizer.separator))
    return entry


def described_tasks(model: UnifyModel) -> dict[str, dict[str, Any]]:
    """What turns each task's logits into its answers. docs/export.md has the rules."""
    return {name: _described(model, task) for name, task in model.trained_tasks.items()}
