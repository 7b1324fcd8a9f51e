import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import evaluate
import pytest

from hf_unify import metrics
from hf_unify.metrics import METRIC_NAMES, load_metric
from hf_unify.modeling.errors import UsageError


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_each_name_loads_an_exported_metric(name):
    metric = load_metric(name)
    assert isinstance(metric, evaluate.Metric)
    assert metric.name == name
    assert getattr(metrics, type(metric).__name__) is type(metric)


def test_unknown_names():
    with pytest.raises(UsageError, match="Did you mean 'spearmanr'"):
        load_metric("spearman")
    assert not hasattr(metrics, "Bleu")


def test_plain_functions_import_no_heavy_library():
    script = (
        "import sys, hf_unify.metrics.sentence, hf_unify.metrics.squad;"
        "print(*{'datasets', 'evaluate', 'scipy', 'sklearn', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_metrics_that_score_at_once_stay_apart_and_leave_no_files(tmp_path):
    right, wrong = (load_metric("accuracy", cache_dir=str(tmp_path)) for _ in range(2))
    right.add_batch(predictions=[0, 1], references=[0, 1])
    wrong.add_batch(predictions=[1, 0], references=[0, 1])
    assert (right.compute(), wrong.compute()) == ({"accuracy": 1.0}, {"accuracy": 0.0})
    assert list(tmp_path.iterdir()) == []


def test_ranks_can_pool_their_rows(tmp_path):
    def score(rank):
        metric = load_metric("accuracy", num_process=2, process_id=rank, cache_dir=str(tmp_path), timeout=20)
        return metric.compute(predictions=[1, rank], references=[1, 1])

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(score, range(2))) == [{"accuracy": 0.75}, None]
