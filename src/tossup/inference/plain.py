"""Importance sampling for models that run one particle at a time, and so may use `if`, `while` and `math`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import ArmError, real_array
from tossup._progress import Progress
from tossup.distributions import Dirichlet, Multivariate, Parametric
from tossup.inference.catalogue import recipe_for
from tossup.inference.factors import Shape, summed
from tossup.inference.model import (
    Function,
    Model,
    as_returned,
    check_data_name,
    check_log_density,
    check_truths,
    read_data,
    read_labels,
    read_size,
)
from tossup.inference.replay import RarePriorError, Replay, data_name
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup.inference.interpreter import Outputs
    from tossup.particles.values import Labels
    from tossup.random import Generator

_MOST_LATENTS = 1_000_000  # in one run, past which its loop is taken never to end
_MOST_TRIES = 50  # for each draw from a prior, of which some is cut off


class _Impossible(BaseException):
    """Ends a run that has no weight left. A model's own `except Exception` does not catch it."""


class _OutOfRange(_Impossible):
    pass


class _Datum(NamedTuple):
    name: str
    data: Any
    distribution: Any  # None for a `factor`
    log_likelihood: Any


class PlainModel(Model):
    """Its latents are numbers, or arrays with no axis of particles. `given` replays those of an earlier run."""

    def __init__(self, rng: Generator, given: Iterator[Any] | None = None, *, observes: bool = True) -> None:
        self._rng, self._replayed, self._observes = rng, given, observes
        self.latents: list[tuple[str, Any]] = []
        self.labels: dict[str, Labels] = {}
        self.data: list[_Datum] = []
        self.log_weight, self.statements = 0.0, 0

    def simulate(
        self,
        name: str,
        distribution: Any,
        size: int | tuple[int, ...] | None = None,
        *,
        ordered: bool = False,
        labels: Iterable[object] | None = None,
    ) -> Any:
        names = read_labels(name, labels)
        if names:
            self.labels[name] = (names,)
        if len(self.latents) == _MOST_LATENTS:
            raise ValueError(f"one run of the model has simulated {_MOST_LATENTS:,} latents; does its loop ever end?")
        value = None if self._replayed is None else next(self._replayed, None)
        if value is None:
            value = _draw(distribution, read_size(size, names), self._rng)
            if ordered:
                value = _in_order(value, distribution)
        self.latents.append((name, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    def observe(self, data: ArrayLike, distribution: Any, name: str | None = None) -> None:
        values = read_data(
            data, distribution, f"observe number {self.statements + 1}", may_be_missing=not self._observes
        )
        self._add(name, values, distribution, _log_density(distribution, values) if self._observes else 0.0)

    def factor(self, log_density: ArrayLike, name: str | None = None) -> None:
        check_log_density(log_density, "factor")
        self._add(name, None, None, real_array(log_density, "the term in factor"))

    def condition(self, holds: ArrayLike) -> None:
        check_truths(holds, "condition")
        if self._replayed is None and not np.all(holds):  # even in a draw from the prior
            raise _Impossible
        self._add(None, None, None, 0.0 if np.all(holds) else -math.inf)

    def _add(self, name: str | None, data: Any, distribution: Any, log_likelihood: Any) -> None:
        check_data_name(name, [each.name for each in self.data] if name else ())
        self.statements += 1
        if name or distribution is not None:
            self.data.append(_Datum(data_name(name, self.statements), data, distribution, log_likelihood))
        if self._observes:
            self.log_weight += float(log_likelihood.sum() if isinstance(log_likelihood, np.ndarray) else log_likelihood)
            if not math.isfinite(self.log_weight):
                raise _Impossible


def _batch_shape(distribution: Any) -> Shape:
    return distribution.batch_shape if isinstance(distribution, Parametric) else np.shape(distribution.support()[0])


def _draw(distribution: Any, size: Shape, rng: Generator) -> Any:
    """One number is Python's own."""
    if isinstance(distribution, Dirichlet):
        values = distribution.sample_shares(size, rng)
    elif isinstance(distribution, Parametric):
        shape = np.broadcast_shapes(size, distribution.batch_shape) if size else distribution.batch_shape
        values = distribution.draw(rng, shape)
    elif hasattr(distribution, "rvs"):
        values = distribution.rvs(size=size or None, random_state=rng.integers(2**32))
    else:
        recipe_for(distribution)  # which says what is expected
    is_count = getattr(distribution, "is_discrete", hasattr(distribution, "pmf"))
    values = np.asarray(values, int if is_count and np.all(np.mod(values, 1) == 0) else float)
    return values if values.ndim else values.item()


def _in_order(values: Any, distribution: Any) -> Any:
    if isinstance(distribution, Multivariate | Dirichlet) or np.asarray(values).dtype != float:
        raise ValueError("only single continuous values can be ordered")
    if _batch_shape(distribution)[-1:] in ((), (1,)):
        return np.sort(values) if np.ndim(values) else values
    if (np.diff(values) < 0).any():
        raise _OutOfRange
    return values


def _log_density(distribution: Any, values: Any) -> Any:
    if isinstance(distribution, Dirichlet) or not hasattr(distribution, "logpdf"):
        if hasattr(distribution, "logpmf"):
            return distribution.logpmf(values)
        concentration = getattr(distribution, "concentration", None)
        if concentration is None:
            recipe_for(distribution)  # which says what is expected
        from tossup.inference.vectors import Dirichlet as OfShares

        return summed(OfShares(concentration).observed(values))
    return distribution.logpdf(values)


class PlainDraws(NamedTuple):
    values: Outputs
    log_weights: Floats
    derived: frozenset[str]
    labels: dict[str, Labels]
    in_range: int  # how many particles' parameters were
    latents: list[list[Any]]  # of each particle, in order


def run_one_at_a_time(function: Function, size: int, rng: Generator) -> PlainDraws:
    """A particle whose parameters are out of range before its last datum has no weight. After that, it is an error."""
    log_weights, results, latents = np.full(size, -math.inf), {}, []
    in_range, fewest_statements, latest_fault = size, math.inf, (-1, None)
    derived: set[str] = set()
    labels: dict[str, Labels] = {}
    with Progress("infer") as progress:
        for particle in range(size):
            progress.show(f"{particle:,} of {size:,}")
            model = PlainModel(rng)
            try:
                returned = function(model)
            except ArmError as error:
                in_range, latest_fault = in_range - 1, max(latest_fault, (model.statements, error), key=lambda x: x[0])  # type: ignore[assignment]
            except _Impossible as end:
                in_range -= isinstance(end, _OutOfRange)
            else:
                named = as_returned(returned, returned is not None and not isinstance(returned, Mapping))
                results[particle], log_weights[particle] = _once(model.latents) | dict(named), model.log_weight
                derived |= named.keys() - dict(model.latents).keys()
                fewest_statements, labels = min(fewest_statements, model.statements), labels | model.labels
            latents.append([value for _, value in model.latents])
    statements, fault = latest_fault
    if fault is not None and (statements >= fewest_statements or not results):
        raise ValueError(
            f"a distribution in the model {fault.problem}. Keep its parameters in range; or to rule such particles "
            "out, use m.condition"
        ) from fault
    if not results:
        raise ValueError(f"none of {size:,} particles from the prior can explain the data, or meets the conditions")
    return PlainDraws(_columns(results, size, derived), log_weights, frozenset(derived), labels, in_range, latents)


def _once(latents: list[tuple[str, Any]]) -> dict[str, Any]:
    """Those that were not simulated again under the same name."""
    found = dict(latents)
    if len(found) < len(latents):
        seen: set[str] = set()
        for name, _ in latents:
            if name in seen:
                found.pop(name, None)
            seen.add(name)
    return found


def _columns(results: Mapping[int, Mapping[str, Any]], size: int, required: Iterable[str] = ()) -> Outputs:
    """Those values that every run has, with one shape. A particle that has none gets 0."""
    rows, found = list(results), {}
    for name in dict.fromkeys([*results[rows[0]], *required]):
        if (
            all(name in each for each in results.values())
            and len({np.shape(each[name]) for each in results.values()}) == 1
        ):
            values = np.array([each[name] for each in results.values()])
            values = values if values.dtype.kind in "bi" else real_array(values, repr(name))
            found[name] = np.zeros((size, *values.shape[1:]), values.dtype)
            found[name][rows] = values
        elif name in required:
            raise ValueError(f"{name!r} must be in every run of the model, with the same shape")
    if not found:
        raise ValueError("no latent is in every run of the model, so return what you want to know")
    return found


class PlainReplay(Replay):
    def __init__(self, function: Function, data: Mapping[str, Any], latents: list[list[Any]]) -> None:
        super().__init__(function, data)
        self._runs = latents

    def _play(self, row: int | None, rng: Generator, data: Any = None, *, observes: bool) -> PlainModel:
        model = PlainModel(rng, None if row is None else iter(self._runs[row]), observes=observes)
        partial(self.function, **(self.data if data is None else data))(model)
        return model

    def check_labels(self, labels: Mapping[str, Labels], data: Mapping[str, Any]) -> None:
        """It is not traced, so the data give it none."""

    def _gathered(self, runs: list[dict[str, Any]]) -> Outputs:
        return _columns(dict(enumerate(runs)), len(runs), {name for run in runs for name in run}) if any(runs) else {}

    def replicates(self, rows: NDArray[np.intp], rng: Generator, data: Mapping[str, Any] | None = None) -> Outputs:
        return self._gathered([_replicates(self._play(row, rng, data, observes=False), rng) for row in rows])

    def prior_replicates(self, size: int, rng: Generator) -> Outputs:
        runs = []
        for _ in range(_MOST_TRIES * size):
            try:
                runs.append(_replicates(self._play(None, rng, observes=False), rng))
            except (ArmError, _Impossible):
                continue
            if len(runs) == size:
                return self._gathered(runs)
        raise RarePriorError(len(runs) / size / _MOST_TRIES)

    def log_likelihoods(self, rows: NDArray[np.intp]) -> Outputs:
        runs = (self._play(row, default_rng(0), observes=True) for row in rows)
        return self._gathered([{each.name: each.log_likelihood for each in run.data} for run in runs])

    def observed(self) -> dict[str, tuple[NDArray[Any], Labels | None]]:
        assert self._fingerprint is not None
        run = self._play(int(self._fingerprint[0][0]), default_rng(0), observes=True)
        return {each.name: (each.data, None) for each in run.data if each.distribution is not None}


def _replicates(model: PlainModel, rng: Generator) -> dict[str, Any]:
    found = {}
    for name, data, distribution, _ in model.data:
        if distribution is not None:
            axes = 1 if isinstance(distribution, Dirichlet) else len(getattr(distribution, "event_shape", ()))
            found[name] = np.asarray(_draw(distribution, data.shape[: data.ndim - axes], rng), float)
    return found
