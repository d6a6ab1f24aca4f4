"""How an experiment is to be run: the fields of a `Design`, checked, and put for the kernel and for reports."""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tossup._checks import Floats, real_array, whole_number
from tossup._core.integrating.comparison import MAX_SHAPE
from tossup._core.serving.experiment import Allocation
from tossup.comparison.exact import check_range
from tossup.distributions import Beta
from tossup.distributions.prior import is_auto
from tossup.planning.stop import FixedHorizon, ProbBest, Rule

if TYPE_CHECKING:
    from collections.abc import Sequence

_MOST_DAYS = 100_000


@dataclass(frozen=True)
class Setup:
    """All of a `Design` that simulations and their results need. `Design` describes the fields."""

    visitors_per_day: int
    allocation: Literal["even", "thompson"] | Sequence[float] = "even"
    stop: Rule = ProbBest(0.95)  # noqa: RUF009 (it is frozen)
    _: KW_ONLY
    min_days: int = 1
    max_days: int = 365
    prior: Beta | tuple[float, float] | Literal["auto"] = "auto"
    refresh: Literal["day", "visitor"] = "day"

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
        check_range(self._belief())

    def _belief(self) -> Beta:
        return Beta.from_counts(0, 0, self.prior)

    def _protocol(self, limit: float | None) -> dict[str, Any]:
        thompson = Allocation.THOMPSON_DAILY if self.refresh == "day" else Allocation.THOMPSON_PER_VISITOR
        return {
            "allocation": thompson if self.allocation == "thompson" else Allocation.FIXED,
            "doubt": self.stop._doubt,
            "limit": self.stop._limit() if limit is None else limit,
            "tolerance": self.stop.threshold,
            "visitors": self.visitors_per_day,
            "first_day": self.min_days,
            "last_day": self.max_days,
            "auto_prior": is_auto(self.prior),
        }

    def _arms(self, count: int) -> Floats:
        """The prior's shapes and the share of traffic, for each arm."""
        prior = self._belief()
        weights = (
            np.ones(count) if isinstance(self.allocation, str) else np.divide(self.allocation, max(self.allocation))
        )
        if len(weights) != count or prior.batch_shape not in [(), (count,)]:
            raise ValueError(
                f"there are {count} rates, but {len(weights)} weights and a prior of shape {prior.batch_shape}"
            )
        return np.array(np.broadcast_arrays(prior.a, prior.b, weights / weights.sum()), order="C")

    def _describe(self) -> str:
        split = {"even": "split evenly", "thompson": f"Thompson sampling refreshed each {self.refresh}"}
        how = split[self.allocation] if isinstance(self.allocation, str) else f"split {list(self.allocation)}"
        prior = self._belief().describe_prior()
        return (
            f"Design: {self.visitors_per_day:,} visitors a day, {how}; {self.stop} from day {self.min_days} "
            f"to day {self.max_days}. Prior: {prior}."
        )

    def _to_dict(self) -> dict[str, Any]:
        return {
            "visitors_per_day": self.visitors_per_day,
            "allocation": self.allocation if isinstance(self.allocation, str) else list(self.allocation),
            "refresh": self.refresh,
            "stop": {"rule": type(self.stop).__name__, **asdict(self.stop)},  # type: ignore[call-overload]
            "min_days": self.min_days,
            "max_days": self.max_days,
            "description": self._describe(),
        }
