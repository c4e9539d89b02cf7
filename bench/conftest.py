"""Times each job beside its peers on one thread, and prints the table at the end.

Machines differ, so targets are ratios taken in the same run: to a peer, or to a tick, which is
the time per element of exp(log(x)) on 4,096 float32 values. Where a peer answers the same question,
the benchmark first asserts that the two agree.
"""

import os
import shutil
import subprocess
import time
import timeit
import tracemalloc
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
from threadpoolctl import threadpool_limits


class Row(NamedTuple):
    job: str
    seconds: float
    ticks: float
    peers: dict
    target: str
    met: bool


ROWS = []
NOTES = []


def best_time(function, budget=0.4):
    """The least time that a call took, over as many calls as fit in the budget."""
    start = time.perf_counter()
    function()
    once = time.perf_counter() - start
    if once > 5 * budget:
        return once
    number = max(1, min(2000, int(0.005 / once)))
    repeat = max(2, min(40, int(budget / (once * number))))
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def tick():
    x = np.linspace(1, 2, 4096, dtype=np.float32)
    out = np.empty_like(x)
    return best_time(lambda: np.exp(np.log(x, out=out), out=out), 0.1) / len(x)


@pytest.fixture
def race(benchmark):
    """Time `ours`, which does `per` units of a job, beside its peers.

    A peer is a function that does the same work, a (function, units) pair, or its own measurement
    in seconds a unit. `ticks` is the most that a unit should take, and `speedup` the least lead
    over the fastest peer. Returns our seconds a unit.
    """

    def run(job, ours, peers=None, *, per=1, ticks=None, speedup=None):
        with threadpool_limits(1):
            once = best_time(ours, 0.05)
            calls = max(1, min(2000, int(0.005 / once)))
            rounds = max(1, min(40, int(0.6 / (once * calls))))
            benchmark.pedantic(ours, iterations=calls, rounds=rounds)
            seconds, unit = min(once, benchmark.stats.stats.min) / per, tick()
            leads = {}
            for name, peer in (peers or {}).items():
                function, units = peer if isinstance(peer, tuple) else (peer, per)
                theirs = best_time(function) / units if callable(function) else function
                if theirs is not None:
                    leads[name] = theirs / seconds
        targets = [
            f"{digits(goal)}{kind}" for goal, kind in ((ticks, " ticks"), (speedup, "×")) if goal
        ]
        met = seconds / unit <= (ticks or np.inf) and min(leads.values(), default=np.inf) >= (
            speedup or 0
        )
        ROWS.append(Row(job, seconds, seconds / unit, leads, ", ".join(targets), met))
        return seconds

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def from_r(tmp_path):
    """The numbers that an R expression gives on a table `d`; None without R or the package."""

    def run(package, expression, table=None):
        if shutil.which("Rscript") is None:
            return None
        script = f"if (!suppressMessages(require({package}))) quit(status = 3);"
        if table is not None:
            pd.DataFrame(table).to_csv(tmp_path / "d.csv", index=False)
            script += "d <- read.csv('d.csv');"
        script += f"answer <- {{{expression}}}; cat('\\n', sprintf('%.17g', answer))"
        single = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(
            ["Rscript", "-e", script], capture_output=True, text=True, cwd=tmp_path, env=single
        )
        if done.returncode == 3:
            return None
        assert not done.returncode, done.stderr
        return np.array(done.stdout.splitlines()[-1].split(), float)

    return run


@pytest.fixture
def in_r(from_r):
    """Time an R expression on a table `d`, in seconds a unit; None without R or the package."""

    def run(package, expression, table=None, per=1, calls=1):
        timing = (
            f"f <- function() system.time(for (i in 1:{calls}) {expression})[['elapsed']];"
            "t <- f(); if (t < 2) min(t, f(), f()) else t"
        )
        seconds = from_r(package, timing, table)
        return None if seconds is None else seconds[0] / calls / per

    return run


@pytest.fixture
def peak_bytes():
    """The most memory that a call allocates at once, as far as Python and NumPy know."""

    def run(function):
        tracemalloc.start()
        function()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    return run


@pytest.fixture
def note():
    """Record a figure that is not a time, such as peak memory."""
    return NOTES.append


def duration(seconds):
    scale, unit = next(
        pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
        if seconds >= pair[0] or pair[1] == "ns"
    )  # fmt: skip
    return f"{digits(seconds / scale)} {unit}"


def digits(value):
    return f"{value:.2g}" if value >= 1e6 else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    write(f"\nOne tick is {duration(tick())}.\n")
    write("| job | time | ticks | target | times faster than |")
    write("| --- | ---: | ---: | --- | --- |")
    for row in ROWS:
        leads = ", ".join(f"{name} {digits(lead)}" for name, lead in row.peers.items())
        target = row.target + ("" if row.met else " (missed)")
        write(f"| {row.job} | {duration(row.seconds)} | {digits(row.ticks)} | {target} | {leads} |")
    for line in NOTES:
        write(f"- {line}")
