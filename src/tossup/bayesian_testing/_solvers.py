"""From each variant's posterior to its chance to be best, its loss and its interval."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import real_number
from tossup._core.drop_in import best_reciprocal
from tossup._core.integrating.comparison import MIN_SHAPE
from tossup.comparison.arms import SMALLEST_TAIL
from tossup.comparison.dispatch import as_arms
from tossup.comparison.draws import Draws, draw_count
from tossup.comparison.sampled import rank_draws
from tossup.distributions import Gamma, Integrable
from tossup.particles import Weights

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup._checks import Floats
    from tossup._estimate import Estimate
    from tossup.random import Generator

_MOST_RECIPROCALS = 4096  # each takes a race among them all


def tidy(values: list[float], places: int) -> list[float]:
    """Round each value to `places`, or to three significant digits if that keeps more."""
    scale = 10.0**places
    # Rounding to a whole number is several times as quick as round(value, places).
    return [
        round(scaled) / scale if 100 <= abs(scaled := value * scale) < 1e15 else _extreme(value, scaled)
        for value in values
    ]


def _extreme(value: float, scaled: float) -> float:
    return float(f"{value:.2e}") + 0.0 if abs(scaled) < 100 else value


class Options(NamedTuple):
    sim_count: int = 20_000
    seed: Any = None
    min_is_best: bool = False
    interval_alpha: float = 0.95

    @property
    def tail(self) -> float:
        alpha = self.interval_alpha
        if not 0 <= (alpha if type(alpha) is float else real_number(alpha, "interval_alpha")) <= 1:
            raise ValueError(f"interval_alpha must be from 0 to 1, not {alpha!r}")
        return (1 - alpha) / 2


class Answer(NamedTuple):
    prob_best: list[float]
    loss: list[float]
    low: list[float]
    high: list[float]
    std_error: tuple[list[float], list[float]] | None = None  # of the first two, where they are sampled

    def rounded(self) -> tuple[list[float], list[float], list[list[float]]]:
        size, values = len(self.low), tidy(self.prob_best + self.loss + self.low + self.high, 7)
        return values[:size], values[size : 2 * size], [values[i::size] for i in range(2 * size, 3 * size)]


def integrated(posterior: Integrable, options: Options) -> tuple[Answer, list[float]]:
    """The answer, and the posterior means."""
    tail = options.tail
    found, _ = as_arms(posterior).summarise(None, 1 - 2 * max(tail, SMALLEST_TAIL), options.min_is_best)
    low, high = found[1:3] if tail >= SMALLEST_TAIL else (posterior.ppf(tail), posterior.isf(tail))
    answer = Answer(found.prob_best.tolist(), found.expected_loss.tolist(), low.tolist(), high.tolist())
    return answer, found.mean.tolist()


def reciprocal(rates: Gamma, options: Options) -> tuple[Answer, list[float]]:
    """The same for 1 / rate, whose order is the reverse of the rates'."""
    highest, parameters = not options.min_is_best, np.asarray(rates.parameters)
    (prob, _, low, high, _), _ = integrated(rates, Options(min_is_best=highest, interval_alpha=options.interval_alpha))
    shapes, scales = parameters.tolist()
    means = [b / (a - 1) if a > 1 else math.inf for a, b in zip(shapes, scales, strict=True)]
    if len(means) > _MOST_RECIPROCALS:
        raise ValueError(f"the exponential model takes up to {_MOST_RECIPROCALS:,} variants, not {len(means):,}")
    if len(means) == 1:
        loss = [0.0]
    elif (best := best_reciprocal(parameters, highest)) is not None:
        loss = [max(mean - best if options.min_is_best else best - mean, 0.0) for mean in means]
    elif options.min_is_best and sum(shapes) > 1:
        best = _mean_of_least(rates)
        loss = [max(mean - best, 0.0) for mean in means]
    elif min(shapes) <= 1 + 2 * MIN_SHAPE:
        loss = [math.inf] * len(means)
    else:
        raise ValueError(f"the losses for {rates!r} depend on magnitudes beyond the range of a float")
    return Answer(prob, loss, [1 / x if x else math.inf for x in high], [1 / x if x else math.inf for x in low]), means


def _mean_of_least(rates: Gamma) -> float:
    """E[min of 1 / rate], for when some arm has too little data for a mean of its own."""
    from scipy import integrate as quadrature

    def above(log_value: float) -> float:
        return math.exp(log_value) * float(rates.cdf(math.exp(-log_value)).prod())

    knots = -np.log(np.clip(rates.ppf([[1e-12], [0.5], [1 - 1e-12]]), 1e-290, None)).ravel()
    return float(quadrature.quad(above, knots.min() - 40, 700, points=knots, epsabs=0, epsrel=1e-10, limit=2000)[0])


def sampled(draw: Callable[[int, Generator], Floats], options: Options) -> Answer:
    """`draw` gives a row of draws for each variant."""
    from tossup.random import default_rng

    tail, size = options.tail, draw_count(options.sim_count, "sim_count", 1)
    draws = draw(size, default_rng(options.seed))
    with np.errstate(over="ignore", invalid="ignore"):
        prob, loss = rank_rows(draws, minimize=options.min_is_best)
    if not np.isfinite([loss, loss.std_error]).all():
        raise ValueError("the posterior's draws are too large for a float; check the priors and the data's scale")
    low, high = intervals(draws, tail)
    return Answer(prob.tolist(), loss.tolist(), low, high, (prob.std_error.tolist(), loss.std_error.tolist()))


def rank_rows(draws: Floats, *, minimize: bool) -> tuple[Estimate, Estimate]:
    return rank_draws(Draws(draws.T, Weights.equal(draws.shape[1])), minimize=minimize)


def intervals(draws: Floats, tail: float) -> list[list[float]]:
    """Each row's two quantiles, interpolated between draws as NumPy's are."""
    size, weights = draws.shape[1], Weights.equal(draws.shape[1])
    place, share = divmod(tail * (size - 1), 1)
    ranks = np.array([place, min(place + 1, size - 1)])
    low, above, high, below = np.transpose(
        [weights.quantiles(row, (np.append(ranks, size - 1 - ranks) + 0.5) / size) for row in draws]
    )
    return [(low + share * (above - low)).tolist(), (high + share * (below - high)).tolist()]
