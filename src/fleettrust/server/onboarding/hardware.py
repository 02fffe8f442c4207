"""TPM attestation in a request, and the rule that one TPM is one device."""

import hmac

from sqlalchemy import select

from fleettrust.errors import InvalidInput, VerificationFailed
from fleettrust.identity.attestation import make_challenge, verify_evidence
from fleettrust.identity.encoding import b64
from fleettrust.identity.public_key import PublicKey
from fleettrust.protocol.messages import Refused
from fleettrust.server.deployment import Change
from fleettrust.server.onboarding.authentication import SignedRequest
from fleettrust.server.store.devices import Device
from fleettrust.server.store.schema import hardware

SECOND_KEY = "a second key proved this device's TPM"


def attested_hardware(change: Change, signed: SignedRequest, device: Device | None) -> str | None:
    """The identity of the TPM that holds the request's key (or its successor), if it says that one does."""
    evidence, did = signed.request.attestation, signed.successor_did or signed.did
    if evidence is None:
        return None
    try:
        # 1. The certificate chains to a trusted root, and the attestation key certifies this very key.
        roots = [root.encode() for root in change.trusted.tpm_roots]
        identity = verify_evidence(evidence, PublicKey.from_did(did), roots, change.now)
        # 2. The attestation key is in the certificate's TPM, which alone can open the challenge.
        #    The secret is derived, so that an unanswered challenge leaves nothing behind.
        secret = hmac.digest(change.deployment.link_secret, f"tpm {identity} {did}".encode(), "sha256")
        if signed.request.activation is None:
            challenge = make_challenge(evidence, secret)
            raise Refused("challenge", "The TPM must answer a challenge", challenge=challenge)
        if not hmac.compare_digest(signed.request.activation.encode(), b64(secret).encode()):
            raise VerificationFailed("The answer to the challenge is wrong")
    except (InvalidInput, VerificationFailed) as error:
        raise Refused("attestation", error.cause, error.remedy) from None

    # 3. No other record has this TPM. Only now is the claim proven, so nobody can get a device flagged
    #    with its public certificate alone.
    holder = change.connection.scalar(select(hardware.c.device).where(hardware.c.id == identity))
    if holder is not None and (device is None or holder != device.id):
        change.save()
        first = change.devices.find(holder)
        if first.flag != SECOND_KEY:
            first.flag = SECOND_KEY
            change.record("flag", SECOND_KEY, first, {"second": did})
        raise Refused(
            "hardware",
            f"This TPM belongs to device {holder}",
            f"After a reset, its owner runs: fleettrust invite --replaces {holder}",
        )
    return identity


def remember_hardware(change: Change, identity: str, device: Device) -> None:
    if change.connection.scalar(select(hardware.c.id).where(hardware.c.id == identity)) is None:
        change.connection.execute(hardware.insert(), {"id": identity, "device": device.id})
