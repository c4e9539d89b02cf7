"""The array interface, for pipelines: no formulas, no data frames and no diagnostics."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lindley.checks import Seed, entry_point
from lindley.families.request import FamilyRequest
from lindley.inputs.arrays import with_curve
from lindley.inputs.family_arrays import family_design
from lindley.jobs.compare import compare_models
from lindley.noise.request import NoiseRequest
from lindley.priors import Prior, as_prior
from lindley.results.comparison import Comparison
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lindley.results.selection import Selection
    from lindley.search.model_priors import ModelPrior

__all__ = ["compare", "select"]


@entry_point
def compare(
    y: ArrayLike,
    tested: ArrayLike | None = None,
    *,
    kept: ArrayLike | None = None,
    curved: ArrayLike | None = None,
    domain: ArrayLike | None = None,
    intercept: bool = True,
    noise: str = "auto",
    cluster: ArrayLike | None = None,
    time: ArrayLike | None = None,
    family: str | None = None,
    counts: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    by: ArrayLike | None = None,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    weights: ArrayLike | None = None,
    threads: int | None = None,
    progress: bool = True,
) -> Comparison | Any:  # With `by` it is a GroupComparisons, which other calls need not rule out.
    """Compare two nested models that are given as arrays. Float input is not copied.

    Parameters
    ----------
    y : array_like, shape (n,)
        The outcome. Rows with a NaN here or anywhere else are dropped. Two columns are successes
        and failures for family="binomial", or a time and an event for "cox".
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
    offset : array_like, shape (n,), optional
        With a family, what is added to the linear predictor, such as the log of an exposure.
    by : array_like, shape (n,) or (n, g), optional
        A label for each row, or several. Each group is compared alone.
    noise, cluster, time, family, counts, prior, smooth, weights, threads, progress
        As in `lindley.compare`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(200, 3))
    >>> y = x[:, 0] + rng.normal(size=200)
    >>> lindley.arrays.compare(y, x[:, 1:], kept=x[:, 0]).bf01 > 10
    True
    """
    law = as_prior(prior)
    if tested is None and curved is None:
        raise ValueError("there is nothing to test: give tested=, curved= or both")
    if domain is not None and curved is None:
        raise ValueError("domain is the range of a smooth term's inputs, so it needs curved=")
    blocks = {"kept": kept, "tested": tested, "curved": curved}
    request = NoiseRequest.of(noise, cluster, time)
    outcome = FamilyRequest.of(family, counts, offset)
    if by is not None:
        from lindley.jobs.compare_groups import Arrays, of_arrays

        given = Arrays(y, blocks, intercept, weights, request, outcome, domain)
        return of_arrays(given, by, law, as_smooth_prior(smooth), threads, progress)
    design = family_design(y, blocks, intercept, weights, threads, progress, request, outcome)
    if curved is not None:
        design, smooth = with_curve(design, domain), as_smooth_prior(smooth)
    return compare_models(design, law, smooth, diagnose=False)


@entry_point
def select(
    y: ArrayLike,
    candidates: ArrayLike,
    *,
    kept: ArrayLike | None = None,
    curved: bool | Iterable[str | int] = False,
    intercept: bool = True,
    noise: str = "auto",
    cluster: ArrayLike | None = None,
    time: ArrayLike | None = None,
    family: str | None = None,
    counts: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    model_prior: str | ModelPrior = "auto",
    max_size: int | None = None,
    method: str = "auto",
    top: int = 100,
    tolerance: float = 0.005,
    max_steps: int | None = None,
    weights: ArrayLike | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool = True,
) -> Selection:
    """`lindley.select` for arrays: each column of `candidates` is a term.

    The columns of `kept`, and the constant if `intercept`, are in every model. Terms have the
    names of a table's columns, or else x0, x1 and so on. `curved` lists the candidates that may
    be curved, by name or by place; True means all that have more than two values.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 12))
    >>> lindley.arrays.select(x[:, 3] + rng.normal(size=100), x).median_model
    ('x3',)
    """
    from lindley.jobs.select import select_terms
    from lindley.search.run import Options

    options = Options(
        prior, model_prior, max_size, method, top, tolerance, max_steps, rng, threads, progress
    )
    blocks = {"kept": kept, "candidates": candidates}
    request = NoiseRequest.of(noise, cluster, time)
    outcome = FamilyRequest.of(family, counts, offset)
    design = family_design(y, blocks, intercept, weights, threads, progress, request, outcome)
    if curved is not False:
        if design.response is not None:
            raise ValueError(
                f"curved= is not supported with family={design.response.family.name!r}"
            )
        from lindley.inputs.curved_columns import with_curves

        design = with_curves(design, curved, request)
    return select_terms(design, design.models[1], options, as_smooth_prior(smooth), diagnose=False)
