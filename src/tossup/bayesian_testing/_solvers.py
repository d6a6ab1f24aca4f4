"""From each variant's posterior to its chance to be best, its loss and its interval."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import real_number, whole_number
from tossup._core import comparison as kernels
from tossup._core import tally
from tossup._core.arrays import tidy
from tossup.comparison.exact import SMALLEST_TAIL, summarise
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
        intervals = list(map(list, zip(tidy(self.low, 7), tidy(self.high, 7), strict=True)))
        return tidy(self.prob_best, 7), tidy(self.loss, 7), intervals


def integrated(posterior: Integrable, options: Options) -> Answer:
    return Answer(*_fields(posterior, options.min_is_best, options.tail))  # type: ignore[arg-type]


def _fields(posterior: Integrable, minimize: bool, tail: float) -> list[list[float]]:
    fields: list[list[float]] = summarise(posterior, minimize, -1, 1 - 2 * max(tail, SMALLEST_TAIL))[:4].tolist()
    if tail < SMALLEST_TAIL:
        fields[2:] = posterior.ppf(tail).tolist(), posterior.isf(tail).tolist()
    return fields


def reciprocal(shapes: list[float], scales: list[float], options: Options) -> tuple[Answer, list[float]]:
    """The answer and the means for 1 / rate, whose order is the reverse of the Gamma rates'."""
    rates, highest = Gamma(shapes, scales), not options.min_is_best
    prob, _, low, high = _fields(rates, highest, options.tail)
    means = [b / (a - 1) if a > 1 else math.inf for a, b in zip(shapes, scales, strict=True)]
    if len(means) == 1:
        loss = [0.0]
    elif (shares := kernels.reciprocal_shares(rates._parameters, highest)) is not None:
        best = sum(shares.tolist())
        loss = [max(mean - best if options.min_is_best else best - mean, 0.0) for mean in means]
    elif options.min_is_best and sum(shapes) > 1:
        best = _mean_of_least(rates)
        loss = [max(mean - best, 0.0) for mean in means]
    elif min(shapes) <= 1 + 2 * kernels.MIN_SHAPE:
        loss = [math.inf] * len(means)
    else:
        raise ValueError(f"{len(means):,} variants are too many for the exponential model")
    return Answer(prob, loss, [1 / x if x else math.inf for x in high], [1 / x if x else math.inf for x in low]), means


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
    """Each row's two quantiles, interpolated as NumPy does by default. Reorders the rows in place."""
    ends = []
    for q in (tail, 1 - tail):
        index, part = divmod(q * (draws.shape[1] - 1), 1)
        draws.partition(int(index), axis=1)
        below = draws[:, int(index)]
        above = draws[:, int(index) + 1 :].min(axis=1) if part else below
        ends.append((below + part * (above - below)).tolist())
    return ends
