"""False evidence and coverage in mixed models and the analysis of variance, for the manual.

Usage: python bench/mixed.py [runs], which takes about five minutes at the default of 1,000.
"""

import math
import sys

import numpy as np

import lindley

STRONG = math.log(10)


def effects(rng, codes, variance):
    return math.sqrt(variance) * rng.normal(size=codes.max() + 1)[codes]


def between(sizes, variance):
    """Half of the clusters are treated."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    error = math.sqrt(4 * (variance + np.mean(1 / np.array(sizes))) / len(sizes))
    return "y ~ x + (1 | g)", {"g": g, "x": g % 2}, error, lambda rng: effects(rng, g, variance)


def unequal_arms(sd):
    """Six of 30 clusters of 10 are treated, and those have this many times the others' SD."""
    g = np.arange(30).repeat(10)
    x, error = (g < 6).astype(int), math.sqrt((sd**2 + 0.1) / 6 + 1.1 / 24)
    return PLAIN, {"g": g, "x": x}, error, lambda rng: effects(rng, g, 1) * np.where(x, sd, 1)


def within(count, size, slope_variance, formula):
    """Half of each cluster's rows are treated."""
    g, x = np.arange(count).repeat(size), np.arange(count * size) % 2

    def random(rng):
        return effects(rng, g, 1) + effects(rng, g, slope_variance) * (2 * x - 1)

    return formula, {"g": g, "x": x}, math.sqrt(4 * (slope_variance + 1 / size) / count), random


def crossed(is_item_level):
    """Sixteen subjects each meet the same twelve items."""
    g, item = np.indices((16, 12)).reshape(2, -1)
    x = item % 2 if is_item_level else (g + item) % 2

    def random(rng):
        slopes = effects(rng, g, 0.1) + (0 if is_item_level else effects(rng, item, 0.1))
        return effects(rng, g, 1) + effects(rng, item, 0.25) + slopes * (2 * x - 1)

    formula = f"y ~ x + (1 + x || g) + {'(1 | item)' if is_item_level else '(1 + x || item)'}"
    return formula, {"g": g, "item": item, "x": x}, 0.36 if is_item_level else 0.28, random


PLAIN = "y ~ x + (1 | g)"
MIXED = {
    "between 20 clusters of 50, variance 0": between([50] * 20, 0),
    "the same, variance 0.05": between([50] * 20, 0.05),
    "the same, variance 1": between([50] * 20, 1),
    "between 10 clusters of 5": between([5] * 10, 1),
    "between 20 clusters of 1 to 100": between([1, 2, 3, 5, 100] * 4, 0.25),
    "10 pairs": within(10, 2, 0, PLAIN),
    "30 pairs": within(30, 2, 0, PLAIN),
    "within 20 clusters of 10, with a slope": within(20, 10, 0.25, "y ~ x + (1 + x || g)"),
    "the same, with its correlation": within(20, 10, 0.25, "y ~ x + (1 + x | g)"),
    "16 subjects × 12 items, both slopes": crossed(False),
    "the same, an effect between items": crossed(True),
    "a forgotten slope of variance 0.03": within(20, 10, 0.03, PLAIN),
    "a forgotten slope of variance 0.1": within(20, 10, 0.1, PLAIN),
    "a forgotten slope of variance 0.25": within(20, 10, 0.25, PLAIN),
    "the same, in 8 clusters of 6": within(8, 6, 0.25, PLAIN),
    "6 clusters against 24, with equal SDs": unequal_arms(1),
    "the same, with twice the SD": unequal_arms(2),
    "the same, with 3 times the SD": unequal_arms(3),
}


def mixed_row(rng, runs, formula, columns, error, random):
    """False evidence with the default noise and with iid; then power and coverage at 3.5 SEs."""

    def run(effect):
        y = effect * columns["x"] + random(rng) + rng.normal(size=len(columns["x"]))
        return lindley.compare(formula, columns | {"y": y}, test="x")

    nulls = np.array([(r.log_bf10, r.log_bf10_iid) for r in map(run, [0] * runs)])
    real = [(r.log_bf10, *np.ravel(r.coef_interval())) for r in map(run, [3.5 * error] * runs)]
    log_bf10, lower, upper = np.array(real).T
    covered = (lower < 3.5 * error) & (3.5 * error < upper)
    return [*(nulls > STRONG).mean(axis=0), (log_bf10 > STRONG).mean(), covered.mean()]


def cells(sizes, sds, formula):
    cell = np.repeat(np.arange(len(sizes)), sizes)
    columns = {"a": cell % 2 if "b" in formula else cell, "b": cell // 2}
    return formula, None, columns, lambda rng: np.array(sds)[cell] * rng.normal(size=len(cell))


def repeated(sizes, sds, trend_sd, formula):
    """Four occasions, a; the subjects may be in groups, b."""
    s, a = np.indices((sum(sizes), 4)).reshape(2, -1)
    b = np.repeat(np.arange(len(sizes)), sizes)[s]

    def noise(rng):
        own = (
            effects(rng, s, 1) + effects(rng, s, trend_sd**2) * (a - 1.5) + rng.normal(size=len(s))
        )
        return np.array(sds)[b] * own

    return formula, "s", {"s": s, "a": a, "b": b}, noise


ANOVA = {
    "three groups of 20, equal SDs": cells([20] * 3, [1] * 3, "y ~ C(a)"),
    "groups of 10, 30 and 30, with SDs 3, 1 and 1": cells([10, 30, 30], [3, 1, 1], "y ~ C(a)"),
    "2 × 2, where one cell of 8 has 3 times the SD of three of 24": cells(
        [8, 24, 24, 24], [3, 1, 1, 1], "y ~ C(a) * C(b)"
    ),
    "20 subjects, each with their own trend": repeated([20], [1], 1.5, "y ~ C(a)"),
    "8 and 24 subjects, with SDs 2.5 and 1": repeated([8, 24], [2.5, 1], 0, "y ~ C(a) * C(b)"),
}


def anova_row(rng, runs, formula, subject, columns, noise):
    """The worst term's false evidence, by default and as iid; and the worst mean's coverage."""
    found, covered = [], []
    for run in range(runs):
        result = lindley.anova(formula, columns | {"y": noise(rng)}, subject=subject)
        found.append((result.log_bf_matched, result.log_bf_matched_iid))
        if run < runs // 2:
            means = result.means("a:b" if "b" in formula else "a")
            covered.append((means.lower < 0) & (means.upper > 0))
    return [*(np.array(found) > STRONG).mean(axis=0).max(axis=1), np.mean(covered, axis=0).min()]


def table(headings, designs, row_of, runs):
    print("| design |", " | ".join(headings), "|\n| --- |" + " ---: |" * len(headings))
    for seed, (name, design) in enumerate(designs.items()):
        shares = row_of(np.random.default_rng(seed), runs, *design)
        print(f"| {name} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
    print()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    table(["false evidence", "as written", "power", "coverage"], MIXED, mixed_row, count)
    table(["false evidence", "as iid", "coverage"], ANOVA, anova_row, count)
