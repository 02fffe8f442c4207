import numpy as np
import pytest

from fleettrust.errors import InvalidInput
from fleettrust.scoring.markov import (
    STATE_REPUTATION,
    STATE_RISK,
    STATES,
    Chain,
    count_transitions,
    state_index,
)

CHAIN = Chain.default()


def test_states_are_numbered_by_risk_then_reputation():
    assert state_index(2, 3) == 7
    np.testing.assert_array_equal(state_index(STATE_RISK, STATE_REPUTATION), np.arange(STATES))


def test_good_and_bad_states_tend_to_stay():
    np.testing.assert_array_equal(CHAIN.matrix.argmax(axis=1), np.arange(STATES))


def test_simulated_paths_follow_the_distribution_after_n_steps(rng):
    ends = CHAIN.simulate(np.full(20_000, 7), 6, rng)[:, -1]
    assert np.bincount(ends, minlength=STATES) / len(ends) == pytest.approx(
        CHAIN.after(np.eye(STATES)[7], 6), abs=0.01
    )


@pytest.mark.parametrize("chain", [CHAIN, Chain(np.eye(STATES)), Chain(np.roll(np.eye(STATES), 1, axis=1))])
def test_the_stationary_distribution_does_not_move(chain):
    shares = chain.stationary()
    assert shares.sum() == pytest.approx(1)
    assert chain.after(shares, 1) == pytest.approx(shares)


def test_states_without_counts_keep_the_default():
    updated = CHAIN.updated(count_transitions([7] * 30, [24] * 30), strength=10)
    assert updated.matrix[7] == pytest.approx(0.25 * CHAIN.matrix[7] + 0.75 * np.eye(STATES)[24])
    assert updated.matrix[8] == pytest.approx(CHAIN.matrix[8])


def test_the_forecast_from_an_estimated_chain_is_calibrated(rng):
    fleet = Chain(0.6 * CHAIN.matrix + 0.4 * rng.dirichlet(np.full(STATES, 0.08), STATES))
    history = fleet.simulate(rng.integers(0, STATES, 1000), 40, rng)
    estimated = CHAIN.updated(count_transitions(history[:, :-1], history[:, 1:]))
    lost = STATE_RISK >= 4
    paths = fleet.simulate(rng.choice(np.flatnonzero(~lost), 40_000), 3, rng)
    happened = lost[paths].any(axis=1)

    def worst_gap(chain):
        forecast = chain.chance_of_reaching(lost, 3)[paths[:, 0]]
        return max(
            abs(forecast[b].mean() - happened[b].mean()) for b in np.array_split(forecast.argsort(), 5)
        )

    assert worst_gap(estimated) < 0.025
    assert worst_gap(CHAIN) > 0.1


def test_a_target_is_reached_at_once_from_inside_it():
    lost = STATE_RISK == 5
    np.testing.assert_array_equal(CHAIN.chance_of_reaching(lost, 0), lost)
    assert CHAIN.chance_of_reaching(lost, 10**6) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chain(np.eye(5)), "25 by 25"),
        (lambda: Chain(np.eye(STATES) / 2), "Row 1 .* sums to 0.5"),
        (lambda: state_index([2.5], [3]), "risk state is 2.5"),
        (lambda: count_transitions([25], [0]), "from 0 to 24"),
        (lambda: CHAIN.after(np.eye(STATES)[0], -1), "steps is -1"),
        (lambda: CHAIN.chance_of_reaching([20, 21], 3), "25 booleans"),
    ],
)
def test_wrong_input_is_refused(call, message):
    with pytest.raises(InvalidInput, match=message):
        call()
