import shutil
import signal
from signal import SIGINT, SIGKILL, SIGTERM

import pytest
import torch
from transformers import AutoModel

from hf_unify.cli.main import main
from hf_unify.training import interrupts
from tests.training.processes import (
    FullDisk,
    NotANumber,
    Signal,
    SignalAtFile,
    assert_same_run,
    assert_same_weights,
    checkpoint_steps,
    fragile_config,
    read_json,
    script_scores,
    train_apart,
    weights,
)

RESUME = ("--resume_from_checkpoint", "true")
BY_EPOCH = ("--save_strategy", "epoch", "--eval_strategy", "epoch")


@pytest.fixture(scope="module")
def config(tmp_path_factory, write_config, encoder_folder):
    return fragile_config(tmp_path_factory.mktemp("fragile"), write_config, encoder_folder)


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main(["train", config, "--output_dir", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def unbroken_pair(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken_pair")
    assert [rank.status for rank in train_apart(config, "--output_dir", folder, faults=(None, None))] == [0, 0]
    return folder


@pytest.fixture
def train(cli, config, tmp_path):
    """Runs in this process, into tmp_path/out."""
    return lambda *flags: cli("train", config, "--output_dir", tmp_path / "out", *flags)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def finished(unbroken, out):
    return shutil.copytree(unbroken, out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


KILLS = {
    "before the first checkpoint": (Signal(SIGKILL, 2), None),
    "in the middle of epoch 2": (Signal(SIGKILL, 14), 12),
    "while the first checkpoint is written": (SignalAtFile(SIGKILL, "open", "trainer_state.json"), None),
    "before a checkpoint gets its name": (SignalAtFile(SIGKILL, "os.rename", "checkpoint-9"), 6),
    "while an old checkpoint is deleted": (SignalAtFile(SIGKILL, "os.remove", "optimizer.pt"), 9),
    "while the model is moved in": (SignalAtFile(SIGKILL, "os.rename", "out/config.json"), 16),
    "before the results are written": (SignalAtFile(SIGKILL, "open", "eval_results.json"), 16),
}


@pytest.mark.parametrize(("kill", "last"), KILLS.values(), ids=KILLS)
def test_a_killed_run_resumes_to_the_unbroken_runs_weights(config, unbroken, train, out, kill, last):
    [killed] = train_apart(config, "--output_dir", out, faults=[kill])
    assert killed.status == -SIGKILL, killed.err
    assert max(checkpoint_steps(out), default=None) == last
    for config_file in (*out.glob("checkpoint-*/config.json"), *out.glob("config.json")):
        assert list(AutoModel.from_pretrained(config_file.parent).tasks) == ["where", "word"]
    resumed = train(*RESUME)
    assert resumed.status == 0
    assert (f"Resuming from {out / f'checkpoint-{last}'}" if last else "from the beginning") in resumed.err
    assert_same_run(out, unbroken)


PAIRS = {
    "the second is killed in epoch 2": ((None, Signal(SIGKILL, 8)), 6),
    "the second is killed in a checkpoint": ((None, SignalAtFile(SIGKILL, "os.mkdir", ".partial-new", 2)), 3),
    "the first is killed in a checkpoint": ((SignalAtFile(SIGKILL, "os.rename", "checkpoint-6"), None), 3),
}


@pytest.mark.parametrize(("faults", "last"), PAIRS.values(), ids=PAIRS)
def test_two_ranks_resume_after_a_kill(config, unbroken_pair, out, faults, last):
    statuses = [rank.status for rank in train_apart(config, "--output_dir", out, faults=faults)]
    assert -SIGKILL in statuses and all(statuses)
    assert checkpoint_steps(out)[-1] == last
    assert [rank.status for rank in train_apart(config, "--output_dir", out, *RESUME, faults=(None, None))] == [0, 0]
    assert_same_run(out, unbroken_pair)


@pytest.mark.parametrize(("number", "step"), [(SIGINT, 5), (SIGTERM, 8), (SIGTERM, 16)])
def test_a_signal_saves_first_and_writes_no_final_model(config, unbroken, train, out, number, step):
    [stopped] = train_apart(config, "--output_dir", out, faults=[Signal(number, step)])
    assert stopped.status == 128 + number
    assert f"saved at step {step}" in stopped.err and "Traceback" not in stopped.err
    assert checkpoint_steps(out)[-1] == step
    assert [path.name for path in out.glob("[!.]*") if path.is_file()] == ["data_report.json"]
    assert train(*RESUME).status == 0
    assert_same_run(out, unbroken)


def test_a_signal_to_one_rank_stops_both(config, unbroken_pair, out):
    ranks = train_apart(config, "--output_dir", out, faults=(None, Signal(SIGTERM, 5)))
    assert [rank.status for rank in ranks] == [143, 143]
    assert checkpoint_steps(out)[-1] == 5
    train_apart(config, "--output_dir", out, *RESUME, faults=(None, None))
    assert_same_run(out, unbroken_pair)


def test_a_signal_saves_all_that_a_resume_needs_where_the_run_saves_nothing(unbroken, train, out):
    flags = ("--save_strategy", "no", "--eval_strategy", "no", "--save_only_model", "true")
    handler = signal.getsignal(SIGINT)
    with Signal(SIGINT, 10).arm():
        assert train(*flags).status == 130
    assert signal.getsignal(SIGINT) is handler
    assert train(*flags, *RESUME).status == 0
    assert_same_weights(weights(out), weights(unbroken / "checkpoint-16"))


@pytest.mark.parametrize(
    "flags", [("--bf16", "true"), ("--freeze_encoder", "true"), ("--gradient_accumulation_steps", 3)]
)
def test_other_ways_to_train_resume_exactly_too(train, out, tmp_path, flags):
    flags = (*flags, "--max_steps", 6)
    assert train(*flags, "--output_dir", tmp_path / "unbroken").status == 0
    with Signal(SIGINT, 4).arm():
        assert train(*flags).status == 130
    assert train(*flags, *RESUME).status == 0
    assert_same_run(out, tmp_path / "unbroken")


def test_a_signal_after_the_last_step_waits_for_the_model(config, unbroken, out):
    [stopped] = train_apart(config, "--output_dir", out, faults=[SignalAtFile(SIGTERM, "os.rename", "out/config.json")])
    assert stopped.status == 143
    assert_same_weights(weights(out), weights(unbroken))


def test_a_second_ctrl_c_stops_at_once_but_an_echo_of_the_first_does_not(monkeypatch):
    clock, reached = iter([0.0, 0.1, 5.0]), []
    monkeypatch.setattr(interrupts, "monotonic", lambda: next(clock))
    with pytest.raises(KeyboardInterrupt), interrupts.Interrupts().held():
        for number in (SIGINT, SIGINT, SIGTERM, SIGINT):
            signal.raise_signal(number)
            reached.append(number)
    assert reached == [SIGINT, SIGINT, SIGTERM]


@pytest.mark.parametrize("too_large", ["model.safetensors", "optimizer.pt"])
def test_a_full_disk_loses_no_checkpoint(config, unbroken, train, out, too_large):
    size = (unbroken / "checkpoint-16" / too_large).stat().st_size - 5000
    [stopped] = train_apart(config, "--output_dir", out, "--save_total_limit", 1, faults=[FullDisk(5, size)])
    assert stopped.status == 2
    assert stopped.err.count("error: Could not write checkpoint-6") == 1 and "Traceback" not in stopped.err
    assert sorted(path.name for path in out.iterdir() if not path.name.startswith(".hf_unify")) == [
        "checkpoint-3",
        "data_report.json",
    ]
    assert train(*RESUME).status == 0
    assert_same_run(out, unbroken)


def test_a_full_disk_on_one_rank_stops_both_cleanly(config, out):
    for rank in train_apart(config, "--output_dir", out, faults=(FullDisk(5, 100_000), None)):
        assert rank.status == 2
        assert "Could not write checkpoint-6" in rank.err and "Traceback" not in rank.err
    assert checkpoint_steps(out) == [3]


def test_a_full_disk_leaves_the_model_that_a_run_goes_on_from_in_place(config, unbroken, finished):
    flags = ("--model_name_or_path", finished, "--overwrite_output_dir", "--save_strategy", "no", "--max_steps", 2)
    [stopped] = train_apart(config, "--output_dir", finished, *flags, faults=[FullDisk(1, 100_000)])
    assert stopped.status == 2 and "Could not write the model" in stopped.err
    assert_same_weights(AutoModel.from_pretrained(finished).state_dict(), weights(unbroken))


def test_the_best_checkpoint_is_kept_with_every_tensor(train, out, monkeypatch):
    script_scores(monkeypatch, {3: 0.6, 6: 0.8, 9: 0.7})
    assert train("--max_steps", 9, "--load_best_model_at_end").status == 0
    assert checkpoint_steps(out) == [6, 9]
    assert_same_weights(weights(out), weights(out / "checkpoint-6"))
    last = weights(out / "checkpoint-9")
    unchanged = [name for name, tensor in weights(out).items() if tensor.ndim == 2 and torch.equal(tensor, last[name])]
    # No step trains this one.
    assert unchanged == ["heads.question.correction"]


def test_a_head_that_the_best_checkpoint_had_not_reached_stays_marked_untrained(train, out, monkeypatch):
    script_scores(monkeypatch, {1: 0.9, 2: 0.1, 3: 0.1})
    flags = ("--max_steps", 3, "--save_steps", 1, "--load_best_model_at_end")
    with Signal(SIGINT, 1).arm():
        train(*flags)
    assert train(*flags, *RESUME).status == 0
    assert len(read_json(out / "config.json")["untrained_heads"]) == 1
    assert read_json(out / "checkpoint-3" / "config.json")["untrained_heads"] == []


@pytest.mark.parametrize("step", [16, 19, 32])
def test_early_stopping_and_the_best_checkpoint_survive_a_resume_in_a_moved_folder(train, out, monkeypatch, step):
    script_scores(monkeypatch, {8: 0.5, 16: 0.8, 24: 0.7, 32: 0.6})
    flags = (*BY_EPOCH, "--num_train_epochs", 9, "--early_stopping_patience", 2)
    with Signal(SIGINT, step).arm():
        assert train(*flags, "--output_dir", out.with_name("before")).status == 130
    out.with_name("before").rename(out)
    assert train(*flags, *RESUME).status == 0
    assert checkpoint_steps(out) == [16, 32]
    assert_same_weights(weights(out), weights(out / "checkpoint-16"))
    history = read_json(out / "trainer_state.json")["log_history"]
    assert [entry["step"] for entry in history if "eval_overall" in entry] == [8, 16, 24, 32]


@pytest.mark.parametrize("faults", [[NotANumber(3)], [None, NotANumber(3)]], ids=["one process", "two ranks"])
def test_a_nan_loss_stops_the_run_and_the_last_good_checkpoint_stands(write_config, tmp_path, out, faults):
    for rank in train_apart(write_config(tmp_path, tasks=["mood"], save_steps=1), faults=faults):
        assert rank.status == 2
        assert "loss is not finite at step 3, on task 'mood'" in rank.err and "Traceback" not in rank.err
    assert checkpoint_steps(out)[-1] == 2 and not (out / "config.json").exists()
    assert all(tensor.isfinite().all() for tensor in weights(out / "checkpoint-2").values())


CHANGES = {
    ("--per_device_train_batch_size", 8): "per_device_train_batch_size was 4, and is now 8",
    ("--learning_rate", 1e-4): "learning_rate was 0.003, and is now 0.0001",
    ("--tasks.where.max_train_samples", 8): "the train data of task 'where' was 12 rows",
    ("--tasks.word.question", "Is it about {label}?"): "question of task 'word' was",
    ("--tasks.more.train_file", "train.jsonl"): "tasks was ['where', 'word'], and is now ['where', 'word', 'more']",
    ("--architecture", "multi_head", "--max_questions", 64): "model_type was hf_unify_qa_head",
}


@pytest.mark.parametrize(("flags", "message"), CHANGES.items())
def test_a_resume_of_another_run_is_refused_and_touches_nothing(train, finished, flags, message):
    before = contents(finished)
    refused = train(*RESUME, *flags)
    assert refused.status == 2 and message in refused.err
    assert contents(finished) == before


def test_data_is_known_by_its_content_and_not_by_its_path(train, finished, data_folder, tmp_path):
    text, copy = (data_folder / "train.jsonl").read_text(), tmp_path / "copy.jsonl"
    copy.write_text(text.replace("ferry", "train"))
    refused = train(*RESUME, "--tasks.where.train_file", copy)
    assert (
        refused.status == 2
        and "the train data of task 'where'" in refused.err
        and "'word'" not in refused.err.split("error:")[1]
    )
    copy.write_text(text)
    assert train(*RESUME, "--tasks.where.train_file", copy).status == 0


def test_a_resume_on_another_number_of_processes_is_refused(train, unbroken_pair):
    refused = train("--resume_from_checkpoint", unbroken_pair / "checkpoint-8")
    assert refused.status == 2 and "the number of processes was 2, and is now 1" in refused.err


def test_a_finished_run_takes_no_further_step_unless_given_more(train, out):
    train("--max_steps", 5)
    before = weights(out)
    assert train("--max_steps", 5, *RESUME).status == 0
    assert checkpoint_steps(out)[-1] == 5
    assert_same_weights(weights(out), before)
    assert train("--max_steps", 7, *RESUME).status == 0
    assert checkpoint_steps(out)[-1] == 7


def test_a_damaged_checkpoint_is_passed_over(train, unbroken, out):
    with Signal(SIGINT, 10).arm():
        train("--save_total_limit", 9)
    (out / "checkpoint-10" / "optimizer.pt").write_bytes(b"half")
    resumed = train(*RESUME)
    assert "checkpoint-10 is not complete" in resumed.err and f"Resuming from {out / 'checkpoint-9'}" in resumed.err
    assert_same_run(out, unbroken)


@pytest.mark.parametrize(("name", "message"), [("checkpoint-61", "does not exist"), (".", "is not a complete")])
def test_a_bad_checkpoint_path_is_refused_before_the_encoder_loads(train, unbroken, name, message):
    refused = train("--resume_from_checkpoint", unbroken / name, "--model_name_or_path", unbroken / "no encoder")
    assert refused.status == 2
    assert message in refused.err and f"such as {unbroken / 'checkpoint-16'}" in refused.err


def test_a_resume_overwrites_no_finished_model(train, unbroken, finished):
    for checkpoint in finished.glob("checkpoint-*"):
        shutil.rmtree(checkpoint)
    before = contents(finished)
    for wanted in ("true", unbroken / "checkpoint-16"):
        refused = train("--resume_from_checkpoint", wanted)
        assert refused.status == 2 and "--overwrite_output_dir" in refused.err
    assert contents(finished) == before


def test_a_checkpoint_without_an_optimizer_is_not_resumed(train):
    train("--max_steps", 3, "--save_only_model", "true")
    refused = train(*RESUME)
    assert refused.status == 2 and "save_only_model" in refused.err


def test_overwriting_does_not_delete_the_checkpoint_that_the_run_starts_from(train, finished):
    refused = train("--overwrite_output_dir", "--model_name_or_path", finished / "checkpoint-16")
    assert refused.status == 2 and checkpoint_steps(finished)[-1] == 16


def test_overwriting_leaves_nothing_of_the_earlier_run_and_all_of_the_users(cli, write_config, finished, tmp_path):
    (finished / "predict_mine.jsonl").write_text("{}")
    (finished / "README.md").write_text("My notes")
    config = write_config(tmp_path, tasks=["mood"])
    with Signal(SIGINT, 2).arm():
        assert cli("train", config, "--overwrite_output_dir").status == 130
    assert checkpoint_steps(finished) == [2]
    assert not [*finished.glob("*_results.json"), *finished.glob("*.safetensors"), *finished.glob("config.json")]
    assert cli("train", config, *RESUME).status == 0
    assert sorted(path.name for path in finished.glob("predict_*.jsonl")) == [
        "predict_mine.jsonl",
        "predict_mood.jsonl",
    ]
    assert not [key for key in read_json(finished / "all_results.json") if "where" in key]
    assert (finished / "README.md").read_text() == "My notes"
