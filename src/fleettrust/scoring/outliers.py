"""Which samples to believe: a search among the sets that could be mislabelled, weighed by evidence."""

import math
from dataclasses import dataclass

import numpy as np

from fleettrust.scoring.features import Flags, Floats
from fleettrust.scoring.hypotheses import Hypotheses
from fleettrust.scoring.mislabels import Mislabels
from fleettrust.scoring.posterior import NEGLIGIBLE, Moments, Posterior

_FEW = 40  # samples, up to which each one can sway the result and more sets are tried
_ROUNDS = 5


@dataclass(frozen=True, eq=False)
class _Candidate:
    wrong: Flags
    log_weight: float
    posterior: Posterior


class OutlierSearch:
    """`terms` has a row for each sample."""

    def __init__(self, hypotheses: Hypotheses, mislabels: Mislabels, terms: Floats, errors: Floats) -> None:
        self._hypotheses, self._mislabels, self._terms, self._errors = hypotheses, mislabels, terms, errors
        self._few = len(errors) <= _FEW
        self._tried: set[bytes] = set()
        self._followed: set[bytes] = set()
        self._kept: list[_Candidate] = []  # best first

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
        distance = np.abs(self._errors - np.median(self._errors))
        trusting = self._weigh(distance, 0)
        for count in np.linspace(0, self._mislabels.most, 4 if self._few else 2):
            self._weigh(distance, round(count))
        for suspicion in self._mislabels.suspicion:
            self._weigh(suspicion, int((suspicion > 0).sum()))
        for _ in range(_ROUNDS):
            # A real effect in a minority is far from the median too, so the fit to all is followed as well.
            trusting = self._follow(trusting) if trusting else None
            self._follow(self._kept[0])

    def _follow(self, lead: _Candidate) -> _Candidate | None:
        """The set that `lead`'s fit doubts, if that is new."""
        if lead.wrong.tobytes() in self._followed:
            return None
        self._followed.add(lead.wrong.tobytes())
        odds = self._log_odds_wrong(lead)
        count = int((odds > 0).sum())
        if self._few:
            self._weigh(odds, count + 1)
            self._weigh(odds, count - 1)
        return self._weigh(odds, count)

    def _weigh(self, suspicion: Floats, count: int) -> _Candidate | None:
        """Add the set of the `count` most suspect samples, unless it has been tried."""
        wrong = np.zeros(len(suspicion), bool)
        wrong[np.argsort(-suspicion, kind="stable")[: max(0, min(count, self._mislabels.most))]] = True
        if wrong.tobytes() in self._tried:
            return None
        self._tried.add(wrong.tobytes())
        posterior = Posterior(self._hypotheses, self._terms[~wrong], self._errors[~wrong])
        candidate = _Candidate(wrong, posterior.log_evidence + self._mislabels.log_chance(wrong), posterior)
        ranked = sorted([*self._kept, candidate], key=lambda each: -each.log_weight)
        self._kept = [
            each for each in ranked if each.log_weight - ranked[0].log_weight > math.log(NEGLIGIBLE)
        ]
        return candidate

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
        return np.asarray(self._mislabels.log_each(lead.wrong) - log_right + np.log(rate / (1 - rate)))
