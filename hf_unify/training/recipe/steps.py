"""What the default recipe adds to plain fine-tuning, in the order in which a run meets it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc
import torch
from accelerate.utils import gather_object
from datasets import Dataset, concatenate_datasets

from ...data.splitting import FOLDS
from ...data.tokens import column, read_rows
from ...modeling.answering import Answerer
from ...modeling.base_model import UnifyModel
from ...modeling.encoder.precision import autocast, to_device
from ...modeling.errors import listing
from ...modeling.heads.sentence import QUESTION_HEAD, pooled
from ...modeling.kinds.sentence.multi_label import MultiLabel
from ...modeling.kinds.table import kind_of
from ...modeling.kinds.tagging.kind import Tagging
from ...modeling.qa_head_model import QAHeadModel
from ...modeling.task import ResolvedTask
from ..batching.shared_rows import RowGroup, row_groups, tasks_on_the_same_rows
from ..setup.preparation import Preparation
from ..training_args import UnifyTrainingArguments
from .contrastive import contrastive_loss, contrastive_weight
from .drift import Drift
from .freezing import weights_by_depth
from .head_start import name_rows, scores_by_probe, start_heads, takes_probe
from .holding import HeldTasks, moved_tasks
from .matching import Matching, matching_for
from .passages import key_passages
from .probe import Probe
from .schedule import MANY_ROWS, batch_size_for, choose_schedule
from .window_choice import with_telling_windows

logger = logging.getLogger(__name__)

# A rare label's logit rises by this much of the logarithm of its weight.
_RARE_LABEL_SHIFT = 0.6


class Recipe:
    """With `recipe: plain`, it only chooses the rates and the epochs."""

    def __init__(
        self, model: UnifyModel, prepared: Preparation, args: UnifyTrainingArguments, is_sharded: bool = False
    ) -> None:
        self.model, self.prepared, self.args, self.is_sharded = model, prepared, args, is_sharded
        self.is_on = args.recipe == "auto"
        # Each task's training rows, with the key passages of long texts. `start` may add its labels' names.
        self.rows: dict[str, Dataset] = prepared.split("train")
        self.fewest_rows = min(map(len, self.rows.values()), default=0)
        for name, rows in self.rows.items() if self.is_on else ():
            if passages := key_passages(model, model.tasks[name], rows, args.rows_seed):
                self.rows[name] = concatenate_datasets([rows, passages])
        self.unnamed_rows = dict(self.rows)
        self.sharing = tasks_on_the_same_rows(model, {} if args.one_task_per_batch else prepared.split("train"))
        tasks = [model.tasks[name] for name in self.rows]
        # A sentence encoder's features already tell texts apart, but not how the two texts of a pair relate.
        self.has_head_start = (self.is_on and model.config.pooling == "mean") and all(
            takes_probe(model, task, prepared) and not task.takes_pairs for task in tasks
        )
        self.contrastive_weights = {
            task.name: contrastive_weight(model, task, len(self.rows[task.name])) for task in tasks if self.is_on
        }
        self.moved_tasks = moved_tasks(model, list(self.rows))
        self.held_tasks: HeldTasks | None = None
        self.drift: Drift | None = None
        self.matching: Matching | None = None

    @property
    def groups(self) -> dict[str, RowGroup]:
        return row_groups({name: len(rows) for name, rows in self.rows.items()}, self.prepared.shares, self.sharing)

    def choose_schedule(self, batches: Callable[[], int]) -> None:
        rows = sum(map(len, self.rows.values()))
        if self.is_on and "per_device_train_batch_size" in self.args.left_open and rows:
            self.args.per_device_train_batch_size = min(map(self._batch_size, self.rows))
        model = self.model
        width, heads = model.encoder.config.hidden_size, {model.head_key(model.tasks[name]) for name in self.rows}
        is_bilinear = self.is_on and model.shares_text and heads == {QUESTION_HEAD}
        choose_schedule(
            self.args, width, rows, self.fewest_rows, self.has_head_start, self.freezes_layers, is_bilinear, batches
        )

    def _batch_size(self, name: str) -> int:
        task, lengths = self.model.tasks[name], column(self.rows[name], "length").to_numpy()
        windows = float(np.ceil(lengths / task.max_seq_length).mean()) if task.long_texts == "windows" else 1.0
        is_tagged = kind_of(task).reads_tokens and kind_of(task).has_label_outputs
        return batch_size_for(sum(map(len, self.rows.values())) if is_tagged else None, windows)

    @property
    def trial_folds(self) -> int | None:
        """A precision rests on the few wrong answers, so it takes all the rows that there are."""
        wants_all = any(self.model.tasks[name].min_precision for name in self.prepared.folded)
        return self.args.folds or (FOLDS if wants_all else None)

    @property
    def _has_default_length(self) -> bool:
        return "num_train_epochs" in self.args.left_open and self.args.max_steps < 0

    @property
    def _has_added_tokens(self) -> bool:
        return bool(len(self.prepared.tokenizer) != self.prepared.tokenizer.vocab_size)

    @property
    def freezes_layers(self) -> bool:
        """Unasked, only where it keeps the score. Pairs, a few rows and added tokens need all the layers."""
        args = self.args
        if self.is_sharded or not weights_by_depth(self.model.encoder):
            return False
        if not (args.progressive_freezing and self.rows and "progressive_freezing" in args.left_open):
            return bool(args.progressive_freezing)
        tasks = (self.model.tasks[name] for name in self.rows)
        reads_pairs = any(kind_of(task).takes_pairs or self.model.prefixes(task) != [None] for task in tasks)
        has_few_rows = self.has_head_start and self.fewest_rows < MANY_ROWS
        return not (reads_pairs or has_few_rows or self._has_added_tokens)

    @property
    def scores_by_probe(self) -> bool:
        """Whether probes stand in for trial models. Whoever sets a run's rate or length wants to see what those do."""
        is_default = (
            self.is_on
            and not self.args.zero_shot
            and self._has_default_length
            and {"folds", "learning_rate"} <= self.args.left_open
        )
        tasks = (self.model.tasks[name] for name in self.prepared.folded)
        return (
            is_default
            and not self.trial_folds
            and all(scores_by_probe(self.model, task, self.prepared) for task in tasks)
        )

    def start(self, answerer: Answerer) -> dict[str, Probe]:
        """Takes hold of the old tasks, and starts the new heads from their probes."""
        model, moved = self.model, listing(self.moved_tasks)
        if not self.is_on:
            if moved:
                logger.warning("This run changes the model, so the tasks %s may get worse.", moved)
            return {}
        if moved:
            self.held_tasks = HeldTasks(model, self.moved_tasks, self.args.max_questions)
            logger.info("Holding the answers of %s in place while the others train.", moved)
        # Only a sentence encoder starts with cosines that are worth getting back.
        has_cosines = model.shares_text and model.config.pooling == "mean"
        if isinstance(model, QAHeadModel) and has_cosines and not (model.encoder_is_frozen or self.prepared.is_trial):
            self.drift = Drift(model, answerer, self.unnamed_rows)
        if isinstance(model, QAHeadModel) and model.trains_zero_shot:
            self.matching = matching_for(model, self.prepared)
        self.rows = dict(self.unnamed_rows)
        # The first rank's, as other hardware might choose otherwise.
        probes: dict[str, Probe] = gather_object(
            [start_heads(answerer, self.prepared, self.rows, self.args.rows_seed)]
        )[0]
        for name, rows in self.rows.items():
            if name in probes and probes[name].name_weight and not {"features", "soft_target"} & {*rows.column_names}:
                self.rows[name] = concatenate_datasets([rows, name_rows(model, model.tasks[name], rows)])
        return probes

    @contextmanager
    def fixed_weights(self) -> Iterator[None]:
        """Keeps the heads of the held tasks, and in a short run the word vectors, out of training."""
        model = self.model
        trained = {model.head_key(model.tasks[name]) for name in self.rows}
        modules = [head for key, head in model.heads.items() if key not in trained and self.held_tasks]
        # A short run changes the vectors of only the few words that it meets, and each step would pay for them all.
        if self.has_head_start and self._has_default_length and not self._has_added_tokens:
            modules.append(model.get_input_embeddings())
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        for module in modules:
            module.requires_grad_(False)
        try:
            yield
        finally:
            self.held_tasks = None
            # Also the layers that were frozen along the way.
            for weight in trainable:
                weight.requires_grad_(True)

    def finish(self, answerer: Answerer) -> bool:
        """Adjusts the trained heads, and says whether that changed the answers of any of the run's tasks."""
        if self.drift is not None:
            self.drift.correct(answerer)
        return self._favour_rare_labels() or bool(self.drift and self.model.config.unseen_tasks)

    @torch.no_grad()
    def _favour_rare_labels(self) -> bool:
        """Says whether it changed a head.

        A model that has learnt a few rare rows by heart draws its line close around them, whatever their weight in the
        loss. Adjusting the logits moves that line out again (Menon et al. 2021).
        """
        by_task = {name: weights for name in self.rows if (weights := self._rare_label_weights(name))}
        for name, weights in by_task.items():
            bias = self.model.head_of(self.model.tasks[name]).output.bias
            shifts = _RARE_LABEL_SHIFT * bias.new_tensor(weights).log()
            bias += shifts if len(bias) > 1 else shifts[1] - shifts[0]
        return bool(by_task)

    def _rare_label_weights(self, name: str) -> list[float] | None:
        task, rows = self.model.tasks[name], self.rows[name]
        if self.prepared.data[name].has_rare_labels and self.model.head_key(task) != QUESTION_HEAD:
            return cast(list[float], task.class_weight)
        # A head that was trained before has been shifted already, and so has a teacher's.
        is_new = name not in self.prepared.continued and "soft_target" not in rows.column_names
        if self.is_on and is_new and isinstance(kind := kind_of(task), Tagging):
            return kind.rare_entity_weights(pc.list_flatten(column(rows, "target")).to_numpy())
        return None

    def with_chosen_windows(self, task: ResolvedTask, batch: dict[str, Any]) -> dict[str, Any]:
        with autocast(self.args.device, self.args.precision):
            return with_telling_windows(self.model, task, batch, batch["seed"]) if self.is_on else batch

    def contrastive_loss(self, batch: dict[str, Any], features: torch.Tensor) -> torch.Tensor | float:
        """`features` is what the head has read of one task's batch."""
        if not (weight := self.contrastive_weights.get(batch["task"])):
            return 0.0
        if parts := batch.get("parts"):
            features = torch.stack([windows.mean(0) for windows in features.split(parts)])
        labels = to_device(batch["host_labels"], self.args.device)
        return weight * contrastive_loss(pooled(features, "mean"), labels, batch["row_weights"])

    def loss_scale(self, task: ResolvedTask) -> int:
        """The mean over many labels, of which few apply, is so small that the matching would drown it."""
        return len(task.labels) if self.matching and isinstance(kind_of(task), MultiLabel) else 1

    def matching_loss(self, batch: dict[str, Any]) -> torch.Tensor | float:
        with autocast(self.args.device, self.args.precision):
            return 0.0 if self.matching is None else self.matching.loss(batch["seed"])

    def holding_loss(self, batch: dict[str, Any]) -> torch.Tensor | float:
        if self.held_tasks is None:
            return 0.0
        rows = read_rows(self.rows[batch["task"]], batch["rows"].tolist())
        with autocast(self.args.device, self.args.precision):
            return self.held_tasks.loss(rows, self.model.tasks[batch["task"]], batch["seed"])
