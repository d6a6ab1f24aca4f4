"""Compiling once, plain programs, and what follows a fit: prediction, leave-one-out, the summary and ArviZ."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts
from tossup.inference import tapes

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's, on import

METHODS = [{}, {"method": "mcmc"}, {"method": "importance"}, {"vectorized": False}]
X = np.linspace(-1, 1, 12)
Y = 0.5 * X + np.random.default_rng(0).normal(size=12)


def line(m, x, y):
    m.observe(y, ts.Normal(m.simulate("slope", ts.Normal(0, 1)) * x, 1), name="y")


def slope_given(x, y):
    return stats.norm(x @ y / (1 + x @ x), (1 + x @ x) ** -0.5)


def regression(m, x, y, groups):
    """It works on its data in Python, and they reach the tape as numbers, matrices and indices."""
    beta = m.simulate("beta", ts.Normal(y.mean(), 2 * y.std()), size=x.shape[1])
    offsets = m.simulate("offsets", ts.Normal(0, m.simulate("spread", ts.HalfNormal(1))), size=3)
    m.observe(np.log(y) if y.min() > 0 else y, ts.StudentT(5, beta @ x.T + offsets[:, groups], 1))


def some_data(seed, rows=60):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=(rows, 2)), "y": rng.normal(5 * (seed % 2), 1, rows), "groups": np.arange(rows) % 3}


@pytest.mark.parametrize("method", ["smc", "importance"])
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_a_refit_is_the_first_fit_of_those_data_on_any_thread(method, monkeypatch):
    compiled = ts.compile_model(regression, some_data(0))
    datasets = [*map(some_data, range(1, 7)), some_data(7, rows=70), some_data(8) | {"groups": np.arange(60) // 20}]
    with ThreadPoolExecutor(4) as pool:
        refits = list(pool.map(lambda data: ts.infer(compiled, 500, method, data=data, rng=1), datasets))
    for refit, data in zip(refits, datasets, strict=True):
        first = ts.infer(regression, 500, method, data=data, rng=1)
        assert_array_equal(refit.values["beta"], first.values["beta"])
        assert refit.log_evidence == first.log_evidence

    monkeypatch.delattr(tapes, "compile_tape")
    assert ts.infer(compiled, 500, method, data=some_data(9), rng=1).compiled


def test_a_compiled_model_keeps_its_own_data_and_wants_all_of_the_new():
    y = Y.copy()
    compiled = ts.compile_model(line, {"x": X, "y": y})
    y += 100
    for model in (compiled, pickle.loads(pickle.dumps(compiled))):
        assert ts.infer(model, method="importance", rng=1).mean("slope") == pytest.approx(
            slope_given(X, Y).mean(), abs=0.02
        )
    with pytest.raises(ValueError, match="are 'x', 'y', but these are 'y'"):
        ts.infer(compiled, data={"y": Y})
    assert_allclose(compiled.prior_predictive(size=20_000, rng=1).var(axis=0), 1 + X**2, rtol=0.05)


def test_a_plain_program_may_branch_and_loop():
    def model(m):
        flips = 1
        while m.simulate("tails", ts.Bernoulli(0.5)):
            flips += 1
        m.condition(flips < 6)
        m.observe(2, ts.Poisson(math.sqrt(flips) if m.simulate("damped", ts.Bernoulli(0.3)) else flips))
        return flips

    flips = np.arange(1, 6)
    weights = 0.5**flips * (0.3 * stats.poisson.pmf(2, np.sqrt(flips)) + 0.7 * stats.poisson.pmf(2, flips))
    fit = ts.infer(model, 20_000, vectorized=False, rng=1)
    assert list(fit.values) == ["damped", "value"]
    assert fit.mean() == pytest.approx(np.average(flips, weights=weights), abs=4 * fit.std_error())
    assert fit.log_evidence == pytest.approx(np.log(weights.sum()), abs=4 * fit.log_evidence_std_error)


def test_a_plain_forecast_that_is_out_of_range_is_an_error_and_not_a_condition():
    def model(m):
        m.observe(0.1, ts.Normal(x := m.simulate("x", ts.Normal(0, 1)), 1))
        m.simulate("next", ts.Poisson(x))

    with pytest.raises(ValueError, match="Keep its parameters in range"):
        ts.infer(model, 200, vectorized=False, rng=1)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_predictions_and_leave_one_out_match_the_conjugate_answers(options):
    fit, slope = ts.infer(line, 6400, data={"x": X, "y": Y}, rng=1, **options), slope_given(X, Y)
    new = np.array([0.0, 10.0])
    for x, draws in [(X, fit.predictive("y", rng=1)), (new, fit.predictive(data={"x": new, "y": new * np.nan}, rng=1))]:
        deviation = np.hypot(1, slope.std() * x)
        assert draws.shape == (6400, len(x))
        assert (np.abs(draws.mean(axis=0) - slope.mean() * x) < 0.07 * deviation).all()
        assert_allclose(draws.std(axis=0), deviation, rtol=0.05)
    assert_allclose(fit.prior_predictive(size=4000, rng=1).var(axis=0), 1 + X**2, rtol=0.1)

    without = [slope_given(np.delete(X, i), np.delete(Y, i)) for i in range(12)]
    exact = [
        stats.norm.logpdf(y, s.mean() * x, np.hypot(1, s.std() * x)) for s, x, y in zip(without, X, Y, strict=True)
    ]
    assert_allclose(fit.loo().pointwise, exact, atol=0.03)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_arviz_gets_every_group_and_agrees(options):
    import arviz

    fit = ts.infer(line, 6400, data={"x": X, "y": Y}, rng=1, **options)
    data = fit.to_arviz(rng=1)
    assert data.posterior["slope"].size == 6400
    assert (
        data.posterior_predictive["y"].shape == data.log_likelihood["y"].shape == (*data.posterior["slope"].shape, 12)
    )
    assert data.prior_predictive["y"].shape[-1] == 12
    assert_array_equal(data.observed_data["y"], Y)
    if fit.weighting.is_equal:
        ours, theirs, row = fit.loo(), arviz.loo(data, pointwise=True, reff=1.0), fit.summary()["slope"]
        assert_allclose(
            [ours.elpd, ours.std_error],
            np.array(theirs[:2] if isinstance(theirs, pd.Series) else [theirs.elpd, theirs.se], float),
            rtol=1e-5,
        )
        assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-3)
        assert row["r_hat"] == pytest.approx(float(arviz.rhat(data.posterior)["slope"]), rel=1e-6)
        for method in ("bulk", "tail"):
            assert row[f"ess_{method}"] == pytest.approx(
                float(arviz.ess(data.posterior, method=method)["slope"]), rel=0.1
            )


def test_leave_one_out_prefers_the_true_model_and_warns_of_a_datum_that_the_fit_rests_on():
    y = 3 * X + Y
    found = [ts.infer(line, data={"x": x, "y": y}, rng=1).loo() for x in (X, 1e-3 * X)]
    gain = found[0].difference(found[1])
    assert gain == pytest.approx(found[0].elpd - found[1].elpd)
    assert gain > 2 * gain.std_error
    assert "none had a Pareto k" in str(found[0])
    with pytest.warns(ts.UnreliableEstimateWarning, match="1 of 13 data"):
        ts.infer(line, data={"x": np.r_[X, 100], "y": np.r_[Y, 300]}, rng=1).loo()


def test_data_that_change_after_the_fit_are_noticed():
    y = Y.copy()
    fit = ts.infer(lambda m: line(m, X, y), 1000, rng=1)
    y += 1
    with pytest.raises(ValueError, match="have changed"):
        fit.loo()
    with pytest.raises(ValueError, match="pickled"):
        pickle.loads(pickle.dumps(fit)).predictive()


COUNTRIES = pd.DataFrame({"users": [400, 900, 250], "buyers": [12, 60, 30]}, index=["FR", "DE", "IT"])


def countries(m, frame):
    logits = m.simulate("logits", ts.Normal(m.simulate("mu", ts.Normal(-3, 1)), 1), size=3)
    m.simulate("unrelated", ts.Normal(0, 1), size=3)
    m.observe(frame["buyers"], ts.Binomial(frame["users"], logits=logits), name="buyers")
    return {"rates": 1 / (1 + np.exp(-logits)), "reversed": logits[:, ::-1]}


@pytest.mark.parametrize("method", ["smc", "importance"])
def test_labels_reach_the_summary_the_comparison_and_arviz(method):
    import arviz

    fit = ts.infer(countries, 50_000, method, data={"frame": COUNTRIES}, rng=1)
    assert dict(fit.labels) == dict.fromkeys(["logits", "rates"], (("FR", "DE", "IT"),))
    assert fit.summary()["rates[IT]"]["mean"] == fit.mean("rates")[2]
    assert "rates[DE]" in str(fit.summary()).split()
    assert pd.DataFrame(fit.summary().to_dict()).shape == (13, 9)
    assert ts.compare(fit["rates"], control="FR").champion == "IT"
    back = ts.Particles(arviz.extract(fit.to_arviz(data_groups=False, rng=1)))
    assert (len(back), back.labels["rates"]) == (50_000, fit.labels["rates"])
    assert_allclose(back.mean("rates"), fit.mean("rates"), rtol=0.02)


def test_a_frames_columns_label_its_coefficients_and_labels_can_be_given():
    x = pd.DataFrame({"price": X, "advert": X**2})

    def model(m):
        m.observe(Y, ts.Normal(m.simulate("beta", ts.Normal(0, 1), 2) @ x.T, 1))
        m.simulate("shifts", ts.Normal(0, 1), labels=["early", "late"])

    assert ts.infer(model, 500, rng=1).summary().name == (
        "beta[price]",
        "beta[advert]",
        "shifts[early]",
        "shifts[late]",
    )


def test_labels_in_another_order_are_refused():
    with pytest.raises(ValueError, match="put them in one order"):
        ts.infer(countries, data={"frame": {"buyers": COUNTRIES["buyers"], "users": COUNTRIES["users"].sort_index()}})


def test_new_data_must_have_the_fits_labels():
    def model(m, x, y):
        m.observe(y, ts.Normal(m.simulate("beta", ts.Normal(0, 5), 2) @ x.T, 0.1))

    fit = ts.infer(model, 500, data={"x": pd.DataFrame({"u": [1, 0], "v": [0, 1]}), "y": [1, 0]}, rng=1)
    new = pd.DataFrame({"u": [10], "v": [0]})
    assert fit.predictive(data={"x": new, "y": [np.nan]}, rng=1).mean() == pytest.approx(10, abs=0.3)
    with pytest.raises(ValueError, match="same labels, in the same order"):
        fit.predictive(data={"x": new[["v", "u"]], "y": [np.nan]})


def test_a_tables_columns_label_what_its_rows_share():
    frame = pd.DataFrame({"u": X, "v": Y})
    fit = ts.infer(lambda m: m.observe(frame, ts.Normal(m.simulate("mu", ts.Normal(0, 1), 2), 1)), 500, rng=1)
    assert fit.summary().name == ("mu[u]", "mu[v]")


@pytest.mark.parametrize("vectorized", [True, False])
def test_the_prior_predictive_meets_the_conditions(vectorized):
    def model(m):
        m.condition((a := m.simulate("a", ts.Normal(0, 1))) > 0)
        m.observe(1, ts.Normal(a, 0.1))

    fit = ts.infer(model, 2000, vectorized=vectorized, rng=1)
    assert fit.prior_predictive(size=4000, rng=1).mean() == pytest.approx(math.sqrt(2 / math.pi), abs=0.04)


def test_scores_of_different_data_cannot_be_compared():
    first, second = (ts.infer(line, 1000, data={"x": X, "y": y}, rng=1).loo() for y in (Y, 2 * Y))
    with pytest.raises(ValueError, match="different data"):
        first.difference(second)
