"""`Traced`: an array with an axis of particles, whose values are a node of a graph."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tossup._checks import real_array
from tossup.distributions.ranges import Symbol

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from numpy.typing import DTypeLike, NDArray

    from tossup.inference.tracing.graph import Graph, Node

PARTICLES = 3  # the length that the axis of particles seems to have

_ROW = 1 << 40  # what a label gains from one particle to the next


class UntraceableError(TypeError):
    """The model did something that a tape cannot."""


class Traced(NDArrayOperatorsMixin, Symbol):
    """The node holds one particle's entries in C order; or just one, if they are all the same.

    Where NumPy would give a view, so does this: it reads and writes the node of the array that it came from.
    """

    __array_priority__ = __pandas_priority__ = 10_000

    ufuncs: ClassVar[dict[str, Callable[..., Any]]] = {}
    functions: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, graph: Graph, node: Node, shape: tuple[int, ...], axis: int = 0, dtype: DTypeLike = float):
        self.graph, self.shape, self.axis, self.dtype = graph, shape, axis, np.dtype(dtype)
        self._node = node
        self._base: tuple[Traced, NDArray[np.intp]] | None = None  # and which of that one's entries it has

    @property
    def node(self) -> Node:
        return self._node if self._base is None else self.graph.gather(self._base[0].node, self._base[1])

    def like(self, node: Node, shape: tuple[int, ...] | None = None, dtype: DTypeLike = float) -> Traced:
        return Traced(self.graph, node, self.shape if shape is None else shape, self.axis, dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def entries(self) -> int:
        """For each particle."""
        return self.size // PARTICLES

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Traced:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Traced) for part in parts):
            return self.functions["index by latent"](self, parts)  # type: ignore[no-any-return]
        return rearrange(lambda labels: labels[key], self)

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign(labels: NDArray[np.intp], new: NDArray[np.intp]) -> NDArray[np.intp]:
            labels = labels.copy()
            labels[key] = new
            return labels

        self._become(rearrange(assign, self, self[key] * 0 + value if np.isscalar(value) else value))

    def _become(self, other: Traced) -> Traced:
        if self._base is None:
            self._node = other.node
            return self
        (base, entries), graph = self._base, self.graph
        sources = np.arange(base.entries)
        sources[entries] = base.entries + np.arange(self.entries)
        both = graph.concatenate([graph.spread(base.node, base.entries), graph.spread(other.node, self.entries)])
        base._node = graph.gather(both, sources)
        return self

    def sort(self, axis: int = -1) -> None:
        self._become(self.functions["sort"](self, axis))

    @cached_property
    def labels(self) -> NDArray[np.intp]:
        """For each element, its entry plus a multiple of _ROW for its particle."""
        one_particle = _with_length(self.shape, self.axis, 1)
        entries = np.arange(self.entries).reshape(one_particle)
        return entries + _particles(self.ndim, self.axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "__call__" and ufunc.__name__ in self.ufuncs and not options:
            result = self.ufuncs[ufunc.__name__](*inputs)
            if not ufunc.signature and any(x.dtype != np.float64 for x in inputs if hasattr(x, "dtype")):
                result = _retyped(result, ufunc, inputs)
        elif method in ("reduce", "accumulate") and ufunc.__name__ in self.ufuncs:
            result = self.functions[method](ufunc, *inputs, **options)
        else:
            raise UntraceableError(f"{ufunc.__name__}{'' if method == '__call__' else '.' + method} cannot be traced")
        # After `data += latent`, Python binds the name to the result, though the data's own array cannot hold it.
        return out[0]._become(result) if out and isinstance(out[0], Traced) else result

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if name.removeprefix("numpy.") not in self.functions:
            raise UntraceableError(f"{name} cannot be traced")
        return self.functions[name.removeprefix("numpy.")](*args, **options)

    def __getattr__(self, name: str) -> Any:
        """A method such as ``x.sum(axis=1)`` is the function of that name."""
        if name not in self.functions:
            raise AttributeError(f"an array's {name} cannot be traced")
        return lambda *args, **options: self.functions[name](self, *args, **options)

    def reshape(self, *shape: Any) -> Traced:
        return rearrange(lambda labels: labels.reshape(*shape), self)

    def transpose(self, *axes: Any) -> Traced:
        return rearrange(lambda labels: labels.transpose(*axes), self)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise UntraceableError("a latent was made into a plain array, as indexing one or most of SciPy does")

    def __bool__(self) -> NoReturn:
        raise UntraceableError("the model branches on a latent; np.where can be traced")

    __float__ = __int__ = __index__ = __array__


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _particles(ndim: int, axis: int) -> NDArray[np.intp]:
    return (np.arange(PARTICLES) * _ROW).reshape(_with_length((1,) * ndim, axis, PARTICLES))


def _retyped(result: Traced, ufunc: np.ufunc, inputs: Sequence[Any]) -> Traced:
    """The tape has only floats, but booleans and integers must still act as NumPy's do."""
    dtype = ufunc(*[np.ones(1, x.dtype if isinstance(x, Traced) else np.asarray(x).dtype) for x in inputs]).dtype
    if dtype.kind == "b" and result.dtype.kind != "b":
        return result != 0  # type: ignore[no-any-return]
    if dtype.kind in "iu":
        whole: Any = np.rint(result) if ufunc is np.power else result
        return result.like(whole.node, dtype=np.int64)
    return result


