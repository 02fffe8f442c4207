"""The default adapter: a Bayesian model of the base's error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fleettrust.scoring.features import Floats, Indices
from fleettrust.scoring.fitted import FittedBase, normal_margin


@dataclass(frozen=True, eq=False)
class Bayes:
    """So far the error is one offset."""

    offset: float
    spread: float
    set_aside: Indices

    @classmethod
    def fit(cls, base: FittedBase, rows: Floats, labels: Floats, bounds: tuple[float, float]) -> Self:
        errors = labels - base.predict(rows).clip(*bounds)
        offset = float(np.median(errors))
        spread = max(1.5 * float(np.median(np.abs(errors - offset))), base.margin(0.68))
        return cls(offset, spread, np.flatnonzero(np.abs(errors - offset) > 4 * spread))

    def centre(self, rows: Floats, predicted: Floats) -> Floats:
        return predicted + self.offset

    def interval(self, rows: Floats, predicted: Floats, level: float) -> tuple[Floats, Floats]:
        return self.centre(rows, predicted), np.full(len(rows), self.spread * normal_margin(level))
