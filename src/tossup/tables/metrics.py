"""The kinds of metric: which sums each needs, and the posterior that it makes of them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tossup.comparison.exact import check_range
from tossup.distributions import Beta, Gamma, Integrable, Prior, Statistics, StudentT, statistics
from tossup.distributions.rates import beta_prior

if TYPE_CHECKING:
    from collections.abc import Mapping

    from narwhals.stable.v2 import Expr
    from numpy.typing import NDArray

    from tossup._checks import Floats

Sums = dict[str, "Floats"]  # by term, each with an entry for every arm of every experiment


class Fit(NamedTuple):
    """Each arm's posterior. An arm with one of the `faults` has none, whatever its statistics hold."""

    family: type[Integrable]
    prior: Prior
    data: Statistics
    n: Floats
    faults: dict[str, NDArray[np.bool_]]
    remarks: Mapping[str, NDArray[np.bool_]] = {}
    widening: Floats | float = 1.0  # of the arm's own interval, for uncertainty that all arms share


class Metric:
    """What the four kinds share."""

    minimize: bool
    _centred: ClassVar[tuple[str, ...]] = ()  # roles whose squares must be taken about their mean
    _rule: ClassVar[str] = ""  # what `_invalid` tests

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, the main one first."""
        return tuple(dict.fromkeys(self._roles().values()))

    def _roles(self) -> dict[str, str]:
        """Those columns, by their part in its formulas."""
        raise NotImplementedError

    def _terms(self, values: Mapping[str, Expr]) -> dict[str, Expr]:
        """What to add up over each arm's rows."""
        return dict(values)

    def _invalid(self, values: Mapping[str, Expr], *, boolean: bool) -> Expr | None:
        """Which rows are impossible. `boolean` says that the main column holds only true and false."""
        return None

    def _fit(self, sums: Sums, experiment: NDArray[np.intp]) -> Fit:
        """`sums` has the terms, "rows", and for each centred role the "centre" that was subtracted."""
        raise NotImplementedError

    def _prior(self) -> Prior:
        return StudentT.flat_prior


def _present(**roles: str | None) -> dict[str, str]:
    return {role: column for role, column in roles.items() if column is not None}


def _pooled(values: Floats, experiment: NDArray[np.intp]) -> Floats:
    """For each arm, the total over its experiment's arms. Arms with no finite value add nothing."""
    return np.bincount(experiment, np.where(np.isfinite(values), values, 0))[experiment].astype(float)


@dataclass(frozen=True)
class Conversion(Metric):
    """The share of trials that succeed.

    Parameters
    ----------
    column : str
        Holds 0 or 1, or true or false; or with `trials`, a count of successes.
    trials : str, optional
        For rows that are already aggregated. Trials must be independent: for several from each user, such
        as clicks per page view, use `Ratio`.
    prior : pair or Beta
        One for all arms. It is uniform by default.
    minimize : bool
        Whether lower is better.
    """

    column: str
    trials: str | None = None
    _: KW_ONLY
    prior: Beta | tuple[float, float] = (1, 1)
    minimize: bool = False
    _rule = "outcomes must be 0 or 1, or counts from 0 to their trials"

    def __post_init__(self) -> None:
        belief = Beta.from_counts(0, 0, self.prior)
        if belief.batch_shape:
            raise ValueError(f"a metric takes one prior for all arms, not {self.prior!r}")
        check_range(belief)

    def _roles(self) -> dict[str, str]:
        return _present(x=self.column, n=self.trials)

    def _invalid(self, values: Mapping[str, Expr], *, boolean: bool) -> Expr | None:
        x = values["x"]
        if self.trials is not None:
            return (x < 0) | (x > values["n"])
        return None if boolean else (x < 0) | (x > 1) | ((x > 0) & (x < 1))

    def _fit(self, sums: Sums, experiment: NDArray[np.intp]) -> Fit:
        n = sums.get("n", sums["rows"])
        return Fit(Beta, self._prior(), Statistics.of_counts(sums["x"], np.maximum(n, sums["x"])), n, {})

    def _prior(self) -> Prior:
        return beta_prior(self.prior)


