"""Compile a recording to tapes, and run them as a program.

A tape is a list of instructions for the kernel `models/tape.pyx`, which runs them on `width` particles at a time. A
model has up to five: for its log density, its gradient, its values, draws from its prior, and its centring terms.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models.target import Row, TapeTarget, Target
from tossup._parallel import in_chunks
from tossup.inference.interpreter import Interpreter, Outputs
from tossup.inference.program import POSITION, PriorDraws, Program
from tossup.inference.runs import Output
from tossup.inference.tracing.gradient import gradient
from tossup.inference.tracing.schedule import compile_tape, operation_count
from tossup.random import stream_key

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tossup._checks import Floats
    from tossup._core.models.tape import Tape
    from tossup.inference.model import Function
    from tossup.inference.recording import Recording
    from tossup.inference.runs import CoordinateBlock
    from tossup.inference.tracing import Node, Traced
    from tossup.random import Generator

# A tape's width, in particles. A wide one spreads the cost of reading an instruction, but needs more of the cache.
_NARROW, _WIDE, _WIDEST = 16, 64, 256
# The density's tapes are wide only for a model with at most this many coordinates, and this many entries.
_MAX_WIDE_DIMENSIONS, _MAX_WIDE_ENTRIES = 32, 2000
# The other tapes are widest if they take fewer operations than this, and are otherwise narrow.
_CHEAP_OPERATIONS = 1000
# A cheap tape gives about this many numbers from each random stream, which is also one thread's share of the work.
_NUMBERS_PER_STREAM = 1 << 16
# A float is clipped to this before it is cast to an integer.
_MAX_INTEGER = 2.0**62


class _Template:
    """A tape whose numbers can be replaced by those of another recording with the same structure."""

    def __init__(
        self, outputs: Sequence[tuple[int, Node]], *, first_row: int, width: int, numbers: list[Floats]
    ) -> None:
        self.tape, tables = compile_tape(outputs, first_row, width)
        slot_by_id = {id(table): slot for slot, table in enumerate(numbers)}
        self._slots = {i: slot_by_id[id(table)] for i, table in enumerate(tables) if id(table) in slot_by_id}

    def filled(self, numbers: list[Floats]) -> Tape:
        return self.tape.with_numbers({table: numbers[slot] for table, slot in self._slots.items()})


class _ArraysTape:
    """A tape that computes some traced arrays from `inputs` coordinates. The `drawn` blocks come from their priors."""

    def __init__(
        self, recording: Recording, arrays: Mapping[Any, Traced], *, inputs: int, drawn: Sequence[CoordinateBlock] = ()
    ) -> None:
        graph = recording.graph
        nodes = [array.node for array in arrays.values()]
        if drawn:
            nodes = graph.substituted(nodes, {block.coordinates.node: block.prior_draw.node for block in drawn})

        # In the workspace, the outputs follow the inputs.
        outputs = []
        self._layout = {}
        self._rows = 0
        for (key, array), node in zip(arrays.items(), nodes, strict=True):
            outputs.append((POSITION + inputs + self._rows, graph.spread(node, array.entries)))
            self._layout[key] = slice(self._rows, self._rows + array.entries), array.shape[1:], array.dtype
            self._rows += array.entries

        if operation_count([node for _, node in outputs]) < _CHEAP_OPERATIONS:
            width = _WIDEST
            self._particles_per_stream = _WIDEST * max(_NUMBERS_PER_STREAM // _WIDEST // self._rows, 1)
        else:
            width = _NARROW
            self._particles_per_stream = _WIDEST
        first_row = POSITION + inputs + self._rows
        self._template = _Template(outputs, first_row=first_row, width=width, numbers=recording.numbers)

    def rows(self, numbers: list[Floats], inputs: Floats, rng: Generator | None = None, workers: int = 1) -> Floats:
        """Every array's entries, with a column for each particle."""
        tape = self._template.filled(numbers)
        key = None if rng is None else stream_key(rng)
        out = np.empty((self._rows, inputs.shape[1]))

        def run(part: slice) -> None:
            tape.run(POSITION, inputs[:, part], out[:, part], key, part.start)

        in_chunks(run, inputs.shape[1], self._particles_per_stream, workers)
        return out

    def arrays(self, numbers: list[Floats], inputs: Floats, rng: Generator, workers: int) -> Outputs:
        """The arrays with their own shapes and types, and a row for each particle."""
        out = self.rows(numbers, inputs, rng, workers)
        arrays: Outputs = {}
        for key, (rows, shape, dtype) in self._layout.items():
            values = out[rows].T.reshape(-1, *shape)
            if dtype.kind == "f":
                arrays[key] = values
            elif dtype.kind == "b":
                arrays[key] = values != 0
            else:  # A particle of no weight may hold anything, even NaN.
                finite = np.nan_to_num(values, posinf=0, neginf=0)
                arrays[key] = finite.clip(-_MAX_INTEGER, _MAX_INTEGER).astype(dtype)
        return arrays


