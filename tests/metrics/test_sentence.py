import numpy as np
import pytest
from scipy import stats

from hf_unify.metrics import load_metric
from hf_unify.metrics.sentence import compute_metrics
from hf_unify.modeling.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error")

WORKED_EXAMPLES = {
    "binary": (
        [1, 1, 1, 0, 0],
        [1, 1, 0, 0, 0],
        {"accuracy": 0.8, "f1": 0.8, "macro_f1": 0.8, "matthews_correlation": 2 / 3},
    ),
    "ordered classes": (
        [0, 1, 2, 2, 1, 0],
        [0, 1, 2, 0, 2, 1],
        {"accuracy": 0.5, "micro_f1": 0.5, "macro_f1": 0.5, "matthews_correlation": 0.25, "off_by_one": 2 / 3},
    ),
    "several labels": (
        [[1, 0, 0], [1, 1, 0], [0, 0, 0]],
        [[1, 0, 0], [1, 0, 1], [0, 0, 0]],
        {"accuracy": 2 / 3, "micro_f1": 2 / 3, "macro_f1": 1 / 3},
    ),
    "numbers": ([0.1, 0.2, 0.6], [0.1, 0.2, 0.3], {"pearson": 5 / 28**0.5, "spearmanr": 1.0}),
    "numbers that float32 cannot tell apart": (
        [1.0, 1 + 2**-50, 1 + 2**-49],
        [3.0, 2.0, 1.0],
        {"pearson": -1.0, "spearmanr": -1.0},
    ),
}
each_example = pytest.mark.parametrize(
    ("predictions", "references", "expected"), WORKED_EXAMPLES.values(), ids=WORKED_EXAMPLES
)


@each_example
def test_worked_examples(predictions, references, expected):
    scores = compute_metrics(expected, np.array(predictions), np.array(references))
    assert scores == pytest.approx(expected)
    assert {type(score) for score in scores.values()} == {float}


@each_example
def test_rows_added_in_parts_score_the_same(predictions, references, expected):
    for name, score in expected.items():
        metric = load_metric(name)
        metric.add(prediction=predictions[0], reference=references[0])
        metric.add_batch(predictions=np.array(predictions[1:2]), references=np.array(references[1:2]))
        assert metric.compute(predictions=predictions[2:], references=references[2:]) == {name: pytest.approx(score)}


def test_correlations_equal_scipy_with_ties():
    random = np.random.default_rng(0)
    references = random.integers(0, 6, 200).astype(float)
    predictions = (references + random.normal(size=200)).round(1)
    assert compute_metrics(["pearson", "spearmanr"], predictions, references) == pytest.approx(
        {
            "pearson": stats.pearsonr(predictions, references).statistic,
            "spearmanr": stats.spearmanr(predictions, references).statistic,
        },
        abs=1e-12,
    )


@pytest.mark.parametrize(
    ("names", "predictions", "references"),
    [
        (["pearson", "spearmanr"], [0.1, 0.1, 0.1], [1.0, 2.0, 3.0]),
        (["pearson", "spearmanr"], [1.0, 2.0, 3.0], [0.1, 0.1, 0.1]),
        (["pearson", "spearmanr"], [1.5], [2.5]),
        (["f1", "matthews_correlation"], [0, 0, 0], [0, 1, 0]),
        (["f1", "matthews_correlation", "off_by_one"], [0, 0], [0, 0]),
        (["matthews_correlation", "off_by_one"], [1], [1]),
        (["micro_f1", "macro_f1"], [[0, 0]], [[0, 0]]),
        (["accuracy", "f1", "pearson"], [], []),
    ],
)
def test_undefined_scores_are_zero(names, predictions, references):
    assert compute_metrics(names, np.array(predictions), np.array(references)) == dict.fromkeys(names, 0.0)


def test_as_many_classes_as_rows():
    names = ["accuracy", "macro_f1", "matthews_correlation"]
    assert compute_metrics(names, np.arange(77), np.arange(77)) == dict.fromkeys(names, 1.0)


@pytest.mark.parametrize(
    ("name", "predictions", "references", "message"),
    [
        ("accuracy", [0.9, 1], [1, 1], "takes class ids, but the predictions hold 0.9"),
        ("f1", [0, 1], [0, 2], "takes 0 and 1, but the references hold 2"),
        ("micro_f1", [[0, 3]], [[0, 1]], "takes 0 and 1, but the predictions hold 3"),
        ("off_by_one", [[0, 1]], [[0, 1]], r"of shape \(rows,\), but got \(1, 2\)"),
        ("accuracy", [0], [0, 1], r"shape \(1,\), but references of shape \(2,\)"),
        ("pearson", [0.0, np.nan], [0.0, 1.0], "NaN"),
    ],
)
def test_wrong_input_is_refused(name, predictions, references, message):
    with pytest.raises(UsageError, match=message):
        compute_metrics([name], np.array(predictions), np.array(references))


def test_added_floats_are_not_truncated_to_class_ids():
    metric = load_metric("accuracy")
    metric.add_batch(predictions=[0.9], references=[0])
    with pytest.raises(UsageError, match="class ids"):
        metric.compute()
