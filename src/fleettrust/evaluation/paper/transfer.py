"""What the paper claims and does not measure: transfer from consumer devices, and poisoned samples.

The paper names three domains and gives no data for them. These synthetic profiles are our invention.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fleettrust.evaluation import shift
from fleettrust.evaluation.paper.accuracy import SAMPLE_COUNTS
from fleettrust.evaluation.shift_cases import Draw, Rng, synthetic_fleets
from fleettrust.scoring.features import FEATURES, TRUST_RANGE, Floats
from fleettrust.scoring.markov import Chain
from fleettrust.scoring.paper import paper_devices
from fleettrust.scoring.policy import Policy
from fleettrust.scoring.prior import LABEL_NOISE

UNSHIFTED = "consumer"
PROFILES = {
    UNSHIFTED: "The devices and the rule that the base was fitted on, so there is no shift.",
    "industrial": "CPU runs at 60 to 95% and the OS is over 90 days old. CPU load costs nothing, and each "
    "level of security earns 7 points in place of 4.",
    "health": "The same devices, judged more strictly: 12 points lower, with packet loss weighing four times "
    "as much.",
    "vehicle": "Packet loss doubles, to Beta(4, 6). It costs nothing up to 45%, and 20 points past that.",
}
CASES = len(PROFILES) * len(SAMPLE_COUNTS) * 2
_CPU, _LOSS, _OS = (FEATURES.index(name) for name in ("cpu", "packet_loss", "os_freshness"))


def measure(trials: int, seed: int) -> Iterator[shift.Result]:
    """Each profile at each K, with clean and with poisoned labels."""
    consumer = synthetic_fleets(np.random.default_rng(seed))
    draws = (consumer.domains["no shift"], _profile(_industrial), _profile(_health), _profile(_vehicle))
    source = replace(consumer, domains=dict(zip(PROFILES, draws, strict=True)))
    yield from shift.measure(source, SAMPLE_COUNTS, trials, seed)


def wins(cases: Iterable[shift.Result]) -> int:
    """In how many cases fleettrust's adapter has the lowest error."""
    return sum(case.mse[shift.OURS] == min(case.mse.values()) for case in cases)


def harms(cases: Iterable[shift.Result]) -> int:
    """In how many cases the base alone does better than fleettrust's adapter."""
    return sum(case.mse[shift.OURS] > case.mse[shift.BASE] for case in cases)


def _profile(change: Callable[[Floats, Rng], Floats]) -> Callable[[int, Rng], Draw]:
    """`change` turns consumer devices into the profile's, in place, and returns their points."""
    shares = Chain.default().stationary()

    def draw(count: int, rng: Rng) -> Draw:
        rows = paper_devices(count, rng, shares)
        points = change(rows, rng)
        return Draw(rows, rng.normal(points, LABEL_NOISE).clip(*TRUST_RANGE), points.clip(*TRUST_RANGE))

    return draw


def _industrial(rows: Floats, rng: Rng) -> Floats:
    rows[:, _CPU], rows[:, _OS] = rng.uniform(0.6, 0.95, len(rows)), rng.integers(1, 4, len(rows))
    return Policy(weights={"cpu": 0, "security": 7}).points(rows)


def _health(rows: Floats, rng: Rng) -> Floats:
    return Policy(weights={"packet_loss": -40}).points(rows) - 12


def _vehicle(rows: Floats, rng: Rng) -> Floats:
    rows[:, _LOSS] = rng.beta(4, 6, len(rows))
    return Policy(weights={"packet_loss": 0}).points(rows) - np.where(rows[:, _LOSS] > 0.45, 20, 0)
