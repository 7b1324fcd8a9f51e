"""Simulated draws: intervals cover the score on very many rows, and a threshold from a few rows does no harm."""

from dataclasses import replace

import numpy as np
import pytest

from hf_unify import Task
from hf_unify.evaluation.intervals import metric_interval
from hf_unify.metrics.sentence import compute_metrics
from hf_unify.modeling.kinds.table import sentence_kind_of


def population(metric, random, rows=20_000):
    if metric in ("pearson", "spearmanr", "mae"):
        truths = random.normal(size=rows)
        return truths + random.standard_t(5, rows) * 0.6, truths
    if metric in ("accuracy", "macro_f1", "matthews_correlation"):
        truths = random.choice(3, rows, p=[0.6, 0.3, 0.1])
        return np.where(random.random(rows) < 0.75, truths, random.integers(3, size=rows)), truths
    truths = random.random(rows) < 0.2
    margins = 2 * truths - 1.2 + random.normal(size=rows)
    return margins if metric == "roc_auc" else margins > 0, truths


def coverage(metric, rows, draws):
    random = np.random.default_rng(0)
    said, truths = population(metric, random)
    true_score, hits = compute_metrics([metric], said, truths)[metric], 0
    for chosen in random.integers(len(said), size=(draws, rows)):
        score = compute_metrics([metric], said[chosen], truths[chosen])[metric]
        low, high = metric_interval(metric, score, said[chosen], truths[chosen])
        hits += low <= true_score <= high
    return hits / draws


@pytest.mark.parametrize("metric", ["accuracy", "f1", "precision", "recall"])
@pytest.mark.parametrize("rows", [30, 300])
def test_a_shares_interval_covers_about_95_of_100(metric, rows):
    assert 0.92 <= coverage(metric, rows, 300) <= 0.99


@pytest.mark.parametrize("metric", ["macro_f1", "matthews_correlation", "roc_auc", "pearson", "mae"])
def test_a_jackknifed_interval_covers_most(metric):
    assert coverage(metric, 100, 40) >= 0.875


@pytest.mark.parametrize("confidence", [0.5, 1, 3])
def test_calibrating_on_30_balanced_rows_costs_no_accuracy(confidence):
    random, kind = np.random.default_rng(0), sentence_kind_of(Task("t", "binary", labels=["0", "1"]))

    def draw(rows):
        truths = np.arange(rows) % 2
        return confidence * 2 * (2 * truths - 1 + random.normal(size=rows))[:, None], truths

    logits, truths = draw(5000)
    fitted = [sentence_kind_of(replace(kind.task, **kind.calibrate(*draw(30)))) for _ in range(100)]
    accuracies = [(one.predictions(logits) == truths).mean() for one in (kind, *fitted)]
    assert np.mean(accuracies[1:]) > accuracies[0] - 0.003


def test_many_rows_do_move_a_threshold_that_is_wrong():
    random, kind = np.random.default_rng(0), sentence_kind_of(Task("t", "binary", labels=["0", "1"]))
    truths = np.arange(4000) % 2
    logits = 2 * (2 * truths - 1 + random.normal(size=4000))[:, None] + 3
    fitted = sentence_kind_of(replace(kind.task, **kind.calibrate(logits[:400], truths[:400])))
    assert (fitted.predictions(logits) == truths).mean() > (kind.predictions(logits) == truths).mean() + 0.1
