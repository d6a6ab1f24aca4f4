"""Run tempered particles on as Markov chains: until they have settled, and then for the draws that are kept."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.sampling.mixing import diagnose
from tossup.inference import geometry
from tossup.inference.modes import missed_modes
from tossup.inference.moves import Mover, Population, Rates

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats

DIVERGENT = 0.002  # the share of glides that may diverge

_ROUND = 16  # draws from each chain, between refits
_MOST_POINTS = 2048  # that a fit uses
_MIXED = 3.0  # the autocorrelation time, in kept draws, that is short enough
_MOST_ROUNDS, _MOST_ITERATIONS = 12, 64
_MOST_WORK = 3e7  # operations for one kept draw: about half a minute for 10,000
_FREE_WORK = 2500  # operations for one kept draw that cost less than the set-up does
_USELESS = 0.02  # a rate of acceptance at which jumps do not repay their cost


class Sample(NamedTuple):
    trace: Floats  # as from `Mover.run`
    autocorrelation_time: float  # the worst coordinate's, in draws
    drift: float  # of the mean log density between the trace's halves, in standard errors
    rates: Rates
    iterations: int

    @property
    def is_sound(self) -> bool:
        return self.autocorrelation_time < _MIXED and self.drift < 4


class Draws(NamedTuple):
    sample: Sample
    values: dict[str, NDArray[Any]]  # with the chains laid end to end
    worst: str  # the value that has mixed least, whose measures follow
    r_hat: float
    autocorrelation_time: float

    @property
    def has_mixed(self) -> bool:
        """A twentieth of a chain makes an R-hat of about 1.05."""
        return self.autocorrelation_time < max(self.sample.trace.shape[2] / 20, 4)


def _sample(mover: Mover, chains: Population, draws: int, iterations: int, wanted: int | None = None) -> Sample:
    trace, rates = mover.run(chains, wanted or len(chains), draws, iterations)
    time = trace[0].size / diagnose(trace[:-1])[1].min()
    parts = min(-(-32 // trace.shape[1]), draws // 2)  # of each half: a few chains alone could not give an error
    early, late = trace[-1, :, : draws - draws % (2 * parts)].reshape(-1, 2, parts, draws // (2 * parts)).swapaxes(0, 1)
    change = (late - early).mean(axis=2).ravel()
    drift = abs(change.mean()) * math.sqrt(len(change)) / (change.std() + 1e-9)
    # The least of many noisy estimates is too small, by about the noise times that of the largest normal.
    noise = math.sqrt(2 * math.log(len(trace)) * 2 * min(4 * time, draws) / trace[0].size)
    return Sample(trace, time * math.exp(-noise), drift, rates, iterations)


class _Warmup:
    """Refits everything to each round's draws."""

    def __init__(self, mover: Mover, chains: Population) -> None:
        self.mover, self.chains = mover, chains
        self.modes: list[geometry.Ellipsoid] = []
        self.has_searched = mover.program.dimensions > geometry.MOST_DENSE

    def refit(self, sample: Sample, *, search: bool) -> bool:
        """Returns whether it found modes that the chains have yet to visit."""
        mover, trace = self.mover, sample.trace
        kept = min(max(_MOST_POINTS // len(self.chains), 1), trace.shape[2] * 3 // 4)
        columns = np.linspace(trace.shape[2] // 4, trace.shape[2] - 1, kept).astype(int)
        points = np.ascontiguousarray(trace[:-1, :, columns]).reshape(len(trace) - 1, -1)
        if not self.modes:  # their ellipsoids are in the present coordinates
            mover.recentre(points, 1.0, self.chains.position)
        if len(points) > geometry.MOST_DENSE:
            mover.fit(points, 1.0)
            mover.tune(self.chains, 0)
            return False

        members, parts = map(list, zip(*geometry.cluster(points), strict=True))
        shares = np.array([len(group) / points.shape[1] for group in members])
        mover.fit(points, 1.0, members)
        new = missed_modes(mover, parts, shares, points, mover.log_density(points)) if search else []
        self.modes, self.has_searched = self.modes + new, self.has_searched or search
        shares = np.append(shares + 0.1 / len(shares), np.full(len(self.modes), 0.5 / max(len(self.modes), 1)))
        mover.mixture = mover.reference = geometry.combine(parts + self.modes, shares)
        jump_rate = mover.try_jumps(self.chains)
        if jump_rate < _USELESS and len(shares) == 1:
            mover.mixture = None
        mover.tune(self.chains, jump_rate)
        return bool(new)


def _keep(mover: Mover, chains: Population, wanted: int, draws: int, iterations: int) -> Draws:
    """A value can mix worse than any coordinate, as when its tail is heavy. So the values are judged too."""
    found = _sample(mover, chains, draws, iterations, wanted)
    values = mover.program.values(found.trace[:-1].reshape(-1, wanted * draws), mover.workers)
    traces = [(name, np.moveaxis(column, 0, -1)) for name, column in values.items()]
    if mover.care:  # glides diverge where the scale varies, and chains in a funnel agree on means before spreads
        squares = (found.trace[:-1] - found.trace[:-1].mean(axis=(1, 2), keepdims=True)) ** 2
        traces += [(site.name, squares[site.rows]) for site in mover.program.sites if not site.is_discrete]
    mixing = []
    for name, trace in traces:
        r_hats, sizes = diagnose(np.asarray(trace, dtype=float).reshape(-1, wanted, draws))
        mixing.append((name, float(r_hats[sizes.argmin()]), wanted * draws / float(sizes.min())))
    return Draws(found, values, *max(mixing, key=lambda measures: measures[2]))


def sample(mover: Mover, chains: Population, wanted: int, draws: int, warmup: int) -> Draws:
    """`draws` from each of the first `wanted` chains, thinned to be nearly independent, within a limit on work."""
    refitter, iterations = _Warmup(mover, chains), 1
    mover.recentre(chains.position, 1.0)
    mover.fit(chains.position, 1.0)
    found = _sample(mover, chains, _ROUND // 2, 1)
    for number in range(_MOST_ROUNDS):
        mover.progress.show(f"warm-up round {number + 1}")
        more_careful = number > 0 and found.rates.divergences > DIVERGENT / 2 and mover.take_care()
        settled = number > 0 and found.is_sound and not more_careful
        most = max(min(_MOST_ITERATIONS, int(_MOST_WORK / mover.cost)), 1)
        spent = number + 1 == _MOST_ROUNDS or (number > 3 and iterations >= most and not more_careful)
        if number > 0 and not found.is_sound and not more_careful:
            iterations = min(math.ceil(iterations * min(max(found.autocorrelation_time / 2, 1.5), 4)), most)
        if refitter.refit(found, search=not refitter.has_searched and (settled or spent or number > 2)):
            settled = spent = False
        iterations = max(iterations, min(_FREE_WORK // mover.cost, 4))
        if not (settled or spent):
            found = _sample(mover, chains, _ROUND, iterations)
            continue

        if warmup:
            mover.run(chains, 0, warmup, 1)
        kept = _keep(mover, chains, wanted, draws, iterations)
        time = max(kept.sample.autocorrelation_time, kept.autocorrelation_time)
        found = kept.sample._replace(autocorrelation_time=time)
        can_improve = found.rates.divergences > DIVERGENT and mover.can_take_care
        if spent or (kept.has_mixed and time < 2 * _MIXED and found.drift < 5 and not can_improve):
            return kept
    return _keep(mover, chains, wanted, draws, iterations)
