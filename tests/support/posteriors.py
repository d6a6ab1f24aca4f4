"""Models whose posteriors are known from a formula or a grid. Each function gives a `Case`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import tossup as ts


class Case(NamedTuple):
    model: Callable
    moments: dict  # the mean and deviation of some of its values
    log_evidence: float


def on_grid(model, log_density, **axes):
    """Sum over evenly spaced axes. `log_density` takes them, and may also give other values' moments at each point."""
    points = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij", sparse=True), strict=True))
    found = log_density(**points)
    log, others = found if isinstance(found, tuple) else (found, {})
    weights, moments = special.softmax(log), {}
    for name, (mean, variance) in ({name: (x, 0) for name, x in points.items()} | others).items():
        centre = np.sum(weights * mean)
        moments[name] = centre, np.sqrt(np.sum(weights * (variance + (mean - centre) ** 2)))
    return Case(model, moments, special.logsumexp(log) + sum(np.log(x[1] - x[0]) for x in axes.values()))


def midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def regression(x, y, width=1000, top=100):
    """Vague priors on the coefficients, and on the noise."""

    def model(m):
        beta = m.simulate("beta", ts.Normal(0, width), size=x.shape[1])
        m.observe(y, ts.Normal(beta @ x.T, m.simulate("sigma", ts.Uniform(0, top))))
        return {"first": beta[:, 0]}

    u, s, vt = np.linalg.svd(x, full_matrices=False)
    along = u.T @ y
    rest, free = np.sum((y - u @ along) ** 2), len(y) - len(s)

    def log_density(sigma):
        noise = sigma[:, None] ** 2
        variances = noise + (width * s) ** 2
        log = stats.norm.logpdf(along, 0, np.sqrt(variances)).sum(axis=1) - rest / 2 / sigma**2
        first = (width**2 * s * along / variances) @ vt[:, 0], (width**2 * noise / variances) @ vt[:, 0] ** 2
        return log - free * np.log(sigma * np.sqrt(2 * np.pi)) - np.log(top), {"first": first}

    return on_grid(model, log_density, sigma=midpoints(0, min(4 * np.sqrt(rest / free), top), 4000))


def groups_of_eight():
    return regression(np.eye(8)[np.arange(64) // 8], np.random.default_rng(0).normal(5, 1, 64), width=100)


def random_regression(rows, columns, seed=0):
    """Correlated predictors on unequal scales, far from 0."""
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) + 3) * np.logspace(-1, 2, columns)
    x[:, 0] = 1
    return regression(x, x @ rng.normal(size=columns) + 2 * rng.normal(size=rows))


def beta_binomial(successes, trials, spreads=(0, 2)):
    """Every group's rate is a latent. The prior on the Beta's size is that of Gelman and others' rat tumours."""

    def model(m):
        mean, size = m.simulate("mean", ts.Uniform(0, 1)), m.simulate("spread", ts.Uniform(0, 2)) ** -2
        rates = m.simulate("rates", ts.Beta(mean * size, (1 - mean) * size), size=len(trials))
        m.observe(successes, ts.Binomial(trials, rates))
        return {"first": rates[:, 0]}

    def log_density(mean, spread):
        a, b = mean / spread**2, (1 - mean) / spread**2
        log = sum(stats.betabinom.logpmf(k, n, a, b) for k, n in zip(successes, trials, strict=True))
        return log - np.log(2), {"first": stats.beta.stats(a + successes[0], b + trials[0] - successes[0])}

    centre = np.mean(successes / trials)
    reach = min(40 * centre / len(trials) ** 0.5 / 4, centre)
    means = midpoints(centre - reach, centre + reach, 80)
    return on_grid(model, log_density, mean=means, spread=midpoints(*spreads, 120))


def segments(count, seed=0, scale=0.4):
    """Successes and trials. Some segments have a handful of users, and others thousands."""
    rng = np.random.default_rng(seed)
    trials = np.ceil(rng.lognormal(4.5, 1.2, count))
    return rng.binomial(trials.astype(int), special.expit(rng.normal(-2.5, scale, count))).astype(float), trials


