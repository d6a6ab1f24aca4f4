"""The questions that any posterior's arms can answer, whichever way the answer is found."""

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
        """The arms that `names` picks or labels, and their names."""
        raise NotImplementedError

    def rank(self, minimize: bool, with_prob: bool, with_loss: bool) -> Any:
        """P(best), the expected loss, or a tuple of both."""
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
        """The difference from a control, or the lift over it. Here no axis is set aside for the arms."""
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
    if not shape:
        raise ValueError("the posterior is a single distribution; a comparison needs an array with one per arm")
    if not 1 <= shape[-1] <= MAX_ARMS:
        raise ValueError(f"a comparison takes 1 to {MAX_ARMS:,} arms on its last axis, not {shape[-1]:,}")
    return shape[-1]


def check_level(level: float) -> float:
    level = fraction(level, "level")
    if not 2 * SMALLEST_TAIL <= level <= 1 - 2 * SMALLEST_TAIL:
        raise ValueError(f"level must be at least {2 * SMALLEST_TAIL:g} from 0 and from 1, not {level!r}")
    return level


def chosen_names(names: Iterable[object] | None, own: Sequence[str] | None) -> tuple[Any, list[int] | None]:
    """Names that the arms have already choose among them, and never relabel them. Gives the names and the choice."""
    if names is None or not own or isinstance(names, str | set | frozenset):
        return own if names is None else names, None
    wanted = list(map(str, names))
    if not set(wanted) & set(own):
        return wanted, None
    if strays := [name for name in wanted if name not in own]:
        raise ValueError(f"there is no arm named {strays[0]!r}; the arms are {list(own)}")
    return wanted, [own.index(name) for name in wanted]


def arm_names(names: Iterable[object] | None, arms: int) -> tuple[str, ...]:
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
