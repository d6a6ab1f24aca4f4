import importlib
import inspect
import json
import logging
import pickle
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import tossup.bayesian_testing as ours
from tossup.bayesian_testing import metrics
from tossup.bayesian_testing.metrics import evaluation, posteriors

DATA = {
    "Binary": lambda rng, n: rng.binomial(1, 0.1, n),
    "Normal": lambda rng, n: rng.normal(5, 2, n),
    "DeltaLognormal": lambda rng, n: rng.binomial(1, 0.2, n) * rng.lognormal(2, 1, n),
    "DeltaNormal": lambda rng, n: rng.binomial(1, 0.2, n) * rng.normal(9, 4, n),
    "Discrete": lambda rng, n: rng.integers(1, 4, n),
    "Poisson": lambda rng, n: rng.poisson(3, n),
    "Exponential": lambda rng, n: rng.exponential(3, n),
}
NIG = {"m_prior": 4, "a_prior_ig": 3, "b_prior_ig": 9, "w_prior": 20}
PRIORS = {
    "Normal": NIG,
    "DeltaLognormal": NIG | {"a_prior_beta": 3, "b_prior_beta": 9},
    "DeltaNormal": NIG | {"a_prior_beta": 3, "b_prior_beta": 9},
    "Discrete": {"prior": [20, 1, 5]},
}


@pytest.fixture(scope="module")
def theirs():
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    package = pytest.importorskip("bayesian_testing.experiments")
    root.handlers, root.level = handlers, level  # which its import replaces
    return package


def new(model, package=ours, **variants):
    test = getattr(package, f"{model}DataTest")(*[[1, 2, 3]] * (model == "Discrete"))
    for name, values in variants.items():
        test.add_variant_data(name, values)
    return test


def column(rows, key):
    return np.array([row[key] for row in rows])


@pytest.mark.parametrize("with_priors", [False, True])
@pytest.mark.parametrize("min_is_best", [False, True])
@pytest.mark.parametrize("model", DATA)
def test_agrees_with_the_package_within_its_monte_carlo_error(theirs, model, min_is_best, with_priors):
    tests, rng = [new(model), new(model, theirs)], np.random.default_rng(0)
    priors = PRIORS.get(model, {"a_prior": 7, "b_prior": 30}) if with_priors else {}
    if model == "Exponential" and not with_priors:  # their default, which depends on the unit
        priors = {"b_prior": 0.1}
    for name, size, replace in [
        ("A", 50, True),
        ("B", 700, True),
        ("A", 900, True),
        ("C", 800, True),
        ("B", 300, False),
    ]:
        values = DATA[model](rng, size).tolist()
        for test in tests:
            test.add_variant_data(name, values, replace=replace, **priors)
    got, want = (test.evaluate(200_000, 1, min_is_best, 0.9) for test in tests)
    width = np.ptp(column(want, "credible_interval"), axis=1).max()
    assert [list(row) for row in got] == [list(row) for row in want]
    assert_allclose(column(got, "prob_being_best"), column(want, "prob_being_best"), rtol=0, atol=0.006)
    assert_allclose(column(got, "expected_loss"), column(want, "expected_loss"), rtol=0, atol=0.005 * width)
    assert_allclose(column(got, "credible_interval"), column(want, "credible_interval"), rtol=0, atol=0.01 * width)
    means = column(want, "posterior_mean")
    if model == "DeltaLognormal":  # its own figure is a plug-in, so take the mean of its draws
        from bayesian_testing.metrics.posteriors import lognormal_posteriors

        means = [
            lognormal_posteriors(v["positives"], v["sum_logs"], v["sum_logs_2"], 200_000, *map(v.get, NIG), 1).mean()
            * (v["a_prior_beta"] + v["positives"])
            / (v["a_prior_beta"] + v["b_prior_beta"] + v["totals"])
            for v in tests[1].data.values()
        ]
    assert_allclose(column(got, "posterior_mean"), means, rtol=0.004)
    for key in list(want[0])[:-4]:
        assert [row[key] for row in got] == [pytest.approx(row[key], abs=1e-9) for row in want]
    for name, member in inspect.getmembers(type(tests[1])):
        if isinstance(member, property) and (with_priors or name != "w_priors"):
            assert np.ravel(getattr(tests[0], name)).tolist() == pytest.approx(
                np.ravel(getattr(tests[1], name)).tolist()
            )
    assert list(tests[0].data["A"]) == list(tests[1].data["A"])


