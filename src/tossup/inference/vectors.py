"""The factors of variables whose entries depend on each other. Each is built from independent parts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tossup.distributions import multivariate
from tossup.inference import counts, factors
from tossup.inference.factors import (
    Factor,
    MakePoint,
    Point,
    Random,
    Shape,
    Terms,
    common_shape,
    impossible,
    log_gamma,
    log_softmax,
    summed,
)


class Dirichlet(Factor):
    """Independent Gammas over their total. That takes one coordinate more than it must, but treats all shares alike."""

    def __init__(self, concentration: Any) -> None:
        super().__init__(concentration)
        self.event_shape = concentration.shape[-1:]
        self.gammas = factors.Gamma(concentration, 1.0)

    @property
    def shape(self) -> Shape:
        return tuple(self.parameters[0].shape[:-1])

    def out_of_range(self) -> list[Any]:
        is_negative, is_too_large, _ = self.gammas.out_of_range()
        return [np.any(is_negative, axis=-1), np.any(is_too_large, axis=-1)]

    def build(self, make_point: MakePoint, shape: Shape) -> Any:
        return np.exp(log_softmax(make_point(self.gammas, shape + self.event_shape).z))

    def observed(self, x: Any) -> Terms:
        (alpha,) = self.parameters
        each = summed([(alpha - 1, np.log(np.abs(x))), (-1, log_gamma(alpha))])
        normaliser = log_gamma(np.sum(alpha, axis=-1))
        return [*impossible(*counts.shares_out_of_range(x)), (1, np.sum(each, axis=-1)), (1, normaliser)]


class MultivariateNormal(Factor):
    def __init__(self, mean: Any, cholesky: Any) -> None:
        super().__init__(mean, cholesky)
        self.event_shape = cholesky.shape[-1:]

    @property
    def shape(self) -> Shape:
        return common_shape([self.parameters[0].shape[:-1], self.parameters[1].shape[:-2]])

    def out_of_range(self) -> list[Any]:
        cholesky = self.parameters[1]
        above = cholesky[(..., *np.triu_indices(self.event_shape[0], 1))] if self.event_shape[0] > 1 else np.zeros(1)
        return [np.any(multivariate.diagonal_of(cholesky) < 0, axis=-1), np.any(above != 0, axis=-1)]

    def build(self, make_point: MakePoint, shape: Shape) -> Any:
        """Each entry is normal given those before it. So each is rescaled as any normal latent is, by its own data."""
        mean, cholesky = self.parameters
        if len(self.shape) <= len(shape):  # The parameters depend on no latent, so there is nothing to rescale.
            normals = make_point(factors.Normal(0.0, 1.0), shape + self.event_shape).x
            return mean + np.sum(cholesky * normals[..., np.newaxis, :], axis=-1)
        entries = []
        for j in range(self.event_shape[0]):
            loc, scale = mean[..., 0], cholesky[..., j, j]
            point = make_point(factors.Normal(loc, scale), shape)
            entries.append(point.x)
            if j + 1 < self.event_shape[0]:
                # Condition the later entries' means on this one.
                column = cholesky[..., j + 1 :, j]
                mean = mean[..., 1:] + column * (point.deviation_from(loc) / scale)[..., np.newaxis]
        return np.stack(entries, axis=-1)

    def observed(self, x: Any) -> Terms:
        return [(1, multivariate.normal_log_density(x, *self.parameters))]


class LKJCholesky(Factor):
    """The Cholesky factor of a correlation matrix, built from partial correlations that are 2 * Beta - 1."""

    def __init__(self, k: int, concentration: Any) -> None:
        super().__init__(concentration)
        self.event_shape = (k, k)

    def build(self, make_point: MakePoint, shape: Shape) -> Any:
        k = self.event_shape[0]
        shapes = multivariate.partial_correlation_shapes(k, self.parameters[0])
        shares = make_point(factors.Beta(shapes, shapes), shape + shapes.shape[-1:])
        correlations = 2 * shares.x - 1
        complements = 2 * np.exp((shares.log + shares.log1m) / 2)  # sqrt(1 - correlations**2), with all its digits
        return multivariate.correlation_factor(correlations, complements, k)

    def observed(self, x: Any) -> Terms:
        return [(1, multivariate.lkj_log_density(x, self.parameters[0]))]


class Multinomial(Factor):
    """Each category takes a Binomial share of the trials that the earlier ones have left."""

    is_discrete = True
    dtype = int

    def __init__(self, n: Any, p: Any) -> None:
        super().__init__(n, p)
        self.event_shape = p.shape[-1:]

    @property
    def shape(self) -> Shape:
        return common_shape([self.parameters[0].shape, self.parameters[1].shape[:-1]])

    def out_of_range(self) -> list[Any]:
        n, p = self.parameters
        return [n < 0, n != np.rint(n), *counts.shares_out_of_range(p)]

    def build(self, make_point: MakePoint, shape: Shape) -> Any:
        remaining, p = self.parameters
        conditional_p = multivariate.chances_among_the_rest(p)
        entries = []
        for category in range(self.event_shape[0] - 1):
            count = make_point(counts.Binomial(remaining, conditional_p[..., category]), shape).x
            entries.append(count)
            remaining = remaining - count
        return np.stack([*entries, remaining], axis=-1)

    def observed(self, x: Any) -> Terms:
        return [(1, multivariate.multinomial_log_density(x, *self.parameters))]


class Ordered(Factor):
    """Independent variables, given that they rise along the last axis.

    The coordinates are the first one's z, and the logs of the gaps from each z to the next. If the variables all have
    one distribution, sorting a draw of them gives an exact draw. If not, the prior is cut off at a draw that was out
    of order, though once it is sorted it can still start a chain.

    The x of one of its points is not an array, but the base's own point.
    """

    def __init__(self, base: Factor, length: int) -> None:
        super().__init__(*base.parameters)
        self.base = base
        self.length = length
        self.is_exchangeable = base.shape[-1:] in ((), (1,))
        self.out_of_order: list[Any] = []  # the mask of draws that were out of order, once there are any

    def out_of_range(self) -> list[Any]:
        return self.base.out_of_range()

    def constrain(self, z: Any) -> Point:
        first_and_gaps = np.concatenate([z[..., :1], np.exp(z[..., 1:])], axis=-1)
        return Point(self.base.constrain(np.cumsum(first_and_gaps, axis=-1)), z)

    def draw(self, random: Random) -> Point:
        rising = self.base.draw(random).z
        if not self.is_exchangeable:
            self.out_of_order = [np.any(np.diff(rising, axis=-1) < 0, axis=-1, keepdims=True)]
        rising = np.sort(rising, axis=-1)
        z = np.concatenate([rising[..., :1], np.log(np.diff(rising, axis=-1))], axis=-1)
        return Point(self.base.constrain(rising), z)

    def terms(self, point: Point) -> Terms:
        # Keeping one of the length! equally likely orders multiplies the density by that. Each entry takes a share.
        log_orders = math.lgamma(self.length + 1) if self.is_exchangeable else 0.0
        return [*self.base.terms(point.x), (1 / self.length, log_orders)]

    def jacobian(self, point: Point) -> Terms:
        is_log_gap = np.arange(self.length) > 0
        return [*self.base.jacobian(point.x), (is_log_gap, point.z)]

    def value(self, point: Point) -> Any:
        return self.base.value(point.x)

    def observed(self, x: Any) -> Terms:
        return self.base.observed(x)
