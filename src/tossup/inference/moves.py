"""Metropolis moves that leave prior * likelihood ** power unchanged, for all particles at once."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.inference.model import Model, Program, Site

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

_ACCEPTANCE = 0.3  # the rate that the step size is tuned to
_LEAPS = 0.25  # the share of proposals that ignore the step size, and can cross between modes


class Population(NamedTuple):
    position: Floats
    log_prior: Floats
    log_likelihood: Floats

    @classmethod
    def of(cls, run: Model) -> Population:
        return cls(run._position(), run._log_prior, run._log_likelihood)

    def take(self, rows: Any) -> Population:
        return Population(*(values[rows] for values in self))


class Ellipsoid:
    """A multivariate t fitted to particles, and autoregressive proposals that are reversible under it.

    This is the t-preconditioned Crank-Nicolson proposal. A step of 1 draws independently from the fit,
    which mixes at once if the fit is good; a small step is a random walk in the fit's metric.
    """

    def __init__(self, points: Floats) -> None:
        count, dimensions = points.shape
        self._df = 4.0 + dimensions
        self._centre = points.mean(axis=0)
        spread = np.maximum(points.std(axis=0), 1e-15 * np.abs(self._centre) + 1e-150)
        scaled = (points - self._centre) / spread
        variances, axes = np.linalg.eigh(scaled.T @ scaled / count)
        widths = np.sqrt(np.maximum(variances, 1e-13 if count > 20 * dimensions else dimensions / count))
        self._whiten, self._colour = axes / widths / spread[:, np.newaxis], (axes * widths).T * spread

    def propose(self, points: Floats, step: Floats, rng: Generator) -> tuple[Floats, Floats]:
        """New points, and the log of the ratio of the backward to the forward proposal density."""
        old = (points - self._centre) @ self._whiten
        shape = (self._df + old.shape[1]) / 2
        old_scale = self._df + np.einsum("ij,ij->i", old, old)
        noise = step * np.sqrt(old_scale / (2 * rng.standard_gamma(shape, len(old))))
        new = np.sqrt(1 - step**2)[:, np.newaxis] * old + noise[:, np.newaxis] * rng.standard_normal(old.shape)
        new_scale = self._df + np.einsum("ij,ij->i", new, new)
        return self._centre + new @ self._colour, shape * np.log(new_scale / old_scale)


class Mover:
    """A sweep moves all continuous latents together, and then each discrete one in turn."""

    def __init__(self, program: Program, sites: list[Site], rng: Generator) -> None:
        self._program, self._sites, self._rng = program, sites, rng
        self._continuous = [
            c for site in sites if not site.discrete for c in range(site.columns.start, site.columns.stop)
        ]
        self._step = 1.0
        self._fits: list[Ellipsoid] = []
        self._spread = np.empty(0)

    def fit(self, position: Floats) -> None:
        """Shape the proposals. Each half of the rows uses the other's fit, so none shapes its own move."""
        self._spread = position.std(axis=0)
        if self._continuous:
            self._fits = [Ellipsoid(half) for half in np.array_split(position[:, self._continuous], 2)[::-1]]

    def sweep(self, population: Population, power: float, *, tune: bool) -> Population:
        if self._continuous:
            population = self._glide(population, power, tune=tune)
        for site in self._sites:
            if site.discrete:
                population = self._jump(population, power, site)
        return population

    def _glide(self, population: Population, power: float, *, tune: bool) -> Population:
        size = len(population.position)
        leaping = self._rng.random(size) < _LEAPS
        step, proposal, log_ratio = np.where(leaping, 1.0, self._step), population.position.copy(), np.empty(size)
        for fit, rows in zip(self._fits, (slice((size + 1) // 2), slice((size + 1) // 2, size)), strict=True):
            moved = fit.propose(proposal[rows, self._continuous], step[rows], self._rng)
            proposal[rows, self._continuous], log_ratio[rows] = moved
        population, accepted = self._judge(population, power, Model(size, self._rng, proposal), log_ratio)
        if tune and not leaping.all():
            self._step = min(self._step * math.exp(2.5 * (accepted[~leaping].mean() - _ACCEPTANCE)), 1.0)
        return population

    def _jump(self, population: Population, power: float, site: Site) -> Population:
        """Half of the particles redraw entries from their prior, and half step to a nearby count."""
        rng, size, width = self._rng, len(population.position), site.columns.stop - site.columns.start
        chosen = np.arange(width) == rng.integers(width, size=(size, 1))
        if width > 1:  # sometimes many entries at once, which pays where the data say little about them
            chosen |= rng.random((size, width)) < width ** -rng.uniform(0, 3, (size, 1))
        stepping = rng.random((size, 1)) < 0.5
        steps = rng.standard_normal((size, width)) * np.maximum(self._spread[site.columns], 0.3)
        proposal = population.position.copy()
        proposal[:, site.columns] += (chosen & stepping) * np.sign(steps) * np.ceil(np.abs(steps))
        run = Model(size, rng, proposal, redraw=(site.name, chosen & ~stepping))
        return self._judge(population, power, run, 0.0)[0]

    def _judge(
        self, old: Population, power: float, run: Model, log_ratio: Floats | float
    ) -> tuple[Population, NDArray[np.bool_]]:
        if run._run(self._program)._sites != self._sites:
            raise ValueError("the model must simulate the same latents, in the same order, on every run")
        new = Population.of(run)
        with np.errstate(invalid="ignore"):  # -inf less -inf is NaN, which is rejected
            gain = new.log_prior - old.log_prior + power * (new.log_likelihood - old.log_likelihood)
            accepted = gain + log_ratio + run._log_redraw > -self._rng.standard_gamma(1.0, len(gain))
        merged = Population(
            np.where(accepted[:, np.newaxis], new.position, old.position),
            np.where(accepted, new.log_prior, old.log_prior),
            np.where(accepted, new.log_likelihood, old.log_likelihood),
        )
        return merged, accepted
