"""`Traced`: an array with an axis of particles, whose values are a node of a graph.

It follows NumPy exactly, or raises `UntraceableError`. A function that it does not know gives an opaque node, which
stops a model from compiling only if the likelihood depends on it.
"""

from __future__ import annotations

import inspect
import math
import sys
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tossup._checks import real_array
from tossup.distributions.labels import Names, align
from tossup.distributions.ranges import ByParticle

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from types import FrameType

    from numpy.typing import DTypeLike, NDArray

    from tossup.inference.tracing.graph import Graph, Node

PARTICLES = 3  # the length that the axis of particles seems to have
LIBRARIES = frozenset({"tossup", "numpy", "scipy", "pandas", "polars"})  # whose lines are not the user's

_ROW = 1 << 40  # what a label gains from one particle to the next
_FLOAT, _BOOL = np.dtype(float), np.dtype(bool)
_NUMBERS = frozenset({float, int, bool, np.float64})
# A tape has only doubles. Single precision is within its rounding, but narrow integers would wrap around.
_FOLLOWED = frozenset(map(np.dtype, [float, np.float32, np.int64, bool]))


class UntraceableError(TypeError):
    """The model did something that a tape cannot."""


class MixingError(UntraceableError):
    """It reduced along the axis of particles."""


class _MissingAttributeError(UntraceableError, AttributeError):
    pass


class _View(NamedTuple):
    base: Traced
    entries: NDArray[np.intp]  # of the base's
    # After a reshape that merges axes, NumPy has a view or a copy, by its layout in memory. That matters only once
    # either is written to, which is told by the base's node.
    base_node: Node | None


