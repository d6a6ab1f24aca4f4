"""The factors of variables whose entries depend on each other. Each is built from independent parts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tossup.distributions import multivariate
from tossup.inference import counts, factors
from tossup.inference.factors import (
    Factor,
    Place,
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
    """Independent Gammas over their total. The one coordinate too many keeps the others alike."""

    def __init__(self, concentration: Any) -> None:
        self.parameters, self.event_shape = (concentration,), concentration.shape[-1:]
        self.gammas = factors.Gamma(concentration, 1.0)

    @property
    def shape(self) -> Shape:
        return tuple(self.parameters[0].shape[:-1])

    def faults(self) -> list[Any]:
        return [np.any(fault, axis=-1) for fault in self.gammas.faults()[:2]]

    def build(self, place: Place, shape: Shape) -> Any:
        return np.exp(log_softmax(place(self.gammas, shape + self.event_shape).z))

    def observed(self, x: Any) -> Terms:
        (alpha,) = self.parameters
        each = summed([(alpha - 1, np.log(np.abs(x))), (-1, log_gamma(alpha))])
        normaliser = log_gamma(np.sum(alpha, axis=-1))
        return [*impossible(*counts.faults_of_shares(x)), (1, np.sum(each, axis=-1)), (1, normaliser)]


class MultivariateNormal(Factor):
    def __init__(self, mean: Any, cholesky: Any) -> None:
        self.parameters, self.event_shape = (mean, cholesky), cholesky.shape[-1:]

    @property
    def shape(self) -> Shape:
        return common_shape([self.parameters[0].shape[:-1], self.parameters[1].shape[:-2]])

    def faults(self) -> list[Any]:
        cholesky = self.parameters[1]
        above = cholesky[(..., *np.triu_indices(self.event_shape[0], 1))] if self.event_shape[0] > 1 else np.zeros(1)
        return [np.any(multivariate.diagonal_of(cholesky) < 0, axis=-1), np.any(above != 0, axis=-1)]

    def build(self, place: Place, shape: Shape) -> Any:
        """Each entry is normal given those before it. So each is rescaled as any normal latent is, by its own data."""
        mean, cholesky = self.parameters
        if len(self.shape) <= len(shape):  # no latent moves it
            normals = place(factors.Normal(0.0, 1.0), shape + self.event_shape).x
            return mean + np.sum(cholesky * normals[..., np.newaxis, :], axis=-1)
        entries = []
        for j in range(self.event_shape[0]):
            loc, scale = mean[..., 0], cholesky[..., j, j]
            point = place(factors.Normal(loc, scale), shape)
            entries.append(point.x)
            if j + 1 < self.event_shape[0]:
                mean = mean[..., 1:] + cholesky[..., j + 1 :, j] * (point.less(loc) / scale)[..., np.newaxis]
        return np.stack(entries, axis=-1)

    def observed(self, x: Any) -> Terms:
        return [(1, multivariate.normal_log_density(x, *self.parameters))]


class LKJCholesky(Factor):
    def __init__(self, k: int, concentration: Any) -> None:
        self.parameters, self.event_shape = (concentration,), (k, k)

    def build(self, place: Place, shape: Shape) -> Any:
        k = self.event_shape[0]
        shapes = multivariate.partial_correlation_shapes(k, self.parameters[0])
        shares = place(factors.Beta(shapes, shapes), shape + shapes.shape[-1:])
        return multivariate.correlation_factor(2 * shares.x - 1, 2 * np.exp((shares.log + shares.log_rest) / 2), k)

    def observed(self, x: Any) -> Terms:
        return [(1, multivariate.lkj_log_density(x, self.parameters[0]))]


class Multinomial(Factor):
    """Each category takes a Binomial share of the trials that the earlier ones have left."""

    is_discrete = True
    dtype = int

    def __init__(self, n: Any, p: Any) -> None:
        self.parameters, self.event_shape = (n, p), p.shape[-1:]

    @property
    def shape(self) -> Shape:
        return common_shape([self.parameters[0].shape, self.parameters[1].shape[:-1]])

    def faults(self) -> list[Any]:
        n, p = self.parameters
        return [n < 0, n != np.rint(n), *counts.faults_of_shares(p)]

    def build(self, place: Place, shape: Shape) -> Any:
        left, chances, found = self.parameters[0], multivariate.chances_among_the_rest(self.parameters[1]), []
        for category in range(self.event_shape[0] - 1):
            found.append(place(counts.Binomial(left, chances[..., category]), shape).x)
            left = left - found[-1]
        return np.stack([*found, left], axis=-1)

    def observed(self, x: Any) -> Terms:
        return [(1, multivariate.multinomial_log_density(x, *self.parameters))]


class Ordered(Factor):
    """Independent variables, given that they rise along the last axis.

    The coordinates are the first one's z, and the logs of the gaps from each z to the next. If the variables are
    alike, sorting them is a draw. If not, the prior is cut off at a draw that was out of order, though once it is
    sorted it can still start a chain.
    """

    def __init__(self, base: Factor, length: int) -> None:
        self.base, self.length, self.parameters = base, length, base.parameters
        self.are_alike = base.shape[-1:] in ((), (1,))
        self.disorder: list[Any] = []  # of the latest draw

    def faults(self) -> list[Any]:
        return self.base.faults()

    def _point(self, rising: Any, coordinates: Any) -> Point:
        """Its x is the point of the variables themselves."""
        return Point(self.base.at(rising), coordinates)

    def at(self, z: Any) -> Point:
        return self._point(np.cumsum(np.concatenate([z[..., :1], np.exp(z[..., 1:])], axis=-1), axis=-1), z)

    def draw(self, random: Random) -> Point:
        rising = self.base.draw(random).z
        if not self.are_alike:
            self.disorder = [np.any(np.diff(rising, axis=-1) < 0, axis=-1, keepdims=True)]
        rising = np.sort(rising, axis=-1)
        return self._point(rising, np.concatenate([rising[..., :1], np.log(np.diff(rising, axis=-1))], axis=-1))

    def terms(self, point: Point) -> Terms:
        orders = math.lgamma(self.length + 1) if self.are_alike else 0.0
        return [*self.base.terms(point.x), (1 / self.length, orders)]

    def jacobian(self, point: Point) -> Terms:
        return [*self.base.jacobian(point.x), (np.arange(self.length) > 0, point.z)]

    def value(self, point: Point) -> Any:
        return self.base.value(point.x)

    def observed(self, x: Any) -> Terms:
        return self.base.observed(x)
