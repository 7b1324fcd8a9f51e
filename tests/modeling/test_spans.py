"""Windows and decoding."""

import numpy as np
import pytest
import torch

from hf_unify import Task
from hf_unify.modeling.kinds.span.decoding import span_answer, window_table
from hf_unify.modeling.kinds.span.windows import make_windows
from hf_unify.modeling.text.featurizer import Featurizer
from tests import tiny

TOKENIZERS = [tiny.wordpiece, tiny.byte_bpe, tiny.sentencepiece]


def windows_of(context, answer=None, make=tiny.wordpiece, question="where", length=64, **options):
    featurizer = Featurizer(make())
    answers = [[{"text": answer, "start": context.index(answer)}] if answer else []]
    windows = make_windows(featurizer, Task("t", "span", **options), length, [question], [context], answers)
    return windows, featurizer.pad(featurizer.sequences(windows, length))


def decode(context, windows, logits, top_k=1, longest=30):
    begins = [length - 1 - len(ids) for length, ids in zip(windows["length"], windows["pair_ids"], strict=True)]
    table = window_table(logits, begins, windows["starts"], windows["ends"], longest, top_k)
    return span_answer(table, context, top_k)


def pointing_at(targets, tokens):
    return 8.0 * torch.nn.functional.one_hot(torch.tensor(targets), tokens.input_ids.shape[1]).mT


@pytest.mark.parametrize("make", TOKENIZERS)
@pytest.mark.parametrize(
    ("context", "answer", "start"),
    [
        ("The ferry stops at Skagen twice.", "Skagen", 19),
        ("🚚🚚 Parcels leave from Dock 7 daily.", "Dock 7", 22),
        ("大学は日本の大阪にある。", "大阪", 6),
    ],
)
def test_a_target_decodes_to_its_own_characters(make, context, answer, start):
    windows, tokens = windows_of(context, answer, make)
    record = decode(context, windows, pointing_at(windows["target"], tokens)).record(0.0)
    assert (record["prediction"], record["start"], record["end"]) == (answer, start, start + len(answer))
    assert 0.9 < record["score"] <= 1


@pytest.mark.parametrize("stride", [None, 0, 16, 500])
def test_every_word_lies_in_a_window(stride):
    context = " ".join(tiny.FILLER * 30)
    windows, tokens = windows_of(context, doc_stride=stride)
    assert tokens.input_ids.shape[1] == 64
    assert len(set(np.concatenate(windows["starts"]))) == 300


def test_a_question_too_long_for_the_window_is_shortened_and_counted():
    windows, tokens = windows_of("the ferry", question="where " * 500, length=32)
    assert windows["shortened"] == [True]
    assert len(windows["pair_ids"][0]) == 2
    assert tokens.input_ids.shape[1] <= 32


def test_only_windows_that_hold_all_of_an_answer_get_it():
    context = "the " * 10 + "soup bread cheese" + " the" * 10
    windows, _ = windows_of(context, "soup bread cheese", length=16, doc_stride=4)
    assert windows["target"] == [[0, 0], [5, 7], [0, 0]]
    assert not any(windows["lost"])
    windows, _ = windows_of(context, "soup bread cheese", length=16, doc_stride=0)
    assert windows["target"] == [[0, 0], [0, 0]]
    assert all(windows["lost"])


def test_the_null_score_is_the_least_over_windows():
    context = "soup " * 4 + "bread " * 4
    windows, _ = windows_of(context, length=8, doc_stride=0)
    logits = torch.full((2, 8, 2), -9.0)
    logits[0, 0], logits[0, 3], logits[1, 0], logits[1, 3] = 4.5, 0.5, 1.0, 3.0
    answer = decode(context, windows, logits)
    assert (answer.record(0.0)["prediction"], answer.null_odds) == ("bread", -4)
    assert answer.record(-4.5)["prediction"] == ""


@pytest.mark.parametrize("make", TOKENIZERS)
@pytest.mark.parametrize("context", ["", "   ", "the ferry"])
def test_the_answer_never_comes_from_the_question(make, context):
    windows, tokens = windows_of(context, make=make, question="where does it stop")
    record = decode(context, windows, pointing_at([[1, 2]], tokens)).record(1e9)
    assert record["prediction"] == context[record["start"] : record["end"]]
    assert bool(record["prediction"]) == bool(context.strip())


@pytest.mark.parametrize("seed", range(8))
def test_the_top_spans_equal_a_search_of_all_and_appear_once(seed):
    context = " ".join(tiny.FILLER * 3)
    windows, tokens = windows_of(context, length=20, doc_stride=12)
    logits = torch.randn(*tokens.input_ids.shape, 2, generator=torch.Generator().manual_seed(seed))
    best = {}
    for window, (starts, ends) in enumerate(zip(windows["starts"], windows["ends"], strict=True)):
        for first in range(len(starts)):
            for last in range(first, min(first + 4, len(starts))):
                score, span = (
                    (logits[window, 3 + first, 0] + logits[window, 3 + last, 1]).item(),
                    (starts[first], ends[last]),
                )
                best[span] = max(score, best.get(span, score))
    answer = decode(context, windows, logits, top_k=10, longest=4)
    assert [(span.start, span.end) for span in answer.spans] == sorted(best, key=best.get, reverse=True)[:10]
