"""Trust models as bytes: versioned MessagePack that holds numbers and XGBoost's own format, never code."""

import hashlib
from dataclasses import dataclass

import msgspec
import numpy as np
from xgboost import XGBRegressor

from fleettrust.errors import InvalidInput
from fleettrust.scoring.bases import Neighbours, named_base
from fleettrust.scoring.curves import AdditiveBase
from fleettrust.scoring.features import FEATURES, Floats
from fleettrust.scoring.fitted import FittedBase

FORMAT = 1
_MAGIC = b"fleettrust model"
_HEADER = b"%s %d\n" % (_MAGIC, FORMAT)
_DIGEST_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True, eq=False)
class Samples:
    rows: Floats
    labels: Floats
    adapter: str


@dataclass(frozen=True, eq=False)
class NamedBase:
    """A fitted base, its family, and the monotone constraints that it was fitted under."""

    name: str
    directions: tuple[int, ...]
    fitted: FittedBase


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    base: str
    directions: tuple[int, ...]
    additive: bool
    trees: bytes
    arrays: dict[str, bytes]  # little-endian doubles
    label_spread: float
    label_noise: float
    adapter: str | None


def encode(base: NamedBase, samples: Samples | None) -> bytes:
    fitted, model = base.fitted, base.fitted.model
    arrays = {name: getattr(fitted, name) for name in ("means", "rows", "label_range", "errors")}
    if isinstance(model, Neighbours):
        arrays |= {"neighbour_rows": model.rows_, "neighbour_labels": model.labels_}
    if samples:
        arrays |= {"sample_rows": samples.rows, "sample_labels": samples.labels}
    body = msgspec.msgpack.encode(
        _Stored(
            base=base.name,
            directions=base.directions,
            additive=isinstance(fitted, AdditiveBase),
            trees=bytes(model.get_booster().save_raw("ubj")) if isinstance(model, XGBRegressor) else b"",
            arrays={name: array.astype("<f8").tobytes() for name, array in arrays.items()},
            label_spread=fitted.label_spread,
            label_noise=fitted.label_noise,
            adapter=samples.adapter if samples else None,
        )
    )
    return _HEADER + hashlib.sha256(body).digest() + body


def decode(data: bytes) -> tuple[NamedBase, Samples | None]:
    if not data.startswith(_MAGIC):
        raise InvalidInput("This is not a fleettrust model", "Give a model that fleettrust saved")
    if not data.startswith(_HEADER):
        raise InvalidInput(f"The model is not in format {FORMAT}", "Use the fleettrust that saved it")
    start = len(_HEADER) + _DIGEST_SIZE
    damaged = InvalidInput("The model is damaged", "Restore it from a backup, or train it again")
    # Checked first, because XGBoost would load a flipped bit and give wrong scores.
    if hashlib.sha256(data[start:]).digest() != data[len(_HEADER) : start]:
        raise damaged
    try:
        return _restore(msgspec.msgpack.decode(data[start:], type=_Stored))
    except (msgspec.DecodeError, ValueError, KeyError) as error:
        raise damaged from error


def _restore(stored: _Stored) -> tuple[NamedBase, Samples | None]:
    arrays = {
        name: np.frombuffer(raw, "<f8").reshape((-1, len(FEATURES)) if name.endswith("rows") else -1)
        for name, raw in stored.arrays.items()
    }
    model = named_base(stored.base, 0, stored.directions)
    if isinstance(model, Neighbours):
        model.fit(arrays["neighbour_rows"], arrays["neighbour_labels"])
    else:
        model.load_model(bytearray(stored.trees))
        model.get_booster().set_param("nthread", 1)
    fitted = (AdditiveBase if stored.additive else FittedBase)(
        model=model,
        means=arrays["means"],
        rows=arrays["rows"],
        label_range=arrays["label_range"],
        label_spread=stored.label_spread,
        errors=arrays["errors"],
        label_noise=stored.label_noise,
    )
    samples = (
        Samples(arrays["sample_rows"], arrays["sample_labels"], stored.adapter) if stored.adapter else None
    )
    return NamedBase(stored.base, stored.directions, fitted), samples
