import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lindley import reference, sequential
from lindley._kernels import updating
from lindley.parallel import spans


@pytest.fixture
def data(rng):
    a, b, noise = rng.normal(size=(3, 60))
    arm = 1.0 * (np.arange(60) % 6 == 5)
    table = pd.DataFrame({"a": a, "b": b, "arm": arm, "one": 1.0, "w": rng.uniform(0.5, 2, 60)})
    table["late"] = np.where(np.arange(60) < 15, 0.1 * a + 3, b)
    table["y"] = 3 * arm + noise * (1 + 5 * arm)
    table["calm"], table["huge"] = 3 * arm + noise, 300 * arm + table.y
    table["bought"] = 1.0 * np.isin(np.arange(60), [5, 11, 30, 41])
    table["skewed"] = np.exp(1.5 * a)
    table.loc[[2, 20], "skewed"] = 40.0, 300.0
    table["steep"], table["fanned"] = 3 * table.skewed + noise, table.skewed * (3 + noise)
    return table


def arms(rng, rows):
    return 1.0 * (rng.random(rows) < 0.1)


@pytest.mark.parametrize("noise", ["auto", "unequal"])
@pytest.mark.parametrize(
    ("y", "tested", "kept", "weights"),
    [
        ("y", ["arm"], ["one"], None),
        ("y", ["arm"], [], "w"),
        ("y", ["a", "arm", "b"], ["one"], "w"),
        ("y", ["arm"], ["one", "a", "late"], None),
        ("y", ["late", "arm"], ["one", "a"], None),
        ("calm", ["arm"], ["one"], None),
        ("huge", ["arm", "a"], ["one"], None),
        ("bought", ["arm"], ["one"], None),
        ("steep", ["skewed"], ["one"], None),
        ("fanned", ["skewed", "arm"], ["one", "b"], "w"),
    ],
)
def test_the_path_equals_the_reference(data, y, tested, kept, weights, noise):
    full, null = (" + ".join([f"{y} ~ 0", *terms]) for terms in (kept + tested, kept))
    path = sequential(full, null, data, weights=weights, noise=noise)
    columns = [[list(data[name]) for name in names] for names in (tested, kept)]
    given = weights and list(data[weights])
    expected = reference.self_normalised(list(data[y]), *columns, weights=given, noise=noise)
    assert path.noise == "unequal"
    assert_allclose(path.log_bf10, expected, atol=1e-8)
    papers = sequential(full, null, data, weights=weights, noise="iid")
    assert papers.noise == "iid"
    assert_array_equal(path.log_bf10_iid, papers.log_bf10)


@pytest.mark.parametrize(
    ("y", "x"), [("y", "arm"), ("calm", "arm"), ("bought", "arm"), ("fanned", "skewed")]
)
def test_a_value_depends_on_the_rows_so_far_alone(data, y, x):
    whole = sequential(f"{y} ~ a + {x}", data, test=x, weights="w").log_bf10
    for n in range(6, 60, 3):
        part = sequential(f"{y} ~ a + {x}", data[:n], test=x, weights="w").log_bf10
        assert_allclose(part, whole[:n], atol=1e-9)


@pytest.mark.parametrize(("y", "x"), [("y", "a"), ("bought", "a"), ("fanned", "skewed")])
def test_chunks_change_nothing(data, monkeypatch, y, x):
    whole = sequential(f"{y} ~ arm + {x}", f"{y} ~ 1", data)
    monkeypatch.setattr("lindley.jobs.sequential.spans", lambda n, _: spans(n, 7))
    cut = sequential(f"{y} ~ arm + {x}", f"{y} ~ 1", data)
    assert_array_equal(cut.log_bf10, whole.log_bf10)
    assert str(cut) == str(whole)


@pytest.mark.parametrize("skew", [0, 2])
def test_an_absorbed_factor_equals_its_dummies(rng, skew):
    firm, arm, w = rng.permutation(900) % 150, arms(rng, 900), rng.uniform(0.5, 2, 900)
    arm = arm + skew * rng.lognormal(0, skew, 900) if skew else arm
    table = {"y": firm + arm + rng.normal(size=900) * (1 + 3 * arm), "arm": arm, "w": w}
    dummies = {f"d{level}": 1.0 * (firm == level) for level in range(1, 150)}
    absorbed = sequential("y ~ C(firm) + arm", {**table, "firm": firm}, test="arm", weights="w")
    plain = sequential(" + ".join(["y ~ arm", *dummies]), table | dummies, test="arm", weights="w")
    assert absorbed.noise == "unequal"
    assert_allclose(absorbed.log_bf10, plain.log_bf10, atol=1e-8)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_change_nothing(data, unit):
    scaled = data.assign(y=data.y * unit, arm=data.arm / unit)
    paths = [sequential("y ~ arm + a", "y ~ 1", table).log_bf10 for table in (data, scaled)]
    assert_allclose(*paths, atol=1e-9)


