"""Comparisons by Monte Carlo, for composite posteriors, arrays of draws and weighted particles.

A composite posterior, such as a Dirichlet's mean score, can make new draws at will. So it is ranked as it is drawn, and
a batch of them is drawn one experiment at a time, which keeps memory constant. The other kinds already hold all of
their draws. Every answer carries its standard error.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import Floats, broadcast, points, probabilities
from tossup._core.sampling import ranking
from tossup._estimate import Estimate, estimate
from tossup._parallel import in_chunks
from tossup.comparison.arms import Arms, Contrast, Kind, Summary, arm_names, chosen_names, count_arms
from tossup.comparison.draws import Draws, as_draws, draw_count
from tossup.distributions import Composite
from tossup.particles import Particles

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed

_CHUNK = 1 << 22  # values in one call to the kernel, between which Ctrl-C takes effect
_FEWEST_DRAWS = 256  # in one such call, however many arms there are
_TASKS_PER_CHUNK = 16  # a thread takes about a sixteenth of that many values at a time, so that threads share evenly


class Sampled(Arms):
    """Arms that are known through draws, which are made when they are first needed."""

    def __init__(self, posterior: Any, workers: int, draws: int, rng: Seed) -> None:
        self._posterior = posterior
        self._workers = workers
        self._size = draws
        self._rng = rng

    @cached_property
    def _draws(self) -> Draws:
        return as_draws(self._posterior, self._size, self._rng)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._posterior.batch_shape if isinstance(self._posterior, Composite) else self._draws.values.shape[1:]

    @property
    def prior(self) -> str:
        if isinstance(self._posterior, Composite):
            return self._posterior.describe_prior()
        return "as in the model that made the draws"

    def named(self, names: Iterable[object] | None) -> tuple[Self, tuple[str, ...]]:
        posterior = self._posterior
        if names is not None and not isinstance(names, str | set | frozenset):  # `arm_names` refuses those types
            names = texts = list(map(str, names))
            if isinstance(posterior, Particles) and texts and all(name in posterior for name in texts):
                posterior = posterior[texts]
        chosen = type(self)(posterior, self._workers, self._size, self._rng)
        if isinstance(posterior, Composite):
            names, picks = chosen_names(names, posterior.names)
            if picks is not None:
                chosen._posterior = posterior[..., picks]
            return chosen, arm_names(names, count_arms(chosen.shape))
        values, weights, own_names = chosen._draws
        names, picks = chosen_names(names, own_names)
        if picks is not None:
            chosen._draws = Draws(values[..., picks], weights, names)
        return chosen, arm_names(names, chosen.shape[-1])

    def rank(self, minimize: bool, with_prob: bool, with_loss: bool) -> Any:
        if isinstance(self._posterior, Composite):
            chances, losses = self._rank_as_drawn(minimize)
        else:
            chances, losses = rank_draws(self._draws, minimize=minimize)
        if with_prob and with_loss:
            return chances, losses
        return losses if with_loss else chances

    def _rank_as_drawn(self, minimize: bool) -> tuple[Estimate, Estimate]:
        """A composite posterior is reduced as it is drawn, in constant memory."""
        from tossup.random import default_rng

        posterior, draws = self._posterior, draw_count(self._size)
        arms = count_arms(posterior.batch_shape)
        simulator = posterior.simulator(default_rng(self._rng))
        experiments = len(simulator.experiments)
        draws_per_call = max(_CHUNK // arms, _FEWEST_DRAWS)
        sums = np.zeros((experiments, 2, 3, arms))  # the running sums of wins and of losses that `rank_sums` reads

        def work(rows: slice) -> None:
            for row in range(rows.start, rows.stop):
                for call, start in enumerate(range(0, draws, draws_per_call)):
                    stream = row + call * experiments  # each call has its own, so threads cannot change the result
                    size = min(draws_per_call, draws - start)
                    simulator.run(row, stream, size, minimize=minimize, sums=sums[row])

        in_chunks(work, experiments, max(draws_per_call // draws // _TASKS_PER_CHUNK, 1), self._workers)
        if not np.isfinite(sums).all():
            raise ValueError(f"draws from {posterior!r} are too large for a float")
        return _estimates(ranking.rank_sums(sums, draws), posterior.batch_shape)

    @property
    def _is_composite_batch(self) -> bool:
        return isinstance(self._posterior, Composite) and len(self.shape) > 1 and math.prod(self.shape) > 0

    def _one_by_one(self, ask: Callable[[Sampled, tuple[int, ...]], Any]) -> Floats:
        """Call `ask` on each experiment and its index, so that only one experiment's draws are held at a time.

        `ask` returns an estimate, or a tuple of values and their errors. The result has the values and the errors on
        its first axis, and then the experiments' axes.
        """
        from tossup.random import default_rng

        rng = default_rng(self._rng)
        experiments = self.shape[:-1]
        found = []
        for index in np.ndindex(experiments):
            answer = ask(Sampled(self._posterior[index], workers=1, draws=self._size, rng=rng), index)
            found.append(answer if isinstance(answer, tuple) else (answer, answer.std_error))
        answer_shape = np.shape(found[0][0])
        return np.moveaxis(np.array(found), 1, 0).reshape(2, *experiments, *answer_shape)

    def handicapped_loss(self, handicaps: Floats, minimize: bool) -> Floats:
        if self._is_composite_batch:
            losses: Floats = estimate(*self._one_by_one(lambda arms, i: arms.handicapped_loss(handicaps[i], minimize)))
            return losses
        values = self._draws.values + (handicaps if minimize else -handicaps)
        return rank_draws(self._draws._replace(values=values), minimize=minimize)[1]

    def value_remaining(self, level: float, minimize: bool) -> Floats:
        if self._is_composite_batch:
            values: Floats = estimate(*self._one_by_one(lambda arms, _: arms.value_remaining(level, minimize)))
            return values
        champion = np.asarray(rank_draws(self._draws, minimize=minimize)[0]).argmax(axis=-1)
        value: Floats = estimate(*self._shortfall(champion, minimize).quantiles(np.array(level)))
        return value

    def chance_beaten(self, arm: NDArray[np.intp], margin: float, minimize: bool) -> Floats:
        if self._is_composite_batch:
            chances: Floats = self._one_by_one(lambda arms, i: (arms.chance_beaten(arm[i], margin, minimize), 0))[0]
            return chances
        gaps, weights, _ = self._shortfall(arm, minimize)
        return Draws((gaps > margin).astype(float), weights).means()[0][()]

    def _shortfall(self, arm: NDArray[np.intp], minimize: bool) -> Draws:
        """The best arm's lift over each experiment's `arm`."""
        values, weights, _ = self._draws
        chosen = np.take_along_axis(values, np.asarray(arm)[np.newaxis, ..., np.newaxis], axis=-1)[..., 0]
        best = values.min(axis=-1) if minimize else values.max(axis=-1)
        return Draws(np.abs(_relative_gap(best, chosen)), weights)

    def summarise(self, control: int | None, level: float, minimize: bool) -> tuple[Summary, Summary]:
        if self._is_composite_batch:
            found = self._one_by_one(lambda arms, _: arms.summarise(control, level, minimize))
            values, errors = np.moveaxis(found, -2, 1)  # the fields go before the experiments' axes
            return Summary(*values), Summary(*errors)

        # Each arm is read several times, so its draws are laid side by side.
        self._draws = self._draws._replace(values=np.asfortranarray(self._draws.values))
        tails = np.array([(1 - level) / 2, (1 + level) / 2])
        mean, mean_error = self._draws.means()
        if isinstance(self._posterior, Composite):  # its mean is known exactly
            mean, mean_error = self._posterior.mean(), np.zeros(self.shape)
        chances, losses = self.rank(minimize, with_prob=True, with_loss=True)
        contrasts, contrast_errors = self._against_control(control, tails, minimize)
        ends, end_errors = self._draws.quantiles(tails)
        return (
            _summary(mean, ends, np.asarray(chances), np.asarray(losses), contrasts),
            _summary(mean_error, end_errors, chances.std_error, losses.std_error, contrast_errors),
        )

    def _against_control(self, control: int | None, tails: Floats, minimize: bool) -> tuple[Floats, Floats]:
        """Each arm's chance to beat the control, and its lift's median and two ends, as four rows; and their errors."""
        values, weights, _ = self._draws
        found, errors = np.full((2, 4, *self.shape), np.nan)
        if control is None:
            return found, errors
        q = np.array([0.5, *tails])
        for arm in range(self.shape[-1]):
            if arm == control:
                continue
            lift = _relative_gap(values[..., arm], values[..., control])
            wins: Any = lift < 0 if minimize else lift > 0
            if not lift.all():  # a tie is half of a win
                wins = wins + (lift == 0) / 2
            found[0, ..., arm], errors[0, ..., arm] = Draws(wins, weights).means()
            found[1:, ..., arm], errors[1:, ..., arm] = Draws(lift, weights).quantiles(q)
        return found, errors

    def contrast(self, kind: Kind, control: Self) -> Contrast:
        pair = self._posterior, control._posterior
        if all(isinstance(arm, Composite) for arm in pair) and any(arm.batch_shape for arm in pair):
            return RedrawnContrast(kind, *pair, self._size, self._rng)
        return SampledContrast(kind, self._posterior, control._posterior, self._size, self._rng)


class SampledContrast(Contrast):
    """A contrast known through draws. Every result carries its Monte Carlo error in ``std_error``."""

    __slots__ = ("_draws",)

    def __init__(self, kind: Kind, treatment: Any, control: Any, draws: int, rng: Seed) -> None:
        from tossup.random import default_rng

        generator = default_rng(rng)
        new = as_draws(treatment, draws, generator, arms=False)
        old = as_draws(control, draws, generator, arms=False)
        if not np.array_equal(new.weights.log, old.weights.log):
            same_size = len(new.values) == len(old.values)
            fault = "weights differ" if same_size else f"sizes are {len(new.values):,} and {len(old.values):,}"
            raise ValueError(f"treatment and control must be paired draws, but their {fault}")
        # Broadcasting aligns the last axes, so the draws go there for a moment.
        high, low = broadcast(("treatment", "control"), *(np.moveaxis(arm.values, 0, -1) for arm in (new, old)))
        values = high - low if kind == "difference" else _relative_gap(high, low)
        self._kind = kind
        self._draws = Draws(np.moveaxis(values, -1, 0), new.weights)

    @property
    def draws(self) -> Draws:
        """The contrast's own draws, and their weights."""
        return self._draws

    def cdf(self, x: ArrayLike) -> Floats:
        return self._each(points(x), lambda values, x: self._draws.weights.moments(values <= x)[:2])

    def sf(self, x: ArrayLike) -> Floats:
        return self._each(points(x), lambda values, x: self._draws.weights.moments(values > x)[:2])

    def pdf(self, x: ArrayLike) -> Floats:
        """The share of draws in a narrow window about `x`, over its width."""
        weights = self._draws.weights

        def density(values: Floats, x: float) -> tuple[float, float]:
            low, high = weights.quantiles(values, np.array([0.25, 0.75]))
            if not 0 < high - low < np.inf:
                raise ValueError("most of the draws are tied or infinite, so they have no density")
            width = (high - low) * weights.ess**-0.25  # the window narrows slowly as the effective draws grow
            share, error, _ = weights.moments(np.abs(values - x) <= width / 2)
            return share / width, error / width

        return self._each(points(x), density)

    def ppf(self, q: ArrayLike) -> Floats:
        return self._each(probabilities(q), self._draws.weights.quantiles_and_errors)

    def _each(self, x: Floats, function: Callable[[Any, Any], Sequence[Any]]) -> Floats:
        """Call `function` on each point, with the draws of its pair. It returns a value and its error."""
        columns = self._draws.columns()
        rows, x = np.broadcast_arrays(np.arange(len(columns)).reshape(self._draws.values.shape[1:]), x)
        found = [function(columns[row], point) for row, point in zip(rows.flat, x.flat, strict=True)]
        result: Floats = estimate(*np.transpose(found).reshape(2, *x.shape))
        return result


