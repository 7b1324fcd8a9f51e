"""The server's routes, batches and refusals."""

import asyncio
import json

import pytest
from fastapi import HTTPException, Request
from transformers import AutoModelForSequenceClassification

from hf_unify import Predictor, UsageError
from hf_unify.cli.main import main
from hf_unify.serving.bodies import read_query
from hf_unify.serving.schemas import PredictQuery
from tests import tiny
from tests.kinds.all_tasks import TASKS, rows_of, write_every_kind

TEXTS = [row["text"] for row in tiny.sentence_rows(12, 5)]


def close_to(value):
    if isinstance(value, dict):
        return {key: close_to(one) for key, one in value.items()}
    if isinstance(value, list):
        return [close_to(one) for one in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def topic(*texts):
    return "/predict", {"inputs": list(texts), "task": "topic"}


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory, encoder_folder):
    folder = tmp_path_factory.mktemp("every_kind")
    assert main(["train", write_every_kind(folder, encoder_folder(), architecture="qa_head", max_steps=12)]) == 0
    return folder / "out"


def test_every_kind_gives_predictors_records_among_other_requests(served, every_kind):
    server = served(every_kind)
    bodies = [{"task": name, "inputs": rows_of(name, 3, seed)} for name in TASKS for seed in (3, 4)]
    for part in (bodies[:12], bodies[12:]):
        server.may_run.clear()
        for body, response in zip(part, server.together([("/predict", body) for body in part]), strict=True):
            assert response.json() == {"records": close_to(server.predictor.predict(body["task"], body["inputs"]))}
    assert server.metric("batch_inputs_count") == len(TASKS)


def test_inputs_of_any_shape_get_an_answer_or_a_refusal(served, every_kind):
    server = served(every_kind)
    cells = [None, 1, "", "\ud83d", [], {}, [[]], ["a", "b"], ["a", []], ["a", [["b"]]], {"text": {}}, {"tokens": []}]
    for name, (_, keys) in TASKS.items():
        for inputs in [] if keys else [*([cell] for cell in cells), {}, {"text": [1]}, {"text": ["a"], "x": []}, "a"]:
            response = server.client.post("/predict", content=json.dumps({"task": name, "inputs": inputs}))
            assert response.status_code in (200, 422), (name, inputs, response.text)


def test_options_reach_only_their_own_request(served, every_kind):
    server, spans = served(every_kind), tiny.span_rows(2)
    bodies = [{"task": "binary", "inputs": TEXTS[:2], "threshold": threshold} for threshold in (0, 1)]
    bodies += [{"task": "span", "inputs": spans, "top_k": top_k} for top_k in (1, 3)]
    answers = [response.json()["records"] for response in server.together([("/predict", body) for body in bodies])]
    assert answers == [close_to(server.predictor.predict(**body)) for body in bodies]
    assert answers[0] != answers[1] and answers[2] != answers[3]


@pytest.mark.parametrize("layout", ["shared", "separate"])
def test_ask_gives_predictors_records(served, trained, layout):
    server = served(trained(layout))
    questions = [
        {"question": "Is it about {label}?", "labels": ["food", "sport"]},
        {"question": "Is it about {label}?", "labels": {"food": "soup", "sport": ""}, "kind": "multi_label"},
        {"question": "Is it good?", "threshold": 0.9},
        {"question": "What is the score?", "range": [1, 5]},
    ]
    bodies = [question | {"inputs": inputs} for question in questions for inputs in (TEXTS[:2], TEXTS[2], [TEXTS[:2]])]
    responses = server.together([("/ask", body) for body in bodies])
    assert [one.json()["records"] for one in responses] == [close_to(server.predictor.ask(**body)) for body in bodies]
    assert server.client.get("/tasks").json()["ask"] and "/ask" in server.client.get("/openapi.json").json()["paths"]
    assert server.client.post("/ask", json={"inputs": ["a"], "question": " "}).status_code == 422


