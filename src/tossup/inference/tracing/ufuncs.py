"""NumPy's and SciPy's ufuncs, by name, as a tape's operations or as formulas in other ufuncs."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import real_array
from tossup._core.models import operations
from tossup._core.models.operations import Op
from tossup.inference.tracing.linear import collapse
from tossup.inference.tracing.symbolic import PARTICLES, Traced, UntraceableError, aligned, labels_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats

_COMPARISONS = {Op.LESS, Op.LESS_EQUAL, Op.EQUAL}
# A sum that is passed to one of these is complete, so that is the time to see whether `collapse` can shorten it.
_NONLINEAR = {Op.SQRT, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.EXPIT, Op.SOFTPLUS, Op.DIVIDE}
_FLOAT, _BOOL = np.dtype(float), np.dtype(bool)


def record(op: Op, *operands: Any) -> Any:
    """One elementwise operation. If no operand is traced, the kernel computes it now."""
    if Traced not in map(type, operands):
        return evaluate(op, operands)
    result, nodes = aligned(operands)
    if op in _NONLINEAR:
        nodes = [collapse(result.graph, node) for node in nodes]
    return result.like(result.graph.apply(op, *nodes), dtype=_BOOL if op in _COMPARISONS else _FLOAT)


def evaluate(
    op: Op, operands: Sequence[Any], shape: tuple[int, ...] = (), key: NDArray[np.uint64] | None = None
) -> Floats:
    """The kernel's operation on arrays, which broadcast against each other and `shape`."""
    shape = np.broadcast_shapes(shape, *map(np.shape, operands))
    size = math.prod(shape)
    padded_size = size + 2 - size % 2  # The kernel needs an even length above 0.
    rows = np.zeros((max(len(operands), 1), padded_size))
    out = np.empty(padded_size)
    for row, values in zip(rows, operands, strict=False):
        row[:size].reshape(shape)[...] = values
    operations.evaluate(op, rows, out, key)
    return out[:size].reshape(shape)


def _power(x: Any, y: Any) -> Any:
    """A few common exponents become roots and products, which are quicker than a general power."""
    is_one_number = not isinstance(y, Traced) and np.size(y) <= 1 and np.ndim(y) <= np.ndim(x)
    exponent = float(np.ravel(y)[0]) if is_one_number else math.nan
    if exponent == 0.5:
        return record(Op.SQRT, x)
    if exponent in (-0.5, -1, -2, -3):
        return record(Op.DIVIDE, 1, _power(x, -exponent))
    if exponent in (1, 2, 3, 4):
        return record(Op.MULTIPLY, 1, x) if exponent == 1 else record(Op.MULTIPLY, _power(x, exponent - 1), x)
    result, (base, power) = aligned([x, y])
    return result.like(result.graph.power(collapse(result.graph, base), power))


def _matmul(a: Any, b: Any) -> Any:
    """A product with a matrix of data is one instruction. Any other is written out as products and a sum."""
    if isinstance(a, Traced) and (a.ndim, a.axis) == (2, 0) and not isinstance(b, Traced) and np.ndim(b) <= 2:
        return _times_matrix(a, b)
    if isinstance(b, Traced) and (b.ndim, b.axis) == (2, 1) and not isinstance(a, Traced) and np.ndim(a) <= 2:
        return _times_matrix(b.T, np.transpose(a)).T
    a, b = (x if isinstance(x, Traced) else real_array(x, "a matrix") for x in (a, b))
    if a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise UntraceableError("the shapes in a matrix product do not fit")
    if b.ndim == 1:
        return np.sum(a * b, axis=-1)
    return np.sum(a[..., np.newaxis] * b if a.ndim == 1 else a[..., np.newaxis] * b[..., np.newaxis, :, :], axis=-2)


def _times_matrix(x: Traced, matrix: Any) -> Traced:
    table = real_array(matrix, "a matrix")
    if table.shape[:1] != x.shape[1:] or not table.size:
        raise UntraceableError("the shapes in a matrix product do not fit")
    product = x.graph.matvec(table.reshape(len(table), -1).T, x.node)
    if labels := labels_of(matrix):
        x.graph.labelled += [(x.node, labels[:1]), (product, labels[1:])]
    return x.like(product, (PARTICLES, *table.shape[1:]))


def _divide(a: Any, b: Any) -> Any:
    """Whole numbers take a true division, since a product with the reciprocal could miss a whole quotient."""
    if isinstance(b, Traced) and b.dtype.kind != "f":
        result, nodes = aligned([a, b])
        return result.like(result.graph.node(Op.DIVIDE, tuple(nodes), max(node.length for node in nodes)))
    return record(Op.DIVIDE, a, b)


def _truth(x: Any) -> Any:
    return x if getattr(x, "dtype", None) == np.bool_ else np.not_equal(x, 0)


def _not(x: Any) -> Any:
    return record(Op.EQUAL, x, 0)


def _boolean(x: Traced) -> Traced:
    return x.like(x.node, dtype=_BOOL)


def _bitwise(logical: Any, *operands: Any) -> Any:
    if any(getattr(x, "dtype", type(x)) != np.dtype(bool) for x in operands):
        raise UntraceableError("bitwise operations can be traced only on booleans")
    return logical(*operands)


