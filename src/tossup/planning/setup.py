"""How an experiment is to be run: the fields of a `Design`, checked, and put for simulations and for reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tossup._checks import whole_number
from tossup._core.integrating.comparison import MAX_SHAPE
from tossup._display import frozen
from tossup.comparison.exact import check_range
from tossup.distributions import Beta, LiftPrior
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.prior import is_auto
from tossup.planning.allocation import Allocation, ConstantThompson, DailyThompson
from tossup.planning.guardrail import Guardrail, check_min_lift
from tossup.planning.outcomes import Conversions, Outcome
from tossup.planning.ramp import Ramp
from tossup.planning.sequential import MOST_LOOKS, shipping_rule
from tossup.planning.stop import AlwaysValid, FixedHorizon, GroupSequential, Rule
from tossup.planning.traffic import fixed_arms, read_allocation

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.distributions import Prior

_MOST_DAYS = 100_000


@dataclass(frozen=True)
class Setup:
    """All of a `Design` that simulations and their results need. `Design` describes the fields."""

    visitors_per_day: int
    allocation: Literal["even", "thompson"] | Sequence[float] | Ramp = "even"
    stop: Rule = AlwaysValid()  # noqa: RUF009 (it is frozen)
    _: KW_ONLY
    min_days: int = 1
    max_days: int = 365
    prior: Beta | tuple[float, float] | Literal["auto"] = "auto"
    refresh: Literal["day", "visitor"] = "day"
    minimize: bool = False
    lift_prior: LiftPrior | None = None
    min_lift: float = 0.0
    guardrails: Mapping[str, Guardrail] = field(default_factory=dict, hash=False)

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

        fields["allocation"] = read_allocation(self.allocation)
        if self.refresh not in ("day", "visitor"):
            raise ValueError(f"refresh must be 'day' or 'visitor', not {self.refresh!r}")
        if self.refresh == "visitor" and self.allocation != "thompson":
            raise ValueError("refresh='visitor' applies only to allocation='thompson'")
        fields["minimize"] = bool(self.minimize)
        check_range(self._belief())
        with_lift_prior(Beta(1, 1), self.lift_prior)

        guardrails = {} if self.guardrails is None else self.guardrails
        if not (isinstance(guardrails, Mapping) and all(isinstance(each, Guardrail) for each in guardrails.values())):
            example = "{'errors': Guardrail(baseline=0.1, margin=0.02, minimize=True)}"
            raise TypeError(f"a design's guardrails must be such as {example}, not {guardrails!r}")
        fields["guardrails"] = frozen({str(name): guardrail for name, guardrail in guardrails.items()})
        fields["min_lift"] = check_min_lift(self.min_lift)
        self._check_rule()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"guardrails": dict(self.guardrails)}  # pickle refuses a read-only mapping

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, guardrails=frozen(state["guardrails"]))

    def _check_rule(self) -> None:
        """That it suits the rest of the design."""
        name = type(self.stop).__name__
        if (self.guardrails or self.min_lift) and shipping_rule(self.stop) is None:
            raise ValueError(f"guardrails and min_lift need a control, but {name} has none; leave stop out")
        if isinstance(self.stop, GroupSequential):
            if self.allocation == "thompson":
                raise ValueError(
                    f"{name} needs a split that is fixed beforehand; for Thompson sampling, leave stop out"
                )
            if self.max_days > MOST_LOOKS:
                raise ValueError(f"{name} takes a max_days of at most {MOST_LOOKS:,}, not {self.max_days:,}")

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
        return given if given is not None else fixed_arms(self.allocation) or 2

    def _allocation(self, outcome: Outcome) -> Allocation:
        if self.refresh == "visitor" and not isinstance(outcome, Conversions):
            raise ValueError("refresh='visitor' simulates only conversions, with no covariate; use refresh='day'")
        thompson = DailyThompson if self.refresh == "day" else ConstantThompson
        kind = thompson if self.allocation == "thompson" else Allocation
        return kind(self.visitors_per_day, outcome.slices, self.minimize)

    def _describe(self, outcome: Outcome | None = None) -> str:
        if isinstance(self.allocation, Ramp):
            steps = (f"{dict(split)} from day {day}" for day, split in self.allocation.steps)
            split = f"split {', then '.join(steps)}"
        elif isinstance(self.allocation, str):
            split = "split evenly" if self.allocation == "even" else f"Thompson sampling refreshed each {self.refresh}"
        else:
            split = f"split {list(self.allocation)}"
        days = f"from day {self.min_days} to day {self.max_days}"
        sentences = [f"Design: {self.visitors_per_day:,} visitors a day, {split}; {self.stop} {days}."]
        if self.lift_prior or outcome is None or outcome.statistics == 2:
            sentences.append(f"Prior: {self.lift_prior or self._belief().describe_prior()}.")
        if self.minimize:
            sentences.append("Lower is better.")
        if self.min_lift > 0:
            sentences.append(f"A variant's estimate must gain {100 * self.min_lift:g}%.")
        elif self.min_lift < 0:
            sentences.append(f"A variant may be up to {-100 * self.min_lift:g}% worse.")
        for name, guardrail in self.guardrails.items():
            way = "rise" if guardrail.minimize else "fall"
            sentences.append(f"The guardrail {name} may {way} by {100 * guardrail.margin:g}%.")
        return " ".join(sentences)
