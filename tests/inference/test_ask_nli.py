"""`ask` on a stock NLI checkpoint, beside transformers' zero-shot pipeline."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hf_unify import Predictor, UsageError
from hf_unify.inference import entailment, stock_classifier
from hf_unify.inference.statements import as_statement
from tests import tiny

TEXTS = ["the soup was good", "we saw a bad match near Oslo today", "the ferry " * 45]
LABELS = ["food", "sport", "the very good ferry"]
BART = {
    **dict.fromkeys(("encoder_layers", "decoder_layers", "encoder_attention_heads", "decoder_attention_heads"), 2),
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "eos_token_id": 2,
    "decoder_start_token_id": 2,
    "init_std": 0.3,
}


def load(folder):
    return Predictor.from_pretrained(folder, precision="fp32")


def scores_of(records):
    return np.array([list(record["scores"].values()) for record in records])


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    return load(tiny.save_nli(tmp_path_factory.mktemp("nli")))


@pytest.mark.parametrize(
    ("family", "names", "options"),
    [
        ("roberta", ["contradiction", "entailment", "neutral"], {}),
        ("bert", ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"], {}),
        ("deberta-v2", ["entailment", "not_entailment"], {}),
        ("modernbert", ["not_entailment", "Entailment"], {}),
        ("bart", ["contradiction", "neutral", "entailment"], BART),
    ],
)
def test_probabilities_are_the_stock_pipelines(tmp_path, family, names, options):
    folder = tiny.save_nli(tmp_path, family, names, **options)
    ours, stock = load(folder), pipeline("zero-shot-classification", folder, device="cpu")
    for kind in ("classification", "multi_label"):
        replies = stock(TEXTS, LABELS, hypothesis_template="it is about {}.", multi_label=kind == "multi_label")
        wanted = np.array([[one["scores"][one["labels"].index(label)] for label in LABELS] for one in replies])
        assert wanted.std() > 0.01
        assert np.allclose(scores_of(ours.ask("it is about {label}.", TEXTS, LABELS, kind)), wanted, atol=1e-4)
    assert np.allclose(scores_of(ours.ask("it is about food.", TEXTS))[:, 1], wanted[:, 0], atol=1e-4)
    rated = [record["prediction"] for record in ours.ask("it is about food.", TEXTS, range=(1, 5))]
    assert np.allclose(rated, 1 + 4 * wanted[:, 0], atol=1e-3)
    with torch.no_grad():
        inputs = AutoTokenizer.from_pretrained(folder)(*TEXTS[:2], return_tensors="pt")
        assert np.allclose(scores_of(ours.predict(None, [TEXTS[:2]])), stock.model(**inputs)[0].softmax(1), atol=1e-4)
        inputs = AutoTokenizer.from_pretrained(folder)(TEXTS[0], return_tensors="pt")
        first_token = AutoModel.from_pretrained(folder)(**inputs)[0][:, 0]
    assert np.allclose(ours.embed(TEXTS[:1], normalize=False), first_token, atol=1e-4)


def test_contradiction_is_found_by_its_name(tmp_path):
    # The stock pipeline would take the last label here, which is neutral.
    predictor = load(tiny.save_nli(tmp_path, labels=["entailment", "contradiction", "neutral"]))
    entailed, contradicted, _ = scores_of(predictor.predict(None, [(TEXTS[0], "it is good.")]))[0]
    [record] = predictor.ask("it is good.", TEXTS[:1])
    assert record["scores"]["yes"] == pytest.approx(entailed / (entailed + contradicted), abs=1e-5)


def test_a_whole_classifier_that_would_answer_otherwise_is_refused(tmp_path, monkeypatch):
    folder = tiny.save_nli(tmp_path, "bart", **BART)
    monkeypatch.setattr(stock_classifier._NoHead, "forward", lambda self, logits: logits + 1)
    with pytest.raises(UsageError, match="Use transformers' pipeline"):
        load(folder)


@pytest.mark.parametrize(
    ("question", "statement"),
    [
        ("Is it about {label}?", "It is about {label}."),
        ("Is the delivery driver rude? ", "The delivery driver rude."),
        ("does the user want a refund?", "The user want a refund."),
        ("How frustrated is the customer?", "The customer is frustrated."),
        ("Isn't it late?", "Isn't it late."),
        ("¿Es urgente?", "Es urgente."),
        ("Is it is a statement", "Is it is a statement"),
    ],
)
def test_a_question_becomes_a_statement(question, statement):
    assert as_statement(question) == statement


def test_questions_are_reworded_unless_labels_compete(nli):
    assert nli.ask("Is it good?", TEXTS) == nli.ask("It is good.", TEXTS)
    for kind in ("classification", "multi_label"):
        asked, stated = (nli.ask(wording, TEXTS, LABELS, kind) for wording in ("Is it {label}?", "It is {label}."))
        assert (asked == stated) == (kind == "multi_label")


def test_descriptions_pairs_and_thresholds(nli):
    described = nli.ask("it is {label}.", TEXTS, {"food": "soup", "sport": ""})
    assert np.array_equal(scores_of(described), scores_of(nli.ask("it is {label}.", TEXTS, ["food (soup)", "sport"])))
    assert nli.ask("{label}", [TEXTS[:2]], LABELS) == nli.ask("{label}", [" ".join(TEXTS[:2])], LABELS)
    assert [nli.ask("Is it good?", "soup", threshold=edge)[0]["prediction"] for edge in (0, 1)] == ["yes", "no"]
    assert nli.ask("{label}", [], LABELS) == []


def test_all_of_a_long_text_is_read(nli, caplog):
    # Two windows of 115 tokens, which share 30.
    words = ["soup"] * 100 + ["ferry"] * 100
    question, parts = "it is very very very very very good.", [" ".join(words[:115]), " ".join(words[-115:])]
    logits = torch.tensor(scores_of(nli.ask(question, parts))[:, 1]).logit()
    assert abs(logits[0] - logits[1]) > 0.05
    [_, whole] = nli.ask(question, ["a", " ".join(words)])
    assert whole["scores"]["yes"] == pytest.approx((logits.softmax(0) @ logits).sigmoid().item(), abs=1e-4)
    [rated] = nli.ask(question, [" ".join(words)], range=(0, 1))
    assert rated["prediction"] == pytest.approx(logits.mean().sigmoid().item(), abs=1e-4)
    assert "read only part" not in caplog.text


def test_many_labels_run_in_parts_and_each_text_is_tokenized_once(nli, monkeypatch):
    labels, tokenized, sizes = [f"soup {number}" for number in range(20)], [], []
    whole = scores_of(nli.ask("{label}", TEXTS, labels))
    encodings, outputs = nli.model.featurizer.encodings, nli.answerer.outputs
    monkeypatch.setattr(entailment, "_PAIRS_AT_ONCE", 40)
    monkeypatch.setattr(nli.model.featurizer, "encodings", lambda texts: tokenized.extend(texts) or encodings(texts))
    monkeypatch.setattr(nli.answerer, "outputs", lambda *call: sizes.append(len(call[1]["length"])) or outputs(*call))
    assert np.allclose(scores_of(nli.ask("{label}", TEXTS, labels)), whole, atol=1e-5)
    assert tokenized == labels + TEXTS and sizes == [40, 20]


def test_an_export_of_an_nli_checkpoint_is_asked_too(cli, tmp_path):
    folder = tiny.save_nli(tmp_path / "stock")
    assert cli("export", folder, tmp_path / "fast").status == 0
    original, exported = (scores_of(load(one).ask("{label}", TEXTS, LABELS)) for one in (folder, tmp_path / "fast"))
    assert np.allclose(original, exported, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("Are they alike?", [("a", "b")]), "pass the pairs to predict"),
        (("{label}", TEXTS, {"food": "soup " * 70, "sport": ""}), "Shorten the question"),
        (("Which?", [("a", ["b", "c"])], None, "multiple_choice"), "Pass them as labels"),
        (("{label}", TEXTS, LABELS, None, None, 0.5), "threshold is for"),
        (("Is it good?", TEXTS, None, None, None, 2), "from 0 to 1"),
    ],
)
def test_what_it_cannot_answer_is_refused(nli, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        nli.ask(*arguments)


def test_another_classifier_is_not_asked(tmp_path):
    predictor = load(tiny.save_encoder(tmp_path, auto_class=AutoModelForSequenceClassification))
    with pytest.raises(UsageError, match="an NLI checkpoint, such as"):
        predictor.ask("Is it good?", TEXTS)
