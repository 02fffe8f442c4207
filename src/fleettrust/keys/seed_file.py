"""A 32-byte secret in a file that is private to its user."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from fleettrust.files import write_private
from fleettrust.identity.encoding import b64, parse_json, unb64


class _Stored(msgspec.Struct):
    v: Literal[1]
    seed: Annotated[str, msgspec.Meta(min_length=43, max_length=43)]


def write_seed(path: Path, seed: bytes) -> None:
    write_private(path, msgspec.json.encode(_Stored(1, b64(seed))) + b"\n")


def read_seed(path: Path) -> bytes:
    return unb64(parse_json(path.read_bytes(), _Stored, f"The key file {path}").seed)