def logit_normal(count, centred, scale=0.4):
    successes, trials = segments(count, scale=scale)

    def model(m):
        mu, tau = m.simulate("mu", ts.Normal(0, 5)), m.simulate("tau", ts.HalfNormal(1))
        if centred:
            logits = m.simulate("logits", ts.Normal(mu, tau), size=count)
        else:
            logits = mu + tau * m.simulate("z", ts.Normal(0, 1), size=count)
        m.observe(successes, ts.Binomial(trials, logits=logits))

    def log_density(mu, tau):
        logits = midpoints(-9, 3, 3000)
        likelihood = stats.binom.pmf(successes, trials, special.expit(logits[:, None]))
        prior = special.softmax(stats.norm.logpdf(logits, mu[..., None], tau[..., None]), axis=-1)
        return (
            np.log(prior @ likelihood + 1e-300).sum(axis=-1) + stats.norm.logpdf(mu, 0, 5) + stats.halfnorm.logpdf(tau)
        )

    reach = 5 / count**0.5
    taus = midpoints(max(scale - reach, 0), scale + reach, 60)
    return on_grid(model, log_density, mu=midpoints(-2.5 - reach, -2.5 + reach, 40), tau=taus)


def random_walk(days):
    rng = np.random.default_rng(0)
    y = 10 + np.cumsum(0.2 * rng.normal(size=days)) + rng.normal(size=days)

    def model(m):
        step, noise = m.simulate("step", ts.HalfNormal(1)), m.simulate("noise", ts.HalfNormal(5))
        level = m.simulate("start", ts.Normal(0, 100)) + step * np.cumsum(m.simulate("z", ts.Normal(0, 1), days), 1)
        m.observe(y, ts.Normal(level, noise))

    walk, axes = np.linalg.eigh(np.minimum.outer(*[np.arange(1, days + 1)] * 2))
    data, ones = axes.T @ y, 100 * axes.sum(axis=0)

    def log_density(step, noise):
        variances = step[..., None] ** 2 * walk + noise[..., None] ** 2
        # The start adds one direction to the covariance, which the Sherman-Morrison formula inverts.
        gain, cross = 1 + np.sum(ones**2 / variances, axis=-1), np.sum(ones * data / variances, axis=-1)
        log = stats.norm.logpdf(data, 0, np.sqrt(variances)).sum(axis=-1) + (cross**2 / gain - np.log(gain)) / 2
        return log + stats.halfnorm.logpdf(step) + stats.halfnorm.logpdf(noise, 0, 5)

    return on_grid(model, log_density, step=midpoints(0, 1, 100), noise=midpoints(0.4, 1.8, 100))


def logistic(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, rows)
    y = rng.random(rows) < special.expit(0.5 * x - 3)

    def model(m):
        m.observe(y, ts.Bernoulli(logits=m.simulate("a", ts.Normal(0, 10)) + m.simulate("b", ts.Normal(0, 10)) * x))

    def log_density(a, b):
        log = np.vectorize(lambda a, b: (a + b * x) @ y - np.log1p(np.exp(a + b * x)).sum())(a, b)
        return log + stats.norm.logpdf(a, 0, 10) + stats.norm.logpdf(b, 0, 10)

    reach = 65 / rows**0.5
    return on_grid(model, log_density, a=-3 + midpoints(-reach, reach, 41), b=0.5 + midpoints(-reach, reach, 41) / 2.6)


def eight_schools(centred):
    """Rubin's (1981) effects of coaching, with their standard errors."""
    y, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def model(m):
        mu, tau = m.simulate("mu", ts.Normal(0, 5)), m.simulate("tau", ts.HalfCauchy(5))
        if centred:
            effects = m.simulate("effects", ts.Normal(mu, tau), size=8)
        else:
            effects = mu + tau * m.simulate("z", ts.Normal(0, 1), size=8)
        m.observe(y, ts.Normal(effects, errors))

    def log_density(mu, tau):
        log = stats.norm.logpdf(y, mu[..., None], np.hypot(tau[..., None], errors)).sum(axis=-1)
        return log + stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5)

    return on_grid(model, log_density, mu=midpoints(-20, 30, 50), tau=midpoints(0, 120, 1200))


