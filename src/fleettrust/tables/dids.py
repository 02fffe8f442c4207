"""Lists of DIDs, as a factory or an owner hands them over."""

import re
from dataclasses import dataclass, field

from fleettrust.errors import InvalidInput
from fleettrust.tables.columns import Wanted
from fleettrust.tables.source import Source, quoted
from fleettrust.tables.table import rows_of

_DID = re.compile(r"did:[a-z0-9]+:[A-Za-z0-9._:%-]*[A-Za-z0-9._-]")
_WANTED = Wanted({"did": ("device did",), "profile": (), "name": ("device name", "device")}, bare="did")


@dataclass(frozen=True)
class ListedDevice:
    did: str
    profile: str | None
    name: str | None
    place: str = field(compare=False)  # such as "devices.csv, row 7"


def read_dids(source: Source) -> list[ListedDevice]:
    """One DID to a line, or a table with `did` and perhaps `profile` and `name`. Repeats count once.

    Only the form of a DID is checked here, not its key.
    """
    devices: dict[str, ListedDevice] = {}
    for row in rows_of(source, _WANTED, required=["did"]):
        did = row.cells["did"]
        if not _DID.fullmatch(did):
            raise InvalidInput(
                f"{row.place}: {quoted(did)} is not a DID",
                "Give one DID to a line, or a table with a column headed did",
            )
        device = ListedDevice(did, row.cells["profile"] or None, row.cells["name"] or None, row.place)
        if (first := devices.setdefault(did, device)) != device:
            raise InvalidInput(
                f"{row.place}: the same DID has another profile or name at {first.place}", "Keep one of them"
            )
    return list(devices.values())
