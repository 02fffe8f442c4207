"""Attestation against swtpm: the honest way, and each way of faking it."""

import hashlib
import time
from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_der_public_key,
)
from msgspec.structs import replace

from fleettrust.errors import InvalidInput, NotFound, Unreachable, VerificationFailed
from fleettrust.identity.attestation import TpmChallenge, make_challenge, verify_evidence
from fleettrust.identity.attestation_tpm import PublicArea
from fleettrust.identity.encoding import b64, unb64
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.signer import SeedSigner
from fleettrust.keys.roots import open_key
from tests.keys.certificates import CA, EK_PURPOSE, issue

tss = pytest.importorskip("tpm2_pytss")
tss_utils = pytest.importorskip("tpm2_pytss.utils")

SECRET = bytes(range(32))
BOUND = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda"
AK = f"{BOUND}|restricted|sign"
RSA_INDEX, P256_INDEX, P384_INDEX, CHAIN_INDEX = 0x01C00002, 0x01C0000A, 0x01C00016, 0x01C00100
OWN_SCHEME = tss.TPMT_SIG_SCHEME(scheme=tss.TPM2_ALG.NULL)


@pytest.fixture
def signer(tpm, tmp_path):
    with open_key(tpm.settings, tmp_path, "key-1", create=True) as opened:
        yield opened


@pytest.fixture
def verify(tpm_maker):
    """Verify evidence for `key`, by default the one that it presents."""

    def verifying(evidence, key=None, roots=(tpm_maker.intermediate,)):
        key = key or PublicArea.parse(unb64(evidence.key_public), "key").key
        return verify_evidence(evidence, key, roots, time.time())

    return verifying


@pytest.fixture
def chip(tpm):
    """The TPM itself, as anyone who owns the device can use it."""
    with tss.ESAPI(tpm.settings.tpm_tcti) as context:
        yield context


def template(attributes):
    return tss.TPM2B_PUBLIC.parse("ecc256:ecdsa-sha256:null", attributes)


def area(chip, handle):
    return b64(chip.read_public(handle)[0].publicArea.marshal())


def jose(signature):
    return b64(bytes(signature.signature.ecdsa.signatureR) + bytes(signature.signature.ecdsa.signatureS))


def certified(chip, evidence, key, ak_attributes=AK):
    ak = chip.create_primary(None, template(ak_attributes))[0]
    statement, signature = chip.certify(key, ak, b"", OWN_SCHEME)
    return replace(
        evidence,
        ak_public=area(chip, ak),
        key_public=area(chip, key),
        certify_info=b64(bytes(statement)),
        certify_signature=jose(signature),
    )


def software_key(attributes):
    """A key in memory, and a public area that claims `attributes` for it."""
    key = ec.generate_private_key(ec.SECP256R1())
    public, point = template(attributes), key.public_key().public_numbers()
    public.publicArea.unique.ecc.x, public.publicArea.unique.ecc.y = (
        point.x.to_bytes(32),
        point.y.to_bytes(32),
    )
    return key, public


def restated(evidence, public):
    """The genuine statement, with the name of `public` put in."""
    genuine = PublicArea.parse(unb64(evidence.key_public), "key").name
    return unb64(evidence.certify_info).replace(genuine, bytes(public.get_name()))


@contextmanager
def storage_key(chip):
    parent = chip.create_primary(
        None, tss.TPM2B_PUBLIC.parse("ecc256:aes128cfb", f"{BOUND}|restricted|decrypt")
    )
    yield parent[:2]
    chip.flush_context(parent[0])


def erase(chip, *indices):
    for index in indices:
        chip.nv_undefine_space(chip.tr_from_tpmpublic(index), tss.ESYS_TR.PLATFORM)


def store(chip, index, content):
    attributes = tss.TPMA_NV.parse("authwrite|authread|no_da")
    public = tss.TPMS_NV_PUBLIC(
        nvIndex=index, nameAlg=tss.TPM2_ALG.SHA256, attributes=attributes, dataSize=len(content)
    )
    chip.nv_write(chip.nv_define_space(None, tss.TPM2B_NV_PUBLIC(nvPublic=public)), content)


