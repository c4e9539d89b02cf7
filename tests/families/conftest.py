import pandas as pd
import pytest


@pytest.fixture(scope="session")
def tables(r_data):
    names = ("birthwt", "gehan", "Insurance", "quine")
    found = {name: r_data("MASS", name) for name in names}
    found |= {name: r_data("datasets", name) for name in ("iris", "mtcars", "warpbreaks", "esoph")}
    parts = [r_data("MASS", name) for name in ("Pima.tr", "Pima.te")]
    return found | {
        "pima": pd.concat(parts, ignore_index=True),
        "lung": r_data("survival", "cancer"),
    }
