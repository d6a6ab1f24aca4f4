"""What one run of a model function declares: its latents, its data and what it returns.

A latent on which the likelihood depends is *sampled*. Any other is a *forward* latent, such as a forecast, and is drawn
from its prior after the fit. Where a distribution's parameters are out of range, the prior is *cut off*: the log
density gains a term that is -inf there, and 0 elsewhere.

A run is on NumPy arrays or on `Traced` ones, and `Any` here stands for either. Each has a row for each particle.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tossup.inference.tracing import Traced

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Sequence

    from tossup._checks import Floats
    from tossup.inference.backends import Backend
    from tossup.inference.factors import Factor, Shape
    from tossup.inference.tracing import Node
    from tossup.particles.values import AxisLabels

# An array with one number for each particle; or the float 0.0, for a sum of no terms.
Total: TypeAlias = Any
# Arrays that are read from a run. A key is usually a value's name, an `Output` or an `Undefined`.
Results: TypeAlias = dict[Any, Any]


class Output(enum.Enum):
    """The keys of a run's totals. Each member's value is what messages call it."""

    LOG_PRIOR = "prior"
    LOG_LIKELIHOOD = "likelihood"
    LOG_PRIOR_OF_VALUES = "prior of a latent"  # as `Run.log_prior_of_values` gives
    CUT_OFF = "range of parameters"  # of the sampled latents and the data


class Undefined(NamedTuple):
    """The key of a forward latent's cut-off, which is not 0 where its parameters are out of range."""

    name: str


class CoordinateBlock(NamedTuple):
    """The coordinates of some independent entries. A latent has one block, unless its entries depend on each other."""

    entries: int
    walk_range: Floats | None  # as `counts.walk_range` gives, if they are discrete
    is_rescaled: bool  # as `centring` describes, along with the last two fields
    coordinates: Any = None  # None if the latent was drawn
    drawn_coordinates: Callable[[], Any] | None = None  # if it was, this finds those of the draw
    prior_draw: Any = None  # when tracing with coordinates, those of a draw from the prior given the earlier latents
    centring_terms: tuple[Any, Any, Any] | None = None
    pseudo_data: tuple[Any, Any] | None = None


@dataclass
class Site:
    """One call to `simulate`."""

    factor: Factor
    shape: Shape  # of one particle's entries, without the axes of one value
    labels: AxisLabels
    observations_before: int
    blocks: list[CoordinateBlock] = field(default_factory=list)
    value: Any = None  # with the shape that the function sees
    log_prior: Total = 0.0  # of its coordinates
    cut_off: Total = 0.0
    cut_off_of_draw: Total = 0.0  # a further cut-off, for a draw of an ordered latent that is out of order
    must_be_sampled: bool = False  # even if the likelihood does not depend on it
    sources: Sequence[Node] = ()  # when tracing, the inputs and the random draws that it is made from


class Observation(NamedTuple):
    """One call to `observe`, `factor` or `condition`."""

    name: str | None
    where: str  # the statement and its line, for messages
    shape: Shape
    log_likelihood: Total
    cut_off: Total = 0.0
    factor: Factor | None = None  # only for `observe`
    data: Any = None  # the data of `observe`, or the term of `factor`
    labels: AxisLabels | None = None


@dataclass
class Run:
    """The record of one call of the function. Its methods take the names of the `sampled` latents."""

    backend: Backend
    sites: dict[str, Site] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)
    derived: dict[str, Any] = field(default_factory=dict)

    def shapes(self) -> tuple[object, ...]:
        """The names and shapes that must be the same in every run."""
        latents = [(name, site.value.shape[1:]) for name, site in self.sites.items()]
        derived = [(name, np.shape(values)[1:]) for name, values in self.derived.items()]
        return latents, [observation.shape for observation in self.observations], derived

    def entries(self) -> int:
        """How many numbers one particle's latents and data have."""
        data = sum(math.prod(observation.shape) for observation in self.observations)
        latents = sum(math.prod(site.value.shape[1:]) for site in self.sites.values())
        return data + latents

    def log_likelihood(self) -> Total:
        return _sum(observation.log_likelihood for observation in self.observations)

    def cut_off(self, sampled: Collection[str]) -> Total:
        of_latents = [self.sites[name].cut_off for name in sampled]
        return _sum(of_latents + [observation.cut_off for observation in self.observations])

    def log_prior(self, sampled: Collection[str]) -> Total:
        """The prior's log density over the coordinates."""
        return _sum([*(self.sites[name].log_prior for name in sampled), self.cut_off(sampled)])

    def log_densities(self, sampled: Collection[str]) -> Results:
        return {Output.LOG_PRIOR: self.log_prior(sampled), Output.LOG_LIKELIHOOD: self.log_likelihood()}

    def log_prior_of_values(self, names: Collection[str]) -> Total:
        """The log density of those of these latents whose priors depend on others.

        Two runs cannot be compared by their random draws, but this shows whether they drew from the same priors.
        """
        totals = []
        for name in names:
            site = self.sites[name]
            depends_on_latents = len(site.factor.shape) > len(site.shape)  # It has an axis of particles.
            if depends_on_latents:
                value = site.value * 1.0 if isinstance(site.value, Traced) else np.asarray(site.value, float)
                if site.factor.event_shape:
                    value = value.reshape(len(value), *site.shape, *site.factor.event_shape)
                totals.append(self.backend.total(site.factor.observed(value), site.shape))
        return _sum(totals)

    def sampled_values(self, sampled: Collection[str]) -> Results:
        return {name: _as_result(site.value) for name, site in self.sites.items() if name in sampled}

    def values(self, sampled: Collection[str]) -> Results:
        """Every latent and derived quantity, and the cut-off of each forward latent that has one."""
        results = self.sampled_values(self.sites)
        for name, values in self.derived.items():
            results[name] = _as_result(values)
        for name, site in self.sites.items():
            if name not in sampled and not is_constant_zero(site.cut_off):
                results[Undefined(name)] = site.cut_off
        return results


def _as_result(values: Any) -> Any:
    """The function sees a scalar as a column, but the result has it as a flat array."""
    if isinstance(values, Traced):
        return values.like(values.node, values.shape[:1], values.dtype) if values.shape[1:] == (1,) else values
    array = np.asarray(values)
    return array[:, 0] if array.shape[1:] == (1,) else array


def is_constant_zero(total: Total) -> bool:
    return isinstance(total, float) and total == 0


def _sum(totals: Iterable[Total]) -> Total:
    """Zeros are left out, so that they add no operations to a graph."""
    terms = [total for total in totals if not is_constant_zero(total)]
    return sum(terms[1:], terms[0]) if terms else 0.0
