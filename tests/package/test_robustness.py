"""Input within docs/limits.md is answered, invalid input is refused, and nothing crashes or hangs."""

import faulthandler
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import tossup as ts

from strategies import magnitudes

# Overflow, and weights too uneven to trust, are to be expected at these sizes.
pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.fixture(autouse=True)
def _exit_on_a_hang():
    faulthandler.dump_traceback_later(600, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


SENTENCE = r"\S+ \S+ \S+"


def refused(call, match=SENTENCE):
    with pytest.raises((ValueError, TypeError), match=match):
        call()


def outcome(call, *, valid=True, borderline=False, excuse=SENTENCE):
    """The answer, or None for a proper refusal.

    Invalid input must be refused and valid input answered, except that `borderline` input may be refused with
    a message that matches `excuse`.
    """
    if not valid:
        return refused(call)
    try:
        return call()
    except (ValueError, TypeError) as error:
        if borderline and re.search(excuse, str(error)):
            return None
        raise


def within(values, low, high):
    """Whether all values are in the closed range, which NaN never is."""
    values = np.asarray(values, dtype=float)
    return bool(((values >= low) & (values <= high)).all())


def broadcasts(*shapes):
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        return False
    return True


def assert_probabilities(prob):
    assert within(prob, 0, 1 + 1e-12)
    assert_allclose(np.sum(prob, axis=-1), 1, rtol=0, atol=1e-12)


# Numbers and arrays

MOST = np.finfo(float).max
EDGES = [0, 5e-324, 1e-300, 1e-100, 1e-6, 0.25, 0.5, 1, 1 - 2**-53, 2, 1e12, 1e100, 1e300, 1.7e308]
POSITIVE = st.sampled_from(EDGES) | magnitudes(-7, 13)
NUMBERS = st.one_of(POSITIVE, POSITIVE, POSITIVE.map(lambda x: -x), st.floats())
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
DTYPES = st.one_of(
    arrays.floating_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes(), arrays.boolean_dtypes()
)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def backwards(array):
    """The same values, with negative strides."""
    return np.flip(np.flip(array).copy()) if array.ndim else array


LAYOUTS = st.sampled_from([np.asarray, backwards, lambda a: np.array(a, order="F"), unaligned, np.ndarray.tolist])


def between(low, high):
    """Both ends of a positive range, and every order of magnitude between."""
    spread = magnitudes(np.log10(low), np.log10(high)) | magnitudes(-7, 13)
    return (st.sampled_from([low, high, *EDGES]) | spread).map(lambda x: float(min(max(x, low), high)))


@st.composite
def any_array(draw, shapes=SHAPES, likely=POSITIVE):
    """An array of any dtype and layout. Most hold `likely` values, so that enough calls are valid."""
    kind = draw(st.sampled_from(["likely"] * 4 + ["cast"] * 2 + ["numbers", "bits"]))
    if kind == "bits":
        array = draw(arrays.arrays(DTYPES, shapes))
    elif kind == "cast":
        array = draw(arrays.arrays(int, shapes, elements=st.integers(1, draw(st.sampled_from([1, 9])))))
        array = array.astype(draw(DTYPES))
    else:
        array = draw(arrays.arrays(float, shapes, elements=likely if kind == "likely" else NUMBERS))
    return draw(LAYOUTS)(array)


def floats(*values):
    return [np.array(value, dtype=float) for value in values]


def shaped(*shapes):
    """Mostly the given shapes, and at times any other."""
    return st.sampled_from([*shapes] * 6 + [None]).flatmap(lambda shape: SHAPES if shape is None else st.just(shape))


# Exact comparisons

SHAPE, SCALE, DF = between(1e-6, 1e12), between(1e-100, 1e100), between(0.25, 1e100)
RATIO = st.just(0.0) | between(1e-6, 1e18) | between(1e-6, 1e18).map(lambda x: -x)
LOC_AND_SCALE = st.tuples(RATIO, SCALE).map(lambda pair: (pair[0] * pair[1], pair[1]))
ROWS = {
    ts.Beta: st.tuples(SHAPE, SHAPE),
    ts.Gamma: st.tuples(SHAPE, SCALE),
    ts.Normal: LOC_AND_SCALE,
    ts.StudentT: st.tuples(DF, LOC_AND_SCALE).map(lambda row: (row[0], *row[1])),
}
LEVELS = st.floats(2e-8, 1 - 2e-8)
BEYOND_A_FLOAT = "depends on magnitudes beyond the range of a float"


def arms_in_range(family, most=4):
    return st.lists(ROWS[family], min_size=2, max_size=most).map(lambda rows: family(*np.transpose(rows)))


def has_means(arms):
    return not isinstance(arms, ts.StudentT) or within(arms.df, np.nextafter(1, 2), np.inf)


def answered(call, known_fault):
    return outcome(call, borderline=known_fault, excuse=BEYOND_A_FLOAT)


# These three predicates are the limits on contrasts that docs/limits.md states.


def extreme_rate(arms):
    return isinstance(arms, ts.Gamma) and not within(arms.rate, 1e-30, 1e30)


def far_shift(arms, shift):
    """Whether an arm is moved by over 1e18 times the width of the narrowest."""
    width = arms.scale if isinstance(arms, ts.Normal | ts.StudentT) else arms.std()
    return 1e18 * width.min() < abs(shift) < np.inf


def tiny_margin(arms, x):
    """Whether a bounded arm is moved by under 1e-250 of its unit."""
    unit = max(1, 1 / arms.rate.min()) if isinstance(arms, ts.Gamma) else 1
    return isinstance(arms, ts.Beta | ts.Gamma) and 0 < abs(x) < 1e-250 * unit


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: ts.difference(ts.Normal(0, 1), ts.Normal(1, 1e-12)).cdf(1e30), id="far shift: cdf"),
        pytest.param(lambda: ts.difference(ts.Normal(-1e18, 1), ts.Normal(1e5, 1e-6)).ppf(0.2), id="far shift: ppf"),
        pytest.param(lambda: ts.lift(ts.Normal(1, 1), ts.Normal(1e18, 1)).cdf(1e300), id="far shift: lift"),
        pytest.param(lambda: ts.difference(ts.Beta(1, 0.001), ts.Beta(1, 0.001)).cdf(5e-324), id="tiny margin: cdf"),
    ],
)
def test_contrasts_past_the_limits_are_refused(call):
    refused(call, BEYOND_A_FLOAT)


