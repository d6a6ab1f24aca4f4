"""Reverse-mode differentiation of a graph, into more nodes of the same graph.

A node's *adjoint* is the derivative of the final result with respect to it. The sweep visits the nodes from last to
first. It sums what a node's consumers have passed back, and passes that on to each of the node's arguments, times the
partial derivative with respect to that argument.

An adjoint is kept as a scale of length 1 times a vector, and the two are multiplied as late as possible. So a weight
that all rows share, such as a precision, costs nothing for each row.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.tracing.graph import CONCATENATE, LONG, Graph, Node, ancestry

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

# A central difference steps by this share of its argument, which is about the cube root of a float's precision.
_RELATIVE_STEP = 1e-5
# A gather counts as sparse if its argument is more than this many times as long.
_SPARSE_RATIO = 4
_PIECEWISE_CONSTANT = {Op.FLOOR_DIVIDE, Op.FLOOR, Op.RINT, Op.LESS, Op.LESS_EQUAL, Op.EQUAL}


class Adjoint(NamedTuple):
    scale: Node
    vector: Node


def _partial(graph: Graph, node: Node, position: int) -> list[Node]:
    """An elementwise node's derivative with respect to one argument, as a list of factors. No factors means 1."""
    f, one, number = graph.apply, graph.one, graph.number
    x = node.args[position]
    other = node.args[1] if position == 0 and len(node.args) > 1 else node.args[0]
    match node.op:
        case Op.ADD:
            return []
        case Op.SUBTRACT:
            return [graph.minus_one] if position == 1 else []
        case Op.MULTIPLY | Op.CHAIN:
            return [other]
        case Op.MULTIPLY_ADD:
            return [other] if position < 2 else []
        case Op.CLIP:  # It only keeps a latent off its bounds, so it counts as the identity.
            return [] if position == 0 else [graph.zero]
        case Op.DIVIDE:
            reciprocal = f(Op.DIVIDE, one, node.args[1])
            return [graph.minus_one, node, reciprocal] if position else [reciprocal]
        case Op.ABSOLUTE:
            return [f(Op.SUBTRACT, f(Op.LESS, graph.zero, x), f(Op.LESS, x, graph.zero))]
        case Op.SQRT:
            return [number(0.5), f(Op.DIVIDE, one, node)]
        case Op.EXP:
            return [node]
        case Op.EXPM1:
            return [f(Op.ADD, node, one)]
        case Op.LOG:
            return [f(Op.DIVIDE, one, x)]
        case Op.LOG1P:
            return [f(Op.DIVIDE, one, f(Op.ADD, x, one))]
        case Op.EXPIT:
            return [node, f(Op.SUBTRACT, one, node)]
        case Op.SOFTPLUS:
            return [f(Op.EXPIT, x)]
        case Op.SIN:
            return [f(Op.COS, x)]
        case Op.COS:
            return [graph.minus_one, f(Op.SIN, x)]
        case Op.ARCTAN:
            return [f(Op.DIVIDE, one, f(Op.ADD, f(Op.MULTIPLY, x, x), one))]
        case Op.ERFC:
            return [number(-2 / math.sqrt(math.pi)), f(Op.EXP, graph.negative(f(Op.MULTIPLY, x, x)))]
        case Op.LOG_NDTR:
            exponent = f(Op.SUBTRACT, f(Op.MULTIPLY, number(-0.5), f(Op.MULTIPLY, x, x)), node)
            return [number(1 / math.sqrt(2 * math.pi)), f(Op.EXP, exponent)]
        case Op.GAMMALN:
            return [f(Op.DIGAMMA, x)]
        case Op.DIGAMMA:
            return [f(Op.TRIGAMMA, x)]
        case Op.POWER if position == 0:
            return [other, f(Op.CHAIN, node, f(Op.DIVIDE, one, x))]
        case Op.POWER:  # Its last argument is only log |first|, whose derivative is counted above.
            return [f(Op.CHAIN, node, node.args[2])] if position == 1 else [graph.zero]
        case Op.REMAINDER:
            return [graph.minus_one, f(Op.FLOOR_DIVIDE, *node.args)] if position else []
        case Op.BETA_CDF | Op.GAMMA_TAIL:
            return _tail_partial(graph, node, position)
        case Op.MAXIMUM:
            return [f(Op.LESS if position else Op.LESS_EQUAL, other, x)]
        case Op.LOGADDEXP:
            return [f(Op.EXP, f(Op.SUBTRACT, x, node))]
        case Op.LOG_RISING:
            top = f(Op.DIGAMMA, f(Op.ADD, *node.args))
            return [top if position else f(Op.SUBTRACT, top, f(Op.DIGAMMA, x))]
    raise NotImplementedError(f"the derivative of {Op(node.op).name}")


