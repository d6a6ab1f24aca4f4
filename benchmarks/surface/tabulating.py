"""Comparisons in NumPy, for each family and at any counts: the method of `baselines`, with a grid that allows for skew.

Parameters have axes (test, arm). Closed forms are used where SciPy has them, and Cornish-Fisher expansions for the
quantiles of contrasts, though at a few successes those are right to only a few per cent.
"""

import numpy as np
from scipy import special

from baselines import GRID, KURTOSIS, LEVELS, REACH, SKEW, SKEW_SQUARED, WEIGHTS, Z, cumulate, rank_tabulated

ENDS = LEVELS[::2]


def in_chunks(function, *parameters):
    """About 400 arms at a time, which stay in cache."""
    step = max(400 // parameters[0].shape[1], 1)
    if len(parameters[0]) <= step:
        return function(*parameters)
    chunks = [function(*(p[i : i + step] for p in parameters)) for i in range(0, len(parameters[0]), step)]
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def span(low, high):
    low = low.min(axis=-1, keepdims=True)
    width = high.max(axis=-1, keepdims=True) - low
    return low + width * GRID, width


def cornish_fisher(mean, variance, third, fourth):
    mean, variance, third, fourth = (values[..., None] for values in (mean, variance, third, fourth))
    skew, kurtosis = third / variance**1.5, fourth / variance**2
    return mean + np.sqrt(variance) * (Z + skew * (SKEW + skew * SKEW_SQUARED) + kurtosis * KURTOSIS)


def log_gamma_cumulants(shape):
    higher = special.zeta(np.arange(2, 5), shape[..., None]) * [1, -2, 6]
    return np.concatenate([special.digamma(shape)[..., None], higher], axis=-1)


def quantiles_against_first(cumulants):
    return cornish_fisher(*np.moveaxis(cumulants[:, 1:] + cumulants[:, :1] * [-1, 1, -1, 1], -1, 0))


class Family:
    def rank(self, *parameters):
        x, density, mean = self.tabulate(*parameters)
        return rank_tabulated(x, density, cumulate(density), mean)

    def compare(self, *parameters):
        """P(best), loss, interval, the chance to beat the first arm, and the lift's quantiles."""
        if parameters[0].shape[1] == 2:
            chances, losses = self.rank(*parameters)
            beats_first = chances[:, 1:]
        else:
            x, density, mean = self.tabulate(*parameters)
            cdf = cumulate(density)
            chances, losses = rank_tabulated(x, density, cdf, mean)
            beats_first = (density[:, 1:] * cdf[:, :1]) @ WEIGHTS
        return chances, losses, self.interval(*(p[..., None] for p in parameters)), beats_first, self.lifts(*parameters)


def two_arms(first_wins, overshoot, lead):
    """From the first's chance, the leader's loss, and the second's lead."""
    losses = overshoot[:, None] + np.maximum(lead[:, None] * [1, -1], 0)
    return np.column_stack([first_wins, 1 - first_wins]), losses


class Beta(Family):
    def tabulate(self, a, b):
        total = a + b
        mean = a / total
        reach = REACH * np.sqrt(mean * b) / total + 8 / total
        x, width = span(np.maximum(mean - reach, 0), np.minimum(mean + reach, 1))
        logs = (a - 1)[..., None] * np.log(x)[:, None]
        logs += (b - 1)[..., None] * np.log1p(-x)[:, None]
        logs += (np.log(width) - special.betaln(a, b))[..., None]
        return x, np.exp(logs, out=logs), mean

    def interval(self, a, b):
        return special.betaincinv(a, b, ENDS)

    def lifts(self, a, b):
        return np.expm1(quantiles_against_first(log_gamma_cumulants(a) - log_gamma_cumulants(a + b)))

    def differences(self, a, b):
        total = a + b
        mean, lean = a / total, (b - a) / (total * (total + 2))
        variance = mean * (1 - mean) / (total + 1)
        fourth = (6 * variance * lean**2 * (total + 2) - 6 * variance**2) / (total + 3)
        return quantiles_against_first(np.stack([mean, variance, 2 * lean * variance, fourth], axis=-1))


class Gamma(Family):
    def tabulate(self, shape, rate):
        mean, reach = shape / rate, (REACH * np.sqrt(shape) + 8) / rate
        x, width = span(np.maximum(mean - reach, 0), mean + reach)
        logs = (shape - 1)[..., None] * np.log(x)[:, None] - rate[..., None] * x[:, None]
        logs += (np.log(width) + shape * np.log(rate) - special.gammaln(shape))[..., None]
        return x, np.exp(logs, out=logs), mean

    def rank(self, shape, rate):
        if shape.shape[1] > 2:
            return super().rank(shape, rate)
        (a, c), (first, second) = shape.T, rate.T
        x, lead = second / (first + second), c / second - a / first
        chance = special.betainc(c, a, x)
        moment = np.exp(c * np.log(x) + a * np.log1p(-x) - special.betaln(c, a))
        return two_arms(chance, moment * (1 / first + 1 / second) - lead * (chance - (lead < 0)), lead)

    def interval(self, shape, rate):
        return special.gammaincinv(shape, ENDS) / rate

    def lifts(self, shape, rate):
        share = special.betaincinv(shape[:, 1:, None], shape[:, :1, None], LEVELS)
        return share / (1 - share) * (rate[:, :1] / rate[:, 1:])[..., None] - 1


class Normal(Family):
    def tabulate(self, loc, scale):
        x, width = span(loc - REACH * scale, loc + REACH * scale)
        z = (x[:, None] - loc[..., None]) / scale[..., None]
        return x, np.exp(-0.5 * z * z) * (width / scale / np.sqrt(2 * np.pi))[..., None], loc

    def rank(self, loc, scale):
        if loc.shape[1] > 2:
            return super().rank(loc, scale)
        lead, deviation = loc[:, 1] - loc[:, 0], np.sqrt(scale[:, 0] ** 2 + scale[:, 1] ** 2)
        z = lead / deviation
        chance = special.ndtr(-z)
        return two_arms(chance, deviation * np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi) - lead * (chance - (z < 0)), lead)

    def interval(self, loc, scale):
        return loc + scale * Z[::2]

    def lifts(self, loc, scale):
        """Fieller's roots."""
        x, y, vx, vy = (values[..., None] for values in (loc[:, :1], loc[:, 1:], scale[:, :1] ** 2, scale[:, 1:] ** 2))
        return (x * y + Z * np.sqrt(x * x * vy + y * y * vx - Z * Z * vx * vy)) / (x * x - Z * Z * vx) - 1


