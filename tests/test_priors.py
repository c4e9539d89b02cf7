import math
import pickle

import pytest
from scipy.special import hyp2f1

import lindley
from lindley.priors import NAMED


@pytest.mark.parametrize(("g", "value"), [(None, 100), (7.0, 7), (math.sqrt, 10)])
def test_fixed_g_has_its_closed_form(g, value):
    right = 48 * math.log(1 + value) - 49 * math.log(1 + 0.8 * value)
    assert lindley.log_bf(0.8, 100, 4, 2, prior=lindley.GPrior(g)) == pytest.approx(right)
    assert lindley.log_bf(0.8, [100, 9], 4, 2, prior=lindley.GPrior(g))[0] == pytest.approx(right)


@pytest.mark.parametrize("a", [2.1, 3, 4, 30])
def test_hyper_g_has_its_hypergeometric_form(a):
    right = math.log((a - 2) / (3 + a - 2) * hyp2f1(39 / 2, 1, (3 + a) / 2, 0.3))
    assert lindley.log_bf(0.7, 40, 4, prior=lindley.HyperG(a)) == pytest.approx(right, abs=1e-11)


def test_bic_is_schwarzs_formula():
    assert lindley.log_bf(0.5, 64, 3, prior="bic") == pytest.approx(26 * math.log(2))


@pytest.mark.parametrize("name", NAMED)
def test_prior_keeps_its_name_and_law_through_a_pickle(name):
    prior = pickle.loads(pickle.dumps(NAMED[name]))
    assert str(prior) == name
    assert lindley.log_bf(0.5, 20, 3, prior=prior) == lindley.log_bf(0.5, 20, 3, prior=name)


def test_function_of_n_prints_by_its_name():
    assert str(lindley.GPrior(math.sqrt)) == "GPrior(g=sqrt)"


def test_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=".*".join(NAMED)):
        lindley.log_bf(0.5, 20, 3, prior="cauchy")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lindley.HyperG(2), "a is 2"),
        (lambda: lindley.ZellnerSiow(0), "scale is 0"),
        (lambda: lindley.GPrior(math.nan), "g is nan"),
        (lambda: lindley.log_bf(0.5, 9, 2, prior=lindley.GPrior(lambda n: -n)), "g at n = 9"),
    ],
)
def test_improper_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_class_in_place_of_an_object_is_a_type_error():
    with pytest.raises(TypeError, match=r"Intrinsic\(\)"):
        lindley.log_bf(0.5, 20, 3, prior=lindley.Robust)