@pytest.mark.usefixtures("theirs")
def test_has_the_packages_modules_names_and_arguments():
    package = importlib.import_module("bayesian_testing")
    for found in pkgutil.walk_packages(package.__path__, "bayesian_testing."):
        old, ported = (importlib.import_module(prefix + found.name) for prefix in ("", "tossup."))
        for name, member in vars(old).items():
            if getattr(member, "__module__", None) != old.__name__:
                continue
            if inspect.isfunction(member):
                assert list(inspect.signature(getattr(ported, name)).parameters) == list(
                    inspect.signature(member).parameters
                )
            elif name != "BaseDataTest":
                for method in ("add_variant_data", "add_variant_data_agg", "evaluate", "expected_loss"):
                    want = inspect.signature(getattr(member, method)).parameters
                    assert list(inspect.signature(getattr(getattr(ported, name), method)).parameters) == list(want)


@pytest.mark.parametrize(
    ("model", "function", "lists"),
    [
        ("Binary", metrics.eval_bernoulli_agg, "totals positives a_priors b_priors"),
        ("Normal", metrics.eval_normal_agg, "totals sum_values sum_values_2"),
        ("DeltaLognormal", metrics.eval_delta_lognormal_agg, "totals positives sum_logs sum_logs_2"),
        ("DeltaNormal", metrics.eval_delta_normal_agg, "totals non_zeros sum_values sum_values_2"),
        ("Discrete", metrics.eval_numerical_dirichlet_agg, "states concentrations prior_alphas"),
        ("Poisson", metrics.eval_poisson_agg, "totals sum_values"),
        ("Exponential", metrics.eval_exponential_agg, "totals sum_values"),
    ],
)
def test_functions_give_what_the_classes_do(model, function, lists):
    rng = np.random.default_rng(0)
    test = pickle.loads(pickle.dumps(new(model, A=DATA[model](rng, 300), B=DATA[model](rng, 200))))
    assert function(*(getattr(test, name) for name in lists.split()), seed=1) == tuple(
        list(d.values()) for d in test.eval_simulation(seed=1)
    )
    assert function(*[[]] * len(lists.split())) == ([], [], [])
    assert new(model).evaluate() == []
    json.dumps(test.evaluate(), allow_nan=False)  # M12
    assert (test.std_errors()["A"]["prob_being_best"] > 0) == (model.startswith("D"))  # M13


@pytest.mark.parametrize("model", ["DeltaLognormal", "DeltaNormal"])
def test_a_product_with_one_price_is_a_test_of_conversion(model):
    a, b = ([10.0] * buyers + [0] * (1000 - buyers) for buyers in (5, 10))
    want = new("Binary", A=np.sign(a), B=np.sign(b)).evaluate()
    got = new(model, A=dict(enumerate(a)).values(), B=b).evaluate(200_000, 1)
    assert_allclose(column(got, "prob_being_best"), column(want, "prob_being_best"), rtol=0, atol=0.003)
    assert_allclose(column(got, "credible_interval"), 10 * column(want, "credible_interval"), rtol=0.02)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1, 15, 16, 17, 70_001])
@pytest.mark.parametrize("form", ["ints", "floats", "mixed", "strided", "unaligned"])
def test_raw_values_are_summed_in_any_form(form, size):
    counts = np.random.default_rng(size).poisson(1, size)
    kinds = [int, int, float, lambda x: bool(x) if x in (0, 1) else np.float64(x)]
    shaped = {
        "ints": np.ndarray.tolist,
        "floats": lambda values: values.astype(float).tolist(),
        "mixed": lambda values: [kinds[i % 4](x) for i, x in enumerate(values)],
        "strided": lambda values: values.astype(float).repeat(2)[::2],
        "unaligned": lambda values: np.frombuffer(b"\0" + values.astype(float).tobytes(), offset=1),
    }[form]
    assert new("Poisson", A=shaped(counts)).sum_values == [counts.sum()]
    assert new("Binary", A=shaped(counts % 2)).positives == [(counts % 2).sum()]
    assert new("DeltaNormal", A=shaped(counts)).non_zeros == [np.count_nonzero(counts)]
    for model, stray in [("Poisson", -1), ("Binary", 2)]:
        with pytest.raises(ValueError, match=f"at position {size};"):
            new(model, A=shaped(np.append(counts % 2, stray)))


def test_draws_and_their_summaries():
    draws = posteriors.beta_posteriors_all([500, 200], [197, 93], 50_000, [1, 1], [1, 1], seed=1)
    assert evaluation.estimate_probabilities(draws)[1] == pytest.approx(0.95746, abs=0.003)
    assert evaluation.estimate_expected_loss(draws)[0] == pytest.approx(0.07163, abs=0.001)
    assert_allclose(
        evaluation.estimate_credible_intervals(draws, 0.9),
        np.quantile(draws, [0.05, 0.95], axis=1).T,
        rtol=0,
        atol=1e-7,
    )
    assert (
        stats.kstest(posteriors.normal_posteriors(4, 10, 30, seed=1)[0], stats.t(4, 2.5, 5**0.5 / 4).cdf).pvalue > 1e-3
    )
    assert posteriors.exp_gamma_posteriors_all([9], [20], 50_000, [1], [0.1], 1).mean() == pytest.approx(
        10 / 20.1, rel=0.01
    )
    assert posteriors.dirichlet_posteriors([1, 2], [1, 1], 7).shape == (7, 2)


