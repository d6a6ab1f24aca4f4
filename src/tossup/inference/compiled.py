"""`compile_model`: trace a model function, and keep its tapes. What cannot be traced runs in NumPy, with a warning."""

from __future__ import annotations

import copy
import itertools
import sys
import threading
import traceback
from collections.abc import Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import listing, whole_number
from tossup.inference.arrays import VECTORISING_ADVICE, ManyParticlesError
from tossup.inference.backends import SHAPE_ADVICE, TracingBackend
from tossup.inference.interpreter import probe
from tossup.inference.model import Function, ShapeError, run_model
from tossup.inference.program import Program, uncompiled
from tossup.inference.recording import Recording
from tossup.inference.replay import Replay, select_data
from tossup.inference.runs import Run
from tossup.inference.stand_ins import with_stand_ins
from tossup.inference.tapes import CompiledProgram, Tapes
from tossup.inference.tracing import MixingError, UntraceableError
from tossup.inference.tracing.symbolic import is_library, refuse_masked, users_line
from tossup.inference.verification import verify_prior
from tossup.particles.weights import warn_at_user
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup.random import Seed

# A model keeps the tapes of at most this many structures of graph, and forgets the oldest first.
_MAX_STRUCTURES = 32
# Every error in a traced function passes through this many of our frames: `_record` and `run_model`.
_OUTER_FRAMES = 2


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
        self._compiler = Compiler(function, read_arguments(data))

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_model, (self._compiler.function, self._compiler.data)

    @property
    def compiled(self) -> bool:
        """Whether the model could be compiled, for the data that it was made with."""
        return self._compiler.trace_error is None

    @property
    def trace_error(self) -> str | None:
        """What stopped the trace, and on which line; or None if the model was compiled."""
        return self._compiler.trace_error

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
        replay = Replay(self._compiler.function, self._compiler.data)
        return select_data(replay.prior_replicates(whole_number(size, "size", 1), default_rng(rng)), name)


class Compiler:
    """Makes programs of one function, and keeps what later fits can use again. Threads may share it.

    Attributes
    ----------
    data : dict
        The function's own arguments, which a fit may replace.
    trace_error : str or None
        Why the function could not be compiled for those.
    """

    def __init__(self, function: Function, data: dict[str, Any]) -> None:
        self.function = function
        self.data = data
        self.trace_error: str | None = None
        self._tapes_by_structure: dict[Hashable, Tapes] = {}
        self._for_own_data: dict[bool, tuple[Recording, Tapes]] = {}  # by `with_coordinates`
        self._lock = threading.Lock()

    def program(self, new_data: dict[str, Any] | None, *, with_coordinates: bool) -> Program:
        """Markov chains need the latents to have coordinates. Importance sampling only draws them."""
        is_own_data = new_data is None
        function = partial(self.function, **(new_data or self.data))
        try:
            if is_own_data and with_coordinates in self._for_own_data:
                recording, tapes = self._for_own_data[with_coordinates]
            else:
                recording = _record(function, with_coordinates=with_coordinates)
                tapes = self._tapes_for(function, recording)
                if is_own_data:
                    self._for_own_data[with_coordinates] = recording, tapes
        except UntraceableError as error:
            return self._fall_back(function, str(error), is_own_data=is_own_data, with_coordinates=with_coordinates)
        if tapes.mismatch:
            return self._fall_back(function, tapes.mismatch, is_own_data=is_own_data, with_coordinates=with_coordinates)
        return CompiledProgram(function, recording, tapes)

    def _tapes_for(self, function: Function, recording: Recording) -> Tapes:
        """Compile and check them, unless a recording of the same structure has been compiled before."""
        cache = self._tapes_by_structure
        with self._lock:
            tapes = cache.get(recording.structure)
            if tapes is None:
                with np.errstate(all="ignore"):
                    tapes = Tapes(recording)
                if recording.with_coordinates:
                    verify_prior(CompiledProgram(function, recording, tapes))
                if len(cache) == _MAX_STRUCTURES:
                    del cache[next(iter(cache))]
                cache[recording.structure] = tapes
        return tapes

    def _fall_back(self, function: Function, cause: str, *, is_own_data: bool, with_coordinates: bool) -> Program:
        program = uncompiled(function, trace_error=cause)
        cost = "which is a few times slower"
        if with_coordinates:
            runs = 1 + np.count_nonzero(~program.layout.is_discrete)
            cost = f"where each gradient takes {runs:,} runs of the function. Expect it to be about 100 times slower"
            if is_own_data:
                self.trace_error = cause
        warn_at_user(f"the model is not compiled: {cause}. It runs in NumPy, {cost}.", UncompiledModelWarning)
        return program


