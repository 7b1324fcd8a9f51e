"""Training from Python."""

import shutil
from collections import Counter

import pandas as pd
import pytest
import torch
from datasets import Dataset, DatasetDict
from transformers import AutoModel, TrainerCallback

from hf_unify import MultiHeadModel, Predictor, Source, Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from tests import tiny


@pytest.fixture
def make_trainer(encoder_folder, tmp_path):
    def make(tasks, rows=None, model=None, out="out", callbacks=None, **options):
        defaults = {
            "num_train_epochs": 1,
            "learning_rate": 3e-3,
            "bf16": False,
            "disable_tqdm": True,
            "head_dropout": 0.0,
        }
        defaults |= {"per_device_train_batch_size": 8, "model_name_or_path": encoder_folder()}
        args = UnifyTrainingArguments(str(tmp_path / out), **defaults | options)
        train, validation = rows or (tiny.sentence_rows(45), tiny.sentence_rows(18, seed=1))
        data = Dataset.from_list(train), pd.DataFrame(validation) if validation else None
        return UnifyTrainer(model, args, tasks, *data, callbacks=callbacks)

    return make


@pytest.fixture
def encoder_calls(monkeypatch):
    # The check on two probe texts, when an encoder loads, does not count.
    monkeypatch.setattr("hf_unify.modeling.base_model.require_reading", lambda *_: None)
    from transformers import BertModel

    calls, forward = [], BertModel.forward
    monkeypatch.setattr(BertModel, "forward", lambda *args, **kwargs: calls.append(1) or forward(*args, **kwargs))
    return calls


def weights(trainer):
    return {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}


@pytest.mark.parametrize(
    "options", [{}, {"architecture": "qa_head"}, {"architecture": "qa_head", "question_layout": "separate"}]
)
def test_every_weight_moves_and_losses_are_logged_by_task(make_trainer, options):
    trainer = make_trainer(tiny.sentence_tasks(), logging_steps=8, weight_decay=0, bf16=None, **options)
    before = weights(trainer)
    trainer.train()
    parameters = dict(trainer.unify_model.named_parameters())
    unmoved = [name for name, now in weights(trainer).items() if name in parameters and torch.equal(now, before[name])]
    # A softmax ignores what the key bias adds to every score.
    assert [name for name in unmoved if "key.bias" not in name] == []
    assert {"loss", "topic_loss", "mood_loss", "tags_loss", "match_loss"} <= trainer.state.log_history[0].keys()
    assert trainer.evaluate()["eval_overall"] == pytest.approx(trainer.final_metrics["eval_overall"])


def test_accumulated_batches_make_the_same_update_as_one(make_trainer):
    runs = [
        make_trainer(
            tiny.sentence_tasks()[:1],
            out=str(size),
            per_device_train_batch_size=size,
            gradient_accumulation_steps=8 // size,
            optim="sgd",
            learning_rate=0.1,
            max_grad_norm=0,
        )
        for size in (8, 2)
    ]
    for trainer in runs:
        trainer.train()
    torch.testing.assert_close(*map(weights, runs), atol=1e-5, rtol=0)


@pytest.mark.parametrize("weight", [0, 1, 3])
def test_a_tasks_weight_scales_its_step_even_when_that_is_clipped(make_trainer, weight):
    task = Task("mood", label_column="mood", text_columns="text", weight=weight)
    options = {"optim": "sgd", "learning_rate": 1, "warmup_steps": 0, "weight_decay": 0, "recipe": "plain"}
    trainer = make_trainer([task], max_steps=1, max_grad_norm=0.01, **options)
    before = weights(trainer)
    trainer.train()
    step = torch.cat([(now - before[name]).flatten() for name, now in weights(trainer).items()])
    assert step.norm().item() == pytest.approx(0.01 * weight, rel=1e-2)


def test_a_model_that_is_passed_in_is_the_one_trained(make_trainer, encoder_folder):
    model = MultiHeadModel.from_encoder(encoder_folder(), tiny.sentence_tasks(), head_dropout=0.0)
    trainer = make_trainer(None, model=model)
    trainer.train()
    rows = tiny.sentence_rows(3, seed=5)
    assert trainer.model is model
    assert trainer.predict({"topic": Dataset.from_list(rows)})["topic"] == Predictor(model).predict("topic", rows)


def test_early_stopping_follows_the_chosen_metric(make_trainer):
    trainer = make_trainer(
        tiny.sentence_tasks()[:2],
        learning_rate=0,
        num_train_epochs=9,
        early_stopping_patience=2,
        metric_for_best_model="mood_loss",
    )
    trainer.train()
    assert (trainer.state.epoch, trainer.state.best_global_step) == (3, 6)


def test_a_head_that_no_step_reached_is_not_scored(make_trainer):
    trainer = make_trainer(tiny.sentence_tasks(), max_steps=3, one_task_per_batch=True)
    trainer.train()
    assert sum(f"eval_{task.name}_loss" in trainer.final_metrics for task in tiny.sentence_tasks()) == 3


