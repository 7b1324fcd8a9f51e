"""What a zero-shot run adds to its tasks: texts that must each find a phrase of their own among the others'.

A few tasks have only some dozens of labels, and a model would learn just those. These phrases are new in every batch.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from unicodedata import category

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
# Of a long text, this much says enough.
_CHARACTERS, _TOKENS = 240, 64
_WORD_LENGTHS = range(3, 25)
# A keyword is in at most this share of the texts.
_RARE = 0.01
_MOST_KEYWORDS = 2

# A text, and the words that may make up its phrase.
Lesson = tuple[str, list[str]]


def _words(text: str) -> list[str]:
    """Runs of letters and marks, since many scripts write their vowels as marks."""
    runs = groupby(text[:_CHARACTERS].lower(), lambda character: category(character)[0] in "LM")
    parts = ["".join(run) if is_word else "" for is_word, run in runs]
    whole = parts[:-1] if len(text) > _CHARACTERS else parts
    return sorted({part for part in whole if len(part) in _WORD_LENGTHS})


def keyword_lessons(texts: Iterable[str]) -> list[Lesson]:
    words = {text[:_CHARACTERS]: _words(text) for text in texts}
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
    training = (prepared.data[task.name].splits["train"] for task in tasks)
    texts = (text for rows in training for text in rows[:: 1 + len(rows) // _MOST_TEXTS]["text"])
    others = (rows for data in prepared.data.values() for split, rows in data.splits.items() if split != "train")
    scored = {text for rows in others if prepared.answers for text in rows["text"]}
    # A question stands after its passage.
    answers = [(text[-_CHARACTERS:], [answer[:_CHARACTERS]]) for text, answer in prepared.answers if text not in scored]
    wordings = [wording for task in tasks for wording in task.phrasings if "{label}" in wording]
    return Matching(model, [keyword_lessons(texts), answers], wordings or ["{label}"])
