"""A compiled model is the function that was written: on random programs, and on what once differed silently."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from scipy.special import logsumexp

import tossup as ts
from tossup.inference.compiled import bind
from tossup.inference.tracing import Graph, Traced

pytestmark = pytest.mark.kernels

UNARY = [
    "abs",
    "sign",
    "floor",
    "ceil",
    "rint",
    "trunc",
    "square",
    "negative",
    "tanh",
    "sin",
    "exp",
    "isfinite",
    "logical_not",
]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "maximum",
    "minimum",
    "logaddexp",
    "less",
    "equal",
    "greater_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
    "heaviside",
    "hypot",
]
REDUCTIONS = ["sum", "prod", "max", "min", "any", "all", "mean", "std", "argmax", "argmin"]
KEYS = [np.s_[:, 1:], np.s_[:, :1], np.s_[:, ::-1], np.s_[:, ::2], np.s_[:, [0]], np.s_[:, [2, 0, 2]], np.s_[...]]


def random_step(rng, arrays):
    """It gives a new array, or changes one in place."""

    def one(options):
        return options[rng.integers(len(options))]

    x, y, key = one(arrays), one(arrays), one(KEYS)
    other = one([y, y, y[:, :1], 3, -0.1, True, 0, np.arange(x.shape[1]) - 1, np.arange(x.shape[1]) % 2 == 0])
    operands, binary = one([(x, other), (other, x)]), getattr(np, one(BINARY))
    return one(
        [
            lambda: getattr(np, one(UNARY))(x),
            lambda: binary(*operands),
            lambda: binary(*operands),
            lambda: binary(*operands, out=y),
            lambda: x[key],
            lambda: x.__setitem__(key, other),
            lambda: x.__setitem__(key, y[key]),
            lambda: x.astype(one([int, bool, float])),
            lambda: x ** one([0, 1, 2, 3, 5]),
            lambda: getattr(np, one(REDUCTIONS))(x, axis=1, keepdims=True),
            lambda: one([np.cumsum, np.cumprod, np.sort, np.diff, np.flip])(x, axis=1),
            lambda: x.sort(axis=1),
            lambda: np.where(x, y, other),
            lambda: np.clip(x, -1, other),
            lambda: np.hstack([x, y])[:, -4:],
            lambda: np.full_like(x, one([0, 2.7, -1.5])),
            lambda: np.round(x, one([0, 1, -1])).copy(),  # older NumPy returns an array of integers itself
            lambda: x.reshape(len(x), 2, -1).transpose(0, 2, 1).reshape(len(x), -1),
            lambda: x.T.copy().T,
        ]
    )()


def random_program(seed, failures):
    """Steps that NumPy itself refuses are noted in `failures`, and then left out."""

    def program(x, k, flag):
        arrays = [x + 0, k + 0, flag > 0]
        for step in range(12):
            if step not in failures:
                try:
                    found = random_step(np.random.default_rng([seed, step]), arrays)
                except (TypeError, ValueError, IndexError):
                    if isinstance(x, Traced):
                        raise
                    failures.add(step)
                else:
                    arrays += [found] if found is not None and found.shape[1] else []
        return {str(i): array for i, array in enumerate(arrays)}

    return program


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_random_programs_give_numpys_values_or_are_not_traced():
    traced = []
    for seed in range(400):
        program = random_program(seed, set())
        with np.errstate(all="ignore"):
            program(np.ones((5, 4)), np.ones((5, 4), int), np.ones((5, 4), int))

        def model(m, program=program):
            x = m.simulate("x", ts.Normal(0, 2), 4)
            return program(x, m.simulate("k", ts.Poisson(2), 4), m.simulate("flag", ts.Bernoulli(0.5), 4))

        compiled = bind(model).program(with_coordinates=False)
        found = compiled.importance(50, ts.random.default_rng(seed), 1)
        traced.append(compiled.has_all_values)
        with np.errstate(all="ignore"):
            wanted = program(found["x"], found["k"], found["flag"])
        is_tame = np.all([(np.abs(values * 1.0) < 1e6).all(axis=1) for values in wanted.values()], axis=0)
        for name, values in wanted.items():
            ours = found[name].reshape(values.shape)
            assert ours.dtype.kind == values.dtype.kind, (seed, name)
            # A tie that rounding breaks may differ.
            differs = ~np.isclose(ours * 1.0, values * 1.0, rtol=1e-6, atol=1e-8).all(axis=1) & is_tame
            assert differs.mean() < 0.1, (seed, name)
    assert np.mean(traced) > 0.6  # the rest do arithmetic on true and false in types that are refused


def test_an_array_that_a_helper_changes_in_place():
    def add(total, term):
        total += term

    def model(m):
        z, b = m.simulate("z", ts.Bernoulli(0.2)), m.simulate("b", ts.Normal(0, 2))
        mu = start(b)
        add(mu, z * b)
        m.observe([1.9, 2.2, 2.0, 1.8, 2.1], ts.Normal(mu, 1))

    start = lambda b: np.zeros((len(b), 5))  # noqa: E731
    with pytest.warns(ts.UncompiledModelWarning, match=r"zeros_like\(latent\) \(line \d+ of add\).*100 times slower"):
        assert ts.infer(model, rng=1).mean("z") == pytest.approx(0.99866, abs=0.002)
    start = np.zeros_like
    assert ts.infer(model, rng=1).mean("z") == pytest.approx(0.99866, abs=0.002)


@pytest.mark.parametrize("method", ["smc", "importance"])
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_a_difference_that_only_the_posterior_shows_is_caught(method):
    def model(m):
        x = m.simulate("x", ts.Normal(0, 1))
        mean = x if isinstance(x, Traced) else np.where(x > 3, x + 0.1, x)
        m.observe(3.4, ts.Normal(mean, 0.1))

    with pytest.warns(ts.UncompiledModelWarning, match="another likelihood"):
        assert ts.infer(model, 10**6 if method == "importance" else 2000, method, rng=1).mean("x") < 3.3


def rockets(m):
    a, b = m.simulate("a", ts.Beta(1, 1)), m.simulate("b", ts.Beta(1, 1))
    m.observe(1, ts.Binomial(1, a))
    m.observe(98, ts.Binomial(100, b))
    return a, b


@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.parametrize(
    "use", [lambda a, b: 1 if a > b else 0, lambda a, b: a * 0 + np.any(a > b), lambda a, b: math.exp(a)]
)
@pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")
def test_treating_all_particles_as_one_is_an_error_that_names_both_ways_out(use, is_traced):
    def model(m):
        a, b = rockets(m)
        if not is_traced:
            m.factor(0 * np.asarray(a))
        return {"found": use(a, b)}

    with pytest.raises((ValueError, TypeError), match=r"np\.where.*vectorized=False"):
        ts.infer(model, 1000, "importance", rng=1)


def test_a_fault_in_the_tracer_is_not_swallowed(monkeypatch):
    monkeypatch.setattr(Graph, "_log", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ts.infer(lambda m: m.factor(np.log(m.simulate("x", ts.Gamma(2, 1)))))


COUNTS, DAYS = np.array([22, 18, 21, 15, 19, 14, 16, 13, 15, 11]), np.arange(10)


def trend(m, before=lambda *_: None, after=lambda *_: None, through=lambda x: x):
    a, b = m.simulate("a", ts.Normal(20, 10)), m.simulate("b", ts.Normal(0, 5))
    early = before(m, a, b)
    m.observe(COUNTS, ts.Poisson(through(a + b * DAYS)))
    return (early or {}) | (after(m, a, b) or {})


def forecast(m, a, b):
    m.simulate("day_30", ts.Poisson(a + b * 30))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("method", "through"),
    [
        pytest.param("smc", lambda x: x, id="smc, compiled"),
        pytest.param("importance", lambda x: x, id="importance, compiled"),
        pytest.param("smc", np.asarray, id="smc, in NumPy"),
        pytest.param("importance", np.asarray, id="importance, in NumPy", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")
def test_a_forecast_does_not_change_the_fit(method, when, through):
    size = 100_000 if method == "importance" else 4000
    with pytest.warns(ts.UnreliableEstimateWarning, match="'day_30' are out of range"):
        fit = ts.infer(lambda m: trend(m, through=through, **{when: forecast}), size, method, rng=1)
    assert fit.mean("b") == pytest.approx(-0.93, abs=0.04)
    has_weight = fit.log_weights > -np.inf
    assert_array_equal(
        np.isnan(fit.values["day_30"])[has_weight], (fit.values["a"] + 30 * fit.values["b"] < 0)[has_weight]
    )


@pytest.mark.parametrize("method", ["smc", "importance"])
@pytest.mark.parametrize(
    ("when", "extra"),
    [
        ("before", lambda m, a, b: {"extra": special.i0(b)}),
        ("before", lambda m, a, b: {"extra": special.i0(m.simulate("c", stats.gumbel_r(b, 1e-9)))}),
        ("after", lambda m, a, b: {"extra": np.vectorize(special.i0)(np.asarray(b))}),
    ],
)
def test_what_no_likelihood_needs_does_not_stop_the_rest_from_compiling(method, when, extra):
    fit = ts.infer(lambda m: trend(m, **{when: extra}), 20_000, method, rng=1)
    assert fit.compiled
    assert_allclose(fit.values["extra"], special.i0(fit.values["b"]), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"method": "importance"}, {"vectorized": False}], ids=str)
def test_a_prior_that_is_cut_off_is_normalised(options):
    fit = ts.infer(
        lambda m: m.observe([0.3, -1.2, 0.8], ts.Normal(0, m.simulate("s", ts.Normal(0, 1)))), rng=1, **options
    )
    assert abs(fit.log_evidence + 4.612) < 4 * fit.log_evidence_std_error < 0.05


@pytest.mark.parametrize("through", [lambda x: x, np.asarray])
@pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")
def test_a_parameter_that_is_no_longer_marked_costs_only_its_own_particle(through):
    fit = ts.infer(lambda m: m.observe(2, ts.Poisson(through(m.simulate("rate", ts.Normal(3, 1))))), 2000, rng=1)
    rates = np.linspace(0, 10, 2001)
    want = np.average(rates, weights=stats.norm.pdf(rates, 3) * stats.poisson.pmf(2, rates))
    assert fit.mean("rate") == pytest.approx(want, abs=4 * fit.std_error("rate"))


@pytest.mark.parametrize("use", [lambda b, x: b * x, lambda b, x: x * b, lambda b, x: np.where(b > 0, x, 0)])
def test_masked_values_are_refused(use):
    x = np.ma.masked_values([1.0, -999, 3, 4], -999)
    with pytest.raises(ValueError, match="masked at position 1"):
        ts.infer(lambda m: m.observe([2, 4, 6, 8], ts.Normal(use(m.simulate("b", ts.Normal(0, 5)), x), 1)))


def test_a_truth_is_a_condition_and_not_a_factor():
    def model(m, statement):
        getattr(m, statement)(m.simulate("p", ts.Uniform()) > m.simulate("q", ts.Uniform()))

    fit = ts.infer(model, data={"statement": "condition"}, rng=1)
    assert (fit.mean("p"), fit.log_evidence) == pytest.approx((2 / 3, -np.log(2)), abs=0.04)
    with pytest.raises(TypeError, match=r"m\.condition"):
        ts.infer(model, data={"statement": "factor"})


@pytest.mark.filterwarnings("ignore::tossup.UncompiledModelWarning")
def test_an_angle_keeps_to_one_turn():
    fit = ts.infer(lambda m: m.observe(0, ts.Normal(m.simulate("x", stats.vonmises(2)), 100)), 4000, rng=1)
    assert fit.std("x") == pytest.approx(stats.vonmises_line(2).std(), rel=0.08)


@pytest.mark.parametrize("seed", [*range(5), 8, 9, 17])
def test_a_narrow_mode_that_holds_most_of_the_mass(seed):
    """With some of these seeds, only one chain starts in that mode, and it does not stay."""

    def part(x, share, mean, deviation):
        return np.log(share) + stats.norm.logpdf(x, mean, deviation).sum(axis=1)

    def model(m):
        x = m.simulate("x", ts.Uniform(-5, 5), 4)
        m.factor(logsumexp([part(x, 0.1, -1, 0.5), part(x, 0.9, 2, 0.1)], axis=0))
        return {"narrow": x[:, 0] > 1.2}

    fit = ts.infer(model, rng=seed)
    assert fit.compiled
    assert fit.mean("narrow") == pytest.approx(0.9, abs=0.02)
