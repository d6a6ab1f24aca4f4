"""A table of a fit's estimates, with the diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.sampling.mixing import split_r_hat_and_ess
from tossup._display import Report, Result, interval, json_number, number
from tossup.distributions import Normal

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.particles import Particles

# The tail's effective sample size is the lesser of those of the quantiles this far from each end, as in that paper.
_TAIL = 0.05
_MAX_ROWS = 200  # that are printed
# The arrays of a `Summary`, in order.
_COLUMNS = ("mean", "std", "low", "high", "std_error", "ess_bulk", "ess_tail", "r_hat")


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
        return {name: getattr(self, name) for name in _COLUMNS}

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
        interval_title = f"{100 * self.level:g}% interval"
        header = ["Value", "Mean", "Deviation", interval_title, "Std. error", "Bulk ESS", "Tail ESS", "R-hat"]
        rows = []
        for i, name in enumerate(self.name[:_MAX_ROWS]):
            if math.isnan(self.mean[i]):
                rows.append([name, "not finite"] + [""] * (len(header) - 2))
                continue
            rows.append(
                [
                    name,
                    number(self.mean[i], self.high[i] - self.low[i]),
                    number(self.std[i]),
                    interval(self.low[i], self.high[i]),
                    f"{self.std_error[i]:.2g}",
                    f"{self.ess_bulk[i]:,.0f}",
                    f"{self.ess_tail[i]:,.0f}",
                    "" if math.isnan(self.r_hat[i]) else f"{self.r_hat[i]:.3f}",
                ]
            )
        notes = [f"The first {_MAX_ROWS} of {len(self):,} rows are shown."] if len(self) > _MAX_ROWS else []
        return Report(header, rows, notes)


def summarise(particles: Particles, level: float, chains: int, draws: int) -> Summary:
    """The first `chains` times `draws` particles are chains, laid end to end. There may be none."""
    weights = particles.weighting
    has_weight = particles.log_weights > -np.inf
    probabilities = np.array([(1 - level) / 2, (1 + level) / 2, _TAIL, 1 - _TAIL])
    names, rows = [], []
    for name, values in particles.entries():
        names.append(name)
        if not np.isfinite(values[has_weight]).all():
            rows.append([math.nan] * len(_COLUMNS))
            continue
        mean, error, variance = weights.moments(values)
        low, high, *tail_quantiles = weights.quantiles(values, probabilities)
        # A quantile's effective size is that of the indicator of being below it.
        if chains:
            trace = values[: chains * draws].reshape(chains, draws)
            r_hat, ess_bulk = rank_normalised_r_hat_and_ess(trace)
            _, tail_sizes = split_r_hat_and_ess(np.array([trace <= quantile for quantile in tail_quantiles], float))
            ess_tail = tail_sizes.min()
        else:
            r_hat = math.nan
            ess_bulk = _weighted_size(particles, values)
            ess_tail = min(_weighted_size(particles, values <= quantile) for quantile in tail_quantiles)
        rows.append([mean, math.sqrt(variance), low, high, error, ess_bulk, ess_tail, r_hat])
    columns = dict(zip(_COLUMNS, np.array(rows, order="F").T, strict=True))
    return Summary(name=tuple(names), level=level, **columns)


def _weighted_size(particles: Particles, values: NDArray[Any]) -> float:
    """How many independent draws would give the mean of these values the same standard error."""
    _, error, variance = particles.weighting.moments(values)
    return variance / error**2 if error else particles.ess


def rank_normalised_r_hat_and_ess(trace: NDArray[Any]) -> tuple[float, float]:
    """Rank-normalised R-hat and bulk effective size of one scalar's trace, with axes (chain, draw).

    R-hat is the worse of that of the draws and that of their distances from the median, which compares their spreads.
    """
    half = trace.shape[1] // 2
    halves = np.hstack([trace[:, :half], trace[:, -half:]]).astype(float)
    with np.errstate(invalid="ignore"):
        folded = np.nan_to_num(np.abs(halves - np.median(halves)))
    r_hats, sizes = split_r_hat_and_ess(np.array([_normal_scores(halves), _normal_scores(folded)]))
    return float(r_hats.max()), float(sizes[0])


def _normal_scores(values: Floats) -> Floats:
    """The normal quantiles of the values' ranks, with Blom's offsets. Ties share their mean rank."""

    _, inverse, ties = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties - 1) / 2
    return Normal(0, 1).ppf((ranks - 3 / 8) / (values.size + 1 / 4))[inverse].reshape(values.shape)
