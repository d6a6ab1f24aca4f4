"""A distribution's own methods, for one and for many; and the ways to make a posterior."""

import numpy as np
import pytest
from scipy import optimize, special

import tossup as ts

MANY = 10_000
SIZES = pytest.mark.parametrize("size", [1, MANY])
ENDS = np.array([[0.025], [0.975]])
LOG_ROOT = np.log(2 * np.pi) / 2


def near(value, size):
    """One float, or many that differ."""
    return float(value) if size == 1 else value * np.random.default_rng(0).uniform(0.8, 1.25, size)


def of(size):
    return "one" if size == 1 else f"{size:,}"


def beta(mean):
    def make(size):
        a = near(mean, size)
        b = 10_000 - a
        return ts.Beta(a, b), mean / 10_000, {
            "logpdf": lambda x: (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b),
            "cdf": lambda x: special.betainc(a, b, x),
            "ppf": lambda q: special.betaincinv(a, b, q),
        }  # fmt: skip

    return make


def gamma(mean):
    def make(size):
        shape = near(mean, size)
        return ts.Gamma(shape, 2), mean / 2, {
            "logpdf": lambda x: (shape - 1) * np.log(2 * x) + (np.log(2) - 2 * x) - special.gammaln(shape),
            "cdf": lambda x: special.gammainc(shape, 2 * x),
            "ppf": lambda q: special.gammaincinv(shape, q) / 2,
        }  # fmt: skip

    return make


def student_t(values):
    def make(size):
        df, loc = near(values, size), near(3, size)
        return ts.StudentT(df, loc, 2), 6.0, {
            "logpdf": lambda x: (
                -(df + 1) / 2 * np.log1p((x - loc) ** 2 / (4 * df)) - special.betaln(df / 2, 0.5) - np.log(4 * df) / 2
            ),
            "cdf": lambda x: special.stdtr(df, (x - loc) / 2),
            "ppf": lambda q: loc + 2 * special.stdtrit(df, q),
        }  # fmt: skip

    return make


def normal(size):
    loc, scale = near(3, size), near(2, size)
    return ts.Normal(loc, scale), 6.0, {
        "logpdf": lambda x: -0.5 * ((x - loc) / scale) ** 2 - (np.log(scale) + LOG_ROOT),
        "cdf": lambda x: special.ndtr((x - loc) / scale),
        "ppf": lambda q: loc + scale * special.ndtri(q),
    }  # fmt: skip


def log_normal(size):
    mu = near(1, size)
    return ts.LogNormal(mu, 0.5), 4.0, {
        "cdf": lambda x: special.ndtr((np.log(x) - mu) / 0.5),
        "ppf": lambda q: np.exp(mu + 0.5 * special.ndtri(q)),
    }  # fmt: skip


def binomial(size):
    p = near(0.04, size)
    return ts.Binomial(1000, p), 45.0, {
        "logpdf": lambda k: k * np.log(p) + (1000 - k) * np.log1p(-p) - special.betaln(k + 1, 1001 - k) - np.log(1001),
        "cdf": lambda k: special.bdtr(k, 1000, p),
        "ppf": lambda q: np.ceil(special.bdtrik(q, 1000, p)),
    }  # fmt: skip


def poisson(size):
    rate = near(12, size)
    return ts.Poisson(rate), 14.0, {
        "logpdf": lambda k: k * np.log(rate) - rate - special.gammaln(k + 1),
        "cdf": lambda k: special.pdtr(k, rate),
        "ppf": lambda q: np.ceil(special.pdtrik(q, rate)),
    }  # fmt: skip


def simple(family, x, **formulas):
    """Of one positive parameter, with formulas that take it first."""

    def make(size):
        value = near(0.5, size)
        return family(value), x, {name: lambda x, f=formula: f(value, x) for name, formula in formulas.items()}

    return make


POSTERIORS = {
    "Beta, 400 successes": beta(400),
    "Beta, 5 successes": beta(5),
    "Gamma, 400 events": gamma(400),
    "Gamma, 5 events": gamma(5),
    "t, 500 values": student_t(500),
    "t, 10 values": student_t(10),
    "Normal": normal,
}
OTHERS = {
    "LogNormal": log_normal,
    "Binomial": binomial,
    "Poisson": poisson,
    "Exponential": simple(ts.Exponential, 3.0, cdf=lambda rate, x: -np.expm1(-x * rate)),
    "HalfNormal": simple(ts.HalfNormal, 0.7, cdf=lambda scale, x: special.erf(x / np.sqrt(2) / scale)),
    "HalfCauchy": simple(ts.HalfCauchy, 0.7, cdf=lambda scale, x: np.arctan2(x, scale) * (2 / np.pi)),
    "Uniform": simple(lambda low: ts.Uniform(low, 2), 0.7, cdf=lambda low, x: np.minimum((x - low) / (2 - low), 1)),
}
FAMILIES = POSTERIORS | OTHERS
METHODS = [(name, method) for name, make in FAMILIES.items() for method in make(1)[2]]


