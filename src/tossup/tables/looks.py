"""The rule for shipping, applied to the looks of a table. Its `stop` and `winner` columns and `decide` both come here.

Arrays have an entry for each of the layout's rows, of whole experiments. Those that were not asked about are False.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.distributions import Beta
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.prior import is_auto
from tossup.planning.judging import best_arm, checkpoints, one_look
from tossup.planning.look import Look
from tossup.planning.sequential import Boundaries, ShippingRule, shipping_rule, standing
from tossup.planning.stop import AlwaysValid, Evidence, GroupSequential
from tossup.planning.traffic import information
from tossup.planning.verdicts import CONTROL, Requirement, Standing, verdicts
from tossup.tables.aggregate.keys import combined, positions_by_code
from tossup.tables.estimate.sample_ratio import MISMATCH
from tossup.tables.moments import least_by_code

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from tossup._checks import Floats
    from tossup.planning import Design
    from tossup.tables.estimate.batches import Batch, Columns
    from tossup.tables.estimate.groupings import Findings, Settings
    from tossup.tables.moments import Indices, Mask


class Planned(NamedTuple):
    """How one metric stands under a design."""

    standing: Standing
    is_over: Mask  # whether its planned days or sample have run out by then


class Ruling(NamedTuple):
    is_winner: Mask  # the variant that ships, or the control if all of them have failed
    stop: Mask  # whether the test ends at that look


class History(NamedTuple):
    """A design's verdicts at each look."""

    standings: dict[str, Standing]  # by metric, with the verdicts of earlier looks that still stand
    is_over: Mask
    ruling: Ruling  # from those standings
    afresh: Ruling  # from each look's own evidence, as if there had been no verdict before


def requirements(metric: str, margins: Mapping[str, float], min_lift: float) -> dict[str, Requirement]:
    """By metric, with the one to improve first."""
    return {metric: Requirement(min_lift)} | {name: Requirement(-size, len(margins)) for name, size in margins.items()}


