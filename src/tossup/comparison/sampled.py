"""Comparisons by sampling: composite posteriors, plain draws and weighted particles."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tossup._checks import Floats, real_array, require, whole_number
from tossup._core import tally
from tossup._estimate import Estimate, estimate, mean_and_error
from tossup._parallel import in_chunks
from tossup.comparison.exact import count_arms
from tossup.distributions import Composite, Integrable, Parametric
from tossup.distributions.composite import stream_key
from tossup.particles import Particles, Weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.random import Seed

Posterior: TypeAlias = "Integrable | Composite | Particles | ArrayLike"

DRAWS = 100_000
_CHUNK = 1 << 22  # values in one call to the kernel, between which Ctrl-C takes effect


class Draws(NamedTuple):
    """Values with a first axis of draws, and their weights."""

    values: Floats
    weights: Weights
    names: list[str] | None = None

    def columns(self) -> Floats:
        """The values, with a row for each entry of the batch."""
        return self.values.reshape(len(self.values), -1).T


def as_draws(posterior: Any, draws: int, rng: Seed, *, arms: bool = True) -> Draws:
    """Draws from anything that is not integrated. With `arms`, their last axis must be the arms."""
    names = None
    if isinstance(posterior, Composite):
        values = posterior.sample(whole_number(draws, "draws", 2), rng)
        weights = Weights.equal(len(values))
    elif isinstance(posterior, Particles):
        names, values = posterior._arms() if arms else (None, np.asarray(posterior._evaluate(None), float))
        weights = posterior._weights
        if not weights.is_equal:  # a particle of no weight may hold anything
            values = np.where((weights.log > -np.inf).reshape(-1, *[1] * (values.ndim - 1)), values, 0)
    else:
        values = _plain_draws(posterior, arms=arms)
        names = list(map(str, getattr(posterior, "columns", ()))) or None
        # The draws may be a Markov chain, so errors come from the means of stretches of it.
        weights = Weights.equal(len(values), math.isqrt(len(values)) if len(values) >= 100 else 1)
    if arms:
        count_arms(values.shape[1:])
    for extreme in (values.max(axis=0), values.min(axis=0)):
        require(np.abs(extreme) < 1e150, "has a draw of {}; draws must be finite, and under 1e150", extreme)
    return Draws(np.require(values, requirements="A"), weights, names)


def _plain_draws(posterior: Any, *, arms: bool) -> Floats:
    if isinstance(posterior, Parametric) or (
        isinstance(posterior, list | tuple) and any(isinstance(arm, Parametric) for arm in posterior)
    ):
        raise TypeError(
            "the posterior must be one Beta, Gamma, Normal, StudentT, Hurdle or Dirichlet that holds all of the "
            f"arms, as in Beta([1, 2], [3, 4]); or Particles; or an array of draws. It is {posterior!r}"
        )
    values = real_array(posterior, "the posterior's draws")
    if getattr(posterior, "dims", ())[:2] == ("chain", "draw"):  # ArviZ's layout
        values = values.reshape(-1, *values.shape[2:])
    if (
        values.ndim < 1 + arms
        or len(values) < 2
        or (len(values) < 100 and max(values.shape) >= max(4 * len(values), 50))
    ):
        raise ValueError(
            f"draws must have shape (draws{', ..., arms' if arms else ', ...'}), not {values.shape}; "
            "put the draws first, with all chains on that one axis"
        )
    return values


def rank(posterior: Any, *, minimize: bool, draws: int, rng: Seed, workers: int) -> tuple[Floats, Floats]:
    """P(best) and the expected loss. A composite posterior is reduced as it is drawn, in constant memory."""
    if not isinstance(posterior, Composite):
        return rank_draws(as_draws(posterior, draws, rng), minimize=minimize)

    from tossup.random import default_rng

    arms, draws = count_arms(posterior.batch_shape), whole_number(draws, "draws", 2)
    experiments, scores, key = posterior._experiments(), posterior._scores(), stream_key(default_rng(rng))
    sums = np.zeros((1, len(experiments), 2, 3, arms))
    piece = max(_CHUNK // arms, 256)

    def work(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            for part, start in enumerate(range(0, draws, piece)):
                stream, size = row + part * len(experiments), min(piece, draws - start)
                tally.simulate(
                    posterior._kind, experiments[row], scores, key, stream, size, minimize, None, sums[0, row]
                )

    in_chunks(work, len(experiments), max(piece // draws // 16, 1), workers)
    if not np.isfinite(sums).all():
        raise ValueError(f"draws from {posterior!r} are too large for a float")
    return _estimates(sums, np.full((2, 1), float(draws)), posterior.batch_shape)


def rank_draws(draws: Draws, *, minimize: bool) -> tuple[Estimate, Estimate]:
    values, weights = draws.values, draws.weights
    weights.check()
    relative = None if weights.is_equal else weights.relative()
    sums = tally.tally_draws(values.reshape(len(values), -1, values.shape[-1]), relative, weights.edges, minimize)
    return _estimates(sums, weights.sums, values.shape[1:])


def _estimates(sums: Floats, weights: Floats, shape: tuple[int, ...]) -> tuple[Estimate, Estimate]:
    """`sums` has axes (group, experiment, quantity, moment, arm)."""
    mean, error = mean_and_error(np.moveaxis(sums, 3, 0), weights)
    prob, loss = (estimate(mean[:, i].reshape(shape), error[:, i].reshape(shape)) for i in range(2))
    return prob, loss


def relative_gap(value: Floats, base: Floats) -> Floats:
    """(value - base) / |base|, where equal values have no gap even at 0."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.divide(value - base, np.abs(base), out=np.zeros(np.broadcast(value, base).shape), where=value != base)


