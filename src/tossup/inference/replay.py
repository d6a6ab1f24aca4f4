"""Run a model again at the draws of a fit: for replicates of its data, and for each datum's log likelihood."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import listing
from tossup.inference.backends import TracingBackend
from tossup.inference.factors import Factor, Point, Shape, impossible, summed
from tossup.inference.interpreter import Interpreter, Outputs, first_run
from tossup.inference.labels import declared_labels, traced_labels
from tossup.inference.model import ShapeError, run_model
from tossup.inference.runs import Observation, Output, Results, Run
from tossup.inference.stand_ins import with_stand_ins
from tossup.inference.tracing import UntraceableError
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from numpy.typing import NDArray

    from tossup.inference.model import Function
    from tossup.particles.values import AxisLabels
    from tossup.random import Generator

# Where much of a prior is cut off, this many times the draws that are wanted are tried before giving up.
MAX_PRIOR_ATTEMPTS = 50
# The log likelihoods of this many draws are kept, to tell whether the function's data are changed after the fit.
_FINGERPRINTS = 4


class RarePriorError(ValueError):
    """Too little of the prior is left, once it is cut off, to draw from it."""

    def __init__(self, share: float) -> None:
        super().__init__(
            f"only {share:.2%} of the draws from the prior meet the model's conditions, and have its parameters in "
            "range and its ordered latents in order"
        )


def data_name(name: str | None, number: int) -> str:
    """Data that were given no name go by their place among the model's statements."""
    return name or f"data_{number}"


def select_data(found: Mapping[str, NDArray[Any]], name: str | None) -> NDArray[Any]:
    """The array for the data of this name, or the only one if there is no name."""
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
        self.function = function
        self.data = data
        self._latents = latents or {}
        self._fingerprint: tuple[NDArray[np.intp], NDArray[Any]] | None = None

    def remember(self, rows: NDArray[np.intp], log_likelihoods: NDArray[Any]) -> None:
        """Keep some draws' log likelihoods, as the fit had them, for `_check_data`."""
        self._fingerprint = rows[:_FINGERPRINTS], log_likelihoods[:_FINGERPRINTS]

    def _outputs(
        self,
        read: Callable[[Run], Results],
        rows: NDArray[np.intp],
        rng: Generator,
        data: Mapping[str, Any] | None = None,
        *,
        with_likelihood: bool = True,
    ) -> Outputs:
        """What `read` takes from runs at these draws, with new data or else the fit's own."""
        function = partial(self.function, **(self.data if data is None else data))
        interpreter = Interpreter(function, first_run(function, rng, with_likelihood=False).entries())
        given = {name: values[rows] for name, values in self._latents.items()}
        return interpreter.outputs(read, len(rows), rng, given=given, with_likelihood=with_likelihood)

    def _check_data(self) -> None:
        """Raise an error if every remembered log likelihood has changed by far more than rounding."""
        if self._fingerprint is not None:
            rows, before = self._fingerprint
            now = self._outputs(lambda run: {0: run.log_likelihood()}, rows, default_rng(0))[0]
            if (np.isfinite(now) & ~np.isclose(now, before, rtol=1e-4, atol=1e-3)).all():
                raise ValueError(
                    "the model no longer gives the likelihood that it was fitted with, so the variables that it reads "
                    "have changed. Pass them to infer as data=, which keeps a copy"
                )

    def replicates(self, rows: NDArray[np.intp], rng: Generator, data: Mapping[str, Any] | None = None) -> Outputs:
        """Simulate the data of each `observe`, at these draws."""
        self._check_data()
        found = self._outputs(_replicates, rows, rng, data, with_likelihood=False)
        del found[Output.CUT_OFF]
        return found

    def check_labels(self, labels: Mapping[str, AxisLabels], data: Mapping[str, Any]) -> None:
        """New data must give each latent the labels that it was fitted with, since they meet it by position."""
        function = partial(self.function, **data)
        backend = TracingBackend(with_coordinates=True)
        backend.with_likelihood = False
        try:
            now = traced_labels(run_model(with_stand_ins(function), Run(backend)), backend.graph)
        except (UntraceableError, ShapeError):
            now = declared_labels(first_run(function, default_rng(0), with_likelihood=False))
        for name in self._latents.keys() & labels.keys() & now.keys():
            for old, new in zip(labels[name], now[name], strict=False):
                if old and new and old != new:
                    raise ValueError(
                        f"{name!r} was fitted for {listing(old, 8)}, but the new data are for {listing(new, 8)}. Give "
                        "them the same labels, in the same order"
                    )

    def prior_replicates(self, size: int, rng: Generator) -> Outputs:
        """Simulate the data of each `observe`, at draws from the prior that are not cut off."""
        prior = Replay(self.function, self.data)
        parts = []
        count = 0
        for _ in range(MAX_PRIOR_ATTEMPTS):
            found = prior._outputs(_replicates, np.arange(size), rng, with_likelihood=False)
            is_in_range = found.pop(Output.CUT_OFF) == 0
            parts.append({name: values[is_in_range] for name, values in found.items()})
            count += int(is_in_range.sum())
            if count >= size:
                return {name: np.concatenate([part[name] for part in parts])[:size] for name in found}
        raise RarePriorError(count / size / MAX_PRIOR_ATTEMPTS)

    def log_likelihoods(self, rows: NDArray[np.intp]) -> Outputs:
        """The log likelihood of each datum in each `observe`, and in each `factor` that has a name, at these draws."""
        self._check_data()
        return self._outputs(_log_likelihoods, rows, default_rng(0))

    def observed(self) -> dict[str, tuple[NDArray[Any], AxisLabels | None]]:
        """The data, with their labels. Any that depend on latents are left out."""
        run = first_run(partial(self.function, **self.data), default_rng(0))
        found = {}
        for name, observation in _named_observations(run):
            if observation.factor is None:
                continue
            event_shape = observation.factor.event_shape
            has_particle_axis = observation.data.ndim > len(observation.shape + event_shape)
            if not has_particle_axis:
                values = np.broadcast_to(observation.data, _visible_shape(observation) + event_shape)
                found[name] = values, observation.labels
        return found


