"""Simulate scans of rare variants on noise that is not iid normal, and print the manual's tables.

Usage: noise_scans.py [RUNS]
"""

import sys

import numpy as np

import lindley

rng = np.random.default_rng(2005)
ROWS, CANDIDATES, EFFECTS = 2000, 2000, 5
# The size of a true effect, as the t statistic that it has on average.
STRENGTH = 7


def spread(genotypes):
    """Carriers of any of the last ten variants have three times the others' standard deviation."""
    return np.where(genotypes[:, -10:].any(axis=1), 3, 1)


# Each gives an outcome from a shift of its mean, in standard deviations.
OUTCOMES = {
    "normal": lambda shift, _: shift + rng.normal(size=ROWS),
    "t₃": lambda shift, _: shift + rng.standard_t(3, ROWS) / 3**0.5,
    "lognormal": lambda shift, _: shift + rng.lognormal(size=ROWS) / 2.16,
    "1% cases": lambda shift, _: 1.0 * (rng.random(ROWS) < 0.01 + 0.0995 * shift),
    "90% zeros": lambda shift, _: (
        rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.1 + 0.436 * shift)
    ),
    "variance follows": lambda shift, x: (
        shift + spread(x) * rng.normal(size=ROWS) / np.mean(spread(x) ** 2) ** 0.5
    ),
}


def variants(rows, count, least=0.0005, most=0.05):
    """Genotypes, whose frequencies are uniform in their logs."""
    frequencies = np.exp(rng.uniform(np.log(least), np.log(most), count))
    return rng.binomial(2, frequencies, (rows, count)).astype(np.int8)


def rates(outcome, genotypes, has_kept, runs):
    """As iid and by default: the share of null scans with a discovery, and of effects found."""
    false, found = np.zeros(2), np.zeros(2)
    common = np.flatnonzero(genotypes.sum(axis=0) >= 20)
    for _ in range(runs):
        x = genotypes[:, rng.permutation(CANDIDATES)]
        kept = np.c_[rng.random(ROWS) < 0.5, rng.normal(size=(ROWS, 2))] if has_kept else None
        base = 0.2 * kept[:, 0] if has_kept else np.zeros(ROWS)
        x[:, :EFFECTS] = causes = genotypes[:, rng.choice(common, EFFECTS, replace=False)]
        shift = causes @ (STRENGTH / np.sqrt(ROWS * causes.var(axis=0)))
        null, affected = outcome(base, x), outcome(base + shift, x)
        for j, noise in enumerate(["iid", "auto"]):
            false[j] += len(lindley.scan(null, x, kept=kept, noise=noise).discoveries()) > 0
            chosen = lindley.scan(affected, x, kept=kept, noise=noise).discoveries().candidate
            found[j] += np.sum(chosen < EFFECTS)
    return false / runs, found / (runs * EFFECTS)


def unchanged(x, n_outcomes, runs):
    """The share of scans of iid normal noise that give the papers' values throughout."""
    scans = (lindley.scan(rng.normal(size=(len(x), n_outcomes)), x) for _ in range(runs))
    return np.mean([scan.noise == "iid" for scan in scans])


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    genotypes = np.asfortranarray(variants(ROWS, CANDIDATES))
    print("| outcome | kept | false: iid; default | power: iid; default |\n" + "| --- " * 4 + "|")
    for name, outcome in OUTCOMES.items():
        for has_kept in (False, True):
            pairs = [f"{a:.1%}; {b:.1%}" for a, b in rates(outcome, genotypes, has_kept, runs)]
            print(f"| {name} | {3 * has_kept} | {' | '.join(pairs)} |", flush=True)
    print("\n| candidates | outcomes | papers' values throughout |\n" + "| --- " * 3 + "|")
    for name, x, n_outcomes in [
        ("rare", genotypes, 1),
        ("rare", genotypes[:, :500], 20),
        ("common", variants(500, 5000, 0.05, 0.5), 1),
        ("normal", rng.normal(size=(200, 10_000)), 1),
        ("normal", rng.normal(size=(30, 1000)), 1),
        ("normal", rng.normal(size=(60, 300)), 1),
        ("lognormal", rng.lognormal(size=(200, 5000)), 1),
    ]:
        share = unchanged(x, n_outcomes, 3 * runs)
        print(f"| {name}, {len(x):,} × {x.shape[1]:,} | {n_outcomes} | {share:.1%} |", flush=True)
