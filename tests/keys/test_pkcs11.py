from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from fleettrust.errors import InvalidInput, NotFound
from fleettrust.keys.roots import delete_key, open_key
from tests.support.hardware import SOFTHSM_PIN

pkcs11 = pytest.importorskip("pkcs11")


def did_of(settings, folder):
    with open_key(settings, folder, "key-1", create=True) as signer:
        return signer.did


@contextmanager
def objects(softhsm):
    token = pkcs11.lib(softhsm.settings.pkcs11_module).get_token(token_label="device")
    with token.open(rw=True, user_pin=SOFTHSM_PIN) as session:
        yield list(session.get_objects())


def test_the_key_is_made_in_the_token_and_cannot_leave_it(softhsm, tmp_path):
    did_of(softhsm.settings, tmp_path)
    with objects(softhsm) as found:
        (key,) = (each for each in found if isinstance(each, pkcs11.PrivateKey))
        assert key[pkcs11.Attribute.LOCAL]
        assert key[pkcs11.Attribute.NEVER_EXTRACTABLE]
        with pytest.raises(pkcs11.AttributeSensitive):
            key[pkcs11.Attribute.VALUE]


def test_agents_share_a_token_and_leave_nothing_in_it(softhsm, tmp_path, crash_before):
    with crash_before("key-1.pkcs11"):
        did_of(softhsm.settings, tmp_path / "a")
    assert did_of(softhsm.settings, tmp_path / "a") != did_of(softhsm.settings, tmp_path / "b")
    for folder, left in (("a", 2), ("b", 0)):
        delete_key(softhsm.settings, tmp_path / folder, "key-1")
        with objects(softhsm) as found:
            assert len(found) == left


def test_a_wiped_token_is_not_a_new_identity(softhsm, tmp_path):
    did_of(softhsm.settings, tmp_path)
    with objects(softhsm) as found:
        for each in found:
            each.destroy()
    with pytest.raises(NotFound, match="holds no key"):
        did_of(softhsm.settings, tmp_path)


def test_the_pin_from_the_environment_or_a_windows_file_and_the_only_token(softhsm, tmp_path, monkeypatch):
    did = did_of(softhsm.settings, tmp_path)
    (tmp_path / "pin").write_bytes(f"{SOFTHSM_PIN}\r\n".encode("utf-8-sig"))
    assert did_of(replace(softhsm.settings, pkcs11_pin_file=str(tmp_path / "pin")), tmp_path) == did
    monkeypatch.setenv("FLEETTRUST_PKCS11_PIN", SOFTHSM_PIN)
    bare = replace(softhsm.settings, pkcs11_pin_file="", pkcs11_token="")
    assert did_of(bare, tmp_path) == did
    monkeypatch.setenv("FLEETTRUST_PKCS11_PIN", "wrong-pin")
    with pytest.raises(InvalidInput, match="refused the PIN"):
        did_of(bare, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pkcs11_module": ""}, "--pkcs11-module"),
        ({"pkcs11_module": "absent.so"}, "does not load"),
        ({"pkcs11_token": "other"}, r"\['device'\]"),
        ({"pkcs11_pin_file": ""}, "FLEETTRUST_PKCS11_PIN"),
        ({"pkcs11_pin_file": "absent"}, "cannot be read"),
    ],
)
def test_wrong_settings_name_their_remedy(softhsm, tmp_path, change, message):
    with pytest.raises(InvalidInput, match=message):
        did_of(replace(softhsm.settings, **change), tmp_path)
