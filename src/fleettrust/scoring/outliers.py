"""Which samples to believe: a search among the sets that could be mislabelled, each weighed by its evidence."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from fleettrust.scoring.features import Flags, Floats
from fleettrust.scoring.hypotheses import Hypotheses
from fleettrust.scoring.posterior import NEGLIGIBLE, Moments, Posterior

_MOST_WRONG = 0.35  # share of the samples; an effect that more of them show is taken as real
_ALL_RIGHT = 0.7  # the chance that no label is wrong
_FEW = 40  # samples, up to which each one can sway the result and more sets are tried
_ROUNDS = 4
_CAUSE_CHANCES = np.log([0.5, 0.35, 0.15])  # slips, promotion, demotion
_AIM = 4.0  # how strongly a liar prefers one end of the base's ranking
_BAND = 0.12  # of the labels' range: how far from its end a lie usually stays


def log_density_if_wrong(labels: Floats, predicted: Floats, label_range: Floats) -> Floats:
    """A row for each cause of wrong labels, and a column for each sample.

    A slip puts any usual label on any sample. A promotion gives top labels to the samples that the base ranks
    lowest, and a demotion is the reverse. Lies agree with each other, so without these last two a few of them
    would pass for a real effect.
    """
    width = np.clip(np.ptp(label_range), 3, 6)
    inside = np.array([label_range[1] - labels, labels - label_range[0]])
    slip = -np.log(width) - np.log1p(inside.min(axis=0).clip(max=0) ** 2)
    rank = (rankdata(predicted) - 0.5) / len(predicted)
    chosen = np.log(_AIM / -np.expm1(-_AIM)) - _AIM * np.array([rank, 1 - rank])
    band = _BAND * width
    return np.vstack([slip, chosen - np.log(1.11 * band) - np.log1p((inside / band) ** 4)])


@dataclass(frozen=True, eq=False)
class _Candidate:
    wrong: Flags
    log_weight: float
    posterior: Posterior


class OutlierSearch:
    """`log_wrong` comes from `log_density_if_wrong`; `terms` has a row for each sample."""

    def __init__(self, hypotheses: Hypotheses, terms: Floats, errors: Floats, log_wrong: Floats) -> None:
        self._hypotheses, self._terms, self._errors, self._log_wrong = hypotheses, terms, errors, log_wrong
        self._most = int(_MOST_WRONG * len(errors))
        self._tried: set[bytes] = set()
        self._kept: list[_Candidate] = []

    def conclude(self) -> tuple[Moments, Floats]:
        """The posterior over all the sets tried, and each sample's chance of being wrong."""
        self._explore()
        shares = np.exp([each.log_weight - self._kept[0].log_weight for each in self._kept])
        shares /= shares.sum()
        parts = (
            (share, each.posterior.moments(share)) for share, each in zip(shares, self._kept, strict=True)
        )
        return Moments.mix(parts), shares @ np.array([each.wrong for each in self._kept])

    def _explore(self) -> None:
        """Start from the samples furthest from the median error, then ask each best fit whom it doubts."""
        few = len(self._errors) <= _FEW
        distance = np.abs(self._errors - np.median(self._errors))
        trusting = self._weigh(self._top(distance, 0))
        for count in np.linspace(0, self._most, 4 if few else 2).round().astype(int):
            self._weigh(self._top(distance, count))
        for lies in self._log_wrong[1:]:
            self._weigh(self._top(lies, int((lies > self._log_wrong[0]).sum())))
        # A real effect in a minority is far from the median too, so the fit to all gets its own say.
        leads, followed = [trusting], set()
        for _ in range(_ROUNDS):
            for lead in [*leads, self._kept[0]]:
                if lead is None or lead.wrong.tobytes() in followed:
                    continue
                followed.add(lead.wrong.tobytes())
                odds = self._log_odds_wrong(lead)
                count = int((odds > 0).sum())
                for near in (count, count + 1, count - 1) if few else (count,):
                    self._weigh(self._top(odds, near))
            leads = []

    def _weigh(self, wrong: Flags) -> _Candidate | None:
        if wrong.tobytes() in self._tried:
            return None
        self._tried.add(wrong.tobytes())
        posterior = Posterior(self._hypotheses, self._terms[~wrong], self._errors[~wrong])
        log_weight = (
            posterior.log_evidence
            + np.logaddexp.reduce(self._log_causes(wrong))
            + self._log_prior(int(wrong.sum()))
        )
        candidate = _Candidate(wrong, log_weight, posterior)
        ranked = sorted([*self._kept, candidate], key=lambda each: -each.log_weight)
        self._kept = [
            each for each in ranked if each.log_weight - ranked[0].log_weight > math.log(NEGLIGIBLE)
        ]
        return candidate

    def _log_causes(self, wrong: Flags) -> Floats:
        return np.asarray(_CAUSE_CHANCES + self._log_wrong[:, wrong].sum(axis=1))

    def _top(self, suspicion: Floats, count: int) -> Flags:
        wrong = np.zeros(len(suspicion), bool)
        wrong[np.argsort(-suspicion, kind="stable")[: np.clip(count, 0, self._most)]] = True
        return wrong

    def _log_prior(self, count: int) -> float:
        """Every number of wrong labels from 1 to the most is as likely, and so is every set of that size."""
        if not count:
            return math.log(_ALL_RIGHT)
        total = len(self._errors)
        sets = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
        return math.log((1 - _ALL_RIGHT) / self._most) - sets

    def _log_odds_wrong(self, lead: _Candidate) -> Floats:
        """For each sample, by how the other believed samples would predict it."""
        fit = lead.posterior.moments(share=0.05)
        misses = self._errors - self._terms @ fit.mean
        leverage = fit.doubt(self._terms.T) / fit.noise
        inflation = np.where(lead.wrong, 1 + leverage, 1 / (1 - leverage.clip(max=0.95)))
        misses = np.where(lead.wrong, misses, misses * inflation)
        variance = fit.noise * inflation
        log_right = -(misses**2 / variance + np.log(2 * np.pi * variance)) / 2
        rate = (lead.wrong.sum() + 0.5) / (len(misses) + 1)
        causes = self._log_causes(lead.wrong)
        log_wrong = np.logaddexp.reduce(causes[:, None] + self._log_wrong) - np.logaddexp.reduce(causes)
        return np.asarray(log_wrong - log_right + np.log(rate / (1 - rate)))
