"""The interfaces that every method of comparison implements, and the checks on arms and their names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from tossup._checks import Floats, fraction, probabilities

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    import numpy as np
    from numpy.typing import ArrayLike, NDArray

Kind = Literal["difference", "lift"]

MAX_ARMS = 10_000
SMALLEST_TAIL = 1e-8  # probabilities are right to about 1e-11, which fixes quantiles only this far out

_LETTERS = tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ")


class Summary(NamedTuple):
    """The arrays of a `Comparison`, which describes them."""

    mean: Floats
    mean_low: Floats
    mean_high: Floats
    prob_best: Floats
    expected_loss: Floats
    prob_beats_control: Floats
    lift: Floats
    lift_low: Floats
    lift_high: Floats


COLUMNS = Summary._fields


class Arms:
    """A posterior, together with the method that compares its arms. `as_arms` picks the method.

    An answer that comes from draws carries its Monte Carlo error in ``std_error``.
    """

    __slots__ = ()
    _posterior: Any

    @property
    def posterior(self) -> Any:
        """What the arms were made from."""
        return self._posterior

    @property
    def shape(self) -> tuple[int, ...]:
        """The experiments' axes, and then the arms'."""
        raise NotImplementedError

    @property
    def prior(self) -> str:
        """The prior, in words."""
        raise NotImplementedError

    @property
    def is_rate(self) -> bool:
        """Whether the values are conversion rates."""
        return False

    def named(self, names: Iterable[object] | None) -> tuple[Self, tuple[str, ...]]:
        """Name the arms, or choose among them as `chosen_names` does. Returns those arms and their names."""
        raise NotImplementedError

    def rank(self, minimize: bool, with_prob: bool, with_loss: bool) -> Any:
        """P(best) if `with_prob`, the expected loss if `with_loss`, or a tuple of the two if both are set."""
        raise NotImplementedError

    def handicapped_loss(self, handicaps: Floats, minimize: bool) -> Floats:
        """The expected loss when each arm is made worse by its handicap."""
        raise NotImplementedError

    def value_remaining(self, level: float, minimize: bool) -> Floats:
        """The `level` quantile of the best arm's lift over the champion."""
        raise NotImplementedError

    def chance_beaten(self, arm: NDArray[np.intp], margin: float, minimize: bool) -> Floats:
        """The chance that another arm has a lift of over `margin` on each experiment's `arm`."""
        raise NotImplementedError

    def summarise(self, control: int | None, level: float, minimize: bool) -> tuple[Summary, Summary | None]:
        """Everything that `compare` reports, and the standard errors if there are any."""
        raise NotImplementedError

    def contrast(self, kind: Kind, control: Self) -> Contrast:
        """The difference from a control, or the lift over it. Here every axis is a batch of pairs."""
        raise NotImplementedError


class Contrast:
    """The distribution of a treatment's difference from a control, or of its lift over it.

    Methods broadcast their argument against the arms, as in `scipy.stats`.

    Attributes
    ----------
    kind : {"difference", "lift"}
        Which of the two it is.
    is_rate : bool
        Whether the arms are conversion rates.
    """

    __slots__ = ("_kind",)
    _kind: Kind

    @property
    def kind(self) -> Kind:
        """Which of the two it is."""
        return self._kind

    @property
    def is_rate(self) -> bool:
        """Whether the arms are conversion rates."""
        return False

    def cdf(self, x: ArrayLike) -> Floats:
        """P(contrast <= x).

        Parameters
        ----------
        x : array_like
            Differences in the metric's unit, or lifts as fractions: 0.05 is 5%.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the arms. From draws, it has a ``std_error``.
        """
        raise NotImplementedError

    def pdf(self, x: ArrayLike) -> Floats:
        """The density at `x`.

        Parameters
        ----------
        x : array_like
            Differences in the metric's unit, or lifts as fractions: 0.05 is 5%.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the arms. From draws, it has a ``std_error``.
        """
        raise NotImplementedError

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile function: the inverse of `cdf`.

        Parameters
        ----------
        q : array_like
            Probabilities in the lower tail, from 0 to 1.

        Returns
        -------
        ndarray
            With the shape of `q` broadcast against the arms. From draws, it has a ``std_error``.
        """
        raise NotImplementedError

    def sf(self, x: ArrayLike) -> Floats:
        """P(contrast > x). At 0, this is the chance that the treatment is the higher.

        Parameters
        ----------
        x : array_like
            Differences in the metric's unit, or lifts as fractions: 0.05 is 5%.

        Returns
        -------
        ndarray
            With the shape of `x` broadcast against the arms. From draws, it has a ``std_error``.
        """
        return 1 - self.cdf(x)

    def median(self) -> Floats:
        """The median, which unlike the mean of a lift always exists.

        Returns
        -------
        ndarray
            One for each pair of arms.
        """
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Floats, Floats]:
        """The equal-tailed interval.

        Parameters
        ----------
        confidence : array_like
            The probability that it holds, from 0 to 1.

        Returns
        -------
        low, high : ndarray
            As for `ppf`.
        """
        tail = (1 - probabilities(confidence, "confidence")) / 2
        return self.ppf(tail), self.ppf(1 - tail)


def count_arms(shape: tuple[int, ...]) -> int:
    """The length of a batch's last axis, which must be a number of arms that can be compared."""
    if not shape:
        raise ValueError("the posterior is a single distribution; a comparison needs an array with one per arm")
    if not 1 <= shape[-1] <= MAX_ARMS:
        raise ValueError(f"a comparison takes 1 to {MAX_ARMS:,} arms on its last axis, not {shape[-1]:,}")
    return shape[-1]


def check_level(level: float) -> float:
    """Check the probability of an interval, whose tails must be ones that can be integrated."""
    level = fraction(level, "level")
    if not 2 * SMALLEST_TAIL <= level <= 1 - 2 * SMALLEST_TAIL:
        raise ValueError(f"level must be at least {2 * SMALLEST_TAIL:g} from 0 and from 1, not {level!r}")
    return level


def chosen_names(names: Iterable[object] | None, own: Sequence[str] | None) -> tuple[Any, list[int] | None]:
    """Interpret a user's `names` for arms that may have their `own`.

    If any of the names is already an arm's, they choose among the arms, and never relabel them. Otherwise they are
    new labels. This returns the names, and the positions of the chosen arms or None for all of them.
    """
    if names is None:
        return own, None
    if not own or isinstance(names, str | set | frozenset):  # `arm_names` refuses these types
        return names, None
    wanted = list(map(str, names))
    if not set(wanted) & set(own):
        return wanted, None
    if unknown := [name for name in wanted if name not in own]:
        raise ValueError(f"there is no arm named {unknown[0]!r}; the arms are {list(own)}")
    return wanted, [own.index(name) for name in wanted]


def arm_names(names: Iterable[object] | None, arms: int) -> tuple[str, ...]:
    """One distinct name for each arm, as text. The default is letters, or numbers if those run out."""
    if names is None:
        return _LETTERS[:arms] if arms <= len(_LETTERS) else tuple(map(str, range(arms)))
    if isinstance(names, str):
        raise TypeError(f"names must be a list with a name for each arm, not the string {names!r}")
    if isinstance(names, set | frozenset):
        raise TypeError(f"names must be a list in the order of the arms, but a set has no order: {names!r}")
    texts = tuple(map(str, names))
    if len(texts) != arms:
        raise ValueError(f"there are {len(texts)} names for {arms} arms")
    if len(set(texts)) != arms:
        repeated = next(name for name in texts if texts.count(name) > 1)
        raise ValueError(f"two arms are named {repeated!r}")
    return texts
