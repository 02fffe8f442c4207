"""The figures that the paper prints. They are shown beside ours, and no experiment reads them."""

from typing import NamedTuple

CITATION = (
    "I. Politis, M. Bampatsikos, A. Zarras and C. Xenakis, “Trust Score Prediction for IoT Device Onboarding "
    "Using Transfer and Few-Shot Learning in Consumer Electronics”, 2025, Zenodo record 17209473"
)


class Row(NamedTuple):
    mse: float
    r2: float
    mae: float
    inference_ms: float
    mape: float | None = None
    residual_sd: float | None = None

    @property
    def rmse(self) -> float:
        return float(self.mse**0.5)


ACCURACY = {
    ("forest", 0): Row(0.9904, 0.9917, 0.6796, 2.97),
    ("knn", 0): Row(18.3057, 0.8460, 2.6887, 0.33),
    ("xgboost", 0): Row(0.4436, 0.9963, 0.4782, 0.47),
    ("forest", 5): Row(13.18, 0.889, 3.14, 3.33, 3.48, 3.12),
    ("knn", 5): Row(33.00, 0.722, 4.74, 3.47, 5.47, 5.53),
    ("xgboost", 5): Row(20.56, 0.827, 3.79, 0.96, 4.13, 3.80),
    ("forest", 10): Row(6.29, 0.947, 2.07, 3.49, 2.45, 2.50),
    ("knn", 10): Row(27.83, 0.766, 4.11, 3.33, 4.87, 5.25),
    ("xgboost", 10): Row(4.54, 0.962, 1.54, 0.96, 1.91, 2.10),
    ("forest", 20): Row(5.07, 0.957, 1.54, 3.70, 1.89, 2.23),
    ("knn", 20): Row(26.70, 0.775, 3.49, 0.64, 4.36, 5.07),
    ("xgboost", 20): Row(4.45, 0.963, 1.49, 0.88, 1.85, 2.06),
}
"""Tables I and II, by base and K. K is 0 for a base model; the other rows are the blend."""

DEVICES_PER_S = {"forest": 106.77, "knn": 198.42, "xgboost": 107.91}
FIVE_DEVICES_MS = {"forest": 745.41, "knn": 708.66, "xgboost": 722.44}
BUDGET_MS = 500
LATENCY_MS = {"ssi": 50, "mqtt": 20, "dlt": 200, "inference": 7}
"""The terms of Eq. 10, as the paper estimates them. Inference is an upper bound."""
TRUSTED_SHARE = 0.64


def label_variance() -> float:
    """What Table I implies, since R² is 1 less the MSE over the variance."""
    row = ACCURACY["knn", 0]  # its R² is furthest from 1, so rounding matters least
    return row.mse / (1 - row.r2)


def best_mse(k: int) -> float:
    return min(row.mse for (_, samples), row in ACCURACY.items() if samples == k)
