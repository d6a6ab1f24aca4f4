import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import tossup as ts
from tossup._core.family import Family
from tossup._core.integrating import comparison as kernels

from oracle import prob_best_and_loss
from strategies import magnitudes, posteriors

pytestmark = pytest.mark.kernels

FAMILIES = {"beta": ts.Beta, "gamma": ts.Gamma, "student_t": ts.StudentT}
CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "data/comparisons.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_matches_256_bit_reference_values(case):
    posterior = FAMILIES[case["family"]](*np.transpose(case["params"]))
    loss = ts.expected_loss(posterior)
    assert_allclose(ts.prob_best(posterior), case["prob_best"], rtol=0, atol=1e-10)
    assert_allclose(loss, case["expected_loss"], rtol=0, atol=1e-9 * max(case["expected_loss"]))
    assert (loss >= 0).all()
    for contrast, tail, point, interval in [
        (ts.difference, "margin", "d", "diff_interval"),
        (ts.lift, "lift", "r", "lift_interval"),
    ]:
        if tail in case:
            got = contrast(posterior[1], posterior[0]).sf(case[tail][point])
            assert got == pytest.approx(case[tail]["prob"], abs=1e-10)
        if interval in case:
            got = contrast(posterior[1], posterior[0]).interval(0.95)
            assert_allclose(got, case[interval], rtol=0, atol=1e-7 * np.ptp(case[interval]))


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="the oracle needs extended precision")
@settings(max_examples=40)
@given(posteriors(sizes=(2, 3), least_shape=-6).filter(lambda p: not isinstance(p, ts.Normal)), st.booleans())
def test_matches_brute_force_in_extended_precision(posterior, minimize):
    family = next(name for name, cls in FAMILIES.items() if isinstance(posterior, cls))
    prob, loss = prob_best_and_loss(family, np.transpose(posterior.kernel_parameters()), minimize)
    assert_allclose(ts.prob_best(posterior, minimize=minimize), prob, rtol=0, atol=1e-10)
    assert_allclose(ts.expected_loss(posterior, minimize=minimize), loss, rtol=0, atol=1e-9 * loss.max())


@pytest.mark.parametrize(
    ("posterior", "frozen"),
    [
        (ts.Beta([4, 31, 9.5], [9, 70, 15]), stats.beta([4, 31, 9.5], [9, 70, 15])),
        (ts.Gamma([3, 40, 7], [1, 10, 2]), stats.gamma([3, 40, 7], scale=[1, 0.1, 0.5])),
        (ts.Normal([0, 1, -1], [1, 0.3, 2]), stats.norm([0, 1, -1], [1, 0.3, 2])),
        (ts.StudentT([4, 9, 30], [0, 1, -1], 2), stats.t([4, 9, 30], [0, 1, -1], 2)),
    ],
    ids=["beta", "gamma", "normal", "t"],
)
def test_matches_scipy_quadrature(posterior, frozen):
    def winning(x):
        cdf = frozen.cdf(x)
        density = frozen.pdf(x) * np.roll(cdf, 1) * np.roll(cdf, 2)
        return np.append(density, x * density.sum())

    low, high = frozen.support()
    *prob, top = integrate.quad_vec(winning, np.min(low), np.max(high), epsabs=1e-12, epsrel=1e-12)[0]
    assert_allclose(ts.prob_best(posterior), prob, rtol=0, atol=1e-10)
    assert_allclose(ts.expected_loss(posterior), top - frozen.mean(), rtol=0, atol=1e-10)


@given(st.floats(-9, 9), magnitudes(-6, 6))
def test_two_normal_arms_match_the_closed_form(z, scale):
    spread = np.hypot(1, scale)
    posterior = ts.Normal([0, z * spread], [1, scale])
    assert ts.prob_best(posterior)[1] == pytest.approx(special.ndtr(z), abs=1e-11)
    loss = spread * (stats.norm.pdf(z) + z * special.ndtr(z))
    assert ts.expected_loss(posterior)[0] == pytest.approx(loss, abs=1e-10 * spread)


def test_arms_far_narrower_than_the_rounding_of_a_wide_one():
    posterior = ts.Normal([0, 1e-40, 2e-40], [1, 1e-40, 1e-40])
    share = special.ndtr(np.sqrt(0.5))
    assert_allclose(ts.prob_best(posterior), [0.5, (1 - share) / 2, share / 2], rtol=0, atol=1e-11)


