"""The paragraphs that results give for a paper: the finding, the estimate, and the model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array, NoAnswer
from lindley.display import prose
from lindley.display.prose import MOST_LISTED, Estimate, counted, listed, probability
from lindley.display.summary import figure
from lindley.families.records import FAMILIES
from lindley.results.coefficient_views import first_estimates
from lindley.search.model_priors import Bernoulli, BetaBinomial, ModelPrior

if TYPE_CHECKING:
    from lindley.design import Design
    from lindley.noise.request import Noise
    from lindley.results.anova import Anova
    from lindley.results.comparison import Comparison, Hypotheses
    from lindley.results.means import Means, Pairwise
    from lindley.results.nonlinearity import Nonlinearity
    from lindley.results.path import EvidencePath
    from lindley.results.selection import Selection
    from lindley.results.smooth_comparison import Curve
    from lindley.results.ttest import TTest
    from lindley.smooth.priors import SmoothPrior

_INCLUSION = ("BFincl", "BFexcl")
_FITTED_WEIGHTS = "weights from a fitted variance function"
_T_TESTED = {"one-sample": "mean", "paired": "mean difference", "two-sample": "difference in means"}


def event_of(design: Design) -> str:
    """A sentence on which of an outcome's two labels is the event, if it has labels."""
    event = design.response.event if design.response else ""
    return f"The event was {event}." if event else ""


def references(design: Design, columns: Sequence[int]) -> str:
    """A sentence on the levels from which some columns' coefficients are differences."""
    levels = design.coding.reference_levels(columns) if design.coding else {}
    named = [f"{factor} = {level}" for factor, level in levels.items()]
    if not named:
        return ""
    return f"The reference {'levels were' if named[1:] else 'level was'} {listed(named)}."


def model_of(
    family: str, noise: Noise, has_random: bool = False, method: str = "", is_weighted: bool = False
) -> str:
    """A sentence on the outcome's law."""
    if family == "gaussian":
        return noise.in_words(has_random, method, is_weighted)
    why = noise.why.removeprefix("allowed for ")
    dispersion = "" if noise.kind == "iid" else f", allowing for overdispersion ({why})"
    return (
        f"The model was a {FAMILIES[family].title}{dispersion}, and Bayes factors were "
        "approximated from the deviance (test-based Bayes factors)."
    )


def smooth_prior(prior: SmoothPrior) -> str:
    return f"smooth terms had a Gaussian prior on a {prior}"


def priors_of(*clauses: str) -> str:
    text = listed([clause for clause in clauses if clause])
    return f"{text[0].upper()}{text[1:]}."


def coefficients(hypotheses: Hypotheses, family: str = "gaussian") -> str:
    """A sentence on the tested coefficients, or with a family on their exponentials."""
    names, values, total = first_estimates(hypotheses)
    if not total:
        return ""
    columns = hypotheses.coefficients().source[: len(names)].tolist()
    sentence = _estimates(names, values, total, family)
    return prose.plain_paragraph(sentence, references(hypotheses.marginal.design, columns))


def _estimates(names: list[str], values: list[Estimate], total: int, family: str) -> str:
    if family == "gaussian":
        return prose.estimates("coefficient", names, values, total)
    with np.errstate(over="ignore"):
        ratios, noun = [Estimate(*np.exp(own)) for own in values], FAMILIES[family].ratio
    if total == 1:
        return f"The {noun} for {names[0]} was {ratios[0].in_words()}."
    return (
        f"The {noun}s, with 95% credible intervals, were {prose.bracketed(names, ratios, total)}."
    )


def _method(result: Comparison) -> str:
    """What allows for unequal variances or clusters, where there are any."""
    marginal, full, *_ = result._hypotheses
    if result.noise == "clustered" or marginal.design.is_mixed:
        return "a cluster-robust (CR2) test"
    return _FITTED_WEIGHTS if full.smooths else "a robust (HC2) test"


def _as_iid(result: Comparison) -> str:
    if result.noise == "iid" or math.isnan(result.log_bf10_iid):
        return ""
    return f"Without that allowance, BF10 would be {prose.ratio(result.log_bf10_iid)}."


