"""A key that is accepted has its effect."""

import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import torch

from hf_unify import MultiHeadModel, Predictor, Source, Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from hf_unify.cli.config import read_run
from hf_unify.cli.settings import parse_yaml
from hf_unify.cli.sweep_plan import Sweep
from hf_unify.modeling.kinds.table import KINDS
from tests import tiny
from tests.kinds.samples import SAMPLES

TASKS = {
    "classification": {"label_column": "topic"},
    "binary": {"label_column": "mood"},
    "multi_label": {"label_column": "tags"},
    "regression": {"label_column": "match"},
    "span": {},
    "tagging": {"text_columns": ["tokens"]},
    "multiple_choice": {"text_columns": ["question", "other"]},
}
# A value for each key, or one for each kind. None stands for a value that is the wrong one for a kind.
VALUES = {
    "text_separator": "text_columns",
    "labels": {
        "classification": ["travel", "food", "sport"],
        "binary": ["1", "0"],
        "multi_label": ["travel", "sport", "good", "food"],
    },
    "label_separator": "d|",
    "positive_label": {"classification": "sport", "binary": "0"},
    "ordered": True,
    "range": [-10, 10],
    "metric": {"span": "exact", "regression": "mae", "tagging": "recall"},
    "max_seq_length": {"tagging": 6, "multiple_choice": 8, None: 12},
    "weight": 0.0,
    "class_weight": {"classification": [1, 2, 3], "binary": [1, 3], "multi_label": [1, 2, 3, 4]},
    "positive_weight": 7.0,
    "loss": "mse",
    "bounded": False,
    "threshold": {"span": -50.0, None: 0.999},
    "temperature": 3.0,
    "logit_shift": 2.0,
    "span_head": "cnn",
    "head_options": {"span": {"units": 3}, None: {"layers": 1}},
    "doc_stride": 0,
    "max_question_length": 2,
    "max_answer_length": 1,
    "question": "Is it so near?",
    "label_descriptions": {
        "classification": {"food": "soup"},
        "binary": {"1": "good"},
        "multi_label": {"food": "soup"},
    },
}
# Other tests show what these do. They name things, or need other tasks or files.
ELSEWHERE = {
    "name",
    "kind",
    "text_columns",
    "label_column",
    "id_column",
    "label_values",
    "open_labels",
    "fitted",
    "scored_as",
    "decimal_mark",
    "abstains",
    *("choices_column", "query_column", "long_texts", "label_all_tokens", "weight_column"),
    *("unknown_label", "min_precision", "sureness_weights"),
}


def test_the_walk_has_every_key_and_kind():
    assert {field.name for field in fields(Task)} == {*VALUES, *ELSEWHERE} and TASKS.keys() == KINDS.keys()


@pytest.mark.parametrize("kind", TASKS)
def test_each_key_changes_the_outcome_or_is_refused(sentence_encoder, tmp_path, kind):
    rows = pd.DataFrame(SAMPLES[kind][0](12 if kind == "span" else 24))
    rows = rows.assign(other="it was good") if kind == "multiple_choice" else rows
    base = {"max_seq_length": 20} if kind == "span" else {"text_columns": ["text", "other"]}

    def outcome(architecture, **keys):
        args = UnifyTrainingArguments(
            str(tmp_path),
            max_steps=2,
            warmup_steps=0,
            learning_rate=1e-3,
            bf16=False,
            save_strategy="no",
            architecture=architecture,
        )
        task = Task("task", kind, **base | TASKS[kind] | keys)
        trainer = UnifyTrainer(sentence_encoder, args, [(task, Source(rows, validation_fraction=0))])
        trainer.train()
        scores = {
            key: value for key, value in trainer.evaluate(rows).items() if not key.endswith(("runtime", "second"))
        }
        return scores, trainer.predict(rows)

    plain, idle = {architecture: outcome(architecture) for architecture in ("multi_head", "qa_head")}, []
    for key, value in VALUES.items():
        if isinstance(value, dict):
            value = value.get(
                kind,
                value.get(
                    None,
                    {
                        "metric": "macro_f1",
                        "labels": ["a", "b"],
                        "positive_label": "a",
                        "class_weight": [1, 2],
                        "label_descriptions": {"a": "b"},
                    }.get(key),
                ),
            )
        architecture = "qa_head" if key in ("question", "label_descriptions") else "multi_head"
        try:
            if outcome(architecture, **{key: value}) == plain[architecture]:
                idle.append(key)
        except UsageError as error:
            assert key in str(error) or key in KINDS[kind].keys
    assert idle == []


