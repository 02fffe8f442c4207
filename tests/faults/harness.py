"""Faults that land on a working fleet, and the checks after them."""

import asyncio
import os
from collections import Counter
from contextlib import asynccontextmanager
from random import Random

from tests.faults.checks import check_all
from tests.faults.fleet import Fleet
from tests.faults.processes import PATIENCE_SECONDS

SEED = int(os.environ.get("FLEETTRUST_FAULT_SEED", "0"))


async def until(holds):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not holds():  # noqa: ASYNC110 (any condition, which no event could stand for)
            await asyncio.sleep(0.005)


class Harness:
    def __init__(self, site, seed=SEED):
        self.site = site
        self.random = Random(seed)
        self.fleet = Fleet(site, Random(self.random.random()))
        self.counts = Counter()

    @asynccontextmanager
    async def round(self):
        """The fleet works during the block and a little after it. Then it rests, and all is checked."""
        async with self.fleet.at_work():
            yield
            await self.progress(20)
        await asyncio.to_thread(self.site.command, check_all, self.fleet)
        self.site.check_servers()
        self.counts["checks"] += 1

    async def progress(self, verdicts):
        goal = self.fleet.answered.total() + verdicts
        await until(lambda: self.fleet.answered.total() >= goal)

    async def kill_and_start(self, names):
        """SIGKILL these together, at a moment when requests await their replies."""
        parts = [await asyncio.to_thread(self.site.part, name) for name in names]
        in_flight = self.fleet.network.in_flight
        in_flight.clear()  # some were lost to the last fault, and are in nobody's hands
        await self.progress(self.random.randint(5, 30))
        await asyncio.sleep(self.random.uniform(0, 0.02))
        await until(lambda: in_flight)
        self.counts["requests in flight at a kill"] += len(in_flight)
        for name, part in zip(names, parts, strict=True):
            part.kill()
            self.counts[f"kills of {name}"] += 1
        await asyncio.sleep(self.random.uniform(0, 0.5))
        for part in parts:
            await asyncio.to_thread(part.start)

    def summary(self):
        fleet = self.fleet
        totals = {"devices": len(fleet.devices), "verdicts": fleet.answered.total()}
        counts = {**self.counts, **totals, "revocations": len(fleet.revoked), **fleet.events}
        return "\n".join(
            f"{count:8,} {name}" for name, count in sorted((counts | fleet.network.fates).items())
        )
