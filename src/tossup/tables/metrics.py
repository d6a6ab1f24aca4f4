"""The kinds of metric. Each declares what it needs of the rows, and makes a posterior from what they show.

Every metric but `Quantile` is a total outcome over a total denominator. For a mean, the denominator is the number of
units. The rest of the package never asks which kind a metric is, so a new kind needs only a class in this module.

Adding a metric
---------------
Write a frozen dataclass that inherits from `Metric`.

1.  Define `needs`. It names the columns, and may add a `Constraint` that each row must meet. That is enough for a mean
    or a ratio, in every engine and with units, segments and days.
2.  Add the fields `minimize` and `events` if callers should be able to set them. For `missing`, `cap` or covariates,
    pass a field on to `Needs`.
3.  For another posterior, override `fit` and `prior_text`. `fit` is given an `Observed` and returns a `Fit`.
    `estimate.fits` has those for rates, means and quantiles, of which `fit_quantile` is the shortest to copy.
4.  If that `fit` estimates something other than a ratio of totals or a quantile, set `has_daily_points` to False.
5.  Set `is_percentage` or `adds_up` if the defaults would word its report wrongly.

To make it public, export it from `tossup.tables` and from `tossup`.

>>> from dataclasses import dataclass
>>> import pandas as pd
>>> from tossup.tables.metrics import Metric
>>> from tossup.tables.needs import Constraint, Needs
>>> @dataclass(frozen=True)
... class Rating(Metric):
...     column: str
...
...     @property
...     def needs(self):
...         in_range = Constraint(lambda row: (row.outcome < 1) | (row.outcome > 5), "ratings must be from 1 to 5")
...         return Needs(outcome=self.column, constraint=in_range)
>>> frame = pd.DataFrame({"page": ["old", "new"] * 3, "stars": [2, 4, 3, 5, 4, 3]})
>>> ts.analyze(frame, "page", Rating("stars")).table["mean"].round(2).tolist()
[4.0, 3.0]
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from tossup._checks import fraction, listing
from tossup.comparison.exact import check_range
from tossup.distributions import Beta, Gamma, Prior
from tossup.distributions.prior import AUTO_NAME, is_auto
from tossup.tables.estimate.fits import Fit, fit_mean, fit_quantile, fit_rate
from tossup.tables.events import Events
from tossup.tables.moments import DENOMINATOR, OUTCOME
from tossup.tables.needs import EACH_EVENT, Constraint, Missing, Needs, Values

if TYPE_CHECKING:
    from collections.abc import Sequence

    import narwhals.stable.v2 as nw

    from tossup.tables.estimate.observed import Observed

Per = Literal["unit", "event"]

_MOST_COVARIATES = 10  # The group-by sums the product of each pair, so its width grows as the square of this.
# A whole number is at most its square. So if a column's squares sum to under this share of its total, it holds
# fractions. If its rows also have more than this many trials on average, those fractions must be rates.
_FRACTIONAL_SQUARES = 0.999
_FEW_TRIALS = 2


def check_missing(missing: object) -> None:
    if missing not in get_args(Missing):
        raise ValueError(f"missing must be one of {listing(get_args(Missing))}, not {missing!r}")


def _covariates(given: str | Sequence[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, list | tuple) else (given,)  # type: ignore[return-value]


def _is_per_event(per: Per) -> bool:
    if per not in get_args(Per):
        raise ValueError(f"per must be 'unit' or 'event', not {per!r}")
    return per == "event"


class Metric:
    """The base class of the metrics. This module's docstring says how to write another."""

    minimize: bool = False  # whether lower is better
    events: Events | None = None  # the table that has its columns, if that is not the main one
    is_percentage: ClassVar[bool] = False  # whether reports show its estimate as a percentage
    adds_up: ClassVar[bool] = True  # whether a loss can be stated as so much per 1,000 users
    has_daily_points: ClassVar[bool] = True  # whether `Observed.daily_points` estimates it, for the note on a trend

    def __post_init__(self) -> None:
        if isinstance(vars(self).get("covariate"), list):  # A frozen dataclass hashes its fields.
            vars(self)["covariate"] = tuple(vars(self)["covariate"])
        if not isinstance(self.events, Events | None):
            raise TypeError(
                f"events must be Events, such as Events(frame, time='at'), not {type(self.events).__name__}"
            )
        needs = self.needs
        if needs.outcome == EACH_EVENT and self.events is None:
            raise TypeError(f"a {type(self).__name__} needs a column, or events= to count")
        if needs.missing is not None:
            check_missing(needs.missing)
        if needs.cap is not None and not fraction(needs.cap, "cap") >= 0.5:
            raise ValueError(f"cap is the quantile above which values are cut, such as 0.999, not {needs.cap!r}")
        if len(needs.covariates) > _MOST_COVARIATES:
            raise ValueError(f"a metric takes at most {_MOST_COVARIATES} covariates, not {len(needs.covariates)}")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, the main one first."""
        return tuple(dict.fromkeys((*self.needs.required, *self.needs.covariates)))

    @property
    def needs(self) -> Needs:
        """What it asks of the rows."""
        raise NotImplementedError

    @property
    def prior_text(self) -> str:
        """Its prior, in words."""
        return "flat on the mean, or on its log if the values are skewed"

    def fit(self, observed: Observed) -> Fit:
        """Make each arm's posterior. `analyze` calls this.

        Parameters
        ----------
        observed : Observed
            The moments of what `needs` asked for.

        Returns
        -------
        Fit
            The posteriors, with notes on any arm that has none.
        """
        return fit_mean(observed)


class _Rate(Metric):
    """A metric with a conjugate prior, which the caller may give."""

    prior: Any  # Each subclass narrows this to its own family.
    _family: ClassVar[type[Beta | Gamma]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_auto(self.prior):
            checked = self._family.from_counts(0, 1, prior=self.prior)
            if checked.batch_shape:
                raise ValueError(f"a metric takes one prior for all arms, not {self.prior!r}")
            check_range(checked)

    def _prior(self) -> Prior | None:
        return None if is_auto(self.prior) else self._family.from_counts(0, 1, prior=self.prior).prior

    @property
    def prior_text(self) -> str:
        return str(self._prior() or AUTO_NAME)

    def fit(self, observed: Observed) -> Fit:
        return fit_rate(observed, self._family, self._prior())


def _is_not_binary(row: Values) -> nw.Expr:
    return (row.outcome != 0) & (row.outcome != 1)


def _is_past_its_trials(row: Values) -> nw.Expr:
    return (row.outcome < 0) | (row.outcome > row.denominator)


def _is_not_a_count(row: Values) -> nw.Expr:
    if row.denominator is None:
        return row.outcome < 0
    return (row.outcome < 0) | (row.denominator < 0) | ((row.denominator == 0) & (row.outcome > 0))


def _is_not_a_summary(row: Values) -> nw.Expr:
    assert row.size is not None
    assert row.variance is not None
    return (row.size < 1) | (row.variance < 0)


_BINARY = Constraint(_is_not_binary, "outcomes must be 0 or 1, true or false, or yes or no")
_SUCCESSES = Constraint(_is_past_its_trials, "successes must be counts from 0 to their trials")
_COUNTS = Constraint(_is_not_a_count, "counts and exposures cannot be negative, and events need some exposure")
_SUMMARIES = Constraint(_is_not_a_summary, "each row needs an n of at least 1 and a variance that is not negative")


@dataclass(frozen=True)
class Conversion(_Rate):
    """The share of trials that succeed.

    Parameters
    ----------
    column : str, optional
        Holds 0 or 1, true or false, or yes or no; or with `trials`, a count of successes. With `events` and no column,
        a unit succeeds if it has any event.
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
    missing : {"flag", "drop", "zero"}, optional
        In place of `analyze`'s own setting.
    events : Events, optional
        The table that has its columns, other than the covariates.
    """

    column: str | None = None
    trials: str | None = None
    _: KW_ONLY
    covariate: str | Sequence[str] | None = None
    per: Per = "unit"
    prior: Beta | tuple[float, float] | Literal["auto"] = "auto"
    minimize: bool = False
    missing: Missing | None = None
    events: Events | None = None
    is_percentage: ClassVar[bool] = True
    _family = Beta

    @property
    def needs(self) -> Needs:
        constraint: Constraint | None = _SUCCESSES
        if self.trials is None:
            constraint = None if self.column is None else _BINARY
        return Needs(
            outcome=EACH_EVENT if self.column is None else self.column,
            denominator=self.trials,
            size=self.trials,
            covariates=_covariates(self.covariate),
            constraint=constraint,
            missing=self.missing,
            per_event=_is_per_event(self.per) or self.trials is not None,
            is_binary=self.trials is None,
            is_count=True,
        )

    def fit(self, observed: Observed) -> Fit:
        if self.trials is not None and not observed.grouping.has_units:
            cells = observed.cells
            total, squares = cells.total(OUTCOME).sum(), cells.products[:, OUTCOME, OUTCOME].sum()
            has_fractions = squares < _FRACTIONAL_SQUARES * total
            if has_fractions and cells.total(DENOMINATOR).sum() > _FEW_TRIALS * cells.units.sum():
                raise ValueError(
                    f"column {self.column!r} holds fractions under 1, as rates would be. It needs counts of "
                    f"successes: multiply it by {self.trials!r}"
                )
        return super().fit(observed)


@dataclass(frozen=True)
class Count(_Rate):
    """Events for each unit of exposure, such as orders per user or crashes per hour.

    Counts often vary more between rows than a Poisson model allows, which would make it overconfident.
    Intervals are widened by as much as the rows show that.

    Parameters
    ----------
    column : str, optional
        Holds each row's count of events. With `events` and no column, each of their rows is one.
    exposure : str, optional
        By default, each user is one unit.
    n : str, optional
        The number of users in each row, if rows are already aggregated.
    prior : "auto", pair or Gamma
        One for all arms, as for `Gamma.from_counts`.
    minimize : bool
        Whether lower is better.
    missing : {"flag", "drop", "zero"}, optional
        In place of `analyze`'s own setting.
    events : Events, optional
        The table that has its columns, other than the covariates.
    """

    column: str | None = None
    exposure: str | None = None
    _: KW_ONLY
    n: str | None = None
    prior: Gamma | tuple[float, float] | Literal["auto"] = "auto"
    minimize: bool = False
    missing: Missing | None = None
    events: Events | None = None
    _family = Gamma

    @property
    def needs(self) -> Needs:
        denominator = self.n if self.exposure is None else self.exposure
        outcome = EACH_EVENT if self.column is None else self.column
        constraint = None if self.column is None and denominator is None else _COUNTS
        return Needs(
            outcome=outcome,
            denominator=denominator,
            size=self.n,
            constraint=constraint,
            missing=self.missing,
            is_count=True,
        )


@dataclass(frozen=True)
class Mean(Metric):
    """The mean of any real value. It assumes no shape for the data, so it is the robust choice for revenue.

    Parameters
    ----------
    column : str
        Holds each user's value.
    covariate : str or list of str, optional
        Values from before the experiment, which may be missing. Adjusting for them (CUPED) narrows the intervals. One
        that holds text is a set of indicators, for its 40 commonest values.
    cap : float, optional
        A quantile, such as 0.999, of the sizes of the values that are not 0, in all arms together. Larger values are
        cut to that size, whether they are positive or negative.
    per : {"unit", "event"}
        With `analyze`'s `unit`: the mean of each unit's total, or of the events.
    n, variance : str, optional
        For rows that are already aggregated: each row's number of values and their sample variance.
        `column` then holds their mean.
    minimize : bool
        Whether lower is better.
    missing : {"flag", "drop", "zero"}, optional
        In place of `analyze`'s own setting.
    events : Events, optional
        The table that has its columns, other than the covariates.
    """

    column: str
    covariate: str | Sequence[str] | None = None
    _: KW_ONLY
    cap: float | None = None
    per: Per = "unit"
    n: str | None = None
    variance: str | None = None
    minimize: bool = False
    missing: Missing | None = None
    events: Events | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.n is None) != (self.variance is None):
            raise ValueError("aggregated rows need both n and variance")
        if self.n is not None and (self.needs.covariates or self.cap):
            raise ValueError(f"a {'cap' if self.cap else 'covariate'} needs one row for each user, not aggregated rows")

    @property
    def needs(self) -> Needs:
        return Needs(
            outcome=self.column,
            size=self.n,
            variance=self.variance,
            covariates=_covariates(self.covariate),
            constraint=None if self.n is None else _SUMMARIES,
            missing=self.missing,
            per_event=_is_per_event(self.per),
            cap=self.cap,
        )


@dataclass(frozen=True)
class Ratio(Metric):
    """One total over another, such as revenue per order, from one row for each user (the delta method).

    Parameters
    ----------
    numerator, denominator : str
        The columns whose totals are divided.
    covariate : str or list of str, optional
        As for `Mean`.
    cap : float, optional
        As for `Mean`. Each of the two columns is cut at its own quantile.
    minimize : bool
        Whether lower is better.
    missing : {"flag", "drop", "zero"}, optional
        In place of `analyze`'s own setting.
    events : Events, optional
        The table that has its columns, other than the covariates.
    """

    numerator: str
    denominator: str
    _: KW_ONLY
    covariate: str | Sequence[str] | None = None
    cap: float | None = None
    minimize: bool = False
    missing: Missing | None = None
    events: Events | None = None

    @property
    def needs(self) -> Needs:
        covariates = _covariates(self.covariate)
        return Needs(
            outcome=self.numerator,
            denominator=self.denominator,
            covariates=covariates,
            missing=self.missing,
            cap=self.cap,
        )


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
    missing : {"flag", "drop", "zero"}, optional
        In place of `analyze`'s own setting.
    events : Events, optional
        The table that has its columns, other than the covariates.
    """

    column: str
    q: float = 0.5
    _: KW_ONLY
    per: Per = "event"
    minimize: bool = False
    missing: Missing | None = None
    events: Events | None = None
    adds_up: ClassVar[bool] = False

    def __post_init__(self) -> None:
        vars(self)["q"] = fraction(self.q, "q")
        super().__post_init__()

    @property
    def needs(self) -> Needs:
        return Needs(outcome=self.column, missing=self.missing, per_event=_is_per_event(self.per), quantile=self.q)

    @property
    def prior_text(self) -> str:
        return "flat on the quantile"

    def fit(self, observed: Observed) -> Fit:
        return fit_quantile(observed)
