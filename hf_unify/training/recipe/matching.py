"""What a zero-shot run adds to its tasks: texts that must each find a phrase of their own among the others'.

A few tasks have only some dozens of labels, and a model would learn just those. These phrases are new in every batch.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch.nn import functional as F

from ...modeling.encoder.encoding import encode
from ...modeling.kinds.table import kind_of
from ...modeling.qa_head_model import QAHeadModel
from ...modeling.task import Task
from ..setup.preparation import Preparation

_PAIRS = 24
_MOST_TEXTS = 50_000
# The start of a text says enough.
_CHARACTERS, _TOKENS = 240, 64
_WORD = re.compile(r"[^\W\d_]{3,}")
# A keyword is in at most this share of the texts.
_RARE = 0.01
_MOST_KEYWORDS = 2

# A text, and the words that may make up its phrase.
Lesson = tuple[str, list[str]]


def keyword_lessons(texts: Iterable[str]) -> list[Lesson]:
    words = {start: sorted({*_WORD.findall(start.lower())}) for start in (text[:_CHARACTERS] for text in texts)}
    counts, most = Counter(word for own in words.values() for word in own), max(1, _RARE * len(words))
    return [(text, rare) for text, own in words.items() if (rare := [word for word in own if counts[word] <= most])]


class Matching:
    """Each step takes its pairs from one of the `pools`, and puts their phrases in one of the `wordings`."""

    def __init__(self, model: QAHeadModel, pools: Sequence[list[Lesson]], wordings: Sequence[str]) -> None:
        self.model, self.pools, self.wordings = model, [pool for pool in pools if pool], wordings

    def loss(self, seed: int) -> torch.Tensor | float:
        if not self.pools:
            return 0.0
        model, random = self.model, np.random.default_rng(seed)
        pool = self.pools[int(random.integers(len(self.pools)))]
        wording = self.wordings[int(random.integers(len(self.wordings)))]
        texts, words = zip(*(pool[at] for at in random.choice(len(pool), min(_PAIRS, len(pool)), False)), strict=True)
        phrases = [" ".join(random.permutation(own)[: 1 + random.integers(_MOST_KEYWORDS)]) for own in words]
        labels, targets = np.unique(phrases, return_inverse=True)
        sequences = model.featurizer.sequences(model.featurizer.rows(texts, None, _TOKENS), _TOKENS, [None])
        summaries = encode(model.encoder, model.featurizer.pad(sequences).to(model.device), "summary")
        questions = model.encode_questions(Task("matching", "classification", question=wording, labels=labels.tolist()))
        with torch.autocast(model.device.type, enabled=False):
            logits = model.scorer.corrected_similarities(summaries.to(model.dtype), questions.to(model.dtype))
        return F.cross_entropy(logits.float(), torch.from_numpy(targets).to(model.device))


def matching_for(model: QAHeadModel, prepared: Preparation) -> Matching:
    """On the keywords of the run's texts and on the answers of `answers_file`, in the words of the run's questions."""
    tasks = [task for name in prepared.shares if not kind_of(task := model.tasks[name]).reads_tokens]
    texts = (text for task in tasks for text in prepared.data[task.name].splits["train"][:_MOST_TEXTS]["text"])
    answers = [(question, [answer[:_CHARACTERS]]) for question, answer in prepared.answers]
    wordings = [wording for task in tasks for wording in task.phrasings if "{label}" in wording]
    return Matching(model, [keyword_lessons(texts), answers], wordings or ["{label}"])