@dataclass(frozen=True)
class Count(Metric):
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
    minimize : bool
        Whether lower is better.
    """

    column: str
    exposure: str | None = None
    _: KW_ONLY
    n: str | None = None
    minimize: bool = False
    _rule = "counts and exposures cannot be negative, and events need some exposure"

    def _roles(self) -> dict[str, str]:
        return _present(x=self.column, y=self.exposure or self.n, n=self.n)

    def _terms(self, values: Mapping[str, Expr]) -> dict[str, Expr]:
        return {**values, **_products(values)}

    def _invalid(self, values: Mapping[str, Expr], *, boolean: bool) -> Expr | None:
        x, y = values["x"], values.get("y")
        return x < 0 if y is None else (x < 0) | (y < 0) | ((y == 0) & (x > 0))

    def _fit(self, sums: Sums, experiment: NDArray[np.intp]) -> Fit:
        from scipy import special

        events, rows = sums["x"], sums["rows"]
        exposure, cross, squares = (sums["y"], sums["xy"], sums["yy"]) if "y" in sums else (rows, events, rows)
        rate, df = events / exposure, exposure**2 / squares - 1
        # The sandwich variance over the Poisson one, pooled across the arms that have events.
        excess = (sums["xx"] - 2 * rate * cross + rate**2 * squares) / events * (df + 1)
        df = _pooled(np.where(np.isfinite(excess), df, 0), experiment)
        excess = _pooled(excess, experiment)
        overdispersed = (df >= 1) & (special.chdtrc(df, np.maximum(excess, 0)) < 0.01)
        dispersion = np.where(overdispersed, excess / df, 1)
        data = Statistics.of_counts(events / dispersion, exposure / dispersion)
        faults = {"has no exposure": exposure == 0}
        remarks = {"counts vary more than Poisson ones would, so intervals are widened to match": overdispersed}
        return Fit(Gamma, self._prior(), data, sums.get("n", rows), faults, remarks)

    def _prior(self) -> Prior:
        return Prior(Gamma.family, (1.0, 0.0), "flat on the rate")


@dataclass(frozen=True)
class Mean(Metric):
    """The mean of any real value. It assumes no shape for the data, so it is the robust choice for revenue.

    Parameters
    ----------
    column : str
        Holds each user's value.
    covariate : str, optional
        A value from before the experiment. Adjusting for it (CUPED) narrows the intervals.
    n, variance : str, optional
        For rows that are already aggregated: each row's number of values and their sample variance.
        `column` then holds their mean.
    minimize : bool
        Whether lower is better.
    """

    column: str
    covariate: str | None = None
    _: KW_ONLY
    n: str | None = None
    variance: str | None = None
    minimize: bool = False
    _centred = ("x", "y")
    _rule = "each row needs an n of at least 1 and a variance that is not negative"

    def __post_init__(self) -> None:
        if (self.n is None) != (self.variance is None):
            raise ValueError("aggregated rows need both n and variance")
        if self.n is not None and self.covariate is not None:
            raise ValueError("a covariate needs one row for each user, not aggregated rows")

    def _roles(self) -> dict[str, str]:
        return _present(x=self.column, y=self.covariate, n=self.n, variance=self.variance)

    def _terms(self, values: Mapping[str, Expr]) -> dict[str, Expr]:
        if self.n is None:
            return {**values, **_products(values)}
        x, n = values["x"], values["n"]
        return {"n": n, "x": n * x, "xx": n * x * x + (n - 1) * values["variance"]}

    def _invalid(self, values: Mapping[str, Expr], *, boolean: bool) -> Expr | None:
        return None if self.n is None else (values["n"] < 1) | (values["variance"] < 0)

    def _fit(self, sums: Sums, experiment: NDArray[np.intp]) -> Fit:
        x = summarise(sums, "x")
        if self.covariate is None:
            return _student_t(x, self._prior())
        # One slope for all arms, so that the adjustment cannot itself make a difference between them.
        y, usable = summarise(sums, "y"), np.where(np.isfinite(sums["xy"]), 1, np.nan)
        spread, total = _pooled(usable * y.squares, experiment), _pooled(usable * y.events, experiment)
        slope = np.where(spread > 0, _pooled(_comoment(sums), experiment) / spread, 0)
        imbalance = y.mean - _pooled(usable * y.total, experiment) / total
        adjusted = x._replace(mean=x.mean - slope * imbalance, squares=_residual(sums, slope))
        df, *rest = self._prior().parameters
        fit = _student_t(adjusted, replace(self._prior(), parameters=(df - 1, *rest)))  # the slope costs one more
        scale = fit.prior.update(adjusted)[2]
        return fit._replace(widening=np.sqrt(1 + slope**2 * spread / total**2 / scale**2))


@dataclass(frozen=True)
class Ratio(Metric):
    """One total over another, such as revenue per order, from one row for each user (the delta method).

    Parameters
    ----------
    numerator, denominator : str
        The columns whose totals are divided.
    minimize : bool
        Whether lower is better.
    """

    numerator: str
    denominator: str
    _: KW_ONLY
    minimize: bool = False
    _centred = ("x", "y")

    def _roles(self) -> dict[str, str]:
        return {"x": self.numerator, "y": self.denominator}

    def _terms(self, values: Mapping[str, Expr]) -> dict[str, Expr]:
        return {**values, **_products(values)}

    def _fit(self, sums: Sums, experiment: NDArray[np.intp]) -> Fit:
        x, y = summarise(sums, "x"), summarise(sums, "y")
        ratio = x.mean / y.mean
        fit = _student_t(x._replace(mean=ratio, squares=_residual(sums, ratio) / y.mean**2), self._prior())
        # Within two standard errors of 0, a ratio has no bounded interval (Fieller, 1954).
        vague = (y.mean == 0) | (y.mean**2 < 4 * y.variance / y.events)
        return fit._replace(faults={"has a denominator too near 0 to divide by": vague, **fit.faults})


def _products(values: Mapping[str, Any]) -> dict[str, Expr]:
    return {a + b: values[a] * values[b] for a, b in ("xx", "xy", "yy") if b in values}


def summarise(sums: Sums, role: str) -> Statistics:
    return Statistics.of_sums(sums.get("n", sums["rows"]), sums[role], sums[role + role], sums[f"{role} centre"])


def _comoment(sums: Sums) -> Floats:
    products: Floats = statistics.comoment(sums["rows"], sums["x"], sums["y"], sums["xy"])
    return products


def _residual(sums: Sums, slope: Floats) -> Floats:
    """The sum of squared deviations of x - slope * y, or 0 where that is lost in rounding."""
    explained = slope**2 * summarise(sums, "y").squares
    residual = summarise(sums, "x").squares - 2 * slope * _comoment(sums) + explained
    return np.where(residual > 1e-9 * explained, residual, 0)


def _student_t(data: Statistics, prior: Prior) -> Fit:
    n, df = data.events, prior.parameters[0] + data.events
    faults = {
        "has too few rows to estimate a variance": df < 1,
        "has no variance, so the uncertainty of its mean is unknown": ~(data.squares > n * (1e-15 * data.mean) ** 2),
    }
    return Fit(StudentT, prior, data, n, faults)
