"""Shortcuts for long values that are linear in a few short ones, as A v is.

- Their sum under known weights w is (w A) v.
- If A = Q R, their squares add up to those of R v. So a linear model costs the same however many rows it has. Unlike
  the normal equations, this loses no digits.
- A sum of many terms, such as a series' lags, is quicker as one product with A.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.tracing.graph import DENSE_ADVANTAGE

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.tracing.graph import Graph, Node

_MOST_COLUMNS = 256
_BLOCK = 4096  # rows of A that are held at once
_SHORTEST = 32  # entries, under which a shortcut saves less than finding it costs
_FEWEST_TERMS, _LARGEST_MATRIX = 4, 1 << 22  # that are worth collapsing, and that may be


class _Term(NamedTuple):
    """known * scale * node, where `scale` has one entry."""

    known: Floats
    scale: Node
    node: Node

    @property
    def values(self) -> Node:
        return self.node.args[0] if self.node.length > 1 else self.node

    def columns(self, rows: slice) -> Floats:
        known, node = self.known[rows, np.newaxis], self.node
        if node.length == 1:
            return known
        table: Floats = node.table[rows]
        return known * (table if node.op == Op.MATVEC else table[:, np.newaxis] == np.arange(self.values.length))


def _expand(graph: Graph, whole: _Term) -> list[_Term]:
    """Terms whose nodes are single values, or a matrix or a choice of a few. There are none if it is not so simple."""
    pending = [whole]
    done: list[_Term] = []
    for _ in range(4 * _MOST_COLUMNS):
        if not pending:
            return done
        known, scale, node = term = pending.pop()
        if node.is_known:
            done.append(_Term(known * node.table, scale, graph.one))
        elif node.length == 1 or node.op in (Op.MATVEC, Op.GATHER):
            done.append(term)
        elif node.op in (Op.ADD, Op.SUBTRACT):
            sign = 1 if node.op == Op.ADD else -1
            pending += [_Term(known, scale, node.args[0]), _Term(sign * known, scale, node.args[1])]
        elif node.op == Op.DIVIDE and node.args[1].is_known:
            pending.append(_Term(known / node.args[1].table, scale, node.args[0]))
        elif node.op in (Op.MULTIPLY, Op.MULTIPLY_ADD):
            factor, other = sorted(node.args[:2], key=lambda arg: (not arg.is_known, arg.length))
            if factor.is_known:
                pending.append(_Term(known * factor.table, scale, other))
            elif factor.length == 1:
                pending.append(_Term(known, graph.apply(Op.MULTIPLY, scale, factor), other))
            else:
                return []
            pending += [_Term(known, scale, addend) for addend in node.args[2:]]
        else:
            return []
    return []


def _values(graph: Graph, terms: list[_Term]) -> Node:
    return graph.concatenate([graph.apply(Op.MULTIPLY, term.scale, term.values) for term in terms])


def collapse(graph: Graph, x: Node) -> Node:
    """`x` as one product with a matrix, if that is quicker."""
    if x.length < _SHORTEST or x.op not in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY_ADD):
        return x
    if x not in graph.collapsed:
        terms = _expand(graph, _Term(np.ones(x.length), graph.one, x))
        count, graph.collapsed[x] = sum(term.values.length for term in terms), x
        if len(terms) >= _FEWEST_TERMS and count <= min(DENSE_ADVANTAGE * len(terms), _LARGEST_MATRIX / x.length):
            matrix = np.hstack([term.columns(slice(None)) for term in terms])
            if np.isfinite(matrix).all():
                graph.collapsed[x] = graph.matvec(matrix, _values(graph, terms))
    return graph.collapsed[x]


def weighted_total(graph: Graph, weights: Node, x: Node, length: int) -> Node:
    """As `Graph.dot`, but by a shortcut if there is one."""
    if x.length < _SHORTEST:
        return graph.dot(weights, x, length)
    if x.op == Op.MULTIPLY and x.args[0] is x.args[1]:
        return _total_of_squares(graph, weights, x, length)
    if weights.is_known and weights.length > 1 and x.op in (Op.MATVEC, Op.ADD, Op.SUBTRACT, Op.MULTIPLY_ADD):
        terms = _expand(graph, _Term(weights.table, graph.one, x))
        if 0 < sum(term.values.length for term in terms) <= _MOST_COLUMNS:
            blocks = [slice(start, start + _BLOCK) for start in range(0, length, _BLOCK)]
            sums = np.concatenate(
                [np.sum([term.columns(rows).sum(axis=0) for rows in blocks], axis=0) for term in terms]
            )
            if np.isfinite(sums).all():
                return graph.dot(graph.constant(sums), _values(graph, terms), len(sums))
    return graph.dot(weights, x, length)


def _total_of_squares(graph: Graph, weights: Node, x: Node, length: int) -> Node:
    roots, scale = np.ones(length), weights
    if weights.length > 1 and weights.is_known:  # those of a normal density are negative
        roots, scale = np.sqrt(-weights.table), graph.minus_one
    terms = _expand(graph, _Term(roots, graph.one, x.args[0])) if scale.length == 1 else []
    count = sum(term.values.length for term in terms)
    work = length * sum(term.values.length if term.node.op == Op.MATVEC else 1 for term in terms)
    if not 0 < count <= _MOST_COLUMNS or 2 * count**2 > work:
        return graph.dot(weights, x, length)

    triangle: Any = np.empty((0, count))
    for start in range(0, length, _BLOCK):
        block = np.hstack([term.columns(slice(start, start + _BLOCK)) for term in terms])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    if not np.isfinite(triangle).all():
        return graph.dot(weights, x, length)
    short = graph.matvec(triangle, _values(graph, terms))
    return graph.dot(scale, graph.apply(Op.MULTIPLY, short, short), short.length)
