"""Compile a model function to tapes, and check them against the function itself."""

from __future__ import annotations

import traceback
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models import target as targets
from tossup._core.models.target import Row
from tossup._parallel import in_chunks
from tossup.inference.arrays import make_polars_yield
from tossup.inference.backends import Trace
from tossup.inference.model import Function, Model
from tossup.inference.program import POSITION, Program, agree, checked_run, results_of
from tossup.inference.tracing import Node, Traced, UntraceableError
from tossup.inference.tracing.gradient import gradient
from tossup.inference.tracing.schedule import compile_tape, work
from tossup.random import default_rng, stream_key

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator


class _Outputs:
    """A tape that gives some of a trace's arrays."""

    def __init__(self, trace: Model, arrays: Mapping[Any, Any], inputs: int) -> None:
        zero = trace._backend.total([], 1)
        self._arrays: dict[Any, Traced] = {
            name: v if isinstance(v, Traced) else (zero.reshape(-1, *[1] * (v.ndim - 1)) + v).astype(v.dtype)
            for name, v in arrays.items()
        }
        outputs, self._rows = [], 0
        for array in self._arrays.values():
            outputs.append((POSITION + inputs + self._rows, array.graph.spread(array.node, array.entries)))
            self._rows += array.entries
        self._is_cheap = work([node for _, node in outputs]) < 1000
        self._tape = compile_tape(outputs, POSITION + inputs + self._rows, 256 if self._is_cheap else 16)

    def __call__(self, inputs: Floats, workers: int = 1, key: Any = None) -> dict[Any, NDArray[Any]]:
        size = inputs.shape[1]
        found = {name: np.empty((*array.shape[1:], size), array.dtype) for name, array in self._arrays.items()}

        def run(part: slice) -> None:
            given, row = inputs[:, part], 0
            out = np.empty((self._rows, given.shape[1]))
            self._tape.run(POSITION, given, out, key, part.start)
            with np.errstate(invalid="ignore"):  # a particle of no weight may hold anything
                for values in found.values():
                    entries = values.reshape(-1, size)
                    entries[:, part], row = out[row : row + len(entries)], row + len(entries)

        in_chunks(run, size, 256 * max(256 // self._rows if self._is_cheap else 1, 1), workers)
        return {name: np.moveaxis(values, -1, 0) for name, values in found.items()}


class Compiled(Program):
    """Runs tapes. The few draws that start the tempering still go through the function."""

    def __init__(self, function: Function, first: Model) -> None:
        super().__init__(function, first)
        self._backend = Trace(POSITION, self.pseudo_data)
        self._trace = Model(self._backend)._run(function)
        densities = {Row.LOG_PRIOR: self._trace._log_prior, Row.LOG_LIKELIHOOD: self._trace._log_likelihood}
        self._totals = [(int(row), total.node) for row, total in densities.items()]

    def results(self, position: Floats) -> dict[str, NDArray[Any]]:
        """As `results_of` a run on arrays."""
        trace = self._trace
        arrays = {"prior": trace._log_prior[:, 0], "likelihood": trace._log_likelihood[:, 0]}
        arrays |= {repr(name): values for name, values in trace._values().items()}
        return _Outputs(trace, arrays, self.dimensions)(position)

    @cached_property
    def _gradient(self) -> list[tuple[int, Node]]:
        graph, ((_, prior), (_, likelihood)) = self._backend.graph, self._totals
        slopes = gradient(graph, [(graph.one, prior), (graph.input(Row.POWER, 1), likelihood)], self._backend.inputs)
        return [
            (POSITION + self.dimensions + site.start, graph.spread(slope, site.entries))
            for site, slope in zip(self.sites, slopes, strict=True)
        ]

    @cached_property
    def density_cost(self) -> int:
        return work([node for _, node in self._totals])

    @cached_property
    def cost(self) -> int:
        return work([node for _, node in self._gradient])

    @cached_property
    def target(self) -> targets.Target:
        # Wide blocks spread the cost of reading an instruction, but long vectors need the cache more.
        width = 64 if self.dimensions <= 32 and self._entries <= 2000 else 16
        density = compile_tape(self._totals, POSITION + 2 * self.dimensions, width)
        return targets.Compiled(self.dimensions, density, compile_tape(self._gradient, density.rows, width))

    def importance(self, size: int, rng: Generator, workers: int) -> tuple[dict[str, NDArray[Any]], Floats]:
        trace = Model(Trace(POSITION, None))._run(self.function)
        log_likelihood = trace._log_likelihood[:, 0]
        arrays: dict[Any, Any] = {None: np.where(log_likelihood < np.inf, log_likelihood, -np.inf), **trace._values()}
        values = _Outputs(trace, arrays, 0)(np.empty((0, size)), workers, stream_key(rng))
        return values, values.pop(None)

    def values(self, position: Floats, workers: int = 1) -> dict[str, NDArray[Any]]:
        return _Outputs(self._trace, self._trace._values(), self.dimensions)(position, workers)

    @cached_property
    def _frames(self) -> _Outputs:
        frames = self._trace._frames
        arrays = {(k, i): np.broadcast_to(frame[k], frame[0].shape) for k in range(3) for i, frame in enumerate(frames)}
        return _Outputs(self._trace, arrays, self.dimensions)

    def frames(self, position: Floats) -> Floats:
        parts = self._frames(np.ascontiguousarray(position)).values()
        return np.vstack([part.T for part in parts]).reshape(3, -1, position.shape[1])


def prepare(function: Function) -> Program:
    """The function as a compiled program if it can be traced, and otherwise as one that runs it."""
    make_polars_yield()
    position, run = checked_run(function, default_rng(0))
    try:
        program = Compiled(function, run)
        found = program.results(position)
        for name, values in results_of(run).items():
            # Far out in a vague prior the tape keeps digits that NumPy loses, so some particles may differ.
            lost = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
            if found[name].shape != values.shape or (agree(values, found[name]) | lost).mean() < 0.5:
                raise UntraceableError(f"the trace gives another {name} than NumPy does")
    except Exception as error:  # the same call has just worked on arrays, so the trace is at fault
        return Program(function, run, _describe(error))
    return program


def _describe(error: Exception) -> str:
    """The error, and the innermost line of the user's that led to it."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (
            "tossup",
            "numpy",
            "scipy",
            "pandas",
            "polars",
        ):
            place = f" (line {line} of {frame.f_code.co_name})"
    cause = error.__cause__ if isinstance(error.__cause__, UntraceableError) else error
    return f"{cause}{place}"
