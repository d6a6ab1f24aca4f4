"""A table of a fit's estimates, with the diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.sampling import mixing
from tossup._display import Report, Result, interval, json_number, number

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.particles import Particles

_TAIL = 0.05  # whose effective size is the tail's
_MOST_ROWS = 200  # that are printed


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Result):
    """What `summary` gives. Each array has an entry for each row, and ``summary["mu"]`` gives one row as a dict.

    Attributes
    ----------
    name : tuple of str
        Of each single number, such as "mu" or "rates[France]".
    mean, std, low, high : ndarray
        Its posterior mean and deviation, and the ends of its equal-tailed interval. They are NaN if a draw is.
    std_error : ndarray
        The Monte Carlo error of that mean.
    ess_bulk, ess_tail : ndarray
        How many independent draws it is worth, for its centre and for its 5% and 95% quantiles.
    r_hat : ndarray
        Near 1 when the chains agree. It is NaN for importance sampling, which has no chains.
    level : float
        The probability that each interval holds.
    """

    name: tuple[str, ...]
    mean: Floats
    std: Floats
    low: Floats
    high: Floats
    std_error: Floats
    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats
    level: float

    def _columns(self) -> dict[str, Floats]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:-1]}

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, name: str) -> dict[str, float]:
        if name not in self.name:
            raise KeyError(f"there is no row named {name!r}; the first are {self.name[:10]}")
        return {key: float(column[self.name.index(name)]) for key, column in self._columns().items()}

    def to_dict(self) -> dict[str, list[Any]]:
        """The table as plain JSON types, which ``pandas.DataFrame`` takes too.

        Returns
        -------
        dict
            A list for each column. Numbers that are missing or infinite become None.
        """
        return {"name": list(self.name)} | {key: list(map(json_number, x)) for key, x in self._columns().items()}

    def _report(self) -> Report:
        rows = []
        for name, *row in list(zip(self.name, *self._columns().values(), strict=True))[:_MOST_ROWS]:
            mean, std, low, high, error, bulk, tail, r_hat = row
            cells = [number(mean, high - low), number(std), interval(low, high), f"{error:.2g}", f"{bulk:,.0f}"]
            cells += [f"{tail:,.0f}", "" if math.isnan(r_hat) else f"{r_hat:.3f}"]
            rows.append([name, "not finite", *[""] * 6] if math.isnan(mean) else [name, *cells])
        header = ["Value", "Mean", "Deviation", f"{100 * self.level:g}% interval", "Std. error", "Bulk ESS", "Tail ESS"]
        more = [f"The first {_MOST_ROWS} of {len(self):,} rows are shown."] if len(self) > _MOST_ROWS else []
        return Report([*header, "R-hat"], rows, more)


def summarise(particles: Particles, level: float, chains: int, draws: int) -> Summary:
    """The first `chains` times `draws` particles are chains, laid end to end. There may be none."""
    weights, names, rows = particles.weighting, [], []
    has_weight, ends = particles.log_weights > -np.inf, np.array([(1 - level) / 2, (1 + level) / 2, _TAIL, 1 - _TAIL])
    for name, values in particles.entries():
        names.append(name)
        if not np.isfinite(values[has_weight]).all():
            rows.append([math.nan] * 8)
            continue
        (mean, error, variance), (low, high, *tails) = weights.moments(values), weights.quantiles(values, ends)
        if chains:
            trace = values[: chains * draws].reshape(chains, draws)
            r_hat, bulk = diagnose(trace)
            tail = mixing.diagnose(np.array([trace <= end for end in tails], float))[1].min()
        else:
            r_hat, bulk = math.nan, _weighted_size(particles, values)
            tail = min(_weighted_size(particles, values <= end) for end in tails)
        rows.append([mean, math.sqrt(variance), low, high, error, bulk, tail, r_hat])
    return Summary(tuple(names), *np.array(rows, order="F").T, level)  # type: ignore[call-arg]


def _weighted_size(particles: Particles, values: NDArray[Any]) -> float:
    _, error, variance = particles.weighting.moments(values)
    return variance / error**2 if error else particles.ess


def diagnose(trace: NDArray[Any]) -> tuple[float, float]:
    """Rank-normalised R-hat and bulk effective size of one scalar's trace, with axes (chain, draw)."""
    half = trace.shape[1] // 2
    halves = np.hstack([trace[:, :half], trace[:, -half:]]).astype(float)
    with np.errstate(invalid="ignore"):
        folded = np.nan_to_num(np.abs(halves - np.median(halves)))
    r_hats, sizes = mixing.diagnose(np.array([_normal_scores(halves), _normal_scores(folded)]))
    return float(r_hats.max()), float(sizes[0])


def _normal_scores(values: Floats) -> Floats:
    """Blom's, from ranks in which ties share their mean."""
    from tossup.distributions import Normal

    _, inverse, ties = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return Normal(0, 1).ppf((ranks - 3 / 8) / (values.size + 1 / 4))[inverse].reshape(values.shape)