class BoundModel(NamedTuple):
    """A model with the data for one fit."""

    compiler: Compiler
    new_data: dict[str, Any] | None  # None for the compiler's own

    @property
    def function(self) -> Function:
        return self.compiler.function

    @property
    def data(self) -> dict[str, Any]:
        return self.new_data or self.compiler.data

    def program(self, *, with_coordinates: bool) -> Program:
        return self.compiler.program(self.new_data, with_coordinates=with_coordinates)


def bind(model: Function | CompiledModel, data: Mapping[str, Any] | None = None) -> BoundModel:
    """Pair a model with data. For a compiled model, they replace those that it was made with."""
    if isinstance(model, CompiledModel):
        return BoundModel(model._compiler, replacement_arguments(model._compiler.data, data))
    return bind(CompiledModel(model, data))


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
    bind(compiled).program(with_coordinates=True)
    return compiled


def read_arguments(data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Copies of a model's data. A Polars column becomes an array, since its operators do not yield to a latent's."""
    if not isinstance(data, Mapping | None):
        raise TypeError(f"data must map the names of the model's arguments to their values, not {type(data).__name__}")
    polars = sys.modules.get("polars")
    arguments = {}
    for name, values in (data or {}).items():
        if polars and isinstance(values, polars.Series):
            values = values.to_numpy()
        may_change = hasattr(values, "copy") or isinstance(values, tuple)
        arguments[name] = copy.deepcopy(values) if may_change else values
    return arguments


def replacement_arguments(old: Mapping[str, Any], data: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Copies of new data. They must name every old argument, so that old data cannot be mixed with new by a slip."""
    if data is None:
        return None
    arguments = read_arguments(data)
    if arguments.keys() != old.keys():
        raise ValueError(f"the model's data are {listing(old) or 'none'}, but these are {listing(arguments)}")
    return arguments


def _record(function: Function, *, with_coordinates: bool) -> Recording:
    """Raise UntraceableError if the likelihood cannot be traced, and any other error for a mistake in the model."""
    backend = TracingBackend(with_coordinates=with_coordinates)
    run = Run(backend)
    numpy_run = None
    try:
        run_model(with_stand_ins(function), run)
    except Exception as error:
        cause = _explain_failure(error, function)
        _, numpy_run = probe(function, default_rng(0))
        # Tracing that stopped only after the last of the data has still given the whole likelihood.
        if len(run.observations) < len(numpy_run.observations) or not run.sites:
            raise UntraceableError(cause) from error
    with np.errstate(all="ignore"):
        return Recording(run, backend.graph, with_coordinates=with_coordinates, numpy_run=numpy_run)


def _explain_failure(error: Exception, function: Function) -> str:
    """Say what stopped the tracing. If it was a mistake in the model, or a bug in the tracer, raise that instead."""
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]  # The innermost comes first.
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    line = users_line(frames)
    called_by_user = list(itertools.takewhile(is_library, modules))

    if isinstance(error, MixingError) and all(name.startswith(("tossup", "numpy")) for name in called_by_user):
        raise ManyParticlesError(
            f"{error}{line}, so that one would depend on the others. {SHAPE_ADVICE}. {VECTORISING_ADVICE}"
        ) from None
    # The operators of masked arrays and of Polars columns do not defer to a latent's.
    for (frame, _), module in zip(frames, modules, strict=True):
        if module.startswith("numpy.ma"):
            refuse_masked(frame.f_locals.get("self"))
    if called_by_user and called_by_user[-1].startswith("polars.series"):
        raise TypeError(
            f"a Polars column cannot come before a latent in arithmetic{line}. Put the latent first, call the column's "
            "to_numpy, or pass it in data="
        ) from error
    if isinstance(error.__cause__, UntraceableError):
        return f"{error.__cause__}{line}"
    is_in_tracer = any(module.startswith("tossup.") for module in modules[:-_OUTER_FRAMES])
    if is_in_tracer and not isinstance(error, UntraceableError | ShapeError):
        probe(function, default_rng(0))  # This raises the model's own error, if it has one.
        error.add_note("The model runs in NumPy, so this is a fault in tossup's tracer. np.asarray(latent) avoids it.")
        raise error
    return f"{error}{line}"
