"""Distributions of vectors and matrices. One value has the `event_shape`, whose axes follow those of the batch.

The functions at the end use only operations that a model can trace, so a compiled model has the same formulas.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tossup._checks import Floats, points, require, whole_number
from tossup.distributions.base import LONGEST_AXIS, Parameter, Parametric
from tossup.distributions.categorical import SHARES_TOLERANCE, checked_shares
from tossup.distributions.labels import NO_LABELS
from tossup.distributions.ranges import COUNT, POSITIVE, REAL, ByParticle, as_parameter, enforce

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from tossup._core.models.arrays import Range
    from tossup.distributions.prior import Prior
    from tossup.random import Generator

_ASYMMETRY = 1e-8  # Rounding may leave this much in a covariance, as a share of its largest entry.


class Multivariate(Parametric):
    """An array of independent random vectors, or matrices."""

    __slots__ = ("_event_shape",)

    event_axes: ClassVar[tuple[int, ...]]  # how many of each parameter's last axes belong to one distribution
    _event_shape: tuple[int, ...]

    def _keep(self, event_shape: tuple[int, ...], *parameters: Any) -> Self:
        """Keep parameters that have been checked, and broadcast the axes that belong to the batch."""
        self._event_shape = event_shape
        self._parameters = parameters
        self._prior = None
        self._labels = NO_LABELS
        if not self.depends_on_latents:
            splits = [values.ndim - axes for values, axes in zip(parameters, self.event_axes, strict=True)]
            batches = [values.shape[:split] for values, split in zip(parameters, splits, strict=True)]
            try:
                batch = np.broadcast_shapes(*batches)
            except ValueError:
                raise ValueError(f"the parameters are for batches of shapes {batches}, which do not match") from None
            self._parameters = tuple(
                np.broadcast_to(values, batch + values.shape[split:])
                for values, split in zip(parameters, splits, strict=True)
            )
        return self

    def _read(self, values: Any, name: str, allowed: Range) -> Any:
        """Check one parameter, unless it depends on a model's latents."""
        values = as_parameter(values, name)
        return values if isinstance(values, ByParticle) else enforce(allowed, name, type(self).__name__, values)

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one value."""
        return self._event_shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        first = self._parameters[0]
        return first.shape[: first.ndim - self.event_axes[0]]

    def _like(self, columns: Sequence[ArrayLike], prior: Prior | None) -> Self:
        return object.__new__(type(self))._keep(self._event_shape, *map(np.asarray, columns))

    def _picked(self, key: Any) -> Self:
        batch = self.batch_shape
        chosen = np.arange(math.prod(batch)).reshape(batch)[key]
        return self._like(
            [values.reshape(-1, *values.shape[len(batch) :])[chosen] for values in self._parameters], None
        )

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or self.event_shape != other.event_shape:
            return False
        return all(map(np.array_equal, self._parameters, other._parameters))

    def __hash__(self) -> int:
        return hash((type(self), self.batch_shape, *((values + 0.0).tobytes() for values in self._parameters)))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._event_shape, self._parameters, self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        event_shape, parameters, labels = state
        self._keep(event_shape, *parameters)._named(labels)

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log of the density, or of the probability, at `x`.

        Parameters
        ----------
        x : array_like
            Values, whose last axes have the `event_shape`.

        Returns
        -------
        ndarray
            With the other axes of `x`, broadcast against the batch.
        """
        if self._is_in_model(x):
            return self._model_formula("logpdf", x)
        values = points(x)
        if values.shape[-len(self.event_shape) :] != self.event_shape:
            raise ValueError(f"x has shape {values.shape}, but each of its values must have shape {self.event_shape}")
        with np.errstate(all="ignore"):
            return np.asarray(self._log_density(values))[()]

    def pdf(self, x: ArrayLike) -> Floats:
        """The density, or the probability, at `x`.

        Parameters
        ----------
        x : array_like
            As for `logpdf`.

        Returns
        -------
        ndarray
            As for `logpdf`.
        """
        return np.exp(self.logpdf(x))

    def _log_density(self, x: Floats) -> Any:
        raise NotImplementedError


