"""Table III, Eq. 10 and Figures 8 and 9, from the timed trials."""

from collections.abc import Sequence
from statistics import fmean

import msgspec

from fleettrust.evaluation.paper.accuracy import BASES, mean_and_spread
from fleettrust.evaluation.paper.timing import FEW, Trial, Wave

_STAGES = {"ssi": ("identity", "verdict"), "dlt": ("ledger", "fabric"), "inference": ("score",)}


class Latency(msgspec.Struct):
    """Eq. 10: what one of five devices waits, in ms. A stage counts for as long as a batch spends in it."""

    ssi: float
    mqtt: float
    """All that the other three leave of the total."""
    dlt: float
    inference: float
    total: float

    def per_device(self, devices: int, devices_per_transaction: float) -> float:
        """Eq. 10's prediction: devices share one inference, and a transaction's devices share its cost."""
        return self.ssi + self.mqtt + self.dlt / devices_per_transaction + self.inference / devices


class Fleet(msgspec.Struct):
    devices: int
    per_s: float
    spread: float | None
    devices_per_transaction: float
    ms_per_device: float
    eq10_ms_per_device: float | None
    """For devices that start together: the prediction from what a lone device waits."""


class Timing(msgspec.Struct):
    base: str
    batched: bool
    five_devices_ms: float
    five_devices_spread: float | None
    devices_per_s: float
    """For the largest fleet."""
    devices_per_s_spread: float | None
    latency_ms: Latency
    fleets: list[Fleet]


def timing_table(trials: Sequence[Trial]) -> list[Timing]:
    return [_timing(trials, base, batched) for base in BASES for batched in (True, False)]


def _timing(trials: Sequence[Trial], base: str, batched: bool) -> Timing:
    def waves(size: int, batched: bool) -> list[Wave]:
        return [t.waves[size] for t in trials if (t.base, t.batched) == (base, batched) and size in t.waves]

    lone = _latency(waves(FEW, batched=False)) if batched else None
    fleets = [_fleet(size, waves(size, batched), lone) for size in trials[0].waves]
    return Timing(
        base,
        batched,
        *mean_and_spread([1000 * wave.seconds for wave in waves(FEW, batched)]),
        fleets[-1].per_s,
        fleets[-1].spread,
        _latency(waves(FEW, batched)),
        fleets,
    )


def _latency(waves: Sequence[Wave]) -> Latency:
    terms = {
        term: 1000 * fmean(sum(wave.stage_seconds.get(name, 0) for name in stages) for wave in waves)
        for term, stages in _STAGES.items()
    }
    total = 1000 * fmean(wait for wave in waves for wait in wave.waits)
    return Latency(**terms, mqtt=total - sum(terms.values()), total=total)


def _fleet(size: int, waves: Sequence[Wave], lone: Latency | None) -> Fleet:
    per_transaction = size / fmean(len(set(wave.transactions)) for wave in waves)
    return Fleet(
        size,
        *mean_and_spread([size / wave.seconds for wave in waves]),
        per_transaction,
        1000 * fmean(wave.seconds for wave in waves) / size,
        lone.per_device(size, per_transaction) if lone else None,
    )
