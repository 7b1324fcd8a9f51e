"""A planned batch as the model's inputs."""

from typing import Any

import numpy as np
import torch
from datasets import Dataset

from ..data.tokens import read_rows
from ..modeling.answering import pad_features
from ..modeling.base_model import UnifyModel
from ..modeling.kinds.table import kind_of
from .sampler import BatchPlan


class TaskBatches(torch.utils.data.Dataset[dict[str, Any]]):
    """The training rows of all tasks. An item is a whole batch."""

    def __init__(self, model: UnifyModel, tokens: dict[str, Dataset]) -> None:
        # Not the model itself: where a loader's workers are spawned, each gets a copy of this object.
        self.tokens, self.featurizer = tokens, model.featurizer
        self.tasks = {name: model.tasks[name] for name in tokens}
        self.prefixes = {
            name: [model.prefixes(task, at) for at in range(max(1, len(task.phrasings)))]
            for name, task in self.tasks.items()
        }

    def __len__(self) -> int:
        return sum(map(len, self.tokens.values()))

    def __getitem__(self, plan: BatchPlan) -> dict[str, Any]:
        task = self.tasks[plan.task]
        kind, rows = kind_of(task), read_rows(self.tokens[plan.task], plan.rows)
        phrasing = plan.seed % max(1, len(task.phrasings))
        labels = torch.tensor(kind.references(rows["target"]), dtype=kind.target_dtype)
        batch = {
            "task": task.name,
            "labels": torch.tensor(rows["soft_target"]) if "soft_target" in rows else labels,
            "host_labels": labels.numpy(),
            "weight": plan.weight * task.weight,
            "update_weight": sum(share * self.tasks[name].weight for name, share in plan.update_shares.items()),
            "row_weights": torch.tensor(rows["weight"]) if "weight" in rows else None,
            "phrasing": phrasing,
            "seed": plan.seed,
            "rows": np.array(plan.rows),
        }
        sequences, parts = kind.sequences(self.featurizer, rows, self.prefixes[task.name][phrasing])
        batch |= {} if parts is None else {"parts": parts}
        if "features" not in rows:
            return batch | self.featurizer.pad(sequences)._asdict()
        if kind.reads_tokens:
            return batch | dict(zip(("features", "attention_mask"), pad_features(rows["features"]), strict=True))
        return batch | {"features": torch.cat(rows["features"])}


def only_item(items: list[dict[str, Any]]) -> dict[str, Any]:
    return items[0]