class MultivariateNormal(Multivariate):
    """A vector of correlated normal variables.

    Parameters
    ----------
    mean : array_like
        With shape ``(..., k)``, or one number for all.
    cov : array_like
        The covariance, with shape ``(..., k, k)``. It must be symmetric and positive definite.
    cholesky : array_like, optional
        In place of `cov`, its lower-triangular factor: ``cov = cholesky @ cholesky.T``.

    Examples
    --------
    >>> ts.MultivariateNormal([0, 1], cov=[[4, 1], [1, 1]]).std()
    array([2., 1.])
    """

    __slots__ = ()
    parameter_names = ("mean", "cholesky")
    event_axes = (1, 2)

    cholesky = Parameter(1)

    def __init__(self, mean: ArrayLike, cov: ArrayLike | None = None, *, cholesky: ArrayLike | None = None) -> None:
        if (cov is None) == (cholesky is None):
            raise TypeError("MultivariateNormal takes either cov or cholesky")
        name = "cholesky" if cov is None else "cov"
        mean = self._read(mean, "mean", REAL)
        matrix = self._read(cholesky if cov is None else cov, name, REAL)
        k = matrix.shape[-1] if matrix.ndim else 0
        if not k or matrix.shape[-2:] != (k, k) or np.shape(mean)[-1:] not in ((), (1,), (k,)):
            raise ValueError(f"{name} must end in a square that fits the mean, not {matrix.shape} for {np.shape(mean)}")
        if not isinstance(matrix, ByParticle):
            matrix = _checked_factor(matrix) if cov is None else _factor_of(matrix)
        elif cov is not None:
            matrix = np.linalg.cholesky(matrix)  # type: ignore[call-overload]
        self._keep((k,), np.broadcast_to(mean, (*np.shape(mean)[:-1], k), subok=True), matrix)

    @property
    def cov(self) -> Floats:
        """The covariance."""
        return self.cholesky @ np.swapaxes(self.cholesky, -1, -2)

    def mean(self) -> Floats:
        return self._parameters[0]

    def var(self) -> Floats:
        return np.sum(self.cholesky**2, axis=-1)  # type: ignore[no-any-return]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        normals: Floats = rng.standard_normal(shape + self.event_shape)
        if not self.batch_shape:
            return self.mean() + normals @ self.cholesky.T
        return self.mean() + np.einsum("...ij,...j->...i", self.cholesky, normals)  # type: ignore[no-any-return]

    def _log_density(self, x: Floats) -> Any:
        return normal_log_density(x, *self._parameters)


def _factor_of(cov: Floats) -> Floats:
    asymmetry = np.abs(cov - np.swapaxes(cov, -1, -2)).max(axis=(-1, -2))
    require(asymmetry <= _ASYMMETRY * np.abs(cov).max(axis=(-1, -2)), "has a cov that is not symmetric")
    try:
        return np.linalg.cholesky(cov).astype(float, copy=False)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError("cov is not positive definite; if that is rounding, add to its diagonal") from error


def _checked_factor(cholesky: Floats) -> Floats:
    is_factor = ~np.triu(cholesky, 1).any(axis=(-1, -2)) & (diagonal_of(cholesky) > 0).all(axis=-1)
    require(is_factor, "has a cholesky that is not lower-triangular with a positive diagonal")
    return cholesky