def test_an_nli_checkpoint_is_asked_and_its_limits_count_each_label(served, tmp_path):
    server, texts = served(tiny.save_nli(tmp_path)), TEXTS * 2
    bodies = [{"question": "Is it {label}?", "labels": list("abcdefgh")}, {"question": "Is it good?"}]
    for body in bodies:
        assert server.client.post("/ask", json=body | {"inputs": texts}).json()["records"] == close_to(
            server.predictor.ask(inputs=texts, **body)
        )
    # 24 texts with 8 labels are three batches of 64 sequences.
    assert server.metric("batch_inputs_count") == 3 + 1
    body = {"inputs": ["a", "soup " * 1000], "question": "{label}?", "labels": list(map(str, range(1000)))}
    refusal = server.client.post("/ask", json=body)
    assert refusal.status_code == 413 and "Input 1 would take about 6,000 sequences" in refusal.text
    assert server.client.post("/predict", json={"inputs": [TEXTS[:2]]}).status_code == 200
    listed = server.client.get("/tasks").json()
    assert listed["ask"] and [task["name"] for task in listed["tasks"]] == ["label"]


def test_a_sentence_encoder_is_only_asked_and_another_encoder_is_not_served(served, sentence_encoder, encoder_folder):
    server = served(sentence_encoder)
    body = {"inputs": ["a", "soup " * 1000], "question": "{label}?", "labels": list(map(str, range(1000)))}
    assert server.client.post("/ask", json=body).json()["records"] == close_to(server.predictor.ask(**body))
    assert server.client.get("/tasks").json() == {"tasks": [], "ask": True}
    for route, fields, cause in (("/ask", {"question": "Is it good?"}, "NLI"), ("/predict", {}, "only ask")):
        refusal = server.client.post(route, json={"inputs": ["a"]} | fields)
        assert refusal.status_code == 422 and cause in refusal.text
    with pytest.raises(UsageError, match="nothing to serve"):
        served(encoder_folder())


def test_a_stock_checkpoint_takes_texts_and_pairs_side_by_side(served, tmp_path):
    server = served(tiny.save_encoder(tmp_path, auto_class=AutoModelForSequenceClassification))
    inputs = [[TEXTS[0]], [TEXTS[1:3]], [TEXTS[3]]]
    responses = server.together([("/predict", {"inputs": one}) for one in inputs])
    assert [one.json()["records"] for one in responses] == [
        close_to(server.predictor.predict(None, one)) for one in inputs
    ]
    assert server.client.post("/predict", json={"inputs": ["soup " * 500]}).status_code == 200
    assert server.metric("cut_inputs_total") == 1


@pytest.mark.parametrize("flags", [[], ["--onnx"]], ids=str)
def test_an_export_is_served(served, trained, tmp_path, flags):
    assert main(["export", str(trained("multi_head")), str(tmp_path / "export"), *flags]) == 0
    [response] = served(tmp_path / "export").together([topic(*TEXTS)])
    original = Predictor.from_pretrained(trained("multi_head"), precision="fp32")
    assert response.json()["records"] == close_to(original.predict("topic", TEXTS))


