"""Estimates under weights: `Particles`, and `evaluate_policy`. Times include building the particles."""

import numpy as np
import pytest
from scipy import stats

import tossup as ts

import baselines

SIZES = pytest.mark.parametrize("size", [1000, 1_000_000])


def particles(size):
    x = np.random.default_rng(0).normal(size=size)
    return x, stats.norm.logpdf(x, 1, 0.8) - stats.norm.logpdf(x)


@SIZES
def test_summary(versus, size):
    x, log_weights = particles(size)

    def ours():
        weighted = ts.Particles(x, log_weights)
        return weighted.mean(), weighted.std_error(), weighted.ess, weighted.log_evidence

    work = f"Mean, error, ESS and evidence, {size:,} particles"
    versus(work, ours, lambda: baselines.weighted_summary(x, log_weights), "sums in blocks", rtol=1e-9)


@SIZES
def test_interval(versus, size):
    x, log_weights = particles(size)

    def by_numpy():
        order = x.argsort()
        cumulative = np.exp(log_weights - log_weights.max())[order].cumsum()
        return x[order[cumulative.searchsorted(cumulative[-1] * baselines.LEVELS[::2])]]

    work = f"A weighted interval, {size:,} particles"
    versus(work, lambda: ts.Particles(x, log_weights).interval(), by_numpy, "`argsort` and `cumsum`", atol=1e-4)


@SIZES
def test_resampling(versus, size):
    x, log_weights = particles(size)
    rng = ts.random.default_rng(0)
    versus(
        f"Systematic resampling, {size:,} particles",
        lambda: ts.Particles(x, log_weights).resample_indices(rng=rng),
        lambda: baselines.systematic_by_counting(log_weights, baselines.RNG),
        "`ceil`, `bincount` and `cumsum`",
        atol=4 / np.sqrt(size),
        summary=lambda rows: x[rows].mean(),
    )


def pareto_k(weights):
    """Zhang and Stephens' estimate, from the largest."""
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights)))) + 1
    tail = np.sort(np.partition(weights, -count)[-count:])
    excess = tail[1:] - tail[0]
    size, points = len(excess), 30 + int(np.sqrt(len(excess)))
    theta = (np.sqrt(points / (np.arange(points) + 0.5)) - 1) / (3 * excess[int(size / 4 + 0.5) - 1]) - 1 / excess[-1]
    k = np.log1p(theta[:, None] * excess).mean(axis=1)
    logs = size * (np.log(theta / k) - k)
    belief = np.exp(logs - logs.max())
    return (size * np.log1p(belief @ theta / belief.sum() * excess).mean() + 5) / (size + 10)


@SIZES
def test_pareto_k(versus, size):
    x, log_weights = particles(size)
    versus(
        f"`pareto_k`, {size:,} particles",
        lambda: ts.Particles(x, log_weights).pareto_k,
        lambda: pareto_k(np.exp(log_weights - log_weights.max())),
        "`partition`, and the fit",
        atol=1e-6,
    )


@SIZES
def test_evaluate_policy(versus, size):
    rng = np.random.default_rng(0)
    rewards, logged = (rng.random(size) < 0.1).astype(float), rng.uniform(0.2, 0.6, size)
    target = logged * rng.uniform(0.5, 1.5, size)

    def ours():
        found = ts.evaluate_policy(rewards, logged=logged, target=target)
        return found.value, found.std_error, found.ess, found.pareto_k

    def by_numpy():
        weights = target / logged
        total = weights.sum()
        value = weights @ rewards / total
        errors = weights * (rewards - value)
        return value, np.sqrt(errors @ errors) / total, total**2 / (weights @ weights), pareto_k(weights)

    versus(f"`evaluate_policy`, {size:,} rows", ours, by_numpy, "five lines, and the Pareto fit", rtol=1e-6)
