"""How the evidence for an experiment's terms depends on the scale of their priors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array
from lindley.display import evidence_plots, prose
from lindley.display.summary import Columns, Summary, TableResult
from lindley.experiments.analysis import Analysis
from lindley.parallel import with_progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lindley.results.anova import Anova

# From the defaults, √2 and 2 give BayesFactor's "wide" and "ultrawide".
_RATIOS = 2.0 ** np.linspace(-3, 3, 13)
_USED = 6
# Those from a quarter of the scale used to four times it, and every other one of them.
_NEAR, _SHOWN = slice(2, 11), range(2, 11, 2)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnovaSensitivity(TableResult):
    """`log_bf_inclusion` and `log_bf_matched`, with a row for each `scale` and a column a term.

    `scale` is that of the fixed effects, and the covariates' moves in proportion. If there are no
    such terms, it is the covariates' or else the random effects'.
    """

    terms: Array
    scale: Array
    log_bf_inclusion: Array
    log_bf_matched: Array
    cautions: tuple[str, ...] = ()
    _kind: str

    @classmethod
    def of(cls, result: Anova, progress: bool) -> AnovaSensitivity:
        experiment, used = result._adjusted, result._scales
        kind, scale, moved = "fixed effects", used.fixed, ["fixed", "covariate"]
        if not experiment.terms:
            kind, scale, moved = "random effects", used.random, ["random"]
        elif not result._fixed_factors:
            kind, scale = "covariates", used.covariate
        rows = []
        for ratio in with_progress(_RATIOS.tolist(), len(_RATIOS), "scales", progress):
            if ratio == 1:
                rows.append((result.log_bf_inclusion, result.log_bf_matched))
                continue
            scales = used._replace(**{name: ratio * getattr(used, name) for name in moved})
            rows.append(Analysis.of(experiment, scales).log_bf_inclusion())
        overall, matched = map(np.array, zip(*rows))
        return cls(
            terms=result.terms,
            scale=scale * _RATIOS,
            log_bf_inclusion=overall,
            log_bf_matched=matched,
            _kind=kind,
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """A panel for each term: its inclusion Bayes factor along the scale, over named bands."""
        names, label = list(map(prose.plain, self.terms)), f"Cauchy scale of {self._kind}"
        values, used = self.log_bf_inclusion.T, self.scale[_USED]
        return evidence_plots.terms_by_scale(ax, label, self.scale, dict(zip(names, values)), used)

    def report(self) -> str:
        """The range of each term's evidence, as a sentence for a paper."""
        scales, ranges = self.scale[_NEAR], []
        for term, own in zip(self.terms, self.log_bf_inclusion[_NEAR].T):
            low, high = prose.ratio(own.min()), prose.ratio(own.max())
            ranges.append(f"from {low} to {high} for {prose.plain(term)}")
        return prose.paragraph(
            f"With the Cauchy prior's scale for {self._kind} between {scales[0]:.3g} and "
            f"{scales[-1]:.3g} (a quarter of the one used, and four times it), the inclusion Bayes "
            f"factor ranged {prose.listed(ranges)}."
        )

    def _columns(self) -> Columns:
        return {
            "term": np.repeat(self.terms, len(self.scale)),
            "scale": np.tile(self.scale, len(self.terms)),
            "log_bf_inclusion": self.log_bf_inclusion.T.ravel(),
            "log_bf_matched": self.log_bf_matched.T.ravel(),
        }

    def _summary(self) -> Summary:
        table = {f"{self.scale[at]:.3g}": self.log_bf_inclusion[at].round(3) for at in _SHOWN}
        title = f"log_bf_inclusion by the Cauchy scale of {self._kind}"
        return Summary(
            title, [("used", f"{self.scale[_USED]:.3g}")], [{"term": self.terms} | table]
        )