class TestMistakesAreNotRepeated:
    def test_m1_the_delta_mean_uses_the_whole_prior(self):
        test = ours.DeltaNormalDataTest()
        test.add_variant_data_agg("A", 100, 50, 500, 5200, 100, 100)
        assert test.evaluate()[0]["posterior_mean"] == 5

    @pytest.mark.parametrize("buyers", [1, 2, 5, 50])
    def test_m2_the_lognormal_loss_and_mean_converge(self, buyers):
        rng = np.random.default_rng(0)
        test = new(
            "DeltaLognormal",
            **{name: np.append(rng.lognormal(3, 1, n), np.zeros(500)) for name, n in [("A", buyers), ("B", 50)]},
        )
        losses = [max(test.expected_loss(seed=seed).values()) for seed in range(8)]
        assert np.ptp(losses) < 0.1 * np.mean(losses)
        rows = test.evaluate(400_000, 1)
        assert np.ptp(column(rows, "expected_loss") + column(rows, "posterior_mean")) < 0.02 * rows[1]["posterior_mean"]

    @pytest.mark.parametrize(
        ("model", "scale", "shift"),
        [
            ("Normal", 1e-4, 0),
            ("Normal", 1, 1000),
            ("Normal", 1, 1e9),
            ("DeltaNormal", 1e-4, 0),
            ("DeltaLognormal", 1e-4, 0),
        ],
    )
    def test_m3_m6_neither_unit_nor_origin_matters(self, model, scale, shift):
        a, b = DATA[model](np.random.default_rng(0), (2, 1000))
        moved = new(model, A=a * scale + shift, B=b[:500] * scale + shift)
        moved.add_variant_data("B", b[500:] * scale + shift, replace=False)
        assert moved.probabs_of_being_best(seed=1) == pytest.approx(
            new(model, A=a, B=b).probabs_of_being_best(seed=1), abs=1e-4
        )

    def test_m3_a_prior_that_is_passed_is_honoured(self):
        test = ours.NormalDataTest()
        test.add_variant_data("A", [1, 2, 6], -5, 2, 3, 1)
        assert test.credible_intervals()["A"] == pytest.approx(
            stats.t(7, 1, ((3 + 7 + 24) / 3.5 / 4) ** 0.5).interval(0.95)
        )

    @pytest.mark.parametrize(("other", "min_is_best"), [((9, 70), False), ((9, 70), True), ((0, 0), True)])
    def test_m4_the_exponential_model_describes_the_mean(self, other, min_is_best):
        test = ours.ExponentialDataTest()
        test.add_variant_data_agg("A", 3, 30, b_prior=0.1)
        test.add_variant_data_agg("B", *other, b_prior=0.1)
        row = test.evaluate(min_is_best=min_is_best)[0]
        a, b = stats.invgamma(3.1, scale=30.1), stats.invgamma(other[0] + 0.1, scale=other[1] + 0.1)
        want = integrate.quad(lambda x: a.sf(x) * b.cdf(x) if min_is_best else a.cdf(x) * b.sf(x), 0, np.inf)[0]
        assert (row["posterior_mean"], row["expected_loss"]) == (14.33333, pytest.approx(want, abs=1e-6))

    @pytest.mark.parametrize("model", DATA)
    def test_m5_nan_is_refused(self, model):
        with pytest.raises(ValueError, match="variant 'B' has nan at position 1"):
            new(model, B=[1, np.nan])

    def test_m6_sums_that_have_lost_the_variance_say_so(self):
        values = 1e9 + np.random.default_rng(0).normal(size=100)
        with pytest.warns(RuntimeWarning, match="no digits left"):
            ours.NormalDataTest().add_variant_data_agg("A", 100, values.sum(), values @ values)

    def test_m7_small_integer_types(self):
        assert new("Binary", A=(np.arange(1000) < 403).astype(np.uint8)).positives == [403]
        assert new("Normal", A=np.array([50_000, 50_002], np.int32)).sum_values_2 == [50_000**2 + 50_002**2]

    @pytest.mark.parametrize("model", DATA)
    def test_m8_valid_states_are_accepted(self, model):
        test = new(model, A=DATA[model](np.random.default_rng(0), 200), constant=[1] * 30, single=[1])
        test.add_variant_data_agg("empty", *([[0, 0, 0]] if model == "Discrete" else [0] * len(test._model.statistics)))
        rows = test.evaluate()
        assert column(rows, "prob_being_best").sum() == pytest.approx(1, abs=1e-6)
        assert np.isfinite(column(rows, "credible_interval")).all()
        assert model == "Exponential" or np.isfinite(column(rows, "expected_loss")).all()

    def test_m9_the_discrete_prior_is_checked(self):
        with pytest.raises(ValueError, match="each of the 3 states"):
            new("Discrete").add_variant_data("A", [1, 2], prior=[1])
        test = new("Discrete")
        test.add_variant_data("A", [1, 2], prior=np.array([1, 2, 3]))
        assert test.prior_alphas == [[1, 2, 3]]

    def test_m10_small_values_survive_rounding(self):
        test = ours.PoissonDataTest()
        test.add_variant_data_agg("A", 10**9, 20)
        test.add_variant_data_agg("B", 10**9, 40)
        rows = test.evaluate()
        assert column(rows, "posterior_mean").tolist() == [2.01e-8, 4.01e-8]
        assert column(rows, "expected_loss").all()

    def test_m11_import_leaves_logging_alone(self):
        script = "import logging, tossup.bayesian_testing.metrics; r = logging.getLogger(); print(r.handlers, r.level)"
        assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[] 30"


