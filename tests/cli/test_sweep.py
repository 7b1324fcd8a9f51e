import csv
import json
from statistics import fmean, stdev
from xml.etree import ElementTree

import pytest

SWEEP = {
    "seeds": [1, 2],
    "runs": {"broken": {"tasks.mood.train_file": "later.csv"}, "plain": {}},
    "grid": {"head_layers": [1]},
    "metrics": ["mood_loss"],
    "published": {"plain head_layers=1": {"mood_loss": 0.5}},
}


def test_a_sweep_goes_on_past_a_failure_and_then_runs_only_what_is_left(cli, write_config, data_folder, tmp_path):
    for name in ("train.csv", "validation.csv", "test.csv"):
        (tmp_path / name).write_bytes((data_folder / name).read_bytes())
    config, out = write_config(tmp_path, ["mood"], sweep=SWEEP, data_dir=str(tmp_path)), tmp_path / "out"
    result = cli("sweep", config)
    assert (result.status, "2 of 4 runs failed" in result.err) == (2, True)
    runs = sorted(out.glob("plain*/seed-*"))
    losses = [json.loads((run / "eval_results.json").read_text())["eval_mood_loss"] for run in runs]
    assert f"| plain head_layers=1 | 2 of 2 | {fmean(losses):.3f} ± {stdev(losses):.3f} (0.500) |" in result.out
    assert "| broken head_layers=1 | 0 of 2 |  |" in result.out
    assert json.loads((runs[0] / "config.json").read_text())["head_layers"] == 1
    assert "<h1>plain head_layers=1, seed 1</h1>" in (runs[0] / "report.html").read_text()

    written = [(run / "model.safetensors").stat().st_mtime_ns for run in runs]
    (tmp_path / "later.csv").write_bytes((data_folder / "train.csv").read_bytes())
    result = cli("sweep", config)
    assert (result.status, result.out) == (0, (out / "results.md").read_text())
    assert [(run / "model.safetensors").stat().st_mtime_ns for run in runs] == written
    with open(out / "results.csv", newline="") as file:
        assert [float(row["mean"]) for row in csv.DictReader(file)] == pytest.approx([fmean(losses)] * 2)
    assert len(ElementTree.parse(out / "curve_mood_loss.svg").findall(".//{*}polyline")) == 2
    # No column, but the task's main metric.
    assert (out / "curve_mood_accuracy.svg").exists()
    result = cli("sweep", config, "--sweep.metrics", "mood_acuracy")
    assert (result.status, "Did you mean 'mood_accuracy'?" in result.err) == (2, True)
    assert "| mood_accuracy | mood_loss |" in cli("sweep", config, "--sweep.metrics", "null").out
    assert "finished with other settings" in cli("sweep", config, "--learning_rate", 1e-4).err
    (tmp_path / "later.csv").write_bytes((data_folder / "validation.csv").read_bytes())
    assert "finished with other data" in cli("sweep", config).err


def test_a_slip_in_any_run_stops_the_sweep_before_it_trains(cli, write_config, tmp_path):
    result = cli("sweep", write_config(tmp_path, ["mood"], sweep={"runs": {"a": {}, "b": {"head_layer": 1}}}))
    assert (result.status, "'head_layers'" in result.err) == (2, True)
    assert not (tmp_path / "out").exists()
