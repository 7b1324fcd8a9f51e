"""A planned batch as the model's inputs."""

from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ...data.tokens import read_rows
from ...modeling.answering import pad_features
from ...modeling.base_model import UnifyModel
from ...modeling.kinds.table import kind_of
from ...modeling.task import ResolvedTask
from .sampler import BatchPlan
from .shared_rows import RowGroup


class TaskBatches(torch.utils.data.Dataset[dict[str, Any]]):
    """The training rows of all tasks. An item is a whole batch: one task's, with any `others` that label its rows."""

    def __init__(self, model: UnifyModel, tokens: dict[str, Dataset], groups: dict[str, RowGroup]) -> None:
        # Not the model itself: where a loader's workers are spawned, each gets a copy of this object.
        self.tokens, self.featurizer, self.groups = tokens, model.featurizer, groups
        self.tasks = {name: model.tasks[name] for name in tokens}
        self.prefixes = {
            name: [model.prefixes(task, at) for at in range(max(1, len(task.phrasings)))]
            for name, task in self.tasks.items()
        }

    def __len__(self) -> int:
        return sum(map(len, self.groups.values()))

    def __getitem__(self, plan: BatchPlan) -> dict[str, Any]:
        group, batches = self.groups[plan.task], []
        for name, places in group.places.items():
            if len(rows := (found := places[plan.rows])[found >= 0]):
                weight = plan.weight * self.tasks[name].weight * group.weights[name] * (len(rows) / len(plan.rows))
                batches.append(self._of_task(self.tasks[name], rows, plan.seed) | {"weight": weight})
        update_weight = sum(
            share * self.tasks[name].weight * weight
            for first, share in plan.update_shares.items()
            for name, weight in self.groups[first].weights.items()
        )
        return batches[0] | {"update_weight": update_weight, "share": plan.weight, "others": batches[1:]}

    def _of_task(self, task: ResolvedTask, numbers: np.ndarray, seed: int) -> dict[str, Any]:
        kind, rows = kind_of(task), read_rows(self.tokens[task.name], numbers.tolist())
        phrasing = seed % max(1, len(task.phrasings))
        labels = torch.tensor(kind.references(rows["target"]), dtype=kind.target_dtype)
        batch: dict[str, Any] = {
            "task": task.name,
            "labels": torch.tensor(rows["soft_target"]) if "soft_target" in rows else labels,
            "host_labels": labels.numpy(),
            "row_weights": torch.tensor(rows["weight"]) if "weight" in rows else None,
            "phrasing": phrasing,
            "seed": seed,
            "rows": numbers,
        }
        if "features" in rows and kind.reads_tokens:
            return batch | dict(zip(("features", "attention_mask"), pad_features(rows["features"]), strict=True))
        sequences, parts = kind.sequences(self.featurizer, rows, self.prefixes[task.name][phrasing])
        batch |= {} if parts is None else {"parts": parts}
        if "features" in rows:
            return batch | {"features": torch.cat(rows["features"])}
        # As an array, which Trainer does not search for tensors.
        return batch | self.featurizer.pad(sequences)._asdict() | {"sequences": np.fromiter(sequences, object)}


def only_item(items: list[dict[str, Any]]) -> dict[str, Any]:
    return items[0]
