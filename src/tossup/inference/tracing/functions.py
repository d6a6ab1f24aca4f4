"""NumPy's functions that are not ufuncs, by name: rearrangements, reductions and a few others."""

from __future__ import annotations

import functools
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models.operations import Op
from tossup.inference.tracing.graph import LONG, Node
from tossup.inference.tracing.symbolic import MixingError, Traced, UntraceableError, aligned, rearrange
from tossup.inference.tracing.ufuncs import record

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

_FEW = 32  # entries along an axis that are worth taking one by one


_ASSOCIATIVE = (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp, np.logical_and, np.logical_or)
_LONGEST_TABLE = 1000  # entries that a latent may choose among, each of which costs a comparison


def _only_moves(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in ("out", "dtype", "order", "copy") if options.get(name) is not None]:
        raise UntraceableError(f"{unknown[0]}= cannot be traced")


def _moving_one(function: Callable[..., Any], x: Traced, *args: Any, **options: Any) -> Traced:
    _only_moves(options)
    return rearrange(lambda labels: function(labels, *args, **options), x)


def _joining(function: Callable[..., Any], arrays: Sequence[Any], *args: Any, **options: Any) -> Traced:
    _only_moves(options)
    return rearrange(lambda *labels: function(labels, *args, **options), *arrays)


def _choose(indices: Traced, choices: Sequence[Any]) -> Traced:
    picked = _where(indices == indices, choices[0], choices[0])
    for i, choice in enumerate(choices[1:], 1):
        picked = _where((indices == i) | (indices == i - len(choices)), choice, picked)
    return picked


def _broadcast_to(array: Traced, shape: tuple[int, ...], subok: bool = False) -> Traced:
    return rearrange(lambda labels: np.broadcast_to(labels, shape), array)


def _kind(x: Any) -> Any:
    return x.dtype if isinstance(x, Traced) else x if np.isscalar(x) else np.asarray(x).dtype


def _where(condition: Any, a: Any, b: Any, /) -> Traced:
    result: Traced = record(Op.WHERE, condition, a, b)
    return result.like(result.node, dtype=np.result_type(_kind(a), _kind(b)))


def _full_like(x: Traced, fill_value: Any, dtype: Any = None) -> Traced:
    result, (_, node) = aligned([x, fill_value])
    return _astype(result.like(node), x.dtype if dtype is None else dtype)


def _astype(x: Traced, dtype: Any, copy: bool = True) -> Traced:
    return x if not copy and x.dtype == dtype else x.cast(dtype)


def _along(x: Traced, axis: int | None) -> int:
    if axis is None or axis % x.ndim == x.axis:
        raise MixingError("an operation mixes the particles")
    return axis % x.ndim


def _part(x: Traced, axis: int, key: Any) -> Traced:
    return x[(slice(None),) * axis + (key,)]


def _to_combine(ufunc: np.ufunc, x: Traced, dtype: Any) -> Traced:
    """A copy, of the type that a reduction gives."""
    if ufunc not in _ASSOCIATIVE or dtype is not None:
        raise UntraceableError(f"that reduction by {ufunc.__name__} cannot be traced")
    return x.cast(ufunc.reduce(np.ones(1, x.dtype)).dtype)


def _reduce(ufunc: np.ufunc, x: Traced, axis: Any = 0, keepdims: bool = False, dtype: Any = None) -> Traced:
    axes, x = [_along(x, one) for one in (axis if isinstance(axis, tuple) else [axis])], _to_combine(ufunc, x, dtype)
    for one in axes:
        x = _reduce_one(ufunc, x, one)
    return x if keepdims else _moving_one(np.squeeze, x, tuple(axes))


