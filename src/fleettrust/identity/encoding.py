"""Unpadded base64url and bounded JSON, as JOSE uses them."""

import binascii
import hashlib
from typing import TypeVar

import msgspec

from fleettrust.errors import InvalidInput

T = TypeVar("T")

_TO_URL = bytes.maketrans(b"+/", b"-_")
_FROM_URL = bytes.maketrans(b"-_+/=", b"+/!!!")


def b64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).translate(_TO_URL).rstrip(b"=").decode()


def unb64(text: str) -> bytes:
    try:
        standard = text.encode("ascii").translate(_FROM_URL)
        return binascii.a2b_base64(standard + b"=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        raise InvalidInput("A field is not unpadded base64url") from None


def digest(data: bytes) -> str:
    """SHA-256, as base64url."""
    return b64(hashlib.sha256(data).digest())


def parse_json(data: bytes | str, shape: type[T], what: str) -> T:
    """Decode and validate `data`, naming it as `what` in any error."""
    try:
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        raise InvalidInput(f"{what} is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"{what} is malformed: {str(error)[:200]}") from None
