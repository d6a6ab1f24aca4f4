"""`Categorical`: one of several categories. Its stacked parameters are the categories' probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import Floats, require
from tossup._core.family import Family
from tossup.distributions.base import read_only_copy, show_array
from tossup.distributions.continuous import Uniform
from tossup.distributions.discrete import Discrete
from tossup.distributions.labels import NO_LABELS, Labels
from tossup.distributions.ranges import ByParticle, as_parameter

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable, Sequence

    from numpy.typing import ArrayLike

    from tossup.distributions.prior import Prior
    from tossup.random import Generator

SHARES_TOLERANCE = 1e-6  # Their sum may miss 1 by this, as it does if they were stored in single precision.

_UNIFORM = Uniform()
# With few categories and many draws, a pass over the draws for each category is quicker than a binary search.
_FEW_CATEGORIES = 16
_MANY_DRAWS = 256


def checked_shares(table: Floats) -> Floats:
    """A read-only copy of probabilities, which lie along the last axis."""
    table, total = table.copy(), table.sum(axis=-1)
    valid = (table >= 0).all(axis=-1) & (np.abs(total - 1) <= SHARES_TOLERANCE)
    require(valid, "has probabilities that sum to {}; none can be negative, and they must sum to 1", total)
    table.setflags(write=False)
    return table


class Categorical(Discrete):
    """A category, numbered from 0.

    Parameters
    ----------
    p : array_like
        The categories' probabilities, on the last axis. They must sum to 1. In a model, they have shape
        ``(particles, categories)``, or ``(particles, data, categories)`` if they differ by datum.
    logits : array_like, optional
        In place of `p`, its logs plus any constant.
    categories : list, optional
        A label for each, so that a model can observe labels and not numbers.

    Examples
    --------
    >>> ts.Categorical([0.2, 0.3, 0.5]).cdf(1)
    np.float64(0.5)
    """

    __slots__ = ("_categories", "_logits")
    family = Family.CATEGORICAL
    parameter_names = ("p",)

    def __init__(
        self,
        p: ArrayLike | None = None,
        *,
        logits: ArrayLike | None = None,
        categories: Iterable[Hashable] | None = None,
    ) -> None:
        if (p is None) == (logits is None):
            raise TypeError("Categorical takes either p or logits")
        table = as_parameter(logits, "logits") if p is None else as_parameter(p, "p")
        by_particle = isinstance(table, ByParticle)
        if not table.ndim or not table.shape[-1]:
            raise ValueError("Categorical needs a last axis with a number for each category")
        self._logits: Floats | None = None
        if p is None:
            self._logits = table if by_particle else read_only_copy(table)
            table = np.exp(table - np.logaddexp.reduce(table, axis=-1, keepdims=True))
        if not by_particle:
            table = checked_shares(table)
        self._parameters = np.moveaxis(table, -1, 0)
        self._prior = None
        self._labels = NO_LABELS
        self._categories = None if categories is None else tuple(categories)
        if self._categories is not None and not len(set(self._categories)) == len(self._categories) == table.shape[-1]:
            raise ValueError(f"categories must be {table.shape[-1]} different labels, not {self._categories}")

    def _like(self, columns: Sequence[ArrayLike], prior: Prior | None) -> Self:
        return type(self)(np.stack(columns, axis=-1), categories=self._categories)

    def _picked(self, key: Any) -> Self:
        picked = super()._picked(key)
        if self._logits is not None and not self.depends_on_latents:
            columns = [column[key] for column in np.moveaxis(self._logits, -1, 0)]
            picked._logits = read_only_copy(np.stack(columns, axis=-1))
        return picked

    def __reduce__(self) -> tuple[Any, ...]:
        logits = None if self.depends_on_latents else self._logits
        return _restore, (self.p, self._categories, logits, self._labels)

    def __repr__(self) -> str:
        return f"Categorical(p={show_array(self.p)})"

    @property
    def p(self) -> Floats:
        """The probabilities, with the categories on the last axis."""
        return np.moveaxis(self._parameters, 0, -1)  # type: ignore[arg-type]

    @property
    def logits(self) -> Floats | None:
        """The logits, if they were given."""
        return self._logits

    @property
    def categories(self) -> tuple[Hashable, ...] | None:
        """The labels, if they were given."""
        return self._categories

    def codes(self, labels: Any) -> Any:
        """Number some labels.

        Parameters
        ----------
        labels : array_like
            Among `categories`. If there are none, they are numbers already.

        Returns
        -------
        array_like
            Each one's position among the categories.
        """
        if self._categories is None:
            return labels
        numbers = {label: i for i, label in enumerate(self._categories)}
        given = np.asarray(labels, dtype=object)
        try:
            return np.array([numbers[label] for label in given.flat]).reshape(given.shape)
        except KeyError as error:
            raise ValueError(f"{error} is not among the categories {list(self._categories)}") from None

    def mean(self) -> Floats:
        return self.p @ np.arange(len(self._parameters), dtype=float)

    def var(self) -> Floats:
        deviations = np.arange(len(self._parameters)) - self.mean()[..., np.newaxis]
        return np.asarray(np.sum(self.p * deviations**2, axis=-1))[()]

    def bounds(self) -> tuple[float, float]:
        return 0.0, len(self._parameters) - 1.0

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        uniforms = _UNIFORM.draw(rng, shape)
        ends = self._parameters[:-1].cumsum(axis=0)  # type: ignore[union-attr]
        if ends.ndim == 1 and (len(ends) > _FEW_CATEGORIES or uniforms.size < _MANY_DRAWS):
            return np.asarray(ends.searchsorted(uniforms, "right"), float)
        found = np.zeros(shape)
        for end in ends:
            found += uniforms >= end
        return found

    def _log_density(self, x: Floats) -> Floats:
        is_x = np.arange(len(self._parameters)) == np.expand_dims(x, -1)
        with np.errstate(divide="ignore"):
            log_density: Floats = np.log(np.sum(self.p * is_x, axis=-1))
        return log_density

    def _table_of_tails(self, *, upper: bool) -> Floats:
        """The tail at -1 and at each category, along the last axis. Each is added up from its own small end."""
        table = np.zeros((*self.batch_shape, len(self._parameters) + 1))
        if upper:
            table[..., :-1] = self.p[..., ::-1].cumsum(axis=-1)[..., ::-1]
        else:
            table[..., 1:] = self.p.cumsum(axis=-1)
        return table

    def _tail(self, x: Floats, *, upper: bool) -> Floats:
        table = self._table_of_tails(upper=upper)
        categories_up_to_x = np.minimum(np.maximum(np.floor(x) + 1, 0), len(self._parameters)).astype(np.intp)
        owners = np.indices(self.batch_shape, sparse=True)
        tail: Floats = np.minimum(table[(*owners, categories_up_to_x)], 1)
        return tail

    def _quantile(self, q: Floats, *, upper: bool) -> Floats:
        # The quantile is the number of categories, short of the last, at which the tail has not yet reached q.
        last = len(self._parameters) - 1
        tails = self._table_of_tails(upper=upper)[..., 1:-1]
        falls_short = tails > q[..., np.newaxis] if upper else tails < q[..., np.newaxis]
        return np.where(q == (0 if upper else 1), last, falls_short.sum(axis=-1, dtype=float))[()]


def _restore(
    p: Floats, categories: tuple[Hashable, ...] | None, logits: Floats | None = None, labels: Labels = NO_LABELS
) -> Categorical:
    """Open a pickle. Those of earlier versions have only the first two arguments."""
    restored = Categorical(p, categories=categories)
    restored._logits = None if logits is None else read_only_copy(logits)
    return restored._named(labels)
