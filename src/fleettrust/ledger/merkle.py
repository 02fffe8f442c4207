"""The Merkle tree of RFC 9162, section 2.1: building it, proving from it, and checking proofs."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import sha256

from fleettrust.errors import InvalidInput, VerificationFailed

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The roots of a tree's full subtrees, largest first: all that appending needs."""

    def __init__(self, size: int = 0, packed: bytes = b"") -> None:
        self.size = size
        self._roots = [packed[at : at + HASH_BYTES] for at in range(0, len(packed), HASH_BYTES)]

    def append(self, leaf: bytes) -> None:
        node, carry = leaf, self.size
        while carry & 1:
            node, carry = node_hash(self._roots.pop(), node), carry >> 1
        self._roots.append(node)
        self.size += 1

    def root(self) -> bytes:
        if not self._roots:
            return EMPTY_ROOT
        node = self._roots[-1]
        for left in reversed(self._roots[:-1]):
            node = node_hash(left, node)
        return node

    def packed(self) -> bytes:
        return b"".join(self._roots)


class MerkleTree:
    """Every full subtree's hash, at 64 bytes a leaf, so that a proof for any past size is a few look-ups."""

    def __init__(self, leaves: Iterable[bytes] = ()) -> None:
        self.size = 0
        self._levels = [bytearray() for _ in range(64)]
        # The proofs of one batch share the tree's ragged right edge.
        self._ragged = lru_cache(maxsize=4096)(self._join)
        self.extend(leaves)

    def extend(self, leaves: Iterable[bytes]) -> None:
        for node in leaves:
            for level in self._levels:
                level += node
                if len(level) % (2 * HASH_BYTES):
                    break
                node = sha256(b"\x01" + level[-2 * HASH_BYTES :]).digest()
            self.size += 1

    def root(self, size: int) -> bytes:
        self._require(0, size)
        return self._subtree(0, size) if size else EMPTY_ROOT

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        self._require(index, size)
        if index == size:
            raise InvalidInput(f"Entry {index} is outside a log of {size}")
        return self._siblings(index, 0, size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        self._require(old_size, size)
        if old_size in (0, size):
            return []
        # The path from the old tree's last full subtree, which the verifier has only if it is the whole.
        width = old_size & -old_size
        start = [] if width == old_size else [self._subtree(old_size - width, old_size)]
        return start + self._siblings(old_size - 1, width.bit_length() - 1, size)

    def _require(self, position: int, size: int) -> None:
        # A hash over leaves that are not there yet would be cached, and spoil later proofs.
        if not 0 <= position <= size <= self.size:
            raise InvalidInput(f"A log of {self.size} entries has no range from {position} to {size}")

    def _siblings(self, index: int, from_height: int, size: int) -> list[bytes]:
        siblings = []
        for height in range(from_height, (size - 1).bit_length()):
            position = (index >> height) ^ 1
            if (position + 1) << height <= size:
                siblings.append(self._node(height, position))
            elif position << height < size:
                siblings.append(self._subtree(position << height, size))
        return siblings

    def _node(self, height: int, position: int) -> bytes:
        return bytes(self._levels[height][position * HASH_BYTES : (position + 1) * HASH_BYTES])

    def _subtree(self, start: int, end: int) -> bytes:
        height = (end - start).bit_length() - 1
        return self._node(height, start >> height) if end - start == 1 << height else self._ragged(start, end)

    def _join(self, start: int, end: int) -> bytes:
        middle = start + (1 << (end - start).bit_length() - 1)
        return node_hash(self._subtree(start, middle), self._subtree(middle, end))


def _climb(node: bytes, position: int, last: int, proof: Sequence[bytes]) -> tuple[bytes, bytes]:
    """The root that `proof` leads to from `node`, and the root of the tree that ends with `node`."""
    if any(len(part) != HASH_BYTES for part in (node, *proof)):
        raise VerificationFailed("The Merkle proof holds something that is not a SHA-256 hash")
    whole = prefix = node
    for sibling in proof:
        if last == 0:
            raise VerificationFailed("The Merkle proof is too long")
        if position & 1 or position == last:
            whole, prefix = node_hash(sibling, whole), node_hash(sibling, prefix)
            while position and not position & 1:
                position, last = position >> 1, last >> 1
        else:
            whole = node_hash(whole, sibling)
        position, last = position >> 1, last >> 1
    if last:
        raise VerificationFailed("The Merkle proof is too short")
    return whole, prefix


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    if not 0 <= index < size:
        raise VerificationFailed(f"Entry {index} is outside a log of {size}")
    if _climb(leaf, index, size - 1, proof)[0] != root:
        raise VerificationFailed(f"Entry {index} is not in the log that the checkpoint signs")


def verify_consistency(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    if not 0 < old_size <= size:
        raise VerificationFailed(f"A log of {size} entries cannot extend one of {old_size}")
    if old_size == size:
        holds = not proof and old_root == root
    else:
        height = (old_size & -old_size).bit_length() - 1
        path = [old_root, *proof] if old_size == 1 << height else list(proof)
        holds = bool(proof) and (root, old_root) == _climb(
            path[0], (old_size - 1) >> height, (size - 1) >> height, path[1:]
        )
    if not holds:
        raise VerificationFailed(f"The log of {size} entries does not extend the earlier one of {old_size}")
