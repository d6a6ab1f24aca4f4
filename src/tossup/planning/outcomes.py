"""Models of a metric: what a simulated visitor does, and the posterior that an analysis would make of many visitors.

A simulation does not draw visitors one by one. A visitor's outcome takes one of a few values, so a day's totals come
from one multinomial draw, however many visitors there are. A conversion has two values. Any other distribution is
replaced by its Gauss quadrature rule: a few points, with chances, that have the same first moments.

*Totals* have axes (statistic, run, arm). The statistics are the sum of the outcomes, the number of trials and, for
`Values`, the sum of squared deviations from the mean.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np

from tossup._checks import Floats, real_array, real_number, require
from tossup._core.integrating.pooling import condense
from tossup.distributions import Beta, Gamma, InverseGamma, Statistics, StudentT
from tossup.distributions.prior import auto_prior
from tossup.distributions.skew import is_skewed_and_positive, with_unseen_tail

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray

    from tossup.distributions import Integrable, Prior

Deviation: TypeAlias = float | Literal["poisson"] | None

_POINTS = 6  # A Gauss rule with this many values matches the true distribution's first 11 moments.
_MOST_VARIATION = 50  # A Gamma's deviation over its mean is capped here, which limits its skewness to 100.
_LEAST_SAMPLE = 20  # Fewer past values say too little about their spread.
LARGEST_VALUE = 1e150  # The square of a value much larger than this would overflow.
_PLACEHOLDER = 3.0  # This is valid as every parameter and statistic, for the runs that have no posterior yet.
# A sum of squares is only rounding error if it is under these multiples of the variance and of n times mean squared.
_ROUNDING_OF_VARIANCE, _ROUNDING_OF_MEAN = 1e-18, 1e-26


class Outcome:
    """The model of one metric."""

    statistics: ClassVar[int] = 2  # This is the length of the totals' first axis.
    is_rate: bool = False
    trials_per_visitor: float = 1
    least: float = 0.0  # A mean must be from `least` to `most`.
    most: float = math.inf

    def check(self, means: Floats) -> None:
        """Raise an error unless this metric can have these means."""
        require(
            np.isfinite(means) & (means >= self.least) & (means <= self.most),
            "has the mean {}, which this metric cannot have",
            means,
        )
        check_size(means, "a mean")

    def deviation(self, mean: Any) -> Any:
        """The standard deviation of one visitor's outcome at this mean, after any adjustment for a covariate."""
        raise NotImplementedError

    def distribution(self, means: Floats) -> tuple[Floats, Floats]:
        """The values that an outcome may take, and their chances, along a new last axis."""
        chance = means / self.trials_per_visitor
        return np.array([1.0, 0.0]), np.stack([chance, 1 - chance], axis=-1)

    def posterior(self, totals: Floats, prior: Prior | None) -> tuple[Integrable, NDArray[np.bool_] | bool]:
        """The posterior, and whether each run has data enough for one. Where it has not, its arms are all alike."""
        raise NotImplementedError


class Conversions(Outcome):
    """Each visitor converts or does not."""

    is_rate = True
    most = 1.0

    def check(self, means: Floats) -> None:
        problem = "has the rate {}; rates are from 0 to 1, so write 4% as 0.04. For another metric, pass sd"
        require((means >= 0) & (means <= 1), problem, means)

    def deviation(self, mean: Any) -> Any:
        return np.sqrt(mean * (1 - mean))

    def posterior(self, totals: Floats, prior: Prior | None) -> tuple[Integrable, bool]:
        data = Statistics.of_counts(*totals)
        return Beta.from_statistics(data, prior or auto_prior(Beta.family, data)), True


class Counts(Outcome):
    """Poisson events, as rare successes in very many trials."""

    trials_per_visitor = 2.0**40
    most = 1e6  # A trial's chance is then under 1e-6, so the binomial is as good as a Poisson.

    def check(self, means: Floats) -> None:
        require((means >= 0) & (means <= self.most), "has {} events a visitor; Poisson counts take 0 to 1e6", means)

    def deviation(self, mean: Any) -> Any:
        return np.sqrt(mean)

    def posterior(self, totals: Floats, prior: Prior | None) -> tuple[Integrable, bool]:
        data = Statistics.of_counts(totals[0], totals[1] / self.trials_per_visitor)
        return Gamma.from_statistics(data, auto_prior(Gamma.family, data)), True


