"""A device's identity and standing, kept in one folder."""

import hmac
import logging
import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from platformdirs import user_data_path

from fleettrust.device.exchange import exchange
from fleettrust.device.session import Session
from fleettrust.device.state import KnownServer, State, new_link_secret
from fleettrust.device.telemetry import Sensors, measure, with_dates
from fleettrust.errors import InvalidInput, NotFound, Unreachable, VerificationFailed
from fleettrust.files import write_private
from fleettrust.identity.attestation import AttestingSigner
from fleettrust.identity.encoding import b64, parse_json, unb64
from fleettrust.identity.signer import Signer
from fleettrust.keys.roots import delete_key, open_key
from fleettrust.keys.settings import RootSettings
from fleettrust.protocol.broker_password import broker_password
from fleettrust.protocol.invitation import Invitation
from fleettrust.protocol.messages import PeerFeedback, Refused, Telemetry, Verdict
from fleettrust.protocol.topics import application_prefix

logger = logging.getLogger(__name__)

_READINGS_PER_REPORT = 6


@dataclass(frozen=True)
class BrokerLogin:
    """What any MQTT client needs to use the device's own topics."""

    host: str
    port: int
    ca_file: Path
    username: str
    password: str = field(repr=False)
    client_id: str = field(repr=False)
    """Secret too: on Mosquitto, whoever names a client id ends that client's connection."""
    topic_prefix: str