def test_the_separate_layout_learns_to_match_labels_to_texts(make_trainer, encoder_folder):
    rows = [{"text": topic, "topic": topic} for topic in tiny.TOPICS] * 8
    trainer = make_trainer(
        [Task("topic", question="{label}")],
        (rows, rows),
        architecture="qa_head",
        question_layout="separate",
        num_train_epochs=60,
        eval_strategy="no",
        save_strategy="no",
    )
    trainer.train()
    assert trainer.final_metrics["eval_accuracy"] == 1


def test_phrasings_and_negatives_are_sampled(make_trainer):
    words = [word for words in tiny.TOPICS.values() for word in words]
    rows = [{"text": f"the {word}", "label": word} for word in words] * 8
    trainer = make_trainer(
        [Task("word", question=["Is it {label}?", "What about the {label}?"])],
        (rows, rows),
        architecture="qa_head",
        max_questions=5,
        per_device_train_batch_size=2,
        num_train_epochs=3,
    )
    calls = []
    trainer.model.register_forward_pre_hook(lambda _, __, inputs: calls.append(inputs), with_kwargs=True)
    trainer.train()
    assert {len(call["asked"]) for call in calls} == {5}
    assert min(Counter(call["phrasing"] for call in calls)[phrasing] for phrasing in (0, 1)) > 30
    assert trainer.final_metrics["eval_accuracy"] == 1


SPANS = (tiny.span_rows(40), tiny.span_rows(12, seed=1))
FROZEN_CASES = {
    "span": ([Task("where", "span", span_head="cnn")], SPANS, {}),
    "multi_head": (tiny.sentence_tasks(), None, {}),
    "shared": (tiny.sentence_tasks(), None, {"architecture": "qa_head"}),
    "separate": (tiny.sentence_tasks(), None, {"architecture": "qa_head", "question_layout": "separate"}),
}


@pytest.mark.parametrize("case", FROZEN_CASES)
def test_cached_features_train_as_the_frozen_encoder_does(make_trainer, encoder_folder, encoder_calls, case):
    tasks, rows, options = FROZEN_CASES[case]
    options = options | {
        "freeze_encoder": True,
        "num_train_epochs": 2,
        "model_name_or_path": encoder_folder(dropout=0.3),
    }
    options |= {"optim": "sgd", "learning_rate": 0.05, "recipe": "plain"}
    calls_by_epoch = []

    class CountCalls(TrainerCallback):
        def on_evaluate(self, *args, **kwargs):
            calls_by_epoch.append(len(encoder_calls))

    cached = make_trainer(tasks, rows, callbacks=[CountCalls()], **options)
    before = weights(cached)
    cached.train()
    assert calls_by_epoch[0] == calls_by_epoch[1]
    assert all(torch.equal(now, before[name]) for name, now in weights(cached).items() if name.startswith("encoder."))
    live = make_trainer(tasks, rows, out="live", cache_features=False, **options)
    live.train()
    torch.testing.assert_close(weights(cached), weights(live), atol=1e-4, rtol=0)


def test_features_serve_other_heads_and_are_never_stale(make_trainer, encoder_calls, tmp_path):
    folder = tiny.save_encoder(tmp_path / "encoder")

    def encodes(rows=SPANS, **options):
        encoder_calls.clear()
        task = (Task("where", "span", **options), Source(cache_dir=str(tmp_path / "cache")))
        make_trainer([task], rows, freeze_encoder=True, model_name_or_path=folder, overwrite_output_dir=True).train()
        return bool(encoder_calls)

    assert encodes()
    assert not encodes(span_head="lstm")
    assert encodes(max_seq_length=20)
    assert encodes(rows=(SPANS[0][1:], SPANS[1]))
    tokenizer = tiny.wordpiece()
    tokenizer.backend_tokenizer.normalizer.lowercase = False
    tokenizer.save_pretrained(folder)
    assert encodes()
    tiny.save_encoder(folder, initializer_range=0.2)
    assert encodes()


@pytest.mark.parametrize("labelled", [True, False])
def test_a_test_files_features_are_kept_if_it_can_be_scored(make_trainer, encoder_calls, labelled):
    rows = pd.DataFrame(tiny.span_rows(9, seed=2)).drop(columns=[] if labelled else ["answers"])
    trainer = make_trainer([(Task("where", "span"), Source(test_file=rows))], SPANS, freeze_encoder=True)
    trainer.train()
    encoder_calls.clear()
    answers = [record["prediction"] for record in trainer.predict()["where"]]
    assert bool(encoder_calls) != labelled
    assert answers == [record["prediction"] for record in Predictor(trainer.model).predict("where", rows)]


