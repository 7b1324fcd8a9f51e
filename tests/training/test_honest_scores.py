"""No score comes from a row that the scored model was trained on, and old tasks outlast new ones."""

import json
import random
import shutil

import pandas as pd
import pytest

from hf_unify import Predictor, Task, UnifyTrainer, UnifyTrainingArguments
from hf_unify.modeling.hub.pushing import checkpoint_files
from tests import tiny


def noise_rows(count):
    """Labels that can only be learnt by heart, so that any score above a half is a leak."""
    draw = random.Random(2)
    return [{"text": " ".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=6)), "label": at % 2} for at in range(count)]


@pytest.fixture
def train(cli, sentence_encoder, tmp_path):
    def run(name, rows, *flags, start=None):
        file, folder = tiny.write_csv(tmp_path / f"{name}.csv", rows), tmp_path / name
        start = tmp_path / start if start else sentence_encoder
        result = cli(
            "train",
            "--train_file",
            file,
            "--model_name_or_path",
            start,
            "--output_dir",
            folder,
            "--bf16",
            "false",
            *flags,
        )
        assert result.status == 0, result.err
        return result, json.loads((folder / "all_results.json").read_text())

    return run


BY_HEART = ("--learning_rate", 5e-3, "--num_train_epochs", 40, "--save_strategy", "no")


@pytest.mark.parametrize(
    ("count", "flags", "scored", "how"),
    [
        (30, (), 30, "before fine-tuning"),
        (150, BY_HEART, 30, "held out from a trial"),
        (90, (*BY_HEART, "--folds", 3), 90, "3-fold cross-validation"),
    ],
)
def test_a_small_file_trains_whole_and_is_scored_without_a_leak(train, tmp_path, count, flags, scored, how):
    result, scores = train("run", noise_rows(count), *flags)

    assert (scores["train_samples"], scores["eval_rows"]) == (count, scored)
    assert scores["eval_accuracy_low"] < 0.5 and scores["eval_accuracy"] < 0.7
    assert how in result.out and how in (tmp_path / "run/README.md").read_text()
    assert "not clearly above the majority" in result.out
    on_its_own_rows = Predictor.from_pretrained(tmp_path / "run").evaluate(None, tmp_path / "run.csv")
    assert on_its_own_rows["trained_on"] == count
    assert on_its_own_rows["accuracy"] > (0.9 if flags else 0.5)


@pytest.mark.parametrize("flags", [(), ("--validation_fraction", 0.2), ("--folds", 2)])
def test_a_grown_file_is_scored_on_its_new_rows_alone(train, tmp_path, flags):
    rows = noise_rows(160)
    train("first", rows[:100], *BY_HEART, "--validation_fraction", 0)
    _, scores = train("second", rows, "--num_train_epochs", 2, *flags, start="first")

    assert 0 < scores["eval_rows"] <= 60 and scores["eval_accuracy_low"] < 0.5
    assert not {"eval_trained_on", "eval_maybe_trained_on"} & scores.keys()
    assert "training_rows.npz" not in checkpoint_files(tmp_path / "second")


def test_validation_rows_that_were_trained_on_are_left_out(train, tmp_path):
    rows = noise_rows(100)
    validation = tiny.write_csv(tmp_path / "validation.csv", [row | {"text": row["text"].upper()} for row in rows[40:]])
    result, scores = train("run", rows[:80], *BY_HEART, "--validation_file", validation)
    assert (scores["eval_rows"], scores["eval_left_out"]) == (20, 40)
    assert "40 more were trained on" in result.out


def test_a_checkpoint_without_its_list_of_rows_gives_marked_scores(train, tmp_path):
    train("first", noise_rows(60), "--max_steps", 2)
    shutil.copytree(tmp_path / "first", tmp_path / "pushed")
    (tmp_path / "pushed/training_rows.npz").unlink()
    assert "eval_maybe_trained_on" not in train("known", noise_rows(90), "--max_steps", 2, start="pushed")[1]

    config = json.loads((tmp_path / "pushed/config.json").read_text())
    (tmp_path / "pushed/config.json").write_text(json.dumps(config | {"training_rows_checksum": None}))
    for name, start in (("unknown", "pushed"), ("later", "unknown")):
        result, scores = train(name, noise_rows(90 if start == "pushed" else 120), "--max_steps", 2, start=start)
        assert scores["eval_maybe_trained_on"] == scores["eval_rows"]
        assert "may have been trained on" in result.out
        assert "may have been trained on" in (tmp_path / name / "README.md").read_text()


