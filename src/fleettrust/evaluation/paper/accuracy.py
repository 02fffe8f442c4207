"""Algorithm 1 on the paper's synthetic devices: Tables I and II, the choice of alpha, and the ablation.

The labels come from Eq. 2 as printed. The models here are bare regressors, which no server can load.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, stdev
from timeit import repeat
from typing import Any

import msgspec
import numpy as np
from sklearn import metrics

from fleettrust.scoring.bases import min_max_scale
from fleettrust.scoring.blend import PAPER_ALPHA, Blend
from fleettrust.scoring.features import TRUST_RANGE, Floats
from fleettrust.scoring.paper import paper_devices, printed_rule
from fleettrust.scoring.policy import Policy
from fleettrust.scoring.regressor import FewShotRegressor

BASES = {"forest": "Random forest", "knn": "k-NN", "xgboost": "XGBoost"}
SAMPLE_COUNTS = (5, 10, 20)
ALPHAS = np.linspace(0, 1, 21)
UNADAPTED, FINE_ALONE, OURS = "none", "fine-tuned", "bayes"
FIXED_BLEND, ANALYTIC_BLEND, GRID_BLEND = "blend-0.8", "blend", "blend-grid"
ADAPTERS: dict[str, dict[str, Any]] = {
    FINE_ALONE: {"adapter": "blend", "alpha": 0},
    FIXED_BLEND: {"adapter": "blend", "alpha": PAPER_ALPHA},
    ANALYTIC_BLEND: {"adapter": "blend", "alpha": "analytic"},
    GRID_BLEND: {"adapter": "blend", "alpha": "grid"},
    OURS: {"adapter": "bayes"},
}
LABELS = {
    UNADAPTED: "base alone",
    FINE_ALONE: "fine-tuned alone",
    FIXED_BLEND: "blend, alpha 0.8",
    ANALYTIC_BLEND: "blend, alpha by Eq. 8",
    GRID_BLEND: "blend, alpha by grid",
    OURS: "fleettrust's adapter",
}
NEW_DEVICES = 5
_TRAINING_ROWS, _TEST_ROWS = 800, 200
_TIMED_CALLS = 9

Case = tuple[str, str, int]
"""A base, an adapter, and the number of samples."""


class Accuracy(msgspec.Struct):
    """Means over the runs, on each run's 200 test rows. The seed fixes every figure here."""

    base: str
    adapter: str
    k: int
    mse: float
    rmse: float
    r2: float
    mae: float
    mape: float
    residual_sd: float
    spread: dict[str, float | None]
    """Each metric's standard deviation between runs."""
    alpha: float | None
    residual_percentiles: list[float]
    """The 5th, 25th, 50th, 75th and 95th of truth less prediction, over all runs."""
    new_devices: list[float]
    """Its predictions for the first five test rows of the first run."""


class Inference(msgspec.Struct):
    """One call of `predict` on one row, with its input checks."""

    base: str
    adapter: str
    k: int
    ms: float
    spread: float | None


class AlphaCurve(msgspec.Struct):
    base: str
    k: int
    alphas: list[float]
    validation_mse: list[float]
    """On the K samples, each held out in turn by five folds."""
    test_mse: list[float]


class Labels(msgspec.Struct):
    """What Eq. 2 gives the test rows."""

    variance: float
    trusted_share: float
    share_at_100: float
    new_devices: list[float]


@dataclass(frozen=True, eq=False)
class Outcome:
    predicted: Floats
    alpha: float | None
    milliseconds: float


@dataclass(frozen=True, eq=False)
class Run:
    truth: Floats
    outcomes: dict[Case, Outcome]
    curves: dict[tuple[str, int], Floats]
    """For a base and K: the validation MSE at each of ALPHAS, and the test MSE."""


def one_run(seed: int, number: int) -> Run:
    """Fresh devices, fresh bases, and every adapter on the same samples."""
    rng = np.random.default_rng([seed, number])
    devices = paper_devices(_TRAINING_ROWS + _TEST_ROWS + max(SAMPLE_COUNTS), rng)
    known, cuts = devices[:_TRAINING_ROWS], [_TRAINING_ROWS, _TRAINING_ROWS + _TEST_ROWS]
    training, tests, samples = np.split(min_max_scale(devices, known.min(axis=0), known.max(axis=0)), cuts)
    training_labels, truth, labels = np.split(printed_rule(devices), cuts)

    run = Run(truth, {}, {})
    for base in BASES:
        model = FewShotRegressor(base, bounds=TRUST_RANGE, random_state=int(rng.integers(2**31)))
        model.fit(training, training_labels)
        run.outcomes[base, UNADAPTED, 0] = _outcome(model, tests)
        for k in SAMPLE_COUNTS:
            adapted = {
                name: copy.copy(model).set_params(**settings).adapt(samples[:k], labels[:k])
                for name, settings in ADAPTERS.items()
            }
            run.outcomes.update({(base, name, k): _outcome(each, tests) for name, each in adapted.items()})
            fine, fixed = adapted[FINE_ALONE].adapter_, adapted[FIXED_BLEND].adapter_
            assert isinstance(fine, Blend)
            assert isinstance(fixed, Blend)
            validation = validation_curve(fine, fixed, samples[:k], labels[:k])
            run.curves[base, k] = np.array([validation, _test_curve(fixed, tests, truth)])
    return run