def _tanh(x: Any) -> Any:
    """From the side on which expm1 cannot overflow."""
    side = np.where(x < 0, -1.0, 1.0)
    t = np.expm1(-2 * side * x)
    return -side * t / (t + 2)


def _arcsinh(x: Any) -> Any:
    side = np.where(x < 0, -1.0, 1.0)
    return side * np.log1p(side * x + x * x / (1 + np.sqrt(1 + x * x)))


def _log_beta(a: Any, b: Any) -> Any:
    small, large = np.minimum(a, b), np.maximum(a, b)
    return record(Op.GAMMALN, small) - record(Op.LOG_RISING, large, small)


def _minimum(a: Any, b: Any) -> Any:
    return np.where(np.less_equal(a, b) | np.isnan(a), a, b)


Traced.ufuncs |= {
    name: partial(record, op)
    for names, op in {
        "absolute fabs": Op.ABSOLUTE,
        "sqrt": Op.SQRT,
        "exp": Op.EXP,
        "expm1": Op.EXPM1,
        "log": Op.LOG,
        "log1p": Op.LOG1P,
        "expit": Op.EXPIT,
        "floor": Op.FLOOR,
        "rint": Op.RINT,
        "sin": Op.SIN,
        "cos": Op.COS,
        "arctan": Op.ARCTAN,
        "erfc": Op.ERFC,
        "log_ndtr": Op.LOG_NDTR,
        "gammaln": Op.GAMMALN,
        "psi": Op.DIGAMMA,
        "add": Op.ADD,
        "subtract": Op.SUBTRACT,
        "multiply": Op.MULTIPLY,
        "floor_divide": Op.FLOOR_DIVIDE,
        "remainder": Op.REMAINDER,
        "betainc": Op.BETA_CDF,
        "maximum": Op.MAXIMUM,
        "logaddexp": Op.LOGADDEXP,
        "less": Op.LESS,
        "less_equal": Op.LESS_EQUAL,
        "equal": Op.EQUAL,
    }.items()
    for name in names.split()
}

Traced.ufuncs |= {
    "matmul": _matmul,
    "power": _power,
    "float_power": _power,
    "positive": lambda x: record(Op.MULTIPLY, 1, x),
    "negative": lambda x: record(Op.MULTIPLY, -1, x),
    "square": lambda x: record(Op.MULTIPLY, x, x),
    "reciprocal": lambda x: record(Op.DIVIDE, 1, x),
    "minimum": _minimum,
    "sign": lambda x: np.where(x != x, np.nan, record(Op.SUBTRACT, x > 0, x < 0)),
    "heaviside": lambda x, at_zero: np.where(np.equal(x, 0), at_zero, np.maximum(np.sign(x), 0)),
    "ceil": lambda x: -record(Op.FLOOR, -x),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "divide": _divide,
    "hypot": lambda a, b: np.sqrt(np.square(a) + np.square(b)),
    "cbrt": lambda x: np.sign(x) * np.abs(x) ** (1 / 3),
    "exp2": lambda x: _power(2, x),
    "exp10": lambda x: _power(10, x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arcsin": lambda x: 2 * np.arctan(x / (1 + np.sqrt(1 - x * x))),
    "arccos": lambda x: math.pi / 2 - np.arcsin(x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "tanh": _tanh,
    "arcsinh": _arcsinh,
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "greater": lambda a, b: record(Op.LESS, b, a),
    "greater_equal": lambda a, b: record(Op.LESS_EQUAL, b, a),
    "not_equal": lambda a, b: _not(record(Op.EQUAL, a, b)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: np.abs(x) == np.inf,
    "isfinite": lambda x: np.abs(x) < np.inf,
    "logical_not": _not,
    "logical_and": lambda a, b: _boolean(record(Op.MULTIPLY, _truth(a), _truth(b))),
    "logical_or": lambda a, b: _boolean(record(Op.MAXIMUM, _truth(a), _truth(b))),
    "logical_xor": lambda a, b: _truth(a) != _truth(b),
    "invert": partial(_bitwise, np.logical_not),
    "bitwise_and": partial(_bitwise, np.logical_and),
    "bitwise_or": partial(_bitwise, np.logical_or),
    "bitwise_xor": partial(_bitwise, np.logical_xor),
    # scipy.special
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "log_expit": lambda x: -record(Op.SOFTPLUS, -x),
    "erf": lambda x: 1 - record(Op.ERFC, x),
    "ndtr": lambda x: record(Op.ERFC, x * -math.sqrt(0.5)) / 2,
    "gamma": lambda x: np.exp(record(Op.GAMMALN, x)) * np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1),
    "gammainc": lambda a, x: record(Op.GAMMA_TAIL, a, x, 0),
    "gammaincc": lambda a, x: record(Op.GAMMA_TAIL, a, x, 1),
    "betaln": _log_beta,
    "beta": lambda a, b: np.exp(_log_beta(a, b)),
    "xlogy": lambda x, y: record(Op.CHAIN, x, np.log(y)),
    "xlog1py": lambda x, y: record(Op.CHAIN, x, np.log1p(y)),
}