@pytest.mark.parametrize("minimize", [False, True])
def test_a_tiny_cost_changes_nothing(minimize):
    arms = ts.Beta([0.25, 0.25], 1e12)
    found = [ts.value_of_information(arms, ts.Regret(1, [0, cost], minimize=minimize)) for cost in (0, 5e-324)]
    assert_allclose(*found, rtol=1e-9)


def test_a_lift_is_free_of_the_unit():
    assert_allclose(*(ts.compare(ts.Gamma([0.001, 3.001], rate)).lift_low for rate in (2e-60, 1)), rtol=1e-9)
    assert ts.compare(ts.Gamma([1e12, 1], [1e-100, 1])).lift_high[1] == pytest.approx(-1)


@pytest.mark.parametrize("family", ROWS)
@settings(max_examples=150)
@given(data=st.data(), level=LEVELS, cost=POSITIVE, minimize=st.booleans())
def test_rankings_across_the_range(family, data, level, cost, minimize):
    arms = data.draw(arms_in_range(family))
    prob = ts.prob_best(arms, minimize=minimize)
    assert_probabilities(prob)

    remaining = answered(lambda: ts.value_remaining(arms, level, minimize=minimize), extreme_rate(arms))
    assert remaining is None or remaining >= 0

    if (report := answered(lambda: ts.compare(arms, minimize=minimize), extreme_rate(arms))) is not None:
        assert_allclose(report.prob_best, prob, rtol=0, atol=1e-10)
        assert (report.mean_low <= report.mean_high).all()
        assert (report.lift_low[1:] <= report.lift_high[1:]).all()
        assert within(report.prob_beats_control[1:], 0, 1)
        assert not re.search(r"\bnan\b", str(report), re.IGNORECASE)

    regret = ts.Regret(1, np.linspace(0, cost, len(arms)), minimize=minimize)
    if not has_means(arms):
        refused(lambda: ts.prob_best_and_loss(arms, minimize=minimize), "df")
        refused(lambda: ts.value_of_information(arms, regret), "df")
        return
    again, loss = ts.prob_best_and_loss(arms, minimize=minimize)
    assert_allclose(again, prob, rtol=0, atol=1e-10)
    assert within(loss, 0, MOST)
    best_mean = loss - arms.mean() if minimize else loss + arms.mean()
    assert np.ptp(best_mean) <= 1e-9 * loss.max() + 1e-14 * np.abs(arms.mean()).max()
    worth = answered(lambda: ts.value_of_information(arms, regret), far_shift(arms, cost) or tiny_margin(arms, cost))
    assert worth is None or within(worth, 0, MOST)