def _reduce_one(ufunc: np.ufunc, x: Traced, axis: int) -> Traced:
    length, shape = x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if ufunc is np.add and length == x.entries:
        return x.like(x.graph.total(x.node, length), shape, x.dtype)
    if ufunc is np.add:
        groups = x.entries // length
        index = np.arange(groups).reshape([1 if i == x.axis else n for i, n in enumerate(shape)]).repeat(length, axis)
        total: Node | None = x.graph.scatter_by_matrix(x.node, index.ravel(), groups)
        if total or length > _FEW or x.entries <= LONG:
            return x.like(total or x.graph.scatter(x.node, index.ravel(), groups), shape, x.dtype)
    if length <= _FEW:  # so that each slice can stream
        return functools.reduce(ufunc, (_part(x, axis, [i]) for i in range(length)))
    half = length // 2
    pairs = ufunc(_part(x, axis, slice(half)), _part(x, axis, slice(half, 2 * half)))
    if length % 2:
        pairs = _joining(np.concatenate, [pairs, _part(x, axis, [-1])], axis)
    return _reduce_one(ufunc, pairs, axis)


def _accumulate(ufunc: np.ufunc, x: Traced, axis: int | None = 0, dtype: Any = None) -> Traced:
    axis, x = _along(x, axis), _to_combine(ufunc, x, dtype)
    if ufunc is np.add and x.shape[axis] == x.entries:
        return x.like(x.graph.cumsum(x.node, x.entries), dtype=x.dtype)
    reach = 1
    while reach < x.shape[axis]:  # each pass doubles the entries that each has taken in
        combined = ufunc(_part(x, axis, slice(-reach)), _part(x, axis, slice(reach, None)))
        x, reach = _joining(np.concatenate, [_part(x, axis, slice(reach)), combined], axis), 2 * reach
    return x


