"""`Particles`: named values with a weight on each row."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tossup._checks import Floats, probabilities, real_array, whole_number
from tossup._display import Printable, Report, frozen, interval, number
from tossup.particles import pareto
from tossup.particles.resampling import Method, ancestors
from tossup.particles.values import UNNAMED, Quantity, Values, as_column, read_labels
from tossup.particles.weights import Evidence, Weights, warn_unreliable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed

_LISTED = 20


class Particles(Values, Printable):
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
        self._named = isinstance(values, Mapping)
        given = values if isinstance(values, Mapping) else {UNNAMED: values}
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

    __iter__ = None  # indexing picks values, not rows

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("an array would lose the particles' weights; use .values and .weights, or .resample()")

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
        if evidence.doubt:
            warn_unreliable(evidence.doubt)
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
        return self._moment(quantity, 0)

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
        return self._moment(quantity, 1)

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
        return self._moment(quantity, 2)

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
        levels, values = probabilities(q), self.evaluate(quantity)
        if values.ndim == 1:
            result = self._weights.quantiles(values, levels)
        else:
            found = [self._weights.quantiles(column, levels) for column in values.reshape(len(self), -1).T]
            result = np.transpose(np.reshape(found, (len(found), levels.size))).reshape(levels.shape + values.shape[1:])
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
        quantity, level = _optional_first(quantity, confidence)
        tail = (1 - probabilities(0.95 if level is None else level, "confidence")) / 2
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

    def resample(self, size: int | None = None, method: Method = "systematic", rng: Seed = None) -> Particles:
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
        self, size: int | None = None, method: Method = "systematic", rng: Seed = None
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

        size = len(self) if size is None else whole_number(size, "size", 1)
        return ancestors(self._weights, size, method, default_rng(rng))

    def _moment(self, quantity: Quantity, which: int) -> Any:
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
        k = f", Pareto k {self.pareto_k:.2f}" if self._weights.groups == 1 and self.pareto_k > -math.inf else ""
        doubtful = self._weights.evidence.doubt
        evidence = "uncertain" if doubtful else number(self.log_evidence, self.log_evidence_std_error)
        return f"{len(self):,} particles: effective size {self.ess:,.0f}{k}, log evidence {evidence}."

    def _report(self) -> Report:
        entries, rows = sum(math.prod(values.shape[1:]) for values in self._values.values()), []
        for label, values in islice(self.entries(), _LISTED):
            if not np.isfinite(values[self.log_weights > -np.inf]).all():
                rows.append([label, "not finite", "", ""])
                continue
            mean, error, _ = self._weights.moments(values)
            low, high = self._weights.quantiles(values, np.array([0.025, 0.975]))
            rows.append([label, number(mean, high - low), f"{error:.2g}", interval(low, high)])
        more = [f"The first {_LISTED} of {entries:,} values are shown."] if entries > _LISTED else []
        return Report(["Value", "Mean", "Std. error", "95% interval"], rows, [self._diagnostics(), *more])


def _optional_first(quantity: Any, numbers: Any) -> tuple[Quantity, Any]:
    """Let the quantity be left out, as in ``quantile(0.5)``."""
    if numbers is None and not (isinstance(quantity, str) or callable(quantity)):
        return None, quantity
    return quantity, numbers