def test_features_that_would_not_fit_are_refused_up_front(make_trainer, encoder_calls, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(UsageError, match="cache_features: false"):
        make_trainer([(Task("where", "span"), Source(cache_dir=str(tmp_path)))], SPANS, freeze_encoder=True)
    assert not encoder_calls


def test_the_tuned_threshold_is_saved_and_one_that_was_set_stands(make_trainer):
    trainer = make_trainer([Task("where", "span")], SPANS, num_train_epochs=4)
    trainer.train()
    trainer.save_model()
    scores, predictor = trainer.final_metrics, Predictor.from_pretrained(trainer.args.output_dir)
    assert predictor.tasks["where"].fitted == ["threshold"]
    assert predictor.evaluate("where", Dataset.from_list(SPANS[1]))["f1"] == scores["eval_best_f1"]
    assert {"eval_crossfit_f1", "eval_HasAns_f1", "eval_tuned_NoAns_f1"} <= scores.keys()

    fixed = make_trainer([Task("where", "span", threshold=-50)], SPANS, out="fixed")
    fixed.train()
    assert {record["prediction"] for record in Predictor(fixed.model).predict("where", SPANS[1])} == {""}


def test_a_model_that_saw_only_answerable_questions_always_answers(make_trainer):
    answerable = [row for row in SPANS[0] if row["answers"]["text"]]
    trainer = make_trainer([Task("where", "span")], (answerable, SPANS[1]))
    trainer.train()
    assert trainer.model.tasks["where"].threshold is None
    assert all(record["prediction"] for record in Predictor(trainer.model).predict("where", SPANS[1]))
    assert "make_unanswerable" in " ".join(trainer.prepared.report["where"]["warnings"])


def test_an_encoder_that_one_run_froze_is_trained_by_the_next(make_trainer):
    first = make_trainer(tiny.sentence_tasks()[:1], freeze_encoder=True)
    first.train()
    second, before = make_trainer(None, model=first.model, out="second"), weights(first)
    second.train()
    assert not torch.equal(*(found["encoder.embeddings.LayerNorm.weight"] for found in (before, weights(second))))


def test_a_bare_encoder_gets_its_own_tokenizer(make_trainer, encoder_folder):
    encoder = AutoModel.from_pretrained(encoder_folder("roberta"))
    trainer = make_trainer(None, model=MultiHeadModel.from_encoder(encoder, tiny.sentence_tasks()))
    assert trainer.model.tokenizer.cls_token == "<s>"


def test_a_checkpoints_folder_brings_its_tasks_and_is_not_saved_over(trained, tmp_path):
    folder = shutil.copytree(trained("span"), tmp_path / "model")
    trainer = UnifyTrainer(folder, UnifyTrainingArguments(str(folder)), train_dataset=Dataset.from_list(SPANS[0]))
    assert list(trainer.model.tasks) == ["where"]
    with pytest.raises(UsageError, match="already holds a model"):
        trainer.save_model()


def test_what_would_be_misread_or_ignored_is_refused(encoder_folder, tmp_path):
    rows = Dataset.from_list(tiny.sentence_rows(30))
    unsettled = MultiHeadModel.from_encoder(encoder_folder(), [Task("topic", "classification", "text", "topic")])
    cases = {
        "splits of one data set": {"train_dataset": DatasetDict(train=rows, test=rows)},
        "no data_collator": {"data_collator": dict},
        "from_encoder": {"model": unsettled.encoder},
        "your optimizer": {"model": unsettled, "optimizers": (torch.optim.SGD(unsettled.parameters()), None)},
    }
    for part, options in cases.items():
        with pytest.raises(UsageError, match=part):
            UnifyTrainer(
                **{"model": encoder_folder(), "args": UnifyTrainingArguments(str(tmp_path)), "train_dataset": rows}
                | options
            )


def test_a_score_is_learnt_on_an_encoder_whose_features_all_point_one_way(make_trainer, encoder_folder, tmp_path):
    folder = shutil.copytree(encoder_folder(), tmp_path / "encoder")
    encoder = AutoModel.from_pretrained(folder)
    torch.nn.init.constant_(encoder.encoder.layer[-1].output.LayerNorm.bias, 5)
    encoder.save_pretrained(folder)
    options = {"architecture": "qa_head", "model_name_or_path": str(folder), "learning_rate": 1e-3}
    trainer = make_trainer(tiny.sentence_tasks()[-1:], num_train_epochs=20, **options)
    trainer.train()
    assert trainer.final_metrics["eval_loss"] < 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("epoch", None, 500)),
        ({"save_steps": 500}, ("steps", 500, 500)),
        ({"save_strategy": "steps"}, ("steps", 500, 500)),
        ({"eval_steps": 100}, ("steps", 100, 100)),
        ({"eval_steps": 100, "save_steps": 500}, ("steps", 100, 500)),
    ],
)
def test_saving_follows_evaluation_unless_it_is_set(tmp_path, given, expected):
    args = UnifyTrainingArguments(str(tmp_path), **given)
    assert (args.save_strategy, args.eval_steps, args.save_steps) == expected
