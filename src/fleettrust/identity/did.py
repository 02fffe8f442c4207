"""DID documents for `did:key`."""

from typing import Any

from fleettrust.identity.public_key import PublicKey

_RELATIONSHIPS = ("authentication", "assertionMethod", "capabilityInvocation", "capabilityDelegation")


def key_id(did: str) -> str:
    """The URL of a did:key's only verification method."""
    return f"{did}#{did.removeprefix('did:key:')}"


def did_document(did: str) -> dict[str, Any]:
    method = {
        "id": key_id(did),
        "type": "JsonWebKey2020",
        "controller": did,
        "publicKeyJwk": PublicKey.from_did(did).jwk,
    }
    return {
        "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"],
        "id": did,
        "verificationMethod": [method],
        **{relationship: [method["id"]] for relationship in _RELATIONSHIPS},
    }
