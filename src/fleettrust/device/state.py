"""What a device remembers between runs."""

import secrets
import ssl
from typing import Literal, Self

import msgspec

from fleettrust.identity.encoding import b64, unb64
from fleettrust.keys.settings import RootSettings
from fleettrust.protocol.invitation import Invitation
from fleettrust.protocol.messages import Verdict


class KnownServer(msgspec.Struct):
    host: str
    port: int
    dids: list[str]
    """Its keys as far as the device has followed them. Only the last is believed."""
    ca: str

    @classmethod
    def from_invitation(cls, invitation: Invitation, before: "KnownServer | None" = None) -> Self:
        """An old invitation may give a new address, but never brings back a key or CA that was replaced."""
        ca = ssl.DER_cert_to_PEM_cert(unb64(invitation.ca))
        if before and invitation.server in before.dids:
            expired_key = invitation.server != before.dids[-1]
            return cls(invitation.host, invitation.port, before.dids, before.ca + ("" if expired_key else ca))
        return cls(invitation.host, invitation.port, [invitation.server], ca)


def new_link_secret() -> str:
    return b64(secrets.token_bytes(32))


class State(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    root: RootSettings = RootSettings()
    key_number: int = 1
    link_secret: str = msgspec.field(default_factory=new_link_secret)
    next_link_secret: str | None = None
    """Set during a rotation: the next key exists, and the server may already have taken both."""
    seq: int = 0
    heard: int = 0
    server: KnownServer | None = None
    verdict: Verdict | None = None
    """The last one, whose receipt holds the checkpoint that the next must extend."""
    credential: str | None = None
