"""What a run does when it is told nothing but its files."""

import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from hf_unify import Predictor, Source, Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from hf_unify.modeling.kinds.table import sentence_kind_of
from hf_unify.training.recipe.contrastive import contrastive_loss
from hf_unify.training.recipe.probe import solve_probe
from hf_unify.training.training_args import ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from tests import tiny

THREE = sentence_kind_of(Task("three", "classification", labels=["a", "b", "c"]))


def trainer_for(encoder, folder, tasks, rows, **settings):
    args = UnifyTrainingArguments(output_dir=str(folder), bf16=False, **settings)
    return UnifyTrainer(encoder, args, tasks, pd.DataFrame(rows))


def clusters(rows_a_label, noise):
    random = torch.Generator().manual_seed(0)
    centres, classes = torch.randn(3, 40, generator=random), torch.arange(3).repeat(rows_a_label)
    return centres, centres[classes] + noise * torch.randn(len(classes), 40, generator=random), classes


def test_the_probe_is_a_penalised_logistic_regression():
    _, features, classes = clusters(30, noise=4)
    probe = solve_probe(THREE, features, classes, np.full(90, -1))
    scaled = (features / features.norm(dim=1).mean()).numpy()
    expected = LogisticRegression(alpha=1 / 30).fit(scaled, classes).predict_proba(scaled)
    assert np.abs((features @ probe.weight.T + probe.bias).softmax(1).numpy() - expected).max() < 0.02


def test_names_count_as_far_as_they_help():
    centres, features, classes = clusters(4, noise=3)
    folds = np.arange(12) % 4
    assert solve_probe(THREE, features, classes, folds, centres * 3).name_weight > 0
    assert solve_probe(THREE, features, classes, folds, centres.roll(1, 0) * 3).name_weight == 0


def test_a_rows_label_has_no_say_in_its_own_logits():
    _, features, classes = clusters(10, noise=3)
    folds, changed = np.arange(30) % 5, classes.clone()
    changed[folds == 0] = 2
    first, second = (solve_probe(THREE, features, labels, folds).out_of_fold for labels in (classes, changed))
    torch.testing.assert_close(first[folds == 0], second[folds == 0], atol=0.05, rtol=0)
    assert (first - second).abs().max() > 0.5


def test_the_contrastive_loss_is_lower_where_a_label_keeps_together():
    _, features, classes = clusters(4, noise=0.5)
    assert contrastive_loss(features, classes) < contrastive_loss(features, classes.sort().values) - 1
    assert contrastive_loss(features[:3], classes[:3]) == 0


@pytest.mark.parametrize("architecture", ["multi_head", "qa_head"])
def test_heads_answer_well_before_fine_tuning_has_moved_anything(sentence_encoder, tmp_path, architecture):
    scores = {}
    for recipe in ("auto", "plain"):
        settings = {"architecture": architecture, "recipe": recipe, "learning_rate": 1e-9, "max_steps": 4}
        tasks = [(task, Source(validation_fraction=0)) for task in tiny.sentence_tasks()]
        trainer = trainer_for(sentence_encoder, tmp_path / recipe, tasks, tiny.sentence_rows(600), **settings)
        trainer.train()
        scores[recipe] = trainer.evaluate(pd.DataFrame(tiny.sentence_rows(200, seed=1)))
    for key in ("topic_accuracy", "mood_accuracy", "tags_micro_f1", "match_pearson"):
        assert scores["auto"][f"eval_{key}"] > scores["plain"][f"eval_{key}"] + 0.1, key


def test_the_reading_is_the_encoders_own_and_stays_with_the_checkpoint(cli, data_folder, tmp_path):
    encoder = tiny.state_reading(tiny.save_encoder(tmp_path / "encoder"), prompt="about: ")
    common = ("--train_file", data_folder / "train.csv", "--label_column", "topic", "--max_steps", 2)
    runs = {
        "own": (encoder, [], ["mean", "about: "]),
        "continued": (tmp_path / "own", [], ["mean", "about: "]),
        "stock": (encoder, ["--do_train", "--text_columns", "text"], ["cls", ""]),
        "set": (encoder, ["--pooling", "CLS", "--text_prefix", "it is "], ["cls", "it is "]),
    }
    for name, (start, flags, expected) in runs.items():
        assert not cli("train", *common, "--model_name_or_path", start, "--output_dir", tmp_path / name, *flags).status
        config = json.loads((tmp_path / name / "config.json").read_text())
        assert [config["pooling"], config["text_prefix"]] == expected

    with_prefix, bare = Predictor.from_pretrained(tmp_path / "own"), Predictor.from_pretrained(tmp_path / "own")
    bare.model.config.text_prefix = ""
    assert with_prefix.predict(None, ["soup"]) == bare.predict(None, ["about: soup"])


