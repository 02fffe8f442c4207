"""Settings, identities, TLS and failures, against the double."""

import subprocess
import sys
import threading
from pathlib import Path

import grpc
import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from fleettrust.errors import InvalidInput, Unreachable
from fleettrust.ledger.fabric.errors import Forbidden, Refused
from fleettrust.ledger.fabric.local.layout import WRITER
from fleettrust.ledger.fabric.msp import Identity
from fleettrust.ledger.fabric.settings import FabricSettings
from tests.support.fabric_keys import Authority, key_pem

SECTION = {"peer": "127.0.0.1:7051", "tls_ca": "ca.pem", "msp_id": "Org", "msp": "/msp", "channel": "plant"}


@pytest.mark.parametrize("method", ["Endorse", "Submit", "CommitStatus"])
def test_a_retry_after_any_failed_step_records_once(fabric_double, connect, log, method):
    ledger, batch = connect(fabric_double.settings()), log.grow(2)
    fabric_double.fail_once(method, cause="the real cause")
    with pytest.raises(Unreachable, match=f"{method} .* the real cause"):
        ledger.record(*batch)
    assert [ledger.record(*batch).tx_id] == list(fabric_double.committed)


def test_the_first_call_after_an_outage_succeeds(fabric_double, connect, log):
    ledger = connect(fabric_double.settings())
    ledger.record(*log.grow(1))
    fabric_double.stop()
    for _ in range(5):
        with pytest.raises(Unreachable):
            ledger.head()
    fabric_double.start()
    assert ledger.record(*log.grow(1)).size == 2


def test_a_silent_peer_meets_the_deadline(fabric_double, connect):
    released = threading.Event()
    fabric_double.before["Evaluate"] = lambda context: released.wait()
    try:
        with pytest.raises(Unreachable, match="DEADLINE_EXCEEDED"):
            connect(fabric_double.settings(deadline=0.2)).head()
    finally:
        released.set()


def test_a_voided_transaction_is_never_an_anchor(fabric_double, connect, log):
    def void(context):
        (status,) = fabric_double.committed.values()
        status.result = "ENDORSEMENT_POLICY_FAILURE"

    fabric_double.before["CommitStatus"] = void
    with pytest.raises(Refused, match="ENDORSEMENT_POLICY_FAILURE"):
        connect(fabric_double.settings()).record(*log.grow(1))


def test_an_earlier_try_that_lands_first_is_the_anchor(fabric_double, connect, log):
    ledger, batch, earlier = connect(fabric_double.settings()), log.grow(1), []
    fabric_double.before["Submit"] = lambda context: earlier.append(ledger.record(*batch))
    assert [ledger.record(*batch)] == earlier


def test_an_orderer_that_forbids_is_no_outage(fabric_double, connect, log):
    fabric_double.fail_once("Submit", grpc.StatusCode.ABORTED, "unsuccessful response: status=FORBIDDEN")
    with pytest.raises(Forbidden):
        connect(fabric_double.settings()).record(*log.grow(1))


def test_the_peer_must_prove_its_name(fabric_double, connect, tmp_path):
    assert connect(fabric_double.settings(server_name="peer.test")).head() is None
    for wrong in ({"server_name": "other.test"}, {"tls_ca": str(Authority(tmp_path).path)}):
        with pytest.raises(Unreachable, match="Check tls_ca, server_name"):
            connect(fabric_double.settings(**wrong)).head()


def test_a_client_certificate(fabric_double, connect):
    fabric_double.stop()
    fabric_double.start(mutual_tls=True)
    certificate, key = map(str, fabric_double.authority.enrol("client"))
    assert connect(fabric_double.settings(client_certificate=certificate, client_key=key)).head() is None
    with pytest.raises(Unreachable):
        connect(fabric_double.settings()).head()
    other_key = str(fabric_double.authority.enrol("other")[1])
    with pytest.raises(InvalidInput, match="is not the key of"):
        connect(fabric_double.settings(client_certificate=certificate, client_key=other_key))


@pytest.mark.parametrize(
    "key",
    [
        ec.generate_private_key(ec.SECP256R1()),
        ec.generate_private_key(ec.SECP384R1()),
        ed25519.Ed25519PrivateKey.generate(),
    ],
    ids=["P-256", "P-384", "Ed25519"],
)
def test_each_kind_of_key_signs_as_fabric_asks(fabric_double, connect, log, key):
    fabric_double.authority.enrol(WRITER, key)
    ledger = connect(fabric_double.settings())
    # Half of all ECDSA signatures come out in the form that Fabric rejects.
    assert [ledger.record(*log.grow(1)).block for _ in range(8)] == list(range(1, 9))


def test_a_bad_signature_is_denied(fabric_double, connect, monkeypatch):
    sign = Identity.sign
    monkeypatch.setattr(Identity, "sign", lambda self, message: sign(self, message + b"!"))
    with pytest.raises(Forbidden, match="access denied"):
        connect(fabric_double.settings()).head()


def test_a_keystore_with_other_files_in_it(fabric_double, connect):
    keystore = Path(fabric_double.settings().msp) / "keystore"
    (keystore / "0_earlier_sk").write_bytes(key_pem(ec.generate_private_key(ec.SECP256R1())))
    (keystore / "IssuerRevocationPublicKey").write_text("not a private key")
    assert connect(fabric_double.settings()).head() is None

    (keystore / "priv_sk").unlink()
    with pytest.raises(InvalidInput, match="holds no key for the certificate"):
        connect(fabric_double.settings())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"msp": "none"}, "no certificate in"),
        ({"tls_ca": "none"}, "Cannot read"),
        ({"tls_ca": __file__}, "not a PEM"),
    ],
)
def test_a_wrong_file_is_named(fabric_double, connect, change, cause):
    with pytest.raises(InvalidInput, match=cause):
        connect(fabric_double.settings(**change))


@pytest.mark.parametrize(
    "change",
    [
        {"peer": "peer0"},
        {"peer": "grpc://peer0:7051"},
        {"client_key": "key"},
        {"deadline": 0},
        {"chanel": "x"},
    ],
)
def test_wrong_settings_are_refused(change):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(SECTION | change, FabricSettings)


def test_settings_as_users_write_them():
    settings = msgspec.convert(SECTION | {"peer": "grpcs://127.0.0.1:7051"}, FabricSettings).under(
        Path("/home")
    )
    assert (settings.address, settings.tls_ca, settings.msp) == ("127.0.0.1:7051", "/home/ca.pem", "/msp")


def test_without_grpc_the_extra_is_named():
    program = f"""
import sys
sys.modules["grpc"] = None
from fleettrust.ledger.fabric.client import FabricLedger, FabricSettings
print("imported")
FabricLedger(FabricSettings(**{SECTION}), "origin")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "imported\n"
    assert "MissingExtra: The optional part 'fabric' is not installed" in done.stderr
