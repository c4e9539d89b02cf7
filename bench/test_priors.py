"""Each job under the default prior, with the other priors as its peers."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import lindley
from lindley.cli import main
from lindley.priors import NAMED

RNG = np.random.default_rng(2)
X = RNG.normal(size=(400, 5000))
TABLE = pd.DataFrame(X[:, :14]).add_prefix("x").assign(y=0.3 * X[:, 0] + RNG.normal(size=400))
Y = TABLE.y.to_numpy()
JOBS = {
    "arrays.compare": lambda **o: lindley.arrays.compare(Y, X[:, :3], **o),
    "compare and print": lambda **o: repr(lindley.compare("y ~ x0 + x1", "y ~ x1", TABLE, **o)),
    "nonlinearity": lambda **o: lindley.nonlinearity("y ~ x0 + x1", TABLE, **o),
    "select": lambda **o: lindley.select("y ~ .", TABLE, threads=1, **o),
    "sampling": lambda **o: lindley.arrays.select(Y, X[:, :60], rng=0, threads=1, **o),
    "scan": lambda **o: lindley.scan(Y, X, threads=1, **o),
    "sequential": lambda **o: lindley.sequential("y ~ x0 + x1", "y ~ x1", TABLE, **o),
    "power": lambda **o: lindley.power(0.1, 100, 3, **o),
}


@pytest.mark.parametrize("name", JOBS)
def test_functions(race, name):
    others = [prior for prior in NAMED if prior != "intrinsic" and (name, prior) != ("scan", "bic")]
    peers = {prior: partial(JOBS[name], prior=prior) for prior in others}
    race(f"under each prior: {name}", JOBS[name], peers)


def test_command_line(race, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    command = ["compare", str(tmp_path / "table.csv"), "y ~ .", "y ~ x0", "--prior"]
    runs = {prior: partial(main, [*command, prior]) for prior in NAMED}
    race("under each prior: lindley compare, after its imports", runs.pop("intrinsic"), runs)
