"""The model that owns the encoder, the tasks and the heads."""

import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, Self, get_args

import numpy as np
import torch
from torch import nn
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from .configuration import UnifyConfig
from .encoder.encoding import Encode, Reads, Tokens, allow_packing, encode, encode_in_passes, first_position, read
from .encoder.precision import to_device
from .encoder_checks import PROBE, probing, require_finite, require_own_tokenizer, require_reading
from .errors import UsageError, listing, require_choice
from .hub.portable_model import PortableModel
from .kinds.table import as_of_format, kind_of, resolve
from .loading import (
    hub_options,
    load_encoder,
    load_tokenizer,
    public_name,
    read_config,
    reading_weights,
    stated_reading,
)
from .stock import load_stock, stock_logits
from .task import ResolvedTask, Task
from .text.featurizer import Featurizer, Joined, TokenRows


@dataclass
class TaskOutput(ModelOutput):
    """`logits` is (rows, labels), or (rows, length, width) for a head on tokens, or those by task."""

    loss: torch.Tensor | None = None
    logits: Any = None


def longest_input(encoder_config: Any) -> int:
    return int(getattr(encoder_config, "max_position_embeddings", 512) - first_position(encoder_config))


class UnifyModel(PortableModel):
    config_class = UnifyConfig
    base_model_prefix = "encoder"
    supports_gradient_checkpointing = True
    # The loss is a batch's mean, so Trainer has to divide it by the accumulation steps.
    accepts_loss_kwargs = False
    encoder_is_frozen = False
    # Whether the head scores a text against questions that are encoded apart from it.
    shares_text = False
    _supports_sdpa = True
    _supports_attention_backend = True

    def __init__(
        self,
        config: UnifyConfig,
        encoder: PreTrainedModel | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> None:
        wants_stock_attention = config._attn_implementation is not None
        encoder_attention = config.encoder_config._attn_implementation
        super().__init__(config)
        if encoder is None:
            config.encoder_config._attn_implementation = encoder_attention if wants_stock_attention else None
            encoder = AutoModel.from_config(config.encoder_config)
        self.encoder = encoder
        config.encoder_config = encoder.config
        if getattr(encoder, "pooler", None) is not None:
            # Some encoders call their pooler without looking whether they have one.
            encoder.pooler = None if "add_pooling_layer" in signature(type(encoder)).parameters else nn.Identity()
        if not wants_stock_attention:
            allow_packing(encoder)
        # Kept here so that whatever saves or pushes the model writes a whole checkpoint.
        self.tokenizer = tokenizer
        self.tasks: dict[str, ResolvedTask] = {}
        for saved in list(config.tasks):
            self.set_task(Task(**saved))
        self.heads = nn.ModuleDict()
        self.build_heads()
        self.post_init()

    @classmethod
    def from_encoder(
        cls,
        encoder: str | os.PathLike[str] | PreTrainedModel,
        tasks: Iterable[Task],
        tokenizer: PreTrainedTokenizerBase | None = None,
        **options: Any,
    ) -> Self:
        """New heads on a pretrained encoder. `options` are fields of the config, or Hub options such as `token`."""
        hub = hub_options(options)
        if isinstance(encoder, str | os.PathLike):
            name = os.fspath(encoder)
            options.setdefault("base_model", public_name(name))
            encoder, tokenizer = load_encoder(name, hub), tokenizer or load_tokenizer(name, hub)
            options = stated_reading(name, hub) | options
        options.setdefault("keeps_added_tokens", True)
        for module in encoder.modules():
            module._is_hf_initialized = True
        config = cls.config_class(
            encoder_config=copy.deepcopy(encoder.config),
            tasks=[task.to_dict() for task in tasks],
            **{key: value for key, value in options.items() if key not in hub},
        )
        model = cls(config, encoder, tokenizer)
        config.untrained_heads = list(model.heads)
        if tokenizer is not None:
            model.fit_to_tokenizer()
        return model

    def fit_to_tokenizer(self) -> None:
        """Gives each added token a row of embeddings, and checks that the encoder can read a text."""
        assert self.tokenizer is not None
        self.__dict__.pop("featurizer", None)
        rows = getattr(self.encoder.config, "vocab_size", len(self.tokenizer))
        if self.tokenizer.vocab_size > rows:
            raise UsageError(
                f"The tokenizer has {self.tokenizer.vocab_size:,} tokens and the encoder {rows:,}, so it is another "
                "model's. Use the encoder's own."
            )
        if len(self.tokenizer) > rows:
            self.encoder.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        reads_first = any(head.reads != "tokens" for head in self.heads.values()) and self.config.pooling == "cls"
        require_reading(self.encoder, self.featurizer, reads_first)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """Loads a checkpoint of this class, or a stock one with a trained head."""
        name, hub = os.fspath(pretrained_model_name_or_path), hub_options(kwargs)
        model_type = read_config(name, hub).get("model_type", "")
        wants_report = kwargs.pop("output_loading_info", False)
        if not model_type.startswith("hf_unify"):
            model, report = cls._from_stock(name, hub, kwargs)
        elif model_type != cls.config_class.model_type:
            raise UsageError(f"{name} holds a {model_type} model, not a {cls.__name__}. AutoModel loads any of them.")
        else:
            with reading_weights(name):
                kwargs = {"use_kernels": False} | kwargs
                model, report = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
            if report["missing_keys"]:
                raise UsageError(f"{name} lacks the weights {listing(sorted(report['missing_keys']), 4)}.")
            require_finite(model, name)
            model.tokenizer = load_tokenizer(name, hub)
            if model.tokenizer is not None:
                require_own_tokenizer(model.tokenizer, model.config, name)
        return (model, report) if wants_report else model

    @classmethod
    def _from_stock(cls, name: str, hub: dict[str, Any], kwargs: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        stock, task, weights, report = load_stock(name, hub)
        attention, tokenizer = kwargs.get("attn_implementation"), load_tokenizer(name, hub)
        probe = None if tokenizer is None else tokenizer(*PROBE, truncation=True, max_length=40, return_tensors="pt")
        with probing(stock):
            expected: Any = probe and stock(**probe)
        model = cls.from_encoder(
            stock.base_model, [task], tokenizer, base_model=public_name(name), attn_implementation=attention
        )
        if attention:
            model.encoder.set_attn_implementation(attention)
        if f"task_{task.name}" not in model.heads:
            raise UsageError(f"{name} has a head of its own, which {cls.__name__} cannot hold. Use MultiHeadModel.")
        model.head_of(task).load_state_dict(weights)
        if probe:
            with probing(model):
                ours = model.logits(task, Tokens(*map(probe.get, Tokens._fields[:3])))
            if not torch.allclose(ours, stock_logits(expected), rtol=1e-4, atol=1e-4):
                raise UsageError(
                    f"{type(stock).__name__} does more than run its encoder and its head, so hf_unify would give other "
                    f"answers than {name} does. Run it with transformers, or train it here with fresh_heads."
                )
        model.config.untrained_heads = [key for key in model.heads if key != model.head_key(task)]
        dtype = kwargs.get("dtype")
        return (model.to(dtype) if isinstance(dtype, torch.dtype) else model).eval(), report

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.get_input_embeddings()

    def freeze_encoder(self, frozen: bool = True) -> None:
        """Feature extraction: the encoder gets no gradient, and keeps its dropout off."""
        self.encoder_is_frozen = frozen
        self.encoder.requires_grad_(not frozen).train(self.training and not frozen)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder_is_frozen:
            self.encoder.eval()
        return self

    @cached_property
    def featurizer(self) -> Featurizer:
        if self.tokenizer is None:
            raise UsageError("This model has no tokenizer. Save one beside it, or set model.tokenizer.")
        return Featurizer(self.tokenizer, self.config.text_prefix, self.config.keeps_added_tokens)

    def set_task(self, task: Task) -> None:
        """Adds or replaces a task's description, in the config too. It builds no head."""
        self.tasks[task.name] = self.resolve(task)
        # Row weights belong to one run's file, so no checkpoint names their column.
        self.config.tasks = [
            {key: value for key, value in task.to_dict().items() if key != "weight_column"}
            for task in self.tasks.values()
        ]

    def resolve(self, task: Task) -> ResolvedTask:
        return resolve(as_of_format(task, self.config.format_version), longest_input(self.config.encoder_config))

    def task_named(self, name: str | Task | None) -> ResolvedTask:
        if isinstance(name, Task):
            return self.resolve(name)
        if name is None and len(self.tasks) != 1:
            raise UsageError(f"Name a task: this model has {listing(self.tasks)}.")
        name = next(iter(self.tasks)) if name is None else name
        require_choice("task", name, self.tasks)
        return self.tasks[name]

    def head_key(self, task: Task) -> str:
        # The prefix keeps a task called `type` or `train` from hiding a method of the ModuleDict.
        return f"task_{task.name}"

    def head_of(self, task: Task) -> Any:
        return self.heads[self.head_key(task)]

    def build_heads(self) -> None:
        for task in self.tasks.values():
            if self.head_key(task) not in self.heads:
                self.heads[self.head_key(task)] = kind_of(task).build_head(self.encoder.config.hidden_size, self.config)

    def is_trained(self, task: Task) -> bool:
        return self.head_key(task) not in self.config.untrained_heads

    @property
    def trained_tasks(self) -> dict[str, ResolvedTask]:
        return {name: task for name, task in self.tasks.items() if self.is_trained(task)}

    def mark_trained(self, task: Task) -> None:
        if not self.is_trained(task):
            self.config.untrained_heads = [key for key in self.config.untrained_heads if key != self.head_key(task)]

    def prefixes(self, task: Task, phrasing: int = 0) -> list[list[int]] | list[None]:
        """The question that goes before the text in each sequence that a row becomes."""
        return [None]

    def sequences(self, task: Task, rows: TokenRows, phrasing: int = 0) -> tuple[list[Joined], list[int] | None]:
        return kind_of(task).sequences(self.featurizer, rows, self.prefixes(task, phrasing))

    def scores_by_question(self, task: Task) -> bool:
        """Whether each logit is trained as the answer to a yes-or-no question of its own."""
        return False

    def loss(self, task: Task, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return kind_of(task).loss(logits.float(), labels, self.scores_by_question(task))

    def score(
        self, task: Task, features: torch.Tensor, mask: torch.Tensor | None = None, **question_inputs: Any
    ) -> torch.Tensor:
        """What the task's head reads of each sequence, to its logits."""
        if kind_of(task).reads_tokens:
            return self.head_of(task)(features, mask)
        # Heads are too small for half precision to save time, and it would blur their probabilities.
        with torch.autocast(features.device.type, enabled=False):
            return self.head_of(task)(features.to(self.dtype))

    def logits(self, task: Task, tokens: Tokens, encode: Encode = encode, **question_inputs: Any) -> torch.Tensor:
        return self.score(task, encode(self.encoder, tokens, self.head_of(task).reads), tokens.attention_mask)

    def logits_without_task(self, tokens: Tokens) -> Any:
        """Every head's logits from one pass, by task; or the only task's."""
        if len(self.tasks) == 1:
            return self.logits(self.task_named(None), tokens)
        hidden = encode(self.encoder, tokens, "tokens")
        mask = tokens.attention_mask
        return {
            name: self.score(task, read(hidden, mask, self.head_of(task).reads), mask)
            for name, task in self.tasks.items()
        }

    def forward_together(self, tokens: Tokens, by_task: list[dict[str, Any]]) -> list[TaskOutput]:
        """Each task's output from one pass. Its inputs are `forward`'s, with the `places` of its rows in `tokens`."""
        wanted = [self.head_of(self.tasks[inputs["task"]]).reads for inputs in by_task]
        reads = max(wanted, key=get_args(Reads).index)
        run = encode_in_passes if any("parts" in inputs for inputs in by_task) else encode
        encoded, outputs = run(self.encoder, tokens, reads), []
        for inputs, own in zip(by_task, wanted, strict=True):
            features, mask = encoded.index_select(0, to_device(inputs["places"], self.device)), inputs["attention_mask"]
            features = read(features[:, : mask.shape[1]], mask, own) if reads == "tokens" else features
            # accelerate wraps `self.forward` in one autocast object. Entered twice, it would stay on for good.
            outputs.append(type(self).forward(self, **inputs, features=features))
        return outputs

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        task: str | None = None,
        host_mask: np.ndarray | None = None,
        features: torch.Tensor | None = None,
        return_dict: bool = True,
        parts: list[int] | None = None,
        together: list[dict[str, Any]] | None = None,
        **question_inputs: Any,
    ) -> Any:
        """Takes a tokenizer's padded output, or the `features` that a frozen encoder gave for it.

        `labels` are class numbers (rows,), scores (rows,), 0/1 marks (rows, labels), span ends (rows, 2), or tags
        (rows, length). Where rows are several windows or candidates side by side, `parts` counts each row's.
        """
        if features is not None:
            logits = self.score(self.task_named(task), features, attention_mask, **question_inputs)
        else:
            assert input_ids is not None, "forward needs input_ids"
            mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
            tokens = Tokens(input_ids, mask, token_type_ids, host_mask)
            if together:
                return self.forward_together(tokens, together)
            unnamed = task is None and labels is None and parts is None
            run = encode if parts is None else encode_in_passes
            logits = (
                self.logits_without_task(tokens)
                if unnamed
                else self.logits(self.task_named(task), tokens, run, **question_inputs)
            )
        if parts is not None:
            logits = kind_of(self.task_named(task)).join_parts(logits.float(), parts)
        loss = None if labels is None else self.loss(self.task_named(task), logits, labels)
        if loss is not None and self.training:
            self.mark_trained(self.task_named(task))
            if self.config.scores or self.config.training_rows_checksum:
                # They belong to weights that are about to change.
                self.config.scores, self.config.training_rows_checksum = [], None
        output = TaskOutput(loss=loss, logits=logits)
        return output if return_dict else output.to_tuple()