def unequal_modes(dimensions, narrow, wide):
    def model(m):
        x, z = m.simulate("x", ts.Uniform(-2, 2), dimensions), m.simulate("z", ts.Bernoulli(0.8))
        m.observe(np.zeros(dimensions), ts.Normal(x - np.where(z, 0.6, -0.6), np.where(z, narrow, wide)))

    return Case(model, {"z": (0.8, 0.4)}, -dimensions * np.log(4))


def rate(successes, trials, a=1, b=1):
    posterior = stats.beta(a + successes, b + trials - successes)
    return Case(
        lambda m: m.observe(successes, ts.Binomial(trials, m.simulate("p", ts.Beta(a, b)))),
        {"p": (posterior.mean(), posterior.std())},
        stats.betabinom.logpmf(successes, trials, a, b),
    )


def shares():
    counts, prior = np.array([12, 0, 5, 30]), np.array([1, 0.5, 2, 1])

    def model(m):
        p = m.simulate("p", ts.Dirichlet(prior))
        m.observe(np.repeat(np.arange(4), counts), ts.Categorical(p))

    posterior = stats.dirichlet(prior + counts)
    log_evidence = (
        stats.dirichlet.logpdf([0.25] * 4, prior) + counts.sum() * np.log(0.25) - posterior.logpdf([0.25] * 4)
    )
    return Case(model, {"p": (posterior.mean(), np.sqrt(posterior.var()))}, log_evidence)


def change_point():
    days = np.arange(60)
    y = np.random.default_rng(0).poisson(np.where(days < 25, 3, 1.5))

    def model(m):
        day, rates = m.simulate("day", ts.Categorical(np.full(60, 1 / 60))), m.simulate("rates", ts.Gamma(1, 0.5), 2)
        m.observe(y, ts.Poisson(np.where(days < day, rates[:, [0]], rates[:, [1]])))

    def log_density(day):
        before = np.cumsum(y) - y
        parts = [(before, day), (y.sum() - before, 60 - day)]
        log = sum(np.log(0.5) + special.gammaln(1 + k) - (1 + k) * np.log(0.5 + n) for k, n in parts)
        return log - special.gammaln(y + 1).sum() - np.log(60)

    return on_grid(model, log_density, day=days)


def outliers():
    y = np.r_[np.random.default_rng(0).normal(1, 1, 12), 9, -14]

    def model(m):
        m.observe(y, ts.StudentT(2, m.simulate("mu", ts.Normal(0, 20)), m.simulate("scale", stats.invgamma(2))))

    def log_density(mu, scale):
        log = stats.t.logpdf(y, 2, mu[..., None], scale[..., None]).sum(axis=-1)
        return log + stats.norm.logpdf(mu, 0, 20) + stats.invgamma.logpdf(scale, 2)

    return on_grid(model, log_density, mu=midpoints(-3, 5, 120), scale=midpoints(0, 6, 200))


def banana():
    """Only a product is observed, so the posterior lies along two branches of a curve."""

    def model(m):
        m.observe(1, ts.Normal(m.simulate("a", ts.Normal(0.3, 1)) * m.simulate("b", ts.Normal(0, 1)), 0.2))

    def log_density(a):
        return stats.norm.logpdf(a, 0.3) + stats.norm.logpdf(1, 0, np.hypot(a, 0.2))

    return on_grid(model, log_density, a=midpoints(-7, 7, 2000))


def survival():
    """Weibull lifetimes, of which those past a time are known only to be longer."""
    times = 10 * np.random.default_rng(0).weibull(1.5, 40)
    seen, censored = times[times < 12], np.sum(times >= 12)

    def model(m):
        shape, scale = m.simulate("shape", ts.LogNormal(0, 1)), m.simulate("scale", ts.Exponential(0.05))
        m.observe(seen, stats.weibull_min(shape, scale=scale))
        m.factor(-censored * (12 / scale) ** shape)

    def log_density(shape, scale):
        log = stats.weibull_min.logpdf(seen, shape[..., None], scale=scale[..., None]).sum(axis=-1)
        log += censored * stats.weibull_min.logsf(12, shape, scale=scale)
        return log + stats.lognorm.logpdf(shape, 1) + stats.expon.logpdf(scale, 0, 20)

    return on_grid(model, log_density, shape=midpoints(0, 4, 100), scale=midpoints(3, 60, 300))
