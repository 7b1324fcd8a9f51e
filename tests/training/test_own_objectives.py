"""Row weights, label smoothing, a user's own metrics and losses, and the search for hyperparameters."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

from hf_unify import MultiHeadModel, Predictor, Source, Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from hf_unify.metrics.squad import score_answers
from hf_unify.modeling.encoder.packing import MASKED
from hf_unify.modeling.kinds.table import KINDS, kind_of
from hf_unify.training.recipe.contrastive import contrastive_loss
from tests import tiny
from tests.kinds.samples import SAMPLES

ROWS = pd.DataFrame(tiny.sentence_rows(48))


@pytest.fixture
def make(sentence_encoder, tmp_path):
    def make(tasks, rows=ROWS, validation=None, model=None, functions=None, **options):
        defaults = {"max_steps": 2, "warmup_steps": 0, "learning_rate": 1e-3, "bf16": False, "save_strategy": "no"}
        args = UnifyTrainingArguments(str(tmp_path / "out"), **defaults | options)
        tasks = [(task, Source(validation_fraction=0)) if validation is False else task for task in tasks]
        validation = None if validation is False else validation
        return UnifyTrainer(model or sentence_encoder, args, tasks, rows, validation, **functions or {})

    return make


def task_of(kind, **keys):
    return Task(**SAMPLES[kind][1] | {"name": "task", "kind": kind, "question": None} | keys)


def trained_weights(trainer):
    trainer.train()
    return torch.cat([weight.detach().flatten() for weight in trainer.model.parameters()])


def gradient(trainer, **changes):
    """Of the first batch, with the recipe's added losses."""
    trainer.model.zero_grad()
    torch.manual_seed(0)
    batch = next(iter(trainer.get_train_dataloader()))
    trainer.compute_loss(trainer.model, batch | {key: change(batch) for key, change in changes.items()}).backward()
    return torch.cat([weight.grad.flatten() for weight in trainer.model.parameters() if weight.grad is not None])


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_weight_0_is_as_if_absent_and_the_unit_does_not_matter(make, kind):
    rows = pd.DataFrame(SAMPLES[kind][0](24)).assign(w=[1.0, 3.0, 0.0, 0.5] * 6)
    task = task_of(kind, weight_column="w")
    weighted = trained_weights(make([task], rows))
    assert torch.equal(weighted, trained_weights(make([task], rows[rows.w > 0].assign(w=lambda own: own.w * 1024))))
    assert not torch.equal(weighted, trained_weights(make([task], rows[rows.w > 0].assign(w=1))))


@pytest.mark.parametrize("architecture", [{}, {"architecture": "qa_head", "question_layout": "separate"}])
@pytest.mark.parametrize("kind", KINDS)
def test_a_rows_weight_scales_its_gradient(make, kind, architecture):
    rows = pd.DataFrame(SAMPLES[kind][0](6)).assign(w=2)
    options = {"recipe": "plain"} | (architecture if KINDS[kind].reads_tokens else architecture | {"head_dropout": 0})
    trainer = make([task_of(kind, weight_column="w")], rows, False, **options)
    plain = gradient(trainer, row_weights=lambda _: None)
    assert torch.allclose(gradient(trainer), plain, atol=1e-5)
    first, rest = (
        gradient(trainer, row_weights=lambda _, w=w: torch.tensor(w)) for w in ([3.0] + [0] * 5, [0.0] + [1] * 5)
    )
    assert first.abs().max() > 0 and torch.allclose(first / 3 + rest, plain, atol=1e-5)


@pytest.mark.parametrize("column", ["topic", "mood", "match"])
def test_weights_settle_a_conflict_already_in_the_probe(make, column):
    """Each text stands twice with different labels, and no step moves a weight."""
    other = ROWS.assign(topic=np.roll(ROWS.topic, 1), mood=1 - ROWS.mood, match=4 - 4.0 * ROWS.mood)
    right = ROWS.assign(match=4.0 * ROWS.mood)
    task, answers = Task("task", "regression" if column == "match" else None, ["text"], column, weight_column="w"), []
    for weights in ((1, 1e-3), (1e-3, 1)):
        rows = pd.concat([right.assign(w=weights[0]), other.assign(w=weights[1])])
        trainer = make([task], rows, False, learning_rate=0.0)
        trainer.train()
        answers.append(pd.Series([record["prediction"] for record in trainer.predict(ROWS)["task"]]))
    for said, wanted, unwanted in zip(answers, (right, other), (other, right), strict=True):
        if column == "match":
            assert said.corr(wanted.match) > 0.5
        else:
            assert (said == wanted[column].astype(str)).mean() > 0.2 + (said == unwanted[column].astype(str)).mean()


