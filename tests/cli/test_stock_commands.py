"""Command lines written for run_glue.py and run_qa.py, and runs with no config."""

import csv
import json

import pytest
from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification

from hf_unify import Predictor
from hf_unify.cli import train
from hf_unify.cli.config import read_run
from tests import tiny

STOCK_FILES = {
    "README.md",
    "trainer_state.json",
    "train_results.json",
    "eval_results.json",
    "all_results.json",
    "tokenizer.json",
}


def load(path):
    return json.loads(path.read_text())


@pytest.fixture
def glue_folder(tmp_path):
    rows = tiny.sentence_rows(24)
    layouts = {
        "MRPC": (
            "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String",
            lambda row: f"{row['mood']}\t1\t2\t{row['text']}\t{row['other']}",
        ),
        "STS-B": (
            "index\tsentence1\tsentence2\tscore",
            lambda row: f"0\t{row['text']}\t{row['other']}\t{row['match']}",
        ),
        "MNLI": (
            "index\tsentence1\tsentence2\tgold_label",
            lambda row: f"0\t{row['text']}\t{row['other']}\t{['neutral', 'entailment'][row['mood']]}",
        ),
    }
    for name, (header, line) in layouts.items():
        (tmp_path / name).mkdir()
        ends = ("_matched", "_mismatched") if name == "MNLI" else ("",)
        for stem in ("train", *(split + end for split in ("dev", "test") for end in ends)):
            (tmp_path / name / f"{stem}.tsv").write_text("\n".join([header, *map(line, rows)]) + "\n")
    return tmp_path


def test_a_published_run_glue_command(cli, encoder_folder, glue_folder, tmp_path):
    out = tmp_path / "out"
    result = cli(
        *("train", "--model_name_or_path", encoder_folder(), "--task_name", "MRPC", "--data_dir", glue_folder),
        *("--do_train", "--do_eval", "--do_predict", "--max_seq_length", 128, "--per_device_train_batch_size", 8),
        *("--learning_rate", "2e-5", "--num_train_epochs", 2, "--output_dir", out, "--overwrite_output_dir"),
        *(
            "--warmup_ratio",
            0.5,
            "--evaluation_strategy",
            "epoch",
            "--logging_steps",
            1,
            "--pad_to_max_length",
            "False",
        ),
        *("--metric_for_best_model", "combined_score"),
    )
    assert "stock script's defaults" in result.err
    assert {path.name for path in out.iterdir()} >= STOCK_FILES
    scores, history = load(out / "eval_results.json"), load(out / "trainer_state.json")["log_history"]
    assert scores["eval_combined_score"] == pytest.approx((scores["eval_accuracy"] + scores["eval_f1"]) / 2)
    assert [entry["learning_rate"] for entry in history if "loss" in entry][:4] == pytest.approx(
        [0, 2e-5 / 3, 4e-5 / 3, 2e-5]
    )
    assert [entry["epoch"] for entry in history if "eval_accuracy" in entry] == [1, 2]
    header, *lines = (out / "predict_results_mrpc.txt").read_text().splitlines()
    assert (header, len(lines)) == ("index\tprediction", 24)
    assert lines[3] in ("3\tequivalent", "3\tnot_equivalent")


def test_glue_tasks_train_together_and_mnli_has_both_sets(cli, encoder_folder, glue_folder, tmp_path):
    out = tmp_path / "out"
    flags = (
        "--model_name_or_path",
        encoder_folder(),
        "--data_dir",
        glue_folder,
        "--output_dir",
        out,
        "--num_train_epochs",
        1,
    )
    assert cli("train", *flags, "--task_name", "mrpc,stsb,mnli", "--do_train", "--do_eval", "--do_predict").status == 0
    assert {"eval_mrpc_f1", "eval_stsb_spearmanr", "eval_mnli_accuracy", "eval_accuracy_mm"} <= load(
        out / "eval_results.json"
    ).keys()
    assert (out / "predict_results_mnli-mm.txt").exists()
    tasks = Predictor.from_pretrained(out).tasks
    assert list(tasks) == ["mrpc", "stsb", "mnli"]
    assert (tasks["stsb"].loss, tasks["stsb"].bounded) == ("mse", False)


def test_a_stock_command_runs_only_its_stages_with_the_stock_defaults(encoder_folder, data_folder, tmp_path):
    settings = {"model_name_or_path": encoder_folder(), "train_file": str(data_folder / "train.csv"), "do_train": True}
    (tmp_path / "args.json").write_text(json.dumps(settings | {"output_dir": str(tmp_path)}))
    run = read_run([str(tmp_path / "args.json")])
    args = run.args
    assert run.stages == {"train": True, "eval": False, "predict": False}
    assert (args.learning_rate, args.head_learning_rate, args.per_device_train_batch_size) == (5e-5, 5e-5, 8)
    assert (args.warmup_steps, args.weight_decay, args.num_train_epochs, args.load_best_model_at_end) == (
        0,
        0,
        3,
        False,
    )