@pytest.mark.parametrize("kind", [ts.difference, ts.lift])
@pytest.mark.parametrize("family", ROWS)
@settings(max_examples=100)
@given(data=st.data(), x=NUMBERS, q=st.floats(0, 1) | st.sampled_from([1e-8, 1 - 1e-8]) | NUMBERS)
def test_contrasts_across_the_range(family, kind, data, x, q):
    arms = data.draw(arms_in_range(family, most=2))
    contrast, valid = kind(arms[1], arms[0]), not np.isnan(x)

    fault = (far_shift(arms, x) if kind is ts.difference else abs(x) > 1e100) or tiny_margin(arms, x)
    for method, most in [(contrast.cdf, 1), (contrast.pdf, np.inf)]:
        value = outcome(lambda f=method: f(x), valid=valid, borderline=fault, excuse=BEYOND_A_FLOAT)
        assert value is None or within(value, 0, most)

    tail = min(q, 1 - q)
    if tail == 0 or 1e-8 <= q <= 1 - 1e-8:
        reach = np.abs(arms.ppf([[1e-9], [1 - 1e-9]])).max() if family in (ts.Normal, ts.StudentT) else 0
        quantile = answered(
            lambda: contrast.ppf(q), extreme_rate(arms) or (kind is ts.difference and far_shift(arms, reach))
        )
        assert quantile is None or within(quantile, *contrast.support())
    elif not tail >= 0.9e-8:  # nearer than this, 1 - q may round to either side of the limit
        refused(lambda: contrast.ppf(q), "q must")


@pytest.mark.parametrize(
    ("family", "parameters", "name"),
    [
        (ts.Beta, (0.99e-6, 1), "a"),
        (ts.Beta, (1.01e12, 1), "a"),
        (ts.Beta, (1, 1e-300), "b"),
        (ts.Beta, (1, 1e300), "b"),
        (ts.Gamma, (0.99e-6, 1), "shape"),
        (ts.Gamma, (1.01e12, 1), "shape"),
        (ts.Gamma, (1, 0.99e-100), "rate"),
        (ts.Gamma, (1, 1.01e100), "rate"),
        (ts.Normal, (0, 0.99e-100), "scale"),
        (ts.Normal, (0, 1.01e100), "scale"),
        (ts.Normal, (-1.01e18, 1), "loc"),
        (ts.Normal, (1.7e308, 1e100), "loc"),
        (ts.StudentT, (0.249, 0, 1), "df"),
        (ts.StudentT, (3, 1.01e18, 1), "loc"),
        (ts.StudentT, (3, 0, 1e-300), "scale"),
        (ts.StudentT, (3, 0, 1e300), "scale"),
    ],
)
def test_an_arm_past_a_limit_is_refused_by_name(family, parameters, name):
    arms = family(*([2, value] for value in parameters))
    for call in (
        ts.prob_best,
        ts.prob_best_and_loss,
        ts.value_remaining,
        ts.compare,
        lambda arms: ts.value_of_information(arms, ts.Regret(1)),
        lambda arms: ts.lift(arms[1], arms[0]).cdf(0),
        lambda arms: ts.difference(arms[0], arms[1]).median(),
    ):
        refused(lambda call=call: call(arms), rf"\b{name} = ")


@pytest.mark.parametrize("level", [-1, 0, 1e-9, 1 - 1e-9, 1, 95, np.inf, np.nan])
def test_a_level_past_its_limit_is_refused(level):
    arms = ts.Beta([2, 3], 4)
    refused(lambda: ts.value_remaining(arms, level), "level")
    refused(lambda: ts.compare(arms, level=level), "level")


@settings(max_examples=300)
@given(st.sampled_from(list(ROWS)), st.lists(st.tuples(POSITIVE, POSITIVE, POSITIVE), min_size=2, max_size=4))
def test_the_range_alone_decides_whether_arms_are_ranked(family, rows):
    first, second, third = np.transpose(rows)
    scaled = within(third, 1e-100, 1e100) and (second <= 1e18 * third).all()
    parameters, valid = {
        ts.Beta: ((first, second), within([first, second], 1e-6, 1e12)),
        ts.Gamma: ((first, third), within(first, 1e-6, 1e12) and within(third, 1e-100, 1e100)),
        ts.Normal: ((second, third), scaled),
        ts.StudentT: ((first, second, third), scaled and within(first, 0.25, MOST)),
    }[family]
    huge_df = family is ts.StudentT and first.max() > 1e100
    prob = outcome(lambda: ts.prob_best(family(*parameters)), valid=valid, borderline=huge_df, excuse="df")
    if prob is not None:
        assert_probabilities(prob)


