"""The posteriors of single models with smooths, and their average."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Design, Model, NewRows
from lindley.linear.root import CONSTANT
from lindley.marginal import student
from lindley.marginal.additive.effects import Fits
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.marginal import AdditiveMarginal
from lindley.marginal.g_prior import GPriorMarginal
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.targets import Coefficients, Targets, predictions
from lindley.marginal.variances import Integral
from lindley.search.candidates import Candidates
from lindley.search.predicting import Predicting
from lindley.search.shape_scores import ShapeScores, beside_base, integral_of
from lindley.search.shapes import State
from lindley.smooth.terms import SmoothTerm

# The models of an average share about this many values of their variances.
_NODES = 200
_FEWEST_NODES = 8
_MOST_COMPONENTS = 128


class Member(NamedTuple):
    """One model in an average."""

    weight: float
    smooths: Sequence[SmoothTerm]
    posterior: Callable[[Targets], Posterior]

    @classmethod
    def integrated(cls, scores: ShapeScores, state: State, weight: float) -> Member:
        """A model whose variances are integrated out."""
        shapes = scores.shapes
        marginal, model = scores.against(shapes.base), shapes.model(state)
        if not isinstance(marginal, AdditiveMarginal):
            return cls(weight, model.smooths, partial(marginal.posterior, model))
        if state == shapes.straightened(state):
            return cls._with_no_free_curve(marginal, model, weight)
        if (evidence := scores.curves(state)) is None:
            return cls.integrated(scores, shapes.straightened(state), weight)
        expanded = beside_base(marginal, model, evidence.model, evidence.model.projection.is_exact)
        return cls._at(expanded, _thinned(integral_of(evidence.full), weight), weight)

    @classmethod
    def _with_no_free_curve(cls, marginal: AdditiveMarginal, model: Model, weight: float) -> Member:
        if not model.smooths:
            linear = GPriorMarginal(marginal.design, marginal.base, marginal.prior)
            return cls(weight, (), partial(linear.posterior, model))
        if not marginal.least_squares(model).tested:
            # It has no test of its own, but the posterior of the base's smooths is that of a test.
            model = marginal.base
            marginal = marginal.against(Model([t for t in model.terms if t.smooth is None]))
        evidence = marginal.effects(model).evidence
        return cls._at(evidence.model, _thinned(evidence.integral, weight), weight)

    @classmethod
    def drawn(
        cls,
        marginal: AdditiveMarginal,
        largest: Expanded,
        model: Model,
        nodes: Array,
        weight: float,
    ) -> Member:
        """A model at some draws of its variances, which have a column for each of `largest`'s."""
        if not model.smooths:
            return cls._with_no_free_curve(marginal, model, weight)
        expanded = beside_base(marginal, model, largest, exact=False)
        axes = [largest.problem.terms.index(term) for term in expanded.problem.terms]
        chosen, shares = student.thinned(np.ones(len(nodes)), math.ceil(_NODES * weight / 2))
        integral = Integral.of(nodes[chosen][:, axes], np.log(shares)[:, None], 0.0)
        return cls._at(expanded, integral, weight)

    @classmethod
    def _at(cls, model: Expanded, integral: Integral, weight: float) -> Member:
        return cls(weight, model.problem.terms, partial(Fits(model).posterior_over, integral))


def _thinned(whole: Integral, weight: float) -> Integral:
    """As many of an integral's nodes as a model of this weight is owed."""
    most = max(math.ceil(_NODES * weight), _FEWEST_NODES)
    chosen, shares = student.thinned(whole.weights, most)
    logs = whole.log_share[chosen] + np.log(shares / whole.weights[chosen])[:, None]
    return Integral.of(whole.nodes[chosen], logs, 0.0)


class _Mixture(Posterior):
    """A posterior over many models, in some of which a quantity may be exactly zero."""

    def interval(self, level: float) -> tuple[Array, Array]:
        _, weight, location, scale = self.components
        chosen, weight = student.thinned(weight, _MOST_COMPONENTS)
        # The search for a quantile cannot end on a point mass, so that is given a little width.
        least = 1e-5 * scale.max(axis=1, keepdims=True)
        scale = np.maximum(scale[:, chosen], least)
        ends = np.array(student.interval(weight, location[:, chosen], scale, self.df, level))
        lower, upper = np.where(np.abs(ends) < 10 * least.T, 0.0, ends) * self.unit
        return lower, upper


