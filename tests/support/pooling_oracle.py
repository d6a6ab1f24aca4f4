"""The pooled model by brute force: a fine grid of the arms' shared baseline, and SciPy's densities."""

import numpy as np
from scipy import special, stats


def conditionals(posterior, deviation, baseline, unit):
    """Each arm's log likelihood and posterior, given the baseline. Arrays have axes (baseline, arm)."""
    kind, variance, baseline = type(posterior).__name__, deviation**2 / 2, baseline[:, None]
    if kind == "Beta":
        wins, losses, mean = posterior.a - 1, posterior.b - 1, special.expit(baseline)
        variance *= (((wins + losses).sum() + 2) / (losses.sum() + 1)) ** 2
        worth = np.minimum((1 / variance + 1) / (mean * (1 - mean)) - 2, 4e11)
        a, b = mean * worth, (1 - mean) * worth
        logs = special.betaln(a + wins, b + losses) - special.betaln(a, b)
        return logs.sum(axis=1) + np.log(mean * (1 - mean))[:, 0], stats.beta(a + wins, b + losses)
    if kind == "Gamma":
        events, shape = posterior.shape - 1, 1 / variance + 1
        rate = shape / np.exp(baseline)
        logs = stats.nbinom.logpmf(events, shape, rate / (rate + posterior.rate))
        return logs.sum(axis=1) + baseline[:, 0], stats.gamma(shape + events, scale=1 / (rate + posterior.rate))
    variance, noise = variance * unit**2, posterior.scale**2
    keep, gap, width = variance / (variance + noise), posterior.loc - baseline, np.sqrt(variance + noise)
    if kind == "Normal":
        return stats.norm.logpdf(gap, 0, width).sum(axis=1), stats.norm(baseline + keep * gap, np.sqrt(keep * noise))
    df = posterior.df
    scale = np.sqrt(keep * noise * (df + (gap / width) ** 2) / (df + 1))
    return stats.t.logpdf(gap, df, 0, width).sum(axis=1), stats.t(df + 1, baseline + keep * gap, scale)


def components(posterior, prior):
    """For each spread, the weights of its baselines and the arms' posteriors there."""
    is_mean = hasattr(posterior, "loc")
    unit, span = None, (-25, 25)
    if is_mean:
        precision = posterior.scale**-2.0
        unit = np.sqrt((precision @ posterior.loc**2 + 1) / precision.sum())
        span = posterior.loc.mean() + np.array([-30, 30]) * (unit + posterior.scale.max())
    found = []
    for weight, deviation in zip(*prior.components(len(posterior)), strict=True):
        baseline = np.linspace(*span, 201)
        for _ in range(5):
            logs, _ = conditionals(posterior, deviation, baseline, unit)
            inside = np.flatnonzero(logs > np.nanmax(logs) - 22)
            baseline = np.linspace(baseline[max(inside[0] - 1, 0)], baseline[min(inside[-1] + 1, 200)], 201)
        logs, arms = conditionals(posterior, deviation, baseline, unit)
        found.append((logs + np.log(weight * (baseline[1] - baseline[0])), arms))
    total = special.logsumexp([logs for logs, _ in found])
    return [(np.exp(logs - total), arms) for logs, arms in found]


def draws(posterior, prior, size, rng):
    parts = components(posterior, prior)
    chances = np.ravel([weights for weights, _ in parts])
    counts = rng.multinomial(size, chances / chances.sum()).reshape(len(parts), -1)
    found = []
    for repeats, (_, arms) in zip(counts, parts, strict=True):
        spread_out = np.broadcast_arrays(*arms.args, *arms.kwds.values(), np.empty((len(repeats), 1)))[:-1]
        values = [np.repeat(parameter, repeats, axis=0) for parameter in spread_out]
        keywords = dict(zip(arms.kwds, values[len(arms.args) :], strict=True))
        found.append(arms.dist.rvs(*values[: len(arms.args)], **keywords, random_state=rng))
    return np.concatenate(found)


def summed(posterior, prior, answer):
    """The weighted sum of an answer for independent arms, over every baseline of every spread."""
    total = 0
    for weights, arms in components(posterior, prior):
        kept = weights > 1e-13
        parameters = [*arms.args, *(1 / scale for scale in arms.kwds.values())]
        parameters = np.broadcast_arrays(*parameters, np.empty((len(kept), 1)))[:-1]
        if kept.any():
            total = total + np.tensordot(weights[kept], answer(type(posterior)(*(p[kept] for p in parameters))), 1)
    return total
