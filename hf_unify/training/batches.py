"""A planned batch as the model's inputs."""

from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..data.features import read_rows
from ..modeling.answering import pad_features
from ..modeling.base_model import UnifyModel
from ..modeling.kinds import kind_of
from .sampler import BatchPlan


class TaskBatches(torch.utils.data.Dataset[dict[str, Any]]):
    """The training rows of all tasks. An item is a whole batch."""

    def __init__(self, model: UnifyModel, features: dict[str, Dataset]) -> None:
        self.model, self.features = model, features

    def __len__(self) -> int:
        return sum(map(len, self.features.values()))

    def __getitem__(self, plan: BatchPlan) -> dict[str, Any]:
        task = self.model.tasks[plan.task]
        kind, rows = kind_of(task), read_rows(self.features[plan.task], plan.rows)
        phrasing = plan.seed % max(1, len(task.phrasings))
        labels = torch.tensor(kind.references(rows["target"]), dtype=kind.target_dtype)
        batch = {
            "task": task.name,
            "labels": labels,
            "host_labels": labels.numpy(),
            "weight": plan.weight * task.weight,
            "update_weight": sum(share * self.model.tasks[name].weight for name, share in plan.update_shares.items()),
            "phrasing": phrasing,
            "seed": plan.seed,
            "rows": np.array(plan.rows),
        }
        if "features" not in rows:
            return batch | self.model.featurizer.pad(self.model.sequences(task, rows, phrasing))._asdict()
        if kind.reads_spans:
            return batch | dict(zip(("features", "attention_mask"), pad_features(rows["features"]), strict=True))
        return batch | {"features": torch.cat(rows["features"])}


def only_item(items: list[dict[str, Any]]) -> dict[str, Any]:
    return items[0]
