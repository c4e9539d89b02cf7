"""The array interface, for pipelines: no formulas, no data frames and no diagnostics."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lindley.array_inputs import column_block, outcome_vector
from lindley.checks import precision_weights
from lindley.linear.comparison import Comparison, linear_fields, log_bf_of
from lindley.linear.factor import CONSTANT, Factor
from lindley.linear.nested import fit_nested, require_tested
from lindley.priors import Prior, as_prior

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["compare"]


def compare(
    y: ArrayLike,
    tested: ArrayLike | None = None,
    *,
    kept: ArrayLike | None = None,
    intercept: bool = True,
    prior: str | Prior = "intrinsic",
    weights: ArrayLike | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Compare two nested models that are given as arrays. Float input is not copied.

    Parameters
    ----------
    y : array_like, shape (n,)
        The outcome. Rows with a NaN here or anywhere else are dropped.
    tested : array_like, shape (n,) or (n, p), optional
        The columns that only the full model has.
    kept : array_like, shape (n,) or (n, p), optional
        The columns that both models have.
    curved : array_like, shape (n,) or (n, q), optional
        The inputs of one smooth term under test. Put them in `kept` too to test for curvature.
    domain : (low, high) or a pair for each input, optional
        The range that the smooth term's basis spans.
    intercept : bool
        Whether both models have a constant.
    prior, smooth, weights, threads, progress
        As in `lindley.compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(200, 3))
    >>> y = x[:, 0] + rng.normal(size=200)
    >>> lindley.arrays.compare(y, x[:, 1:], kept=x[:, 0]).bf01 > 10
    True
    """
    law, outcome = as_prior(prior), outcome_vector(y)
    rows = len(outcome)
    if tested is None:
        raise ValueError("there is nothing to test: give tested=, curved= or both")
    shared, shared_names = column_block(kept, "kept", rows)
    own, own_names = column_block(tested, "tested", rows)
    names = ["Intercept", *shared_names, *own_names, "y"]
    precision = None if weights is None else precision_weights(weights, rows)
    factor = Factor.of([shared, own, outcome], names, precision, threads, progress)
    first = 1 + len(shared_names)
    null = list(range(CONSTANT if intercept else 1, first))
    added = list(range(first, len(names) - 1))
    fit = fit_nested(factor, null, added, len(names) - 1, names)
    require_tested(fit, added, names)
    return Comparison(log_bf_of(fit, law), **linear_fields(factor, fit, names, law))
