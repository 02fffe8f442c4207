"""Ed25519 and P-256 public keys, and their `did:key` form."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import base58
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from fleettrust.errors import InvalidInput
from fleettrust.identity.encoding import b64, digest, unb64

Algorithm = Literal["EdDSA", "ES256"]

_DID_PREFIX = "did:key:z"
_LONGEST_DID = 64
_MULTICODEC: dict[Algorithm, bytes] = {"EdDSA": b"\xed\x01", "ES256": b"\x80\x24"}
_KEY_BYTES: dict[Algorithm, int] = {"EdDSA": 32, "ES256": 33}
_SIGNATURE_BYTES = 64


@dataclass(frozen=True, slots=True)
class PublicKey:
    algorithm: Algorithm
    raw: bytes
    """32 bytes for Ed25519; a compressed point of 33 for P-256."""

    @classmethod
    def from_did(cls, did: str) -> Self:
        digits = did.removeprefix(_DID_PREFIX)
        if digits != did and len(did) <= _LONGEST_DID and digits.isascii() and digits.isalnum():
            try:
                decoded = base58.b58decode(digits)
            except ValueError:
                decoded = b""
            for algorithm, codec in _MULTICODEC.items():
                if decoded[:2] == codec and len(decoded) == 2 + _KEY_BYTES[algorithm]:
                    return cls(algorithm, decoded[2:])
        raise InvalidInput(f"{did[:80]!r} is not a did:key of an Ed25519 or P-256 key")

    @classmethod
    def from_p256(cls, key: ec.EllipticCurvePublicKey) -> Self:
        point = key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint)
        return cls("ES256", point)

    @classmethod
    def from_jwk(cls, jwk: dict[str, Any]) -> Self:
        try:
            if (jwk["kty"], jwk["crv"]) == ("OKP", "Ed25519") and len(raw := unb64(jwk["x"])) == 32:
                return cls("EdDSA", raw)
            if (jwk["kty"], jwk["crv"]) == ("EC", "P-256"):
                point = b"\x04" + unb64(jwk["x"]) + unb64(jwk["y"])
                return cls.from_p256(ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point))
        except (AttributeError, KeyError, ValueError):
            pass
        raise InvalidInput("The JWK is not an Ed25519 or P-256 public key")

    @property
    def did(self) -> str:
        return _DID_PREFIX + base58.b58encode(_MULTICODEC[self.algorithm] + self.raw).decode()

    @property
    def jwk(self) -> dict[str, str]:
        """The required members alone, in the order that RFC 7638 hashes them."""
        if self.algorithm == "EdDSA":
            return {"crv": "Ed25519", "kty": "OKP", "x": b64(self.raw)}
        point = self._p256().public_numbers()
        return {"crv": "P-256", "kty": "EC", "x": b64(point.x.to_bytes(32)), "y": b64(point.y.to_bytes(32))}

    @property
    def fingerprint(self) -> str:
        """The RFC 7638 JWK thumbprint."""
        members = ",".join(f'"{name}":"{value}"' for name, value in self.jwk.items())
        return digest(f"{{{members}}}".encode())

    def verifies(self, signature: bytes, message: bytes) -> bool:
        """Whether `signature`, in JOSE form, is this key's over `message`."""
        if len(signature) != _SIGNATURE_BYTES:
            return False
        try:
            if self.algorithm == "EdDSA":
                crypto_sign_open(signature + message, self.raw)
            else:
                der = encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
                self._p256().verify(der, message, ec.ECDSA(hashes.SHA256()))
        except (BadSignatureError, InvalidSignature, InvalidInput):
            return False
        return True

    def _p256(self) -> ec.EllipticCurvePublicKey:
        try:
            return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), self.raw)
        except ValueError:
            raise InvalidInput("The key is not a point on P-256") from None
