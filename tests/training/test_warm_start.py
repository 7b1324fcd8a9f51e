"""Going on from one of our checkpoints."""

import json

import pytest
import torch
from transformers import AutoModelForSequenceClassification

from hf_unify import MultiHeadModel, Predictor
from tests import tiny
from tests.hub.answers import close_to


@pytest.mark.parametrize("variant", ["multi_head", "shared", "separate"])
def test_new_tasks_and_labels_leave_what_the_model_knew(cli, trained, tmp_path, variant):
    rows = [{"text": f"we saw {n}", "topic": ["art", "food"][n % 2], "long": n % 2} for n in range(20)]
    file = tiny.write_csv(tmp_path / "more.csv", rows)
    flags = ["--tasks.topic.train_file", file, "--tasks.long.train_file", file, "--tasks.long.label_column", "long"]
    flags += ["--tasks.long.text_columns", "text", "--learning_rate", 0, "--num_train_epochs", 1, "--bf16", "false"]
    result = cli("train", "--model_name_or_path", trained(variant), "--output_dir", tmp_path / "out", *flags)
    assert result.status == 0, result.err

    old, new = Predictor.from_pretrained(trained(variant)), Predictor.from_pretrained(tmp_path / "out")
    assert list(new.tasks) == [*old.tasks, "long"]
    assert (new.tasks["topic"].labels, new.tasks["topic"].question) == (
        ["food", "sport", "travel", "art"],
        "Is it about {label}?",
    )
    for task, inputs in (("mood", ["good soup"]), ("where", tiny.span_rows(2))):
        # The weights are equal, but lie elsewhere in their file, and a product's last bit depends on their alignment.
        assert new.predict(task, inputs) == close_to(old.predict(task, inputs), 1e-6)
    torch.testing.assert_close(new.model.encoder.state_dict(), old.model.encoder.state_dict(), atol=0, rtol=0)
    before, after = (
        predictor.answerer.sentence_logits(
            [predictor.tasks["topic"]], predictor.model.featurizer.rows(["soup"], None, 9)
        )[0]
        for predictor in (old, new)
    )
    assert after[:, :3] == pytest.approx(before, abs=1e-4)


def test_labels_in_another_order_keep_their_rows(cli, trained, data_folder, tmp_path):
    flags = ["--tasks.topic.train_file", data_folder / "train.csv", "--tasks.topic.labels", "travel,food,sport"]
    cli(
        "train",
        "--model_name_or_path",
        trained("multi_head"),
        "--output_dir",
        tmp_path,
        *flags,
        "--learning_rate",
        0,
        "--max_steps",
        1,
    )
    old, new = (
        MultiHeadModel.from_pretrained(folder).heads["task_topic"].output.weight
        for folder in (trained("multi_head"), tmp_path)
    )
    assert torch.equal(new, old[[2, 0, 1]])


def test_a_task_with_no_training_file_is_asked_zero_shot_or_refused(cli, write_config, data_folder, tmp_path):
    flags = ["--tasks.unseen.validation_file", "validation.csv", "--tasks.unseen.text_columns", "text"]
    flags += ["--tasks.unseen.label_column", "topic"]
    config = write_config(tmp_path, ["mood"])
    assert "no trained head" in cli("train", config, *flags).err
    assert cli("train", config, *flags, "--architecture", "qa_head").status == 0
    scores = json.loads((tmp_path / "out" / "eval_results.json").read_text())
    assert scores["eval_overall"] == scores["eval_mood_accuracy"]
    predictor, rows = Predictor.from_pretrained(tmp_path / "out"), tiny.sentence_rows(36, seed=1)
    assert predictor.tasks["unseen"].fitted == []
    records = predictor.ask(predictor.tasks["unseen"].question, rows, labels=list(tiny.TOPICS))
    right = sum(record["prediction"] == row["topic"] for record, row in zip(records, rows, strict=True))
    assert scores["eval_unseen_accuracy"] == right / 36


def test_what_the_user_sets_wins_over_the_checkpoint_even_where_it_is_the_default(cli, write_config, tmp_path):
    first = write_config(tmp_path, ["where", "match"], max_steps=2, span_head="cnn", loss="mse")
    assert cli("train", first).status == 0
    for flags, expected in (([], ("cnn", "mse")), (["--span_head", "linear", "--loss", "l1"], ("linear", "l1"))):
        folder = tmp_path / expected[0]
        cli(
            "train",
            write_config(folder, ["where", "match"], max_steps=2, model_name_or_path=str(tmp_path / "out")),
            *flags,
        )
        tasks = MultiHeadModel.from_pretrained(folder / "out").tasks
        assert (tasks["where"].span_head, tasks["match"].loss) == expected


