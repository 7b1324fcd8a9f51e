"""Answers from a trained model, for texts in Python and for files."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from transformers import PreTrainedModel

from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel, longest_input
from ..modeling.encoder.fusing import fuse_layers
from ..modeling.errors import UsageError, first_line, listing, require_choice
from ..modeling.inputs import input_rows, split_inputs
from ..modeling.kinds.base import Record
from ..modeling.kinds.table import kind_of, resolve, unused_keys
from ..modeling.loading import hub_options, read_config
from ..modeling.models import MODELS, load_model
from ..modeling.qa_head_model import QAHeadModel
from ..modeling.stock import classifier_task, stock_task
from ..modeling.task import OVERRIDABLE, ResolvedTask, Task
from ..tasks.families import outcome_class
from .asking import Asker
from .entailment import EntailmentAsker, is_nli
from .export_files import export_config, load_export
from .plain_encoder import CosineAsker, NoAsker
from .sentence_modules import SentenceModules
from .stock_classifier import load_whole_classifier

if TYPE_CHECKING:
    from ..data.source import Data, Source

logger = logging.getLogger(__name__)


class Predictor:
    """Runs a model on the fast path. The model's weights must not change while a Predictor holds it."""

    def __init__(self, model: UnifyModel, precision: str | None = None, batch_size: int | None = None) -> None:
        self.model = model.eval()
        if isinstance(model.encoder, PreTrainedModel):
            fuse_layers(model.encoder)
        self.answerer = Answerer(model, precision, batch_size)
        # What a bare encoder does to a pooled vector.
        self.projection: torch.nn.Module = torch.nn.Identity()
        self.asker = Asker(self.answerer)
        if not self.asker.can_ask and (nli_task := next(filter(is_nli, model.trained_tasks.values()), None)):
            self.asker = EntailmentAsker(self.answerer, nli_task)

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        device: str | torch.device | None = None,
        precision: str | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> Self:
        """`name` is a folder or a Hub id: our checkpoint, an export, a stock checkpoint, or any encoder."""
        name, hub = os.fspath(name), hub_options(options)
        if saved := export_config(name, hub):
            if str(device or "cpu") != "cpu":
                raise UsageError(f"{name} is an export, which runs on the CPU. On {device}, use the original model.")
            # `precision` is the graph's. The heads are too small to gain from it.
            return cls(load_export(name, saved, precision, hub), "fp32", batch_size)
        saved, modules = read_config(name, hub), None
        if saved["model_type"] in MODELS or stock_task(saved) is not None:
            model = load_model(name, dtype=torch.float32, **options)
        elif (task := classifier_task(saved)) is not None and is_nli(task):
            model = load_whole_classifier(name, task, hub)
        else:
            model, modules = QAHeadModel.from_encoder(name, [], **options), SentenceModules(name, hub)
        device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise UsageError(f"Cannot use the device {device!r}: {first_line(error)}") from None
        predictor = cls(model.to(device), precision, batch_size)
        if modules is not None:
            predictor._use_bare_encoder(modules)
        return predictor

    def _use_bare_encoder(self, modules: SentenceModules) -> None:
        config = self.model.config
        self.projection = dense = modules.projection(config.pooling)
        if modules.is_sentence_encoder:
            is_plain_mean = config.pooling == "mean" and not config.text_prefix and not dense
            self.asker = CosineAsker(self.answerer, self.embed, is_plain_mean)
        else:
            self.asker = NoAsker(self.answerer)

    @property
    def tasks(self) -> dict[str, ResolvedTask]:
        """Refuses a bare encoder, so that nothing goes on to answer with it."""
        if not self.model.tasks:
            raise UsageError(
                f"{self.model.encoder.name_or_path} has no trained head that hf_unify can run, so it can only "
                f"{'ask and embed' if self.asker.can_ask else 'embed'}. Train it first: pass it as model_name_or_path."
            )
        return self.model.tasks

    def _task_named(self, name: str | None) -> ResolvedTask:
        return self.tasks.get(name or "") or self.model.task_named(name)

    def task_with(self, name: str | None, **overrides: Any) -> ResolvedTask:
        """A task, with other values for what may differ from training."""
        saved = self._task_named(name)
        if not overrides:
            return saved
        for key in overrides:
            require_choice("setting to override", key, OVERRIDABLE)
        task = self.model.resolve(replace(saved, **overrides))
        if unused := sorted(unused_keys(task) & overrides.keys()):
            raise UsageError(f"{listing(unused)} has no effect on {task.name!r}, a {task.kind} task. Remove it.")
        wanted = len(saved.text_columns or ()) or (2 if kind_of(saved).takes_pairs else len(task.text_columns or ()))
        if task.text_columns and len(task.text_columns) != wanted:
            raise UsageError(f"Task {task.name!r} reads {wanted} text columns, but got {listing(task.text_columns)}.")
        return self.model.resolve(kind_of(task).settle({}))

    def predict(
        self, task: str | None, inputs: Iterable[Any], top_k: int = 1, threshold: float | None = None
    ) -> list[Record]:
        """A record for each text, pair, or mapping by column name. `task` may be None where there is only one."""
        chosen = self.task_with(task) if threshold is None else self.task_with(task, threshold=threshold)
        return self.answerer.predict(chosen, inputs, top_k)

    def predict_tasks(self, tasks: Sequence[str], inputs: Iterable[Any], top_k: int = 1) -> list[dict[str, Record]]:
        """For each input, its records by task. Tasks share a pass through the encoder wherever they can."""
        chosen, rows = [self._task_named(task) for task in tasks], input_rows(inputs)
        groups: list[tuple[tuple[list[str], list[str] | None], list[Task]]] = []
        for task in chosen:
            texts = split_inputs(task, rows)
            group = next((members for same, members in groups if same == texts), None)
            if group is None:
                groups.append((texts, [task]))
            else:
                group.append(task)
        found: dict[str, list[Record]] = {}
        for texts, members in groups:
            found |= self.answerer.records(members, *texts, top_k)
        self.answerer.warn_of_cuts()
        return [{task.name: found[task.name][row] for task in chosen} for row in range(len(rows))]

    def ask(
        self,
        question: str,
        inputs: Iterable[Any],
        labels: Sequence[str] | Mapping[str, str] | None = None,
        kind: str | None = None,
        range: Sequence[float] | None = None,
        threshold: float | None = None,
    ) -> list[Record]:
        """Answers a question that the model need not have been trained on.

        With `labels` (names, or names mapped to descriptions) it picks one, or any number with `kind="multi_label"`.
        With `range` it gives a score, and with neither, yes or no.
        """
        return self.asker.records(self.asker.task_of(question, labels, kind, range, threshold), inputs)

    def embed(
        self,
        texts: Iterable[Any],
        normalize: bool = True,
        text_prefix: str | None = None,
        max_seq_length: int | None = None,
        long_texts: str = "windows",
    ) -> np.ndarray:
        """A vector for each text, (rows, width), of length 1 unless `normalize` is off.

        By default a text gets the model's own prefix, and a long one is the mean of its windows of 256 tokens.
        """
        reading = Task("embed", "classification", ["text"], max_seq_length=max_seq_length, long_texts=long_texts)
        task = resolve(reading, longest_input(self.model.encoder.config))
        prefix = self.model.config.text_prefix if text_prefix is None else text_prefix
        pooled = self.answerer.embed(task, split_inputs(task, texts)[0], prefix)
        vectors: np.ndarray = self.projection(torch.from_numpy(pooled)).numpy()
        if normalize:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors

    def evaluate(
        self, task: str | None, data: "Data", source: "Source | None" = None, **overrides: Any
    ) -> dict[str, float]:
        """The task's metrics on a labelled file, Dataset or DataFrame. `overrides` are as for `task_with`."""
        # These take seconds to import, and prediction needs none of them.
        from ..data.source import Source
        from ..data.tokens import tokenize
        from ..evaluation.outcomes import model_outputs
        from ..evaluation.training_rows import TrainingRows
        from ..tasks.prepare import read_examples

        chosen = self.task_with(task, **overrides)
        self.answerer.require_trained(chosen)
        examples, counts = read_examples(chosen, data, source, **overrides)
        if not counts["labelled"]:
            raise UsageError(
                f"No row has a label for task {chosen.name!r}, which reads them from {chosen.label_column!r}, so there "
                "is nothing to score. Set label_column."
            )
        tokens = tokenize(examples, chosen, self.model.featurizer, source or Source())
        outcome = outcome_class(chosen)(
            self.model, chosen, examples, tokens, model_outputs(self.answerer, chosen, tokens)
        )
        known = TrainingRows.of_checkpoint(self.model.name_or_path, self.model.config.to_dict())
        counted = {"total": counts["labelled"]}
        if cut := self.answerer.cut_rows[chosen.name]:
            counted["truncated"] = cut
        self.answerer.warn_of_cuts()
        if trained_on := int(known.judged(outcome, leaves_out=False).seen_labelled.sum()):
            logger.warning(
                "The model was trained on %s of these rows, so new rows will score lower.", f"{trained_on:,}"
            )
            counted["trained_on"] = trained_on
        if not known.is_complete:
            logger.warning("The model has no whole list of its training rows, so it may have been trained on these.")
            counted["maybe_trained_on"] = len(outcome.labelled)
        return outcome.all_metrics() | counted | {"unlabelled": len(examples) - len(outcome.labelled)}
