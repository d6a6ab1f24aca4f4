"""The rule for shipping, applied to the looks of a table. Its `stop` and `winner` columns and `decide` both come here.

A look is an experiment at the end of one day. The rules themselves are in `tossup.planning`, so that a table is judged
exactly as a simulated test is. This module feeds them a table's posteriors, in three steps.

1.  A `Requirement` says what one metric must show: a gain, or for a guardrail no loss beyond its margin.
2.  A `Standing` says whether each variant passes that, fails it, or is too far behind to pass in time.
3.  A `Ruling` combines the standings of all the metrics into a winner, and says whether to stop.

Arrays have an entry for each row of the layout of whole experiments. A method's `rows` say which of them to judge, and
the rest are False in its result.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.distributions import Beta
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.prior import is_auto
from tossup.planning.judging import best_arm_winner, checkpoints, single_look_boundaries
from tossup.planning.look import Look
from tossup.planning.sequential import Boundaries, ShippingRule, shipping_rule, standing
from tossup.planning.stop import AlwaysValid, Evidence, GroupSequential
from tossup.planning.traffic import information
from tossup.planning.verdicts import CONTROL, Requirement, Standing, verdicts
from tossup.tables.aggregate.keys import combine_codes, positions_by_code
from tossup.tables.estimate.sample_ratio import MISMATCH_P_VALUE
from tossup.tables.moments import least_by_code

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.estimate.batches import Batch, ResultColumns
    from tossup.tables.estimate.groupings import GroupingResult, Settings
    from tossup.tables.moments import Indices, Mask


class PlannedStanding(NamedTuple):
    """How one metric stands under a design."""

    standing: Standing
    is_over: Mask  # whether its planned days or sample have run out by then


class Ruling(NamedTuple):
    """What a rule says at each look."""

    is_winner: Mask  # the variant that ships, or the control if all of them have failed
    stop: Mask  # whether the test ends at that look


class History(NamedTuple):
    """A design's verdicts at each look."""

    standings: dict[str, Standing]  # by metric, with the verdicts of earlier looks that still stand
    is_over: Mask
    ruling: Ruling  # from those standings
    from_own_evidence: Ruling  # from each look's own evidence, as if there had been no verdict before


def requirements(metric: str, margins: Mapping[str, float], min_lift: float) -> dict[str, Requirement]:
    """Each metric's requirement, with that of the metric to improve first."""
    return {metric: Requirement(min_lift)} | {name: Requirement(-size, len(margins)) for name, size in margins.items()}