# Distributions

# Each kind of parameter has likely values, a test of validity, and a range outside which it may be refused.
KINDS = {
    "real": (NUMBERS.filter(np.isfinite), lambda x: within(x, -MOST, MOST), (-MOST, MOST)),
    "positive": (between(1e-300, 1e300), lambda x: within(x, 5e-324, MOST), (1e-300, 1e300)),
    "over 2": (between(2.001, 1e300), lambda x: within(x, np.nextafter(2, 3), MOST), (2, 1e300)),
    "rate": (POSITIVE, lambda x: within(x, 0, MOST), (0, MOST)),
    "chance": (st.just(0.0) | between(5e-324, 1), lambda x: within(x, 0, 1), (0, 1)),
    "count": (between(0.1, 2**53).map(np.floor), lambda x: within(x, 0, MOST) and not (x % 1).any(), (0, 2**53)),
}
PARAMETERS = {
    ts.Beta: ["positive", "positive"],
    ts.Gamma: ["positive", "positive"],
    ts.Normal: ["real", "positive"],
    ts.StudentT: ["positive", "real", "positive"],
    ts.Uniform: ["real", "real"],
    ts.Exponential: ["positive"],
    ts.LogNormal: ["real", "positive"],
    ts.Bernoulli: ["chance"],
    ts.Binomial: ["count", "chance"],
    ts.Poisson: ["rate"],
    ts.BetaBinomial: ["count", "positive", "positive"],
    ts.Hurdle: ["positive", "positive", "over 2", "positive"],
}


@pytest.mark.parametrize("family", PARAMETERS)
@settings(max_examples=60)
@given(data=st.data(), shape=SHAPES)
def test_distributions_from_any_arrays(family, data, shape):
    likely, tests, ranges = zip(*(KINDS[kind] for kind in PARAMETERS[family]), strict=True)
    given_values = [data.draw(any_array(shaped(shape, ()), values)) for values in likely]
    values = floats(*given_values)
    if not broadcasts(*(value.shape for value in values)):
        return refused(lambda: family(*given_values), "shape")
    if not (np.broadcast(*values).size or all(test(value) for test, value in zip(tests, values, strict=True))):
        outcome(lambda: family(*given_values), borderline=True)  # a bad value, but no arm to take it
        return
    values = np.broadcast_arrays(*values)
    distribution = outcome(
        lambda: family(*given_values),
        valid=all(test(value) for test, value in zip(tests, values, strict=True))
        and (family is not ts.Uniform or (values[0] < values[1]).all()),
        borderline=not all(within(value, *limits) for value, limits in zip(values, ranges, strict=True)),
    )
    if distribution is None:
        return
    batch = values[0].shape
    assert distribution.batch_shape == batch

    # NumPy's Poisson counts are 64-bit integers.
    draws = outcome(
        lambda: distribution.sample(40, rng=1), borderline=family is ts.Poisson and (values[0] > 9e18).any()
    )
    if draws is not None:
        assert draws.shape == (40, *batch)
        assert not np.isnan(draws).any()
        assert_array_equal(draws, family(*floats(*values)).sample(40, rng=1))

    if family is ts.Hurdle:
        prob = outcome(
            lambda: ts.prob_best(distribution, draws=50, rng=1),
            valid=bool(batch and batch[-1]),
            borderline=not all(map(within, values, [1e-6, 1e-6, 2, 1e-100], [1e12, 1e12, 1e20, 1e100])),
            excuse="comparisons support",
        )
        if prob is not None:
            assert_probabilities(prob)
        return
    if family not in ROWS:
        refused(lambda: ts.prob_best(distribution, draws=50, rng=1))
    x = data.draw(any_array(st.sampled_from([batch, ()])))
    if broadcasts(np.shape(x), batch):  # an empty list keeps only some of its axes
        density = outcome(lambda: distribution.logpdf(x), valid=within(x, -np.inf, np.inf))
        assert density is None or not np.isnan(density).any()


def pairs(likely=POSITIVE, other=POSITIVE):
    return SHAPES.flatmap(lambda shape: st.tuples(any_array(shaped(shape), likely), any_array(shaped(shape), other)))


