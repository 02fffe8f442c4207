import json
from base64 import b64decode
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleettrust.errors import InvalidInput, VerificationFailed
from fleettrust.ledger.merkle import Frontier, MerkleTree, leaf_hash, verify_consistency, verify_inclusion

ENTRIES = [str(number).encode() for number in range(600)]
LEAVES = [leaf_hash(entry) for entry in ENTRIES]
TREE = MerkleTree(LEAVES)


def split(entries):
    k = 1
    while 2 * k < len(entries):
        k *= 2
    return k, entries[:k], entries[k:]


def mth(entries):
    """This and the next two follow the recursive definitions of RFC 9162, section 2.1."""
    if len(entries) < 2:
        return sha256(b"\x00" + entries[0] if entries else b"").digest()
    _, left, right = split(entries)
    return sha256(b"\x01" + mth(left) + mth(right)).digest()


def path(m, entries):
    if len(entries) == 1:
        return []
    k, left, right = split(entries)
    return [*path(m, left), mth(right)] if m < k else [*path(m - k, right), mth(left)]


def subproof(m, entries, whole=True):
    if m == len(entries):
        return [] if whole else [mth(entries)]
    k, left, right = split(entries)
    return [*subproof(m, left, whole), mth(right)] if m <= k else [*subproof(m - k, right, False), mth(left)]


def holds(verify, *arguments):
    try:
        verify(*arguments)
    except VerificationFailed:
        return False
    return True


def assert_matches_the_rfc(tree, index, size):
    entries = ENTRIES[:size]
    assert tree.root(size) == mth(entries)
    assert tree.inclusion_proof(index, size) == path(index, entries)
    assert tree.consistency_proof(index + 1, size) == subproof(index + 1, entries)
    verify_inclusion(LEAVES[index], index, size, path(index, entries), mth(entries))
    verify_consistency(index + 1, mth(entries[: index + 1]), size, mth(entries), subproof(index + 1, entries))


positions = st.integers(1, len(ENTRIES)).flatmap(lambda n: st.tuples(st.integers(0, n - 1), st.just(n)))


def test_every_proof_of_a_small_growing_tree():
    tree = MerkleTree()
    assert tree.root(0) == Frontier().root() == mth([])
    for size in range(1, 35):
        tree.extend([LEAVES[size - 1]])
        for index in range(size):
            assert_matches_the_rfc(tree, index, size)


@given(positions)
def test_proofs_for_past_sizes(position):
    assert_matches_the_rfc(TREE, *position)


@given(positions)
def test_a_frontier_resumes_from_its_packed_form(position):
    stop, size = position
    frontier = Frontier()
    for index in range(size):
        if index == stop:
            frontier = Frontier(frontier.size, frontier.packed())
        frontier.append(LEAVES[index])
    assert (frontier.size, frontier.root()) == (size, mth(ENTRIES[:size]))


def damaged(proof):
    yield [*proof, LEAVES[0]]
    for at in range(len(proof)):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], leaf_hash(proof[at]), *proof[at + 1 :]]
    if len(proof) > 1:
        yield [proof[0][:-1], proof[0][-1:] + proof[1], *proof[2:]]


@given(positions)
def test_no_damaged_proof_holds(position):
    index, size = position
    root, old = TREE.root(size), index + 1
    for proof in damaged(TREE.inclusion_proof(index, size)):
        assert not holds(verify_inclusion, LEAVES[index], index, size, proof, root)
    for proof in damaged(TREE.consistency_proof(old, size)):
        assert not holds(verify_consistency, old, TREE.root(old), size, root, proof)


@given(positions)
def test_a_rewritten_history_does_not_extend_the_true_one(position):
    index, size = position
    fork, old = MerkleTree([*LEAVES[:index], leaf_hash(b"edited"), *LEAVES[index + 1 :]]), index + 1
    for proof in (fork.consistency_proof(old, size), TREE.consistency_proof(old, size)):
        assert not holds(verify_consistency, old, TREE.root(old), size, fork.root(size), proof)


def test_asking_beyond_the_tree_is_an_error_and_spoils_no_later_proof():
    tree = MerkleTree(LEAVES[:5])
    for size in (-1, 7):
        with pytest.raises(InvalidInput):
            tree.root(size)
    for position in ((0, 7), (6, 5), (-1, 5)):
        for prove in (tree.inclusion_proof, tree.consistency_proof):
            with pytest.raises(InvalidInput):
                prove(*position)
    with pytest.raises(InvalidInput):
        tree.inclusion_proof(5, 5)
    tree.extend(LEAVES[5:7])
    assert_matches_the_rfc(tree, 0, 7)


@pytest.mark.parametrize(
    ("kind", "verify", "members"),
    [
        ("inclusion", verify_inclusion, ["leafHash", "leafIdx", "treeSize", "proof", "root"]),
        ("consistency", verify_consistency, ["size1", "root1", "size2", "root2", "proof"]),
    ],
)
def test_transparency_dev_vectors(public_data, kind, verify, members):
    files = sorted((public_data / "vectors" / "merkle" / kind).rglob("*.json"))
    assert len(files) > 50
    for file in files:
        vector = json.loads(file.read_text())
        vector["proof"] = [b64decode(node) for node in vector["proof"] or []]
        arguments = [b64decode(v) if isinstance(v := vector[name], str) else v for name in members]
        assert holds(verify, *arguments) != vector["wantErr"], file
