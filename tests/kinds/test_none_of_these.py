import json
import random
from dataclasses import replace

import numpy as np
import pytest

from hf_unify import Predictor, Task
from hf_unify.modeling.kinds.sentence.classification import Classification
from hf_unify.tasks.sentence.abstention import fit_abstention
from tests import tiny


def rows(count, seed, unknown="other"):
    """Every fourth row is about nothing."""
    draw = random.Random(seed)
    found = [{"text": f"{row['text']} {seed}", "label": row["topic"]} for row in tiny.sentence_rows(count, seed)]
    for row in found[::4] if unknown else ():
        row.update(text=" ".join(draw.choices(tiny.FILLER, k=6)), label=unknown)
    return found


@pytest.fixture
def train(cli, sentence_encoder, tmp_path):
    def run(training, validation, *flags):
        files = ["--train_file", tiny.write_csv(tmp_path / "train.csv", training)]
        files += ["--validation_file", tiny.write_csv(tmp_path / "dev.csv", validation)] if validation else []
        return cli(
            "train",
            "--model_name_or_path",
            sentence_encoder,
            "--num_train_epochs",
            25,
            "--learning_rate",
            3e-3,
            "--output_dir",
            tmp_path / "out",
            *files,
            *flags,
        )

    return run


@pytest.mark.parametrize(
    ("unknown", "is_trained", "flags"),
    [
        ("other", False, ["--min_precision", 0.9]),
        ("other", False, ["--min_precision", 0.9, "--architecture", "qa_head"]),
        ("-", False, []),
        ("other", True, ["--min_precision", 0.9]),
        ("other", True, ["--labels", "food,sport,travel"]),
    ],
)
def test_texts_about_nothing_get_null(cli, train, tmp_path, unknown, is_trained, flags):
    result = train(rows(120, 0, is_trained and unknown), rows(160, 1, unknown), f"--unknown_label={unknown}", *flags)
    assert result.status == 0, result.err
    assert "of the rows, with precision" in result.out and "cannot support" not in result.out
    assert "Precision against coverage" in (tmp_path / "out/report.html").read_text()
    predictor, test = Predictor.from_pretrained(tmp_path / "out"), rows(200, 2, unknown)
    records = predictor.predict(None, test)
    answered = [
        record["prediction"] == row["label"] for record, row in zip(records, test, strict=True) if record["prediction"]
    ]
    assert np.mean(answered) > 0.86 and 0.6 < len(answered) / len(test) < 0.88
    assert all(
        record["score"] == max(record["scores"].values()) and record["prediction"] != unknown for record in records
    )
    assert (unknown in records[0]["scores"]) == is_trained
    scores = json.loads(cli("evaluate", tmp_path / "out", tiny.write_csv(tmp_path / "test.csv", test)).out)
    assert (scores["answer_precision"], scores["coverage"]) == pytest.approx(
        (np.mean(answered), len(answered) / len(test))
    )
    labels = [answer["label"] for answer in predictor.model.as_pipeline("text-classification")(test)]
    assert labels == [record["prediction"] for record in records]


def test_a_precision_that_the_rows_cannot_support_is_called_so(train, tmp_path):
    result = train(rows(30, 0, None), None, "--min_precision", 0.99)
    assert "cannot support min_precision 0.99" in result.out and "5-fold" in result.out
    assert json.loads((tmp_path / "out/eval_results.json").read_text())["eval_min_precision_supported"] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--min_precision", 0.9, "--validation_fraction", 0], "fitted to validation rows"),
        (["--min_precision", 90], "between 0 and 1"),
        (["--unknown_label", "othre"], "no row has the unknown_label"),
        (["--min_precision", 0.9, "--kind", "multi_label"], "min_precision has no effect"),
    ],
)
def test_mistakes_are_named(train, flags, message):
    result = train(rows(30, 0), None, *flags)
    assert result.status == 2 and message in result.err


def simulated(draw, count):
    """A fifth of the rows are unknown, and their logits are lower but no more even."""
    truths, logits = draw.integers(0, 5, count), draw.normal(size=(count, 4))
    logits[np.arange(count), np.where(truths < 4, truths, draw.integers(0, 4, count))] += 3
    return (logits - 2 * (truths == 4)[:, None]).astype(np.float32), truths


def test_the_precision_holds_on_new_rows_and_more_are_answered_than_by_the_top_probability():
    kind, draw = (
        Classification(Task("t", "classification", labels=list("abcd"), min_precision=0.9)),
        np.random.default_rng(0),
    )
    logits, truths = simulated(draw, 20_000)
    precisions, coverages = [], []
    for _ in range(12):
        weights = fit_abstention(kind, *simulated(draw, 400)).weights
        said = Classification(replace(kind.task, sureness_weights=weights)).predictions(logits)
        precisions.append((said == truths)[said < 4].mean())
        coverages.append((said < 4).mean())
    by_probability = (logits.argmax(1) == truths)[np.argsort(-kind.probabilities(logits).max(1))]
    best = (by_probability.cumsum() / np.arange(1, len(truths) + 1) >= 0.9).mean()
    assert min(precisions) > 0.87 and np.mean(precisions) >= 0.9 and min(coverages) > best


def test_the_report_draws_the_cut_that_was_fitted(train, monkeypatch):
    fits = []
    monkeypatch.setattr(
        "hf_unify.tasks.sentence.outcome.fit_abstention", lambda *inputs: fits.append(1) or fit_abstention(*inputs)
    )
    assert train(rows(120, 0), rows(160, 1), "--unknown_label=other", "--num_train_epochs", 1).status == 0
    assert len(fits) == 1
