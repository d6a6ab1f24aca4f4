"""The result of MCMC, with the diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import frozen
from tossup.particles import Particles, Weights
from tossup.particles.weights import warn_unreliable

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from numpy.typing import NDArray

    from tossup._checks import Floats

_STRETCHES = 64  # standard errors compare at least this many: whole chains, or equal parts of them


class Chains(Particles):
    """Equally weighted draws from Markov chains, laid end to end. Standard errors allow for that."""

    def __init__(self, values: Mapping[str, NDArray[Any]], chains: int, derived: Collection[str] = ()) -> None:
        size = len(next(iter(values.values())))
        super().__init__(values, Weights.equal(size, chains * math.ceil(_STRETCHES / chains)), derived=derived)
        self._chains, self.weighting.inherited_variance = chains, None
        r_hat, ess_bulk = {}, {}
        for name, trace in self.traces.items():
            entries = np.moveaxis(trace.reshape(*trace.shape[:2], -1), -1, 0)
            found = np.transpose([diagnose(entry) for entry in entries]).reshape(2, *trace.shape[2:])
            r_hat[name], ess_bulk[name] = found
        self._r_hat, self._ess_bulk = r_hat, ess_bulk

    @property
    def r_hat(self) -> Mapping[str, Any]:
        """For each value, the rank-normalised split R-hat: near 1 when the chains agree."""
        return frozen(self._r_hat)

    @property
    def ess_bulk(self) -> Mapping[str, Any]:
        """For each value, the number of independent draws that the chains are worth."""
        return frozen(self._ess_bulk)

    @property
    def chains(self) -> int:
        """How many chains there are."""
        return self._chains

    @property
    def traces(self) -> dict[str, NDArray[Any]]:
        """The values with axes (chain, draw, ...), which is the layout that ``arviz.from_dict`` reads."""
        return {name: v.reshape(self._chains, -1, *v.shape[1:]) for name, v in self.values.items()}

    @property
    def ess(self) -> float:
        """The least bulk effective sample size of any value."""
        return float(min(np.min(ess) for ess in self.ess_bulk.values()))

    def _diagnostics(self) -> str:
        r_hat = max(np.max(r_hat) for r_hat in self.r_hat.values())
        draws = len(self) // self._chains
        return f"{self._chains} chains of {draws:,} draws: effective size {self.ess:,.0f}, R-hat up to {r_hat:.3f}."

    def _check(self) -> None:
        worst = max(self.r_hat, key=lambda name: np.max(self.r_hat[name]))
        if np.max(self.r_hat[worst]) > 1.05 or self.ess < 100:
            warn_unreliable(
                f"the chains have not mixed: R-hat is {np.max(self.r_hat[worst]):.3f} for {worst!r}, and the least "
                f'effective sample size is {self.ess:.0f}. Take more draws or fewer chains, or use method="smc".'
            )


def diagnose(trace: NDArray[Any]) -> tuple[float, float]:
    """R-hat and the bulk effective sample size of one scalar's trace, with axes (chain, draw)."""
    half = trace.shape[1] // 2
    halves = np.concatenate([trace[:, :half], trace[:, -half:]]).astype(float)
    if not halves.min() < halves.max():
        return 1.0, float(trace.size)
    bulk = _normal_scores(halves)
    with np.errstate(invalid="ignore"):
        folded = np.nan_to_num(np.abs(halves - np.median(halves)))
    r_hat = max(_r_hat(bulk), _r_hat(_normal_scores(folded)) if folded.min() < folded.max() else 1.0)
    return r_hat, _effective_size(bulk)


def _normal_scores(values: Floats) -> Floats:
    from scipy import special

    _, inverse, ties = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    scores: Floats = special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[inverse].reshape(values.shape)
    return scores


def _variances(chains: Floats) -> tuple[float, float]:
    """The variance within chains, and the estimate of the posterior's that adds that between them."""
    within = float(chains.var(axis=1, ddof=1).mean())
    return within, within * (1 - 1 / chains.shape[1]) + float(chains.mean(axis=1).var(ddof=1))


def _r_hat(chains: Floats) -> float:
    within, pooled = _variances(chains)
    return math.sqrt(pooled / within) if within > 0 else math.inf


def _effective_size(chains: Floats) -> float:
    """Sum the autocorrelations in pairs while those stay positive and falling (Geyer, 1992)."""
    draws = chains.shape[1]
    spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * draws)) ** 2
    covariance = np.fft.irfft(spectrum.mean(axis=0))[:draws] / draws
    within, pooled = _variances(chains)
    correlation = np.append(1, 1 - (within - covariance[1:]) / pooled)
    pairs = np.minimum.accumulate(correlation[: draws // 2 * 2].reshape(-1, 2).sum(axis=1))
    return float(chains.size / max(2 * pairs[pairs > 0].sum() - 1, 1 / math.log10(chains.size)))
