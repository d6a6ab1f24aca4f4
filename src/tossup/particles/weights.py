"""Importance weights: their sums, their diagnostics, and estimates under them.

Weights are kept as logs, and summed relative to the largest, whose log is `top`. Kish's effective sample size,
sum(w)**2 / sum(w**2), is the number of equally weighted draws that would be as precise. The mean weight estimates the
*evidence*, which is the model's marginal likelihood. Draws that depend on each other are kept in one *group*, and
standard errors allow for the variation between groups.
"""

from __future__ import annotations

import math
import sys
import threading
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tossup._checks import Floats, real_array
from tossup._core.sampling import weights as kernels
from tossup._core.sampling.selection import Histogram
from tossup.particles.pareto import fit_tail

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike, NDArray


class UnreliableEstimateWarning(RuntimeWarning):
    """The draws behind an estimate are too few, too uneven or too poorly mixed to trust."""


def warn_at_user(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package, so that each of the user's calls is reported."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("tossup.", "functools")):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)


def warn_unreliable(message: str) -> None:
    warn_at_user(message, UnreliableEstimateWarning)


class Evidence(NamedTuple):
    """An estimate of the marginal likelihood, or of a factor of it that the weights leave out."""

    log: float = 0.0
    variance: float | None = 0.0  # of that log; None for draws that say nothing of the evidence
    warning: str | None = None  # the text of a warning, if even that variance may be too small


class DeferredEvidence:
    """An `Evidence` that takes work, and so is found when it is first read, or pickled."""

    def __init__(self, find: Callable[[], Evidence]) -> None:
        self._state: Evidence | Callable[[], Evidence] = find
        self._lock = threading.Lock()

    def get(self) -> Evidence:
        with self._lock:
            if not isinstance(self._state, Evidence):
                self._state = self._state()
            return self._state

    def __reduce__(self) -> tuple[Any, ...]:
        return Evidence, tuple(self.get())


class History(NamedTuple):
    """What weights alone cannot show about the draws that they are on."""

    evidence: Evidence | DeferredEvidence = Evidence()
    efficiency: float = 1.0  # the share of their number that autocorrelated draws are worth
    copy_edges: NDArray[np.intp] | None = None  # after resampling, the edges of each original particle's run of copies


_NO_HISTORY = History()
_RESAMPLED_GROUPS = 256  # Resampled draws form up to this many groups, whose spread gives a standard error to about 4%.

# When `Weights.check` warns.
_LEAST_ESS = 25  # Fewer effective draws than this are too few, if they are also under the next share of them all.
_COLLAPSED_RATIO = 10  # That share is 1 in this many.
_BARELY_OVER_ONE = 1.2  # An effective size cannot fall under 1, so this is added to the bound for a few particles.
_MOST_PARETO_K = 0.7  # This is the threshold of Vehtari and others (2024).
# A heavy tail does harm only if the heaviest particle passes all three of these.
_HEAVY_SHARE = 1e-3  # of the total weight
_HEAVY_MULTIPLE = 10  # of the mean weight
_HEAVY_SHARE_OF_SQUARES = 0.05  # Under a tail with k over 0.7, the heaviest usually has over half of them.


class Weights:
    """Log weights, in consecutive groups.

    With one group, the draws are independent. With several, only the groups are: they are Markov chains,
    parts of them, or runs of copies.

    Parameters
    ----------
    log_weights : array_like
        Flat and unnormalised, with -inf for a weight of 0.
    groups : int or ndarray
        How many independent groups the draws fall into, or their edges.
    history : History
        How the draws came to be.
    checked : bool
        If true, `check` never warns.

    Attributes
    ----------
    kernel : object
        The weights, as tossup's kernels read them.
    """

    def __init__(
        self,
        log_weights: ArrayLike,
        groups: int | NDArray[np.intp] = 1,
        history: History = _NO_HISTORY,
        *,
        checked: bool = False,
    ) -> None:
        log = real_array(log_weights, "log_weights")
        if log.ndim != 1 or not log.size:
            raise ValueError(f"log_weights must be a flat array with one for each particle, not shape {log.shape}")
        log = np.ascontiguousarray(log) if log.flags.aligned else log.copy()
        self.log = log.view()
        self.log.flags.writeable = False
        self._start(log, len(log), groups, history, checked=checked)
        if self.top == -math.inf:
            raise ValueError("every log weight is -inf, so no particle has any weight")
        if not math.isfinite(self.top):
            heaviest = self.kernel.heaviest
            raise ValueError(f"particle {heaviest} has a log weight of {self.top}; it must be finite or -inf")

    def _start(
        self, log: Floats | None, size: int, groups: int | NDArray[np.intp], history: History, *, checked: bool
    ) -> None:
        """Set up the kernel. `log` is None for equal weights."""
        if not isinstance(groups, int):
            edges = groups
        elif groups == 1:
            edges = np.array((0, size), np.intp)
        else:
            edges = np.arange(0, groups * size + 1, size) // groups
        self.kernel = kernels.Weighting(log, edges)
        self.size = size
        self.top = self.kernel.top
        self.edges = edges
        self.history = history
        self._checked, self._warned = checked, False

    @classmethod
    def equal(cls, size: int, groups: int = 1) -> Self:
        """Equal weights, which never warn.

        Parameters
        ----------
        size, groups : int
            The number of draws, and of independent groups among them.

        Returns
        -------
        Weights
            With every log weight 0.
        """
        weights = cls.__new__(cls)
        weights._start(None, size, groups, _NO_HISTORY, checked=True)
        return weights

    @cached_property
    def log(self) -> Floats:
        """The log weights, which are read-only."""
        zeros = np.zeros(self.size)  # Only equal weights get here: the constructor sets any others.
        zeros.flags.writeable = False
        return zeros

    @property
    def groups(self) -> int:
        """The number of groups."""
        return len(self.edges) - 1

    @property
    def sums(self) -> Floats:
        """The sums of w and of w**2, relative to the largest weight, with axes (2, group)."""
        return self.kernel.sums

    @property
    def total(self) -> float:
        """The sum of the weights, relative to the largest."""
        return self.kernel.total

    @property
    def ess(self) -> float:
        """Kish's effective sample size, with copies of a particle counted as one, and less any autocorrelation."""
        copy_edges = self.history.copy_edges
        efficiency = self.history.efficiency
        if copy_edges is None:
            return efficiency * self.kernel.kish
        totals = kernels.weight_sums(self.log, copy_edges, self.top)[0]
        return float(1 / (totals @ totals / self.total**2 + (1 / efficiency - 1) / self.kernel.kish))

    @property
    def log_mean(self) -> float:
        """The log of the mean weight. Reading it runs `check`."""
        self.check()
        return self.top + math.log(self.total / self.size)

    @property
    def evidence(self) -> Evidence:
        """The estimate of the evidence, from the mean weight and the history."""
        before = self.history.evidence
        if isinstance(before, DeferredEvidence):
            before = before.get()
        log = before.log + self.log_mean
        variance = None if before.variance is None else max(before.variance + self._log_mean_variance(), 0)
        return Evidence(log, variance, before.warning)

    def _log_mean_variance(self) -> float:
        """The variance of `log_mean`, by the delta method: between the draws, or between their groups."""
        variance = 1 / self.kernel.kish - 1 / self.size
        if self.groups > 1:
            surplus = self.sums[0] / self.total - np.diff(self.edges) / self.size
            variance = float(surplus @ surplus) * self.groups / (self.groups - 1)
        return max(variance, 0)

    def replaced(self, log_weights: Floats) -> Weights:
        """Other weights for the same draws.

        Parameters
        ----------
        log_weights : ndarray
            One for each draw.

        Returns
        -------
        Weights
            With the same groups and history.
        """
        return Weights(log_weights, self.edges, self.history)

    def resampled(self, indices: NDArray[np.intp]) -> Weights:
        """Equal weights for the draws that a resampling kept.

        Parameters
        ----------
        indices : ndarray
            Those draws, in order.

        Returns
        -------
        Weights
            Whose groups never divide the copies of one particle, nor one of the present groups.
        """
        copy_edges = np.arange(self.size + 1) if self.history.copy_edges is None else self.history.copy_edges
        copy_edges = np.unique(np.searchsorted(indices, copy_edges))
        edges = np.unique(np.searchsorted(indices, self.edges))
        if self.groups == 1:
            even_edges = np.linspace(0, len(indices), _RESAMPLED_GROUPS + 1)
            edges = np.unique(copy_edges[np.searchsorted(copy_edges, even_edges)])
        history = self.history._replace(
            evidence=self.evidence._replace(log=self.evidence.log - self.log_mean), copy_edges=copy_edges
        )
        return Weights(np.full(len(indices), self.log_mean), edges, history, checked=self._warned)

    @property
    def is_equal(self) -> bool:
        """Whether all of the weights are the same."""
        return self.total == self.size

    @cached_property
    def pareto_k(self) -> float:
        """The shape of the weights' upper tail, or -inf if there is none to fit."""
        return fit_tail(self.log, self.top).k

    def relative(self) -> Floats:
        """The weights, as fractions of the largest.

        Returns
        -------
        ndarray
            One for each draw.
        """
        return np.exp(self.log - self.top)

    def check(self) -> None:
        """Warn, the first time that it is asked, if estimates under these weights cannot be trusted."""
        if self._checked:
            return
        self._checked = True
        advice = 'Use more particles or a proposal nearer the target; in `infer`, use method="smc".'
        copy_edges = self.history.copy_edges
        if copy_edges is not None and self.ess < min(_LEAST_ESS, self.size / _COLLAPSED_RATIO):
            self._warned = True
            warn_unreliable(
                f"resampling has left copies of only {len(copy_edges) - 1:,} distinct particles, which are worth "
                f"{self.ess:.1f}. Start from more particles, or use `infer`, which moves them."
            )
        elif self.kernel.kish < min(_LEAST_ESS, _BARELY_OVER_ONE + self.size / _COLLAPSED_RATIO) and self.size > 1:
            self._warned = True
            warn_unreliable(
                f"the weights have collapsed: {self.size:,} particles are worth only {self.ess:.1f}. {advice}"
            )
        elif self._has_heavy_particle() and self.pareto_k > _MOST_PARETO_K:
            warn_unreliable(
                f"the weights' Pareto k is {self.pareto_k:.2f}, above {_MOST_PARETO_K}, so estimates and their "
                f"standard errors are unreliable. {advice}"
            )

    def _has_heavy_particle(self) -> bool:
        """Without one, a heavy tail does no harm. The heaviest has a relative weight of 1."""
        squares = self.total**2 / self.kernel.kish
        share, share_of_squares = 1 / self.total, 1 / squares
        return share > max(_HEAVY_SHARE, _HEAVY_MULTIPLE / self.size) and share_of_squares > _HEAVY_SHARE_OF_SQUARES

    def moments(self, values: Floats) -> tuple[float, float, float]:
        """Estimate the moments of a value.

        Parameters
        ----------
        values : ndarray
            One for each particle.

        Returns
        -------
        mean, std_error, variance : float
            The mean, its standard error, and the variance of the values.
        """
        found = self.kernel.moments(values if values.dtype == bool else _floats(values))
        if found is None:
            self.require_finite(values)
            raise ValueError("the values are too large for their variance to be a float")
        self.check()
        return found

    def require_finite(self, values: Floats) -> None:
        """Raise ValueError if a particle that has any weight has a value that is not finite.

        Parameters
        ----------
        values : ndarray
            One for each particle.
        """
        bad = ~np.isfinite(values) & (self.relative() > 0)
        if bad.any():
            raise ValueError(f"particle {bad.argmax()} has the value {values[bad.argmax()]}; values must be finite")

    def quantiles(self, values: Floats, q: Floats) -> Floats:
        """The least values with at least the fractions `q` of the weight at or below them.

        Parameters
        ----------
        values : ndarray
            One for each particle.
        q : ndarray
            Fractions from 0 to 1.

        Returns
        -------
        ndarray
            With the shape of `q`.
        """
        self.check()
        return Histogram(self.kernel, _floats(values)).quantiles(q.ravel(), with_errors=False).reshape(q.shape)

    def quantiles_and_errors(self, values: Floats, q: Floats) -> tuple[Floats, Floats]:
        """Quantiles, with the CDF's standard error at each carried back through it (Woodruff, 1952).

        Parameters
        ----------
        values, q : ndarray
            As for `quantiles`.

        Returns
        -------
        quantiles, std_errors : ndarray
            Each with the shape of `q`.
        """
        self.check()
        found = Histogram(self.kernel, _floats(values)).quantiles(q.ravel(), with_errors=True).reshape(2, *q.shape)
        return found[0], found[1]


def _floats(values: NDArray[Any]) -> Floats:
    return values if values.dtype == np.float64 and values.flags.aligned else values.astype(np.float64)