class LKJCholesky(Multivariate):
    """The Cholesky factor of a random correlation matrix (Lewandowski, Kurowicka and Joe, 2009).

    The matrix has a density in proportion to ``det(matrix) ** (concentration - 1)``. `mean` and `var` are of the
    factor's entries.

    Parameters
    ----------
    k : int
        The number of variables, from 2.
    concentration : array_like
        Positive. At 1, every correlation matrix is as likely; above it, weak correlations are likelier.

    Examples
    --------
    >>> factor = ts.LKJCholesky(3, concentration=2).sample(rng=1)
    >>> (factor @ factor.T).diagonal()
    array([1., 1., 1.])
    """

    __slots__ = ()
    parameter_names = ("concentration",)
    event_axes = (0,)

    concentration = Parameter(0)

    def __init__(self, k: int, concentration: ArrayLike = 1.0) -> None:
        k = whole_number(k, "k", least=2, most=LONGEST_AXIS)
        self._keep((k, k), self._read(concentration, "concentration", POSITIVE))

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"(k={self.event_shape[0]}, ", 1)

    def _moment(self, power: int) -> Floats:
        """The mean of each entry of the factor to the power 1 or 2.

        An entry is its partial correlation r, or 1 on the diagonal, times sqrt(1 - r**2) for each entry before it in
        its row. Those are independent, each 1 - r**2 is Beta(shape, 1/2), and each r has a mean of 0.
        """
        from scipy.special import betaln

        k = self.event_shape[0]
        shapes = self.concentration[..., np.newaxis] + (k - 2 - np.arange(k - 1)) / 2
        complements = np.exp(betaln(shapes + power / 2, 0.5) - betaln(shapes, 0.5))  # E[sqrt(1 - r**2)**power]
        before = np.cumprod(np.concatenate([np.ones_like(complements[..., :1]), complements], axis=-1), axis=-1)
        partials = np.zeros_like(before)  # E[r**power]
        if power == 2:
            partials[..., :-1] = 1 - complements
        return np.asarray(before[..., np.newaxis, :] * (np.eye(k) + np.tri(k, k, -1) * partials[..., np.newaxis, :]))

    def mean(self) -> Floats:
        return self._moment(1)

    def var(self) -> Floats:
        return self._moment(2) - self._moment(1) ** 2

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        k = self.event_shape[0]
        shapes = partial_correlation_shapes(k, self.concentration)
        shares = rng.beta(shapes, shapes, shape + shapes.shape[-1:])
        return correlation_factor(2 * shares - 1, 2 * np.sqrt(shares * (1 - shares)), k)  # type: ignore[no-any-return]

    def _log_density(self, x: Floats) -> Any:
        return lkj_log_density(x, self.concentration)


class Multinomial(Multivariate):
    """How many of `n` trials fall into each category.

    Parameters
    ----------
    n : array_like
        Whole numbers of trials, from 0.
    p : array_like
        The categories' probabilities, on the last axis. They must sum to 1.

    Examples
    --------
    >>> ts.Multinomial(4, [0.5, 0.25, 0.25]).pmf([2, 1, 1]).round(4)
    np.float64(0.1875)
    """

    __slots__ = ()
    parameter_names = ("n", "p")
    event_axes = (0, 1)

    n, p = Parameter(0), Parameter(1)
    pmf, logpmf = Multivariate.pdf, Multivariate.logpdf

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        table = as_parameter(p, "p")
        if not table.ndim or table.shape[-1] < 2:
            raise ValueError("Multinomial needs a last axis with a probability for each of two categories or more")
        event_shape = table.shape[-1:]
        if not isinstance(table, ByParticle):
            table = checked_shares(table)
        self._keep(event_shape, self._read(n, "n", COUNT), table)

    def mean(self) -> Floats:
        return self.n[..., np.newaxis] * self.p

    def var(self) -> Floats:
        return self.mean() * (1 - self.p)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        # Each category takes a Binomial share of the trials that the earlier ones have left.
        counts = np.empty(shape + self.event_shape)
        left = self.n
        chances = chances_among_the_rest(self.p)
        for category in range(self.event_shape[0] - 1):
            counts[..., category] = rng.binomial(np.asarray(left, np.int64), chances[..., category], shape)
            left = left - counts[..., category]
        counts[..., -1] = left
        return counts

    def _log_density(self, x: Floats) -> Any:
        return multinomial_log_density(x, *self._parameters)


