"""Posteriors for revenue and ratings, which have no density in closed form and are compared by sampling."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import Floats, broadcast, real_array, real_number, require
from tossup._core.family import Family
from tossup.distributions.base import Conjugate, Parameter, sample_shape, show_array
from tossup.distributions.labels import align, by_label
from tossup.distributions.prior import Prior, auto_prior, is_auto
from tossup.distributions.ranges import POSITIVE, in_model
from tossup.distributions.rates import Beta, BetaPrior, beta_prior
from tossup.distributions.simulator import Composite
from tossup.distributions.statistics import Samples, Statistics, reduce_samples

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed


_NO_ORDERS = "where nobody has bought, values are in units of one typical order"


class Hurdle(Composite, Conjugate):
    """Revenue per visitor: the chance to buy, times the mean order value.

    The chance is ``Beta(a, b)``, and the mean order value is independently inverse Gamma with this
    `shape` and `scale`. Build it with `from_samples` or `from_moments`.

    Parameters
    ----------
    a, b : array_like
        The positive shapes of the chance to buy.
    shape, scale : array_like
        Of the mean order value. `shape` must exceed 2, and `scale` is positive, in the orders' currency.

    Examples
    --------
    >>> revenue = ts.Hurdle.from_moments(trials=1000, buyers=[30, 38], mean=[52.0, 49.0], variance=900)
    >>> revenue.mean().round(2)
    array([1.61, 1.91])
    """

    __slots__ = ()
    family, parameter_names, _ranges = Family.HURDLE, ("a", "b", "shape", "scale"), (POSITIVE,) * 4

    a, b, shape, scale = map(Parameter, range(4))

    def __init__(self, a: ArrayLike, b: ArrayLike, shape: ArrayLike, scale: ArrayLike) -> None:
        self._hold((a, b, shape, scale))
        require(self.shape > 2, "has shape = {}; Hurdle's shape must exceed 2, for a finite variance", self.shape)

    @classmethod
    @by_label()
    def from_moments(
        cls,
        trials: ArrayLike,
        buyers: ArrayLike,
        mean: ArrayLike,
        variance: ArrayLike,
        prior: BetaPrior = None,
        *,
        typical_order: float | None = None,
    ) -> Self:
        """The posterior from the `mean` and `variance` of what the `buyers` among `trials` visitors spent.

        Parameters
        ----------
        trials, buyers : array_like
            The number of visitors in each arm, and how many of them bought.
        mean, variance : array_like
            Of the buyers' orders only, with ``buyers - 1`` in the variance's denominator. They are ignored where
            there are too few buyers to define them, and may be NaN there.
        prior : Beta or pair
            On the chance to buy. It is uniform by default.
        typical_order : float, optional
            The prior mean of the order value. By default it is the mean order across the experiment's arms, so that
            answers do not depend on the currency.

        Returns
        -------
        Hurdle
            The posterior for revenue per visitor.

        Notes
        -----
        Orders are modelled as Gamma variables, whose spread is estimated for each arm. The posterior of
        their mean then centres on the sample mean whatever their true shape, as a lognormal model's
        does not. The prior is worth two orders.
        """
        names = ("trials", "buyers", "mean", "variance")
        trials, buyers, mean, variance = broadcast(names, trials, buyers, mean, variance)
        cls._check_data(buyers, trials)
        chance = auto_prior(Beta.family, Statistics.of_counts(buyers, trials)) if is_auto(prior) else beta_prior(prior)
        mean, variance = np.where(buyers > 0, mean, 1), np.where(buyers > 1, variance, 0)
        require(np.isfinite(mean) & (mean > 0), "has a mean order of {}; it must be positive and finite", mean)
        require(
            np.isfinite(variance) & (variance >= 0), "has variance = {}; it must be finite and not negative", variance
        )

        if typical_order is None:
            axis = -1 if buyers.ndim else None
            orders = buyers.sum(axis, keepdims=True)
            spent = (buyers * mean).sum(axis, keepdims=True)
            typical = np.divide(spent, orders, out=np.ones_like(spent), where=orders > 0)
            source = "the mean across arms" + ("" if orders.all() else f"; {_NO_ORDERS}")
            sets_unit = not orders.all()
        else:
            typical = np.asarray(real_number(typical_order, "typical_order"))
            source, sets_unit = f"{typical:g}", False
            if typical <= 0:
                raise ValueError(f"typical_order must be positive, not {typical_order!r}")

        name = f"{chance} on buying, and two orders at {source}"
        data = Statistics.of_moments(buyers, mean, variance)._replace(trials=trials)
        belief = Prior(cls.family, (*chance.parameters, typical), name, sets_unit, chance.is_default)
        return cls.from_statistics(data, belief)

    @classmethod
    @by_label(arms_first=True)
    def from_samples(
        cls,
        samples: Samples,
        prior: BetaPrior = None,
        *,
        typical_order: float | None = None,
    ) -> Self:
        """The posterior from each visitor's spend, zeros included.

        Parameters
        ----------
        samples : sequence or mapping of array_like
            One array for each arm. A flat array is a single arm.
        prior : Beta or pair
            As for `from_moments`.
        typical_order : float, optional
            As for `from_moments`.

        Returns
        -------
        Hurdle
            The posterior for revenue per visitor.
        """
        reduced = reduce_samples(
            samples,
            lambda x: (x >= 0) & (x < np.inf),
            "spend must be finite and not negative",
            lambda x: Statistics.of_values(x, zeros_are_events=False),
        )
        data = Statistics(*reduced)
        return cls.from_moments(data.trials, data.events, data.mean, data.variance, prior, typical_order=typical_order)

    @property
    def has_unit(self) -> bool:
        """Whether values are in the data's currency. With no orders to go by, they are in typical orders."""
        return self._prior is None or not self._prior.sets_unit

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hurdle) and super().__eq__(other) and self.has_unit == other.has_unit

    __hash__ = Composite.__hash__

    def mean(self) -> Floats:
        return Beta(self.a, self.b).mean() * self.scale / (self.shape - 1)

    def var(self) -> Floats:
        chance, order = self.b / self.a / (self.a + self.b + 1), 1 / (self.shape - 2)  # relative variances
        return self.mean() ** 2 * (chance + order + chance * order)