def _mean(x: Traced, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _reduce(np.add, x, axis, keepdims)
    return total / (x.size // total.size)


def _var(x: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    total = _reduce(np.add, np.square(x - _mean(x, axis, keepdims=True)), axis, keepdims)
    return total / (x.size // total.size - ddof)


def _comparators(length: int) -> Iterator[Any]:
    """The stages of a bitonic sorting network (Batcher, 1968), as each entry's partner: itself if it has none."""
    entries, block = np.arange(length), 2
    while block < 2 * length:
        for mask in [block - 1, *(block >> shift for shift in range(2, block.bit_length()))]:
            yield np.where(entries ^ mask < length, entries ^ mask, entries)
        block *= 2


def _sort(a: Traced, axis: int = -1) -> Traced:
    axis, a = _along(a, axis), a.cast(a.dtype)
    entries = np.arange(a.shape[axis]).reshape(-1, *[1] * (a.ndim - 1 - axis))
    for partners in _comparators(a.shape[axis]):
        other = _part(a, axis, partners)
        a = _where(np.where(entries < partners.reshape(entries.shape), other < a, a < other), other, a)
    return a


def _take_along_axis(arr: Traced, indices: Any, axis: int = -1) -> Any:
    if not isinstance(indices, Traced):
        return _moving_one(np.take_along_axis, arr, indices, axis)
    axis = _along(indices, axis)
    if arr.shape[axis] > _LONGEST_TABLE:
        raise UntraceableError(f"a latent can be traced as an index of up to {_LONGEST_TABLE:,} entries")
    return _choose(indices, [_part(arr, axis, [i]) for i in range(arr.shape[axis])])


def _index_by_latent(x: Traced, key: tuple[Any, ...]) -> Any:
    """x[np.arange(len(x))[:, None], k], which takes each particle's own entries."""
    if len(key) != 2 or isinstance(key[0], Traced) or not np.array_equal(key[0], np.arange(len(x))[:, np.newaxis]):
        raise UntraceableError("a latent can be traced as an index only by np.take_along_axis")
    return _take_along_axis(x, key[1], 1)


def _arg_extreme(better: np.ufunc, x: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    axis = _along(x, axis)
    best = _part(x, axis, [0])
    index = _full_like(best, 0, int)
    for i in range(1, x.shape[axis]):
        wins = better(_part(x, axis, [i]), best)
        best, index = _where(wins, _part(x, axis, [i]), best), _where(wins, i, index)
    return index if keepdims else _moving_one(np.squeeze, index, axis)


def _diff(a: Traced, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Traced:
    ends = [
        end if end is None or np.ndim(end) else _full_like(_part(a, _along(a, axis), [0]), end, np.asarray(end).dtype)
        for end in (prepend, append)
    ]
    a = _joining(np.concatenate, [part for part in (ends[0], a, ends[1]) if part is not None], axis)
    for _ in range(n):
        later, earlier = _part(a, _along(a, axis), slice(1, None)), _part(a, _along(a, axis), slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _nan_to_num(x: Traced, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    if x.dtype.kind != "f":
        return x.cast(x.dtype)
    most = np.finfo(float).max
    x = _where(x == np.inf, most if posinf is None else posinf, x)
    x = _where(x == -np.inf, -most if neginf is None else neginf, x)
    return _where(x != x, nan, x)


def _round(a: Traced, decimals: int = 0) -> Any:
    if a.dtype == bool:
        raise UntraceableError("rounding true and false cannot be traced")
    scale = 10.0 ** abs(decimals)
    return (np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale).cast(a.dtype)


def _interp(x: Any, xp: Any, fp: Any, left: float | None = None, right: float | None = None) -> Any:
    """Each piece gives its value to the points that have reached its start."""
    if isinstance(xp, Traced) or isinstance(fp, Traced) or len(xp) > _LONGEST_TABLE or (np.diff(xp) <= 0).any():
        raise UntraceableError(f"np.interp can be traced on up to {_LONGEST_TABLE:,} fixed and rising points")
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    found = _where(x == x, fp[0] if left is None else left, np.nan)
    for start, value, slope in zip(xp, fp, np.diff(fp) / np.diff(xp), strict=False):
        found = _where(x >= start, slope * (x - start) + value, found)
    return _where(x > xp[-1], fp[-1] if right is None else right, _where(x == xp[-1], fp[-1], found))


def _triangle(function: Callable[..., Any], m: Traced, k: int = 0) -> Traced:
    _along(m, -2)
    return _where(function(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


def _reduction(ufunc: np.ufunc, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduce(ufunc, a, axis, keepdims)


_MOVING = "reshape transpose swapaxes moveaxis squeeze expand_dims atleast_2d ravel copy"
_MOVING += " flip roll repeat tile take delete diagonal"
_JOINING = "concatenate stack hstack vstack dstack column_stack"
_REDUCING: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "any": np.logical_or, "all": np.logical_and}
_REDUCING |= {"max": np.maximum, "amax": np.maximum, "min": np.minimum, "amin": np.minimum}

Traced.functions |= {name: partial(_moving_one, getattr(np, name)) for name in _MOVING.split()}
Traced.functions |= {name: partial(_joining, getattr(np, name)) for name in _JOINING.split()}
Traced.functions |= {name: partial(_reduction, ufunc) for name, ufunc in _REDUCING.items()}
Traced.functions |= {
    "reduce": _reduce,
    "accumulate": _accumulate,
    "index by latent": _index_by_latent,
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
    "astype": _astype,
    "broadcast_to": _broadcast_to,
    "where": _where,
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "empty_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "append": lambda arr, values, axis=None: _joining(np.concatenate, [arr, values], axis),
    "cumsum": lambda a, axis=None: _accumulate(np.add, a, axis),
    "cumprod": lambda a, axis=None: _accumulate(np.multiply, a, axis),
    "mean": _mean,
    "var": _var,
    "std": lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims)),
    "argmax": partial(_arg_extreme, np.greater),
    "argmin": partial(_arg_extreme, np.less),
    "sort": _sort,
    "take_along_axis": _take_along_axis,
    "diff": _diff,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "interp": _interp,
    "tril": partial(_triangle, np.tril),
    "triu": partial(_triangle, np.triu),
    "flatten": lambda a: _moving_one(np.ravel, a).cast(a.dtype),
    "nan_to_num": _nan_to_num,
}
