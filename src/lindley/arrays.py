"""The array interface, for pipelines: no formulas, no data frames and no diagnostics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lindley.checks import precision_weights
from lindley.inputs.arrays import ArrayEncoder, column_block, outcome_vector, with_given_rounding
from lindley.linear.nested import fit_nested, require_tested
from lindley.linear.root import CONSTANT, Root
from lindley.priors import Prior, as_prior
from lindley.results.comparison import Comparison, linear_fields, log_bf_of
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lindley.results.selection import Selection

__all__ = ["compare", "select"]


def compare(
    y: ArrayLike,
    tested: ArrayLike | None = None,
    *,
    kept: ArrayLike | None = None,
    curved: ArrayLike | None = None,
    domain: ArrayLike | None = None,
    intercept: bool = True,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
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
    if tested is None and curved is None:
        raise ValueError("there is nothing to test: give tested=, curved= or both")
    if domain is not None and curved is None:
        raise ValueError("domain is the range of a smooth term's inputs, so it needs curved=")
    shared, names = column_block(kept, "kept", rows)
    own, own_names = column_block(tested, "tested", rows)
    null = list(range(CONSTANT if intercept else 1, 1 + len(names)))
    added = list(range(1 + len(names), 1 + len(names) + len(own_names)))
    names, columns = ["Intercept", *names, *own_names], [shared, own]
    if curved is not None:
        inputs, input_names = column_block(curved, "curved", rows)
        names += ["x"] if input_names in (["curved"], ["curved[0]"]) else input_names
        columns.append(inputs)
    names.append("y")
    columns.append(outcome)
    precision = None if weights is None else precision_weights(weights, rows)
    factor = Root.of(columns, names, precision, threads, progress)
    factor = with_given_rounding(factor, (kept, 1), (tested, 1 + shared.shape[1]))
    if curved is not None:
        from lindley.smooth.arrays import compare_curved

        series = as_smooth_prior(smooth)
        return compare_curved(columns, precision, names, factor, null, added, domain, law, series)
    fit = fit_nested(factor, null, added, len(names) - 1, names)
    require_tested(fit, added, names)
    return Comparison(log_bf_of(fit, law), **linear_fields(factor, fit, names, law))


def select(
    y: ArrayLike,
    candidates: ArrayLike,
    *,
    kept: ArrayLike | None = None,
    intercept: bool = True,
    prior: str | Prior = "intrinsic",
    model_prior: Any = "auto",
    max_size: int | None = None,
    method: str = "auto",
    top: int = 100,
    tolerance: float = 0.005,
    max_steps: int | None = None,
    weights: ArrayLike | None = None,
    rng: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> Selection:
    """`lindley.select` for arrays: each column of `candidates` is a term.

    The columns of `kept`, and the constant if `intercept`, are in every model. Terms have the
    names of a table's columns, or else x0, x1 and so on.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 12))
    >>> lindley.arrays.select(x[:, 3] + rng.normal(size=100), x).median_model
    ('x3',)
    """
    from lindley.jobs.selection_fields import Options, Terms, search
    from lindley.results.selection import Selection

    options = Options(
        prior, model_prior, max_size, method, top, tolerance, max_steps, rng, threads, progress
    )
    outcome = outcome_vector(y)
    shared, shared_names = column_block(kept, "kept", len(outcome))
    own, own_names = column_block(candidates, "candidates", len(outcome))
    encoder = ArrayEncoder(shared_names, own_names)
    if own_names[:1] in (["candidates"], ["candidates[0]"]):
        own_names = [f"x{j}" for j in range(len(own_names))]
    names = ["Intercept", *shared_names, *own_names, "y"]
    precision = None if weights is None else precision_weights(weights, len(outcome))
    factor = Root.of([shared, own, outcome], names, precision, threads, progress)
    first = 1 + len(shared_names)
    factor = with_given_rounding(factor, (kept, 1), (candidates, first))
    terms = Terms(own_names, [[c] for c in range(first, len(names) - 1)], [()] * len(own_names))
    null = list(range(CONSTANT if intercept else 1, first))
    return Selection(**search(factor, names, null, terms, options, encoder))