@dataclass(frozen=True, eq=False)
class Values(Outcome):
    """Any real outcome: the mean, plus its deviation times one of a few standardised `points`."""

    points: Floats
    chances: Floats
    sd: float
    growth: Callable[[Any], Any] | None = None  # It gives the deviation at any mean, as a multiple of `sd`.
    least: float = -math.inf
    most: float = math.inf
    is_rate: bool = False
    variation: float = math.inf  # This is the deviation over the typical mean, where that is positive.
    statistics: ClassVar[int] = 3

    @property
    def skewness(self) -> float:
        return float(self.chances @ self.points**3)

    def deviation(self, mean: Any) -> Any:
        return self.sd if self.growth is None else self.sd * self.growth(mean)

    def distribution(self, means: Floats) -> tuple[Floats, Floats]:
        means = means[..., np.newaxis]
        return means + self.deviation(means) * self.points, self.chances

    def posterior(self, totals: Floats, prior: Prior | None) -> tuple[Integrable, NDArray[np.bool_]]:
        total, n, squares = totals
        with np.errstate(all="ignore"):
            rounding = _ROUNDING_OF_VARIANCE * self.sd**2 + _ROUNDING_OF_MEAN * total**2 / n
            squares = np.where(squares > rounding, squares, 0)
            if is_skewed_and_positive(self.skewness, self.variation):
                return self._skewed_posterior(total / n, squares / n, n)
            squares = n * self._shared_spread(squares / n, n)
            ready = ((n > 2) & (squares > 0)).all(axis=-1, keepdims=True)
            data = Statistics(n, n, total / n, squares)
        if not ready.all():
            data = Statistics(*(np.where(ready, field, _PLACEHOLDER) for field in data))
        return StudentT.from_statistics(data, StudentT.flat_prior), ready[..., 0]

    def _skewed_posterior(self, mean: Floats, variance: Floats, n: Floats) -> tuple[Integrable, NDArray[np.bool_]]:
        """The posterior for positive, skewed values, whose mean is more likely to be underestimated."""
        relative_variance = variance / mean**2
        # The jackknife widens the variance by about the largest value's share of the total.
        largest_share = np.minimum(self.skewness * self.variation / n, 1)
        shape = (n - 1) / np.fmax(self._shared_spread(relative_variance, n), relative_variance * (1 + largest_share))
        ready = ((n > 2) & (variance > 0) & (mean > 0) & (shape > 1)).all(axis=-1, keepdims=True)
        parameters = np.where(ready, [shape, shape * mean, n], _PLACEHOLDER)
        return InverseGamma.from_parameters(parameters, InverseGamma.flat_prior), ready[..., 0]

    def _shared_spread(self, own: Floats, n: Floats) -> Floats:
        """Widen each arm's `own` variance towards the arms' pooled one, for a tail that it may not have seen."""
        pooled = (own * n).sum(axis=-1, keepdims=True) / n.sum(axis=-1, keepdims=True)
        return with_unseen_tail(own, pooled, self.skewness, n)


def check_size(values: float | Floats, name: str) -> None:
    largest = np.abs(values).max()
    if largest > LARGEST_VALUE:
        raise ValueError(f"{name} is too large, at {largest:g}; use a unit in which it is under {LARGEST_VALUE:g}")


def outcome_model(typical: float, sd: Deviation, sample: ArrayLike | None, correlation: float) -> Outcome:
    """Read the arguments that describe a metric, whose mean is about `typical`."""
    correlation = real_number(correlation, "correlation")
    if not abs(correlation) < 1:
        raise ValueError(f"correlation must be between -1 and 1, not {correlation:g}")
    model = _of_deviation(typical, sd) if sample is None else _of_sample(past_values(sample), sd)
    if not correlation:
        return model
    if not isinstance(model, Values):
        model = _as_values(model, typical)
    # Adjusting for a covariate removes the part of the variance that it explains.
    return replace(model, sd=model.sd * math.sqrt(1 - correlation**2))


def _as_values(model: Outcome, typical: float) -> Values:
    """Restate conversions or counts as real values, which they become once they are adjusted for a covariate."""
    model.check(np.asarray(typical))
    sd = float(model.deviation(typical))
    if not sd:
        raise ValueError(f"a metric whose mean is {typical:g} does not vary, so it has no correlation")
    if model.is_rate:
        points, chances = _standardised(np.array([0.0, 1.0]), np.array([1 - typical, typical]))
    else:  # This Gamma is as skewed as the Poisson.
        points, chances = _gamma_points(1 / (2 * math.sqrt(typical)))
    growth = partial(_relative_deviation, sd, model.deviation)
    return Values(points, chances, sd, growth, least=model.least, most=model.most, is_rate=model.is_rate)


