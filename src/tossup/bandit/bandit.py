"""`Bandit`: Thompson sampling with no context. Its request path is in the kernel serving/bandit.pyx."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from tossup._checks import real_array
from tossup._core.serving.bandit import ContextFree
from tossup.bandit.base import BanditBase
from tossup.bandit.fields import optional_number, plain_name
from tossup.bandit.storage import read_prior, read_settings
from tossup.distributions import Beta, Prior, StudentT

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.bandit.arms import Name, Pair
    from tossup.random import Seed

ArmPrior: TypeAlias = Beta | tuple[float, float]


class Bandit(BanditBase, ContextFree):
    """Send each visitor to an arm with the probability that it is the best.

    A bandit is safe to share among threads, and to create before a server forks.

    Parameters
    ----------
    arms : list of str or int
        Their names, which must all differ. More can be added later.
    prior : pair, Beta or mapping, optional
        By default it follows the arms: it is worth about one reward, at the mean of their estimates. For 0/1 rewards,
        a pair is the shapes of a Beta; for real ones, a low and a high reward that an arm is taken to have paid once.
        A mapping gives some arms their own.
    reward : {"binary", "real"}
        Whether rewards are 0 or 1, or any number, such as revenue.
    min_share : float
        The least share of traffic that each arm gets.
    half_life : float, optional
        For rates that drift: the time in which evidence loses half of its weight.
    delay : float, optional
        The mean wait for a late reward, where the times of their trials are not known.
    salt : str, optional
        Sets how `choose` assigns keys. By default it is drawn once, and then stored and shared with the evidence.
    clock : callable
        Gives the time, in the unit of `half_life`, `delay` and `when`. The default is in seconds, as it must be
        for the bandit to compare its arms within hours.
    rng : seed or Generator, optional
        Makes choices repeatable. Leave it out in a server, so that forked workers choose independently.

    Examples
    --------
    >>> bandit = ts.Bandit(["red", "blue"])
    >>> bandit.update_counts("red", successes=4, trials=90)
    >>> bandit.update_counts("blue", successes=9, trials=80)
    >>> bandit.allocation().round(2)
    array([0.06, 0.94])
    >>> bandit.update(bandit.choose(), reward=1)
    """

    def __init__(
        self,
        arms: Iterable[Name],
        prior: ArmPrior | Mapping[Name, ArmPrior] | None = None,
        *,
        reward: Literal["binary", "real"] = "binary",
        min_share: float = 0.0,
        half_life: float | None = None,
        delay: float | None = None,
        salt: str | None = None,
        clock: Callable[[], float] = time.time,
        rng: Seed = None,
    ) -> None:
        own, common = (prior, None) if isinstance(prior, Mapping) else ({}, prior)
        times = optional_number(half_life, "half_life"), optional_number(delay, "delay")
        settings = read_settings(reward, _pair(common, reward), *times, None)
        priors = {plain_name(arm): _pair(given, reward) for arm, given in own.items()}
        self._begin(settings, arms, priors, min_share, salt, clock, rng)

    @property
    def posterior(self) -> Beta | StudentT:
        """The posterior of each live arm's mean reward, for `compare` and `value_remaining`."""
        self._warn()
        _, rows = self._posteriors()
        found, priors = np.split(rows.T, 2)
        given = self._settings.prior
        is_common = (priors == priors[:, :1]).all()
        words = "worth about one reward, at the mean of the arms' estimates"
        parameters = tuple(priors[:, 0].tolist() if is_common else priors)
        if self._is_binary:
            name = words if is_common and given is None else None
            return Beta.from_parameters(found[:2], Prior(Beta.family, parameters[:2], name))
        words = words if given is None else "two rewards for each arm, {:g} and {:g}".format(*given)
        prior = Prior(StudentT.family, parameters, words if is_common else "a separate one for each arm")
        return StudentT.from_parameters(np.array([*found[:3], found[0]]), prior)

    def allocation(self, *, among: Iterable[Name] | None = None) -> Floats:
        """Each arm's exact share of traffic: its chance to be best, raised to allow for `min_share`.

        Parameters
        ----------
        among : list, optional
            As for `choose`. The other arms' shares are 0.

        Returns
        -------
        ndarray
            In the order of `arms`.
        """
        return self._allocation(among)

    def update_batch(
        self,
        arm: Name,
        rewards: ArrayLike,
        *,
        counted: bool = False,
        when: float | None = None,
        position: int | None = None,
    ) -> None:
        """`update` with each of `rewards`. If any is impossible, none is recorded.

        Parameters
        ----------
        arm : str or int
            The name of a live or retired arm.
        rewards : array_like
            One for each trial: 0 or 1, unless rewards are real.
        counted, when, position : various
            As for `update`.
        """
        self._learn_many(arm, self._rewards(arm, rewards), counted, when, position)

    def add_arm(self, arm: Name, prior: ArmPrior | None = None, *, exist_ok: bool = False) -> None:
        """Add a new arm, or bring back a retired one with its evidence.

        Parameters
        ----------
        arm : str or int
            A name that no live arm has.
        prior : pair or Beta, optional
            Its own, as for `Bandit`.
        exist_ok : bool
            Do nothing if it is live already, as it is once another worker has added it.
        """
        self._add_arm(arm, _pair(prior, self._settings.reward), exist_ok=exist_ok)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.to_json(), self._clock)


def _unpickle(cls: type[BanditBase], text: str, clock: Callable[[], float]) -> BanditBase:
    """Stored pickles call this by name, so it must keep its place and its signature."""
    return cls.from_json(text, clock=clock)


def _pair(prior: ArmPrior | None, reward: str) -> Pair | None:
    if isinstance(prior, Beta) and reward != "binary":
        raise TypeError("a Beta prior is for 0/1 rewards; for real ones, give a low and a high reward")
    values = (prior.a, prior.b) if isinstance(prior, Beta) else prior
    return None if values is None else read_prior(real_array(values, "prior").tolist(), reward)
