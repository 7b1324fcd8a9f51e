"""Holding a checkpoint's other tasks in place while a run trains new ones, without their data.

On the new task's texts and on made-up ones, the encoder is made to give each token the features that it gave at the
start, and each old task the same logits (Li and Hoiem 2016, "Learning without Forgetting").
"""

import copy

import numpy as np
import torch
from torch import nn

from ...modeling.answering import rows_in
from ...modeling.base_model import UnifyModel
from ...modeling.encoder.encoding import Reads, Tokens, encode, read, without_dropout
from ...modeling.kinds.table import kind_of
from ...modeling.task import Task
from ...modeling.text.featurizer import TokenRows
from ..word_salad import common_words, word_salad

# Of a change in the features, as a share of their size; and of one in the logits of a head that is not being trained.
_FEATURE_WEIGHT, _LOGIT_WEIGHT = 3.0, 0.1


def moved_tasks(model: UnifyModel, trained: list[str]) -> list[str]:
    """The model's other tasks whose answers change when `trained` are trained."""
    heads = {model.head_key(model.tasks[name]) for name in trained}
    others = [task for name, task in model.tasks.items() if name not in trained and model.is_trained(task)]
    return [task.name for task in others if heads and (not model.encoder_is_frozen or model.head_key(task) in heads)]


def _in_form_of(task: Task, rows: TokenRows) -> TokenRows:
    texts = rows["text_ids"]
    if not kind_of(task).takes_pairs:
        return {"text_ids": [max(both, key=len) for both in zip(texts, rows.get("pair_ids", texts), strict=True)]}
    # Unrelated texts alone would hold only the low end of a similarity, so every other text gets a part of itself.
    made = [text[len(text) // 3 :] if at % 2 else texts[at - 1] for at, text in enumerate(texts)]
    return {"text_ids": texts, "pair_ids": rows.get("pair_ids", made)}


class HeldTasks:
    """Keeps a copy of the model as it is now, as the teacher."""

    def __init__(self, model: UnifyModel, names: list[str], most_questions: int) -> None:
        self.model, self.teacher = model, copy.deepcopy(model).eval().requires_grad_(False)
        self.most_questions, self.words = most_questions, common_words(model.tokenizer)
        # Tasks that read the same sequences share a pass.
        groups: dict[object, list[Task]] = {}
        for task in (model.tasks[name] for name in names):
            shares_pass = not kind_of(task).reads_tokens and model.head_key(task) == f"task_{task.name}"
            groups.setdefault(kind_of(task).takes_pairs if shares_pass else task.name, []).append(task)
        self.groups = list(groups.values())

    def loss(self, rows: TokenRows, trained: Task, seed: int) -> torch.Tensor | float:
        """The squared change in the features, and in one group of tasks' logits, for a batch of `trained`."""
        model, random = self.model, np.random.default_rng(seed)
        # Several ranks expect no gradient for a trainable head that the batch's own pass did not reach.
        groups = [
            group
            for group in self.groups
            if model.head_key(group[0]) == model.head_key(trained)
            or not any(weight.requires_grad for weight in model.head_of(group[0]).parameters())
        ]
        if not groups:
            return 0.0
        tasks = groups[random.integers(len(groups))]
        count = max(1, len(rows["text_ids"]) // len(model.prefixes(tasks[0])))
        rows = self._with_made_up(_in_form_of(tasks[0], rows_in(rows, slice(-(-count // 2)))), count, random)
        sequences = model.featurizer.sequences(rows, kind_of(tasks[0]).max_length, model.prefixes(tasks[0]))
        tokens, labels = model.featurizer.pad(sequences).to(model.device), len(kind_of(tasks[0]).labels)
        asked = sorted(random.permutation(labels)[: self.most_questions].tolist()) if labels > 2 else None
        with torch.no_grad():
            old_features, before = _outputs(self.teacher, tasks, tokens, asked)
        with without_dropout(model):
            features, now = _outputs(model, tasks, tokens, asked)
        changes = [(new.float() - old.float()).square().mean() for new, old in zip(now, before, strict=True)]
        weight = 1.0 if model.head_key(tasks[0]) == model.head_key(trained) else _LOGIT_WEIGHT
        drift = (features - old_features).square().sum() / old_features.square().sum()
        return _FEATURE_WEIGHT * drift + weight * torch.stack(changes).sum() * len(groups)

    def _with_made_up(self, rows: TokenRows, count: int, random: np.random.Generator) -> TokenRows:
        """The new task's texts lack most of the words that an old task turns on."""
        return {name: [*column, *word_salad(self.words, count, random)] for name, column in rows.items()}


def _outputs(
    model: UnifyModel, tasks: list[Task], tokens: Tokens, asked: list[int] | None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The features of all the tokens, with zeros at the padding, and each task's logits."""
    passes = []

    def encode_and_keep(
        encoder: nn.Module, tokens: Tokens, reads: Reads, focus: torch.Tensor | None = None
    ) -> torch.Tensor:
        passes.append(encode(encoder, tokens, "tokens") * tokens.attention_mask[..., None])
        return read(passes[0], tokens.attention_mask, reads, focus)

    if len(tasks) == 1:
        logits = [model.logits(tasks[0], tokens, encode_and_keep, asked=asked)]
    else:
        summaries = encode_and_keep(model.encoder, tokens, "summary")
        logits = [model.score(task, summaries) for task in tasks]
    return passes[0].float(), logits