@pytest.mark.parametrize("arms", [1, 2, 30, 1000])
def test_many_arms_match_order_statistics(arms):
    assert_allclose(ts.prob_best(ts.Beta(np.full(arms, 0.01), 7)), 1 / arms, rtol=1e-9)
    assert_allclose(ts.expected_loss(ts.Beta(np.ones(arms), 1)), arms / (arms + 1) - 0.5, rtol=1e-10)
    harmonic = (1 / np.arange(2, arms + 1)).sum()
    assert_allclose(ts.expected_loss(ts.Gamma(np.ones(arms), 1)), harmonic, rtol=1e-10)
    rates = np.geomspace(0.01, 100, arms)
    assert_allclose(ts.prob_best(ts.Gamma(1, rates), minimize=True), rates / rates.sum(), rtol=0, atol=1e-10)
    assert_allclose(ts.prob_best(ts.Beta(rates, 1)), rates / rates.sum(), rtol=0, atol=1e-10)


@given(posteriors(), st.booleans(), st.randoms(use_true_random=False))
def test_laws(posterior, minimize, random):
    prob, loss = ts.prob_best(posterior, minimize=minimize), ts.expected_loss(posterior, minimize=minimize)
    assert prob.sum() == pytest.approx(1, abs=1e-14)
    assert (prob >= 0).all()
    assert (loss >= 0).all()

    best_mean = loss - posterior.mean() if minimize else loss + posterior.mean()
    assert np.ptp(best_mean) <= 1e-14 * max(np.abs(posterior.mean()).max(), loss.max())

    order = random.sample(range(len(posterior)), len(posterior))
    assert_allclose(ts.prob_best(posterior[order], minimize=minimize), prob[order], rtol=0, atol=1e-10)
    assert_allclose(ts.expected_loss(posterior[order], minimize=minimize), loss[order], rtol=0, atol=1e-9 * loss.max())

    without_last = ts.prob_best(posterior[:-1], minimize=minimize)
    assert (without_last >= prob[:-1] - 1e-10).all()


@given(posteriors(sizes=(2, 2)))
def test_of_two_arms_the_lowest_is_not_the_highest(posterior):
    assert_allclose(ts.prob_best(posterior, minimize=True), ts.prob_best(posterior)[::-1], rtol=0, atol=1e-10)
    loss = ts.expected_loss(posterior)
    assert_allclose(ts.expected_loss(posterior, minimize=True), loss[::-1], rtol=0, atol=1e-9 * loss.max())


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    "posterior",
    [
        ts.Beta([41, 45, 38], [960, 955, 962]),
        ts.Gamma([3, 5, 4, 0.9], [1, 2, 1.5, 0.4]),
        ts.StudentT(5, [-2, -1.5, -3], 1),
    ],
    ids=["beta", "gamma", "t across zero"],
)
def test_value_remaining_is_the_quantile_of_simulated_gains(posterior, minimize):
    draws = posterior.ppf(stats.qmc.Sobol(len(posterior), seed=1).random(2**16))
    champion = draws[:, ts.prob_best(posterior, minimize=minimize).argmax()]
    gain = np.abs((draws.min(axis=1) if minimize else draws.max(axis=1)) / champion - 1)
    for level in (0.8, 0.95):
        value = ts.value_remaining(posterior, level, minimize=minimize)
        assert (gain <= value).mean() == pytest.approx(level, abs=1e-3)


def test_value_remaining_of_two_arms_is_a_quantile_of_the_lift_until_it_is_zero():
    posterior = ts.Beta.from_counts([40, 48], 1000)
    assert ts.value_remaining(posterior) == pytest.approx(ts.lift(posterior[0], posterior[1]).ppf(0.95))
    assert ts.value_remaining(ts.Beta.from_counts([40, 90], 1000)) == 0
    assert ts.value_remaining(ts.Beta([3], [4])) == 0


@pytest.mark.parametrize("function", [ts.prob_best, ts.expected_loss, ts.value_remaining])
def test_a_batch_equals_its_experiments_whatever_the_workers(function):
    posterior = ts.Beta.from_counts(np.random.default_rng(0).integers(0, 50, (3, 4000, 3)), 50)
    batch = function(posterior)
    assert_array_equal(function(posterior, workers=2), batch)
    assert_array_equal(function(posterior, workers=-1), batch)
    assert_array_equal(function(posterior[2, 3999]), batch[2, 3999])
    assert function(posterior[:0]).shape == batch[:0].shape


