"""Bayesian model averaging as a scikit-learn regressor, classifier and feature selector."""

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
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "this needs scikit-learn: install it, or lindley's 'sklearn' extra"
    ) from error

__all__ = ["BayesianModelAveraging", "BayesianModelAveragingClassifier"]


class _Selector(SelectorMixin, BaseEstimator):
    """The search, and the choice of features, that both estimators make."""

    def _select(self, X: Array, y: Array, **options: Any) -> None:
        number(self.threshold, "threshold", 0, 1)
        names = getattr(self, "feature_names_in_", None)
        self.selection_ = arrays.select(
            y,
            X if names is None else pd.DataFrame(X, columns=names, copy=False),
            prior=self.prior,
            model_prior=self.model_prior,
            max_size=self.max_size,
            method=self.method,
            tolerance=self.tolerance,
            max_steps=self.max_steps,
            rng=check_random_state(self.random_state).randint(2**31 - 1),
            threads=None if self.n_jobs is None else effective_n_jobs(self.n_jobs),
            progress=False,
            **options,
        )
        self.inclusion_ = self.selection_.inclusion

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.inclusion_ >= self.threshold


class BayesianModelAveraging(RegressorMixin, _Selector):
    """Predicts by averaging over all subsets of the features, and selects the likely ones.

    Parameters
    ----------
    curved : bool or list of str or int
        The features whose effects may be curved. True means all that have more than two values.
    noise, prior, smooth, model_prior, max_size, method, tolerance, max_steps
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
        max_steps: int | None = None,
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
        self.max_steps = max_steps
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> BayesianModelAveraging:
        """Weigh the models."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        smooth = DEFAULT if self.smooth is None else self.smooth
        self._select(X, y, curved=self.curved, noise=self.noise, smooth=smooth)
        self.coef_, self.intercept_ = self.selection_.coef, self.selection_.intercept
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


class BayesianModelAveragingClassifier(ClassifierMixin, _Selector):
    """Averages logistic regressions of two classes over all subsets of the features.

    Its parameters and attributes are those of `BayesianModelAveraging`. `coef_` has one row, of
    log odds ratios for `classes_[1]`. For more classes, wrap it in `OneVsRestClassifier`.

    Examples
    --------
    >>> from lindley.sklearn import BayesianModelAveragingClassifier
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(300, 4))
    >>> BayesianModelAveragingClassifier().fit(x, x[:, 1] > rng.logistic(size=300)).get_support()
    array([False,  True, False, False])
    """

    def __init__(
        self,
        *,
        prior: str | Prior = "intrinsic",
        model_prior: str | ModelPrior = "auto",
        max_size: int | None = None,
        method: str = "auto",
        tolerance: float = 0.005,
        max_steps: int | None = None,
        threshold: float = 0.5,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.prior = prior
        self.model_prior = model_prior
        self.max_size = max_size
        self.method = method
        self.tolerance = tolerance
        self.max_steps = max_steps
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> BayesianModelAveragingClassifier:
        """Weigh the models."""
        X, y = validate_data(self, X, y, ensure_min_samples=3)
        check_classification_targets(y)
        self.classes_, events = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            found = "one class" if count == 1 else f"{count} classes; use OneVsRestClassifier"
            raise ValueError(f"Only binary classification is supported. y has {found}")
        self._select(X, events, family="binomial")
        self.coef_ = self.selection_.coef[None]
        self.intercept_ = np.array([self.selection_.intercept])
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each row's posterior probability of each class."""
        check_is_fitted(self)
        chance = self.selection_.predict(validate_data(self, X, reset=False)).clip(0, 1)
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> Array:
        """Each row's likelier class."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]
