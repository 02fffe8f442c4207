"""A receipt: proof that one entry is in the log, which needs nothing but the log's public key."""

from typing import Literal

import msgspec

from fleettrust.identity.encoding import unb64
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.succession import follow
from fleettrust.ledger.checkpoint import Checkpoint
from fleettrust.ledger.entry import Entry, parse_entry
from fleettrust.ledger.merkle import leaf_hash, verify_inclusion


class Receipt(msgspec.Struct, omit_defaults=True):
    v: Literal[1]
    entry: str
    proof: list[str]
    checkpoint: str
    successions: list[str] = []
    """Leads from any earlier key of the server to the one that signed `checkpoint`."""

    def verify(self, server_did: str) -> tuple[Entry, Checkpoint]:
        keys = map(PublicKey.from_did, follow(server_did, self.successions))
        checkpoint = Checkpoint.verified(self.checkpoint, *keys)
        entry = parse_entry(self.entry)
        proof = [unb64(node) for node in self.proof]
        verify_inclusion(leaf_hash(self.entry.encode()), entry.index, checkpoint.size, proof, checkpoint.root)
        return entry, checkpoint