def of_comparison(result: Comparison) -> str:
    through = f", each compared with {result.base}" if result.base else ""
    found = prose.verdict(result.log_bf10, result.full, result.null, result.log_bf10_error)
    design = result._hypotheses.marginal.design
    events = getattr(result, "events", 0) if result.family == "cox" else 0
    size = prose.sample_size(result.n, result.n_dropped)
    size += f"; {counted(events, 'event')}" if events else ""
    averaged = [note for note in result._hypotheses.notes if note.startswith("a type III")]
    return prose.paragraph(
        f"The data ({size}) gave {found}{through}.",
        *(f"This was {note}." for note in averaged),
        *result._estimates_in_words(),
        priors_of(*result._priors_in_words()),
        model_of(
            result.family, result._noise, design.is_mixed, _method(result), design.is_weighted
        ),
        event_of(design),
        _as_iid(result),
    )


def of_curve(curve: Curve) -> str:
    """Where a curve is lowest and highest; for one by groups, in each of the first few."""
    inputs, is_known = listed(list(curve.inputs)), ~np.isnan(curve.mean)
    groups = [None] if curve.group is None else list(dict.fromkeys(curve.group[is_known]))
    ranges = []
    for group in groups[:MOST_LISTED]:
        own = np.flatnonzero(is_known if group is None else is_known & (curve.group == group))
        low, high = (
            f"{Estimate(curve.mean[at], curve.lower[at], curve.upper[at]).in_brackets()} at "
            f"{_point(curve.x[at])}"
            for at in (own[curve.mean[own].argmin()], own[curve.mean[own].argmax()])
        )
        ranges.append(f"from {low} to {high}{'' if group is None else f' for {group}'}")
    subject = f"The effect of {inputs} on {curve.outcome}, relative to its average,"
    if curve.scale == "outcome":
        subject = (
            f"Along {inputs}, with other predictors at their means, the mean of {curve.outcome}"
        )
    return (
        f"{subject} ranged {listed(ranges, len(groups))} (posterior means, with "
        f"{100 * curve.level:g}% pointwise credible intervals)."
    )


def _point(values: Array) -> str:
    own = np.atleast_1d(values)
    if own.dtype.kind == "M":
        return str(np.datetime_as_string(own[0], "D"))
    text = ", ".join(figure(float(value)) for value in own)
    return text if len(own) == 1 else f"({text})"


def of_ttest(result: TTest) -> str:
    name, mu = _T_TESTED[result._kind], result._mu
    found = prose.verdict(
        result.log_bf10, f"a {name} other than {mu:.12g}", f"a {name} of {mu:.12g}"
    )
    order = "" if result._kind == "one-sample" else " (first sample minus second)"
    difference = Estimate(result.coef[0] + mu, *np.ravel(result.coef_interval()) + mu)
    return prose.paragraph(
        f"A two-sided Bayesian {result._kind} t test "
        f"({prose.sample_size(result.n, result.n_dropped)}) gave {found}.",
        f"The {name}{order} was estimated as {difference.in_words()}, and the standardised "
        f"effect as {Estimate(*result.effect_size()).in_words()}; Cohen's d in the sample was "
        f"{result.cohens_d:.2f}.",
        f"The standardised effect had a Cauchy prior with scale {result.scale:.3g}.",
        result._noise.in_words(False, _method(result)),
        _as_iid(result),
    )


def of_anova(result: Anova) -> str:
    experiment, (best, second) = result._experiment, result.models[:2]
    findings = [
        f"{prose.amount(value)} {'for' if value >= 0 else 'against'} {term} "
        f"({prose.factor(value, _INCLUSION)})"
        for term, value in zip(result.terms, result.log_bf_inclusion)
    ]
    written = [" + ".join(model.terms) or "the null model" for model in (best, second)]
    against_null = f" (BF10 = {prose.ratio(best.log_bf10)} against the null)" if best.terms else ""
    margin = f", by a factor of {prose.ratio(best.log_bf10 - second.log_bf10)} over {written[1]}"
    random = f"All models had random effects of {listed(list(result.random_terms))}."
    return prose.plain_paragraph(
        f"A Bayesian ANOVA of {experiment.outcome} "
        f"({prose.sample_size(result.n, result.n_dropped)}) compared "
        f"{counted(len(result.models), 'model')} with equal prior probabilities.",
        f"The best was {written[0]}{against_null}{margin if second.terms else ''}.",
        f"Averaged over all models, the data gave {listed(findings)}.",
        *_estimates_of_anova(result),
        f"Standardised effects had Cauchy priors with scale {listed(result._scales_in_words())}.",
        random if result._has_nuisance else "",
        result._noise.in_words(bool(result.random_terms)),
    )


