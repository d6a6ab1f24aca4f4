"""A computation on one particle, as operations on flat vectors. One of length 1 broadcasts against any other.

`Graph` simplifies as it goes: it shares repeated operations, folds constants, fuses products with sums, and rewrites a
few expressions, such as log(exp(x)), to forms that are quicker or keep more digits. A method that tries a rewrite
returns None if it does not apply.

A *gather* picks entries by a table of indices, as x[indices] does. A *scatter* is its transpose, and adds each entry
into the place that its index names. A gather that is longer than its argument *repeats* values, as when each row of
data takes its group's effect, and work is moved to before it where that is possible.
"""

from __future__ import annotations

import itertools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models.operations import Op

if TYPE_CHECKING:
    from collections.abc import Container, Mapping, Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats

# Nodes that are not instructions: rows that the caller fills; several vectors end to end; and the result of something
# that cannot be traced, which matters only if the tape needs it.
INPUT, CONCATENATE, OPAQUE = -1, -2, -3

# A value of more entries than this would crowd the cache. It is computed again wherever it is needed, and is stored
# only if it must be.
LONG = 4096
# A matrix's multiply-add is about this many times as quick as an entry of any other instruction.
DENSE_ADVANTAGE = 8

# A sum of softpluses is fused into one instruction only if it has more entries than this. With fewer it saves nothing.
_FEW = 32
_FOLDS = {Op.ADD: operator.add, Op.SUBTRACT: operator.sub, Op.MULTIPLY: operator.mul}
_NEGATIONS = {Op.LESS: operator.ge, Op.LESS_EQUAL: operator.gt}


class Node:
    """One value, of `length` entries. `order` rises as nodes are made, so each comes after its arguments.

    `table` is the numbers or indices that its instruction reads; or an input's row; or an opaque node's cause.
    """

    __slots__ = ("args", "is_known", "length", "op", "order", "table")

    def __init__(self, order: int, op: int, args: tuple[Node, ...], length: int, table: Any) -> None:
        self.order, self.op, self.args, self.length, self.table = order, op, args, length, table
        self.is_known = False  # whether it is a table of numbers that will never change

    def equals(self, number: float) -> bool:
        return self.is_known and self.length == 1 and self.table[0] == number


def _bounds(node: Node) -> tuple[float, float]:
    """The least and the most that the node's entries can be, as far as is plain from its operation."""
    if node.is_known and node.length == 1:
        return node.table[0], node.table[0]
    if node.op == Op.CLIP:
        _, low, high = node.args
        return _bounds(low)[0], _bounds(high)[1]
    if node.op == Op.GATHER:
        return _bounds(node.args[0])
    if node.op in (Op.UNIFORM, Op.EXPIT):
        return 0, 1
    if node.op == Op.EXP:
        return 0, np.inf
    return -np.inf, np.inf


def opaque_cause(roots: Sequence[Node]) -> str | None:
    """Why these cannot be computed on a tape, if they cannot."""
    return next((node.table for node in ancestry(roots) if node.op == OPAQUE), None)


def is_elementwise(op: int) -> bool:
    return 0 <= op < Op.UNIFORM


