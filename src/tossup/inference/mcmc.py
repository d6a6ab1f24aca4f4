"""Run Markov chains: from their start until they have settled, and then for the draws that are kept."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling.mixing import diagnose
from tossup.inference import geometry
from tossup.inference.adaptation import Adaptation
from tossup.inference.kernel import BLOCK, Kernel, Population, Rates
from tossup.inference.modes import find_summits, missed_modes
from tossup.inference.tempering import temper

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.interpreter import Outputs

DIVERGENT = 0.002  # the share of trajectories that may diverge
DRIFTING = 5  # standard errors by which the mean log density may move

_ROUND = 16  # draws from each chain, between refits
_MOST_POINTS = 2048  # that a fit uses
_MIXED = 3.0  # the autocorrelation time, in kept draws, that is short enough
_MOST_ROUNDS, _MOST_ITERATIONS, _MOST_UNTUNED_ITERATIONS = 12, 64, 2
_MOST_DOUBLINGS = 2  # of the chains that are kept, before they are tuned again
_ROUNDS_FROM_A_MODE = 4  # after which chains that started from a mode give way to tempering
_MOST_WORK = 3e7  # operations for one kept draw: about half a minute for 10,000
_FREE_WORK = 2500  # operations for one kept draw that cost less than the set-up does
_TUNING_WORK = 1e7  # operations that take as long as a round of tuning
_USELESS = 0.02  # a rate of acceptance at which independence steps do not repay their cost
_COSTLY, _MANY_DIMENSIONS = 20_000, 500  # operations in a gradient, and latents, past which fewer are tempered


class Request(NamedTuple):
    chains: int  # that are kept
    draws: int  # from each


class Sample(NamedTuple):
    trace: Floats  # as from `Kernel.run`
    autocorrelation_time: float  # the worst coordinate's, in draws
    drift: float  # of the mean log density between the trace's halves, in standard errors
    rates: Rates
    iterations: int

    @property
    def is_sound(self) -> bool:
        return self.autocorrelation_time < _MIXED and self.drift < DRIFTING - 1


class Draws(NamedTuple):
    adaptation: Adaptation
    sample: Sample
    values: Outputs  # with the chains laid end to end
    worst: str  # the value that has mixed least, whose measures follow
    r_hat: float
    autocorrelation_time: float

    @property
    def slowest(self) -> float:
        """The longest autocorrelation time, of a coordinate or a value."""
        return max(self.sample.autocorrelation_time, self.autocorrelation_time)

    @property
    def has_mixed(self) -> bool:
        """A twentieth of a chain makes an R-hat of about 1.05."""
        return self.autocorrelation_time < max(self.sample.trace.shape[2] / 20, 4)


def is_costly(kernel: Kernel) -> bool:
    return kernel.program.stopped_by is None and kernel.program.gradient_cost > _COSTLY


def tempered_count(kernel: Kernel) -> int:
    """More particles are for weighing modes, which tempering cannot do among hundreds of latents."""
    if not is_costly(kernel):
        return 4 * BLOCK
    return BLOCK if kernel.program.dimensions > _MANY_DIMENSIONS else 2 * BLOCK


def sample(kernel: Kernel, request: Request) -> Draws:
    """Draws that are thinned to be nearly independent, within a limit on work."""
    count = BLOCK * -(-request.chains // BLOCK)
    if found := _from_a_mode(kernel, request, count):
        return found
    kernel.program.pseudo_data[...] = 0
    adaptation = Adaptation(kernel)
    particles = temper(adaptation, max(count, tempered_count(kernel))).population
    chains = Population(particles.position[:, :: len(particles) // count][:, :count])
    adaptation.fit(chains.position, 1.0)
    warmup = _Warmup(adaptation, chains, request, has_searched=kernel.program.dimensions > geometry.MOST_DENSE)
    return warmup.run(warmup.sample(_ROUND // 2), _MOST_ROUNDS) or warmup.keep()


def _from_a_mode(kernel: Kernel, request: Request, count: int) -> Draws | None:
    """None unless chains that start from the summits soon mix, as they do where there is one mode."""
    if kernel.program.dimensions > geometry.MOST_DENSE or kernel.program.layout.is_discrete.any():
        return None
    start = find_summits(kernel, math.prod(request)).scattered(count, kernel.rng)
    if start is None or not (is_possible := kernel.log_density(start) > -np.inf).any():
        return None
    adaptation, chains = Adaptation(kernel), Population(start[:, np.resize(np.flatnonzero(is_possible), count)])
    warmup = _Warmup(adaptation, chains, request, has_searched=True)
    adaptation.fit(chains.position, 1.0)
    adaptation.use_quarter_period()
    # A small fit is quicker to run with short steps and several iterations a draw, than to tune.
    iterations = min(int(_TUNING_WORK / math.prod(request) / adaptation.cost), _MOST_UNTUNED_ITERATIONS)
    if iterations > 1:
        adaptation.be_more_cautious()
    warmup.move_untuned(2)
    points = warmup.points(warmup.move_untuned(8 if iterations > 1 else 4))
    adaptation.fit(points, 1.0, chains.position)
    warmup.move_untuned(4)

    adaptation.use_quarter_period()
    if iterations > 1:
        return warmup.run_untuned(iterations)
    found = warmup.sample(_ROUND // 2)
    if found.autocorrelation_time > 2 * _MIXED:
        return None
    warmup.has_searched = found.autocorrelation_time < _MIXED
    return warmup.run(found, _ROUNDS_FROM_A_MODE)


def _is_steady(kept: Draws) -> bool:
    can_improve = kept.sample.rates.divergences > DIVERGENT and kept.adaptation.can_be_more_cautious
    return kept.sample.drift < DRIFTING and not can_improve


def _is_final(kept: Draws) -> bool:
    return kept.has_mixed and kept.slowest < 2 * _MIXED and _is_steady(kept)


class _Warmup:
    """Refits everything to each round's draws."""

    def __init__(self, adaptation: Adaptation, chains: Population, request: Request, *, has_searched: bool) -> None:
        self.adaptation, self.kernel, self.chains, self.request = adaptation, adaptation.kernel, chains, request
        self.modes: list[geometry.Gaussian] = []
        self.has_searched = has_searched  # for those modes
        self.iterations = 1  # between draws

    def move_untuned(self, draws: int) -> Floats:
        """A few iterations, at the trajectory's usual length, which correct the step size. Gives their trace."""
        self.adaptation.use_quarter_period()
        trace, rates = self.kernel.run(self.chains, self.adaptation.settings, draws, 1)
        self.adaptation.correct_step_size(rates)
        return trace

    def sample(self, draws: int, chains: int | None = None, earlier: Sample | None = None) -> Sample:
        """An `earlier` sample with the same settings is continued, and the two are thinned by half."""
        iterations = self.iterations if earlier is None else earlier.iterations
        trace, rates = self.kernel.run(self.chains, self.adaptation.settings, draws, iterations)
        if earlier is not None:
            trace = np.ascontiguousarray(np.concatenate([earlier.trace, trace[:, :chains]], axis=2)[:, :, 1::2])
            rates, iterations = Rates(*np.mean([earlier.rates, rates], axis=0).tolist()), 2 * iterations
        time, trace = trace[0].size / diagnose(trace[:-1])[1].min(), trace[:, :chains]
        parts = min(-(-32 // trace.shape[1]), draws // 2)  # of each half: a few chains alone could not give an error
        halves = trace[-1, :, : draws - draws % (2 * parts)].reshape(-1, 2, parts, draws // (2 * parts))
        change = (halves[:, 1] - halves[:, 0]).mean(axis=2).ravel()
        drift = abs(change.mean()) * math.sqrt(len(change)) / (change.std() + 1e-9)
        # The least of many noisy estimates is too small, by about the noise times that of the largest normal.
        noise = math.sqrt(2 * math.log(len(trace)) * 2 * min(4 * time, draws) / trace[0].size)
        return Sample(trace, time * math.exp(-noise), drift, rates, iterations)

    def points(self, trace: Floats) -> Floats:
        """A multiple of BLOCK, from the last three quarters of a trace."""
        _, chains, draws = trace.shape
        kept = min(max(_MOST_POINTS // chains, 1), draws * 3 // 4)
        columns = np.linspace(draws // 4, draws - 1, kept).astype(int)
        points = trace[:-1, :, columns].reshape(len(trace) - 1, -1)
        return np.ascontiguousarray(
            points[:, np.resize(np.arange(points.shape[1]), BLOCK * -(-points.shape[1] // BLOCK))]
        )

    def refit(self, sample: Sample, *, search: bool) -> bool:
        """Returns whether it found modes that the chains have yet to visit."""
        adaptation, settings, points = self.adaptation, self.adaptation.settings, self.points(sample.trace)
        if not self.modes:  # their Gaussians are in the present coordinates
            adaptation.recentre(points, 1.0, self.chains.position)
        if len(points) > geometry.MOST_DENSE:
            adaptation.fit_mass(points, 1.0)
            adaptation.tune_trajectory(self.chains, 0)
            return False

        members, parts = map(list, zip(*geometry.cluster(points), strict=True))
        shares = np.array([len(group) / points.shape[1] for group in members])
        adaptation.fit_mass(points, 1.0, members)
        new = missed_modes(self.kernel, parts, shares, points, math.prod(self.request)) if search else []
        self.modes, self.has_searched = self.modes + new, self.has_searched or search
        # Small clusters get more than their shares, and modes that have yet to be weighed get a third in all.
        shares = np.append(shares + 0.1 / len(shares), np.full(len(self.modes), 0.5 / max(len(self.modes), 1)))
        adaptation.mixture = settings.proposal = geometry.combine(parts + self.modes, shares)
        acceptance = adaptation.try_proposal(self.chains)
        if acceptance < _USELESS and len(shares) == 1:
            settings.proposal = None
        adaptation.tune_trajectory(self.chains, acceptance)
        return bool(new)

    def keep(self, earlier: Sample | None = None) -> Draws:
        """A value can mix worse than any coordinate, as when its tail is heavy. So the values are judged too."""
        program, (chains, draws) = self.kernel.program, self.request
        found = self.sample(draws, chains, earlier)
        values = program.values(found.trace[:-1].reshape(-1, chains * draws), self.kernel.rng, self.kernel.workers)
        judged = [name for name in values if name in program.layout.rows]
        traces = [(name, values[name].reshape(chains * draws, -1).T) for name in judged]
        if self.adaptation.caution:  # trajectories diverge where the scale varies, and chains agree on means first
            squares = (found.trace[:-1] - found.trace[:-1].mean(axis=(1, 2), keepdims=True)) ** 2
            rows = program.layout.rows.items()
            traces += [(name, squares[own]) for name, own in rows if not program.layout.is_discrete[own].any()]
        mixing = []
        for name, trace in traces:
            r_hats, sizes = diagnose(np.asarray(trace, dtype=float).reshape(-1, chains, draws))
            mixing.append((name, float(r_hats[sizes.argmin()]), chains * draws / float(sizes.min())))
        return Draws(self.adaptation, found, values, *max(mixing, key=lambda measures: measures[2]))

    def run_untuned(self, iterations: int) -> Draws | None:
        """Each try that is not good enough serves to fit the next. None if the chains have not settled in a few."""
        for self.iterations in range(iterations, iterations + _ROUNDS_FROM_A_MODE):
            kept = self.keep()
            if kept.slowest < _MIXED and _is_final(kept):
                return kept
            if kept.sample.rates.divergences > DIVERGENT:
                if not self.adaptation.can_be_more_cautious:
                    break
                self.adaptation.be_more_cautious()
            self.adaptation.fit(self.points(kept.sample.trace), 1.0, self.chains.position)
            self.move_untuned(4)
            self.adaptation.use_quarter_period()
        return None

    def run(self, found: Sample, patience: int) -> Draws | None:
        """None if the chains have not once settled in `patience` rounds, or are still not final after the most."""
        adaptation, has_kept = self.adaptation, False
        for number in range(_MOST_ROUNDS):
            self.kernel.progress.show(f"warm-up round {number + 1}")
            diverges = number > 0 and found.rates.divergences > DIVERGENT / 2 and adaptation.can_be_more_cautious
            if diverges:
                adaptation.be_more_cautious()
            settled = number > 0 and found.is_sound and not diverges
            if number >= patience and not (settled or has_kept):
                return None
            most = max(min(_MOST_ITERATIONS, int(_MOST_WORK / adaptation.cost)), 1)
            spent = number >= _ROUNDS_FROM_A_MODE and self.iterations >= most and not diverges
            if number > 0 and not found.is_sound and not diverges:
                growth = min(max(found.autocorrelation_time / 2, 1.5), 4)
                self.iterations = min(math.ceil(found.iterations * growth), most)
            elif settled and not has_kept:  # thinning past that adds little
                self.iterations = math.ceil(self.iterations * min(found.autocorrelation_time / 2, 1))
            if self.refit(found, search=not self.has_searched and (settled or spent or number > 2)):
                settled = spent = False
            self.iterations = max(self.iterations, min(_FREE_WORK // adaptation.cost, 4))
            if not (settled or spent):
                found = self.sample(_ROUND)
                continue

            kept, has_kept = self.keep(), True
            for _ in range(_MOST_DOUBLINGS):  # chains that are only a little too short need not be thrown away
                is_short = _is_steady(kept) and not _is_final(kept) and kept.slowest < _MIXED * 2**_MOST_DOUBLINGS * 2
                if is_short and 2 * kept.sample.iterations <= most:
                    kept = self.keep(kept.sample)
            if _is_final(kept) or spent:
                return kept
            found = kept.sample._replace(autocorrelation_time=kept.slowest)
        return None
