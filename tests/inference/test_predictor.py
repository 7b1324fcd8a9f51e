import json

import pandas as pd
import pytest

from hf_unify import Predictor, UsageError
from hf_unify.modeling import answering, qa_head_model
from tests import tiny

TEXTS = ["the soup was good", "a bad match today", ""]


@pytest.mark.parametrize("variant", ["multi_head", "shared"])
def test_tasks_that_read_the_same_texts_share_one_pass(trained, variant):
    predictor, tasks, passes = Predictor.from_pretrained(trained(variant)), ["topic", "mood", "tags"], []
    alone = {task: predictor.predict(task, TEXTS) for task in tasks}
    predictor.model.encoder.register_forward_hook(lambda *_: passes.append(1))
    together = predictor.predict_tasks(tasks, TEXTS)
    assert len(passes) == 1
    assert {task: [row[task] for row in together] for task in tasks} == alone


@pytest.mark.parametrize("variant", ["shared", "separate"])
def test_ask_answers_each_kind_of_question(trained, variant):
    predictor = Predictor.from_pretrained(trained(variant))
    chosen = predictor.ask("Is it about {label}?", TEXTS, labels=list(tiny.TOPICS))
    assert [record["prediction"] for record in chosen] == [
        record["prediction"] for record in predictor.predict("topic", TEXTS)
    ]
    assert sum(chosen[0]["scores"].values()) == pytest.approx(1)
    assert [record["prediction"] for record in predictor.ask("Is it good?", TEXTS[:2])] == ["yes", "no"]
    pairs = [(text, "it was good") for text in TEXTS]
    assert predictor.ask("What is the score?", pairs, range=(0, 5)) == predictor.predict("match", pairs)

    def scores(labels):
        return predictor.ask("Is it {label}?", TEXTS, labels=labels, kind="multi_label")[0]["scores"]

    assert scores(["good"])["good"] == pytest.approx(scores(["{x}", "sport", "good"])["good"], abs=1e-5)
    assert scores({"good": "the soup"})["good"] != pytest.approx(scores(["good"])["good"], abs=1e-5)


@pytest.mark.parametrize("variant", ["shared", "separate"])
def test_more_labels_than_fit_one_pass_give_the_same_scores(trained, variant, monkeypatch):
    def scores():
        predictor, labels = Predictor.from_pretrained(trained(variant)), [f"soup {number}" for number in range(300)]
        return [
            record["scores"] for record in predictor.ask("Is it {label}?", TEXTS, labels=labels, kind="multi_label")
        ]

    whole = scores()
    monkeypatch.setattr(qa_head_model, "_QUESTIONS_A_PASS", 7)
    monkeypatch.setattr(answering, "_SEQUENCES_AT_ONCE", 2)
    assert scores() == [pytest.approx(row, abs=1e-4) for row in whole]


def test_inputs_come_in_many_forms_and_wrong_ones_are_refused(trained):
    predictor = Predictor.from_pretrained(trained("multi_head"))
    expected = predictor.predict("topic", TEXTS)
    for inputs in (
        iter(TEXTS),
        {"text": TEXTS},
        pd.DataFrame({"text": TEXTS}),
        pd.Series([*TEXTS[:2], None]),
        [{"text": text} for text in TEXTS],
    ):
        assert predictor.predict("topic", inputs) == expected
    assert len(predictor.predict("topic", "one text")) == 1
    assert predictor.predict("topic", []) == predictor.predict("where", []) == []
    for task, inputs in (("match", TEXTS), ("topic", [("a", "b")]), ("where", [{"question": "Where?"}])):
        with pytest.raises(UsageError, match=task):
            predictor.predict(task, inputs)
    with pytest.raises(UsageError, match="qa_head"):
        predictor.ask("Is it good?", TEXTS)


def test_half_precision_is_close(trained):
    exact, half = (
        Predictor.from_pretrained(trained("shared"), precision=name).predict("topic", TEXTS[:2])
        for name in ("fp32", "bf16")
    )
    assert [record["scores"] for record in half] == [pytest.approx(record["scores"], abs=0.03) for record in exact]
    assert half != exact


def test_spans_come_ranked_with_their_places(trained):
    [row] = tiny.span_rows(1, seed=9)
    [record] = Predictor.from_pretrained(trained("span")).predict(None, [row], top_k=4)
    assert (record["prediction"], record["start"]) == (row["answers"]["text"][0], row["answers"]["answer_start"][0])
    assert len({(span["start"], span["end"]) for span in record["top_k"]}) == 4
    assert all(row["context"][span["start"] : span["end"]] == span["prediction"] for span in record["top_k"])


def test_without_a_task_predict_runs_those_whose_columns_the_file_has(cli, trained, tmp_path):
    file = tiny.write_csv(tmp_path / "rows.csv", tiny.sentence_rows(3), ["id", "text"])
    records = [json.loads(line) for line in cli("predict", trained("multi_head"), file).out.splitlines()]
    assert [list(record) for record in records] == [["id", "topic", "mood", "tags"]] * 3


@pytest.mark.parametrize("command", ["evaluate", "predict"])
@pytest.mark.parametrize("flag", ["--text_columns", "--label_column", "--id_column"])
def test_a_misspelt_column_is_not_replaced_by_a_guess(cli, trained, data_folder, command, flag):
    result = cli(command, trained("multi_head"), data_folder / "validation.csv", "--task", "topic", flag, "othr")
    assert (result.status, result.out) == (2, "")
    assert "no column 'othr'" in result.err and "Did you mean 'other'?" in result.err
