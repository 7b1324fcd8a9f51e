import pytest
import torch
import transformers
from torch.nn import functional as F

from hf_unify import MultiHeadModel, Predictor, QAHeadModel, SpanModel, Task, UsageError
from hf_unify.modeling.heads.span_table import SPAN_HEADS
from tests import tiny

TEXTS = ["the soup was good", "a bad match today and we saw the team", "ferry"]
SPAN_HEAD_CASES = [(name, {}) for name in SPAN_HEADS] + [
    ("cnn", {"layers": 2, "widths": [3, 4], "residual": False}),
    ("lstm", {"bidirectional": True, "units": 8, "residual": False}),
    ("context_cnn", {"residual": False}),
]


def batch_of(model, *texts):
    return model.tokenizer(*texts, padding=True, return_tensors="pt")


def test_each_kinds_loss_is_the_papers(encoder_folder):
    unbounded = Task("raw", "regression", range=[0, 1], bounded=False, loss="mse")
    weighted = Task("weighted", "classification", labels=list("abc"), class_weight=[1.0, 3.0, 1.0])
    model = MultiHeadModel.from_encoder(encoder_folder(), [*tiny.sentence_tasks(), unbounded, weighted]).eval()
    classes, scores, marks = torch.tensor([0, 1, 1]), torch.tensor([0.0, 2.5, 5.0]), torch.eye(3, 4)
    cases = {
        "topic": (classes, lambda logits: F.cross_entropy(logits, classes)),
        "weighted": (
            classes,
            lambda logits: (F.cross_entropy(logits, classes, reduction="none") * (1 + 2 * classes)).mean(),
        ),
        "mood": (classes, lambda logits: F.binary_cross_entropy(logits[:, 0].sigmoid(), classes.float())),
        "tags": (marks, lambda logits: F.binary_cross_entropy(logits.sigmoid(), marks)),
        "match": (scores, lambda logits: (5 * logits[:, 0].sigmoid() - scores).abs().mean()),
        "raw": (scores, lambda logits: ((logits[:, 0] - scores) ** 2).mean()),
    }
    together = model(**batch_of(model, TEXTS)).logits
    for task, (labels, expected) in cases.items():
        output = model(**batch_of(model, TEXTS), task=task, labels=labels)
        torch.testing.assert_close(output.loss, expected(output.logits), msg=task)
        torch.testing.assert_close(together[task], output.logits)


@pytest.mark.parametrize(("positive_weight", "expected_weight"), [(None, 2), (1, 1)])
def test_the_separate_layout_is_the_papers(encoder_folder, positive_weight, expected_weight):
    topic, _, _, match = tiny.sentence_tasks()
    topic.positive_weight = positive_weight
    model = QAHeadModel.from_encoder(encoder_folder(), [topic, match], question_layout="separate", head_layers=2).eval()
    assert [tuple(weight.shape) for weight in model.heads.parameters() if weight.ndim == 2] == [
        (32, 32),
        (32, 32),
        (1, 32),
    ]

    questions = [f"Is it about {label}?" for _ in TEXTS for label in topic.labels]
    by_hand = batch_of(model, questions, [text for text in TEXTS for _ in topic.labels])
    built = model.featurizer.pad(model.sequences(model.tasks["topic"], model.featurizer.rows(TEXTS, None, 64))[0])
    assert all(torch.equal(getattr(built, name), values) for name, values in by_hand.items())

    logits, answers = model(**by_hand).logits.view(3, 3), torch.eye(3)
    weights = 1 + (expected_weight - 1) * answers
    loss = model(**by_hand, task="topic", labels=torch.arange(3)).loss
    torch.testing.assert_close(loss, F.binary_cross_entropy(logits.sigmoid(), answers, weights))
    scored = model(**batch_of(model, TEXTS), task="match", labels=torch.tensor([0.0, 2.5, 5.0]))
    torch.testing.assert_close(scored.loss, (scored.logits[:, 0].sigmoid() - torch.tensor([0, 0.5, 1])).abs().mean())


