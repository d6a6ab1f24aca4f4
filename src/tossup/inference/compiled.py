"""`compile_model`: trace a model function, compile what can be, and fall back to NumPy, aloud, for what cannot."""

from __future__ import annotations

import copy
import sys
import threading
import traceback
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import listing, whole_number
from tossup.inference.arrays import ONE_AT_A_TIME, ManyParticlesError
from tossup.inference.backends import SHAPES, Trace
from tossup.inference.interpreter import Interpreter, probe
from tossup.inference.kernel import BLOCK, Kernel
from tossup.inference.model import Function, ShapeError, play
from tossup.inference.program import Program, uncompiled
from tossup.inference.replay import Replay, pick
from tossup.inference.runs import Run
from tossup.inference.stand_ins import with_stand_ins
from tossup.inference.tapes import Compiled, Recording, Tapes
from tossup.inference.tracing import MixingError, UntraceableError
from tossup.inference.tracing.symbolic import refuse_masked, users_line
from tossup.particles.weights import warn_at_user
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator, Seed

_MOST_STRUCTURES = 32  # whose tapes a model keeps
_CHECKED_ENTRIES, _FEWEST_CHECKED = 200_000, 8  # in one check against the function; and its particles


class UncompiledModelWarning(RuntimeWarning):
    """A model cannot be compiled, and so runs far more slowly, in NumPy."""


class CompiledModel:
    """A model with its tapes, from `compile_model`. `infer` takes it in place of the function, on any thread.

    Parameters
    ----------
    function : callable
        The model.
    data : mapping, optional
        Its other arguments, by name.
    """

    def __init__(self, function: Function, data: Mapping[str, Any] | None = None) -> None:
        if not callable(function):
            raise TypeError(f"the model must be a function, not {function!r}")
        self._function, self._data = function, read_arguments(data)
        self._tapes: dict[Any, Tapes] = {}
        self._recordings: dict[bool, tuple[Recording, Tapes]] = {}  # of its own data, by whether latents are placed
        self._stopped_by: str | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_model, (self._function, self._data)

    @property
    def compiled(self) -> bool:
        """Whether the model could be compiled, for the data that it was made with."""
        return self._stopped_by is None

    @property
    def trace_error(self) -> str | None:
        """What stopped the trace, and on which line; or None if the model was compiled."""
        return self._stopped_by

    def prior_predictive(self, name: str | None = None, size: int = 1000, *, rng: Seed = None) -> NDArray[Any]:
        """Draw the data that the model expects, before it has seen any.

        Parameters
        ----------
        name : str, optional
            That of an `observe`, if there are several.
        size : int
            How many draws.
        rng : seed or Generator, optional
            Makes them repeatable.

        Returns
        -------
        ndarray
            With the draws on its first axis, and then the shape of those data.
        """
        replay = Replay(self._function, self._data)
        return pick(replay.prior_replicates(whole_number(size, "size", 1), default_rng(rng)), name)


class Fitting:
    """A model with the data for one fit."""

    def __init__(self, model: CompiledModel, data: Mapping[str, Any] | None) -> None:
        self._model, self._has_own_data = model, data is None
        self.function, self.data = model._function, same_arguments(model._data, data) or model._data

    def program(self, *, places: bool) -> Program:
        """With `places` it is for samplers that move, and otherwise for importance sampling."""
        model, function = self._model, partial(self.function, **self.data)
        known = model._recordings.get(places) if self._has_own_data else None
        try:
            recording = known[0] if known else _record(function, places=places)
        except UntraceableError as error:
            return self._fall_back(function, str(error), places=places)
        interpreter = Interpreter(function, recording.entries)
        with model._lock:
            tapes = known[1] if known else model._tapes.get(recording.structure)
            if tapes is None:
                with np.errstate(all="ignore"):
                    tapes = Tapes(recording)
                if places:
                    tapes.refusal = _check_prior(Compiled(interpreter, recording, tapes))
                if len(model._tapes) == _MOST_STRUCTURES:
                    del model._tapes[next(iter(model._tapes))]
                model._tapes[recording.structure] = tapes
            if self._has_own_data:
                model._recordings[places] = recording, tapes
        if tapes.refusal:
            return self._fall_back(function, tapes.refusal, places=places)
        return Compiled(interpreter, recording, tapes)

    def _fall_back(self, function: Function, cause: str, *, places: bool) -> Program:
        rng = default_rng(0)
        program = uncompiled(*probe(function, rng), cause, rng)
        if self._has_own_data and places:
            self._model._stopped_by = cause
        cost = "which is a few times slower"
        if places:
            runs = 1 + np.count_nonzero(~program.layout.is_discrete)
            cost = f"where each gradient takes {runs:,} runs of the function. Expect it to be about 100 times slower"
        warn_at_user(f"the model is not compiled: {cause}. It runs in NumPy, {cost}.", UncompiledModelWarning)
        return program


