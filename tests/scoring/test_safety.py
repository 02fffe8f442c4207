"""The rules that hold whatever a model says: intervals decide, risk 5 is out, and hiding never pays."""

import numpy as np
import pytest

from fleettrust import TrustModel
from fleettrust.scoring import prior
from fleettrust.scoring.decision import DECISIONS
from fleettrust.scoring.features import IS_LEVEL, REPUTATION, RISK
from fleettrust.scoring.markov import STATES
from fleettrust.scoring.paper import printed_rule
from fleettrust.scoring.policy import Policy

TRUSTED = DECISIONS.index("trusted")


def lenient_with_dips(rows):
    """Blind to risk, and at its worst for a middling CPU and OS, so that no corner finds the worst."""
    calm = rows.copy()
    calm[:, RISK] = 1
    return (
        Policy().points(calm) + 25 - 22 * (np.abs(rows[:, 0] - 0.42) < 0.12) - 10 * (rows[:, 6] == 3)
    ).clip(0, 100)


@pytest.fixture(
    scope="module",
    params=[(base, way) for base in ("xgboost", "forest", "knn") for way in ("bayes", "blend", "trained")],
    ids="-".join,
)
def awkward(request, default_model):
    base, way = request.param
    rng = np.random.default_rng(5)
    rows = prior.devices(rng.integers(0, STATES, 1500 if way == "trained" else 100), rng)
    if way == "trained":
        return TrustModel.train(rows, lenient_with_dips(rows), base=base)
    return default_model(base).adapt(rows, lenient_with_dips(rows), way)


def test_the_decision_follows_the_interval(awkward, devices, rng):
    rows = devices(200)
    rows[rng.random(rows.shape) < 0.05] = np.nan
    found = awkward.assess(rows)
    assert (
        (found.low >= 0) & (found.low <= found.score) & (found.score <= found.high) & (found.high <= 100)
    ).all()
    np.testing.assert_array_equal(found.decision, np.select([found.low >= 70, found.high < 70], [2, 0], 1))


def test_risk_5_is_never_trusted_nor_a_missing_risk(awkward, devices):
    rows = devices(200)
    rows[:, RISK] = 5
    found = awkward.assess(rows)
    assert not found.decision.any()
    assert any(line.startswith("risk 5 is never trusted") for line in found.reasons())
    rows[:, RISK] = np.nan
    assert TRUSTED not in awkward.assess(rows).decision


@pytest.mark.parametrize("hidden", [[0], [6], [0, 6], [0, 3], [0, 3, 6, 7]], ids=str)
def test_leaving_values_out_never_pays(hidden, awkward, devices, rng):
    rows = devices(60)
    rows[:, RISK] = 1
    rows[:30, [1, 2, 5]] = 0.1, 5, 5
    rows[:, hidden] = np.nan
    admitted = rows[awkward.assess(rows, reasons=False).decision == TRUSTED].repeat(150, axis=0)
    values = np.where(IS_LEVEL, rng.integers(1, 6, admitted.shape), rng.random(admitted.shape))
    told = awkward.assess(np.where(np.isnan(admitted), values, admitted), reasons=False)
    assert (told.decision == TRUSTED).all()


def test_a_sound_device_may_leave_a_value_out(awkward):
    found = awkward.score(ram=0.1, cpu=0.1, packet_loss=0, security=5, risk=1, reputation=5, os_freshness=5)
    assert (found.decision, found.missing) == ("trusted", ("package_freshness",))


def test_labels_from_the_printed_rule_admit_no_risk_5(model, devices):
    rows = devices(300)
    for taught in (model.adapt(rows, printed_rule(rows)), TrustModel.train(rows, printed_rule(rows))):
        assert not taught.assess(rows[rows[:, RISK] == 5]).decision.any()


@pytest.mark.parametrize("adapter", ["bayes", "blend"])
def test_samples_of_devices_in_good_standing_do_not_excuse_an_intrusion(adapter, model, devices, rng):
    samples = devices(30)
    samples[:, [RISK, REPUTATION]] = 2, 3
    labels = rng.normal(88, 1.5, 30)
    adapted = model.adapt(samples, labels, adapter)
    hijacked = samples.copy()
    hijacked[:, RISK] = 4
    assert (adapted.assess(samples).decision == TRUSTED).all()
    assert TRUSTED not in adapted.assess(hijacked).decision
    assert all(line.startswith("risk -27") for line in adapted.assess(hijacked).reasons())


@pytest.mark.parametrize("base", ["xgboost", "forest", "knn"])
def test_a_history_of_quiet_devices_does_not_excuse_an_intrusion(base, devices):
    history = devices(200)
    history[:, [RISK, REPUTATION]] = 2, 3
    trained = TrustModel.train(history, np.full(200, 85), base=base)
    for model in (TrustModel.from_bytes(trained.to_bytes()), trained.adapt(history[:5], np.full(5, 85))):
        states = [{}, {"risk": 1}, {"risk": 3}, {"risk": 4}, {"reputation": 1}]
        assert [model.score(**state).score for state in states] == pytest.approx(
            [85, 85, 78, 58, 79], abs=0.1
        )
