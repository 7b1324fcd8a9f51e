"""A new question head of the shared layout, set to start out undecided."""

from statistics import fmean

from datasets import Dataset
from torch.nn import functional as F

from ...data.tokens import read_rows
from ...modeling.answering import Answerer
from ...modeling.configuration import COSINE_CENTRE, CROWDED_COSINE
from ...modeling.encoder.encoding import encode
from ...modeling.heads.sentence import QUESTION_HEAD, meanings
from ...modeling.qa_head_model import QAHeadModel
from ..word_salad import sampled_features

_SAMPLE = 16


def centre_question_head(model: QAHeadModel, features: dict[str, Dataset]) -> None:
    """In RoBERTa and others, any two texts have a cosine near 1. Every logit would then start at about 16, where a
    sigmoid has no gradient left.
    """
    asked = [task for name in features if model.head_key(task := model.tasks[name]) == QUESTION_HEAD]
    if not model.shares_text or not asked or model.is_trained(asked[0]):
        return
    answerer = Answerer(model, "fp32")
    with answerer.running():
        cosines = []
        for task in asked:
            sequences = model.sequences(task, read_rows(features[task.name], slice(_SAMPLE)))[0][:_SAMPLE]
            texts = encode(model.encoder, model.featurizer.pad(sequences).to(model.device), "summary")
            questions = model.encode_questions(task, asked=range(min(_SAMPLE, len(model.questions(task)))))
            cosines.append((meanings(texts) @ meanings(questions).T).mean().item())
    # Never lowered: a "no" to most questions is right for an encoder that already tells unrelated texts apart.
    model.scorer.centre = model.config.cosine_centre = max(COSINE_CENTRE, fmean(cosines))
    if model.scorer.centre > CROWDED_COSINE and not model.config.has_correction:
        # New questions have nothing but the cosine, so they go without the direction that all features share.
        shared = F.normalize(sampled_features(answerer).mean(0), dim=0)
        model.add_correction(-shared.outer(shared))
