"""Exact Gaussian inference under every hypothesis at once, for one set of believed samples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fleettrust.scoring.features import Floats
from fleettrust.scoring.hypotheses import SHARP_SIZES, Hypotheses

NEGLIGIBLE = 1e-3  # share of the posterior
_COSTLIEST_SHAPE = 15.0  # what a sharp change's prior can take from its log evidence, at most


@dataclass(frozen=True, eq=False)
class Moments:
    """Of the terms' weights, and the variance of the noise."""

    mean: Floats
    covariance: Floats
    noise: float

    @classmethod
    def mix(cls, parts: Iterable[tuple[float, "Moments"]]) -> Self:
        total, noise, mean, second = 0.0, 0.0, np.zeros(1), np.zeros((1, 1))
        for weight, part in parts:
            total += weight
            noise += weight * part.noise
            mean = mean + weight * part.mean
            second = second + weight * (part.covariance + np.outer(part.mean, part.mean))
        mean = mean / total
        return cls(mean, second / total - np.outer(mean, mean), noise / total)

    def doubt(self, terms: Floats) -> Floats:
        """The variance of the correction at each column of `terms`."""
        return np.asarray(np.einsum("ij,ij->j", self.covariance @ terms, terms).clip(0))


class Posterior:
    """How well each hypothesis explains `errors`, given `terms` with a row for each sample.

    One eigendecomposition for each broad change serves every level of noise, and a sharp change is a
    rank-one update of that, so tens of thousands of hypotheses cost a few matrix products.
    """

    def __init__(self, hypotheses: Hypotheses, terms: Floats, errors: Floats) -> None:
        self._hypotheses = hypotheses
        spare, leftover = max(len(terms) - terms.shape[1], 0), 0.0
        if spare:  # rotated so, all rows past the number of terms hold noise alone
            rotated = np.asarray(np.linalg.qr(np.column_stack([terms, errors]), mode="r"))
            terms, errors, leftover = rotated[:-1, :-1], rotated[:-1, -1], rotated[-1, -1] ** 2
        noises = hypotheses.noises
        values, vectors = np.linalg.eigh((terms * hypotheses.variances[:, None]) @ terms.T)
        self._terms = vectors.mT @ terms  # broad, direction, term
        self._errors = vectors.mT @ errors  # broad, direction
        self._precisions = 1 / (values.clip(0)[:, None] + noises[:, None])  # broad, noise, direction
        misfit = (self._precisions * self._errors[:, None] ** 2 - np.log(self._precisions)).sum(axis=2)
        misfit += spare * np.log(noises) + leftover / noises + (len(terms) + spare) * np.log(2 * np.pi)
        log_broad = hypotheses.log_noises - misfit / 2
        log_plain = log_broad + hypotheses.log_plain[:, None]

        topped = slice(len(hypotheses.log_sharp))
        self._shapes = vectors[topped].mT @ (terms @ hypotheses.shapes)  # broad, direction, shape
        support = self._precisions[topped] @ self._shapes**2  # broad, noise, shape
        pull = (self._precisions * self._errors[:, None])[topped] @ self._shapes
        log_topped = log_broad[topped] + hypotheses.log_sharp[:, None]
        # Most pairs of a broad change and a noise are out of the running even with their best sharp change.
        best = log_topped + (pull**2 / (support + SHARP_SIZES.max() ** -2)).max(axis=2) / 2
        live = best >= max(log_plain.max(), best.max() - _COSTLIEST_SHAPE) + np.log(NEGLIGIBLE)
        support, pull = support[live][:, None], pull[live][:, None]
        doubt = 1 / (SHARP_SIZES[:, None] ** -2 + support)  # cell, size, shape
        log_sharp = (pull**2 * doubt + np.log(doubt)) / 2 + (
            hypotheses.log_shapes - np.log(SHARP_SIZES)[:, None]
        )
        log_sharp += log_topped[live][:, None, None]

        peak = log_sharp.max(initial=log_plain.max())
        sharp = np.exp((log_sharp - peak).clip(-60))
        self._weights = np.exp(log_plain - peak)  # broad, noise
        self._weights[topped][live] += sharp.sum(axis=(1, 2))
        self.log_evidence = float(peak + np.log(self._weights.sum()))
        # The first two moments of each sharp change's size, times its weight.
        sharp *= doubt
        moments = zip(
            sharp.sum(axis=1) * pull[:, 0], (sharp * (1 + doubt * pull**2)).sum(axis=1), strict=True
        )
        self._sizes = dict(zip(map(tuple, np.argwhere(live).tolist()), moments, strict=True))

    def moments(self, share: float = 1) -> Moments:
        """`share` is this posterior's own in a larger mixture: the smaller, the more can be left out."""
        floor = min(NEGLIGIBLE / share * self._weights.sum(), self._weights.max())
        kept = np.where(self._weights >= floor, self._weights, 0)
        total, shapes = kept.sum(), self._hypotheses.shapes
        # The sums are arranged so that no product of term by shape by term is made more than once.
        mean, sizes = np.zeros(len(shapes)), np.zeros(shapes.shape[1])
        lefts, rights = [], []
        for broad, noise in np.argwhere(kept).tolist():
            weight, spread = kept[broad, noise], self._terms[broad] * self._hypotheses.variances[broad]
            gain = spread.T * self._precisions[broad, noise]
            centre = gain @ self._errors[broad]
            moved, right = weight * centre / 2, -weight * spread / 2
            mean += weight * centre
            if (broad, noise) in self._sizes:
                # A sharp change moves the weights by its shape, less what the broad change took on of it.
                (first, second), seen = self._sizes[broad, noise], self._shapes[broad]
                shift = shapes @ first - gain @ (seen @ first)
                mean, moved, sizes = mean + shift, moved + shift, sizes + second
                right += (seen * second) @ seen.T @ gain.T / 2 - (seen * second) @ shapes.T
            lefts += [gain.T, centre[None]]
            rights += [right, moved[None]]
        half = np.vstack(lefts).T @ np.vstack(rights)
        square = half + half.T + (shapes * sizes) @ shapes.T
        square += np.diag(kept.sum(axis=1) @ self._hypotheses.variances)
        mean /= total
        variance = float(kept.sum(axis=0) @ self._hypotheses.noises / total)
        return Moments(mean, square / total - np.outer(mean, mean), variance)
