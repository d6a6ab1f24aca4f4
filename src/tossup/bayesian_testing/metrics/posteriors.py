"""Draws from each model's posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.bayesian_testing import _means as means
from tossup.bayesian_testing import _models as models
from tossup.bayesian_testing._variants import checked
from tossup.comparison.draws import draw_count
from tossup.distributions import Beta, Dirichlet, Gamma, Prior, Statistics, StudentT
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.random import Seed


def beta_posteriors_all(
    totals: ArrayLike,
    positives: ArrayLike,
    sim_count: int,
    a_priors_beta: ArrayLike,
    b_priors_beta: ArrayLike,
    seed: Seed = None,
) -> Floats:
    """Draw conversion rates.

    Parameters
    ----------
    totals, positives : array_like
        Each variant's trials and successes.
    sim_count : int
        Draws for each variant.
    a_priors_beta, b_priors_beta : array_like
        The shapes of each Beta prior.
    seed : int or Generator, optional
        By default, fresh entropy.

    Returns
    -------
    ndarray
        With a row for each variant.
    """
    return Beta(a_priors_beta, b_priors_beta).update(positives, totals).sample(sim_count, seed).T


def pois_gamma_posteriors_all(
    totals: ArrayLike,
    sums: ArrayLike,
    sim_count: int,
    a_priors_gamma: ArrayLike,
    b_priors_gamma: ArrayLike,
    seed: Seed = None,
) -> Floats:
    """Draw Poisson rates.

    Parameters
    ----------
    totals, sums : array_like
        Each variant's number of counts, and their sum.
    sim_count : int
        Draws for each variant.
    a_priors_gamma, b_priors_gamma : array_like
        The shape and rate of each Gamma prior.
    seed : int or Generator, optional
        By default, fresh entropy.

    Returns
    -------
    ndarray
        With a row for each variant.
    """
    return Gamma(a_priors_gamma, b_priors_gamma).update(sums, totals).sample(sim_count, seed).T


def exp_gamma_posteriors_all(
    totals: ArrayLike,
    sums: ArrayLike,
    sim_count: int,
    a_priors_gamma: ArrayLike,
    b_priors_gamma: ArrayLike,
    seed: Seed = None,
) -> Floats:
    """Draw exponential rates (not means).

    Parameters
    ----------
    totals, sums : array_like
        Each variant's number of values, and their sum.
    sim_count : int
        Draws for each variant.
    a_priors_gamma, b_priors_gamma : array_like
        The shape and rate of each Gamma prior.
    seed : int or Generator, optional
        By default, fresh entropy.

    Returns
    -------
    ndarray
        With a row for each variant.
    """
    prior = Prior(Gamma.family, (a_priors_gamma, b_priors_gamma))
    return Gamma.from_statistics(Statistics.of_counts(totals, sums), prior).sample(sim_count, seed).T


def _one_variant(*arguments: float | None, logs: bool) -> StudentT:
    """The posterior from the normal model's three statistics, and then its four priors."""
    names = models.NORMAL.statistics
    variant = checked(models.NORMAL, dict(zip((*names, *models.NORMAL_PRIORS), arguments, strict=True)), 0)
    return means.posterior([variant], names, orders=False, logs=logs)[0]


def normal_posteriors(
    total: float,
    sums: float,
    sums_2: float,
    sim_count: int = 20000,
    prior_m: float | None = None,
    prior_a: float = 0,
    prior_b: float = 0,
    prior_w: float | None = None,
    seed: Seed = None,
) -> tuple[Floats, Floats]:
    """Draw the mean and variance of one variant's normal values.

    Parameters
    ----------
    total, sums, sums_2 : float
        The number of values, their sum, and the sum of their squares.
    sim_count : int
        The number of draws.
    prior_m, prior_w : float, optional
        The prior mean, and how many values it is worth. With neither, the prior on the mean is flat. Given one, the
        other defaults to 1 (the mean) or 0.01 (the weight).
    prior_a, prior_b : float
        The shape and scale of the inverse Gamma prior on the variance.
    seed : int or Generator, optional
        By default, fresh entropy.

    Returns
    -------
    means, variances : ndarray
        Paired draws, each with shape ``(sim_count,)``.
    """
    posterior = _one_variant(total, sums, sums_2, prior_m, prior_a, prior_b, prior_w, logs=False)
    return means.draw(posterior, sim_count, default_rng(seed), logs=False)


def lognormal_posteriors(
    total: float,
    sum_logs: float,
    sum_logs_2: float,
    sim_count: int = 20000,
    prior_m: float | None = None,
    prior_a: float = 0,
    prior_b: float = 0,
    prior_w: float | None = None,
    seed: Seed = None,
) -> Floats | list[float]:
    """Draw the mean of one variant's lognormal values. The priors are on their logs.

    Parameters
    ----------
    total, sum_logs, sum_logs_2 : float
        The number of values, the sum of their logs, and the sum of their squared logs.
    sim_count : int
        The number of draws.
    prior_m, prior_w : float, optional
        The prior mean, and how many values it is worth. With neither, the prior on the mean is flat. Given one, the
        other defaults to 1 (the mean) or 0.01 (the weight).
    prior_a, prior_b : float
        The shape and scale of the inverse Gamma prior on the variance.
    seed : int or Generator, optional
        By default, fresh entropy.

    Returns
    -------
    ndarray or list of float
        The draws; or a list of zeros, if there are no values.
    """
    if total <= 0:
        return [0.0] * draw_count(sim_count, "sim_count", 0)
    posterior = _one_variant(total, sum_logs, sum_logs_2, prior_m, prior_a, prior_b, prior_w, logs=True)
    return means.draw(posterior, sim_count, default_rng(seed), logs=True)[0]


def dirichlet_posteriors(
    concentration: ArrayLike, prior: ArrayLike, sim_count: int = 20000, seed: Seed = None
) -> Floats:
    """Draw one variant's shares of the states.

    Parameters
    ----------
    concentration, prior : array_like
        The count of each state, and its positive prior concentration.
    sim_count : int
        The number of draws.
    seed : int or Generator, optional
        By default, fresh entropy.

    Returns
    -------
    ndarray
        With a row for each draw and a column for each state.
    """
    return Dirichlet(prior, np.arange(np.size(concentration))).update(concentration).sample_shares(sim_count, seed)
