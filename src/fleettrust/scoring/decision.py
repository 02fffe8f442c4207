"""From an interval to a decision."""

import numpy as np
from numpy.typing import NDArray

from fleettrust.scoring.features import Floats

DECISIONS = ("untrusted", "probation", "trusted")


def decide(low: Floats, high: Floats, threshold: float) -> NDArray[np.int8]:
    """Indices into DECISIONS: trusted when `low` reaches the threshold, untrusted when `high` does not."""
    return np.add(low >= threshold, high >= threshold, dtype=np.int8)
