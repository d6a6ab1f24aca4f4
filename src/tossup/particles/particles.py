"""`Particles`: named values with a weight on each row."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tossup._checks import Floats, probabilities, real_array, whole_number
from tossup._display import Printable, Report, frozen, interval, number
from tossup.particles import pareto
from tossup.particles.resampling import Scheme, ancestors
from tossup.particles.values import DEFAULT_NAME, AxisLabels, Quantity, as_column, read_labels
from tossup.particles.weights import Evidence, Weights, warn_unreliable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed

_MOST_ROWS = 20  # of a report
_MEAN, _STD_ERROR, _VARIANCE = range(3)  # in the order that `Weights.moments` gives them


class Particles(Printable):
    """Draws with importance weights, from any source. Estimates are self-normalised.

    Parameters
    ----------
    values : array_like or mapping of str to array_like
        The first axis of each array is the particles. Float arrays are read in place, not copied, so do
        not change them afterwards. ArviZ's arrays and data sets are read by the names of their axes.
    log_weights : array_like, optional
        Unnormalised, and -inf for a weight of 0. By default the weights are equal.
    derived : collection of str, optional
        The values that are computed from the others. They are never taken as arms together with those.
    labels : mapping, optional
        For any of the values, a list of names, or None, for each of its axes after the particles'.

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
        labels: Mapping[str, Sequence[Sequence[object] | None]] | None = None,
    ) -> None:
        self._named = isinstance(values, Mapping)  # A user's function gets the values in the form that they came in.
        given = values if isinstance(values, Mapping) else {DEFAULT_NAME: values}
        self._values = {name: as_column(column, name) for name, column in given.items()}
        self._labels = read_labels(given, self._values, labels or {})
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
        """Other particles, with the same labels and the same derived values."""
        particles = Particles(values, weights, derived=self._derived, labels=self._labels)
        particles._named = named
        return particles

    def __len__(self) -> int:
        return self._weights.size

    def __getitem__(self, key: str | list[str] | int) -> Particles:
        """Some of the values, under the same weights: one name, a list of names, or an arm's index."""
        if isinstance(key, list):
            return Particles({name: self._lookup(name) for name in key}, self._weights, labels=self._labels)
        if not isinstance(key, str):
            return Particles(self.arms()[1][..., key], self._weights)
        return self._with({key: self._lookup(key)}, self._weights, named=False)

    __iter__ = None  # Indexing picks values and not rows, so Python must not iterate by it.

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
    def labels(self) -> Mapping[str, AxisLabels]:
        """For each value that has any, the names along each of its axes after the particles', or None."""
        return frozen(self._labels)

    def entries(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Go through every single number that a particle has.

        Yields
        ------
        label : str
            Such as "mu", "rates[2]" or "rates[France]".
        values : ndarray
            One for each particle.
        """
        for name, values in self._values.items():
            labels = self._labels.get(name) or (None,) * (values.ndim - 1)
            for index in np.ndindex(values.shape[1:]):
                places = (axis[i] if axis else str(i) for axis, i in zip(labels, index, strict=True))
                yield f"{name}[{', '.join(places)}]" if index else name, values[(slice(None), *index)]

    def _lookup(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            raise ValueError(f"there is no value named {name!r}; the names are {list(self._values)}")
        return self._values[name]

    def argument(self) -> Any:
        """What a user's function of the values is given.

        Returns
        -------
        ndarray or mapping of str to ndarray
            The values, in the form in which they were passed in.
        """
        return self.values if self._named else next(iter(self._values.values()))

    def evaluate(self, quantity: Quantity = None) -> NDArray[Any]:
        """A quantity's value at each particle.

        Parameters
        ----------
        quantity : str or callable, optional
            As for `mean`.

        Returns
        -------
        ndarray
            Read-only, with the particles on its first axis.
        """
        if not callable(quantity):
            return self._lookup(self._name(quantity))
        result = as_column(quantity(self.argument()), "the function's result")
        if len(result) != len(self):
            raise ValueError(f"the function gave shape {result.shape} for {len(self):,} particles")
        return result

    def _name(self, name: str | None) -> str:
        """The name that a quantity stands for. None is the only value, or else the one that the model returned."""
        if name is None and self._derived == {DEFAULT_NAME} and DEFAULT_NAME in self._values:
            return DEFAULT_NAME
        if name is None and len(self._values) != 1:
            raise ValueError(f"say which value to use: the names are {list(self._values)}")
        return next(iter(self._values)) if name is None else name

    def arms(self) -> tuple[list[str] | None, Floats]:
        """The values as arms to compare.

        Returns
        -------
        names : list of str or None
            None if the arms are the last axis of a single value, and it has no labels.
        draws : ndarray
            With shape ``(particles, ..., arms)``.
        """
        if (len(self._values) == 1 or self._derived == {DEFAULT_NAME}) and (only := self.evaluate()).ndim > 1:
            labels = self._labels.get(self._name(None), (None,))[-1]
            return list(labels) if labels else None, np.asarray(only, dtype=float)
        # Otherwise each value is an arm, leaving out derived events such as "b > a". They must be alike.
        names = [name for name, values in self._values.items() if not (name in self._derived and values.dtype == bool)]
        are_of_one_kind = len({name in self._derived for name in names}) == 1
        if not are_of_one_kind or any(self._values[name].ndim > 1 for name in names):
            raise ValueError(
                f'say which of {list(self._values)} are the arms, as in particles[["a", "b"]] or particles["rates"]'
            )
        return names, np.array([self._values[name] for name in names], dtype=float).T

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
        """How many independent draws the particles are worth.

        It is Kish's ``sum(w)**2 / sum(w**2)``, with copies from resampling counted as one. For the result of `infer`,
        it is that of the value that mixed worst.
        """
        return self._weights.ess

    @property
    def log_evidence(self) -> float:
        """An estimate of the log of the marginal likelihood: for weights of your own, the log of their mean."""
        return self._evidence().log

    @property
    def log_evidence_std_error(self) -> float:
        """The standard error of `log_evidence`."""
        return math.sqrt(self._evidence().variance or 0)

    def _evidence(self) -> Evidence:
        evidence = self._weights.evidence
        if evidence.variance is None:
            raise ValueError('MCMC does not estimate the evidence; use method="smc"')
        if evidence.warning:
            warn_unreliable(evidence.warning)
        return evidence

    @property
    def pareto_k(self) -> float:
        """The shape of the weights' upper tail. Above 0.7, estimates are unreliable.

        It is -inf if there is no tail to fit: under 25 particles, or ties among the heaviest.
        """
        return self._weights.pareto_k

    def mean(self, quantity: Quantity = None) -> Any:
        """The weighted mean. For a true-or-false quantity, that is its probability.

        Parameters
        ----------
        quantity : str or callable, optional
            A name, or a vectorised function of the values. By default, the only value.

        Returns
        -------
        float or ndarray
            With the shape of one particle's value.
        """
        return self._moment(quantity, _MEAN)

    def expect(self, function: Callable[[Any], ArrayLike]) -> Any:
        """The expectation of a vectorised function of the values.

        Parameters
        ----------
        function : callable
            Takes the values as they were passed in, and gives an array whose first axis is the particles.

        Returns
        -------
        float or ndarray
            As for `mean`.
        """
        return self.mean(function)

    def std_error(self, quantity: Quantity = None) -> Any:
        """The Monte Carlo standard error of `mean`.

        Parameters
        ----------
        quantity : str or callable, optional
            A name, or a vectorised function of the values. By default, the only value.

        Returns
        -------
        float or ndarray
            With the shape of one particle's value.
        """
        return self._moment(quantity, _STD_ERROR)

    def var(self, quantity: Quantity = None) -> Any:
        """The weighted variance.

        Parameters
        ----------
        quantity : str or callable, optional
            A name, or a vectorised function of the values. By default, the only value.

        Returns
        -------
        float or ndarray
            With the shape of one particle's value.
        """
        return self._moment(quantity, _VARIANCE)

    def std(self, quantity: Quantity = None) -> Any:
        """The weighted standard deviation.

        Parameters
        ----------
        quantity : str or callable, optional
            A name, or a vectorised function of the values. By default, the only value.

        Returns
        -------
        float or ndarray
            With the shape of one particle's value.
        """
        return self.var(quantity) ** 0.5

    def quantile(self, quantity: Quantity | ArrayLike = None, q: ArrayLike | None = None) -> Any:
        """The least value with at least the fraction `q` of the weight at or below it.

        Parameters
        ----------
        quantity : str or callable, optional
            As for `mean`. If it is left out, `q` may come first.
        q : array_like
            Fractions from 0 to 1. It is required.

        Returns
        -------
        float or ndarray
            With the axes of `q`, then those of one particle's value.
        """
        quantity, q = _optional_first(quantity, q)
        if q is None:
            raise TypeError('quantile needs q, as in quantile("x", 0.5)')
        fractions, values = probabilities(q), self.evaluate(quantity)
        if values.ndim == 1:
            result = self._weights.quantiles(values, fractions)
        else:
            found = [self._weights.quantiles(column, fractions) for column in values.reshape(len(self), -1).T]
            result = np.transpose(np.reshape(found, (len(found), fractions.size))).reshape(
                fractions.shape + values.shape[1:]
            )
        return result if result.ndim else float(result)

    def interval(self, quantity: Quantity | float = None, confidence: float | None = None) -> tuple[Any, Any]:
        """The equal-tailed interval.

        Parameters
        ----------
        quantity : str or callable, optional
            As for `mean`. If it is left out, `confidence` may come first.
        confidence : float, optional
            The fraction of the weight that it holds: 0.95 by default.

        Returns
        -------
        low, high : float or ndarray
            Each with the shape of one particle's value.
        """
        quantity, confidence = _optional_first(quantity, confidence)
        tail = (1 - probabilities(0.95 if confidence is None else confidence, "confidence")) / 2
        ends = self.quantile(quantity, np.array([tail, 1 - tail]))
        return ends[0], ends[1]

    def reweight(self, log_ratio: ArrayLike | Callable[[Any], ArrayLike]) -> Particles:
        """Add to the log weights: to try another prior, add its log density less the old prior's.

        Parameters
        ----------
        log_ratio : array_like or callable
            One number for each particle, or a function of the values that gives them.

        Returns
        -------
        Particles
            The same values, under the new weights.
        """
        added = real_array(log_ratio(self.argument()) if callable(log_ratio) else log_ratio, "log_ratio")
        if added.shape != (len(self),):
            raise ValueError(f"log_ratio must have shape ({len(self)},), one for each particle, not {added.shape}")
        log_weights = self.log_weights + np.where(self.log_weights == -np.inf, 0, added)
        return self._with(self._values, self._weights.replaced(log_weights), named=self._named)

    def smooth(self) -> Particles:
        """Pareto-smooth the largest weights, which trades a little bias for less variance.

        The result keeps this `pareto_k`, since smoothing cannot repair weights that are too uneven.

        Returns
        -------
        Particles
            The same values, under the smoothed weights.
        """
        weights = self._weights.replaced(pareto.smooth(self.log_weights, self._weights.top))
        weights.pareto_k = self.pareto_k
        return self._with(self._values, weights, named=self._named)

    def resample(self, size: int | None = None, method: Scheme = "systematic", rng: Seed = None) -> Particles:
        """Equally weighted particles with the same evidence.

        Parameters
        ----------
        size : int, optional
            How many. By default, as many as there are now.
        method : {"systematic", "stratified", "residual", "multinomial"}
            The scheme. Each repeats a particle in proportion to its weight, on average.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.

        Returns
        -------
        Particles
            Repeats of a particle stay together, and the standard errors allow for them.
        """
        indices = self.resample_indices(size, method, rng)
        weights = self._weights.resampled(indices)
        return self._with({name: v[indices] for name, v in self._values.items()}, weights, named=self._named)

    def resample_indices(
        self, size: int | None = None, method: Scheme = "systematic", rng: Seed = None
    ) -> NDArray[np.intp]:
        """The rows that `resample` would keep, in order.

        Parameters
        ----------
        size : int, optional
            As for `resample`.
        method : str
            As for `resample`.
        rng : int or Generator, optional
            As for `resample`.

        Returns
        -------
        ndarray of int
            With shape ``(size,)``.
        """
        from tossup.random import default_rng

        size = len(self) if size is None else whole_number(size, "size", least=1)
        return ancestors(self._weights, size, method, default_rng(rng))

    def _moment(self, quantity: Quantity, which: int) -> Any:
        """One of a quantity's three moments. They are found together, and remembered if it has a name."""
        name = None if callable(quantity) else self._name(quantity)
        moments = None if name is None else self._moments.get(name)
        if moments is None:
            values = self.evaluate(quantity)
            if values.ndim == 1:
                moments = np.array(self._weights.moments(values))
            else:
                columns = values.reshape(len(self), -1).T
                moments = np.transpose([self._weights.moments(c) for c in columns]).reshape(3, *values.shape[1:])
            if name is not None:
                self._moments[name] = moments
        return moments[which].copy() if moments.ndim > 1 else float(moments[which])

    def _diagnostics(self) -> str:
        if self._weights.evidence.variance is None:
            return f"{len(self):,} draws from Markov chains."
        has_tail = self._weights.groups == 1 and self.pareto_k > -math.inf
        k = f", Pareto k {self.pareto_k:.2f}" if has_tail else ""
        if self._weights.evidence.warning:
            evidence = "uncertain"
        else:
            evidence = number(self.log_evidence, self.log_evidence_std_error)
        return f"{len(self):,} particles: effective size {self.ess:,.0f}{k}, log evidence {evidence}."

    def _report(self) -> Report:
        entries = sum(math.prod(values.shape[1:]) for values in self._values.values())
        rows = []
        for label, values in islice(self.entries(), _MOST_ROWS):
            if not np.isfinite(values[self.log_weights > -np.inf]).all():
                rows.append([label, "not finite", "", ""])
                continue
            mean, error, _ = self._weights.moments(values)
            low, high = self._weights.quantiles(values, np.array([0.025, 0.975]))
            rows.append([label, number(mean, high - low), f"{error:.2g}", interval(low, high)])
        more = [f"The first {_MOST_ROWS} of {entries:,} values are shown."] if entries > _MOST_ROWS else []
        return Report(["Value", "Mean", "Std. error", "95% interval"], rows, [self._diagnostics(), *more])


def _optional_first(quantity: Any, numbers: Any) -> tuple[Quantity, Any]:
    """Let the quantity be left out, as in ``quantile(0.5)``."""
    if numbers is None and not (isinstance(quantity, str) or callable(quantity)):
        return None, quantity
    return quantity, numbers
