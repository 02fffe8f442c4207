"""The broker password, which device and server each derive by X25519, so that it never travels."""

import hmac

from nacl.bindings import crypto_scalarmult, crypto_scalarmult_base
from nacl.exceptions import CryptoError

from fleettrust.identity.encoding import b64, unb64


def link_key(secret: bytes) -> str:
    """The public half of a 32-byte X25519 secret."""
    return b64(crypto_scalarmult_base(secret))


def broker_password(secret: bytes, peer_link_key: str) -> str | None:
    """None for a key of low order, whose shared secret anyone could guess."""
    peer = unb64(peer_link_key)
    if len(peer) != len(secret):
        return None
    try:
        shared = crypto_scalarmult(secret, peer)
    except CryptoError:
        return None
    return b64(hmac.digest(shared, b"fleettrust broker password v1", "sha256"))