@pytest.mark.parametrize("kind", ["conversions", "revenue", "spread"])
def test_a_true_null_seldom_passes_20(rng, kind):
    passes = []
    for _ in range(300):
        arm, z, u = arms(rng, 1000), rng.normal(size=1000), rng.random(1000)
        y = {"conversions": 1.0 * (u < 0.02), "revenue": (u < 0.1) * np.exp(z)}
        path = sequential("y ~ arm", "y ~ 1", {"arm": arm, "y": y.get(kind, z * (1 + arm))})
        passes.append([path.log_bf10.max() > np.log(20), path.log_bf10_iid.max() > np.log(20)])
    ours, papers = np.mean(passes, axis=0)
    assert ours < 0.03 < papers


def test_normal_noise_mostly_keeps_the_papers_path(rng):
    tables = ({"arm": arms(rng, 1000), "y": rng.normal(size=1000)} for _ in range(400))
    assert np.mean([sequential("y ~ arm", "y ~ 1", t).noise == "iid" for t in tables]) >= 0.92


def test_a_large_effect_is_not_taken_for_unequal_variance(rng):
    arm = arms(rng, 2000)
    path = sequential("y ~ arm", "y ~ 1", {"arm": arm, "y": 10 * arm + rng.normal(size=2000)})
    assert_array_equal(path.log_bf10[300:], path.log_bf10_iid[300:])


def test_overwhelming_evidence_keeps_growing_with_the_effect(data):
    tables = (data.assign(y=data.y + effect * data.arm) for effect in (1e2, 1e4, 1e6))
    last = [sequential("y ~ arm", "y ~ 1", t, noise="unequal").log_bf10[-1] for t in tables]
    assert np.diff(last).min() > 10


@pytest.mark.parametrize(("rows", "skew"), [(60, 1.2), (200, 1.0)])
def test_a_far_out_x_does_not_throw_evidence_away(rows, skew):
    last = []
    for rng in map(np.random.default_rng, range(300)):
        x = rng.lognormal(0, skew, rows)
        path = sequential("y ~ x", "y ~ 1", {"x": x, "y": x + rng.normal(size=rows)})
        last.append(path.log_bf10[-1])
    assert np.mean(np.array(last) > np.log(10)) >= 0.98


def test_one_long_race_does_not_hide_that_distance_takes_time(r_data):
    assert sequential("dist ~ time", "dist ~ 1", r_data("DAAG", "hills2000")).log_bf10[-1] > 10


def test_noise_that_grows_with_a_skewed_x_seldom_passes_20(rng):
    xs = rng.lognormal(size=(300, 500))
    paths = (sequential("y ~ x", "y ~ 1", {"x": x, "y": x * rng.normal(size=500)}) for x in xs)
    assert np.mean([path.log_bf10.max() > np.log(20) for path in paths]) < 0.03


def test_a_first_conversion_in_the_small_arm_gives_a_finite_path():
    table = {"a": [0, 0, 0, 0, 0, 0, 0, 1, 0, 1], "y": [0, 0, 0, 0, 0, 0, 0, 1, 0, 0]}
    assert np.isfinite(sequential("y ~ a", "y ~ 1", table).log_bf10).all()


def test_few_rows_do_not_turn_an_effect_into_evidence_for_the_null(r_data):
    sprays = r_data("datasets", "InsectSprays").sample(frac=1, random_state=0)
    path = sequential("count ~ spray", "count ~ 1", sprays)
    assert path.log_bf10[path.log_bf10_iid > 0].min() == 0
    assert 10 < path.log_bf10[-1] < path.log_bf10_iid[-1]


def test_an_exact_fit_is_infinite_evidence_only_for_a_continuous_outcome(data):
    assert sequential("y ~ a", "y ~ 1", data.assign(y=2 * data.a)).log_bf10[2] == np.inf
    path = sequential("bought ~ arm", "bought ~ 1", data[:16])
    assert path.log_bf10_iid[-1] == np.inf
    assert path.log_bf10.max() < np.log(3)
    assert "discrete" in str(path)


def test_the_papers_path_is_shown_only_where_it_was_not_used(data):
    path, papers = (sequential("y ~ arm", "y ~ 1", data, noise=kind) for kind in ("auto", "iid"))
    assert_array_equal(path.to_frame().log_bf10_iid, papers.log_bf10)
    assert "log_bf10_iid" in str(path)
    assert "unequal: the rows that decide the test have more than" in str(path)
    assert_array_equal(path.plot().lines[-1].get_ydata(), papers.log_bf10)
    assert list(papers.to_frame()) == ["n", "row", "log_bf10"]
    assert "iid" not in str(papers)
    assert len(papers.plot().get_legend().get_texts()) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise": "serial"}, "sequential does not take noise='serial'"),
        ({"cluster": "arm"}, "sequential does not take cluster="),
        ({"time": "a"}, "sequential does not take time="),
        ({"noise": "robust"}, "noise"),
    ],
)
def test_other_noise_is_refused(data, options, cause):
    with pytest.raises(ValueError, match=cause):
        sequential("y ~ arm", "y ~ 1", data, **options)


@pytest.mark.parametrize(("height", "q", "cause"), [(3, 1, "out"), (11, 2, "tested columns")])
def test_the_kernel_refuses_sums_that_do_not_fit(height, q, cause):
    arrays = [np.ones(shape) for shape in [(3, 3), 3, (4, 3), 3, 3, 4]]
    with pytest.raises(ValueError, match=cause):
        updating.update(*arrays, 1, np.ones((height, 4)), updating.RunningNoise(q))
