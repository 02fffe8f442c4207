"""A trusted device is hijacked, cut off, mended and readmitted, all over MQTT."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from time import monotonic

import msgspec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fleettrust.device.link import tls_context
from fleettrust.errors import InvalidInput, VerificationFailed
from fleettrust.evaluation.fleet import SimulatedDevice
from fleettrust.identity.encoding import unb64
from fleettrust.protocol.broker_password import broker_password
from fleettrust.server.fleet import show_device
from fleettrust.server.monitoring.addresses import assign_addresses
from fleettrust.server.monitoring.evidence import rule_on_evidence
from fleettrust.server.monitoring.importing import import_evidence
from fleettrust.server.runtime import Server
from fleettrust.tables.source import Upload

_BY = "demo"
_ADDRESS, _CONTROLLER = "192.0.2.17", "203.0.113.66"  # for documentation only, and never contacted
_PATIENCE_SECONDS = 20


class Stage(msgspec.Struct):
    what: str
    decision: str
    score: float
    risk: int
    reputation: int
    connection: str
    """What the device's application connection really met."""


class Hijacked(msgspec.Struct):
    id: str
    name: str
    steps: list[Stage]
    cut_off_ms: float
    """From the start of the alert's import to the broker closing the connection."""


def hijack(server: Server, device: SimulatedDevice) -> Hijacked:
    """`device` must be trusted, with a few points to spare: the offence costs it a level of reputation."""
    deployment, healthy, device_id = server.deployment, device.health, device.verdict.device
    if device.verdict.decision != "trusted":
        raise InvalidInput(f"Device {device_id} is not trusted, so it has no access to lose")
    steps = []

    def step(what: str, connection: str) -> None:
        shown = show_device(deployment, device_id)
        risk, reputation = (int(shown.inputs[name].value or 0) for name in ("risk", "reputation"))
        steps.append(Stage(what, shown.device.decision, shown.device.score, risk, reputation, connection))

    def report_until_settled() -> None:
        limits = deployment.config.monitoring
        for _ in range(limits.window_reports // 2 + limits.confirm_reports):
            device.report()

    assign_addresses(deployment, [(device_id, _ADDRESS)], by=_BY)
    with _application(device) as client:
        _expect(client.is_connected(), "a trusted device could not log in")
        step("it uses its own topics", "open")

        device.health = replace(healthy, cpu=0.98)
        report_until_settled()
        client.loop(0)
        step("malware takes its CPU", "open" if client.is_connected() else "closed by the broker")

        started = monotonic()
        import_evidence(deployment, Upload("eve.json", _suricata_alert(deployment.clock())), by=_BY)
        rule_on_evidence(deployment, "confirmed", "the switch port is the device's", device=device_id, by=_BY)
        _expect(
            _pump(client, lambda: not client.is_connected()), "the broker left a hijacked device connected"
        )
        cut_off_ms = round(1000 * (monotonic() - started), 1)
        step("Suricata sees it call a botnet", "closed by the broker")
    with _application(device) as client:
        _expect(not client.is_connected(), "the broker let a hijacked device back in")
        step("it tries to log in again", "refused")

    device.health = healthy
    report_until_settled()
    step("it is reflashed, and reports clean", "none")
    rule_on_evidence(deployment, "mended", "reflashed, with a new password", device=device_id, by=_BY)
    _expect(device.report().access, "the mended device was not readmitted")
    deadline, readmitted = monotonic() + _PATIENCE_SECONDS, False
    while not readmitted and monotonic() < deadline:  # Mosquitto learns of it from the outbox
        with _application(device) as client:
            readmitted = client.is_connected()
    _expect(readmitted, "the broker kept a mended device out")
    step("the operator marks the alert as mended", "open")
    return Hijacked(device_id, device.name, steps, cut_off_ms)


@contextmanager
def _application(device: SimulatedDevice) -> Iterator[Client]:
    """An ordinary MQTT client with the device's login, once the broker has answered it."""
    server, verdict = device.session.server, device.verdict
    answers: list[ReasonCode] = []
    client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
    client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
    client.tls_set_context(tls_context(server.ca))
    password = broker_password(unb64(device.session.state.link_secret), verdict.link_key)
    client.username_pw_set(verdict.device, password)
    client.connect(server.host, server.port)
    try:
        _expect(_pump(client, lambda: bool(answers) or not client.socket()), "the broker did not answer")
        yield client
    finally:
        client.disconnect()
        if connection := client.socket():
            connection.close()


def _pump(client: Client, done: Callable[[], bool]) -> bool:
    deadline = monotonic() + _PATIENCE_SECONDS
    while not done() and monotonic() < deadline:
        client.loop(0.1)
    return done()


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise VerificationFailed(f"The demo failed: {otherwise}")


def _suricata_alert(now: float) -> bytes:
    """A synthetic line of an EVE log."""
    rule = {"signature_id": 1000001, "severity": 1, "signature": "Botnet check-in (synthetic)"}
    event = {
        "timestamp": datetime.fromtimestamp(now, UTC).isoformat(),
        "event_type": "alert",
        "src_ip": _ADDRESS,
        "dest_ip": _CONTROLLER,
        "proto": "TCP",
        "app_proto": "http",
        "direction": "to_server",
        "flow": {"pkts_toserver": 4, "pkts_toclient": 3},
        "alert": rule | {"metadata": {"signature_severity": ["Critical"]}},
    }
    return json.dumps(event).encode()