@settings(max_examples=150)
@given(pairs(between(5e-324, 2)))
def test_posteriors_from_any_counts(pair):
    successes, trials = floats(*pair)
    valid = broadcasts(successes.shape, trials.shape)
    if valid:
        successes, trials = np.broadcast_arrays(successes, trials)
        valid = within(successes, 0, trials) and within(trials, 0, MOST)
    posterior = outcome(lambda: ts.Beta.from_counts(*pair), valid=valid, borderline=not within(trials, 0, 1e300))
    if posterior is not None:
        assert_allclose(posterior.mean(), (successes + 1) / (trials + 2), rtol=1e-14)


@settings(max_examples=150)
@given(any_array(shaped((3,), (2, 4)), magnitudes(-7, 13) | POSITIVE))
def test_posteriors_from_any_samples(samples):
    (values,) = floats(samples)
    if not values.size:
        return refused(lambda: ts.prob_best(ts.StudentT.from_samples(samples)))
    valid = values.ndim in (1, 2) and within(values, -MOST, MOST) and np.ptp(values, axis=-1).all()
    posterior = outcome(
        lambda: ts.StudentT.from_samples(samples),
        valid=valid,
        borderline=valid and not within(np.ptp(values, axis=-1), 1e-100, 1e100),
    )
    if posterior is not None:
        assert_array_equal(posterior.df, values.shape[-1] - 1)
        assert within(posterior.loc, values.min(axis=-1), values.max(axis=-1))


@settings(max_examples=150)
@given(any_array(shaped((2, 3), (2, 1, 3)), between(1e-300, 1e300)), any_array(shaped((3,))))
def test_ratings_from_any_arrays(concentration, scores):
    alpha, values = floats(concentration, scores)
    fits = alpha.ndim > 1 and alpha.shape[-2] and values.size and alpha.shape[-1:] == values.shape
    prob = outcome(
        lambda: ts.prob_best(ts.Dirichlet(concentration, scores), draws=50, rng=1),
        valid=fits and within(alpha, 5e-324, MOST) and within(values, -MOST, MOST),
        borderline=not (within(alpha, 1e-300, 1e300) and within(values, -1e150, 1e150)),
    )
    if prob is not None:
        assert_probabilities(prob)


# Draws and particles

DRAW = between(5e-324, 0.99e150) | between(5e-324, 0.99e150).map(lambda x: -x) | st.just(0.0)


def are_draws(values, dimensions):
    return values.ndim >= dimensions and len(values) >= 2 and (np.abs(values) < 1e150).all()


@settings(max_examples=150)
@given(any_array(shaped((4, 2), (3, 2, 3)), DRAW), st.booleans())
def test_rankings_from_any_draws(draws, minimize):
    (values,) = floats(draws)
    valid = are_draws(values, 2) and values.shape[-1] > 0
    if (result := outcome(lambda: ts.prob_best_and_loss(draws, minimize=minimize), valid=valid)) is not None:
        values = -values if minimize else values
        gaps = values.max(axis=-1, keepdims=True) - values
        wins = (gaps == 0) / (gaps == 0).sum(axis=-1, keepdims=True)
        assert_allclose(result[0], wins.mean(axis=0), rtol=0, atol=1e-14)
        assert_allclose(result[1], gaps.mean(axis=0), rtol=1e-14, atol=1e-300)


@settings(max_examples=150)
@given(pairs(DRAW, DRAW))
def test_lifts_from_any_draws(pair):
    new, old = floats(*pair)
    valid = are_draws(new, 1) and are_draws(old, 1) and len(new) == len(old)
    valid = valid and broadcasts(new.shape[1:], old.shape[1:])
    median = outcome(lambda: ts.lift(*pair).median(), valid=valid)
    assert median is None or not np.isnan(median).any()


@settings(max_examples=200)
@given(any_array(shaped((4,), (4, 2)), DRAW), any_array(shaped((4,)), NUMBERS | st.just(-np.inf)))
def test_particles_from_any_arrays(given_values, given_weights):
    values, log_weights = floats(given_values, given_weights)
    fits = log_weights.ndim == 1 and log_weights.size and values.shape[:1] == log_weights.shape
    particles = outcome(
        lambda: ts.Particles(given_values, given_weights), valid=fits and np.isfinite(log_weights.max())
    )
    if particles is None:
        return
    assert_probabilities(particles.weights)
    for method in ("systematic", "stratified", "residual", "multinomial"):
        rows = particles.resample_indices(7, method, rng=1)
        assert rows.shape == (7,)
        assert within(rows, 0, len(values) - 1)
        assert (log_weights[rows] > -np.inf).all()

    doubtful = not (np.abs(values) < 1e150).all()  # these may yet have no weight
    error = outcome(lambda: particles.smooth().std_error(), borderline=doubtful)
    assert error is None or within(error, 0, np.inf)
    quantile = outcome(lambda: particles.quantile(0.3), borderline=doubtful)
    assert quantile is None or (values == quantile).any(axis=0).all()


