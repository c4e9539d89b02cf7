"""The result of a search over models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lindley.checks import Array, number, one_of, real_array, refuse
from lindley.display import evidence_plots, selection_plots
from lindley.display.summary import Columns, Summary, TableResult, rows_used, shortened
from lindley.priors import Prior
from lindley.search.averages import inclusion, joint_inclusion
from lindley.search.model_priors import ModelPrior
from lindley.search.run import Model

if TYPE_CHECKING:
    from lindley.search.ensemble import Ensemble

_MOST_JOINT = 5000


class Scales(NamedTuple):
    """From the data's units to the root's.

    `unit` multiplies the kept columns and then the candidates'; `outcome` does so for y.
    `row_weight` is the factor's weight for a row whose precision weight is 1.
    """

    unit: Array
    outcome: float
    row_weight: float
    mean_weight: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(TableResult):
    """The posterior over models, and averages under it.

    Attributes
    ----------
    terms : ndarray of str
        The free terms, to which the next four belong.
    inclusion, inclusion_error : ndarray
        Their posterior probabilities, and the Monte Carlo standard errors of those (0 if exact).
    prior_inclusion : ndarray
        Their prior probabilities, over the allowed models.
    log_bf_inclusion : ndarray
        Log posterior odds minus log prior odds.
    columns : ndarray of str
        The free terms' columns, to which the next two and `prob_positive` belong.
    coef, coef_sd : ndarray
        Posterior means and SDs on the data's scale, counting 0 where a model lacks the column.
    intercept : float
    kept_columns, kept_coef : ndarray
        The kept terms' columns, and their posterior means.
    models : tuple of Model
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
    columns: Array
    coef: Array
    coef_sd: Array
    intercept: float
    kept_columns: Array
    kept_coef: Array
    models: tuple[Model, ...]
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
    _outcome: str
    _effort: str
    _joint: Array | None
    _ensemble: Ensemble
    _twins: list[tuple[Array, Array]]
    _scales: Scales
    _kept_slopes: Array
    # From new data to a row for each of its rows, of the constant and every column; NaN if missing.
    _encode: Callable[..., Array]

    @cached_property
    def _signs(self) -> Array:
        # The ensemble gives the signs within a term's models, whose total weight is known better.
        ensemble = self._ensemble
        widths = np.diff(ensemble.candidates.starts)
        share = inclusion(ensemble.models, ensemble.weights, len(widths))
        signs = ensemble.signs / np.repeat(np.maximum(share, 1e-300), widths)
        signs *= np.repeat(self.inclusion, widths)
        for columns, sign in self._twins:
            aligned = np.where(sign > 0, signs[:, columns], signs[::-1, columns]).mean(axis=1)
            signs[:, columns] = np.where(sign > 0, aligned[:, None], aligned[::-1, None])
        return signs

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
        if self._joint is not None:
            return self._joint
        if len(self.terms) > _MOST_JOINT:
            raise ValueError(
                f"joint inclusion is limited to {_MOST_JOINT:,} terms, and there are "
                f"{len(self.terms):,}; select again among the likeliest"
            )
        joint = joint_inclusion(self._ensemble.models, self._ensemble.weights, len(self.terms))
        np.fill_diagonal(joint, self.inclusion)
        return np.minimum(joint, np.minimum.outer(self.inclusion, self.inclusion))

    def predict(self, new: Any, *, kept: Any = None) -> Array:
        """The averaged prediction for each row of `new`, or NaN where an input is missing.

        `new` is a table; or, after `arrays.select`, the candidates' columns, with `kept`.
        """
        candidates, rows = self._ensemble.candidates, self._encode(new, kept)
        slopes = np.zeros(rows.shape[1])
        slopes[candidates.kept], slopes[candidates.columns] = self._kept_slopes, self.coef
        return rows @ slopes

    def predict_interval(
        self, new: Any, level: float = 0.95, *, kept: Any = None, weights: Any = None
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an equal-tailed interval for each new row's outcome.

        `weights` are the new rows' precision weights, or their column's name; by default, the
        mean of the fitted ones.
        """
        number(level, "level", 0, 1)
        candidates, scales, rows = self._ensemble.candidates, self._scales, self._encode(new, kept)
        if isinstance(weights, str):
            labels = getattr(new, "column_names", None) or getattr(new, "columns", new)
            weights = new[one_of(weights, "weights column", [*map(str, labels)])]
        precision = real_array(scales.mean_weight if weights is None else weights, "weights")
        if precision.shape not in ((), (len(rows),)):
            raise ValueError(f"weights has shape {precision.shape}, but there are {len(rows)} rows")
        refuse(precision <= 0, "weights", precision, "a new row's weight must be above 0")
        known = ~np.isnan(rows).any(axis=1) & ~np.isnan(precision)
        scaled = rows[known][:, candidates.kept + candidates.columns] * scales.unit
        k = candidates.k_null
        on_kept = scaled[:, :k] @ np.linalg.inv(candidates.kept_triangle)
        noise = 1 / (np.broadcast_to(precision, len(rows))[known] * scales.row_weight)
        leverage = noise + np.square(on_kept).sum(axis=1)
        ends = np.full((2, len(rows)), np.nan)
        free = scaled[:, k:] - on_kept @ candidates.along[:, :-1]
        ends[:, known] = self._ensemble.predictive(free, leverage, level)
        ends[:, known] += on_kept @ candidates.along[:, -1]
        return ends[0] / scales.outcome, ends[1] / scales.outcome

    def coefficients(self) -> Any:
        """A pandas DataFrame with a row for each of the free terms' columns."""
        import pandas as pd

        names = ("coef", "coef_sd", "prob_positive", "prob_negative")
        return pd.DataFrame(
            {"column": self.columns} | {name: getattr(self, name) for name in names}
        )

    def plot(self, ax: Any = None) -> Any:
        """The inclusion probabilities of the likeliest terms, beside their prior ones."""
        shown = self._likeliest(40)
        chances = (self.inclusion[shown], self.inclusion_error[shown], self.prior_inclusion[shown])
        return selection_plots.inclusion(ax, self.terms[shown], *chances)

    def plot_models(self, ax: Any = None) -> Any:
        """A map of the best models, each as wide as it is probable, coloured by sign."""
        shown, starts = self._likeliest(40), self._ensemble.candidates.starts
        signs = np.where(np.diff(starts) == 1, np.sign(self.coef[starts[:-1]]), 0)[shown]
        inside = np.array(
            [[term in model.terms for model in self.models] for term in self.terms[shown]]
        )
        widths = np.array([model.probability for model in self.models])
        return selection_plots.model_map(ax, self.terms[shown], signs, inside, widths)

    def plot_coefficient(self, column: str, ax: Any = None) -> Any:
        """One coefficient's posterior: a density, and the chance that it is exactly zero."""
        from lindley.marginal import posterior as student

        place = list(self.columns).index(one_of(column, "column", list(self.columns)))
        weight, location, scale = self._ensemble.coefficient(place)
        if not len(weight):
            raise ValueError(f"{column} is in none of the models that matter, so it has no density")
        candidates = self._ensemble.candidates
        unit = self._scales.unit[candidates.k_null + place] / self._scales.outcome
        ends = student.interval(weight, location[None], scale[None], candidates.df, 0.999)
        at, present = np.linspace(ends[0][0], ends[1][0], 301), self._signs[:, place].sum()
        height = present * student.density(weight, location, scale, candidates.df, at) / unit
        return evidence_plots.density(ax, column, at * unit, height, max(1 - present, 0))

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
            ("rows", rows_used(self.n, self.n_dropped)),
            ("kept", shortened(list(self.kept_columns))),
            ("median model", shortened(self.median_model, 20) or "no free terms"),
            ("mean size", f"{mean_size:.2f} of {len(self.terms):,} free terms"),
            ("copies", "; ".join(map(shortened, self.duplicates[:5]))),
            ("redundant", shortened(self.redundant)),
        ]
        order, starts = self._likeliest(len(self.terms)), self._ensemble.candidates.starts
        single = np.diff(starts)[order] == 1
        table = {"term": self.terms[order], "inclusion": self.inclusion[order].round(4)}
        if self.method == "sample":
            table["error"] = self.inclusion_error[order].round(4)
        table["log_bf_inclusion"] = self.log_bf_inclusion[order]
        for name, values in (("coef", self.coef), ("coef_sd", self.coef_sd)):
            table[name] = np.where(single, values[starts[order]], np.array(None))
        best = {
            "log_bf10": [model.log_bf10 for model in self.models[:5]],
            "probability": [model.probability for model in self.models[:5]],
            "best models": [_written(model.terms) for model in self.models[:5]],
        }
        return Summary(f"Models for {self._outcome}", [f for f in facts if f[1]], [table, best])


def _written(terms: tuple[str, ...], most: int = 15) -> str:
    """A model's terms as the right side of a formula."""
    rest = [f"{len(terms) - most} more"] * (len(terms) > most)
    return " + ".join([*terms[:most], *rest]) or "1"
