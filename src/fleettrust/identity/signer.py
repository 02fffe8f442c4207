"""The one interface to a private key, and the key that lives in memory."""

import secrets
from typing import Protocol

from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from fleettrust.identity.public_key import PublicKey

SEED_BYTES = 32


class Signer(Protocol):
    @property
    def public_key(self) -> PublicKey: ...

    @property
    def did(self) -> str: ...

    def sign(self, message: bytes) -> bytes:
        """A 64-byte JOSE signature: Ed25519, or r then s for ECDSA with SHA-256."""
        ...


class SeedSigner:
    """An Ed25519 key made from a seed, or a fresh one."""

    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = secrets.token_bytes(SEED_BYTES) if seed is None else seed
        public, self._secret = crypto_sign_seed_keypair(self.seed)
        self.public_key = PublicKey("EdDSA", public)
        self.did = self.public_key.did

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:64]