def test_a_row_of_next_to_no_weight_leaves_the_contrastive_loss():
    features, classes = torch.randn(7, 8), torch.tensor([0, 0, 1, 1, 0, 2, 2])
    weighted = contrastive_loss(features, classes, torch.tensor([1.0] * 6 + [1e-9]))
    assert torch.allclose(7 * weighted, 6 * contrastive_loss(features[:6], classes[:6]), rtol=1e-4)


def test_weights_reach_windows_passages_made_questions_and_frozen_features(make):
    long = ROWS.assign(text=ROWS.topic + " " + ROWS.text * 4, w=ROWS.index % 3 + 1)
    task = Task("topic", None, ["text"], "topic", max_seq_length=16, weight_column="w")
    trainer = make([task], long, False)
    rows = trainer.recipe.rows["topic"].to_pandas()
    assert len(rows) > len(long) and rows.groupby("target").weight.unique().map(list).tolist() == [[0.5], [1], [1.5]]
    trainer.train()
    frozen = make([task], long, False, freeze_encoder=True)
    assert sorted({*next(iter(frozen.get_train_dataloader()))["row_weights"].tolist()}) == [0.5, 1, 1.5]
    spans = pd.DataFrame(tiny.span_rows(12)).assign(w=[1, 3] * 6)
    source = Source(validation_fraction=0, make_unanswerable=0.5)
    data = make([(Task("where", "span", max_seq_length=20, weight_column="w"), source)], spans).prepared.data["where"]
    examples, windows = data.splits["train"].to_pandas(), data.tokens["train"].to_pandas()
    assert len(windows) > len(examples) > 12
    assert windows.weight.tolist() == [0.5 + int(examples.id[at].split("-")[1]) % 2 for at in windows.example]


def test_tasks_with_other_weights_share_their_files_split(make):
    rows = ROWS.assign(a=ROWS.index % 4, b=ROWS.index % 5)
    source = Source(validation_fraction=0.3)
    tasks = [(Task(name, None, ["text"], name, weight_column=w), source) for name, w in (("topic", "a"), ("mood", "b"))]
    data = make(tasks, rows).prepared.data
    trained, held = (
        {id_ for one in data.values() for id_ in one.splits[split]["id"]} for split in ("train", "validation")
    )
    assert held and not trained & held and trained | held == {*rows.id[rows.a + rows.b > 0]}


def test_weights_from_the_command_line_stay_out_of_the_checkpoint(cli, encoder_folder, tmp_path):
    rows = [{"text": row["text"], "y": row["topic"], "w": 1 + row["mood"]} for row in tiny.sentence_rows(12)]
    rows += [{"text": "soup", "y": "typo", "w": 0}, {"text": "goal", "y": "", "w": ""}]
    flags = ("--weight_column", "w", "--model_name_or_path", encoder_folder(), "--max_steps", 1)
    result = cli(
        "train", "--train_file", tiny.write_csv(tmp_path / "a.csv", rows), *flags, "--output_dir", tmp_path / "o"
    )
    [task] = json.loads((tmp_path / "o/config.json").read_text())["tasks"]
    assert result.status == 0 and "weight_column" not in task and task["labels"] == list(tiny.TOPICS)
    assert (
        "weight 0, left out of training and scoring: 1 (the first is line 14)"
        in (tmp_path / "o/data_report.json").read_text()
    )


@pytest.mark.parametrize("cell", ["-1", "heavy", "inf", "nan", ""])
def test_a_bad_weight_is_refused_with_its_line(cli, encoder_folder, tmp_path, cell):
    rows = [{"text": "soup", "label": at % 2, "w": cell if at == 3 else at} for at in range(6)]
    flags = ("--weight_column", "w", "--model_name_or_path", encoder_folder())
    status, _, error = cli("check", "--train_file", tiny.write_csv(tmp_path / "a.csv", rows), *flags)
    assert status == 2 and "line 5" in error and "weight" in error


