import numpy as np
import pandas as pd
import pytest

from hf_unify import UsageError
from hf_unify.data.rows import load_rows
from hf_unify.data.source import Source
from hf_unify.data.weights import weighted_rows


def weights_of(cells):
    return weighted_rows(load_rows(pd.DataFrame({"w": cells}), Source()), "w", Source()).weights


@pytest.mark.parametrize("cells", [["2", "1,200"], ["0.5", "1,200"], ["0,5", "1.200"]])
def test_a_mark_that_may_stand_for_thousands_is_refused(cells):
    with pytest.raises(UsageError, match=f"'{cells[1]}' in 'w' could have decimals or thousands"):
        weights_of(cells)


@pytest.mark.parametrize("cells", [["0,5", "1,250"], ["0.5", "1.250"], ["2.000", "5"], ["480", "1200"]])
def test_a_clear_mark_is_read(cells):
    assert np.allclose(weights_of(cells), np.array([2, 5]) / 3.5)
