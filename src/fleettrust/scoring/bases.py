"""The three families of base model, and the smaller model of each that the blend fits on the samples."""

from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, RegressorMixin, clone
from xgboost import XGBRegressor

from fleettrust.errors import InvalidInput
from fleettrust.scoring.features import Floats

BASES = ("xgboost", "forest", "knn")
Regressor = Any  # anything with scikit-learn's fit and predict


def min_max_scale(rows: Floats, lowest: Floats, highest: Floats) -> Floats:
    """Each column moved and stretched so that `lowest` becomes 0 and `highest` 1."""
    return (rows - lowest) / np.where(highest > lowest, highest - lowest, 1)


class Neighbours(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The mean label of the nearest rows after min-max scaling, by `extent` or else by the rows' own."""

    def __init__(self, n_neighbors: int = 5, extent: tuple[Floats, Floats] | None = None) -> None:
        self.n_neighbors = n_neighbors
        self.extent = extent

    def fit(self, X: Floats, y: Floats) -> Self:
        self.rows_, self.labels_ = X.copy(), y.copy()
        self.extent_ = self.extent or (X.min(axis=0), X.max(axis=0))
        self.tree_ = KDTree(min_max_scale(X, *self.extent_))
        return self

    def predict(self, X: Floats) -> Floats:
        ranks = range(1, min(self.n_neighbors, len(self.labels_)) + 1)
        _, nearest = self.tree_.query(min_max_scale(X, *self.extent_), k=list(ranks))
        return np.asarray(self.labels_[nearest].mean(axis=1))


class Standardised(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fits `model` to labels of mean 0 and spread 1.

    XGBoost works in single precision and ignores gains under 1e-6, so it learns nothing from labels that are
    tiny or far from zero. scikit-learn's TransformedTargetRegressor would triple the time for one row.
    """

    def __init__(self, model: Regressor) -> None:
        self.model = model

    def fit(self, X: Floats, y: Floats) -> Self:
        self.origin_, self.unit_ = float(y.mean()), float(y.std()) if np.ptp(y) else 0.0
        self.model_ = clone(self.model).fit(X, (y - self.origin_) / (self.unit_ or 1))
        return self

    def predict(self, X: Floats) -> Floats:
        return self.origin_ + self.unit_ * predict(self.model_, X)


def named_base(name: str, seed: int, directions: tuple[int, ...] | None = None) -> Regressor:
    """An unfitted base. XGBoost keeps to `directions`, a monotone constraint for each column."""
    # One thread: starting a pool costs more than a small batch does.
    trees: dict[str, Any] = {"n_jobs": 1, "random_state": seed}
    match name:
        case "xgboost":
            return XGBRegressor(
                n_estimators=300, max_depth=4, learning_rate=0.1, monotone_constraints=directions, **trees
            )
        case "forest":  # XGBoost's random forest: stored as plain data, and quick on a single row
            return XGBRegressor(
                n_estimators=1,
                num_parallel_tree=40,
                max_depth=12,
                min_child_weight=2,
                learning_rate=1,
                subsample=0.63,
                reg_lambda=0,
                **trees,
            )
        case "knn":
            return Neighbours()
    raise InvalidInput(f"There is no base named {name!r}", f"Choose from {', '.join(BASES)}")


def smaller(fitted: Regressor, samples: int) -> Regressor:
    """An unfitted model of the same family with fewer trees and less depth, or fewer neighbours."""
    if isinstance(fitted, Standardised):
        return Standardised(smaller(fitted.model_, samples))
    model = clone(fitted)
    settings = model.get_params()
    limits = {"n_estimators": 20, "num_parallel_tree": 20, "max_depth": 2, "n_neighbors": min(3, samples)}
    for key, value in settings.items():
        limit = limits.get(key.rpartition("__")[2])
        if limit and (value or not key.endswith("num_parallel_tree")):
            model.set_params(**{key: min(value or limit, limit)})
    if isinstance(fitted, Neighbours):
        model.set_params(extent=fitted.extent_)
    if isinstance(fitted, XGBRegressor):  # twenty trees need steps this long to get anywhere
        model.set_params(learning_rate=max(settings["learning_rate"] or 0, 0.3))
        model.set_params(base_score=None)  # a loaded model carries its training mean as a setting
    return model


def predict(model: Regressor, rows: Floats) -> Floats:
    if type(model) is XGBRegressor and model.booster is None and model.early_stopping_rounds is None:
        # The wrapper's own checks cost several times what one row does.
        return np.asarray(model.get_booster().inplace_predict(rows, validate_features=False), dtype=float)
    return np.asarray(model.predict(rows), dtype=float).reshape(len(rows))
