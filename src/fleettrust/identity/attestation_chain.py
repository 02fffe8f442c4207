"""Endorsement certificates and their path to a trusted root.

The web's path validator refuses what TPM makers issue (critical extensions that it does not know, default
values spelled out), so the path is walked here, with the library checking each signature.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from fleettrust.errors import InvalidInput, VerificationFailed
from fleettrust.identity.attestation_tpm import EK_TEMPLATES, EndorsementKey, ek_kind

_SEQUENCE, _EXTENSIONS = 0x30, 0xA3
# Object identifiers, in DER.
_KEY_PURPOSES = bytes.fromhex("0603551d25")
_OTHER_NAMES = bytes.fromhex("0603551d11")
_EK_PURPOSE = bytes.fromhex("06056781050801")  # 2.23.133.8.1
_TPM_MANUFACTURER = bytes.fromhex("06056781050201")  # 2.23.133.2.1

_UNREADABLE = (
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


def split_certificates(data: bytes) -> list[bytes]:
    """The DER certificates that lie end to end in a TPM's memory, without the padding after them."""
    found = []
    for item, _ in _der_items(data):
        if item[0] != _SEQUENCE:
            break
        found.append(item)
    return found


def load_certificates(data: bytes) -> list[x509.Certificate]:
    """The certificates in a file, PEM or DER."""
    try:
        if b"-----BEGIN" in data:
            return x509.load_pem_x509_certificates(data)
        return [x509.load_der_x509_certificate(der) for der in split_certificates(data) or [data]]
    except _UNREADABLE:
        raise InvalidInput("The file holds no readable X.509 certificate", "Give it as PEM or DER.") from None


def load_authorities(data: bytes) -> list[x509.Certificate]:
    """The certificates in a file, each of which must be able to vouch for others."""
    certificates = load_certificates(data)
    for number, certificate in enumerate(certificates, 1):
        try:
            certificate.subject.rfc4514_string()
            is_authority = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        except (x509.ExtensionNotFound, *_UNREADABLE):
            is_authority = False
        if not is_authority:
            raise InvalidInput(
                f"Certificate {number} in the file is not that of a CA",
                "Give the maker's root and intermediate certificates, and not a TPM's own.",
            )
    return certificates


def endorsement_key(der: bytes) -> EndorsementKey:
    """The key in a certificate that is marked as that of a TPM's endorsement key."""
    try:
        certificate = x509.load_der_x509_certificate(der)
        key = certificate.public_key()
    except _UNREADABLE:
        raise VerificationFailed("The endorsement certificate is not valid DER X.509") from None
    extensions = _raw_extensions(certificate)
    if _KEY_PURPOSES in extensions:
        marked = _EK_PURPOSE in extensions[_KEY_PURPOSES]
    else:  # the purpose is optional in the TCG's profile, and the maker's name is not
        marked = _TPM_MANUFACTURER in extensions.get(_OTHER_NAMES, b"")
    if not marked:
        raise VerificationFailed("The certificate is not that of a TPM's endorsement key")
    if not isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey) or ek_kind(key) not in EK_TEMPLATES:
        raise VerificationFailed(f"The endorsement key is none of {', '.join(EK_TEMPLATES)}")
    return key


def verify_path(leaf: bytes, intermediates: Sequence[bytes], roots: Sequence[bytes], now: float) -> None:
    trusted = [certificate for pem in roots for certificate in _trusted(pem)]
    try:
        current, *offered = map(x509.load_der_x509_certificate, (leaf, *intermediates))
        for below in range(len(offered) + 1):
            if not _in_date(current, now):
                raise VerificationFailed("A certificate of the TPM has expired or is not yet valid")
            if any(_in_date(root, now) and _issued(root, current, below) for root in trusted):
                return
            issuer = next((other for other in offered if _issued(other, current, below)), None)
            if issuer is None:
                break
            current = issuer
        last_issuer = current.issuer.rfc4514_string()
    except _UNREADABLE:
        raise VerificationFailed("A certificate of the TPM is not valid DER X.509") from None
    raise VerificationFailed(
        f"The endorsement certificate leads to no trusted root: it needs {last_issuer[:200]!r}",
        "If you trust this TPM's maker, add that certificate with: fleettrust trust tpm-root FILE",
    )


_trusted = lru_cache(maxsize=1024)(load_certificates)


def _in_date(certificate: x509.Certificate, now: float) -> bool:
    return certificate.not_valid_before_utc.timestamp() <= now <= certificate.not_valid_after_utc.timestamp()


def _issued(issuer: x509.Certificate, certificate: x509.Certificate, authorities_below: int) -> bool:
    """Whether `issuer` signed `certificate`, and was entitled to."""
    try:
        certificate.verify_directly_issued_by(issuer)
        extensions = [extension.value for extension in issuer.extensions]
        limits = issuer.extensions.get_extension_for_class(x509.BasicConstraints).value
    except (InvalidSignature, x509.ExtensionNotFound, *_UNREADABLE):
        return False
    return (
        limits.ca
        and (limits.path_length is None or authorities_below <= limits.path_length)
        and all(usage.key_cert_sign for usage in extensions if isinstance(usage, x509.KeyUsage))
        # Name constraints are not evaluated, so an authority under them vouches for nothing.
        and not any(isinstance(extension, x509.NameConstraints) for extension in extensions)
    )


def _raw_extensions(certificate: x509.Certificate) -> dict[bytes, bytes]:
    """Each extension's value, unparsed: the library rejects them all if one is loosely encoded."""
    _, fields = next(_der_items(certificate.tbs_certificate_bytes))
    extensions = {}
    for field, content in _der_items(fields):
        if field[0] == _EXTENSIONS:
            for _, extension in _der_items(next(_der_items(content))[1]):
                (identifier, _), *_, (_, value) = _der_items(extension)
                extensions[identifier] = value
    return extensions


def _der_items(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each DER item in `data`: all of it, and its content."""
    while len(data) >= 2:
        start = 2 + (data[1] & 0x7F if data[1] & 0x80 else 0)
        end = start + (int.from_bytes(data[2:start]) if data[1] & 0x80 else data[1])
        yield data[:end], data[start:end]
        data = data[end:]