def test_the_server_describes_itself(served, trained):
    client = served(trained("multi_head")).client
    assert client.get("/health").json() == {"status": "ok"}
    listed = client.get("/tasks").json()
    assert [task["name"] for task in listed["tasks"]] == ["topic", "mood", "tags", "match", "where"]
    assert listed["tasks"][0] == {
        "name": "topic",
        "kind": "classification",
        "input_columns": ["text"],
        "labels": list(tiny.TOPICS),
        "range": None,
    }
    paths = client.get("/openapi.json").json()["paths"]
    assert "inputs" in paths["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]["required"]
    assert "swagger" in client.get("/docs").text
    refusal = client.post("/ask", json={"inputs": ["a"], "question": "Is it good?"})
    assert refusal.status_code == 422 and "qa_head" in refusal.text and not listed["ask"] and "/ask" not in paths


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"inputs": ["a', 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        (b"[" * 5000, 400, "not JSON"),
        (["a"], 422, "JSON object"),
        ({}, 422, "inputs: Field required"),
        ({"input": ["a"]}, 422, "Did you mean 'inputs'"),
        ({"inputs": 3}, 422, "inputs: Input should be a valid list"),
        ({"inputs": ["a"]}, 422, "Name a task"),
        ({"inputs": ["a"], "task": "topics"}, 422, "Did you mean 'topic'"),
        ({"inputs": ["a"], "task": "\ud83d"}, 422, "task"),
        ({"inputs": ["a", ["b", "c"]], "task": "topic"}, 422, "input 1 has 2"),
        ({"inputs": [{"body": "a"}], "task": "topic"}, 422, "reads 'text'"),
        ({"inputs": ["a"], "task": "topic", "threshold": 0.5}, 422, "no effect"),
        ({"inputs": ["a"], "task": "mood", "threshold": 2}, 422, "from 0 to 1"),
        ({"inputs": ["a"], "task": "mood", "threshold": float("nan")}, 422, "finite"),
        ({"inputs": ["a"], "task": "topic", "top_k": 0}, 422, "top_k"),
        ({"inputs": ["a"] * 9, "task": "topic"}, 413, "9 inputs, and the limit is 8"),
        ({"inputs": ["a" * 10_000], "task": "topic"}, 413, "10,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_the_cause(served, trained, body, status, cause):
    server = served(trained("multi_head"), max_inputs=8, max_bytes=10_000)
    response = server.client.post("/predict", content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and cause in response.json()["detail"]
    assert server.metric(f'requests_total{{route="/predict",status="{status}"}}') == 1


def test_limits_hold_for_a_body_of_unstated_length_and_for_the_work_of_one_input(served, trained, every_kind):
    client = served(trained("separate"), max_bytes=50_000).client
    assert client.post("/predict", content=iter([b" " * 30_000] * 2)).status_code == 413
    body = {"inputs": ["a", "soup " * 1000], "question": "{label}?", "labels": list(map(str, range(1000)))}
    assert "Input 1 would take about 6,000 sequences" in client.post("/ask", json=body).json()["detail"]
    body = {"inputs": [["a", ["b"] * 5000]], "task": "multiple_choice"}
    assert served(every_kind).client.post("/predict", json=body).status_code == 413


def test_a_failure_in_the_model_spares_the_batch_mates_and_logs_no_text(served, trained, monkeypatch, caplog):
    server = served(trained("multi_head"))
    expected, records = server.predictor.predict("topic", TEXTS[:2]), server.predictor.answerer.records
    poison = "my password is hunter2"

    def fails_on_poison(tasks, texts, *others):
        if poison in texts:
            raise KeyError(poison)
        return records(tasks, texts, *others)

    monkeypatch.setattr(server.predictor.answerer, "records", fails_on_poison)
    first, failed, second = server.together([topic(TEXTS[0]), topic(poison), topic(TEXTS[1])])
    assert first.json()["records"] + second.json()["records"] == close_to(expected)
    assert failed.status_code == 500 and "KeyError" in caplog.text and "hunter2" not in caplog.text + failed.text


def test_a_body_that_stalls_is_given_up(monkeypatch):
    monkeypatch.setattr("hf_unify.serving.bodies.BODY_SECONDS", 0.01)
    request = Request({"type": "http", "headers": []}, asyncio.Event().wait)
    with pytest.raises(HTTPException, match="408"):
        asyncio.run(read_query(request, PredictQuery, 100))


def test_a_full_queue_refuses_and_recovers(served, trained):
    server = served(trained("multi_head"), max_queue=3)
    waiting = server.queue_up([topic(text) for text in TEXTS[:3]])
    route, body = topic("soup")
    refused = server.client.post(route, json=body)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert server.client.get("/health").status_code == 200
    server.may_run.set()
    assert [future.result().status_code for future in waiting] == [200] * 3
    assert server.client.post(route, json=body).status_code == 200


def test_a_large_request_lets_a_small_one_pass(served, trained, monkeypatch):
    server, batches = served(trained("multi_head")), []
    expected, records = server.predictor.predict("topic", TEXTS * 30), server.predictor.answerer.records
    monkeypatch.setattr(server.predictor.answerer, "records", lambda *call: batches.append(call[1]) or records(*call))
    large, _ = server.together([topic(*TEXTS * 30), topic("soup")])
    assert large.json()["records"] == close_to(expected)
    assert "soup" in batches[1] and max(map(len, batches)) == 64
    assert server.client.post("/predict", json=topic()[1]).json() == {"records": []}


def test_a_key_guards_all_but_the_health_check_and_the_docs(served, trained):
    client, (route, body) = served(trained("shared"), api_key="sesame").client, topic("soup")

    def statuses(headers):
        asked = {"inputs": ["soup"], "question": "Is it good?"}
        posts = [client.post(path, json=sent, headers=headers) for path, sent in ((route, body), ("/ask", asked))]
        return {one.status_code for one in (*posts, *(client.get(p, headers=headers) for p in ("/tasks", "/metrics")))}

    assert (
        statuses({}) == statuses({"Authorization": "Bearer barley"}) == statuses({"Authorization": "sesame"}) == {401}
    )
    assert statuses({"Authorization": "Bearer sesame"}) == {200}
    assert {client.get(path).status_code for path in ("/health", "/docs", "/openapi.json")} == {200}
