from collections import Counter

import numpy as np
import pytest
import torch

from hf_unify.training.batching.negatives import NegativeSampler
from hf_unify.training.batching.sampler import TaskBatchSampler, task_shares


def plans(sizes, epoch=0, seed=0, mixing="proportional", temperature=1, batch=4, **options):
    sampler = TaskBatchSampler(sizes, task_shares(sizes, mixing, temperature), batch, seed, **options)
    sampler.epoch = epoch
    found = [plan for [plan] in sampler]
    assert len(found) == len(sampler)
    return found


def rows_of(found, task):
    return [row for plan in found if plan.task == task and plan.weight for row in plan.rows]


@pytest.mark.parametrize(
    ("mixing", "temperature", "share"), [("proportional", 1, 0.9), ("proportional", 2, 0.75), ("equal", 1, 0.5)]
)
def test_the_larger_tasks_share(mixing, temperature, share):
    found = plans({"large": 900, "small": 100}, mixing=mixing, temperature=temperature)
    assert (len(rows_of(found, "large")), len(rows_of(found, "small"))) == (1000 * share, 1000 - 1000 * share)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_row_counts_once_an_epoch(ranks):
    found = plans({"a": 13, "b": 5}, ranks=ranks)
    assert len(found) % ranks == 0
    assert (sorted(rows_of(found, "a")), sorted(rows_of(found, "b"))) == (list(range(13)), list(range(5)))


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    sizes = {"a": 40, "b": 30}
    first = plans(sizes, epoch=1)
    torch.manual_seed(5)
    np.random.seed(5)
    assert first == plans(sizes, epoch=1)
    assert rows_of(first, "a") not in (rows_of(plans(sizes, epoch=2), "a"), rows_of(plans(sizes, epoch=1, seed=1), "a"))


def test_a_task_that_is_drawn_less_is_still_covered_evenly():
    drawn = Counter(row for epoch in range(9) for row in rows_of(plans({"a": 90, "b": 10}, epoch, mixing="equal"), "a"))
    assert set(drawn.values()) == {5}


def test_negatives_favour_the_labels_that_were_confused():
    sampler, marks = NegativeSampler(label_count=200, budget=12), np.eye(200, dtype=bool)[[3, 7]]
    logits = torch.zeros(2, 200)
    logits[0, 150], logits[1, 99] = 5, 5
    sampler.observe(marks, logits)
    draws = [sampler.choose(marks, seed) for seed in range(20)]
    assert all(len(set(asked)) == 12 and {3, 7, 99, 150} <= set(asked) for asked in draws)
    assert len(set().union(*draws)) > 40
