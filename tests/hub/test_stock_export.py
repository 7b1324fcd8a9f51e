from dataclasses import replace

import pytest
import torch
from transformers import (
    AutoModelForMultipleChoice,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    pipeline,
)

from hf_unify import MultiHeadModel, Predictor, Task, UsageError
from hf_unify.export.stock import export
from hf_unify.modeling.models import load_model
from tests import tiny
from tests.hub.answers import close_to

TEXTS = ["the soup was good", "we saw a very bad match today near the hotel"]
TANH_FAMILIES = ("bert", "roberta", "xlm-roberta", "albert", "mpnet", "deberta-v2")
TASKS = [
    Task("topic", "classification", labels=["food", "sport", "travel"], temperature=0.7),
    # More than half as many as the encoder is wide.
    Task("many", "classification", labels=[f"l{number}" for number in range(20)]),
    Task("mood", "binary", labels=["bad", "good"], temperature=1.6, logit_shift=-0.4),
    Task("tags", "multi_label", labels=["a", "b"], temperature=0.5, logit_shift=0.3),
    Task("free", "regression", range=[2, 7], bounded=False),
    Task("match", "regression", range=[1, 5]),
    Task("where", "span"),
]


def random_model(folder, tasks=TASKS, **options):
    model = MultiHeadModel.from_encoder(folder, tasks, precision="fp32", **options).eval()
    return with_random_heads(model)


def with_random_heads(model):
    torch.manual_seed(1)
    for parameter in model.heads.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    model.config.untrained_heads = []
    return model


def assert_same_scores(model, name, folder):
    classify = pipeline("text-classification", model=folder, top_k=None, device="cpu")
    found = [{entry["label"]: entry["score"] for entry in entries} for entries in classify(TEXTS)]
    records = Predictor(model, "fp32").predict(name, TEXTS)
    assert type(classify.model).__name__.endswith("ForSequenceClassification")
    assert found == close_to([record.get("scores", {name: record["prediction"]}) for record in records], 1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "distilbert", "electra"])
def test_a_model_that_reads_the_mean_exports_too(encoder_folder, tmp_path, family):
    model = random_model(encoder_folder(family), pooling="mean")
    for task in TASKS[: -1 if family in TANH_FAMILIES else -2]:
        export(model, tmp_path / task.name, task.name)
        assert_same_scores(model, task.name, tmp_path / task.name)


@pytest.mark.parametrize(
    ("family", "pooling"),
    [*((family, "cls") for family in (*TANH_FAMILIES, "distilbert", "electra")), ("bert", "mean")],
)
def test_the_stock_multiple_choice_class_gives_our_scores(encoder_folder, tmp_path, family, pooling):
    model = random_model(encoder_folder(family), [Task("quiz", "multiple_choice")], pooling=pooling)
    export(model, tmp_path, "quiz")
    choices = ["bread", "a good match", "the hotel"]
    inputs = AutoTokenizer.from_pretrained(tmp_path)([TEXTS[0]] * 3, choices, padding=True, return_tensors="pt")
    found = AutoModelForMultipleChoice.from_pretrained(tmp_path)(**{key: part[None] for key, part in inputs.items()})
    [record] = Predictor(model, "fp32").predict("quiz", [{"text": TEXTS[0], "choices": choices}])
    assert found.logits[0].softmax(0).tolist() == close_to(record["scores"], 1e-4)


def test_an_encoder_that_cannot_average_is_refused_with_the_cure(encoder_folder, tmp_path):
    with pytest.raises(UsageError, match="pooling: cls"):
        export(random_model(encoder_folder("mpnet"), pooling="mean"), tmp_path, "topic")


@pytest.mark.parametrize("family", [*TANH_FAMILIES, "distilbert", "electra"])
def test_stock_classes_give_our_scores(encoder_folder, tmp_path, family):
    model = random_model(encoder_folder(family))
    for task in TASKS[: -1 if family in TANH_FAMILIES else -2]:
        export(model, tmp_path / task.name, task.name)
        assert_same_scores(model, task.name, tmp_path / task.name)

    export(model, tmp_path / "where", "where")
    stock, report = AutoModelForQuestionAnswering.from_pretrained(tmp_path / "where", output_loading_info=True)
    inputs = AutoTokenizer.from_pretrained(tmp_path / "where")(*TEXTS, return_tensors="pt")
    assert not report["missing_keys"]
    torch.testing.assert_close(torch.stack(stock(**inputs)[:2], 2), model(**inputs, task="where").logits)


@pytest.mark.parametrize("family", ["distilbert", "deberta-v2"])
def test_a_hidden_layer_is_copied_where_the_stock_head_has_its_activation(encoder_folder, tmp_path, family):
    model = random_model(encoder_folder(family), head_layers=1)
    export(model, tmp_path, "mood")
    assert_same_scores(model, "mood", tmp_path)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_head_that_came_from_a_stock_checkpoint_goes_back(encoder_folder, tmp_path, family):
    model = with_random_heads(load_model(encoder_folder(family, auto_class=AutoModelForSequenceClassification)))
    export(model, tmp_path)
    assert_same_scores(model, "label", tmp_path)


@pytest.mark.parametrize(
    ("family", "task", "options", "reason"),
    [
        ("bert", TASKS[0], {"head_layers": 1}, "one hidden layer, with tanh"),
        ("distilbert", TASKS[0], {"head_layers": 2}, "one hidden layer, with relu"),
        ("distilbert", TASKS[-2], {}, "sigmoid"),
        ("modernbert", TASKS[0], {}, "normalises"),
        ("modernbert", TASKS[-1], {}, "more than the one linear layer"),
        ("bert", replace(TASKS[-1], span_head="lstm"), {}, "this one is lstm"),
        # Only the probe can tell that the stock class would read [CLS] in place of the mean.
        ("bert", replace(TASKS[0], head_options={"mean_pooled": True}), {}, "on a probe text"),
    ],
)
def test_other_heads_are_refused_with_the_reason(encoder_folder, tmp_path, family, task, options, reason):
    with pytest.raises(UsageError, match=reason):
        export(random_model(encoder_folder(family), [task], **options), tmp_path)
    assert not any(tmp_path.iterdir())


def test_the_command_says_what_it_leaves_behind_and_what_it_cannot_do(cli, trained, predictor, tmp_path):
    model = load_model(str(trained("multi_head")))
    model.set_task(replace(model.tasks["mood"], threshold=0.37))
    model.save_pretrained(tmp_path / "model")
    status, said, _ = cli("export", tmp_path / "model", tmp_path / "mood", "--stock", "--task", "mood")
    assert status == 0 and "above 0.37" in said
    assert_same_scores(predictor("multi_head").model, "mood", tmp_path / "mood")
    assert not list((tmp_path / "mood").glob("*.py"))

    rows = tiny.span_rows(4)
    assert cli("export", trained("shared"), tmp_path / "where", "--stock", "--task", "where").status == 0
    found = Predictor.from_pretrained(tmp_path / "where", "cpu", "fp32").predict(None, rows, threshold=0.0)
    assert found == close_to(predictor("shared").predict("where", rows, threshold=0.0))

    for flags, message in ((["--task", "topic"], "reads the task's questions"), ([], "Name a task")):
        status, _, error = cli("export", trained("shared"), tmp_path / "other", "--stock", *flags)
        assert status == 2 and message in error
