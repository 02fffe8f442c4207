"""Why a device scored as it did: the points that each feature adds or costs, against a healthy newcomer."""

from collections.abc import Callable

import numpy as np

from fleettrust.scoring.features import FEATURES, HIGHEST, IS_LEVEL, LOWEST, NEWCOMER, Floats

_HEALTHY = {"cpu": 0.2, "ram": 0.3, "packet_loss": 0, "os_freshness": 5, "package_freshness": 5}
REFERENCE = np.array([(_HEALTHY | NEWCOMER)[name] for name in FEATURES], dtype=float)

_STEPS = 100  # of each feature's range; every level and every whole per cent falls on one
_COLUMNS = np.arange(len(FEATURES))
_UNEXPLAINED = 2.0  # points that the curves may miss before a row is looked at on its own


class Explainer:
    """Reads effects off one curve for each feature, drawn once by moving that feature of the reference.

    That is exact for a model that is a sum of such curves. A row that they do not explain gets the mean of
    two views of each feature: added to the reference, and taken out of the row. With interactions between
    pairs, that mean is the feature's Shapley value.
    """

    def __init__(self, predict: Callable[[Floats], Floats]) -> None:
        self._predict = predict
        self.reference_score = float(predict(REFERENCE[None])[0])
        values = LOWEST + (HIGHEST - LOWEST) * np.arange(_STEPS + 1)[:, None] / _STEPS
        values = np.where(IS_LEVEL, values.round(), values)
        self._curves = self._swapped(np.tile(REFERENCE, (len(values), 1)), values) - self.reference_score

    def effects(self, rows: Floats, scores: Floats) -> Floats:
        steps = ((rows - LOWEST) * (_STEPS / (HIGHEST - LOWEST)) + 0.5).astype(np.intp)
        effects: Floats = self._curves[steps, _COLUMNS]
        tangled = np.abs(scores - self.reference_score - effects.sum(axis=1)) > _UNEXPLAINED
        if tangled.any():
            taken_out = scores[tangled, None] - self._swapped(rows[tangled], REFERENCE[None])
            effects[tangled] = (effects[tangled] + taken_out) / 2
        return effects

    def _swapped(self, rows: Floats, values: Floats) -> Floats:
        """For each row and feature, the prediction with that one feature taken from `values`."""
        variants = np.where(np.eye(len(FEATURES), dtype=bool), values[:, None], rows[:, None])
        return self._predict(variants.reshape(-1, len(FEATURES))).reshape(rows.shape)