def quantiles(draws: Draws, q: Floats) -> tuple[Floats, Floats]:
    """Quantiles and their standard errors, with axes (*q.shape, *batch)."""
    found = np.array([draws.weights.quantiles_and_errors(column, q) for column in draws.columns()])
    value, error = np.moveaxis(found, 0, -1).reshape(2, *q.shape, *draws.values.shape[1:])
    return value, error


def means(draws: Draws) -> tuple[Floats, Floats]:
    """Means and their standard errors."""
    found = np.transpose([draws.weights.moments(column)[:2] for column in draws.columns()])
    value, error = found.reshape(2, *draws.values.shape[1:])
    return value, error


def value_remaining(draws: Draws, level: float, *, minimize: bool) -> Floats:
    champion = np.asarray(rank_draws(draws, minimize=minimize)[0]).argmax(axis=-1, keepdims=True)
    chosen = np.take_along_axis(draws.values, champion[np.newaxis], axis=-1)[..., 0]
    best = draws.values.min(axis=-1) if minimize else draws.values.max(axis=-1)
    value: Floats = estimate(*quantiles(Draws(np.abs(relative_gap(best, chosen)), draws.weights), np.array(level)))
    return value


def summarise(draws: Draws, control: int | None, level: float, *, minimize: bool) -> dict[str, tuple[Floats, Floats]]:
    """Each column of a comparison, with its standard error."""
    q = np.array([(1 - level) / 2, (1 + level) / 2, 0.5])
    prob, loss = rank_draws(draws, minimize=minimize)
    columns = {"mean": means(draws), "prob_best": (np.asarray(prob), prob.std_error)}
    columns["expected_loss"] = (np.asarray(loss), loss.std_error)
    columns |= zip(("mean_low", "mean_high"), zip(*quantiles(draws, q[:2]), strict=True), strict=True)

    contrasts = np.full((4, 2, *prob.shape), np.nan)
    for arm in range(prob.shape[-1]):
        if control is not None and arm != control:
            lift = relative_gap(draws.values[..., arm], draws.values[..., control])
            wins = (1 + np.sign(-lift if minimize else lift)) / 2
            contrasts[:3, ..., arm] = np.swapaxes(quantiles(Draws(lift, draws.weights), q), 0, 1)
            contrasts[3, ..., arm] = means(Draws(wins, draws.weights))
    names = ("lift_low", "lift_high", "lift", "prob_beats_control")
    return columns | {name: (value, error) for name, (value, error) in zip(names, contrasts, strict=True)}
