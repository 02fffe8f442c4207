"""How well each way of using a few labelled samples copes with a new domain, and with poisoned labels."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from sklearn.linear_model import RidgeCV

from fleettrust.evaluation.shift_cases import TEST_ROWS, Draw, Source
from fleettrust.scoring.blend import PAPER_ALPHA, Blend
from fleettrust.scoring.features import Floats
from fleettrust.scoring.regressor import FewShotRegressor

OURS, BLEND, FIXED_BLEND, BASE, SAMPLES, RIDGE = METHODS = (
    "fleettrust",
    "paper's blend",
    "blend, alpha 0.8",
    "base alone",
    "samples alone",
    "ridge on the residual",
)
_POISONED_SHARE = 0.2


@dataclass(frozen=True)
class Result:
    """Means over the trials of one case."""

    domain: str
    real: bool
    samples: int
    poisoned: bool
    mse: dict[str, float]  # by method
    coverage: float  # of fresh labels by fleettrust's 90% interval


def measure(source: Source, sample_counts: Sequence[int], trials: int, seed: int = 0) -> Iterator[Result]:
    """A result for each of the source's domains and each count of samples, with clean and poisoned labels."""
    model = FewShotRegressor(bounds=source.bounds, random_state=seed).fit(source.rows, source.labels)
    for (name, draw), count, poisoned in product(source.domains.items(), sample_counts, (False, True)):
        figures = []
        for trial in range(trials):
            rng = np.random.default_rng([seed, count, trial, *name.encode()])  # the same rows, clean or not
            drawn = draw(count + TEST_ROWS, rng)
            labels = drawn.labels[:count]
            figures.append(_trial(model, source, drawn, poison(labels, source, rng) if poisoned else labels))
        *errors, coverage = np.mean(figures, axis=0).tolist()
        yield Result(name, source.real, count, poisoned, dict(zip(METHODS, errors, strict=True)), coverage)


def poison(labels: Floats, source: Source, rng: np.random.Generator) -> Floats:
    """The worst fifth of the samples, passed off as being in the top tenth of the scale."""
    lowest, highest = source.bounds
    worst = np.argsort(labels, kind="stable")[: int(_POISONED_SHARE * len(labels))]
    poisoned = labels.copy()
    poisoned[worst] = highest - (highest - lowest) * rng.uniform(0, 0.1, len(worst))
    return poisoned


def _trial(model: FewShotRegressor, source: Source, drawn: Draw, labels: Floats) -> list[float]:
    """Each method's mean squared error, then the coverage. The first rows are the samples."""
    samples, tests = np.split(drawn.rows, [len(labels)])
    truth, fresh = drawn.truth[len(labels) :], drawn.labels[len(labels) :]
    ours = model.adapt(samples, labels)
    blend = copy.copy(model).set_params(adapter="blend").adapt(samples, labels)
    assert isinstance(blend.adapter_, Blend)
    spread = source.rows.std(axis=0)
    ridge = RidgeCV(np.geomspace(0.01, 1000, 11)).fit(samples / spread, labels - model.predict(samples))
    predictions = {
        OURS: ours.predict(tests),
        BLEND: blend.predict(tests),
        FIXED_BLEND: replace(blend.adapter_, alpha=PAPER_ALPHA).centre(tests, model.predict(tests)),
        BASE: model.predict(tests),
        SAMPLES: blend.adapter_.fine.predict(tests),
        RIDGE: model.predict(tests) + ridge.predict(tests / spread),
    }
    low, high = ours.predict_interval(tests)
    errors = [float(np.mean((predictions[name].clip(*source.bounds) - truth) ** 2)) for name in METHODS]
    return [*errors, float(np.mean((low <= fresh) & (fresh <= high)))]
