"""Who may use which topics, and how much a client may ask of a broker."""

import re
from typing import Annotated

import msgspec

from fleettrust.protocol.topics import (
    APPLICATION_ROOT,
    GUEST_USER,
    MAILBOX,
    MAX_REQUEST_BYTES,
    REPLIES,
    application_prefix,
)
from fleettrust.server.broker.interface import BACKEND_USER

DEVICE_ID = re.compile(r"[0-9a-f]{20}")

GUEST_PACKET_BYTES = MAX_REQUEST_BYTES + 1024
"""The slack lets a request just over the limit reach the server, which refuses it with a reason."""

Count = Annotated[int, msgspec.Meta(ge=1)]
Amount = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one client may cost the embedded broker."""

    packet_bytes: Count = 1024 * 1024
    """The largest message from an account, with its topic."""
    login_seconds: Amount = 10
    """For the TLS handshake, and again for CONNECT."""
    guest_rate: Amount = 50
    """A guest's packets, or a device's requests and subscriptions, in a second. Faster ones wait."""
    guest_burst: Count = 200
    guest_subscriptions: Count = 16
    guest_connections: Count = 10_000
    """Counts clients that have not logged in yet too. One more ends the oldest."""
    device_subscriptions: Count = 100
    device_sessions: Count = 8
    device_bytes: Count = 4 * 1024 * 1024
    """What may wait for one session of a device, and what a device may retain."""
    backend_bytes: Count = 256 * 1024 * 1024


def mailbox_of(topic: str, prefix: str) -> str | None:
    mailbox = topic[len(prefix) :]
    return mailbox if topic.startswith(prefix) and MAILBOX.fullmatch(mailbox) else None


def own_prefix(user: str) -> str:
    """Where an account's application topics start."""
    return f"{APPLICATION_ROOT}/" if user == BACKEND_USER else application_prefix(user)


def owns(user: str, topic: str) -> bool:
    return user != GUEST_USER and topic.startswith(own_prefix(user))


def may_subscribe(user: str, topic_filter: str) -> bool:
    if not owns(user, topic_filter):
        return mailbox_of(topic_filter, REPLIES) is not None
    *levels, last = topic_filter.split("/")
    named = [level for level in (levels if last == "#" else [*levels, last]) if level != "+"]
    return not any("+" in level or "#" in level for level in named)
