"""The best honest pure NumPy for each job. Each benchmark checks that its baseline gives our answer."""

import numpy as np
from numpy.polynomial import legendre

DRAWS = 20_000
RNG = np.random.default_rng(0)


def rank_draws(draws):
    """P(best) and loss from draws with a row for each arm, which reduces faster than a column for each."""
    best = draws.max(axis=0)
    return np.count_nonzero(draws == best, axis=1) / draws.shape[1], best.mean() - draws.mean(axis=1)


def beta_draws(a, b, size=DRAWS):
    return np.array([RNG.beta(*arm, size) for arm in zip(a, b, strict=True)])


def rank_by_sampling(a, b):
    return rank_draws(beta_draws(a, b))


def compare_by_sampling(a, b):
    draws = beta_draws(a, b)
    lifts = draws[1:] / draws[0] - 1
    return (
        *rank_draws(draws),
        np.quantile(draws, [0.025, 0.975], axis=1),
        np.quantile(lifts, [0.025, 0.5, 0.975], axis=1),
        (lifts > 0).mean(axis=1),
    )


_NODES, _WEIGHTS = legendre.leggauss(16)
_PARTIAL = (legendre.legvander(_NODES, 16) @ legendre.legint(np.linalg.inv(legendre.legvander(_NODES, 15)), lbnd=-1)).T
_GRID = (np.arange(5)[:, None] + (1 + _NODES) / 2) / 5


def rank_by_integration(a, b):
    """Our method, cut down to five equal panels, which is enough for ordinary counts."""
    mean = a / (a + b)
    reach = 8.5 * np.sqrt(mean * (1 - mean) / (a + b))
    low, high = (mean - reach).min(), (mean + reach).max()
    x = low + (high - low) * _GRID
    log_density = np.multiply.outer(a - 1, np.log(x)) + np.multiply.outer(b - 1, np.log1p(-x))
    density = np.exp(log_density - log_density.max(axis=(1, 2), keepdims=True))
    mass = density @ _WEIGHTS
    cdf = (mass.cumsum(axis=1) - mass)[..., None] + density @ _PARTIAL + 1e-300
    wins = density / cdf * (cdf / mass.sum(axis=1)[:, None, None]).prod(axis=0) * _WEIGHTS
    return wins.sum(axis=(1, 2)), (wins * x).sum() - mean


def weighted_summary(x, log_weights):
    top = log_weights.max()
    w = log_weights - top
    np.exp(w, out=w)
    total = w.sum()
    mean = w @ x / total
    deviations = x - mean
    deviations *= w
    return mean, np.sqrt(deviations @ deviations) / total, total**2 / (w @ w), top + np.log(total / len(w))


def systematic(log_weights, offset):
    cumulative = np.exp(log_weights - log_weights.max()).cumsum()
    return np.searchsorted(cumulative, (np.arange(len(cumulative)) + offset) * (cumulative[-1] / len(cumulative)))


def bandit_experiment(rates, runs, draws=2000):
    """The days that each run takes, with all unfinished runs advanced together."""
    successes, trials = np.zeros((2, runs, 2))
    share, days, going = np.full(runs, 0.5), np.zeros(runs), np.arange(runs)
    for day in range(1, 1001):
        first = RNG.binomial(100, share)
        visitors = np.column_stack([first, 100 - first])
        successes, trials = successes + RNG.binomial(visitors, rates), trials + visitors
        sample = RNG.beta(1 + successes[..., None], 1 + (trials - successes)[..., None], (len(going), 2, draws))
        share, days[going] = (sample[:, 0] > sample[:, 1]).mean(axis=1), day
        if day >= 14:
            champion = np.where(share[:, None] > 0.5, sample[:, 0], sample[:, 1])
            keep = (np.maximum(sample[:, 0], sample[:, 1]) <= 1.01 * champion).mean(axis=1) < 0.95
            going, share, successes, trials = going[keep], share[keep], successes[keep], trials[keep]
        if not len(going):
            break
    return days


def per_visitor_thompson(rates, runs, visitors):
    """Each run's trials by arm."""
    a, b = np.ones((2, runs, len(rates)))
    rates, starts = np.array(rates), np.arange(runs) * len(rates)
    for _ in range(visitors):
        chosen = RNG.beta(a, b).argmax(axis=1)
        converted = RNG.random(runs) < rates[chosen]
        a.ravel()[starts + chosen] += converted
        b.ravel()[starts + chosen] += ~converted
    return a + b - 2