def compile_model(model: Function, data: Mapping[str, Any] | None = None) -> CompiledModel:
    """Compile a model once, to fit it many times.

    Parameters
    ----------
    model : callable
        As for `infer`. After the `Model`, it takes the data by name.
    data : mapping, optional
        Data like those that it will be fitted to. They are copied.

    Returns
    -------
    CompiledModel
        To pass to `infer`, with new ``data=`` or none. Data of the same shapes need no more compiling, unless they
        change what the function does, as the indices of groups do.

    Warns
    -----
    UncompiledModelWarning
        If the likelihood depends on something that cannot be traced.

    Examples
    --------
    >>> def model(m, buyers, users):
    ...     m.observe(buyers, ts.Binomial(users, m.simulate("rate", ts.Beta(1, 1))))
    >>> compiled = ts.compile_model(model, data={"buyers": 3, "users": 50})
    >>> round(ts.infer(compiled, data={"buyers": 19, "users": 98}, rng=1).mean("rate"), 2)
    0.2
    """
    compiled = CompiledModel(model, data)
    Fitting(compiled, None).program(places=True)
    return compiled


def read_arguments(data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Copies of a model's data. A Polars column becomes an array, since its operators do not yield to a latent's."""
    if not isinstance(data, Mapping | None):
        raise TypeError(f"data must map the names of the model's arguments to their values, not {type(data).__name__}")
    polars, arguments = sys.modules.get("polars"), {}
    for name, values in (data or {}).items():
        if polars and isinstance(values, polars.Series):
            values = values.to_numpy()
        arguments[name] = copy.deepcopy(values) if hasattr(values, "copy") or isinstance(values, tuple) else values
    return arguments


def same_arguments(old: Mapping[str, Any], data: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """All are given again or none is, so that old data cannot be mixed with new by a slip."""
    if data is None:
        return None
    arguments = read_arguments(data)
    if arguments.keys() != old.keys():
        raise ValueError(f"the model's data are {listing(old) or 'none'}, but these are {listing(arguments)}")
    return arguments


def _record(function: Function, *, places: bool) -> Recording:
    """Raises UntraceableError if the likelihood cannot be traced, and any other error for a mistake in the model."""
    trace = Trace(places=places)
    run, whole = Run(trace), None
    try:
        play(with_stand_ins(function), run)
    except Exception as error:
        cause, (_, whole) = _cause(error, function), probe(function, default_rng(0))
        if len(run.observations) < len(whole.observations) or not run.sites:
            raise UntraceableError(cause) from error
    with np.errstate(all="ignore"):
        return Recording(run, trace.graph, places=places, whole=whole)


def _cause(error: Exception, function: Function) -> str:
    """What stopped a trace, in words. An error that is the model's own, or the tracer's, is raised."""
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    line = users_line(frames)
    inner = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    inner = inner[: next((i for i, frame in enumerate(frames) if users_line([frame])), len(frames))]
    if isinstance(error, MixingError) and all(name.startswith(("tossup", "numpy")) for name in inner):
        raise ManyParticlesError(
            f"{error}{line}, so that one would depend on the others. {SHAPES}. {ONE_AT_A_TIME}"
        ) from None
    for frame, _ in frames:
        if frame.f_globals.get("__name__", "").startswith("numpy.ma"):  # whose operators do not yield to a latent's
            refuse_masked(frame.f_locals.get("self"))
    if inner and inner[-1].startswith("polars.series"):
        raise TypeError(
            f"a Polars column cannot come before a latent in arithmetic{line}. Put the latent first, call the column's "
            "to_numpy, or pass it in data="
        ) from error
    if isinstance(error.__cause__, UntraceableError):
        return f"{error.__cause__}{line}"
    is_in_tracer = any(
        frame.f_globals.get("__name__", "").startswith("tossup.") for frame, _ in frames[:-_OUTER_FRAMES]
    )
    if is_in_tracer and not isinstance(error, UntraceableError | ShapeError):
        probe(function, default_rng(0))
        error.add_note("The model runs in NumPy, so this is a fault in tossup's tracer. np.asarray(latent) avoids it.")
        raise error
    return f"{error}{line}"


_OUTER_FRAMES = 2  # `_record` and `play`, through which every error passes


def checked_count(program: Program) -> int:
    """How many particles to check against the function."""
    return min(max(_CHECKED_ENTRIES // program.interpreter.entries, _FEWEST_CHECKED), BLOCK)


def mismatch(name: str | None) -> str | None:
    return name and f"its trace gives another {name} than NumPy does, or a variable that it reads has changed"


def check_at(program: Compiled, position: Floats, rng: Generator) -> str | None:
    """Why the tapes cannot stand for the function, going by a BLOCK of positions; or None."""
    found, count = Kernel(program, rng).evaluate(position, gradient=False), checked_count(program)
    densities = np.array([found.log_prior, found.log_likelihood])
    return mismatch(program.check_positions(position[:, :count], densities[:, :count], rng))


def _check_prior(program: Compiled) -> str | None:
    rng = default_rng(0)
    return check_at(program, program.prior_draws(BLOCK, rng).position, rng)
