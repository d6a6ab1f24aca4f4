"""`Dirichlet`: the mean score of answers that fall into categories.

The categories' shares have a Dirichlet distribution, and an update adds each category's count to its concentration.
The variable that is compared is the mean score: the shares times the categories' scores, added up.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from tossup._checks import Floats, real_array, require
from tossup._core.family import Family
from tossup.distributions.base import by_label, read_only_copy, sample_shape, show_array
from tossup.distributions.labels import NO_LABELS, Names, align
from tossup.distributions.prior import Prior
from tossup.distributions.ranges import POSITIVE, ByParticle, as_parameter
from tossup.distributions.simulator import Composite
from tossup.distributions.statistics import Samples, reduce_samples

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from tossup.random import Seed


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

    __slots__ = ("_categories", "_score_values")
    family = Family.DIRICHLET
    parameter_names = ("concentration",)
    _ranges = (POSITIVE,)

    def __init__(self, concentration: ArrayLike, scores: ArrayLike | None = None) -> None:
        self._categories = _categories_of(concentration)
        self._labels = NO_LABELS
        (aligned,), labels = align([_rows_as_arms(concentration, None)], arms_first=True)
        alpha = as_parameter(aligned, "concentration")
        scores = _in_order(scores, self._categories)
        if isinstance(alpha, ByParticle):
            self._parameters = np.moveaxis(cast(Any, alpha), -1, 0)
            self._prior = None
            return
        if scores is None:
            scores = np.arange(np.atleast_1d(alpha).shape[-1])
        self._hold_categories(alpha, scores, prior=None)._named(labels)

    def _hold_categories(self, concentration: ArrayLike, scores: ArrayLike, prior: Prior | None) -> Self:
        """`_hold`, for a concentration that has the categories on its last axis."""
        self._score_values = _checked_scores(scores)
        alpha = _by_category(concentration, "concentration", self.scores)
        rule = "has a concentration of {}; each must be from 1e-300 to 1e300"
        _require_each((alpha >= POSITIVE.least) & (alpha <= POSITIVE.most), rule, alpha)
        self._parameters = read_only_copy(np.moveaxis(alpha, -1, 0))
        self._prior, self._labels = prior, NO_LABELS
        return self

    def _like(self, columns: Sequence[ArrayLike], prior: Prior | None) -> Self:
        like = object.__new__(type(self))._hold_categories(np.stack(columns, axis=-1), self.scores, prior)
        like._categories = self._categories
        return like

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
        categories = _categories_of(counts)
        scores = _checked_scores(_in_order(scores, categories))
        alpha = real_array(_in_order(prior, categories), "prior")
        belief = cls(np.full(scores.shape, alpha) if alpha.ndim == 0 else alpha, scores)
        belief._categories = categories
        return belief.update(counts)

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

        def count(x: Floats) -> list[int] | None:
            counts = [int(np.count_nonzero(x == score)) for score in values]
            return counts if sum(counts) == len(x) else None

        counts = reduce_samples(samples, count, lambda x: np.isin(x, values), f"the scores are {show_array(values)}")
        return cls.from_counts(np.transpose(counts), values, prior)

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
        return self._add(_rows_as_arms(counts, self._categories))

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

        generator = default_rng(rng)
        out = np.empty((*sample_shape(size), *self.concentration.shape))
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
        return self.concentration, self.scores, self._prior, self._labels, self._categories

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        concentration, scores, prior, labels, self._categories = state
        self._hold_categories(concentration, scores, prior)._named(labels)

    def __repr__(self) -> str:
        return f"Dirichlet(concentration={show_array(self.concentration)}, scores={show_array(self.scores)})"


def _categories_of(counts: Any) -> Names | None:
    """The columns of a frame, which name the categories."""
    return tuple(map(str, counts.columns)) if hasattr(counts, "columns") else None


def _in_order(values: Any, categories: Names | None) -> Any:
    """A value for each category, in their order if both are labelled."""
    if categories is None:
        return values
    (_, ordered), _ = align([dict.fromkeys(categories, 0), values])
    return ordered


def _rows_as_arms(counts: Any, categories: Names | None) -> Any:
    """A frame of counts has a row for each arm, and a column for each category."""
    if not hasattr(counts, "columns"):
        return counts
    rows = _in_order(counts, categories or _categories_of(counts))
    if not hasattr(counts, "iloc"):  # Only pandas has an index to name the arms.
        return rows
    return type(counts)(rows, counts.index).apply(list, axis=1)  # a Series with a list of counts for each arm


def _checked_scores(scores: ArrayLike) -> Floats:
    values = read_only_copy(real_array(scores, "scores"))
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"scores must be a list with a finite number for each category, not {scores!r}")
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