class Dirichlet(Composite):
    """The mean score of answers that fall into categories, such as ratings from 1 to 5.

    The categories' shares are Dirichlet. They lie on the last axis of `concentration`, after the arms. In a model,
    the latent or the data are those shares.

    Parameters
    ----------
    concentration : array_like
        Positive, with shape ``(..., arms, categories)``.
    scores : array_like, optional
        What an answer in each category is worth, with shape ``(categories,)``. By default 0, 1, 2 and so on.

    Examples
    --------
    >>> ratings = ts.Dirichlet.from_counts([[5, 10, 20, 40, 25], [4, 6, 15, 45, 30]], scores=[1, 2, 3, 4, 5])
    >>> ratings.mean().round(2)
    array([3.67, 3.87])
    """

    __slots__ = ("_score_values",)
    family, parameter_names, _ranges = Family.DIRICHLET, ("concentration",), (POSITIVE,)

    def __init__(self, concentration: ArrayLike, scores: ArrayLike | None = None) -> None:
        (plain,), self._names = align([_rows_as_arms(concentration)], arms_first=True)
        names, (alpha, by_particle) = self._names, in_model(plain, "concentration")
        if by_particle:
            self._parameters, self._prior = np.moveaxis(alpha, -1, 0), None
        else:
            self._hold_categories(alpha, np.arange(np.atleast_1d(alpha).shape[-1]) if scores is None else scores, None)
            self._named(names)

    def _hold_categories(self, concentration: ArrayLike, scores: ArrayLike, prior: Prior | None) -> Self:
        self._score_values = _checked_scores(scores)
        alpha = _by_category(concentration, "concentration", self.scores)
        rule = "has a concentration of {}; each must be from 1e-300 to 1e300"
        _require_each((alpha >= 1e-300) & (alpha <= 1e300), rule, alpha)
        self._parameters = np.array(np.moveaxis(alpha, -1, 0), order="C")
        self._parameters.flags.writeable = False
        self._prior, self._names = prior, None
        return self

    def _like(self, columns: Sequence[ArrayLike], prior: Prior | None) -> Self:
        return object.__new__(type(self))._hold_categories(np.stack(columns, axis=-1), self.scores, prior)

    @classmethod
    def from_counts(cls, counts: ArrayLike, scores: ArrayLike, prior: ArrayLike = 1.0) -> Self:
        """The posterior from each category's count.

        Parameters
        ----------
        counts : array_like
            With shape ``(..., arms, categories)``.
        scores : array_like
            What an answer in each category is worth.
        prior : array_like
            A concentration for each category, or one for all. The default is uniform over the shares.

        Returns
        -------
        Dirichlet
            The posterior for the mean score.
        """
        scores, alpha = _checked_scores(scores), real_array(prior, "prior")
        return cls(np.full(scores.shape, alpha) if alpha.ndim == 0 else alpha, scores).update(counts)

    @classmethod
    @by_label(arms_first=True)
    def from_samples(cls, samples: Samples, scores: ArrayLike, prior: ArrayLike = 1.0) -> Self:
        """The posterior from raw scores.

        Parameters
        ----------
        samples : sequence of array_like
            One array for each arm, of values among `scores`. A flat array is a single arm.
        scores, prior : array_like
            As for `from_counts`. The scores must all differ.

        Returns
        -------
        Dirichlet
            The posterior for the mean score.
        """
        values = _checked_scores(scores)
        if len(np.unique(values)) < len(values):
            raise ValueError(f"scores must differ for samples to name their categories, not {show_array(values)}")
        counts = reduce_samples(
            samples,
            lambda x: np.isin(x, values),
            f"the scores are {show_array(values)}",
            lambda x: [float(np.count_nonzero(x == score)) for score in values],
        )
        return cls.from_counts(counts.T, values, prior)

    def update(self, counts: ArrayLike) -> Self:
        """The posterior after further answers.

        Parameters
        ----------
        counts : array_like
            How many fell in each category, along the last axis.

        Returns
        -------
        Dirichlet
            A new posterior.
        """
        return self._add(_rows_as_arms(counts))

    @by_label(arms_first=True)
    def _add(self, counts: ArrayLike) -> Self:
        counts = _by_category(counts, "counts", self.scores)
        _require_each(
            np.isfinite(counts) & (counts >= 0), "has a count of {}; it must be finite and not negative", counts
        )
        prior = self._prior or Prior(self.family, tuple(self._parameters))
        return self._like(list(np.moveaxis(self.concentration + counts, -1, 0)), prior)

    @property
    def concentration(self) -> Floats:
        """The shares' parameters, with shape ``(*batch_shape, categories)``."""
        return np.moveaxis(self._parameters, 0, -1)  # type: ignore[arg-type]

    @property
    def scores(self) -> Floats:
        """What an answer in each category is worth."""
        return self._score_values

    def _scores(self) -> Floats:
        return self.scores

    def shares(self) -> Floats:
        """The expected share of each category, which is also the chance that the next answer falls in it.

        Returns
        -------
        ndarray
            With shape ``(*batch_shape, categories)``. The last axis sums to 1.
        """
        shares: Floats = self.concentration / self.concentration.sum(axis=-1, keepdims=True)
        return shares

    def sample_shares(self, size: int | tuple[int, ...] = (), rng: Seed = None) -> Floats:
        """Draws of the shares themselves, where `sample` draws the mean score.

        Parameters
        ----------
        size : int or tuple of int
            As for `sample`.
        rng : int or Generator, optional
            A seed or a NumPy generator. By default, fresh entropy.

        Returns
        -------
        ndarray
            With shape ``(*size, *batch_shape, categories)``.
        """
        from tossup.random import default_rng

        generator, out = default_rng(rng), np.empty((*sample_shape(size), *self.concentration.shape))
        for index in np.ndindex(self.batch_shape):
            out[(..., *index, slice(None))] = generator.dirichlet(self.concentration[index], sample_shape(size))
        return out

    def mean(self) -> Floats:
        return self.shares() @ self.scores

    def var(self) -> Floats:
        deviations = self.scores - self.mean()[..., np.newaxis]
        variance: Floats = (self.shares() * deviations**2).sum(axis=-1) / (self.concentration.sum(axis=-1) + 1)
        return variance

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dirichlet) and super().__eq__(other) and np.array_equal(self.scores, other.scores)

    __hash__ = Composite.__hash__

    def __getstate__(self) -> tuple[Any, ...]:
        return self.concentration, self.scores, self._prior, self._names

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._hold_categories(*state[:3])._named(state[3])

    def __repr__(self) -> str:
        return f"Dirichlet(concentration={show_array(self.concentration)}, scores={show_array(self.scores)})"


def _rows_as_arms(counts: Any) -> Any:
    """A pandas frame of counts has a row for each arm, and a column for each category."""
    if not hasattr(counts, "columns"):
        return counts
    return counts.apply(list, axis=1) if hasattr(counts, "iloc") else counts.to_numpy()


def _checked_scores(scores: ArrayLike) -> Floats:
    values = np.array(real_array(scores, "scores"))
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"scores must be a list with a finite number for each category, not {scores!r}")
    values.flags.writeable = False
    return values


def _by_category(values: ArrayLike, name: str, scores: Floats) -> Floats:
    array = real_array(values, name)
    if array.shape[-1:] != scores.shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs a last axis for the {len(scores)} scores")
    return array


def _require_each(valid: NDArray[np.bool_], problem: str, values: Floats) -> None:
    """`require`, for arrays with a last axis of categories."""
    first_bad = np.take_along_axis(values, valid.argmin(axis=-1, keepdims=True), axis=-1)[..., 0]
    require(valid.all(axis=-1), problem, first_bad)
