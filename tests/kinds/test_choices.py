"""Multiple choice, and ranking by query."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from hf_unify import Predictor, Source, Task, UsageError
from hf_unify.metrics.ranking import ranking_scores
from hf_unify.tasks.prepare import prepare_tasks
from tests import tiny
from tests.kinds.samples import choice_rows

CHOICES, RIGHT = [["heat", "cold"], ["a, b", "c", "d"], ["x", "y", "z"]], [0, 2, 1]
ONE_EACH = {f"option_{letter}": [[*row, None][at] for row in CHOICES] for at, letter in enumerate("abc")}
FORMS = {
    "from 0": {"choices": CHOICES, "label": RIGHT},
    "from 1": {"options": CHOICES, "answer": ["1", "3", "2"]},
    "letters": {"choices": CHOICES, "answerKey": ["A", "c", " B"]},
    "texts": {"candidates": CHOICES, "answer": ["Heat", "d", "y"]},
    "printed": {"choices": list(map(str, CHOICES)), "label": RIGHT},
    "own marks": {
        "choices": [
            {"text": row, "label": list(marks)} for row, marks in zip(CHOICES, ("AB", "123", "ABC"), strict=True)
        ],
        "answerKey": ["A", "3", "B"],
    },
    "numbered columns": {f"option{at}": column for at, column in enumerate(ONE_EACH.values(), 1)}
    | {"answer": [1, 3, 2]},
    "a column each": dict(reversed(ONE_EACH.items())) | {"label": RIGHT},
}


def read(columns, **keys):
    rows = pd.DataFrame({"question": ["What melts ice?", "Which is last?", "Why?"]} | columns)
    return prepare_tasks([(Task("label", **keys), Source(rows, validation_fraction=0))], 0)[0]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_candidates_and_labels(form):
    prepared = read(FORMS[form])
    examples = prepared.splits["train"]
    assert (prepared.task.kind, prepared.task.text_columns) == ("multiple_choice", ["question"])
    assert (list(map(json.loads, examples["text_pair"])), list(examples["target"])) == (CHOICES, RIGHT)


def test_labels_that_could_be_misread_are_refused():
    with pytest.raises(UsageError, match="row 2: The label '5' names none of the row's 3"):
        read({"choices": CHOICES, "label": [0, 5, 1]})
    numbers = {"choices": [["2", "1"], ["1", "0"], ["0", "1", "2"]], "label": ["1", "0", "2"]}
    with pytest.raises(UsageError, match="could be the candidates' texts, or numbers from 0"):
        read(numbers)
    assert list(read(numbers, label_values=[0, 1]).splits["train"]["target"]) == [1, 0, 2]


@pytest.mark.parametrize(
    "flags", [[], ["--architecture", "qa_head"], ["--architecture", "qa_head", "--question_layout", "separate"]]
)
def test_a_small_file_is_learnt_and_scored_by_a_trial(cli, encoder_folder, tmp_path, flags):
    rows = [row | {"label": row["label"] + 1} for row in choice_rows(96)]
    file, out = tiny.write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    result = cli(
        "train",
        "--model_name_or_path",
        encoder_folder(),
        "--train_file",
        file,
        "--learning_rate",
        3e-3,
        "--output_dir",
        out,
        *flags,
    )
    assert result.status == 0, result.err
    assert json.loads((out / "eval_results.json").read_text())["eval_accuracy"] == 1
    predictor = Predictor.from_pretrained(out)
    three, one, none = predictor.predict(
        None, [("the", ["goal", "soup", "ferry"]), {"text": "a", "choices": ["x"]}, ("a", [])]
    )
    assert (three["prediction"], three["index"], three["score"], len(three["scores"])) == (
        "soup",
        1,
        max(three["scores"]),
        3,
    )
    assert sum(three["scores"]) == pytest.approx(1)
    assert (one["scores"], none["prediction"]) == ([1.0], None)
    with pytest.raises(UsageError, match="a text and a list of candidates"):
        predictor.predict(None, ["the soup"])
    # The training file has shown that its numbers start at 1.
    assert (
        predictor.evaluate(None, pd.DataFrame([{"question": "a", "choices": ["soup", "goal"], "label": 1}]))["accuracy"]
        == 1
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_querys_scores_equal_scikit_learns(seed):
    draw = np.random.default_rng(seed)
    scores, gains = draw.normal(size=12), np.append(draw.integers(0, 3, 11), 1).astype(float)
    assert ranking_scores(scores, gains)["ndcg"] == pytest.approx(ndcg_score([gains], [scores]))
    assert ranking_scores(scores.round(), gains)["map"] == pytest.approx(
        average_precision_score(gains > 0, scores.round())
    )
    assert ranking_scores(np.array([3.0, 1, 2, 0]), np.array([0, 1, 0, 1]))["mrr"] == 1 / 3
    assert ranking_scores(np.zeros(4), np.array([1, 0, 0, 0]))["mrr"] == 1 / 4


@pytest.mark.parametrize("kind", ["binary", "classification", "regression"])
def test_a_querys_rows_stay_on_one_side_and_are_ranked(cli, encoder_folder, tmp_path, kind):
    draw = random.Random(0)
    rows = [
        {
            "query": f"where is it {query}",
            "label": int(word == "soup"),
            "passage": f"we saw the {word} {draw.randrange(999)} today",
        }
        for query in range(30)
        for word in ("goal", "ferry", "team", "soup" if query else "hotel")
    ]
    file, out = tiny.write_csv(tmp_path / "rows.csv", rows), tmp_path / "out"
    flags = ["--train_file", file, "--query_column", "query", "--kind", kind, "--validation_fraction", 0.3]
    result = cli(
        "train", "--model_name_or_path", encoder_folder(), *flags, "--learning_rate", 3e-3, "--output_dir", out
    )
    assert result.status == 0, result.err
    scores = json.loads((out / "eval_results.json").read_text())
    assert scores["eval_rows"] % 4 == 0 and scores["eval_queries"] >= scores["eval_rows"] / 4 - 1
    assert (scores["eval_map"], scores["eval_mrr"], scores["eval_ndcg"], scores["eval_overall"]) == (1, 1, 1, 1)
    assert 0.4 < scores["eval_baseline"] < scores["eval_map_low"] < 1
    assert json.loads(cli("evaluate", out, file).out)["queries"] == 29
    pairs = pd.DataFrame(rows).rename(columns={"query": "text", "passage": "text_pair"})
    assert "map" not in Predictor.from_pretrained(out).evaluate(None, pairs)


def test_a_question_after_a_long_passage_is_read_in_ai2s_layout_and_the_hubs(cli, encoder_folder, tmp_path):
    choices = [{"text": "soup", "label": "A"}, {"text": "goal", "label": "B"}]
    rows = [
        {
            "article": "the " * 200,
            "question": {"stem": f"where {n}", "choices": choices[::-1] if n % 2 else choices},
            "answerKey": "A",
        }
        for n in range(6)
    ]
    flags = [
        "--train_file",
        tiny.write_jsonl(tmp_path / "a.jsonl", rows),
        "--max_steps",
        1,
        "--output_dir",
        tmp_path / "out",
    ]
    assert cli("train", "--model_name_or_path", encoder_folder(), *flags).status == 0
    predictor, row = (
        Predictor.from_pretrained(tmp_path / "out"),
        {"article": "the " * 200, "choices": {"text": ["soup", "goal"]}},
    )
    first, second = predictor.predict(None, [row | {"question": "where"}, row | {"question": "what"}])
    assert first["scores"] != second["scores"]
    with pytest.raises(UsageError, match="reads 'article', 'question'"):
        predictor.predict(None, [{"question": "where", "choices": ["soup", "goal"]}])


def test_a_ranking_keeps_whole_queries_and_guesses_neither_a_query_nor_the_relevant_label():
    rows = pd.DataFrame(
        {"qid": n // 5, "query": f"q{n // 5}", "passage": f"p{n}", "label": ["good", "poor"][n % 2]} for n in range(50)
    )

    def prepared(rows, **keys):
        source = Source(rows, validation_fraction=0, max_train_samples=17)
        return prepare_tasks([(Task("label", query_column="qid", **keys), source)], 0)[0]

    assert (
        list(pd.Series(list(prepared(rows, positive_label="good").splits["train"]["text"])).value_counts()) == [5] * 3
    )
    with pytest.raises(UsageError, match="Set positive_label"):
        prepared(rows)
    with pytest.raises(UsageError, match="row 2 has no 'qid'"):
        prepared(rows.assign(qid=rows.qid.mask(rows.index % 5 > 0)), positive_label="good")
