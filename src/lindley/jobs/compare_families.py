"""Comparing two models of a binary, count or survival outcome."""

from __future__ import annotations

from lindley.design import Design
from lindley.families.description import NULL_SEPARATED, SATURATED, SEPARATED, noise_of
from lindley.families.dispersion import dispersions
from lindley.families.marginal import FamilyMarginal
from lindley.jobs.compare import hypotheses_of, redundant_names, tested_names
from lindley.priors import Prior
from lindley.results.family_comparison import FamilyComparison
from lindley.smooth.priors import DEFAULT


def compare_families(design: Design, prior: Prior) -> FamilyComparison:
    """Where there are several accounts of overdispersion, the least evidence is reported."""
    hypotheses = hypotheses_of(design, prior, DEFAULT)
    nominal, full, null = hypotheses[:3]
    assert isinstance(nominal, FamilyMarginal)
    both = full if hypotheses.is_nested else full.after(null)
    largest = nominal.likelihood(both)
    allowed = [nominal.allowing_for(own, both) for own in dispersions(largest, design.noise)]
    log_bfs = {own: hypotheses.log_bf10(own) for own in (nominal, *allowed)}
    chosen = min(allowed or [nominal], key=log_bfs.__getitem__)
    test, fit, is_direct = chosen.test(full), nominal.least_squares(full), null is nominal.base
    response, noise = largest.response, noise_of(chosen.dispersion)
    cautions, notes = [], design.notes
    if test.is_separated:
        cautions.append(SEPARATED)
    elif test.likelihood.full.diverges:
        notes += (NULL_SEPARATED,)
    if response.family.is_overdispersed and not allowed:
        cautions.append(SATURATED)
    return FamilyComparison(
        log_bf10=log_bfs[chosen],
        log_bf10_error=0.0,
        log_bf10_iid=log_bfs[nominal],
        noise=noise.kind,
        n=response.n,
        n_dropped=design.root.n_dropped,
        k=fit.k,
        k_null=nominal.least_squares(null).k,
        rss_ratio=None,  # type: ignore[arg-type]
        prior=prior,
        tested=tested_names(design, fit, hypotheses),
        redundant=redundant_names(design, fit),
        cautions=tuple(cautions),
        full=design.models[0].text,
        null=null.text,
        base=None if is_direct else nominal.base.text,
        family=response.family.name,
        events=round(response.events),
        deviance=nominal.test(full).deviance - (0.0 if is_direct else nominal.test(null).deviance),
        bartlett=test.bartlett,
        log_bf10_by_dispersion=tuple((str(own.dispersion), log_bfs[own]) for own in allowed),
        _hypotheses=hypotheses._replace(marginal=chosen, notes=notes),
        _noise=noise,
    )
