"""False evidence, and the approximation's error, for binary, count and survival outcomes.

Run as `python bench/families.py [rates | errors]`. It prints the tables of docs/families.md.
"""

import sys

import numpy as np
from scipy import optimize, special, stats

from lindley import arrays

SETS = 2000


def outcome(rng, kind, eta):
    """An outcome whose linear predictor is eta, and its family."""
    mean = np.exp(eta)
    match kind:
        case "logistic":
            return eta > rng.logistic(size=len(eta)), "binomial"
        case "logistic, with a strong null":
            return 10 * eta > rng.logistic(size=len(eta)), "binomial"
        case "Poisson":
            return rng.poisson(mean), "poisson"
        case "variance μ + μ²/2":
            return rng.negative_binomial(2, 2 / (2 + mean)), "poisson"
        case "variance 4μ":
            return rng.negative_binomial(mean / 3, 0.25), "poisson"
        case "lognormal mixing":
            return rng.poisson(mean * rng.lognormal(0, 0.8, len(eta))), "counts"
        case "beta-binomial, unequal totals":
            chance, trials = special.expit(eta), 1 + rng.lognormal(3, 1, len(eta)).astype(int)
            successes = rng.binomial(trials, rng.beta(8 * chance, 8 * (1 - chance)))
            return np.c_[successes, trials - successes], "binomial"
    time, end = rng.exponential(1 / mean), rng.exponential(size=len(eta))
    return np.c_[np.minimum(time, end), time < end], "cox"


