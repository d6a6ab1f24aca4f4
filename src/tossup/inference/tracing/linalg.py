"""Products and factorisations of small matrices, a column at a time, in operations that are already traced.

So their derivatives come with them. Where NumPy would raise a LinAlgError, a particle gets NaN, and so has no weight.
"""

from __future__ import annotations

import string
from typing import Any, NamedTuple

import numpy as np

from tossup._checks import real_array
from tossup.distributions.multivariate import diagonal_of, solve_lower
from tossup.inference.tracing.symbolic import MixingError, Traced, UntraceableError, refuse_masked

_MAX_ORDER = 100  # A matrix has at most this many rows, since its tape's work grows with their cube.


def _operand(x: Any) -> Any:
    refuse_masked(x)
    return x if isinstance(x, Traced) else real_array(x, "a matrix")


def _order(matrix: Any) -> int:
    """The number of rows of a square matrix that can be traced."""
    if isinstance(matrix, Traced) and matrix.axis >= matrix.ndim - 2:
        raise MixingError("an operation mixes the particles")
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or matrix.shape[-1] > _MAX_ORDER:
        raise UntraceableError(f"linear algebra can be traced on square matrices of up to {_MAX_ORDER} rows")
    return int(matrix.shape[-1])


def _cholesky(a: Traced, /, *, upper: bool = False) -> Any:
    """Take one column at a time, and subtract its outer product from the rest of the lower triangle.

    That triangle is packed by columns into one axis.
    """
    if upper:
        return np.swapaxes(_cholesky(np.swapaxes(a, -1, -2)), -1, -2)  # type: ignore[arg-type]
    k, done = _order(a), []
    columns, rows = np.triu_indices(k)
    rest = a[..., rows, columns]
    for length in range(k, 0, -1):
        done.append(rest[..., :length] * (1 / np.sqrt(rest[..., :1])))
        if length > 1:
            across, down = np.triu_indices(length - 1)
            rest = rest[..., length:] - done[-1][..., 1 + down] * done[-1][..., 1 + across]
    # Unpack the columns. Every place above the diagonal points to a 0 that follows them.
    places = np.full((k, k), len(rows))
    places[rows, columns] = np.arange(len(rows))
    return np.concatenate([*done, np.zeros_like(done[-1])], axis=-1)[..., places]


