"""A Fabric identity, from an MSP folder as cryptogen and Fabric CA write them."""

from collections.abc import Iterator
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature

from fleettrust.errors import InvalidInput


class Identity:
    def __init__(self, folder: Path) -> None:
        certificates = read_certificates(_first_file(folder / "signcerts"), "Fabric identity's certificate")
        self.certificate = certificates[0].public_bytes(serialization.Encoding.PEM)
        # A keystore keeps the keys of earlier enrolments too.
        for key in _keys(folder / "keystore"):
            usable = isinstance(key, ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey)
            if usable and key.public_key() == certificates[0].public_key():
                self._key = key
                return
        raise InvalidInput(
            f"{folder / 'keystore'} holds no key for the certificate in signcerts",
            "It needs that certificate's ECDSA or Ed25519 key, as PEM with no password",
        )

    def sign(self, message: bytes) -> bytes:
        if isinstance(self._key, ed25519.Ed25519PrivateKey):
            return self._key.sign(message)
        assert isinstance(self._key, ec.EllipticCurvePrivateKey)
        r, s = decode_dss_signature(self._key.sign(message, ec.ECDSA(hashes.SHA256())))
        # Of the two valid forms of a signature, Fabric accepts only the one with the lower s.
        return encode_dss_signature(r, min(s, self._key.curve.group_order - s))


def read_certificates(path: Path, what: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read the {what} {path}: {error.strerror}") from None
    except ValueError:
        raise InvalidInput(f"The {what} {path} is not a PEM certificate") from None


def read_key(path: Path) -> PrivateKeyTypes:
    try:
        return serialization.load_pem_private_key(path.read_bytes(), None)
    except OSError as error:
        raise InvalidInput(f"Cannot read the key {path}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput(f"{path} is not a PEM private key with no password") from None


def _first_file(folder: Path) -> Path:
    if files := sorted(folder.glob("[!.]*")):
        return files[0]
    raise InvalidInput(
        f"There is no certificate in {folder}",
        "Set Fabric's msp to a user's MSP folder, which has signcerts and keystore in it",
    )


def _keys(folder: Path) -> Iterator[PrivateKeyTypes]:
    for path in sorted(folder.glob("*")):
        try:
            yield read_key(path)
        except InvalidInput:
            continue
