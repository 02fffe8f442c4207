import msgspec
import pytest
from msgspec.structs import replace

from fleettrust.errors import FleettrustError, VerificationFailed
from fleettrust.identity.encoding import b64
from fleettrust.identity.signer import SeedSigner
from fleettrust.identity.succession import sign_succession
from fleettrust.ledger.checkpoint import Checkpoint
from fleettrust.ledger.entry import Entry
from fleettrust.ledger.merkle import MerkleTree, leaf_hash
from fleettrust.ledger.receipt import Receipt

SERVER, NEXT = SeedSigner(bytes(32)), SeedSigner()
ENTRIES = [Entry(v=1, index=n, prev="", time=n, kind="decision", score=50.0, evidence="e") for n in range(7)]
BODIES = [msgspec.json.encode(entry) for entry in ENTRIES]
TREE = MerkleTree(map(leaf_hash, BODIES))


def receipt(index=2, size=7, signer=SERVER):
    proof = [b64(node) for node in TREE.inclusion_proof(index, size)]
    return Receipt(1, BODIES[index].decode(), proof, Checkpoint("log", size, TREE.root(size)).sign(signer))


@pytest.mark.parametrize("index", range(7))
def test_a_stored_receipt_verifies_with_the_servers_did_alone(index):
    stored = msgspec.json.decode(msgspec.json.encode(receipt(index)), type=Receipt)
    assert stored.verify(SERVER.did) == (ENTRIES[index], Checkpoint("log", 7, TREE.root(7)))


@pytest.mark.parametrize(
    "change",
    [
        {"entry": receipt().entry.replace("50.0", "99.0")},
        {"entry": receipt(3).entry},
        {"entry": "[" * 10_000},
        {"proof": []},
        {"proof": ["!"]},
        {"checkpoint": receipt(size=6).checkpoint},
        {"checkpoint": receipt(signer=NEXT).checkpoint},
        {"successions": ["junk"]},
        {
            "successions": [sign_succession(SERVER, "not a DID")],
            "checkpoint": receipt(signer=NEXT).checkpoint,
        },
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_altered_receipt_is_refused(change):
    with pytest.raises(FleettrustError):
        replace(receipt(), **change).verify(SERVER.did)


def test_a_receipt_verifies_across_a_rotation_that_the_old_key_signed():
    rotated = replace(receipt(signer=NEXT), successions=[sign_succession(SERVER, NEXT.did)])
    for pinned in (SERVER, NEXT):
        assert rotated.verify(pinned.did)[0] == ENTRIES[2]
    with pytest.raises(VerificationFailed):
        replace(rotated, successions=[sign_succession(NEXT, NEXT.did)]).verify(SERVER.did)
