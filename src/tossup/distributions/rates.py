"""Posteriors for rates: Beta for conversions, and Gamma for events per unit of exposure.

Both are conjugate, so data only add to their parameters. Beta(a, b) gains the successes and the failures, and
Gamma(shape, rate) gains the events and the exposure.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from tossup._checks import Floats, broadcast, require, stack
from tossup._core.family import Family
from tossup.distributions._fitting import fit_beta
from tossup.distributions.base import Parameter, by_label
from tossup.distributions.density import Integrable
from tossup.distributions.discrete import BetaBinomial
from tossup.distributions.labels import UNLABELLED_TYPES
from tossup.distributions.prior import Prior, auto_prior, is_auto
from tossup.distributions.ranges import POSITIVE
from tossup.distributions.statistics import Samples, Statistics, count_events, count_successes, reduce_samples

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


BetaPrior: TypeAlias = 'Beta | tuple[ArrayLike, ArrayLike] | Literal["auto"] | None'
GammaPrior: TypeAlias = 'Gamma | tuple[ArrayLike, ArrayLike] | Literal["auto"] | None'

_PYTHON_NUMBERS = (int, float)
_INT64 = np.dtype(np.int64)
_MANY_TRIALS = 10  # In this many, a fraction of one success is more likely a rate than a weighted count.


def _prior_pair(prior: Any, family: str, names: tuple[str, ...]) -> Floats:
    """The two parameters of a prior that was given as a pair or as a `Prior`, stacked."""
    if isinstance(prior, Prior) and prior.family.name.title() == family:
        prior = prior.parameters
    if isinstance(prior, Integrable | str) or not hasattr(prior, "__len__") or len(prior) != 2:
        raise TypeError(f"prior must be a {family} or a pair ({', '.join(names)}), or 'auto', not {prior!r}")
    if any(isinstance(part, Mapping) or hasattr(part, "iloc") for part in prior):
        raise TypeError(f"for a prior that is labelled by arm, pass {family}({', '.join(names)}) and not a pair")
    return stack([f"the prior's {name}" for name in names], *prior)


def beta_prior(prior: Any) -> Prior:
    """Read a `prior=` argument."""
    if prior is None:
        return _UNIFORM_PRIOR
    return _cached_beta_prior(prior) if _is_pair_of_numbers(prior) else _checked_beta_prior(prior)


def _is_pair_of_numbers(prior: Any) -> bool:
    return (
        type(prior) is tuple
        and len(prior) == 2
        and type(prior[0]) in _PYTHON_NUMBERS
        and type(prior[1]) in _PYTHON_NUMBERS
    )


def _checked_beta_prior(prior: Any) -> Prior:
    shapes = np.asarray(prior.parameters) if isinstance(prior, Beta) else _prior_pair(prior, "Beta", ("a", "b"))
    if not (np.isfinite(shapes) & (shapes > 0)).all():
        raise ValueError(f"the prior's shapes must be positive and finite, not {prior!r}")
    return Prior(Family.BETA, tuple(shapes.tolist() if shapes.ndim == 1 else shapes))


# Checking a prior costs more than an integral, and most programs have only a few.
_cached_beta_prior = functools.lru_cache(maxsize=64)(_checked_beta_prior)
_UNIFORM_PRIOR = Prior(Family.BETA, (1.0, 1.0), is_default=True)


class Beta(Integrable):
    """The Beta distribution, for a conversion rate.

    Its density is proportional to ``x**(a - 1) * (1 - x)**(b - 1)`` on [0, 1].

    Parameters
    ----------
    a, b : array_like
        The positive shapes, which act as counts of successes and of failures.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts(successes=[197, 93], trials=[500, 200])
    >>> posterior
    Beta(a=[198, 94], b=[304, 108])
    >>> posterior.mean().round(3)
    array([0.394, 0.465])
    """

    __slots__ = ()
    family = Family.BETA
    parameter_names = ("a", "b")
    _ranges = (POSITIVE, POSITIVE)

    a, b = Parameter(0), Parameter(1)

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._hold((a, b))

    @classmethod
    def from_counts(cls, successes: ArrayLike, trials: ArrayLike, prior: BetaPrior = None) -> Self:
        """The posterior after `successes` in `trials`.

        Parameters
        ----------
        successes, trials : array_like
            With shape ``(..., arms)`` once broadcast, or labelled by arm. Counts may be fractional, as weighted ones
            are. If all are under 1, as rates would be, give a prior to show that they are meant.
        prior : Beta, pair or "auto", optional
            A Beta or its two shapes. It is uniform by default. ``"auto"`` is worth one success at the arms' overall
            rate, so an arm with little data stays near the others.

        Returns
        -------
        Beta
            The posterior for the conversion rate.
        """
        # The usual call in a request has whole counts and no labels, and so skips the checks of `_from_any_counts`.
        if isinstance(successes, list):
            are_whole = bool(successes) and type(successes[0]) is int
        else:
            are_whole = type(successes) is np.ndarray and successes.dtype is _INT64
        if are_whole and type(trials) in UNLABELLED_TYPES and (prior is None or _is_pair_of_numbers(prior)):
            return cls.from_statistics(Statistics.of_counts(successes, trials), beta_prior(prior))
        return cls._from_any_counts(successes, trials, prior)

    @classmethod
    @by_label()
    def _from_any_counts(cls, successes: ArrayLike, trials: ArrayLike, prior: BetaPrior) -> Self:
        data = Statistics.of_counts(successes, trials)
        posterior = cls.from_statistics(data, auto_prior(cls.family, data) if is_auto(prior) else beta_prior(prior))
        counts = np.asarray(successes)
        # Fractions that are all under 1 are probably rates, unless a prior was chosen to show that they are meant.
        may_be_rates = (prior is None or is_auto(prior)) and counts.size and counts.dtype.kind == "f"
        if may_be_rates and counts.item(0) < 1 and 0 < counts.max() < 1:
            problem = "has {} successes in {} trials, which looks like a rate; multiply it by the trials"
            require((counts == 0) | (np.asarray(trials) < _MANY_TRIALS), problem, counts, trials)
        return posterior

    @classmethod
    @by_label(arms_first=True)
    def from_samples(cls, samples: Samples, prior: BetaPrior = None) -> Self:
        """The posterior from outcomes of 0 and 1.

        Parameters
        ----------
        samples : sequence or mapping of array_like
            One array for each arm. A flat array is a single arm.
        prior : Beta, pair or "auto", optional
            As for `from_counts`.

        Returns
        -------
        Beta
            The posterior for the conversion rate.
        """
        successes, trials = reduce_samples(
            samples, count_successes, lambda x: (x == 0) | (x == 1), "outcomes must be 0 or 1"
        )
        return cls.from_counts(successes, trials, prior)

    @classmethod
    @by_label()
    def fit_prior(cls, successes: ArrayLike, trials: ArrayLike) -> Self:
        """The Beta from which these arms' rates most likely came, for use as a prior in later experiments.

        It maximises the Beta-binomial marginal likelihood. If the arms vary no more than chance would
        have them, that grows without limit in ``a + b``, which is then held at the total of `trials`:
        the prior is never worth more than the data that it was learnt from.

        Parameters
        ----------
        successes, trials : array_like
            Whole counts for at least two past arms. All axes are pooled.

        Returns
        -------
        Beta
            A single distribution.

        Examples
        --------
        >>> prior = ts.Beta.fit_prior([12, 30, 21, 45, 9], 1000)
        >>> round(float(prior.mean()), 4)
        0.0234
        """
        successes, trials = broadcast(("successes", "trials"), successes, trials)
        cls._check_data(successes, trials)
        return cls(*fit_beta(successes.ravel(), trials.ravel()))

    def predictive(self, trials: ArrayLike = 1) -> BetaBinomial:
        """The number of successes in the next `trials`.

        Parameters
        ----------
        trials : array_like
            Whole numbers, which broadcast against the batch.

        Returns
        -------
        BetaBinomial
            The posterior predictive distribution.

        Examples
        --------
        The chance that the next trial fails, after three successes in three:

        >>> float(ts.Beta.from_counts(3, 3).predictive().pmf(0).round(12))
        0.2
        """
        return BetaBinomial(trials, self.a, self.b)

    @by_label()
    def update(self, successes: ArrayLike, trials: ArrayLike) -> Self:
        """The posterior after further `successes` in `trials`.

        Parameters
        ----------
        successes, trials : array_like
            The new counts alone, which broadcast against the batch.

        Returns
        -------
        Beta
            A new posterior.
        """
        return self._updated(Statistics.of_counts(successes, trials))

    def mean(self) -> Floats:
        a = self._parameters[0]
        return a / (a + self._parameters[1])

    def var(self) -> Floats:
        a, b = self._parameters[0], self._parameters[1]
        n = a + b
        variance: Floats = (a / n) * (b / n) / (n + 1)
        return variance

    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0


class Gamma(Integrable):
    """The Gamma distribution, for a rate of events.

    Its density is proportional to ``x**(shape - 1) * exp(-rate * x)``. Note that SciPy and NumPy take
    the scale, which is ``1 / rate``.

    Parameters
    ----------
    shape, rate : array_like
        Both positive. They act as a count of events and as an exposure.

    Examples
    --------
    >>> ts.Gamma.from_counts(events=[10, 15], exposure=10)
    Gamma(shape=[11, 16], rate=[10, 10])
    """

    __slots__ = ()
    family = Family.GAMMA
    parameter_names = ("shape", "rate")
    _ranges = (POSITIVE, POSITIVE)

    shape, rate = Parameter(0), Parameter(1)

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self._hold((shape, rate))

    @classmethod
    @by_label()
    def from_counts(cls, events: ArrayLike, exposure: ArrayLike, prior: GammaPrior = None) -> Self:
        """The posterior for the rate of a Poisson process that gave `events` over `exposure`.

        Parameters
        ----------
        events, exposure : array_like
            With shape ``(..., arms)`` once broadcast. Exposure is in any unit, such as visitors or days.
        prior : Gamma, pair or "auto", optional
            A Gamma or its shape and rate. The default is flat, so answers do not depend on the unit of exposure.
            ``"auto"`` is worth one event at the arms' overall rate.

        Returns
        -------
        Gamma
            The posterior for events per unit of exposure.
        """
        is_default = prior is None
        if is_auto(prior):
            data = Statistics.of_counts(*stack(("events", "exposure"), events, exposure))
            cls._check_data(data.events, data.trials)
            belief = auto_prior(cls.family, data)
            require(belief.parameters[1] > 0, "has no exposure, and nor has any other; pass a Gamma as prior=")
            return cls.from_statistics(data, belief)
        if isinstance(prior, Gamma):
            pair = np.asarray(prior._parameters)
        else:
            pair = _prior_pair((1, 0) if is_default else prior, "Gamma", cls.parameter_names)
        if not (np.isfinite(pair) & (pair >= 0)).all():
            raise ValueError(f"the prior's shape and rate must be finite and not negative, not {prior!r}")
        shape, rate, events, exposure = stack(("shape", "rate", "events", "exposure"), *pair, events, exposure)
        cls._check_data(events, exposure)
        problem = "has {} events in an exposure of {}; with so little data, pass a proper Gamma as prior="
        require((shape + events > 0) & (rate + exposure > 0), problem, events, exposure)
        return cls.from_statistics(
            Statistics.of_counts(events, exposure), Prior(cls.family, tuple(pair), is_default=is_default)
        )

    @classmethod
    @by_label(arms_first=True)
    def from_samples(cls, samples: Samples, prior: GammaPrior = None) -> Self:
        """The posterior from each unit's count of events.

        Parameters
        ----------
        samples : sequence or mapping of array_like
            One array for each arm. A flat array is a single arm.
        prior : Gamma, pair or "auto", optional
            As for `from_counts`.

        Returns
        -------
        Gamma
            The posterior for events per unit.
        """
        events, exposure = reduce_samples(
            samples, count_events, lambda x: (x >= 0) & (x < np.inf), "counts must be finite and not negative"
        )
        return cls.from_counts(events, exposure, prior)

    @by_label()
    def update(self, events: ArrayLike, exposure: ArrayLike) -> Self:
        """The posterior after further `events` over `exposure`.

        Parameters
        ----------
        events, exposure : array_like
            The new data alone, which broadcast against the batch.

        Returns
        -------
        Gamma
            A new posterior.
        """
        events, exposure = stack(("events", "exposure"), events, exposure)
        self._check_data(events, exposure)
        return self._updated(Statistics.of_counts(events, exposure))

    @staticmethod
    def _check_data(events: Floats, trials: Floats) -> None:
        counts = "has {} events in an exposure of {}; "
        valid = np.isfinite(events) & np.isfinite(trials) & (events >= 0) & (trials >= 0)
        require(valid, counts + "both must be finite and not negative", events, trials)
        require((trials > 0) | (events == 0), counts + "events need some exposure", events, trials)

    def mean(self) -> Floats:
        return self.shape / self.rate

    def var(self) -> Floats:
        return self.shape / self.rate / self.rate

    def bounds(self) -> tuple[float, float]:
        return 0.0, np.inf