def _tail_partial(graph: Graph, node: Node, position: int) -> list[Node]:
    """The derivative of a Beta's or Gamma's tail. With respect to the point, it is the density.

    With respect to a shape it has no closed form, and takes a central difference. That changes no posterior, because
    Metropolis' rule needs only the log density to be exact.
    """
    f, op = graph.apply, Op(node.op)
    a, b, c = node.args

    def log_power(shape: Node, log: Node) -> Node:
        return f(Op.CHAIN, f(Op.SUBTRACT, shape, graph.one), log)

    if op == Op.GAMMA_TAIL and position == 1:
        sign = f(Op.WHERE, c, graph.minus_one, graph.one)
        return [sign, f(Op.EXP, f(Op.SUBTRACT, log_power(a, f(Op.LOG, b)), f(Op.ADD, b, f(Op.GAMMALN, a))))]
    if position == 2:
        kernel = f(Op.ADD, log_power(a, f(Op.LOG, c)), log_power(b, f(Op.LOG1P, graph.negative(c))))
        return [f(Op.EXP, f(Op.ADD, kernel, f(Op.SUBTRACT, f(Op.LOG_RISING, a, b), f(Op.GAMMALN, b))))]
    shape = node.args[position]
    step = f(Op.MULTIPLY, graph.number(_RELATIVE_STEP), shape)
    before, after = node.args[:position], node.args[position + 1 :]
    above = f(op, *before, f(Op.ADD, shape, step), *after)
    below = f(op, *before, f(Op.SUBTRACT, shape, step), *after)
    return [graph.number(0.5), f(Op.DIVIDE, f(Op.SUBTRACT, above, below), step)]


