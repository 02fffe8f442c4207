"""Table III, Eq. 10 and Figures 8 and 9: simulated devices onboard to the real server, over MQTT with TLS.

The server scores with the default rule, learned by each family of base. The printed rule admits no device.
"""

import tempfile
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from statistics import fmean
from time import perf_counter

import msgspec
from msgspec.structs import replace

from fleettrust.evaluation.demo.stage import stage
from fleettrust.evaluation.fleet import HEALTHY, SimulatedDevice, all_at_once, paper_fleet
from fleettrust.evaluation.paper.accuracy import BASES, mean_and_spread
from fleettrust.server.judging.model_versions import FleetModel
from fleettrust.server.judging.models import activate, in_force, on_default_base
from fleettrust.server.runtime import Server

FEW = 5
FLEET_SIZES = (10, 20, 30, 40, 50)
MOST_FLEET_RUNS = 3
"""Whole fleets take most of the time, so only the first runs onboard them."""
_TERMS = {"ssi": ("identity",), "dlt": ("ledger", "fabric"), "inference": ("score",)}


class Throughput(msgspec.Struct):
    devices: int
    per_s: float
    spread: float | None


class Latency(msgspec.Struct):
    """Eq. 10: what one of five devices waits, in ms. A stage counts for as long as a batch spends in it."""

    ssi: float
    mqtt: float
    """All that the other three leave of the total."""
    dlt: float
    inference: float
    total: float
    devices_per_batch: float


class Timing(msgspec.Struct):
    base: str
    batched: bool
    five_devices_ms: float
    five_devices_spread: float | None
    devices_per_s: float
    """For 50 devices."""
    devices_per_s_spread: float | None
    latency_ms: Latency
    throughput: list[Throughput]


@dataclass(frozen=True)
class Trial:
    base: str
    batched: bool
    seconds: dict[int, float]
    """By the number of devices, until the last one holds its verdict."""
    waits: list[float]
    """Of each of the five devices. The next two fields are of those five too."""
    batches: int
    stage_seconds: dict[str, float]
    """For a batch, on average."""


def trials(runs: int, seed: int, scratch: Path, *, fabric: bool) -> Generator[Trial, None, None]:
    """Two for each base in each run. The bases take turns, so that none meets a fuller database."""
    scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="paper-", dir=scratch) as folder,
        stage(Path(folder) / "home", fabric=fabric) as server,
    ):
        recipe = in_force(server.deployment)[1].recipe
        models = {base: on_default_base(replace(recipe, family=base)) for base in BASES}
        for run in range(runs):
            sizes = FLEET_SIZES if run < MOST_FLEET_RUNS else ()
            for base, model in models.items():
                _put_to_work(server, model)
                for batched in (True, False):
                    yield _trial(server, base, batched, sizes, seed + run)


def timing_table(done: Sequence[Trial]) -> list[Timing]:
    def case(trial: Trial) -> tuple[str, bool]:
        return trial.base, not trial.batched

    return [_timing(list(alike)) for _, alike in groupby(sorted(done, key=case), case)]


def _put_to_work(server: Server, model: FleetModel) -> None:
    with server.deployment.change() as change:
        activate(change, model, f"score with {model.recipe.family}", devices=[])


def _trial(server: Server, base: str, batched: bool, sizes: Sequence[int], seed: int) -> Trial:
    few = _invited(server, FEW, seed)
    before = dict(server.activity.stage_totals)
    elapsed, waits = _onboard(few, batched)
    seconds = {FEW: elapsed}
    counts: Counter[str] = Counter()
    spent: dict[str, float] = {}
    for name, (count, total) in dict(server.activity.stage_totals).items():
        count_before, total_before = before.get(name, (0, 0.0))
        counts[name], spent[name] = count - count_before, total - total_before

    if batched:
        seconds |= {size: _onboard(_invited(server, size, seed), batched)[0] for size in sizes}
    elif sizes:  # one at a time, a small fleet is the start of the largest
        finished = list(accumulate(_onboard(_invited(server, max(sizes), seed), batched)[1]))
        seconds |= {size: finished[size - 1] for size in sizes}
    batches = counts["score"]
    return Trial(base, batched, seconds, waits, batches, {name: spent[name] / batches for name in spent})


def _invited(server: Server, count: int, seed: int) -> list[SimulatedDevice]:
    """One more onboards first, untimed, so that the model is warm and the ledger has caught up."""
    *fleet, first = paper_fleet(server.deployment, count + 1, seed)
    first.health = HEALTHY
    first.report()
    return fleet


def _onboard(fleet: Sequence[SimulatedDevice], batched: bool) -> tuple[float, list[float]]:
    """The seconds that the whole fleet took, and that each device waited."""

    def wait(device: SimulatedDevice) -> float:
        started = perf_counter()
        device.report()
        return perf_counter() - started

    started = perf_counter()
    waits = all_at_once(fleet, wait) if batched else [wait(device) for device in fleet]
    return perf_counter() - started, waits


def _timing(alike: Sequence[Trial]) -> Timing:
    throughput = [
        Throughput(size, *mean_and_spread([size / t.seconds[size] for t in alike if size in t.seconds]))
        for size in FLEET_SIZES
    ]
    terms = {
        term: 1000 * fmean(sum(trial.stage_seconds.get(name, 0) for name in stages) for trial in alike)
        for term, stages in _TERMS.items()
    }
    total = 1000 * fmean(wait for trial in alike for wait in trial.waits)
    per_batch = FEW / fmean(trial.batches for trial in alike)
    return Timing(
        alike[0].base,
        alike[0].batched,
        *mean_and_spread([1000 * trial.seconds[FEW] for trial in alike]),
        throughput[-1].per_s,
        throughput[-1].spread,
        Latency(**terms, mqtt=total - sum(terms.values()), total=total, devices_per_batch=per_batch),
        throughput,
    )