def ancestry(roots: Sequence[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, each after its arguments. The search stops at those that are `known`."""
    found, pending = set(roots), list(roots)
    while pending:
        for arg in pending.pop().args:
            if arg not in found and arg not in known:
                found.add(arg)
                pending.append(arg)
    return sorted(found, key=operator.attrgetter("order"))


class Graph:
    """Makes nodes. The same operation on the same arguments is always the same node."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}
        self._numbers: dict[float, Node] = {}
        self._order = itertools.count()
        self.has_opaque = False
        self.sources: list[Node] = []  # the inputs and the random draws, in order
        self.labelled: list[tuple[Node, Any]] = []  # values that have met labelled data, and those labels
        self.collapsed: dict[Node, Node] = {}  # what `linear.collapse` has found
        self.zero, self.one, self.minus_one = map(self.number, (0.0, 1.0, -1.0))

    def node(self, op: int, args: tuple[Node, ...], length: int, table: Any = None, key: Any = None) -> Node:
        """The node as given. `key` stands for its table, or is unique if the node must not be shared."""
        found = self._nodes.get((op, args, length, key))
        if found is None:
            found = self._nodes[op, args, length, key] = Node(next(self._order), op, args, length, table)
        return found

    def input(self, row: int | None, length: int) -> Node:
        """Its row may be set later."""
        self.sources.append(self.node(INPUT, (), length, row, object()))
        return self.sources[-1]

    def opaque(self, cause: str, args: tuple[Node, ...], length: int) -> Node:
        self.has_opaque = True
        return self.node(OPAQUE, args, length, cause, object())

    def number(self, value: float) -> Node:
        node = self._numbers.get(value)
        if node is None:
            node = self._numbers[value] = Node(next(self._order), Op.LOAD, (), 1, np.array([value], dtype=float))
            node.is_known = True
        return node

    def constant(self, values: ArrayLike) -> Node:
        table = np.array(values, dtype=float, order="C").reshape(-1)
        if len(table) == 1 or (table[0] == table[-1] and (table == table[0]).all()):
            return self.number(table.item(0))
        node = self.node(Op.LOAD, (), len(table), table, table.tobytes() if len(table) <= LONG else object())
        node.is_known = True
        return node

    def forget_numbers(self) -> None:
        """Stop folding the constants that there are so far, but for 0, 1 and -1, so that they may later be replaced."""
        for node in [*self._numbers.values(), *self._nodes.values()]:
            node.is_known = node in (self.zero, self.one, self.minus_one)
        self._numbers = {value: node for value, node in self._numbers.items() if node.is_known}
        self._nodes = {key: node for key, node in self._nodes.items() if node.op != Op.LOAD}

    def substituted(self, roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
        """The roots, with some inputs replaced. A replacement may depend on those that were made before its input."""
        found: dict[Node, Node] = {}
        for node in ancestry([*roots, *replacements.values()]):
            args = tuple(found[replacements.get(arg, arg)] for arg in node.args)
            found[node] = node if args == node.args else self.node(node.op, args, node.length, node.table, node)
        return [found[replacements.get(root, root)] for root in roots]

    def variable(self, values: Floats) -> Node:
        """Numbers that may be changed in place between runs of the tape."""
        return self.node(Op.LOAD, (), len(values), values, object())

    def random(self, op: Op, length: int, *args: Node) -> Node:
        self.sources.append(self.node(op, args, length, key=object()))
        return self.sources[-1]

    def apply(self, op: Op, *args: Node) -> Node:
        """An elementwise operation."""
        rewritten = None
        if len(args) == 2:
            rewritten = self._binary(op, *args)
        elif len(args) == 1:
            rewritten = self._unary(op, *args)
        return rewritten or self.node(op, args, max([arg.length for arg in args]))

    def power(self, x: Node, y: Node) -> Node:
        """The instruction also takes log |x|, so that the gradient can share it."""
        return self.apply(Op.POWER, x, y, self.apply(Op.LOG, self.apply(Op.ABSOLUTE, x)))

    def negative(self, x: Node) -> Node:
        return self.apply(Op.MULTIPLY, self.minus_one, x)

    def _binary(self, op: Op, a: Node, b: Node) -> Node | None:
        if op in _NEGATIONS and _NEGATIONS[op](_bounds(a)[0], _bounds(b)[1]):
            return self.zero  # The comparison can never hold. That removes most checks on a parameter's range.
        if op == Op.CHAIN and (a.equals(0) or b.equals(0)):
            return self.zero
        if op == Op.CHAIN and ((a.is_known and a.table.all()) or (b.is_known and np.isfinite(b.table).all())):
            op = Op.MULTIPLY  # It cannot be 0 times infinity, so the two are the same.
        if a.is_known and b.is_known and op in _FOLDS:
            return self.constant(_FOLDS[op](a.table, b.table))
        if op == Op.MULTIPLY:
            return self._product(a, b) if a.is_known or not b.is_known else self._product(b, a)
        if op in (Op.ADD, Op.SUBTRACT) and b.equals(0):
            return a
        if op == Op.ADD:
            return b if a.equals(0) else self._fused(a, b) or self._fused(b, a)
        if op == Op.DIVIDE:
            return self._quotient(a, b)
        if op == Op.LOGADDEXP and (a.equals(0) or b.equals(0)):
            return self.apply(Op.SOFTPLUS, b if a.equals(0) else a)
        return None

    def _quotient(self, a: Node, b: Node) -> Node | None:
        if rest := self._other_addend(b, a):
            # The logistic function is usually written exp(x) / (exp(x) + 1), or 1 / (1 + exp(-x)).
            if a.op == Op.EXP and rest.equals(1):
                return self.apply(Op.EXPIT, a.args[0])
            if a.equals(1) and rest.op == Op.EXP:
                return self.apply(Op.EXPIT, self.negative(rest.args[0]))
            return None
        # Division is slow, so a divisor that many entries share is inverted once.
        if b.length == 1 < a.length and not b.is_known:
            return self.apply(Op.MULTIPLY, self.apply(Op.DIVIDE, self.one, b), a)
        if b.op == Op.GATHER and b.args[0].length < b.length:
            return self.apply(Op.MULTIPLY, self.gather(self.apply(Op.DIVIDE, self.one, b.args[0]), b.table), a)
        return a if b.equals(1) else None

    def _other_addend(self, whole: Node, part: Node) -> Node | None:
        """What was added to `part` to make `whole`, if anything."""
        if whole.op not in (Op.ADD, Op.MULTIPLY_ADD):
            return None
        first = whole.args[0] if whole.op == Op.ADD else self.apply(Op.MULTIPLY, *whole.args[:2])
        second = whole.args[-1]
        if part is first:
            return second
        return first if part is second else None

    def _log_share(self, part: Node, rest: Node) -> Node:
        """log(part / (part + rest))."""
        return self.negative(self.apply(Op.LOG1P, self.apply(Op.DIVIDE, rest, part)))

    def _product(self, a: Node, b: Node) -> Node:
        """If either factor is known, it must be `a`."""
        if a.equals(1):
            return b
        if a.is_known and a.length == 1 and b.op == Op.MULTIPLY and b.args[0].is_known:
            return self.apply(Op.MULTIPLY, self.constant(a.table * b.args[0].table), b.args[1])
        return self.node(Op.MULTIPLY, (a, b), max(a.length, b.length))

    def _fused(self, product: Node, other: Node) -> Node | None:
        if product.op != Op.MULTIPLY or product.length < other.length:
            return None
        return self.node(Op.MULTIPLY_ADD, (*product.args, other), product.length)

    def _unary(self, op: Op, x: Node) -> Node | None:
        if op == Op.LOG:
            return self._log(x)
        if op == Op.ABSOLUTE and (x.is_known or _bounds(x)[0] >= 0):
            return self.constant(np.abs(x.table)) if x.is_known else x
        if op == Op.LOG1P and x.op == Op.MULTIPLY and x.args[0].equals(-1):
            return self._log_complement(x.args[1]) or self._apply_before_gather(op, x)
        return self._apply_before_gather(op, x)

    def _apply_before_gather(self, op: Op, x: Node) -> Node | None:
        """A function of each row's group's value is computed once for each group."""
        repeats = x.op == Op.GATHER and x.args[0].length < x.length
        return self.gather(self.apply(op, x.args[0]), x.table) if repeats else None

    def _log(self, x: Node) -> Node | None:
        """Logs of exponentials, logistic functions and shares a / (a + b) are exact, however far out they lie."""
        inner = x.args[0] if x.op == Op.CLIP else x
        if inner.op == Op.EXP:
            return inner.args[0]
        if inner.op == Op.EXPIT:
            return self.apply(Op.SUBTRACT, inner.args[0], self.apply(Op.SOFTPLUS, inner.args[0]))
        if x.op == Op.DIVIDE and (rest := self._other_addend(x.args[1], x.args[0])):
            return self._log_share(x.args[0], rest)
        if x.op == Op.SUBTRACT and x.args[0].equals(1):
            return self._log_complement(x.args[1])
        return self.constant(np.log(x.table)) if x.is_known else self._apply_before_gather(Op.LOG, x)

    def _log_complement(self, p: Node) -> Node | None:
        """log(1 - p), for the same forms of p."""
        if p.op == Op.GATHER and p.args[0].length < p.length:
            return self.gather(self.apply(Op.LOG1P, self.negative(p.args[0])), p.table)
        if p.op == Op.DIVIDE and (rest := self._other_addend(p.args[1], p.args[0])):
            return self._log_share(rest, p.args[0])
        inner = p.args[0] if p.op == Op.CLIP else p
        return self.negative(self.apply(Op.SOFTPLUS, inner.args[0])) if inner.op == Op.EXPIT else None

    def spread(self, x: Node, length: int) -> Node:
        """`x` with all of its entries written out."""
        if x.length == length:
            return x
        return self.node(Op.GATHER, (x,), length, np.zeros(length, dtype=np.intp), "spread")

    def gather(self, x: Node, indices: NDArray[np.intp]) -> Node:
        """x[indices]. From a long value that is not stored, it picks the arguments' entries instead."""
        if x.length == 1 or (len(indices) == x.length and (indices == np.arange(x.length)).all()):
            return x
        if len(indices) > 1 and (indices == indices[0]).all():
            indices = indices[:1]
        if x.is_known:
            return self.constant(x.table[indices])
        if x.op == Op.GATHER:
            return self.gather(x.args[0], x.table[indices])
        if x.op == CONCATENATE and (found := self._from_one_part(x, indices)):
            return found
        if x.length > LONG and x.op == Op.MATVEC:
            return self.matvec(x.table[indices], x.args[0])
        if x.length > max(LONG, len(indices) - 1) and is_elementwise(x.op):
            return self.apply(Op(x.op), *(self.gather(arg, indices) for arg in x.args))
        indices = np.array(indices, dtype=np.intp)
        return self.node(Op.GATHER, (x,), len(indices), indices, indices.tobytes())

    def _from_one_part(self, whole: Node, indices: NDArray[np.intp]) -> Node | None:
        """A gather from a concatenation, as one from a single part, if the indices all lie in one."""
        start, least, most = 0, indices.min(), indices.max()
        for part in whole.args:
            if least < start + part.length:
                return self.gather(part, indices - start) if most < start + part.length else None
            start += part.length
        return None

    def scatter(self, x: Node, indices: NDArray[np.intp], length: int) -> Node:
        """Entry i of the result is the sum of the entries of `x` whose index is i."""
        if x.is_known:
            return self.constant(np.bincount(indices, np.broadcast_to(x.table, len(indices)), length))
        return self.scatter_by_matrix(x, indices, length) or self._scatter(x, np.array(indices, dtype=np.intp), length)

    def scatter_by_matrix(self, x: Node, indices: NDArray[np.intp], length: int) -> Node | None:
        """Sums of known numbers times a few repeated values are a product with a matrix, if that is dense enough."""
        if x.op != Op.MULTIPLY or not x.args[0].is_known or x.args[1].op != Op.GATHER or x.args[1].length < x.length:
            return None
        known, repeated = x.args
        columns = repeated.args[0].length
        if x.length < len(indices) or length * columns > DENSE_ADVANTAGE * x.length:
            return None
        matrix = np.bincount(
            indices * columns + repeated.table, np.broadcast_to(known.table, x.length), length * columns
        )
        return self.matvec(matrix.reshape(length, columns), repeated.args[0])  # type: ignore[arg-type]

    def _scatter(self, x: Node, indices: NDArray[np.intp], length: int) -> Node:
        return self.node(Op.SCATTER, (self.spread(x, len(indices)),), length, indices, indices.tobytes())

    def concatenate(self, parts: Sequence[Node]) -> Node:
        return parts[0] if len(parts) == 1 else self.node(CONCATENATE, tuple(parts), sum(part.length for part in parts))

    def matvec(self, matrix: Floats, x: Node) -> Node:
        """matrix @ x. The instruction streams along whichever side of the matrix is the longer."""
        rows, columns = matrix.shape
        op, table = (Op.MATVEC, matrix) if rows >= columns else (Op.VECMAT, matrix.T)
        return self.node(op, (self.spread(x, columns),), rows, np.array(table, dtype=float, order="C"), object())

    def transposed_product(self, product: Node, x: Node) -> Node:
        """The transpose of a product's matrix, times x. The two share their table."""
        op = Op.VECMAT if product.op == Op.MATVEC else Op.MATVEC
        return self.node(op, (self.spread(x, product.length),), product.args[0].length, product.table, product)

    def cumsum(self, x: Node, length: int) -> Node:
        return self.node(Op.CUMSUM, (self.spread(x, length),), length)

    def dot(self, weights: Node, x: Node, length: int) -> Node:
        """The sum of weights * x over `length` entries. An entry of no weight adds nothing, whatever it holds."""
        if x.length == 1:
            return self.apply(Op.CHAIN, self.total(weights, length), x)
        if weights.length == 1:
            return self.apply(Op.CHAIN, weights, self.total(x, length))
        if weights.is_known and x.op == Op.GATHER and x.args[0].length < length:
            return self.dot(self.scatter(weights, x.table, x.args[0].length), x.args[0], x.args[0].length)
        return self.node(Op.DOT, (weights, x), 1)

    def total(self, x: Node, length: int) -> Node:
        """The sum of `x` over `length` entries."""
        if x.length == 1:
            return self.apply(Op.MULTIPLY, self.number(length), x)
        if x.is_known:
            return self.constant(x.table.sum())
        if x.op == Op.GATHER and x.args[0].length < length:
            return self.dot(self.scatter(self.one, x.table, x.args[0].length), x.args[0], x.args[0].length)
        if x.op == Op.SOFTPLUS and length > _FEW:
            return self.node(Op.SUM_SOFTPLUS, x.args, 1)
        return self.node(Op.DOT, (self.one, x), 1)
