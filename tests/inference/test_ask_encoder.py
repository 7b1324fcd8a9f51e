"""`ask` on an encoder that has no trained head."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from hf_unify import Predictor, UsageError
from hf_unify.inference import plain_encoder

TEXTS = ["the soup was good", "we saw a bad match near Oslo today", ""]
LABELS = ["food", "sport", "good ferry"]
QUESTION = "Is it about {label}?"


def scores_of(records):
    return np.array([list(record["scores"].values()) for record in records])


def test_the_head_answers_by_the_cosine_alone(sentence_encoder, monkeypatch):
    # A random encoder's vectors are all alike.
    monkeypatch.setattr(plain_encoder, "CROWDED_COSINE", 1.0)
    predictor = Predictor.from_pretrained(sentence_encoder, precision="fp32")
    encoder, tokenizer = AutoModel.from_pretrained(sentence_encoder), AutoTokenizer.from_pretrained(sentence_encoder)
    with torch.no_grad():
        questions = [encoder(**tokenizer(QUESTION.format(label=one), return_tensors="pt"))[0][0] for one in LABELS]
    # The label's own tokens.
    labels = torch.nn.functional.normalize(torch.stack([hidden[4:-2].mean(0) for hidden in questions]))
    wanted = (20 * torch.from_numpy(predictor.embed(TEXTS)) @ labels.T).softmax(1)
    assert np.allclose(scores_of(predictor.ask(QUESTION, TEXTS, LABELS)), wanted, atol=1e-4)
    assert predictor.ask(QUESTION, [TEXTS[:2]], LABELS) == predictor.ask(QUESTION, [" ".join(TEXTS[:2])], LABELS)


@pytest.mark.parametrize("reading", ["cls", "dense", "prompt", "crowded"])
def test_any_other_sentence_encoder_answers_by_its_own_vectors(encoder_folder, tmp_path, monkeypatch, reading):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    monkeypatch.setattr(plain_encoder, "CROWDED_COSINE", 0.0 if reading == "crowded" else 1.0)
    monkeypatch.setattr(plain_encoder, "_TEXTS_AT_ONCE", 2)
    later = [modules.Pooling(32, "cls" if reading == "cls" else "mean"), *[modules.Dense(32, 8)] * (reading == "dense")]
    prompt = "what: " * (reading == "prompt")
    stock = library.SentenceTransformer(
        modules=[modules.Transformer(encoder_folder()), *later], device="cpu", prompts={"query": prompt}
    )
    stock.save(str(tmp_path), create_model_card=False)

    def cosines(*sides):
        return stock.similarity(*(stock.encode(list(side), prompt=prompt) for side in sides))

    predictor = Predictor.from_pretrained(tmp_path, precision="fp32")
    unrelated = cosines(plain_encoder._UNRELATED_TEXTS, plain_encoder._UNRELATED_WORDS).mean()
    for labels in (LABELS, LABELS[::-1]):
        logits = 20 * ((cosines(TEXTS, labels) - unrelated) / (1 - unrelated) - 0.15)
        assert np.allclose(scores_of(predictor.ask(QUESTION, TEXTS, labels)), logits.softmax(1), atol=1e-3)
        assert np.allclose(
            scores_of(predictor.ask(QUESTION, TEXTS, labels, "multi_label")), logits.sigmoid(), atol=1e-3
        )


@pytest.mark.parametrize("options", [{}, {"range": (0, 5)}, {"kind": "binary", "labels": ["bad", "good"]}])
def test_a_yes_or_a_score_needs_an_nli_checkpoint(sentence_encoder, options):
    with pytest.raises(UsageError, match="use an NLI checkpoint, such as"):
        Predictor.from_pretrained(sentence_encoder).ask("Is it good?", TEXTS, **options)


def test_an_encoder_that_is_no_sentence_encoder_is_not_asked(encoder_folder):
    with pytest.raises(UsageError, match=r"not a sentence encoder.*all-MiniLM.*NLI checkpoint"):
        Predictor.from_pretrained(encoder_folder()).ask(QUESTION, TEXTS, LABELS)
