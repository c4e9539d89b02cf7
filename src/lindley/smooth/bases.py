"""Bases ξ_1, ξ_2, ... for the functions on [0, 1] that have mean zero. Each ξ_k has norm 1.

All but the `Bumps` are orthogonal. Each can be laid out at some points, summed with coefficients,
and summarised over many rows in a time per row that does not depend on the number of terms.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from lindley._kernels import series as kernel
from lindley.checks import Array, one_of
from lindley.parallel import spans

# Each piece of the rows: positions, and a row of values for the weights and then for each target.
Pieces = Iterable[tuple[Array, Array]]

# Gauss's rule on [-1/2, 1/2], with a node for each of a cell's moments.
_MOMENTS = 8
_GAUSS_NODES, _GAUSS_WEIGHTS = np.array(np.polynomial.legendre.leggauss(_MOMENTS)) / 2
# This many points at a time stay in cache.
_BLOCK = 2048


class Basis(ABC):
    """A basis, in its order from coarse to fine."""

    @abstractmethod
    def design(self, u: Array, length: int) -> Array:
        """The matrix of ξ_k(u_i), with a row for each u and a column for each k from 1."""

    @abstractmethod
    def total(self, u: Array, coefficients: Array) -> Array:
        """The sum of coefficients[k - 1] ξ_k(u)."""

    @abstractmethod
    def sums(self, pieces: Pieces, width: int, length: int) -> tuple[Array, Array]:
        """The sums over the rows of weight ξ_j ξ_k, and of each row of values times ξ_k."""

    def frequencies(self, length: int) -> Array:
        """For k from 1, the number whose power sets the prior SD of ξ_k's coefficient."""
        return np.arange(1.0, length + 1)


class _Polynomials(Basis):
    """Polynomials in cos(π angle(u)), which are therefore sums of the cosines of that angle."""

    @abstractmethod
    def _argument(self, u: Array) -> Array: ...

    @abstractmethod
    def _angle(self, u: Array) -> Array: ...

    @abstractmethod
    def _recurrence(self, length: int) -> tuple[Array, Array]: ...

    @abstractmethod
    def _from_cosines(self, sums: Array) -> Array:
        """Turn rows for cos(πk angle), k from 0, into rows for ξ_k, k from 1."""

    def design(self, u: Array, length: int) -> Array:
        out = np.empty((length, len(u)))
        kernel.design(self._argument(u), *self._recurrence(length + 2), out)
        return out.T

    def total(self, u: Array, coefficients: Array) -> Array:
        out = np.empty(len(u))
        recurrence = self._recurrence(len(coefficients) + 2)
        kernel.total(self._argument(u), *recurrence, np.ascontiguousarray(coefficients), out)
        return out

    def sums(self, pieces: Pieces, width: int, length: int) -> tuple[Array, Array]:
        angled = ((self._angle(u), values) for u, values in pieces)
        cosines = cosine_sums(angled, width, 2 * length)
        k = np.arange(length + 1)
        # cos a cos b = (cos(a - b) + cos(a + b)) / 2
        products = (cosines[np.abs(k[:, None] - k), 0] + cosines[k[:, None] + k, 0]) / 2
        gram = self._from_cosines(self._from_cosines(products).T)
        return gram, self._from_cosines(cosines[: length + 1])


class Cosine(_Polynomials):
    """√2 cos(πku)."""

    def covariance(self, u: Array, v: Array, smoothness: float) -> Array:
        """The whole series' covariance between positions that broadcast."""
        turns = (np.abs(u - v), np.minimum(u + v, (1 - u) + (1 - v)))
        return _clausen(np.pi * turns[0], smoothness) + _clausen(np.pi * turns[1], smoothness)

    def _argument(self, u: Array) -> Array:
        return np.cos(np.pi * u)

    def _angle(self, u: Array) -> Array:
        return u

    def _recurrence(self, length: int) -> tuple[Array, Array]:
        rise, fall = np.full(length, 2.0), np.ones(length)
        rise[0] = fall[1] = math.sqrt(2)
        return rise, fall

    def _from_cosines(self, sums: Array) -> Array:
        return math.sqrt(2) * sums[1:]


