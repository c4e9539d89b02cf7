"""Comparing two models of a binary, count or survival outcome."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lindley.design import Design, Model
from lindley.families.description import NULL_SEPARATED, SATURATED, SEPARATED, noise_of, unmeasured
from lindley.families.dispersion import dispersions
from lindley.families.marginal import FamilyMarginal
from lindley.jobs.compare import hypotheses_of, redundant_names, tested_names
from lindley.priors import Prior
from lindley.results.family_comparison import FamilyComparison
from lindley.smooth.priors import DEFAULT


def compare_families(design: Design, prior: Prior, diagnose: bool) -> FamilyComparison:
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
    elif allowed and not response.family.is_overdispersed:
        cautions += unmeasured(response.n - largest.k, log_bfs[chosen], log_bfs[nominal])
    if diagnose:
        cautions += _diagnosed(nominal, full, log_bfs[chosen])
    return FamilyComparison(
        log_bf10=log_bfs[chosen],
        log_bf10_error=0.0,
        log_bf10_iid=log_bfs[nominal],
        noise=noise.kind,
        n=response.n + response.n_idle,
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


def _diagnosed(marginal: FamilyMarginal, full: Model, log_bf10: float) -> Iterator[str]:
    from lindley import diagnostics

    design, fit = marginal.design, marginal.least_squares(full)
    assert design.rows is not None
    yield from diagnostics.cautions(diagnostics.Case(design, marginal.prior, fit))
    if not fit.tested or (row := marginal.outlying_row(full)) is None:
        return
    rest = design.take(np.delete(np.arange(len(design.rows.outcome)), row))
    if rest.response is None or not rest.response.events:
        return
    try:
        without = compare_families(rest, marginal.prior, False).log_bf10
    except ValueError:
        # The models differ in that row alone, so the others are no evidence at all.
        without = 0.0
    if diagnostics.disagree(log_bf10, without):
        name = design.rows.name(row)
        yield diagnostics.one_row_decides(name, "the full model", log_bf10, without)
