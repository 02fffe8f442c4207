"""A model read as one curve for each feature, drawn by moving that feature of a healthy newcomer."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fleettrust.scoring import bases
from fleettrust.scoring.features import FEATURES, HIGHEST, IS_LEVEL, LOWEST, NEWCOMER, Floats, Indices
from fleettrust.scoring.fitted import FittedBase

Predict = Callable[[Floats], Floats]

_HEALTHY = {"cpu": 0.2, "ram": 0.3, "packet_loss": 0, "os_freshness": 5, "package_freshness": 5}
REFERENCE = np.array([(_HEALTHY | NEWCOMER)[name] for name in FEATURES], dtype=float)

_STEPS = 200  # of each feature's range; every level and every half per cent falls on one
_STEP = (HIGHEST - LOWEST) / _STEPS
_STARTS = np.arange(len(FEATURES)) * (_STEPS + 1) + 0.5  # of each curve in the table, and a half for rounding
_UNEXPLAINED = 2.0  # points that the curves may miss before a row is looked at on its own


class Curves:
    def __init__(self, predict: Predict) -> None:
        self._predict = predict
        self.reference_score = float(predict(REFERENCE[None])[0])
        values = LOWEST + _STEP * np.arange(_STEPS + 1)[:, None]
        values = np.where(IS_LEVEL, values.round(), values)
        self._table = (
            self._swapped(np.tile(REFERENCE, (len(values), 1)), values) - self.reference_score
        ).T.ravel()

    def read(self, rows: Floats) -> Floats:
        """The points that each feature adds or costs, if it alone differed from the reference."""
        steps: Indices = ((rows - LOWEST) / _STEP + _STARTS).astype(np.intp)
        return self._table[steps]

    def effects(self, rows: Floats, scores: Floats) -> Floats:
        """The points that each feature adds or costs in these rows.

        The curves are exact for a model that is their sum. A row that they do not explain gets the mean of
        two views of each feature: added to the reference, and taken out of the row. Where features interact
        in pairs, that mean is the feature's Shapley value.
        """
        effects = self.read(rows)
        tangled = np.abs(scores - self.reference_score - effects.sum(axis=1)) > _UNEXPLAINED
        if tangled.any():
            taken_out = scores[tangled, None] - self._swapped(rows[tangled], REFERENCE[None])
            effects[tangled] = (effects[tangled] + taken_out) / 2
        return effects

    def _swapped(self, rows: Floats, values: Floats) -> Floats:
        """For each row and feature, the prediction with that one feature taken from `values`."""
        variants = np.where(np.eye(len(FEATURES), dtype=bool), values[:, None], rows[:, None])
        return self._predict(variants.reshape(-1, len(FEATURES))).reshape(rows.shape)


class AdditiveBase(FittedBase):
    """A base whose trees each use one feature. It is the sum of its curves, which are far quicker to read."""

    @cached_property
    def _curves(self) -> Curves:
        return Curves(lambda rows: bases.predict(self.model, rows))

    def predict(self, rows: Floats) -> Floats:
        return np.asarray(self._curves.reference_score + self._curves.read(rows).sum(axis=1))
