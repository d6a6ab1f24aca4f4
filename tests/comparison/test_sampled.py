import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import tossup as ts

pytestmark = pytest.mark.kernels

REVENUE = ts.Hurdle.from_moments(1000, [30, 38, 25], [52, 49, 70], 900)
EXACT = ts.Beta([40, 46, 43], 960)
COINS = ts.Dirichlet(np.column_stack([EXACT.b, EXACT.a]), [0, 1])  # the same posterior, but sampled


def assert_within_error(estimate, want):
    assert (np.abs(estimate - want) <= 4 * estimate.std_error + 1e-12).all()


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("posterior", [COINS, EXACT.sample(50_000, rng=1)], ids=["dirichlet", "draws"])
def test_sampling_agrees_with_integration(posterior, minimize):
    for function in (ts.prob_best, ts.expected_loss, ts.value_remaining):
        assert_within_error(function(posterior, minimize=minimize, rng=2), function(EXACT, minimize=minimize))
    got, want = (ts.compare(p, minimize=minimize, rng=3) for p in (posterior, EXACT))
    for column, error in got.std_error.items():
        assert (np.abs(getattr(got, column) - getattr(want, column))[1:] <= 4 * error[1:] + 1e-12).all(), column
    assert "standard error" in str(got)
    assert got.to_dict()["arms"][0]["std_error"]["prob_best"] > 0


@pytest.mark.parametrize("function", [ts.difference, ts.lift])
def test_sampled_contrasts_agree_with_integration(function):
    got, want = function(COINS[1:], COINS[0], rng=1), function(EXACT[1:], EXACT[0])
    x = want.ppf(0.3)
    for method, argument in [("cdf", x), ("sf", x), ("pdf", x), ("ppf", [[0.1], [0.9]])]:
        assert_within_error(getattr(got, method)(argument), getattr(want, method)(argument))


def test_hurdle_matches_scipy():
    rng, size = np.random.default_rng(0), (200_000, 3)
    draws = stats.beta(REVENUE.a, REVENUE.b).rvs(size, rng) * stats.invgamma(REVENUE.shape, scale=REVENUE.scale).rvs(
        size, rng
    )
    assert stats.ks_2samp(REVENUE.sample(50_000, rng=1), draws).pvalue.min() > 1e-3
    assert_allclose([REVENUE.mean(), REVENUE.var()], [draws.mean(axis=0), draws.var(axis=0)], rtol=0.02)
    assert_within_error(ts.expected_loss(draws), ts.expected_loss(REVENUE))


@pytest.mark.parametrize("buyers", [[2, 50], [1, 2], [0, 3], [0, 0]], ids=str)
def test_hurdle_with_few_buyers_is_free_of_the_unit(buyers):
    spend = [np.append(np.random.default_rng(n).lognormal(3, 1, n), np.zeros(500 - n)) for n in buyers]
    posterior = ts.Hurdle.from_samples(spend)
    in_cents = ts.Hurdle.from_samples([100 * arm for arm in spend])
    assert_allclose(ts.prob_best(in_cents), ts.prob_best(posterior), rtol=0, atol=1e-10)
    assert ("nobody has bought" in ts.compare(posterior, draws=100).prior) == (buyers == [0, 0])


@pytest.mark.parametrize(
    "orders", [stats.expon(scale=30), stats.lognorm(0.8, scale=20), stats.uniform(9, 2)], ids=lambda d: d.dist.name
)
def test_hurdle_intervals_cover_whatever_the_shape_of_orders(orders):
    rng = np.random.default_rng(0)
    spend = (rng.random((500, 2000)) < 0.05) * orders.rvs((500, 2000), rng)
    low, high = np.quantile(ts.Hurdle.from_samples(spend).sample(2000, rng=1), [0.025, 0.975], axis=0)
    assert ((low < 0.05 * orders.mean()) & (0.05 * orders.mean() < high)).mean() == pytest.approx(0.95, abs=0.03)


def test_dirichlet_scores():
    posterior = ts.Dirichlet.from_samples([[1, 5, 5, 3], [3]], scores=[1, 3, 5], prior=[1, 2, 1])
    assert posterior == ts.Dirichlet([[2, 3, 3], [1, 3, 1]], [1, 3, 5]) == pickle.loads(pickle.dumps(posterior))
    shares = stats.dirichlet([2, 3, 3])
    assert_allclose(
        [posterior.mean()[0], posterior.var()[0]], [shares.mean() @ [1, 3, 5], [1, 3, 5] @ shares.cov() @ [1, 3, 5]]
    )
    assert_allclose(posterior.sample_shares(20_000, rng=1).mean(axis=0), posterior.shares(), rtol=0, atol=0.01)
    assert posterior[0].sample((4, 2), rng=1).shape == (4, 2)


def test_draws_keep_the_names_that_they_have():
    pandas = pytest.importorskip("pandas")
    named = {"B": np.arange(200.0) + 1, "A": np.arange(200.0)}
    for draws in (pandas.DataFrame(named), ts.Particles(named)):
        assert ts.compare(draws).champion == ts.compare(draws, ["A", "B"]).champion == "B"
        with pytest.raises(ValueError, match="no arm named 'old'"):
            ts.compare(draws, ["A", "old"])


