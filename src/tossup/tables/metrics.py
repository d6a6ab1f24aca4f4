"""The kinds of metric: which sums each needs, and which posterior it makes of them.

Columns have roles: the outcome "x", what it is divided by "y", the users in an aggregated row "n", their "variance",
and the covariates "c0", "c1" and so on.
"""

from __future__ import annotations

import itertools
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import narwhals.stable.v2 as nw

from tossup._checks import fraction
from tossup.comparison.exact import check_range
from tossup.distributions import Beta, Gamma, Prior, StudentT
from tossup.distributions.prior import AUTO_NAME, is_auto
from tossup.tables.fits import Fit, fit_mean, fit_rate

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tossup.tables.layout import Layout, Sums

Per = Literal["unit", "event"]

_MOST_COVARIATES = 10


def is_covariate(role: str) -> bool:
    return role[0] == "c" and role[1].isdigit()


class Metric:
    """What the kinds share."""

    minimize: bool
    _centred: ClassVar[tuple[str, ...]] = ()  # roles whose squares must be taken about their mean
    _events: ClassVar[Literal["binomial", "poisson"] | None] = None  # how they vary, if it counts any
    _rule: ClassVar[str] = ""  # what `_invalid` tests

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, the main one first."""
        return tuple(dict.fromkeys(self._roles().values()))

    def __post_init__(self) -> None:
        fields = vars(self)
        if fields.get("per", "unit") not in ("unit", "event"):
            raise ValueError(f"per must be 'unit' or 'event', not {fields['per']!r}")
        if fields.get("cap") is not None and not fraction(fields["cap"], "cap") >= 0.5:
            raise ValueError(f"cap is the quantile above which values are cut, such as 0.999, not {fields['cap']!r}")
        if isinstance(fields.get("covariate"), list):
            fields["covariate"] = tuple(fields["covariate"])
        if len(self._covariates) > _MOST_COVARIATES:
            raise ValueError(f"a metric takes at most {_MOST_COVARIATES} covariates, not {len(self._covariates)}")

    @property
    def _covariates(self) -> tuple[str, ...]:
        given = vars(self).get("covariate")
        return () if given is None else given if isinstance(given, tuple) else (given,)

    @property
    def _per_event(self) -> bool:
        return vars(self).get("per") == "event"

    @property
    def _fraction(self) -> float | None:
        """The quantile, of all arms together, that its values are held against."""
        return vars(self).get("cap")

    def _roles(self) -> dict[str, str]:
        raise NotImplementedError

    def _present(self, **roles: str | None) -> dict[str, str]:
        given = {role: column for role, column in roles.items() if column is not None}
        return given | {f"c{i}": column for i, column in enumerate(self._covariates)}

    def _invalid(self, values: Mapping[str, nw.Expr], *, boolean: bool) -> nw.Expr | None:
        """Which rows are impossible. `boolean` says that the main column holds only true and false."""
        return None

    def _against(self, x: nw.Expr, threshold: nw.Expr) -> nw.Expr:
        return nw.when((x > threshold) & x.is_finite()).then(threshold).otherwise(x)

    def _of_unit(self, totals: dict[str, nw.Expr], events: nw.Expr) -> dict[str, nw.Expr]:
        """A unit's values, from its totals and its number of events."""
        return {"y": events, **totals} if self._per_event else totals

    def _terms(self, values: Mapping[str, nw.Expr]) -> dict[str, nw.Expr]:
        """What to add up over each arm's rows."""
        pairs = itertools.combinations_with_replacement(sorted(values.keys() - {"n"}), 2)
        return {**values, **{f"{a}*{b}": values[a] * values[b] for a, b in pairs}}

    def _fit(self, sums: Sums, layout: Layout) -> Fit:
        """`sums` has the terms, "rows", and for each centred role the "centre" that was subtracted."""
        return fit_mean(sums, layout)

    def _describe_prior(self) -> str:
        return str(StudentT.flat_prior)