@dataclass(frozen=True, eq=False)
class ShapeAverage(Predicting):
    """Averages over the models between `base` and `full`, which `gather` fits on first use."""

    design: Design
    base: Model
    full: Model
    candidates: Candidates
    gather: Callable[[], list[Member]]

    @cached_property
    def members(self) -> list[Member]:
        self.design.require_unchanged()
        return self.gather()

    def posterior(self, model: Model, targets: Targets) -> Posterior:
        """That of some quantities. A `Marginal` takes a model, but here all are averaged."""
        parts = []
        for member in self.members:
            inputs = {term: x for term, x in targets.inputs.items() if term in member.smooths}
            parts.append(member.posterior(targets._replace(inputs=inputs)))
        weight = np.concatenate([m.weight * part.weight for m, part in zip(self.members, parts)])
        estimates = [
            [
                np.zeros(part.estimates.shrunk.shape) + (0 if v is None else v)
                for v in part.estimates
            ]
            for part in parts
        ]
        return _Mixture(
            prior=parts[0].prior,
            n=parts[0].n,
            k=np.concatenate([np.full(len(part.f2), part.k) for part in parts]),
            k_null=parts[0].k_null,
            weight=weight / weight.sum(),
            f2=np.concatenate([part.f2 for part in parts]),
            estimates=Estimates(*map(np.concatenate, zip(*estimates))),
            unit=targets.unit,
        )

    @cached_property
    def _named(self) -> Coefficients:
        """The kept coefficients in the formula's order, and then the free ones."""
        kept, free = self.candidates.kept, self.candidates.columns
        spare = [c for c in self.full.columns if c not in kept and c not in free]
        named = Coefficients.of(self.design, [], kept, spare, free)
        place = {column: at for at, column in enumerate([*self.base.columns, *free])}
        named = named.take(np.isin(named.source, list(place)))
        return named.take(np.argsort([place[c] for c in named.source.tolist()], stable=True))

    @cached_property
    def _kept_values(self) -> tuple[Coefficients, Array]:
        named = self._named.take(np.isin(self._named.source, self.base.columns))
        values, is_used = np.zeros(len(named.source)), ~named.is_redundant
        if is_used.any():
            targets = named.take(is_used).targets(self.design)
            values[is_used] = self.posterior(self.full, targets).mean()
        return named, values

    @property
    def intercept(self) -> float:
        named, values = self._kept_values
        return float(values[named.source == CONSTANT].sum())

    @property
    def kept_columns(self) -> Array:
        named = self._named
        is_kept = np.isin(named.source, self.base.columns) & (named.source != CONSTANT)
        return np.array(named.take(is_kept).names(self.design), dtype=object)

    @property
    def kept_coef(self) -> Array:
        named, values = self._kept_values
        return values[named.source != CONSTANT]

    @cached_property
    def _free(self) -> Posterior:
        named = self._named.take(slice(-len(self.candidates.columns), None))
        return self.posterior(self.full, named.targets(self.design))

    @property
    def coef(self) -> Array:
        return self._free.mean()

    @property
    def coef_sd(self) -> Array:
        return self._free.sd()

    def signs(self, inclusion: Array) -> Array:
        """Each free column's chances of a positive and of a negative coefficient."""
        free = self._free
        positive, involved = free.positive_by_fit(), free.estimates.shrunk_variance > 0
        sides = (positive, free.weight[:, None] - positive)
        signs = np.array([(side * involved).sum(axis=0) for side in sides])
        # The members give the signs within a term's models, whose total weight is known better.
        starts = self.candidates.starts
        among_members = np.maximum.reduceat(signs.sum(axis=0), starts[:-1])
        return signs * np.repeat(inclusion / np.maximum(among_members, 1e-300), np.diff(starts))

    def conditional(self, place: int) -> Posterior | None:
        """One free column's posterior among the models that have it, if there are any."""
        free = self._free
        fits = np.flatnonzero(free.estimates.shrunk_variance[:, place] > 0)
        if not len(fits):
            return None
        return replace(
            free,
            k=np.asarray(free.k)[fits],
            weight=free.weight[fits] / free.weight[fits].sum(),
            f2=free.f2[fits],
            estimates=Estimates._make(np.asarray(v)[fits, place, None] for v in free.estimates),
            unit=np.asarray(free.unit)[place],
        )

    def _predicted(self, rows: NewRows, level: float | None) -> Array:
        posterior_of = partial(self.posterior, self.full)
        return predictions(self.design, rows, self.full.smooths, posterior_of, level)
