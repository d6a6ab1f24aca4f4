"""Run a model again at the draws of a fit: for replicates of its data, and for each datum's log likelihood."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import listing
from tossup.inference.backends import Trace
from tossup.inference.factors import Factor, Point, Shape, impossible, summed
from tossup.inference.interpreter import Interpreter, Outputs, first_run
from tossup.inference.labels import declared_labels, traced_labels
from tossup.inference.model import ShapeError, play
from tossup.inference.runs import Observation, Output, Run
from tossup.inference.stand_ins import with_stand_ins
from tossup.inference.tracing import UntraceableError
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from numpy.typing import NDArray

    from tossup.inference.model import Function
    from tossup.particles.values import Labels
    from tossup.random import Generator

_MOST_ROUNDS = 50  # of drawing from a prior, of which some is cut off
_FINGERPRINTS = 4  # draws whose log likelihood is kept, to tell if the function's data are changed later


class RarePriorError(ValueError):
    def __init__(self, share: float) -> None:
        super().__init__(
            f"only {share:.2%} of the draws from the prior meet the model's conditions, and have its parameters in "
            "range and its ordered latents in order"
        )


def data_name(name: str | None, number: int) -> str:
    """Data that were given no name go by their place among the model's statements."""
    return name or f"data_{number}"


def pick(found: Mapping[str, NDArray[Any]], name: str | None) -> NDArray[Any]:
    if name is None and len(found) == 1:
        return next(iter(found.values()))
    if not found:
        raise ValueError("the model has no data to predict, since it never calls observe")
    if name is None or name not in found:
        raise ValueError(f"say which data to predict: those that the model observes are named {listing(found)}")
    return found[name]


class Replay:
    """For a model that runs on all particles at once. `latents` are the fit's draws of those that it sampled."""

    def __init__(self, function: Function, data: Mapping[str, Any], latents: Outputs | None = None) -> None:
        self.function, self.data, self._latents = function, data, latents or {}
        self._fingerprint: tuple[NDArray[np.intp], NDArray[Any]] | None = None

    def remember(self, rows: NDArray[np.intp], log_likelihoods: NDArray[Any]) -> None:
        """Of some draws, as the fit had them."""
        self._fingerprint = rows[:_FINGERPRINTS], log_likelihoods[:_FINGERPRINTS]

    def _outputs(self, read: Any, rows: NDArray[np.intp], rng: Generator, data: Any = None, **options: Any) -> Outputs:
        function = partial(self.function, **(self.data if data is None else data))
        interpreter = Interpreter(function, first_run(function, rng, observes=False).entries())
        given = {name: values[rows] for name, values in self._latents.items()}
        return interpreter.outputs(read, len(rows), rng, given=given, **options)

    def _check_data(self) -> None:
        if self._fingerprint is not None:
            rows, before = self._fingerprint
            now = self._outputs(lambda run: {0: run.log_likelihood()}, rows, default_rng(0))[0]
            if (np.isfinite(now) & ~np.isclose(now, before, rtol=1e-4, atol=1e-3)).all():
                raise ValueError(
                    "the model no longer gives the likelihood that it was fitted with, so the variables that it reads "
                    "have changed. Pass them to infer as data=, which keeps a copy"
                )

    def replicates(self, rows: NDArray[np.intp], rng: Generator, data: Mapping[str, Any] | None = None) -> Outputs:
        """Of each `observe`, at these draws."""
        self._check_data()
        found = self._outputs(_replicates, rows, rng, data, observes=False)
        del found[Output.CUT_OFF]
        return found

    def check_labels(self, labels: Mapping[str, Labels], data: Mapping[str, Any]) -> None:
        """New data must give each latent the labels that it was fitted with, since they meet it by position."""
        function, trace = partial(self.function, **data), Trace(places=True)
        trace.observes = False
        try:
            now = traced_labels(play(with_stand_ins(function), Run(trace)), trace.graph)
        except (UntraceableError, ShapeError):
            now = declared_labels(first_run(function, default_rng(0), observes=False))
        for name in self._latents.keys() & labels.keys() & now.keys():
            for old, new in zip(labels[name], now[name], strict=False):
                if old and new and old != new:
                    raise ValueError(
                        f"{name!r} was fitted for {listing(old, 8)}, but the new data are for {listing(new, 8)}. Give "
                        "them the same labels, in the same order"
                    )

    def prior_replicates(self, size: int, rng: Generator) -> Outputs:
        prior, parts, count = Replay(self.function, self.data), [], 0
        for _ in range(_MOST_ROUNDS):
            found = prior._outputs(_replicates, np.arange(size), rng, observes=False)
            is_in_range = found.pop(Output.CUT_OFF) == 0
            parts.append({name: values[is_in_range] for name, values in found.items()})
            count += int(is_in_range.sum())
            if count >= size:
                return {name: np.concatenate([part[name] for part in parts])[:size] for name in found}
        raise RarePriorError(count / size / _MOST_ROUNDS)

    def log_likelihoods(self, rows: NDArray[np.intp]) -> Outputs:
        """Of each datum in each `observe`, and in each `factor` that has a name."""
        self._check_data()
        return self._outputs(_log_likelihoods, rows, default_rng(0))

    def observed(self) -> dict[str, tuple[NDArray[Any], Labels | None]]:
        """The data, but for any that depend on latents, with their labels."""
        run, found = first_run(partial(self.function, **self.data), default_rng(0)), {}
        for name, each in _named(run):
            if each.factor is not None and each.data.ndim <= len(each.shape + each.factor.event_shape):
                found[name] = np.broadcast_to(each.data, _seen(each) + each.factor.event_shape), each.labels
        return found


def _named(run: Run) -> Iterator[tuple[str, Observation]]:
    for number, each in enumerate(run.observations, 1):
        if 0 not in each.shape and (each.factor is not None or each.name):
            yield data_name(each.name, number), each


def _seen(each: Observation) -> Shape:
    """One number has no axis."""
    is_single = each.factor is not None and each.shape == (1,) and each.data.ndim == len(each.factor.event_shape)
    return () if is_single else each.shape


def _replicates(run: Run) -> dict[Any, Any]:
    def draw(factor: Factor, shape: Shape) -> Point:
        return factor.draw(partial(run.backend.random, shape))

    sampled = [name for name, site in run.sites.items() if site.observations_before < len(run.observations)]
    conditions = (each.log_likelihood for each in run.observations if each.data is None)
    found: dict[Any, Any] = {Output.CUT_OFF: sum(conditions, run.cut_off(sampled))}
    for name, each in _named(run):
        if each.factor is not None:
            values = np.asarray(each.factor.build(draw, each.shape), float)
            is_undefined = summed([(0.0, 0.0), *impossible(*each.factor.faults())]) != 0
            values = np.where(
                np.reshape(is_undefined, np.shape(is_undefined) + (1,) * len(each.factor.event_shape)), np.nan, values
            )
            found[name] = values.reshape(len(values), *_seen(each), *each.factor.event_shape)
    return found


def _log_likelihoods(run: Run) -> dict[Any, Any]:
    found = {}
    for name, each in _named(run):
        terms = each.data if each.factor is None else summed(each.factor.observed(each.data))
        found[name] = np.broadcast_to(terms, (run.backend.size, *each.shape)).reshape(-1, *_seen(each))
    return found
