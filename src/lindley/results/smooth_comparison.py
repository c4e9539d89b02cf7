"""The result of a comparison that has smooth terms."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lindley.checks import Array, finite_array
from lindley.display import smooth_plots
from lindley.display.summary import Columns, Summary, TableResult, figure, shortened
from lindley.marginal import posterior as student
from lindley.marginal.additive.convergence import solve
from lindley.marginal.additive.effects import Posterior
from lindley.marginal.additive.problem import Problem
from lindley.marginal.coefficients import CoefficientPosterior
from lindley.results.comparison import Comparison, Sensitivity, linear_fields, log_bf_of
from lindley.smooth.priors import SievePrior, SmoothPrior

_MOST_POINTS = 3000


@dataclass(frozen=True, eq=False, repr=False)
class Curve(TableResult):
    """The whole effect of a smooth term, its line included, centred over the data.

    `x` has the points, in a column per input for a surface. `lower` and `upper` are pointwise
    credible limits around `mean`.
    """

    inputs: tuple[str, ...]
    outcome: str
    x: Array
    mean: Array
    lower: Array
    upper: Array
    level: float
    _solved: Posterior
    _place: int
    cautions: tuple[str, ...] = ()

    def _columns(self) -> Columns:
        places = (
            {"x": self.x} if self.x.ndim == 1 else {f"x{j + 1}": v for j, v in enumerate(self.x.T)}
        )
        return {**places, "mean": self.mean, "lower": self.lower, "upper": self.upper}

    def _summary(self) -> Summary:
        shown = np.unique(np.linspace(0, len(self.x) - 1, min(9, len(self.x))).round().astype(int))
        table = {name: values[shown] for name, values in self._columns().items()}
        facts = [
            ("band", f"{self.level:.0%}, pointwise"),
            ("points", f"{len(shown)} of {len(self.x)}"),
        ]
        return Summary(f"Effect of {', '.join(self.inputs)} on {self.outcome}", facts, [table])

    def plot(self, ax: Any = None) -> Any:
        """The curve and its band over the partial residuals, or a surface's contours."""
        if len(self.inputs) > 2:
            raise ValueError("only a smooth of one or two inputs can be plotted; use to_frame()")
        self._solved.problem.require_unchanged()
        points = self._solved.partial_residuals(self._place, _MOST_POINTS)
        if len(self.inputs) == 2:
            return smooth_plots.surface(ax, self.inputs, self.outcome, self.x, self.mean, points)
        band = (self.x, self.mean, self.lower, self.upper)
        return smooth_plots.curve(ax, self.inputs[0], self.outcome, band, points)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SmoothComparison(Comparison):
    """A `Comparison` that has smooth terms.

    `k`, `k_null` and `rss_ratio` describe the linear columns alone, and there is no F test.

    Attributes
    ----------
    smooth : SeriesPrior or SievePrior
        The prior on the smooth terms.
    smooth_terms : tuple of str
        The full model's smooth terms, by the names that `curve` takes.
    n_basis : int
        The length of series that was computed.
    truncation_posterior : ndarray or None
        For a sieve, the posterior probability of K = 1, 2, ... The last entry has all beyond it.
    """

    smooth: SmoothPrior
    smooth_terms: tuple[str, ...]
    n_basis: int
    truncation_posterior: Array | None
    _solved: Posterior
    # The null against the base, if there is one.
    _null_problem: Problem | None = None

    @property
    def f_statistic(self) -> None:
        """None: with smooth terms there is no F test."""
        return None

    @cached_property
    def _posterior(self) -> CoefficientPosterior:
        return self._solved.coefficients(self._reported)

    def curve(self, term: str | int | None = None, at: Any = None, level: float = 0.95) -> Curve:
        """The posterior of one smooth term under the full model.

        Parameters
        ----------
        term : str or int, optional
            Its input, as "x" or "a, b", or its place in `smooth_terms`. By default the last.
        at : array_like, optional
            The points, within the data's range or the domain. By default an even grid.
        level : float
            The band's probability.
        """
        place = self._place(term)
        problem = self._solved.problem
        positions = problem.terms[place].positions
        x = _grid(positions) if at is None else _points(at, len(positions))
        unit = problem.factor.unit[-1]
        weight, location, scale = self._solved.effect(place, list(x.T))
        lower, upper = student.interval(weight, location, scale, self.n - self._fit.k_null, level)
        return Curve(
            tuple(position.name for position in positions),
            problem.names[-1],
            x[:, 0] if len(positions) == 1 else x,
            location @ weight / unit,
            lower / unit,
            upper / unit,
            level,
            self._solved,
            place,
            self.cautions,
        )

    def plot(self, ax: Any = None) -> Any:
        """The tested smooth's curve; or the coefficients, if only linear columns are tested."""
        return self.curve().plot(ax) if self._solved.problem.tested else super().plot(ax)

    def sensitivity(self) -> Sensitivity:
        """The same comparison with other values of the smooth prior's scale and smoothness."""
        self._solved.problem.require_unchanged()
        own = self.smooth
        variants = [own] + [replace(own, scale=own.scale * ratio) for ratio in (0.25, 0.5, 2, 4)]
        rougher = 0.75 if own.basis == "legendre" else 0.5
        variants += [
            replace(own, smoothness=t) for t in (rougher, 1, 1.5, 2) if t != own.smoothness
        ]
        rows, failures = [], []
        for variant in variants:
            label = f"scale {variant.scale:g}, smoothness {variant.smoothness:g}"
            try:
                value = solve(self._solved.problem, variant).evidence.log_bf10
                rows.append((label, value - log_bf_of_problem(self._null_problem, variant)))
            except ValueError as error:
                failures.append(f"There is no value for {label}: {error}.")
        labels, values = zip(*rows)
        return Sensitivity(np.array(labels, dtype=object), np.array(values), tuple(failures))

    def _place(self, term: str | int | None) -> int:
        count = len(self.smooth_terms)
        if term is None or (isinstance(term, int) and -count <= term < count):
            return (-1 if term is None else term) % count
        wanted = str(term).replace(" ", "").replace("`", "")
        for place, name in enumerate(self.smooth_terms):
            plain = name.replace(" ", "").replace("`", "")
            if wanted in (plain, f"s({plain})"):
                return place
        known = shortened([repr(name) for name in self.smooth_terms])
        raise ValueError(f"there is no smooth term of {term!r}; the full model has {known}")

    def _prior_in_words(self) -> str:
        linear = f"{self.prior} prior, and " if self.tested else ""
        return f"{linear}{self.smooth}"

    def _facts(self) -> list[tuple[str, str]]:
        facts = [fact for fact in super()._facts() if fact[0] != "rank"]
        if (posterior := self.truncation_posterior) is not None:
            low, high = 1 + np.searchsorted(np.cumsum(posterior), [0.025, 0.975])
            best = int(np.argmax(posterior))
            likeliest = f"{best + 1} (probability {figure(round(posterior[best], 2))})"
            facts.append(("terms K", f"most likely {likeliest}; 95% from {low} to {high}"))
        return facts


