"""`Pooled`: arms that inform each other, under a hierarchical prior.

The arms of an experiment lie about a common *level*, with a variance that is one of several *spreads*. Given the level
and the spread, the arms are independent, and each has a posterior of its own family. Putting the level on a grid so
makes the joint posterior a finite mixture, with a *component* for each level and spread. Any question is answered for
each component by the methods for independent arms, and then averaged. The kernel `integrating/pooling` builds them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tossup._core.integrating.pooling import GRID_POINTS, Form, mix
from tossup.distributions.base import sample_shape
from tossup.distributions.labels import key_by_position, names_after_indexing
from tossup.distributions.rates import Beta, Gamma

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions.density import Integrable
    from tossup.distributions.labels import Names
    from tossup.random import Seed

_VALUES_PER_CHUNK = 1 << 21  # The components of one chunk of experiments take 16 MB for each parameter.
_FLAT_GAMMA_PRIOR = np.array([[1.0, 0.0]])
_FLAT_BETA_PRIOR = np.array([[1.0, 1.0]])
_LEVELS_TIMES_ARMS = 1 << 13  # Draws use a finer grid of levels, so that its points do not show in them.


class Spreads(NamedTuple):
    """How arms lie about their shared level. An axis of experiments or of arms may have size 1.

    Variances and offsets are in the logit of a Beta's rate, the logarithm of a Gamma's, and the unit of a mean.
    """

    weights: Floats  # (experiment, spread)
    variances: Floats  # (experiment, spread, arm)
    offsets: Floats = np.zeros((1, 1, 1))  # the same
    of_lifts: bool = False  # whether those are instead in fractions of the level

    def repeated(self, times: int) -> Spreads:
        """The spreads for that many copies of the batch, along a new first axis."""
        parts = self.weights, self.variances, self.offsets
        weights, variances, offsets = (part if len(part) == 1 else np.concatenate([part] * times) for part in parts)
        return Spreads(weights, variances, offsets, self.of_lifts)


class Mixture(NamedTuple):
    """The components of several rows, laid end to end. A row is an experiment, or some of the arms of one."""

    parameters: Floats  # (parameter, component, arm)
    weights: Floats  # (component,), which sum to 1 within each row
    starts: NDArray[np.intp]  # each row's first component, and then the number of them all
    spread_chances: Floats  # each spread's posterior probability, with axes (row, spread)

    def average(self, values: Floats) -> Floats:
        """Average over each row's components, from axes (..., component, arm) to (..., row, arm)."""
        return np.add.reduceat(values * self.weights[:, np.newaxis], self.starts[:-1], axis=-2)

    def take(self, rows: NDArray[np.intp], arms: NDArray[np.intp]) -> Self:
        """These rows, each with its own list of arms."""
        counts = np.diff(self.starts)[rows]
        starts = np.append(0, np.cumsum(counts))
        kept = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], counts)
        parameters = np.ascontiguousarray(self.parameters[:, kept[:, np.newaxis], np.repeat(arms, counts, axis=0)])
        return type(self)(parameters, self.weights[kept], starts, self.spread_chances[rows])


