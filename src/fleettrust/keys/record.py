"""The small file that stands for a key which is itself kept elsewhere."""

from pathlib import Path
from typing import TypeVar

import msgspec

from fleettrust.errors import InvalidInput
from fleettrust.files import write_private
from fleettrust.identity.encoding import parse_json

T = TypeVar("T")


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_private(path, msgspec.json.encode(record))


def read_record(path: Path, shape: type[T]) -> T:
    try:
        return parse_json(path.read_bytes(), shape, f"The key file {path}")
    except InvalidInput as error:
        raise InvalidInput(error.cause, "Restore it from a backup.") from None