def first_traced(operands: Sequence[Any]) -> Traced:
    return next(x for x in operands if isinstance(x, Traced))


def _constant(graph: Graph, values: NDArray[Any], shape: tuple[int, ...], axis: int) -> Node:
    """Data, broadcast to one particle's part of `shape`."""
    if values.size == 1:
        return graph.constant(values)
    values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    first = values.take([0], axis)
    if values.shape[axis] > 1 and not np.array_equal(np.broadcast_to(first, values.shape), values, equal_nan=True):
        raise UntraceableError("an array that is not traced differs between particles")
    return graph.constant(np.broadcast_to(first, _with_length(shape, axis, 1)))


def aligned(operands: Sequence[Any], shape: tuple[int, ...] = ()) -> tuple[Traced, list[Node]]:
    """Broadcast the operands. Gives an array with the result's shape, and a node for each of them."""
    lead = first_traced(operands)
    arrays = [x if isinstance(x, Traced) else real_array(x, "an operand") for x in operands]
    shapes = {x.shape for x in arrays if x.shape} | ({shape} if shape else set())
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    axis, graph, nodes = lead.axis + len(shape) - lead.ndim, lead.graph, []
    for x in arrays:
        if not isinstance(x, Traced):
            nodes.append(_constant(graph, x, shape, axis))
        elif x.axis + len(shape) - x.ndim != axis:
            raise UntraceableError("an operation mixes the particles")
        elif x.node.length == 1 or x.size == math.prod(shape):
            nodes.append(x.node)
        else:
            nodes.append(graph.gather(x.node, np.broadcast_to(x.labels, shape).take(0, axis).ravel()))
    if 0 in shape:
        raise UntraceableError("an array is empty")
    return Traced(graph, nodes[0], shape, axis), nodes


def rearrange(function: Callable[..., NDArray[np.intp]], *operands: Any) -> Traced:
    """Apply any function that only moves elements about, by seeing where it moves their labels."""
    lead = first_traced(operands)
    graph, nodes, labels, offset, dtypes = lead.graph, [], [], 0, []
    for x in operands:
        if not isinstance(x, Traced):
            values = np.asarray(x)
            shape = _with_length((1,) * (lead.ndim - values.ndim) + values.shape, lead.axis, PARTICLES)
            x = lead.like(_constant(graph, values, shape, lead.axis), shape, values.dtype)
        nodes.append(x.node if len(operands) == 1 else graph.spread(x.node, x.entries))
        labels.append(x.labels + offset if offset else x.labels)
        dtypes.append(x.dtype)
        offset += x.entries
    moved = np.asarray(function(*labels))
    for axis in range(moved.ndim if moved.size else 0):
        if moved.shape[axis] == PARTICLES:
            first = moved.take([0], axis)
            if first.max() < _ROW and (moved == first + _particles(moved.ndim, axis)).all():
                node = graph.gather(graph.concatenate(nodes), first.ravel())
                result = Traced(graph, node, moved.shape, axis, np.result_type(*set(dtypes)))
                if len(operands) == 1 and np.may_share_memory(moved, labels[0]):
                    base, entries = lead._base or (lead, None)
                    result._base = base, first.ravel() if entries is None else entries[first.ravel()]
                return result
    raise UntraceableError("an operation mixes the particles, or leaves no entries")
