"""Markov chain Monte Carlo: start many short chains, warm them up, and draw from them.

`sample` tries the cheapest plan that could work, and falls back on the next:

1. Start the chains near the posterior's modes. If the fit is small, take draws at once, with default settings.
2. If it is larger, warm those chains up in rounds. Each round draws a short trace, and adapts the kernel to it.
3. If they do not soon converge, or the model has discrete or very many latents, start from tempering, and warm up.

Two measures judge a trace. Its *autocorrelation time* is the number of draws that are worth one independent draw.
Its *drift* is the change in the mean log density from its first half to its second, in standard errors, which is large
while the chains are still on their way to the posterior. *Thinning* is the number of iterations for each draw, and is
raised until the draws are nearly independent. *Work* is counted in arithmetic operations, and never in seconds, so
that a seed always gives the same draws.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling.mixing import split_r_hat_and_ess
from tossup.inference import geometry, modes, tempering
from tossup.inference.adaptation import Adaptation
from tossup.inference.kernel import Kernel, Population, Rates, round_up_to_block
from tossup.random import default_rng

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.interpreter import Outputs

# Draws with a larger share of divergent trajectories, or a larger drift, come with a warning. Warm-up aims lower, so
# that noise seldom takes the kept draws past these limits.
MAX_DIVERGENCE_RATE, MAX_DRIFT = 0.002, 5
_WARMUP_DIVERGENCE_RATE, _WARMUP_DRIFT = MAX_DIVERGENCE_RATE / 2, MAX_DRIFT - 1

# Warm-up ends once the autocorrelation time is under the first of these. Kept draws must be under the second.
_TARGET_TIME, _ACCEPTABLE_TIME = 3.0, 6.0
# Thinning is scaled so as to bring the autocorrelation time to this, but grows by between these factors in a round.
_THINNED_TIME, _MIN_THINNING_GROWTH, _MAX_THINNING_GROWTH = 2, 1.5, 4
# A chain has mixed if it is this many autocorrelation times long, which makes an R-hat of about 1.05. However short
# it is, it has also mixed if that time is under the second number.
_MIXED_LENGTH, _MIXED_TIME = 20, 4
# Kept chains that are only a little too short are doubled in length, up to this many times, before warm-up resumes.
_MAX_DOUBLINGS = 2

# A round has this many draws from each chain. The first, which only shows where to begin, has fewer.
_ROUND_DRAWS, _FIRST_ROUND_DRAWS = 16, 8
# Warm-up ends after this many rounds. Chains that started from the modes must converge within the second number.
_MAX_ROUNDS, _ROUNDS_FROM_MODES = 12, 4
# The search for missed modes waits until the chains converge, or until this many rounds have passed.
_ROUNDS_BEFORE_SEARCH = 3
# Adaptation uses at most about this many of a round's draws.
_MAX_FITTED_POINTS = 2048
# The drift's standard error comes from at least this many stretches of chain.
_MIN_DRIFT_SEGMENTS = 32

# Thinning is at most this, and at most what makes a draw cost this much work: about half a minute for 10,000 draws.
_MAX_THINNING, _MAX_WORK_PER_DRAW = 64, 3e7
# This much work for a draw costs less than the set-up does, so a cheap model is thinned anyway, up to this factor.
_FREE_WORK_PER_DRAW, _MAX_FREE_THINNING = 2500, 4
# A round of tuning takes about as long as this much work. A fit that costs less is just thinned by this factor.
_TUNING_WORK, _UNTUNED_THINNING = 1e7, 2

# Below this rate of acceptance, independence proposals do not repay their cost.
_MIN_INDEPENDENCE_ACCEPTANCE = 0.02
# Before the proposal's shares are normalised, its clusters divide the first of these equally, so that small ones are
# proposed more often. Modes that have yet to be weighed divide the second, which comes to about a third of the total.
_CLUSTER_BONUS, _MISSED_MODES_SHARE = 0.1, 0.5


class Request(NamedTuple):
    """The draws to keep. More chains than this may run, to fill a block."""

    chains: int
    draws: int  # from each chain

    @property
    def total_draws(self) -> int:
        return self.chains * self.draws


class Round(NamedTuple):
    """A trace that was drawn with fixed settings, and its diagnostics."""

    trace: Floats
    autocorrelation_time: float  # of the worst coordinate
    drift: float
    rates: Rates
    thinning: int

    @property
    def has_converged(self) -> bool:
        return self.autocorrelation_time < _TARGET_TIME and self.drift < _WARMUP_DRIFT


class Mixing(NamedTuple):
    """How well one latent has mixed, going by its worst entry."""

    name: str
    r_hat: float
    autocorrelation_time: float


class Draws(NamedTuple):
    """A round of the size that the user asked for, with the model's values at its positions."""

    adaptation: Adaptation
    round: Round
    values: Outputs  # with the chains laid end to end
    worst_latent: Mixing

    @property
    def longest_time(self) -> float:
        """The longest autocorrelation time, of a coordinate or of a latent."""
        return max(self.round.autocorrelation_time, self.worst_latent.autocorrelation_time)

    @property
    def has_mixed(self) -> bool:
        draws = self.round.trace.shape[2]
        return self.worst_latent.autocorrelation_time < max(draws / _MIXED_LENGTH, _MIXED_TIME)

    @property
    def is_stationary(self) -> bool:
        """Whether the chains have stopped drifting, and have no divergences that a shorter step could mend."""
        diverges = self.round.rates.divergences > MAX_DIVERGENCE_RATE
        return self.round.drift < MAX_DRIFT and not (diverges and self.adaptation.can_raise_target_acceptance)

    @property
    def is_acceptable(self) -> bool:
        return self.has_mixed and self.longest_time < _ACCEPTABLE_TIME and self.is_stationary


