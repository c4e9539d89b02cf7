"""‖f - f₀‖² as Σ (σ_k ζ_k - θ_k)², along the principal axes of the prior on f, in units of sd."""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np

from lindley.checks import Array
from lindley.smooth.bases import Bumps, Dyadic, as_basis
from lindley.theory import quadratic_forms as forms
from lindley.theory.series import GaussianSeries

NO_CENTRE = np.empty(0)
# Ten whole levels of bumps, which give the variances along the first seven octaves of axes.
_MOST_BUMPS, _LAST_OCTAVE = 1023, slice(63, 127)


class Axes:
    """The axes of an orthonormal basis, which are its own functions.

    `centre` holds the first coefficients of f₀.
    """

    most_stops = 4096

    def __init__(self, series: GaussianSeries, centre: Array) -> None:
        self.series, self.centre, self.power = series, centre, 2 * series.smoothness + 1

    def up_to(self, length: int) -> tuple[Array, Array]:
        """The σ_k² and the θ_k of the series' first terms. θ may go on beyond them."""
        return self._term_sd(length) ** 2, self.centre

    def lasting_centre(self, length: int) -> Array:
        """A θ for the first terms that makes a ball at least as likely as any longer series'."""
        # Further terms only add to the distance that these already make.
        return self.centre[:length]

    @cached_property
    def whole_exponent(self) -> forms.Exponent:
        """ψ for the infinite series."""
        is_dyadic = isinstance(as_basis(self.series.basis), Dyadic)
        exponent = (forms.dyadic_exponent if is_dyadic else forms.power_law_exponent)(self.power)
        if not len(self.centre):
            return exponent
        return forms.shifted_exponent(exponent, *self.up_to(len(self.centre)))

    def _term_sd(self, length: int) -> Array:
        return self.series.term_sd(length) / self.series.sd


class BumpAxes(Axes):
    """The axes of overlapping bumps: the singular vectors of their root times their SDs."""

    most_stops = _MOST_BUMPS

    def __init__(self, series: GaussianSeries, centre: Array) -> None:
        super().__init__(series, centre)
        self._known: dict[int, tuple[Array, Array]] = {}

    def up_to(self, length: int) -> tuple[Array, Array]:
        if length not in self._known:
            self._known[length] = self._decomposed(length)
        return self._known[length]

    def lasting_centre(self, length: int) -> Array:
        # Later bumps can undo the distance from f₀, but by Anderson's inequality not that from 0.
        return NO_CENTRE

    @cached_property
    def whole_exponent(self) -> forms.Exponent:
        """Each level is the one before at half the width, and so in the limit is each octave of
        axes: it has twice as many, with 2^-power of the variance. The last known octave is
        continued in that way, and scaled so that E‖f‖² is exact."""
        variances, centre = self.up_to(_MOST_BUMPS)
        ratio = 2 ** (1 - self.power)
        unlisted = ratio ** _MOST_BUMPS.bit_length() / (1 - ratio)
        remaining = variances[_LAST_OCTAVE.start :].sum() + unlisted
        octave = variances[_LAST_OCTAVE] / variances[_LAST_OCTAVE].sum() * remaining * (1 - ratio)
        first = forms.finite_exponent(variances[: _LAST_OCTAVE.start])
        continued = forms.dyadic_exponent(self.power)

        def exponent(s: Array) -> Array:
            return first(s) + continued(np.outer(s, octave).ravel()).reshape(len(s), -1).sum(axis=1)

        return forms.shifted_exponent(exponent, variances, centre) if len(centre) else exponent

    def _decomposed(self, length: int) -> tuple[Array, Array]:
        size = max(length, len(self.centre))
        if size > _MOST_BUMPS:
            raise ValueError(
                f"a ball in the {self.series.basis} basis takes at most {_MOST_BUMPS:,} terms in "
                f"n_basis and in centre, not {size:,}; None is the infinite series"
            )
        root = _root(self.series.basis, size.bit_length())
        spread = root[:length, :length] * self._term_sd(length)
        if not len(self.centre):
            return np.linalg.svdvals(spread) ** 2, NO_CENTRE
        vectors, singular, _ = np.linalg.svd(spread)
        centre = root[:size, : len(self.centre)] @ self.centre
        return singular**2, np.r_[vectors.T @ centre[:length], centre[length:]]


@cache
def _root(name: str, levels: int) -> Array:
    basis = as_basis(name)
    assert isinstance(basis, Bumps)
    return basis.root((1 << levels) - 1)
