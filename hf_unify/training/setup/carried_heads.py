"""A checkpoint's trained head, copied into a new model."""

from collections import Counter

import torch

from ...modeling.base_model import UnifyModel
from ...modeling.kinds.cells import label_key
from ...modeling.kinds.table import kind_of
from ...modeling.task import ResolvedTask


def _label_rows(old: ResolvedTask, new: ResolvedTask) -> list[tuple[int, int]]:
    """Pairs of places, in the new labels and the old, of each label that both have."""
    old_rows = {label: row for row, label in enumerate(old.labels)}
    # Another spelling is the same label, unless the old labels tell such spellings apart.
    spellings = Counter(map(label_key, old_rows))
    by_key = {label_key(label): row for label, row in old_rows.items() if spellings[label_key(label)] == 1}
    found = [(row, old_rows.get(label, by_key.get(label_key(label)))) for row, label in enumerate(new.labels)]
    shared = [(row, old_row) for row, old_row in found if old_row is not None]
    # Names such as LABEL_0 say nothing, so there the order decides, as it does in the stock scripts.
    by_order = not shared and len(old_rows) == len(new.labels)
    return [(row, row) for row in range(len(old_rows))] if by_order else shared


@torch.no_grad()
def carry_head(old: UnifyModel, old_task: ResolvedTask, new: UnifyModel, new_task: ResolvedTask) -> bool:
    """Copies a trained head, each label's row to its new place. Says whether the new head is trained throughout."""
    source, target = old.head_of(old_task), new.head_of(new_task)
    has_own_rows = kind_of(new_task).has_label_outputs and new.head_key(new_task) == f"task_{new_task.name}"
    weights, fresh = source.state_dict(), target.state_dict()
    if old.config.pooling != new.config.pooling and not kind_of(new_task).reads_tokens:
        return False
    if not old.is_trained(old_task) or type(source) is not type(target) or weights.keys() != fresh.keys():
        return False
    rows = _label_rows(old_task, new_task) if has_own_rows and old_task.labels else []
    if has_own_rows and rows:
        new_rows, old_rows = map(list, zip(*rows, strict=True))
        for name in ("output.weight", "output.bias"):
            merged = fresh[name].clone()
            merged[new_rows] = weights[name][old_rows].to(merged)
            weights[name] = merged
    if (has_own_rows and not rows) or any(weights[name].shape != fresh[name].shape for name in fresh):
        return False
    target.load_state_dict(weights)
    return not has_own_rows or len(rows) == len(new_task.labels)
