"""`Hurdle`: revenue per visitor, as the chance to buy times the mean order.

Most visitors spend nothing, so the two factors are estimated apart. The chance has a Beta posterior. Orders are taken
as Gamma variables, so their mean has an inverse Gamma one. The update itself is in the kernel `models/conjugate.pxd`.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from tossup._checks import Floats, real_number, require, stack
from tossup._core.family import Family
from tossup._core.models.arrays import seal
from tossup.distributions.base import Conjugate, Parameter, by_label
from tossup.distributions.prior import Prior, auto_prior, is_auto
from tossup.distributions.ranges import NON_NEGATIVE, POSITIVE
from tossup.distributions.rates import Beta, BetaPrior, beta_prior
from tossup.distributions.simulator import Composite
from tossup.distributions.skew import with_unseen_tail
from tossup.distributions.statistics import Samples, Statistics, moments_of, reduce_samples

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


_NO_ORDERS = "where nobody has bought, values are in units of one typical order"
# The prior is worth this many exponential orders, whose squared coefficient of variation is 1. The kernel has it too.
_PRIOR_ORDERS = 2


def _with_unseen_orders(buyers: Floats, mean: Floats, variance: Floats) -> Floats:
    """Each arm's sum of squared deviations, raised to allow for large orders that it has missed. See `skew`."""
    df = np.maximum(buyers - 1, 0)
    if not buyers.ndim:
        return df * variance
    # Arms are compared by their squared coefficients of variation, so that they may differ in their means.
    weight = df + _PRIOR_ORDERS
    own = (df * (variance / mean / mean) + _PRIOR_ORDERS) / weight
    pooled = (own * weight).sum(axis=-1, keepdims=True) / weight.sum(axis=-1, keepdims=True)
    lognormal_skewness = np.sqrt(pooled) * (3 + pooled)
    raised = with_unseen_tail(own, pooled, lognormal_skewness, weight)
    squares: Floats = df * variance + (raised - own) * weight * mean * mean
    return squares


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
    family = Family.HURDLE
    parameter_names = ("a", "b", "shape", "scale")
    _ranges = (POSITIVE,) * 4

    a = Parameter(0)
    b = Parameter(1)
    shape = Parameter(2)
    scale = Parameter(3)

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
        prior : Beta, pair or "auto", optional
            On the chance to buy, as for `Beta.from_counts`.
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
        does not. The prior is worth two orders. An arm whose orders vary less than the other arms', by no more than
        skew could explain, takes the relative spread of them all.
        """
        names = ("trials", "buyers", "mean", "variance")
        stacked = stack(names, trials, buyers, mean, variance)
        trials, buyers, mean, variance = stacked
        is_valid = seal(stacked, (NON_NEGATIVE, NON_NEGATIVE, POSITIVE, NON_NEGATIVE)) and (buyers <= trials).all()
        if not is_valid:
            cls._check_data(buyers, trials)
            mean = np.where(buyers > 0, mean, 1)
            variance = np.where(buyers > 1, variance, 0)
            require(np.isfinite(mean) & (mean > 0), "has a mean order of {}; it must be positive and finite", mean)
            valid = np.isfinite(variance) & (variance >= 0)
            require(valid, "has variance = {}; it must be finite and not negative", variance)
        chance = auto_prior(Beta.family, Statistics.of_counts(buyers, trials)) if is_auto(prior) else beta_prior(prior)

        if typical_order is None:
            axis = -1 if buyers.ndim else None
            orders = buyers.sum(axis, keepdims=True)
            spent = (buyers * mean).sum(axis, keepdims=True)
            typical = np.divide(spent, orders, out=np.ones_like(spent), where=orders > 0)
            sets_unit = not orders.all()
            source = "the mean across arms"
            if sets_unit:
                source += f"; {_NO_ORDERS}"
        else:
            typical = np.asarray(real_number(typical_order, "typical_order"))
            source, sets_unit = f"{typical:g}", False
            if typical <= 0:
                raise ValueError(f"typical_order must be positive, not {typical_order!r}")

        name = f"{chance} on buying, and two orders at {source}"
        data = Statistics(buyers, trials, mean, _with_unseen_orders(buyers, mean, variance))
        belief = Prior(
            cls.family, (*chance.parameters, typical), name, sets_unit=sets_unit, is_default=chance.is_default
        )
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
        prior : Beta, pair or "auto", optional
            As for `from_moments`.
        typical_order : float, optional
            As for `from_moments`.

        Returns
        -------
        Hurdle
            The posterior for revenue per visitor.
        """
        trials, buyers, mean, variance = reduce_samples(
            samples,
            partial(moments_of, of_orders=True),
            lambda x: (x >= 0) & (x < np.inf),
            "spend must be finite and not negative",
        )
        return cls.from_moments(trials, buyers, mean, variance, prior, typical_order=typical_order)

    @property
    def has_unit(self) -> bool:
        """Whether values are in the data's currency. With no orders to go by, they are in typical orders."""
        return self._prior is None or not self._prior.sets_unit

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hurdle) and super().__eq__(other) and self.has_unit == other.has_unit

    __hash__ = Composite.__hash__

    def mean(self) -> Floats:
        return self.a / (self.a + self.b) * self.scale / (self.shape - 1)

    def var(self) -> Floats:
        # These are the two factors' variances, each over its squared mean.
        chance = self.b / self.a / (self.a + self.b + 1)
        order = 1 / (self.shape - 2)
        return self.mean() ** 2 * (chance + order + chance * order)
