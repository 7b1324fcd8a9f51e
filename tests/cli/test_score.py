import json

import pytest


@pytest.mark.parametrize("system", ["bert", "xlnet"])
def test_it_prints_the_official_scripts_figures(cli, shared_data, system):
    folder = shared_data / "squad2" / "outside_predictions" / system
    odds = ["--null_odds", folder / "null_odds.json"] if system == "xlnet" else []
    printed = json.loads(cli("score", shared_data / "squad2" / "dev-v2.0.json", folder / "predictions.json", *odds).out)
    assert printed == pytest.approx(json.loads((folder / "official_eval.json").read_text()), abs=1e-6)


def test_a_missing_prediction_is_refused(cli, data_folder, tmp_path):
    (tmp_path / "answers.json").write_text(json.dumps({"q2-0": "Oslo"}))
    result = cli("score", data_folder / "test.jsonl", tmp_path / "answers.json")
    assert (result.status, "lacks 10 of the 11 questions: 'q2-1'" in result.err) == (2, True)
