"""Comparing two models, whether they come as formulas, fitted regressions or arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from lindley.checks import entry_point, one_of
from lindley.design import Design, Model
from lindley.families.description import linear_probability
from lindley.families.request import FamilyRequest
from lindley.linear.nested import NestedFit, fit_nested, redundant_columns
from lindley.marginal import nesting
from lindley.marginal.interface import marginal_of
from lindley.noise.choose import as_iid, choose_noise
from lindley.noise.request import NoiseRequest
from lindley.priors import Prior, as_prior
from lindley.results.comparison import Comparison, Hypotheses
from lindley.smooth.priors import DEFAULT, SmoothPrior, as_smooth_prior

if TYPE_CHECKING:
    from lindley.inputs.formula import Formula
    from lindley.inputs.tables import Source, TableReader

RANDOM_SCALES = {"half-cauchy": None, "inverse-gamma": 1.0}
SATURATED = (
    "The full model has as many columns as there are rows, so it fits any outcome and the data "
    "say nothing. Use fewer columns or more rows."
)
EXACT_FIT = (
    "The full model fits exactly, so this is the limit as its residuals vanish. Check that the "
    "outcome was not computed from the predictors."
)


@entry_point
def compare(
    full: Any,
    null: Any = None,
    data: Any = None,
    *,
    test: str | Iterable[str] | None = None,
    noise: str = "auto",
    cluster: Any = None,
    time: Any = None,
    family: str | None = None,
    counts: Any = None,
    by: Any = None,
    prior: str | Prior = "intrinsic",
    smooth: SmoothPrior = DEFAULT,
    random_prior: str = "half-cauchy",
    weights: Any = None,
    base: Any = None,
    threads: int | None = None,
    progress: bool = True,
) -> Comparison | Any:  # With `by` it is a GroupComparisons, which other calls need not rule out.
    """How strongly the data favour one regression model over another that is nested in it.

    Parameters
    ----------
    full, null : str or statsmodels results
        Two formulas, or two fitted OLS or WLS models. A formula is Python code, so never take one
        from an untrusted source. ``s(x)`` in a formula is a smooth function of x, and
        ``(1 + x | g)`` a random intercept and slope for each level of g.
    data : table
        A pandas, polars, Arrow or dask table, a dict of columns, or `SufficientStatistics`.
        A row that misses a value which either model needs is dropped from both.
    test : str or sequence of str, optional
        Terms to leave out of `full`, in place of `null`; the data may then come second. A term is
        tested under its interactions with their other variables coded to sum to zero (type III).
    noise : {"auto", "iid", "unequal", "serial"}
        "auto" gives the papers' Bayes factor unless the data contradict their iid normal noise, and
        then one that holds. "iid" always gives the papers'. The other two force that model.
    cluster : str or array_like, optional
        A column, or a label for each row. Rows within a cluster may be dependent in any way.
    time : str or array_like, optional
        A column, or a number or date for each row, for a series whose order cannot be seen.
    family : {"gaussian", "binomial", "poisson", "counts", "cox"}, optional
        "counts" allows for overdispersion, as "poisson" does if the data show it. By default it is
        Gaussian for numbers and booleans, binomial for two labels or ``cbind(successes,
        failures)``, and Cox for ``Surv(time, event)``. Beyond the Gaussian the Bayes factor is an
        approximation, and formulas may have an ``offset(np.log(exposure))``.
    counts : str or array_like, optional
        How many times each row occurs, or the name of that column.
    by : str, sequence of str or array_like, optional
        Columns, or a label for each row. Each group is compared alone, and the result is a
        `GroupComparisons`. Rows that have no label are dropped.
    prior : str or Prior
        The prior on g, as in `log_bf`.
    smooth : SeriesPrior or SievePrior
        The prior on smooth terms.
    random_prior : {"half-cauchy", "inverse-gamma"}
        The prior on a random term's size beside the noise. The second is BayesFactor's, which all
        but rules out small variances, and so finds evidence for none sooner.
    weights : array_like or str, optional
        Precision weights, or the name of their column. Rows of weight 0 do not count.
    base : str or statsmodels results, optional
        A model nested in both. The result is then BF(full : base) / BF(null : base), and the two
        models need not be nested.
    threads : int, optional
        By default, the cores that the process may use.
    progress : bool
        Whether long work may show a progress bar.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.1, 1.9, 3.2, 3.9, 5.3, 5.8, 7.1, 8.0]}
    >>> result = lindley.compare("y ~ x", "y ~ 1", data)
    >>> result.bf10 > 1000, result.coef.round(2)
    (True, array([0.99]))
    >>> lindley.compare("y ~ x", data, test="x").predict({"x": [10]}).round(1)
    array([10.])
    """
    # Formulas need pandas, which a comparison of arrays does without.
    from lindley.inputs.fits import design_of_fits
    from lindley.inputs.formulaic_adapter import caller_scope
    from lindley.inputs.tables import Source

    law, series = as_prior(prior), as_smooth_prior(smooth)
    models, data = given_models(full, null, base, data, test)
    request = NoiseRequest.of(noise, cluster, time)
    random_scale = RANDOM_SCALES[one_of(random_prior, "random_prior", RANDOM_SCALES)]
    outcome = FamilyRequest.of(family, counts)
    if isinstance(full, str):
        source = Source(data, weights, caller_scope(), threads, progress, request, True, outcome)
        if by is not None:
            from lindley.jobs.compare_groups import of_table

            return of_table(models, test, source, by, law, series, random_scale)
        design = read_models(models, test, source, absorb_tested=cluster is None)
        if design.is_mixed:
            design = design._replace(random_scale=random_scale)
    elif test is not None:
        raise TypeError("test= needs a formula; with fitted models, give the null model's fit")
    elif by is not None:
        raise TypeError("by= needs formulas and a table, as fitted models have pooled the groups")
    else:
        outcome.require_plain("fitted models")
        design = design_of_fits(models, threads, request)
        if data is not None or weights is not None:
            raise ValueError(
                "fitted models bring their own data and weights; leave those arguments out"
            )
    return compare_models(design, law, series, diagnose=True, keep_rows=True)


def given_models(
    full: object, null: object, base: object, data: object, test: object
) -> tuple[dict[str, object], object]:
    """The models by role, and the data, which may stand in the place of a null that is left out."""
    if isinstance(full, str) and data is None and not isinstance(null, str):
        null, data = None, null
    if null is None and test is None:
        raise TypeError(
            "there is nothing to compare the full model with: give a null formula, as in "
            "compare('y ~ x', 'y ~ 1', data), or a term to leave out, as in test='x'"
        )
    if null is not None and test is not None:
        raise TypeError("give either null or test=, as test= makes the null model")
    if isinstance(full, str) and data is None:
        raise TypeError("formulas need data: give a table after them")
    given = {"full": full, "null": null, "base": base}
    return {role: model for role, model in given.items() if model is not None}, data


def read_models(
    texts: Mapping[str, object],
    test: str | Iterable[str] | None,
    source: Source,
    absorb_tested: bool = True,
) -> Design:
    """The design of a full model, a null and perhaps a base, whose formulas are keyed by role."""
    from lindley.inputs.tables import TableReader

    reader = TableReader(source)
    formulas, averaged = read_formulas(reader, texts, test)
    # Beside a smooth, a tested factor's every dummy has to be whitened.
    if absorb_tested and not any(formula.smooths for formula in formulas):
        return reader.design(formulas, [p for f in formulas for p in f.products], averaged)
    return reader.design(formulas, None, averaged)


def read_formulas(
    reader: TableReader, texts: Mapping[str, object], test: str | Iterable[str] | None
) -> tuple[list[Formula], list[str]]:
    """The formulas, with the null that `test` makes; and the variables that it averages over."""
    averaged: list[str] = []
    formulas = [reader.parse(text, role) for role, text in texts.items()]
    if test is not None:
        null, averaged = reader.without(formulas[0], test)
        formulas.insert(1, null)
    return formulas, averaged


def hypotheses_of(design: Design, prior: Prior, smooth: SmoothPrior) -> Hypotheses:
    """The design's models, once they are known to be nested and to differ."""
    given, null, base = design.models[0], design.models[1], design.models[-1]
    marginal = marginal_of(design, base, prior, smooth)
    if null is base:
        nesting.require_nested(design, given, null)
        full, is_nested = given, True
    else:
        nesting.require_nested(design, given, base, ("full", "base"))
        nesting.require_nested(design, null, base, ("null", "base"))
        if null.smooths and not given.smooths:
            raise ValueError("only the null model has smooth terms; swap the two, and read bf01")
        if not marginal.least_squares(null).rss and design.response is None:
            # This raises the error for a null that fits exactly.
            fit_nested(design.root, null.columns, [], design.outcome, design.names)
        is_nested = not given.smooths and nesting.is_nested(design, given, null)
        # What the null has goes first, so that only the full model's own columns can be redundant.
        full = given.after(
            null if is_nested else Model([t for t in given.terms if t in null.terms])
        )
    fit = marginal.least_squares(full)
    null_rank = fit.k_null if null is base else marginal.least_squares(null).k
    is_same = len(full.smooths) == len(null.smooths) and set(full.random) == set(null.random)
    if is_nested and fit.k == null_rank and is_same:
        nesting.refuse_empty_test(design, given, null)
    drops = not is_nested or nesting.drops_whole_columns(design.root, given, null)
    return Hypotheses(marginal, full, null, is_nested, drops)