class _ReverseSweep:
    """Holds the parts of each node's adjoint, until all of its consumers have been visited."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.parts: defaultdict[Node, list[Adjoint]] = defaultdict(list)
        # Adjoints of a few entries each. Scattering them one by one would be quadratic in a loop over entries.
        self.sparse_parts: defaultdict[Node, list[tuple[NDArray[np.intp], Node]]] = defaultdict(list)

    def times(self, adjoint: Adjoint, factor: Node) -> Adjoint:
        if factor.length == 1:
            return Adjoint(self.graph.apply(Op.CHAIN, adjoint.scale, factor), adjoint.vector)
        return Adjoint(adjoint.scale, self.graph.apply(Op.CHAIN, adjoint.vector, factor))

    def product(self, adjoint: Adjoint) -> Node:
        return self.graph.apply(Op.MULTIPLY, *adjoint)

    def add(self, node: Node, scale: Node, vector: Node) -> None:
        self.parts[node].append(self.times(Adjoint(scale, self.graph.one), vector))

    def collect(self, node: Node) -> Adjoint:
        """The sum of all that the node's consumers have passed back."""
        graph = self.graph
        if sparse_parts := self.sparse_parts.pop(node, None):
            indices, values = zip(*sparse_parts, strict=True)
            self.add(node, graph.one, graph.scatter(graph.concatenate(values), np.concatenate(indices), node.length))
        # Parts with the same vector add their scales, and then those with the same scale add their vectors.
        by_vector: dict[Node, Node] = {}
        for scale, vector in self.parts.pop(node, ()):
            by_vector[vector] = graph.apply(Op.ADD, by_vector.get(vector, graph.zero), scale)
        by_scale: dict[Node, Node] = {}
        for vector, scale in by_vector.items():
            by_scale[scale] = graph.apply(Op.ADD, by_scale.get(scale, graph.zero), vector)
        if len(by_scale) == 1:
            return Adjoint(*by_scale.popitem())
        total = graph.zero
        for part in by_scale.items():
            total = graph.apply(Op.ADD, self.product(Adjoint(*part)), total)
        return self.times(Adjoint(graph.one, graph.one), total)

    def pass_back(self, node: Node, position: int, adjoint: Adjoint) -> None:
        """Give one of the node's arguments its part of the node's adjoint."""
        graph, arg = self.graph, node.args[position]
        scale, vector = adjoint
        if node.op == Op.GATHER and node.length * _SPARSE_RATIO < min(arg.length, LONG):
            self.sparse_parts[arg].append((node.table, graph.spread(self.product(adjoint), node.length)))
        elif node.op == Op.GATHER:
            self.add(arg, scale, graph.scatter(vector, node.table, arg.length))
        elif node.op == Op.SCATTER:
            self.add(arg, scale, graph.gather(vector, node.table))
        elif node.op in (Op.MATVEC, Op.VECMAT):
            self.add(arg, scale, graph.transposed_product(node, vector))
        elif node.op == Op.CUMSUM:
            backwards = np.arange(node.length)[::-1]
            self.add(arg, scale, graph.gather(graph.cumsum(graph.gather(vector, backwards), node.length), backwards))
        elif node.op == Op.SUM_SOFTPLUS:
            self.add(arg, scale, graph.apply(Op.EXPIT, arg))
        elif node.op == Op.DOT:
            self.add(arg, scale, node.args[1 - position])
        else:
            self.pass_elementwise(node, position, adjoint)

    def pass_elementwise(self, node: Node, position: int, adjoint: Adjoint) -> None:
        graph, arg = self.graph, node.args[position]
        last = graph.one  # The last factor is held back, so that it can be fused with a sum.
        if node.op == Op.WHERE:
            passed = self.product(adjoint)
            if_true, if_false = (passed, graph.zero) if position == 1 else (graph.zero, passed)
            adjoint = self.times(Adjoint(graph.one, graph.one), graph.apply(Op.WHERE, node.args[0], if_true, if_false))
        else:
            factors = _partial(graph, node, position)
            if graph.zero in factors:
                return
            for factor in factors:
                adjoint, last = self.times(adjoint, last), factor
        if arg.length < node.length:  # The argument was broadcast, so its adjoint is a sum over the entries.
            self.add(arg, adjoint.scale, graph.dot(adjoint.vector, last, node.length))
        else:
            self.parts[arg].append(self.times(adjoint, last))

    def split(self, node: Node, adjoint: Adjoint) -> None:
        """Give each part of a concatenation its own entries of the adjoint."""
        start = 0
        for part in node.args:
            self.add(part, adjoint.scale, self.graph.gather(adjoint.vector, np.arange(start, start + part.length)))
            start += part.length


def _first_differentiable(node: Node) -> int:
    """The position of the first argument that has a derivative. A condition has none."""
    return 1 if node.op == Op.WHERE else 0


def gradient(graph: Graph, terms: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node]:
    """The derivatives, with respect to each of the inputs, of the sum of weight * term. Weights are held constant."""
    nodes, varying = ancestry([term for _, term in terms]), set(inputs)
    for node in nodes:
        if node.op not in _PIECEWISE_CONSTANT and not varying.isdisjoint(node.args[_first_differentiable(node) :]):
            varying.add(node)
    sweep = _ReverseSweep(graph)
    for weight, term in terms:
        sweep.add(term, weight, graph.one)
    for node in reversed(nodes):
        if node not in varying or not node.args:
            continue
        adjoint = sweep.collect(node)
        if adjoint.scale is graph.zero:
            continue
        if node.op == CONCATENATE:
            sweep.split(node, adjoint)
            continue
        for position in range(_first_differentiable(node), len(node.args)):
            if node.args[position] in varying:
                sweep.pass_back(node, position, adjoint)
    return [sweep.product(sweep.collect(node)) for node in inputs]