class _Rate(Metric):
    prior: Any
    _family: ClassVar[type[Beta | Gamma]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_auto(self.prior):
            belief = self._family.from_counts(0, 1, self.prior)
            if belief.batch_shape:
                raise ValueError(f"a metric takes one prior for all arms, not {self.prior!r}")
            check_range(belief)

    def _prior(self) -> Prior | None:
        return None if is_auto(self.prior) else self._family.from_counts(0, 1, self.prior).prior

    def _fit(self, sums: Sums, layout: Layout) -> Fit:
        return fit_rate(self._family, self._prior(), sums, layout)

    def _describe_prior(self) -> str:
        return str(self._prior() or AUTO_NAME)


@dataclass(frozen=True)
class Conversion(_Rate):
    """The share of trials that succeed.

    Parameters
    ----------
    column : str
        Holds 0 or 1, true or false, or yes or no; or with `trials`, a count of successes.
    trials : str, optional
        For rows that are already aggregated. Where they vary more than binomial counts would, intervals are widened.
    covariate : str or list of str, optional
        As for `Mean`.
    per : {"unit", "event"}
        With `analyze`'s `unit`: the share of units that ever succeed, or of events. With `trials`, it is of those.
    prior : "auto", pair or Beta
        One for all arms, as for `Beta.from_counts`.
    minimize : bool
        Whether lower is better.
    """

    column: str
    trials: str | None = None
    _: KW_ONLY
    covariate: str | Sequence[str] | None = None
    per: Per = "unit"
    prior: Beta | tuple[float, float] | Literal["auto"] = "auto"
    minimize: bool = False
    _family, _events = Beta, "binomial"
    _rule = "outcomes must be 0 or 1, true or false, yes or no, or counts from 0 to their trials"

    @property
    def _per_event(self) -> bool:
        return self.per == "event" or self.trials is not None

    def _is_outcome(self, column: str) -> bool:
        return column == self.column and self.trials is None

    def _roles(self) -> dict[str, str]:
        return self._present(x=self.column, y=self.trials, n=self.trials)

    def _invalid(self, values: Mapping[str, nw.Expr], *, boolean: bool) -> nw.Expr | None:
        x = values["x"]
        if self.trials is not None:
            return (x < 0) | (x > values["n"])
        return None if boolean else (x < 0) | (x > 1) | ((x > 0) & (x < 1))

    def _of_unit(self, totals: dict[str, nw.Expr], events: nw.Expr) -> dict[str, nw.Expr]:
        values = {role: total for role, total in super()._of_unit(totals, events).items() if role != "n"}
        return values if self._per_event else values | {"x": (totals["x"] > 0).cast(nw.Float64)}

    def _terms(self, values: Mapping[str, nw.Expr]) -> dict[str, nw.Expr]:
        return super()._terms(values) if len(values) > 1 else dict(values)


@dataclass(frozen=True)
class Count(_Rate):
    """Events for each unit of exposure, such as orders per user or crashes per hour.

    Counts often vary more between rows than a Poisson model allows, which would make it overconfident.
    Where the rows show that, intervals are widened to match, and the result's note says so.

    Parameters
    ----------
    column : str
        Holds each row's count of events.
    exposure : str, optional
        By default, each user is one unit.
    n : str, optional
        The number of users in each row, if rows are already aggregated.
    prior : "auto", pair or Gamma
        One for all arms, as for `Gamma.from_counts`.
    minimize : bool
        Whether lower is better.
    """

    column: str
    exposure: str | None = None
    _: KW_ONLY
    n: str | None = None
    prior: Gamma | tuple[float, float] | Literal["auto"] = "auto"
    minimize: bool = False
    _family, _events = Gamma, "poisson"
    _rule = "counts and exposures cannot be negative, and events need some exposure"

    def _roles(self) -> dict[str, str]:
        return self._present(x=self.column, y=self.exposure or self.n, n=self.n)

    def _invalid(self, values: Mapping[str, nw.Expr], *, boolean: bool) -> nw.Expr | None:
        x, y = values["x"], values.get("y")
        return x < 0 if y is None else (x < 0) | (y < 0) | ((y == 0) & (x > 0))


class _Real(Metric):
    _centred = ("x", "y")

    def _terms(self, values: Mapping[str, nw.Expr]) -> dict[str, nw.Expr]:
        x = values["x"]
        if "n" in values:
            return {"n": (n := values["n"]), "x": n * x, "x*x": n * x * x + (n - 1) * values["variance"]}
        return super()._terms(values) | {"x*x*x": x * x * x}


@dataclass(frozen=True)
class Mean(_Real):
    """The mean of any real value. It assumes no shape for the data, so it is the robust choice for revenue.

    Parameters
    ----------
    column : str
        Holds each user's value.
    covariate : str or list of str, optional
        Values from before the experiment, which may be missing. Adjusting for them (CUPED) narrows the intervals.
    cap : float, optional
        Values above this quantile of all arms together, such as 0.999, are cut down to it.
    per : {"unit", "event"}
        With `analyze`'s `unit`: the mean of each unit's total, or of the events.
    n, variance : str, optional
        For rows that are already aggregated: each row's number of values and their sample variance.
        `column` then holds their mean.
    minimize : bool
        Whether lower is better.
    """

    column: str
    covariate: str | Sequence[str] | None = None
    _: KW_ONLY
    cap: float | None = None
    per: Per = "unit"
    n: str | None = None
    variance: str | None = None
    minimize: bool = False
    _rule = "each row needs an n of at least 1 and a variance that is not negative"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.n is None) != (self.variance is None):
            raise ValueError("aggregated rows need both n and variance")
        if self.n is not None and (self._covariates or self.cap):
            raise ValueError(f"a {'cap' if self.cap else 'covariate'} needs one row for each user, not aggregated rows")

    def _roles(self) -> dict[str, str]:
        return self._present(x=self.column, n=self.n, variance=self.variance)

    def _invalid(self, values: Mapping[str, nw.Expr], *, boolean: bool) -> nw.Expr | None:
        return None if self.n is None else (values["n"] < 1) | (values["variance"] < 0)


