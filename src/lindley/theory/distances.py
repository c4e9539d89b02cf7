"""Distances between normal regression models, and from a function to the linear model."""

from __future__ import annotations

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from lindley._kernels import distances as kernel
from lindley.checks import Array, entry_point, finite_array, real_array, refuse
from lindley.linear.root import Root
from lindley.memory import require_memory
from lindley.parallel import in_order, spans
from lindley.theory.arguments import with_intercept

# Observations in one task: about a millisecond, which is worth a thread.
_TASK = 1 << 20
_PAIR = ("mean_a", "sigma_a", "mean_b", "sigma_b")
_DIRECTED = ("mean_0", "sigma_0", "mean", "sigma")


def hellinger(
    mean_a: ArrayLike,
    sigma_a: ArrayLike,
    mean_b: ArrayLike,
    sigma_b: ArrayLike,
    *,
    threads: int | None = None,
) -> float | Array:
    """d_n of Rousseau and Choi (3.6): the root mean squared Hellinger distance of n observations.

    Parameters
    ----------
    mean_a, mean_b : array_like
        Each model's means, with the observations on the last axis. Leading axes broadcast, and
        a single number is the same mean for every observation.
    sigma_a, sigma_b : array_like
        Each model's noise SD. They broadcast with the means' leading axes.
    threads : int, optional
        By default, the cores that the process may use.

    Returns
    -------
    float or ndarray
        From 0 to √2, and right to 1e-12 relative however close the models are, down to 1e-150.

    Examples
    --------
    >>> round(lindley.theory.hellinger([0, 1, 2], 1, [0, 0, 0], 2), 6)
    0.590182
    """
    return _measure(kernel.HELLINGER, _PAIR, (mean_a, sigma_a, mean_b, sigma_b), threads)[0]


def hellinger_bounds(
    mean_a: ArrayLike,
    sigma_a: ArrayLike,
    mean_b: ArrayLike,
    sigma_b: ArrayLike,
    *,
    threads: int | None = None,
) -> tuple[float | Array, float | Array]:
    """A lower and an upper bound on `hellinger`, from the mean and largest squared difference.

    The upper is the first line of (3.7), which the paper prints as a lower bound.

    Examples
    --------
    >>> np.round(lindley.theory.hellinger_bounds([0, 1, 2], 1, [0, 0, 0], 2), 4)
    array([0.5884, 0.5951])
    """
    return _measure(kernel.BOUNDS, _PAIR, (mean_a, sigma_a, mean_b, sigma_b), threads)


def kl(
    mean_0: ArrayLike,
    sigma_0: ArrayLike,
    mean: ArrayLike,
    sigma: ArrayLike,
    *,
    threads: int | None = None,
) -> float | Array:
    """The mean of log(p₀/p) under p₀, for all n observations: KL of (3.5).

    The arguments broadcast as those of `hellinger` do.

    Examples
    --------
    >>> lindley.theory.kl([0, 0], 1, [1, 2], 1)
    2.5
    """
    return _measure(kernel.KL, _DIRECTED, (mean_0, sigma_0, mean, sigma), threads)[0]


def kl_variance(
    mean_0: ArrayLike,
    sigma_0: ArrayLike,
    mean: ArrayLike,
    sigma: ArrayLike,
    *,
    threads: int | None = None,
) -> float | Array:
    """The variance of log(p₀/p) under p₀, for all n observations: V of (3.5), corrected.

    Examples
    --------
    >>> lindley.theory.kl_variance([0, 0], 1, [1, 2], 1)
    5.0
    """
    return _measure(kernel.KL_VARIANCE, _DIRECTED, (mean_0, sigma_0, mean, sigma), threads)[0]


@entry_point
def distance_to_null(f_values: ArrayLike, d: ArrayLike | None) -> float | Array:
    """H(f): the mean squared residual of f on an intercept and the linear columns.

    Parameters
    ----------
    f_values : array_like
        f at each row of the design, on the last axis. Leading axes hold further functions.
    d : array_like or None
        The linear columns, without an intercept: a vector, or a matrix with a row for each value.

    Examples
    --------
    >>> round(lindley.theory.distance_to_null([1, 0, 1], [-1, 0, 1]), 6)
    0.222222
    """
    with np.errstate(over="ignore"):
        distance = np.mean(null_residuals(f_values, d) ** 2, axis=-1)
    return distance if distance.ndim else float(distance)