@pytest.mark.parametrize(("name", "method"), METHODS)
@SIZES
def test_method(versus, name, method, size):
    distribution, x, scipys = FAMILIES[name](size)
    x, ours, theirs = 0.975 if method == "ppf" else x, getattr(distribution, method), scipys[method]
    work, atol = f"`{method}`, {name}, {of(size)}", 1e-9 if method == "logpdf" else 0
    versus(work, lambda: ours(x), lambda: theirs(x), "`scipy.special`", rtol=1e-9, atol=atol)


@pytest.mark.parametrize("name", ["Beta, 400 successes", "Gamma, 5 events", "t, 500 values"])
@SIZES
def test_interval(versus, name, size):
    distribution, _, scipys = FAMILIES[name](size)
    inverse = scipys["ppf"]
    versus(
        f"`interval`, {name}, {of(size)}",
        distribution.interval,
        lambda: inverse(ENDS),
        "`scipy.special`",
        rtol=1e-9,
        summary=np.ravel,
    )


@pytest.mark.parametrize("size", [2, MANY])
def test_moments(versus, size):
    a, b = near(400, size), near(9600, size)
    arms = ts.Beta(a, b)

    def by_numpy():
        total = a + b
        mean = a / total
        return mean, np.sqrt(mean * (1 - mean) / (total + 1))

    versus(f"`mean` and `std`, Beta, {size:,}", lambda: (arms.mean(), arms.std()), by_numpy, "the formulas", rtol=1e-12)


@pytest.mark.parametrize("trials", [10, 10_000])
def test_predictive(versus, trials):
    posterior = ts.Beta(41, 961)

    def by_numpy():
        k = np.arange(trials // 20 + 1.0)
        logs = special.betaln(k + 41, trials + 961 - k) - special.betaln(k + 1, trials + 1 - k)
        return np.exp(logs - (special.betaln(41, 961) + np.log(trials + 1))).sum()

    versus(
        f"`predictive` and its `cdf`, {trials:,} trials",
        lambda: posterior.predictive(trials).cdf(trials // 20),
        by_numpy,
        "a sum of `betaln`",
        rtol=1e-9,
    )


@pytest.mark.parametrize("size", [2, MANY])
def test_from_counts(versus, size):
    successes, trials = near(400, size).astype(int), near(10_000, size).astype(int)
    versus(
        f"`Beta.from_counts`, {size:,} arms",
        lambda: ts.Beta.from_counts(successes, trials).parameters,
        lambda: (successes + 1.0, trials - successes + 1.0),
        "the formulas",
    )


@pytest.mark.parametrize("size", [2, MANY])
def test_from_moments(versus, size):
    n, mean, variance = near(500, size), near(30, size), near(900, size)
    versus(
        f"`StudentT.from_moments`, {size:,} arms",
        lambda: ts.StudentT.from_moments(n, mean, variance).parameters[:3],
        lambda: (n - 1, mean, np.sqrt(variance / n)),
        "the formulas",
        rtol=1e-12,
    )


def hurdle_by_numpy(samples):
    orders = [x[x > 0] for x in samples]
    return [len(x) + 1 for x in orders], [(x.mean(), x.var()) for x in orders]


@pytest.mark.parametrize("size", [100, 1_000_000])
@pytest.mark.parametrize("family", [ts.Beta, ts.StudentT, ts.Hurdle])
def test_from_samples(versus, family, size):
    rng = np.random.default_rng(0)
    samples = [(rng.random(size) < 0.2) * (1.0 if family is ts.Beta else rng.exponential(30, size)) for _ in "AB"]
    by_numpy = {
        ts.Beta: lambda: ([x.sum() + 1 for x in samples],),
        ts.StudentT: lambda: ([len(x) - 1 for x in samples], [(x.mean(), x.var()) for x in samples]),
        ts.Hurdle: lambda: hurdle_by_numpy(samples),
    }
    versus(
        f"`{family.__name__}.from_samples`, 2 arms of {size:,}",
        lambda: family.from_samples(samples).parameters,
        by_numpy[family],
        "`sum`, or `mean` and `var`",
        summary=lambda found: found[0],
    )


def fit_by_scipy(successes, trials):
    def loss(logs):
        a, b = np.exp(logs)
        total = special.digamma(a + b) - special.digamma(a + b + trials)
        slopes = [
            (special.digamma(a + successes) - special.digamma(a) + total).sum() * a,
            (special.digamma(b + trials - successes) - special.digamma(b) + total).sum() * b,
        ]
        return -(special.betaln(a + successes, b + trials - successes) - special.betaln(a, b)).sum(), -np.array(slopes)

    return np.exp(optimize.minimize(loss, [1.0, 4.0], jac=True, method="L-BFGS-B", tol=1e-12).x)


@pytest.mark.parametrize("size", [20, 5000])
def test_fit_prior(versus, size):
    rng = np.random.default_rng(0)
    trials = rng.integers(1000, 5000, size)
    successes = rng.binomial(trials, rng.beta(2, 100, size))
    versus(
        f"`Beta.fit_prior`, {size:,} arms",
        lambda: ts.Beta.fit_prior(successes, trials).parameters,
        lambda: fit_by_scipy(successes, trials),
        "L-BFGS with a gradient",
        rtol=1e-3,
    )
