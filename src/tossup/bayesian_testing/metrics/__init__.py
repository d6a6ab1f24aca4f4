"""The seven models as functions of lists, which have an entry for each variant."""

from tossup.bayesian_testing.metrics.evaluation import (
    eval_bernoulli_agg,
    eval_delta_lognormal_agg,
    eval_delta_normal_agg,
    eval_exponential_agg,
    eval_normal_agg,
    eval_numerical_dirichlet_agg,
    eval_poisson_agg,
)

__all__ = [
    "eval_bernoulli_agg",
    "eval_delta_lognormal_agg",
    "eval_delta_normal_agg",
    "eval_exponential_agg",
    "eval_normal_agg",
    "eval_numerical_dirichlet_agg",
    "eval_poisson_agg",
]
