"""DID documents, and the names under which keys sign."""

from collections.abc import Iterable, Mapping
from typing import Any

from fleettrust.errors import InvalidInput
from fleettrust.identity.public_key import PublicKey

_RELATIONSHIPS = ("authentication", "assertionMethod", "capabilityInvocation", "capabilityDelegation")


def key_id(did: str) -> str:
    """The URL of a did:key's only verification method."""
    return f"{did}#{did.removeprefix('did:key:')}"


def signing_key_id(did: str, key: PublicKey) -> str:
    """The `kid` of `key`, as its own did:key or in the document that `web_document` makes for `did`."""
    if did.startswith(("did:web:", "https://")):
        return f"{did}#{key.fingerprint}"
    if did != key.did:
        raise InvalidInput(f"This key cannot sign for {did[:80]!r}", "Use its own did:key, or a did:web.")
    return key_id(did)


def did_document(did: str) -> dict[str, Any]:
    """The document of a did:key."""
    return document_listing(did, {key_id(did): PublicKey.from_did(did)}, _RELATIONSHIPS)


def document_listing(did: str, keys: Mapping[str, PublicKey], relationships: Iterable[str]) -> dict[str, Any]:
    return {
        "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"],
        "id": did,
        "verificationMethod": [
            {"id": kid, "type": "JsonWebKey2020", "controller": did, "publicKeyJwk": key.jwk}
            for kid, key in keys.items()
        ],
        **{relationship: list(keys) for relationship in relationships},
    }
