"""Bayesian model averaging as a scikit-learn regressor and feature selector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lindley import arrays
from lindley.checks import Array, entry_point, number
from lindley.priors import Prior
from lindley.search.model_priors import ModelPrior
from lindley.smooth.priors import DEFAULT, SmoothPrior

try:
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "this needs scikit-learn: install it, or lindley's 'sklearn' extra"
    ) from error

__all__ = ["BayesianModelAveraging"]


class BayesianModelAveraging(SelectorMixin, RegressorMixin, BaseEstimator):
    """Predicts by averaging over all subsets of the features, and selects the likely ones.

    Parameters
    ----------
    curved : bool or list of str or int
        The features whose effects may be curved. True means all that have more than two values.
    noise, prior, smooth, model_prior, max_size, method, tolerance
        As in `lindley.select`.
    threshold : float
        `transform` keeps the features whose inclusion probability is at least this.
    random_state : int or RandomState, optional
    n_jobs : int, optional
        The number of threads. None and -1 mean all of the cores, and -2 all but one.

    Attributes
    ----------
    coef_, intercept_, inclusion_
        The averaged coefficients, and the features' inclusion probabilities. With `curved`,
        the coefficients are only the straight part of a prediction.
    selection_ : Selection
        The whole result.

    Examples
    --------
    >>> from lindley.sklearn import BayesianModelAveraging
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> BayesianModelAveraging().fit(x, x[:, 1] + rng.normal(size=100)).get_support()
    array([False,  True, False, False])
    """

    def __init__(
        self,
        *,
        curved: bool | Sequence[str | int] = False,
        noise: str = "auto",
        prior: str | Prior = "intrinsic",
        smooth: SmoothPrior | None = None,
        model_prior: str | ModelPrior = "auto",
        max_size: int | None = None,
        method: str = "auto",
        tolerance: float = 0.005,
        threshold: float = 0.5,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.curved = curved
        self.noise = noise
        self.prior = prior
        self.smooth = smooth
        self.model_prior = model_prior
        self.max_size = max_size
        self.method = method
        self.tolerance = tolerance
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> BayesianModelAveraging:
        """Weigh the models."""
        number(self.threshold, "threshold", 0, 1)
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        names = getattr(self, "feature_names_in_", None)
        self.selection_ = arrays.select(
            y,
            X if names is None else pd.DataFrame(X, columns=names, copy=False),
            curved=self.curved,
            noise=self.noise,
            prior=self.prior,
            smooth=DEFAULT if self.smooth is None else self.smooth,
            model_prior=self.model_prior,
            max_size=self.max_size,
            method=self.method,
            tolerance=self.tolerance,
            rng=check_random_state(self.random_state).randint(2**31 - 1),
            threads=None if self.n_jobs is None else effective_n_jobs(self.n_jobs),
            progress=False,
        )
        self.coef_, self.intercept_ = self.selection_.coef, self.selection_.intercept
        self.inclusion_ = self.selection_.inclusion
        return self

    @entry_point
    def predict(self, X: Any) -> Array:
        """The averaged prediction for each row."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        if self.curved is not False:
            return self.selection_.predict(X)
        return X @ self.coef_ + self.intercept_

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of an interval for each row's outcome."""
        check_is_fitted(self)
        return self.selection_.predict_interval(validate_data(self, X, reset=False), level)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.inclusion_ >= self.threshold