class Looks:
    """Every metric's posteriors: at each look if there is a design, and otherwise at the latest."""

    def __init__(self, whole: GroupingResult, settings: Settings) -> None:
        self.layout, self.settings = whole.layout, settings
        self.results = dict(zip(settings.metrics, whole.results, strict=True))
        variants = whole.keys.variant.values
        has_control = settings.control is not None and settings.control in variants
        self.is_control: Mask = whole.layout.variant == (variants.index(settings.control) if has_control else -1)

    @cached_property
    def _variants(self) -> Indices:
        """The number of variants besides the control in each row's experiment.

        They share its error rate, whether or not they have an estimate.
        """
        layout = self.layout
        counts = np.bincount(layout.group, layout.is_latest & ~self.is_control).astype(np.intp)
        return np.maximum(counts, 1)[layout.group]

    def by_rule(self, metric: str, requirement: Requirement, rule: ShippingRule, rows: Mask) -> Standing:
        """One metric's standing at looks that have no design behind them."""
        lift_prior = None if requirement.guardrails else self.settings.lift_priors.get(metric)
        boundaries = single_look_boundaries(rule, requirement, int(self._variants[rows].max()))
        return self._standing(metric, requirement, rule, boundaries, rows, lift_prior, prior="auto")

    def history(
        self, asked: Mapping[str, Requirement], design: Design, rows: Mask, *, is_final: bool = False
    ) -> History:
        """Apply a design's shipping rule at every look of the experiments that have these rows.

        Once a look has named a winner, that verdict carries over to later looks that name none. But a guardrail must
        pass on each look's own evidence.
        """
        metric, layout = next(iter(asked)), self.layout
        planned = {name: self._by_design(name, each, design, rows, is_final=is_final) for name, each in asked.items()}
        from_own_evidence = self.ruling(metric, list(planned.values()), rows)
        named_at = self._latest_marked(layout.any_arm(from_own_evidence.is_winner))
        was_named = named_at >= 0
        passed_all = np.all([each.standing.passes for each in planned.values()], axis=0)[named_at] & was_named
        control_was_kept = layout.any_arm(from_own_evidence.is_winner & self.is_control)[named_at] & was_named
        for name, ((passes, fails, is_futile), is_over) in planned.items():
            passed_earlier = passed_all & (name == metric)
            failed_earlier = control_was_kept & fails[named_at]
            carried = Standing(
                passes=(passes | passed_earlier) & ~fails,
                fails=(fails | failed_earlier) & ~passes,
                is_futile=is_futile & ~passed_earlier,
            )
            planned[name] = PlannedStanding(self.unless_reversed(name, asked[name], carried), is_over)
        standings = {name: each.standing for name, each in planned.items()}
        ruling = self.ruling(metric, list(planned.values()), rows)
        return History(standings, planned[metric].is_over, ruling, from_own_evidence)

    def unless_reversed(self, metric: str, requirement: Requirement, found: Standing) -> Standing:
        """A pass or a failure from an earlier day lapses if the estimate is now on the other side, or is missing."""
        columns = self.results[metric].columns
        lift = columns.get("own_lift", columns["lift"]) if requirement.guardrails else columns["lift"]
        excess = (-lift if self.settings.metrics[metric].minimize else lift) - requirement.least_gain
        return Standing(found.passes & (excess >= 0), found.fails & (excess <= 0), found.is_futile)

    def _latest_marked(self, is_marked: Mask) -> Indices:
        """For each row, the latest of its arm's marked rows up to then, or -1."""
        arm = self.layout.arm
        by_arm = np.argsort(arm, kind="stable")
        position = np.maximum.accumulate(np.where(is_marked[by_arm], np.arange(len(arm)), -1))
        latest = by_arm[position]
        is_of_same_arm = (position >= 0) & (arm[latest] == arm[by_arm])
        found = np.empty(len(arm), np.intp)
        found[by_arm] = np.where(is_of_same_arm, latest, -1)
        return found

    def _by_design(
        self, metric: str, requirement: Requirement, design: Design, rows: Mask, *, is_final: bool = False
    ) -> PlannedStanding:
        """One metric's standing at each look, against the design's boundaries for that day."""
        rule = shipping_rule(design.stop)
        assert rule is not None
        lift_prior, prior = design.lift_prior, design.prior
        if requirement.guardrails:  # A prior that large lifts are rare must not excuse a harm.
            lift_prior, prior = None, "auto"
        boundaries, is_over = self._checkpoints(metric, requirement, design, rows, is_final=is_final)
        found = self._standing(metric, requirement, rule, boundaries, rows, lift_prior, prior)
        is_past_end = is_over & is_over[self.layout.previous] & (self.layout.previous >= 0)
        if not isinstance(rule, GroupSequential) or not is_past_end.any():
            return PlannedStanding(found, is_over)

        # A group-sequential test has spent all of its error by its last planned look. So that look's standing holds
        # afterwards, unless later data are enough for an always-valid test, which needs no plan.
        unplanned = AlwaysValid(1 / rule.alpha)
        boundaries = single_look_boundaries(unplanned, requirement, self._variants)
        since = self._standing(metric, requirement, unplanned, boundaries, is_past_end, lift_prior, prior)
        size, arm = self.layout.size, self.layout.arm
        last_planned = least_by_code(arm, np.where(is_over, np.arange(size), size - 1))[arm]
        judged_at = np.where(is_past_end, last_planned, np.arange(size)).astype(np.intp)
        ended = Standing(*(each[judged_at] for each in found))
        passes = since.passes | (ended.passes & ~since.fails)
        fails = since.fails | (ended.fails & ~since.passes)
        return PlannedStanding(Standing(passes, fails, ended.is_futile & ~passes), is_over)

    def best_arms(self, metric: str, design: Design, rows: Mask) -> Ruling:
        """Apply a rule that looks for the best arm, and has no control. While an arm has no estimate, nobody wins."""
        is_winner, days = np.zeros(self.layout.size, bool), self.results[metric].columns["days_run"]
        for batch in self._batches(metric, rows):
            look = self._look(metric, batch.for_evidence(), design.lift_prior, design.prior)
            chosen = best_arm_winner(design, look, days[batch.rows[:, 0]])
            is_complete = self.layout.arms[batch.rows] == batch.rows.shape[1]
            is_winner[batch.rows] = (np.arange(batch.rows.shape[1]) == chosen[:, np.newaxis]) & is_complete
        return Ruling(is_winner, rows & ((days >= design.max_days) | self.layout.any_arm(is_winner)))

    def ruling(self, metric: str, planned: Sequence[PlannedStanding], rows: Mask) -> Ruling:
        """Combine the standings of the metric to improve, and then of each guardrail.

        A test whose time is up goes on if a variant has passed, and a guardrail with a longer window is still to end.
        """
        layout = self.layout
        gain, *guardrails = planned
        chosen = np.flatnonzero(rows & ~self.is_control & layout.any_arm(self.is_control))
        is_winner, is_settled = np.zeros((2, layout.size), bool)
        if len(chosen):
            look = combine_codes(np.zeros(len(chosen), np.intp), layout.look[chosen])
            place = np.arange(len(chosen)) - np.searchsorted(look, look)

            def by_look(values: NDArray[Any], absent: float) -> NDArray[Any]:
                """The values with axes (look, variant). A variant that a look lacks counts as having failed."""
                table = np.full((look[-1] + 1, place.max() + 1), absent)
                table[look, place] = values[chosen]
                return table

            first, *others = (
                Standing(
                    passes=by_look(each.standing.passes, absent=False),
                    fails=by_look(each.standing.fails, absent=True),
                    is_futile=by_look(each.standing.is_futile, absent=False),
                )
                for each in planned
            )
            winner, settled = verdicts(first, others, lambda which: by_look(self.ranking_scores(metric), 0.0)[which])
            is_winner[chosen] = winner[look] == 1 + place  # `verdicts` numbers the variants from 1.
            is_settled[chosen] = settled[look]
            have_all_failed = np.zeros(layout.size, bool)
            have_all_failed[chosen] = winner[look] == CONTROL
            is_winner |= self.is_control & layout.any_arm(have_all_failed)
        is_awaited = np.any([~each.is_over for each in guardrails], axis=0) & layout.any_arm(gain.standing.passes)
        return Ruling(is_winner, layout.any_arm(is_settled) | (gain.is_over & ~is_awaited))

    def ranking_scores(self, metric: str) -> Floats:
        """A score to choose among variants that pass. The highest is best.

        It is the negative of the risk, since two variants' lifts may be of different days. The risk is unknown unless
        all arms have estimates, and then the lift is used.
        """
        columns = self.results[metric].columns
        gains = -columns["lift"] if self.settings.metrics[metric].minimize else columns["lift"]
        ranking_scores = np.where(np.isfinite(columns["expected_loss"]), -columns["expected_loss"], gains)
        return np.where(np.isnan(ranking_scores), -np.inf, ranking_scores)

    def design_columns(self, metric: str, design: Design) -> ResultColumns:
        """The table's `stop` and `winner` columns. A guardrail has no verdict of its own."""
        rows = np.ones(self.layout.size, bool)
        if metric in design.guardrails:
            return {"stop": ~rows, "winner": ~rows}
        if self.settings.control is None and isinstance(design.stop, AlwaysValid):  # then the best arm is the question
            design = replace(design, stop=Evidence(design.stop.threshold))
        if shipping_rule(design.stop) is None:
            is_winner, stop = self.best_arms(metric, design, rows)
        else:
            margins = {name: guardrail.margin for name, guardrail in design.guardrails.items()}
            is_winner, stop = self.history(requirements(metric, margins, design.min_lift), design, rows).ruling
            is_sound = ~self.layout.any_arm(self.results[metric].columns["srm_p_value"] < MISMATCH_P_VALUE)
            is_winner, stop = is_winner & is_sound, stop & is_sound
        return {"stop": stop, "winner": is_winner}

    def _checkpoints(
        self, metric: str, requirement: Requirement, design: Design, rows: Mask, *, is_final: bool
    ) -> tuple[Boundaries, Mask]:
        """The rule's boundaries for each row's look, and whether the planned days or sample have run out by then."""
        layout, starts = self.layout, self.layout.look_starts
        days, variants = self.results[metric].columns["days_run"][starts].astype(np.intp), self._variants[starts]
        asked = np.flatnonzero(rows[starts])
        boundaries, is_over = np.zeros((3, len(starts))), np.zeros(len(starts), bool)
        if isinstance(design.stop, GroupSequential):
            seen = self._information(metric)
            for positions in positions_by_code(
                combine_codes(np.zeros(len(asked), np.intp), layout.group[starts[asked]])
            ):
                own = asked[positions]
                found = checkpoints(
                    design, requirement, variants[own[0]], days[own], seen[own].cumsum(), is_final=is_final
                )
                boundaries[:, own], is_over[own] = found
        else:
            boundaries[:, asked], is_over[asked] = checkpoints(
                design, requirement, variants[asked], days[asked], is_final=is_final
            )
        return Boundaries(*boundaries[:, layout.look]), is_over[layout.look]

    def _information(self, metric: str) -> Floats:
        """The statistical information that each look's own day added. A day with an uneven split adds less."""
        layout, users = self.layout, self.results[metric].columns["n"]
        new = np.maximum(users - np.where(layout.previous >= 0, users[layout.previous], 0), 0)
        pairs = np.column_stack([layout.across_arms(new * self.is_control), new * ~self.is_control])
        return (layout.across_arms(information(pairs)) / self._variants)[layout.look_starts]

    def _standing(
        self,
        metric: str,
        requirement: Requirement,
        rule: ShippingRule,
        boundaries: Boundaries,
        rows: Mask,
        lift_prior: LiftPrior | None,
        prior: Any,
    ) -> Standing:
        """Hold each look's posterior, under these priors, against its boundaries."""
        found = np.zeros((3, self.layout.size), bool)
        for batch in self._batches(metric, rows):
            if batch.has_control:
                first = batch.rows[:, 0]
                look = self._look(
                    metric, batch.for_evidence() if isinstance(rule, AlwaysValid) else batch, lift_prior, prior
                )
                own = Boundaries(*(np.broadcast_to(each, self.layout.size)[first] for each in boundaries))
                found[:, batch.rows[:, 1:]] = standing(rule, look, requirement, own, self._variants[first])
        return Standing(*found)

    def _batches(self, metric: str, rows: Mask) -> Iterator[Batch]:
        """The batches of these rows' looks, where at least two arms have an estimate."""
        for batch in self.results[metric].judged:
            is_asked = rows[batch.rows[:, 0]]
            if batch.rows.shape[1] > 1 and is_asked.any():
                yield batch if is_asked.all() else batch.take(np.flatnonzero(is_asked))

    def _look(self, metric: str, batch: Batch, lift_prior: LiftPrior | None, prior: Any) -> Look:
        """A batch as the rules take it. `prior` is a design's, on rates. If it is "auto", the metric's own stands."""
        posterior, counts = batch.unpooled, self.results[metric].counts
        if isinstance(posterior, Beta) and counts is not None and not is_auto(prior):
            own = counts.take(batch.rows)
            posterior = Beta.from_counts(own.events, own.trials, prior)
        return Look(with_lift_prior(posterior, lift_prior), minimize=self.settings.metrics[metric].minimize)
