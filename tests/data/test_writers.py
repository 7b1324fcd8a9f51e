import csv
import json

import pyarrow as pa
import pytest

from hf_unify.data.writers import prediction_writer
from hf_unify.modeling.errors import UsageError

TEAM = {"prediction": "a", "score": 0.75, "scores": {"a": 0.75, "b": 0.25}}
STARS = {"prediction": -1.5}


def written(path, *batches, form=None):
    with prediction_writer(path, form) as writer:
        for batch in batches:
            writer.write(*batch)
    return path.read_text(encoding="utf-8").splitlines()


def test_json_lines_put_the_id_first_and_nest_several_tasks(tmp_path):
    path = tmp_path / "new" / "out.jsonl"
    lines = written(path, (None, [0], {"stars": [STARS]}), (None, None, {"stars": [STARS]}))
    assert lines == ['{"id": 0, "prediction": -1.5}', '{"prediction": -1.5}']
    (line,) = written(path, (None, ["x"], {"team": [TEAM], "stars": [STARS]}))
    assert json.loads(line) == {"id": "x", "team": TEAM, "stars": STARS}


def test_csv_keeps_the_inputs_columns(tmp_path):
    rows = pa.table({"text": ["one, two"], "score": [5]})
    assert written(tmp_path / "out.csv", *[(rows, None, {"team": [TEAM]})] * 2) == [
        "text,score,prediction,score (2),scores_a,scores_b",
        *['"one, two",5,a,0.75,0.75,0.25'] * 2,
    ]
    records = {"tags": [{"prediction": ["a", "b"]}], "stars": [STARS]}
    assert written(tmp_path / "out.csv", (pa.table({"id": [7]}), [7], records)) == [
        "id,tags_prediction,stars_prediction",
        '7,"a, b",-1.5',
    ]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas, others = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =A1"], ["-1.5", "+3", "-1e-05", "a=b", ""]
    texts = formulas + others
    lines = written(tmp_path / "out.csv", (pa.table({"=text": texts}), None, {"stars": [STARS] * len(texts)}))
    assert [row[0] for row in csv.reader(lines)] == ["'=text", *(f"'{text}" for text in formulas), *others]


def test_the_courses_submission_form(tmp_path):
    batch = (None, ["ab12"], {"sentiment": [{"prediction": "3"}]})
    assert written(tmp_path / "out.csv", batch, batch, form="submission") == [
        "id \t Predicted_Sentiment ",
        *["ab12 , 3 "] * 2,
    ]


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(UsageError, match="needs an id"):
        written(path, (None, [1], {"stars": [STARS]}), (None, None, {"stars": [STARS]}), form="submission")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_standard_output_and_unknown_endings(tmp_path, capsys):
    with prediction_writer("-") as writer:
        writer.write(None, None, {"stars": [STARS]})
    assert json.loads(capsys.readouterr().out) == STARS
    with pytest.raises(UsageError, match=r"\.jsonl, \.csv"):
        written(tmp_path / "out.xlsx")
