"""Shortcuts for long values that are linear in a few short ones, as A v is.

- Their sum under known weights w is (w A) v.
- If A = Q R, their squares add up to those of R v. So a linear model costs the same however many rows it has. Unlike
  the normal equations, this loses no digits.
- A sum of many terms, such as a series' lags, is quicker as one product with A.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.tracing.graph import DENSE_ADVANTAGE

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.tracing.graph import Graph, Node

# A has at most this many columns, since its QR factorisation costs their square for each row.
_MAX_COLUMNS = 256
# Expanding an expression into terms gives up after visiting this many nodes.
_MAX_VISITS = 4 * _MAX_COLUMNS
# Only this many rows of A are held at once, which bounds the memory.
_BLOCK_ROWS = 4096
# With fewer entries than this, a shortcut saves less than finding it costs.
_MIN_LENGTH = 32
# A sum is collapsed only if it has at least this many terms, and its matrix at most this many numbers, or 32 MB.
_MIN_TERMS, _MAX_MATRIX_SIZE = 4, 1 << 22


class _Term(NamedTuple):
    """known * scale * node, where `scale` has one entry."""

    known: Floats
    scale: Node
    node: Node

    @property
    def values(self) -> Node:
        """The short vector in which the term is linear, which is its part of v."""
        return self.node.args[0] if self.node.length > 1 else self.node

    def columns(self, rows: slice) -> Floats:
        """These rows of the term's columns of A. A gather's are indicators of its indices."""
        known, node = self.known[rows, np.newaxis], self.node
        if node.length == 1:
            return known
        table: Floats = node.table[rows]
        return known * (table if node.op == Op.MATVEC else table[:, np.newaxis] == np.arange(self.values.length))


def _expand(graph: Graph, whole: _Term) -> list[_Term]:
    """Write a term as a sum of single values, matrix products and gathers. The list is empty if it is not linear."""
    pending = [whole]
    done: list[_Term] = []
    for _ in range(_MAX_VISITS):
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
    """The vector v."""
    return graph.concatenate([graph.apply(Op.MULTIPLY, term.scale, term.values) for term in terms])


def collapse(graph: Graph, x: Node) -> Node:
    """`x` as one product with a matrix, if that is quicker."""
    if x.length < _MIN_LENGTH or x.op not in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY_ADD):
        return x
    if x not in graph.collapsed:
        terms = _expand(graph, _Term(np.ones(x.length), graph.one, x))
        count = sum(term.values.length for term in terms)
        graph.collapsed[x] = x
        if len(terms) >= _MIN_TERMS and count <= min(DENSE_ADVANTAGE * len(terms), _MAX_MATRIX_SIZE / x.length):
            matrix = np.hstack([term.columns(slice(None)) for term in terms])
            if np.isfinite(matrix).all():
                graph.collapsed[x] = graph.matvec(matrix, _values(graph, terms))
    return graph.collapsed[x]


def weighted_total(graph: Graph, weights: Node, x: Node, length: int) -> Node:
    """As `Graph.dot`, but by a shortcut if there is one."""
    if x.length < _MIN_LENGTH:
        return graph.dot(weights, x, length)
    if x.op == Op.MULTIPLY and x.args[0] is x.args[1]:
        return _total_of_squares(graph, weights, x, length)
    if weights.is_known and weights.length > 1 and x.op in (Op.MATVEC, Op.ADD, Op.SUBTRACT, Op.MULTIPLY_ADD):
        terms = _expand(graph, _Term(weights.table, graph.one, x))
        if 0 < sum(term.values.length for term in terms) <= _MAX_COLUMNS:
            blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, length, _BLOCK_ROWS)]
            sums = np.concatenate(
                [np.sum([term.columns(rows).sum(axis=0) for rows in blocks], axis=0) for term in terms]
            )
            if np.isfinite(sums).all():
                return graph.dot(graph.constant(sums), _values(graph, terms), len(sums))
    return graph.dot(weights, x, length)


def _total_of_squares(graph: Graph, weights: Node, x: Node, length: int) -> Node:
    """The weighted sum of x, which is a square, from the R of a QR factorisation if that is less work."""
    roots, scale = np.ones(length), weights
    if weights.length > 1 and weights.is_known:  # A normal density's weights are negative.
        roots, scale = np.sqrt(-weights.table), graph.minus_one
    terms = _expand(graph, _Term(roots, graph.one, x.args[0])) if scale.length == 1 else []
    count = sum(term.values.length for term in terms)
    work = length * sum(term.values.length if term.node.op == Op.MATVEC else 1 for term in terms)
    if not 0 < count <= _MAX_COLUMNS or 2 * count**2 > work:
        return graph.dot(weights, x, length)

    triangle: Floats = np.empty((0, count))
    for start in range(0, length, _BLOCK_ROWS):
        block = np.hstack([term.columns(slice(start, start + _BLOCK_ROWS)) for term in terms])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")  # type: ignore[assignment]
    if not np.isfinite(triangle).all():
        return graph.dot(weights, x, length)
    short = graph.matvec(triangle, _values(graph, terms))
    return graph.dot(scale, graph.apply(Op.MULTIPLY, short, short), short.length)
