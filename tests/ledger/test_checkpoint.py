import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleettrust.errors import FleettrustError, InvalidInput, VerificationFailed
from fleettrust.identity.signer import SeedSigner
from fleettrust.ledger.checkpoint import Checkpoint, NoteKey

SIGNER, OTHER = SeedSigner(bytes(32)), SeedSigner()
CHECKPOINT = Checkpoint("fleet.example/log", 12, bytes(range(32)))
NOTE = CHECKPOINT.sign(SIGNER)


@pytest.mark.parametrize("name", ["example.note", "sumdb.checkpoint"])
def test_published_notes(public_data, name):
    file = public_data / "vectors" / "checkpoint" / name
    note, verifier = file.read_text("utf-8"), file.with_suffix(".vkey").read_text()
    key = NoteKey.parse(verifier)
    assert str(key) == verifier.strip()
    assert key.signed(note)
    assert not key.signed("x" + note)
    assert not NoteKey("other", key.key).signed(note)


def test_the_go_checksum_databases_checkpoint(public_data):
    note = (public_data / "vectors" / "checkpoint" / "sumdb.checkpoint").read_text("utf-8")
    checkpoint = Checkpoint.parse(note)
    assert (checkpoint.origin, checkpoint.size, len(checkpoint.root)) == ("go.sum database tree", 6476701, 32)


def test_a_checkpoint_holds_under_its_own_key_alone():
    assert Checkpoint.verified(NOTE, OTHER.public_key, SIGNER.public_key) == CHECKPOINT
    for keys in ([], [OTHER.public_key]):
        with pytest.raises(VerificationFailed):
            Checkpoint.verified(NOTE, *keys)


def test_a_second_signature_does_no_harm():
    cosigned = CHECKPOINT.sign(OTHER) + NOTE.rpartition("\n\n")[2]
    for signer in (SIGNER, OTHER):
        assert Checkpoint.verified(cosigned, signer.public_key) == CHECKPOINT


def test_unsigned_text_cannot_borrow_a_signature():
    claimed = Checkpoint(CHECKPOINT.origin, 99, bytes(32)).sign(OTHER)
    for note in (claimed + NOTE, NOTE + "\n" + claimed, NOTE.replace("\n\n", "\n\udcff\n\n")):
        with pytest.raises(VerificationFailed):
            Checkpoint.verified(note, SIGNER.public_key)


@given(at=st.integers(0, len(NOTE)), junk=st.text(st.characters() | st.just("\ud800"), max_size=2))
def test_an_edited_note_is_refused_or_says_the_same(at, junk):
    try:
        checkpoint = Checkpoint.verified(NOTE[:at] + junk + NOTE[at + 1 :], SIGNER.public_key)
    except FleettrustError:
        return
    assert checkpoint == CHECKPOINT


@pytest.mark.parametrize("note", ["", NOTE.partition("\n\n")[0], NOTE.replace("\n12\n", "\n012\n")])
def test_what_is_not_a_checkpoint(note):
    with pytest.raises(InvalidInput):
        Checkpoint.verified(note, SIGNER.public_key)


@pytest.mark.parametrize("prefix", ["x", "\udcff"])
def test_a_verifier_key_must_match_its_id(prefix):
    with pytest.raises(InvalidInput):
        NoteKey.parse(prefix + str(NoteKey("log", SIGNER.public_key)))
