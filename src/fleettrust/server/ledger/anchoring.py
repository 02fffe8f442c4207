"""Copying the local log to Fabric, in order and exactly once. The log itself is the outbox."""

import asyncio
import logging
from collections.abc import Sequence

from sqlalchemy import func, select

from fleettrust.errors import FleettrustError, VerificationFailed
from fleettrust.ledger.checkpoint import Checkpoint
from fleettrust.ledger.fabric.client import Anchor, FabricLedger
from fleettrust.server.deployment import Deployment
from fleettrust.server.pacing import Wakeup
from fleettrust.server.store.log import MOST_ENTRIES_PER_CHECKPOINT, read_checkpoint, read_head
from fleettrust.server.store.schema import anchors, checkpoints, devices, entries

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


def open_fabric(deployment: Deployment) -> FabricLedger | None:
    if deployment.config.fabric is None:
        return None
    with deployment.database.read() as connection:
        origin = read_head(connection).origin
    return FabricLedger(deployment.config.fabric.under(deployment.home.path), origin)


class Anchoring:
    def __init__(self, deployment: Deployment, fabric: FabricLedger) -> None:
        self._deployment = deployment
        self._fabric = fabric
        self._in_step = False
        self.wakeup = Wakeup()
        self.problem: str | None = None
        """Why the last attempt failed, while it does."""

    async def run(self) -> None:
        while True:
            try:
                async with self.wakeup.round():
                    if await asyncio.to_thread(self.step):
                        self.wakeup.ask()
                if self.problem:
                    logger.info("Fabric is back")
                self.problem = None
            except FleettrustError as error:
                if self.problem is None:
                    logger.warning("New admissions wait for Fabric: %s", error)
                self.problem, self._in_step = str(error), False
                await asyncio.sleep(_RETRY_SECONDS)

    def step(self) -> bool:
        """Record one batch. Returns whether there was any."""
        if not self._in_step:
            self._learn_what_landed()
            self._in_step = True
        with self._deployment.database.read() as connection:
            head = read_head(connection)
            if head.anchored == head.size:
                return False
            fitting = checkpoints.c.size <= head.anchored + MOST_ENTRIES_PER_CHECKPOINT
            end = connection.execute(select(func.max(checkpoints.c.size)).where(fitting)).scalar_one()
            batch = select(entries.c.body).where(entries.c.position.between(head.anchored, end - 1))
            bodies = [body.encode() for body in connection.scalars(batch.order_by(entries.c.position))]
            note = read_checkpoint(connection, end)
        self._store([self._fabric.record(bodies, note)])
        return True

    def close(self) -> None:
        self._fabric.close()

    def _learn_what_landed(self) -> None:
        """After a crash or an error, Fabric may hold a batch that we never heard back about."""
        theirs = self._fabric.head()
        with self._deployment.database.read() as connection:
            anchored = read_head(connection).anchored
            if theirs:
                ours = connection.scalar(select(checkpoints.c.note).where(checkpoints.c.size == theirs.size))
                if ours is None or Checkpoint.parse(ours).root != theirs.root:
                    raise VerificationFailed(
                        f"Fabric holds {theirs.size} entries, and the local log does not extend them",
                        "It was rolled back or rewritten. Run `fleettrust ledger verify`.",
                    )
        size = theirs.size if theirs else 0
        if size < anchored:
            logger.warning(
                "Fabric holds %d of the %d entries recorded on it, so they are sent again", size, anchored
            )
            self._start_again()
            anchored = 0
        if size > anchored:
            self._store(list(self._fabric.anchors(anchored)))

    def _start_again(self) -> None:
        """This network lacks what was recorded, so it is another one. The history follows; access stays."""
        with self._deployment.change() as change:
            admitted = devices.c.awaits_size.between(1, change.head.anchored)
            change.connection.execute(devices.update().where(admitted).values(awaits_size=0))
            change.connection.execute(anchors.delete())
            change.head.anchored = 0
            change.trust_changed()

    def _store(self, landed: Sequence[Anchor]) -> None:
        with self._deployment.change() as change:
            new = [anchor for anchor in landed if anchor.size > change.head.anchored]
            if new:
                rows = [{"size": anchor.size, "tx_id": anchor.tx_id, "block": anchor.block} for anchor in new]
                change.connection.execute(anchors.insert(), rows)
                change.head.anchored = new[-1].size
