"""The NumPy that tossup is timed against.

Functions that draw from posteriors are what people run today. The rest are what an expert would write in an afternoon:
vectorised across the batch, in chunks that stay in cache, with constants hoisted. They check nothing, and need only be
right for the benchmarks' inputs. As in tossup, the last axis is the arms.
"""

import math

import numpy as np
from numpy.polynomial import hermite_e, legendre
from scipy import optimize, special, stats

RNG = np.random.Generator(np.random.SFC64(0))  # NumPy's fastest bit generator
DRAWS = 20_000
LEVELS = np.array([0.025, 0.5, 0.975])


def in_chunks(function, a, b):
    """Apply `function` to a batch of tests, about 400 arms at a time, and join each of its results."""
    step = max(400 // a.shape[1], 1)
    chunks = [function(a[i : i + step], b[i : i + step]) for i in range(0, len(a), step)]
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def blocks(size, step=16_384):
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


# Comparing by sampling


def beta_draws(a, b, size=DRAWS):
    """Draws with a row for each arm, which reduces faster than a column for each."""
    return np.array([RNG.beta(*arm, size) for arm in zip(a, b, strict=True)])


def rank_draws(draws):
    """P(best) and expected loss."""
    best = draws.max(axis=0)
    return np.count_nonzero(draws == best, axis=1) / draws.shape[1], best.mean() - draws.mean(axis=1)


def rank_by_sampling(a, b):
    return rank_draws(beta_draws(a, b))


def compare_by_sampling(a, b):
    return compare_draws(beta_draws(a, b))


def compare_draws(draws):
    """P(best), loss and interval of each arm; then its chance to beat the first, and the quantiles of its lift."""
    lifts = draws[1:] / draws[0] - 1
    interval = np.quantile(draws, LEVELS[::2], axis=1).T
    return *rank_draws(draws), interval, (lifts > 0).mean(axis=1), np.quantile(lifts, LEVELS, axis=1).T


def rank_hurdles_by_sampling(arms, draws=100_000):
    orders = np.array([arm.scale / RNG.standard_gamma(arm.shape, draws) for arm in arms])
    return rank_draws(beta_draws(arms.a, arms.b, draws) * orders)


def rank_ratings_by_sampling(arms, draws=100_000):
    return rank_draws(np.array([RNG.dirichlet(alpha, draws) @ arms.scores for alpha in arms.concentration]))


# Comparing by integration


def gauss_panels(panels, order):
    """Nodes and weights on [0, 1], and the matrix that takes values at the nodes to integrals up to each node."""
    nodes, weights = legendre.leggauss(order)
    antiderivatives = legendre.legint(np.linalg.inv(legendre.legvander(nodes, order - 1)), lbnd=-1)
    within = np.kron(np.eye(panels), legendre.legvander(nodes, order) @ antiderivatives)
    before = np.kron(np.tri(panels, k=-1), np.tile(weights, (order, 1)))
    grid = np.add.outer(np.arange(panels), (1 + nodes) / 2).ravel() / panels
    return grid, np.tile(weights, panels) / (2 * panels), (within + before).T.copy() / (2 * panels)


GRID, WEIGHTS, CUMULATE = gauss_panels(5, 16)
REACH = 8.5  # standard deviations
HARMONICS = np.arange(1, 33)
WAVES = np.exp(-2j * np.pi * np.outer(HARMONICS, GRID))
Z = special.ndtri(LEVELS)
SKEW, SKEW_SQUARED, KURTOSIS = (Z**2 - 1) / 6, (5 * Z - 2 * Z**3) / 36, (Z**3 - 3 * Z) / 24


def tabulate_betas(a, b):
    """A grid that spans each test's arms, their densities for a unit of `GRID`, and their means."""
    total = a + b
    mean = a / total
    reach = REACH * np.sqrt(mean * b) / total
    low = np.maximum((mean - reach).min(axis=-1, keepdims=True), 0)
    width = (mean + reach).max(axis=-1, keepdims=True) - low
    x = low + width * GRID
    log_density = (a - 1)[..., None] * np.log(x)[..., None, :]
    log_density += (b - 1)[..., None] * np.log1p(-x)[..., None, :]
    log_density += (np.log(width) - special.betaln(a, b))[..., None]
    return x, np.exp(log_density, out=log_density), mean


def cumulate(density):
    return (density.reshape(-1, len(GRID)) @ CUMULATE).reshape(density.shape)


def rank_tabulated(x, density, cdf, mean):
    wins = density / (cdf + 1e-300)
    wins *= cdf.prod(axis=-2, keepdims=True)
    return wins @ WEIGHTS, (wins @ (WEIGHTS * x)[..., None]).sum(axis=-2) - mean


def rank_by_integration(a, b):
    """Our method, cut down to five equal panels, which is enough for ordinary counts."""
    x, density, mean = tabulate_betas(a, b)
    return rank_tabulated(x, density, cumulate(density), mean)


def lift_quantiles(a, b):
    """The Cornish-Fisher expansion of each log ratio to the first arm, from four cumulants."""
    shapes, orders = np.array([a, a + b])[..., None], np.arange(2, 5)
    cumulants = np.concatenate([special.digamma(shapes), special.zeta(orders, shapes) * [1, -2, 6]], axis=-1)
    of_logs = cumulants[0] - cumulants[1]
    of_ratios = of_logs[..., 1:, :] + of_logs[..., :1, :] * [-1, 1, -1, 1]
    mean, variance, third, fourth = (of_ratios[..., k, None] for k in range(4))
    skew, kurtosis = third / variance**1.5, fourth / variance**2
    return np.expm1(mean + np.sqrt(variance) * (Z + skew * (SKEW + skew * SKEW_SQUARED) + kurtosis * KURTOSIS))


def compare_by_integration(a, b):
    """The same results as `compare_by_sampling`."""
    x, density, mean = tabulate_betas(a, b)
    cdf = cumulate(density)
    interval = special.betaincinv(a[..., None], b[..., None], LEVELS[::2])
    beats_first = (density[..., 1:, :] * cdf[..., :1, :]) @ WEIGHTS
    return *rank_tabulated(x, density, cdf, mean), interval, beats_first, lift_quantiles(a, b)


def rank_hurdles_by_integration(arms):
    """Tabulate the density of each arm's log from its characteristic function, which is a ratio of gamma functions."""
    a, b, shape, scale = (values[:, None] for values in (arms.a, arms.b, arms.shape, arms.scale))
    mean = a / (a + b) * scale / (shape - 1)
    reach = REACH * np.sqrt(1 / a + 1 / shape)
    low, high = (np.log(mean) - reach).min(), (np.log(mean) + reach).max()
    it = 2j * np.pi / (high - low) * np.append(0, HARMONICS)
    log_cf = special.loggamma(a + it) - special.loggamma(a + b + it) + special.loggamma(shape - it)
    log_cf += it * (np.log(scale) - low) - log_cf[:, :1]
    density = 1 + 2 * (np.exp(log_cf[:, 1:]) @ WAVES).real
    return rank_tabulated(np.exp(low + (high - low) * GRID), density, cumulate(density), mean[:, 0])


def summarise_blocks(weighted_blocks, size):
    """Mean, its standard error, ESS and the mean weight, from blocks of values and their weights."""
    sums = np.zeros(5)
    for x, w in weighted_blocks:
        wx = w * x
        sums += w.sum(), w @ x, w @ w, wx @ w, wx @ wx
    w, wx, ww, wwx, wwxx = sums
    mean = wx / w
    return mean, np.sqrt(wwxx - 2 * mean * wwx + mean**2 * ww) / w, w**2 / ww, w / size


def weighted_summary(x, log_weights):
    """Mean, its standard error, ESS and log evidence."""
    top = log_weights.max()
    *summary, mean_weight = summarise_blocks(((x[i], np.exp(log_weights[i] - top)) for i in blocks(len(x))), len(x))
    return *summary, top + np.log(mean_weight)


def rockets_written_out(size):
    """The summary of A > B, after 1 success in 1 and 98 in 100, from uniform priors."""

    def particles(block):
        a, b = RNG.random((2, block.stop - block.start))
        return (a > b).astype(float), np.exp(np.log(a) + 98 * np.log(b) + 2 * np.log1p(-b))

    *summary, mean_weight = summarise_blocks(map(particles, blocks(size)), size)
    return *summary, np.log(special.comb(100, 98) * mean_weight)


def rockets_by_scipy(size):
    a, b = RNG.beta(1, 1, (2, size))
    return weighted_summary((a > b).astype(float), stats.binom.logpmf(1, 1, a) + stats.binom.logpmf(98, 100, b))


def systematic_by_search(log_weights, seed):
    offset = np.random.default_rng(seed).random()
    size, cumulative = len(log_weights), np.exp(log_weights - log_weights.max()).cumsum()
    return np.searchsorted(cumulative, (np.arange(size) + offset) * (cumulative[-1] / size))


def systematic_by_counting(log_weights, seed):
    """A point's ancestor is the number of particles whose share of the points ends at or before it."""
    size, ends = len(log_weights), log_weights - log_weights.max()
    np.exp(ends, out=ends).cumsum(out=ends)
    ends *= size / ends[-1]
    ends -= np.random.default_rng(seed).random()
    counts = np.bincount(np.ceil(ends, out=ends).astype(np.intp), minlength=size)[:size]
    return counts.cumsum(out=counts)


# Simulating experiments

HERMITE_NODES, HERMITE_WEIGHTS = hermite_e.hermegauss(6)
LOG_HERMITE_WEIGHTS = np.log(HERMITE_WEIGHTS) + HERMITE_NODES**2 / 2


def look_by_sampling(a, b, draws=2000):
    """For runs of two arms: the chance that the first is best, and that the champion is beaten by more than 1%."""
    sample = RNG.beta(a[..., None], b[..., None], (*a.shape, draws))
    first_wins = (sample[:, 0] > sample[:, 1]).mean(axis=1)
    champion = np.where(first_wins[:, None] > 0.5, sample[:, 0], sample[:, 1])
    return first_wins, (sample.max(axis=1) > 1.01 * champion).mean(axis=1)


def look_by_integration(a, b):
    """The same, by averaging the wider arm's CDF over Gauss-Hermite nodes in the log odds of the narrower."""
    first_is_narrow = a[:, 0] * b[:, 1] ** 2 < a[:, 1] * b[:, 0] ** 2
    (a, wide_a), (b, wide_b) = (np.where(first_is_narrow, shapes.T, shapes.T[::-1]) for shapes in (a, b))
    x = special.expit(np.log(a / b) + np.sqrt(1 / a + 1 / b) * HERMITE_NODES[:, None])
    log_weights = a * np.log(x) + b * np.log1p(-x) + LOG_HERMITE_WEIGHTS[:, None]
    weights = special.softmax(log_weights, axis=0)

    def wide_below(ratio):
        return (weights * special.betainc(wide_a, wide_b, np.minimum(ratio * x, 1))).sum(axis=0)

    narrow_wins = wide_below(1)
    below = wide_below(np.where(narrow_wins > 0.5, 1.01, 1 / 1.01))
    return np.where(first_is_narrow, narrow_wins, 1 - narrow_wins), np.where(narrow_wins > 0.5, 1 - below, below)


def bandit_experiment(look, rates, runs):
    """The days that each run takes, with 100 visitors a day and all unfinished runs advanced together."""
    a, b = np.ones((2, runs, 2))
    share, days, going = np.full(runs, 0.5), np.zeros(runs), np.arange(runs)
    for day in range(1, 1001):
        first = RNG.binomial(100, share.clip(0, 1))
        visitors = np.column_stack([first, 100 - first])
        successes = RNG.binomial(visitors, rates)
        a, b, days[going] = a + successes, b + (visitors - successes), day
        share, beaten = look(a, b)
        if day >= 14:
            going, share, a, b = (values[beaten > 0.05] for values in (going, share, a, b))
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


HUNDRED_NODES, HUNDRED_WEIGHTS = legendre.leggauss(100)


def spending_boundaries(shares, alpha=0.025):
    """O'Brien and Fleming's type, by recursive integration on 100 Gauss-Legendre nodes."""
    spent = np.diff(2 * special.ndtr(special.ndtri(alpha / 2) / np.sqrt(shares)), prepend=0)
    points, masses, heights = np.zeros(1), np.ones(1), []
    for share, step, chance in zip(shares, np.sqrt(np.diff(shares, prepend=0)), spent, strict=True):

        def excess(height, points=points, masses=masses, step=step, chance=chance):
            return math.log(masses @ special.ndtr((points - height) / step) / chance + 1e-300)

        heights.append(optimize.brentq(excess, 0, 12 * math.sqrt(share), xtol=1e-7))
        half = (heights[-1] + 6 * math.sqrt(share)) / 2
        nodes = heights[-1] - half + half * HUNDRED_NODES
        density = np.exp(-0.5 * ((nodes[:, None] - points) / step) ** 2) @ masses / (step * math.sqrt(2 * math.pi))
        points, masses = nodes, density * half * HUNDRED_WEIGHTS
    return np.array(heights) / np.sqrt(shares)


def group_sequential_days(rates, runs, visitors, passing, futile):
    """By z tests, which are near the exact chances at these counts. Runs that have stopped draw no more."""
    rng, days = np.random.default_rng(1), np.zeros(runs)
    running, first, second = np.arange(runs), 0, 0
    for day, (high, low) in enumerate(zip(passing, futile, strict=True), 1):
        first = first + rng.binomial(visitors, rates[0], len(running))
        second = second + rng.binomial(visitors, rates[1], len(running))
        total = first + second
        z = (second - first) / np.sqrt(total * (1 - total / (2 * day * visitors)))
        days[running], goes_on = day, (z < high) & (z > low)
        running, first, second = running[goes_on], first[goes_on], second[goes_on]
    return days


def pooled_components(prior, a, b):
    """The chances of a grid of spreads and levels, and the arms' conjugate posteriors there."""
    weights, deviations = prior.components(len(a))
    wins, losses = a - 1, b - 1
    rate = wins.sum() / (wins + losses).sum()
    variance = (deviations[:, None] / (1 - rate)) ** 2 / 2
    reach = np.sqrt(1 / wins.sum() + np.minimum(variance, 1) / len(a))
    level = special.expit(special.logit(rate) + reach * np.linspace(-5, 5, 21))
    worth = (1 / variance + 1) / (level * (1 - level)) - 2
    first, second = (worth * level).reshape(-1, 1), (worth * (1 - level)).reshape(-1, 1)
    logs = (special.betaln(first + wins, second + losses) - special.betaln(first, second)).sum(axis=1)
    chances = np.exp(logs - logs.max()) * (weights[:, None] * reach * level * (1 - level)).ravel()
    return chances / chances.sum(), first + wins, second + losses


def pooled_rank_by_sampling(prior, a, b):
    chances, *shapes = pooled_components(prior, a, b)
    counts = RNG.multinomial(DRAWS, chances)
    return rank_draws(RNG.beta(*(np.repeat(each.T, counts, axis=1) for each in shapes)))