def test_a_handful_of_validation_rows_does_not_choose_the_checkpoint(encoder_folder, tmp_path):
    """The validation labels are the wrong ones, so the score only falls."""
    for count, keeps_last in ((30, True), (300, False)):
        wrong = pd.DataFrame(tiny.sentence_rows(count, seed=1)).assign(mood=lambda rows: 1 - rows.mood)
        args = UnifyTrainingArguments(output_dir=str(tmp_path / str(count)), num_train_epochs=5, learning_rate=3e-3)
        task = Task("mood", text_columns=["text"], label_column="mood")
        trainer = UnifyTrainer(encoder_folder(), args, [task], pd.DataFrame(tiny.sentence_rows(96)), wrong)
        trainer.train()
        assert (trainer.kept_step == trainer.state.global_step) == keeps_last


def test_a_tie_goes_to_the_lower_loss(encoder_folder, tmp_path):
    args = UnifyTrainingArguments(output_dir=str(tmp_path), num_train_epochs=8, learning_rate=3e-3)
    rows = [pd.DataFrame(tiny.sentence_rows(300, seed)) for seed in (0, 1)]
    trainer = UnifyTrainer(encoder_folder(), args, [Task("mood", label_column="mood")], *rows)
    trainer.train()
    perfect = [entry for entry in trainer.state.log_history if entry.get("eval_accuracy") == 1]
    assert len(perfect) > 1
    assert trainer.kept_step == min(perfect, key=lambda entry: entry["eval_loss"])["step"] != perfect[0]["step"]


def test_a_rare_class_is_found_and_named(cli, sentence_encoder, tmp_path):
    for name, count, seed in (("train", 1500, 0), ("test", 1500, 1)):
        rows = tiny.sentence_rows(count, seed)
        for row in rows:
            row["label"] = "alarm" if {"soup", "bad", "near"} <= set(row["text"].split()) else "calm"
        tiny.write_csv(tmp_path / f"{name}.csv", rows, ["text", "label"])
    files = ("--train_file", tmp_path / "train.csv", "--test_file", tmp_path / "test.csv")
    flags = (
        "--model_name_or_path",
        sentence_encoder,
        "--learning_rate",
        3e-3,
        "--num_train_epochs",
        8,
        "--output_dir",
        tmp_path / "out",
    )
    out = cli("train", *files, *flags).out

    scores = json.loads((tmp_path / "out/predict_results.json").read_text())
    assert "f1 of 'alarm'" in out
    assert scores["predict_overall"] == scores["predict_f1"] > 0.5
    assert scores["predict_recall"] > 0.7 and scores["predict_roc_auc"] > 0.95


@pytest.mark.parametrize(
    ("labels", "counts", "positive"),
    [
        (["irony", "non_irony"], (9, 3), "irony"),
        (["not spam", "spam"], (3, 9), "spam"),
        (["fraud", "ok"], (3, 9), "fraud"),
        (["Negative", "Positive"], (3, 9), "Positive"),
    ],
)
def test_f1_is_about_the_class_that_users_look_for(encoder_folder, tmp_path, labels, counts, positive):
    rows = [
        {"text": f"soup {at} {label}", "label": label}
        for label, count in zip(labels, counts, strict=True)
        for at in range(count)
    ]
    trainer = trainer_for(encoder_folder(), tmp_path, None, rows, max_steps=1)
    trainer.train()
    predictor = Predictor(trainer.model)
    said = np.array([record["prediction"] == positive for record in predictor.predict(None, rows)])
    wanted = np.array([row["label"] == positive for row in rows])
    assert predictor.tasks["label"].positive_label == positive
    expected = 2 * (said & wanted).sum() / (said.sum() + wanted.sum())
    assert predictor.evaluate(None, pd.DataFrame(rows))["f1"] == pytest.approx(expected)


