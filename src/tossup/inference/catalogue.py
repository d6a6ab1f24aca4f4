"""The factor for a distribution that a model is given: one of ours, or a frozen one from `scipy.stats`.

A statement's `rank` is the number of axes that one particle's entries have: 1 for a vector, and 2 for a table. A
parameter that differs by particle has its other axes lined up with the last of those, as for one particle.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup import distributions as ours
from tossup._core.models.operations import Op
from tossup.distributions.ranges import ByParticle, as_parameter
from tossup.inference import bounded, counts, factors, vectors
from tossup.inference.arrays import Latent
from tossup.inference.factors import Factor, LocationScale, common_shape, impossible, summed
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import refuse_masked

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


def _binomial(n: Any, p: Any) -> Factor:
    """If p is a logistic function that the model wrote out, use its logits, which keep more digits."""
    if isinstance(p, Traced) and p.node.op == Op.EXPIT:
        return counts.LogitBinomial(n, p.like(p.node.args[0]))
    return counts.Binomial(n, p)


# Each takes the distribution's parameters in the order of its `compact()`. A subclass finds its base's entry.
_OURS: dict[type, Callable[..., Factor]] = {
    ours.Normal: factors.Normal,
    ours.StudentT: lambda df, loc, scale, _: factors.StudentT(df, loc, scale),
    ours.HalfNormal: lambda scale: factors.Half(factors.Normal(0.0, scale)),
    ours.HalfCauchy: lambda scale: factors.Half(factors.StudentT(1.0, 0.0, scale)),
    ours.LogNormal: factors.LogNormal,
    ours.Gamma: factors.Gamma,
    ours.InverseGamma: lambda shape, scale, _: factors.InverseGamma(shape, scale),
    ours.Exponential: lambda rate: factors.Gamma(1.0, rate),
    ours.Beta: factors.Beta,
    ours.Uniform: lambda low, high: LocationScale(factors.Uniform(), low, high - low),
    ours.Binomial: _binomial,
    ours.Bernoulli: lambda p: _binomial(1.0, p),
    ours.BetaBinomial: counts.BetaBinomial,
    ours.Poisson: counts.Poisson,
    ours.NegativeBinomial: counts.NegativeBinomial,
}

# SciPy's families, by name. Each takes SciPy's shape parameters, and a continuous one then its loc and scale.
CONTINUOUS: dict[str, Callable[..., Factor]] = {
    "norm": factors.Normal,
    "t": factors.StudentT,
    "cauchy": lambda loc, scale: factors.StudentT(1.0, loc, scale),
    "laplace": factors.Laplace,
    "logistic": factors.Logistic,
    "halfnorm": lambda loc, scale: LocationScale(factors.Half(factors.Normal(0.0, scale)), loc),
    "halfcauchy": lambda loc, scale: LocationScale(factors.Half(factors.StudentT(1.0, 0.0, scale)), loc),
    "lognorm": lambda sigma, loc, scale: LocationScale(factors.LogNormal(np.log(scale), sigma), loc),
    "expon": lambda loc, scale: LocationScale(factors.Gamma(1.0, 1 / scale), loc),
    "gamma": lambda shape, loc, scale: LocationScale(factors.Gamma(shape, 1 / scale), loc),
    "chi2": lambda df, loc, scale: LocationScale(factors.Gamma(df / 2, 0.5 / scale), loc),
    "invgamma": lambda shape, loc, scale: LocationScale(factors.InverseGamma(shape, scale), loc),
    "weibull_min": lambda shape, loc, scale: LocationScale(factors.Weibull(shape, scale), loc),
    "lomax": lambda shape, loc, scale: LocationScale(factors.Lomax(shape, scale), loc),
    "pareto": lambda shape, loc, scale: LocationScale(factors.Lomax(shape, scale), loc + scale),
    "uniform": lambda loc, scale: LocationScale(factors.Uniform(), loc, scale),
    "beta": lambda a, b, loc, scale: LocationScale(factors.Beta(a, b), loc, scale),
}
DISCRETE: dict[str, Callable[..., Factor]] = {
    "bernoulli": _OURS[ours.Bernoulli],
    "binom": _binomial,
    "betabinom": counts.BetaBinomial,
    "poisson": counts.Poisson,
    "nbinom": counts.FailuresBefore,
}


class Recipe(NamedTuple):
    """How to make a distribution's factor, once the rank is known."""

    make: Callable[..., Factor]
    parameters: Sequence[Any]
    event_axes: Sequence[int]  # for each parameter, how many of its last axes belong to one distribution
    value_axes: int = 0  # how many axes one value has

    def rank(self, at_least: int) -> int:
        """The statement's rank, which parameters that differ by particle may raise."""
        rank = at_least
        for values, axes in zip(self.parameters, self.event_axes, strict=True):
            if isinstance(values, ByParticle):
                rank = max(rank, values.ndim - 1 - axes)  # type: ignore[attr-defined]
        return rank

    def factor(self, rank: int) -> Factor:
        return self.make(*(lined_up(x, rank + axes) for x, axes in zip(self.parameters, self.event_axes, strict=True)))


def lined_up(values: Any, axes: int) -> Any:
    """Insert axes after that of the particles, until this many follow it. Data are left as they are.

    The result is a copy, which later writes by the model do not reach.
    """
    if not isinstance(values, ByParticle):
        return values
    shape = values.shape  # type: ignore[attr-defined]
    if len(shape) > 1:
        shape = (shape[0], *[1] * (axes + 1 - len(shape)), *shape[1:])
    if isinstance(values, Traced):
        return values.like(values.node, shape if values.axis == 0 else None)
    return np.array(values, float).reshape(shape)


