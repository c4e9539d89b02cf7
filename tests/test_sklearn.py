import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import lindley
from lindley.sklearn import BayesianModelAveraging


@parametrize_with_checks([BayesianModelAveraging(), BayesianModelAveraging(curved=[0], max_size=1)])
def test_it_meets_the_conventions_of_scikit_learn(estimator, check):
    check(estimator)


def test_it_selects_features_in_a_pipeline(rng):
    x = pd.DataFrame(rng.normal(size=(200, 6)), columns=list("abcdef"))
    y = 2 * x.b - x.e + rng.normal(size=200)
    pipeline = make_pipeline(BayesianModelAveraging(), LinearRegression()).fit(x, y)
    assert pipeline[0].get_feature_names_out().tolist() == ["b", "e"]
    assert pipeline[0].selection_.median_model == ("b", "e")
    assert_allclose(pipeline[1].coef_, np.linalg.lstsq(np.c_[x.b, x.e, np.ones(200)], y)[0][:2])


def test_it_predicts_as_select_does(rng):
    x = rng.normal(size=(50, 4))
    y = 10 + x[:, 0] + rng.normal(size=50)
    ours, theirs = BayesianModelAveraging().fit(x, y), lindley.arrays.select(y, x)
    assert_allclose(ours.predict(x), theirs.predict(x))
    assert_allclose(ours.predict_interval(x, 0.8), theirs.predict_interval(x, 0.8))


@pytest.mark.parametrize("n_jobs", [-1, -2, -50, 2])
def test_n_jobs_counts_cores_as_scikit_learn_does(rng, n_jobs):
    x = rng.normal(size=(40, 3))
    y = x[:, 0] + rng.normal(size=40)
    found, right = (BayesianModelAveraging(n_jobs=n).fit(x, y) for n in (n_jobs, 1))
    assert (found.coef_ == right.coef_).all()


@pytest.mark.parametrize("curved", [True, ["a", "b"], [0, 1]])
def test_curved_features_are_selected_and_predicted_as_by_a_formula(rng, curved):
    x = pd.DataFrame(
        {"a": rng.normal(size=150), "b": rng.normal(size=150), "c": np.arange(150) % 2}
    )
    y = x.a**2 + rng.normal(size=150)
    fitted = BayesianModelAveraging(curved=curved).fit(x, y)
    assert fitted.get_feature_names_out().tolist() == ["a"]
    assert_allclose(
        fitted.predict(x), lindley.select("y ~ s(a) + s(b) + c", x.assign(y=y)).predict(x)
    )
    assert fitted.score(x, y) > 0.5


def test_max_steps_bounds_the_sampler(rng):
    x = rng.normal(size=(60, 40))
    estimator = BayesianModelAveraging(tolerance=1e-5, max_steps=2000, random_state=0)
    assert "after 2,000 steps" in estimator.fit(x, rng.normal(size=60)).selection_.cautions[0]
