"""`hf-unify compress` on stock teachers, few or unfitting texts, and mistakes."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification

from hf_unify import MultiHeadModel, Predictor, Task
from hf_unify.compression.files import Files
from hf_unify.compression.thresholds import matching_cut
from hf_unify.compression.transfer_set import rows_of, transfer_sets
from hf_unify.evaluation.training_rows import TrainingRows
from tests import tiny
from tests.kinds.samples import choice_rows

QUICK = ("--variants", 0, "--num_train_epochs", 1)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "texts.txt"
    path.write_text("".join(row["text"] + "\n" for row in tiny.sentence_rows(60, 5)))
    return path


@pytest.fixture(scope="module")
def classifier(encoder_folder):
    return encoder_folder("distilbert", auto_class=AutoModelForSequenceClassification)


def with_random_heads(encoder, folder, *tasks):
    torch.manual_seed(0)
    model = MultiHeadModel.from_encoder(encoder, tasks)
    for task in tasks:
        model.mark_trained(task)
    model.save_pretrained(folder)
    return folder


def test_a_stock_classifier_becomes_an_ordinary_checkpoint(cli, classifier, texts, tmp_path):
    out = tmp_path / "out"
    result = cli("compress", classifier, out, "--texts", texts, "--variants", 1, "--num_train_epochs", 1)
    assert result.status == 0, result.err
    assert re.search(r"label +accuracy +[01]\.\d{3} +6 held-out rows", result.out)
    assert re.search(r"Size: +[\d.]+ MB to [\d.]+ MB\nSpeed: +\d+\.\d times", result.out)
    student = Predictor.from_pretrained(out, "cpu")
    assert student.model.encoder.config.num_hidden_layers == 1
    assert list(student.predict(None, ["the soup"])[0]["scores"]) == ["LABEL_0", "LABEL_1"]
    assert not [path.name for path in out.iterdir() if path.is_dir()]
    assert str(tmp_path.parent) not in (out / "config.json").read_text()
    assert cli("export", out, tmp_path / "stock", "--stock").status == 0


def test_a_stock_reader_is_scored_on_labels(cli, encoder_folder, data_folder, tmp_path):
    teacher = encoder_folder("roberta", auto_class=AutoModelForQuestionAnswering)
    files = ("--texts", data_folder / "train.jsonl", "--validation_file", data_folder / "validation.jsonl")
    result = cli("compress", teacher, tmp_path / "out", *files, "--student", encoder_folder(), "--layers", 1, *QUICK)
    assert result.status == 0, result.err
    printed = re.search(r"span +f1 +([\d.]+) +([\d.]+)", result.out).groups()
    for model, shown in zip((teacher, tmp_path / "out"), printed, strict=True):
        assert f"{Predictor.from_pretrained(model, 'cpu').evaluate(None, files[3])['f1']:.2f}" == shown
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == "hf_unify_span"


def test_plain_texts_carry_over_tasks_that_take_more(cli, encoder_folder, texts, tmp_path):
    tasks = [*tiny.sentence_tasks(), Task("where", "span"), Task("quiz", "multiple_choice")]
    teacher = with_random_heads(encoder_folder(), tmp_path / "teacher", *tasks)
    result = cli("compress", teacher, tmp_path / "out", "--texts", texts, *QUICK)
    assert result.status == 0, result.err
    assert re.findall(r"^(\w+) .* made-up rows", result.out, re.MULTILINE) == ["match", "where", "quiz"]
    assert "--texts where=FILE" in result.err
    student = Predictor.from_pretrained(tmp_path / "out", "cpu")
    assert not student.model.config.untrained_heads
    assert student.predict("quiz", choice_rows(1))[0]["prediction"] in choice_rows(1)[0]["choices"]


def test_thresholds_are_fitted_again_unless_the_user_set_them(cli, trained, tmp_path):
    model = MultiHeadModel.from_pretrained(trained("multi_head"))
    model.set_task(replace(model.tasks["tags"].without_fit(), temperature=2.0))
    scores = [list(one["scores"].values()) for one in Predictor(model).predict("tags", tiny.sentence_rows(30))]
    cut = float(np.quantile(scores, 0.4))
    model.set_task(replace(model.tasks["tags"], threshold=cut, fitted=["temperature", "threshold"]))
    model.set_task(replace(model.tasks["mood"], threshold=0.51, fitted=[]))
    model.set_task(replace(model.tasks["topic"].without_fit(), min_precision=0.9))
    model.save_pretrained(tmp_path / "teacher")
    texts = tiny.write_csv(tmp_path / "texts.csv", tiny.sentence_rows(400, 7), ["text", "other"])
    result = cli("compress", tmp_path / "teacher", tmp_path / "out", "--texts", texts, *QUICK)
    assert result.status == 0, result.err
    tasks = Predictor.from_pretrained(tmp_path / "out", "cpu").tasks
    assert tasks["tags"].threshold != cut and tasks["tags"].fitted == ["temperature", "threshold"]
    assert tasks["mood"].threshold == 0.51 and not tasks["mood"].fitted
    assert tasks["topic"].fitted == ["sureness_weights"] and "min_precision" in result.err


def test_labels_that_lack_the_rare_answer_leave_the_teachers_fit_in_place(cli, trained, tmp_path):
    model = MultiHeadModel.from_pretrained(trained("multi_head"))
    fits = {"mood": {"logit_shift": -3.0, "threshold": 0.999}, "where": {"threshold": 1e4}}
    for name, fit in fits.items():
        model.set_task(replace(model.tasks[name].without_fit(), fitted=sorted(fit), **fit))
    # It answers "none of these" wherever it would say "food".
    refusing = {"unknown_label": "other", "sureness_weights": [0, 0, -1, 1, 1], "fitted": ["sureness_weights"]}
    model.set_task(replace(model.tasks["topic"].without_fit(), **refusing))
    model.save_pretrained(tmp_path / "teacher")
    rows = [row | {"mood": int(at < 3)} for at, row in enumerate(tiny.sentence_rows(60, 8))]
    for row, record in zip(rows, Predictor(model).predict("topic", rows), strict=True):
        row["topic"] = record["prediction"] or "food"
    spans = [row for row in tiny.span_rows(90, 8) if row["answers"]["text"]]
    files = tiny.write_csv(tmp_path / "scored.csv", rows), tiny.write_jsonl(tmp_path / "scored.jsonl", spans)
    texts = tiny.write_csv(tmp_path / "texts.csv", tiny.sentence_rows(200, 7), ["text", "other"])
    flags = ("--texts", texts, "--validation_file", *files, "--student", tmp_path / "teacher")
    result = cli("compress", tmp_path / "teacher", tmp_path / "out", *flags, "--layers", 2, *QUICK)
    assert result.status == 0, result.err
    student = Predictor.from_pretrained(tmp_path / "out", "cpu")
    assert {name: {key: getattr(student.tasks[name], key) for key in fit} for name, fit in fits.items()} == fits
    refused = [record["prediction"] is None for record in student.predict("topic", rows)]
    assert np.mean([said == (row["topic"] == "food") for said, row in zip(refused, rows, strict=True)]) > 0.8


def test_a_matching_cut_lets_as_many_pass_as_the_teacher_did():
    teacher = np.linspace(0, 1, 100)
    assert (teacher / 2 > matching_cut(teacher / 2, teacher > 0.8, 0.8)).sum() == 20
    assert matching_cut(teacher, teacher > 0.8, 0.8) == 0.8
    assert matching_cut(teacher / 2, teacher > 0.95, 0.95) == 0.95


def test_no_task_trains_on_a_held_out_row_and_the_teachers_rows_are_not_held_out(trained, data_folder):
    folder = trained("multi_head")
    teacher = Predictor.from_pretrained(folder, "cpu")
    taught = TrainingRows.of_checkpoint(str(folder), teacher.model.config.to_dict())
    tasks, paths = (
        {name: teacher.tasks[name] for name in ("topic", "mood")},
        sorted(map(str, data_folder.glob("*.csv"))),
    )
    sets = transfer_sets(tasks, Files(texts=paths, train=[f"topic={path}" for path in paths]), taught, 3, 0)
    held_out = {row for one in sets.values() for row in rows_of(one.held_out)}
    assert all(held_out.isdisjoint(one.training) and len(one.training) > 200 for one in sets.values())
    scored = {row["text"] for row in sets["topic"].held_out.to_pylist() if row["target"] is not None}
    assert len(scored) > 20 and scored.isdisjoint(row["text"] for row in tiny.sentence_rows(96))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --texts FILE"),
        (["--texts", "absent.txt"], "absent.txt does not exist"),
        (["--texts", "labl=texts.txt"], "'label'"),
        (["--texts", "one.txt"], "too few different texts"),
        (["--texts", "texts.txt", "pairs.csv"], "both single texts and pairs"),
        (["--texts", "pairs.csv", "--validation_file", "pairs.csv"], "Every text of task 'label' is held out"),
        (["--train_file", "texts.txt"], "give the file as --texts"),
        (["--texts", "texts.txt", "--layers", "3"], "has 2 layers"),
        (["--texts", "texts.txt", "--student", "."], "holds no model"),
        (["--texts", "texts.txt", "--num_train_epochs", "0"], "must be above 0"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cli, classifier, texts, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(texts, tmp_path)
    (tmp_path / "one.txt").write_text("the soup\nThe  soup\n")
    (tmp_path / "pairs.csv").write_text("sentence1,sentence2,label\nthe soup,the bread,LABEL_0\n")
    result = cli("compress", classifier, "out", *flags)
    assert result.status == 2 and message in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.txt", "pairs.csv", "texts.txt"]


def test_the_teacher_is_never_overwritten(cli, classifier, texts):
    result = cli("compress", classifier, classifier, "--texts", texts)
    assert result.status == 2 and "new or empty folder" in result.err
