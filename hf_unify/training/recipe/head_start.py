"""New heads that start from a linear probe, so that fine-tuning begins with what the encoder already knows."""

import numpy as np
import torch
from datasets import Dataset

from ...data.splitting import FEW_OF_A_LABEL, FOLDS
from ...data.tokens import column, row_runs, row_weights
from ...modeling.answering import Answerer
from ...modeling.base_model import UnifyModel
from ...modeling.heads.sentence import QuestionScorer, meanings, pooled
from ...modeling.kinds.cells import parse_truth
from ...modeling.kinds.sentence.base import SentenceKind
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.sentence.single_label import SingleLabelKind
from ...modeling.kinds.table import kind_of, sentence_kind_of
from ...modeling.qa_head_model import QAHeadModel
from ...modeling.task import ResolvedTask
from ..setup.preparation import Preparation
from .passages import has_long_texts, rows_to_probe
from .probe import Probe, solve_probe

_MOST_LABELS = 1000
# A name says more in a few short sentences than alone. With many labels, that many more rows would not pay.
_WORDINGS, _MOST_WORDED = ("{}", "It is {}.", "This is about {}.", "This was really {}.", "A text on {}"), 32
# A probe on more rows than these starts a head no better.
_FEWEST_SAMPLED, _MOST_SAMPLED = 2048, 8192
# With more rows than this for each label, the names add nothing.
_NAMES_HELP_UP_TO = 32
# Cross-validation solves 24 probes, which past this many rows times labels would take longer than an epoch.
_MOST_CROSS_VALIDATED = 500_000
# A probe gets its own rows right with confidence, which would leave the encoder no gradient to learn from.
_SOFTENING = 0.6
# Keeps the question head's weights small where two questions mean nearly the same.
_DAMPING = 0.01


def takes_probe(model: UnifyModel, task: ResolvedTask, prepared: Preparation) -> bool:
    """Whether the task's head is new, and linear in a feature of the text alone."""
    kind = kind_of(task)
    is_new = not model.is_trained(task) or (isinstance(model, QAHeadModel) and model.is_only_zero_shot)
    if not (isinstance(kind, SentenceKind) and kind.takes_probe and is_new) or task.name in prepared.continued:
        return False
    is_linear = not model.config.head_layers and not task.head_options
    return is_linear and kind.width <= _MOST_LABELS and model.prefixes(task) == [None]


def _label_words(task: ResolvedTask) -> list[str] | None:
    """All the labels' names and descriptions in each wording, unless they are numbers, or only say yes and no."""
    kind = kind_of(task)
    if not isinstance(kind, LabelledKind) or task.takes_pairs:
        return None
    are_words = all(any(map(str.isalpha, text)) for text in kind.label_texts)
    if not are_words or all(parse_truth(text) is not None for text in kind.label_texts):
        return None
    wordings = _WORDINGS if len(kind.labels) <= _MOST_WORDED else _WORDINGS[:1]
    return [wording.format(text) for wording in wordings for text in kind.label_texts]


