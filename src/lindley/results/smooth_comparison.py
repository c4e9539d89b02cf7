"""The result of a comparison that has smooth terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import Array, finite_array, one_of
from lindley.design import Design, Model, NewRows
from lindley.display import evidence_plots, prose, smooth_plots
from lindley.display.canvas import heading
from lindley.display.summary import Columns, Summary, TableResult, figure
from lindley.marginal.interface import SmoothMarginal
from lindley.marginal.targets import curve_targets, predictions
from lindley.results.comparison import Comparison
from lindley.smooth.priors import SmoothPrior
from lindley.smooth.terms import SmoothTerm
from lindley.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 3000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curve(TableResult):
    """A smooth term with its line: the mean outcome along its inputs, with all else at its mean.

    On the `scale` "effect" that is centred over the data, and on "outcome" it is not. `x` has the
    points, in a column per input for a surface, and `group` each one's group if the smooth is by
    groups. A curve's dates are dates, by their column's own clock, and a surface's are days from
    1970. `lower` and `upper` are pointwise credible limits around `mean`.
    """

    inputs: tuple[str, ...]
    outcome: str
    x: Array
    group: Array | None
    mean: Array
    lower: Array
    upper: Array
    level: float
    scale: str
    cautions: tuple[str, ...]
    _marginal: SmoothMarginal
    _model: Model
    _terms: Sequence[SmoothTerm]
    _zone: tzinfo | None

    @classmethod
    def of(
        cls,
        marginal: SmoothMarginal,
        model: Model,
        term: SmoothTerm,
        at: ArrayLike | None,
        level: float,
        scale: str,
        cautions: tuple[str, ...],
    ) -> Curve:
        """The posterior of one of a model's smooth terms."""
        positions, design, by = term.positions, marginal.design, term.by
        is_centred = one_of(scale, "scale", ("effect", "outcome")) == "effect"
        terms = [own for own in model.smooths if own.u is term.u and own.by is None and by] + [term]
        written = next(own for own in model.terms if own.smooth is term)
        is_date, zone = len(positions) == 1 and written.is_date, written.zone
        given = None if at is None else _points(at, term, is_date, zone)
        points = [
            _grid(design, term, code) if given is None else given
            for code in range(len(by.levels) if by else 1)
        ]
        x, codes = np.concatenate(points), np.repeat(range(len(points)), len(points[0]))
        targets = curve_targets(design, terms, list(x.T), codes, is_centred)
        is_unknown = np.isnan(targets.linear).any(axis=0)
        posterior = marginal.posterior(
            model, targets._replace(linear=np.nan_to_num(targets.linear))
        )
        mean, lower, upper = np.where(
            is_unknown, np.nan, [posterior.mean(), *posterior.interval(level)]
        )
        if len(positions) == 1:
            x = _dates(x[:, 0], zone) if is_date else x[:, 0]
        return cls(
            inputs=tuple(position.name for position in positions),
            outcome=design.names[-1],
            x=x,
            group=None if by is None else np.array(by.levels, dtype=object)[codes],
            mean=mean,
            lower=lower,
            upper=upper,
            level=level,
            scale=scale,
            cautions=cautions,
            _marginal=marginal,
            _model=model,
            _terms=terms,
            _zone=zone,
        )

    def _columns(self) -> Columns:
        places = (
            {"x": self.x} if self.x.ndim == 1 else {f"x{j + 1}": v for j, v in enumerate(self.x.T)}
        )
        groups = {} if self.group is None else {"group": self.group}
        return {**groups, **places, "mean": self.mean, "lower": self.lower, "upper": self.upper}

    def _summary(self) -> Summary:
        shown = np.unique(np.linspace(0, len(self.x) - 1, min(9, len(self.x))).round().astype(int))
        table = {name: values[shown] for name, values in self._columns().items()}
        if self.x.dtype.kind == "M":
            is_long = np.ptp(self.x) > np.timedelta64(30, "D")
            table["x"] = np.datetime_as_string(table["x"], "D" if is_long else "s")
        facts = [
            ("band", f"{100 * self.level:g}%, pointwise"),
            ("points", f"{len(shown)} of {len(self.x)}"),
        ]
        inputs = ", ".join(self.inputs)
        if self.scale == "effect":
            return Summary(f"Effect of {inputs} on {self.outcome}", facts, [table])
        return Summary(f"Mean of {self.outcome} along {inputs}", facts, [table])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The curves and their bands over the partial residuals, or a surface's contours."""
        by = self._terms[-1].by
        if len(self.inputs) > (1 if by else 2):
            raise ValueError(
                "only curves, and one surface of two inputs, can be plotted; use to_frame()"
            )
        *points, codes = self._partial_residuals()
        label = f"effect on {self.outcome}" if self.scale == "effect" else self.outcome
        if len(self.inputs) == 2:
            return smooth_plots.surface(ax, self.inputs, label, self.x, self.mean, points)
        if self.x.dtype.kind == "M":
            points[0] = _dates(points[0], self._zone)
        band = (self.x, self.mean, self.lower, self.upper)
        if by is None:
            return smooth_plots.curve(ax, self.inputs[0], label, band, points)
        bands = list(zip(*(np.split(part, len(by.levels)) for part in band)))
        return smooth_plots.curves(
            ax, (self.inputs[0], label, by.name), by.levels, bands, points, codes
        )

    def report(self) -> str:
        """Where the curve is lowest and highest, as a sentence for a paper."""
        from lindley.results import reports

        return prose.paragraph(reports.of_curve(self))

    def _partial_residuals(self) -> tuple[Array, Array, Array]:
        """The inputs, the curve plus the residual, and the groups' codes, on some of the rows."""
        design, posterior_of = self._marginal.design, partial(self._marginal.posterior, self._model)
        design.require_unchanged()
        assert design.rows is not None
        # Even steps could meet just one of some groups that take turns in the table.
        n, groups = design.root.n, design.rows.groups
        span = np.sort(np.random.default_rng(0).choice(n, min(n, _MOST_POINTS), replace=False))
        values, term = design.values(span), self._terms[-1]
        rows = NewRows(values[:-1].T, None, None if groups is None else groups.codes[span])
        residuals = values[-1] - predictions(design, rows, self._model.smooths, posterior_of)[0]
        x = values[list(term.columns)]
        codes = np.zeros(len(residuals), np.intp) if term.by is None else term.by.codes[span]
        targets = curve_targets(design, self._terms, list(x), codes, self.scale == "effect")
        return x.T, residuals + posterior_of(targets).mean(), codes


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
    _marginal: SmoothMarginal

    @classmethod
    def of(cls, comparison: Comparison) -> SmoothComparison:
        """A comparison of models that have smooth terms, with what it found out about those."""
        hypotheses = comparison._hypotheses
        marginal = cast("SmoothMarginal", hypotheses.marginal)
        n_basis, truncation_posterior = marginal.series_length(hypotheses.full)
        return cls(
            **vars(comparison),
            smooth=marginal.smooth,
            smooth_terms=tuple(term.name for term in _smooths(marginal, hypotheses.full)),
            n_basis=n_basis,
            truncation_posterior=truncation_posterior,
            _marginal=marginal,
        )

    def curve(
        self,
        term: str | int | None = None,
        at: ArrayLike | None = None,
        level: float = 0.95,
        scale: str = "effect",
    ) -> Curve:
        """The posterior of one smooth term under the full model.

        Parameters
        ----------
        term : str or int, optional
            Its input, as "x" or "a, b", or its place in `smooth_terms`. By default the last.
        at : array_like, optional
            The points or dates, within the data's range or the domain. By default an even grid.
        level : float
            The band's probability.
        scale : {"effect", "outcome"}
            Whether the curve is centred over the data, or is in the outcome's own values.
        """
        full = self._hypotheses.full
        smooth = _smooths(self._marginal, full)[place_of_smooth(term, self.smooth_terms)]
        return Curve.of(self._marginal, full, smooth, at, level, scale, self.cautions)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The tested smooth's curve; or the coefficients, if only linear columns are tested."""
        last = _smooths(self._marginal, self._hypotheses.full)[-1]
        if last in self._marginal.base.smooths:
            return super().plot(ax)
        ax = self.curve(scale="effect" if last.by is None else "outcome").plot(ax)
        heading(ax, evidence_plots.verdict(self.log_bf10, "the full model"))
        return ax

    def _estimates_in_words(self) -> list[str]:
        last = _smooths(self._marginal, self._hypotheses.full)[-1]
        if last in self._marginal.base.smooths:
            return super()._estimates_in_words()
        # A tested smooth's own line means nothing without the rest of its curve.
        lines = {self._marginal.design.names[column] for column in last.columns}
        linear = [] if last.by or lines.issuperset(self.tested) else super()._estimates_in_words()
        if last.by is not None and last.by.other_products:
            return linear
        return [self.curve(scale="effect" if last.by is None else "outcome").report(), *linear]

    def _priors_in_words(self) -> list[str]:
        from lindley.results import reports

        linear = super()._priors_in_words() if self.tested else []
        return [*linear, reports.smooth_prior(self.smooth)]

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