def null_residuals(f_values: ArrayLike, d: ArrayLike | None) -> Array:
    """What is left of each function after least squares on (1, d)."""
    values = finite_array(f_values, "f_values")
    if not values.ndim or not values.shape[-1]:
        raise ValueError("f_values is empty or a single number: give f at each row of the design")
    z = with_intercept(d, "d", values.shape[-1], "f_values")
    left = values - values[..., :1]
    if z.shape[1] > 1:
        # The factor judges redundancy as the model comparisons do.
        factor = Root.of([z[:, 1:]], ["the intercept", *["d"] * (z.shape[1] - 1)])
        z = (z * factor.unit - factor.shift)[:, factor.reduce(range(z.shape[1])).pivots]
    basis = np.linalg.qr(z)[0]
    return left - (left @ basis) @ basis.T


def _same_length(names: tuple[str, ...], a: Array, b: Array) -> tuple[Array, Array]:
    for name, mean in zip(names, (a, b)):
        if mean.shape[-1:] == (0,):
            raise ValueError(f"{name} is empty, but a distance needs at least one observation")
    if a.ndim and b.ndim:
        if a.shape[-1] != b.shape[-1]:
            raise ValueError(
                f"{names[0]} has {a.shape[-1]} observations and {names[1]} has {b.shape[-1]}; "
                "their last axes must have the same length"
            )
        return a, b
    n = (a.shape or b.shape or (1,))[-1]
    return a if a.ndim else np.broadcast_to(a, n), b if b.ndim else np.broadcast_to(b, n)


def _noise_sd(values: ArrayLike, name: str) -> Array:
    sd = real_array(values, name)
    if sd.size and not (sd.min() >= 1e-300 and sd.max() <= 1e300):
        rule = "a noise SD must be a positive number, from 1e-300 to 1e300"
        refuse(~((sd >= 1e-300) & (sd <= 1e300)), name, sd, rule)
    return sd


def _flat(values: Array, shape: tuple[int, ...]) -> Array:
    return (values if values.shape == shape else np.broadcast_to(values, shape)).ravel()


def _measure(
    kind: int, names: tuple[str, ...], arguments: tuple[ArrayLike, ...], threads: int | None
) -> tuple[float | Array, float | Array]:
    """A distance from (mean, sigma, mean, sigma), and a second value that only BOUNDS uses."""
    given = [real_array(arguments[i], names[i]) for i in (0, 2)]
    a, b = _same_length(names[::2], *given)
    # One short pair needs none of what follows, which would cost ten times the distance itself.
    short = a.ndim == 1 == b.ndim and len(a) < 1 << 14 and threads is None
    plain = short and all(isinstance(sd, (int, float)) and 0 < sd < 1e300 for sd in arguments[1::2])
    sigma_a, sigma_b = cast("tuple[float, float]", arguments[1::2])
    if plain and (found := kernel.one(kind, a, sigma_a, b, sigma_b)):
        return found
    sd_a, sd_b = (_noise_sd(arguments[i], names[i]) for i in (1, 3))
    leading = (a.shape[:-1], sd_a.shape, b.shape[:-1], sd_b.shape)
    try:
        shape = np.broadcast_shapes(*leading) if any(leading) else ()
    except ValueError:
        shapes = ", ".join(f"{name} {part}" for name, part in zip(names, leading) if part)
        raise ValueError(
            f"apart from the means' last axis, these shapes do not broadcast: {shapes}; "
            "a model has one noise SD for all its observations"
        ) from None
    n, pairs = a.shape[-1], math.prod(shape)
    # Each pair has two rows, two SDs, and two sums before and after their pieces are joined.
    require_memory(64 * pairs, f"{pairs:,} distances", "go in batches")
    # Pairs name their rows, so that broadcasting copies no mean.
    rows_a, rows_b = (_flat(np.arange(m.size // n).reshape(m.shape[:-1]), shape) for m in (a, b))
    a, b, sd_a, sd_b = a.reshape(-1, n), b.reshape(-1, n), _flat(sd_a, shape), _flat(sd_b, shape)
    pieces = spans(n, _TASK)
    totals, peaks = np.empty((2, len(pieces), pairs))

    def work(task: tuple[int, slice]) -> None:
        piece, some = task
        first = a[:, pieces[piece]], rows_a[some], sd_a[some]
        second = b[:, pieces[piece]], rows_b[some], sd_b[some]
        kernel.totals(kind, *first, *second, totals[piece, some], peaks[piece, some])

    groups = spans(pairs, max(1, _TASK // (n + 16)))
    for _ in in_order(work, ((i, some) for some in groups for i in range(len(pieces))), threads):
        pass
    with np.errstate(over="ignore"):
        total, peak = totals.sum(axis=0), peaks.max(axis=0)
    if math.isnan(total.max(initial=0)):
        for name, mean in zip(names[::2], given):
            finite_array(mean, name)
    kernel.finish(kind, n, sd_a, sd_b, total, peak)
    if shape:
        return total.reshape(shape), peak.reshape(shape)
    return float(total[0]), float(peak[0])
