"""The paper's synthetic devices and its Eq. 2 as printed, for reproducing its experiments.

Eq. 2 gives the riskiest devices the highest scores. No trust model is built from it, and no Policy can
express it.
"""

import numpy as np

from fleettrust.scoring.features import Floats
from fleettrust.scoring.markov import STATE_REPUTATION, STATE_RISK, STATES


def paper_devices(count: int, rng: np.random.Generator, state_shares: Floats | None = None) -> Floats:
    """Rows of FEATURES. The joint states are drawn evenly, or by `state_shares`, such as a chain's."""
    states = rng.choice(STATES, count, p=state_shares)
    return np.column_stack(
        [
            rng.uniform(0.2, 0.8, count),
            rng.uniform(0.1, 0.9, count),
            rng.choice([2, 3, 4], count, p=[0.2, 0.5, 0.3]),
            rng.beta(2, 8, count),
            STATE_RISK[states],
            STATE_REPUTATION[states],
            rng.integers(1, 6, (count, 2)),
        ]
    )


def printed_rule(rows: Floats) -> Floats:
    cpu, ram, security, packet_loss, risk, _, os_freshness, package_freshness = rows.T
    d = -20 * ram - 10 * cpu - 10 * packet_loss + 4 * security + 2 * os_freshness + package_freshness
    calm, risky, between = (80 + d).clip(max=100), (100 + d).clip(0, 100), (70 + d).clip(20, 100)
    return np.asarray(np.select([risk >= 4, risk <= 2], [risky, calm], between))