def place_of_smooth(term: str | int | None, names: Sequence[str]) -> int:
    """Which of some smooths a user means: by its input, by its place, or else the last."""
    count = len(names)
    if term is None or (isinstance(term, int | np.integer) and -count <= term < count):
        return int(-1 if term is None else term) % count
    wanted = str(term).replace(" ", "").replace("`", "")
    for place, name in enumerate(names):
        plain = name.replace(" ", "").replace("`", "")
        if wanted in (plain, f"s({plain})", plain.split(",by=")[0]):
            return place
    known = shortened([repr(name) for name in names])
    raise ValueError(f"there is no smooth term of {term!r}; the full model has {known}")


def _smooths(marginal: SmoothMarginal, model: Model) -> list[SmoothTerm]:
    """A model's smooths, with the base's first. One by groups stands for its common curve too."""
    grouped = {id(term.u) for term in model.smooths if term.by}
    shown = [term for term in model.smooths if term.by or id(term.u) not in grouped]
    return sorted(shown, key=lambda term: term not in marginal.base.smooths)


def _grid(design: Design, term: SmoothTerm, code: int) -> Array:
    """Even points over a smooth's domain, or over the range of one of its groups."""
    ends = [(position.low, position.high) for position in term.positions]
    if term.by is not None:
        own = (design.column(column)[term.by.codes == code] for column in term.columns)
        ends = [(values.min(), values.max()) for values in own]
    axes = [np.linspace(low, high, {1: 201, 2: 31}.get(len(ends), 7)) for low, high in ends]
    return np.column_stack([grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")])


def _dates(days: Array, zone: tzinfo | None) -> Array:
    """What a zone's clocks show these many days from 1970, to the nearest microsecond."""
    whole, part = np.divmod(days, 1)
    in_utc = whole.astype(np.int64).astype("M8[D]") + (part * 864e8).round().astype("m8[us]")
    if zone is None:
        return in_utc
    import pandas as pd

    return pd.DatetimeIndex(in_utc, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def _points(at: ArrayLike, term: SmoothTerm, is_date: bool, zone: tzinfo | None) -> Array:
    inputs, kind = len(term.positions), np.asarray(at).dtype.kind
    if kind == "M" and inputs == 1 and not is_date:
        raise ValueError(f"at has dates, but {term.positions[0].name} holds numbers")
    if kind == "M" or (is_date and kind in "OU"):
        from lindley.inputs.variables import days

        at = days(np.ravel(at), zone).reshape(np.shape(at))
    x = finite_array(at, "at")
    if x.ndim > 2 or not x.size or ((x.ndim == 2 or inputs > 1) and x.shape[-1:] != (inputs,)):
        raise ValueError(f"at must hold some points, with {inputs} values each, not {x.shape}")
    if is_date and not term.positions[0].low <= x.min() <= x.max() <= term.positions[0].high:
        ends = _dates(np.array([term.positions[0].low, term.positions[0].high]), zone)
        span = " to ".join(np.datetime_as_string(ends, "auto"))
        raise ValueError(f"at has dates outside those of s({term.name}), which are from {span}")
    return x.reshape(-1, inputs)