@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2", "mpnet"])
def test_a_shared_logit_does_not_depend_on_the_other_labels(encoder_folder, family):
    tasks = [
        Task(name, "classification", labels=labels, question="Is it about {label}?")
        for name, labels in {"two": ["food", "sport"], "three": ["sport", "a very good hotel", "food"]}.items()
    ]
    model = QAHeadModel.from_encoder(encoder_folder(family), tasks).eval()
    two, three = (model(**batch_of(model, TEXTS), task=task.name).logits for task in tasks)
    torch.testing.assert_close(two, three[:, [2, 0]], atol=1e-4, rtol=0)
    torch.testing.assert_close(model(**batch_of(model, TEXTS)).logits["three"], three, atol=1e-4, rtol=0)
    sampled = model(**batch_of(model, TEXTS), task="three", asked=[0, 2]).logits
    torch.testing.assert_close(sampled.softmax(1)[:, [2, 0]], two.softmax(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("head", "options"), SPAN_HEAD_CASES)
def test_every_span_head_passes_the_common_checks(encoder_folder, tmp_path, head, options):
    model = SpanModel.from_encoder(
        encoder_folder(), [Task("where", "span", span_head=head, head_options=options)]
    ).eval()
    contexts = [" ".join(tiny.FILLER * 5), *TEXTS]
    together = batch_of(model, ["where"] * 4, contexts)
    starts, ends = torch.tensor([3, 0, 4, 3]), torch.tensor([5, 0, 6, 3])
    output = model(**together, start_positions=starts, end_positions=ends)
    torch.testing.assert_close(
        output.loss, (F.cross_entropy(output.start_logits, starts) + F.cross_entropy(output.end_logits, ends)) / 2
    )

    for row, context in enumerate(contexts):
        alone = model(**batch_of(model, ["where"], [context])).end_logits[0]
        torch.testing.assert_close(output.end_logits[row, : len(alone)], alone, atol=1e-5, rtol=1e-3)
        assert len(alone.unique()) == len(alone)

    output.loss.backward()
    # A softmax ignores what is added to all of its logits, so biases at its input get no gradient.
    assert all(weight.grad.abs().sum() > 0 for weight in model.parameters() if weight.ndim > 1)
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(SpanModel.from_pretrained(tmp_path)(**together).start_logits, output.start_logits)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "deberta-v2"])
def test_a_stock_span_checkpoint_keeps_its_head(tmp_path, family):
    tiny.save_encoder(tmp_path, family, transformers.AutoModelForQuestionAnswering)
    stock, ours = (
        transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path),
        SpanModel.from_pretrained(tmp_path),
    )
    batch = batch_of(ours, ["where"] * 3, TEXTS)
    real = batch["attention_mask"].bool()
    for options in ({}, {"output_hidden_states": True}):
        theirs, output = stock(**batch, **options), ours(**batch, **options)
        assert output.keys() == theirs.keys()
        torch.testing.assert_close(output.start_logits[real], theirs.start_logits[real], atol=1e-4, rtol=0)
        torch.testing.assert_close(output.end_logits[real], theirs.end_logits[real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", tiny.PACKED_FAMILIES + tiny.PADDED_FAMILIES)
def test_a_stock_classifier_keeps_its_head_and_label_order(tmp_path, family):
    pooling = {"classifier_pooling": "mean"} if family == "modernbert" else {}
    auto_class = transformers.AutoModelForSequenceClassification
    tiny.save_encoder(tmp_path, family, auto_class, id2label={0: "spam", 1: "ham", 2: "eggs"}, **pooling)
    predictor = Predictor.from_pretrained(tmp_path, precision="fp32")
    expected = auto_class.from_pretrained(tmp_path)(**batch_of(predictor.model, TEXTS)).logits.softmax(1)
    for record, row in zip(predictor.predict(None, TEXTS), expected.tolist(), strict=True):
        assert list(record["scores"]) == ["spam", "ham", "eggs"]
        assert list(record["scores"].values()) == pytest.approx(row, abs=1e-5)


def test_an_untrained_head_is_never_scored(encoder_folder, tmp_path):
    with pytest.raises(UsageError, match="no trained head"):
        Predictor.from_pretrained(encoder_folder()).predict(None, TEXTS)
    MultiHeadModel.from_encoder(encoder_folder(), tiny.sentence_tasks()).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="'topic' has not been trained"):
        Predictor.from_pretrained(tmp_path).predict("topic", TEXTS)


def test_from_encoder_keeps_the_pretrained_weights_in_fp32(encoder_folder, tmp_path):
    stock = transformers.AutoModel.from_pretrained(encoder_folder()).half()
    stock.save_pretrained(tmp_path)
    model = MultiHeadModel.from_encoder(tmp_path, [Task("type", "binary", labels=["0", "1"])])
    for name, weight in model.encoder.named_parameters():
        assert weight.dtype == torch.float32
        assert torch.equal(weight, stock.get_parameter(name).float())
