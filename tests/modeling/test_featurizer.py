import random

import pytest

from hf_unify import UsageError
from hf_unify.modeling.text.featurizer import Featurizer
from tests import tiny

TOKENIZERS = [tiny.wordpiece, tiny.byte_bpe, tiny.sentencepiece]


@pytest.mark.parametrize("make", TOKENIZERS)
@pytest.mark.parametrize("paired", [False, True])
def test_tensors_equal_the_tokenizers_own(make, paired):
    tokenizer, draw = make(), random.Random(0)
    featurizer = Featurizer(tokenizer)
    texts, pairs = ([" ".join(draw.choices(tiny.FILLER, k=draw.randint(1, 12))) for _ in range(200)] for _ in range(2))
    pairs = pairs if paired else None
    longest = max(map(len, featurizer.token_ids(texts)))
    for length in (longest, longest + 1, 64):
        ours = featurizer.pad(featurizer.sequences(featurizer.rows(texts, pairs, length), length))
        theirs = tokenizer(texts, pairs, padding=True, truncation=True, max_length=length, return_token_type_ids=True)
        for name, values in theirs.items():
            assert getattr(ours, name).tolist() == values, (name, length)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (tiny.wordpiece, "[CLS] is it good [SEP] the soup [SEP] we saw [SEP]"),
        (tiny.sentencepiece, "<s> ▁is ▁it ▁good </s> </s> ▁the ▁soup </s> </s> ▁we ▁saw </s>"),
    ],
)
def test_truncation_cuts_the_texts_and_never_the_question(make, expected):
    tokenizer = make()
    featurizer = Featurizer(tokenizer)
    question, text, pair = featurizer.token_ids(["is it good", "the soup was very good", "we saw the match"])
    ids, _ = featurizer.join(question, text, pair, len(expected.split()))
    assert tokenizer.convert_ids_to_tokens(ids) == expected.split()
    with pytest.raises(UsageError, match="shorten the question"):
        featurizer.join(question, text, pair, 7)


@pytest.mark.parametrize("make", TOKENIZERS)
def test_text_that_spells_a_special_token_stays_text(make):
    tokenizer = make()
    [ids] = Featurizer(tokenizer).token_ids([f"a {tokenizer.sep_token} b{tokenizer.pad_token}{tokenizer.cls_token}"])
    assert not {tokenizer.sep_token_id, tokenizer.pad_token_id, tokenizer.cls_token_id} & set(ids)


def test_texts_are_tokenized_a_few_at_a_time_with_the_same_result(monkeypatch):
    featurizer, texts = (
        Featurizer(tiny.wordpiece()),
        [row["text"] for row in tiny.sentence_rows(30)] + ["", "soup " * 99],
    )
    at_once = featurizer.rows(texts, texts[::-1], 8)
    monkeypatch.setattr("hf_unify.modeling.text.featurizer._CHARACTERS_AT_ONCE", 70)
    assert featurizer.rows(texts, texts[::-1], 8) == at_once
    assert at_once["length"][-1] == 99 + len(texts[0].split()) + 3
