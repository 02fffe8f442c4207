"""The lowest that a model can go over the values that a row left out."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from fleettrust.scoring.features import FEATURES, HIGHEST, IS_LEVEL, LOWEST, Flags, Floats

Low = Callable[[Floats], Floats]

_VALUES = [np.arange(1.0, 6) if is_level else np.arange(21) / 20 for is_level in IS_LEVEL]
_ROWS_AT_ONCE = 32_768
_MOST_FILLINGS = 2_700  # two fractions and a level, or a fraction and three levels


def lowest_low(low: Low, rows: Floats, missing: Flags, samples: Floats) -> Floats:
    """For each row, the least of `low` on a grid over its missing features."""
    lowest = np.empty(len(rows))
    patterns = np.packbits(missing, axis=1)[:, 0]
    for pattern in np.unique(patterns):
        members = np.flatnonzero(patterns == pattern)
        columns = tuple(np.flatnonzero(missing[members[0]]).tolist())
        fillings = np.array(list(product(*(_VALUES[c] for c in columns))))
        if len(fillings) > _MOST_FILLINGS:
            lowest[members] = 0
            continue
        for member in members:
            variants = np.tile(rows[member], (len(fillings), 1))
            variants[:, columns] = fillings
            lowest[member] = low(variants).min()
    return lowest