def sample(kernel: Kernel, request: Request) -> Draws:
    """Draws that are thinned to be nearly independent, within a limit on work."""
    return _sample_from_modes(kernel, request) or _sample_after_tempering(kernel, request)


def _sample_from_modes(kernel: Kernel, request: Request) -> Draws | None:
    """None unless chains that start from the optima soon mix, as they do where there is one mode."""
    program = kernel.program
    if program.dimensions > geometry.MAX_DENSE_DIMENSIONS or program.layout.is_discrete.any():
        return None
    count = round_up_to_block(request.chains)
    optima = modes.find_optima(kernel, request.total_draws)
    start = optima.draw_nearby(count, kernel.rng)
    if start is None:
        return None
    possible = np.flatnonzero(kernel.log_density(start) > -np.inf)
    if not len(possible):
        return None
    chains = Population(start[:, np.resize(possible, count)])
    adaptation = Adaptation(kernel)
    sampler = _Sampler(adaptation, chains, request, has_searched_for_modes=True)
    adaptation.fit(chains.position)
    adaptation.use_quarter_period()

    # A small fit is quicker to run with short steps and some thinning than to tune.
    is_small = _TUNING_WORK / request.total_draws / adaptation.cost >= _UNTUNED_THINNING
    if is_small:
        adaptation.raise_target_acceptance()

    # Correct the step size, fit the mass matrix to a few draws, and correct the step size for that matrix. A small fit
    # gets no later tuning, so its matrix has more draws.
    sampler.move_untuned(draws=2)
    trace = sampler.move_untuned(draws=8 if is_small else 4)
    adaptation.fit(_points_to_fit(trace), also_move=chains.position)
    sampler.move_untuned(draws=4)
    adaptation.use_quarter_period()

    if is_small:
        kept = sampler.run_untuned()
    else:
        first_round = sampler.draw_round(_FIRST_ROUND_DRAWS)
        if first_round.autocorrelation_time > _ACCEPTABLE_TIME:
            return None
        # Slow mixing may mean that there are several modes after all.
        sampler.has_searched_for_modes = first_round.autocorrelation_time < _TARGET_TIME
        kept = sampler.run(first_round, rounds_to_converge=_ROUNDS_FROM_MODES)
    if kept is not None and sampler.recover_lost_modes(kept.round, optima):
        return sampler.run(kept.round, rounds_to_converge=_MAX_ROUNDS)
    return kept