def _estimates_of_anova(result: Anova) -> list[str]:
    try:
        sentences = [of_means(result.means(name)) for name in result._fixed_factors[:3]]
        slopes = result._slopes(MOST_LISTED)
    except NoAnswer:
        return ["The full model had a column for each row, which left no intervals."]
    if slopes:
        sentences.append(
            f"The adjusted slope of {result._experiment.outcome}, with its 95% interval, was "
            f"{prose.bracketed(list(slopes), list(slopes.values()))}."
        )
    if sentences and result._has_robust_intervals:
        sentences.append("These intervals do not assume equal variances.")
    return sentences


def of_means(means: Means) -> str:
    known = np.flatnonzero(~np.isnan(means.mean))
    if not len(known):
        return f"The means by {listed(list(means.levels))} could not be estimated."
    shown = known[: 2 * MOST_LISTED]
    cells = [" with ".join(str(own[at]) for own in means.levels.values()) for at in shown]
    values = [Estimate(means.mean[at], means.lower[at], means.upper[at]) for at in shown]
    width = float(np.median((means.upper - means.lower)[shown]))
    text = prose.bracketed(cells, values, len(known), width)
    return prose.plain_paragraph(
        f"The adjusted means of {means.outcome} by {listed(list(means.levels))}, with "
        f"{100 * means.level:g}% intervals, were {text}."
    )


def of_pairs(result: Pairwise) -> str:
    tested = np.flatnonzero(~np.isnan(result.log_bf10))
    order, labels = tested[np.argsort(-result.log_bf10[tested], stable=True)], result._labels()
    differences = list(map(Estimate, result.difference, result.lower, result.upper))
    pairs = [
        f"{differences[at].in_brackets()} for {labels[at]} (BF10 = "
        f"{prose.ratio(result.log_bf10[at])}, posterior odds "
        f"{prose.ratio(result.log_posterior_odds[at])})"
        for at in order[: 2 * MOST_LISTED]
    ]
    unequal = int((result.noise == "unequal").sum())
    allowance = f"allowing for unequal variances in {unequal:,} of the {len(tested):,} tests"
    return prose.plain_paragraph(
        f"The levels of {result.factor} were compared in pairs by Bayesian t tests (Cauchy prior "
        f"with scale 0.707; normal noise, {allowance if unequal else 'with equal variances'}).",
        f"Prior odds of {result.prior_odds:.3g} for each difference allowed for the number of "
        "pairs (Westfall's correction).",
        "The posterior mean differences, with 95% credible intervals, were "
        f"{listed(pairs, len(tested))}."
        if pairs
        else "No pair could be tested.",
    )


def of_path(result: EvidencePath) -> str:
    n, values = int(result.n[-1]), result.log_bf10
    final, course = float(values[-1]), ""
    if abs(final) > math.log(10):
        is_past = values * np.sign(final) > math.log(10)
        first, last = int(is_past.argmax()), int(np.flatnonzero(~is_past).max(initial=-1)) + 1
        since = "above it" if first == last else f"above it from n = {result.n[last]:,}"
        name = "BF10" if final > 0 else "BF01"
        course = f"{name} first exceeded 10 at n = {result.n[first]:,}, and stayed {since}."
    else:
        low, high = prose.ratio(values.min()), prose.ratio(values.max())
        course = f"Along the way, BF10 ranged from {low} to {high}."
    return prose.paragraph(
        "The Bayes factor was updated after each observation. At the end "
        f"({prose.sample_size(n, result.n_dropped)}), the data gave "
        f"{prose.verdict(final, result.full, result.null)}.",
        course,
        coefficients(result._at_end),
        priors_of(prose.coefficient_prior(result.prior, len(result._at_end.coefficients().source))),
        result._noise.in_words(is_weighted=result._at_end.marginal.design.is_weighted),
    )


