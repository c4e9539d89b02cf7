"""The series prior, and when each of its infinite series is long enough."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lindley.checks import Array
from lindley.marginal.additive.evidence import Evidence
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import LogLikelihood
from lindley.marginal.additive.problem import Problem
from lindley.marginal.additive.profiles import Profiles
from lindley.marginal.additive.ridge import Ridge
from lindley.marginal.variances import log_sum_exp
from lindley.smooth.convergence import gain_per_error
from lindley.smooth.expansions import Expansion, expand, orthant_volume, width_of
from lindley.smooth.priors import SeriesPrior
from lindley.smooth.terms import SmoothTerm

_DEVIATES = 2.5
_UNKNOWN = 1e100
# The edges of shells of columns, over the length at which they start.
_SHELLS = 1.02 ** np.arange(13.0) ** 2


class Series:
    """The `Method` for a `SeriesPrior`. Each term's series has a length of its own."""

    def __init__(self, problem: Problem, smooth: SeriesPrior) -> None:
        self.problem, self.smooth, self.fixed_length = problem, smooth, smooth.n_basis
        self.is_coarse = smooth.n_basis is None
        # For each term, its lengths so far and the tests' values at each.
        self._history: list[dict[int, Array]] = [{} for _ in problem.terms]
        # How many times each is to grow, if it has to.
        self._steps = [1] * len(problem.terms)

    def first_lengths(self) -> list[int]:
        terms, n = self.problem.terms, self.problem.fit.n
        usual = {1: 64 if len(terms) < 3 or n > 10_000 else 32, 2: 16 if n > 1000 else 12, 3: 6}
        lengths = [usual.get(len(term.u), 4) for term in terms]
        # A group has only its share of the rows, which calls for fewer terms.
        for place, term in enumerate(terms):
            if term.by is not None and len(term.by.levels) > 2:
                lengths[place] = max(lengths[place] // (2 if len(term.by.levels) < 10 else 4), 4)
        return lengths

    def lengthened(self, lengths: Sequence[int], shortfalls: Array, most: int) -> list[int] | None:
        """Longer series, the neediest first, within `most` columns; or None if there is no room."""
        terms, longer = self.problem.terms, list(lengths)
        for place in np.argsort(-shortfalls, kind="stable")[: np.count_nonzero(shortfalls)]:
            is_far = shortfalls[place] > 4 and len(terms) > 2
            for steps in range(2 if is_far else self._steps[place], 0, -1):
                trial = longer.copy()
                trial[place] = math.ceil(
                    lengths[place] * _growth(terms[place], self.smooth) ** steps
                )
                if sum(width_of(term, self.smooth, own) for term, own in zip(terms, trial)) <= most:
                    longer = trial
                    break
            # If the neediest has no room, the others' gains would not settle anything.
            if longer == list(lengths):
                return None
        return longer

    def truncations(self, lengths: Sequence[int]) -> Array:
        return np.array([max(lengths)])

    def expand(self, term: SmoothTerm, length: int) -> Expansion | None:
        return expand(term, self.smooth, length, True, self.fixed_length is None)

    def variances(
        self, model: Expanded, ridge: Ridge, columns: Array, likelihood: LogLikelihood, start: Array
    ) -> Profiles:
        own = ridge if len(columns) == len(ridge.axes) else ridge.take(columns)
        return Profiles(own, likelihood, self.smooth, not self.is_coarse, start)

    def length_posterior(self, evidence: Evidence) -> None:
        return None

    def gain(self, log_share: Array, length: int, first_waves: Array, gains: Array) -> float:
        return float(log_sum_exp(log_share + gains, axis=0).max())

    def shortfalls(self, evidence: Evidence) -> Array:
        """For each term that should go on, its largest error in a test over what that allows."""
        terms, allowed = self.problem.terms, evidence.tolerances
        if (
            evidence.tested.all()
            and [len(t.u) for t in terms if t.by is None] == [1, 1]
            and len(terms) == 2
        ):
            # Two curves under test are held to a tenth of the usual error.
            allowed = allowed / 10
        model = evidence.model
        if any(len(part.term.u) > 1 and part.width > 1000 for part in model.expansions):
            # A larger surface would take many seconds, to refine evidence that is overwhelming.
            allowed = np.where(evidence.rough > 1000, 10 * allowed, allowed)
        shorter = [
            part.width_at(length / _growth(part.term, self.smooth))
            for part, length in zip(model.expansions, model.lengths)
        ]
        errors = np.abs(evidence.changes(shorter))
        for place, history in enumerate(self._history):
            history[model.lengths[place]] = evidence.rough
            errors[:, place] = self._errors(evidence, place, errors[:, place], allowed)
        evidence.truncation_errors = np.linalg.norm(errors, axis=1)
        is_over = evidence.truncation_errors > allowed
        at_fault = is_over[:, None] & (
            errors > np.minimum(errors.max(axis=1) / 2, allowed)[:, None]
        )
        return (at_fault * errors / allowed[:, None]).max(axis=0)

    def _errors(self, evidence: Evidence, place: int, changes: Array, allowed: Array) -> Array:
        """What a term's further columns could add to each test.

        One guide is the `changes` that its last columns made, as far as noise does not account for
        them. The other is what noise alone would add, since two lengths can agree by chance.
        """
        part, tested = evidence.model.expansions[place], evidence.tested[:, place]
        if part.is_whole:
            return np.zeros(len(changes))
        smooth, inputs, growth = self.smooth, len(part.term.u), _growth(part.term, self.smooth)
        (*earlier, length), values = self._history[place], list(self._history[place].values())
        is_collapsed = not part.width_at(length)
        if is_collapsed and earlier:
            changes, growth = np.abs(values[-1] - values[-2]), length / earlier[-1]
        t, log_share = evidence.variances.law_of(place)
        share = np.exp(log_share[:, 0])
        strength = np.exp(t) * (evidence.model.n * part.last_variance)
        noise = _noise(strength, part.term, smooth, length, growth ** np.arange(-1.0, 2)) @ share
        by_chance, after_a_step = (_by_chance(evidence, place, own) for own in noise[1:])
        # While the data decide a surface's last columns, g is far above where it will settle.
        leeway = 3 if inputs > 1 and strength @ share > 1 else 0.7
        self._steps[place] = 2 if (after_a_step > leeway * allowed).any() and inputs < 3 else 1
        # What is left out falls a power of the length more slowly for the other bases, and falls
        # faster once the prior, not the data, is what limits the last columns.
        lost, margin = 1.0, 3.0
        if smooth.basis == "cosine":
            lost, margin = 0.0, 2.0
        # Further columns of one curve or two cost little, so those get no benefit of the doubt.
        if inputs == 1 and len(self._history) < 3:
            by_chance = np.maximum(by_chance, 4 * min(noise[1], 1) * tested)
        elif smooth.basis == "cosine":
            lost = -inputs / 2 if strength @ share < 0.25 else 0.0
            changes = np.maximum(changes - _DEVIATES * noise[0] * tested, 0)
        if len(changes) > 2:
            # The largest of many tests' changes is already a rare one.
            changes = changes * np.where(tested, 1, 0.7)
        to_error = margin / max(gain_per_error(growth, smooth.smoothness, lost), 0.5)
        errors = np.maximum(to_error * changes, by_chance)
        if not is_collapsed:
            return errors
        # A column for each point has all of the variance there, so noise may add far less. But
        # points that are closer than the finest wave can hide its effect for a doubling or two.
        if inputs == 1 or not earlier:
            errors[:] = _UNKNOWN
        needed = 4 if inputs == 1 else 3
        if len(values) < needed:
            return errors
        return np.minimum(errors, to_error * np.ptp(values[-needed:], axis=0))


def _by_chance(evidence: Evidence, place: int, noise: float) -> Array:
    """How far each test could move through columns of a term to which noise adds this SD."""
    # Beyond the noise there is the cost of fitting it, which is half of its variance.
    own = math.hypot(_DEVIATES * noise, noise**2 / 2)
    # What a shared term leaves is noise to the test, and moves each z by its root mean square.
    squares = 3 + 2 * np.maximum(evidence.rough, 0)
    through_others = 2 * noise * np.sqrt(2 * squares / evidence.model.n)
    return own * evidence.tested[:, place] + through_others * evidence.shared[:, place]


def _noise(
    strength: Array, term: SmoothTerm, smooth: SeriesPrior, length: int, ratios: Array
) -> Array:
    """The SD of what noise adds to a log marginal through the columns beyond some lengths.

    Those are `ratios` times `length`, and the result is (ratios, strengths). A column's strength
    s = g n v falls with its variance v, and it adds a variance of (s / (1 + s))² / 2.
    """
    inputs = len(term.u)
    radii = ratios[:, None] * _SHELLS
    copies = 1 if term.by is None else len(term.by.levels) - 1
    counts = copies * orthant_volume(inputs) * np.diff((length * radii) ** inputs)
    shells = strength * (radii[:, 1:] * radii[:, :-1])[..., None] ** -(
        smooth.smoothness + inputs / 2
    )
    return np.sqrt((counts[:, None] @ np.square(shells / (1 + shells)))[:, 0] / 2)


def _growth(term: SmoothTerm, smooth: SeriesPrior) -> float:
    """Each length over the last. Doubling a surface would cost 64 times as much or more."""
    return 4 / 3 if len(term.u) > 1 and smooth.basis == "cosine" else 2
