"""The error of log_bf by region and prior, against a brute-force grid in long double.

Run `python bench/accuracy.py [CASES]`. It prints the table of docs/accuracy.md.
"""

import sys

import numpy as np

import lindley

PRIORS = ("intrinsic", "zellner-siow", "jzs", "hyper-g", "hyper-g-n", "robust", "g", "bic")
# The narrowest peak, at 1,000 tested columns, is more than two of these steps wide.
STEP = 1 / 64
X = np.exp(np.arange(-70, 130, STEP, dtype=np.longdouble))
PI = 4 * np.arctan(np.longdouble(1))


def law(prior, n, k):
    """Values of g, and the probability that each stands for."""
    if prior == "g":
        return n, np.ones(1)
    if prior == "intrinsic":
        return n / (k + 1) * (1 + X), STEP * np.sqrt(X) / (PI * (1 + X))
    if prior in ("zellner-siow", "jzs"):
        return n / (16 if prior == "jzs" else 2) * X, STEP * np.exp(-1 / X) / np.sqrt(PI * X)
    g = {"hyper-g": X, "hyper-g-n": n * X, "robust": (1 + n) / k * (1 + X) - 1}[prior]
    return g, STEP * X / (2 * (1 + X) * np.sqrt(1 + X))


def brute_force(prior, *case):
    ratio, n, k, k_null = map(np.longdouble, case)
    if prior == "bic":
        return -n / 2 * np.log(ratio) - (k - k_null) / 2 * np.log(n)
    g, mass = law(prior, n, k)
    given = (n - k_null) * np.log1p(g * (1 - ratio) / (1 + g * ratio)) - (k - k_null) * np.log1p(g)
    given = np.where(mass > 0, given / 2, -np.inf)
    return given.max() + np.log(np.exp(given - given.max()) @ mass)


def draw(rng, spare, tested, f2):
    """A case whose n - k, k - k_null and f² are log-uniform. No f² means one near the null."""

    def between(limits):
        return np.exp(rng.uniform(*np.log(limits)))

    k_null, left, added = int(rng.integers(0, 6)), round(between(spare)), round(between(tested))
    effect = between(f2) if f2 else between((0.01, 10)) * added / left
    return 1 / (1 + effect), k_null + added + left, k_null + added, k_null


REGIONS = {
    "everyday": ((10, 1e4), (1, 20), (1e-3, 10)),
    "near the null": ((10, 1e9), (1, 1000), None),
    "large n": ((1e5, 1e9), (1, 20), (1e-9, 1e3)),
    "many columns": ((10, 1e6), (100, 1000), (1e-3, 1e3)),
    "few spare rows": ((1, 5), (1, 1000), (1e-3, 1e15)),
    "nearly exact": ((5, 1e9), (1, 1000), (1e6, 1e15)),
}


def worst(prior, cases):
    """The largest error over 1 + |log BF| + k - k_null: alone, in a batch, and from a table."""
    columns = np.array(cases).T
    right = np.array([brute_force(prior, *case) for case in cases])
    found = [
        [lindley.log_bf(*case, prior=prior) for case in cases],
        lindley.log_bf(*columns, prior=prior),
        [lindley.log_bf(np.full(2000, ratio), *sizes, prior=prior)[0] for ratio, *sizes in cases],
    ]
    return float((np.abs(found - right) / (1 + np.abs(right) + columns[2] - columns[3])).max())


def main(count):
    if np.finfo(np.longdouble).eps > 1e-18:
        sys.exit("this needs a long double that is wider than a double, as on x86-64 Linux")
    rng = np.random.default_rng(0)
    print("| prior |", " | ".join(REGIONS), "|")
    print("| --- " * (1 + len(REGIONS)) + "|")
    for prior in PRIORS:
        errors = [worst(prior, [draw(rng, *r) for _ in range(count)]) for r in REGIONS.values()]
        print(f"| `{prior}` |", " | ".join(f"{error:.0e}" for error in errors), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
