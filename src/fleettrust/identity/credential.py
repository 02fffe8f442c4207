"""W3C Verifiable Credentials 2.0, secured with JOSE."""

from datetime import UTC, datetime
from typing import Any

from fleettrust.identity import jws
from fleettrust.identity.did import signing_key_id
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.signer import Signer

# The second context gives our own terms a meaning without a host of ours that must stay up for ever.
_CONTEXT = ("https://www.w3.org/ns/credentials/v2", "https://www.w3.org/ns/credentials/undefined-terms/v2")


def _date(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def issue_device_credential(
    signer: Signer,
    *,
    issuer: str,
    did: str,
    serial: int,
    root: str,
    attested: bool,
    level: int,
    profile: str,
    valid_from: int,
    valid_until: int,
    status_url: str,
    status_index: int,
) -> str:
    """With an Ed25519 signer, the same arguments always give the same token."""
    credential: dict[str, Any] = {
        "@context": _CONTEXT,
        "type": ["VerifiableCredential", "FleettrustDeviceCredential"],
        "issuer": issuer,
        "validFrom": _date(valid_from),
        "validUntil": _date(valid_until),
        "credentialSubject": {
            "id": did,
            "version": 1,
            "serial": serial,
            "keyFingerprint": PublicKey.from_did(did).fingerprint,
            "rootOfTrust": root,
            "attested": attested,
            "securityLevel": level,
            "profile": profile,
        },
        "credentialStatus": {
            "type": "BitstringStatusListEntry",
            "statusPurpose": "revocation",
            "statusListIndex": str(status_index),
            "statusListCredential": status_url,
        },
        "exp": valid_until,
    }
    return jws.sign(signer, "vc+jwt", credential, cty="vc", kid=signing_key_id(issuer, signer.public_key))
