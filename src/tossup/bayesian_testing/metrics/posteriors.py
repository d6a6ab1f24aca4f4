"""Draws from each model's posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.bayesian_testing import _means as means
from tossup.bayesian_testing import _models as models
from tossup.bayesian_testing._variants import checked
from tossup.distributions import Beta, Dirichlet, Gamma, Prior, Statistics, StudentT
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats


def beta_posteriors_all(
    totals: ArrayLike,
    positives: ArrayLike,
    sim_count: int,
    a_priors_beta: ArrayLike,
    b_priors_beta: ArrayLike,
    seed: Any = None,
) -> Floats:
    """Conversion rates, with a row for each variant."""
    return Beta(a_priors_beta, b_priors_beta).update(positives, totals).sample(sim_count, seed).T


def pois_gamma_posteriors_all(
    totals: ArrayLike,
    sums: ArrayLike,
    sim_count: int,
    a_priors_gamma: ArrayLike,
    b_priors_gamma: ArrayLike,
    seed: Any = None,
) -> Floats:
    """Poisson rates, with a row for each variant."""
    return Gamma(a_priors_gamma, b_priors_gamma).update(sums, totals).sample(sim_count, seed).T


def exp_gamma_posteriors_all(
    totals: ArrayLike,
    sums: ArrayLike,
    sim_count: int,
    a_priors_gamma: ArrayLike,
    b_priors_gamma: ArrayLike,
    seed: Any = None,
) -> Floats:
    """Exponential rates (not means), with a row for each variant."""
    prior = Prior(Gamma.family, (a_priors_gamma, b_priors_gamma))
    return Gamma.from_statistics(Statistics.of_counts(totals, sums), prior).sample(sim_count, seed).T


def _one_variant(*arguments: Any, logs: bool) -> StudentT:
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
    seed: Any = None,
) -> tuple[Floats, Floats]:
    """Means and variances."""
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
    seed: Any = None,
) -> Floats | list[float]:
    """Means of lognormal values; or zeros, if there are no values."""
    if total <= 0:
        return [0.0] * sim_count
    posterior = _one_variant(total, sum_logs, sum_logs_2, prior_m, prior_a, prior_b, prior_w, logs=True)
    return means.draw_log_normal_means(posterior, sim_count, default_rng(seed))


def dirichlet_posteriors(
    concentration: ArrayLike, prior: ArrayLike, sim_count: int = 20000, seed: Any = None
) -> Floats:
    """Shares, with a column for each state."""
    return Dirichlet(prior, np.arange(np.size(concentration))).update(concentration).sample_shares(sim_count, seed)