def _triangulate(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Factorise a = Q R by Householder's reflections, which need no pivoting. Return R, Q' b, and det(Q).

    `b` may be None. Each reflection zeroes one column below the diagonal, and finishes one row.
    """
    k, rows, sign = _order(a), [], 1.0
    rest = a
    if b is not None:
        # Adding these zeros broadcasts a and b to the same leading axes, so that they can be reflected together.
        batch = np.zeros_like((a[..., :1] + b[..., :1]) > 0, dtype=float)
        rest = np.concatenate([a + batch, b + batch], axis=-1)
    for j in range(k - 1):
        column = rest[..., :1]
        side = np.where(column[..., :1, :] < 0, -1.0, 1.0)
        length = side * np.sqrt(np.sum(column * column, axis=-2, keepdims=True))
        normal = column + length * np.eye(k - j, 1)
        rest = rest - normal * (np.sum(normal * rest, axis=-2, keepdims=True) / (length * normal[..., :1, :]))
        rows.append(rest[..., :1, :])
        rest, sign = rest[..., 1:, 1:], -sign
    # Put the zeros back at the start of each finished row.
    padded = [np.concatenate([np.zeros_like(rows[0][..., :j]), row], axis=-1) for j, row in enumerate(rows) if j]
    if rows:
        rest = np.concatenate([np.zeros_like(rows[0][..., : k - 1]), rest], axis=-1)
    whole = np.concatenate([*rows[:1], *padded, rest], axis=-2)
    return whole[..., :k], None if b is None else whole[..., k:], sign


def _is_lower(matrix: Traced) -> bool:
    """Whether the graph shows the matrix to be lower triangular, as it does of a Cholesky factor."""
    above = matrix[(..., *np.triu_indices(matrix.shape[-1], 1))].node if matrix.shape[-1] > 1 else matrix.graph.zero
    return above is matrix.graph.zero


def _solve(a: Any, b: Any, /) -> Any:
    a, b = _operand(a), _operand(b)
    if b.ndim == 1:
        return _solve(a, b[:, np.newaxis])[..., 0]
    if _order(a) != b.shape[-2]:
        raise UntraceableError("the shapes in solve do not fit")
    if not isinstance(a, Traced):
        return np.linalg.inv(a) @ b
    if _is_lower(a):
        return np.swapaxes(solve_lower(a[..., np.newaxis, :, :], np.swapaxes(b, -1, -2)), -1, -2)
    upper, rotated, _ = _triangulate(a, b)
    # With its rows and columns reversed, an upper triangle is a lower one.
    backwards = solve_lower(upper[..., np.newaxis, ::-1, ::-1], np.swapaxes(rotated[..., ::-1, :], -1, -2))
    return np.swapaxes(backwards[..., ::-1], -1, -2)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _slogdet(a: Traced) -> SlogdetResult:
    _order(a)
    triangle, _, sign = (a, None, 1.0) if _is_lower(a) else _triangulate(a, None)
    diagonal = diagonal_of(triangle) * 1.0
    return SlogdetResult(sign * np.prod(np.sign(diagonal), axis=-1), np.sum(np.log(np.abs(diagonal)), axis=-1))


def _det(a: Traced) -> Any:
    sign, log_size = _slogdet(a)
    return sign * np.exp(log_size)


def _norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and not (ord == 2 and isinstance(axis, int)):
        raise UntraceableError("only the Euclidean norm can be traced")
    return np.sqrt(np.sum(np.square(x * 1.0), axis=axis, keepdims=keepdims))


def _dot(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and 0 < np.ndim(b) <= 2):
        raise UntraceableError("np.dot can be traced only where it is a matrix product")
    return np.matmul(a, b)


def _spelt_out(subscripts: str, operands: tuple[Any, ...]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with capitals that are not in use in place of any dots."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms, spare = given.split(","), [letter for letter in string.ascii_letters if letter not in subscripts]
    counts = [np.ndim(x) - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    dots = "".join(spare[: max(counts)])
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, counts, strict=True)]
    return terms, result.replace("...", dots)


def _arranged(x: Any, letters: str, wanted: str) -> Any:
    """With an axis for each wanted letter. A repeated letter takes the diagonal, and any other is summed."""
    for letter in set(letters):
        while letters.count(letter) > 1:
            first, last = letters.index(letter), letters.rindex(letter)
            x = np.diagonal(x, axis1=first, axis2=last)
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    if summed := tuple(axis for axis, letter in enumerate(letters) if letter not in wanted):
        x, letters = np.sum(x, axis=summed), "".join(letter for letter in letters if letter in wanted)
    x = np.transpose(x, [letters.index(letter) for letter in wanted if letter in letters])
    return x[tuple(slice(None) if letter in letters else np.newaxis for letter in wanted)]


def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    """From the left, with each letter summed as soon as no later operand has it."""
    if not isinstance(subscripts, str) or not any(np.dtype(getattr(x, "dtype", float)).kind == "f" for x in operands):
        raise UntraceableError("np.einsum can be traced on floats, with its subscripts as text")
    terms, result = _spelt_out(subscripts, operands)
    found, letters = _operand(operands[0]) * 1.0, terms[0]
    for position in range(1, len(terms)):
        later, term = result + "".join(terms[position + 1 :]), terms[position]
        both = "".join(dict.fromkeys(x for x in letters + term if x in later or (x in letters and x in term)))
        product = _arranged(found, letters, both) * _arranged(_operand(operands[position]), term, both)
        letters = "".join(letter for letter in both if letter in later)
        found = _arranged(product, both, letters)
    return _arranged(found, letters, result)


Traced.functions |= {
    "linalg.cholesky": _cholesky,
    "linalg.solve": _solve,
    "linalg.inv": lambda a: _solve(a, np.eye(_order(a))),
    "linalg.slogdet": _slogdet,
    "linalg.det": _det,
    "linalg.norm": _norm,
    "dot": _dot,
    "einsum": _einsum,
    "trace": lambda a, offset=0, axis1=0, axis2=1: np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1),
}
