"""A key that is never stored: it is rebuilt from the start-up pattern of a chip's SRAM."""

from fleettrust.keys.puf.extractor import enroll, recover
from fleettrust.keys.puf.root import ALGORITHMS, create, delete, load

__all__ = ["ALGORITHMS", "create", "delete", "enroll", "load", "recover"]
