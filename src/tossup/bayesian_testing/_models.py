"""The seven models, as one table. A variant is a dict of its statistics and priors, by argument name."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tossup._checks import Floats
from tossup._core.tally import Kind
from tossup.bayesian_testing import _solvers as solvers
from tossup.bayesian_testing._solvers import Answer, Options
from tossup.bayesian_testing._sums import Moments, moments_of
from tossup.distributions import Beta, Gamma, StudentT

Variant = dict[str, Any]
Solver = Callable[[list[Variant], Options], tuple[Answer, list[float]]]  # with the posterior means

BETA_PRIORS = {"a_prior_beta": 0.5, "b_prior_beta": 0.5}
# None stands for "not given": with neither m_prior nor w_prior, the prior on the mean is flat.
NORMAL_PRIORS = {"m_prior": None, "a_prior_ig": 0, "b_prior_ig": 0, "w_prior": None}


class Model(NamedTuple):
    statistics: tuple[str, ...]
    priors: dict[str, Any]  # with their defaults
    solve: Solver
    averages: dict[str, tuple[str, str]]  # in a row of results: a statistic over a count
    values: str  # which raw values are allowed: "binary", "positive" (or 0), "real" or "states"
    # The count, sum and sum of squares of the values that have a normal model.
    normal: tuple[str, str, str] | None = None
    hits: str | None = None  # the count of values that are not 0


class NormalInverseGamma(NamedTuple):
    loc: float
    weight: float
    shape: float
    scale: float

    @classmethod
    def updated(cls, data: Moments, m: float, a: float, b: float, w: float) -> NormalInverseGamma:
        n, mean, deviations = data
        weight = n + w
        pull = w / weight if weight else 1
        gap = pull and m - mean
        return cls(mean + pull * gap, weight, a + n / 2, b + (deviations + n * pull * gap * gap) / 2)

    @property
    def student_t(self) -> tuple[float, float, float]:
        return 2 * self.shape, self.loc, math.sqrt(self.scale / self.shape / self.weight)


def normal_posteriors(
    variants: list[Variant], keys: tuple[str, ...], *, logs: bool = False
) -> list[NormalInverseGamma]:
    """A variant whose data and prior leave its mean or variance unknown borrows that from the others."""
    data = [moments_of(v[keys[0]], v[keys[1]], v[keys[2]]) for v in variants]
    posteriors = []
    for v, own in zip(variants, data, strict=True):
        found = NormalInverseGamma.updated(own, v["m_prior"], v["a_prior_ig"], v["b_prior_ig"], v["w_prior"])
        if not found.weight:
            found = found._replace(loc=Moments.pooled(data).mean, weight=1)
        if not (found.scale and found.shape >= 0.5):
            # Orders that are all alike have one price. Other constant values may be luck, such as no sales.
            sources = [own] if keys != _VALUES and own.n > 1 else data
            variance = _typical_variance(sources, logs=logs, may_be_zero=keys != _VALUES and own.n > 0)
            found = found._replace(shape=found.shape + 1, scale=found.scale + variance)
        posteriors.append(found)
    return posteriors


def _typical_variance(data: list[Moments], *, logs: bool, may_be_zero: bool) -> float:
    """The variance within variants; or failing that, between them; or their mean squared."""
    everyone, df = Moments.pooled(data), sum(max(part.n - 1, 0) for part in data)
    size = (0 if logs else everyone.mean**2) or 1
    within = sum(part.deviations for part in data) / max(df, 1)
    if df and may_be_zero:
        return within or 1e-12 * size
    return within or everyone.deviations / max(everyone.n, 1) or size


def _beta_shapes(v: Variant, hits: str, suffix: str = "_beta") -> tuple[float, float]:
    return v[f"a_prior{suffix}"] + v[hits], v[f"b_prior{suffix}"] + (v["totals"] - v[hits])


def _undefined(count: int) -> tuple[Answer, list[float]]:
    warnings.warn(
        "no variant has a value to set the scale, so losses and intervals are NaN", RuntimeWarning, stacklevel=4
    )
    return Answer([1 / count] * count, *[[math.nan] * count] * 3), [math.nan] * count  # type: ignore[arg-type]


def _has_no_scale(variants: list[Variant], count: str) -> bool:
    return not any(v[count] or (v["w_prior"] and v["a_prior_ig"] and v["b_prior_ig"]) for v in variants)


def _binary(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    shapes = [_beta_shapes(v, "positives", "") for v in variants]
    return solvers.integrated(Beta(*zip(*shapes, strict=True)), options), [a / (a + b) for a, b in shapes]


def _poisson(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    pairs = [(v["a_prior"] + v["sum_values"], v["b_prior"] + v["totals"]) for v in variants]
    return solvers.integrated(Gamma(*zip(*pairs, strict=True)), options), [a / b for a, b in pairs]


def _exponential(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    shapes = [v["a_prior"] + v["totals"] for v in variants]
    return solvers.reciprocal(shapes, [v["b_prior"] + v["sum_values"] for v in variants], options)


def _normal(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if _has_no_scale(variants, "totals"):
        return _undefined(len(variants))
    df, loc, scale = zip(*[p.student_t for p in normal_posteriors(variants, _VALUES)], strict=True)
    return solvers.integrated(StudentT(df, loc, scale), options), list(loc)


def _delta_normal(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if _has_no_scale(variants, "non_zeros"):
        return _undefined(len(variants))
    values = normal_posteriors(variants, _NON_ZEROS)
    rows = [(*_beta_shapes(v, "non_zeros"), *p.student_t) for v, p in zip(variants, values, strict=True)]
    answer = solvers.sampled(Kind.HURDLE_STUDENT_T, rows, options)
    if len(rows) > 1 and min(p.shape for p in values) <= 0.5:
        answer = answer._replace(loss=[math.inf] * len(rows))
    return answer, [a / (a + b) * loc for a, b, _, loc, _ in rows]


def most_variance(posterior: NormalInverseGamma) -> float:
    """Where the variance of the logs is cut off. Without a limit, the mean and the loss are infinite."""
    return 4 * max(1, posterior.scale / posterior.shape)


def _log_normal_mean(p: NormalInverseGamma) -> float:
    """E[exp(mu + variance / 2)], by Simpson's rule over the log of the variance."""
    mode, reach = math.log(p.scale / p.shape), 9 / math.sqrt(p.shape)
    top = math.log(most_variance(p)) - mode
    bottom = -min(reach, 5)
    u: Floats = bottom + _STEPS * ((top if p.shape < 200 else min(top, 3 * reach)) - bottom)
    log_density = _LOG_SIMPSON - p.shape * (u + np.expm1(-u))
    log_terms = log_density + np.exp(mode + u) * (1 + 1 / p.weight) / 2
    with np.errstate(over="ignore"):
        return float(np.exp(p.loc + log_terms).sum() / np.exp(log_density).sum())


