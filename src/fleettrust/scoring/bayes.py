"""The default adapter: a Bayesian model of the base's error, averaged over ways that a domain can differ."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.special import erfcx, stdtrit
from threadpoolctl import ThreadpoolController

from fleettrust.scoring.basis import Basis
from fleettrust.scoring.features import Floats, Indices
from fleettrust.scoring.fitted import FittedBase
from fleettrust.scoring.hypotheses import Hypotheses
from fleettrust.scoring.outliers import OutlierSearch, log_density_if_wrong
from fleettrust.scoring.posterior import Moments

_CHUNK = 512  # rows whose terms stay in the processor's cache
_NEVER_THREADED = 8  # rows
_ONE_SIGMA = 0.6827
_WILDEST = 1e4  # error, in the labels' unit; squares of larger ones would drown the others in rounding


@dataclass(frozen=True, eq=False)
class Bayes:
    """Keeps the posterior of a fixed set of terms, so its size and speed do not depend on the samples."""

    basis: Basis
    fit_: Moments
    unit: float
    freedom: float  # of the Student's t that stands in for the mixture
    set_aside: Indices

    @classmethod
    def fit(cls, base: FittedBase, rows: Floats, labels: Floats, bounds: tuple[float, float]) -> Self:
        unit, predicted = base.label_spread, base.predict(rows)
        inputs = np.column_stack([rows, predicted])
        # A label at a bound says "this or beyond": +1 at the top, -1 at the bottom.
        beyond = (labels == bounds[1]).astype(float) - (labels == bounds[0])
        stated = ((labels - predicted) / unit).clip(-_WILDEST, _WILDEST)
        usual = np.median((labels - predicted.clip(*bounds)) / unit)
        errors = np.where(beyond * (usual - stated) > 0, usual, stated)

        with _one_thread():
            basis = Basis.around(np.column_stack([base.rows, base.predict(base.rows)]), inputs, errors)
            terms = basis.terms(inputs).T
            hypotheses = Hypotheses.over(basis, errors, base.margin(_ONE_SIGMA) / unit)
            log_wrong = log_density_if_wrong(labels / unit, predicted, base.label_range.clip(*bounds) / unit)
            search = OutlierSearch(hypotheses, terms, errors, log_wrong)
            search.explore()
            fit, wrong = search.conclude()
            if beyond.any():
                errors = _expected_beyond(stated, beyond, terms @ fit.mean, fit.noise)
                plausible, search = search.plausible, OutlierSearch(hypotheses, terms, errors, log_wrong)
                for flags in plausible:
                    search.weigh(flags)
                fit, wrong = search.conclude()
        return cls(basis, fit, unit, 3 + float((1 - wrong).sum()) / 2, np.flatnonzero(wrong > 0.5))

    def centre(self, rows: Floats, predicted: Floats) -> Floats:
        return self._correct(rows, predicted, with_doubt=False)[0]

    def interval(self, rows: Floats, predicted: Floats, level: float) -> tuple[Floats, Floats]:
        centre, doubt = self._correct(rows, predicted, with_doubt=True)
        quantile = stdtrit(self.freedom, (1 + level) / 2) * np.sqrt(1 - 2 / self.freedom)
        return centre, self.unit * quantile * np.sqrt(doubt + self.fit_.noise)

    def turning_points(self, column: int) -> Floats:
        return self.basis.knots(column)

    def _correct(self, rows: Floats, predicted: Floats, with_doubt: bool) -> tuple[Floats, Floats]:
        centre, doubt = predicted.copy(), np.zeros(len(rows))
        with _one_thread() if len(rows) > _NEVER_THREADED else nullcontext():
            for start in range(0, len(rows), _CHUNK):
                part = slice(start, start + _CHUNK)
                terms = self.basis.terms(np.column_stack([rows[part], predicted[part]]))
                centre[part] += self.unit * (self.fit_.mean @ terms)
                if with_doubt:
                    doubt[part] = self.fit_.doubt(terms)
        return centre, doubt


def _expected_beyond(stated: Floats, beyond: Floats, fitted: Floats, noise: float) -> Floats:
    """Each error at a bound, replaced by the mean of the fit's normal distribution past that bound."""
    sigma = np.sqrt(noise)
    hazard = np.sqrt(2 / np.pi) / erfcx(beyond * (stated - fitted) / (sigma * np.sqrt(2)))
    return np.where(beyond != 0, fitted + beyond * sigma * hazard, stated)


@cache
def _pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _one_thread() -> AbstractContextManager[object]:
    """These matrices are too small to gain from threads, which would also spin on a busy server."""
    limit: AbstractContextManager[object] = _pools().limit(limits=1)
    return limit