class Tapes:
    """All that is compiled for one structure. Fits on any number of threads may share it.

    Attributes
    ----------
    is_verified : bool
        Whether they have agreed with the function on draws from a posterior.
    mismatch : str or None
        How they have disagreed with it, if they have.
    """

    def __init__(self, recording: Recording) -> None:
        self.is_verified = False
        self.mismatch: str | None = None
        recording.graph.forget_numbers()
        roots = recording.roots
        dimensions = sum(block.entries for block in recording.blocks)
        forward = recording.forward_blocks if recording.has_all_values else []
        self.values = _ArraysTape(recording, roots.values, inputs=dimensions, drawn=forward)
        self.prior_draws: _ArraysTape | None = None
        self.centring_terms: _ArraysTape | None = None
        if roots.prior_draws:
            self.prior_draws = _ArraysTape(recording, roots.prior_draws, inputs=0, drawn=recording.blocks)
        if roots.centring_terms:
            self.centring_terms = _ArraysTape(recording, roots.centring_terms, inputs=dimensions)
        if roots.densities:
            self._compile_target(recording, dimensions)

    def _compile_target(self, recording: Recording, dimensions: int) -> None:
        """Compile the two log densities, and the gradient of log prior + power * log likelihood."""
        graph, densities = recording.graph, recording.roots.densities
        log_prior, log_likelihood = densities[Row.LOG_PRIOR].node, densities[Row.LOG_LIKELIHOOD].node
        density_outputs = [(int(Row.LOG_PRIOR), log_prior), (int(Row.LOG_LIKELIHOOD), log_likelihood)]

        power = graph.input(Row.POWER, 1)
        inputs = [block.coordinates.node for block in recording.blocks]
        derivatives = gradient(graph, [(graph.one, log_prior), (power, log_likelihood)], inputs)
        # An input's table is its row, and its derivative goes `dimensions` rows below that.
        gradient_outputs = [
            (x.table + dimensions, graph.spread(derivative, x.length))
            for x, derivative in zip(inputs, derivatives, strict=True)
        ]

        self.density_cost = operation_count([log_prior, log_likelihood])
        self.gradient_cost = operation_count([node for _, node in gradient_outputs])
        is_small = dimensions <= _MAX_WIDE_DIMENSIONS and recording.entries <= _MAX_WIDE_ENTRIES
        width = _WIDE if is_small else _NARROW
        numbers = recording.numbers
        self.density = _Template(density_outputs, first_row=POSITION + 2 * dimensions, width=width, numbers=numbers)
        self.gradient = _Template(gradient_outputs, first_row=self.density.tape.rows, width=width, numbers=numbers)


class CompiledProgram(Program):
    """A program that runs tapes on one recording's numbers. For anything that they lack, it runs the function."""

    def __init__(self, function: Function, recording: Recording, tapes: Tapes) -> None:
        super().__init__(Interpreter(function, recording.entries), recording.layout, trace_error=None)
        self.tapes = tapes
        self.has_all_values = recording.has_all_values
        self.rejects_draws = recording.rejects_draws
        self.may_be_cut_off = Output.CUT_OFF in recording.roots.prior_draws or not recording.roots.prior_draws
        self._numbers = list(recording.numbers)
        for slot, index in recording.pseudo_data_slots.items():
            self._numbers[slot] = self.pseudo_data[index]  # It is a view, so the tapes see every change.

    @property
    def density_cost(self) -> int:
        return self.tapes.density_cost

    @property
    def gradient_cost(self) -> int:
        return self.tapes.gradient_cost

    @property
    def is_self_contained(self) -> bool:
        """Whether it can draw from its prior, and find densities, without calling the function."""
        return self.tapes.prior_draws is not None

    @cached_property
    def target(self) -> Target:
        tapes = self.tapes
        return TapeTarget(self.dimensions, tapes.density.filled(self._numbers), tapes.gradient.filled(self._numbers))

    def values(self, position: Floats, rng: Generator, workers: int) -> Outputs:
        outputs = self.tapes.values.arrays(self._numbers, position, rng, workers)
        if self.has_all_values:
            return outputs
        sampled = {name: outputs[name] for name in self.layout.rows}
        from_function = self.interpreter.outputs(
            lambda run: run.values(sampled), position.shape[1], rng, given=sampled, with_likelihood=False
        )
        outputs.pop(Output.LOG_PRIOR_OF_VALUES, None)  # It leaves out the latents that the function drew.
        return from_function | outputs

    def importance(self, size: int, rng: Generator, workers: int) -> Outputs:
        """These tapes were traced with no coordinates, so they draw every latent."""
        return self.values(np.empty((0, size)), rng, workers)

    def prior_draws(self, size: int, rng: Generator) -> PriorDraws:
        if self.tapes.prior_draws is None:
            return super().prior_draws(size, rng)
        rows = self.tapes.prior_draws.rows(self._numbers, np.empty((0, size)), rng)
        # Any cut-off is in a last row, after the coordinates.
        is_in_range = rows[-1] == 0 if self.may_be_cut_off else np.ones(size, bool)
        return PriorDraws(rows[: self.dimensions], is_in_range)

    def centring_terms(self, position: Floats) -> Floats:
        assert self.tapes.centring_terms is not None
        rows = self.tapes.centring_terms.rows(self._numbers, np.ascontiguousarray(position))
        return rows.reshape(3, -1, position.shape[1])
