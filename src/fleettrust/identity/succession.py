"""One key signing for the next, so that whoever pinned an old key can follow to the current one."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from fleettrust.identity import jws
from fleettrust.identity.signer import Signer

_TYPE = "fleettrust-succession+jwt"


class Succession(msgspec.Struct, forbid_unknown_fields=True):
    v: Literal[1]
    next: str


def sign_succession(old: Signer, next_did: str) -> str:
    return jws.sign(old, _TYPE, Succession(1, next_did))


def follow(pinned_did: str, successions: Iterable[str]) -> list[str]:
    """`pinned_did`, then each DID that it led to, in order. Links from before it are passed over."""
    line = [pinned_did]
    for text in successions:
        token = jws.Jws.parse(text)
        if token.signer == line[-1]:
            token.verify()
            line.append(token.claims(_TYPE, Succession).next)
    return line
