"""The result of an analysis of variance."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lindley.checks import Array, number, one_of
from lindley.display import evidence_plots
from lindley.display.prose import Estimate
from lindley.display.summary import Columns, Summary, TableResult, rows_used
from lindley.experiments.analysis import Analysis
from lindley.experiments.experiment import Experiment, Scales
from lindley.experiments.means import adjusted_means, adjusted_slopes
from lindley.experiments.pairs import pair_regressions, westfall_prior_odds
from lindley.experiments.units import Units
from lindley.noise.request import Noise
from lindley.results.anova_sensitivity import AnovaSensitivity
from lindley.results.means import Means, Pairwise
from lindley.search.run import Model
from lindley.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PAIRS = 5000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anova(TableResult):
    """The evidence for each term of an experiment, with all its models equally likely beforehand.

    Attributes
    ----------
    terms : ndarray of str
        The fixed terms, to which the next four belong. If there are none, the random ones.
    log_bf_inclusion : ndarray
        The evidence for all the models that have a term against all those that lack it.
    log_bf_matched : ndarray
        The same among the models that have its margins, and no interaction that contains it.
    inclusion, prior_inclusion : ndarray
        Its posterior and prior probabilities.
    models : tuple of Model
        Every model, best first, with its evidence against the null, which has the random terms.
    log_bf_null : float
        The evidence for that null against the intercept alone.
    log_bf10_error : float
        An estimated bound on the numerical error of the log Bayes factor of any two models.
    noise : str
        "iid"; "unequal", if any term allows for that; or else "clustered", if a slope was added.
    random_terms : tuple of str
        The random terms, with a slope written as group:term.
    """

    terms: Array
    log_bf_inclusion: Array
    log_bf_matched: Array
    inclusion: Array
    prior_inclusion: Array
    models: tuple[Model, ...]
    log_bf_null: float
    log_bf10_error: float
    noise: str
    random_terms: tuple[str, ...]
    n: int
    n_dropped: int
    cautions: tuple[str, ...]
    _experiment: Experiment
    # The same with its outcome adjusted for the noise, which is what the models were given.
    _adjusted: Experiment
    # The same without any slopes that were added, and the noise that was asked for.
    _written: Experiment
    _asked: str
    _scales: Scales
    _noise: Noise

    @classmethod
    def of(
        cls,
        analysis: Analysis,
        experiment: Experiment,
        adjusted: Experiment,
        written: Experiment,
        scales: Scales,
        asked: str,
        noise: Noise,
        cautions: tuple[str, ...],
    ) -> Anova:
        terms, chances = np.array(analysis.terms, object), analysis.probabilities
        log_bf, (overall, matched) = analysis.log_bf, analysis.log_bf_inclusion()
        models = [
            Model(
                tuple(terms[analysis.models[at]]), float(log_bf[at] - log_bf[0]), float(chances[at])
            )
            for at in np.argsort(-log_bf, kind="stable")
        ]
        return cls(
            terms=terms,
            log_bf_inclusion=overall,
            log_bf_matched=matched,
            inclusion=np.minimum(chances @ analysis.models, 1.0),
            prior_inclusion=analysis.models.mean(axis=0),
            models=tuple(models),
            log_bf_null=float(log_bf[0]),
            log_bf10_error=analysis.error,
            noise=noise.kind,
            random_terms=tuple(effect.name for effect in experiment.random),
            n=len(experiment.y),
            n_dropped=experiment.n_dropped,
            cautions=cautions,
            _experiment=experiment,
            _adjusted=adjusted,
            _written=written,
            _asked=asked,
            _scales=scales,
            _noise=noise,
        )

    @property
    def log_bf_inclusion_iid(self) -> Array:
        """BayesFactor's value of `log_bf_inclusion`, which is under iid noise."""
        return self._iid[0]

    @property
    def log_bf_matched_iid(self) -> Array:
        """BayesFactor's value of `log_bf_matched`."""
        return self._iid[1]

    @cached_property
    def _iid(self) -> tuple[Array, Array]:
        if self.noise == "iid":
            return self.log_bf_inclusion, self.log_bf_matched
        return Analysis.of(self._written, self._scales).log_bf_inclusion()

    @property
    def _has_robust_intervals(self) -> bool:
        return self._asked != "iid" and Units.of(self._experiment) is not None

    def means(self, factor: str | Sequence[str], level: float = 0.95) -> Means:
        """The full model's mean at each level of a factor, or in each cell of several.

        It is averaged evenly over the other factors, with the covariates at their means, and is not
        shrunk. Unless noise="iid" was given, each interval rests on its own cells' variance.
        """
        experiment, names = self._experiment, self._factors(factor)
        level = number(level, "level", 0, 1)
        mean, lower, upper = adjusted_means(experiment, names, level, self._asked != "iid")
        cells = zip(*itertools.product(*(experiment.factors[name].levels for name in names)))
        return Means(
            outcome=experiment.outcome,
            levels={name: np.fromiter(own, object) for name, own in zip(names, cells)},
            mean=mean,
            lower=lower,
            upper=upper,
            level=level,
            cautions=self.cautions if np.isnan(mean).any() else (),
        )

    def pairwise(self, factor: str) -> Pairwise:
        """A `ttest` of each two levels of a factor, with prior odds corrected for their number.

        Each adjusts for the other terms, and uses only its own levels' rows or subjects' means if
        those are enough. A factor within subjects gets paired tests.
        """
        from lindley.jobs.ttest import MEDIUM, t_test

        name, units = self._one_factor(factor)
        levels = np.fromiter(self._experiment.factors[name].levels, object)
        pairs, values, noises, cautions = [], [], [], []
        for first, second, outcome, column, kept in pair_regressions(units, name):
            pairs.append((first, second))
            try:
                test = t_test(outcome, column, kept, MEDIUM, self._asked, "the difference")
                values.append([*test.coef, *np.ravel(test.coef_interval()), test.log_bf10])
                noises.append(test.noise)
            except ValueError:
                values.append([math.nan] * 4)
                noises.append("")
                cautions.append(
                    f"{levels[first]} and {levels[second]} have no test, as their cells are empty "
                    "or do not vary. Pool levels, or leave out an interaction."
                )
        difference, lower, upper, log_bf10 = np.array(values).T
        odds = westfall_prior_odds(len(levels))
        return Pairwise(
            factor=name,
            first=levels[[pair[0] for pair in pairs]],
            second=levels[[pair[1] for pair in pairs]],
            difference=difference,
            lower=lower,
            upper=upper,
            log_bf10=log_bf10,
            prior_odds=odds,
            log_posterior_odds=log_bf10 + math.log(odds),
            noise=np.array(noises, object),
            cautions=tuple(cautions[:3]),
        )

    def sensitivity(self, progress: bool = True) -> AnovaSensitivity:
        """Each term's evidence, from an eighth of its prior's scale to eight times it.

        The noise model stays, and so does the scale of random terms that are in every model.
        """
        return AnovaSensitivity.of(self, progress)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The means of the first two factors; or, if there are none, each term's evidence."""
        names = sorted(self._fixed_factors[:2], key=lambda n: -self._experiment.shape([n])[0])
        if not names:
            return evidence_plots.by_label(
                ax, list(self.terms), self.log_bf_inclusion, "inclusion Bayes factor"
            )
        return self.means(names).plot(ax)

    def report(self) -> str:
        """A paragraph for a paper: the evidence, means and slopes, priors and noise model."""
        from lindley.results import reports

        return reports.of_anova(self)

    @property
    def _has_nuisance(self) -> bool:
        return bool(self._experiment.terms and self.random_terms)

    @property
    def _fixed_factors(self) -> list[str]:
        experiment = self._experiment
        return [t[0] for t in experiment.terms if len(t) == 1 and t[0] in experiment.factors]

    def _slopes(self, most: int) -> dict[str, Estimate]:
        """Those of the first few covariates that have one, averaged as the means are."""
        experiment = self._experiment
        names = [name for name in experiment.spreads if (name,) in experiment.terms][:most]
        if not names:
            return {}
        values = adjusted_slopes(experiment, names, 0.95, self._asked != "iid").T
        return {name: Estimate(*own) for name, own in zip(names, values) if not np.isnan(own[0])}

    def _factors(self, given: str | Sequence[str]) -> list[str]:
        """The factors that a user names, with or without C()."""
        known = self._fixed_factors
        if not known:
            raise ValueError("the formula has no fixed factor; write C(x) to make one of numbers")
        if isinstance(given, str) and given not in known:
            given = [part.strip() for part in given.split(":")]
        texts = given if isinstance(given, list | tuple) and given else [given]
        spelled = {name[2:-1].strip("`"): name for name in known if name.startswith("C(")}
        names = (spelled.get(text, text) if isinstance(text, str) else text for text in texts)
        return list(dict.fromkeys(one_of(name, "factor", known) for name in names))

    def _one_factor(self, given: str) -> tuple[str, Units]:
        (name, *others), units = self._factors(given), Units.of(self._experiment)
        if others:
            raise ValueError("pairwise takes one factor; to compare cells, join them in one column")
        if units is None:
            raise ValueError(
                "pairwise needs independent subjects, and the random factors are crossed; use "
                "compare on the rows of two levels"
            )
        if math.comb(self._experiment.shape([name])[0], 2) > _MOST_PAIRS:
            raise ValueError(f"{name} has more than the limit of {_MOST_PAIRS:,} pairs of levels")
        return name, units

    def _priors(self) -> str:
        return f"Cauchy scale {', '.join(self._scales_in_words())}"

    def _scales_in_words(self) -> list[str]:
        experiment = self._experiment
        used = (self._fixed_factors, experiment.random, experiment.covariates)
        kinds = ("fixed effects", "random effects", "covariates")
        return [f"{r:.3g} for {kind}" for r, kind, own in zip(self._scales, kinds, used) if own]

    def _columns(self) -> Columns:
        names = ("prior_inclusion", "inclusion", "log_bf_inclusion", "log_bf_matched")
        return {"term": self.terms} | {name: getattr(self, name) for name in names}

    def _summary(self) -> Summary:
        experiment, facts = self._experiment, [("priors", self._priors()), *self._noise.facts()]
        facts.append(("rows", rows_used(self.n, self.n_dropped)))
        if self._has_nuisance:
            facts.append(("random", shortened(self.random_terms)))
            for group, groups in experiment.groupings.items():
                names = [term[0] for term in experiment.terms if len(term) == 1]
                within = [name for name in names if experiment.varies_within(name, groups)]
                ending = f", within which {shortened(within)} varies" if within else ""
                ending = ending.replace("varies", "vary") if within[1:] else ending
                facts.append(("levels", f"{groups.n_levels:,} of {group}{ending}"))
        table = {"term": self.terms, "inclusion": self.inclusion.round(4)}
        table |= {
            name: getattr(self, name).round(3) for name in ("log_bf_inclusion", "log_bf_matched")
        }
        if self.noise != "iid":
            table["log_bf_inclusion_iid"] = self.log_bf_inclusion_iid.round(3)
        best = {
            "log_bf10": [round(model.log_bf10, 3) for model in self.models[:5]],
            "probability": [round(model.probability, 4) for model in self.models[:5]],
            f"best of {len(self.models):,} models": [_written(model) for model in self.models[:5]],
        }
        return Summary(f"Analysis of variance of {experiment.outcome}", facts, [table, best])


def _written(model: Model) -> str:
    return " + ".join(model.terms) or "the null model"
