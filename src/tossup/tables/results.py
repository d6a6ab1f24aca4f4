"""One metric's columns of the table: from its sums to posteriors, their comparisons, and notes on what went wrong."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.comparison.cells import OVERRULED, unbounded
from tossup.comparison.exact import in_range
from tossup.distributions.prior import auto_prior
from tossup.tables import periods
from tossup.tables.assembly import Latest
from tossup.tables.batches import DIFFERENCES, OWN_LIFTS, Batch, Results, add_shared_error, batches, compared, judged
from tossup.tables.fits import Fit, fit_quantile, level, size_of
from tossup.tables.metrics import Metric, Quantile
from tossup.tables.sample_ratio import MISMATCH, SampleRatio
from tossup.tables.segments import segment_spreads

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.layout import Layout, Sums
    from tossup.tables.sketch import Sketch

CONTRASTS = ("prob_beats_control", "lift", "lift_low", "lift_high", *DIFFERENCES)

_MOVED = 0.3  # standard errors, by which days may bias a difference

Notes = dict[str, "NDArray[np.bool_]"]  # the rows that each applies to


class Settings(NamedTuple):
    control: Any
    cumulative: bool | None
    flags_missing: bool
    has_units: bool
    level: float
    workers: int
    lift_priors: Sequence[LiftPrior | None]  # for each metric
    design: Design | None
    parents: int | None = None  # where groups are segments to be pooled, how many of their keys name an experiment


class MetricResults:
    """`columns` are the metric's part of the table, and `across_segments` the sample-ratio check over all of it.

    `parts` are the same metric's results for the segments, if there are any.
    """

    def __init__(
        self,
        metric: Metric,
        cells: Sums,
        sketch: Sketch | None,
        layout: Layout,
        ratio: SampleRatio,
        settings: Settings,
        lift_prior: LiftPrior | None,
        parts: MetricResults | None,
    ) -> None:
        self.lift_prior, self.parts = lift_prior, parts
        self.metric, self.layout, self.settings = metric, layout, settings
        self.control = layout.variants.index(settings.control) if settings.control in layout.variants else None
        self.slots = self._daily(cells)
        self.sums = {
            term: values[layout.slot] if term.endswith("centre") else layout.total(values)
            for term, values in self.slots.items()
        }
        faults = self._faults_in_data()
        fit = self._fit(sketch, usable=~np.any(list(faults.values()), axis=0))
        if getattr(metric, "cap", None):
            flat = (layout.across_arms(fit.data.squares) == 0) & (size_of(self.sums) > 1)
            faults["has nothing left under the cap, which is the least value; raise the cap"] = flat
        posterior = (fit.prior or auto_prior(fit.family.family, fit.data, axis=())).update(fit.data)
        faults |= fit.faults | {"is past the range that can be integrated": ~in_range(fit.family, posterior)}
        notes = np.full(len(layout.slot), "", dtype=object)
        for fault, rows in reversed(faults.items()):  # the first that applies is the one given
            notes[rows] = f"this variant {fault}"
        valid = notes == ""

        self.overruled = np.zeros(len(valid), bool)
        self._compare(fit, valid)
        self.columns["n"] = np.where(valid, size_of(self.sums), self.sums.get("n", self.sums["all rows"]))
        for remark, rows in (self._remarks(fit, valid) | self._check_sizes(ratio, valid)).items():
            if rows.any():
                notes[rows] += np.where(notes[rows] == "", remark, f"; {remark}").astype(object)
        self.columns["note"] = notes
        for name in CONTRASTS if settings.control is None else ():
            del self.columns[name]

    def _compare(self, fit: Fit, valid: NDArray[np.bool_]) -> None:
        layout, settings, minimize = self.layout, self.settings, self.metric.minimize
        pooling: Any = self.lift_prior
        if settings.parents is not None:
            pooling = segment_spreads(fit.family, fit.data, valid, layout, layout.group(settings.parents), pooling)
        found = batches(fit, valid, layout, self.control, pooling)
        self.columns = self._compared(found, fit)
        if self.lift_prior is not None and settings.parents is None:
            own = self._compared([batch._replace(pooling=None) for batch in found], fit)
            self.columns |= {name: own[name.removeprefix("own_")] for name in OWN_LIFTS}
            self.overruled = np.abs(self.columns["mean"] - own["mean"]) > own["mean_high"] - own["mean_low"]
        if settings.design is not None and settings.parents is None:
            self.columns |= judged(found, fit, layout, settings.design, minimize=minimize)
        if layout.has_days:
            found = [batch.take(np.flatnonzero(layout.is_latest[batch.rows[:, 0]])) for batch in found]
        visitors = self.sums.get("y", size_of(self.sums)) if self.metric._events == "poisson" else size_of(self.sums)
        self.latest = Latest(found, np.arange(len(valid)), fit.data.trials / visitors)

    def _compared(self, found: list[Batch], fit: Fit) -> Results:
        layout, settings = self.layout, self.settings
        columns = compared(found, len(layout.slot), settings.level, settings.workers, minimize=self.metric.minimize)
        if fit.adjustment is not None and fit.adjustment.slopes.any():
            baseline = layout.across_arms(columns["mean"] * (layout.variant == self.control))
            add_shared_error(columns, fit.adjustment.shared_variance, baseline, settings.level)
        return columns

    def _daily(self, cells: Sums) -> Sums:
        layout, metric, cumulative = self.layout, self.metric, self.settings.cumulative
        slots = {term: layout.by_slot(values, add=not term.endswith("centre")) for term, values in cells.items()}
        slots["all rows"] = layout.by_slot(layout.cells.rows)
        is_count = metric._events is not None
        size = "n" if "n" in slots else "y" if is_count and "y" in slots and not self.settings.has_units else None
        if metric._events == "binomial" and size == "n":
            x, squares, n = (np.nansum(slots[term]) for term in ("x", "x*x", "n"))
            if squares < 0.999 * x and n > 2 * slots["rows"].sum():
                raise ValueError(
                    f"column {metric.columns[0]!r} holds fractions under 1, as rates would be. It needs counts of "
                    f"successes: multiply it by {metric._roles()['n']!r}"
                )
        if cumulative:
            if size is None:
                raise ValueError(f"cumulative needs aggregated rows, but {metric} has no trials, exposure or n")
            return periods.from_running_totals(layout, slots, size)
        if cumulative is not None or size is None or not layout.has_days:
            return slots
        if periods.look_cumulative(layout, slots[size], slots["all rows"], slots["x"] if is_count else None):
            raise ValueError(
                f"the rows of {metric.columns[0]!r} grow every day, as running totals would, and adding those up "
                "would count each user many times. Pass cumulative=True (--cumulative) if they are running totals, "
                "or cumulative=False (--no-cumulative) if each holds its own day alone"
            )
        return slots

    def _faults_in_data(self) -> Notes:
        sums, columns = self.sums, " or ".join(map(repr, self.metric.columns))
        finite = np.isfinite(sum(values for term, values in sums.items() if term != "x*x*x"))
        incomplete = (sums["rows"] < sums["all rows"]) & self.settings.flags_missing
        return {
            f"has missing values in {columns}; fill them, or set missing to 'drop' or 'zero'": incomplete,
            f"has NaN or infinite values in {columns}": ~finite,
            f"has impossible values in {columns}: {self.metric._rule}": sums.get("invalid", 0 * finite) > 0,
            "has no complete rows": sums["rows"] == 0,
        }

    def _fit(self, sketch: Sketch | None, usable: NDArray[np.bool_]) -> Fit:
        metric, layout, slots, sums = self.metric, self.layout, self.slots, dict(self.sums)
        is_poisson = metric._events == "poisson"
        if is_poisson or (not metric._centred and "y" in slots):
            sums["dispersion"] = self._dispersion(is_poisson)

        is_one_row = is_poisson and slots["all rows"].max() == 1
        sizes = slots.get("y", slots["rows"]) if is_one_row else size_of(slots)
        changed = periods.split_has_changed(layout, sizes) if layout.has_days else np.zeros(len(usable), bool)
        if isinstance(metric, Quantile):
            assert sketch is not None
            histograms = [sketch.arms.get(key) for key in layout.labels("segment", "arm")]
            fit = fit_quantile(metric.q, histograms, sums)
            return fit._replace(
                faults=fit.faults | {"had a share of traffic that changed; pick days with one split": changed}
            )

        def fit_to(sums: Sums) -> Fit:
            return metric._fit({term: np.where(usable, values, np.nan) for term, values in sums.items()}, layout)

        plain = fit_to(sums)
        return self._within_days(plain, fit_to, sums, sizes, changed) if layout.has_days else plain

    def _dispersion(self, is_poisson: bool) -> Floats:
        layout, parts, settings = self.layout, self.parts, self.settings
        significance = 0.5 if settings.has_units and self.metric._per_event else 0.01  # a unit's events are alike
        if parts is None or "n" not in self.slots:
            return periods.dispersion(
                layout, *periods.scatter(layout, self.slots, binomial=not is_poisson), significance
            )

        # Aggregated rows of different segments are meant to differ, so only those within a segment are compared.
        added = partial(layout.over_segments, parts.layout, parts.settings.parents or 0)
        excess, df = map(added, periods.scatter(parts.layout, parts.slots, binomial=not is_poisson))
        found = periods.dispersion(layout, excess, df, significance)
        if is_poisson:  # but chance decides which segments an arm's users are from, and Poisson counts leave that out
            x, y, n = (parts.sums[role] for role in "xyn")
            rate = self.sums["x"] / self.sums["y"]
            mixed = (added(x * x / n) - 2 * rate * added(x * y / n) + rate**2 * added(y * y / n)) / self.sums["x"]
            found += np.where(mixed > 0.01, mixed, 0)
        return found

    def _within_days(
        self, plain: Fit, fit_to: Callable[[Sums], Fit], sums: Sums, sizes: Floats, changed: NDArray[np.bool_]
    ) -> Fit:
        """Match the arms' days where the split has changed, or where a slighter drift still moves a result."""
        layout, centres = self.layout, {term: values for term, values in sums.items() if term.endswith("centre")}
        daily = {term: values for term, values in self.slots.items() if term not in centres}
        own, theirs, reference = periods.match_days(layout, daily, sizes, self.control)
        start = level(theirs | {term: values[reference] for term, values in centres.items()})
        moved = level(own | centres) - start - (level(sums) - level(sums)[reference])
        changed = changed | (
            layout.across_arms(np.abs(moved) > _MOVED * np.hypot(plain.error, plain.error[reference])) > 0
        )
        if not changed.any():
            return plain
        sums = sums | {term: np.where(changed, values, sums[term]) for term, values in own.items()}
        fit = fit_to(sums).moved(np.where(changed, start, 1), np.where(changed, level(sums)[reference], 1))
        unmatched = changed & ~np.isfinite(start)
        return fit._replace(
            faults={"has no days in common with the control, or with the largest variant": unmatched} | fit.faults,
            remarks={**fit.remarks, "the split changed, so variants are compared within each day": changed},
        )

    def _remarks(self, fit: Fit, valid: NDArray[np.bool_]) -> Notes:
        layout, columns = self.layout, self.columns
        arms, valid_arms = layout.arms, layout.across_arms(valid)
        for column in ("prob_best", "expected_loss"):
            columns[column][(valid_arms < arms) | (arms == 1)] = np.nan
        keys = ["variant", *["time"] * layout.has_days, *["unit"] * self.settings.has_units]
        remarks = {
            "another variant has no estimate, so none can be called best": valid & (valid_arms < arms),
            "it is the only variant": arms == 1,
            OVERRULED: self.overruled,
            **unbounded(*(columns[column] for column in ("expected_loss", "lift", "lift_low", "lift_high"))),
            "rows with missing values are left out": (self.sums["rows"] < self.sums["all rows"]) & valid,
            "events with missing values are left out of their units": self.sums.get("partial", 0 * arms) > 0,
            f"rows with no {' or no '.join(keys)} are left out": layout.unplaced > 0,
            **{remark: rows & valid for remark, rows in fit.remarks.items()},
        }
        if isinstance(self.metric, Quantile):
            known = columns["mean_high"] - columns["mean"] < 1e-8 * np.abs(columns["mean"]) + 1e-48
            columns["mean_low"][known] = columns["mean_high"][known] = columns["mean"][known]
            from_zero = layout.across_arms((layout.variant == self.control) & (columns["mean"] == 0)) > 0
            for column in ("lift", "lift_low", "lift_high"):
                columns[column][from_zero] = np.nan
            remarks |= {"its quantile lies within a run of equal values": known, "there is no lift from 0": from_zero}
        for position, rows in fit.adjustment.unused.items() if fit.adjustment else ():
            name = self.metric._covariates[position]
            remarks[f"the covariate {name!r} differs between the variants far beyond chance, so it is not used"] = rows
        if self.settings.control is not None:
            is_control = layout.variant == self.control
            remarks["the control is absent"] = layout.across_arms(is_control) == 0
            remarks["the control has no estimate"] = valid & (layout.across_arms(is_control & ~valid) > 0)
        return remarks

    def _check_sizes(self, ratio: SampleRatio, valid: NDArray[np.bool_]) -> Notes:
        """The p-value is that of the totals, unless a further check fails."""
        layout, sums = self.layout, self.sums
        sizes, arms = sums.get("n", sums["all rows"]), layout.arms
        unsized = (layout.across_arms(sizes) == arms) & (arms > 1) & ("n" not in sums)
        p, further = np.where(unsized, np.nan, ratio.p_value(sizes)), {}
        if layout.has_days:
            further["on at least one day"] = ratio.worst_day(self.slots.get("n", self.slots["all rows"]))
        if not self.settings.flags_missing:
            further["among the rows that are left"] = ratio.p_value(size_of(sums))
        remarks = {
            "with one row for each variant, the sample-ratio check needs a column of users as n": unsized & valid,
            "a variant in the split has no rows here, which the sample-ratio check leaves out": ratio.lacks_an_arm,
        }
        for where, other in further.items():
            failed = remarks[f"the variants' sizes do not fit the split {where}"] = (other < MISMATCH) & (p >= MISMATCH)
            p = np.where(failed, other, p)
        self.columns["srm_p_value"], self.across_segments = p, ratio.across_segments(sizes)
        return remarks