class RedrawnContrast(Contrast):
    """The contrast of batches of composite posteriors.

    To keep memory constant, each pair's draws are made again from its own seed whenever they are needed.
    """

    __slots__ = ("_pair", "_seeds", "_size")

    def __init__(self, kind: Kind, treatment: Composite, control: Composite, draws: int, rng: Seed) -> None:
        from tossup.random import default_rng

        shape = broadcast(("treatment", "control"), treatment.mean(), control.mean())[0].shape
        self._kind = kind
        self._pair = (treatment, control)
        self._size = draw_count(draws)
        self._seeds = default_rng(rng).integers(2**63, size=shape)

    def cdf(self, x: ArrayLike) -> Floats:
        return self._each(SampledContrast.cdf, points(x))

    def sf(self, x: ArrayLike) -> Floats:
        return self._each(SampledContrast.sf, points(x))

    def pdf(self, x: ArrayLike) -> Floats:
        return self._each(SampledContrast.pdf, points(x))

    def ppf(self, q: ArrayLike) -> Floats:
        return self._each(SampledContrast.ppf, probabilities(q))

    def _each(self, method: Callable[[SampledContrast, Floats], Any], x: Floats) -> Floats:
        shape = self._seeds.shape
        rows, x = np.broadcast_arrays(np.arange(self._seeds.size).reshape(shape), x)
        found = np.empty((2, *x.shape))
        for row, index in enumerate(np.ndindex(shape)):
            treatment, control = (_broadcast_entry(arm, index) for arm in self._pair)
            contrast = SampledContrast(self._kind, treatment, control, self._size, int(self._seeds[index]))
            is_here = rows == row
            answer = method(contrast, x[is_here])
            found[:, is_here] = answer, answer.std_error
        result: Floats = estimate(*found)
        return result


