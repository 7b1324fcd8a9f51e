"""What the shared layout does with questions that it was not trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from hf_unify import Predictor
from hf_unify.modeling.heads.sentence import QUESTION_HEAD
from tests import tiny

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