def rates():
    counts = (
        "variance μ + μ²/2",
        "variance 4μ",
        "lognormal mixing",
        "beta-binomial, unequal totals",
    )
    logistic = [
        (20, 2, 1),
        (20, 5, 3),
        (30, 9, 3),
        (100, 23, 3),
        (100, 40, 3),
        (50, 5, 3),
        (200, 5, 3),
    ]
    cases = [
        *(("logistic", *sizes, 0) for sizes in logistic),
        ("logistic", 500, 5, 3, -4),
        ("logistic", 200, 25, 3, -2.2),
        ("logistic, with a strong null", 60, 6, 1, 0),
        ("Poisson", 20, 5, 3, 1),
        ("Poisson", 30, 5, 3, -1),
        (counts[0], 4, 2, 1, 2),
        (counts[0], 8, 2, 1, 2),
        *((kind, n, 3, 1, 1) for kind in counts for n in (30, 200)),
        *(("Cox", *sizes, 0) for sizes in [(20, 5, 3), (30, 9, 3), (40, 16, 15), (60, 5, 3)]),
    ]
    print("| outcome | rows | columns | tested | events a column | BF10 > 10 |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind, n, k, q, level in cases:
        rng, found = np.random.default_rng(0), []
        while len(found) < SETS:
            x = rng.normal(size=(n, k - 1))
            y, family = outcome(rng, kind, level + 0.5 * x[:, q : q + 1].sum(axis=1))
            kept = x[:, q:] if q < k - 1 else None
            if np.ptp(np.reshape(y, (n, -1))[:, -1] * 1.0):
                result = arrays.compare(y, x[:, :q], kept=kept, family=family)
                found.append((result.log_bf10 > np.log(10), result.events / k))
        rate, events = np.mean(found, axis=0)
        print(f"| {kind} | {n} | {k} | {q} | {events:.1f} | {rate:.1%} |", flush=True)


def log_likelihood(family, y, eta):
    """For each row of eta. Survival times are in descending order, and have no ties."""
    if family == "cox":
        return (eta - np.logaddexp.accumulate(eta, axis=-1)) @ y[:, 1]
    return (y * eta - (np.logaddexp(0, eta) if family == "binomial" else np.exp(eta))).sum(axis=-1)


def log_evidence(rng, family, y, x, log_prior, draws=6000):
    """The log of an integral over the coefficients, by importance sampling; and their mode."""
    if not x.shape[1]:
        return log_likelihood(family, y, np.zeros(len(y))), np.zeros(0)

    def log_f(beta):
        return log_likelihood(family, y, np.minimum(beta @ x.T, 50)) + log_prior(beta)

    peak = optimize.minimize(lambda beta: -log_f(beta[None])[0], np.zeros(x.shape[1])).x
    shape = 2 * np.linalg.inv(information(family, y, x, x @ peak) + 0.05 * np.eye(len(peak)))
    proposal = stats.multivariate_t(peak, shape, df=4, seed=rng)
    points = proposal.rvs(draws).reshape(draws, -1)
    return special.logsumexp(log_f(points) - proposal.logpdf(points)) - np.log(draws), peak


def information(family, y, x, eta):
    risk = np.exp(eta)
    if family != "cox":
        return x.T * (risk / (1 + risk) ** 2 if family == "binomial" else risk) @ x
    at_risk = np.cumsum(risk)
    means = np.cumsum(x * risk[:, None], axis=0) / at_risk[:, None]
    hazard = np.cumsum((y[:, 1] / at_risk)[::-1])[::-1]
    return x.T * (risk * hazard) @ x - means.T * y[:, 1] @ means


def exact_log_bf(rng, family, y, kept, tested, events):
    """With flat null coefficients, β | g ~ N(0, g / information at the null), and intrinsic g."""
    flat = kept if family == "cox" else np.c_[np.ones(len(kept)), kept]
    x, k0, q = np.c_[flat, tested], flat.shape[1], tested.shape[1]
    null, peak = log_evidence(rng, family, y, flat, lambda beta: 0.0)
    precision = np.linalg.inv(np.linalg.inv(information(family, y, x, flat @ peak))[k0:, k0:])
    angles = (np.arange(64) + 0.5) / 64 * np.pi / 2
    g = events / (kept.shape[1] + q + 2) / np.sin(angles) ** 2

    def log_prior(beta):
        square = (beta[:, k0:] @ precision * beta[:, k0:]).sum(axis=1)
        given = -square[:, None] / (2 * g) - q / 2 * np.log(2 * np.pi * g)
        return special.logsumexp(given, axis=1) - np.log(64) + np.linalg.slogdet(precision)[1] / 2

    return log_evidence(rng, family, y, x, log_prior)[0] - null


def errors():
    cases = [
        *(("logistic", n, 0, False) for n in (20, 50, 200, 1000)),
        ("logistic", 500, -4, False),
        ("logistic", 500, -1, True),
        *(("Poisson", n, 0.5, False) for n in (20, 200)),
        ("Poisson", 200, 0.5, True),
        *(("Cox", n, 0, False) for n in (30, 200)),
    ]
    print("| outcome | rows | events | median error | worst | mean, signed |")
    print("| --- | --- | --- | --- | --- | --- |")
    for kind, n, level, is_rare in cases:
        rng, found = np.random.default_rng(1), []
        while len(found) < 40:
            q = 1 if is_rare else rng.integers(1, 4)
            kept, tested = rng.normal(size=(n, 1)), rng.normal(size=(n, q))
            if is_rare:
                tested = 1.0 * (np.arange(n) < 6)[:, None]
            size = rng.uniform(0, 4) / np.linalg.norm(tested[:, 0])
            y, family = outcome(rng, kind, level + kept[:, 0] / 2 + size * tested[:, 0])
            if family == "cox":
                order = np.argsort(-y[:, 0])
                y, kept, tested = y[order], kept[order], tested[order]
            ours = arrays.compare(y, tested, kept=kept, family=family, noise="iid")
            if ours.cautions:
                continue
            exact = exact_log_bf(rng, family, y * 1.0, kept, tested, ours.events)
            if exact < 7:
                found.append((ours.log_bf10 - exact, ours.events))
        gaps, events = np.transpose(found)
        figures = f"{np.median(abs(gaps)):.2f} | {abs(gaps).max():.2f} | {gaps.mean():+.2f}"
        name = f"{kind}, 6 rows exposed" if is_rare else kind
        print(f"| {name} | {n:,} | {events.mean():.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    for study in (rates, errors):
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()