def _broadcast_entry(posterior: Composite, index: tuple[int, ...]) -> Composite:
    """The entry that would be at `index` if the posterior were broadcast to a larger batch."""
    shape = posterior.batch_shape
    if not shape:
        return posterior
    own_axes = index[-len(shape) :]
    return posterior[tuple(position % size for position, size in zip(own_axes, shape, strict=True))]


def rank_draws(draws: Draws, *, minimize: bool) -> tuple[Estimate, Estimate]:
    """Each arm's chance to be best and its expected loss, from draws with the arms on their last axis."""
    values, weights = draws.values, draws.weights
    weights.check()
    found = ranking.rank_draws(values.reshape(len(values), -1, values.shape[-1]), weights.kernel, minimize)
    return _estimates(found, values.shape[1:])


def _summary(mean: Floats, ends: Floats, chances: Floats, losses: Floats, contrasts: Floats) -> Summary:
    prob_beats_control, lift, lift_low, lift_high = contrasts
    return Summary(
        mean=mean,
        mean_low=ends[0],
        mean_high=ends[1],
        prob_best=chances,
        expected_loss=losses,
        prob_beats_control=prob_beats_control,
        lift=lift,
        lift_low=lift_low,
        lift_high=lift_high,
    )


def _estimates(found: Floats, shape: tuple[int, ...]) -> tuple[Estimate, Estimate]:
    """The chances and the losses, from a kernel's array with axes (quantity, [mean, error], experiment, arm)."""
    found = found.reshape(2, 2, *shape)
    return estimate(found[0, 0], found[0, 1]), estimate(found[1, 0], found[1, 1])


def _relative_gap(value: Floats, base: Floats) -> Floats:
    """(value - base) / |base|, where equal values have no gap even at 0."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        gap = value - base
        gap /= np.abs(base)
    gap[np.isnan(gap)] = 0  # draws are finite, so that was 0 / 0
    return gap