def log_bf_of_problem(problem: Problem | None, smooth: SmoothPrior) -> float:
    """The log Bayes factor of a problem that may have no smooth terms, or nothing to test."""
    if problem is None or not (problem.tested or problem.fit.tested):
        return 0.0
    if not problem.terms:
        return log_bf_of(problem.fit, problem.prior)
    return solve(problem, smooth).evidence.log_bf10


def smooth_fields(problem: Problem, smooth: SmoothPrior) -> dict[str, Any]:
    """Solve a problem, and return the fields of its SmoothComparison."""
    solved = solve(problem, smooth)
    evidence = solved.evidence
    is_sieve = isinstance(smooth, SievePrior)
    return linear_fields(problem.factor, problem.fit, problem.names, problem.prior) | {
        "log_bf10": evidence.log_bf10,
        "smooth": smooth,
        "smooth_terms": tuple(term.name for term in problem.terms),
        "n_basis": evidence.model.terms,
        "truncation_posterior": np.exp(evidence.full.log_share).sum(axis=0) if is_sieve else None,
        "_solved": solved,
    }


def _grid(positions: Any) -> Array:
    count = {1: 201, 2: 31}.get(len(positions), 7)
    axes = [np.linspace(position.low, position.high, count) for position in positions]
    return np.column_stack([grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")])


def _points(at: Any, inputs: int) -> Array:
    if np.asarray(at).dtype.kind == "M":
        at = (np.asarray(at) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    x = finite_array(at, "at")
    if x.ndim > 2 or not x.size or ((x.ndim == 2 or inputs > 1) and x.shape[-1:] != (inputs,)):
        raise ValueError(f"at must hold some points, with {inputs} values each, not {x.shape}")
    return x.reshape(-1, inputs)
