"""Every kind is distilled, in each architecture, into an encoder with another tokenizer."""

import json
from dataclasses import replace

import pytest

from hf_unify import Predictor
from hf_unify.cli.main import main
from hf_unify.modeling.kinds.table import KINDS
from tests import tiny
from tests.kinds.samples import SAMPLES

ARCHITECTURES = {
    "multi_head": {},
    "shared": {"architecture": "qa_head", "question_layout": "shared"},
    "separate": {"architecture": "qa_head", "question_layout": "separate"},
}
# The sentence kinds share their rows.
ROWS = {"sentences": "binary", "span": "span", "tagging": "tagging", "multiple_choice": "multiple_choice"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return {
        split: {
            name: tiny.write_jsonl(folder / f"{name}_{split}.jsonl", SAMPLES[kind][0](count, seed))
            for name, kind in ROWS.items()
        }
        for seed, (split, count) in enumerate({"train": 96, "validation": 12, "texts": 128}.items())
    }


@pytest.fixture(scope="module")
def teach(files, encoder_folder, tmp_path_factory):
    def teacher(architecture, epochs):
        folder = tmp_path_factory.mktemp(architecture)
        tasks = {
            kind: {key: value for key, value in SAMPLES[kind][1].items() if key != "name"}
            | {f"{split}_file": files[split].get(kind, files[split]["sentences"]) for split in ("train", "validation")}
            | {"kind": kind}
            for kind in KINDS
        }
        config = {"model_name_or_path": encoder_folder(), "output_dir": str(folder / "out"), "tasks": tasks}
        config |= {"num_train_epochs": epochs, "learning_rate": 3e-3, "per_device_train_batch_size": 16, "bf16": False}
        config |= {"eval_strategy": "no", "save_strategy": "no"} | ARCHITECTURES[architecture]
        (folder / "config.json").write_text(json.dumps(config))
        assert main(["train", str(folder / "config.json")]) == 0
        return folder / "out"

    return teacher


def test_a_student_learns_every_kind_from_unlabelled_texts(teach, files, encoder_folder, cli, tmp_path):
    teacher = teach("multi_head", 12)
    result = cli(
        *("compress", teacher, tmp_path / "out", "--texts", *files["texts"].values()),
        *("--student", encoder_folder("xlm-roberta"), "--variants", 0, "--num_train_epochs", 12),
        *("--learning_rate", 3e-3, "--per_device_train_batch_size", 16),
    )
    assert result.status == 0, result.err
    models = [Predictor.from_pretrained(folder, "cpu") for folder in (teacher, tmp_path / "out")]
    for name, kind in SAMPLES.items():
        new_rows = tiny.write_jsonl(tmp_path / f"{name}.jsonl", kind[0](60, 9))
        metric = {"regression": "pearson", "multi_label": "micro_f1", "span": "f1", "tagging": "f1"}.get(
            name, "accuracy"
        )
        before, after = (model.evaluate(name, new_rows)[metric] / (100 if name == "span" else 1) for model in models)
        assert before > 0.8 and after > before - 0.15, (name, before, after)
        assert f"\n{name} " in result.out


@pytest.mark.parametrize("architecture", ["shared", "separate"])
def test_questions_carry_over_with_labelled_files(teach, files, encoder_folder, cli, tmp_path, architecture):
    teacher = teach(architecture, 1)
    result = cli(
        *("compress", teacher, tmp_path / "out", "--train_file", *files["train"].values()),
        *("--validation_file", *files["validation"].values(), "--student", encoder_folder("roberta")),
        *("--variants", 1, "--num_train_epochs", 1),
    )
    assert result.status == 0, result.err
    before, after = (Predictor.from_pretrained(folder, "cpu") for folder in (teacher, tmp_path / "out"))
    assert after.model.config.question_layout == architecture and after.model.encoder.config.model_type == "roberta"
    # RoBERTa has two positions fewer.
    carried = [replace(task.without_fit(), max_seq_length=128) for task in before.tasks.values()]
    assert [task.without_fit() for task in after.tasks.values()] == carried
    assert after.ask("Is it {label}?", ["the soup"], labels=["food", "sport"])[0]["prediction"] in ("food", "sport")
    assert [score["task"] for score in after.model.config.scores] == list(KINDS) and "overall" in result.out