@pytest.mark.parametrize(
    ("names", "takes_over"), [(["a", "b", "c"], False), (["score"], False), (["LABEL_0", "LABEL_1"], True)]
)
def test_a_stock_head_never_replaces_the_files_own_labels(cli, tmp_path, names, takes_over):
    stock = tiny.save_encoder(
        tmp_path / "stock", "bert", AutoModelForSequenceClassification, id2label=dict(enumerate(names))
    )
    file = tiny.write_csv(tmp_path / "rows.csv", tiny.sentence_rows(30), ["text", "mood"])
    result = cli(
        "train", "--model_name_or_path", stock, "--train_file", file, "--output_dir", tmp_path / "out", "--max_steps", 1
    )
    assert Predictor.from_pretrained(tmp_path / "out").tasks["label"].labels == ["0", "1"]
    assert ("starts from the checkpoint's trained head" in result.err) == takes_over


@pytest.mark.parametrize("column", ["mood", "match"])
def test_other_numbers_do_not_pass_for_the_checkpoints_labels(cli, trained, tmp_path, column):
    file = tiny.write_csv(tmp_path / "rows.csv", tiny.sentence_rows(30), ["text", column])
    result = cli(
        "train",
        "--model_name_or_path",
        trained("multi_head"),
        "--tasks.topic.train_file",
        file,
        "--output_dir",
        tmp_path,
    )
    assert (result.status, "fresh_heads" in result.err) == (2, True)


def test_a_task_trained_on_label_numbers_goes_on_with_them(cli, encoder_folder, tmp_path):
    flags = (
        "--train_file",
        tiny.write_csv(tmp_path / "rows.csv", tiny.sentence_rows(30), ["text", "mood"]),
        "--max_steps",
        1,
    )
    named = ("--kind", "classification", "--labels", "sad,glad")
    assert (
        cli("train", "--model_name_or_path", encoder_folder(), "--output_dir", tmp_path / "a", *flags, *named).status
        == 0
    )
    assert cli("train", "--model_name_or_path", tmp_path / "a", "--output_dir", tmp_path / "b", *flags).status == 0
    assert Predictor.from_pretrained(tmp_path / "b").tasks["label"].labels == ["sad", "glad"]


def test_a_binary_tasks_labels_in_another_order_give_the_same_score(cli, trained, data_folder, tmp_path):
    flags = (
        "--tasks.mood.validation_file",
        data_folder / "validation.csv",
        "--tasks.mood.labels",
        "1,0",
        "--bf16",
        "false",
    )
    cli("train", "--model_name_or_path", trained("multi_head"), "--output_dir", tmp_path, *flags)
    again, first = (
        json.loads((folder / "eval_results.json").read_text()) for folder in (tmp_path, trained("multi_head"))
    )
    assert again["eval_accuracy"] == first["eval_mood_accuracy"]


def test_tasks_that_are_left_untrained_or_lose_their_head_are_named(cli, trained, write_config, tmp_path):
    config = write_config(
        tmp_path, ["mood"], model_name_or_path=str(trained("shared")), max_steps=1, overwrite_output_dir=True
    )
    assert "Holding the answers of 'topic', 'tags', 'match', 'where'" in cli("train", config).err
    assert "'topic', 'tags', 'match', 'where' may get worse" in cli("train", config, "--recipe", "plain").err
    assert (
        "no head for the checkpoint's 'topic', 'tags', 'match'"
        in cli("train", config, "--question_layout", "separate").err
    )
    assert Predictor.from_pretrained(tmp_path / "out").tasks["topic"].temperature is None


def test_fresh_heads_leave_a_lone_span_task_a_span_model(cli, trained, write_config, tmp_path):
    config = write_config(tmp_path, ["where"], model_name_or_path=str(trained("multi_head")), fresh_heads=True)
    assert cli("train", config, "--max_steps", 1).status == 0
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == "hf_unify_span"


def test_span_lengths_are_inherited_unless_given_even_at_their_defaults(cli, trained, data_folder, tmp_path):
    def lengths_after(start, name, *flags):
        flags = ["--train_file", data_folder / "train.jsonl", "--max_steps", 1, *flags]
        assert cli("train", "--model_name_or_path", start, "--output_dir", tmp_path / name, *flags).status == 0
        task = Predictor.from_pretrained(tmp_path / name).tasks["where"]
        return task.max_question_length, task.max_answer_length

    assert lengths_after(trained("span"), "short", "--max_question_length", 9, "--max_answer_length", 2) == (9, 2)
    assert lengths_after(tmp_path / "short", "answers", "--max_answer_length", 30) == (9, 30)
    assert lengths_after(tmp_path / "short", "questions", "--max_question_length", 64) == (64, 2)
