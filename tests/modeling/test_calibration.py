from dataclasses import replace

import numpy as np
import pytest

from hf_unify import Task
from hf_unify.metrics.sentence import compute_metrics
from hf_unify.modeling.kinds.sentence.calibration import best_threshold
from hf_unify.modeling.kinds.table import sentence_kind_of


def test_a_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    honest = random.normal(size=(5000, 4))
    classes = (honest + random.gumbel(size=honest.shape)).argmax(1)
    kind = sentence_kind_of(Task("t", "classification", labels=list("abcd")))
    fitted = kind.calibrate(3 * honest, classes)
    assert fitted["temperature"] == pytest.approx(3, rel=0.07)
    after = sentence_kind_of(replace(kind.task, **fitted))
    assert after.calibration_error(3 * honest, classes) < 0.03 < 0.2 < kind.calibration_error(3 * honest, classes)


def test_the_shift_undoes_weighted_positives_and_a_set_threshold_stands():
    random = np.random.default_rng(0)
    honest = random.normal(size=(8000, 1)) * 2
    truths = (honest[:, 0] + random.logistic(size=8000) > 0).astype(int)
    task = Task("t", "binary", labels=["0", "1"], threshold=0.5)
    fitted = sentence_kind_of(task).calibrate(honest + np.log(4), truths)
    assert fitted == pytest.approx({"temperature": 1, "logit_shift": -np.log(4)}, abs=0.1)


def test_nothing_is_fitted_to_a_handful_of_rows():
    kind = sentence_kind_of(Task("t", "binary", labels=["0", "1"]))
    assert kind.calibrate(np.arange(30.0)[:, None], np.arange(30) > 26) == {}


@pytest.mark.parametrize("metric", ["accuracy", "f1", "macro_f1", "matthews_correlation"])
@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_beats_the_chosen_one(metric, seed):
    random = np.random.default_rng(seed)
    probabilities = random.integers(1, 10, 40) / 10
    truths = (random.random(40) < probabilities**2).astype(int)

    def score(threshold):
        return compute_metrics([metric], (probabilities > threshold).astype(int), truths)[metric]

    assert score(best_threshold(probabilities, truths, metric)) == pytest.approx(
        max(map(score, np.arange(0.05, 1, 0.1)))
    )
