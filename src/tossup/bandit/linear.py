"""`LinearBandit`: Thompson sampling on a vector of features. Its request path is in the kernel serving/linear.pyx."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tossup._checks import real_array, whole_number
from tossup._core.serving.linear import Linear
from tossup.bandit.bandit import Bandit
from tossup.bandit.base import BanditBase
from tossup.bandit.fields import optional_number
from tossup.bandit.storage import read_settings
from tossup.distributions import Normal

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.bandit.arms import Name
    from tossup.bandit.state import Settings
    from tossup.random import Seed

_MOST_SUMS = 5_000_000  # arms times the square of the features


class Coefficients(NamedTuple):
    """The normal posterior of each live arm's intercept and slopes, in the features' own units."""

    mean: Floats  # (arm, 1 + features)
    covariance: Floats  # (arm, 1 + features, 1 + features)
    noise: Floats  # each arm's standard deviation of a reward about its line
    prior_mean: Floats  # (1 + features)
    prior_precision: Floats  # (arm, 1 + features, 1 + features), in units of one observation's


class LinearBandit(BanditBase, Linear):
    """Send each visitor to an arm with the probability that it is the best for their features.

    Each arm's reward is an intercept plus slopes on the features, with normal noise. The noise, the features' scales
    and how much they matter are all learnt, so nothing needs tuning or scaling.

    Parameters
    ----------
    arms : list of str or int
        Their names, which must all differ.
    features : int
        The length of each vector `x`, up to 128. There is no need for a constant among them.
    reward : {"real", "binary"}
        Rewards of 0 and 1 work under either. "binary" refuses any other.
    min_share, half_life, delay, salt, clock, rng : various
        As for `Bandit`.

    Examples
    --------
    >>> linear = ts.LinearBandit(["coat", "sandals"], features=1)
    >>> for degrees in range(30):
    ...     linear.update("coat", [degrees], degrees < 12)
    ...     linear.update("sandals", [degrees], degrees > 18)
    >>> linear.choose([2]), linear.choose([28])
    ('coat', 'sandals')
    """

    def __init__(
        self,
        arms: Iterable[Name],
        features: int,
        *,
        reward: Literal["binary", "real"] = "real",
        min_share: float = 0.0,
        half_life: float | None = None,
        delay: float | None = None,
        salt: str | None = None,
        clock: Callable[[], float] = time.time,
        rng: Seed = None,
    ) -> None:
        times = optional_number(half_life, "half_life"), optional_number(delay, "delay")
        settings = read_settings(reward, None, *times, whole_number(features, "features", 1))
        self._begin(settings, arms, {}, min_share, salt, clock, rng)

    def _start(self, settings: Settings, clock: Callable[[], float], rng: Seed) -> None:
        super()._start(settings, clock, rng)
        self._set_features(settings.features or 0)

    def _check_arms(self, count: int) -> None:
        if count * self.features**2 > _MOST_SUMS:
            most = _MOST_SUMS // self.features**2
            raise ValueError(f"{self.features} features allow at most {most:,} arms, not {count:,}")

    @property
    def features(self) -> int:
        """The length of each vector."""
        return self._settings.features or 0

    @staticmethod
    def _as_features(x: ArrayLike) -> Floats:
        return np.require(real_array(x, "x"), requirements=["C", "A"])

    def _for_each(self, method: Callable[..., Any], rows: Floats, among: Any, keys: Any) -> list[Any]:
        if keys is not None and (isinstance(keys, str | bytes | int) or len(keys) != len(rows) or None in list(keys)):
            raise ValueError(f"{len(rows):,} rows of features need a list with a key for each")
        among = among if among is None or isinstance(among, str) else list(among)
        pairs = zip(rows, [None] * len(rows) if keys is None else keys, strict=True)
        return [method(self, x, among=among, key=key) for x, key in pairs]

    def posterior(self, x: ArrayLike) -> Normal:
        """The posterior of each live arm's mean reward for these features.

        Parameters
        ----------
        x : array_like
            One vector.

        Returns
        -------
        Normal
            In the order of `arms`.
        """
        self._warn()
        rows = self._posteriors(x)[1]
        return Normal(rows[:, 0], rows[:, 4])

    def scores(self, x: ArrayLike) -> Normal:
        """What a choice is drawn from: the `posterior`, narrowed while an arm is young, as varied visitors explore it.

        Parameters
        ----------
        x : array_like
            One vector.

        Returns
        -------
        Normal
            In the order of `arms`. Its `prob_best` is the `allocation`, but for `min_share`.
        """
        return Normal(*self._posteriors(x)[1].T[:2])

    def allocation(self, x: ArrayLike, *, among: Iterable[Name] | None = None) -> Floats:
        """Each arm's exact chance to be chosen.

        Parameters
        ----------
        x : array_like
            The features; or a row of them for each of many visitors.
        among : list, optional
            As for `choose`. The other arms' shares are 0.

        Returns
        -------
        ndarray
            With `arms` on its last axis.
        """
        x = self._as_features(x)
        if x.ndim != 2:
            return self._allocation(x, among)
        shares = self._for_each(lambda _, row, among, key: self._allocation(row, among), x, among, None)
        return np.reshape(shares, (len(x), -1 if len(x) else len(self.arms)))

    def coefficients(self) -> Coefficients:
        """The fitted model.

        Returns
        -------
        Coefficients
            The fields `mean`, `covariance`, `noise`, `prior_mean` and `prior_precision`. Intercepts come first.
            Each arm has its own `prior_precision`, since a slope's prior depends on how well that arm has tested it.
        """
        fit = self._fitted()
        centre, per_scale, noise = fit["centre"], fit["per_scale"], fit["noises"]
        to_standard = np.diag(per_scale)  # takes (1, x) to the features that the kernel fits
        to_standard[:, 0] -= centre * per_scale
        from_standard = np.diag(1 / np.where(per_scale, per_scale, 1))
        from_standard[:, 0] += centre

        prior_mean = np.zeros(self.features + 1)
        prior_mean[0] = fit["prior_mean"]
        roots = fit["root_strengths"]
        precision = roots[:, :, np.newaxis] * fit["correlations"] * roots[:, np.newaxis, :]
        precision[:, 0, 0] = fit["prior_worth"]
        return Coefficients(
            mean=fit["means"] @ to_standard + prior_mean,
            covariance=noise[:, np.newaxis, np.newaxis] ** 2 * (to_standard.T @ fit["covariances"] @ to_standard),
            noise=noise,
            prior_mean=prior_mean,
            prior_precision=from_standard @ precision @ from_standard.T,
        )

    def update_batch(
        self,
        arm: Name,
        x: ArrayLike,
        rewards: ArrayLike,
        *,
        counted: bool = False,
        when: float | None = None,
        position: int | None = None,
    ) -> None:
        """`update` with each row of `x` and its reward. If any is impossible, none is recorded.

        Parameters
        ----------
        arm : str or int
            The name of a live or retired arm.
        x : array_like
            With shape ``(trials, features)``.
        rewards : array_like
            One for each.
        counted, when, position : various
            As for `update`.
        """
        values, rows = self._rewards(arm, rewards), self._as_features(x)
        if rows.shape != (len(values), self.features):
            raise ValueError(f"{len(values):,} rewards need x of shape {len(values), self.features}, not {rows.shape}")
        self._learn_many(arm, rows, values, counted, when, position)

    def add_arm(self, arm: Name, *, exist_ok: bool = False) -> None:
        """Add a new arm, which starts from what the others have earned; or bring back a retired one.

        Parameters
        ----------
        arm, exist_ok : various
            As for `Bandit.add_arm`.
        """
        self._add_arm(arm, None, exist_ok=exist_ok)

    __reduce__ = Bandit.__reduce__
