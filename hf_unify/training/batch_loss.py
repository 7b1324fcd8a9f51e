"""A batch's loss: each of its tasks' own, and what the recipe adds."""

from dataclasses import dataclass
from typing import Any

import torch

from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from .batching.negatives import NegativeSampler
from .batching.shared_pass import model_inputs
from .losses import LossLog
from .recipe.contrastive import features_given_to
from .recipe.steps import Recipe
from .tuning.task_losses import TaskLosses


@dataclass
class BatchLoss:
    model: UnifyModel
    recipe: Recipe
    negatives: dict[str, NegativeSampler]
    task_losses: TaskLosses
    log: LossLog
    # Keeps the encoded questions of a run on cached features.
    frozen_answerer: Answerer

    def __call__(self, wrapped_model: Any, inputs: dict[str, Any], step: int) -> tuple[torch.Tensor, Any]:
        """The loss, and the outputs of the batch's first task. Several ranks need all heads in one model call."""
        batches = [self._with_choices(batch) for batch in (inputs, *inputs["others"])]
        with features_given_to(self.model.heads.values()) as features:
            outputs = wrapped_model(**model_inputs(self.model, batches))
        outputs = outputs if inputs["others"] else [outputs]
        holding, losses = self.recipe.holding_loss(inputs), []
        for batch, own, read in zip(batches, outputs, features, strict=True):
            task = self.model.tasks[batch["task"]]
            if negatives := self.negatives.get(task.name):
                negatives.observe(negatives.marks(batch["host_labels"]), own.logits)
            loss = self.task_losses(task, own, batch["labels"], batch["row_weights"])
            self.log.add(step, task.name, loss, counts=batch["weight"] > 0)
            loss = self.recipe.loss_scale(task) * loss
            # A regression's loss is in the unit of its scores, and would drown the hold on the old tasks.
            added = self.recipe.contrastive_loss(batch, read) + holding * loss.detach().clamp(min=1)
            losses.append(batch["weight"] * (loss + added))
        return sum(losses[1:], losses[0]) + inputs["share"] * self.recipe.matching_loss(inputs), outputs[0]

    def _with_choices(self, batch: dict[str, Any]) -> dict[str, Any]:
        """One task's batch, with the questions and windows that the model as it is now should train on."""
        task = self.model.tasks[batch["task"]]
        if negatives := self.negatives.get(task.name):
            batch = batch | {"asked": negatives.choose(negatives.marks(batch["host_labels"]), batch["seed"])}
        if "features" in batch:
            batch = batch | self.frozen_answerer.question_inputs(task, batch["phrasing"])
        return self.recipe.with_chosen_windows(task, batch)
