"""From each variant's posterior to its chance to be best, its loss and its interval."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import real_number, whole_number
from tossup._core import comparison as kernels
from tossup._core import tally
from tossup.comparison import prob_best
from tossup.comparison.exact import SMALLEST_TAIL, integrate
from tossup.distributions import Gamma, Integrable
from tossup.distributions.composite import stream_key

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats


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
        intervals = [[tidy(low, 7), tidy(high, 7)] for low, high in zip(self.low, self.high, strict=True)]
        return [tidy(p, 7) for p in self.prob_best], [tidy(loss, 7) for loss in self.loss], intervals


def tidy(value: float, places: int) -> float:
    """Round to `places`, or to three significant digits if that keeps more."""
    if abs(value) >= 10.0 ** (2 - places):
        return round(value, places)
    return float(f"{value:.2e}")


def integrated(posterior: Integrable, options: Options) -> Answer:
    tail = options.tail
    level = 1 - 2 * max(tail, SMALLEST_TAIL)
    prob, loss, low, high = integrate(kernels.summarise, posterior, 8, options.min_is_best, -1, level)[:4].tolist()
    if tail < SMALLEST_TAIL:
        low, high = posterior.ppf(tail).tolist(), posterior.isf(tail).tolist()
    return Answer(prob, loss, low, high)


def reciprocal(rates: Gamma, options: Options) -> Answer:
    """The answer for 1 / rate, whose order is the reverse of the rates'."""
    prob, _, low, high, _ = integrated(rates, options._replace(min_is_best=not options.min_is_best))
    shape, rate = rates._parameters
    means = [b / (a - 1) if a > 1 else math.inf for a, b in zip(shape.tolist(), rate.tolist(), strict=True)]
    if len(means) == 1:
        loss = [0.0]
    elif shape.min() > 1 + kernels.MIN_SHAPE:
        # Weighting a Gamma by 1 / x lowers its shape by 1, so E[best] is a sum of chances to win.
        weighted = Gamma(shape - np.eye(len(means)), np.tile(rate, (len(means), 1)))
        best = float(prob_best(weighted, minimize=not options.min_is_best).diagonal() @ means)
        loss = [max(mean - best if options.min_is_best else best - mean, 0.0) for mean in means]
    elif options.min_is_best and shape.sum() > 1:
        best = _mean_of_least(rates)
        loss = [max(mean - best, 0.0) for mean in means]
    else:
        loss = [math.inf] * len(means)
    return Answer(prob, loss, *([1 / x if x else math.inf for x in ends] for ends in (high, low)))


def _mean_of_least(rates: Gamma) -> float:
    """E[min of 1 / rate], for when some arm has too little data for a mean of its own."""
    from scipy import integrate as quadrature

    def above(log_value: float) -> float:
        return math.exp(log_value) * float(rates.cdf(math.exp(-log_value)).prod())

    knots = -np.log(np.clip(rates.ppf([[1e-12], [0.5], [1 - 1e-12]]), 1e-290, None)).ravel()
    return float(quadrature.quad(above, knots.min() - 40, 700, points=knots, epsabs=0, epsrel=1e-10, limit=2000)[0])


def sampled(kind: tally.Kind, parameters: Sequence[Sequence[float]], options: Options, scores: Any = ()) -> Answer:
    from tossup.random import default_rng

    tail, draws = options.tail, whole_number(options.sim_count, "sim_count", 1)
    kept, sums = np.empty((len(parameters), draws)), np.zeros((2, 3, len(parameters)))
    key, table = stream_key(default_rng(options.seed)), np.array(parameters, dtype=float)
    tally.simulate(kind, table, np.array(scores, dtype=float), key, 0, draws, options.min_is_best, kept, sums)
    if not np.isfinite(sums).all():
        raise ValueError("the posterior's draws are too large for a float; check the priors and the data's scale")
    means = sums[:, 0] / draws
    errors = np.sqrt(np.maximum(sums[:, 2] / draws - means**2, 0) / draws)
    return Answer(*means.tolist(), *interval_of_draws(kept, tail), tuple(errors.tolist()))  # type: ignore[call-arg]


def interval_of_draws(draws: Floats, tail: float) -> list[list[float]]:
    """Each row's two quantiles, interpolated as NumPy does by default. Sorts the rows in place."""
    draws.sort(axis=1)
    ends = []
    for q in (tail, 1 - tail):
        index, part = divmod(q * (draws.shape[1] - 1), 1)
        below, above = draws[:, int(index)], draws[:, min(int(index) + 1, draws.shape[1] - 1)]
        ends.append((below + part * (above - below)).tolist())
    return ends
