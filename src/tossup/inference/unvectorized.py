"""Importance sampling for models that run one particle at a time, and so may use `if`, `while` and `math`.

Each run draws its latents from their priors, and adds its data's log likelihood to its log weight. Nothing is traced,
and the distributions' own methods take the place of factors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import ArmError, real_array
from tossup._progress import Progress
from tossup.distributions import Dirichlet, Multivariate, Parametric
from tossup.inference import vectors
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
from tossup.inference.replay import MAX_PRIOR_ATTEMPTS, RarePriorError, Replay, data_name
from tossup.random import default_rng

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup.inference.interpreter import Outputs
    from tossup.particles.values import AxisLabels
    from tossup.random import Generator

_MAX_LATENTS = 1_000_000  # A run that simulates more than this is taken to be in an endless loop.


class _Impossible(BaseException):
    """Ends a run that has no weight left. A model's own `except Exception` does not catch it."""


class _OutOfRange(_Impossible):
    """Ends a run that drew an ordered latent out of order, where the prior is cut off."""


class _Statement(NamedTuple):
    """One call to `observe`, or to a `factor` with a name."""

    name: str
    data: Any
    distribution: Any  # None for a `factor`
    log_likelihood: Any


class UnvectorizedModel(Model):
    """Its latents are numbers, or arrays with no axis of particles. `given` replays those of an earlier run."""

    def __init__(self, rng: Generator, given: Iterator[Any] | None = None, *, with_likelihood: bool = True) -> None:
        self._rng = rng
        self._replayed = given
        self._with_likelihood = with_likelihood
        self.latents: list[tuple[str, Any]] = []
        self.labels: dict[str, AxisLabels] = {}
        self.data: list[_Statement] = []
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
        if len(self.latents) == _MAX_LATENTS:
            raise ValueError(f"one run of the model has simulated {_MAX_LATENTS:,} latents; does its loop ever end?")
        value = None if self._replayed is None else next(self._replayed, None)
        if value is None:
            value = _draw(distribution, read_size(size, names), self._rng)
            if ordered:
                value = _in_order(value, distribution)
        self.latents.append((name, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    def observe(self, data: ArrayLike, distribution: Any, name: str | None = None) -> None:
        values = read_data(
            data, distribution, f"observe number {self.statements + 1}", may_be_missing=not self._with_likelihood
        )
        log_likelihood = _log_density(distribution, values) if self._with_likelihood else 0.0
        self._record(name, log_likelihood, data=values, distribution=distribution)

    def factor(self, log_density: ArrayLike, name: str | None = None) -> None:
        check_log_density(log_density, "factor")
        self._record(name, real_array(log_density, "the term in factor"))

    def condition(self, holds: ArrayLike) -> None:
        check_truths(holds, "condition")
        if self._replayed is None and not np.all(holds):  # A condition applies even to a draw from the prior.
            raise _Impossible
        self._record(None, 0.0 if np.all(holds) else -math.inf)

    def _record(self, name: str | None, log_likelihood: Any, data: Any = None, distribution: Any = None) -> None:
        check_data_name(name, [each.name for each in self.data] if name else ())
        self.statements += 1
        if name or distribution is not None:
            self.data.append(_Statement(data_name(name, self.statements), data, distribution, log_likelihood))
        if self._with_likelihood:
            self.log_weight += float(log_likelihood.sum() if isinstance(log_likelihood, np.ndarray) else log_likelihood)
            if not math.isfinite(self.log_weight):
                raise _Impossible


def _batch_shape(distribution: Any) -> Shape:
    return distribution.batch_shape if isinstance(distribution, Parametric) else np.shape(distribution.support()[0])


def _draw(distribution: Any, size: Shape, rng: Generator) -> Any:
    """One draw of this size. A single number is returned as Python's own int or float."""
    if isinstance(distribution, Dirichlet):
        values = distribution.sample_shares(size, rng)
    elif isinstance(distribution, Parametric):
        shape = np.broadcast_shapes(size, distribution.batch_shape) if size else distribution.batch_shape
        values = distribution.draw(rng, shape)
    elif hasattr(distribution, "rvs"):
        values = distribution.rvs(size=size or None, random_state=rng.integers(2**32))
    else:
        recipe_for(distribution)  # This raises the error that says what is expected.
    is_count = getattr(distribution, "is_discrete", hasattr(distribution, "pmf"))
    values = np.asarray(values, int if is_count and np.all(np.mod(values, 1) == 0) else float)
    return values if values.ndim else values.item()


def _in_order(values: Any, distribution: Any) -> Any:
    if isinstance(distribution, Multivariate | Dirichlet) or np.asarray(values).dtype != float:
        raise ValueError("only single continuous values can be ordered")
    is_exchangeable = _batch_shape(distribution)[-1:] in ((), (1,))  # as in `vectors.Ordered`
    if is_exchangeable:
        return np.sort(values) if np.ndim(values) else values
    if (np.diff(values) < 0).any():
        raise _OutOfRange
    return values


def _log_density(distribution: Any, values: Any) -> Any:
    if hasattr(distribution, "logpdf") and not isinstance(distribution, Dirichlet):
        return distribution.logpdf(values)
    if hasattr(distribution, "logpmf"):
        return distribution.logpmf(values)
    concentration = getattr(distribution, "concentration", None)
    if concentration is None:
        recipe_for(distribution)  # This raises the error that says what is expected.
    return summed(vectors.Dirichlet(concentration).observed(values))


class UnvectorizedDraws(NamedTuple):
    values: Outputs
    log_weights: Floats
    derived: frozenset[str]
    labels: dict[str, AxisLabels]
    in_range: int  # the number of particles at which the prior is not cut off
    latents: list[list[Any]]  # of each particle, in order


def run_one_at_a_time(function: Function, size: int, rng: Generator) -> UnvectorizedDraws:
    """A particle whose parameters are out of range before its last datum has no weight. After that, it is an error."""
    log_weights = np.full(size, -math.inf)
    results = {}
    latents = []
    derived: set[str] = set()
    labels: dict[str, AxisLabels] = {}
    in_range = size
    fewest_statements = math.inf  # in a run that finished
    latest_error, statements_before_error = None, -1  # of the run that got furthest before it failed
    with Progress("infer") as progress:
        for particle in range(size):
            progress.show(f"{particle:,} of {size:,}")
            model = UnvectorizedModel(rng)
            try:
                returned = function(model)
            except ArmError as error:
                in_range -= 1
                if model.statements > statements_before_error:
                    latest_error, statements_before_error = error, model.statements
            except _OutOfRange:
                in_range -= 1
            except _Impossible:
                pass
            else:
                is_single_value = returned is not None and not isinstance(returned, Mapping)
                named = as_returned(returned, is_single_value=is_single_value)
                results[particle] = _simulated_once(model.latents) | dict(named)
                log_weights[particle] = model.log_weight
                derived |= named.keys() - dict(model.latents).keys()
                labels |= model.labels
                fewest_statements = min(fewest_statements, model.statements)
            latents.append([value for _, value in model.latents])
    if latest_error is not None and (statements_before_error >= fewest_statements or not results):
        raise ValueError(
            f"a distribution in the model {latest_error.problem}. Keep its parameters in range; or to rule such "
            "particles out, use m.condition"
        ) from latest_error
    if not results:
        raise ValueError(f"none of {size:,} particles from the prior can explain the data, or meets the conditions")
    return UnvectorizedDraws(
        values=_columns(results, size, required=derived),
        log_weights=log_weights,
        derived=frozenset(derived),
        labels=labels,
        in_range=in_range,
        latents=latents,
    )


def _simulated_once(latents: list[tuple[str, Any]]) -> dict[str, Any]:
    """The latents that were not simulated again under the same name."""
    found = dict(latents)
    if len(found) < len(latents):
        seen: set[str] = set()
        for name, _ in latents:
            if name in seen:
                found.pop(name, None)
            seen.add(name)
    return found


def _columns(results: Mapping[int, Mapping[str, Any]], size: int, required: Iterable[str] = ()) -> Outputs:
    """An array for each value that every finished run has, with one shape. A particle that did not finish gets 0."""
    rows, found = list(results), {}
    for name in dict.fromkeys([*results[rows[0]], *required]):
        is_in_every_run = all(name in each for each in results.values())
        if is_in_every_run and len({np.shape(each[name]) for each in results.values()}) == 1:
            values = np.array([each[name] for each in results.values()])
            values = values if values.dtype.kind in "bi" else real_array(values, repr(name))
            found[name] = np.zeros((size, *values.shape[1:]), values.dtype)
            found[name][rows] = values
        elif name in required:
            raise ValueError(f"{name!r} must be in every run of the model, with the same shape")
    if not found:
        raise ValueError("no latent is in every run of the model, so return what you want to know")
    return found


class UnvectorizedReplay(Replay):
    """Runs the model again for each particle. `latents` has each particle's values in the order they were drawn."""

    def __init__(self, function: Function, data: Mapping[str, Any], latents: list[list[Any]]) -> None:
        super().__init__(function, data)
        self._runs = latents

    def _run(
        self, row: int | None, rng: Generator, data: Mapping[str, Any] | None = None, *, with_likelihood: bool
    ) -> UnvectorizedModel:
        """Run the model at one particle's latents, or with no row, at a new draw from the prior."""
        given = None if row is None else iter(self._runs[row])
        model = UnvectorizedModel(rng, given, with_likelihood=with_likelihood)
        self.function(model, **(self.data if data is None else data))
        return model

    def check_labels(self, labels: Mapping[str, AxisLabels], data: Mapping[str, Any]) -> None:
        """It is not traced, so the data give it none."""

    def _gathered(self, runs: list[dict[str, Any]]) -> Outputs:
        names = {name for run in runs for name in run}
        return _columns(dict(enumerate(runs)), len(runs), required=names) if names else {}

    def replicates(self, rows: NDArray[np.intp], rng: Generator, data: Mapping[str, Any] | None = None) -> Outputs:
        return self._gathered([_replicates(self._run(row, rng, data, with_likelihood=False), rng) for row in rows])

    def prior_replicates(self, size: int, rng: Generator) -> Outputs:
        runs = []
        for _ in range(MAX_PRIOR_ATTEMPTS * size):
            try:
                runs.append(_replicates(self._run(None, rng, with_likelihood=False), rng))
            except (ArmError, _Impossible):
                continue
            if len(runs) == size:
                return self._gathered(runs)
        raise RarePriorError(len(runs) / size / MAX_PRIOR_ATTEMPTS)

    def log_likelihoods(self, rows: NDArray[np.intp]) -> Outputs:
        runs = (self._run(row, default_rng(0), with_likelihood=True) for row in rows)
        return self._gathered([{each.name: each.log_likelihood for each in run.data} for run in runs])

    def observed(self) -> dict[str, tuple[NDArray[Any], AxisLabels | None]]:
        assert self._fingerprint is not None
        rows, _ = self._fingerprint  # These have weight, so their runs reach the end.
        run = self._run(int(rows[0]), default_rng(0), with_likelihood=True)
        return {each.name: (each.data, None) for each in run.data if each.distribution is not None}


def _replicates(model: UnvectorizedModel, rng: Generator) -> dict[str, Any]:
    found = {}
    for name, data, distribution, _ in model.data:
        if distribution is not None:
            axes = 1 if isinstance(distribution, Dirichlet) else len(getattr(distribution, "event_shape", ()))
            found[name] = np.asarray(_draw(distribution, data.shape[: data.ndim - axes], rng), float)
    return found
