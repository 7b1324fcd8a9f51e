"""A new question head of the shared layout, set to start out undecided."""

from statistics import fmean

from datasets import Dataset

from ...data.tokens import read_rows
from ...modeling.answering import Answerer
from ...modeling.heads.sentence import QUESTION_HEAD
from ...modeling.qa_head_model import QAHeadModel

_SAMPLE = 16


def centre_question_head(model: QAHeadModel, features: dict[str, Dataset]) -> None:
    """In RoBERTa and others, any two texts have a cosine near 1. Every logit would then start at about 16, where the
    sigmoid of a score has no gradient left.
    """
    asked = [task for name in features if model.head_key(task := model.tasks[name]) == QUESTION_HEAD]
    if not model.shares_text or not asked or model.is_trained(asked[0]):
        return
    with Answerer(model, "fp32").running():
        means = []
        for task in asked:
            tokens = model.featurizer.pad(
                model.sequences(task, read_rows(features[task.name], slice(_SAMPLE)))[0][:_SAMPLE]
            )
            labels = list(range(min(_SAMPLE, len(model.questions(task)))))
            means.append(model.logits(task, tokens.to(model.device), asked=labels)[:, labels].mean().item())
        # Never raised: a "no" to most questions is right for an encoder that already tells unrelated texts apart.
        model.heads[QUESTION_HEAD].get_parameter("question.bias")[0] -= max(0.0, fmean(means))