def test_smoothing_is_torchs_and_spares_masked_logits():
    def smoothed(kind, logits, targets):
        own = kind_of(Task("task", kind, labels=list("abcd")))
        return (
            own.row_losses(logits, targets, False).lerp(own.uniform_losses(logits, targets, False), 0.2).mean().item()
        )

    def torchs(logits, targets):
        return pytest.approx(F.cross_entropy(logits, targets, label_smoothing=0.2).item(), rel=1e-5)

    logits, targets = torch.randn(5, 3), torch.tensor([0, 1, 2, 1, 0])
    padded = F.pad(logits, (0, 1), value=MASKED)
    assert smoothed("classification", padded, targets) == torchs(logits, targets)
    assert smoothed("multiple_choice", padded, targets) == torchs(logits, targets)
    assert smoothed("span", padded[..., None].expand(-1, -1, 2), targets[:, None].expand(-1, 2)) == torchs(
        logits, targets
    )
    tags = torch.tensor([0, -100, 2, 1, -100])
    assert smoothed("tagging", logits[None], tags[None]) == torchs(logits, tags)
    assert smoothed("binary", logits[:, :1], targets % 2) == torchs(F.pad(logits[:, :1], (1, 0)), targets % 2)
    marks = F.one_hot(targets).float()
    assert smoothed("multi_label", logits, marks) == pytest.approx(
        F.binary_cross_entropy_with_logits(logits, 0.8 * marks + 0.1).item(), rel=1e-5
    )


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "regression"])
def test_smoothing_reaches_training(make, kind):
    rows = pd.DataFrame(SAMPLES[kind][0](6))
    plain, smoothed = (gradient(make([task_of(kind)], rows, False, label_smoothing_factor=share)) for share in (0, 0.2))
    assert 0 < (plain - smoothed).norm() < 10 * plain.norm()


@pytest.mark.parametrize("kind", ["classification", "binary", "regression"])
def test_a_loss_written_for_trainer_gives_the_built_in_run(make, kind):
    def loss(outputs, labels, num_items_in_batch=None):
        if kind == "regression":
            return F.l1_loss(outputs.logits[:, 0], labels, reduction="sum") / num_items_in_batch
        return F.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch

    options = {
        "gradient_accumulation_steps": 2,
        "per_device_train_batch_size": 10,
        "optim": "sgd",
        "learning_rate": 0.1,
    }
    options |= {"max_grad_norm": 0, "recipe": "plain"}
    plain, own, doubled = (
        trained_weights(make([task_of(kind)], ROWS, False, functions={"compute_loss_func": function}, **options))
        for function in (None, loss, {"task": lambda outputs, labels: 2 * loss(outputs, labels, len(labels))})
    )
    assert torch.allclose(own, plain, atol=1e-5) and not torch.allclose(doubled, plain, atol=1e-3)


def test_an_own_loss_takes_row_weights_and_trains_the_folds_too(make):
    rows, task, batches = ROWS.assign(w=ROWS.index + 1), task_of("classification", weight_column="w"), []

    def loss(outputs, labels):
        batches.append(len(labels))
        return F.cross_entropy(outputs.logits, labels, reduction="none")

    trainer = make([task], rows, functions={"compute_loss_func": loss}, folds=2)
    assert torch.allclose(gradient(trainer), gradient(make([task], rows, folds=2)), atol=1e-6)
    trainer.train()
    assert len(batches) == 1 + 3 * 2
    with pytest.raises(UsageError, match='reduction="none"'):
        gradient(make([task], rows, functions={"compute_loss_func": lambda *both: loss(*both).mean()}))


@pytest.mark.parametrize("kind", KINDS)
def test_an_own_metric_sees_what_the_built_in_one_sees(make, kind):
    def metric(prediction):
        said, true = prediction
        assert len(prediction.records) == len(said) == len(true) == 12 and prediction.task.kind == kind
        if kind == "span":
            return {"same": score_answers(said, [[one["text"] for one in gold] for gold in true])["exact"]}
        if kind == "tagging":
            found = [
                {key: one[key] for key in ("start", "end", "label")} in gold
                for row, gold in zip(said, true, strict=True)
                for one in row
            ]
            return {"same": np.mean(found)}
        if kind == "regression":
            return {"same": np.abs(said[:, 0] - true).mean()}
        return {"same": (((said > 0) == true).all(1) if kind == "multi_label" else said.argmax(-1) == true).mean()}

    rows = pd.DataFrame(SAMPLES[kind][0](12))
    trainer = make([task_of(kind)], rows, False, functions={"compute_metrics": metric})
    trainer.train()
    metrics = trainer.evaluate(rows)
    name = {"span": "exact", "tagging": "precision", "regression": "mae"}.get(kind, "accuracy")
    assert metrics["eval_same"] == metrics["eval_task_same"] == pytest.approx(metrics[f"eval_{name}"])


def test_an_own_metric_chooses_the_checkpoint_and_is_not_saved(make, tmp_path):
    costs = iter([3, 1, 2])
    functions = {"compute_metrics": {"mood": lambda _: {"cost": next(costs, 1), "accuracy": -1}}}
    options = {"max_steps": 3, "eval_steps": 1, "save_strategy": "steps", "save_steps": 1, "greater_is_better": False}
    validation = pd.DataFrame(tiny.sentence_rows(12, 1))
    trainer = make(
        tiny.sentence_tasks()[:2], ROWS, validation, None, functions, metric_for_best_model="mood_cost", **options
    )
    trainer.train()
    metrics = trainer.final_metrics
    assert (trainer.kept_step, metrics["eval_mood_cost"], metrics["eval_mood_accuracy"]) == (2, 1, -1)
    assert not {"eval_topic_cost", "eval_mood_accuracy_low"} & metrics.keys() and metrics["eval_overall"] > 0
    trainer.save_model(tmp_path / "saved")
    assert Predictor.from_pretrained(tmp_path / "saved").predict("mood", ["good"])[0]["prediction"] in "01"
    assert not list((tmp_path / "saved").glob("*.bin"))


