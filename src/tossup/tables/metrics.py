"""The kinds of metric: which sums each needs, and the posterior that it makes of them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tossup._core import comparison as limits
from tossup.comparison.exact import check_range
from tossup.distributions import Beta, Gamma, Integrable, StudentT

if TYPE_CHECKING:
    from collections.abc import Mapping

    from narwhals import Expr
    from numpy.typing import NDArray

    from tossup._checks import Floats

Sums = dict[str, "Floats"]  # by term, each with an entry for every arm of every experiment


class Fit(NamedTuple):
    """Each arm's posterior. An arm with one of the `faults` has none, whatever its parameters hold."""

    family: type[Integrable]
    parameters: tuple[Floats, ...]
    n: Floats
    faults: dict[str, NDArray[np.bool_]]
    remarks: Mapping[str, NDArray[np.bool_]] = {}
    widening: Floats | float = 1.0  # of the arm's own interval, for uncertainty that all arms share


class Metric:
    """What the four kinds share."""

    minimize: bool
    _centred: ClassVar[tuple[str, ...]] = ()  # roles whose squares must be taken about their mean
    _rule: ClassVar[str] = ""  # what `_invalid` tests

    def _roles(self) -> dict[str, str]:
        """The columns that it reads, by their part in its formulas."""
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

    def _describe_prior(self) -> str:
        return "flat on the mean and on the log of the variance"


def _present(**roles: str | None) -> dict[str, str]:
    return {role: column for role, column in roles.items() if column is not None}


def _pooled(values: Floats, experiment: NDArray[np.intp]) -> Floats:
    """For each arm, the total over its experiment's arms. Arms with no finite value add nothing."""
    return np.bincount(experiment, np.where(np.isfinite(values), values, 0))[experiment].astype(float)


def _outside(values: Floats, low: float, high: float) -> NDArray[np.bool_]:
    return ~((values >= low) & (values <= high))


_UNSUPPORTED = "is past the range that can be integrated"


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
        if Beta._as_prior(self.prior).batch_shape:
            raise ValueError(f"a metric takes one prior for all arms, not {self.prior!r}")
        check_range(Beta._as_prior(self.prior))

    def _roles(self) -> dict[str, str]:
        return _present(x=self.column, n=self.trials)

    def _invalid(self, values: Mapping[str, Expr], *, boolean: bool) -> Expr | None:
        x = values["x"]
        if self.trials is not None:
            return (x < 0) | (x > values["n"])
        return None if boolean else (x < 0) | (x > 1) | ((x > 0) & (x < 1))

    def _fit(self, sums: Sums, experiment: NDArray[np.intp]) -> Fit:
        prior, n = Beta._as_prior(self.prior), sums.get("n", sums["rows"])
        a, b = prior.a + sums["x"], prior.b + np.maximum(n - sums["x"], 0)
        return Fit(Beta, (a, b), n, {_UNSUPPORTED: ~(np.maximum(a, b) <= limits.MAX_SHAPE)})

    def _describe_prior(self) -> str:
        return Beta.from_counts(0, 0, self.prior)._describe_prior()


@dataclass(frozen=True)
class Count(Metric):
    """Events for each unit of exposure, such as orders per user or crashes per hour.

    Counts often vary more between rows than a Poisson model allows, which would make it overconfident.
    Where the rows show that, intervals are widened to match, and the result's note says so.

    Parameters
    ----------
    column : str
    exposure : str, optional
        By default, each user is one unit.
    n : str, optional
        The number of users in each row, if rows are already aggregated.
    minimize : bool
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
        shape, weight = events / dispersion + 1, exposure / dispersion
        faults = {
            "has no exposure": exposure == 0,
            _UNSUPPORTED: ~(shape <= limits.MAX_SHAPE) | _outside(weight, 1 / limits.MAX_SIZE, limits.MAX_SIZE),
        }
        remarks = {"counts vary more than Poisson ones would, so intervals are widened to match": overdispersed}
        return Fit(Gamma, (shape, weight), sums.get("n", rows), faults, remarks)

    def _describe_prior(self) -> str:
        return "flat on the rate"


@dataclass(frozen=True)
class Mean(Metric):
    """The mean of any real value. It assumes no shape for the data, so it is the robust choice for revenue.

    Parameters
    ----------
    column : str
    covariate : str, optional
        A value from before the experiment. Adjusting for it (CUPED) narrows the intervals.
    n, variance : str, optional
        For rows that are already aggregated: each row's number of values and their sample variance.
        `column` then holds their mean.
    minimize : bool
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
        n, mean = sums.get("n", sums["rows"]), _mean(sums, "x")
        if self.covariate is None:
            return _student_t(n, n - 1, mean, comoment(sums, "x", "x"))
        # One slope for all arms, so that the adjustment cannot itself make a difference between them.
        usable = np.where(np.isfinite(sums["xy"]), 1, np.nan)
        spread, total = _pooled(usable * comoment(sums, "y", "y"), experiment), _pooled(usable * n, experiment)
        slope = np.where(spread > 0, _pooled(comoment(sums, "x", "y"), experiment) / spread, 0)
        before = _mean(sums, "y")
        imbalance = before - _pooled(usable * n * before, experiment) / total
        fit = _student_t(n, n - 2, mean - slope * imbalance, _residual(sums, slope))
        return fit._replace(widening=np.sqrt(1 + slope**2 * spread / total**2 / fit.parameters[2] ** 2))


@dataclass(frozen=True)
class Ratio(Metric):
    """One total over another, such as revenue per order, from one row for each user (the delta method).

    Parameters
    ----------
    numerator, denominator : str
    minimize : bool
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
        n, below = sums["rows"], _mean(sums, "y")
        ratio = _mean(sums, "x") / below
        fit = _student_t(n, n - 1, ratio, _residual(sums, ratio) / below**2)
        # Within two standard errors of 0, a ratio has no bounded interval (Fieller, 1954).
        vague = (below == 0) | (below**2 < 4 * comoment(sums, "y", "y") / (n * (n - 1)))
        return fit._replace(faults={"has a denominator too near 0 to divide by": vague, **fit.faults})


def _products(values: Mapping[str, Any]) -> dict[str, Expr]:
    return {a + b: values[a] * values[b] for a, b in ("xx", "xy", "yy") if b in values}


def _mean(sums: Sums, role: str) -> Floats:
    return sums[f"{role} centre"] + sums[role] / sums.get("n", sums["rows"])


def comoment(sums: Sums, first: str, second: str) -> Floats:
    """The sum of products of deviations from the arm's means."""
    return sums[first + second] - sums[first] * (sums[second] / sums.get("n", sums["rows"]))


def _residual(sums: Sums, slope: Floats) -> Floats:
    """The sum of squared deviations of x - slope * y, or 0 where that is lost in rounding."""
    explained = slope**2 * comoment(sums, "y", "y")
    residual = comoment(sums, "x", "x") - 2 * slope * comoment(sums, "x", "y") + explained
    return np.where(residual > 1e-9 * explained, residual, 0)


def _student_t(n: Floats, df: Floats, loc: Floats, squares: Floats) -> Fit:
    scale = np.sqrt(squares / df / n)
    faults = {
        "has too few rows to estimate a variance": df < 1,
        "has no variance, so the uncertainty of its mean is unknown": ~(squares > n * (1e-15 * loc) ** 2),
        _UNSUPPORTED: _outside(scale, 1 / limits.MAX_SIZE, limits.MAX_SIZE) | ~(np.abs(loc) <= 1e18 * scale),
    }
    return Fit(StudentT, (df, loc, scale), n, faults)
