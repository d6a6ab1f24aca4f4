"""`Traced`: an array with an axis of particles, whose values are a node of a graph.

It follows NumPy exactly, or raises `UntraceableError`. A function that it does not know gives an opaque node, which
stops a model from compiling only if the likelihood depends on it.

Indexing, reshaping, joining and all else that only moves elements share one mechanism, `rearrange`. It gives every
element an integer id, lets NumPy move the ids, and records where they went as a gather. The ids also show where the
axis of particles has gone, and whether particles were mixed.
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

# The length that the axis of particles seems to have. It is not 1, which would broadcast, and is small to be quick.
PARTICLES = 3
# Code in these packages is not the user's.
LIBRARIES = frozenset({"tossup", "numpy", "scipy", "pandas", "polars"})

# An element's id is its entry, plus this much for each particle before its own.
_PARTICLE_STRIDE = 1 << 40
# On integers, these need their float results corrected: a power may be inexact, and a division by 0 must give 0.
_INEXACT = (np.power, np.floor_divide, np.remainder)
_FLOAT, _BOOL = np.dtype(float), np.dtype(bool)
_NUMBERS = frozenset({float, int, bool, np.float64})
# A tape has only doubles. Single precision is within its rounding, but narrow integers would wrap around.
_SUPPORTED_DTYPES = frozenset(map(np.dtype, [float, np.float32, np.int64, bool]))


class UntraceableError(TypeError):
    """The model did something that a tape cannot."""


class MixingError(UntraceableError):
    """It reduced along the axis of particles."""


class _MissingAttributeError(UntraceableError, AttributeError):
    pass


class _View(NamedTuple):
    """What makes a traced array a view of another."""

    base: Traced
    entries: NDArray[np.intp]  # the base's entry for each of the view's
    # After a reshape that merges or splits axes, NumPy has a view or a copy, by its layout in memory. Which one matters
    # only after a write. So this is then the base's node at the time, and a change to it stops the tracing.
    base_node: Node | None


class Traced(NDArrayOperatorsMixin, ByParticle):
    """A symbolic array, whose `axis` is that of the particles.

    Its node holds one particle's entries in C order, or just one if they are all the same. Where NumPy would give a
    view, so does this: it reads and writes the node of the array that it came from.

    The modules `ufuncs`, `functions` and `linalg` register their implementations in the class's two tables.
    """

    __array_priority__ = __pandas_priority__ = 10_000

    ufuncs: ClassVar[dict[str, Callable[..., Any]]] = {}
    functions: ClassVar[dict[str, Callable[..., Any]]] = {}
    _view: _View | None = None

    def __init__(self, graph: Graph, node: Node, shape: tuple[int, ...], axis: int = 0, dtype: np.dtype[Any] = _FLOAT):
        self.graph = graph
        self.shape = shape
        self.axis = axis
        self.dtype = dtype
        self._node = node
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
        """Another node as an array with the same axis of particles, and by default the same shape."""
        return Traced(self.graph, node, self.shape if shape is None else shape, self.axis, dtype)

    def cast(self, dtype: DTypeLike) -> Traced:
        """A copy, as `astype` gives."""
        dtype, values = _require_supported(np.dtype(dtype)), self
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
        """How many numbers it has for each particle."""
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
        return rearrange(lambda ids: ids[key], self)

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign(ids: NDArray[np.intp], new_ids: NDArray[np.intp]) -> NDArray[np.intp]:
            ids = ids.copy()
            ids[key] = new_ids
            return ids

        if not isinstance(value, Traced):
            value = broadcast_like(self[key], value)
        self._write(rearrange(assign, self, value.cast(self.dtype)))

    def _write(self, other: Traced) -> Traced:
        """Overwrite this array with another of the same shape and type. A view writes through to its base."""
        if (other.shape, other.axis) != (self.shape, self.axis):
            raise UntraceableError("an operation mixes the particles")
        if self._view is None:
            self._node = other.node
            return self
        base, entries, base_node = self._view
        graph = self.graph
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
    def element_ids(self) -> NDArray[np.intp]:
        """An array of this shape, with a different integer for each element."""
        one_particle = _with_length(self.shape, self.axis, 1)
        entries = np.arange(self.entries).reshape(one_particle)
        return entries + _particle_offsets(self.ndim, self.axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if method == "__call__" and name in self.ufuncs and not options:
            result = _call_ufunc(ufunc, inputs)
        elif method in ("reduce", "accumulate") and name in self.ufuncs:
            result = _call(f"{name}.{method}", self.functions[method], (ufunc, *inputs), options)
        elif method == "at" or "where" in options:
            raise UntraceableError(f"{name} with {'.at' if method == 'at' else 'where='} cannot be traced")
        else:
            result = _opaque_call(name, getattr(ufunc, method), inputs, options)
        if out is None:
            return result
        if not isinstance(out[0], Traced):  # Other names for that array would go on seeing its old values.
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
        return rearrange(lambda ids: ids.transpose(*axes), self)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise UntraceableError("a latent was made into a plain array, as indexing one or most of SciPy does")

    def __bool__(self) -> NoReturn:
        raise UntraceableError("the model branches on a latent")

    __float__ = __int__ = __index__ = __array__


def _require_supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in _SUPPORTED_DTYPES:
        raise UntraceableError(f"arithmetic in {dtype} cannot be traced; make the data float or int64")
    return dtype


def _call(name: str, implementation: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call a registered function. Arguments that it does not take stop the tracing, and are not an error."""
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
    return _require_supported(dtype)