def name_rows(model: UnifyModel, task: ResolvedTask, like: Dataset) -> Dataset:
    """Each wording of a label's name as a training row of that label."""
    words, kind, labels = _label_words(task) or [], sentence_kind_of(task), task.labels
    targets = [kind.read_label(label) for label in labels] * (len(words) // len(labels))
    rows = model.featurizer.rows(words, None, task.max_seq_length) | {"target": targets}
    rows |= {"weight": [1.0] * len(words)} if "weight" in like.column_names else {}
    return Dataset.from_dict(rows, like.features)


def _probe(answerer: Answerer, task: ResolvedTask, rows: Dataset, folds: np.ndarray | None, seed: int) -> Probe:
    model, kind = answerer.model, sentence_kind_of(task)
    random, head = np.random.default_rng(seed), model.head_of(task)
    most = int(np.clip(FEW_OF_A_LABEL * kind.width, _FEWEST_SAMPLED, _MOST_SAMPLED))
    chosen = np.sort(random.permutation(len(rows))[:most])
    by_row: list[torch.Tensor] = []
    for _, part in row_runs(rows, chosen.tolist()):
        by_row += [windows.float().mean(0) for windows in part.get("features") or answerer.features(task, part)]
    features = torch.stack(by_row).cpu()
    references = kind.references(column(rows, "target").take(chosen).to_pylist())
    targets = torch.tensor(references, dtype=kind.target_dtype)
    weights = None if (of_all := row_weights(rows)) is None else torch.tensor(of_all[chosen])

    names = offsets = None
    label_count = len(task.labels)
    is_affordable = len(rows) <= most and len(rows) * kind.width <= _MOST_CROSS_VALIDATED
    if isinstance(head, QuestionScorer) and model.adds_cosine(task, task.takes_pairs):
        offsets = head.similarities(features, answerer.question_inputs(task)["question_features"].float().cpu())
    elif is_affordable and (words := _label_words(task)) and len(rows) <= _NAMES_HELP_UP_TO * label_count:
        named = answerer.features(task, model.featurizer.rows(words, None, task.max_seq_length))
        names = pooled(torch.cat(named).float().cpu(), model.config.pooling).unflatten(0, (-1, label_count)).mean(0)
    if folds is None or not is_affordable:
        folds = np.full(len(chosen), -1) if names is None else random.permutation(len(chosen)) % FOLDS
    inputs = pooled(features, model.config.pooling)
    if isinstance(model, QAHeadModel) and model.trains_zero_shot:
        # Such a run uses only the biases. From zero, they would leave the encoder to push every label away.
        inputs = torch.zeros_like(inputs)
    return solve_probe(kind, inputs, targets, folds, names, offsets, weights)


def scores_by_probe(model: UnifyModel, task: ResolvedTask, prepared: Preparation) -> bool:
    """Whether the probe of this task has `out_of_fold` logits for all its rows, and those are few."""
    rows = len(tokens := prepared.data[task.name].tokens["train"])
    if not takes_probe(model, task, prepared) or has_long_texts(task, tokens):
        return False
    width = sentence_kind_of(task).width
    is_few = rows <= min(FEW_OF_A_LABEL * max(width, 2), _MOST_SAMPLED)
    return is_few and rows * width <= _MOST_CROSS_VALIDATED


@torch.no_grad()
def start_heads(answerer: Answerer, prepared: Preparation, by_task: dict[str, Dataset], seed: int) -> dict[str, Probe]:
    """Sets each head that `takes_probe`, and gives the probes by task."""
    model, probes, asked = answerer.model, {}, []
    for name, rows in by_task.items():
        task = model.tasks[name]
        if not takes_probe(model, task, prepared):
            continue
        folds = prepared.data[name].folds
        if has_long_texts(task, rows):
            rows, folds = rows_to_probe(model, task, rows, seed), None
        probe = probes[name] = _probe(answerer, task, rows, folds, seed)
        is_softened = isinstance(kind_of(task), SingleLabelKind) and not model.encoder_is_frozen
        layer = torch.cat([probe.bias[:, None], probe.weight], dim=1) * (_SOFTENING if is_softened else 1.0)
        if isinstance(head := model.head_of(task), QuestionScorer):
            layer[:, 0] -= probe.mean_offsets
            asked.append((head, layer, answerer.question_inputs(task)["question_features"].float().cpu()))
        else:
            head.output.load_state_dict({"bias": layer[:, 0], "weight": layer[:, 1:]})
    if asked:
        heads, layers, questions = zip(*asked, strict=True)
        _start_question_head(heads[0], torch.cat(layers), meanings(torch.cat(questions)))
    return probes


def _start_question_head(head: QuestionScorer, layers: torch.Tensor, questions: torch.Tensor) -> None:
    """Makes each of `questions` (questions, width) give its row of `layers`, which is a bias and then weights."""
    _, _, directions = torch.linalg.svd(layers[:, 1:], full_matrices=False)
    directions = directions[: head.RANK]
    rank = len(directions)
    # The directions that no probe needs keep their random start, and no question weighs them yet.
    head.text.output.weight[:rank], head.text.output.bias[:rank] = directions, 0.0
    wanted = torch.cat([layers[:, :1], layers[:, 1:] @ directions.T], dim=1)
    inputs = torch.nn.functional.pad(questions, (0, 1), value=1.0)
    solved = inputs.T @ torch.linalg.solve(inputs @ inputs.T + _DAMPING * torch.eye(len(inputs)), wanted)
    solved = torch.nn.functional.pad(solved, (0, head.RANK - rank))
    head.question.load_state_dict({"weight": solved[:-1].T, "bias": solved[-1]})