class StudentT(Family):
    def tabulate(self, df, loc, scale):
        reach = (REACH + 60 / df) * scale
        x, width = span(loc - reach, loc + reach)
        z = (x[:, None] - loc[..., None]) / (scale * np.sqrt(df))[..., None]
        logs = np.log1p(z * z) * ((df + 1) / -2)[..., None]
        logs += (np.log(width / (scale * np.sqrt(df))) - special.betaln(df / 2, 0.5))[..., None]
        return x, np.exp(logs, out=logs), loc

    def interval(self, df, loc, scale):
        return loc + scale * special.stdtrit(df, ENDS[1]) * [-1, 1]

    def lifts(self, df, loc, scale):
        return Normal().lifts(loc, scale * np.sqrt(df / (df - 2)))


class Hurdle(Family):
    """The density of each arm's log comes from its characteristic function, which is a ratio of Gamma functions."""

    harmonics = np.arange(33)
    waves = np.exp(-2j * np.pi * np.outer(harmonics[1:], GRID))

    def tabulate(self, a, b, shape, scale):
        mean, reach = a / (a + b) * scale / (shape - 1), REACH * np.sqrt(1 / a + 1 / shape)
        logs, width = span(np.log(mean) - reach, np.log(mean) + reach)
        a, b, shape, it = a[..., None], b[..., None], shape[..., None], 2j * np.pi / width[..., None] * self.harmonics
        log_cf = special.loggamma(a + it) - special.loggamma(a + b + it) + special.loggamma(shape - it)
        log_cf += it * (np.log(scale) - (logs[:, :1] - width * GRID[0]))[..., None] - log_cf[..., :1]
        return np.exp(logs), 1 + 2 * (np.exp(log_cf[..., 1:]) @ self.waves).real, mean

    def cumulants(self, a, b, shape, scale):
        found = log_gamma_cumulants(a) - log_gamma_cumulants(a + b) + log_gamma_cumulants(shape) * [-1, 1, -1, 1]
        found[..., 0] += np.log(scale)
        return found

    def interval(self, *parameters):
        return np.exp(cornish_fisher(*np.moveaxis(self.cumulants(*(p[..., 0] for p in parameters)), -1, 0))[..., ::2])

    def lifts(self, *parameters):
        return np.expm1(quantiles_against_first(self.cumulants(*parameters)))
