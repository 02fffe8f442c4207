"""Whose word the operator takes in advance: the makers of TPMs, and manufacturers who vouch for devices."""

from pathlib import Path
from typing import Literal

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from sqlalchemy import select

from fleettrust.errors import InvalidInput, NotFound
from fleettrust.identity.attestation_chain import load_authorities, load_certificates
from fleettrust.protocol.pairing import Terms, read_pairing
from fleettrust.server.deployment import Deployment
from fleettrust.server.judging.standing import DAY
from fleettrust.server.onboarding.ownership import verify_pairing
from fleettrust.server.ssi.invitations import sign_pairings, store_pairings
from fleettrust.server.ssi.parties import dismiss, enrol, note_ca_file, read_trusted, resolved, take_keys
from fleettrust.server.store.parties import cancel_unused
from fleettrust.server.store.schema import pairings
from fleettrust.server.store.settings import write_setting

STANDING_SECONDS = 3650 * DAY
LARGEST_ROOTS_BYTES = 8 * 2**20


class Anchor(msgspec.Struct):
    kind: Literal["tpm-root", "manufacturer"]
    id: str
    """The start of a certificate's SHA-256 fingerprint, or a DID."""
    name: str
    expires: int | None = None
    """None for a manufacturer for whom no owner's signature stands."""
    owner: str | None = None
    level: int | None = None


def trust_tpm_roots(deployment: Deployment, content: bytes, *, by: str) -> list[Anchor]:
    """Trust each CA certificate in `content`, which is PEM or DER."""
    if len(content) > LARGEST_ROOTS_BYTES:
        raise InvalidInput(f"The certificates take more than {LARGEST_ROOTS_BYTES:,} bytes")
    given = {c.public_bytes(serialization.Encoding.PEM).decode(): _root(c) for c in load_authorities(content)}
    with deployment.change(by) as change:
        known = change.trusted.tpm_roots
        if new := [pem for pem in given if pem not in known]:
            write_setting(change.connection, "tpm_roots", known + new)
            change.trust_changed()
            ids = [given[pem].id for pem in new]
            change.record("tpm-root", f"TPM roots were added: {len(new)}", evidence={"roots": ids})
    return list(given.values())


def trust_manufacturer(
    deployment: Deployment,
    did: str,
    terms: Terms,
    *,
    by: str,
    name: str | None = None,
    owner: str | None = None,
    seconds: int = STANDING_SECONDS,
    signed: str | None = None,
    ca_file: Path | None = None,
) -> Anchor:
    """Let `did` name devices for an owner, up to `terms.level`. A second call changes the terms.

    `signed` is the pairing of an owner whose key is elsewhere, and takes the place of `terms`.
    """
    did = did.strip()
    token = signed or sign_pairings(deployment, "manufacturer", [(did, terms)], owner, seconds)[0]
    signer, pairing = verify_pairing(token, read_trusted(deployment), int(deployment.clock()))
    if (pairing.kind, pairing.sub) != ("manufacturer", did):
        raise InvalidInput(f"The owner's signature is not for the manufacturer {did[:200]}")
    maker = resolved(deployment, name or did, did, "manufacturer", ca_file)
    with deployment.change(by) as change:
        if did in change.trusted.manufacturers:
            note_ca_file(change, did, ca_file)
            take_keys(change, did, maker.keys)
        else:
            enrol(change, maker, ca_file)
        store_pairings(change, [token], [(signer, pairing)])
    return next(anchor for anchor in list_anchors(deployment) if anchor.id == did)


def list_anchors(deployment: Deployment) -> list[Anchor]:
    trusted = read_trusted(deployment)
    makers = {did: Anchor("manufacturer", did, maker.name) for did, maker in trusted.manufacturers.items()}
    standing = select(pairings).where(pairings.c.subject.in_(makers), pairings.c.used_by.is_(None))
    with deployment.database.read() as connection:
        for row in connection.execute(standing):
            if row.kind == "manufacturer" and row.owner in trusted.owners:
                maker, level = makers[row.subject], read_pairing(row.token).terms.level
                maker.expires, maker.owner, maker.level = row.expires, trusted.owners[row.owner].name, level
    return [*makers.values(), *map(_stored_root, trusted.tpm_roots)]


def remove_anchor(deployment: Deployment, reference: str, *, by: str) -> Anchor:
    """By id or name. No more devices get in on its word; those that did keep their records."""
    matching = [each for each in list_anchors(deployment) if reference.strip() in (each.id, each.name)]
    if not matching:
        raise NotFound(f"Nothing trusted matches {reference[:80]!r}", "`fleettrust trust list` shows all.")
    anchor, *others = matching
    if others:
        raise InvalidInput(f"More than one is called {reference!r}", "Give its id.")
    with deployment.change(by) as change:
        if maker := change.trusted.manufacturers.get(anchor.id):
            cancel_unused(change.connection, pairings.c.subject == maker.did)
            dismiss(change, maker)
        else:
            kept = [pem for pem in change.trusted.tpm_roots if _stored_root(pem).id != anchor.id]
            write_setting(change.connection, "tpm_roots", kept)
            change.trust_changed()
            change.record("tpm-root", "a TPM root was removed", evidence={"roots": [anchor.id]})
    return anchor


def _stored_root(pem: str) -> Anchor:
    return _root(load_certificates(pem.encode())[0])


def _root(certificate: x509.Certificate) -> Anchor:
    fingerprint, ends = certificate.fingerprint(hashes.SHA256()).hex(), certificate.not_valid_after_utc
    return Anchor("tpm-root", fingerprint[:20], certificate.subject.rfc4514_string(), int(ends.timestamp()))