def _as_shares(table: Any) -> Any:
    """A table of shares that has two axes has a row for each particle, even if SciPy has made it a plain array."""
    return table.view(Latent) if type(table) is np.ndarray and table.ndim == 2 else table


def _elementwise(make: Callable[..., Factor], parameters: Sequence[Any]) -> Recipe:
    """The recipe for a distribution of single numbers, whose parameters are single numbers too."""
    return Recipe(make, parameters, event_axes=(0,) * len(parameters))


def recipe_for(distribution: Any) -> Recipe:
    if isinstance(distribution, ours.Binomial | ours.Bernoulli) and distribution.logits is not None:
        trials = distribution.compact()[0] if isinstance(distribution, ours.Binomial) else 1.0
        return _elementwise(counts.LogitBinomial, (trials, distribution.logits))
    for kind in type(distribution).__mro__:
        if kind in _OURS:
            return _elementwise(_OURS[kind], distribution.compact())
    if isinstance(distribution, ours.Dirichlet):
        return Recipe(vectors.Dirichlet, (_as_shares(distribution.concentration),), event_axes=(1,), value_axes=1)
    if isinstance(distribution, ours.Categorical):
        in_logits = distribution.logits is not None
        table = _as_shares(distribution.logits if in_logits else distribution.p)
        return Recipe(partial(counts.Categorical, in_logits=in_logits), (table,), event_axes=(1,))
    if isinstance(distribution, ours.Multivariate):
        return _of_vectors(distribution)
    if isinstance(distribution, ours.Truncated):
        base = recipe_for(distribution.distribution)
        return Recipe(
            lambda low, high, *others: bounded.truncated(base.make(*others), low, high),
            (*distribution.compact(), *base.parameters),
            event_axes=(0, 0, *base.event_axes),
        )
    if all(hasattr(distribution, name) for name in ("dist", "args", "kwds", "rvs")):
        return _from_scipy(distribution)
    if type(distribution).__name__ == "dirichlet_frozen":
        return Recipe(vectors.Dirichlet, (distribution.alpha,), event_axes=(1,), value_axes=1)
    if isinstance(distribution, ours.Distribution):
        raise TypeError(f"a model cannot use {type(distribution).__name__}, which has no factor in {__name__}")
    raise TypeError(
        "expected a distribution with a density, such as tossup.Beta(1, 1) or scipy.stats.beta(1, 1), "
        f"not {distribution!r}"
    )


def _of_vectors(distribution: ours.Multivariate) -> Recipe:
    parameters, event = distribution.compact(), distribution.event_shape
    make: Callable[..., Factor] = vectors.MultivariateNormal
    if isinstance(distribution, ours.LKJCholesky):
        make = partial(vectors.LKJCholesky, event[0])
    elif isinstance(distribution, ours.Multinomial):
        make = vectors.Multinomial
        parameters[1] = _as_shares(parameters[1])
    return Recipe(make, parameters, event_axes=distribution.event_axes, value_axes=len(event))


def _from_scipy(frozen: Any) -> Recipe:
    from scipy import stats

    family, is_discrete = frozen.dist, isinstance(frozen.dist, stats.rv_discrete)
    names = [*(family.shapes or "").replace(",", " ").split(), "loc"]
    if not is_discrete:
        names.append("scale")
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    if missing := [name for name in names if name not in given]:
        raise TypeError(f"scipy.stats.{family.name} needs {missing[0]}")
    values = [as_parameter(given[name], name) for name in names]
    is_scipys_own = isinstance(getattr(stats, family.name, None), type(family))  # A user's family may reuse a name.
    if is_scipys_own and family.name in CONTINUOUS:
        return _elementwise(CONTINUOUS[family.name], values)
    if is_scipys_own and family.name in DISCRETE:
        *shapes, loc = values
        if factors.is_number(loc, 0):
            return _elementwise(DISCRETE[family.name], shapes)
    kind = bounded.ScipyDiscrete if is_discrete else bounded.ScipyContinuous
    return _elementwise(partial(kind, family), values)


def formula(distribution: Any, method: str, x: Any) -> Any:
    """A distribution's density or tail, or its log, where the point or a parameter differs by particle."""
    refuse_masked(x)
    recipe = recipe_for(distribution)
    x = as_parameter(x, "x")
    if isinstance(x, ByParticle):
        rank = recipe.rank(x.ndim - 1 - recipe.value_axes)  # type: ignore[attr-defined]
    else:  # A plain array with two axes may be of particles, as a latent that has been through SciPy is.
        rank = recipe.rank(min(x.ndim - recipe.value_axes, 1))
    if recipe.value_axes:
        rank = max(rank, 1)
    factor = recipe.factor(rank)
    point = lined_up(x, rank + recipe.value_axes)

    quantity = method.removeprefix("log")
    if quantity in ("pdf", "pmf"):
        terms = factor.observed(point)
    else:
        terms = [(1, factor.log_tail(point, upper=quantity == "sf"))]
    shape = common_shape([factor.shape, point.shape[: point.ndim - recipe.value_axes]])
    log_result = np.zeros(shape) + summed([*impossible(*factor.out_of_range()), *terms])
    if not isinstance(log_result, Traced):
        array_type = next(type(each) for each in (x, *recipe.parameters) if isinstance(each, Latent))
        log_result = log_result.view(array_type)
    return log_result if method.startswith("log") else np.exp(log_result)


# The distributions are in a lower layer, and call this whenever they meet an array that differs by particle.
ByParticle.formula = formula