def diagonal_of(matrix: Any) -> Any:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def solve_lower(matrix: Any, vector: Any) -> Any:
    """Solve a lower-triangular system by forward substitution, a column at a time. The vector is the last axis."""
    if type(matrix) is np.ndarray and matrix.ndim == 2:
        return vector @ np.linalg.inv(matrix).T
    found = []
    for j in range(matrix.shape[-1]):
        found.append(vector[..., :1] / matrix[..., j, j : j + 1])
        if j + 1 < matrix.shape[-1]:
            vector = vector[..., 1:] - matrix[..., j + 1 :, j] * found[-1]
    return np.concatenate(found, axis=-1)


def normal_log_density(x: Any, mean: Any, cholesky: Any) -> Any:
    standard = solve_lower(cholesky, x - mean)
    log_volume = np.sum(np.log(math.sqrt(2 * math.pi) * diagonal_of(cholesky)), axis=-1)
    return -0.5 * np.sum(standard * standard, axis=-1) - log_volume


def partial_correlation_shapes(k: int, concentration: Any) -> Any:
    """Under LKJ, the partial correlations are independent, and each is 2 Beta(shape, shape) - 1."""
    _, columns = np.tril_indices(k, -1)
    return np.expand_dims(concentration, -1) + (k - 2 - columns) / 2


def correlation_factor(partials: Any, complements: Any, k: int) -> Any:
    """A Cholesky factor, from partial correlations r in the order of `np.tril_indices`, and each sqrt(1 - r**2).

    Each entry of a row takes that share of the length which the entries before it have left.
    """
    places = np.zeros((k, k), np.intp)
    places[np.tril_indices(k, -1)] = np.arange(partials.shape[-1])
    shares = np.where(np.tri(k, k, -1, bool), partials[..., places], np.eye(k))
    follows_a_partial = np.tri(k, k, 0, bool) & (np.arange(k) > 0)
    return shares * np.cumprod(np.where(follows_a_partial, complements[..., np.roll(places, 1, axis=1)], 1.0), axis=-1)


def lkj_log_density(factor: Any, concentration: Any) -> Any:
    """The log density of the entries below the diagonal. It is -inf unless the factor is a correlation matrix's."""
    from scipy.special import betaln

    k = factor.shape[-1]
    shapes = partial_correlation_shapes(k, concentration)
    diagonal = diagonal_of(factor)[..., 1:]
    powers = 2 * np.expand_dims(concentration, -1) + (k - 4 - np.arange(k - 1))
    found = np.sum(powers * np.log(diagonal), axis=-1) - np.sum(betaln(shapes, 0.5), axis=-1)
    # Each row must have a length of 1, and nothing above the diagonal.
    defects = np.abs(np.sum(factor * factor, axis=-1) - 1) + np.sum(np.abs(factor) * (1 - np.tri(k)), axis=-1)
    return np.where(np.all(defects < SHARES_TOLERANCE, axis=-1) & np.all(diagonal > 0, axis=-1), found, -np.inf)


def chances_among_the_rest(p: Any) -> Any:
    """The chance of each category, given that it is none of the earlier ones."""
    rest = np.flip(np.cumsum(np.flip(p, -1), axis=-1), -1)
    return np.minimum(p / np.maximum(rest, POSITIVE.least), 1)


def multinomial_log_density(x: Any, n: Any, p: Any) -> Any:
    from scipy.special import gammaln, xlogy

    is_possible = np.all((x >= 0) & (x == np.floor(x)), axis=-1) & (np.sum(x, axis=-1) == n)
    log_orderings = np.where(is_possible, gammaln(n + 1) - np.sum(gammaln(np.abs(x) + 1), axis=-1), -np.inf)
    return log_orderings + np.sum(xlogy(np.abs(x), p), axis=-1)
