"""Checking a whole log against its signed checkpoints, and naming the entry that is wrong."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fleettrust.errors import InvalidInput, VerificationFailed
from fleettrust.identity.encoding import b64, digest
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.succession import follow
from fleettrust.ledger.checkpoint import Checkpoint, supersedes
from fleettrust.ledger.entry import Entry, parse_entry
from fleettrust.ledger.merkle import Frontier, leaf_hash


class Stored(NamedTuple):
    position: int
    body: bytes
    leaf: bytes
    evidence: bytes
    kind: str
    device: str | None


class Audit:
    """One pass in constant memory. `server_dids` and `latest` hold what was learned on the way."""

    def __init__(self, checkpoints: Iterable[str], witnessed: Sequence[str] = ()) -> None:
        """`checkpoints` are the log's own, in order. `witnessed` are older ones that someone else kept."""
        self.server_dids: list[str] = []
        self.latest: Checkpoint | None = None
        self._own = iter(checkpoints)
        self._witnessed = [(Checkpoint.parse(note), note) for note in witnessed]
        self._frontier = Frontier()
        self._recoveries: list[Entry] = []

    def entries(self, log: Iterable[Stored]) -> Iterator[Entry]:
        """Yield each entry, raising at the first fault. The log is sound only if this ends."""
        last_leaf, due = b"", self._next_checkpoint()
        for index, stored in enumerate(log):
            # 1. The entry is there, in its place, as it was written.
            entry = _checked_entry(index, stored)
            # 2. It follows the entry before it.
            if entry.prev != b64(last_leaf):
                raise VerificationFailed(f"Entry {index - 1} or {index} was edited: the two no longer link")
            last_leaf = stored.leaf
            self._frontier.append(last_leaf)
            # 3. The log's key is the first entry's, or one that it signed for.
            self._follow_key(entry)
            if entry.origin:
                self._recoveries.append(entry)
            # 4. Each checkpoint signs the tree as it then was.
            if due and due[0].size == index + 1:
                self._check_own(*due)
                due = self._next_checkpoint()
            for checkpoint, _ in self._witnessed:
                if checkpoint.size == index + 1 and checkpoint.root != self._frontier.root():
                    self._check_witnesses()
                    raise VerificationFailed(
                        f"The log was rewritten: its first {checkpoint.size} entries are not those seen"
                    )
            yield entry

        # 5. Nothing is missing from the end, and nothing there is unsigned.
        size, signed = self._frontier.size, self.latest.size if self.latest else 0
        if due and due[0].size > size:
            raise VerificationFailed(f"{_span(size, due[0].size)} removed from the end of the log")
        if due or signed < size or not size:
            raise VerificationFailed(f"No checkpoint signs the log from entry {signed} on")
        # 6. It has not shrunk since someone saw it.
        self._check_witnesses()
        if (seen := max((checkpoint.size for checkpoint, _ in self._witnessed), default=0)) > size:
            raise VerificationFailed(f"The log was rolled back: it has {size} entries, and once had {seen}")

    def _next_checkpoint(self) -> tuple[Checkpoint, str] | None:
        note = next(self._own, None)
        try:
            return None if note is None else (Checkpoint.parse(note), note)
        except InvalidInput:
            raise VerificationFailed(
                f"The checkpoint after entry {self._frontier.size - 1} is damaged"
            ) from None

    def _follow_key(self, entry: Entry) -> None:
        if entry.index == 0 and entry.did:
            self.server_dids = [entry.did]
        elif entry.succession:
            self.server_dids += follow(self.server_dids[-1], [entry.succession])[1:]
        if not self.server_dids:
            raise VerificationFailed("Entry 0 was edited: it names no key")

    def _check_own(self, checkpoint: Checkpoint, note: str) -> None:
        if checkpoint.root != self._frontier.root():
            span = _span(self.latest.size if self.latest else 0, checkpoint.size)
            raise VerificationFailed(f"{span} edited, or some of them: their checkpoint signs other content")
        named_by = self._recoveries[-1] if self._recoveries else self.latest
        if named_by and checkpoint.origin != named_by.origin:
            raise VerificationFailed(f"The checkpoint of size {checkpoint.size} is of another log")
        self.latest = Checkpoint.verified(note, PublicKey.from_did(self.server_dids[-1]))

    def _check_witnesses(self) -> None:
        for checkpoint, _ in self._witnessed:
            later = [e for e in self._recoveries if supersedes(e.origin or "", checkpoint.origin)]
            if later and checkpoint.size > later[0].index:
                raise VerificationFailed(
                    f"The witness saw {checkpoint.size} entries. Entry {later[0].index} records that those"
                    " from its place on were lost in a restore"
                )
            if not later and self.latest and checkpoint.origin != self.latest.origin:
                raise VerificationFailed(
                    f"The witness is of the log {checkpoint.origin}, and this is {self.latest.origin}",
                    "Either it is another deployment's, or this log was replaced whole.",
                )


def _checked_entry(index: int, stored: Stored) -> Entry:
    if stored.position != index:
        raise VerificationFailed(f"{_span(index, stored.position)} removed")
    try:
        entry = parse_entry(stored.body)
    except InvalidInput:
        raise VerificationFailed(f"Entry {index} was edited: it is no longer an entry") from None
    if entry.index != index:
        raise VerificationFailed(
            f"Entry {index} was removed or reordered: entry {entry.index} is in its place"
        )
    if leaf_hash(stored.body) != stored.leaf:
        raise VerificationFailed(f"Entry {index} was edited: it does not match its hash")
    if (stored.kind, stored.device) != (entry.kind, entry.device):
        raise VerificationFailed(f"Entry {index} was edited: it is filed under another kind or device")
    if digest(stored.evidence) != entry.evidence:
        raise VerificationFailed(f"The evidence for entry {index} was edited")
    return entry


def _span(first: int, end: int) -> str:
    return f"Entry {first} was" if end <= first + 1 else f"Entries {first} to {end - 1} were"
