"""The factor for a distribution that a model is given: one of ours, or a frozen one from `scipy.stats`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup import distributions as ours
from tossup._checks import real_array
from tossup._core.models.operations import Op
from tossup.inference import counts, factors
from tossup.inference.factors import Factor, Moved, Point, Random, Terms
from tossup.inference.tracing import Traced, UntraceableError

if TYPE_CHECKING:
    from collections.abc import Callable

_OURS: dict[type, Callable[..., Factor]] = {
    ours.Normal: factors.Normal,
    ours.StudentT: lambda df, loc, scale, _: factors.StudentT(df, loc, scale),
    ours.HalfNormal: lambda scale: factors.Half(factors.Normal(0.0, scale)),
    ours.HalfCauchy: lambda scale: factors.Half(factors.StudentT(1.0, 0.0, scale)),
    ours.LogNormal: factors.LogNormal,
    ours.Gamma: factors.Gamma,
    ours.Exponential: lambda rate: factors.Gamma(1.0, rate),
    ours.Beta: factors.Beta,
    ours.Uniform: lambda low, high: Moved(factors.Uniform(), low, high - low),
    ours.Binomial: counts.Binomial,
    ours.Bernoulli: lambda p: counts.Binomial(1.0, p),
    ours.BetaBinomial: counts.BetaBinomial,
    ours.Poisson: counts.Poisson,
}

# Each takes SciPy's shapes, and then its loc and scale.
_CONTINUOUS: dict[str, Callable[..., Factor]] = {
    "norm": factors.Normal,
    "t": factors.StudentT,
    "cauchy": lambda loc, scale: factors.StudentT(1.0, loc, scale),
    "laplace": factors.Laplace,
    "logistic": factors.Logistic,
    "halfnorm": lambda loc, scale: Moved(factors.Half(factors.Normal(0.0, scale)), loc),
    "halfcauchy": lambda loc, scale: Moved(factors.Half(factors.StudentT(1.0, 0.0, scale)), loc),
    "lognorm": lambda sigma, loc, scale: Moved(factors.LogNormal(np.log(scale), sigma), loc),
    "expon": lambda loc, scale: Moved(factors.Gamma(1.0, 1 / scale), loc),
    "gamma": lambda shape, loc, scale: Moved(factors.Gamma(shape, 1 / scale), loc),
    "chi2": lambda df, loc, scale: Moved(factors.Gamma(df / 2, 0.5 / scale), loc),
    "invgamma": lambda shape, loc, scale: Moved(factors.InverseGamma(shape, scale), loc),
    "weibull_min": lambda shape, loc, scale: Moved(factors.Weibull(shape, scale), loc),
    "lomax": lambda shape, loc, scale: Moved(factors.Lomax(shape, scale), loc),
    "pareto": lambda shape, loc, scale: Moved(factors.Lomax(shape, scale), loc + scale),
    "uniform": lambda loc, scale: Moved(factors.Uniform(), loc, scale),
    "beta": lambda a, b, loc, scale: Moved(factors.Beta(a, b), loc, scale),
}
_DISCRETE: dict[str, Callable[..., Factor]] = {
    "bernoulli": _OURS[ours.Bernoulli],
    "binom": counts.Binomial,
    "betabinom": counts.BetaBinomial,
    "poisson": counts.Poisson,
    "nbinom": counts.NegativeBinomial,
}


def as_factor(distribution: Any) -> Factor:
    if isinstance(distribution, ours.Dirichlet):
        return factors.Dirichlet(distribution.concentration)
    if isinstance(distribution, ours.Categorical):
        table = distribution.p if distribution.logits is None else distribution.logits
        table = table[np.newaxis, np.newaxis] if table.ndim == 1 else table[:, np.newaxis] if table.ndim == 2 else table
        return counts.Categorical(table, in_logits=distribution.logits is not None)
    if isinstance(distribution, ours.Binomial | ours.Bernoulli) and distribution.logits is not None:
        return counts.LogitBinomial(*[1.0, *distribution.compact()[:-1]][-1:], distribution.logits)
    for kind, factor in _OURS.items():
        if isinstance(distribution, kind):
            return factor(*distribution.compact())  # type: ignore[attr-defined]
    if all(hasattr(distribution, name) for name in ("dist", "args", "kwds", "rvs")):
        return _from_scipy(distribution)
    if type(distribution).__name__ == "dirichlet_frozen":
        return factors.Dirichlet(distribution.alpha)
    raise TypeError(
        "expected a distribution with a density, such as tossup.Beta(1, 1) or scipy.stats.beta(1, 1), "
        f"not {distribution!r}"
    )


def _from_scipy(frozen: Any) -> Factor:
    from scipy import stats

    family, is_discrete = frozen.dist, isinstance(frozen.dist, stats.rv_discrete)
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", *["scale"] * (not is_discrete)]
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    values = [given[n] if isinstance(given[n], Traced) else real_array(given[n], n) for n in names]
    if isinstance(getattr(stats, family.name, None), type(family)):
        if family.name in _CONTINUOUS:
            return _CONTINUOUS[family.name](*values)
        if family.name in _DISCRETE and not isinstance(values[-1], Traced) and not values[-1].any():
            return _DISCRETE[family.name](*values[:-1])
    if any(isinstance(value, Traced) for value in values):
        raise UntraceableError(f"scipy.stats.{family.name} cannot be traced")
    return (_OtherDiscrete if is_discrete else _OtherContinuous)(family, *values)


class _Other(Factor):
    """Any other family of SciPy's, through its own methods."""

    def __init__(self, family: Any, *parameters: Any) -> None:
        self.family, self.parameters = family, parameters
        self.low, self.high = family.support(*parameters)

    def faults(self) -> list[Any]:
        return [np.isnan(self.low)]

    def observed(self, x: Any) -> Terms:
        if isinstance(x, Traced):
            raise UntraceableError(f"scipy.stats.{self.family.name} cannot be traced")
        return [(1, (self.family.logpmf if self.is_discrete else self.family.logpdf)(x, *self.parameters))]

    def terms(self, point: Point) -> Terms:
        return self.observed(self.value(point))

    def _rvs(self, random: Random) -> Any:
        u = random(Op.UNIFORM)
        if isinstance(u, Traced):
            raise UntraceableError(f"scipy.stats.{self.family.name} cannot be traced")
        valid = np.broadcast_to(~np.isnan(self.low), u.shape)
        parameters = [np.broadcast_to(values, u.shape)[valid] for values in self.parameters]
        draws, seed = np.full(u.shape, np.nan), int(u.flat[0] * 2**52)
        if valid.any():
            draws[valid] = self.family.rvs(*parameters, size=valid.sum(), random_state=np.random.default_rng(seed))
        return draws


