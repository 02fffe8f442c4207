"""TOPSIS: ordering devices by how near each is to the best of every attribute, and how far from the worst."""

import numpy as np
from numpy.typing import ArrayLike

from fleettrust.errors import InvalidInput
from fleettrust.scoring.features import Floats, as_numbers


def topsis(table: ArrayLike, weights: ArrayLike) -> Floats:
    """Each row's closeness to the ideal, from 0 to 1. Rank by it, highest first.

    A column's weight is positive if more is better and negative if less is. NaN counts as the worst value in
    its column, and rows that nothing tells apart get 0.5.
    """
    rows, signed = as_numbers(table, "attributes"), as_numbers(weights, "weights")
    if rows.ndim != 2 or signed.shape != rows.shape[1:]:
        raise InvalidInput(
            f"There are {signed.size} weights for a table of shape {rows.shape}", "Give one for each column"
        )
    if np.isinf(rows).any() or not np.isfinite(signed).all() or not signed.any():
        raise InvalidInput("The ranking needs finite numbers, and a weight that is not zero")
    if not len(rows):
        return np.empty(0)
    benefits = rows * np.sign(signed)
    benefits = np.where(np.isnan(benefits), np.nan_to_num(np.fmin.reduce(benefits)), benefits)
    lengths = np.linalg.norm(benefits, axis=0)
    weighted = benefits * np.abs(signed) / np.where(lengths > 0, lengths, 1)
    to_best = np.linalg.norm(weighted - weighted.max(axis=0), axis=1)
    to_worst = np.linalg.norm(weighted - weighted.min(axis=0), axis=1)
    span = to_best + to_worst
    return np.asarray(np.divide(to_worst, span, out=np.full(len(rows), 0.5), where=span > 0))