@dataclass(frozen=True, eq=False, repr=False)
class Pooled:
    """The joint posterior of arms that are pooled. `LiftPrior.pool` and `Analysis.posterior` make one.

    It goes wherever a posterior does, and is indexed like one. Arms that are picked from it stay dependent, so
    ``lift(pooled[1], pooled[0])`` is right.

    Attributes
    ----------
    unpooled : Beta, Gamma, Normal or StudentT
        The posterior that all of the arms had apart.
    spreads : Spreads
        The prior on how they differ.
    description : object
        Its text says what that prior is.
    """

    unpooled: Integrable
    spreads: Spreads
    description: object
    _picks: NDArray[np.intp] | None = None

    @property
    def cells(self) -> NDArray[np.intp]:
        """Each entry's place in the flattened batch of `unpooled`."""
        shape = self.unpooled.batch_shape
        return np.arange(math.prod(shape)).reshape(shape) if self._picks is None else self._picks

    @property
    def is_whole(self) -> bool:
        """Whether nothing has been picked from it."""
        return self._picks is None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The experiments' axes, and then the arms'."""
        return self.unpooled.batch_shape if self._picks is None else self._picks.shape

    @property
    def names(self) -> Names | None:
        """The arms' names, if they have any."""
        names, picks = self.unpooled.names, self._picks
        if names is None or picks is None:
            return names
        return names_after_indexing(names, picks % len(names))

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, str | list):
            key = key_by_position(key, self.names)
        return replace(self, _picks=np.asarray(self.cells[key]))

    def __len__(self) -> int:
        return len(self.cells)

    def __repr__(self) -> str:
        return f"Pooled(mean={np.array2string(np.asarray(self.mean()), separator=', ')}; {self.description})"

    def describe_prior(self) -> str:
        """Put the prior into words, for a report.

        Returns
        -------
        str
            How large the lifts were expected to be.
        """
        return str(self.description)

    def apart(self) -> Integrable:
        """The same arms, each with its own data alone.

        Returns
        -------
        Beta, Gamma, Normal or StudentT
            With shape `batch_shape`.
        """
        parameters = np.asarray(self.unpooled.parameters)
        return type(self.unpooled)(*parameters.reshape(len(parameters), -1)[:, self.cells])

    def _level_prior(self) -> Floats:
        """The prior on each experiment's level: the part of the arms' own priors that they all share."""
        arms, prior = self.unpooled, self.unpooled.prior
        if prior is None or prior.is_default or not isinstance(arms, Beta | Gamma):
            return _FLAT_BETA_PRIOR if isinstance(arms, Beta) else _FLAT_GAMMA_PRIOR
        parts = [np.broadcast_to(part, arms.batch_shape).min(axis=-1).ravel() for part in prior.parameters]
        return np.column_stack(parts)

    @cached_property
    def _inputs(self) -> tuple[Floats, ...]:
        """The kernel's arguments. The parameters have axes (parameter, experiment, arm)."""
        parameters = np.ascontiguousarray(self.unpooled.parameters)
        by_experiment = parameters.reshape(len(parameters), -1, parameters.shape[-1])
        return by_experiment, self._level_prior(), self.spreads.weights, self.spreads.variances, self.spreads.offsets

    @property
    def chunk(self) -> int:
        """How many experiments' mixtures may be held at once."""
        return max(
            _VALUES_PER_CHUNK // (self.unpooled.batch_shape[-1] * GRID_POINTS * self.spreads.weights.shape[1]), 1
        )

    def mixture(self, which: slice | NDArray[np.intp], form: Form = Form.FEWEST, levels: int = GRID_POINTS) -> Mixture:
        """The components of some experiments.

        Parameters
        ----------
        which : slice or ndarray
            Whole experiments of `unpooled`; or `cells` with axes (row, arm), each row within one experiment.
        form : Form
            Which components to make.
        levels : int
            How many values of the level they rest on.

        Returns
        -------
        Mixture
            With a row for each that was asked for.
        """
        return self.mixtures(which, (form,), levels)[0]

    def mixtures(
        self, which: slice | NDArray[np.intp], forms: tuple[Form, ...], levels: int = GRID_POINTS
    ) -> list[Mixture]:
        """`mixture` in one or two forms, which share most of their work.

        Parameters
        ----------
        which : slice or ndarray
            As for `mixture`.
        forms : tuple of Form
            Which components to make.
        levels : int
            As for `mixture`.

        Returns
        -------
        list of Mixture
            One for each form.
        """
        parameters, *others = self._inputs
        rows: Any = which
        if not isinstance(which, slice):
            experiments, columns = np.divmod(which, parameters.shape[2])
            if (experiments != experiments[:, :1]).any():
                raise ValueError("pooled arms can be compared only within their own experiment")
            rows, repeats = np.unique(experiments[:, 0], return_inverse=True)
        level_prior, weights, variances, offsets = (part if len(part) == 1 else part[rows] for part in others)
        family, of_lifts = self.unpooled.family, self.spreads.of_lifts
        found = mix(family, parameters[:, rows], level_prior, weights, variances, offsets, of_lifts, forms, levels)
        mixtures = [Mixture(*parts) for parts in found]
        return mixtures if isinstance(which, slice) else [each.take(repeats, columns) for each in mixtures]

    @cached_property
    def _moments(self) -> Floats:
        """The means and the standard deviations of all the cells, by the law of total variance."""
        found = np.empty((2, *self._inputs[0].shape[1:]))
        for start in range(0, found.shape[1], self.chunk):
            rows = slice(start, start + self.chunk)
            mixture = self.mixture(rows, Form.MARGINS)
            components = type(self.unpooled)(*mixture.parameters)
            found[0, rows] = mean = mixture.average(components.mean())
            gaps = components.mean() - np.repeat(mean, np.diff(mixture.starts), axis=0)
            found[1, rows] = np.sqrt(mixture.average(components.var() + gaps**2))
        return found.reshape(2, -1)

    def mean(self) -> Floats:
        """The mean.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        mean: Floats = self._moments[0, self.cells]
        return mean

    def std(self) -> Floats:
        """The standard deviation.

        Returns
        -------
        ndarray
            With shape `batch_shape`.
        """
        deviation: Floats = self._moments[1, self.cells]
        return deviation

    def sample(self, size: int | tuple[int, ...] = (), rng: Seed = None) -> Floats:
        """Make independent draws of all the arms together.

        Parameters
        ----------
        size : int or tuple of int
            How many. By default one, with no axis for the draws.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.

        Returns
        -------
        ndarray
            With shape ``(*size, *batch_shape)``.
        """
        from tossup.random import default_rng

        shape = sample_shape(size)
        generator = default_rng(rng)
        arms = self.unpooled.batch_shape[-1]
        experiments, columns = np.divmod(self.cells.ravel(), arms)
        draws = np.empty((math.prod(shape), len(columns)))
        levels = GRID_POINTS * max(_LEVELS_TIMES_ARMS // GRID_POINTS // arms, 1)
        for experiment in np.unique(experiments):
            parameters, weights, *_ = self.mixture(slice(experiment, experiment + 1), Form.EVERY, levels)
            chosen = generator.choice(len(weights), len(draws), p=weights)
            joint = type(self.unpooled)(*parameters[:, chosen]).sample(rng=generator)
            draws[:, experiments == experiment] = joint[:, columns[experiments == experiment]]
        return draws.reshape((*shape, *self.batch_shape))[()]
