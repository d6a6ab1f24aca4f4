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

# An axis of up to this many entries is reduced one slice at a time, and a longer one by halves.
_FEW = 32
# A latent may choose among at most this many entries, since each costs a comparison.
_MAX_TABLE_LENGTH = 1000
_ASSOCIATIVE = (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp, np.logical_and, np.logical_or)


def _refuse_copy_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in ("out", "dtype", "order", "copy") if options.get(name) is not None]:
        raise UntraceableError(f"{unknown[0]}= cannot be traced")


def _rearrange_one(function: Callable[..., Any], x: Traced, *args: Any, **options: Any) -> Traced:
    _refuse_copy_options(options)
    return rearrange(lambda ids: function(ids, *args, **options), x)


def _rearrange_many(function: Callable[..., Any], arrays: Sequence[Any], *args: Any, **options: Any) -> Traced:
    _refuse_copy_options(options)
    return rearrange(lambda *ids: function(ids, *args, **options), *arrays)


def _choose(indices: Traced, choices: Sequence[Any]) -> Traced:
    """choices[indices], as a chain of `where`. Negative indices count from the end."""
    picked = _where(indices == indices, choices[0], choices[0])  # This broadcasts the first choice to the indices.
    for i, choice in enumerate(choices[1:], 1):
        picked = _where((indices == i) | (indices == i - len(choices)), choice, picked)
    return picked


def _broadcast_to(array: Traced, shape: tuple[int, ...], subok: bool = False) -> Traced:
    return rearrange(lambda ids: np.broadcast_to(ids, shape), array)


def _dtype_for_promotion(x: Any) -> Any:
    """A scalar stands for itself, since NumPy promotes Python's own numbers weakly."""
    if isinstance(x, Traced):
        return x.dtype
    return x if np.isscalar(x) else np.asarray(x).dtype


def _where(condition: Any, a: Any, b: Any, /) -> Traced:
    result: Traced = record(Op.WHERE, condition, a, b)
    return result.like(result.node, dtype=np.result_type(_dtype_for_promotion(a), _dtype_for_promotion(b)))


def _full_like(x: Traced, fill_value: Any, dtype: Any = None) -> Traced:
    result, (_, node) = aligned([x, fill_value])
    return _astype(result.like(node), x.dtype if dtype is None else dtype)


def _astype(x: Traced, dtype: Any, copy: bool = True) -> Traced:
    return x if not copy and x.dtype == dtype else x.cast(dtype)


def _checked_axis(x: Traced, axis: int | None) -> int:
    """The axis as a number from 0. It must not be that of the particles."""
    if axis is None or axis % x.ndim == x.axis:
        raise MixingError("an operation mixes the particles")
    return axis % x.ndim


def _index_axis(x: Traced, axis: int, key: Any) -> Traced:
    return x[(slice(None),) * axis + (key,)]


def _prepare_reduction(ufunc: np.ufunc, x: Traced, dtype: Any) -> Traced:
    """A copy, of the type that a reduction gives."""
    if ufunc not in _ASSOCIATIVE or dtype is not None:
        raise UntraceableError(f"that reduction by {ufunc.__name__} cannot be traced")
    return x.cast(ufunc.reduce(np.ones(1, x.dtype)).dtype)


def _reduce(ufunc: np.ufunc, x: Traced, axis: Any = 0, keepdims: bool = False, dtype: Any = None) -> Traced:
    axes = [_checked_axis(x, one) for one in (axis if isinstance(axis, tuple) else [axis])]
    x = _prepare_reduction(ufunc, x, dtype)
    for one in axes:
        x = _reduce_one(ufunc, x, one)
    return x if keepdims else _rearrange_one(np.squeeze, x, tuple(axes))


def _reduce_one(ufunc: np.ufunc, x: Traced, axis: int) -> Traced:
    """Reduce along one axis, which is kept with a length of 1."""
    length = x.shape[axis]
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if ufunc is np.add and length == x.entries:
        return x.like(x.graph.total(x.node, length), shape, x.dtype)
    if ufunc is np.add:
        # Scatter each entry to the number of the sum that it belongs to.
        groups = x.entries // length
        one_particle = [1 if i == x.axis else n for i, n in enumerate(shape)]
        index = np.arange(groups).reshape(one_particle).repeat(length, axis)
        total: Node | None = x.graph.scatter_by_matrix(x.node, index.ravel(), groups)
        if total or length > _FEW or x.entries <= LONG:
            return x.like(total or x.graph.scatter(x.node, index.ravel(), groups), shape, x.dtype)
    if length <= _FEW:  # Each slice can then be streamed, and the whole need never be stored.
        return functools.reduce(ufunc, (_index_axis(x, axis, [i]) for i in range(length)))
    half = length // 2
    pairs = ufunc(_index_axis(x, axis, slice(half)), _index_axis(x, axis, slice(half, 2 * half)))
    if length % 2:
        pairs = _rearrange_many(np.concatenate, [pairs, _index_axis(x, axis, [-1])], axis)
    return _reduce_one(ufunc, pairs, axis)