def test_tied_draws_share_the_win():
    assert_allclose(ts.prob_best([[1, 1, 0], [2, 1, 2], [0, 0, 0], [5, 1, 1]]), np.array([14, 5, 5]) / 24)
    assert_array_equal(ts.prob_best(ts.Dirichlet([[1, 2], [3, 4]], [7, 7])), [0.5, 0.5])


def test_standard_errors_are_honest_even_for_a_markov_chain():
    found = [ts.prob_best(COINS, draws=4000, rng=seed) for seed in range(200)]
    assert np.std(found, axis=0) == pytest.approx(np.mean([f.std_error for f in found], axis=0), rel=0.2)
    chains = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(20_000, 150, 2)), axis=0)
    found = ts.prob_best(chains)
    assert np.std(found[:, 0]) == pytest.approx(found.std_error.mean(), rel=0.2)


def test_estimates_behave_as_arrays():
    found = ts.prob_best(COINS, rng=1)
    assert_array_equal(pickle.loads(pickle.dumps(found)).std_error, found.std_error)
    assert type(2 * found) is type(found[1:]) is np.ndarray
    assert "std_error" in repr(found)


def test_memory_is_constant_and_workers_change_nothing():
    tracemalloc.start()
    ts.prob_best(REVENUE, draws=2_000_000, rng=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    batch = REVENUE[np.tile([0, 1], (8, 1))]
    assert_array_equal(ts.expected_loss(batch, rng=1), ts.expected_loss(batch, rng=1, workers=2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.prob_best([[1, 2], [3, np.nan]]), "arm 1 has a draw of nan"),
        (lambda: ts.prob_best(np.ones((2, 4000))), "put the draws first"),
        (lambda: ts.prob_best(np.ones((4, 1000, 2))), "all chains on that one axis"),
        (lambda: ts.prob_best(np.ones((32, 1000, 2))), "all chains on that one axis"),
        (lambda: ts.prob_best([0.1, 0.2]), "draws must have shape"),
        (lambda: ts.lift(np.ones(50), np.ones(60)), "paired draws"),
        (
            lambda: ts.lift(ts.Hurdle.from_samples([0, 0]), ts.Hurdle.from_samples([0, 30])),
            "no orders to set its scale",
        ),
        (lambda: ts.Hurdle.from_samples([[1, 2], [0, -3]]), "arm 1 has the value -3"),
        (lambda: ts.Hurdle.from_moments(10, [2, 3], [5, np.nan], 1), "arm 1 has a mean order of nan"),
        (lambda: ts.Dirichlet.from_counts([[1, 2], [3, -1]], [0, 1]), "arm 1 has a count of -1"),
        (lambda: ts.Dirichlet.from_counts([1, 2, 3], [1, 2, 3], prior=[1]), "3 scores"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_list_of_distributions_gets_advice():
    with pytest.raises(TypeError, match="holds all of the arms"):
        ts.prob_best([ts.Beta(1, 2), ts.Beta(3, 4)])


@pytest.mark.parametrize(
    "call", [ts.compare, ts.value_remaining, lambda arms, **o: ts.lift(arms[:, 1], arms[:, 0], **o).interval()]
)
def test_a_batch_is_sampled_in_a_fixed_workspace(call):
    arms = ts.Dirichlet(np.random.default_rng(0).integers(5, 50, (100, 2, 3)), [1, 2, 3])
    tracemalloc.start()
    call(arms, draws=20_000, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # all of the draws are 32 MB


def test_each_experiment_of_a_batch_gets_its_own_answers():
    arms = ts.Dirichlet(np.random.default_rng(0).integers(5, 50, (2, 3, 2, 2)), [0, 1])
    exact = ts.Beta(arms.concentration[..., 1], arms.concentration[..., 0])
    found, expected = ts.compare(arms, rng=0), ts.compare(exact)
    for field in ("mean", "mean_low", "prob_best", "expected_loss", "prob_beats_control"):
        assert_allclose(getattr(found, field), getattr(expected, field), rtol=0, atol=0.006)
    q = [[[0.1]], [[0.7]]]
    assert_allclose(*(ts.difference(a[..., 1], a[0, :, 0], rng=0).ppf(q) for a in (arms, exact)), rtol=0, atol=0.004)


def test_too_many_draws_are_refused_at_once():
    with pytest.raises(ValueError, match="at most 1,000,000,000"):
        ts.prob_best(ts.Dirichlet([[1, 2], [2, 1]], [0, 1]), draws=10**30)


def test_draws_that_would_round_to_one_score_do_not_tie():
    found = ts.compare(ts.Dirichlet([[5, 0.01], [5, 0.03]], [1, 0]), rng=1).prob_best
    assert_allclose(found, ts.prob_best(ts.Beta(5, [0.01, 0.03])), rtol=0, atol=0.006)