def _call_ufunc(ufunc: np.ufunc, inputs: Sequence[Any]) -> Traced:
    """The tape has only floats, but booleans and integers must still act as NumPy's do."""
    # Python's own numbers go by their types, which NumPy promotes weakly.
    kinds: list[Any] = [type(x) if type(x) in (float, int) else _dtype_of(x) for x in inputs]
    dtype = _result_type(ufunc, tuple(kinds))
    operands = inputs
    if dtype.kind != "b" and any(kind is _BOOL for kind in kinds):  # The formulas in `ufuncs` are for numbers.
        operands = [_as_integers(x) if kind is _BOOL else x for x, kind in zip(inputs, kinds, strict=True)]
    result: Traced = Traced.ufuncs[ufunc.__name__](*operands)
    if dtype != result.dtype:
        if dtype.kind == "i":
            if ufunc in _INEXACT:
                result = np.where(np.isfinite(result), np.rint(result), 0.0)  # type: ignore[assignment]
            result = result.like(result.node, dtype=dtype)
        else:
            result = result.cast(dtype)
    for x in inputs:
        if hasattr(type(x), "index") and not ufunc.signature and (labels := labels_of(x)):
            result.graph.labelled.append((result.node, labels))
    return result


def _as_integers(booleans: Any) -> Any:
    return booleans.cast(np.int64) if type(booleans) is Traced else np.multiply(booleans, 1)


def _dtype_of(values: Any) -> np.dtype[Any]:
    if type(values) is Traced:
        return values.dtype
    dtype = np.asarray(values).dtype
    return dtype if dtype.kind in "biuf" else _FLOAT


def labels_of(values: Any) -> tuple[Names | None, ...] | None:
    """The labels of each axis of a pandas Series or frame, or None. Row numbers are not labels."""
    if not hasattr(getattr(values, "index", None), "equals"):
        return None
    _, labels = align([values])
    found = (labels.names,) if values.ndim == 1 else (labels.rows, labels.names)
    return found if any(found) else None


def refuse_masked(values: Any) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        position = np.argwhere(np.ma.getmaskarray(np.atleast_1d(values)))[0, 0]
        raise ValueError(f"an array in the model is masked at position {position}; leave those rows out, or fill them")


def is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in LIBRARIES


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Describe the first of these frames that is not in a library, for the end of a message."""
    for frame, line in frames:
        if not is_library(frame.f_globals.get("__name__", "")):
            return f" (line {line} of {frame.f_code.co_name})"
    return ""


def opaque(cause: str, operands: Sequence[Any], shape: tuple[int, ...], dtype: DTypeLike = float) -> Traced:
    """An array that depends on these operands in some way that cannot be traced."""
    import traceback

    traced = [x for x in operands if isinstance(x, Traced)]
    graph = traced[0].graph
    cause += users_line(traceback.walk_stack(sys._getframe()))
    node = graph.opaque(cause, tuple(x.node for x in traced), math.prod(shape) // PARTICLES)
    return Traced(graph, node, shape, dtype=np.dtype(dtype))


def _opaque_call(name: str, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Traced:
    """Run an unknown function on ones, to find its result's shape. It must give a new array with a row a particle."""
    cause = f"{name} cannot be traced"
    traced, dummies = [], []

    def with_ones(x: Any) -> Any:
        if isinstance(x, Traced):
            traced.append(x)
            dummies.append(np.ones(x.shape, x.dtype))
            return dummies[-1]
        return type(x)(map(with_ones, x)) if type(x) in (list, tuple) else x

    writes_in_place = "out" in options or name in ("numpy.copyto", "numpy.put", "numpy.place", "numpy.putmask")
    if writes_in_place:
        raise UntraceableError(cause)
    try:
        result = function(*with_ones(tuple(args)), **{key: with_ones(value) for key, value in options.items()})
    except (ValueError, TypeError, IndexError) as error:
        raise UntraceableError(cause) from error
    is_new = type(result) is np.ndarray and not any(np.may_share_memory(result, dummy) for dummy in dummies)
    if not (is_new and traced and result.size and result.shape[:1] == (PARTICLES,)):
        raise UntraceableError(cause)
    if result.dtype not in _SUPPORTED_DTYPES:
        raise UntraceableError(cause)
    return opaque(cause, traced, result.shape, result.dtype)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


