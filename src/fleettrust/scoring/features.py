"""The eight features of a device, their ranges, and the checks on arrays of them."""

from collections.abc import Mapping
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleettrust.errors import InvalidInput

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

RANGES: dict[str, tuple[float, float]] = {
    "cpu": (0, 1),
    "ram": (0, 1),
    "security": (1, 5),
    "packet_loss": (0, 1),
    "risk": (1, 5),
    "reputation": (1, 5),
    "os_freshness": (1, 5),
    "package_freshness": (1, 5),
}
FEATURES = tuple(RANGES)
NEWCOMER = {"security": 2, "risk": 2, "reputation": 3}
AGES = {"os_freshness": "os_age_days", "package_freshness": "package_age_days"}  # which may stand in
TRUST_RANGE = (0.0, 100.0)

RISK, REPUTATION = FEATURES.index("risk"), FEATURES.index("reputation")
LOWEST, HIGHEST = np.array(list(RANGES.values()), dtype=float).T
IS_LEVEL: Flags = HIGHEST > 1  # whole steps from 1 to 5; the others are fractions

_OLDEST_DAYS = np.array([30, 90, 180, 365])  # that still earn freshness 5, 4, 3 and 2


@overload
def freshness_from_age(days: float) -> float: ...
@overload
def freshness_from_age(days: NDArray[Any]) -> Floats: ...
def freshness_from_age(days: ArrayLike) -> float | Floats:
    """5 for up to 30 days, 4 up to 90, 3 up to 180, 2 up to 365, else 1. NaN stays NaN."""
    age = np.asarray(days, dtype=float)
    freshness = np.where(np.isnan(age), np.nan, 5.0 - np.searchsorted(_OLDEST_DAYS, age))
    return freshness if freshness.ndim else float(freshness)


def as_numbers(values: object, what: str) -> Floats:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"The {what} are not all numbers ({error})") from error


def named_row(values: Mapping[str, float | None]) -> Floats:
    """One row from features or ages by name. Where both give a freshness, the staler counts."""
    names = [*FEATURES, *AGES.values()]
    if unknown := [name for name in values if name not in names]:
        raise InvalidInput(f"There is no feature named {unknown[0]!r}", f"Use {', '.join(names)}")
    row = checked_features([[values.get(name, NEWCOMER.get(name)) for name in FEATURES]])
    for name, age in AGES.items():
        if (days := as_numbers([values.get(age)], "ages")) < 0:
            raise InvalidInput(f"{age} is {days[0]:g}", "Give a number of days, 0 or more")
        row[:, FEATURES.index(name)] = np.fmin(row[:, FEATURES.index(name)], freshness_from_age(days))
    return row


def checked_features(values: object) -> Floats:
    """An (n, 8) array whose every cell is in range or NaN. A data frame is read by its column names."""
    frame: Any = values
    if any(name in FEATURES for name in getattr(frame, "columns", ())):
        if absent := [name for name in FEATURES if name not in frame.columns]:
            raise InvalidInput(f"The table has no column {', '.join(absent)}", "Add it, with NaN if unknown")
        values = frame[list(FEATURES)]
    rows = as_numbers(values, "features")
    if rows.ndim != 2 or rows.shape[1] != len(FEATURES):
        raise InvalidInput(
            f"The features have shape {rows.shape}", f"Give a row for each device: {', '.join(FEATURES)}"
        )
    outside = (rows < LOWEST) | (rows > HIGHEST)
    if outside.any():
        row, column = np.argwhere(outside)[0]
        where = f" in row {row + 1}" if len(rows) > 1 else ""
        kind = "a level from 1 to 5" if IS_LEVEL[column] else "a fraction from 0 to 1 (45% is 0.45)"
        raise InvalidInput(f"{FEATURES[column]} is {rows[row, column]:g}{where}", f"Give {kind}")
    return rows


def checked_trust(values: ArrayLike, count: int) -> Floats:
    """One label from 0 to 100 for each of `count` rows."""
    trust = as_numbers(values, "trust labels")
    if trust.shape != (count,):
        raise InvalidInput(f"The trust labels have shape {trust.shape}", f"Give one for each of {count} rows")
    if not count:
        raise InvalidInput("There are no labelled rows", "Give at least one")
    wrong = np.flatnonzero(~((trust >= TRUST_RANGE[0]) & (trust <= TRUST_RANGE[1])))
    if len(wrong):
        raise InvalidInput(
            f"trust is {trust[wrong[0]]:g} in row {wrong[0] + 1}", "Give a score from 0 to 100"
        )
    return trust
