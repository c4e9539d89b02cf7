"""Run the condition report and the consistency study on the bases that are not orthogonal.

It prints the tables of docs/theory.md, with cosines for comparison.
"""

import re

from scipy.stats import geom

from lindley import SeriesPrior, SievePrior, theory

BASES = ("cosine", "bspline", "kernel")
OPTIONS = {"rng": 1, "threads": 1, "progress": False}


def row(*cells):
    print("|", re.sub(r"(?<!\w)-", "−", " | ".join(cells)), "|", flush=True)


def gaussian_priors(basis):
    return {
        "series": theory.GaussianSeries(basis=basis),
        "sieve": theory.GaussianSeries(basis=basis, truncation=geom(0.25)),
    }


def conditions():
    row("prior", "trends that agree", "log `B2-2`, n = 10⁴", "10⁸", "10¹²", "slope of `(3.3)`")
    for basis in BASES:
        for name, prior in gaussian_priors(basis).items():
            report = theory.conditions(prior, n=[1e4, 1e6, 1e8, 1e10, 1e12], **OPTIONS)
            trends = [c.trend for c in report.conditions if c.trend != "not checked"]
            row(
                f"{basis} {name}",
                f"{trends.count('agrees')} of {len(trends)}",
                *(f"{value:.1f}" for value in report["B2-2"].log_value[::2]),
                f"{report['(3.3)'].slope:.2f}",
            )


def consistency():
    row("prior", "null, n = 100", "1,600", "6,400", "the wave's `decay`", "wrong, n = 100", "1,600")
    for basis in BASES:
        of_compare = {
            "`SeriesPrior`": SeriesPrior(basis=basis),
            "`SievePrior`": SievePrior(basis=basis),
        }
        for name, prior in (gaussian_priors(basis) | of_compare).items():
            study = theory.smooth_consistency(prior, n=[100, 1600, 6400], replicates=30, **OPTIONS)
            null, wave = study.truths.index("null"), study.truths.index("wave")
            evidence = zip(study.mean_log_bf[null], study.mean_log_bf_error[null])
            row(
                f"{basis} {name}",
                *(f"{mean:.1f} ± {error:.1f}" for mean, error in evidence),
                f"{study.decay[wave]:.3f} ± {study.decay_error[wave]:.3f}",
                *(f"{chance:.2f}" for chance in study.wrong.max(axis=0)[:2]),
            )


if __name__ == "__main__":
    for table in (conditions, consistency):
        table()
        print()