class Traced(NDArrayOperatorsMixin, ByParticle):
    """The node holds one particle's entries in C order; or just one, if they are all the same.

    Where NumPy would give a view, so does this: it reads and writes the node of the array that it came from.
    """

    __array_priority__ = __pandas_priority__ = 10_000

    ufuncs: ClassVar[dict[str, Callable[..., Any]]] = {}
    functions: ClassVar[dict[str, Callable[..., Any]]] = {}
    _view: _View | None = None

    def __init__(self, graph: Graph, node: Node, shape: tuple[int, ...], axis: int = 0, dtype: np.dtype[Any] = _FLOAT):
        self.graph, self.shape, self.axis, self.dtype, self._node = graph, shape, axis, dtype, node
        self.ndim = len(shape)

    @property
    def node(self) -> Node:
        if self._view is None:
            return self._node
        base, entries, base_node = self._view
        if base_node not in (None, base._node):
            raise UntraceableError("an array was written to after a reshape that may or may not have copied it")
        return self.graph.gather(base._node, entries)

    def like(self, node: Node, shape: tuple[int, ...] | None = None, dtype: np.dtype[Any] = _FLOAT) -> Traced:
        return Traced(self.graph, node, self.shape if shape is None else shape, self.axis, dtype)

    def cast(self, dtype: DTypeLike) -> Traced:
        """A copy, as `astype` gives."""
        dtype, values = _followed(np.dtype(dtype)), self
        if dtype.kind == "b" and self.dtype.kind != "b":
            values = self.ufuncs["not_equal"](self, 0)
        elif dtype.kind == "i" and self.dtype.kind == "f":
            values = self.ufuncs["trunc"](self)
        return self.like(values.node, dtype=dtype)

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

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Traced:
        parts = key if isinstance(key, tuple) else (key,)
        if Traced in map(type, parts):
            return self.functions["index by latent"](self, parts)  # type: ignore[no-any-return]
        return rearrange(lambda labels: labels[key], self)

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign(labels: NDArray[np.intp], new: NDArray[np.intp]) -> NDArray[np.intp]:
            labels = labels.copy()
            labels[key] = new
            return labels

        if not isinstance(value, Traced):
            part = self[key]
            value = part.like(aligned([part, value])[1][1])
        self._write(rearrange(assign, self, value.cast(self.dtype)))

    def _write(self, other: Traced) -> Traced:
        """The other has the same shape and type."""
        if (other.shape, other.axis) != (self.shape, self.axis):
            raise UntraceableError("an operation mixes the particles")
        if self._view is None:
            self._node = other.node
            return self
        (base, entries, base_node), graph = self._view, self.graph
        if base_node is not None:
            raise UntraceableError("an array was written to after a reshape that may or may not have copied it")
        sources = np.arange(base.entries)
        sources[entries] = base.entries + np.arange(self.entries)
        both = graph.concatenate([graph.spread(base.node, base.entries), graph.spread(other.node, self.entries)])
        base._node = graph.gather(both, sources)
        return self

    def sort(self, axis: int = -1) -> None:
        self._write(self.functions["sort"](self, axis))

    @cached_property
    def labels(self) -> NDArray[np.intp]:
        """For each element, its entry plus a multiple of _ROW for its particle."""
        one_particle = _with_length(self.shape, self.axis, 1)
        entries = np.arange(self.entries).reshape(one_particle)
        return entries + _particles(self.ndim, self.axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if method == "__call__" and name in self.ufuncs and not options:
            result = _typed(ufunc, inputs)
        elif method in ("reduce", "accumulate") and name in self.ufuncs:
            result = _call(f"{name}.{method}", self.functions[method], (ufunc, *inputs), options)
        elif method == "at" or "where" in options:
            raise UntraceableError(f"{name} with {'.at' if method == 'at' else 'where='} cannot be traced")
        else:
            result = _opaque_call(name, getattr(ufunc, method), inputs, options)
        if out is None:
            return result
        if not isinstance(out[0], Traced):  # other names for that array would go on seeing its old values
            raise UntraceableError("a latent was written into a plain array; start it from np.zeros_like(latent)")
        whole, (_, node) = aligned([out[0], result])
        return out[0]._write(whole.like(node, dtype=result.dtype).cast(out[0].dtype))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if implementation := self.functions.get(name.removeprefix("numpy.")):
            return _call(name, implementation, args, options)
        return _opaque_call(name, function, args, options)

    def __getattr__(self, name: str) -> Any:
        """A method such as ``x.sum(axis=1)`` is the function of that name."""
        if name not in self.functions:
            raise _MissingAttributeError(f"an array's {name} cannot be traced")
        return lambda *args, **options: _call(name, self.functions[name], (self, *args), options)

    def reshape(self, *shape: Any, **options: Any) -> Traced:
        return self.functions["reshape"](self, shape[0] if len(shape) == 1 else shape, **options)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> Traced:
        return rearrange(lambda labels: labels.transpose(*axes), self)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise UntraceableError("a latent was made into a plain array, as indexing one or most of SciPy does")

    def __bool__(self) -> NoReturn:
        raise UntraceableError("the model branches on a latent")

    __float__ = __int__ = __index__ = __array__


def _followed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in _FOLLOWED:
        raise UntraceableError(f"arithmetic in {dtype} cannot be traced; make the data float or int64")
    return dtype


def _call(name: str, implementation: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    try:
        return implementation(*args, **options)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **options)
        except TypeError:
            raise UntraceableError(f"{name} cannot be traced with those arguments") from None
        raise


@cache
def _result_type(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> np.dtype[Any]:
    try:
        dtype = ufunc.resolve_dtypes((*kinds, None))[-1]
    except TypeError as error:
        raise UntraceableError(str(error)) from error
    return _followed(dtype)


def _typed(ufunc: np.ufunc, inputs: Sequence[Any]) -> Traced:
    """The tape has only floats, but booleans and integers must still act as NumPy's do."""
    kinds: list[Any] = [
        type(x) if type(x) in (float, int) else x.dtype if type(x) is Traced else _dtype_of(x) for x in inputs
    ]
    dtype = _result_type(ufunc, tuple(kinds))
    operands = inputs
    if dtype.kind != "b" and any(kind is _BOOL for kind in kinds):  # the formulas are for numbers
        operands = [x.cast(np.int64) if type(x) is Traced and x.dtype == _BOOL else x for x in inputs]
        operands = [
            x if type(x) is Traced or kind is not _BOOL else np.multiply(x, 1)
            for x, kind in zip(operands, kinds, strict=True)
        ]
    result: Traced = Traced.ufuncs[ufunc.__name__](*operands)
    if dtype != result.dtype:
        if dtype.kind == "i":  # a power may be inexact, and a division by 0 gives 0
            result = np.where(np.isfinite(result), np.rint(result), 0.0) if ufunc in _INEXACT else result  # type: ignore[assignment]
            result = result.like(result.node)
            result.dtype = dtype
        else:
            result = result.cast(dtype)
    for x in inputs:
        if hasattr(type(x), "index") and not ufunc.signature and (labels := labels_of(x)):
            result.graph.labelled.append((result.node, labels))
    return result


_INEXACT = (np.power, np.floor_divide, np.remainder)


def _dtype_of(values: Any) -> np.dtype[Any]:
    dtype = np.asarray(values).dtype
    return dtype if dtype.kind in "biuf" else _FLOAT


def labels_of(values: Any) -> tuple[Names | None, ...] | None:
    """Those of each axis of a pandas Series or frame. Row numbers are not labels."""
    if not hasattr(getattr(values, "index", None), "equals"):
        return None
    _, labels = align([values])
    found = (labels.names,) if values.ndim == 1 else (labels.rows, labels.names)
    return found if any(found) else None


def refuse_masked(values: Any) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        position = np.argwhere(np.ma.getmaskarray(np.atleast_1d(values)))[0, 0]
        raise ValueError(f"an array in the model is masked at position {position}; leave those rows out, or fill them")


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these that is not in a library, in words."""
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES:
            return f" (line {line} of {frame.f_code.co_name})"
    return ""


def opaque(cause: str, operands: Sequence[Any], shape: tuple[int, ...], dtype: DTypeLike = float) -> Traced:
    """An array that depends on these operands in some way that cannot be traced."""
    import traceback

    traced = [x for x in operands if isinstance(x, Traced)]
    graph, cause = traced[0].graph, cause + users_line(traceback.walk_stack(sys._getframe()))
    node = graph.opaque(cause, tuple(x.node for x in traced), math.prod(shape) // PARTICLES)
    return Traced(graph, node, shape, 0, np.dtype(dtype))


def _opaque_call(name: str, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Traced:
    """The function is run on numbers to find its result's shape. It must give a new array, with a row a particle."""
    cause, stand_ins = f"{name} cannot be traced", []

    def numbers(x: Any) -> Any:
        if isinstance(x, Traced):
            stand_ins.append((x, np.ones(x.shape, x.dtype)))
            return stand_ins[-1][1]
        return type(x)(map(numbers, x)) if type(x) in (list, tuple) else x

    if "out" in options or name in ("numpy.copyto", "numpy.put", "numpy.place", "numpy.putmask"):
        raise UntraceableError(cause)
    try:
        found = function(*numbers(tuple(args)), **{key: numbers(value) for key, value in options.items()})
    except (ValueError, TypeError, IndexError) as error:
        raise UntraceableError(cause) from error
    is_new = type(found) is np.ndarray and not any(np.may_share_memory(found, given) for _, given in stand_ins)
    if not (is_new and stand_ins and found.size and found.shape[:1] == (PARTICLES,) and found.dtype in _FOLLOWED):
        raise UntraceableError(cause)
    return opaque(cause, [x for x, _ in stand_ins], found.shape, found.dtype)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


@cache
def _particles(ndim: int, axis: int) -> NDArray[np.intp]:
    return (np.arange(PARTICLES) * _ROW).reshape(_with_length((1,) * ndim, axis, PARTICLES))


def _constant(graph: Graph, values: NDArray[Any], shape: tuple[int, ...], axis: int) -> Node:
    """Data, broadcast to one particle's part of `shape`."""
    if values.size == 1:
        return graph.number(float(values.item()))
    if axis == 0 and values.shape == shape[1:]:
        return graph.constant(values)
    values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    first = values.take([0], axis)
    if values.shape[axis] > 1 and not np.array_equal(np.broadcast_to(first, values.shape), values, equal_nan=True):
        raise UntraceableError("an array that is not traced differs between particles")
    return graph.constant(np.broadcast_to(first, _with_length(shape, axis, 1)))


def aligned(operands: Sequence[Any]) -> tuple[Traced, list[Node]]:
    """Broadcast the operands. Gives an array with the result's shape, and a node for each of them."""
    arrays, shapes, lead = list(operands), set(), None
    for position, x in enumerate(operands):
        if type(x) is Traced:
            lead = x if lead is None else lead
        elif type(x) in _NUMBERS:
            continue
        else:
            refuse_masked(x)
            arrays[position] = x = real_array(x, "an operand")
        shapes.add(x.shape)
    assert lead is not None
    shape = lead.shape if len(shapes) == 1 else _broadcast(*shapes)
    axis, graph, nodes = lead.axis + len(shape) - lead.ndim, lead.graph, []
    for x in arrays:
        if type(x) is not Traced:
            nodes.append(graph.number(x) if type(x) in _NUMBERS else _constant(graph, x, shape, axis))
        elif x.axis + len(shape) - x.ndim != axis:
            raise UntraceableError("an operation mixes the particles")
        elif (node := x.node).length == 1 or x.shape == shape:
            nodes.append(node)
        else:
            nodes.append(graph.gather(node, np.broadcast_to(x.labels, shape).take(0, axis).ravel()))
    return lead if shape is lead.shape else Traced(graph, nodes[0], shape, axis), nodes


@cache
def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise UntraceableError(f"the shapes {shapes} do not broadcast") from None
    if 0 in shape:
        raise UntraceableError("an array is empty")
    return shape


def rearrange(function: Callable[..., NDArray[np.intp]], *operands: Any) -> Traced:
    """Apply any function that only moves elements about, by seeing where it moves their labels."""
    lead = next((x for x in operands if isinstance(x, Traced)), None)
    if lead is None:
        raise UntraceableError("a latent says how to rearrange an array")
    graph, nodes, labels, offset, dtypes = lead.graph, [], [], 0, []
    for x in operands:
        if not isinstance(x, Traced):
            refuse_masked(x)
            values = np.asarray(x)
            axis = lead.axis if values.ndim == lead.ndim else 0
            if values.shape[axis : axis + 1] != (PARTICLES,) or not values.size:
                raise UntraceableError("an array that has no row for each particle was joined to a latent")
            node = _constant(graph, real_array(values, "an operand"), values.shape, axis)
            x = Traced(graph, node, values.shape, axis, values.dtype)
        nodes.append(x.node if len(operands) == 1 else graph.spread(x.node, x.entries))
        labels.append(x.labels + offset if offset else x.labels)
        dtypes.append(x.dtype)
        offset += x.entries
    try:
        moved = np.asarray(function(*labels))
    except (IndexError, ValueError) as error:  # as when it picks particles by number
        raise UntraceableError(str(error)) from error
    for axis in range(moved.ndim if moved.size else 0):
        if moved.shape[axis] == PARTICLES:
            first = moved.take([0], axis)
            if first.max() < _ROW and (moved == first + _particles(moved.ndim, axis)).all():
                node = graph.gather(graph.concatenate(nodes), first.ravel())
                dtype = dtypes[0] if len(operands) == 1 else _followed(np.result_type(*set(dtypes)))
                result = Traced(graph, node, moved.shape, axis, dtype)
                if len(operands) == 1 and np.may_share_memory(moved, labels[0]):
                    result._view = _view_of(lead, first.ravel(), moved.shape)
                return result
    raise UntraceableError("an operation mixes the particles, or leaves no entries")


def _view_of(source: Traced, entries: NDArray[np.intp], shape: tuple[int, ...]) -> _View:
    base, own, base_node = source._view or (source, None, None)
    if math.prod(shape) == source.size and sorted(n for n in shape if n > 1) != sorted(
        n for n in source.shape if n > 1
    ):
        base_node = base._node
    return _View(base, entries if own is None else own[entries], base_node)