@pytest.mark.parametrize(
    "call",
    [
        lambda: new("Binary").add_variant_data(1, [1]),
        lambda: new("Binary", A=[]),
        lambda: new("Binary", A=[0, 2]),
        lambda: new("Binary").add_variant_data_agg("A", 2, 3),
        lambda: new("Binary").add_variant_data_agg("A", 2, 1, a_prior=0),
        lambda: new("Binary", A=[1]).evaluate(interval_alpha=1.5),
        lambda: new("Binary").delete_variant(1),
        lambda: new("Normal").add_variant_data_agg("A", 2, 10, 1),
        lambda: new("Normal").add_variant_data("A", [1, 2], w_prior=-1),
        lambda: new("DeltaLognormal", A=[1, -1]),
        lambda: new("Poisson", A=[-1]),
        lambda: new("Discrete", A=[4]),
        lambda: ours.DiscreteDataTest(["a"]),
        lambda: metrics.eval_bernoulli_agg([1, 2], [1]),
    ],
)
def test_bad_input_raises_value_error(call):
    with pytest.raises(ValueError, match=r"must|cannot|needs"):
        call()


def test_deleting_and_the_ends_of_interval_alpha():
    test = new("Binary", A=[0, 1], B=[1])
    test.delete_variant("B")
    with pytest.warns(UserWarning, match="no variant 'B'"):
        test.delete_variant("B")
    assert [test.credible_intervals(interval_alpha=alpha) for alpha in (0, 1)] == [{"A": [0.5, 0.5]}, {"A": [0, 1]}]


@pytest.mark.parametrize("model", ["DeltaNormal", "DeltaLognormal"])
@pytest.mark.parametrize("seed", range(8))
def test_integrated_revenues_agree_with_sampled_ones(model, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    test, sigma = getattr(ours.experiments, f"{model}DataTest")(), rng.uniform(0.1, 1.2)
    for name in range(rng.integers(1, 6)):
        visitors = rng.integers(5000, 20_000)
        test.add_variant_data(str(name), (rng.random(visitors) < 0.1) * rng.lognormal(3, sigma, visitors))
    options = {"min_is_best": bool(seed % 2), "sim_count": 400_000, "seed": seed}
    exact = test.evaluate(**options)
    assert not any(error["prob_being_best"] for error in test.std_errors().values())
    monkeypatch.setattr("tossup.bayesian_testing._revenues.integrated", lambda *args, **options: None)
    for found, sampled, errors in zip(
        exact, test.evaluate(**options), test.std_errors(**options).values(), strict=True
    ):
        for key in ("prob_being_best", "expected_loss"):
            assert found[key] == pytest.approx(sampled[key], abs=4 * errors[key] + 1e-5)
        width = np.ptp(found["credible_interval"])
        assert found["credible_interval"] == pytest.approx(sampled["credible_interval"], abs=width / 200)


def test_an_integrated_revenue_has_the_interval_of_its_product():
    test = ours.experiments.DeltaNormalDataTest()
    test.add_variant_data_agg("A", totals=10_000, non_zeros=800, sum_values=24_000, sum_values_2=1_000_000)
    chance, order = stats.beta(800.5, 9200.5), stats.t(800, 30, np.sqrt(280_000) / 800)
    for end, level in zip(test.credible_intervals()["A"], (0.025, 0.975), strict=True):
        below = integrate.quad(lambda m, end=end: order.pdf(m) * chance.cdf(end / m), 20, 40, points=[30])[0]
        assert below == pytest.approx(level, abs=1e-7)
