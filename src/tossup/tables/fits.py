"""From each arm's sums to its posterior, for rates, means and quantiles."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.distributions import Beta, Gamma, Integrable, Prior, Statistics, StudentT
from tossup.distributions.skew import with_unseen_tail
from tossup.tables.covariates import Adjustment, adjust

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.tables.layout import Layout, Sums

_REACH = 2  # the standard errors over which a quantile's density is measured


class Fit(NamedTuple):
    """Each arm's posterior. An arm with one of the `faults` has none, whatever its statistics hold."""

    family: type[Integrable]
    prior: Prior | None  # None for "auto"
    data: Statistics
    faults: dict[str, NDArray[np.bool_]]
    remarks: Mapping[str, NDArray[np.bool_]] = {}
    adjustment: Adjustment | None = None

    @property
    def error(self) -> Floats:
        """Roughly each estimate's standard error."""
        events, trials, _, squares = self.data
        error: Floats = (
            np.sqrt(
                squares if self.family is StudentT else (events + 1) * (1 - (self.family is Beta) * events / trials)
            )
            / trials
        )
        return error

    def moved(self, start: Floats, end: Floats) -> Fit:
        """With each estimate changed as much as it takes to get from `start` to `end`."""
        data = self.data
        if self.family is StudentT:
            return self._replace(data=data._replace(mean=data.mean + (end - start)))
        events = np.where(start > 0, data.events * (end / start), data.events + end * data.trials)
        return self._replace(
            data=data._replace(events=np.minimum(events, data.trials) if self.family is Beta else events)
        )


def size_of(sums: Sums) -> Floats:
    return sums.get("n", sums["rows"])


def summarise(sums: Sums, role: str) -> Statistics:
    return Statistics.of_sums(size_of(sums), sums[role], sums[f"{role}*{role}"], sums.get(f"{role} centre", 0))


def level(sums: Sums) -> Floats:
    """The plain estimate: a mean, or one total over another."""
    n = size_of(sums)
    x, y = (sums.get(role, n) + n * sums.get(f"{role} centre", 0) for role in "xy")
    return x / y


def fit_rate(family: type[Beta | Gamma], prior: Prior | None, sums: Sums, layout: Layout) -> Fit:
    """Events and exposure are both divided by how much more the events vary than the family allows."""
    events, rows = sums["x"], sums["rows"]
    exposure, dispersion, adjustment = sums.get("y", rows), sums.get("dispersion", 1.0), None
    if "c0" in sums:
        each = rows / exposure
        outcome = {"x": each, "y": -each * events / exposure} if "y" in sums else {"x": each}
        adjustment = adjust(sums, rows, outcome, layout)
        events = np.maximum(events - adjustment.shift * exposure, 0)
        left = adjustment.squares * rows / np.maximum(rows - adjustment.slopes, 1)
        # The share of the variance that is left. An arm with few events takes it from all the arms.
        overall, few = (
            np.nan_to_num(layout.across_arms(left) / layout.across_arms(adjustment.unadjusted), nan=1),
            5 * each**2,
        )
        dispersion = dispersion * np.maximum((left + few * overall) / (adjustment.unadjusted + few), 1e-6)
    events = np.minimum(events, exposure) if family is Beta else events
    kind = "binomial" if family is Beta else "Poisson"
    remarks = {
        f"counts vary more than {kind} ones would, so intervals are widened to match": sums.get("dispersion", rows * 0)
        > 1
    }
    faults = {"has no exposure": (exposure == 0) & (family is Gamma)}
    return Fit(
        family, prior, Statistics.of_counts(events / dispersion, exposure / dispersion), faults, remarks, adjustment
    )


def fit_mean(sums: Sums, layout: Layout) -> Fit:
    """Of x; or if there is a y, of the ratio of their totals, by the delta method."""
    x, mean, faults = summarise(sums, "x"), level(sums), {}
    outcome: dict[str, Any] = {"x": 1}
    if "y" in sums:
        y = summarise(sums, "y")
        outcome = {"x": 1 / y.mean, "y": -mean / y.mean}
        # Within two standard errors of 0, a ratio has no bounded interval (Fieller, 1954).
        faults["has a denominator too near 0 to divide by"] = (y.mean == 0) | (y.mean**2 < 4 * y.variance / y.events)
    n, adjustment = x.events, adjust(sums, x.events, outcome, layout)
    squares = np.where(adjustment.squares > n * (1e-15 * mean) ** 2, adjustment.squares, 0)

    spread, remarks = layout.across_arms(x.squares) / layout.across_arms(n), {}
    if "x*x*x" in sums:
        centre = sums["x"] / n
        cubes = sums["x*x*x"] - 3 * centre * sums["x*x"] + 2 * n * centre**3
        skewness = layout.across_arms(cubes) / layout.across_arms(n) / spread**1.5
        one_row = (n > 100) & (x.squares > 0) & (np.abs(cubes) > (0.7 * x.squares) ** 1.5)
        remarks["one or two rows hold most of its variance; cap= would limit them"] = one_row
    else:  # aggregated rows do not show it, so it is that of a Gamma, which sums of orders resemble
        skewness = 2 * spread**0.5 * layout.across_arms(n) / layout.across_arms(x.total)
    largest = np.zeros(layout.experiment[-1] + 1)
    np.fmax.at(largest, layout.experiment, n)
    pooled, skewness = layout.across_arms(squares) / layout.across_arms(n), np.nan_to_num(skewness, posinf=0, neginf=0)
    squares = with_unseen_tail(n, squares, np.abs(skewness), pooled, largest[layout.experiment])

    df = n - 1 - adjustment.slopes
    faults["has too few rows to estimate a variance"] = df < 1
    faults["has no variance, so the uncertainty of its mean is unknown"] = ~(squares > 0)
    prior = replace(StudentT.flat_prior, parameters=(df - n, 0.0, 0.0, 0.0))
    return Fit(StudentT, prior, x._replace(mean=mean - adjustment.shift, squares=squares), faults, remarks, adjustment)


def fit_quantile(q: float, histograms: Sequence[Any], sums: Sums) -> Fit:
    """The share of values below the quantile is binomial, and its error is carried back to them (Woodruff, 1952)."""
    sizes = np.array([np.nan if found is None else found.size for found in histograms]) + 0 * sums["rows"]
    faults = {"has too few values beyond its quantile": sizes * min(q, 1 - q) < 5}
    sizes /= sums.get("dispersion", 1.0)
    reach = _REACH * np.sqrt(q * (1 - q) / sizes)
    points = np.full((len(sizes), 3), np.nan)
    for row in np.flatnonzero(np.isfinite(sizes)).tolist():
        points[row] = histograms[row].quantile(np.clip([q - reach[row], q, q + reach[row]], 0, 1))
    # The longer side counts for more, since tails thin out and values tie. Deep in a run of ties, a quantile is known.
    centre, (shorter, longer) = points[:, 1], np.sort(np.diff(points)).T
    scale = np.maximum(
        np.where(shorter > 0, (2 * longer + shorter) / 3, longer) / _REACH, 1e-9 * np.abs(centre) + 1e-50
    )
    df = np.maximum(2 * reach * sizes, 2)  # the gaps between values that the scale rests on
    return Fit(StudentT, StudentT.flat_prior, Statistics(df + 1, df + 1, centre, df * (df + 1) * scale**2), faults)
