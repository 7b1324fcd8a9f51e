"""What the shared layout does with questions that it was not trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import logit
from transformers import AutoModel

from hf_unify import Predictor, QAHeadModel
from hf_unify.modeling.heads.sentence import QUESTION_HEAD
from tests import tiny
from tests.hub.answers import close_to

TEXTS = [row["text"] for row in tiny.sentence_rows(6, seed=5)]
TOPICS, FORMAT_3 = list(tiny.TOPICS), Path(__file__).parents[1] / "checkpoints/format_3/shared"


def uses_learnt_score(folder, answer):
    """Whether the answers change when the learnt part of the head does."""
    found = []
    for is_scrambled in (False, True):
        predictor = Predictor.from_pretrained(folder, "cpu", "fp32")
        if is_scrambled:
            torch.nn.init.normal_(predictor.model.heads[QUESTION_HEAD].question.weight)
        found.append([list(record.get("scores", record).values()) for record in answer(predictor)])
    return not np.allclose(*found, atol=1e-6)


@pytest.mark.parametrize(
    ("question", "options", "is_familiar"),
    [
        ("Is it about {label}?", {"labels": TOPICS}, True),
        ("Which is it?", {"labels": [label.upper() for label in TOPICS[:2]]}, True),
        ("Is it about {label}?", {"labels": [*TOPICS, "ferry"]}, False),
        ("Is it about {label}?", {"labels": ["ferry"], "kind": "multi_label"}, False),
        ("Is it about {label}?", {"labels": ["ferry", TOPICS[0]], "kind": "multi_label"}, True),
        ("Is it good?", {}, True),
    ],
)
def test_only_a_familiar_question_gets_the_learnt_score(trained, question, options, is_familiar):
    assert uses_learnt_score(trained("shared"), lambda one: one.ask(question, TEXTS, **options)) == is_familiar


@pytest.mark.parametrize(("least_cosine", "is_familiar"), [(-1.0, True), (1.0, False)])
def test_a_reworded_question_is_familiar_by_its_meaning(trained, monkeypatch, least_cosine, is_familiar):
    monkeypatch.setattr("hf_unify.modeling.familiar._SAME_QUESTION", least_cosine)
    assert uses_learnt_score(trained("shared"), lambda one: one.ask("Was it bad?", TEXTS)) == is_familiar
    pairs = [(text, "it was good") for text in TEXTS]
    assert uses_learnt_score(trained("shared"), lambda one: one.ask("How near?", pairs, range=(0, 5)))


def test_a_task_that_was_only_evaluated_stays_new_until_it_is_trained(cli, write_config, tmp_path):
    path = Path(write_config(tmp_path, ["topic", "mood"], architecture="qa_head"))
    config = json.loads(path.read_text())
    del config["tasks"]["topic"]["train_file"]
    path.write_text(json.dumps(config))
    first = str(tmp_path / "out")
    assert cli("train", path).status == 0
    for task in ("mood", "topic"):
        assert cli("train", write_config(tmp_path / task, [task], model_name_or_path=first)).status == 0

    folders = first, tmp_path / "mood/out", tmp_path / "topic/out"
    assert [uses_learnt_score(one, lambda it: it.predict("topic", TEXTS)) for one in folders] == [False, False, True]


def test_an_earlier_checkpoint_answers_new_questions_as_it_did_also_once_saved_again(tmp_path):
    predictor = Predictor.from_pretrained(shutil.copytree(FORMAT_3, tmp_path / "old"))
    predictor.model.save_pretrained(tmp_path / "again")
    for folder in (FORMAT_3, tmp_path / "again"):
        assert uses_learnt_score(folder, lambda one: one.ask("Is it {label}?", TEXTS, labels=["ferry", "soup"]))


def test_the_cosine_is_added_only_for_labels_of_single_texts(trained):
    predictor = Predictor.from_pretrained(trained("shared"), "cpu", "fp32")
    for weight in predictor.model.heads[QUESTION_HEAD].question.parameters():
        torch.nn.init.zeros_(weight)

    def spread(inputs, question, **options):
        records = predictor.ask(question, inputs, **options)
        return np.ptp([list(record["scores"].values()) for record in records])

    assert spread(TEXTS, "Is it about {label}?", labels=TOPICS) > 1e-3
    assert spread([(text, "it was good") for text in TEXTS], "Is it about {label}?", labels=TOPICS) == 0
    assert spread(TEXTS, "Is it good?") == 0


def new_logits(predictor):
    records = predictor.ask("Is it {label}?", TEXTS, labels=["ferry", "we saw", "twice"], kind="multi_label")
    return logit([list(record["scores"].values()) for record in records])


def test_new_questions_keep_near_the_untrained_encoders_answers(cli, write_config, sentence_encoder, tmp_path):
    def train(folder, task, start, **settings):
        config = write_config(folder, [task], architecture="qa_head", model_name_or_path=start, **settings)
        assert cli("train", config).status == 0
        return str(folder / "out")

    untrained = Predictor.from_pretrained(train(tmp_path, "topic", sentence_encoder, freeze_encoder=True))
    start = sentence_encoder
    for task in ("topic", "mood"):
        start = train(tmp_path / task, task, start, num_train_epochs=6)
        corrected, uncorrected = (Predictor.from_pretrained(start, "cpu", "fp32") for _ in range(2))
        uncorrected.model.scorer.correction = untrained.model.scorer.correction

        errors = [np.abs(new_logits(one) - new_logits(untrained)).mean() for one in (corrected, uncorrected)]
        assert errors[0] < 0.7 * errors[1]
        assert corrected.predict(task, TEXTS) == uncorrected.predict(task, TEXTS)

    assert cli("export", start, tmp_path / "export").status == 0
    assert new_logits(Predictor.from_pretrained(tmp_path / "export")) == pytest.approx(new_logits(corrected), abs=1e-2)


@pytest.mark.parametrize("version", [1, 5])
def test_a_rebuilt_model_reads_its_question_head_as_the_checkpoint_did(cli, write_config, tmp_path, version):
    start = FORMAT_3.parents[1] / f"format_{version}/shared"
    settings = {"model_name_or_path": str(start), "head_dropout": 0.25, "learning_rate": 1e-12, "max_steps": 1}
    assert cli("train", write_config(tmp_path, ["topic"], head_learning_rate=1e-12, **settings)).status == 0

    before, after = (Predictor.from_pretrained(one, "cpu").predict("mood", TEXTS) for one in (start, tmp_path / "out"))
    assert after == close_to(before, 1e-4)


def test_zero_shot_teaches_the_cosine_and_a_later_task_gets_a_probe(cli, write_config, sentence_encoder, tmp_path):
    settings = {"architecture": "qa_head", "zero_shot": True, "num_train_epochs": 10}
    assert cli("train", write_config(tmp_path, ["topic"], model_name_or_path=sentence_encoder, **settings)).status == 0
    general, rows = tmp_path / "out", tiny.sentence_rows(60, seed=7)

    assert not uses_learnt_score(general, lambda one: one.predict("topic", TEXTS))
    asked = Predictor.from_pretrained(general).ask("Is it about {label}?", [row["text"] for row in rows], labels=TOPICS)
    assert np.mean([record["prediction"] == row["topic"] for record, row in zip(asked, rows, strict=True)]) > 0.9

    unmoved = {"learning_rate": 1e-12, "head_learning_rate": 1e-12, "max_steps": 1}
    later = tmp_path / "later/out"
    assert cli("train", write_config(later.parent, ["mood"], model_name_or_path=str(general), **unmoved)).status == 0
    assert not uses_learnt_score(later, lambda one: one.predict("topic", TEXTS))
    before, after = (Predictor.from_pretrained(one).model.heads[QUESTION_HEAD].question for one in (general, later))
    assert not torch.allclose(before.weight, after.weight, atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"architecture": "qa_head", "freeze_encoder": True}])
def test_zero_shot_is_refused_where_it_could_teach_nothing(cli, write_config, tmp_path, settings):
    status, _, error = cli("train", write_config(tmp_path, ["topic"], zero_shot=True, **settings))
    assert status == 2 and "zero_shot" in error


def test_new_questions_ignore_what_all_of_an_encoders_features_share(cli, write_config, sentence_encoder, tmp_path):
    crowded = shutil.copytree(sentence_encoder, tmp_path / "crowded")
    encoder = AutoModel.from_pretrained(crowded)
    encoder.encoder.layer[-1].output.LayerNorm.bias.data += 5
    encoder.save_pretrained(crowded)
    settings = {"architecture": "qa_head", "model_name_or_path": str(crowded), "freeze_encoder": True}
    assert cli("train", write_config(tmp_path, ["mood"], **settings)).status == 0

    predictor = Predictor.from_pretrained(tmp_path / "out")
    corrected = new_logits(predictor)
    predictor.model.scorer.correction = None
    assert np.ptp(corrected) > 5 * np.ptp(new_logits(predictor))


def test_labels_are_encoded_without_dropout_and_still_get_a_gradient(encoder_folder):
    topic = tiny.sentence_tasks()[0]
    model = QAHeadModel.from_encoder(encoder_folder(dropout=0.3), [topic]).train()
    first, second = (model.encode_questions(model.tasks["topic"]) for _ in range(2))

    assert torch.equal(first, second) and first.requires_grad
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(("tasks", "rate"), [(["topic", "match"], 2e-4), (["topic", "where"], 2e-3)])
def test_the_bilinear_head_alone_gets_a_lower_rate(cli, write_config, tmp_path, caplog, tasks, rate):
    config = write_config(tmp_path, tasks, architecture="qa_head", learning_rate=1e-4, max_steps=1)
    assert cli("train", config).status == 0
    assert f"(heads {rate:g})" in caplog.text


@pytest.mark.parametrize("change", [{"head_layers": 1}, {"pooling": "cls"}])
def test_a_new_question_head_takes_nothing_from_the_one_it_replaces(cli, write_config, tmp_path, change):
    start = shutil.copytree(FORMAT_3.parents[1] / "format_4/shared", tmp_path / "start")
    assert cli("train", write_config(tmp_path, ["topic"], model_name_or_path=str(start), **change)).status == 0
    assert json.loads((tmp_path / "out/config.json").read_text())["always_adds_cosine"] is False
