"""The running server: its broker, its batches and its background work, started and stopped together."""

import asyncio
import signal
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from fleettrust.errors import FleettrustError, InvalidInput
from fleettrust.server import webhooks
from fleettrust.server.accounts import AccessSync, DatabaseAccounts
from fleettrust.server.broker.embedded import EmbeddedBroker
from fleettrust.server.broker.interface import Broker
from fleettrust.server.broker.mosquitto.broker import MosquittoBroker
from fleettrust.server.deployment import Deployment
from fleettrust.server.home import Home
from fleettrust.server.judging.models import follow_policy
from fleettrust.server.ledger.anchoring import Anchoring, open_fabric
from fleettrust.server.monitoring import housekeeping
from fleettrust.server.onboarding.activity import Activity
from fleettrust.server.onboarding.intake import Intake
from fleettrust.server.pacing import repeat
from fleettrust.server.ssi import upkeep
from fleettrust.server.ssi.authority import renew_tls
from fleettrust.server.ssi.invitations import note_listening_port
from fleettrust.server.store.log import read_head

_LAST_DRAIN_SECONDS = 5


@dataclass(frozen=True)
class Server:
    deployment: Deployment
    broker: Broker
    mqtt_port: int
    activity: Activity
    anchoring: Anchoring | None


@asynccontextmanager
async def running(deployment: Deployment, mqtt_port: int | None = None) -> AsyncIterator[Server]:
    """Serve for as long as the block lasts. Leaving it answers what has arrived, and then stops."""
    async with AsyncExitStack() as stack:
        stack.enter_context(only_server(deployment.home))
        await asyncio.to_thread(_prepare, deployment)

        accounts = DatabaseAccounts(deployment)
        broker = _broker(deployment, accounts, mqtt_port)
        access = AccessSync(deployment, broker)
        anchoring = None
        if fabric := open_fabric(deployment):
            anchoring = Anchoring(deployment, fabric)
            stack.callback(anchoring.close)
        intake = Intake(deployment, broker, access, anchoring)

        await broker.start(intake.receive)
        stack.push_async_callback(broker.stop)
        port = broker.port if isinstance(broker, EmbeddedBroker) else deployment.config.mqtt.port
        note_listening_port(deployment, port)
        stack.callback(note_listening_port, deployment, 0)

        chores = [
            access.run(),
            repeat(accounts.save_sightings, 0.5),
            *([anchoring.run()] if anchoring else []),
            *housekeeping.chores(deployment, lambda: broker.connected),
            *webhooks.chores(deployment),
            *upkeep.chores(deployment),
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                background = [tasks.create_task(chore) for chore in chores]
                batches = tasks.create_task(intake.run())
                yield Server(deployment, broker, port, intake.activity, anchoring)
                intake.close()
                await batches
                with suppress(TimeoutError, FleettrustError):  # what is left stays in the outbox
                    await asyncio.wait_for(access.drain(), _LAST_DRAIN_SECONDS)
                for task in background:
                    task.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


@contextmanager
def running_in_thread(deployment: Deployment, mqtt_port: int | None = None) -> Iterator[Server]:
    """`running`, for a caller that has no event loop."""
    started: Future[Server] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        async with running(deployment, mqtt_port) as server:
            started.set_result(server)
            await asyncio.wrap_future(stop)

    with ThreadPoolExecutor(1, "server") as thread:
        served = thread.submit(asyncio.run, serve())
        try:
            either: list[Future[Any]] = [started, served]
            wait(either, return_when=FIRST_COMPLETED)
            if started.done():
                yield started.result()
        finally:
            if not stop.done():
                stop.set_result(None)
        served.result()


def until_signalled() -> asyncio.Event:
    """An event that SIGTERM and Ctrl-C set."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop


def only_server(home: Home) -> AbstractContextManager[object]:
    try:
        return FileLock(home.path / "serve.lock", mode=0o600).acquire(timeout=0)
    except Timeout:
        raise InvalidInput(f"A server is already running on {home.path}", "Stop it first.") from None


def _prepare(deployment: Deployment) -> None:
    """Everything slow, so that the first device does not wait for it."""
    follow_policy(deployment)
    renew_tls(deployment)
    with deployment.database.read() as connection:
        head = read_head(connection)
        deployment.signer(head.signer)
        deployment.models.active(connection, head.model, head.generation)


def _broker(deployment: Deployment, accounts: DatabaseAccounts, port: int | None) -> Broker:
    home, mqtt = deployment.home, deployment.config.mqtt
    if deployment.config.mosquitto:
        if port not in (None, mqtt.port):
            raise InvalidInput(
                "Mosquitto has a port of its own", "Set it in its configuration and in config.toml."
            )
        return MosquittoBroker(accounts, deployment.config.mosquitto, home=home.path)
    port = mqtt.port if port is None else port
    return EmbeddedBroker(
        accounts, bind=mqtt.bind, port=port, certificate=home.tls_certificate, key=home.tls_key
    )
