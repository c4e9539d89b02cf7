"""Threads, forks and Ctrl-C."""

import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lindley
from lindley import arrays, theory

RNG = np.random.default_rng(0)
TALL, WIDE = RNG.normal(size=(150_000, 3)), RNG.normal(size=(60, 21))
GENOTYPES = RNG.integers(0, 3, (60, 300_000), np.int8)
RATIOS = RNG.random(600_000)
# Each is large enough to be cut into several tasks.
JOBS = {
    "log_bf": lambda t: lindley.log_bf(RATIOS, 50, 3, threads=t),
    "differing sizes": lambda t: lindley.log_bf(0.9, np.arange(9, 40_000), 3, threads=t),
    "compare": lambda t: arrays.compare(TALL[:, 0], TALL[:, 1:], threads=t).coef,
    "smooth": lambda t: arrays.compare(WIDE[:, 0], curved=WIDE[:, 1], threads=t).log_bf10,
    "enumerate": lambda t: arrays.select(TALL[:60, 0], WIDE, threads=t).coef_sd,
    "sample": lambda t: arrays.select(TALL[:60, 0], WIDE, method="sample", rng=1, threads=t).coef,
    "scan": lambda t: lindley.scan(WIDE[:, 0], GENOTYPES, threads=t).log_bf10,
    "kolmogorov": lambda t: (
        theory.kolmogorov_check(WIDE[0], 200, [0.1], rng=1, threads=t).frequency
    ),
}
ENDLESS = {
    "enumerate": "lindley.arrays.select(x[:, 0], x[:, 1:37], method='enumerate')",
    "sample": "lindley.arrays.select(x[:, 0], x[:, 1:], tolerance=1e-9, max_steps=10**12)",
    "kolmogorov": "lindley.theory.kolmogorov_check(x.ravel(), 1000, [0.1], replicates=10**8)",
}


def run(name):
    return JOBS[name](2)


@pytest.mark.parametrize("name", JOBS)
def test_results_do_not_depend_on_threads_inside_or_around_a_call(name):
    alone = JOBS[name](1)
    with ThreadPoolExecutor(3) as pool:
        for together in pool.map(JOBS[name], (1, 2, 3)):
            np.testing.assert_allclose(together, alone, rtol=1e-12, atol=1e-13)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_threaded_work_can_do_threaded_work():
    expected = [run(name) for name in JOBS]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for found, wanted in zip(pool.map_async(run, JOBS).get(120), expected):
            np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-13)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_a_job_that_would_take_minutes(name):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import numpy as np, lindley.search.run, lindley.theory\n"
        f"x = np.random.default_rng(0).normal(size=(100, 50)); print(flush=True); {ENDLESS[name]}"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, lindley; lindley.log_bf(0.5, 9, 2); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    heavy = {"pandas", "scipy", "formulaic", "matplotlib", "dask", "sklearn"}
    assert {"lindley"} == (heavy | {"lindley"}) & set(loaded.split())