@pytest.mark.parametrize("method", ["beta", "gamma", "normal", "standard_t", "dirichlet"])
@settings(max_examples=80)
@given(pair=pairs(), size=st.sampled_from([None, None, 0, 40, (2, 3), (50, 4)]))
def test_the_generator_takes_what_numpy_takes(method, pair, size):
    parameters = pair[:1] if method in ("standard_t", "dirichlet") else pair
    ours, numpys = (getattr(module.default_rng(1), method) for module in (ts.random, np.random))
    try:
        want = numpys(*parameters, size)
    except (ValueError, TypeError):
        return refused(lambda: ours(*parameters, size))
    got = ours(*parameters, size)
    assert np.shape(got) == np.shape(want)
    # NumPy itself draws NaN from parameters that are NaN, infinite or subnormal.
    if all(within(np.abs(values[values != 0]), 1e-300, 1e300) for values in floats(*parameters)):
        assert within(got, *{"beta": (0, 1), "dirichlet": (0, 1), "gamma": (0, np.inf)}.get(method, (-np.inf, np.inf)))


# Planning and the bandit


@settings(max_examples=120)
@given(any_array(shaped((2,), (3, 2)), st.just(0.0) | between(5e-324, 1)), any_array(shaped((2,))))
def test_simulations_from_any_arrays(given_rates, allocation):
    rates, weights = floats(given_rates, allocation)
    fits = weights.ndim == 1 and weights.size >= 2 and rates.shape in [weights.shape, (3, *weights.shape)]
    lost = outcome(
        lambda: ts.Design(5, allocation, max_days=3).simulate(given_rates, 3, rng=1).conversions_lost,
        valid=fits and within(rates, 0, 1) and within(weights, 5e-324, MOST),
        borderline=weights.sum() > MOST,
    )
    assert lost is None or within(lost, 0, 15 + 1e-12)


@pytest.mark.parametrize("reward", ["binary", "real"])
@settings(max_examples=120)
@given(data=st.data())
def test_a_bandit_records_what_is_valid_and_nothing_else(reward, data):
    real = reward == "real"
    likely = between(5e-324, 1e90) | between(5e-324, 1e90).map(lambda x: -x) if real else st.sampled_from([0.0, 1.0])
    given_values = [
        data.draw(any_array(SHAPES, likely)),
        data.draw(any_array(shaped(()), likely)),
        data.draw(any_array(shaped(()), st.just(0.0) if real else between(5e-324, 2))),
        data.draw(any_array(shaped(()), between(5e-324, 9e11))),
    ]
    batch, one, successes, trials = floats(*given_values)
    bandit = ts.Bandit(["a", "b"], reward=reward, rng=1)

    def possible(rewards):
        return within(rewards, -1e90, 1e90) if real else np.isin(rewards, [0, 1]).all()

    def record(method, arguments, added, **verdict):
        before = bandit.evidence()
        if outcome(lambda: method("a", *arguments) or True, **verdict):
            assert bandit.evidence()["a"]["trials"] == before["a"]["trials"] + added
        else:
            assert bandit.evidence() == before

    record(bandit.update_batch, given_values[:1], batch.size, valid=possible(batch))
    # NumPy has deprecated reading an array of one element as a number.
    record(bandit.update, given_values[1:2], 1, valid=one.size == 1 and possible(one), borderline=one.ndim > 0)
    known = bandit.evidence()["a"]
    valid = successes.ndim == trials.ndim == 0 and successes >= 0 and trials >= 0 and known["trials"] + trials <= 9e11
    valid = valid and (successes == 0 if real else known["total"] + successes <= known["trials"] + trials)
    record(bandit.update_counts, given_values[2:], trials, valid=valid)

    assert_probabilities(bandit.allocation())
    assert 0 < ts.Bandit.from_json(bandit.to_json()).choose_with_probability()[1] <= 1