@pytest.mark.parametrize("erased", [(), (RSA_INDEX,)], ids=["rsa2048", "p384"])
def test_a_genuine_tpm_proves_its_key(signer, chip, verify, erased):
    erase(chip, *erased)
    evidence = signer.attestation()
    assert len(verify(evidence, signer.public_key)) == 43
    for _ in range(4):  # more often than the TPM has slots
        assert signer.activate(make_challenge(signer.attestation(), SECRET)) == SECRET


def test_a_p256_endorsement_key_with_a_padded_certificate_and_a_chain_in_the_tpm(signer, chip, verify):
    erase(chip, RSA_INDEX)
    ek_template = tss_utils.create_ek_template("EK-ECC256", tss_utils.NVReadEK(chip))[1]
    ek, public, *_ = chip.create_primary(None, ek_template, tss.ESYS_TR.ENDORSEMENT)
    chip.flush_context(ek)
    root = issue("root", None, CA)
    upper = issue("upper", root, CA)
    lower = issue("lower", upper, CA)
    leaf = issue("", lower, EK_PURPOSE, public_key=load_der_public_key(public.to_der()))
    store(chip, P256_INDEX, leaf.der + b"\xff" * 50)
    chain = lower.der + upper.der + bytes(20)
    store(chip, CHAIN_INDEX, chain[:400])
    store(chip, CHAIN_INDEX + 1, chain[400:])
    evidence = signer.attestation()
    assert verify(evidence, roots=[root.pem]) == b64(hashlib.sha256(public.to_der()).digest())
    assert signer.activate(make_challenge(evidence, SECRET)) == SECRET


def test_the_hardware_identity_and_the_key_outlive_power_cuts(tpm, signer, verify, tmp_path):
    identity = verify(signer.attestation())
    for _ in range(5):  # more than the TPM's lockout allows
        tpm.power_off()
        with pytest.raises(Unreachable, match="No TPM answers"):
            signer.sign(b"m")
        tpm.power_on()
        with open_key(tpm.settings, tmp_path, "key-1", create=False) as again:
            assert signer.public_key.verifies(again.sign(b"m"), b"m")
    with open_key(tpm.settings, tmp_path / "after a reset", "key-1", create=True) as fresh:
        assert fresh.did != signer.did
        assert verify(fresh.attestation()) == identity


def test_a_tpm_without_a_certificate_signs_but_cannot_attest(signer, chip):
    erase(chip, RSA_INDEX, P384_INDEX)
    assert signer.public_key.verifies(signer.sign(b"m"), b"m")
    with pytest.raises(NotFound, match="no endorsement certificate"):
        signer.attestation()


def test_another_tpms_key_file_certificate_and_challenge_are_useless(tpm_maker, signer, verify, tmp_path):
    with tpm_maker.running(serial=1) as other_tpm:
        with pytest.raises(VerificationFailed, match="another TPM"):
            open_key(other_tpm.settings, tmp_path, "key-1", create=True).__enter__()
        with open_key(other_tpm.settings, tmp_path, "key-2", create=True) as other:
            assert verify(other.attestation()) != verify(signer.attestation())
            borrowed = replace(signer.attestation(), ek_certificate=other.attestation().ek_certificate)
            for either in (signer, other):
                with pytest.raises(VerificationFailed, match="not made for this TPM"):
                    either.activate(make_challenge(borrowed, SECRET))


def test_an_untrusted_root(signer, verify, tpm_maker):
    evidence = signer.attestation()
    for roots in ([], [issue("swtpm-localca", None, CA).pem], [tpm_maker.root]):
        with pytest.raises(VerificationFailed, match="no trusted root"):
            verify(evidence, roots=roots)


def test_genuine_evidence_beside_a_software_key(signer, verify):
    key, public = software_key(f"{BOUND}|sign")
    for claimed in (SeedSigner().public_key, PublicKey.from_p256(key.public_key())):
        with pytest.raises(VerificationFailed, match="not the device's key"):
            verify(signer.attestation(), claimed)
    evidence = replace(signer.attestation(), key_public=b64(public.publicArea.marshal()))
    with pytest.raises(VerificationFailed, match="certified another key"):
        verify(evidence)
    with pytest.raises(VerificationFailed, match="not signed by"):
        verify(replace(evidence, certify_info=b64(restated(signer.attestation(), public))))