def compare_models(
    design: Design, prior: Prior, smooth: SmoothPrior, diagnose: bool, keep_rows: bool = False
) -> Comparison:
    """Compare a design's first model with its second, through its third if it has one.

    With `keep_rows`, the result has a sample of the rows for its plot of residuals.
    """
    if design.response is not None:
        from lindley.jobs.compare_families import compare_families

        return compare_families(design, prior, diagnose)
    hypotheses = hypotheses_of(design, prior, smooth)
    marginal, full, null = hypotheses[:3]
    fit = marginal.least_squares(full)
    k_null, rss_ratio, is_direct = fit.k_null, 1 / (1 + fit.f2), null is marginal.base
    if not is_direct:
        null_fit = marginal.least_squares(null)
        k_null, rss_ratio = null_fit.k, fit.rss / null_fit.rss
    noise, chosen, cautions, _ = choose_noise(design, marginal, full, null)
    log_bf10 = hypotheses.log_bf10(chosen)
    if not fit.rss:
        cautions = (SATURATED if fit.n == fit.k else EXACT_FIT,)
    if diagnose:
        from lindley import diagnostics

        case = diagnostics.Case.of_comparison(design, hypotheses, log_bf10)
        cautions += diagnostics.cautions(case)
        hypotheses = hypotheses._replace(notes=diagnostics.notes(design, prior))
    if notes := linear_probability(design):
        hypotheses = hypotheses._replace(notes=(*hypotheses.notes, *notes))
    if chosen is not marginal:
        hypotheses = hypotheses._replace(marginal=chosen)
    sample = None
    if keep_rows and chosen.design.rows is None:
        from lindley.results.residuals import sample_of

        sample = sample_of(design)
    result = Comparison(
        log_bf10=log_bf10,
        log_bf10_error=chosen.error(full) + chosen.error(null),
        log_bf10_iid=log_bf10 if chosen is marginal else as_iid(marginal, full, null),
        noise=noise.kind,
        n=fit.n,
        n_dropped=design.root.n_dropped,
        k=fit.k,
        k_null=k_null,
        rss_ratio=rss_ratio,
        prior=prior,
        tested=tested_names(design, fit, hypotheses),
        redundant=redundant_names(design, fit),
        cautions=cautions,
        full=design.models[0].text,
        null=null.text,
        base=None if is_direct else marginal.base.text,
        _hypotheses=hypotheses,
        _noise=noise,
        _sample=sample,
    )
    if full.smooths:
        from lindley.results.smooth_comparison import SmoothComparison

        result = SmoothComparison.of(result)
    if design.is_mixed:
        from lindley.results.mixed_comparison import MixedComparison

        result = MixedComparison.extending(result)
    return result


def tested_names(design: Design, fit: NestedFit, hypotheses: Hypotheses) -> tuple[str, ...]:
    if fit.k - fit.k_null > len(fit.tested):
        return tuple(hypotheses.coefficients().names(design))
    # This refuses a coefficient that a float cannot hold.
    design.root.slope_units(fit.tested, design.names)
    shared = hypotheses.null.column_set
    return tuple([design.names[column] for column in fit.tested if column not in shared])


def redundant_names(design: Design, fit: NestedFit) -> tuple[str, ...]:
    """The columns that add nothing to their own model, and the levels that have no rows."""
    names: list[str] = []
    full, null = design.models[:2]
    if fit.redundant and not full.smooths and full.holds(null):
        names = nesting.redundant_names(design, fit.order[:-1], fit.redundant)
    elif fit.redundant or not full.holds(null):
        # What two models merely have in common is not redundant in either.
        for columns in (full.columns, null.columns):
            names += nesting.redundant_names(
                design, columns, redundant_columns(design.root, columns)
            )
    return (*dict.fromkeys(names), *(design.coding.unused_levels if design.coding else ()))