def test_a_run_qa_command_writes_what_the_official_scorer_reads(cli, encoder_folder, data_folder, tmp_path):
    flags = ["--train_file", data_folder / "train.jsonl", "--validation_file", data_folder / "validation.jsonl"]
    flags += [
        "--test_file",
        data_folder / "test.jsonl",
        "--version_2_with_negative",
        "--doc_stride",
        4,
        "--max_seq_length",
        24,
    ]
    flags += [
        "--model_name_or_path",
        encoder_folder(),
        "--output_dir",
        tmp_path,
        "--learning_rate",
        3e-3,
        "--n_best_size",
        5,
    ]
    train.main([*map(str, flags), "--do_train", "--do_eval", "--do_predict"], kind="span")
    scores = load(tmp_path / "eval_results.json")
    official = json.loads(cli("score", data_folder / "validation.jsonl", tmp_path / "eval_predictions.json").out)
    assert {key: scores[f"eval_{key}"] for key in official} == pytest.approx(official)
    assert "eval_best_f1" in scores
    assert not [key for key in load(tmp_path / "predict_results.json") if "best" in key]
    n_best, odds = (load(tmp_path / f"predict_{name}.json") for name in ("nbest_predictions", "null_odds"))
    assert list(n_best) == list(odds) == [f"q2-{number}" for number in range(11)]
    assert sum(entry["probability"] for entry in n_best["q2-0"]) == pytest.approx(1)


def test_a_stock_classifier_is_scored_by_label_name_whatever_the_order(cli, tmp_path):
    folder = tiny.save_encoder(
        tmp_path / "stock", "bert", AutoModelForSequenceClassification, id2label={0: "spam", 1: "ham"}
    )
    rows = [{"sentence": row["text"], "label": ["ham", "spam"][row["mood"]]} for row in tiny.sentence_rows(25)]
    file = tiny.write_csv(tmp_path / "rows.csv", rows)
    records = Predictor.from_pretrained(folder, precision="fp32").predict(None, [row["sentence"] for row in rows])
    expected = sum(record["prediction"] == row["label"] for record, row in zip(records, rows, strict=True)) / 25
    assert json.loads(cli("evaluate", folder, file, "--precision", "fp32").out)["accuracy"] == expected
    for labels in ([], ["--labels", "ham,spam"]):
        flags = (
            "--model_name_or_path",
            folder,
            "--validation_file",
            file,
            "--output_dir",
            tmp_path / "out",
            "--bf16",
            "false",
        )
        assert cli("train", *flags, "--do_eval", *labels).status == 0
        assert load(tmp_path / "out" / "eval_results.json")["eval_accuracy"] == expected
    assert not (tmp_path / "out" / "model.safetensors").exists()


def test_one_file_is_enough_and_predictions_keep_every_row(cli, encoder_folder, tmp_path):
    tickets = tiny.write_csv(tmp_path / "tickets.csv", tiny.sentence_rows(90), ["id", "text", "topic"])
    result = cli(
        "train",
        "--train_file",
        tickets,
        "--output_dir",
        tmp_path / "out",
        "--model_name_or_path",
        encoder_folder(),
        "--max_steps",
        4,
    )
    assert "trains on all the rows" in result.err
    assert "label_column 'topic'" in result.err
    assert result.out.splitlines()[1].split()[:3] == ["label", "validation", "accuracy"]

    rows = [
        {"id": "007", "text": "=1+1", "note": "a"},
        {"id": "b", "text": "", "note": "b"},
        {"id": "c", "text": "NA", "note": ""},
    ]
    cli("predict", tmp_path / "out", tiny.write_csv(tmp_path / "new.csv", rows), "--output", tmp_path / "answers.csv")
    with open(tmp_path / "answers.csv", encoding="utf-8-sig", newline="") as file:
        written = list(csv.DictReader(file))
    assert [(row["id"], row["text"], row["note"]) for row in written] == [
        ("007", "'=1+1", "a"),
        ("b", "", "b"),
        ("c", "NA", ""),
    ]
    assert {row["prediction"] for row in written} <= set(tiny.TOPICS)


def test_a_stock_regressor_keeps_its_scale_under_a_presets_range(cli, glue_folder, tmp_path):
    folder = tiny.save_encoder(tmp_path / "stock", "bert", AutoModelForSequenceClassification, num_labels=1)
    flags = ("--task_name", "stsb", "--data_dir", glue_folder, "--output_dir", tmp_path / "out", "--bf16", "false")
    assert cli("train", "--model_name_or_path", folder, "--do_predict", *flags).status == 0
    row = tiny.sentence_rows(1)[0]
    inputs = tiny.wordpiece()(row["text"], row["other"], return_tensors="pt")
    expected = AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.item()
    assert tiny.read_jsonl(tmp_path / "out" / "predict_stsb.jsonl")[0]["prediction"] == pytest.approx(
        expected, abs=1e-5
    )


def test_a_squad_1_command_never_abstains(tmp_path):
    folder = tiny.save_encoder(tmp_path / "stock", "bert", AutoModelForQuestionAnswering)
    file = tiny.write_jsonl(tmp_path / "dev.jsonl", [row for row in tiny.span_rows(9) if row["answers"]["text"]])
    flags = ["--model_name_or_path", folder, "--validation_file", file, "--output_dir", str(tmp_path), "--do_eval"]
    abstains = [read_run([*flags, *more], "span").tasks[0][0].abstains for more in ([], ["--version_2_with_negative"])]
    assert abstains == [False, True]
    train.main([*flags, "--metric_for_best_model", "exact_match"], kind="span")
    assert load(tmp_path / "eval_results.json").keys() >= {"eval_exact_match", "eval_f1"}