class Agent:
    """Calls block. Several processes may share the folder, and take turns."""

    def __init__(
        self, home: Path | str | None = None, root: RootSettings | None = None, timeout: float = 30
    ) -> None:
        """`root` is remembered after the first time. `timeout` bounds the retries of each call."""
        self.home = Path(home or user_data_path("fleettrust") / "device").expanduser().absolute()
        self._root = root
        self._timeout = timeout
        self._state_file = self.home / "device.json"
        self._ca_file = self.home / "broker-ca.crt"

    def did(self) -> str:
        """The device's DID. The first call makes its key."""
        with self._turn(create=True) as state, self._key(state) as signer:
            return signer.did

    def onboard(
        self, invitation: str | Invitation, telemetry: Telemetry | None = None, voucher: str | None = None
    ) -> Verdict:
        """Join the invitation's server. Without `telemetry`, this machine is measured."""
        parsed = Invitation.parse(str(invitation))
        telemetry = telemetry or measure()
        with self._turn(create=True) as state:
            server = KnownServer.from_invitation(parsed, state.server)
            return self._send(
                state, server, telemetry, attest=True, invitation=parsed.signer(), voucher=voucher
            )

    def report(self, telemetry: Telemetry | None = None, feedback: Sequence[PeerFeedback] = ()) -> Verdict:
        telemetry = telemetry or measure()
        with self._turn() as state:
            return self._send(state, self._server(state), telemetry, feedback=list(feedback))

    def rotate_key(self, telemetry: Telemetry | None = None) -> Verdict:
        """Move to a new key and DID under the same root. The id, topics and history stay."""
        telemetry = telemetry or measure()
        with self._turn() as state:
            server = self._server(state)
            with self._key(state, ahead=1, create=True):
                # The broker password changes too, or a stolen copy of the folder would keep its access.
                state.next_link_secret = state.next_link_secret or new_link_secret()
            return self._send(state, server, telemetry)

    def reports(self, stop: threading.Event | None = None, every: float | None = None) -> Iterator[Verdict]:
        """Report now, and then as often as the server asks, through any outage, until `stop` is set."""
        stop, telemetry = stop or threading.Event(), measure()
        sensors = Sensors()
        while not stop.is_set():
            try:
                yield self.report(telemetry)
            except (Unreachable, Refused, VerificationFailed) as error:
                if isinstance(error, Refused) and error.code != "busy":
                    raise
                logger.warning("%s", error)
            pause = (every or self.verdict().report_every) * random.uniform(0.9, 1.1) / _READINGS_PER_REPORT
            readings = [sensors.read() for _ in range(_READINGS_PER_REPORT) if not stop.wait(pause)]
            telemetry = with_dates(readings)

    def verdict(self) -> Verdict:
        """The last verdict, with the present credential."""
        state = self._load()
        if state.verdict is None:
            raise self._not_onboarded()
        return msgspec.structs.replace(state.verdict, credential=state.credential)

    def broker_login(self) -> BrokerLogin:
        """The broker accepts it for as long as the device has access."""
        state, verdict = self._load(), self.verdict()
        server, password = self._server(state), broker_password(unb64(state.link_secret), verdict.link_key)
        if password is None:
            raise InvalidInput("The server's link key is unusable")
        prefix = application_prefix(verdict.device)
        # 22 letters and digits, which every broker takes.
        client_id = hmac.digest(unb64(state.link_secret), b"fleettrust client id v1", "sha256")[:11].hex()
        return BrokerLogin(
            server.host, server.port, self._ca_file, verdict.device, password, client_id, prefix
        )

    def forget_server(self) -> None:
        """Keep the key, and drop the server and its checkpoint, so as to join another."""
        with self._turn() as state:
            if state.verdict:
                self._keep_receipt(state.verdict)
            self._save(State(root=state.root, key_number=state.key_number, seq=state.seq))

    def _keep_receipt(self, verdict: Verdict) -> Path:
        """It may be the proof of a history that the server no longer shows."""
        kept = self.home / f"receipt-{verdict.time}.json"
        write_private(kept, msgspec.json.encode(verdict.receipt))
        return kept

    def _send(
        self, state: State, server: KnownServer, telemetry: Telemetry, attest: bool = False, **parts: Any
    ) -> Verdict:
        telemetry = _checked(telemetry)
        if state.next_link_secret and state.verdict:
            return self._hand_over(state, server, telemetry, **parts)
        with self._key(state) as signer:
            return self._exchange(state, server, signer, telemetry, signer if attest else None, **parts)

    def _hand_over(self, state: State, server: KnownServer, telemetry: Telemetry, **parts: Any) -> Verdict:
        try:
            with self._key(state) as old, self._key(state, ahead=1) as new:
                verdict = self._exchange(state, server, old, telemetry, new, successor=new, **parts)
        except Refused as refused:
            if refused.code != "retired":
                raise
            # The server took the new key before, and its reply was lost.
            with self._key(state, ahead=1) as new:
                verdict = self._exchange(state, server, new, telemetry, None, **parts)
        state.key_number += 1
        state.link_secret, state.next_link_secret = state.next_link_secret or state.link_secret, None
        self._save(state)
        delete_key(state.root, self.home / "keys", f"key-{state.key_number - 1}")
        return verdict

    def _exchange(
        self,
        state: State,
        server: KnownServer,
        signer: Signer,
        telemetry: Telemetry,
        attesting: Signer | None,
        **parts: Any,
    ) -> Verdict:
        session = Session(state, server, signer, state.root.kind)

        def send(**more: Any) -> Verdict:
            def sign() -> bytes:
                request = session.request(telemetry, **parts, **more)
                self._save(state)
                return request

            verdict = exchange(session, sign, self._timeout)
            if session.superseded:
                kept = self._keep_receipt(session.superseded)
                logger.warning(
                    "The server was restored from a backup. The last receipt before is in %s", kept
                )
            if verdict.ca or not self._ca_file.exists():
                write_private(self._ca_file, server.ca.encode())
            self._save(state)
            return verdict

        if not isinstance(attesting, AttestingSigner):
            return send()
        try:
            evidence = attesting.attestation()
            try:
                return send(attestation=evidence)
            except Refused as refused:
                if refused.challenge is None:
                    raise
                return send(attestation=evidence, activation=b64(attesting.activate(refused.challenge)))
        except (NotFound, Refused) as error:
            if isinstance(error, Refused) and error.code != "attestation":
                raise
            logger.warning("The TPM is not attested, so it earns no security level. %s", error)
        return send()

    @contextmanager
    def _turn(self, create: bool = False) -> Iterator[State]:
        if not create and not self._state_file.exists():
            raise self._not_onboarded()
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.home / "device.lock", mode=0o600):
            is_new = not self._state_file.exists()
            state = State() if is_new else self._load()
            if self._root and self._root != RootSettings(kind=state.root.kind):  # the kind alone repeats it
                state.root = self._root
            if is_new:
                with self._key(state, create=True):
                    self._save(state)
            yield state

    def _key(self, state: State, ahead: int = 0, create: bool = False) -> AbstractContextManager[Signer]:
        return open_key(state.root, self.home / "keys", f"key-{state.key_number + ahead}", create=create)

    def _load(self) -> State:
        if not self._state_file.exists():
            raise self._not_onboarded()
        return parse_json(self._state_file.read_bytes(), State, f"The device's state in {self._state_file}")

    def _save(self, state: State) -> None:
        write_private(self._state_file, msgspec.json.encode(state))

    def _server(self, state: State) -> KnownServer:
        if state.server is None:
            raise self._not_onboarded()
        return state.server

    def _not_onboarded(self) -> NotFound:
        return NotFound(
            f"No device in {self.home} has been onboarded", "Run `fleettrust device onboard INVITATION`."
        )


def _checked(telemetry: Telemetry) -> Telemetry:
    """A struct checks its ranges only when decoded, and JSON would turn NaN into null."""
    try:
        return msgspec.convert(msgspec.to_builtins(telemetry, enc_hook=float), Telemetry, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The telemetry is wrong: {error}", "Fractions run from 0 to 1.") from None