def test_a_software_attestation_key_fails_the_challenge(signer, verify):
    (ak, ak_public), (_, public) = software_key(AK), software_key(f"{BOUND}|sign")
    statement = restated(signer.attestation(), public)
    r, s = decode_dss_signature(ak.sign(statement, ec.ECDSA(SHA256())))
    forged = replace(
        signer.attestation(),
        ak_public=b64(ak_public.publicArea.marshal()),
        key_public=b64(public.publicArea.marshal()),
        certify_info=b64(statement),
        certify_signature=b64(r.to_bytes(32) + s.to_bytes(32)),
    )
    assert verify(forged)  # which is why the challenge is needed
    with pytest.raises(VerificationFailed, match="not made for this TPM"):
        signer.activate(make_challenge(forged, SECRET))


def test_an_exportable_key(signer, chip, verify):
    evidence = signer.attestation()
    with storage_key(chip) as (parent, _):
        key = chip.load(
            parent, *chip.create(parent, None, template("sensitivedataorigin|userwithauth|sign"))[:2]
        )
    with pytest.raises(VerificationFailed, match="can be exported"):
        verify(certified(chip, evidence, key))


def test_an_imported_key(signer, chip, verify):
    evidence = signer.attestation()
    key, public = software_key("sensitivedataorigin|userwithauth|sign")
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    with storage_key(chip) as (parent, parent_public):
        _, duplicate, seed = tss_utils.wrap(
            parent_public.publicArea, public, tss.TPM2B_SENSITIVE.from_pem(pem)
        )
        no_cipher = tss.TPMT_SYM_DEF_OBJECT(algorithm=tss.TPM2_ALG.NULL)
        imported = chip.load(parent, chip.import_(parent, b"", public, duplicate, seed, no_cipher), public)
    with pytest.raises(VerificationFailed, match="imported"):
        verify(certified(chip, evidence, imported))


@pytest.mark.parametrize("attributes", [f"{BOUND}|sign", "sensitivedataorigin|userwithauth|restricted|sign"])
def test_an_unrestricted_or_exportable_attestation_key(signer, chip, verify, attributes):
    evidence = signer.attestation()
    key = chip.create_primary(None, template(f"{BOUND}|sign|stclear"))[0]
    with pytest.raises(VerificationFailed, match="not a restricted signing key"):
        verify(certified(chip, evidence, key, attributes))


def test_what_else_the_attestation_key_signs_is_no_certification(signer, chip, verify):
    evidence = signer.attestation()
    ak = chip.create_primary(None, template(AK))[0]
    quote, quote_signature = chip.quote(ak, "sha256:0", b"")
    lookalike = b"\x00" + unb64(evidence.certify_info)[1:]
    digest, ticket = chip.hash(lookalike, tss.TPM2_ALG.SHA256)
    for statement, signature in (
        (bytes(quote), quote_signature),
        (lookalike, chip.sign(ak, digest, OWN_SCHEME, ticket)),
    ):
        with pytest.raises(VerificationFailed, match="not a TPM's certification"):
            verify(replace(evidence, certify_info=b64(statement), certify_signature=jose(signature)))


def test_no_damaged_evidence_passes_or_raises_anything_else(signer, verify):
    evidence = signer.attestation()
    damaged = [replace(evidence, intermediates=extra) for extra in [("AAAA",), ("",) * 7]]
    for name in ("ek_certificate", "ak_public", "key_public", "certify_info", "certify_signature"):
        raw = unb64(getattr(evidence, name))
        texts = ["", "!", "A" * 10_000, b64(raw[:-1]), b64(raw + b"\0")]
        if name != "ak_public":  # its other attribute bits are bound by the challenge
            texts += [b64(raw[:at] + bytes([raw[at] ^ 0x42]) + raw[at + 1 :]) for at in range(len(raw))]
        damaged += [replace(evidence, **{name: text}) for text in texts]
    for each in damaged:
        with pytest.raises(VerificationFailed):
            verify(each, signer.public_key)


def test_a_bad_challenge_is_a_clear_error(signer):
    with pytest.raises(InvalidInput, match="16 to 32"):
        make_challenge(signer.attestation(), bytes(33))
    with pytest.raises(VerificationFailed):
        signer.activate(TpmChallenge("", ""))
    for size in (1000, 70_000):
        with pytest.raises(InvalidInput, match="too many"):
            signer.activate(TpmChallenge(b64(bytes(size)), ""))
