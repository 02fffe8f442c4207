"""Strategies that damage a sound input, since random bytes seldom get past a parser's first line."""

import json
from contextlib import suppress

from hypothesis import strategies as st

_AWKWARD_TEXT = [
    "",
    "\0",
    "\ud800",
    "\n",
    "\u0661",
    "²",
    "x" * 5000,
    "9" * 5000,
    "did:key:z",
    "did:web:%",
    "[::",
]
_AWKWARD_TEXT += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:60-23:59", "nan", "-inf", "1e999"]
_AWKWARD_BYTES = [text.encode(errors="surrogatepass") for text in _AWKWARD_TEXT]
_AWKWARD_BYTES += [b"[" * 5000, b"\xff\xfe", b"\xff" * 4, b'"', b",", b"\r", b"\\ud800", b"\\u0000"]

_VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 2**31, 2**53 - 1, 2**64, 10**400, 1e308, *_AWKWARD_TEXT])
    | st.floats()
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=3,
)
_PLACE = st.integers(0, 2**16)  # taken modulo the size, so that no draw depends on a sample's random keys
_SPLICES = st.tuples(_PLACE, st.integers(0, 8), st.binary(max_size=4) | st.sampled_from(_AWKWARD_BYTES))


def damaged(sample):
    """`sample` with bytes spliced, or cut short, or, where it is JSON, with one value replaced."""
    ways = st.lists(_SPLICES, min_size=1, max_size=3).map(lambda splices: _spliced(sample, splices))
    ways |= _PLACE.map(lambda place: sample[: place % len(sample)])
    with suppress(ValueError):
        json.loads(sample)
        return st.builds(_replaced, st.just(sample), _PLACE, _VALUES) | ways
    return ways


def _spliced(data, splices):
    for place, removed, added in splices:
        at = place % (len(data) + 1)
        data = data[:at] + added + data[at + removed :]
    return data


def _replaced(sample, place, value):
    root = [json.loads(sample)]
    slots = list(_slots(root))
    container, key = slots[place % len(slots)]
    container[key] = value
    return json.dumps(root[0]).encode()


def _slots(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _slots(value)
