from base64 import urlsafe_b64encode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleettrust.errors import FleettrustError, InvalidInput, VerificationFailed
from fleettrust.identity import jws
from fleettrust.identity.did import key_id
from fleettrust.identity.encoding import b64, unb64
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.signer import SeedSigner
from fleettrust.identity.succession import follow, sign_succession
from tests.identity.tokens import amended, json_values, new_signer, parts, signed

SIGNER = SeedSigner(bytes(32))
TOKEN = jws.sign(SIGNER, "test+jwt", {"n": 1})


def read(token):
    parsed = jws.Jws.parse(token)
    parsed.verify()
    return parsed.claims("test+jwt", dict)


@given(st.binary())
def test_base64url_agrees_with_the_standard_library(data):
    assert b64(data) == urlsafe_b64encode(data).decode().rstrip("=")
    assert unb64(b64(data)) == data


@pytest.mark.parametrize("text", ["A", "AA==", "A+AA", "A/AA", "AA AA", "AAAA\n", "é"])
def test_base64url_is_strict(text):
    with pytest.raises(InvalidInput):
        unb64(text)


@pytest.mark.parametrize("algorithm", ["EdDSA", "ES256"])
def test_a_token_holds_for_its_own_key_and_payload_alone(algorithm):
    token = jws.sign(new_signer(algorithm), "test+jwt", {"n": 1})
    assert read(token) == {"n": 1}
    header, payload, signature = token.split(".")
    for altered in (
        amended(new_signer(algorithm), token),
        ".".join([header, b64(b'{"n":2}'), signature]),
        f"{header}.{payload}.",
        f"{header}.{payload}.{b64(bytes(64))}",
    ):
        with pytest.raises(VerificationFailed, match="signature"):
            read(altered)


@pytest.mark.parametrize("algorithm", ["none", "None", "", "HS256", "ES256", "eddsa"])
def test_the_key_decides_the_algorithm(algorithm):
    token = amended(SIGNER, TOKEN, {"alg": algorithm})
    for text in (token, token.rpartition(".")[0] + "."):
        with pytest.raises(VerificationFailed, match="algorithm"):
            read(text)


@pytest.mark.parametrize(
    ("header", "reason"),
    [({"typ": "other+jwt"}, "type"), ({"crit": ["b64"]}, "critical"), ({"kid": None}, "not a did:key")],
)
def test_headers_that_are_refused(header, reason):
    with pytest.raises(InvalidInput, match=reason):
        read(amended(SIGNER, TOKEN, header))


def test_a_device_cannot_sign_with_a_larger_curve():
    with pytest.raises(InvalidInput, match="Ed25519 or P-256"):
        read(jws.sign(new_signer("ES384"), "test+jwt", {}))


@pytest.mark.parametrize("key", [PublicKey("EdDSA", b"\x01" + bytes(31)), PublicKey("ES256", b"\xff" * 33)])
def test_a_degenerate_key_verifies_nothing(key):
    assert not key.verifies(b"\x01" + bytes(63), b"message")


def test_deep_nesting_is_refused():
    deep = b'{"x":' + b"[" * 100_000
    for token in (signed(SIGNER, deep, {}), signed(SIGNER, parts(TOKEN)[0], deep)):
        with pytest.raises(InvalidInput, match="nested too deeply"):
            read(token)


@given(st.text() | st.lists(st.binary().map(b64), min_size=3, max_size=3).map(".".join))
@example("\ud800.\ud800.\ud800")
@example(TOKEN + ".")
def test_junk_is_refused(text):
    with pytest.raises(FleettrustError):
        read(text)


@given(member=st.sampled_from(["alg", "kid", "typ"]), value=json_values)
def test_a_signed_header_with_junk_is_refused(member, value):
    with pytest.raises(FleettrustError):
        read(amended(SIGNER, TOKEN, {member: value}))


@pytest.mark.parametrize(
    "payload", [b"", b"[]", b'{"n":NaN}', b'{"n":1e999}', b'{"\xff":1}', b'{"n":"\\ud800"}']
)
def test_a_signed_payload_that_is_not_a_json_object_is_refused(payload):
    with pytest.raises(InvalidInput, match="malformed"):
        read(signed(SIGNER, parts(TOKEN)[0], payload))


def test_succession_leads_forward_from_any_pinned_key():
    signers = [SeedSigner() for _ in range(4)]
    dids = [signer.did for signer in signers]
    links = [sign_succession(old, new) for old, new in zip(signers[:-1], dids[1:], strict=True)]
    for start, did in enumerate(dids):
        assert follow(did, links) == dids[start:]
    assert follow(dids[0], [links[0], links[2]]) == dids[:2]
    assert follow(SIGNER.did, links) == [SIGNER.did]


def test_only_a_succession_signed_by_the_old_key_is_followed():
    stranger = SeedSigner()
    forged = amended(stranger, sign_succession(stranger, stranger.did), {"kid": key_id(SIGNER.did)})
    with pytest.raises(VerificationFailed):
        follow(SIGNER.did, [forged])
    with pytest.raises(InvalidInput, match="type"):
        follow(SIGNER.did, [jws.sign(SIGNER, "test+jwt", {"v": 1, "next": stranger.did})])