def of_shapes(result: Nonlinearity) -> str:
    from lindley.results.nonlinearity import SHAPES

    findings: list[str] = []
    curves: list[str] = []
    for at, term in enumerate(result.terms):
        chances = result.probabilities[at]
        if np.isnan(chances).any():
            findings.append(f"undetermined for {term} ({result.status[at]})")
            continue
        shape, curved = SHAPES[chances.argmax()], result.log_bf_curved[at]
        factors = f"BF = {prose.ratio(result.log_bf_linear[at])} for a line over no effect"
        if curved > -math.inf:
            factors += f", and {prose.ratio(curved)} for a curve over a line"
        findings.append(f"{shape} for {term} (probability {probability(chances.max())}; {factors})")
        if shape != "absent" and term in result._curves and len(curves) < MOST_LISTED:
            curves.append(of_curve(result.curve(term)))
    return prose.paragraph(
        f"Each numeric term of {result.formula} ({prose.sample_size(result.n, result.n_dropped)}) "
        "was taken to be absent, linear or curved with equal prior probabilities, while the others "
        "were left smooth.",
        f"The most probable shape was {listed(findings)}.",
        *curves,
        priors_of(f"slopes had {prose.prior_name(result.prior)}", smooth_prior(result.smooth)),
        result._noise.in_words(False, _FITTED_WEIGHTS, result._is_weighted),
    )


def model_prior_name(prior: ModelPrior) -> str:
    if isinstance(prior, BetaBinomial):
        return f"a beta-binomial({prior.a:g}, {prior.b:g}) prior"
    if not isinstance(prior, Bernoulli):
        return "a beta-binomial prior for the main effects and for each order of interaction"
    if np.ndim(prior.q):
        return "a prior with a given inclusion probability for each term"
    if prior.q == 0.5:
        return "a uniform prior"
    return f"a prior that includes each term with probability {prior.q:g}"


def of_selection(result: Selection) -> str:
    order = result._likeliest(len(result.terms))
    likely, others = order[result.inclusion[order] >= 0.5], order[result.inclusion[order] < 0.5]
    findings = [
        f"{result.terms[at]} ({probability(result.inclusion[at])}, "
        f"{prose.factor(result.log_bf_inclusion[at], _INCLUSION)})"
        for at in likely[: 2 * MOST_LISTED]
    ]
    found = "No term had a posterior inclusion probability of 0.5 or more"
    if findings:
        found = (
            "The posterior inclusion probability was at least 0.5 for "
            f"{listed(findings, len(likely))}"
        )
    if len(others):
        highest = f"{result.terms[others[0]]} ({probability(result.inclusion[others[0]])})"
        found += f". {'Among the rest, it' if findings else 'It'} was highest for {highest}"
    best, smooth = result.models[0], getattr(result, "smooth", None)
    design, method = result._averaged.design, _FITTED_WEIGHTS if smooth else ""
    kept = [*result.kept_columns, *result._random_terms]
    return prose.plain_paragraph(
        f"Regression models for {design.names[-1]} were averaged over "
        f"{counted(len(result.terms), 'candidate term')} "
        f"({prose.sample_size(result.n, result.n_dropped)})"
        f"{', with ' + prose.some_of(kept) + ' in every model' if kept else ''}.",
        f"{found}.",
        *result._shapes_in_words(),
        _averaged_coefficients(result, likely),
        f"The most probable model had {prose.some_of(best.terms) or 'none of the candidates'} "
        f"(posterior probability {probability(best.probability)}).",
        priors_of(
            f"coefficients had {prose.prior_name(result.prior)}",
            smooth_prior(smooth) if smooth else "",
            "random SDs had half-Cauchy priors" if result._random_terms else "",
            f"models had {model_prior_name(result.model_prior)}",
        ),
        model_of(
            result.family, result._noise, bool(result._random_terms), method, design.is_weighted
        ),
        event_of(design),
        "All allowed models were enumerated."
        if result.method == "enumerate"
        else "Models were sampled by MCMC; the largest Monte Carlo standard error of an inclusion "
        f"probability was {result.inclusion_error.max():.2g}.",
    )


def _averaged_coefficients(result: Selection, likely: Array) -> str:
    starts, curved = result._searched.starts, getattr(result, "smooth_terms", ())
    straight = [at for at in likely if result.terms[at] not in curved]
    places = [place for at in straight for place in range(starts[at], starts[at + 1])]
    if not places:
        return ""
    shown = places[: 2 * MOST_LISTED]
    values = [Estimate(result.coef[at], *result._interval(at, 0.95)) for at in shown]
    sentence = _estimates(list(result.columns[shown]), values, len(places), result.family)
    design, names = result._averaged.design, set(result.columns[shown])
    columns = [at for at, name in enumerate(design.names) if name in names]
    return prose.paragraph(
        f"Averaged over all models, t{sentence[1:]}", references(design, columns)
    )
