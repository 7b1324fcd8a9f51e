"""What a zero-shot run learns beside its tasks: its texts' keywords, and the answers of answers_file."""

import json

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from hf_unify import Predictor, Source, Task, UnifyTrainer, UnifyTrainingArguments
from hf_unify.training.recipe.matching import keyword_lessons, matching_for
from tests import tiny

ANSWERS = dict(zip(("where does it stop", "what score", "same label", "what about it"), tiny.PLACES, strict=True))


@pytest.fixture
def train(cli, write_config, sentence_encoder, tmp_path):
    rows = [{"question": question, "choices": tiny.PLACES, "label": "ABCD"[at]} for at, question in enumerate(ANSWERS)]
    (quiz := tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows * 2)))
    settings = {"architecture": "qa_head", "zero_shot": True, "answers_file": str(quiz)}

    def train(*flags, folder=tmp_path, **own):
        config = write_config(folder, ["topic", "tags"], model_name_or_path=sentence_encoder, **settings | own)
        return cli("train", config, *flags)

    return train


def test_a_keyword_is_a_word_that_few_texts_have():
    texts = [f"the parcel {number} is late" for number in range(200)] + ["The Größe, of the parcel", "the 1234 it"]
    assert keyword_lessons(texts) == [("The Größe, of the parcel", ["größe"])]


@pytest.mark.parametrize(
    ("text", "words"), [("मेरा पार्सल कहाँ है?", ["कहाँ", "पार्सल", "मेरा"]), ("a " * 115 + "big international", ["big"])]
)
def test_a_keyword_is_a_whole_word(text, words):
    assert keyword_lessons([text]) == [(text[:240], words)]


def test_a_question_that_the_run_scores_is_not_among_the_answers(sentence_encoder, tmp_path):
    rows = [{"question": row["text"], "choices": tiny.PLACES, "label": "A"} for row in tiny.sentence_rows(40)]
    (quiz := tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"architecture": "qa_head", "zero_shot": True, "answers_file": str(quiz)}
    args = UnifyTrainingArguments(str(tmp_path / "out"), model_name_or_path=sentence_encoder, **settings)
    trainer = UnifyTrainer(
        args=args, tasks=[(Task("quiz", "multiple_choice"), Source(str(quiz), validation_fraction=0.25))]
    )
    answers = matching_for(trainer.unify_model, trainer.prepared).pools[-1]
    assert [text for text, _ in answers] == list(trainer.prepared.data["quiz"].splits["train"]["text"])


@pytest.mark.parametrize("has_answers", [True, False])
def test_questions_learn_to_find_their_answers(train, tmp_path, has_answers):
    assert train(max_steps=60, **{} if has_answers else {"answers_file": None}).status == 0
    records = Predictor.from_pretrained(tmp_path / "out").ask("Is it about {label}?", list(ANSWERS), labels=tiny.PLACES)
    assert ([record["prediction"] for record in records] == tiny.PLACES) == has_answers


def test_a_resume_draws_the_same_pairs_and_needs_the_same_answers(train, tmp_path):
    settings = {"max_steps": 4, "save_steps": 2, "save_total_limit": 5}
    assert train(**settings).status == 0
    resume = "--resume_from_checkpoint", tmp_path / "out/checkpoint-2"
    assert train(*resume, folder=tmp_path / "again", **settings).status == 0
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("out", "again/out")))

    status, _, error = train(*resume, folder=tmp_path / "other", answers_file=None, **settings)
    assert status == 2 and "answers_file" in error


@pytest.mark.parametrize("settings", [{"zero_shot": False}, {"recipe": "plain"}])
def test_answers_file_is_refused_where_nothing_would_read_it(train, settings):
    status, _, error = train(**settings)
    assert status == 2 and "'answers_file' has no effect" in error


def test_answers_file_starts_at_data_dir_and_needs_candidates(train):
    status, _, error = train(answers_file="train.csv")
    assert status == 2 and "answers_file" in error and "no list of candidates" in error
