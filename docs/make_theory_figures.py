"""Draws the figures of theory.md and planning.md: python docs/make_theory_figures.py"""

from saving import save

import lindley
from lindley import theory

RESULTS = {
    "power": lambda: lindley.power(0.15, n=133, k=3),
    "g-priors": theory.g_prior_consistency,
    "evidence": lambda: theory.smooth_consistency(rng=1),
    "conditions": lambda: theory.conditions(theory.GaussianSeries(sd=1e-4), rng=1),
}

if __name__ == "__main__":
    for name, make in RESULTS.items():
        make().plot()
        save(f"theory-{name}")
