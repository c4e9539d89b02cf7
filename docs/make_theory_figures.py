"""Draws the figures of theory.md and planning.md: python docs/make_theory_figures.py"""

from pathlib import Path

import matplotlib.pyplot as plt

import lindley
from lindley import theory

IMAGES = Path(__file__).parent / "images"
RESULTS = {
    "power": lambda: lindley.power(0.15, n=133, k=3),
    "g-priors": theory.g_prior_consistency,
    "evidence": lambda: theory.smooth_consistency(rng=1),
    "conditions": lambda: theory.conditions(theory.GaussianSeries(sd=1e-4), rng=1),
}

if __name__ == "__main__":
    for name, make in RESULTS.items():
        make().plot().figure.savefig(IMAGES / f"theory-{name}.png", dpi=80)
        plt.close()
