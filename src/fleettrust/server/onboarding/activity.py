"""What a running server has lately done. It stays in memory, so that junk never grows the database."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

_KEPT = 500


@dataclass(frozen=True, slots=True)
class RecentRefusal:
    time: int
    code: str
    cause: str
    did: str | None
    """The sender, where its signature held."""


class Activity:
    def __init__(self) -> None:
        self.verdicts: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        # Kept apart, so that unsigned junk cannot push out a device that waits for its owner.
        self.signed_refusals: deque[RecentRefusal] = deque(maxlen=_KEPT)
        self.unsigned_refusals: deque[RecentRefusal] = deque(maxlen=_KEPT)
        self.stage_seconds: dict[str, deque[float]] = {}
        """For each stage, how long each recent batch spent in it."""

    def refused(self, refusal: RecentRefusal) -> None:
        self.refusals[refusal.code] += 1
        (self.signed_refusals if refusal.did else self.unsigned_refusals).append(refusal)

    def timed(self, seconds: Mapping[str, float]) -> None:
        for stage, taken in seconds.items():
            self.stage_seconds.setdefault(stage, deque(maxlen=_KEPT)).append(taken)

    def median_milliseconds(self) -> dict[str, float]:
        return {stage: round(1000 * median(taken), 2) for stage, taken in list(self.stage_seconds.items())}
