"""Stored model versions: a base, a policy, and the labelled samples of each profile and device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import msgspec
import numpy as np
from sqlalchemy import Connection, select

from fleettrust.errors import NotFound
from fleettrust.protocol.messages import Decision
from fleettrust.scoring.decision import DECISIONS
from fleettrust.scoring.features import FEATURES
from fleettrust.scoring.policy import Policy
from fleettrust.server.judging.standing import Inputs
from fleettrust.server.store import schema
from fleettrust.server.store.devices import Device

if TYPE_CHECKING:
    from fleettrust.scoring.trust import TrustModel


class Samples(msgspec.Struct, frozen=True):
    adapter: str
    rows: list[list[float | None]]
    labels: list[float]


class Recipe(msgspec.Struct, frozen=True):
    v: Literal[1]
    base: str
    """The digest of a row of `model_bases`."""
    family: str
    source: Literal["policy", "file"]
    """Whether the base was learned from the policy's rule or from the operator's own prior."""
    policy: Policy
    profiles: dict[str, Samples] = {}
    devices: dict[str, Samples] = {}


class Score(NamedTuple):
    score: float
    low: float
    high: float
    decision: Decision
    reasons: str
    missing: str


class FleetModel:
    """One version, ready to score. A device's own samples come first, then its profile's, then the base."""

    def __init__(self, recipe: Recipe, base: "TrustModel") -> None:
        self.recipe = recipe
        self.base = base
        self._adapted: dict[tuple[str, str], TrustModel] = {}

    def for_device(self, device: Device) -> "TrustModel":
        if samples := self.recipe.devices.get(device.id):
            scope = ("device", device.id)
        elif samples := self.recipe.profiles.get(device.profile):
            scope = ("profile", device.profile)
        else:
            return self.base
        if scope not in self._adapted:
            rows = np.array(samples.rows, dtype=float)
            self._adapted[scope] = self.base.adapt(rows, samples.labels, adapter=samples.adapter)
        return self._adapted[scope]

    def score(self, devices: Sequence[Device], inputs: Sequence[Inputs]) -> list[Score]:
        groups: dict[TrustModel, list[int]] = defaultdict(list)
        for position, device in enumerate(devices):
            groups[self.for_device(device)].append(position)
        rows = np.array(inputs, dtype=float)
        scores: dict[int, Score] = {}
        for model, positions in groups.items():
            found = model.assess(rows[positions])
            # Rounded down, so that no bound is shown at a threshold that it did not reach.
            score, low, high = (np.floor(np.array([found.score, found.low, found.high]) * 100) / 100).tolist()
            decisions = cast(list[Decision], [DECISIONS[index] for index in found.decision.tolist()])
            missing = [_missing(inputs[position]) for position in positions]
            scored = map(Score, score, low, high, decisions, found.reasons(), missing)
            scores.update(zip(positions, scored, strict=True))
        return [scores[position] for position in range(len(devices))]


def _missing(inputs: Inputs) -> str:
    if None not in inputs:
        return ""
    return " ".join(name for name, value in zip(FEATURES, inputs, strict=True) if value is None)


def read_recipe(connection: Connection, version: int) -> Recipe:
    stored = connection.scalar(select(schema.models.c.recipe).where(schema.models.c.version == version))
    if stored is None:
        raise NotFound(f"There is no model version {version}", "`fleettrust models list` shows them.")
    return msgspec.json.decode(stored, type=Recipe)


class ModelVersions:
    """Loads versions, keeping the last one, since a server scores with it again and again."""

    def __init__(self) -> None:
        self._last: tuple[str, FleetModel] | None = None

    def active(self, connection: Connection, version: int, generation: str) -> FleetModel:
        last = self._last
        if last is None or last[0] != generation:
            last = self._last = (generation, self.build(connection, read_recipe(connection, version)))
        return last[1]

    def build(self, connection: Connection, recipe: Recipe) -> FleetModel:
        if self._last:
            loaded = self._last[1]
            if loaded.recipe == recipe:
                return loaded
            if (loaded.recipe.base, loaded.recipe.policy) == (recipe.base, recipe.policy):
                return FleetModel(recipe, loaded.base)

        from fleettrust.scoring.trust import TrustModel  # most commands never score

        bases = schema.model_bases
        content = connection.execute(
            select(bases.c.content).where(bases.c.digest == recipe.base)
        ).scalar_one()
        return FleetModel(recipe, TrustModel.from_bytes(content, recipe.policy))