@dataclass(frozen=True)
class Ratio(_Real):
    """One total over another, such as revenue per order, from one row for each user (the delta method).

    Parameters
    ----------
    numerator, denominator : str
        The columns whose totals are divided.
    covariate : str or list of str, optional
        As for `Mean`.
    minimize : bool
        Whether lower is better.
    """

    numerator: str
    denominator: str
    _: KW_ONLY
    covariate: str | Sequence[str] | None = None
    minimize: bool = False

    def _roles(self) -> dict[str, str]:
        return self._present(x=self.numerator, y=self.denominator)


@dataclass(frozen=True)
class Quantile(Metric):
    """A percentile, such as the latency that 90% of requests beat.

    Parameters
    ----------
    column : str
        Holds each value.
    q : float
        The share of values below it, between 0 and 1.
    per : {"event", "unit"}
        With `analyze`'s `unit`: the quantile of the events, or of each unit's total.
    minimize : bool
        Whether lower is better.
    """

    column: str
    q: float = 0.5
    _: KW_ONLY
    per: Per = "event"
    minimize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["q"] = fraction(self.q, "q")

    @property
    def _fraction(self) -> float:
        return self.q

    def _roles(self) -> dict[str, str]:
        return {"x": self.column}

    def _against(self, x: nw.Expr, threshold: nw.Expr) -> nw.Expr:
        """Whether it is below; but null or NaN if the value is null or infinite."""
        return (x <= threshold).fill_null(False).cast(nw.Float64) + 0 * x

    def _describe_prior(self) -> str:
        return "flat on the quantile"
