"""A run replaces and deletes only what hf_unify wrote, and works alone in its folder."""

import json
import os
import shutil
import signal
import stat
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import TrainerCallback

from hf_unify import Predictor, UnifyTrainer, UnifyTrainingArguments
from hf_unify.training.checkpoints.own_files import locked
from hf_unify.training.evaluator import Evaluator
from tests import tiny
from tests.training.processes import Signal, train_apart

OVERWRITE, RESUME = "--overwrite_output_dir", ("--resume_from_checkpoint", "true")


@pytest.fixture
def config(write_config, tmp_path):
    return write_config(tmp_path, ["mood"], max_steps=2)


@pytest.mark.parametrize("flags", [(), (OVERWRITE,), RESUME])
@pytest.mark.parametrize(
    "name", ["report.html", "tokenizer.json", "config.json", "eval_results.json", "checkpoint-500/x"]
)
def test_a_file_in_the_runs_way_stops_it(cli, config, tmp_path, name, flags):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text('{"mine": 1}')
    status, _, error = cli("train", config, *flags)
    assert (status, path.read_text()) == (2, '{"mine": 1}')
    assert repr(Path(name).parts[0]) in error and "Training" not in error


@pytest.mark.parametrize("has_record", [True, False], ids=["today's", "of format 1"])
def test_overwriting_keeps_the_users_files(cli, config, tmp_path, has_record):
    assert cli("train", config).status == 0
    out, mine = tmp_path / "out", ("predict_results_2025.txt", "model_best.safetensors", "unify_mine.py")
    if not has_record:
        (out / ".hf_unify_files.json").unlink()
    for name in mine:
        (out / name).write_text("mine")
    assert cli("train", config, OVERWRITE).status == 0
    assert [(out / name).read_text() for name in mine] == ["mine"] * 3

    (out / "report.html").write_text("mine")
    assert cli("train", config, OVERWRITE).status == 2
    assert (out / "report.html").read_text() == "mine" and (out / "model.safetensors").exists()


def test_a_second_run_is_refused_and_a_killed_one_leaves_no_lock(config, tmp_path):
    with locked(tmp_path / "out"):
        [second] = train_apart(config, OVERWRITE)
    assert second.status == 2 and "Another run is writing" in second.err
    assert train_apart(config, faults=[Signal(signal.SIGKILL, 1)])[0].status == -signal.SIGKILL
    assert train_apart(config)[0].status == 0


def test_the_model_is_saved_before_it_is_scored(cli, config, tmp_path):
    with patch.object(Evaluator, "calibrate_and_score", side_effect=MemoryError), pytest.raises(MemoryError):
        cli("train", config)
    assert Predictor.from_pretrained(tmp_path / "out").predict(None, ["soup"])


def test_the_weights_are_as_readable_as_the_rest(trained):
    modes = {
        stat.S_IMODE(path.stat().st_mode)
        for path in trained("span").rglob("*")
        if path.suffix in (".json", ".safetensors")
    }
    assert len(modes) == 1


def test_predict_does_not_replace_its_input(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    tiny.write_jsonl(tmp_path / "in.jsonl", [{"text": "soup"}])
    for source, target in (("in.jsonl", "~/in.jsonl"), ("~/in.jsonl", "in.jsonl"), ("*.jsonl", "in.jsonl")):
        assert "would replace the input" in cli("predict", trained("multi_head"), source, f"--output={target}").err


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_damaged_cache_is_rebuilt(cli, config, tmp_path, kept):
    first = cli("check", config, "--json", "--cache_dir", tmp_path / "cache").out
    for path in (tmp_path / "cache/hf_unify").iterdir():
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content[: int(kept * len(content))])
    assert cli("check", config, "--json", "--cache_dir", tmp_path / "cache").out == first != ""


def spoil(folder, how):
    weights = folder / "model.safetensors"
    if how == "NaN":
        tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
        next(iter(tensors.values())).view(-1)[0] = torch.nan
        save_file(tensors, weights, {"format": "pt"})
    elif how == "another model's":
        tiny.byte_bpe().save_pretrained(folder)
    else:
        weights.write_bytes(
            weights.read_bytes()[:-99] if how == "cut short" else b"version https://git-lfs.github.com/spec/v1\n"
        )


@pytest.mark.parametrize("how", ["cut short", "LFS", "NaN", "another model's"])
def test_a_damaged_model_gets_one_message(cli, trained, encoder_folder, config, data_folder, tmp_path, how):
    ours, encoder = (
        shutil.copytree(trained("span"), tmp_path / "ours"),
        shutil.copytree(encoder_folder(), tmp_path / "encoder"),
    )
    for folder in (ours, encoder):
        spoil(folder, how)
    for command in (("predict", ours, data_folder / "test.jsonl"), ("train", config, "--model_name_or_path", encoder)):
        status, out, error = cli(*command)
        assert (status, out) == (2, "") and how in error


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_no_file_is_open_when_it_is_renamed_or_deleted(cli, config, tmp_path):
    """Windows refuses that. The second run trains in its own folder, and writes the cache again."""
    found = []

    def checked(original):
        def call(*paths, **options):
            held = [
                line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if str(tmp_path) in line
            ]
            held += [one.path for one in psutil.Process().open_files()]
            wanted = [
                Path(path).absolute() for path in paths if isinstance(path, str | Path) and "lock" not in str(path)
            ]
            found.extend(name for name in held for path in wanted if Path(name).is_relative_to(path))
            return original(*paths, **options)

        return call

    flags = ("--cache_dir", tmp_path / "cache", "--save_steps", 1, "--save_total_limit", 1, "--load_best_model_at_end")
    with patch.multiple(os, **{name: checked(getattr(os, name)) for name in ("rename", "replace", "unlink")}):
        assert cli("train", config, *flags).status == 0
        assert cli("train", config, *flags, *RESUME, "--max_steps", 4).status == 0
        assert (
            cli(
                "train", config, *flags, OVERWRITE, "--overwrite_cache", "--model_name_or_path", tmp_path / "out"
            ).status
            == 0
        )
    assert found == []
    assert json.loads((tmp_path / "out/config.json").read_text())["tasks"]


def test_what_the_user_put_in_a_checkpoint_outlives_it(cli, config, tmp_path):
    assert cli("train", config).status == 0
    (tmp_path / "out/checkpoint-2/notes.txt").write_text("mine")
    assert cli("train", config, OVERWRITE).status == 0
    assert [path.read_text() for path in tmp_path.glob("out/kept_from_checkpoint-2_*/*")] == ["mine"]


def test_a_limit_of_one_checkpoint_spares_a_users_file_in_the_last(encoder_folder, tmp_path):
    class Annotate(TrainerCallback):
        def on_save(self, args, state, control, **_):
            (tmp_path / f"checkpoint-{state.global_step}/notes.txt").write_text(str(state.global_step))

    # Nothing is learnt, so the first checkpoint stays the best.
    options = {"learning_rate": 0, "num_train_epochs": 2, "save_total_limit": 1, "metric_for_best_model": "loss"}
    rows, args = pd.DataFrame(tiny.sentence_rows(24)), UnifyTrainingArguments(str(tmp_path), **options)
    UnifyTrainer(
        encoder_folder(), args, tiny.sentence_tasks()[:1], rows[:12], rows[12:], callbacks=[Annotate()]
    ).train()
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]
    assert sorted(path.read_text() for path in tmp_path.glob("*/notes.txt")) == ["1", "2"]
