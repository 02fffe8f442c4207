"""Signers on every curve, and tokens with any header and payload."""

import json

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from hypothesis import strategies as st

from fleettrust.identity.encoding import b64, unb64
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.signer import SeedSigner

NOW = 1_734_350_000
ALGORITHMS = ("EdDSA", "ES256", "ES384", "ES512")
CURVES = {
    "ES256": (ec.SECP256R1(), hashes.SHA256()),
    "ES384": (ec.SECP384R1(), hashes.SHA384()),
    "ES512": (ec.SECP521R1(), hashes.SHA512()),
}

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


class CurveSigner:
    def __init__(self, algorithm):
        curve, self._hash = CURVES[algorithm]
        self._key = ec.generate_private_key(curve)
        form = serialization.PublicFormat.CompressedPoint
        self.public_key = PublicKey(
            algorithm, self._key.public_key().public_bytes(serialization.Encoding.X962, form)
        )
        self.did = self.public_key.did

    def sign(self, message):
        numbers = decode_dss_signature(self._key.sign(message, ec.ECDSA(self._hash)))
        return b"".join(number.to_bytes(len(self.public_key.raw) - 1) for number in numbers)


def new_signer(algorithm):
    return SeedSigner() if algorithm == "EdDSA" else CurveSigner(algorithm)


def parts(token):
    return [json.loads(unb64(part)) for part in token.split(".")[:2]]


def signed(signer, header, payload):
    """Bytes go in as they are, and anything else as JSON."""
    text = ".".join(b64(p if isinstance(p, bytes) else json.dumps(p).encode()) for p in (header, payload))
    return f"{text}.{b64(signer.sign(text.encode()))}"


def amended(signer, token, header=None, claims=None):
    """`token` signed anew, with these members changed. None removes one."""
    merged = [old | (new or {}) for old, new in zip(parts(token), (header, claims), strict=True)]
    return signed(signer, *({k: v for k, v in part.items() if v is not None} for part in merged))
