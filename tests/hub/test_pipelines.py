import json

import pytest
from datasets import Dataset
from transformers import pipeline

from hf_unify import UsageError
from tests import tiny
from tests.hub.answers import close_to

QUESTION = "Where does the ferry stop?"
SPANS = [{"question": row["question"], "context": row["context"]} for row in tiny.span_rows(9, seed=5)]
TEXTS = [row["text"] for row in tiny.sentence_rows(6, seed=5)]


def as_answer(record):
    return {"answer": record["prediction"], **{key: record[key] for key in ("score", "start", "end")}}


@pytest.mark.parametrize("variant", ["span", "multi_head"])
def test_question_answering_agrees_with_the_predictor(trained, predictor, variant):
    answer = pipeline("question-answering", model=trained(variant), trust_remote_code=True, local_files_only=True)
    records = predictor(variant).predict("where", SPANS, top_k=3)

    assert answer(SPANS, handle_impossible_answer=True) == close_to([as_answer(record) for record in records])
    expected = [[as_answer(span) for span in record["top_k"]] for record in records]
    assert answer(SPANS, top_k=3, handle_impossible_answer=True, batch_size=2) == close_to(expected)


def test_question_answering_abstains_only_when_allowed(predictor):
    answer = predictor("span").model.as_pipeline("question-answering")

    assert "" in [found["answer"] for found in answer(SPANS, handle_impossible_answer=True)]
    for row, found in zip(SPANS, answer(SPANS), strict=True):
        assert found["answer"] == row["context"][found["start"] : found["end"]] != ""
    assert [found["answer"] for found in answer(QUESTION, "Oslo", top_k=5)] == ["Oslo"]
    assert answer(QUESTION, "")["answer"] == ""


def test_question_answering_takes_the_calls_of_transformers_4(predictor):
    answer, row = predictor("span").model.as_pipeline("question-answering"), SPANS[0]
    one = close_to(answer(row))

    assert answer(**row) == answer(row["question"], row["context"]) == answer([row]) == one
    assert answer(question=[QUESTION] * 2, context=row["context"]) == [one, one]
    assert list(answer(each for each in SPANS)) == list(answer(Dataset.from_list(SPANS))) == close_to(answer(SPANS))
    far = answer(
        QUESTION, "we saw a train " * 30 + "near Oslo", max_seq_len=32, doc_stride=4, max_answer_len=1, top_k=9
    )
    assert "Oslo" in [found["answer"] for found in far] and not any(" " in found["answer"] for found in far)


@pytest.mark.parametrize("variant", ["multi_head", "shared", "separate"])
def test_text_classification_agrees_with_the_predictor(trained, predictor, variant):
    classify = pipeline("text-classification", model=trained(variant), trust_remote_code=True, task_name="topic")

    for task, options in (("topic", {}), ("mood", {"task_name": "mood"})):
        records = predictor(variant).predict(task, TEXTS)
        expected = [{"label": record["prediction"], "score": record["score"]} for record in records]
        assert classify(TEXTS, truncation=True, **options) == close_to(expected)
    [tags] = predictor(variant).predict("tags", TEXTS[:1])
    every = classify(TEXTS[0], task_name="tags", top_k=None)
    assert {entry["label"]: entry["score"] for entry in every} == close_to(tags["scores"])
    assert [entry["score"] for entry in every] == sorted((entry["score"] for entry in every), reverse=True)
    [match] = predictor(variant).predict("match", [(TEXTS[0], "it was good")])
    found = classify({"text": TEXTS[0], "text_pair": "it was good"}, task_name="match")
    assert found == close_to({"label": "match", "score": match["prediction"]})
    assert classify(TEXTS[0]) == classify(TEXTS[0], top_k=1) == close_to(classify(TEXTS)[:1])


@pytest.mark.parametrize(
    ("variant", "name", "inputs", "options", "message"),
    [
        ("multi_head", "text-classification", "soup", {}, "Pass task_name.*'topic'"),
        ("multi_head", "text-classification", "soup", {"task_name": "where"}, "Unknown text-classification task"),
        ("multi_head", "text-classification", "soup", {"task": "topic"}, "Did you mean 'task_name'"),
        ("span", "text-classification", "soup", {}, "None of this model's tasks"),
        ("span", "question-answering", QUESTION, {}, "a question and a context"),
        ("span", "question-answering", SPANS, {"top_k": 0}, "top_k must be"),
        ("multi_head", "decision", {}, {}, "architecture: qa_head"),
        ("shared", "decision", "{", {}, "Cannot read the request"),
        ("shared", "decision", {"state": "a", "questions": {"q": {"type": "span"}}}, {}, "must be one of"),
        ("shared", "decision", {"state": "a", "questions": {"q": {"type": "noul"}}, "assets": {"a": {}}}, {}, "assets"),
        (
            "shared",
            "decision",
            {"state": "a", "questions": {"match": {"type": "score", "criteria": ["a", "b"]}}},
            {},
            "pair",
        ),
    ],
)
def test_mistakes_are_named(predictor, variant, name, inputs, options, message):
    with pytest.raises(UsageError, match=message):
        predictor(variant).model.as_pipeline(name)(inputs, **options)