class Looks:
    """Every metric's posteriors: at each look if there is a design, and otherwise at the latest."""

    def __init__(self, whole: Findings, settings: Settings) -> None:
        self.layout, self.settings = whole.layout, settings
        self.results = dict(zip(settings.metrics, whole.results, strict=True))
        variants = whole.keys.variant.values
        has_control = settings.control is not None and settings.control in variants
        self.is_control: Mask = whole.layout.variant == (variants.index(settings.control) if has_control else -1)

    @cached_property
    def _variants(self) -> Indices:
        """How many each row's experiment has had. They share its error rate, whether or not they have an estimate."""
        layout = self.layout
        counts = np.bincount(layout.group, layout.is_latest & ~self.is_control).astype(np.intp)
        return np.maximum(counts, 1)[layout.group]

    def by_rule(self, metric: str, requirement: Requirement, rule: ShippingRule, rows: Mask) -> Standing:
        """At looks that have no plan behind them."""
        lift_prior = None if requirement.guardrails else self.settings.lift_priors.get(metric)
        boundaries = one_look(rule, requirement, int(self._variants[rows].max()))
        return self._standing(metric, requirement, rule, boundaries, rows, lift_prior, "auto")

    def history(
        self, asked: Mapping[str, Requirement], design: Design, rows: Mask, *, is_final: bool = False
    ) -> History:
        """Under a shipping rule, at all of the looks of the experiments that have these rows.

        The latest winner stands on later looks that name none. But a guardrail must pass on each look's own evidence.
        """
        metric, layout = next(iter(asked)), self.layout
        planned = {name: self._by_design(name, each, design, rows, is_final=is_final) for name, each in asked.items()}
        afresh = self.ruling(metric, list(planned.values()), rows)
        then = self._latest_marked(layout.any_arm(afresh.is_winner))
        could_ship = np.all([each.standing.passes for each in planned.values()], axis=0)[then] & (then >= 0)
        was_kept = layout.any_arm(afresh.is_winner & self.is_control)[then] & (then >= 0)
        for name, ((passes, fails, is_futile), is_over) in planned.items():
            passed, failed = could_ship & (name == metric), was_kept & fails[then]
            carried = Standing((passes | passed) & ~fails, (fails | failed) & ~passes, is_futile & ~passed)
            planned[name] = Planned(self.unless_reversed(name, asked[name], carried), is_over)
        standings = {name: each.standing for name, each in planned.items()}
        return History(standings, planned[metric].is_over, self.ruling(metric, list(planned.values()), rows), afresh)

    def unless_reversed(self, metric: str, requirement: Requirement, found: Standing) -> Standing:
        """A pass or a failure from an earlier day lapses if the estimate is now on the other side, or is missing."""
        columns = self.results[metric].columns
        lift = columns.get("own_lift", columns["lift"]) if requirement.guardrails else columns["lift"]
        excess = (-lift if self.settings.metrics[metric].minimize else lift) - requirement.least_gain
        return Standing(found.passes & (excess >= 0), found.fails & (excess <= 0), found.is_futile)

    def _latest_marked(self, is_marked: Mask) -> Indices:
        """For each row, the latest of its arm's marked rows up to then, or -1."""
        arm = self.layout.arm
        by_arm, found = np.argsort(arm, kind="stable"), np.empty(len(arm), np.intp)
        place = np.maximum.accumulate(np.where(is_marked[by_arm], np.arange(len(arm)), -1))
        found[by_arm] = np.where((place >= 0) & (arm[by_arm[place]] == arm[by_arm]), by_arm[place], -1)
        return found

    def _by_design(
        self, metric: str, requirement: Requirement, design: Design, rows: Mask, *, is_final: bool = False
    ) -> Planned:
        rule, priors = shipping_rule(design.stop), (design.lift_prior, design.prior)
        assert rule is not None
        if requirement.guardrails:  # a prior that large lifts are rare must not excuse a harm
            priors = None, "auto"
        boundaries, is_over = self._checkpoints(metric, requirement, design, rows, is_final=is_final)
        found = self._standing(metric, requirement, rule, boundaries, rows, *priors)
        is_past = is_over & is_over[self.layout.previous] & (self.layout.previous >= 0)
        if not isinstance(rule, GroupSequential) or not is_past.any():
            return Planned(found, is_over)

        # Its error is all spent, so its last look stands, unless evidence that needs no plan has come in since.
        later = AlwaysValid(1 / rule.alpha)
        since = self._standing(
            metric, requirement, later, one_look(later, requirement, self._variants), is_past, *priors
        )
        size = self.layout.size
        last = least_by_code(self.layout.arm, np.where(is_over, np.arange(size), size - 1))[self.layout.arm]
        ended = Standing(*(each[np.where(is_past, last, np.arange(size)).astype(np.intp)] for each in found))
        passes, fails = since.passes | (ended.passes & ~since.fails), since.fails | (ended.fails & ~since.passes)
        return Planned(Standing(passes, fails, ended.is_futile & ~passes), is_over)

    def best_arms(self, metric: str, design: Design, rows: Mask) -> Ruling:
        """By a rule that has no control. While an arm has no estimate, nobody wins."""
        is_winner, days = np.zeros(self.layout.size, bool), self.results[metric].columns["days_run"]
        for batch in self._batches(metric, rows):
            look = self._look(metric, batch.for_evidence(), design.lift_prior, design.prior)
            chosen = best_arm(design, look, days[batch.rows[:, 0]])
            is_complete = self.layout.arms[batch.rows] == batch.rows.shape[1]
            is_winner[batch.rows] = (np.arange(batch.rows.shape[1]) == chosen[:, np.newaxis]) & is_complete
        return Ruling(is_winner, rows & ((days >= design.max_days) | self.layout.any_arm(is_winner)))

    def ruling(self, metric: str, planned: Sequence[Planned], rows: Mask) -> Ruling:
        """From the metric to improve, and then each guardrail. One with a longer window may be waited for."""
        layout, (gain, *guardrails) = self.layout, planned
        chosen = np.flatnonzero(rows & ~self.is_control & layout.any_arm(self.is_control))
        is_winner, is_settled = np.zeros((2, layout.size), bool)
        if len(chosen):
            look = combined(np.zeros(len(chosen), np.intp), layout.look[chosen])
            place = np.arange(len(chosen)) - np.searchsorted(look, look)

            def by_look(values: Any, absent: Any) -> Any:
                """With axes (look, variant). A variant that a look lacks is as one that has failed."""
                table = np.full((look[-1] + 1, place.max() + 1), absent)
                table[look, place] = values[chosen]
                return table

            first, *others = (Standing(*map(by_look, each.standing, (False, True, False))) for each in planned)
            winner, settled = verdicts(first, others, lambda which: by_look(self.merits(metric), 0.0)[which])
            is_winner[chosen], is_settled[chosen] = winner[look] == 1 + place, settled[look]
            have_all_failed = np.zeros(layout.size, bool)
            have_all_failed[chosen] = winner[look] == CONTROL
            is_winner |= self.is_control & layout.any_arm(have_all_failed)
        is_awaited = np.any([~each.is_over for each in guardrails], axis=0) & layout.any_arm(gain.standing.passes)
        return Ruling(is_winner, layout.any_arm(is_settled) | (gain.is_over & ~is_awaited))

    def merits(self, metric: str) -> Floats:
        """Risk comes before lift, since two variants' lifts may be of different days. It needs all of the arms."""
        columns = self.results[metric].columns
        gains = -columns["lift"] if self.settings.metrics[metric].minimize else columns["lift"]
        merits = np.where(np.isfinite(columns["expected_loss"]), -columns["expected_loss"], gains)
        return np.where(np.isnan(merits), -np.inf, merits)

    def design_columns(self, metric: str, design: Design) -> Columns:
        """The table's. A guardrail has no verdict of its own."""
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
            is_sound = ~self.layout.any_arm(self.results[metric].columns["srm_p_value"] < MISMATCH)
            is_winner, stop = is_winner & is_sound, stop & is_sound
        return {"stop": stop, "winner": is_winner}

    def _checkpoints(
        self, metric: str, requirement: Requirement, design: Design, rows: Mask, *, is_final: bool
    ) -> tuple[Boundaries, Mask]:
        layout, starts = self.layout, self.layout.look_starts
        days, variants = self.results[metric].columns["days_run"][starts].astype(np.intp), self._variants[starts]
        asked = np.flatnonzero(rows[starts])
        boundaries, is_over = np.zeros((3, len(starts))), np.zeros(len(starts), bool)
        if isinstance(design.stop, GroupSequential):
            seen = self._information(metric)
            for positions in positions_by_code(combined(np.zeros(len(asked), np.intp), layout.group[starts[asked]])):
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
        """What each look's own day added. Variants are compared within days, so an uneven day tells less."""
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
        lift_prior: Any,
        prior: Any,
    ) -> Standing:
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
        """Those of these rows' looks in which two arms or more have an estimate."""
        for batch in self.results[metric].judged:
            is_asked = rows[batch.rows[:, 0]]
            if batch.rows.shape[1] > 1 and is_asked.any():
                yield batch if is_asked.all() else batch.take(np.flatnonzero(is_asked))

    def _look(self, metric: str, batch: Batch, lift_prior: Any, prior: Any) -> Look:
        """`prior` is a design's, on conversion rates. If it is "auto", the metric's own stands."""
        posterior, counts = batch.unpooled, self.results[metric].counts
        if isinstance(posterior, Beta) and counts is not None and not is_auto(prior):
            posterior = Beta.from_counts(*counts.take(batch.rows)[:2], prior)
        return Look(with_lift_prior(posterior, lift_prior), minimize=self.settings.metrics[metric].minimize)
