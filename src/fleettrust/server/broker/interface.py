"""What the server asks of a broker, and what a broker may ask of the server."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

BACKEND_USER = "backend"
"""The account of the operator's own applications, which may use every device's topics."""


@dataclass(frozen=True, slots=True)
class Inbound:
    """One message from the request topic. Nothing in it is authenticated yet."""

    mailbox: str
    payload: bytes
    retained: bool = False


class Accounts(Protocol):
    """The database's word on who may use application topics now. Calls are quick and thread-safe."""

    def password(self, username: str) -> str | None:
        """The password of a device id or of `BACKEND_USER`; None when it has no access."""
        ...

    def granted(self) -> dict[str, str]:
        """Every device id with access, each with a tag that changes when its password does."""
        ...

    def seen_at(self, device_id: str, address: str) -> None:
        """Note the IP address from which the broker saw a device log in."""
        ...


class Broker(Protocol):
    @property
    def connected(self) -> bool:
        """Whether devices' requests can reach the server now."""
        ...

    def control_access(self, controls: bool) -> None:
        """Whether this server is the one that steers the broker. It is, until told otherwise."""
        ...

    async def start(self, on_request: Callable[[Inbound], None]) -> None:
        """Return once requests flow and the broker's access matches `Accounts`."""
        ...

    def reply(self, mailbox: str, payload: bytes) -> None:
        """Send without waiting. A lost reply is mended by the device asking again."""
        ...

    async def refresh(self, device_ids: Collection[str]) -> None:
        """Make these devices' access match `Accounts`, ending connections that no longer may be.

        Safe to repeat. Raises `Unreachable` if the broker did not confirm.
        """
        ...

    async def stop(self) -> None:
        """Flush replies, then close."""
        ...
