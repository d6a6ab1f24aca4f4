"""From each variant's posterior to its chance to be best, its loss and its interval."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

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
    from tossup.random import Generator, Seed

_MOST_RECIPROCALS = 4096  # Each variant takes an integral over them all, so the work grows as the square.
_THREE_DIGITS = 100  # A whole number from here up has three significant digits.
_ALREADY_WHOLE = 1e15  # From about here up, a float has no fraction to round.


def round_all(values: list[float], places: int) -> list[float]:
    """Round each value to `places`, or to three significant digits if that keeps more."""
    scale = 10.0**places
    # Rounding to a whole number is several times as quick as round(value, places).
    return [
        round(scaled) / scale
        if _THREE_DIGITS <= abs(scaled := value * scale) < _ALREADY_WHOLE
        else _round_extreme(value, scaled)
        for value in values
    ]


def _round_extreme(value: float, scaled: float) -> float:
    if abs(scaled) < _THREE_DIGITS:
        return float(f"{value:.2e}") + 0.0  # Adding 0 turns -0.0 into 0.0.
    return value


class Options(NamedTuple):
    """The arguments that every evaluation takes, with the package's names and defaults."""

    sim_count: int = 20_000
    seed: Seed = None
    min_is_best: bool = False
    interval_alpha: float = 0.95

    @property
    def tail(self) -> float:
        """The probability beyond each end of the interval."""
        alpha = self.interval_alpha
        if not 0 <= (alpha if type(alpha) is float else real_number(alpha, "interval_alpha")) <= 1:
            raise ValueError(f"interval_alpha must be from 0 to 1, not {alpha!r}")
        return (1 - alpha) / 2


class Answer(NamedTuple):
    """Each list has an entry for each variant. `low` and `high` are the ends of the intervals."""

    prob_best: list[float]
    loss: list[float]
    low: list[float]
    high: list[float]
    std_error: tuple[list[float], list[float]] | None = None  # of the first two, where they are sampled

    def rounded(self) -> tuple[list[float], list[float], list[list[float]]]:
        """The chances, the losses and the intervals, as the package gives them."""
        size = len(self.low)
        values = round_all(self.prob_best + self.loss + self.low + self.high, 7)  # One call is quicker than four.
        intervals = [values[low::size] for low in range(2 * size, 3 * size)]  # Each high is `size` after its low.
        return values[:size], values[size : 2 * size], intervals


def integrated(posterior: Integrable, options: Options) -> tuple[Answer, list[float]]:
    """The answer, and the posterior means."""
    tail = options.tail
    found, _ = as_arms(posterior).summarise(None, 1 - 2 * max(tail, SMALLEST_TAIL), options.min_is_best)
    low, high = found[1:3] if tail >= SMALLEST_TAIL else (posterior.ppf(tail), posterior.isf(tail))
    answer = Answer(found.prob_best.tolist(), found.expected_loss.tolist(), low.tolist(), high.tolist())
    return answer, found.mean.tolist()


def reciprocal(rates: Gamma, options: Options) -> tuple[Answer, list[float]]:
    """The same for 1 / rate, whose order is the reverse of the rates'."""
    lowest_rate_wins = not options.min_is_best
    of_rates, _ = integrated(rates, Options(min_is_best=lowest_rate_wins, interval_alpha=options.interval_alpha))
    parameters = np.asarray(rates.parameters)
    shapes, scales = parameters.tolist()
    means = [b / (a - 1) if a > 1 else math.inf for a, b in zip(shapes, scales, strict=True)]
    if len(means) > _MOST_RECIPROCALS:
        raise ValueError(f"the exponential model takes up to {_MOST_RECIPROCALS:,} variants, not {len(means):,}")
    if len(means) == 1:
        loss = [0.0]
    elif (best := best_reciprocal(parameters, lowest_rate_wins)) is not None:
        loss = [max(mean - best if options.min_is_best else best - mean, 0.0) for mean in means]
    elif options.min_is_best and sum(shapes) > 1:
        best = _mean_of_least(rates)
        loss = [max(mean - best, 0.0) for mean in means]
    elif min(shapes) <= 1 + 2 * MIN_SHAPE:
        loss = [math.inf] * len(means)
    else:
        raise ValueError(f"the losses for {rates!r} depend on magnitudes beyond the range of a float")
    low = [1 / rate if rate else math.inf for rate in of_rates.high]
    high = [1 / rate if rate else math.inf for rate in of_rates.low]
    return Answer(of_rates.prob_best, loss, low, high), means


def _mean_of_least(rates: Gamma) -> float:
    """E[min of 1 / rate], for when some arm has too little data for a mean of its own."""
    from scipy import integrate as quadrature

    def above(log_value: float) -> float:
        return math.exp(log_value) * float(rates.cdf(math.exp(-log_value)).prod())

    # A mean is the integral of the chance of exceeding each value. In logs, the part that is left out below is under
    # exp(-40) of it, and 700 is near the log of the largest float.
    knots = -np.log(np.clip(rates.ppf([[1e-12], [0.5], [1 - 1e-12]]), 1e-290, None)).ravel()
    return float(quadrature.quad(above, knots.min() - 40, 700, points=knots, epsabs=0, epsrel=1e-10, limit=2000)[0])


def sampled(draw: Callable[[int, Generator], Floats], options: Options) -> Answer:
    """`draw` gives a row of draws for each variant."""
    from tossup.random import default_rng

    tail = options.tail
    size = draw_count(options.sim_count, "sim_count", 1)
    draws = draw(size, default_rng(options.seed))
    with np.errstate(over="ignore", invalid="ignore"):
        prob, loss = rank_rows(draws, minimize=options.min_is_best)
    if not np.isfinite([loss, loss.std_error]).all():
        raise ValueError("the posterior's draws are too large for a float; check the priors and the data's scale")
    low, high = intervals(draws, tail)
    return Answer(prob.tolist(), loss.tolist(), low, high, (prob.std_error.tolist(), loss.std_error.tolist()))


def rank_rows(draws: Floats, *, minimize: bool) -> tuple[Estimate, Estimate]:
    """The chances and losses, from a row of draws for each variant."""
    return rank_draws(Draws(draws.T, Weights.equal(draws.shape[1])), minimize=minimize)


def intervals(draws: Floats, tail: float) -> list[list[float]]:
    """Each row's two quantiles, interpolated between draws as NumPy's are."""
    size, weights = draws.shape[1], Weights.equal(draws.shape[1])
    place, share = divmod(tail * (size - 1), 1)
    ranks = np.array([place, min(place + 1, size - 1)])  # These are counted from each end.
    fractions = (np.append(ranks, size - 1 - ranks) + 0.5) / size
    low, above, high, below = np.transpose([weights.quantiles(row, fractions) for row in draws])
    return [(low + share * (above - low)).tolist(), (high + share * (below - high)).tolist()]