def test_a_batch_needs_no_memory_beyond_its_result():
    posterior = ts.Beta.from_counts(np.full((50_000, 2), 400), 10_000)
    tracemalloc.start()
    result = ts.expected_loss(posterior)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 20_000


class TestFaultsOfOtherTools:
    def test_worked_examples(self):
        assert ts.prob_best(ts.Beta.from_counts([197, 93], [500, 200]))[1] == pytest.approx(0.9574641129283128, 1e-11)
        assert ts.prob_best(ts.Beta.from_counts([680, 700], 1000, (2, 2)))[1] == pytest.approx(0.8327336, 1e-7)
        assert ts.prob_best(ts.Beta.from_counts([1, 98], [1, 100]))[0] == pytest.approx(101 / 1751, 1e-10)

    def test_no_simulation_noise(self):
        (answer,) = {ts.prob_best(ts.Beta.from_counts([100, 123], 1000))[1] for _ in range(5)}
        assert answer == pytest.approx(0.9486054736595149, abs=1e-11)

    def test_the_loss_belongs_to_its_arm(self):
        want = [1.371542337639849e-06, 0.04990157114313604]
        assert_allclose(ts.expected_loss(ts.Beta.from_counts([150, 100], 1000)), want, rtol=1e-8)
        assert_allclose(ts.expected_loss(ts.Beta.from_counts([100, 150], 1000)), want[::-1], rtol=1e-8)

    def test_a_negative_baseline_keeps_its_winner(self):
        result = ts.compare(ts.StudentT(99, [-10, -7], 1))
        assert result.prob_best[1] == pytest.approx(0.9819600877295471, abs=1e-11)
        assert 0 < result.lift_low[1] < result.lift[1]

    def test_little_data_gets_a_real_answer(self):
        assert ts.prob_best(ts.Beta.from_counts([1, 30], [1, 100]))[0] == pytest.approx(0.9055777650866171, 1e-11)

    def test_a_control_without_successes_has_a_finite_lift(self):
        result = ts.compare(ts.Beta.from_counts([0, 8], 200))
        assert_allclose([result.lift_low[1], result.lift_high[1]], [0.9972192987591689, 352.2729225430168], 1e-8)
        assert result.lift_low[1] < result.lift[1] < 20

    @pytest.mark.parametrize("family", [ts.StudentT, ts.Normal])
    def test_neither_origin_nor_unit_matters(self, family):
        values = np.random.default_rng(1).normal([[0], [0.05]], 1, (2, 1000))
        want = ts.prob_best(family.from_samples(values))
        assert_allclose(ts.prob_best(family.from_samples(values + 1e9)), want, rtol=0, atol=2e-6)
        assert_allclose(ts.prob_best(family.from_samples(values * 1e-4)), want, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.prob_best(ts.Beta([1, 1e13], 5)), r"arm 1 has a = 10000000000000; comparisons support"),
        (lambda: ts.prob_best(ts.Beta([[1, 2], [1e-9, 2]], 5)), "arm 0 of experiment 1 has a = 1e-09"),
        (lambda: ts.prob_best(ts.Gamma(1, [1, 1e200])), r"arm 1 has rate = 1e\+200"),
        (lambda: ts.prob_best(ts.StudentT([0.1, 3])), "arm 0 has df = 0.1"),
        (lambda: ts.prob_best(ts.Normal([1, 1], [1, 1e-30])), "arm 1 has loc = 1 and scale = 1e-30"),
        (lambda: ts.expected_loss(ts.StudentT([5, 1])), "arm 1 has df = 1; .* loss is infinite"),
        (lambda: ts.prob_best(ts.Beta(1, 1)), "single distribution"),
        (lambda: ts.prob_best(ts.Beta([], [])), "1 to 10,000 arms"),
        (lambda: ts.prob_best(ts.Beta(np.ones(10_001), 1)), "not 10,001"),
        (lambda: ts.prob_best(ts.Beta([1, 2], 1), workers=0), "workers"),
        (lambda: ts.value_remaining(ts.Beta([1, 2], 1), 95), "level must be between 0 and 1"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_kernels_check_sizes_before_indexing():
    with pytest.raises(ValueError, match="shapes do not agree"):
        kernels.rank(Family.BETA, np.ones((2, 3, 4)), np.empty((1, 3, 2)), False, True, False)
    with pytest.raises(ValueError, match="shapes do not agree"):
        kernels.rank(Family.STUDENT_T, np.ones((2, 3, 4)), np.empty((1, 3, 4)), False, True, False)
