"""Moreno and Girón's intrinsic prior on (α, σ), given a point of the null.

σ is half-Cauchy with scale σ₀, and α given σ is normal around the null's coefficients with
covariance (σ₀² + σ²) n / (k + 1) (X'X)⁻¹.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from lindley.checks import (
    Array,
    common_shape,
    entry_point,
    finite_array,
    generator,
    number,
    refuse,
    whole_number,
)
from lindley.memory import require_memory
from lindley.theory.arguments import Seed, vector


@entry_point
def intrinsic_log_density(
    coefficients: ArrayLike,
    sigma: ArrayLike,
    design: ArrayLike,
    null_coefficients: ArrayLike,
    null_sigma: float,
) -> float | Array:
    """The log density of the intrinsic prior at (α, σ).

    Parameters
    ----------
    coefficients : array_like
        α, on the last axis. Leading axes broadcast with `sigma`.
    sigma : array_like
    design : array_like
        The larger model's n by k matrix X, of full rank, with its intercept if it has one.
    null_coefficients : array_like
        The null's point: k values, with 0 for each tested column.
    null_sigma : float

    Examples
    --------
    >>> design = [[1, -1], [1, 0], [1, 1]]
    >>> round(lindley.theory.intrinsic_log_density([2, 0.5], 1, design, [2, 0], 1), 4)
    -2.9049
    """
    root, centre = _precision_root(design, null_coefficients)
    scale = number(null_sigma, "null_sigma", 0)
    alpha, noise = (
        np.atleast_1d(finite_array(coefficients, "coefficients")),
        finite_array(sigma, "sigma"),
    )
    refuse(noise <= 0, "sigma", noise, "it must be above 0")
    _one_for_each_column(alpha, "coefficients", len(root))
    common_shape(coefficients=alpha[..., 0], sigma=noise)
    spread = np.hypot(scale, noise)
    squares = np.sum(((alpha - centre) @ root.T / spread[..., None]) ** 2, axis=-1)
    constant = np.log(np.abs(np.diag(root))).sum() - len(root) / 2 * math.log(2 * math.pi)
    density = constant + math.log(2 / math.pi * scale) - (len(root) + 2) * np.log(spread)
    density = density - squares / 2
    return density if density.ndim else float(density)


@entry_point
def intrinsic_draws(
    design: ArrayLike,
    null_coefficients: ArrayLike,
    null_sigma: float,
    size: int,
    *,
    rng: Seed = None,
) -> tuple[Array, Array]:
    """Independent draws of α, a row each, and of σ. See `intrinsic_log_density`.

    Examples
    --------
    >>> design = [[1, -1], [1, 0], [1, 1]]
    >>> alpha, sigma = lindley.theory.intrinsic_draws(design, [2, 0], 1, 5, rng=1)
    >>> alpha.shape, sigma.shape
    ((5, 2), (5,))
    """
    from scipy.linalg import solve_triangular

    root, centre = _precision_root(design, null_coefficients)
    scale, count = number(null_sigma, "null_sigma", 0), whole_number(size, "size", 1)
    refuse(count * len(root) > 1e9, "size", count, "the limit is 1e9 coefficients; draw in batches")
    require_memory(24 * count * (len(root) + 1), f"{count:,} draws", "draw in batches")
    source = generator(rng)
    sigma = scale * np.abs(source.standard_cauchy(count))
    standard = solve_triangular(root, source.standard_normal((len(root), count)))
    return centre + (standard * np.hypot(scale, sigma)).T, sigma


def _one_for_each_column(values: Array, name: str, k: int) -> None:
    if values.shape[-1] != k:
        raise ValueError(f"{name} has {values.shape[-1]} values, but design has {k} columns")


def _precision_root(design: ArrayLike, null_coefficients: ArrayLike) -> tuple[Array, Array]:
    """The triangular root of W = (k + 1) X'X / n, and the null's coefficients."""
    x = finite_array(design, "design")
    if x.ndim != 2 or not 0 < x.shape[1] <= len(x):
        raise ValueError(f"design has shape {x.shape}, but it must be n by k, with 1 ≤ k ≤ n")
    (n, k), centre = x.shape, vector(null_coefficients, "null_coefficients")
    _one_for_each_column(centre, "null_coefficients", k)
    root = np.asarray(np.linalg.qr(x, mode="r"))
    redundant = np.abs(np.diag(root)) <= 1e-13 * np.abs(root).max(axis=0)
    if redundant.any():
        raise ValueError(f"column {redundant.argmax()} of design repeats the earlier ones; drop it")
    return root * math.sqrt((k + 1) / n), centre
