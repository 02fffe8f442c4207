"""What a trust model says of one device or of many."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fleettrust.errors import InvalidInput
from fleettrust.scoring.features import FEATURES, Flags, Floats

_CAUSES = (*FEATURES, "samples")
_NAMED = 3  # causes in a line
_MOST_POINTS = 199
_CHUNK = 16_384
_VETO = "risk 5 is never trusted"
_NOTHING = "like a healthy newcomer"


@dataclass(frozen=True)
class Assessment:
    score: float
    low: float
    high: float
    decision: str
    reasons: str
    effects: dict[str, float]
    missing: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Assessments:
    """One entry for each row that was assessed."""

    score: Floats
    low: Floats
    high: Floats
    decision: NDArray[np.int8]  # indices into DECISIONS
    missing: Flags
    effects: Floats | None  # points that each feature adds or costs, against a healthy newcomer
    samples_effect: float  # points by which adapting moved the healthy newcomer itself
    vetoed: Flags  # the model would have let this row reach the threshold at risk 5
    missing_cost: Floats  # points by which missing values lowered `low`

    def reasons(self) -> list[str]:
        """A short line for each row, such as "risk -27, ram -8".

        It names up to three causes, largest first; for a row that is not trusted, costs come before gains.
        """
        if self.effects is None:
            raise InvalidInput("These rows were assessed without reasons", "Pass reasons=True to assess")
        lines: list[str] = []
        for start in range(0, len(self.score), _CHUNK):
            part = slice(start, start + _CHUNK)
            lines += self._lines(self.effects[part], part)
        return lines

    def _lines(self, effects: Floats, part: slice) -> list[str]:
        points = np.empty((len(effects), len(_CAUSES)), np.int32)
        points[:, :-1] = np.where(self.missing[part], 0, effects).round().clip(-_MOST_POINTS, _MOST_POINTS)
        points[:, -1] = max(-_MOST_POINTS, min(round(self.samples_effect), _MOST_POINTS))
        weight = np.abs(points) + (_MOST_POINTS + 1) * ((points < 0) & (self.decision[part, None] < 2))
        causes = np.argsort(-weight, axis=1, kind="stable")[:, :_NAMED]
        phrases = _phrases()[causes, np.take_along_axis(points, causes, axis=1)]
        lines = [f"{first}{second}{third}"[2:] for first, second, third in phrases.tolist()]

        costs = self.missing_cost[part].round().astype(int)
        noted = np.flatnonzero(costs)
        patterns = np.packbits(self.missing[part][noted], axis=1)[:, 0]
        for row, pattern, cost in zip(noted.tolist(), patterns.tolist(), costs[noted].tolist(), strict=True):
            lines[row] = f"{_missing(pattern)} up to -{cost}, {lines[row]}".removesuffix(", ")
        for row in np.flatnonzero(self.vetoed[part]).tolist():
            lines[row] = f"{_VETO}, {lines[row]}".removesuffix(", ")
        return [line or _NOTHING for line in lines]


@cache
def _phrases() -> NDArray[np.object_]:
    """Every ", cause +n", by cause and points; negative points index from the end."""
    points = [*range(_MOST_POINTS + 1), *range(-_MOST_POINTS, 0)]
    return np.array([[f", {cause} {n:+d}" if n else "" for n in points] for cause in _CAUSES], dtype=object)


@cache
def _missing(pattern: int) -> str:
    flags = np.unpackbits(np.array([pattern], np.uint8))
    return "missing " + " and ".join(name for name, flag in zip(FEATURES, flags, strict=True) if flag)
