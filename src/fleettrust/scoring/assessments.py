"""What a trust model says of one device or of many."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fleettrust.errors import InvalidInput
from fleettrust.scoring.decision import DECISIONS
from fleettrust.scoring.features import FEATURES, Flags, Floats

_CAUSES = (*FEATURES, "samples", "uncertainty", "missing")
_SAMPLES, _UNCERTAINTY, _MISSING = range(len(FEATURES), len(_CAUSES))
_PROBATION, _TRUSTED = DECISIONS.index("probation"), DECISIONS.index("trusted")
_USUAL_MARGIN = 4  # points; only a wider interval is a reason in itself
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

    def figures(self) -> Floats:
        """Score, low and high, rounded down, so that none is shown at a threshold that it did not reach."""
        return np.asarray(np.floor(np.array([self.score, self.low, self.high]) * 100) / 100)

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
        missing, decision = self.missing[part], self.decision[part]
        margin = self.score[part] - self.low[part] - self.missing_cost[part]
        exact = np.empty((len(effects), len(_CAUSES)))
        exact[:, :_SAMPLES] = np.where(missing, 0, effects)
        exact[:, _SAMPLES] = self.samples_effect
        exact[:, _UNCERTAINTY] = -margin * ((decision == _PROBATION) & (margin > _USUAL_MARGIN))
        exact[:, _MISSING] = -self.missing_cost[part]
        points = np.rint(exact.clip(-_MOST_POINTS, _MOST_POINTS, out=exact), out=exact).astype(np.int32)
        weight = np.abs(points) + (_MOST_POINTS + 1) * ((points < 0) & (decision[:, None] != _TRUSTED))
        # Sorting numbers that end in their cause is several times quicker than argsort.
        causes = np.sort(np.arange(len(_CAUSES), dtype=np.int32) - weight * len(_CAUSES))[:, :_NAMED] % len(
            _CAUSES
        )
        points = points[np.arange(len(points))[:, None], causes]
        phrases = _phrases()[causes, points]
        absent = (causes == _MISSING) & (points != 0)
        if absent.any():
            patterns = np.packbits(missing[absent.any(axis=1)], axis=1)[:, 0]
            phrases[absent] = list(map(_missing, patterns.tolist(), points[absent].tolist()))
        vetoed = self.vetoed[part]
        if vetoed.any():
            phrases[vetoed, 0] = f", {_VETO}" + phrases[vetoed, 0]
        return [f"{a}{b}{c}"[2:] or _NOTHING for a, b, c in zip(*phrases.T.tolist(), strict=True)]


@cache
def _phrases() -> NDArray[np.object_]:
    """Every ", cause +n", by cause and points; negative points index from the end."""
    points = [*range(_MOST_POINTS + 1), *range(-_MOST_POINTS, 0)]
    return np.array([[f", {cause} {n:+d}" if n else "" for n in points] for cause in _CAUSES], dtype=object)


@cache
def _missing(pattern: int, points: int) -> str:
    flags = np.unpackbits(np.array([pattern], np.uint8))
    names = "/".join(name for name, flag in zip(FEATURES, flags, strict=True) if flag)
    return f", missing {names} {points:+d}"
