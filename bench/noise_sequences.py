"""Simulate how often `sequential` ever passes a Bayes factor of 20, as iid and by default.

A run has 5,000 rows unless its case says otherwise. The argument is the runs of each case.
"""

import sys
import time

import numpy as np

import lindley

ROWS = 5000
rng = np.random.default_rng(2005)


def arms(*shares):
    return lambda: rng.choice(len(shares), ROWS, p=shares)


def normal(effect=0.0, sd=1.0):
    """Noise of SD 1, but for arm 1, which has the given mean and SD."""
    return lambda arm: np.where(arm == 1, rng.normal(effect, sd, ROWS), rng.normal(size=ROWS))


def conversions(rate_in_arm=0.02):
    return lambda arm: 1.0 * (rng.random(ROWS) < np.where(arm == 1, rate_in_arm, 0.02))


def revenue(arm):
    return (rng.random(ROWS) < 0.1) * rng.lognormal(size=ROWS)


UNEVEN, EVEN, THREE = arms(0.9, 0.1), arms(0.5, 0.5), arms(0.6, 0.1, 0.3)
CASES = {
    "null, 90/10: normal": (UNEVEN, normal()),
    "null, 90/10: 2% conversions": (UNEVEN, conversions()),
    "null, 90/10: skewed revenue": (UNEVEN, revenue),
    "null, 90/10: twice the SD in the small arm": (UNEVEN, normal(sd=2)),
    "null, 50/50: normal": (EVEN, normal()),
    "null, 60/10/30: normal": (THREE, normal()),
    "null, 60/10/30: 2% conversions": (THREE, conversions()),
    "null, 60/10/30: twice the SD in the small arm": (THREE, normal(sd=2)),
    "0.2 SD, 90/10": (UNEVEN, normal(0.2)),
    "0.5 SD, 90/10": (UNEVEN, normal(0.5)),
    "2 SD, 90/10": (UNEVEN, normal(2)),
    "0.5 SD, 50/50": (EVEN, normal(0.5)),
    "conversions of 2% and 6%, 90/10": (UNEVEN, conversions(0.06)),
}
SKEWED = {
    "null, lognormal(0, 1), SD of x: passes 20": (ROWS, 1.0, 0),
    "null, lognormal(0, 1.2), SD of x: passes 20": (ROWS, 1.2, 0),
    "slope 1, lognormal(0, 1.2), 60 rows: ends above 10": (60, 1.2, 1),
    "slope 1, lognormal(0, 1), 200 rows: ends above 10": (200, 1.0, 1),
}


def one_run(allocate, outcome):
    arm = allocate()
    table = {f"arm{level}": 1.0 * (arm == level) for level in range(1, arm.max() + 1)}
    full = "y ~ " + " + ".join(table)
    path = lindley.sequential(full, "y ~ 1", {**table, "y": outcome(arm)}, threads=1)
    passes = [values.max() > np.log(20) for values in (path.log_bf10_iid, path.log_bf10)]
    same = path.log_bf10 == path.log_bf10_iid
    return *passes, same.all(), same.mean()


def skewed_run(rows, skew, effect):
    """With no effect and an SD of x, whether the path passes 20. Else whether it ends above 10."""
    x, z = rng.lognormal(0, skew, rows), rng.normal(size=rows)
    table = {"x": x, "y": effect * x + z if effect else x * z}
    path = lindley.sequential("y ~ x", "y ~ 1", table, threads=1)
    both = path.log_bf10_iid, path.log_bf10
    return [values[-1] > np.log(10) if effect else values.max() > np.log(20) for values in both]


def cost(rows, n_tested, unequal):
    """The default's processor time over that of noise="iid", each the least of some turns."""
    table = {f"x{j}": rng.normal(size=rows) for j in range(n_tested)}
    full, seconds = "y ~ " + " + ".join(table), {"auto": [], "iid": []}
    table["y"] = rng.normal(size=rows) * (table["x0"] if unequal else 1)
    for noise in [*seconds] * max(5, 20_000 // rows):
        start = time.process_time()
        lindley.sequential(full, "y ~ 1", table, noise=noise, threads=1, progress=False)
        seconds[noise].append(time.process_time() - start)
    return min(seconds["auto"]) / min(seconds["iid"])


def main(runs):
    print("| case | passes 20, as iid | by default | papers' whole path | papers' rows |")
    print("| --- | --- | --- | --- | --- |")
    for name, case in CASES.items():
        rates = np.mean([one_run(*case) for _ in range(runs)], axis=0)
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)
    print("\n| skewed x | as iid | by default |")
    print("| --- | --- | --- |")
    for name, case in SKEWED.items():
        rates = np.mean([skewed_run(*case) for _ in range(runs)], axis=0)
        print(f"| {name} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)
    print("\n| rows | tested columns | cost with iid noise | with unequal noise |")
    print("| --- | --- | --- | --- |")
    for rows, n_tested in [(200, 1), (5000, 1), (500_000, 1), (100_000, 3), (100_000, 20)]:
        ratios = [f"{cost(rows, n_tested, unequal):.2f}" for unequal in (False, True)]
        print(f"| {rows:,} | {n_tested} |", " | ".join(ratios), "|")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
