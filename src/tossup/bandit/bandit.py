"""`Bandit`: everything but the request path, which is in the kernel serving/bandit.pyx."""

from __future__ import annotations

import numbers
import os
import time
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tossup._checks import real_array, real_number, whole_number
from tossup._core.serving.bandit import MOST_REWARD, Engine
from tossup.bandit import state
from tossup.bandit.state import Name, Settings, Snapshot
from tossup.comparison.arms import MAX_ARMS
from tossup.distributions import Beta, Prior, Statistics, StudentT
from tossup.distributions.rates import beta_prior

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike

    from tossup.random import Generator, Seed

Arrangement = tuple[list[Name], list[Name]]  # the live arms, and the retired


class Bandit(Engine):
    """Send each visitor to an arm with the probability that it is the best.

    A bandit is safe to share among threads, and to create before a server forks.

    Parameters
    ----------
    arms : list of str or int
        Their names, which must all differ.
    prior : pair or Beta, optional
        For 0/1 rewards, the shapes of each arm's Beta prior: (1, 1) by default. For real rewards, a low
        and a high reward that each arm is taken to have paid once: by default the lowest and highest that
        any arm has paid, so that choices do not depend on the currency.
    reward : {"binary", "real"}
        Whether rewards are 0 or 1, or any number, such as revenue.
    min_share : float
        The least share of traffic that each arm gets.
    half_life : float, optional
        For rates that drift: the time in which evidence loses half of its weight.
    clock : callable
        Gives the time, in the unit of `half_life`. The default is in seconds.
    rng : seed or Generator, optional
        Makes choices repeatable. Leave it out in a server, so that forked workers choose independently.

    Examples
    --------
    >>> bandit = ts.Bandit(["red", "blue"])
    >>> bandit.update_counts("red", successes=4, trials=90)
    >>> bandit.update_counts("blue", successes=9, trials=80)
    >>> bandit.allocation().round(2)
    array([0.05, 0.95])
    >>> bandit.update(bandit.choose(), reward=1)
    """

    _settings: Settings
    _rng: Generator | None

    def __init__(
        self,
        arms: Iterable[Name],
        prior: Beta | tuple[float, float] | None = None,
        *,
        reward: Literal["binary", "real"] = "binary",
        min_share: float = 0.0,
        half_life: float | None = None,
        clock: Callable[[], float] = time.time,
        rng: Seed = None,
    ) -> None:
        if isinstance(arms, str | bytes | numbers.Number):
            raise TypeError(f"arms must be a list of names, not {arms!r}")
        if isinstance(prior, Beta) and reward != "binary":
            raise TypeError("a Beta prior is for 0/1 rewards; for real ones, give a low and a high reward")
        pair = (
            (prior.a, prior.b) if isinstance(prior, Beta) else (1, 1) if prior is None and reward == "binary" else prior
        )
        settings = Settings.checked(
            reward,
            None if pair is None else real_array(pair, "prior").tolist(),
            real_number(min_share, "min_share"),
            None if half_life is None else real_number(half_life, "half_life"),
        )
        self._start(settings, ([_name(arm) for arm in arms], []), clock, rng)

    def _start(self, settings: Settings, arms: Arrangement, clock: Callable[[], float], rng: Seed) -> Self:
        self._settings, self._rng = settings, None
        prior, half_life = settings.prior or state.NO_RANGE, settings.half_life or 0.0
        self._configure(settings.reward == "real", prior, settings.min_share, half_life, clock)
        self._try_arrangement(self._names, *arms)
        if rng is not None:
            from tossup.random import default_rng

            self._rng = default_rng(rng)
        self._seed(os.urandom(32) if self._rng is None else self._rng.bytes(32), rng is not None)
        return self

    @classmethod
    def _restore(cls, settings: Settings, evidence: Snapshot, clock: Callable[[], float], rng: Seed) -> Self:
        live = [name for name in evidence.rows if name not in evidence.retired]
        retired = [name for name in evidence.rows if name in evidence.retired]
        bandit = cls.__new__(cls)._start(settings, (live, retired), clock, rng)
        bandit._absorb(evidence, replace=True)
        return bandit

    def _rearrange(self, change: Callable[[list[Name], list[Name]], Arrangement]) -> None:
        """Apply `change` to the arms, again if another thread changed them first."""
        while True:
            before, count = self._names, self._live
            if self._try_arrangement(before, *change(list(before[:count]), list(before[count:]))):
                return

    def _try_arrangement(self, before: tuple[Name, ...], live: list[Name], retired: list[Name]) -> bool:
        names = (*live, *retired)
        if len(set(names)) < len(names):
            raise ValueError(f"two arms are named {next(n for n in names if names.count(n) > 1)!r}")
        if not 1 <= len(live) <= MAX_ARMS:
            raise ValueError(f"a bandit needs 1 to {MAX_ARMS:,} arms to choose from, not {len(live):,}")
        if len(live) * self._min_share > 1 + 1e-12:
            raise ValueError(f"{len(live)} arms cannot each have a min_share of {self._min_share:g}")
        return self._arrange(before, names, len(live))

    def _absorb(self, evidence: Snapshot, *, replace: bool) -> None:
        while True:
            names = self._names
            if unknown := evidence.rows.keys() - set(names):
                raise ValueError(f"there is no arm {unknown.pop()!r}; add it before merging its evidence")
            if self._merge(names, evidence.table(names), evidence.range, evidence.time, replace):
                return

    def _read(self, kind: str, text: str | bytes) -> Snapshot:
        settings, evidence = state.load(kind, text)
        for field in ("reward", "half_life"):
            theirs, ours = getattr(settings, field), getattr(self._settings, field)
            if theirs != ours:
                raise ValueError(f"evidence from a bandit with {field}={theirs!r} does not fit one with {ours!r}")
        return evidence

    @property
    def posterior(self) -> Beta | StudentT:
        """The posterior of each arm's mean reward, for `compare` and `value_remaining`."""
        rows, parameters = self._posteriors()
        given = self._settings.prior
        if not self._real:
            return Beta.from_parameters(rows.T[:2], beta_prior(given))
        rewards = "the lowest and highest seen" if given is None else "{:g} and {:g}".format(*given)
        prior = Prior(StudentT.family, tuple(parameters), f"two rewards for each arm, {rewards}")
        return StudentT.from_parameters(rows.T, prior)

    def evidence(self) -> dict[Name, dict[str, float]]:
        """Each arm's `trials` and `total` reward, after any decay. Retired arms are included.

        Returns
        -------
        dict
            From each arm's name to a dict with those two keys.
        """
        rows = Snapshot.of(*self._snapshot()).rows
        return {name: {"trials": data.trials, "total": data.total} for name, data in rows.items()}

    def update_counts(self, arm: Name, successes: float = 0, trials: float = 0, *, when: float | None = None) -> None:
        """Record `trials` of `arm`, and `successes` among them or among its earlier trials.

        Parameters
        ----------
        arm : str or int
            The name of a live or retired arm.
        successes, trials : float
            The counts to add. With real rewards, give trials alone: they stand as zeros until their rewards come.
        when : float, optional
            With decay, the clock's reading at the trials, so report earlier trials' successes in a call of their
            own. By default it is now.
        """
        successes, trials = (real_number(x, f"arm {arm!r}'s count") for x in (successes, trials))
        if successes < 0 or trials < 0:
            raise ValueError(f"arm {arm!r} has {successes:g} successes in {trials:g} trials; counts cannot be negative")
        if successes and self._real:
            raise ValueError(f"arm {arm!r} has real rewards, not successes; pass them to update or update_batch")
        self._add(arm, Statistics.of_counts(successes, trials), *state.NO_RANGE, False, when)

    def update_batch(self, arm: Name, rewards: ArrayLike, *, counted: bool = False, when: float | None = None) -> None:
        """`update` with each of `rewards`. If any is impossible, none is recorded.

        Parameters
        ----------
        arm : str or int
            The name of a live or retired arm.
        rewards : array_like
            One for each trial: 0 or 1, unless rewards are real.
        counted : bool
            Whether `update_counts` has had these trials already.
        when : float, optional
            As for `update_counts`.
        """
        values = real_array(rewards, "rewards").ravel()
        valid = np.abs(values) <= MOST_REWARD if self._real else (values == 0) | (values == 1)
        if not valid.all():
            rule = f"finite, and within {MOST_REWARD:g}" if self._real else "0 or 1"
            raise ValueError(f"arm {arm!r} got the reward {values[valid.argmin()]}; it must be {rule}")
        data = Statistics.of_values(values, zeros_are_events=self._real)
        span = values.min(initial=np.inf), values.max(initial=-np.inf)
        self._add(arm, data._replace(trials=0) if counted else data, *span, counted, when)

    def add_arm(self, arm: Name) -> None:
        """Add a new arm, or bring back a retired one with its evidence.

        Parameters
        ----------
        arm : str or int
            A name that no live arm has.
        """
        name = _name(arm)
        self._rearrange(lambda live, retired: ([*live, name], [other for other in retired if other != name]))

    def retire_arm(self, arm: Name) -> None:
        """Stop choosing an arm. It keeps its evidence and accepts late rewards.

        Parameters
        ----------
        arm : str or int
            The name of any arm but the only live one.
        """
        name = _name(arm)

        def retire(live: list[Name], retired: list[Name]) -> Arrangement:
            if name not in live + retired:
                raise ValueError(f"there is no arm {arm!r}; the arms are {live[:20]}")
            live, retired = ([other for other in names if other != name] for names in (live, retired))
            return live, [*retired, name]

        self._rearrange(retire)

    def to_json(self) -> str:
        """The settings and evidence. The generator is left out, so a restored bandit explores afresh.

        Returns
        -------
        str
            JSON for `from_json` or `rebase`.
        """
        return state.dump(state.STATE, self._settings, Snapshot.of(*self._snapshot()))

    @classmethod
    def from_json(cls, text: str | bytes, *, clock: Callable[[], float] = time.time, rng: Seed = None) -> Self:
        """Restore a bandit from `to_json`. Raises ValueError if the state is damaged or too new.

        Parameters
        ----------
        text : str or bytes
            What `to_json` gave.
        clock : callable
            As for `Bandit`. With decay, it must share the unit and origin of the saved bandit's.
        rng : seed or Generator, optional
            As for `Bandit`.

        Returns
        -------
        Bandit
            With the saved settings and evidence.
        """
        return cls._restore(*state.load(state.STATE, text), clock, rng)

    def take_delta(self) -> str:
        """The evidence that this process has gathered since its last delta, as JSON for `merge`.

        It holds neither the prior nor anything merged, restored or inherited through a fork.

        Returns
        -------
        str
            JSON that lists only the arms with something to add.
        """
        return state.dump(state.DELTA, self._settings, Snapshot.of(*self._snapshot(True)))

    def merge(self, delta: str | bytes) -> None:
        """Add another bandit's delta. Deltas may come in any order, but merge each only once.

        Parameters
        ----------
        delta : str or bytes
            From `take_delta`, on a bandit with the same `reward` and `half_life`. If it has an unknown arm, it is
            refused whole.
        """
        self._absorb(self._read(state.DELTA, delta), replace=False)

    def rebase(self, shared: str | bytes) -> None:
        """Adopt the `shared` state that all deltas were merged into, plus what is not yet in a delta.

        Arms that it has added or retired are added or retired here.

        Parameters
        ----------
        shared : str or bytes
            From `to_json`, on a bandit with the same `reward` and `half_life`.
        """
        evidence = self._read(state.STATE, shared)

        def follow(live: list[Name], retired: list[Name]) -> Arrangement:
            off = evidence.retired | (set(retired) - evidence.rows.keys())
            names = dict.fromkeys([*live, *retired, *evidence.rows])
            return [name for name in names if name not in off], [name for name in names if name in off]

        self._rearrange(follow)
        self._absorb(evidence, replace=True)

    def spawn(self, n: int) -> list[Self]:
        """Make copies that choose independently, and repeatably if this bandit was seeded.

        Parameters
        ----------
        n : int
            How many, such as one for each worker.

        Returns
        -------
        list of Bandit
            Each with this one's settings and present evidence.
        """
        n, evidence = whole_number(n, "n"), Snapshot.of(*self._snapshot())
        seeds = [None] * n if self._rng is None else self._rng.spawn(n)
        return [self._restore(self._settings, evidence, self._clock, seed) for seed in seeds]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.to_json(), self._clock)

    def __repr__(self) -> str:
        trials = sum(arm["trials"] for arm in self.evidence().values())
        return f"<Bandit of {list(self.arms)}, with {self._settings.reward} rewards from {trials:,.0f} trials>"


def _unpickle(cls: type[Bandit], text: str, clock: Callable[[], float]) -> Bandit:
    """Stored pickles call this by name, so it must keep its place and its signature."""
    return cls.from_json(text, clock=clock)


def _name(arm: object) -> Name:
    if isinstance(arm, str):
        return "".join(arm)  # the plain text, even of an enum member or a NumPy string
    if isinstance(arm, numbers.Integral) and not isinstance(arm, bool):
        return int(arm)
    raise TypeError(f"an arm's name must be a string or an integer, so that JSON can hold it, not {arm!r}")
