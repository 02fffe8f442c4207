"""Every experiment in turn, and what `results.json` holds."""

import os
import platform
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import msgspec
import psutil
from threadpoolctl import threadpool_limits

from fleettrust.evaluation import shift
from fleettrust.evaluation.paper import accuracy, speed, timing, transfer
from fleettrust.evaluation.paper.accuracy import Accuracy, AlphaCurve, Inference, Labels
from fleettrust.evaluation.paper.speed import Timing

Progress = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""Passes on some steps, given their name and number."""


class Results(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    runs: int
    seed: int
    machine: str
    load: float
    """The machine's load average over the minute before."""
    ledger: Literal["fabric", "embedded"]
    labels: Labels
    accuracy: list[Accuracy]
    inference: list[Inference]
    alpha: list[AlphaCurve]
    transfer: list[shift.Result]
    timing: list[Timing]

    @property
    def ledger_name(self) -> str:
        return "Hyperledger Fabric" if self.ledger == "fabric" else "the embedded ledger"

    def row(self, base: str, adapter: str, k: int) -> Accuracy:
        return next(each for each in self.accuracy if (each.base, each.adapter, each.k) == (base, adapter, k))

    def inference_of(self, base: str, adapter: str, k: int) -> Inference:
        return next(
            each for each in self.inference if (each.base, each.adapter, each.k) == (base, adapter, k)
        )

    def timed(self, base: str, batched: bool) -> Timing:
        return next(each for each in self.timing if (each.base, each.batched) == (base, batched))


def reproduce(runs: int, seed: int, scratch: Path, progress: Progress) -> Results:
    """The server goes first, so that a Fabric that cannot start wastes no time."""
    fabric, load = bool(os.environ.get("FABRIC_BIN")), psutil.getloadavg()[0]
    onboarding = timing.trials(runs, seed, scratch, fabric=fabric)
    with closing(onboarding):  # Ctrl-C between two trials must stop Fabric too
        trials = list(progress(onboarding, "1/3 Onboarding over MQTT", 2 * len(accuracy.BASES) * runs))
    with threadpool_limits(1):  # on data this small, a pool's spinning triples the work
        done = [accuracy.one_run(seed, run) for run in progress(range(runs), "2/3 Tables I and II", runs)]
        shifted = list(progress(transfer.measure(runs, seed), "3/3 Transfer and poisoning", transfer.CASES))
    return Results(
        runs=runs,
        seed=seed,
        machine=f"{platform.system()} {platform.machine()} with {os.cpu_count()} cores",
        load=load,
        ledger="fabric" if fabric else "embedded",
        labels=accuracy.describe_labels(done),
        accuracy=accuracy.accuracy_table(done),
        inference=accuracy.inference_table(done),
        alpha=accuracy.alpha_curves(done),
        transfer=shifted,
        timing=speed.timing_table(trials),
    )