NEW_QUESTIONS = {
    "about": {"type": "choice", "instructions": "What is it?", "criteria": {"soup": "bread and cheese", "goal": None}},
    "level": {"type": "score", "instructions": "Is it very good?", "criteria": ["bad", "good", "very good"]},
    "ferry": {"type": "noul", "instructions": "Is it a ferry?"},
    "hotel": {"type": "noul", "instructions": "Where?", "criteria": {"true": "a hotel", "false": "a train"}},
}


@pytest.mark.parametrize("variant", ["shared", "separate"])
def test_new_questions_of_a_decision_agree_with_ask(trained, predictor, variant):
    decide, ask = pipeline("decision", model=trained(variant), trust_remote_code=True), predictor(variant).ask
    request = {"state": TEXTS[0], "questions": NEW_QUESTIONS}
    answers = decide(request)

    [about] = ask("What is it?", TEXTS[:1], {"soup": "bread and cheese", "goal": ""})
    assert (answers["about"]["choice"], answers["about"]["probabilities"]) == (
        about["prediction"],
        close_to(about["scores"]),
    )
    [level] = ask("Is it very good?", TEXTS[:1], ["bad", "good", "very good"])
    assert answers["level"]["score"] == close_to(level["scores"]["good"] + 2 * level["scores"]["very good"])
    assert answers["level"]["legend"] == {"0": "bad", "1": "good", "2": "very good"}
    assert answers["ferry"] == close_to({"type": "noul", "noul": ask("Is it a ferry?", TEXTS[:1])[0]["scores"]["yes"]})
    assert answers["hotel"]["noul"] == close_to(
        ask("Where?", TEXTS[:1], ["a train", "a hotel"])[0]["scores"]["a hotel"]
    )
    assert decide([request, json.dumps(request)]) == close_to([answers, answers])


@pytest.mark.parametrize("variant", ["shared", "separate"])
def test_trained_questions_of_a_decision_agree_with_predict(predictor, variant):
    state = {"text": TEXTS[0], "other": "it was good"}
    questions = {
        "topic": {"type": "choice", "criteria": dict.fromkeys(["travel", "food", "sport"])},
        "liked": {"type": "noul", "instructions": "Is it good?"},
        "match": {"type": "score", "criteria": list("012345")},
    }
    answers = predictor(variant).model.as_pipeline("decision")({"state": state, "questions": questions})

    [records] = predictor(variant).predict_tasks(["topic", "mood", "match"], [state])
    assert answers["topic"]["probabilities"] == close_to(records["topic"]["scores"])
    assert answers["liked"]["noul"] == close_to(records["mood"]["scores"]["1"])
    assert answers["match"]["score"] == close_to(records["match"]["prediction"])


@pytest.mark.parametrize(("variant", "passes", "passes_again"), [("shared", 2, 1), ("separate", 1, 1)])
def test_a_requests_questions_share_a_pass(predictor, variant, passes, passes_again):
    model, counted = predictor(variant).model, []
    decide = model.as_pipeline("decision")
    with model.encoder.register_forward_hook(lambda *_: counted.append(1)):
        decide({"state": TEXTS[0], "questions": NEW_QUESTIONS})
        assert len(counted) == passes
        decide({"state": TEXTS[1], "questions": NEW_QUESTIONS})
    assert len(counted) == passes + passes_again


def test_a_decision_takes_any_state_and_any_number_of_options(predictor):
    questions = {
        "one": {"type": "choice", "criteria": {"only": None}},
        "many": {"type": "choice", "criteria": dict.fromkeys(f"label {number}" for number in range(40))},
    }
    answers = predictor("shared").model.as_pipeline("decision")({"state": {"order": [7]}, "questions": questions})

    assert answers["one"]["probabilities"] == {"only": 1.0}
    [asked] = predictor("shared").ask("many?", ['{"order": [7]}'], list(questions["many"]["criteria"]))
    assert answers["many"]["probabilities"] == close_to(asked["scores"])


@pytest.mark.parametrize("variant", ["shared", "separate"])
def test_many_requests_share_passes_and_keep_their_own_answers(predictor, variant):
    model, counted = predictor(variant).model, []
    decide = model.as_pipeline("decision")
    topic = {"topic": {"type": "choice", "criteria": dict.fromkeys(["travel", "food", "sport"])}}
    reordered = {"topic": {"type": "choice", "criteria": dict.fromkeys(["food", "sport", "travel"])}}
    requests = [
        {"state": state, "questions": questions}
        for text in TEXTS
        for state in (text, [text, "it was bad"])
        for questions in (NEW_QUESTIONS, topic, reordered)
    ]
    alone = [decide(request) for request in requests]
    with model.encoder.register_forward_hook(lambda *_: counted.append(1)):
        assert decide(requests) == close_to(alone)
    assert len(counted) <= 4 < len(requests)


def test_a_pipeline_has_the_fused_layers(trained):
    classify, counted = pipeline("text-classification", trained("multi_head"), trust_remote_code=True), []
    classify.model.encoder.encoder.layer[0].register_forward_hook(lambda *_: counted.append(1))
    assert classify(TEXTS[0], task_name="topic")[0]["label"] in tiny.TOPICS
    assert not counted
