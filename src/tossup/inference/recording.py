"""Read a traced run: which latents are sampled, which nodes the tapes must give, and the structure of their graph.

A tape's instructions depend only on the structure of its graph, and not on the numbers in it. So for new data the
function is traced again, which is quick and follows whatever it does with them. If the structure is one that has been
compiled before, those tapes are given the new numbers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.models.operations import Op
from tossup._core.models.target import Row
from tossup.inference.labels import declared_labels, traced_labels
from tossup.inference.program import POSITION, Layout
from tossup.inference.runs import CoordinateBlock, Output, Results, Run, is_constant_zero
from tossup.inference.tracing import PARTICLES, Graph, Node, Traced, UntraceableError
from tossup.inference.tracing.graph import INPUT, OPAQUE, ancestry, opaque_cause
from tossup.inference.tracing.symbolic import broadcast_like

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable, Sequence

    from tossup._checks import Floats

_READ_NUMBERS = {Op.LOAD, Op.MATVEC, Op.VECMAT}
_READ_INDICES = {Op.GATHER, Op.SCATTER}


class Roots(NamedTuple):
    """The arrays that the tapes must give, in a group for each use. Importance sampling needs only `values`."""

    densities: dict[Any, Traced]  # the log prior and the log likelihood
    values: dict[Any, Traced]
    prior_draws: dict[Any, Traced]  # of the sampled latents' coordinates; empty if those draws cannot be traced
    centring_terms: dict[Any, Traced]

    def nodes(self) -> list[Node]:
        return [array.node for group in self for array in group.values()]


class Recording:
    """All that compiling needs of a traced run. It raises UntraceableError if the likelihood cannot go on a tape.

    If tracing stopped after the last of the data, `numpy_run` is a complete run of the same function.

    Attributes
    ----------
    blocks, forward_blocks : list of CoordinateBlock
        Those of the sampled latents, and of the others. Both are empty for a run with no coordinates.
    has_all_values : bool
        If not, the tapes give only the sampled latents, and the function computes the rest from them.
    rejects_draws : bool
        Whether a draw from the prior can be cut off because an ordered latent is out of order.
    numbers : list of ndarray
        The tables of numbers that the graph reads. A position in this list is called a slot.
    pseudo_data_slots : dict
        For each slot that holds pseudo-data, its index into `Program.pseudo_data`.
    structure : tuple
        It is equal for two recordings only if they can share tapes.
    """

    def __init__(self, run: Run, graph: Graph, *, with_coordinates: bool, numpy_run: Run | None) -> None:
        self.graph = graph
        self.with_coordinates = with_coordinates
        self.entries = run.entries()
        self.rejects_draws = any(not is_constant_zero(site.cut_off_of_draw) for site in run.sites.values())
        sampled = _sampled_latents(run)
        self.layout = Layout.of(run, sampled, traced_labels(run, graph))
        if numpy_run is not None:
            labels = declared_labels(numpy_run) | dict(self.layout.labels)
            self.layout = self.layout._replace(derived=frozenset(numpy_run.derived), labels=labels)

        self.blocks: list[CoordinateBlock] = []
        self.forward_blocks: list[CoordinateBlock] = []
        if with_coordinates:
            for name, site in run.sites.items():
                blocks = self.blocks if name in self.layout.rows else self.forward_blocks
                blocks += site.blocks

        self.roots = self._roots_for_chains(run) if with_coordinates else self._roots_for_importance(run)
        all_values = self._all_values(run) if numpy_run is None else None
        self.has_all_values = all_values is not None
        if all_values is not None:
            self.roots = self.roots._replace(values=all_values)

        pseudo_data_index = self._assign_rows()
        forward_draws = [block.prior_draw.node for block in self.forward_blocks] if self.has_all_values else []
        nodes = ancestry([*self.roots.nodes(), *forward_draws])
        fixed = (graph.zero, graph.one, graph.minus_one)  # Rewrites rely on these, so they are part of the structure.
        with_numbers = [node for node in nodes if node.op in _READ_NUMBERS and node not in fixed]
        self.numbers: list[Floats] = [node.table for node in with_numbers]
        self.pseudo_data_slots = {
            slot: pseudo_data_index[node] for slot, node in enumerate(with_numbers) if node in pseudo_data_index
        }

        index = {node: position for position, node in enumerate(nodes)}
        operations = [
            (node.op, node.length, _detail(node, fixed), *[index[arg] for arg in node.args]) for node in nodes
        ]
        outputs = [(key, index[x.node], x.shape, x.dtype) for group in self.roots for key, x in group.items()]
        self.structure: Hashable = (
            *operations,
            *outputs,
            *(index[node] for node in forward_draws),
            *map(len, self.roots),
        )

    def _roots_for_chains(self, run: Run) -> Roots:
        sampled = self.layout.rows
        log_likelihood = run.log_likelihood()
        cut_off = run.cut_off(sampled)
        densities = self._as_traced({Row.LOG_PRIOR: run.log_prior(sampled), Row.LOG_LIKELIHOOD: log_likelihood})
        values = self._as_traced(run.sampled_values(sampled))

        prior_draws = self._as_traced({i: block.prior_draw for i, block in enumerate(self.blocks)})
        cut_off = sum((run.sites[name].cut_off_of_draw for name in sampled), cut_off)
        if not is_constant_zero(cut_off):
            prior_draws |= self._as_traced({Output.CUT_OFF: cut_off})

        centring_terms = {}
        for term in range(3):  # All of the deviations come first, and then the centres and the precisions.
            for i, block in enumerate(self.blocks):
                if block.centring_terms:
                    deviation = block.centring_terms[0]
                    centring_terms[term, i] = broadcast_like(deviation, block.centring_terms[term])

        self._require_traceable([*densities.values(), *values.values()])
        if self._opaque_cause(prior_draws.values()):
            prior_draws = {}
        return Roots(densities=densities, values=values, prior_draws=prior_draws, centring_terms=centring_terms)

    def _roots_for_importance(self, run: Run) -> Roots:
        sampled = self.layout.rows
        totals: Results = {Output.LOG_LIKELIHOOD: run.log_likelihood()}
        optional = {Output.CUT_OFF: run.cut_off(sampled), Output.LOG_PRIOR_OF_VALUES: run.log_prior_of_values(sampled)}
        totals |= {key: total for key, total in optional.items() if not is_constant_zero(total)}
        values = self._as_traced(totals | run.sampled_values(sampled))
        self._require_traceable(values.values())
        return Roots(densities={}, values=values, prior_draws={}, centring_terms={})

    def _all_values(self, run: Run) -> dict[Any, Traced] | None:
        """The roots' values, with the forward latents and derived quantities too; or None if those cannot be traced."""
        sampled = self.layout.rows
        try:
            log_prior = 0.0
            if len(sampled) < len(run.sites):
                drawn = [name for name in run.sites if not (self.with_coordinates and name in sampled)]
                log_prior = run.log_prior_of_values(drawn)
            results = run.values(sampled)
            if not is_constant_zero(log_prior):
                results[Output.LOG_PRIOR_OF_VALUES] = log_prior
            values = self.roots.values | self._as_traced(results)
        except UntraceableError:  # The function may return an array that was never traced.
            return None
        if self._opaque_cause([*values.values(), *(block.prior_draw for block in self.forward_blocks)]):
            return None
        return values

    def _assign_rows(self) -> dict[Node, tuple[int, slice]]:
        """Give each block of coordinates its rows in the workspace. Return where each node of pseudo-data belongs."""
        pseudo_data_index = {}
        start = 0
        for block in self.blocks:
            block.coordinates.node.table = POSITION + start
            for row, array in enumerate(block.pseudo_data or ()):
                pseudo_data_index[array.node] = row, slice(start, start + block.entries)
            start += block.entries
        return pseudo_data_index

    def _opaque_cause(self, arrays: Iterable[Traced]) -> str | None:
        return opaque_cause([array.node for array in arrays]) if self.graph.has_opaque else None

    def _require_traceable(self, arrays: Iterable[Traced]) -> None:
        if cause := self._opaque_cause(arrays):
            raise UntraceableError(cause)

    def _as_traced(self, results: Results) -> dict[Any, Traced]:
        """Each as a new traced array, even if it is a constant."""
        arrays = {}
        for key, x in results.items():
            if not isinstance(x, Traced):
                template = Traced(self.graph, self.graph.zero, np.shape(x) or (PARTICLES,))
                x = broadcast_like(template, x).cast(np.asarray(x).dtype)
            arrays[key] = x.like(x.node, dtype=x.dtype)
        return arrays


def _detail(node: Node, fixed: Sequence[Node]) -> Any:
    """What a node's instruction depends on, beside its operation, its length and its arguments."""
    if node.op in _READ_INDICES:
        return node.table.tobytes()
    if node.op in (INPUT, OPAQUE):
        return node.table
    return fixed.index(node) if node in fixed else None


def _sampled_latents(run: Run) -> list[str]:
    """The latents on which the likelihood depends, directly or through others. If there are none, the first latent."""
    totals = [total for each in run.observations for total in (each.log_likelihood, each.cut_off)]
    reached = set(ancestry([total.node for total in totals if isinstance(total, Traced)]))
    sampled = []
    for name, site in reversed(run.sites.items()):
        if site.must_be_sampled or not reached.isdisjoint(site.sources):
            sampled.append(name)
            own = (site.value, site.log_prior, site.cut_off)
            reached.update(ancestry([x.node for x in own if isinstance(x, Traced)], known=reached))
    return sampled[::-1] or list(run.sites)[:1]
