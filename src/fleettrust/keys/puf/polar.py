"""A polar code (Arikan, 2009) with a soft-decision successive-cancellation decoder."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.bool_]

_STAGES = 14
LENGTH = 1 << _STAGES
_INPUT_FAILURE = 1e-4


def encode(message: Bits) -> Bits:
    word = np.zeros(LENGTH, np.bool_)
    word[_best_first()[: len(message)]] = message
    for stage in range(_STAGES):
        halves = word.reshape(-1, 2, 1 << stage)
        halves[:, 0] ^= halves[:, 1]
    return word


def decode(evidence: NDArray[np.float64], message_bits: int) -> Bits:
    """The codeword that best fits `evidence`: log-odds of 0 at each position, zero where nothing is known."""
    carries = np.zeros(LENGTH, np.bool_)
    carries[_best_first()[:message_bits]] = True
    return _decode(evidence, carries)


def _decode(evidence: NDArray[np.float64], carries: Bits) -> Bits:
    carried = np.count_nonzero(carries)
    if carried == 0:
        return np.zeros(len(evidence), np.bool_)
    if carried == len(carries):
        return evidence < 0
    half = len(evidence) // 2
    left, right = evidence[:half], evidence[half:]
    difference = _decode(np.logaddexp(0, left + right) - np.logaddexp(left, right), carries[:half])
    second = _decode(right + np.where(difference, -left, left), carries[half:])
    return np.concatenate([difference ^ second, second])


@cache
def _best_first() -> NDArray[np.intp]:
    """The inputs, by how much erasure each withstands. One order for all message lengths nests the codes.

    This runs the erasure channel's recursion backwards. Square roots are exact in IEEE 754, so every
    machine gets the same order.
    """
    withstood = np.array([_INPUT_FAILURE])
    for _ in range(_STAGES):
        withstood = np.concatenate([withstood / (1 + np.sqrt(1 - withstood)), np.sqrt(withstood)])
    return np.argsort(-withstood, kind="stable")
