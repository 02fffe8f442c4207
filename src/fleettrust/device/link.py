"""A guest's MQTT connection: one mailbox, requests out and replies in."""

import secrets
import socket
import ssl
from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Self

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from fleettrust.device.state import KnownServer
from fleettrust.errors import InvalidInput, Unreachable, VerificationFailed
from fleettrust.protocol.topics import GUEST_PASSWORD, GUEST_USER, REPLIES, REQUESTS

_CONNECT_SECONDS = 10.0
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, for which Python has no name


def tls_context(ca: str) -> ssl.SSLContext:
    """Trusts the deployment's CA alone, and ignores dates: a device may think that it is 1970."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= _NO_CHECK_TIME
    try:
        context.load_verify_locations(cadata=ca)
    except ssl.SSLError:
        raise InvalidInput("The server's CA certificate is damaged", "Ask for a new invitation.") from None
    return context


class Link:
    def __init__(self, server: KnownServer) -> None:
        self._address = f"{server.host} port {server.port}"
        self._server = server
        self._mailbox = secrets.token_urlsafe(18)
        self._received: deque[bytes] = deque(maxlen=100)
        self._client = Client(CallbackAPIVersion.VERSION2, secrets.token_hex(11), reconnect_on_failure=False)

    def __enter__(self) -> Self:
        client = self._client
        answers: list[ReasonCode] = []
        client.username_pw_set(GUEST_USER, GUEST_PASSWORD)
        client.tls_set_context(tls_context(self._server.ca))
        client.connect_timeout = _CONNECT_SECONDS
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
        client.on_subscribe = lambda _client, _data, _mid, reasons, _properties: answers.extend(reasons)
        client.on_message = lambda _client, _data, message: self._received.append(bytes(message.payload))
        try:
            client.connect(self._server.host, self._server.port, keepalive=int(2 * _CONNECT_SECONDS))
        except ssl.SSLCertVerificationError as error:
            raise VerificationFailed(
                f"The broker at {self._address} is not the one in the invitation: {error.verify_message}",
                "Check the address, or ask for a new invitation.",
            ) from None
        except (OSError, UnicodeError) as error:
            raise self._unreachable(str(error)) from None
        if isinstance(connection := client.socket(), socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self._expect(answers, "the connection")
            client.subscribe(REPLIES + self._mailbox)
            self._expect(answers, "the subscription")
        except Unreachable:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        if connection := self._client.socket():
            connection.close()

    def ask(self, request: bytes, seconds: float) -> Iterator[bytes]:
        """Publish, and yield whatever comes to the mailbox in that time. Only a reply proves delivery."""
        self._client.publish(REQUESTS + self._mailbox, request)
        deadline = monotonic() + seconds
        while self._wait(lambda: bool(self._received), deadline):
            yield self._received.popleft()

    def _expect(self, answers: list[ReasonCode], what: str) -> None:
        if not self._wait(lambda: bool(answers), monotonic() + _CONNECT_SECONDS):
            raise self._unreachable(f"it did not acknowledge {what}")
        if (reason := answers.pop()).is_failure:
            raise self._unreachable(f"it refused {what}: {reason}")

    def _wait(self, done: Callable[[], bool], deadline: float) -> bool:
        while not done() and (left := deadline - monotonic()) > 0:
            if self._client.loop(min(left, 1.0)) != MQTTErrorCode.MQTT_ERR_SUCCESS and not done():
                raise self._unreachable("the connection was lost")
        return done()

    def _unreachable(self, cause: str) -> Unreachable:
        return Unreachable(
            f"The broker at {self._address} cannot be reached: {cause}",
            "Check that `fleettrust serve` runs there.",
        )
