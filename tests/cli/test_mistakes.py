"""A user's mistake is one message and status 2, before the encoder loads."""

import json
import subprocess
import sys

import pytest
from transformers import PreTrainedModel

from tests import tiny


@pytest.fixture
def refused(cli, monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(PreTrainedModel, "from_pretrained", lambda *_, **__: pytest.fail("the encoder was loaded"))
            result = cli(*arguments)
        assert (result.status, result.out, result.err.count("error: ")) == (2, "", 1)
        return result.err.partition("error: ")[2]

    return run


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        (["--learning_rat", "1"], ["learning_rat", "'learning_rate'"]),
        (["--tasks.topic.wieght", "2"], ["wieght", "'topic'", "'weight'"]),
        (["--tasks.topik.weight", "2"], ["topik", "'topic'"]),
        (["--tasks.topic.train_file", "absent.csv"], ["absent.csv"]),
        (["--tasks.topic.text_columns", "txt"], ["train.csv", "txt", "'text'"]),
        (["--tasks.match.range", "0", "4"], ["train.csv", "line ", "4.5", "range"]),
        (["--tasks.topic.labels", "food,sport"], ["train.csv", "line 4", "'travel'"]),
        (["--tasks.topic.kind", "clasification"], ["'classification'"]),
        (["--tasks.topic.metric", "acuracy"], ["'accuracy'"]),
        (["--metric_for_best_model", "overal"], ["'overall'"]),
        (["--tasks.where.span_head", "lsmt"], ["'lstm'"]),
        (["--tasks.where.span_head", "cnn", "--tasks.where.head_options.width", "3"], ["'widths'"]),
        (["--tasks.topic.weight", "-1"], ["weight", "-1"]),
        (["--tasks.where.max_answer_length", "0"], ["max_answer_length"]),
        (["--num_train_epochs", "many"], ["num_train_epochs", "'many'"]),
        (["--learning_rate"], ["learning_rate has no value"]),
        (["--per_device_train_batch_size", "0"], ["per_device_train_batch_size"]),
        (["--lr_scheduler_type", "lineal"], ["lineal"]),
        (["--question_layout", "shared"], ["architecture: qa_head"]),
        (["--architecture", "qa_head", "--question_layout", "separate", "--max_seq_length", "6"], ["max_seq_length"]),
        (["--model_name_or_path", "/absent/model"], ["/absent/model"]),
        (["--seed", "-1"], ["seed"]),
        (["--tasks.mood.question", "Is it {label}?"], ["yes-or-no"]),
        (["--tasks.mood.head_options.widths", "3"], ["'widths'"]),
        (["--do_train", "false"], ["no trained head"]),
    ],
)
def test_a_mistake_names_its_cause(refused, write_config, tmp_path, flags, parts):
    message = refused("train", write_config(tmp_path), *flags)
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("tasks:\n  a: {}\n  a: {}", "'a' stands twice"),
        ("tasks: [a]", "must map"),
        ("a: [", "not valid"),
        ("text,label", "--train_file"),
    ],
)
def test_a_broken_config_is_named(refused, tmp_path, text, part):
    (tmp_path / "config.yaml").write_text(text)
    message = refused("train", tmp_path / "config.yaml")
    assert part in message
    assert "config.yaml" in message


def test_a_model_is_never_overwritten_unasked(refused, cli, write_config, tmp_path):
    config = write_config(tmp_path, ["mood"])
    assert cli("train", config).status == 0
    saved = (tmp_path / "out" / "model.safetensors").read_bytes()
    assert "--overwrite_output_dir" in refused("train", config, "--seed", 1)
    assert (tmp_path / "out" / "model.safetensors").read_bytes() == saved
    assert cli("train", config, "--seed", 1, "--overwrite_output_dir").status == 0
    assert (tmp_path / "out" / "model.safetensors").read_bytes() != saved


def test_evaluate_and_predict_refuse_what_they_cannot_do(cli, trained, data_folder, tmp_path):
    model, bare = trained("multi_head"), tiny.write_csv(tmp_path / "bare.csv", [{"body": "the soup"}])
    cases = {
        "'topic'": ("evaluate", model, data_folder / "test.csv", "--task", "topik"),
        "Name a task": ("evaluate", model, data_folder / "test.csv"),
        "nothing to score": ("evaluate", model, bare, "--task", "topic"),
        "reads 2 text columns": ("predict", model, bare, "--task", "match", "--text_columns", "body"),
        "bare.csv": ("predict", model, bare, "--task", "topic,match"),
        "from 0 to 1": ("predict", model, bare, "--task", "mood", "--threshold", 50),
        "device 'gpu'": ("predict", model, bare, "--device", "gpu"),
        "fit no task": ("predict", model, bare),
        "would replace the input": ("predict", model, bare, "--task", "topic", "--output", bare),
    }
    for part, arguments in cases.items():
        result = cli(*arguments)
        assert (result.status, part in result.err) == (2, True), result.err


def test_help_imports_no_torch():
    script = (
        "import sys, contextlib; from hf_unify.cli.main import COMMANDS, main\n"
        "for command in ([], *([name] for name in COMMANDS)):\n"
        "    with contextlib.suppress(SystemExit): main([*command, '--help'])\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.count(
            "usage:"
        )
        >= 6
    )


def test_nothing_follows_a_commands_last_message():
    pytest.importorskip("triton")
    script = "import sys, triton; from hf_unify.cli.main import guarded; guarded(lambda: sys.stderr.write('Done.'))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr == "Done."


def test_yaml_values_are_read_by_their_keys_type(cli, encoder_folder, tmp_path):
    tiny.write_csv(
        tmp_path / "rows.csv", [{"text": f"soup {n}", "label": ["no", "007", "on"][n % 3]} for n in range(30)]
    )
    (tmp_path / "config.yaml").write_text(
        f"model_name_or_path: {encoder_folder()}\nlearning_rate: 1e-5\nmax_train_samples: 9\n"
        "tasks:\n  a: &a {kind: Classification, train_file: rows.csv, labels: [on, no, 007]}\n"
        "  b: {<<: *a, max_train_samples: 6}"
    )
    report = json.loads(cli("check", tmp_path / "config.yaml", "--json").out)
    assert (report["a"]["train"]["used"], report["b"]["train"]["used"]) == (9, 6)
    assert list(report["b"]["label_counts"]) == ["on", "no", "007"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "rows.csv"]


@pytest.mark.parametrize(
    "flags",
    [["--report_to", "tensorbord"], ["--optim", "adamw_bnb_8bit"], ["--lr_scheduler_type", "cosine_with_min_lr"]],
)
def test_what_trainer_refuses_is_one_message_and_clears_nothing(cli, write_config, tmp_path, flags):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.safetensors").write_text("an earlier run's")
    assert cli("train", write_config(tmp_path, ["mood"]), "--overwrite_output_dir", *flags).status == 2
    assert (tmp_path / "out" / "model.safetensors").exists()


def test_activation_checkpointing_is_refused_where_the_encoder_has_none(cli, write_config, encoder_folder, tmp_path):
    config = write_config(tmp_path, ["mood"], model_name_or_path=encoder_folder("albert"))
    result = cli("train", config, "--activation_checkpointing")
    assert (result.status, "AlbertModel has no activation_checkpointing" in result.err) == (2, True)
