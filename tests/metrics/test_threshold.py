import math

import pytest

from hf_unify.metrics.threshold import Gap, assign_folds


@pytest.mark.parametrize(
    ("low", "high", "middle"),
    [
        (2, 3, 2.5),
        (-math.inf, 3, 2),
        (2, math.inf, 3),
        (-math.inf, math.inf, 0),
        (math.nextafter(1, 0), 1, math.nextafter(1, 0)),
    ],
)
def test_the_middle_of_a_gap_is_finite_and_inside_it(low, high, middle):
    assert Gap(low, high).middle == middle


def test_folds_keep_groups_together():
    assert assign_folds("zzyxzwvuy").tolist() == [0, 0, 1, 2, 0, 3, 4, 0, 1]


def test_a_single_group_is_split_by_row():
    assert assign_folds("aaaaaa").tolist() == [0, 1, 2, 3, 4, 0]
