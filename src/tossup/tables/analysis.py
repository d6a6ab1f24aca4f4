"""`Analysis`: the table that `analyze` made, and the ways on from it to a decision."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import whole_number
from tossup._display import Result
from tossup.planning.guardrail import check_min_lift
from tossup.tables.estimate.batches import WITHOUT_PRIOR
from tossup.tables.estimate.groupings import by_period
from tossup.tables.estimate.sample_ratio import MISMATCH_P_VALUE
from tossup.tables.problem import DecisionProblem
from tossup.tables.recommendation import Recommendation, read_guardrails
from tossup.tables.render import joins, page, remarks, report
from tossup.tables.render.assembly import assemble, json_value
from tossup.tables.render.result_table import ResultTable
from tossup.tables.shipping import recommend

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike

    from tossup._display import Report
    from tossup.distributions import Integrable, LiftPrior, Pooled
    from tossup.planning import Design
    from tossup.tables.aggregate.histograms import Cap, GroupValues
    from tossup.tables.aggregate.joins import Join
    from tossup.tables.aggregate.passes import Aggregates
    from tossup.tables.looks import Looks
    from tossup.tables.metrics import Metric
    from tossup.tables.moments import Indices


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """What `analyze` found.

    Attributes
    ----------
    table : DataFrame
        From the caller's library, with a row for each experiment, segment, day, metric and variant. After the `by`,
        `segments` and `time` columns come ``metric``, ``variant``, ``n``, the arrays of a `Comparison`, the
        ``difference`` from the control with its interval, the ``finding``, ``srm_p_value`` and ``note``. A finding is
        "better", "worse" or "unclear", with false discoveries held to ``1 - level`` across the experiment's metrics and
        variants. Where a number is missing, other than the control's own contrasts, the note says why. With segments,
        ``overall`` marks the rows of the whole, whose segment is null. With several segment columns, ``split_by`` names
        those that a row has a value of. With a design, ``stop`` and ``winner`` give its verdict on the whole.
    metrics : mapping of str to Metric
        By their names in the table.
    by, segments : tuple of str
        The columns that name separate experiments, and those that name the parts of each.
    time : str or None
        The column of days, if there is one.
    unit : str or None
        The column of units, if rows were their events.
    mixed_units : int
        How many of those were in several variants, and left out.
    impossible_rows : mapping of str to int
        For each metric that has rows that cannot be, their number.
    join : Join or None
        Where metrics have `Events`, what the joins found. It has ``as_of``, ``waiting``, ``repeated_units``,
        ``incomplete_exposures`` and ``tables``. Each of those has its ``metrics``, its number of ``events``, how many
        of them are ``of_unknown_units`` and ``with_no_time``, and any time that it is ``silent_until`` or
        ``silent_after`` for too long to be chance.
    as_of : datetime, float or None
        The moment up to which events counted.
    waiting : mapping of str to int
        For each metric with a window, how many units do not count yet.
    control : object
        The variant that lifts are measured against, or None.
    level : float
        The probability that each interval holds.
    lift_priors : mapping of str to LiftPrior
        For the metrics that have one.
    design : Design or None
        As it was given.
    caps : mapping
        For each metric with a cap, and each experiment's tuple of values of `by`, an entry for each capped column.
        That has its ``column``, the cap's ``value``, and the ``share_of_values`` and ``share_of_total`` that it cut.
    source_notes : tuple of str
        From the command: what it skipped or assumed in reading the files.
    """

    table: Any
    metrics: Mapping[str, Metric]
    by: tuple[str, ...]
    segments: tuple[str, ...]
    time: str | None
    unit: str | None
    mixed_units: int
    impossible_rows: Mapping[str, int]
    join: Join | None
    control: Any
    level: float
    lift_priors: Mapping[str, LiftPrior]
    design: Design | None
    caps: Mapping[str, Mapping[GroupValues, tuple[Cap, ...]]]
    _results: ResultTable
    _aggregates: Aggregates  # for `periods`, which estimates again
    _looks: Looks  # for `decide`
    source_notes: tuple[str, ...] = ()

    @property
    def as_of(self) -> Any:
        """The moment up to which events counted, if any metric has them."""
        return None if self.join is None else self.join.as_of

    @property
    def waiting(self) -> Mapping[str, int]:
        """For each metric with a window, how many units do not count yet."""
        return self._results.waiting

    def rows(self, *, latest: bool = False) -> list[dict[str, Any]]:
        """The table as plain Python values, whichever library it came from.

        Parameters
        ----------
        latest : bool
            Whether to give only each segment's last day.

        Returns
        -------
        list of dict
            Each row by column name, with NaN for a missing number.
        """
        is_latest = self._results.columns["is_latest"]
        return self._results.rows(np.flatnonzero(is_latest) if latest else np.arange(len(is_latest)))

    def posterior(self, metric: str | None = None, *, where: Mapping[str, Any] | None = None) -> Integrable | Pooled:
        """One metric's latest posterior, for `decide`, `value_of_information`, `lift` and the plots.

        Parameters
        ----------
        metric : str, optional
            Its name, if there are several.
        where : mapping, optional
            A value for each column of `by`, to pick an experiment; and for one or all of `segments`, to pick a
            part of it.

        Returns
        -------
        Beta, Gamma, InverseGamma, StudentT or Pooled
            Its arms are named after the variants, with the control first. It is only a distribution, so where lower is
            better, say so again to whatever takes it.
        """
        results = self._results
        metric = results.metric_named(metric)
        is_chosen = results.select_group(where) & results.columns["is_latest"] & (results.columns["metric"] == metric)
        rows = np.flatnonzero(is_chosen)
        for row in results.rows(rows):
            if np.isnan(row["mean"]):
                raise ValueError(f"{metric} has no posterior for {row['variant']!r}: {row['note']}")
        return self._posterior_of_rows(metric, rows)

    def experiments(self, metric: str | None = None) -> list[Integrable]:
        """Every experiment's latest posterior, unpooled, less those with a sample-ratio mismatch.

        `LiftPrior.fit` learns from these.

        Parameters
        ----------
        metric : str, optional
            Its name, if there are several.

        Returns
        -------
        list of Beta, Gamma, InverseGamma or StudentT
            Batches, each of experiments with the same family and number of arms.
        """
        results = self._results
        overall = results.assembled.latest[results.metric_named(metric)][0]
        posteriors = []
        for batch in overall.batches:
            p_values = results.columns["srm_p_value"][overall.table_rows[batch.rows[:, 0]]]
            has_mismatch = p_values < MISMATCH_P_VALUE  # An unknown p-value is NaN, and is no mismatch.
            posteriors.append(batch.unpooled[~has_mismatch])
        return posteriors

    def periods(self, metric: str | None = None, *, days: int = 1) -> list[dict[str, Any]]:
        """Each period's own result, where the table has all the data up to each day.

        Parameters
        ----------
        metric : str, optional
            Its name, if there are several.
        days : int
            The length of a period, from each experiment's first day. With `unit`, a period has the units that were
            first seen in it, with all of their events.

        Returns
        -------
        list of dict
            As `rows` gives, for whole experiments and without any lift prior. The time is each period's first day.
        """
        results = self._results
        metric = results.metric_named(metric)
        days = whole_number(days, "days", 1)
        if self.time is None:
            raise ValueError("the analysis has no days; pass time= to analyze")
        with np.errstate(all="ignore"):
            periods = by_period(self._aggregates, results.split_plan, results.settings, metric, days)
        settings = replace(results.settings, columns=results.settings.columns._replace(segments=()))
        assembled = assemble([periods], [metric], settings.columns, self.level)
        every_row = np.arange(len(assembled.columns["n"]))
        return results._replace(assembled=assembled, settings=settings).rows(every_row)

    def decide(
        self,
        metric: str | None = None,
        guardrails: Mapping[str, float] | None = None,
        *,
        min_lift: float | None = None,
        final: bool = False,
        where: Mapping[str, Any] | None = None,
    ) -> Recommendation:
        """Say whether to ship a variant, keep the control, or go on testing.

        A variant ships if it beats the control, and every guardrail is shown to be within its margin. Of several such
        variants, the best ships. The evidence that this takes is set by the design's rule, if there is one. Otherwise
        the chance of a wrong verdict is under ``1 - level``, however often this is asked. Nothing ships on a
        sample-ratio mismatch.

        Parameters
        ----------
        metric : str, optional
            The one to improve, if there are several.
        guardrails : mapping of str to float, optional
            The relative worsening that each other metric may suffer: 0.02 is 2%. By default, those of the design.
        min_lift : float, optional
            The least gain that is worth shipping: by default the design's, or 0. A variant ships only if its estimate
            reaches that, and is ruled out once it is shown to fall short. If it is negative, a variant need not beat
            the control, but must be shown to be at most that much worse.
        final : bool
            Whether the test has run for a length that was fixed beforehand, and this is the only look. Less evidence
            is then enough, and a variant that lacks it is given up.
        where : mapping, optional
            A value for each column of `by`, to pick an experiment.

        Returns
        -------
        Recommendation
            Its `action` is the variant to ship, the control to keep it, or None; and its `reason` says why.

        Examples
        --------
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"page": ["old", "new"], "views": [9000, 9000], "sales": [360, 480]})
        >>> result = ts.analyze(frame, "page", ts.Conversion("sales", trials="views"), control="old")
        >>> result.decide().action
        'new'
        """
        if self.control is None:
            raise ValueError("a decision needs a control to keep; pass control= to analyze")
        if metric is None and len(self._to_improve()) == 1:
            metric = self._to_improve()[0]
        if min_lift is None:
            min_lift = 0.0 if self.design is None else self.design.min_lift
        results, columns = self._results, self._results.columns
        metric = results.metric_named(metric)
        in_experiment = results.select_experiment(where)
        is_latest = in_experiment & columns["is_latest"]
        hidden = ["fades", *(f"own_{name}" for name in WITHOUT_PRIOR)]
        overall_rows = results.rows(np.flatnonzero(is_latest & columns["overall"]), *hidden)
        segment_rows = results.rows(np.flatnonzero(is_latest & ~columns["overall"] & (columns["metric"] == metric)))
        problem = DecisionProblem(
            results=results,
            looks=self._looks,
            rows=in_experiment[results.assembled.latest[metric][0].table_rows],
            latest={(row["metric"], row["variant"]): row for row in overall_rows},
            segment_rows=segment_rows,
            metric=metric,
            margins=read_guardrails(guardrails, metric, results),
            min_lift=check_min_lift(min_lift),
            final=bool(final),
            has_mismatch=results.has_mismatch(is_latest),
            where=dict(where or {}),
        )
        return recommend(problem)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Numbers that are missing or infinite become None.

        Returns
        -------
        dict
            With the keys "control", "level", "priors", "lift_priors", "caps", "join", "summary", "warnings",
            "source_notes" and "rows".
        """
        return {
            "control": json_value(self.control),
            "level": self.level,
            "priors": {name: metric.prior_text for name, metric in self.metrics.items()},
            "lift_priors": {name: prior.to_dict() for name, prior in self.lift_priors.items()},
            "caps": [
                {"metric": name, "where": dict(zip(self.by, map(json_value, label), strict=True)), **cap._asdict()}
                for name, by_experiment in self.caps.items()
                for label, caps in by_experiment.items()
                for cap in caps
            ],
            "join": None if self.join is None else joins.as_json(self.join),
            "summary": remarks.summary(self._results),
            "warnings": [caution.text for caution in remarks.cautions(self._results)],
            "source_notes": list(self.source_notes),
            "rows": [
                {name: json_value(v) for name, v in row.items()} | {"note": row["note"] or None} for row in self.rows()
            ],
        }

    def to_html(
        self,
        path: str | PathLike[str] | None = None,
        decision: Recommendation | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        title: str | None = None,
    ) -> str:
        """Write one self-contained page, for readers who have not seen the data. Jupyter shows the same.

        Parameters
        ----------
        path : str or path, optional
            Where to save it.
        decision : Recommendation, optional
            From `decide`. By default it is on the first metric that is not one of the design's guardrails.
        where : mapping, optional
            A value for each column of `by`, to pick an experiment. Without it, the page lists them.
        title : str, optional
            The experiment's name. By default the title names its variants.

        Returns
        -------
        str
            The page.
        """
        text = page.document(self._page(decision, where, title))
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    def _repr_html_(self) -> str:
        return self._page(decision=None, where=None, title=None).body

    def _report(self) -> Report:
        return report.printed(self._results_with_source_notes())

    def _results_with_source_notes(self) -> ResultTable:
        """The command sets `source_notes` after `analyze` has returned."""
        return self._results._replace(source_notes=self.source_notes)

    def _page(self, decision: Recommendation | None, where: Mapping[str, Any] | None, title: str | None) -> page.Page:
        if not isinstance(decision, Recommendation | None):
            raise TypeError(f"decision must be what decide returns, not {decision!r}")
        if where is None and decision is not None:
            where = decision.where
        results = self._results_with_source_notes()
        if self.by and not where and results.count_experiments() > 1:
            return page.listing(results, title)
        if decision is None and self.control is not None:
            decision = self.decide(self._to_improve()[0], where=where)
        return page.experiment(results, results.select_experiment(where), decision, title)

    def _to_improve(self) -> list[str]:
        """The metrics that are not guardrails of the design."""
        return [name for name in self.metrics if self.design is None or name not in self.design.guardrails]

    def _posterior_of_rows(self, metric: str, rows: Indices) -> Integrable | Pooled:
        """Find the batch that holds these rows of the table, which are one group's, and cut their posterior from it."""
        for batches, table_rows in self._results.assembled.latest[metric]:
            for batch in batches:
                match = np.flatnonzero(np.isin(table_rows[batch.rows[:, 0]], rows))
                if not len(match):
                    continue
                look = batch.take(match)
                arms = look.unpooled[0]
                names = [row["variant"] for row in self._results.rows(table_rows[look.rows[0]])]
                prior = replace(arms.prior, trial_worth=float(look.trial_worth.mean()))  # type: ignore[type-var]
                arms = arms.from_parameters(np.asarray(arms.parameters), prior).with_names(names)
                return look._replace(unpooled=arms).posterior()
        raise AssertionError("every row with an estimate is in a batch")