def validation_curve(fine_alone: Blend, fixed: Blend, samples: Floats, labels: Floats) -> Floats:
    """The held-out MSE at each of ALPHAS. It is a parabola (Eq. 7), so three points give all of it."""
    errors = {0: fine_alone.errors, fixed.alpha: fixed.errors, 1: labels - fixed.base.predict(samples)}
    parabola = np.polyfit(list(errors), [np.mean(each**2) for each in errors.values()], 2)
    return np.asarray(np.polyval(parabola, ALPHAS), dtype=float)


def mean_and_spread(values: Sequence[float]) -> tuple[float, float | None]:
    return fmean(values), stdev(values) if len(values) > 1 else None


def accuracy_table(runs: Sequence[Run]) -> list[Accuracy]:
    return [_accuracy(case, runs) for case in runs[0].outcomes]


def inference_table(runs: Sequence[Run]) -> list[Inference]:
    return [
        Inference(*case, *mean_and_spread([run.outcomes[case].milliseconds for run in runs]))
        for case in runs[0].outcomes
    ]


def alpha_curves(runs: Sequence[Run]) -> list[AlphaCurve]:
    return [
        AlphaCurve(*key, ALPHAS.round(2).tolist(), *np.mean([run.curves[key] for run in runs], 0).tolist())
        for key in runs[0].curves
    ]


def describe_labels(runs: Sequence[Run]) -> Labels:
    truth = np.concatenate([run.truth for run in runs])
    trusted, at_top = truth >= Policy().threshold, truth == TRUST_RANGE[1]
    return Labels(
        float(truth.var()), float(trusted.mean()), float(at_top.mean()), truth[:NEW_DEVICES].tolist()
    )


def _outcome(model: FewShotRegressor, tests: Floats) -> Outcome:
    alpha = model.adapter_.alpha if isinstance(model.adapter_, Blend) else None
    seconds = repeat(lambda: model.predict(tests[:1]), number=1, repeat=_TIMED_CALLS)
    return Outcome(model.predict(tests), alpha, 1000 * median(seconds))


def _test_curve(blend: Blend, tests: Floats, truth: Floats) -> Floats:
    predicted = blend.base.predict(tests)
    centres = np.array([replace(blend, alpha=alpha).centre(tests, predicted) for alpha in ALPHAS])
    return np.asarray(np.mean((centres.clip(*TRUST_RANGE) - truth) ** 2, axis=1))


def _metrics(truth: Floats, predicted: Floats) -> dict[str, float]:
    return {
        "mse": metrics.mean_squared_error(truth, predicted),
        "rmse": metrics.root_mean_squared_error(truth, predicted),
        "r2": metrics.r2_score(truth, predicted),
        "mae": metrics.mean_absolute_error(truth, predicted),
        "mape": 100 * metrics.mean_absolute_percentage_error(truth, predicted),
        "residual_sd": float(np.std(truth - predicted)),
    }


def _accuracy(case: Case, runs: Sequence[Run]) -> Accuracy:
    outcomes = [run.outcomes[case] for run in runs]
    pairs = [(run.truth, run.outcomes[case].predicted) for run in runs]
    by_run = [_metrics(*pair) for pair in pairs]
    summary = {name: mean_and_spread([each[name] for each in by_run]) for name in by_run[0]}
    alphas = [outcome.alpha for outcome in outcomes if outcome.alpha is not None]
    residuals = [truth - predicted for truth, predicted in pairs]
    base, adapter, k = case
    return Accuracy(
        base,
        adapter,
        k,
        **{name: mean for name, (mean, _) in summary.items()},
        spread={name: spread for name, (_, spread) in summary.items()},
        alpha=fmean(alphas) if alphas else None,
        residual_percentiles=np.percentile(residuals, (5, 25, 50, 75, 95)).tolist(),
        new_devices=outcomes[0].predicted[:NEW_DEVICES].tolist(),
    )