@pytest.mark.parametrize(
    "flags",
    [
        ("--loss", "focal"),
        ("--threshold", 0.3),
        ("--doc_stride", 5),
        ("--head_options.layers", 1, "--architecture", "qa_head"),
        ("--dataloader_persistent_workers",),
        ("--sheet", 2),
        ("--max_questions", 5),
        ("--n_best_size", 5),
        ("--validation_fraction", 0.3),
    ],
    ids=lambda flags: flags[0],
)
def test_an_idle_flag_is_refused(cli, write_config, tmp_path, flags):
    status, _, error = cli("check", write_config(tmp_path, ["topic"]), *flags)
    assert status == 2 and flags[0][2:].partition(".")[0] in error and "no effect" in error


def test_a_key_for_all_tasks_goes_to_those_that_have_a_use_for_it(write_config, tmp_path):
    data = read_run([write_config(tmp_path, ["topic", "mood"]), "--threshold", "0.3"]).prepare().data
    assert [data[name].task.threshold for name in ("topic", "mood")] == [None, 0.3]


def test_predict_refuses_a_setting_that_no_task_uses(cli, trained, data_folder):
    command = ("predict", trained("multi_head"), data_folder / "test.csv", "--threshold", 1)
    assert "no effect" in cli(*command, "--task", "topic").err
    records = [json.loads(line) for line in cli(*command, "--task", "topic,mood").out.splitlines()]
    assert {record["mood"]["prediction"] for record in records} == {"0"}


def test_lists_in_flags_and_yaml(data_folder, encoder_folder):
    files = ("--train_file", data_folder / "train.csv", "--train_file", data_folder / "test.csv")
    flags = (*files, "--text_columns", "text,other", "--label_column", "mood", "--model_name_or_path", encoder_folder())
    report = read_run(list(map(str, flags))).prepare().report["label"]
    assert (report["columns"]["text"], report["train"]["rows"]) == (["text", "other"], 96 + 11)
    assert parse_yaml("a: &a {x: 1}\nb: &b {x: 2, y: 2}\nc: {<<: [*a, *b], z: 3}")["c"] == {
        "x": "1",
        "y": "2",
        "z": "3",
    }


@pytest.mark.parametrize("section", [{"grid": {"seed": ["1", "2"]}}, {"runs": {"a": {"seed": 1}, "b": {"seed": 2}}}])
def test_a_sweep_uses_its_seeds_wherever_they_stand(tmp_path, section):
    assert [run.overrides["seed"] for run in Sweep.read(section).plan(tmp_path)] == [1, 2]
    with pytest.raises(UsageError, match="seeds twice"):
        Sweep.read(section | {"seeds": [3]})


def test_a_weight_of_one_is_a_weight(encoder_folder, tmp_path):
    model = MultiHeadModel.from_encoder(
        encoder_folder(), [Task("mood", "binary", ["text"], "mood", labels=["0", "1"], weight=2)]
    )
    rows = pd.DataFrame(tiny.sentence_rows(8))
    assert (
        UnifyTrainer(model, UnifyTrainingArguments(str(tmp_path)), [Task("mood", weight=1.0)], rows)
        .model.tasks["mood"]
        .weight
        == 1
    )


def test_importing_leaves_transformers_tables_usable():
    code = "import hf_unify, transformers.models.auto.configuration_auto as auto; "
    code += "assert auto.config_class_to_model_type('MyConfig') is None"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_split_that_no_stage_needs_is_not_read(encoder_folder, monkeypatch):
    from datasets import Dataset

    pairs = Dataset.from_dict({"question1": ["a", "b"], "question2": ["c", "d"], "label": [0, 1]})
    monkeypatch.setattr("datasets.load_dataset", lambda *_, **__: dict.fromkeys(("train", "validation", "test"), pairs))
    run = read_run(["--task_name", "qqp", "--do_train", "--do_eval", "--model_name_or_path", encoder_folder()])
    assert list(run.prepare().data["qqp"].tokens) == ["train", "validation"]


