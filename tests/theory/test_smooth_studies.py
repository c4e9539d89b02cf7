import math
import pickle

import numpy as np
import pytest
from scipy import stats

import lindley
from lindley import theory
from lindley.theory import GaussianSeries, Truth

PRIORS = {
    "series": GaussianSeries(),
    "sieve": GaussianSeries(truncation=stats.geom(0.25)),
    "compare's series": lindley.SeriesPrior(),
    "compare's sieve": lindley.SievePrior(),
}
TRUTHS = {"null": None, "cosine": Truth(lambda x: 2 * np.cos(2 * np.pi * x), sigma=2)}


@pytest.fixture(scope="module", params=PRIORS)
def study(request):
    return theory.smooth_consistency(
        PRIORS[request.param], TRUTHS, n=[40, 500, 2000], replicates=12, rng=3, threads=1
    )


def test_theorems_1_and_3_evidence_for_f_grows_at_the_rate_that_h_sets(study):
    assert study.distance_to_null == pytest.approx([0, 2], rel=0.02)
    assert study.decay_limit == pytest.approx([0, math.log(1.5) / 2], rel=0.02)
    assert abs(study.decay[1] - math.log(1.5) / 2) < 4 * study.decay_error[1] < 0.04
    assert study.worst_alternative[-1] == 0


def test_theorems_2_and_4_evidence_for_the_null_grows(study):
    first, _, last = study.mean_log_bf[0]
    assert last < first - 2 * math.hypot(*study.mean_log_bf_error[0, [0, 2]])
    assert study.worst_null[-1] == 0
    assert not study.cautions


def test_the_posterior_contracts_within_the_rate(study):
    assert np.all(np.diff(study.contraction) < 0)
    assert np.all(study.contraction[:, -1] < study.rate[-1])


def test_a_proper_bayes_factor_is_a_likelihood_ratio_under_its_own_null():
    # With the linear part all but known, the null's marginal is the truth, so E BF10 = 1.
    known = theory.ParametricPrior(1e-6, 1e6, 1e6)
    study = theory.smooth_consistency(
        GaussianSeries(0.15, n_basis=3), [Truth(slopes=0)] * 4, n=[8, 16], replicates=100,
        parametric=known, rng=1, threads=1,
    )  # fmt: skip
    ratios = np.exp(study.log_bf10).ravel()
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.1
    assert study.worst_alternative is None
    np.testing.assert_array_equal(study.worst_null, (study.log_bf10 > 0).mean(axis=2).max(axis=0))


def test_an_f_that_the_design_makes_linear_belongs_to_the_null():
    x = np.linspace(0, 1, 30)
    study = theory.smooth_consistency(None, np.square, (x**2, x), n=[20, 30], replicates=2, rng=1)
    assert study.distance_to_null.tolist() == [0]


def test_a_prior_that_cannot_see_the_truth_gets_a_caution():
    blind = GaussianSeries(n_basis=1)
    study = theory.smooth_consistency(blind, TRUTHS, n=[50, 900], replicates=6, rng=1)
    assert "mostly wrong for cosine" in study.cautions[0]


def test_results_depend_on_the_seed_alone():
    one, three, other = (
        theory.smooth_consistency(n=[20, 30], replicates=3, rng=seed, threads=threads)
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    np.testing.assert_allclose(one.contraction, three.contraction, rtol=1e-9)
    assert not np.any(one.log_bf10 == other.log_bf10)


@pytest.mark.parametrize(
    ("make", "rows", "plots"),
    [
        (lambda: theory.kolmogorov_check([0, 1, 5], 9, replicates=99, rng=1), 8, [{}]),
        (theory.g_prior_consistency, 27, [{}]),
        (theory.jeffreys_lindley, 13, [{}]),
        (
            lambda: theory.smooth_consistency(None, TRUTHS, n=[9, 20], replicates=2, rng=1),
            4,
            [{"show": name} for name in ("evidence", "worst", "decay", "contraction")],
        ),
        (
            lambda: theory.conditions(None, TRUTHS, n=[10, 99], simulated_n=[10, 20], replicates=2),
            24,
            [{}],
        ),
    ],
)
def test_results_print_pickle_tabulate_and_plot(make, rows, plots):
    result = make()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert max(map(len, repr(result).splitlines())) <= 100
    assert "<table>" in result._repr_html_()
    assert len(result.to_frame()) == rows
    assert all(result.plot(**options).lines for options in plots)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prior": "intrinsic"}, TypeError, "prior"),
        ({"truths": [3]}, TypeError, "f must be"),
        ({"truths": lambda x: x[:3]}, ValueError, "f gave shape"),
        ({"truths": Truth(slopes=[1, 2])}, ValueError, "slopes has 2"),
        ({"design": (None, [0, 7])}, ValueError, r"design's x\[1\]"),
        ({"design": lambda n, rng: (None, [0.5])}, ValueError, "design gave 1 rows"),
        ({"n": [10, 10**9]}, ValueError, r"n\[1\]"),
        ({"replicates": 10**9}, ValueError, "replicates"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        theory.smooth_consistency(**options)