def _named_observations(run: Run) -> Iterator[tuple[str, Observation]]:
    """Every `observe`, and every `factor` with a name, unless it is empty."""
    for number, observation in enumerate(run.observations, 1):
        if 0 not in observation.shape and (observation.factor is not None or observation.name):
            yield data_name(observation.name, number), observation


def _visible_shape(observation: Observation) -> Shape:
    """Its shape as the user gave it. A single datum has no axis."""
    factor = observation.factor
    is_single = factor is not None and observation.shape == (1,) and observation.data.ndim == len(factor.event_shape)
    return () if is_single else observation.shape


def _replicates(run: Run) -> Results:
    """A draw of each set of data, and the cut-off of the prior, which includes any conditions."""

    def draw(factor: Factor, shape: Shape) -> Point:
        return factor.draw(partial(run.backend.random, shape))

    sampled = [name for name, site in run.sites.items() if site.observations_before < len(run.observations)]
    conditions = [each.log_likelihood for each in run.observations if each.data is None]
    results: Results = {Output.CUT_OFF: sum(conditions, run.cut_off(sampled))}
    for name, observation in _named_observations(run):
        factor = observation.factor
        if factor is None:
            continue
        values = np.asarray(factor.build(draw, observation.shape), float)
        is_undefined = np.asarray(summed(impossible(*factor.out_of_range())) != 0)
        is_undefined = is_undefined.reshape(is_undefined.shape + (1,) * len(factor.event_shape))
        values = np.where(is_undefined, np.nan, values)
        results[name] = values.reshape(len(values), *_visible_shape(observation), *factor.event_shape)
    return results


def _log_likelihoods(run: Run) -> Results:
    results = {}
    for name, observation in _named_observations(run):
        factor, data = observation.factor, observation.data
        terms = data if factor is None else summed(factor.observed(data))
        terms = np.broadcast_to(terms, (run.backend.size, *observation.shape))
        results[name] = terms.reshape(-1, *_visible_shape(observation))
    return results