def test_advice_on_long_texts_can_be_followed(cli, encoder_folder, tmp_path):
    path = tiny.write_csv(
        tmp_path / "long.csv", [{"text": f"{at} " + "soup " * 200, "label": at % 2} for at in range(4)]
    )
    command = (
        "check",
        "--train_file",
        path,
        "--model_name_or_path",
        encoder_folder(),
        "--long_texts",
        "start",
        "--max_seq_length",
    )
    assert "Raise max_seq_length" in cli(*command, 64).out
    assert "Choose an encoder for longer texts" in cli(*command, 4096).out


def test_run_classifications_flags(cli, encoder_folder, data_folder, tmp_path):
    files = [
        part for split in ("train", "validation", "test") for part in (f"--{split}_file", data_folder / f"{split}.csv")
    ]
    flags = ("--text_column_names", "text,other", "--text_column_delimiter", " near ", "--label_column_name", "match")
    flags += (
        "--do_regression",
        "True",
        "--metric_name",
        "mse",
        "--shuffle_train_dataset",
        "--do_train",
        "--do_eval",
        "--do_predict",
    )
    assert (
        cli(
            "train",
            *files,
            *flags,
            "--model_name_or_path",
            encoder_folder(),
            "--output_dir",
            tmp_path,
            "--max_steps",
            2,
        ).status
        == 0
    )
    assert json.loads((tmp_path / "eval_results.json").read_text())["eval_mse"] > 0
    assert len((tmp_path / "predict_results.txt").read_text().splitlines()) == 12
    predictor = Predictor.from_pretrained(tmp_path)
    assert predictor.predict(None, [{"text": "soup", "other": "bad"}]) == predictor.predict(None, ["soup near bad"])


@pytest.mark.parametrize("lines", [["refund please", "parcel late"], ["退款", "包裹"], ["hello,7", "parcel late,8"]])
def test_a_first_row_of_data_is_never_taken_for_a_header(cli, trained, tmp_path, lines):
    (tmp_path / "new.csv").write_text("\n".join(lines), encoding="utf-8")
    command = ("predict", trained("multi_head"), tmp_path / "new.csv", "--task", "topic")
    status, out, error = cli(*command)
    assert (status, out) == (2, "") and "column_names" in error
    assert len(cli(*command, "--column_names", "text,id" if "," in lines[0] else "text").out.splitlines()) == 2


def test_python_inputs_give_a_record_a_row_or_an_error(trained):
    predictor, texts = Predictor.from_pretrained(trained("multi_head")), ["soup", "goal"]
    expected = predictor.predict("topic", texts)
    for inputs in ({"text": pd.Series(texts)}, {"text": np.array(texts)}, np.array(texts)[:, None], pd.Series(texts)):
        assert predictor.predict("topic", inputs) == expected
    assert predictor.predict("match", np.array([texts])) == predictor.predict("match", [texts])
    assert predictor.predict("topic", [pd.NA, "a\ud83d"]) == predictor.predict("topic", ["", "a\ufffd"])
    for inputs in ([b"soup"], b"soup", [{"text": ["a"]}], [torch.ones(2)]):
        with pytest.raises(UsageError, match="where a text should be"):
            predictor.predict("topic", inputs)


def test_a_frame_with_half_an_emoji_trains(encoder_folder, tmp_path):
    rows = pd.DataFrame({"text": pd.Series(["a\ud83d", "b"], dtype=object), "label": [0, 1]})
    trainer = UnifyTrainer(encoder_folder(), UnifyTrainingArguments(str(tmp_path)), None, rows)
    assert trainer.prepared.data["label"].splits["train"]["text"] == ["a\ufffd", "b"]


@pytest.mark.parametrize("kind", ["classification", "binary", "multi_label"])
def test_soft_targets_are_what_the_model_learns(encoder_folder, tmp_path, kind):
    rows = pd.DataFrame(
        [{"text": row["text"], "label": [0.3, 0.7] if row["mood"] else [0.9, 0.1]} for row in tiny.sentence_rows(200)]
    )
    args = UnifyTrainingArguments(
        str(tmp_path), learning_rate=3e-3, num_train_epochs=15, head_dropout=0, load_best_model_at_end=False
    )
    trainer = UnifyTrainer(encoder_folder(), args, [Task("label", kind)], rows, rows)
    trainer.train()
    learnt = pd.Series([record["scores"]["1"] for record in Predictor(trainer.model).predict(None, rows)])
    assert learnt.groupby(rows.label.str[1]).mean().to_dict() == pytest.approx({0.7: 0.7, 0.1: 0.1}, abs=0.03)