@cache
def _particle_offsets(ndim: int, axis: int) -> NDArray[np.intp]:
    return (np.arange(PARTICLES) * _PARTICLE_STRIDE).reshape(_with_length((1,) * ndim, axis, PARTICLES))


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
    """Broadcast the operands, of which one must be traced. Return an array of the result's shape, and their nodes."""
    arrays = list(operands)
    shapes = set()
    first_traced = None
    for position, x in enumerate(operands):
        if type(x) is Traced:
            first_traced = x if first_traced is None else first_traced
        elif type(x) in _NUMBERS:
            continue
        else:
            refuse_masked(x)
            arrays[position] = x = real_array(x, "an operand")
        shapes.add(x.shape)
    assert first_traced is not None
    graph = first_traced.graph
    shape = first_traced.shape if len(shapes) == 1 else _broadcast(*shapes)
    axis = first_traced.axis + len(shape) - first_traced.ndim
    nodes = []
    for x in arrays:
        if type(x) is not Traced:
            nodes.append(graph.number(x) if type(x) in _NUMBERS else _constant(graph, x, shape, axis))
        elif x.axis + len(shape) - x.ndim != axis:
            raise UntraceableError("an operation mixes the particles")
        elif (node := x.node).length == 1 or x.shape == shape:
            nodes.append(node)
        else:
            entries = np.broadcast_to(x.element_ids, shape).take(0, axis).ravel()
            nodes.append(graph.gather(node, entries))
    template = first_traced if shape is first_traced.shape else Traced(graph, nodes[0], shape, axis)
    return template, nodes


def broadcast_like(template: Traced, values: Any) -> Traced:
    """The values as a traced array of floats, with the template's shape."""
    _, (_, node) = aligned([template, values])
    return template.like(node)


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
    """Apply any function that only moves elements about, by seeing where it moves their ids."""
    first_traced = next((x for x in operands if isinstance(x, Traced)), None)
    if first_traced is None:
        raise UntraceableError("a latent says how to rearrange an array")
    graph = first_traced.graph
    is_single = len(operands) == 1

    # The operands' entries are numbered end to end.
    nodes, ids, dtypes = [], [], []
    offset = 0
    for x in operands:
        if not isinstance(x, Traced):
            x = _data_as_traced(x, first_traced)
        nodes.append(x.node if is_single else graph.spread(x.node, x.entries))
        ids.append(x.element_ids + offset if offset else x.element_ids)
        dtypes.append(x.dtype)
        offset += x.entries
    try:
        moved = np.asarray(function(*ids))
    except (IndexError, ValueError) as error:  # It may have picked particles by number.
        raise UntraceableError(str(error)) from error

    # Find an axis along which the particles are still in order, each with the same entries as the first.
    for axis, length in enumerate(moved.shape):
        if length != PARTICLES or not moved.size:
            continue
        first = moved.take([0], axis)
        if first.max() < _PARTICLE_STRIDE and (moved == first + _particle_offsets(moved.ndim, axis)).all():
            node = graph.gather(graph.concatenate(nodes), first.ravel())
            dtype = dtypes[0] if is_single else _require_supported(np.result_type(*set(dtypes)))
            result = Traced(graph, node, moved.shape, axis, dtype)
            if is_single and np.may_share_memory(moved, ids[0]):
                result._view = _view_of(first_traced, first.ravel(), moved.shape)
            return result
    raise UntraceableError("an operation mixes the particles, or leaves no entries")


def _data_as_traced(data: Any, neighbour: Traced) -> Traced:
    """An array that is to be joined to a traced one. It must have the same row for each particle."""
    refuse_masked(data)
    values = np.asarray(data)
    axis = neighbour.axis if values.ndim == neighbour.ndim else 0
    if values.shape[axis : axis + 1] != (PARTICLES,) or not values.size:
        raise UntraceableError("an array that has no row for each particle was joined to a latent")
    node = _constant(neighbour.graph, real_array(values, "an operand"), values.shape, axis)
    return Traced(neighbour.graph, node, values.shape, axis, values.dtype)


def _view_of(source: Traced, entries: NDArray[np.intp], shape: tuple[int, ...]) -> _View:
    """A view of a view refers to the first base."""
    base, base_node = source, None
    if source._view is not None:
        base, source_entries, base_node = source._view
        entries = source_entries[entries]
    if math.prod(shape) == source.size and _long_axes(shape) != _long_axes(source.shape):
        base_node = base._node  # Axes were merged or split.
    return _View(base, entries, base_node)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return sorted(length for length in shape if length > 1)
