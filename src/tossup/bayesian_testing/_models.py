"""The seven models, as one table. A variant is a dict of its statistics and priors, by argument name."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tossup.bayesian_testing import _means as means
from tossup.bayesian_testing import _revenues as revenues
from tossup.bayesian_testing import _solvers as solvers
from tossup.bayesian_testing._solvers import Answer, Options
from tossup.distributions import Beta, Dirichlet, Gamma, Prior, Statistics, StudentT
from tossup.distributions.ranges import POSITIVE

Variant = dict[str, Any]
Solver = Callable[[list[Variant], Options], tuple[Answer, list[float]]]  # with the posterior means
Rate = TypeVar("Rate", Beta, Gamma)

BETA_PRIORS = {"a_prior_beta": 0.5, "b_prior_beta": 0.5}
# None stands for "not given": with neither m_prior nor w_prior, the prior on the mean is flat.
NORMAL_PRIORS = {"m_prior": None, "a_prior_ig": 0, "b_prior_ig": 0, "w_prior": None}

# For the docstrings: what each argument means, unless a model says otherwise.
MEANINGS = {
    "totals": "The number of observations, zeros included.",
    "positives": "The number of observations above 0.",
    "non_zeros": "The number of observations that are not 0.",
    "sum_values": "The sum of the values.",
    "sum_values_2": "The sum of the squared values.",
    "sum_logs": "The sum of the logs of the positive values.",
    "sum_logs_2": "The sum of the squared logs of the positive values.",
    "concentration": "The count of each state, in the order of `states`.",
    "prior": "The Dirichlet prior's concentration for each state: 1 by default.",
    "a_prior": "The Beta prior's first shape, which acts as a count of successes.",
    "b_prior": "The Beta prior's second shape, which acts as a count of failures.",
    "a_prior_beta": "The first shape of the Beta prior on the chance that a value is not 0.",
    "b_prior_beta": "The second shape of that Beta prior.",
    "m_prior": "The prior mean. With neither it nor its weight, that prior is flat; with only the weight, it is 1.",
    "a_prior_ig": "The shape of the inverse Gamma prior on the variance.",
    "b_prior_ig": "The scale of that inverse Gamma prior.",
    "w_prior": "The prior mean's weight, as a number of values: by default 0.01 if that mean is given, or else 0.",
}


class Model(NamedTuple):
    """One of the package's models. Its strings are the names of a variant's entries."""

    statistics: tuple[str, ...]
    priors: dict[str, Any]  # with their defaults
    solve: Solver
    averages: dict[str, tuple[str, str]]  # those in a row of results, each a statistic over a count
    allowed: Literal["binary", "non-negative", "real", "states"]  # which raw values it takes
    normal_sums: tuple[str, str, str] | None = None  # the count, sum and sum of squares of what has a normal model
    non_zero_count: str | None = None
    meanings: dict[str, str] = MEANINGS


def _rate(family: type[Rate], variants: list[Variant], *, events: str, trials: str, prior_suffix: str = "") -> Rate:
    """The posterior from the statistics with these names."""
    read = operator.itemgetter(events, trials, "a_prior" + prior_suffix, "b_prior" + prior_suffix)
    event_counts, trial_counts, a, b = zip(*map(read, variants), strict=True)
    return family.from_statistics(Statistics.of_counts(event_counts, trial_counts), Prior(family.family, (a, b)))


def _undefined(count: int) -> tuple[Answer, list[float]]:
    warnings.warn(
        "no variant has a value to set the scale, so losses and intervals are NaN", RuntimeWarning, stacklevel=4
    )
    nans = [math.nan] * count
    return Answer(prob_best=[1 / count] * count, loss=nans, low=nans, high=nans), nans


def _has_no_scale(variants: list[Variant], count: str) -> bool:
    """Whether no variant has either a value or a proper prior."""
    return not any(v[count] or (v["w_prior"] and v["a_prior_ig"] and v["b_prior_ig"]) for v in variants)


def _binary(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    return solvers.integrated(_rate(Beta, variants, events="positives", trials="totals"), options)


def _poisson(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    return solvers.integrated(_rate(Gamma, variants, events="sum_values", trials="totals"), options)


def _exponential(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if any(v["b_prior"] is None for v in variants):
        count, total = (sum(v[name] for v in variants) for name in ("totals", "sum_values"))
        mean = total / count if total else 1
        variants = [v if v["b_prior"] else v | {"b_prior": v["a_prior"] * mean} for v in variants]
    return solvers.reciprocal(_rate(Gamma, variants, events="totals", trials="sum_values"), options)


def _normal(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if _has_no_scale(variants, "totals"):
        return _undefined(len(variants))
    return solvers.integrated(means.posterior(variants, _VALUES, orders=False), options)


def _revenue(chances: Beta, orders: StudentT, options: Options, *, logs: bool) -> Answer:
    answer = revenues.integrated(chances, orders, options, logs=logs)
    return answer or solvers.sampled(partial(means.draw_revenues, chances, orders, logs=logs), options)


def _delta_normal(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if _has_no_scale(variants, "non_zeros"):
        return _undefined(len(variants))
    chances = _rate(Beta, variants, events="non_zeros", trials="totals", prior_suffix="_beta")
    orders = means.posterior(variants, _NON_ZEROS, orders=True)
    answer = _revenue(chances, orders, options, logs=False)
    if len(variants) > 1 and orders.df.min() <= 1:  # Such a t has no mean.
        answer = answer._replace(loss=[math.inf] * len(variants))
    return answer, (chances.mean() * orders.loc).tolist()


def _delta_lognormal(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if _has_no_scale(variants, "positives"):
        return _undefined(len(variants))
    chances = _rate(Beta, variants, events="positives", trials="totals", prior_suffix="_beta")
    logs = means.posterior(variants, _LOGS, orders=True, logs=True)
    answer = _revenue(chances, logs, options, logs=True)
    return answer, (chances.mean() * means.log_normal_mean(logs)).tolist()


def _discrete(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    alpha = np.array([np.add(v["concentration"], v["prior"]) for v in variants], float)
    if not alpha.any(axis=1).all():
        raise ValueError("a variant has neither counts nor a prior above 0")
    posterior = Dirichlet(np.maximum(alpha, POSITIVE.least), variants[0]["states"])
    return solvers.sampled(lambda size, rng: posterior.sample(size, rng).T, options), posterior.mean().tolist()


_VALUES = ("totals", "sum_values", "sum_values_2")
_NON_ZEROS = ("non_zeros", "sum_values", "sum_values_2")
_LOGS = ("positives", "sum_logs", "sum_logs_2")
_AVERAGE = ("sum_values", "totals")

BINARY = Model(
    statistics=("totals", "positives"),
    priors={"a_prior": 0.5, "b_prior": 0.5},
    solve=_binary,
    averages={"positive_rate": ("positives", "totals")},
    allowed="binary",
    non_zero_count="positives",
)
NORMAL = Model(
    statistics=_VALUES,
    priors=NORMAL_PRIORS,
    solve=_normal,
    averages={"avg_values": _AVERAGE},
    allowed="real",
    normal_sums=_VALUES,
)
DELTA_LOGNORMAL = Model(
    statistics=("totals", "positives", "sum_values", "sum_logs", "sum_logs_2"),
    priors=BETA_PRIORS | NORMAL_PRIORS,
    solve=_delta_lognormal,
    averages={"avg_values": _AVERAGE, "avg_positive_values": ("sum_values", "positives")},
    allowed="non-negative",
    normal_sums=_LOGS,
    non_zero_count="positives",
    meanings={
        **MEANINGS,
        "m_prior": MEANINGS["m_prior"].replace("prior mean", "prior mean of the logs"),
        "a_prior_ig": "The shape of the inverse Gamma prior on the variance of the logs.",
    },
)
DELTA_NORMAL = Model(
    statistics=("totals", "non_zeros", "sum_values", "sum_values_2"),
    priors=BETA_PRIORS | NORMAL_PRIORS,
    solve=_delta_normal,
    averages={"avg_values": _AVERAGE, "avg_non_zero_values": ("sum_values", "non_zeros")},
    allowed="real",
    normal_sums=_NON_ZEROS,
    non_zero_count="non_zeros",
)
DISCRETE = Model(statistics=("concentration",), priors={"prior": None}, solve=_discrete, averages={}, allowed="states")
POISSON = Model(
    statistics=("totals", "sum_values"),
    priors={"a_prior": 0.1, "b_prior": 0.1},
    solve=_poisson,
    averages={"observed_average": _AVERAGE},
    allowed="non-negative",
    meanings={
        **MEANINGS,
        "a_prior": "The Gamma prior's shape, which acts as a count of events.",
        "b_prior": "The Gamma prior's rate, which acts as a number of observations.",
    },
)
EXPONENTIAL = Model(
    statistics=("totals", "sum_values"),
    priors={"a_prior": 0.1, "b_prior": None},
    solve=_exponential,
    averages={"observed_average": _AVERAGE},
    allowed="non-negative",
    meanings={
        **MEANINGS,
        "a_prior": "The Gamma prior's shape, which acts as a number of observations.",
        "b_prior": "The Gamma prior's rate, which acts as a sum of values: by default, `a_prior` overall means.",
    },
)