_STEPS = np.linspace(0, 1, 401)
_LOG_SIMPSON = np.log([1, *[4, 2] * 199, 4, 1])


def _delta_lognormal(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    if _has_no_scale(variants, "positives"):
        return _undefined(len(variants))
    values = normal_posteriors(variants, _LOGS, logs=True)
    rows = [(*_beta_shapes(v, "positives"), *p, most_variance(p)) for v, p in zip(variants, values, strict=True)]
    means = [a / (a + b) * _log_normal_mean(p) for (a, b, *_), p in zip(rows, values, strict=True)]
    return solvers.sampled(Kind.HURDLE_LOG_NORMAL, rows, options), means


def _discrete(variants: list[Variant], options: Options) -> tuple[Answer, list[float]]:
    states, alpha = variants[0]["states"], np.array([np.add(v["concentration"], v["prior"]) for v in variants], float)
    if not alpha.any(axis=1).all():
        raise ValueError("a variant has neither counts nor a prior above 0")
    answer = solvers.sampled(Kind.DIRICHLET, np.maximum(alpha, 1e-300).tolist(), options, states)
    return answer, (alpha @ states / alpha.sum(axis=1)).tolist()


_VALUES = ("totals", "sum_values", "sum_values_2")
_NON_ZEROS = ("non_zeros", "sum_values", "sum_values_2")
_LOGS = ("positives", "sum_logs", "sum_logs_2")
_AVERAGE = ("sum_values", "totals")

BINARY = Model(
    ("totals", "positives"), {"a_prior": 0.5, "b_prior": 0.5}, _binary,
    {"positive_rate": ("positives", "totals")}, "binary", hits="positives",
)  # fmt: skip
NORMAL = Model(_VALUES, NORMAL_PRIORS, _normal, {"avg_values": _AVERAGE}, "real", _VALUES)
DELTA_LOGNORMAL = Model(
    ("totals", "positives", "sum_values", *_LOGS[1:]), BETA_PRIORS | NORMAL_PRIORS, _delta_lognormal,
    {"avg_values": _AVERAGE, "avg_positive_values": ("sum_values", "positives")}, "positive", _LOGS, "positives",
)  # fmt: skip
DELTA_NORMAL = Model(
    ("totals", *_NON_ZEROS), BETA_PRIORS | NORMAL_PRIORS, _delta_normal,
    {"avg_values": _AVERAGE, "avg_non_zero_values": ("sum_values", "non_zeros")}, "real", _NON_ZEROS, "non_zeros",
)  # fmt: skip
DISCRETE = Model(("concentration",), {"prior": None}, _discrete, {}, "states")
POISSON = Model(
    ("totals", "sum_values"), {"a_prior": 0.1, "b_prior": 0.1}, _poisson, {"observed_average": _AVERAGE}, "positive"
)
EXPONENTIAL = POISSON._replace(solve=_exponential)
