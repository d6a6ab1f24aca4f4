"""How an experiment is to be run: the fields of a `Design`, checked, and put for simulations and for reports."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tossup._checks import Floats, real_array, whole_number
from tossup._core.integrating.comparison import MAX_SHAPE
from tossup.comparison.exact import check_range
from tossup.distributions import Beta, LiftPrior
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.prior import is_auto
from tossup.planning.allocation import Allocation, ConstantThompson, DailyThompson
from tossup.planning.outcomes import Conversions, Outcome
from tossup.planning.stop import Evidence, FixedHorizon, Rule

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.distributions import Prior

_MOST_DAYS = 100_000


@dataclass(frozen=True)
class Setup:
    """All of a `Design` that simulations and their results need. `Design` describes the fields."""

    visitors_per_day: int
    allocation: Literal["even", "thompson"] | Sequence[float] = "even"
    stop: Rule = Evidence()  # noqa: RUF009 (it is frozen)
    _: KW_ONLY
    min_days: int = 1
    max_days: int = 365
    prior: Beta | tuple[float, float] | Literal["auto"] = "auto"
    refresh: Literal["day", "visitor"] = "day"
    minimize: bool = False
    lift_prior: LiftPrior | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        if not isinstance(self.stop, Rule):
            raise TypeError(f"stop must be a rule, such as tossup.stop.ProbBest(0.95), not {self.stop!r}")
        for name in ("visitors_per_day", "min_days", "max_days"):
            fields[name] = whole_number(fields[name], name, 1)
        if isinstance(self.stop, FixedHorizon):
            fields["min_days"] = fields["max_days"] = self.stop.days
        if not self.min_days <= self.max_days <= _MOST_DAYS:
            raise ValueError(f"max_days must be from min_days ({self.min_days}) to {_MOST_DAYS:,}, not {self.max_days}")
        if self.visitors_per_day * self.max_days > MAX_SHAPE / 2:
            raise ValueError(f"visitors_per_day times max_days must be at most {MAX_SHAPE / 2:g}")

        if not isinstance(self.allocation, str):
            weights = real_array(self.allocation, "allocation")
            if weights.ndim != 1 or not weights.size or not (np.isfinite(weights) & (weights > 0)).all():
                raise ValueError(f"allocation's weights must be a list of positive numbers, not {self.allocation!r}")
            fields["allocation"] = tuple(weights.tolist())
        elif self.allocation not in ("even", "thompson"):
            raise ValueError(f"allocation must be 'even', 'thompson' or a list of weights, not {self.allocation!r}")
        if self.refresh not in ("day", "visitor"):
            raise ValueError(f"refresh must be 'day' or 'visitor', not {self.refresh!r}")
        if self.refresh == "visitor" and self.allocation != "thompson":
            raise ValueError("refresh='visitor' applies only to allocation='thompson'")
        fields["minimize"] = bool(self.minimize)
        check_range(self._belief())
        with_lift_prior(Beta(1, 1), self.lift_prior)

    def _belief(self) -> Beta:
        return Beta.from_counts(0, 0, self.prior)

    def _prior(self, outcome: Outcome, arms: int) -> Prior | None:
        """None for "auto"."""
        if is_auto(self.prior):
            return None
        if not isinstance(outcome, Conversions):
            raise ValueError("the design's prior is for conversion rates; leave it out for any other metric")
        if (shape := self._belief().batch_shape) not in [(), (arms,)]:
            raise ValueError(f"there are {arms} rates, but a prior of shape {shape}")
        return self._belief().prior

    def _arms(self, given: int | None) -> int:
        return given if given is not None else 2 if isinstance(self.allocation, str) else len(self.allocation)

    def _shares(self, arms: int) -> Floats:
        """Of the traffic, to begin with."""
        is_even = isinstance(self.allocation, str)
        weights = np.ones(arms) if is_even else np.divide(self.allocation, max(self.allocation))
        if len(weights) != arms:
            raise ValueError(f"there are {arms} rates, but {len(weights)} weights")
        shares: Floats = weights / weights.sum()
        return shares

    def _allocation(self, outcome: Outcome) -> Allocation:
        if self.refresh == "visitor" and not isinstance(outcome, Conversions):
            raise ValueError("refresh='visitor' simulates only conversions, with no covariate; use refresh='day'")
        thompson = DailyThompson if self.refresh == "day" else ConstantThompson
        kind = thompson if self.allocation == "thompson" else Allocation
        return kind(self.visitors_per_day, outcome.slices, self.minimize)

    def _describe(self, outcome: Outcome | None = None) -> str:
        split = {"even": "split evenly", "thompson": f"Thompson sampling refreshed each {self.refresh}"}
        how = split[self.allocation] if isinstance(self.allocation, str) else f"split {list(self.allocation)}"
        has_prior = self.lift_prior or outcome is None or outcome.statistics == 2
        prior = f" Prior: {self.lift_prior or self._belief().describe_prior()}." if has_prior else ""
        return (
            f"Design: {self.visitors_per_day:,} visitors a day, {how}; {self.stop} from day {self.min_days} "
            f"to day {self.max_days}.{prior}{' Lower is better.' * self.minimize}"
        )

    def _to_dict(self) -> dict[str, Any]:
        prior = self.lift_prior
        return {
            "visitors_per_day": self.visitors_per_day,
            "allocation": self.allocation if isinstance(self.allocation, str) else list(self.allocation),
            "refresh": self.refresh,
            "stop": {"rule": type(self.stop).__name__, **({} if self.stop._is_custom else vars(self.stop))},
            "min_days": self.min_days,
            "max_days": self.max_days,
            "prior": "auto" if is_auto(self.prior) else np.asarray(self._belief().parameters).tolist(),
            "minimize": self.minimize,
            "lift_prior": prior and prior.to_dict(),
            "description": self._describe(),
        }
