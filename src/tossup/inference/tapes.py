"""From a trace to tapes, and the program that runs them.

A tape's instructions depend only on the structure of its graph, and not on the numbers in it. So for new data, the
function is traced again, which is quick and follows whatever it does with them; and if the structure is one that has
been compiled before, those tapes are given the new numbers.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.models import target as targets
from tossup._core.models.operations import Op
from tossup._core.models.target import Row
from tossup._parallel import in_chunks
from tossup.inference.interpreter import Interpreter, Outputs, results_given_values
from tossup.inference.labels import declared_labels, traced_labels
from tossup.inference.program import POSITION, Layout, PriorDraws, Program
from tossup.inference.runs import Output, Run, is_nothing
from tossup.inference.tracing import PARTICLES, Graph, Node, Traced, UntraceableError
from tossup.inference.tracing.gradient import gradient
from tossup.inference.tracing.graph import INPUT, OPAQUE, ancestry, opaque_cause
from tossup.inference.tracing.schedule import compile_tape, work
from tossup.inference.tracing.symbolic import aligned
from tossup.random import stream_key

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tossup._checks import Floats
    from tossup._core.models.tape import Tape
    from tossup.random import Generator

_WITH_NUMBERS = {Op.LOAD, Op.MATVEC, Op.VECMAT}
_WITH_INDICES = {Op.GATHER, Op.SCATTER}
# Wide blocks spread the cost of reading an instruction, but long vectors need the cache more.
_NARROW, _WIDE, _WIDEST = 16, 64, 256  # particles in a block
_FEW_DIMENSIONS, _FEW_ENTRIES, _LITTLE_WORK = 32, 2000, 1000
_STREAM = 1 << 16  # numbers that one random stream gives, which is also a thread's share


class Roots(NamedTuple):
    """The nodes of a trace that tapes are to give, each with its shape and type, by group and by key."""

    densities: dict[Any, Traced]  # for samplers that move
    values: dict[Any, Traced]
    draws: dict[Any, Traced]  # the sampled latents' coordinates, as drawn from the prior; or none, if those are opaque
    frames: dict[Any, Traced]

    def nodes(self) -> list[Node]:
        return [array.node for group in self for array in group.values()]


class Recording:
    """A trace, read: which latents are sampled, and the numbers and structure of what is needed of its graph.

    If the trace stopped after the last of the data, `whole` is a run in NumPy. Then, or if some value is opaque, the
    tapes give only the sampled latents, and the function computes the rest. Raises UntraceableError if they cannot.
    """

    def __init__(self, run: Run, graph: Graph, *, places: bool, whole: Run | None) -> None:
        self.graph, self.entries = graph, run.entries()
        blocks = {name: site.blocks for name, site in run.sites.items()}
        sampled = _sampled(run)
        self.rejects_draws = any(not is_nothing(site.cut_off_of_draw) for site in run.sites.values())
        self.layout = Layout.of(run, sampled, traced_labels(run, graph))
        if whole is not None:
            labels = declared_labels(whole) | dict(self.layout.labels)
            self.layout = self.layout._replace(derived=frozenset(whole.derived), labels=labels)
        self.blocks = [block for name in sampled for block in blocks[name]] if places else []
        self.forward_blocks = [block for name in blocks if name not in sampled for block in blocks[name] if places]
        self.roots, self.has_all_values = self._roots(run, sampled, places=places, is_whole=whole is None)

        pseudo_rows: dict[Node, tuple[int, slice]] = {}
        start = 0
        for block in self.blocks:
            block.coordinates.node.table, rows = POSITION + start, slice(start, start := start + block.entries)
            pseudo_rows |= {array.node: (k, rows) for k, array in enumerate(block.pseudo_data or ())}
        forward_draws = [block.draw.node for block in self.forward_blocks if self.has_all_values]
        nodes = ancestry([*self.roots.nodes(), *forward_draws])
        fixed = (graph.zero, graph.one, graph.minus_one)
        slots = [node for node in nodes if node.op in _WITH_NUMBERS and node not in fixed]
        self.numbers: list[Floats] = [node.table for node in slots]
        self.pseudo_slots = {slot: pseudo_rows[node] for slot, node in enumerate(slots) if node in pseudo_rows}

        place = {node: position for position, node in enumerate(nodes)}
        steps = [(node.op, node.length, _key(node, fixed), *[place[arg] for arg in node.args]) for node in nodes]
        ends = [(key, place[x.node], x.shape, x.dtype) for group in self.roots for key, x in group.items()]
        self.structure = (*steps, *ends, *(place[node] for node in forward_draws), *map(len, self.roots))

    def _roots(self, run: Run, sampled: list[str], *, places: bool, is_whole: bool) -> tuple[Roots, bool]:
        totals = {Output.LOG_LIKELIHOOD: run.log_likelihood(), Output.CUT_OFF: run.cut_off(sampled)}
        densities, draws, frames = {}, {}, {}
        if places:
            densities = self._arrays({Row.LOG_PRIOR: run.log_prior(sampled), Row.LOG_LIKELIHOOD: run.log_likelihood()})
            needed = self._arrays(run.values(sampled, of_all=False))
            draws = self._arrays({i: block.draw for i, block in enumerate(self.blocks)})
            cut_off = sum((run.sites[name].cut_off_of_draw for name in sampled), totals[Output.CUT_OFF])
            draws |= self._arrays({} if is_nothing(cut_off) else {Output.CUT_OFF: cut_off})
            for k in range(3):  # in the order that `Program.frames` has
                for i, block in enumerate(self.blocks):
                    if block.frame:
                        frames[k, i] = block.frame[0].like(aligned([block.frame[0], block.frame[k]])[1][1])
        else:
            totals[Output.PRIOR_OF_DRAWS] = run.log_prior_of_values(sampled)
            totals = {
                key: total for key, total in totals.items() if key is Output.LOG_LIKELIHOOD or not is_nothing(total)
            }
            needed = self._arrays(totals | run.values(sampled, of_all=False))
        has_opaque = self.graph.has_opaque
        if has_opaque and (cause := opaque_cause([x.node for x in (densities | needed).values()])):
            raise UntraceableError(cause)
        if has_opaque and opaque_cause([x.node for x in draws.values()]):
            draws = {}

        try:
            checked = [name for name in run.sites if not places or name not in sampled]
            prior = run.log_prior_of_values(checked) if len(sampled) < len(run.sites) else 0.0
            values = needed | self._arrays(
                run.values(sampled) | ({} if is_nothing(prior) else {Output.PRIOR_OF_DRAWS: prior})
            )
        except UntraceableError:  # such as a returned array that was never traced
            return Roots(densities, needed, draws, frames), False
        nodes = [x.node for x in values.values()] + [block.draw.node for block in self.forward_blocks]
        if not is_whole or (self.graph.has_opaque and opaque_cause(nodes)):
            return Roots(densities, needed, draws, frames), False
        return Roots(densities, values, draws, frames), True

    def _arrays(self, values: Mapping[Any, Any]) -> dict[Any, Traced]:
        """Each as a trace of its own, even if it is a constant."""
        arrays = {}
        for key, x in values.items():
            if not isinstance(x, Traced):
                blank = Traced(self.graph, self.graph.zero, np.shape(x) or (PARTICLES,))
                x = blank.like(aligned([blank, x])[1][1]).cast(np.asarray(x).dtype)
            arrays[key] = x.like(x.node, dtype=x.dtype)
        return arrays


def _key(node: Node, fixed: Sequence[Node]) -> Any:
    """What else a node's instruction depends on."""
    if node.op in _WITH_INDICES:
        return node.table.tobytes()
    return node.table if node.op in (INPUT, OPAQUE) else fixed.index(node) if node in fixed else None