class Legendre(_Polynomials):
    """√(2k + 1) P_k(2u - 1)."""

    def _argument(self, u: Array) -> Array:
        return 2.0 * u - 1.0

    def _angle(self, u: Array) -> Array:
        return np.arccos(2.0 * u - 1.0) / np.pi

    def _recurrence(self, length: int) -> tuple[Array, Array]:
        k = np.arange(1.0, length + 1)
        rise = np.sqrt(4 * k * k - 1) / k
        return rise, rise / np.roll(rise, 1)

    def _from_cosines(self, sums: Array) -> Array:
        # P_k(cos θ) is the sum over j of a_j a_(k-j) cos((k - 2j) θ), with a_j = C(2j, j) / 4^j.
        k, order = np.arange(len(sums))[:, None], np.arange(len(sums))
        a = np.cumprod(np.r_[1.0, 1 - 0.5 / order[1:]])
        present = (order <= k) & ((k - order) % 2 == 0)
        change = present * a[np.abs(k - order) // 2] * a[(k + order) // 2] * np.where(order, 2, 1)
        return (np.sqrt(2 * k + 1) * change)[1:] @ sums


class Dyadic(Basis):
    """Functions in levels j = 0, 1, ... The 2^j of level j share the frequency 2^j."""

    def frequencies(self, length: int) -> Array:
        return 2.0 ** (np.frexp(np.arange(1, length + 1))[1] - 1)


class Haar(Dyadic):
    """Wavelets, numbered coarse to fine."""

    def design(self, u: Array, length: int) -> Array:
        out = np.zeros((len(u), length + 1), order="F")
        for level in range(length.bit_length()):
            k, value = self._wavelet(u, level)
            out[np.arange(len(u)), np.minimum(k - 1, length)] = value
        return out[:, :length]

    def total(self, u: Array, coefficients: Array) -> Array:
        cells, middles = self._cells(len(coefficients))
        padded = np.r_[0.0, coefficients, np.zeros(cells)]
        wavelets = [self._wavelet(middles, level) for level in range(cells.bit_length() - 1)]
        return np.sum([padded[k] * value for k, value in wavelets], axis=0)[cell_of(u, cells)]

    def sums(self, pieces: Pieces, width: int, length: int) -> tuple[Array, Array]:
        cells, middles = self._cells(length)
        binned = ((cell_of(u, cells), values) for u, values in pieces)
        return cell_sums(binned, width, self.design(middles, length))

    def covariance(self, u: Array, v: Array, smoothness: float) -> Array:
        """The whole series' covariance between positions that broadcast."""
        # Each level that has both in one half adds its variance, and the next takes its own away.
        differing = cell_of(u, 1 << 52) ^ cell_of(v, 1 << 52)
        ratio = 4.0**-smoothness
        parting = np.where(differing, ratio ** (52 - np.frexp(differing)[1]), 0.0)
        return (1 - parting) / (1 - ratio) - parting

    @staticmethod
    def _cells(length: int) -> tuple[int, Array]:
        """The cells on which the first wavelets are all constant, and their middles."""
        cells = 1 << length.bit_length()
        return cells, (np.arange(cells) + 0.5) / cells

    @staticmethod
    def _wavelet(u: Array, level: int) -> tuple[Array, Array]:
        """The number and the value of the one wavelet of a level that is not zero at each u."""
        half = cell_of(u, 2 << level)
        return (1 << level) + (half >> 1), (1 - 2 * (half & 1)) * 2 ** (level / 2)


class Bumps(Dyadic):
    """Overlapping copies of one bump, each less its mean over [0, 1] and over its SD there.

    For k = m + i, with m = 2^j and 0 ≤ i < m, the copy is bump(mu - i - 1/2).
    """

    # The bump is 0 to rounding beyond ±reach.
    reach: int
    # On this many cells to a unit, the product of two copies is a polynomial of degree 7.
    cells_per_unit: int

    @abstractmethod
    def bump(self, t: Array) -> Array: ...

    def design(self, u: Array, length: int) -> Array:
        (mean, sd), out = self._mean_and_sd(length), np.zeros((length, len(u)))
        for places, values in self._levels(u, length):
            out[places, np.arange(len(u))] = values
        out -= mean[:, None]
        out /= sd[:, None]
        return out.T

    def total(self, u: Array, coefficients: Array) -> Array:
        mean, sd = self._mean_and_sd(len(coefficients))
        heights = coefficients / sd
        out = np.full(len(u), -heights @ mean)
        for span in spans(len(u), _BLOCK):
            for places, values in self._levels(u[span], len(heights)):
                out[span] += np.einsum("ij,ij->j", heights[places], values)
        return out

    def sums(self, pieces: Pieces, width: int, length: int) -> tuple[Array, Array]:
        cells = self.cells_per_unit * int(self.frequencies(length)[-1])
        nodes, weights = _equivalent_rows(pieces, width, cells)
        gram, cross = np.zeros((length, length)), np.zeros((length, width))
        # The nodes are in order, so a block of them meets few of the bumps.
        for span in spans(len(nodes), _BLOCK // 4):
            places, values = map(np.vstack, zip(*self._levels(nodes[span], length)))
            is_met = np.bincount(places.ravel(), minlength=length) > 0
            met = np.flatnonzero(is_met)
            bumps = np.zeros((len(met), values.shape[1]))
            np.put_along_axis(bumps, (np.cumsum(is_met) - 1)[places], values, axis=0)
            gram[np.ix_(met, met)] += (bumps * weights[span, 0]) @ bumps.T
            cross[met] += bumps @ weights[span]
        # Σ w (a - ā)(b - b̄) = Σ w a b - ā Σ w b - b̄ Σ w (a - ā)
        mean, sd = self._mean_and_sd(length)
        centred = cross - np.outer(mean, weights.sum(axis=0))
        gram -= np.outer(mean, cross[:, 0]) + np.outer(centred[:, 0], mean)
        return gram / np.outer(sd, sd), centred / sd[:, None]

    def root(self, length: int) -> Array:
        """The triangle R for which ‖Σ c_k ξ_k‖ in L²[0, 1] is ‖Rc‖."""
        cells = 2 * int(self.frequencies(length)[-1])
        rows = self.design(_nodes_in(np.arange(cells)).ravel() / cells, length)
        rows *= np.sqrt(np.tile(_GAUSS_WEIGHTS, cells) / cells)[:, None]
        return np.asarray(np.linalg.qr(rows, mode="r"))

    def _levels(self, u: Array, length: int) -> Iterator[tuple[Array, Array]]:
        """For each level, k - 1 and the value of the bumps near u, with a column for each u."""
        for level in range(length.bit_length()):
            m = 1 << level
            count = min(m, length + 1 - m)
            window, t = min(2 * self.reach, count), m * u - 0.5
            first = np.clip(np.floor(t).astype(np.intp) + 1 - self.reach, 0, count - window)
            steps = np.arange(window)[:, None]
            yield (m - 1 + first) + steps, self.bump((t - first) - steps)

    @cached_property
    def _areas(self) -> Array:
        """The integrals of the bump and of its square, from 0 to 0, 1/2, 1, ..., reach."""
        values = self.bump(_nodes_in(np.arange(2 * self.reach)) / 2)
        halves = np.array([values, values**2]) @ _GAUSS_WEIGHTS / 2
        return np.c_[np.zeros(2), np.cumsum(halves, axis=1)]

    def _mean_and_sd(self, length: int) -> tuple[Array, Array]:
        m = self.frequencies(length).astype(np.intp)
        # The number of half units from each bump's centre to 0, and to 1.
        left = 2 * (np.arange(1, length + 1) - m) + 1
        sides = np.minimum([left, 2 * m - left], 2 * self.reach)
        mean, mean_square = self._areas[:, sides].sum(axis=1) / m
        return mean, np.sqrt(mean_square - mean**2)


class BSpline(Bumps):
    """Cubic B-splines on even knots."""

    reach, cells_per_unit = 2, 2

    def bump(self, t: Array) -> Array:
        # ((2 - |t|)₊³ - 4 (1 - |t|)₊³) / 6
        outer = np.maximum(2 - np.abs(t), 0)
        inner = np.maximum(outer - 1, 0)
        return (outer * outer * outer - 4 * inner * inner * inner) / 6


class GaussianKernel(Bumps):
    """Gaussian kernels on an even grid, whose spacing is their bandwidth."""

    reach, cells_per_unit = 6, 8

    def bump(self, t: Array) -> Array:
        return np.exp(-t * t)


BASES: dict[str, Basis] = {
    "cosine": Cosine(),
    "legendre": Legendre(),
    "haar": Haar(),
    "bspline": BSpline(),
    "kernel": GaussianKernel(),
}


def as_basis(name: str) -> Basis:
    return BASES[one_of(name, "basis", BASES)]


def _clausen(angle: Array, smoothness: float) -> Array:
    """The sum of cos(k angle) / k^(2 smoothness + 1) over k, for angles from 0 to π.

    It is a series in angle², whose terms fall by 4, and one power that is not in that series.
    """
    from scipy import special

    whole = round(smoothness)
    # At whole numbers two poles cancel and leave a log. Close to them, digits would cancel too.
    logarithmic = whole > 0 and abs(smoothness - whole) < 1e-7
    power, j = 2.0 * whole if logarithmic else (2.0 * smoothness + 1) - 1, np.arange(26)
    signs = (-1.0) ** j / special.factorial(2 * j)
    coefficients = signs * special.zeta(power + 1 - 2 * j)
    if logarithmic:
        coefficients[whole] = signs[whole] * np.sum(1 / np.arange(1, power + 1))
        total = -signs[whole] * special.xlogy(angle**power, angle)
    else:
        sine = (-1) ** whole * math.sin(math.pi * (power / 2 - whole))
        total = angle**power * (-math.pi / 2 / math.gamma(power + 1) / sine)
    series, ones = np.empty(angle.size), np.ones(len(j) + 1)
    kernel.total(np.square(angle).ravel(), ones, 0 * ones, coefficients[1:], series)
    return total + coefficients[0] + series.reshape(angle.shape)


def cell_of(u: Array, cells: int) -> Array:
    """Which of some equal parts of [0, 1] each u is in."""
    return np.minimum((u * cells).astype(np.intp), cells - 1)


def cell_sums(pieces: Pieces, width: int, table: Array) -> tuple[Array, Array]:
    """`Basis.sums` for columns that are constant in cells, given each row's cell."""
    totals = np.zeros((width, len(table)))
    for cells, values in pieces:
        totals += [np.bincount(cells, row, len(table)) for row in values]
    rooted = table * np.sqrt(totals[0])[:, None]
    return rooted.T @ rooted, table.T @ totals.T


def _cell_moments(pieces: Pieces, width: int, cells: int) -> Array:
    """Sums of values * t^p by cell, row of values and p, where t is ±1/2 at a cell's ends."""
    moments = np.zeros((cells, width, _MOMENTS))
    for u, values in pieces:
        kernel.spread(np.ascontiguousarray(u), np.ascontiguousarray(values), moments)
    return moments


def _nodes_in(cells: Array) -> Array:
    """Gauss's nodes, with a row for each of some cells [c, c + 1]."""
    return cells[:, None] + 0.5 + _GAUSS_NODES


def _equivalent_rows(pieces: Pieces, width: int, cells: int) -> tuple[Array, Array]:
    """Rising positions, and a row of values for each, with the pieces' moments in every cell."""
    moments = _cell_moments(pieces, width, cells)
    occupied = np.flatnonzero(moments.any(axis=(1, 2)))
    powers = np.vander(_GAUSS_NODES, increasing=True)
    values = np.linalg.solve(powers.T, moments[occupied].swapaxes(1, 2))
    return _nodes_in(occupied).ravel() / cells, values.reshape(-1, width)


def cosine_sums(pieces: Pieces, width: int, highest: int) -> Array:
    """The sums of values * cos(πku) for k from 0 to `highest`, a column for each row of values.

    Within a cell the cosine is its Taylor polynomial, so eight moments a cell and their Fourier
    transforms give every sum. With 16 cells to each k, the error at the highest is 2e-13.
    """
    cells = 1 << (16 * highest - 1).bit_length()
    moments = _cell_moments(pieces, width, cells)
    rate = -1j * np.pi * np.arange(highest + 1) / cells
    taylor = np.exp(rate / 2) * np.array([rate**p / math.factorial(p) for p in range(_MOMENTS)])
    transforms = (np.fft.rfft(moments[:, j].T, 2 * cells)[:, : highest + 1] for j in range(width))
    return np.column_stack([(taylor * transform).sum(axis=0).real for transform in transforms])
