"""The paragraphs of results that hold many tests: scans, groups and their discoveries."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from lindley.checks import Array
from lindley.display import prose
from lindley.display.prose import Estimate, counted
from lindley.families.records import FAMILIES
from lindley.marginal.posterior import Estimates, Posterior
from lindley.marginal.single_columns import Tests
from lindley.noise.request import ASKED, PLAIN, Noise
from lindley.priors import BIC
from lindley.results import reports
from lindley.results.coefficient_views import estimates_of
from lindley.results.discoveries import METHODS, names_of_groups, names_of_pairs

if TYPE_CHECKING:
    from lindley.results.discoveries import Reported
    from lindley.results.groups import GroupComparisons
    from lindley.results.scan import Scan


def of_discoveries(found: Reported) -> str:
    rule = f"At a false discovery rate of {found.fdr:g} ({METHODS[found.method]} procedure)"
    tests = counted(found.n_tests, "test")
    if not len(found):
        return f"{rule}, there was no discovery in {tests}."
    names = found._names(prose.MOST_LISTED)
    best = [f"{name} (BF10 = {prose.ratio(own)})" for name, own in zip(names, found.log_bf10)]
    count = "was 1 discovery" if len(found) == 1 else f"were {len(found):,} discoveries"
    return f"{rule}, there {count} in {tests}: {prose.listed(best, len(found))}."


def of_scan(scan: Scan) -> str:
    candidates = counted(scan.n_tests // scan._outcomes, "candidate")
    outcomes = f", for each of {scan._outcomes:,} outcomes" if scan._outcomes > 1 else ""
    used = scan.n[scan.status == "ok"]
    sizes = f" ({_sizes(used)})" if len(used) else ""
    untested = scan.n_tests - int(scan._counts[0])
    noise = reports.model_of(scan.family, scan._noise, is_weighted=scan._is_weighted)
    if scan.family == "gaussian" and scan.noise != "iid":
        noise = f"{Noise('unequal').in_words(is_weighted=scan._is_weighted)[:-1]}{_why(scan)}."
    return prose.paragraph(
        f"A scan tested {candidates} one at a time{outcomes}{sizes}.",
        f"For lack of variation or of rows, {counted(untested, 'test')} gave no evidence."
        if untested
        else "",
        of_discoveries(scan.discoveries()),
        _best_of_scan(scan) if len(used) else "",
        f"Each tested coefficient had {prose.prior_name(scan.prior)}.",
        noise,
        f"The event was {scan._event}." if scan._event else "",
    )


def _why(scan: Scan) -> str:
    why = scan._noise.why.replace(" lowered for", " had the evidence lowered for")
    return "" if why == ASKED else f" ({why})"


def _sizes(n: Array) -> str:
    return f"n = {n.min():,}" + (f" to {n.max():,}" if n.max() > n.min() else "")


def _best_of_scan(scan: Scan) -> str:
    at = int(np.argmax(np.where(scan.status == "ok", scan.log_bf10, -np.inf)))
    row, tests = scan._rows(np.array([at])), scan._tests
    name = names_of_pairs(row["candidate"], row["outcome"], row.get("name"), scan._outcomes > 1)[0]
    lead = f"The evidence was greatest for {name} (BF10 = {prose.ratio(row['log_bf10'][0])})"
    df = row["n"][0] - tests.k.ravel()[at] if isinstance(tests, Tests) else np.inf
    values = row["beta"][0] + special.stdtrit(df, 0.975) * row["se"][0] * np.array([0, -1, 1])
    if not np.isfinite(values).all():
        return f"{lead}."
    noun = "least-squares coefficient"
    if scan.family != "gaussian":
        with np.errstate(over="ignore"):
            noun, values = FAMILIES[scan.family].ratio, np.exp(values)
    return f"{lead}, whose {noun} was {Estimate(*values).in_words('confidence')}."


def of_groups(result: GroupComparisons) -> str:
    is_tested = result._has_test
    log_bf10, untested = result.log_bf10[is_tested], int((~is_tested).sum())
    subject = f"The model {result.full}" if "~" in result.full else "The full model"
    opening = (
        f"{subject} was compared with {result.null} in each of "
        f"{counted(len(result.n), 'group')} by {prose.listed(list(result.by))}"
    )
    if not len(log_bf10):
        return prose.paragraph(f"{opening}, but no group allowed the test.")
    above, below = (int((sign * log_bf10 > np.log(3)).sum()) for sign in (1, -1))
    no_test = f"; {untested:,} allowed no test" if untested else ""
    example = result._alone.best
    plain = prose.coefficient_prior(result.prior, 1 if result._tests_one_column else 2)
    priors = example._priors_in_words() if example else [plain]
    dropped = f", after dropping {counted(result.n_dropped, 'incomplete row')}"
    return prose.paragraph(
        f"{opening} ({_sizes(result.n[is_tested])} in each{dropped if result.n_dropped else ''}).",
        f"Of these, {above:,} had BF10 above 3, {below:,} below 1/3 and "
        f"{len(log_bf10) - above - below:,} in between{no_test}.",
        "" if isinstance(result.prior, BIC) else of_discoveries(result.discoveries()),
        *_best_of_groups(result),
        reports.priors_of(*priors),
        _noise_of_groups(result, Counter(result.noise[is_tested].tolist())),
        reports.event_of(example._hypotheses.marginal.design) if example else "",
    )


def _best_of_groups(result: GroupComparisons) -> list[str]:
    """An exact fit is not the best, since a few tied rows can give one by chance."""
    is_ok, exact = result.status == "ok", int((result.status == "exact fit").sum())
    exact_fits = f"The full model fitted {counted(exact, 'group')} exactly"
    if not is_ok.any():
        return [f"{exact_fits}."]
    at = int(np.argmax(np.where(is_ok, result.log_bf10, -np.inf)))
    name, fits = names_of_groups(result.by, result.groups[at : at + 1])[0], result._fits
    opening = f"{exact_fits}; among the others, the" if exact else "The"
    lead = f"{opening} evidence was greatest for {name} (BF10 = {prose.ratio(result.log_bf10[at])})"
    if at in result._alone.places and result._alone.best is not None:
        sentences = [own for own in result._alone.best._estimates_in_words() if own]
        return [f"{lead}.", *(f"In that group, {own[0].lower()}{own[1:]}" for own in sentences[:1])]
    if np.isnan(result.coef[at]) or not 0 < fits.f2[at] < np.inf:
        return [f"{lead}."]
    n, k, k_null, f2 = (own[at] for own in (fits.n, fits.k, fits.k_null, fits.f2))
    # The slope explains f2 / (1 + f2) of the null's sum of squares, which gives its variance there.
    variance = (1 + f2) / (f2 * (n - k_null))
    estimates = Estimates(np.sign(fits.slope[at : at + 1, None]), np.array([[variance]]))
    unit, sizes = abs(fits.slope[at]), (int(n), int(k), int(k_null))
    posterior = Posterior(result.prior, *sizes, np.ones(1), np.array([f2]), estimates, unit, True)
    estimate = estimates_of(posterior)[0].in_words()
    return [f"{lead}, where the posterior mean of the tested coefficient was {estimate}."]


def _noise_of_groups(result: GroupComparisons, counts: Counter[str]) -> str:
    example = result._alone.best
    family = example.family if example else "gaussian"
    has_random = example is not None and example._hypotheses.marginal.design.is_mixed
    allowed = {
        "unequal": "unequal variances" if family == "gaussian" else "overdispersion",
        "clustered": "further random slopes" if has_random else "clusters",
        "serial": "serial correlation",
    }
    others = [
        f"for {allowed[kind]} in {counted(counts[kind], 'group')}"
        for kind in allowed
        if counts[kind]
    ]
    plain = reports.model_of(family, PLAIN, has_random, is_weighted=result._is_weighted)
    if not others:
        return plain
    if family == "gaussian" and not counts["iid"]:
        noise = "weighted noise" if result._is_weighted else "noise"
        return f"The model of the {noise} allowed {prose.listed(others)}."
    return f"{plain[:-1]}, but with allowance {prose.listed(others)}."