def test_one_outlier_leaves_a_regression_its_range(encoder_folder, tmp_path):
    rows = [
        {"text": row["text"], "price": 100.5 + 800 * row["mood"] + at} for at, row in enumerate(tiny.sentence_rows(200))
    ]
    rows[7]["price"] = 99_999_999
    trainer = trainer_for(encoder_folder(), tmp_path, None, rows, learning_rate=3e-3, num_train_epochs=10)
    trainer.train()
    new = pd.DataFrame({"text": ["the soup was good", "a bad goal"], "price": [1000, 200]})
    assert trainer.evaluate(new)["eval_mae"] < 150
    assert trainer.evaluate(new.assign(price=[5000, 200]))["eval_mae"] > 1900


def test_the_default_encoder_follows_the_language(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.save_encoder(tmp_path / ENGLISH_ENCODER)
    tiny.save_encoder(tmp_path / MULTILINGUAL_ENCODER, "roberta")
    thai = [{"text": f"{word} {at}", "label": word} for word in ("อาหาร", "กีฬา") for at in range(6)]
    tiny.write_csv(tmp_path / "thai.csv", thai)
    tiny.write_csv(
        tmp_path / "english.csv", [{"text": row["text"], "label": row["topic"]} for row in tiny.sentence_rows(12)]
    )

    def train(file, *flags):
        shutil.rmtree("out", ignore_errors=True)
        status, _, error = cli("train", "--train_file", file, "--output_dir", "out", "--max_steps", 1, *flags)
        return (
            error if status else json.loads((tmp_path / "out/config.json").read_text())["encoder_config"]["model_type"]
        )

    assert (train("english.csv"), train("thai.csv")) == ("bert", "roberta")
    refusal = train("thai.csv", "--model_name_or_path", ENGLISH_ENCODER)
    assert all(
        part in refusal for part in ("100% of their tokens are [UNK]", MULTILINGUAL_ENCODER, "--allow_unknown_tokens")
    )
    assert train("thai.csv", "--model_name_or_path", ENGLISH_ENCODER, "--allow_unknown_tokens") == "bert"


def test_the_callers_arguments_stay_as_they_were(encoder_folder, tmp_path):
    args = UnifyTrainingArguments(output_dir=str(tmp_path))
    before = args.to_dict()
    trainer = UnifyTrainer(
        encoder_folder(), args, [Task("mood", label_column="mood")], pd.DataFrame(tiny.sentence_rows(40))
    )
    assert args.to_dict() == before and trainer.args.num_train_epochs == 20


def test_folds_is_refused_where_it_would_do_nothing(encoder_folder, tmp_path):
    rows, args = pd.DataFrame(tiny.sentence_rows(40)), UnifyTrainingArguments(output_dir=str(tmp_path), folds=3)
    with pytest.raises(UsageError, match="Remove folds"):
        UnifyTrainer(encoder_folder(), args, [Task("mood", label_column="mood")], rows, rows)


@pytest.mark.parametrize(("words", "shift"), [(4, 0.0), (20, 0.6 * math.log(4))])
def test_a_new_tagger_favours_entities_where_they_are_rare(encoder_folder, tmp_path, words, shift):
    rows = pd.DataFrame([{"tokens": ["oslo"] + ["the"] * (words - 1), "tags": ["B-place"] + ["O"] * (words - 1)}] * 4)

    def biases(model, recipe):
        args = UnifyTrainingArguments(str(tmp_path), recipe=recipe, learning_rate=0, max_steps=1, save_strategy="no")
        trainer = UnifyTrainer(model, args, [(Task("places"), Source(rows, validation_fraction=0))])
        trainer.train()
        return trainer.model, trainer.model.heads["task_places"].output.bias.detach().clone()

    (_, plain), (model, favoured) = biases(encoder_folder(), "plain"), biases(encoder_folder(), "auto")
    assert (favoured - plain).tolist() == pytest.approx([0, shift, shift], abs=1e-6)
    assert torch.equal(biases(model, "auto")[1], favoured)


@pytest.mark.parametrize(
    ("counts", "ends"),
    [({"0": 30, "1": 30, "1e5": 1}, [0, 1]), ({"0": 30, "1": 30, "50": 30}, [0, 50]), ({"0": 60, "9": 1}, [0, 9])],
)
def test_an_outlier_among_few_different_scores_is_one_that_few_rows_have(counts, ends):
    assert sentence_kind_of(Task("score", "regression")).settle(counts).range == ends