@pytest.mark.parametrize("variant", ["multi_head", "shared", "separate"])
def test_old_tasks_keep_their_answers_without_their_data(trained, tmp_path, variant):
    rows = pd.DataFrame(tiny.sentence_rows(200, seed=5))
    rows["long"] = rows.text.str.count(" ") > 5

    def scores(predictor):
        new = pd.DataFrame(tiny.sentence_rows(200, seed=6))
        return [record["score"] for task in ("topic", "mood") for record in predictor.predict(task, new)]

    before, drift = scores(Predictor.from_pretrained(trained(variant))), {}
    for recipe in ("auto", "plain"):
        args = UnifyTrainingArguments(
            output_dir=str(tmp_path / recipe), recipe=recipe, learning_rate=3e-3, num_train_epochs=15, bf16=False
        )
        trainer = UnifyTrainer(
            trained(variant), args, [Task("long", text_columns=["text"], label_column="long")], rows, rows
        )
        trainer.train()
        drift[recipe] = (pd.Series(scores(Predictor(trainer.model))) - before).abs().mean()
    assert drift["auto"] < drift["plain"] / 2


def test_old_scores_are_shown_before_and_after_and_kept_only_where_they_hold(cli, trained, data_folder, tmp_path):
    old = json.loads((trained("multi_head") / "config.json").read_text())["scores"]
    new_task = (
        "--tasks.new.train_file",
        data_folder / "train.csv",
        "--tasks.new.label_column",
        "mood",
        "--tasks.new.text_columns",
        "text",
    )
    common = ("train", "--model_name_or_path", trained("multi_head"), *new_task, "--max_steps", 3)

    assert not cli(*common, "--freeze_encoder", "--output_dir", tmp_path / "frozen").status
    assert json.loads((tmp_path / "frozen/config.json").read_text())["scores"][:-1] == old

    out = cli(
        *common, "--tasks.topic.validation_file", data_folder / "validation.csv", "--output_dir", tmp_path / "moved"
    ).out
    scores = json.loads((tmp_path / "moved/eval_results.json").read_text())
    assert scores["eval_topic_before"] == pytest.approx(dict(old[0]["metrics"])["accuracy"], abs=1e-5)
    assert "before this run" in out
    assert [one["task"] for one in json.loads((tmp_path / "moved/config.json").read_text())["scores"]] == [
        "new",
        "topic",
    ]


def test_a_run_reads_well_in_a_log(cli, write_config, tmp_path):
    status, out, log = cli("train", write_config(tmp_path, ["topic"], num_train_epochs=2, disable_tqdm=None))
    assert status == 0 and "{'" not in log and "/12 [" not in log
    assert "step 12/12, epoch 2: topic accuracy" in log
    for part in (
        "validation",
        "test",
        "95% interval",
        "kept step 12",
        str(tmp_path / "out/report.html"),
        "hf-unify predict",
    ):
        assert part in out
    page = (tmp_path / "out/report.html").read_text()
    assert all(part in page for part in ("kept: step 12", "By label", "id r1-"))


def test_rows_that_were_held_out_stay_so_as_training_goes_on(train):
    rows, start = noise_rows(300), None
    for seed, (count, fraction) in enumerate([(200, 0.1), (200, 0.1), (300, 0.1), (300, 0.1), (300, 0.05)]):
        flags = "--max_steps", 1, "--validation_fraction", fraction, "--seed", seed
        _, scores = train(f"run{seed}", rows[:count], *flags, start=start)
        assert (scores["eval_rows"], scores["train_samples"]) == (count * fraction, count - count * fraction)
        start = f"run{seed}"


def test_most_of_a_grown_files_new_rows_are_trained_on(train):
    rows = noise_rows(240)
    train("first", rows[:200], "--max_steps", 1, "--validation_fraction", 0)
    _, scores = train("second", rows, "--max_steps", 1, "--validation_fraction", 0.1, start="first")
    assert (scores["eval_rows"], scores["train_samples"]) == (4, 236)


def test_a_grown_file_may_have_a_new_highest_score(train):
    rows = [row | {"label": at + 0.5} for at, row in enumerate(noise_rows(60))]
    train("first", rows[:40], "--max_steps", 1)
    assert "is outside 0 to 40" in train("second", rows, "--max_steps", 1, start="first")[0].err
