import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from scipy import optimize, stats

import lindley
from lindley.priors import NAMED


@pytest.mark.parametrize("prior", NAMED)
@pytest.mark.parametrize(("f2", "n"), [(0, 60), (0.15, 60), (4, 7)])
def test_power_matches_simulated_regressions(prior, f2, n, rng):
    basis = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, 3))]))[0]
    y = rng.normal(size=(20_000, n)) + math.sqrt(n * f2) * basis[:, 3] + 5 * basis[:, 1]
    full, null = (np.sum(y**2, axis=1) - np.sum((y @ basis[:, :k]) ** 2, axis=1) for k in (4, 2))
    evidence = lindley.log_bf(full / null, n, 4, 2, prior=prior) / math.log(3)
    found = lindley.power(f2, n, 4, 2, threshold=3, prior=prior)
    seen = [np.mean(evidence > 1), np.mean(evidence < -1), np.mean(np.abs(evidence) <= 1)]
    for chance, share in zip([found.for_alternative, found.for_null, found.undecided], seen):
        assert abs(chance - share) <= 4 * math.sqrt(chance * (1 - chance) / 20_000) + 1e-12


@pytest.mark.parametrize(
    ("f2", "n", "k"),
    [(0.02, 500, 2), (1e-8, 10**9, 3), (1e-6, 10**8, 9), (300, 20, 18), (1e5, 5, 3)],
)
def test_power_under_bic_is_a_noncentral_f_tail(f2, n, k):
    critical = math.expm1((2 * math.log(10) + (k - 1) * math.log(n)) / n) * (n - k) / (k - 1)
    wanted = stats.ncf.sf(critical, k - 1, n - k, n * f2)
    assert lindley.power(f2, n, k, prior="bic").for_alternative == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize("f2", [30, 900, 1100, 1e6])
def test_a_huge_noncentrality_matches_the_closed_form_for_two_spare_rows(f2):
    # With n - k = 2, P(observed f2 < c) = x^(q/2) exp(-δ (1 - x) / 2), where x = c / (1 + c).
    threshold = f2**2 / 7
    x = 1 - mp.exp(-(mp.log(threshold) + mp.log(4) / 2) / 2)
    wanted = 1 - mp.sqrt(x) * mp.exp(-2 * f2 * (1 - x))
    found = lindley.power(f2, 4, 2, threshold=threshold, prior="bic").for_alternative
    assert found == pytest.approx(float(wanted), rel=1e-11)


def test_small_chances_keep_their_digits():
    ratio = optimize.brentq(
        lambda b: lindley.log_bf(b, 200, 3) - math.log(1e40), 0.01, 1, xtol=1e-16
    )
    found = lindley.power(0, 200, 3, threshold=1e40).for_alternative
    assert found == pytest.approx(ratio ** (197 / 2), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("f2", "k", "options"),
    [
        (0.15, 3, {}),
        (0, 2, {"threshold": 3}),
        (0, 6, {"prior": "jzs", "probability": 0.5}),
        (50, 2, {}),
        (0.1, 2, {"prior": "bic", "threshold": 3, "probability": 0.35}),
        (0.1, 5, {"prior": "bic", "probability": 0.1}),
    ],
)
def test_sample_size_is_one_past_the_last_n_that_falls_short(f2, k, options):
    found, sizes = lindley.sample_size(f2, k, **options), np.arange(k, 500)
    wanted = options.get("probability", 0.8)
    shared = {name: value for name, value in options.items() if name != "probability"}
    chances = lindley.power(f2, sizes, k, **shared)
    right = chances.for_alternative if f2 else chances.for_null
    assert found == sizes[right < wanted].max() + 1 < 499


def test_a_dip_between_the_sizes_searched_is_found():
    sizes = np.arange(6, 200)
    right = lindley.power(0.03, sizes, 5, prior="bic").for_alternative
    wanted = right.min() * (1 + 1e-9)
    found = lindley.sample_size(0.03, 5, prior="bic", probability=wanted)
    assert 20 < found == sizes[right.argmin()] + 1 < 199


def test_a_tiny_effect_needs_a_vast_study():
    n = lindley.sample_size(1e-8, 2)
    before, after = lindley.power(1e-8, [n - 1, n], 2).for_alternative
    assert before < 0.8 <= after


@pytest.mark.parametrize("prior", ["hyper-g", lindley.GPrior(50)])
def test_a_prior_that_never_favours_the_null_enough_raises(prior):
    with pytest.raises(ValueError, match="no n up to"):
        lindley.sample_size(0, 2, prior=prior)


def test_results_broadcast_print_pickle_and_plot():
    found = lindley.power([[0], [0.1]], [3, 30, 300], 3)
    assert found.undecided[:, 0].tolist() == [1, 1]
    np.testing.assert_allclose(found.for_alternative + found.for_null + found.undecided, 1)
    assert found.to_frame().shape == (6, 7)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    with pytest.raises(ValueError, match="one value of f2"):
        found.plot()
    one = lindley.power(0.1, 300, 3)
    assert type(one.for_null) is float
    assert one.for_null == found.for_null[1, 2]
    assert len(one.plot().lines) == 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("f2", -1),
        ("f2", np.nan),
        ("n", 2),
        ("n", 9.5),
        ("k", 1),
        ("k_null", -1),
        ("threshold", 0.1),
    ],
)
def test_bad_input_is_named(name, value):
    question = {"f2": 0.1, "n": 30, "k": 3, name: value}
    with pytest.raises(ValueError, match=f"^{name} is"):
        lindley.power(**question)
    question["probability"] = 1 if name == "n" else 0.8
    del question["n"]
    with pytest.raises(ValueError, match=f"^{'probability' if name == 'n' else name} is"):
        lindley.sample_size(**question)
