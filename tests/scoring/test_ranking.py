import numpy as np
import pytest

from fleettrust.errors import InvalidInput
from fleettrust.scoring.ranking import topsis


def test_closeness_matches_a_worked_example():
    # The columns have lengths 3 and 7, so the last row is 2/3 from the best and 3/7 from the worst.
    closeness = topsis([[2, 2], [2, 6], [1, 3]], [2, -1])
    assert closeness[2] == pytest.approx((3 / 7) / (3 / 7 + np.hypot(2 / 3, 1 / 7)))
    assert closeness[0] == 1


def test_units_do_not_matter(rng):
    table = rng.random((20, 3))
    assert topsis(table * [1, 1000, 0.01], [2, -4, 6]) == pytest.approx(topsis(table, [1, -2, 3]))


def test_a_missing_value_ranks_as_the_worst():
    closeness = topsis([[0.1, np.nan], [0.9, np.nan], [np.nan, np.nan]], [-1, 1])
    assert closeness.tolist() == [1, 0, 0]


def test_rows_that_nothing_tells_apart():
    assert topsis([[0, 3], [0, 3]], [1, 1]).tolist() == [0.5, 0.5]
    assert topsis(np.empty((0, 2)), [1, 1]).size == 0


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, np.nan]])
def test_wrong_weights_are_refused(weights):
    with pytest.raises(InvalidInput, match="weight"):
        topsis([[1, 2]], weights)
