"""The Markov chain over the 25 joint states of risk and reputation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fleettrust.errors import InvalidInput
from fleettrust.scoring.features import Floats, Indices, as_numbers

LEVELS = 5
STATES = LEVELS * LEVELS
STATE_RISK, STATE_REPUTATION = np.indices((LEVELS, LEVELS)).reshape(2, STATES) + 1

# Row: risk now. Column: risk one step later. An incident can raise it by several levels at once;
# recovery goes one level at a time.
RISK_MOVES = np.array(
    [
        [0.90, 0.07, 0.02, 0.007, 0.003],
        [0.10, 0.82, 0.06, 0.015, 0.005],
        [0.00, 0.16, 0.75, 0.07, 0.02],
        [0.00, 0.00, 0.15, 0.77, 0.08],
        [0.00, 0.00, 0.00, 0.15, 0.85],
    ]
)
# Row: the risk that a step arrives at. Column: reputation falls by one, stays, rises by one.
REPUTATION_MOVES = np.array(
    [
        [0.02, 0.86, 0.12],
        [0.04, 0.88, 0.08],
        [0.10, 0.86, 0.04],
        [0.20, 0.79, 0.01],
        [0.35, 0.65, 0.00],
    ]
)


def state_index(risk: ArrayLike, reputation: ArrayLike) -> Indices:
    """The row of the matrix for each pair of levels: 5 * (risk - 1) + reputation - 1."""
    risks, reputations = as_numbers(risk, "risk states"), as_numbers(reputation, "reputation states")
    if risks.shape != reputations.shape:
        raise InvalidInput("Risk and reputation differ in length", "Give one of each for every device")
    for name, levels in (("risk", risks), ("reputation", reputations)):
        wrong = levels[~np.isin(levels, range(1, LEVELS + 1))]
        if wrong.size:
            raise InvalidInput(f"A {name} state is {wrong[0]:g}", "Give whole numbers from 1 to 5")
    return np.asarray(LEVELS * (risks - 1) + reputations - 1, dtype=np.intp)


@dataclass(frozen=True, eq=False, init=False)
class Chain:
    """`matrix[i, j]` is the chance of moving from state i to state j in one step; see `state_index`."""

    matrix: Floats

    def __init__(self, matrix: ArrayLike) -> None:
        chances = _square(matrix, "transition chances")
        totals = chances.sum(axis=1)
        if len(wrong := np.flatnonzero(np.abs(totals - 1) > 1e-3)):
            raise InvalidInput(
                f"Row {wrong[0] + 1} of the transition matrix sums to {totals[wrong[0]]:g}",
                "Make each row sum to 1",
            )
        chances = chances / totals[:, None]
        chances.flags.writeable = False
        object.__setattr__(self, "matrix", chances)

    @classmethod
    def default(cls) -> Self:
        """Risk moves by RISK_MOVES, then reputation by REPUTATION_MOVES."""
        matrix = np.zeros((STATES, LEVELS, LEVELS))
        for state, (risk, reputation) in enumerate(zip(STATE_RISK - 1, STATE_REPUTATION - 1, strict=True)):
            for change, chances in zip((-1, 0, 1), REPUTATION_MOVES.T, strict=True):
                matrix[state, :, np.clip(reputation + change, 0, LEVELS - 1)] += RISK_MOVES[risk] * chances
        return cls(matrix.reshape(STATES, STATES))

    def updated(self, counts: ArrayLike, strength: float = 10) -> "Chain":
        """The chain that these counts suggest, with this one worth `strength` transitions a state."""
        if not 0 < strength < np.inf:
            raise InvalidInput(f"The strength of smoothing is {strength}", "Give a number above 0")
        pooled = _square(counts, "transition counts") + strength * self.matrix
        return Chain(pooled / pooled.sum(axis=1, keepdims=True))

    def after(self, distribution: ArrayLike, steps: int) -> Floats:
        """p(t + steps), given p(t) over the 25 states."""
        now = as_numbers(distribution, "chances")
        if now.shape[-1:] != (STATES,):
            raise InvalidInput(f"The distribution has shape {now.shape}", f"Give {STATES} chances")
        return now @ _power(self.matrix, steps)

    def stationary(self) -> Floats:
        """The share of time spent in each state in the long run, from an even start."""
        limit = (self.matrix + np.eye(STATES)) / 2  # the same long run, but never periodic
        for _ in range(50):
            limit = limit @ limit
            limit /= limit.sum(axis=1, keepdims=True)
        return np.asarray(limit.mean(axis=0))

    def chance_of_reaching(self, targets: ArrayLike, steps: int) -> Floats:
        """From each state, the chance of being in one of `targets` (25 flags) now or within `steps` steps."""
        reached = np.asarray(targets)
        if reached.shape != (STATES,) or reached.dtype != bool:
            raise InvalidInput("The targets are not a flag for each state", f"Give {STATES} booleans")
        absorbing = np.where(reached[:, None], np.eye(STATES), self.matrix)
        return np.asarray(np.clip(_power(absorbing, steps) @ reached, 0, 1))

    def simulate(self, start: ArrayLike, steps: int, rng: np.random.Generator) -> Indices:
        """A path of `steps + 1` states for each state in `start`, one to a row."""
        paths = [_states(start).ravel()]
        cumulative = self.matrix.cumsum(axis=1)[:, :-1]
        for _ in range(_steps(steps)):
            paths.append((rng.random((len(paths[0]), 1)) >= cumulative[paths[-1]]).sum(axis=1))
        return np.column_stack(paths)


def count_transitions(before: ArrayLike, after: ArrayLike) -> Floats:
    """A 25 by 25 table of how often each state followed each other. Count steps that stay put too."""
    origins, ends = _states(before), _states(after)
    if origins.shape != ends.shape:
        raise InvalidInput("The states before and after differ in length", "Give one of each for every step")
    counts = np.bincount((origins * STATES + ends).ravel(), minlength=STATES**2)
    return counts.reshape(STATES, STATES).astype(float)


def _states(values: ArrayLike) -> Indices:
    states = as_numbers(values, "states")
    if not np.isin(states, range(STATES)).all():
        raise InvalidInput(f"A state is not a whole number from 0 to {STATES - 1}", "Use state_index")
    return states.astype(np.intp)


def _square(values: ArrayLike, what: str) -> Floats:
    table = as_numbers(values, what)
    if table.shape != (STATES, STATES) or not (np.isfinite(table) & (table >= 0)).all():
        raise InvalidInput(f"The {what} are not a {STATES} by {STATES} table of numbers from 0 up")
    return table


def _steps(steps: int) -> int:
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InvalidInput(f"The number of steps is {steps}", "Give a whole number from 0 up")
    return steps


def _power(matrix: Floats, steps: int) -> Floats:
    return np.linalg.matrix_power(matrix, _steps(steps))
