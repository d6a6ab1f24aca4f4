"""`Particles`: named values with a weight on each row."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from tossup._checks import Floats, probabilities, real_array, whole_number
from tossup._display import Printable, Report, frozen, interval, number
from tossup.particles import pareto
from tossup.particles.resampling import Method, ancestors
from tossup.particles.weights import Weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed

Quantity: TypeAlias = str | Callable[[Any], "ArrayLike"] | None

_UNNAMED = "value"
_LISTED = 20


class Particles(Printable):
    """Draws with importance weights, from any source. Estimates are self-normalised.

    Parameters
    ----------
    values : array_like or mapping of str to array_like
        The first axis of each array is the particles. Float arrays are read in place, not copied, so do
        not change them afterwards.
    log_weights : array_like, optional
        Unnormalised, and -inf for a weight of 0. By default the weights are equal.
    derived : collection of str, optional
        The values that are computed from the others. They are never taken as arms together with those.

    Notes
    -----
    Methods take the `quantity` to estimate: a name, or a function of all of the values, which is given
    them as they were passed here. It may be left out when there is only one. If the weights are too uneven
    to trust, the first estimate gives an `UnreliableEstimateWarning`.

    Examples
    --------
    >>> particles = ts.Particles({"x": [1.0, 2.0, 4.0]}, log_weights=np.log([2, 1, 1]))
    >>> particles.mean("x"), particles.mean(lambda values: values["x"] > 1.5)
    (2.0, 0.5)
    """

    def __init__(
        self,
        values: ArrayLike | Mapping[str, ArrayLike],
        log_weights: ArrayLike | Weights | None = None,
        *,
        derived: Collection[str] = (),
    ) -> None:
        self._named = isinstance(values, Mapping)
        given = values if isinstance(values, Mapping) else {_UNNAMED: values}
        self._values: dict[str, NDArray[Any]] = {name: _column(column, name) for name, column in given.items()}
        sizes = {name: len(column) for name, column in self._values.items()}
        if log_weights is None:
            log_weights = np.zeros(max(sizes.values(), default=0))
        self._weights = log_weights if isinstance(log_weights, Weights) else Weights(log_weights)
        for name, size in sizes.items():
            if size != len(self):
                raise ValueError(f"{name!r} has {size:,} values on its first axis, for {len(self):,} particles")
        self._derived = frozenset(derived)
        self._moments: dict[str, Floats] = {}

    def _with(self, values: Mapping[str, Any], weights: Weights, *, named: bool) -> Particles:
        particles = Particles(values, weights, derived=self._derived)
        particles._named = named
        return particles

    def __len__(self) -> int:
        return self._weights.size

    def __getitem__(self, key: str | list[str] | int) -> Particles:
        """Some of the values, under the same weights: one name, a list of names, or an arm's index."""
        if isinstance(key, list):
            return Particles({name: self._lookup(name) for name in key}, self._weights)
        values = {key: self._lookup(key)} if isinstance(key, str) else {_UNNAMED: self.arms()[1][..., key]}
        return self._with(values, self._weights, named=False)

    __iter__ = None  # indexing picks values, not rows

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("an array would lose the particles' weights; use .values and .weights, or .resample()")

    @property
    def values(self) -> Mapping[str, NDArray[Any]]:
        """The raw values by name, without their weights. A lone array is named "value"."""
        values: Mapping[str, NDArray[Any]] = frozen(self._values)
        return values

    @property
    def weighting(self) -> Weights:
        """The object that owns the weights, and estimates under them."""
        return self._weights

    @property
    def log_weights(self) -> Floats:
        """The unnormalised log weights."""
        return frozen(self._weights.log)

    @property
    def weights(self) -> Floats:
        """The weights, which sum to 1."""
        return self._weights.relative() / self._weights.total

    @property
    def ess(self) -> float:
        """Kish's effective sample size, ``sum(w)**2 / sum(w**2)``. Unlike `std_error`, it sees only weights."""
        return self._weights.ess

    @property
    def log_evidence(self) -> float:
        """The log of the mean weight, which estimates the log of the marginal likelihood."""
        self._evidence_variance()
        return self._weights.log_mean

    @property
    def log_evidence_std_error(self) -> float:
        """The standard error of `log_evidence`."""
        return math.sqrt(self._evidence_variance())

    def _evidence_variance(self) -> float:
        variance = self._weights.log_mean_variance
        if variance is None:
            raise ValueError('MCMC does not estimate the evidence; use method="smc"')
        return variance

    @property
    def pareto_k(self) -> float:
        """The shape of the weights' upper tail. Above 0.7, estimates are unreliable.

        It is -inf if there is no tail to fit: under 25 particles, or ties among the heaviest.
        """
        return self._weights.pareto_k

    def mean(self, quantity: Quantity = None) -> Any:
        """The weighted mean. For a true-or-false quantity, that is its probability."""
        return self._moment(quantity, 0)

    def expect(self, function: Callable[[Any], ArrayLike]) -> Any:
        """The expectation of a vectorised function of the values."""
        return self.mean(function)

    def std_error(self, quantity: Quantity = None) -> Any:
        """The Monte Carlo standard error of `mean`."""
        return self._moment(quantity, 1)

    def var(self, quantity: Quantity = None) -> Any:
        """The weighted variance."""
        return self._moment(quantity, 2)

    def std(self, quantity: Quantity = None) -> Any:
        """The weighted standard deviation."""
        return self.var(quantity) ** 0.5

    def quantile(self, quantity: Quantity | ArrayLike = None, q: ArrayLike | None = None) -> Any:
        """The least value with at least the fraction `q` of the weight at or below it."""
        quantity, q = _optional_first(quantity, q)
        if q is None:
            raise TypeError('quantile needs q, as in quantile("x", 0.5)')
        levels, values = probabilities(q), self.evaluate(quantity)
        found = [self._weights.quantiles(column, levels) for column in values.reshape(len(self), -1).T]
        result = np.moveaxis(np.array(found), 0, -1).reshape(levels.shape + values.shape[1:])
        return result if result.ndim else float(result)

    def interval(self, quantity: Quantity | float = None, confidence: float | None = None) -> tuple[Any, Any]:
        """The equal-tailed interval that holds this much of the weight: 0.95 by default."""
        quantity, level = _optional_first(quantity, confidence)
        tail = (1 - probabilities(0.95 if level is None else level, "confidence")) / 2
        low, high = self.quantile(quantity, [tail, 1 - tail])
        return low, high

    def reweight(self, log_ratio: ArrayLike | Callable[[Any], ArrayLike]) -> Particles:
        """Add to the log weights: to try another prior, add its log density less the old prior's."""
        added = real_array(log_ratio(self.argument()) if callable(log_ratio) else log_ratio, "log_ratio")
        if added.shape != (len(self),):
            raise ValueError(f"log_ratio must have shape ({len(self)},), one for each particle, not {added.shape}")
        log_weights = self.log_weights + np.where(self.log_weights == -np.inf, 0, added)
        return self._with(self._values, self._weights.replaced(log_weights), named=self._named)

    def smooth(self) -> Particles:
        """Pareto-smooth the largest weights, which trades a little bias for less variance.

        The result keeps this `pareto_k`, since smoothing cannot repair weights that are too uneven.
        """
        weights = self._weights.replaced(pareto.smooth(self.log_weights, self._weights.top))
        weights.pareto_k = self.pareto_k
        return self._with(self._values, weights, named=self._named)

    def resample(self, size: int | None = None, method: Method = "systematic", rng: Seed = None) -> Particles:
        """Equally weighted particles with the same evidence, by one of four methods.

        `method` is "systematic", "stratified", "residual" or "multinomial". Repeats of a particle stay
        together, and the result's standard errors allow for them.
        """
        indices = self.resample_indices(size, method, rng)
        weights = Weights(np.full(len(indices), self._weights.log_mean), checked=True)
        weights.inherited_variance = self._weights.log_mean_variance
        # Groups never divide the copies of one particle, nor one of the present groups.
        parents = self._weights.edges
        if self._weights.groups == 1:
            parents = np.append(indices[:: max(len(indices) // 256, 1)], len(self))
        weights.edges = np.unique(np.searchsorted(indices, parents))
        return self._with({name: v[indices] for name, v in self._values.items()}, weights, named=self._named)

    def resample_indices(
        self, size: int | None = None, method: Method = "systematic", rng: Seed = None
    ) -> NDArray[np.intp]:
        """The rows that `resample` would keep, in order."""
        from tossup.random import default_rng

        size = len(self) if size is None else whole_number(size, "size", 1)
        return ancestors(self._weights, size, method, default_rng(rng))

    def _lookup(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            raise ValueError(f"there is no value named {name!r}; the names are {list(self._values)}")
        return self._values[name]

    def argument(self) -> Any:
        """What a user's function of the values is given."""
        return self.values if self._named else next(iter(self._values.values()))

    def evaluate(self, quantity: Quantity = None) -> NDArray[Any]:
        """A quantity's value at each particle."""
        if not callable(quantity):
            return self._lookup(self._name(quantity))
        result = _column(quantity(self.argument()), "the function's result")
        if len(result) != len(self):
            raise ValueError(f"the function gave shape {result.shape} for {len(self):,} particles")
        return result

    def _name(self, name: str | None) -> str:
        if name is None and len(self._values) != 1:
            raise ValueError(f"say which value to use: the names are {list(self._values)}")
        return next(iter(self._values)) if name is None else name

    def _moment(self, quantity: Quantity, which: int) -> Any:
        name = None if callable(quantity) else self._name(quantity)
        moments = None if name is None else self._moments.get(name)
        if moments is None:
            values = self.evaluate(quantity)
            columns = values.reshape(len(self), -1).T
            moments = np.transpose([self._weights.moments(c) for c in columns]).reshape(3, *values.shape[1:])
            if name is not None:
                self._moments[name] = moments
        return moments[which].copy() if moments.ndim > 1 else float(moments[which])

    def arms(self) -> tuple[list[str] | None, Floats]:
        """The values as arms to compare, with their names if they have any."""
        if len(self._values) == 1 and (only := next(iter(self._values.values()))).ndim > 1:
            return None, np.asarray(only, dtype=float)
        names = [name for name, v in self._values.items() if not (name in self._derived and v.dtype == bool)]
        if len({name in self._derived for name in names}) != 1 or any(self._values[n].ndim > 1 for n in names):
            raise ValueError(
                f'say which of {list(self._values)} are the arms, as in particles[["a", "b"]] or particles["rates"]'
            )
        return names, np.array([self._values[name] for name in names], dtype=float).T

    def _diagnostics(self) -> str:
        if self._weights.inherited_variance is None:
            return f"{len(self):,} draws from Markov chains."
        k = f", Pareto k {self.pareto_k:.2f}" if self._weights.groups == 1 and self.pareto_k > -math.inf else ""
        evidence = number(self.log_evidence, self.log_evidence_std_error)
        return f"{len(self):,} particles: effective size {self.ess:,.0f}{k}, log evidence {evidence}."

    def _report(self) -> Report:
        entries = [(name, index) for name, v in self._values.items() for index in np.ndindex(v.shape[1:])]
        rows = []
        for name, index in entries[:_LISTED]:
            label = f"{name}{list(index)}" if index else name
            values = self._values[name][(slice(None), *index)]
            if not np.isfinite(values[self.log_weights > -np.inf]).all():
                rows.append([label, "not finite", "", ""])
                continue
            mean, error, _ = self._weights.moments(values)
            low, high = self._weights.quantiles(values, np.array([0.025, 0.975]))
            rows.append([label, number(mean, high - low), f"{error:.2g}", interval(low, high)])
        more = [f"The first {_LISTED} of {len(entries):,} values are shown."] * (len(entries) > _LISTED)
        return Report(["Value", "Mean", "Std. error", "95% interval"], rows, [self._diagnostics(), *more])


def _column(values: ArrayLike, name: str) -> NDArray[Any]:
    """A read-only view with a first axis of particles. Booleans and int64 stay so, for indexing."""
    array: NDArray[Any] = (
        values if type(values) is np.ndarray and values.dtype in (bool, np.int64) else real_array(values, name)
    )
    array = array.view()
    if array.ndim == 0:
        raise ValueError(f"{name} must have a value for each particle, not just {array}")
    array.flags.writeable = False
    return array


def _optional_first(quantity: Any, numbers: Any) -> tuple[Quantity, Any]:
    """Let the quantity be left out, as in ``quantile(0.5)``."""
    if numbers is None and not (isinstance(quantity, str) or callable(quantity)):
        return None, quantity
    return quantity, numbers