def _accumulate(ufunc: np.ufunc, x: Traced, axis: int | None = 0, dtype: Any = None) -> Traced:
    axis, x = _checked_axis(x, axis), _prepare_reduction(ufunc, x, dtype)
    if ufunc is np.add and x.shape[axis] == x.entries:
        return x.like(x.graph.cumsum(x.node, x.entries), dtype=x.dtype)
    shift = 1
    while shift < x.shape[axis]:  # This is a parallel scan: each pass doubles the entries that each has taken in.
        combined = ufunc(_index_axis(x, axis, slice(-shift)), _index_axis(x, axis, slice(shift, None)))
        x = _rearrange_many(np.concatenate, [_index_axis(x, axis, slice(shift)), combined], axis)
        shift *= 2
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
    axis, a = _checked_axis(a, axis), a.cast(a.dtype)
    entries = np.arange(a.shape[axis]).reshape(-1, *[1] * (a.ndim - 1 - axis))
    for partners in _comparators(a.shape[axis]):
        other = _index_axis(a, axis, partners)
        keeps_smaller = entries < partners.reshape(entries.shape)
        swaps = np.where(keeps_smaller, other < a, a < other)
        a = _where(swaps, other, a)
    return a


def _take_along_axis(arr: Traced, indices: Any, axis: int = -1) -> Any:
    if not isinstance(indices, Traced):
        return _rearrange_one(np.take_along_axis, arr, indices, axis)
    axis = _checked_axis(indices, axis)
    if arr.shape[axis] > _MAX_TABLE_LENGTH:
        raise UntraceableError(f"a latent can be traced as an index of up to {_MAX_TABLE_LENGTH:,} entries")
    return _choose(indices, [_index_axis(arr, axis, [i]) for i in range(arr.shape[axis])])


def _index_by_latent(x: Traced, key: tuple[Any, ...]) -> Any:
    """x[np.arange(len(x))[:, None], k], which takes each particle's own entries."""
    if len(key) != 2 or isinstance(key[0], Traced) or not np.array_equal(key[0], np.arange(len(x))[:, np.newaxis]):
        raise UntraceableError("a latent can be traced as an index only by np.take_along_axis")
    return _take_along_axis(x, key[1], 1)


def _arg_extreme(better: np.ufunc, x: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    axis = _checked_axis(x, axis)
    best = _index_axis(x, axis, [0])
    index = _full_like(best, 0, int)
    for i in range(1, x.shape[axis]):
        wins = better(_index_axis(x, axis, [i]), best)
        best, index = _where(wins, _index_axis(x, axis, [i]), best), _where(wins, i, index)
    return index if keepdims else _rearrange_one(np.squeeze, index, axis)


def _diff(a: Traced, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Traced:
    def as_slice(end: Any) -> Any:
        """A single number is broadcast to one slice of the array."""
        if np.ndim(end):
            return end
        return _full_like(_index_axis(a, _checked_axis(a, axis), [0]), end, np.asarray(end).dtype)

    before = [] if prepend is None else [as_slice(prepend)]
    after = [] if append is None else [as_slice(append)]
    a = _rearrange_many(np.concatenate, [*before, a, *after], axis)
    for _ in range(n):
        later = _index_axis(a, _checked_axis(a, axis), slice(1, None))
        earlier = _index_axis(a, _checked_axis(a, axis), slice(-1))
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
    if isinstance(xp, Traced) or isinstance(fp, Traced) or len(xp) > _MAX_TABLE_LENGTH or (np.diff(xp) <= 0).any():
        raise UntraceableError(f"np.interp can be traced on up to {_MAX_TABLE_LENGTH:,} fixed and rising points")
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    found = _where(x == x, fp[0] if left is None else left, np.nan)
    for start, value, slope in zip(xp, fp, np.diff(fp) / np.diff(xp), strict=False):
        found = _where(x >= start, slope * (x - start) + value, found)
    return _where(x > xp[-1], fp[-1] if right is None else right, _where(x == xp[-1], fp[-1], found))


def _triangle(function: Callable[..., Any], m: Traced, k: int = 0) -> Traced:
    _checked_axis(m, -2)
    return _where(function(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


def _reduction(ufunc: np.ufunc, a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduce(ufunc, a, axis, keepdims)


_MOVING = "reshape transpose swapaxes moveaxis squeeze expand_dims atleast_2d ravel copy"
_MOVING += " flip roll repeat tile take delete diagonal"
_JOINING = "concatenate stack hstack vstack dstack column_stack"
_REDUCING: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "any": np.logical_or, "all": np.logical_and}
_REDUCING |= {"max": np.maximum, "amax": np.maximum, "min": np.minimum, "amin": np.minimum}

Traced.functions |= {name: partial(_rearrange_one, getattr(np, name)) for name in _MOVING.split()}
Traced.functions |= {name: partial(_rearrange_many, getattr(np, name)) for name in _JOINING.split()}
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
    "append": lambda arr, values, axis=None: _rearrange_many(np.concatenate, [arr, values], axis),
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
    "flatten": lambda a: _rearrange_one(np.ravel, a).cast(a.dtype),
    "nan_to_num": _nan_to_num,
}