class _OtherContinuous(_Other):
    def __init__(self, family: Any, *parameters: Any) -> None:
        super().__init__(family, *parameters)
        below, above = (not np.isinf(end).any() for end in (self.low, self.high))
        self.base = factors.Uniform() if below and above else factors.Positive() if below or above else Factor()
        self.origin = self.low if below else self.high if above else 0.0
        self.unit = self.high - self.low if below and above else -1.0 if above else 1.0

    def at(self, z: Any) -> Point:
        return self.base.at(z)

    def jacobian(self, point: Point) -> Terms:
        return [*self.base.jacobian(point), (1, np.log(np.abs(self.unit)))]

    def value(self, point: Point) -> Any:
        x = self.origin + self.unit * point.x
        return np.clip(x, np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))

    def draw(self, random: Random) -> Point:
        if any(np.isinf(end).any() and np.isfinite(end).any() for end in (self.low, self.high)):
            raise ValueError(f"a latent {self.family.name} is bounded for some of its entries but not for others")
        x = (self._rvs(random) - self.origin) / self.unit
        if type(self.base) is Factor:
            return self.at(x)
        is_interval = isinstance(self.base, factors.Uniform)
        x = np.clip(x, factors.LEAST, factors.BELOW_ONE if is_interval else factors.MOST)
        return self.at(np.log(x) - (np.log1p(-x) if is_interval else 0))


class _OtherDiscrete(_Other, counts.Count):
    """The whole number counts from `loc`; or for a family made from a list of values, along that list."""

    def __init__(self, family: Any, *parameters: Any) -> None:
        super().__init__(family, *parameters)
        self.loc, self.listed = parameters[-1], getattr(family, "xk", None)
        self.dtype = int if self.listed is None and not (self.loc % 1).any() else float

    @property
    def least(self) -> Any:
        return np.maximum(np.nan_to_num(self.low - self.loc), -super().most) if self.listed is None else 0.0

    @property
    def most(self) -> Any:
        return np.fmin(self.high - self.loc, super().most) if self.listed is None else len(self.listed) - 1.0

    def value(self, point: Point) -> Any:
        return self.loc + (point.x if self.listed is None else self.listed[np.nan_to_num(point.x).astype(np.intp)])

    def _draw(self, random: Random) -> Any:
        draws = np.nan_to_num(self._rvs(random) - self.loc)
        return np.rint(draws) if self.listed is None else np.abs(draws[..., np.newaxis] - self.listed).argmin(-1) * 1.0
