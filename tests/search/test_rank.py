"""Models are measured by their rank, whatever their number of columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lindley
from lindley import reference
from lindley.reference.selection import hierarchical


def dummies(column):
    return pd.get_dummies(column, drop_first=True).to_numpy(float).T


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_nested_factors_leave_room_for_a_covariate(rng, method):
    # 12 subjects in 6 families, seen twice: 23 columns have a rank of 18 in 24 rows.
    row = np.arange(24)
    d = pd.DataFrame({"subject": row // 2, "family": row // 4, "visit": row % 2})
    d = "level " + d.astype(str)
    d["x"] = rng.normal(size=24)
    means = rng.normal(size=12)[row // 2] + rng.normal(size=(6, 2))[row // 4, row % 2]
    d["y"] = means + d.x + 0.02 * rng.normal(size=24)
    terms = [dummies(d.subject), dummies(d.family), dummies(d.visit), d.x.to_numpy()[None]]
    terms.append(terms[1] * terms[2])
    expected = reference.inclusion(
        d.y.tolist(),
        [term.tolist() for term in terms],
        [[1.0] * 24],
        model_prior=lambda model: hierarchical(model, [(), (), (), (), (1, 2)], [4, 1]),
    )
    formula = "y ~ subject + family + visit + x + family:visit"
    result = lindley.select(formula, d, method=method, rng=0)
    assert min(expected) > 0.9
    assert (abs(result.inclusion - expected) <= 4.5 * result.inclusion_error + 1e-8).all()


def test_copies_do_not_make_the_default_prior_sparse(rng):
    x = np.tile(rng.normal(size=(20, 4)), 3)
    assert lindley.arrays.select(rng.normal(size=20), x).model_prior == lindley.BetaBinomial(1, 1)


@pytest.mark.parametrize("formula", ["age + Sex + Subject", "Sex + Subject + age"])
def test_a_term_that_the_kept_ones_span_changes_no_coefficient(r_data, formula):
    d = r_data("nlme", "Orthodont")
    result = lindley.select(f"distance ~ {formula}", d, kept="Subject")
    alone = lindley.select("distance ~ age + Subject", d, kept="Subject")
    assert dict(zip(result.terms, result.coef)) == {"age": pytest.approx(alone.coef[0]), "Sex": 0}
    assert not result.duplicates
    assert result.redundant == ("Sex[T.Male]",)


def test_a_difference_of_kept_timestamps_is_spanned_by_them(table):
    table["start"], table["end"] = 1.7e9 + table.b, 1.7e9 + table.b + table.d
    result = lindley.select("y ~ start + end + a + d", table, kept=["start", "end"])
    assert result.redundant == ("d",)
    assert result.coef[1] == 0


def test_a_factor_within_another_matches_the_reference(r_data):
    d = r_data("nlme", "Orthodont")
    terms = [[d.age.tolist()], dummies(d.Sex).tolist(), dummies(d.Subject).tolist()]
    expected = reference.inclusion(
        d.distance.tolist(),
        terms,
        [[1.0] * len(d)],
        model_prior=lambda model: hierarchical(model, [()] * 3, [1]),
    )
    result = lindley.select("distance ~ age + Sex + Subject", d)
    assert_allclose(result.inclusion, expected, atol=1e-9)
