"""The result of a search over models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from lindley.checks import Array, number, one_of
from lindley.design import NewData
from lindley.display import selection_plots
from lindley.display.summary import Columns, Summary, TableResult, rows_used
from lindley.noise.request import Noise
from lindley.priors import Prior
from lindley.results.selection_sensitivity import SearchAgain, SelectionSensitivity
from lindley.search.averages import joint_inclusion
from lindley.search.candidates import Candidates
from lindley.search.coefficients import Averaged
from lindley.search.credible import CredibleSet, credible_sets
from lindley.search.model_priors import ModelPrior
from lindley.search.run import Model
from lindley.search.searched import Searched
from lindley.words import shortened

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from lindley.families.search.average import FamilyAverage
    from lindley.marginal.posterior import Posterior
    from lindley.search.mixed import MixedAverage
    from lindley.search.shape_fits import ShapeAverage

_MOST_JOINT = 5000
MOST_MAPPED = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(TableResult):
    """The posterior over models, and averages under it.

    Attributes
    ----------
    terms : ndarray of str
        The free terms, to which the next four belong. All are 0 for one that the kept terms span.
    inclusion, inclusion_error : ndarray
        Their posterior probabilities, and the Monte Carlo standard errors of those (0 if exact).
    prior_inclusion : ndarray
        Their prior probabilities, over the allowed models.
    log_bf_inclusion : ndarray
        Log posterior odds minus log prior odds.
    noise : str
        The model of the noise that all of these are under, as in `Comparison`.
    columns : ndarray of str
        The free terms' columns, to which the next two and `prob_positive` belong.
    coef, coef_sd : ndarray
        Posterior means and SDs on the data's scale, counting 0 where a model lacks the column.
    intercept : float
    kept_columns, kept_coef : ndarray
        The kept terms' columns, and their posterior means.
    models : sequence of Model
        The most probable models, best first.
    median_model : tuple of str
        The terms whose inclusion probability is at least a half.
    size_posterior : ndarray
        The probability of 0, 1, 2, ... free terms.
    method : {"enumerate", "sample"}
    duplicates : tuple of tuple of str
        Candidates that are copies of each other, and so share their evidence.
    redundant : tuple of str
        Columns that the kept terms already span, and factor levels that have no rows.
    """

    terms: Array
    inclusion: Array
    inclusion_error: Array
    prior_inclusion: Array
    log_bf_inclusion: Array
    noise: str
    columns: Array
    models: Sequence[Model]
    median_model: tuple[str, ...]
    size_posterior: Array
    n: int
    n_dropped: int
    prior: Prior
    model_prior: ModelPrior
    method: str
    duplicates: tuple[tuple[str, ...], ...]
    redundant: tuple[str, ...]
    cautions: tuple[str, ...]
    family: str = "gaussian"
    _notes: tuple[str, ...] = ()
    # In words, the free terms that the kept ones absorb, and the size of the search.
    _absorbed: str
    _effort: str
    _searched: Searched
    _joint: Array | None
    _averaged: Averaged | ShapeAverage | FamilyAverage | MixedAverage
    _noise: Noise
    # It gives the searched terms' posterior log odds under iid noise, and their prior ones.
    _as_iid: Callable[[], tuple[Array, Array]] | None
    _random_terms: tuple[str, ...] = ()
    _again: SearchAgain | None = None

    @cached_property
    def coef(self) -> Array:
        return self._searched.by_column(self._averaged.coef)

    @cached_property
    def coef_sd(self) -> Array:
        return self._searched.by_column(self._averaged.coef_sd)

    @property
    def intercept(self) -> float:
        return self._averaged.intercept

    @property
    def kept_columns(self) -> Array:
        return self._averaged.kept_columns

    @property
    def kept_coef(self) -> Array:
        return self._averaged.kept_coef

    @cached_property
    def log_bf_inclusion_iid(self) -> Array:
        """The papers' value of `log_bf_inclusion`. Under other noise it takes a new search."""
        return self.log_bf_inclusion if self._as_iid is None else self._iid[1]

    @cached_property
    def inclusion_iid(self) -> Array:
        """The papers' value of `inclusion`, from the same search."""
        return self.inclusion if self._as_iid is None else self._iid[0]

    @cached_property
    def _iid(self) -> tuple[Array, Array]:
        assert self._as_iid is not None
        (log_odds, prior_log_odds), by_term = self._as_iid(), self._searched.by_term
        return by_term(expit(log_odds)), by_term(log_odds - prior_log_odds)

    @cached_property
    def _signs(self) -> Array:
        return self._searched.by_column(self._averaged.signs(self.inclusion[self._searched.terms]))

    @property
    def prob_positive(self) -> Array:
        """Each column's probability of being in the model with a positive coefficient.

        It is exact for up to 8,192 enumerated models, and beyond that comes from a sample of them.
        """
        return self._signs[0]

    @property
    def prob_negative(self) -> Array:
        """Each column's probability of being in the model with a negative coefficient."""
        return self._signs[1]

    @cached_property
    def joint_inclusion(self) -> Array:
        """For each pair of terms, the probability that both are in the model."""
        joint = self._sampled_joint() if self._joint is None else self._joint
        return self._searched.by_term(self._searched.by_term(joint).T).T

    def _sampled_joint(self) -> Array:
        """That of the searched terms, from the ensemble."""
        if len(self.terms) > _MOST_JOINT:
            raise ValueError(
                f"joint inclusion is limited to {_MOST_JOINT:,} terms, and there are "
                f"{len(self.terms):,}; select again among the likeliest"
            )
        inclusion = self.inclusion[self._searched.terms]
        joint = joint_inclusion(*self._weighted_models(), len(inclusion))
        np.fill_diagonal(joint, inclusion)
        return np.minimum(joint, np.minimum.outer(inclusion, inclusion))

    def credible_sets(
        self, coverage: float = 0.95, min_correlation: float = 0.5
    ) -> tuple[CredibleSet, ...]:
        """For each signal, the terms that could carry it. Each set has `terms` and `probability`.

        The model has at least one of a set's terms with a probability of `coverage` or more, and
        every two of them have an absolute correlation, given the kept terms, of `min_correlation`
        or more. A signal too weak or too spread out for that gets no set. Sets do not overlap.
        """
        coverage = number(coverage, "coverage", 0, 1)
        if min_correlation not in (0, 1):
            min_correlation = number(min_correlation, "min_correlation", 0, 1)
        searched, posterior = self._searched.terms, (self._candidates(), *self._weighted_models())
        names, inclusion = self.terms[searched], self.inclusion[searched]
        return tuple(credible_sets(*posterior, names, inclusion, coverage, min_correlation))

    def _candidates(self) -> Candidates:
        if not isinstance(self._averaged, Averaged):
            raise ValueError(
                "a selection with smooths or random terms has no credible_sets; use inclusion and "
                "joint_inclusion"
            )
        return self._averaged.ensemble.candidates

    def _weighted_models(self) -> tuple[Array, Array]:
        assert isinstance(self._averaged, Averaged)
        return self._averaged.ensemble.models, self._averaged.ensemble.weights

    def _family_facts(self) -> list[tuple[str, str]]:
        return [("note", note) for note in self._notes]

    def predict(self, new: Any, *, kept: Any = None, offset: Any = None) -> Array:
        """The averaged prediction for each row of `new`, or NaN where an input is missing.

        `new` is a table; or, after `arrays.select`, the candidates' columns, with the rest by name.
        """
        return self._averaged.predict(NewData(new, kept, offset=offset))

    def predict_interval(
        self,
        new: Any,
        level: float = 0.95,
        *,
        kept: Any = None,
        weights: Any = None,
        offset: Any = None,
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an equal-tailed interval for each new row's outcome.

        `weights` are the new rows' precision weights, or their column's name; by default, the
        mean of the fitted ones.
        """
        data = NewData(new, kept, weights=weights, offset=offset)
        lower, upper = self._averaged.predict_interval(data, number(level, "level", 0, 1))
        return lower, upper

    def coefficients(self) -> pd.DataFrame:
        """A pandas DataFrame with a row for each of the free terms' columns."""
        import pandas as pd

        names = ("coef", "coef_sd", "prob_positive", "prob_negative")
        return pd.DataFrame(
            {"column": self.columns} | {name: getattr(self, name) for name in names}
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The inclusion probabilities of the likeliest terms, beside their prior ones."""
        shown = self._likeliest(40)
        chances = (self.inclusion[shown], self.inclusion_error[shown], self.prior_inclusion[shown])
        return selection_plots.inclusion(ax, self.terms[shown], *chances)

    def plot_models(self, ax: Axes | None = None) -> Axes:
        """A column for each of the best models, as wide as it is probable.

        Gaussian linear models show each coefficient's sign in that model, and smooths their shape.
        """
        shown, (states, widths) = self._likeliest(40), self._model_map()
        return selection_plots.model_map(ax, self.terms[shown], states[shown], widths)

    def _model_map(self) -> tuple[Array, Array]:
        """Each term's state in each of the best models, as (terms, models); and their chances."""
        models, searched = self.models[:MOST_MAPPED], self._searched
        has = np.array([np.isin(self.terms, model.terms) for model in models])
        states = np.full(has.shape, "included")
        if isinstance(self._averaged, Averaged):
            signs = searched.by_column(self._averaged.signs_in(has[:, searched.terms]))
            signs = signs[:, searched.starts[:-1]] * (np.diff(searched.starts) == 1)
            states[signs < 0], states[signs > 0] = "negative", "positive"
        return np.where(has, states, "").T, np.array([model.probability for model in models])

    def plot_coefficient(self, column: str, ax: Axes | None = None) -> Axes:
        """One coefficient's posterior: a density, its interval, and the chance that it is 0."""
        from lindley.results.coefficient_views import plot_averaged

        place = list(self.columns).index(one_of(column, "column", list(self.columns)))
        return plot_averaged(self, place, ax)

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of equal-tailed credible intervals for `coef`.

        They count the models that lack a column, so an end is often exactly 0.
        """
        level = number(level, "level", 0, 1)
        lower, upper = np.array([self._interval(at, level) for at in range(len(self.columns))]).T
        return lower, upper

    def _interval(self, place: int, level: float) -> tuple[float, float]:
        signs = self._signs[:, place]
        posterior = self._conditional(place) if signs.max() > (1 - level) / 2 else None
        if posterior is None:
            return 0.0, 0.0
        return posterior.interval_beside_zero(min(signs.sum(), 1.0), level)

    def _conditional(self, place: int) -> Posterior | None:
        """A column's posterior among the models that have it, if any that matter do."""
        is_searched = self._searched.columns
        if not is_searched[place]:
            return None
        return self._averaged.conditional(int(is_searched[:place].sum()))

    def sensitivity(self) -> SelectionSensitivity:
        """The inclusion probabilities under every named prior, and other priors on models.

        Each takes a new search. Its plot is a curve for each term along the prior's scale.
        """
        assert self._again is not None
        return SelectionSensitivity.of(self, self._again)

    def report(self) -> str:
        """A paragraph for a paper: the likely terms, their estimates, and the model."""
        from lindley.results import reports

        return reports.of_selection(self)

    def _shapes_in_words(self) -> list[str]:
        return []

    def _likeliest(self, most: int) -> Array:
        return np.lexsort((-self.log_bf_inclusion, -self.inclusion.round(12)))[:most]

    def _columns(self) -> Columns:
        names = ("inclusion", "inclusion_error", "prior_inclusion", "log_bf_inclusion")
        return {"term": self.terms} | {name: getattr(self, name) for name in names}

    def _summary(self) -> Summary:
        mean_size = self.size_posterior @ np.arange(len(self.size_posterior))
        facts = [
            ("search", self._effort),
            ("priors", f"{self.prior} on g, and {self.model_prior} on models"),
            *self._family_facts(),
            *self._noise.facts(),
            ("rows", rows_used(self.n, self.n_dropped)),
            ("kept", shortened([*self.kept_columns, *self._random_terms])),
            ("median model", shortened(self.median_model, 20) or "no free terms"),
            ("mean size", f"{mean_size:.2f} of {len(self.terms):,} free terms"),
            ("copies", "; ".join(map(shortened, self.duplicates[:5]))),
            ("redundant", shortened(self.redundant)),
            ("absorbed", self._absorbed),
        ]
        order, starts = self._likeliest(len(self.terms)), self._searched.starts
        single = np.diff(starts)[order] == 1
        table = {"term": self.terms[order], "inclusion": self.inclusion[order].round(4)}
        if self.method == "sample":
            table["error"] = self.inclusion_error[order].round(4)
        if self.noise != "iid":
            table["inclusion_iid"] = self.inclusion_iid[order].round(4)
        table["log_bf_inclusion"] = self.log_bf_inclusion[order]
        for name, values in (("coef", self.coef), ("coef_sd", self.coef_sd)):
            table[name] = np.where(single, values[starts[order]], np.array(None))
        models = self.models[:5]
        best = {
            "log_bf10": [model.log_bf10 for model in models],
            "probability": [model.probability for model in models],
            "best models": [_written(model.terms) for model in models],
        }
        return Summary(
            f"Models for {self._averaged.design.names[-1]}",
            [f for f in facts if f[1]],
            [table, best],
        )


def _written(terms: tuple[str, ...], most: int = 15) -> str:
    """A model's terms as the right side of a formula."""
    rest = [f"{len(terms) - most} more"] if len(terms) > most else []
    return " + ".join([*terms[:most], *rest]) or "1"
