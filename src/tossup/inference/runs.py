"""What one run of a model function declares: its latents, its data and what it returns, as arrays or as a trace."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.inference.tracing import Traced

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from tossup.inference.backends import Backend
    from tossup.inference.factors import Factor, Shape
    from tossup.inference.tracing import Node


class Output(enum.Enum):
    """What a run gives beside the values, which go by their names."""

    LOG_PRIOR = "prior"
    LOG_LIKELIHOOD = "likelihood"
    PRIOR_OF_DRAWS = "prior of a latent"  # see `log_prior_of_values`
    CUT_OFF = "range of parameters"  # -inf where a sampled latent's or the data's are out of range, and otherwise 0


class Undefined(NamedTuple):
    """The output that says where a forward latent's parameters are out of range."""

    name: str


class Block(NamedTuple):
    """Coordinates. A latent has one block, unless its entries depend on each other."""

    coordinates: Any  # for a latent that was drawn, a function that gives them
    entries: int
    walk_range: Any  # if they are discrete
    is_rescaled: bool
    draw: Any = None  # in a trace that places its latents, the coordinates of a draw from the prior, given earlier ones
    frame: tuple[Any, Any, Any] | None = None  # the deviation from the prior's centre, that centre, and its precision
    pseudo_data: tuple[Any, Any] | None = None


@dataclass
class Site:
    """One call to `simulate`. Totals have an entry for each particle, or are 0.0."""

    factor: Factor
    shape: Shape  # without the event's
    labels: Any
    observations_before: int
    blocks: list[Block] = field(default_factory=list)
    value: Any = None  # with the shape that the function sees
    log_prior: Any = 0.0  # of its coordinates
    cut_off: Any = 0.0
    cut_off_of_draw: Any = 0.0  # what is added to that where it is drawn
    must_be_sampled: bool = False
    sources: Sequence[Node] = ()  # in a trace, the inputs and the random draws that it is made from


class Observation(NamedTuple):
    """One call to `observe`, `factor` or `condition`."""

    name: str | None
    where: str
    shape: Shape
    log_likelihood: Any
    cut_off: Any = 0.0
    factor: Factor | None = None  # for `observe`
    data: Any = None  # those; or the term of a `factor`
    labels: Any = None


@dataclass
class Run:
    backend: Backend
    sites: dict[str, Site] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)
    derived: dict[str, Any] = field(default_factory=dict)

    def layout(self) -> tuple[Any, ...]:
        """What must be the same in every run."""
        latents = [(name, site.value.shape[1:]) for name, site in self.sites.items()]
        derived = [(name, np.shape(values)[1:]) for name, values in self.derived.items()]
        return latents, [each.shape for each in self.observations], derived

    def entries(self) -> int:
        """How many numbers one particle's latents and data have."""
        return sum(math.prod(each.shape) for each in self.observations) + sum(
            math.prod(site.value.shape[1:]) for site in self.sites.values()
        )

    def log_likelihood(self) -> Any:
        return _sum(each.log_likelihood for each in self.observations)

    def cut_off(self, sampled: Collection[str]) -> Any:
        return _sum([*(self.sites[name].cut_off for name in sampled), *(each.cut_off for each in self.observations)])

    def log_prior(self, sampled: Collection[str]) -> Any:
        """Of the coordinates."""
        return _sum([*(self.sites[name].log_prior for name in sampled), self.cut_off(sampled)])

    def log_prior_of_values(self, names: Collection[str]) -> Any:
        """Of those of these latents whose priors depend on others. It shows whether two runs had the same priors."""
        totals = []
        for site in (self.sites[name] for name in names):
            if len(site.factor.shape) > len(site.shape):
                value = site.value * 1.0 if isinstance(site.value, Traced) else np.asarray(site.value, float)
                if site.factor.event_shape:
                    value = value.reshape(len(value), *site.shape, *site.factor.event_shape)
                totals.append(self.backend.total(site.factor.observed(value), site.shape))
        return _sum(totals)

    def values(self, sampled: Collection[str], *, of_all: bool = True) -> dict[Any, Any]:
        """The latents and the derived quantities, with scalars as flat arrays; or only the sampled latents."""
        found: dict[Any, Any] = {name: site.value for name, site in self.sites.items() if of_all or name in sampled}
        if of_all:
            found |= self.derived
        for name, values in found.items():
            if isinstance(values, Traced):
                found[name] = (
                    values.like(values.node, values.shape[:1], values.dtype) if values.shape[1:] == (1,) else values
                )
            else:
                found[name] = np.asarray(values)[:, 0] if np.shape(values)[1:] == (1,) else np.asarray(values)
        for name, site in self.sites.items() if of_all else ():
            if name not in sampled and not is_nothing(site.cut_off):
                found[Undefined(name)] = site.cut_off
        return found


def is_nothing(total: Any) -> bool:
    return isinstance(total, float) and total == 0


def _sum(totals: Any) -> Any:
    parts = [total for total in totals if not is_nothing(total)]
    return sum(parts[1:], parts[0]) if parts else 0.0