def rate_prior(prior: Beta | tuple[float, float] | Literal["auto"]) -> Beta:
    """A design's prior on conversion rates, as a distribution."""
    return Beta.from_counts(0, 0, prior)


def read_baseline(baseline: ArrayLike, sd: Deviation, correlation: float) -> tuple[float, Outcome]:
    """Read a baseline, which is the control's mean or a sample of its past values, as a mean and a model."""
    sample = past_values(baseline) if np.ndim(baseline) else None
    mean = real_number(baseline, "baseline") if sample is None else float(sample.mean())
    if sample is None and sd is None and not 0 < mean < 1:
        raise ValueError(f"baseline is {mean:g}, but a rate is between 0 and 1: 4% is 0.04. For a mean, pass sd too")
    if mean == 0:
        raise ValueError("the baseline's mean is 0, so there is no lift over it; use simulate with the arms' means")
    outcome = outcome_model(mean, sd, sample, correlation)
    outcome.check(np.asarray(mean))
    return mean, outcome


def _relative_deviation(typical_sd: float, deviation: Callable[[Any], Any], mean: Any) -> Any:
    return deviation(mean) / typical_sd


def past_values(sample: ArrayLike) -> Floats:
    values = real_array(sample, "the sample")
    if values.ndim != 1 or len(values) < _LEAST_SAMPLE:
        raise ValueError(
            f"a sample needs at least {_LEAST_SAMPLE} past values, one for each visitor; its shape is {values.shape}"
        )
    if not (finite := np.isfinite(values)).all():
        raise ValueError(f"the sample has {values[finite.argmin()]} at position {finite.argmin()}; fill or drop it")
    check_size(values, "a value in the sample")
    if np.ptp(values) == 0:
        raise ValueError(f"every value in the sample is {values[0]:g}, so it says nothing of their spread")
    return values


def _of_deviation(typical: float, sd: Deviation) -> Outcome:
    if sd is None:
        return Conversions()
    if isinstance(sd, str) and sd == "poisson":
        return Counts()
    if isinstance(sd, str) or not real_number(sd, "sd") > 0:
        raise ValueError(f"sd must be positive, or 'poisson', not {sd!r}")
    check_size(float(sd), "sd")
    if typical <= 0:
        return Values(*_gamma_points(0), float(sd))
    return Values(*_gamma_points(min(sd / typical, _MOST_VARIATION)), float(sd), variation=sd / typical)


def _of_sample(values: Floats, sd: Deviation) -> Outcome:
    if sd is not None:
        raise ValueError("a sample has its own deviation, so leave sd out")
    distinct, counts = np.unique(values, return_counts=True)
    if distinct.tolist() == [0, 1]:
        return Conversions()
    points, chances = _standardised(distinct, counts / len(values))
    if len(points) > _POINTS:
        points, chances = _standardised(*condense(points, chances, _POINTS))
    mean, sd = float(values.mean()), float(values.std(ddof=1))
    if abs(mean) < np.abs(values).mean() / 2:  # Gains and losses largely cancel, so a lift shifts the values.
        return Values(points, chances, sd)
    growth = partial(_relative_deviation, abs(mean), np.abs)
    if mean < 0:
        return Values(points, chances, sd, growth, most=0)
    return Values(points, chances, sd, growth, least=0, variation=sd / mean)


def _standardised(values: Floats, chances: Floats) -> tuple[Floats, Floats]:
    """Scale a distribution to mean 0 and deviation 1. Its likeliest value goes last, where it needs no draw."""
    order, gaps = np.argsort(chances, kind="stable"), values - chances @ values
    return gaps[order] / math.sqrt(chances @ gaps**2), chances[order]


def _gamma_points(variation: float) -> tuple[Floats, Floats]:
    """The Gauss rule of a Gamma with this coefficient of variation, which at 0 is a normal (Golub and Welsch, 1969)."""
    k = np.arange(_POINTS)
    off_diagonal = np.sqrt(k[1:] * (1 + k[:-1] * variation**2))
    points, vectors = np.linalg.eigh(np.diag(2.0 * k * variation) + np.diag(off_diagonal, -1))
    return _standardised(points, vectors[0] ** 2)