def _sampled(run: Run) -> list[str]:
    """The latents on which the likelihood depends, through any others. There is always one."""
    totals = [total for each in run.observations for total in (each.log_likelihood, each.cut_off)]
    reached = set(ancestry([total.node for total in totals if isinstance(total, Traced)]))
    sampled = []
    for name, site in reversed(run.sites.items()):
        if site.must_be_sampled or not reached.isdisjoint(site.sources):
            sampled.append(name)
            own = (site.value, site.log_prior, site.cut_off)
            reached.update(ancestry([x.node for x in own if isinstance(x, Traced)], known=reached))
    return sampled[::-1] or list(run.sites)[:1]


class _Template:
    """A tape, and which of its tables are which of a recording's numbers."""

    def __init__(self, outputs: Sequence[tuple[int, Node]], first_row: int, width: int, numbers: list[Floats]) -> None:
        self.tape, tables = compile_tape(outputs, first_row, width)
        slot_of = {id(table): slot for slot, table in enumerate(numbers)}
        self._slots = [(place, slot_of[id(table)]) for place, table in enumerate(tables) if id(table) in slot_of]

    def filled(self, numbers: list[Floats]) -> Tape:
        return self.tape.with_numbers({place: numbers[slot] for place, slot in self._slots})


class _ArraysTape:
    """A tape that gives some of a trace's arrays."""

    def __init__(self, recording: Recording, arrays: Mapping[Any, Traced], inputs: int, drawn: Sequence[Any]) -> None:
        """The blocks that are `drawn` take their coordinates from their priors."""
        graph, nodes = recording.graph, [array.node for array in arrays.values()]
        if drawn:
            nodes = graph.substituted(nodes, {block.coordinates.node: block.draw.node for block in drawn})
        outputs, self._places, self._rows = [], {}, 0
        for (key, array), node in zip(arrays.items(), nodes, strict=True):
            outputs.append((POSITION + inputs + self._rows, graph.spread(node, array.entries)))
            self._places[key] = slice(self._rows, self._rows + array.entries), array.shape[1:], array.dtype
            self._rows += array.entries
        is_cheap = work([node for _, node in outputs]) < _LITTLE_WORK
        self._chunk = _WIDEST * max(_STREAM // _WIDEST // self._rows if is_cheap else 1, 1)
        width = _WIDEST if is_cheap else _NARROW
        self._template = _Template(outputs, POSITION + inputs + self._rows, width, recording.numbers)

    def rows(self, numbers: list[Floats], inputs: Floats, rng: Generator | None = None, workers: int = 1) -> Floats:
        """Every array's entries, with a column for each particle."""
        tape, key = self._template.filled(numbers), None if rng is None else stream_key(rng)
        out = np.empty((self._rows, inputs.shape[1]))

        def run(part: slice) -> None:
            tape.run(POSITION, inputs[:, part], out[:, part], key, part.start)

        in_chunks(run, inputs.shape[1], self._chunk, workers)
        return out

    def arrays(self, numbers: list[Floats], inputs: Floats, rng: Generator, workers: int) -> Outputs:
        out, found = self.rows(numbers, inputs, rng, workers), {}
        for key, (rows, shape, dtype) in self._places.items():
            values = out[rows].T.reshape(-1, *shape)
            if dtype.kind == "i":  # a particle of no weight may hold anything
                values = np.nan_to_num(values, posinf=0, neginf=0).clip(-(2.0**62), 2.0**62)
            found[key] = values if dtype.kind == "f" else values != 0 if dtype.kind == "b" else values.astype(dtype)
        return found


class Tapes:
    """All that is compiled for one structure. Fits on any number of threads may share it."""

    def __init__(self, recording: Recording) -> None:
        graph, (densities, values, draws, frames) = recording.graph, recording.roots
        graph.forget_numbers()
        dimensions = sum(block.entries for block in recording.blocks)
        forward = recording.forward_blocks if recording.has_all_values else []
        self.values = _ArraysTape(recording, values, dimensions, forward)
        self.draws = _ArraysTape(recording, draws, 0, recording.blocks) if draws else None
        self.frames = _ArraysTape(recording, frames, dimensions, ()) if frames else None
        self.is_checked = False  # against the function, on draws from a posterior
        self.refusal: str | None = None  # if that check has failed
        if not densities:
            return

        totals = [(int(row), total.node) for row, total in densities.items()]
        weights, inputs = (graph.one, graph.input(Row.POWER, 1)), [block.coordinates.node for block in recording.blocks]
        slopes = gradient(graph, list(zip(weights, (node for _, node in totals), strict=True)), inputs)
        rows = [(x.table + dimensions, graph.spread(slope, x.length)) for x, slope in zip(inputs, slopes, strict=True)]
        self.density_cost, self.gradient_cost = (work([node for _, node in each]) for each in (totals, rows))
        width = _WIDE if dimensions <= _FEW_DIMENSIONS and recording.entries <= _FEW_ENTRIES else _NARROW
        self.density = _Template(totals, POSITION + 2 * dimensions, width, recording.numbers)
        self.gradient = _Template(rows, self.density.tape.rows, width, recording.numbers)


class Compiled(Program):
    """Runs tapes."""

    def __init__(self, interpreter: Interpreter, recording: Recording, tapes: Tapes) -> None:
        super().__init__(interpreter, recording.layout, None)
        self.tapes, self._has_all_values, self._numbers = tapes, recording.has_all_values, list(recording.numbers)
        self.may_be_cut_off = Output.CUT_OFF in recording.roots.draws or not recording.roots.draws
        self._rejects_draws = recording.rejects_draws
        for slot, place in recording.pseudo_slots.items():
            self._numbers[slot] = self.pseudo_data[place]

    @property
    def density_cost(self) -> int:
        return self.tapes.density_cost

    @property
    def gradient_cost(self) -> int:
        return self.tapes.gradient_cost

    @property
    def is_self_contained(self) -> bool:
        """Whether it can draw from its prior, and weigh points, without calling the function."""
        return self.tapes.draws is not None

    @cached_property
    def target(self) -> targets.Target:
        density, gradient = (each.filled(self._numbers) for each in (self.tapes.density, self.tapes.gradient))
        return targets.Compiled(self.dimensions, density, gradient)

    def importance(self, size: int, rng: Generator, workers: int) -> Outputs:
        return self.values(np.empty((0, size)), rng, workers)

    def prior_draws(self, size: int, rng: Generator) -> PriorDraws:
        if self.tapes.draws is None:
            return super().prior_draws(size, rng)
        rows = self.tapes.draws.rows(self._numbers, np.empty((0, size)), rng)
        return PriorDraws(rows[: self.dimensions], rows[-1] == 0 if self.may_be_cut_off else np.ones(size, bool))

    def values(self, position: Floats, rng: Generator, workers: int) -> Outputs:
        found = self.tapes.values.arrays(self._numbers, position, rng, workers)
        if self._has_all_values:
            return found
        sampled = {name: found[name] for name in self.layout.rows}
        rest = self.interpreter.outputs(
            lambda run: run.values(sampled), position.shape[1], rng, given=sampled, observes=False
        )
        return rest | {key: values for key, values in found.items() if key is not Output.PRIOR_OF_DRAWS}

    def frames(self, position: Floats) -> Floats:
        assert self.tapes.frames is not None
        return self.tapes.frames.rows(self._numbers, np.ascontiguousarray(position)).reshape(3, -1, position.shape[1])

    def check_draws(self, found: Outputs, rng: Generator) -> str | None:
        """The name of a result that the function does not give, among some particles from `importance`."""
        size, sampled = len(found[Output.LOG_LIKELIHOOD]), self.layout.rows
        given = {
            key: values for key, values in found.items() if isinstance(key, str) and key not in self.layout.derived
        }

        def expected(**options: Any) -> Outputs:
            return self.interpreter.outputs(
                lambda run: results_given_values(run, sampled), size, rng, given=given, **options
            )

        self._check_rest(given, rng)
        if self._rejects_draws:  # a latent's value does not show that it was drawn out of order, and then sorted
            found = {key: values for key, values in found.items() if key is not Output.CUT_OFF}
        return self.interpreter.disagreement(found, expected)

    def check_positions(self, position: Floats, densities: Floats, rng: Generator) -> str | None:
        """The same at some positions, where the target has these log priors and log likelihoods."""
        found = self.values(np.ascontiguousarray(position), rng, 1)
        latents = {
            key: values for key, values in found.items() if isinstance(key, str) and key not in self.layout.derived
        }
        forward = {name: values for name, values in latents.items() if name not in self.layout.rows}

        def read(run: Run) -> dict[Any, Any]:
            checks = {
                Output.PRIOR_OF_DRAWS: run.log_prior_of_values(forward),
                Output.CUT_OFF: run.cut_off(self.layout.rows),
            }
            return self._densities(run) | checks | run.values(self.layout.rows)

        self._check_rest(latents, rng)
        found |= {Output.LOG_PRIOR: densities[0], Output.LOG_LIKELIHOOD: densities[1]}
        return self.interpreter.disagreement(
            found, lambda **options: self.at(position, read, rng, given=forward, **options)
        )

    def _check_rest(self, latents: Outputs, rng: Generator) -> None:
        """What the function computes for us has not been through the tracer, which refuses to mix particles."""
        if not self._has_all_values:
            self.interpreter.check_independence(latents, rng)
