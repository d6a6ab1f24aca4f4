"""Comparisons of pooled arms.

Pooled arms depend on each other through their shared mean and their spread. Given those two, they are independent. So
`Pooled.mixtures` writes each experiment as weighted components of independent arms, and a chance, a loss or a CDF is
the weighted sum of the integrator's answers for the components.

A cell is one arm of one experiment, numbered across the whole pooled batch.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from tossup._core.integrating import comparison as kernels
from tossup._core.integrating import mixture as mixture_kernels
from tossup._core.integrating.contrast import Function
from tossup._core.integrating.contrast import Kind as ContrastKind
from tossup._core.integrating.pooling import Form
from tossup._parallel import in_chunks
from tossup.comparison.arms import COLUMNS, Arms, Contrast, Kind, Summary, arm_names, chosen_names, count_arms
from tossup.comparison.exact import KINDS, IntegratedContrast, check_range, has_few_points_each
from tossup.distributions import Beta

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup.distributions import Pooled
    from tossup.distributions.pooled import Mixture

_CHUNK = 256  # rows in one call to a kernel
_TIE_DIGITS = 12  # chances that agree to this many places are tied, as in the kernels, and the first arm leads


class Mixed(Arms):
    """Pooled arms, which are a mixture of independent ones."""

    __slots__ = ("_posterior", "_workers")
    _posterior: Pooled

    def __init__(self, posterior: Pooled, workers: int) -> None:
        self._posterior, self._workers = posterior, workers

    @property
    def shape(self) -> tuple[int, ...]:
        return self._posterior.batch_shape

    @property
    def prior(self) -> str:
        return self._posterior.describe_prior()

    @property
    def is_rate(self) -> bool:
        return isinstance(self._posterior.unpooled, Beta)

    def named(self, names: Iterable[object] | None) -> tuple[Self, tuple[str, ...]]:
        names, picks = chosen_names(names, self._posterior.names)
        chosen = self if picks is None else type(self)(self._posterior[..., picks], self._workers)
        return chosen, arm_names(names, count_arms(chosen.shape))

    def rank(self, minimize: bool, with_prob: bool, with_loss: bool) -> Any:
        family = self._posterior.unpooled.family

        def race(mixture: Mixture, out: Floats, rows: slice) -> int:
            return kernels.rank(family, mixture.parameters, out, minimize, with_prob, with_loss)

        found = self._average(race, with_prob + with_loss)
        return tuple(found) if with_prob and with_loss else found[0]

    def handicapped_loss(self, handicaps: Floats, minimize: bool) -> Floats:
        family, handicaps = self._posterior.unpooled.family, handicaps.reshape(1, -1, self.shape[-1])

        def race(mixture: Mixture, out: Floats, rows: slice) -> int:
            repeated = np.repeat(handicaps[:, rows], np.diff(mixture.starts), axis=1)
            return kernels.shifted_loss(family, mixture.parameters, out, repeated, minimize)

        losses: Floats = self._average(race, 1)[0]
        return losses

    def value_remaining(self, level: float, minimize: bool) -> Floats:
        chances = self.rank(minimize, with_prob=True, with_loss=False)
        if self.shape[-1] == 1:
            return np.zeros(self.shape[:-1])[()]
        champion = chances.round(_TIE_DIGITS).argmax(axis=-1)
        cells = self._cells_starting_with(champion)
        found = self.evaluate(ContrastKind.LIFT, Function.QUANTILE, cells, level, negated=minimize)
        return np.where(chances.max(axis=-1) >= level, 0, np.maximum(found, 0))[()]

    def chance_beaten(self, arm: NDArray[np.intp], margin: float, minimize: bool) -> Floats:
        return 1 - self.evaluate(
            ContrastKind.LIFT, Function.CDF, self._cells_starting_with(arm), margin, negated=minimize
        )

    def _cells_starting_with(self, arm: NDArray[np.intp]) -> NDArray[np.intp]:
        """Each experiment's cells, rotated so that its `arm` comes first."""
        order = (np.arange(self.shape[-1]) + np.asarray(arm)[..., np.newaxis]) % self.shape[-1]
        return np.take_along_axis(self._posterior.cells, order, -1)

    def summarise(self, control: int | None, level: float, minimize: bool) -> tuple[Summary, None]:
        out = np.full((len(COLUMNS), math.prod(self.shape[:-1]), count_arms(self.shape)), np.nan)

        def work(rows: slice) -> None:
            joint, margins = self._mixtures(rows, Form.FEWEST, Form.MARGINS)
            self._fill_summary(out[:, rows], joint, margins, control, level, minimize)

        in_chunks(work, out.shape[1], min(self._posterior.chunk, _CHUNK), self._workers)
        return Summary._make(out.reshape(len(COLUMNS), *self.shape)), None

    def _fill_summary(
        self, out: Floats, joint: Mixture, margins: Mixture, control: int | None, level: float, minimize: bool
    ) -> None:
        """Fill `out`, which has axes (field, experiment, arm).

        Ranks and lifts need the `joint` mixture. An arm's own mean and interval take the smaller one of `margins`.
        """
        unpooled, arms = self._posterior.unpooled, out.shape[-1]
        tails = [(1 - level) / 2, (1 + level) / 2]
        summary = Summary._make(out)
        ranks = np.empty((2, len(joint.weights), arms))
        if kernels.rank(unpooled.family, joint.parameters, ranks, minimize, with_prob=True, with_loss=True) >= 0:
            _refuse(self._posterior)
        summary.prob_best[:], summary.expected_loss[:] = joint.average(ranks)
        summary.mean[:] = margins.average(type(unpooled)(*margins.parameters).mean())

        def evaluate_for_arms(
            mixture: Mixture, chosen: list[int], kind: ContrastKind, function: Function, x: ArrayLike
        ) -> Floats:
            points = np.tile(x, (out.shape[1], 1))
            self._replace_points(
                mixture._replace(parameters=mixture.parameters.take(chosen, -1)), kind, function, points
            )
            return points.T

        for arm in range(arms):
            ends = evaluate_for_arms(margins, [arm], ContrastKind.MARGINAL, Function.QUANTILE, tails)
            summary.mean_low[:, arm], summary.mean_high[:, arm] = ends
            if control is None or arm == control:
                continue
            lifts = evaluate_for_arms(joint, [control, arm], ContrastKind.LIFT, Function.QUANTILE, [0.5, *tails])
            summary.lift[:, arm], summary.lift_low[:, arm], summary.lift_high[:, arm] = lifts
            if arms == 2:
                summary.prob_beats_control[:, arm] = summary.prob_best[:, arm]
            else:
                pair = [control, arm] if minimize else [arm, control]
                (chances,) = evaluate_for_arms(joint, pair, ContrastKind.DIFFERENCE, Function.CDF, [0.0])
                summary.prob_beats_control[:, arm] = chances

    def contrast(self, kind: Kind, control: Self) -> Contrast:
        treatment, other = self._posterior, control.posterior
        if treatment.unpooled is not other.unpooled or treatment.spreads is not other.spreads:
            raise ValueError("the treatment and the control must be picked from one pooled posterior")
        return MixedContrast(kind, self, np.stack(np.broadcast_arrays(other.cells, treatment.cells), axis=-1))

    def _mixtures(self, rows: slice, *forms: Form) -> list[Mixture]:
        """The mixtures of some of the experiments, with only the arms that were picked."""
        pooled = self._posterior
        return pooled.mixtures(rows if pooled.is_whole else pooled.cells.reshape(-1, self.shape[-1])[rows], forms)

    def _average(self, race: Callable[[Mixture, Floats, slice], int], fields: int) -> Floats:
        """Run a kernel on every component and average its answers, giving axes (field, *experiments, arm)."""
        pooled, shape = self._posterior, self.shape
        out = np.empty((fields, math.prod(shape[:-1]), count_arms(shape)))

        def work(rows: slice) -> None:
            (mixture,) = self._mixtures(rows, Form.FEWEST)
            answers = np.empty((fields, len(mixture.weights), shape[-1]))
            if race(mixture, answers, rows) >= 0:
                _refuse(pooled)
            out[:, rows] = mixture.average(answers)

        in_chunks(work, out.shape[1], min(pooled.chunk, _CHUNK), self._workers)
        return out.reshape(fields, *shape)

    def evaluate(
        self, kind: ContrastKind, function: Function, cells: NDArray[np.intp], x: ArrayLike, *, negated: bool = False
    ) -> Floats:
        """A function of the contrast between each row's first cell and the best of its others."""
        pooled, shape = self._posterior, np.broadcast_shapes(cells.shape[:-1], np.shape(x))
        if has_few_points_each(shape, cells.shape[:-1]):
            points_per_row, rows_shape = shape[0], shape[1:]
        else:
            points_per_row, rows_shape = 1, shape
        cells = np.broadcast_to(cells, (*rows_shape, cells.shape[-1])).reshape(-1, cells.shape[-1])
        order = np.argsort(cells[:, 0], kind="stable")  # so that a chunk needs few experiments' mixtures
        given = np.broadcast_to(np.asarray(x, float), shape).reshape(points_per_row, len(cells))
        points = np.ascontiguousarray(given.T[order])
        out = np.empty(given.shape)

        def work(rows: slice) -> None:
            self._replace_points(pooled.mixture(cells[order[rows]]), kind, function, points[rows], negated=negated)

        arms = pooled.unpooled.batch_shape[-1]
        in_chunks(work, len(order), max(min(pooled.chunk, _CHUNK), arms // cells.shape[1]), self._workers)
        out[:, order] = points.T
        return out.reshape(shape)[()]

    def _replace_points(
        self, mixture: Mixture, kind: ContrastKind, function: Function, points: Floats, *, negated: bool = False
    ) -> None:
        """Replace each point by the function's value there. `points` has a row for each of the mixture's rows."""
        family = self._posterior.unpooled.family
        parameters, weights, starts, _ = mixture
        if parameters.shape[-1] <= 2 and function != Function.PDF and not negated:
            mixture_kernels.evaluate(family, parameters, weights, starts, points, kind, function == Function.QUANTILE)
        else:
            # Densities, negated arms and several rivals are left to the sweep.
            for column in points.T:
                found = column.copy()
                kernels.mixed_contrast(family, parameters, weights, starts, found, kind, function, negated)
                column[:] = found
        if np.isnan(points).any():
            _refuse(self._posterior)


class MixedContrast(IntegratedContrast):
    """The contrast of two arms of one pooled posterior."""

    __slots__ = ("_arms", "_pairs")

    def __init__(self, kind: Kind, arms: Mixed, pairs: NDArray[np.intp]) -> None:
        if (pairs[..., 0] == pairs[..., 1]).any():
            raise ValueError("the treatment and the control are the same arm")
        self._kind = kind
        self._family = type(arms.posterior.unpooled)
        self._arms = arms
        self._pairs = pairs

    def _batch_ndim(self) -> int:
        return self._pairs.ndim - 1

    def __repr__(self) -> str:
        return f"{self._kind} of pooled arms ({self._arms.prior})"

    def _evaluate(self, function: Function, x: Floats) -> Floats:
        return self._arms.evaluate(KINDS[self._kind], function, self._pairs, x)


def _refuse(pooled: Pooled) -> NoReturn:
    check_range(pooled.unpooled)
    raise ValueError(f"pooling {pooled.unpooled!r} takes it past the range that can be integrated")