def _sample_after_tempering(kernel: Kernel, request: Request) -> Draws:
    program = kernel.program
    count = round_up_to_block(request.chains)
    program.reset_pseudo_data()
    adaptation = Adaptation(kernel)
    particles = tempering.temper(adaptation, max(count, tempering.particle_count(program))).population
    stride = len(particles) // count  # This takes some from every island.
    chains = Population(particles.position[:, ::stride][:, :count])
    adaptation.fit(chains.position)
    is_too_large_to_search = program.dimensions > geometry.MAX_DENSE_DIMENSIONS
    sampler = _Sampler(adaptation, chains, request, has_searched_for_modes=is_too_large_to_search)
    first_round = sampler.draw_round(_FIRST_ROUND_DRAWS)
    return sampler.run(first_round, rounds_to_converge=_MAX_ROUNDS) or sampler.draw_to_keep()


class _Sampler:
    """One set of chains, from their start to the draws that are kept."""

    def __init__(
        self, adaptation: Adaptation, chains: Population, request: Request, *, has_searched_for_modes: bool
    ) -> None:
        self.adaptation = adaptation
        self.kernel = adaptation.kernel
        self.chains = chains
        self.request = request
        self.has_searched_for_modes = has_searched_for_modes
        self.missed_modes: list[geometry.Gaussian] = []
        self.thinning = 1

    def run_untuned(self) -> Draws | None:
        """Draw with no rounds of warm-up. A try that is not good enough serves to fit the next. None if a few fail."""
        adaptation = self.adaptation
        for failures in range(_ROUNDS_FROM_MODES):
            self.thinning = _UNTUNED_THINNING + failures
            kept = self.draw_to_keep()
            if kept.longest_time < _TARGET_TIME and kept.is_acceptable:
                return kept
            if kept.round.rates.divergences > MAX_DIVERGENCE_RATE:
                if not adaptation.can_raise_target_acceptance:
                    break
                adaptation.raise_target_acceptance()
            adaptation.fit(_points_to_fit(kept.round.trace), also_move=self.chains.position)
            self.move_untuned(draws=4)
            adaptation.use_quarter_period()
        return None

    def run(self, latest: Round, *, rounds_to_converge: int) -> Draws | None:
        """Warm up, and then draw. If those draws are not acceptable, they count as one more round of warm-up.

        The result is None if the chains do not converge in time, or no draws are acceptable by the last round.
        """
        adaptation = self.adaptation
        has_drawn_to_keep = False
        for number in range(_MAX_ROUNDS):
            self.kernel.progress.show(f"warm-up round {number + 1}")
            has_converged = is_at_work_limit = False
            max_thinning = max(min(_MAX_THINNING, int(_MAX_WORK_PER_DRAW / adaptation.cost)), 1)

            # Judge the latest round. The first was drawn before any tuning, so it serves only to adapt to.
            if number > 0:
                if latest.rates.divergences > _WARMUP_DIVERGENCE_RATE and adaptation.can_raise_target_acceptance:
                    adaptation.raise_target_acceptance()
                else:
                    has_converged = latest.has_converged
                    is_at_work_limit = number >= _ROUNDS_FROM_MODES and self.thinning >= max_thinning
                    self._rescale_thinning(latest, max_thinning, may_fall=not has_drawn_to_keep)
            if number >= rounds_to_converge and not (has_converged or has_drawn_to_keep):
                return None

            is_ready = has_converged or is_at_work_limit
            search = not self.has_searched_for_modes and (is_ready or number >= _ROUNDS_BEFORE_SEARCH)
            has_new_modes = self._adapt(latest, search_for_modes=search)
            self.thinning = max(self.thinning, min(_FREE_WORK_PER_DRAW // adaptation.cost, _MAX_FREE_THINNING))
            if has_new_modes or not is_ready:
                latest = self.draw_round(_ROUND_DRAWS)
                continue

            kept = self._lengthen_if_short(self.draw_to_keep(), max_thinning)
            has_drawn_to_keep = True
            if kept.is_acceptable or is_at_work_limit:
                return kept
            latest = kept.round._replace(autocorrelation_time=kept.longest_time)
        return None

    def recover_lost_modes(self, latest: Round, optima: modes.Optima) -> bool:
        """Look for mass at the starting optima that the draws do not cover, and return whether there is any.

        A narrow mode may start with a single chain, which can leave it in its first steps. The rest then mix well.
        """
        program = self.kernel.program
        if program.layout.is_rescaled.any():  # Recentring has changed the coordinates since the optima were found.
            return False
        if self.missed_modes or not optima.is_far_above(latest.trace[-1].mean()):
            return False
        points = _points_to_fit(latest.trace)
        # The search has its own generator, so that one that finds nothing leaves the rest of the fit as it was.
        kernel = Kernel(program, default_rng(0), self.kernel.workers)
        clusters = geometry.cluster(points)
        self.missed_modes = modes.missed_modes(kernel, points, clusters, self.request.total_draws, optima=optima)
        return bool(self.missed_modes)

    def _rescale_thinning(self, latest: Round, max_thinning: int, *, may_fall: bool) -> None:
        ratio = latest.autocorrelation_time / _THINNED_TIME
        if not latest.has_converged:
            growth = min(max(ratio, _MIN_THINNING_GROWTH), _MAX_THINNING_GROWTH)
            self.thinning = min(math.ceil(latest.thinning * growth), max_thinning)
        elif may_fall:
            self.thinning = math.ceil(self.thinning * min(ratio, 1))

    def _lengthen_if_short(self, kept: Draws, max_thinning: int) -> Draws:
        """Continue chains whose only fault is autocorrelation that a few doublings would mend."""
        for _ in range(_MAX_DOUBLINGS):
            can_be_mended = kept.is_stationary and kept.longest_time < _ACCEPTABLE_TIME * 2**_MAX_DOUBLINGS
            if kept.is_acceptable or not can_be_mended or 2 * kept.round.thinning > max_thinning:
                break
            kept = self.draw_to_keep(continuing=kept.round)
        return kept

    def _adapt(self, latest: Round, *, search_for_modes: bool) -> bool:
        """Refit every setting to a round. Return whether that found modes that the chains have yet to visit."""
        adaptation, settings = self.adaptation, self.adaptation.settings
        points = _points_to_fit(latest.trace)
        if not self.missed_modes:  # Their Gaussians are in the present coordinates, which must then stay.
            adaptation.recentre(points, also_move=self.chains.position)
        if self.kernel.program.dimensions > geometry.MAX_DENSE_DIMENSIONS:
            adaptation.fit_mass_matrix(points)
            adaptation.tune_trajectory(self.chains, independence_acceptance=0)
            return False

        clusters = geometry.cluster(points)
        components = [cluster.gaussian for cluster in clusters]
        adaptation.fit_mass_matrix(points, clusters=clusters)
        new_modes = []
        if search_for_modes:
            new_modes = modes.missed_modes(self.kernel, points, clusters, self.request.total_draws)
            self.missed_modes += new_modes
            self.has_searched_for_modes = True

        shares = geometry.cluster_shares(clusters) + _CLUSTER_BONUS / len(clusters)
        if self.missed_modes:
            count = len(self.missed_modes)
            shares = np.append(shares, np.full(count, _MISSED_MODES_SHARE / count))
        adaptation.mixture = settings.proposal = geometry.as_mixture(components + self.missed_modes, shares)
        acceptance = adaptation.try_proposal(self.chains)
        # With several components the proposal is kept anyway, since nothing else crosses between modes.
        if acceptance < _MIN_INDEPENDENCE_ACCEPTANCE and len(shares) == 1:
            settings.proposal = None
        adaptation.tune_trajectory(self.chains, independence_acceptance=acceptance)
        return bool(new_modes)

    def move_untuned(self, *, draws: int) -> Floats:
        """Make a few draws at the default trajectory length, correct the step size by them, and return their trace."""
        self.adaptation.use_quarter_period()
        trace, rates = self.kernel.sample(self.chains, self.adaptation.settings, draws=draws, thinning=1)
        self.adaptation.correct_step_size(rates)
        return trace

    def draw_round(self, draws: int, *, kept_chains: int | None = None, continuing: Round | None = None) -> Round:
        """A round that is `continuing` is joined to the new draws, and every second draw of the two is dropped."""
        thinning = self.thinning if continuing is None else continuing.thinning
        trace, rates = self.kernel.sample(self.chains, self.adaptation.settings, draws=draws, thinning=thinning)
        if continuing is not None:
            joined = np.concatenate([continuing.trace, trace[:, :kept_chains]], axis=2)
            trace = np.ascontiguousarray(joined[:, :, 1::2])
            rates = Rates(*np.mean([continuing.rates, rates], axis=0).tolist())
            thinning *= 2
        _, effective_sizes = split_r_hat_and_ess(trace[:-1])
        time = trace[0].size / effective_sizes.min()
        trace = trace[:, :kept_chains]

        # The longest of n noisy times is too long, by about sqrt(2 log n) relative errors. A time that sums the
        # autocorrelations over a window of lags has a relative variance of about 2 * window / draws in all.
        window = min(4 * time, draws)
        log_bias = math.sqrt(2 * math.log(len(trace)) * 2 * window / trace[0].size)
        return Round(
            trace=trace,
            autocorrelation_time=time * math.exp(-log_bias),
            drift=_drift(trace[-1]),
            rates=rates,
            thinning=thinning,
        )

    def draw_to_keep(self, *, continuing: Round | None = None) -> Draws:
        """Make the draws that were requested, and compute the model's values at them."""
        kernel, request = self.kernel, self.request
        kept = self.draw_round(request.draws, kept_chains=request.chains, continuing=continuing)
        position = kept.trace[:-1].reshape(-1, request.total_draws)
        values = kernel.program.values(position, kernel.rng, kernel.workers)
        return Draws(self.adaptation, kept, values, self._worst_latent(kept.trace[:-1], values))

    def _worst_latent(self, coordinates: Floats, values: Outputs) -> Mixing:
        """A latent can mix worse than its coordinates, as when its tail is heavy. So its values are judged too."""
        layout, request = self.kernel.program.layout, self.request
        traces = [(name, values[name].reshape(request.total_draws, -1).T) for name in values if name in layout.rows]
        if self.adaptation.has_raised_target_acceptance:
            # Trajectories diverge where the scale varies. There, chains agree on means long before they do on spreads.
            squares = (coordinates - coordinates.mean(axis=(1, 2), keepdims=True)) ** 2
            for name, rows in layout.rows.items():
                if not layout.is_discrete[rows].any():
                    traces.append((name, squares[rows]))
        measures = []
        for name, trace in traces:
            by_chain = np.asarray(trace, dtype=float).reshape(-1, request.chains, request.draws)
            r_hats, effective_sizes = split_r_hat_and_ess(by_chain)
            worst = effective_sizes.argmin()
            measures.append(Mixing(name, float(r_hats[worst]), request.total_draws / float(effective_sizes[worst])))
        return max(measures, key=lambda mixing: mixing.autocorrelation_time)


def _drift(log_densities: Floats) -> float:
    """The change from the chains' first halves to their second, in standard errors. The axes are (chain, draw)."""
    chains, draws = log_densities.shape
    # A few chains alone could not give a standard error, so each half is cut into segments.
    segments = min(math.ceil(_MIN_DRIFT_SEGMENTS / chains), draws // 2)
    length = draws // (2 * segments)
    halves = log_densities[:, : 2 * segments * length].reshape(chains, 2, segments, length)
    changes = (halves[:, 1] - halves[:, 0]).mean(axis=2).ravel()
    return float(abs(changes.mean()) * math.sqrt(len(changes)) / (changes.std() + 1e-9))


def _points_to_fit(trace: Floats) -> Floats:
    """Positions from the last three quarters of a trace, with some repeated to make a multiple of BLOCK."""
    _, chains, draws = trace.shape
    per_chain = min(max(_MAX_FITTED_POINTS // chains, 1), draws * 3 // 4)
    chosen = np.linspace(draws // 4, draws - 1, per_chain).astype(int)
    points = trace[:-1, :, chosen].reshape(len(trace) - 1, -1)
    count = points.shape[1]
    return np.ascontiguousarray(points[:, np.arange(round_up_to_block(count)) % count])
