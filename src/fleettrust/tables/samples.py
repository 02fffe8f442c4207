"""Labelled samples, and the priors that a base model is trained on."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from fleettrust.errors import InvalidInput
from fleettrust.scoring.features import FEATURES, REPUTATION, RISK, TRUST_RANGE, Floats
from fleettrust.scoring.policy import Policy
from fleettrust.scoring.trust import TrustModel
from fleettrust.tables.columns import Renames, means_percent
from fleettrust.tables.grid import ROW
from fleettrust.tables.quantities import Quantity, read_numbers
from fleettrust.tables.readings import absent_features, feature_array, open_readings
from fleettrust.tables.source import Source, quoted
from fleettrust.tables.table import Table

_TRUST = Quantity(*TRUST_RANGE, "Give a score from 0 to 100", whole_in_percent=True)
_STATES = ("risk", "reputation")
_DEFAULT_POLICY = Policy()


@dataclass(frozen=True, eq=False)
class LabelledSamples:
    """The rows of a file that have a label. Each array and list has one entry for each of them."""

    where: str
    features: Floats  # a column for each of FEATURES, with NaN for what is missing
    labels: Floats
    rows: list[int]  # as numbered in the file
    profiles: list[str | None]
    devices: list[str | None]
    absent: list[str]  # features that the file has no column for
    unlabelled: int  # rows that were left out


def read_samples(source: Source, renames: Renames | None = None) -> LabelledSamples:
    with open_readings(source, renames, labelled=True) as table:
        table.require_any("trust")
        return _labelled(table, table.whole())


def load_prior(
    source: Source, policy: Policy = _DEFAULT_POLICY, base: str = "xgboost", renames: Renames | None = None
) -> TrustModel:
    """A base model from a labelled history, or from risk and reputation states with or without trust."""
    with open_readings(source, renames, labelled=True) as table:
        states_only = {*FEATURES} - {*absent_features(table)} <= {*_STATES}
        for name in _STATES if states_only else ["trust"]:
            table.require_any(name)
        frame = table.whole()
    if "trust" in table.headers:
        samples = _labelled(table, frame)
        features, labels, rows = samples.features, samples.labels, samples.rows
        if not states_only:
            return TrustModel.train(features, labels, policy=policy, base=base)
    else:
        features, labels, rows = feature_array(table, frame), None, frame[ROW].to_list()
    states = features[:, [RISK, REPUTATION]]
    if len(unfit := np.argwhere(states != states.round())):  # NaN too
        row, column = unfit[0]
        raise InvalidInput(
            f"{table.where}, row {rows[row]}, column {quoted(table.headers[_STATES[column]])}: not a state",
            "Give a whole number from 1 to 5, or remove the row",
        )
    return TrustModel.from_states(states[:, 0], states[:, 1], labels, policy=policy, base=base)


def _labelled(table: Table, frame: pl.DataFrame) -> LabelledSamples:
    labels = read_numbers(table, frame, "trust", _TRUST)
    has_label = ~np.isnan(labels)
    kept, labels = frame.filter(has_label), labels[has_label]
    if kept.is_empty():
        raise InvalidInput(f"{table.where} has no row with a trust label", _TRUST.remedy)
    marked = means_percent(table.headers["trust"]) or kept["trust"].str.contains("%").all()
    if 0 < labels.max() <= 1 and not marked:
        raise InvalidInput(
            f"{table.where}: every trust label is from 0 to 1, but trust runs from 0 to 100",
            "Multiply them by 100 or, if they really are that low, head the column 'trust %'",
        )
    profiles, devices = (
        kept.get_column(name, default=pl.Series([None] * kept.height)).to_list()
        for name in ("profile", "device")
    )
    return LabelledSamples(
        where=table.where,
        features=feature_array(table, kept),
        labels=labels,
        rows=kept[ROW].to_list(),
        profiles=profiles,
        devices=devices,
        absent=absent_features(table),
        unlabelled=frame.height - kept.height,
    )
