"""Centring the variables of powers and products, and taking their coefficients back afterwards.

Far from zero, the square of a timestamp is a line to within rounding. (x - c)² is not, and spans
the same space as long as the model also has x and the constant.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.design import Powers
from lindley.inputs.survey import Extent

# A power or product is computed from centred inputs once centring would save this many digits.
_CANCELLATION = 1e3


class Monomial(NamedTuple):
    """A column as powers of numeric variables, times the dummies and other columns `others`."""

    powers: Powers
    others: frozenset[str]

    def with_powers(self, changed: Mapping[str, int]) -> Monomial:
        powers = {**dict(self.powers), **changed}
        return Monomial(frozenset(item for item in powers.items() if item[1]), self.others)


def far_variables(extents: Mapping[str, Extent], monomials: Sequence[Monomial]) -> dict[str, float]:
    """The middle of each variable whose products would lose digits to its distance from zero."""
    degrees: dict[str, int] = {}
    for monomial in monomials:
        degree = sum(power for _, power in monomial.powers)
        degrees |= {name: max(degree, degrees.get(name, 0)) for name, _ in monomial.powers}
    middles = {name: extent.low / 2 + extent.high / 2 for name, extent in extents.items()}
    return {
        name: middles[name]
        for name, (low, high, *_) in extents.items()
        if abs(middles[name]) > (high - low) / 2 * _CANCELLATION ** (1 / degrees.get(name, 1))
    }


def fixed_variables(model: Collection[Monomial], spanned: Collection[Monomial]) -> set[str]:
    """The variables whose centring would change a model's span, as it lacks their lower powers."""
    present = {*model, *spanned}
    return {
        name
        for monomial in model
        for name, power in monomial.powers
        if monomial.with_powers({name: power - 1}) not in present
    }


def uncentring(monomials: Sequence[Monomial], centres: Mapping[str, float]) -> Array:
    """The matrix that turns centred columns' coefficients into those of the uncentred ones.

    It expands (x - c)^p = Σ C(p, j) (-c)^(p - j) x^j, for each centred variable.
    """
    place = {monomial: at for at, monomial in enumerate(monomials)}
    matrix = np.eye(len(monomials))
    for at, monomial in enumerate(monomials):
        centred = {name: power for name, power in monomial.powers if name in centres}
        for lower in itertools.product(*(range(power + 1) for power in centred.values())):
            part = monomial.with_powers(dict(zip(centred, lower)))
            if part in place and part != monomial:
                matrix[place[part], at] = math.prod(
                    math.comb(power, low) * (-centres[name]) ** (power - low)
                    for (name, power), low in zip(centred.items(), lower)
                )
    return matrix