def test_mistakes_are_refused(make):
    topic, match = task_of("classification"), task_of("regression")
    weighted = {"tasks": [task_of("classification", weight_column="w")]}
    scored = {"validation": pd.DataFrame(tiny.sentence_rows(6, 1)), "metric_for_best_model": "costs"}
    for message, options in {
        "no column 'w'": weighted,
        "has a weight above 0": weighted | {"rows": ROWS.assign(w=0)},
        "is a text or the label": {
            "tasks": [task_of("binary", weight_column="mood")],
            "rows": ROWS.assign(mood=1 + ROWS.mood),
        },
        "no effect on a regression": {"tasks": [match], "label_smoothing_factor": 0.1},
        "below 1": {"label_smoothing_factor": 1},
        "task 'other'": {"functions": {"compute_loss_func": {"other": print}}},
        "must be a function": {"functions": {"compute_metrics": "f1"}},
        "computed from outputs.logits": {"functions": {"compute_loss_func": lambda *_: torch.ones(())}},
        "numbers by name": {"functions": {"compute_metrics": lambda _: 0.5}},
        "Did you mean 'cost'": scored | {"functions": {"compute_metrics": lambda _: {"cost": 1}}},
    }.items():
        with pytest.raises(UsageError, match=message):
            make(**{"tasks": [topic]} | options).train()


@pytest.mark.parametrize("validation", [None, pd.DataFrame(tiny.sentence_rows(24, 1))], ids=["folds", "validation"])
def test_a_search_finds_what_a_run_then_repeats(make, encoder_folder, tmp_path, validation):
    optuna = pytest.importorskip("optuna")
    tasks, rates = tiny.sentence_tasks()[:1], [1e30, 1e-9, 3e-3]
    model = MultiHeadModel.from_encoder(encoder_folder(), tasks)
    options = {"model": model, "max_steps": 20, "recipe": "auto", "per_device_train_batch_size": 16, "pooling": "cls"}
    trainer = make(tasks, ROWS, validation, **options)
    before = [weight.clone() for weight in model.parameters()]
    best = trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_categorical("learning_rate", rates)},
        n_trials=3,
        direction="minimize",
        sampler=optuna.samplers.GridSampler({"learning_rate": rates}),
    )
    assert best.hyperparameters == {"learning_rate": 3e-3}
    assert sorted(trial.state.name for trial in best.run_summary.trials) == ["COMPLETE", "COMPLETE", "FAIL"]
    assert all(map(torch.equal, before, model.parameters(), strict=True))
    assert not list((tmp_path / "out").glob("*"))
    again = make(tasks, ROWS, validation, **options | best.hyperparameters)
    again.train()
    assert again.final_metrics["eval_loss"] == pytest.approx(best.objective, rel=1e-4)
    with pytest.raises(UsageError, match="Search first"):
        again.hyperparameter_search()


def test_a_search_by_default_with_pruning_and_with_two_objectives(make):
    optuna = pytest.importorskip("optuna")
    validation = pd.DataFrame(tiny.sentence_rows(12, 1))
    trainer = make(tiny.sentence_tasks()[:1], ROWS, validation, max_steps=-1, num_train_epochs=1)
    best = trainer.hyperparameter_search(n_trials=2)
    assert best.objective == max(trial.value for trial in best.run_summary.trials) <= 1
    assert best.hyperparameters.keys() == {"learning_rate", "num_train_epochs", "per_device_train_batch_size"}
    both = trainer.hyperparameter_search(
        None, lambda m: (m["eval_loss"], m["eval_accuracy"]), 1, ["minimize", "maximize"]
    )
    assert len(both[0].objective) == 2
    with pytest.raises(UsageError, match="No trial finished"):
        trainer.hyperparameter_search(n_trials=1, pruner=optuna.pruners.ThresholdPruner(lower=2))
    with pytest.raises(UsageError, match="learning_rate"):
        trainer.hyperparameter_search(lambda _: {"learning_rat": 1})
    trainer.train()


def test_a_trial_may_freeze_the_encoder(make):
    trainer = make([task_of("classification")], ROWS[:24], ROWS[24:])
    best = trainer.hyperparameter_search(
        lambda trial: {"freeze_encoder": trial.suggest_categorical("freeze_encoder", [True])}, n_trials=1
    )
    assert best.hyperparameters == {"freeze_encoder": True}
