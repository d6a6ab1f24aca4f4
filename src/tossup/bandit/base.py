"""What every kind of bandit does off the request path: changes of arms, saving, and sharing."""

from __future__ import annotations

import math
import numbers
import os
import time
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import real_array, whole_number
from tossup._core.family import Family
from tossup._core.serving.arm_index import salt_of
from tossup._core.serving.engine import has_too_many_successes
from tossup._core.serving.evidence import REWARD_LIMIT
from tossup.bandit import storage
from tossup.bandit.arms import Arm, Name, Pair, Status, arm_table, check_live_arms, stamp_after
from tossup.bandit.fields import check_floor, plain_name
from tossup.bandit.ledger import Ledger, birth_of
from tossup.bandit.replica import Link, Process, Replica
from tossup.bandit.state import Delivery, Register, Settings, State

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.random import Generator, Seed

_NO_LEDGER, _NO_FLOOR, _ALONE = Ledger(), Register(0.0, 0), Delivery(is_alone=True)
_SALTS = 2**53  # so that any reader of JSON keeps one whole
_MOST_SPAWNED = 1_000_000  # copies in one call, which take a few GB


class BanditBase(Replica):
    """What `Bandit` and `LinearBandit` have in common."""

    __slots__ = ()
    _rng: Generator | None = None

    def _begin(
        self,
        settings: Settings,
        arms: Iterable[Name],
        priors: dict[Name, Any],
        min_share: float,
        salt: str | None,
        clock: Callable[[], float],
        rng: Seed,
    ) -> None:
        if isinstance(arms, str | bytes | numbers.Number):
            raise TypeError(f"arms must be a list of names, not {arms!r}")
        names = [plain_name(arm) for arm in arms]
        if len(set(names)) < len(names):
            raise ValueError(f"two arms are named {next(n for n in names if names.count(n) > 1)!r}")
        if strays := priors.keys() - set(names):
            raise ValueError(f"there is a prior for {strays.pop()!r}, which is not one of the arms")
        floor = check_floor(min_share, len(names))
        self._start(settings, clock, rng)
        if salt is None:
            salted = Register(int.from_bytes(os.urandom(8) if self._rng is None else self._rng.bytes(8)) % _SALTS, 0)
        else:
            salted = Register(salt_of(salt) % _SALTS, 1)
        table = arm_table({name: Arm(prior=priors.get(name)) for name in names})
        state = State(settings, Register(floor, 1) if floor else _NO_FLOOR, salted, table, _NO_LEDGER, _ALONE)
        self._commit(state, has_new_evidence=False)

    def _start(self, settings: Settings, clock: Callable[[], float], rng: Seed) -> None:
        key = None
        if rng is not None:
            from tossup.random import default_rng

            self._rng = default_rng(rng)
            key = self._rng.bytes(32)
        is_binary = settings.reward == "binary"
        if settings.features:
            family = Family.NORMAL
        elif is_binary:
            family = Family.BETA
        else:
            family = Family.STUDENT_T
        self._configure(family, settings.layout, is_binary, settings.delay or 0, clock, key)
        self._settings, self._is_alone = settings, True

    @classmethod
    def _restore(cls, state: State, clock: Callable[[], float], rng: Seed) -> Self:
        if (state.settings.features is None) == hasattr(cls, "features"):
            kind = "LinearBandit" if state.settings.features else "Bandit"
            raise ValueError(f"this is the state of a {kind}; open it with {kind}.from_json")
        bandit = cls.__new__(cls)
        bandit._start(state.settings, clock, rng)
        bandit._check_times(state)
        bandit._commit(state, has_new_evidence=True)
        bandit._is_alone = state.delivery.is_alone
        return bandit

    def _get_ready(self) -> None:
        if self._syncer is not None:
            self._syncer.start()
        with Process.lock:
            if self._added:
                self._state()
            Process.replicas.add(self)
            self._is_ready = True

    def _look_for_arms(self) -> None:
        self._get_ready()
        if self._syncer is not None:
            self._syncer.refresh(Link(self))

    def _announce(self) -> None:
        """Other workers should hear of this change without waiting for the next round."""
        if self._syncer is not None:
            self._syncer.start()
            self._on_change(self)
            self._syncer.hurry()

    @property
    def min_share(self) -> float:
        """The least share of traffic that each eligible arm gets. A change reaches the other workers."""
        return self._min_share

    @min_share.setter
    def min_share(self, value: float) -> None:
        with Process.lock:
            state = self._state()
            register = Register(check_floor(value, self._arm_index_now().live), stamp_after(state.min_share.stamp))
            self._commit(state._replace(min_share=register), has_new_evidence=False)
        self._announce()

    @property
    def visibility(self) -> Floats:
        """How much each `position` is seen, relative to the first in use. It is empty until an update gives one."""
        return np.array(self._visibility())

    def evidence(self) -> dict[Name, dict[str, float]]:
        """Each arm's `trials` and `total` reward, after any decay. Retired arms and pending trials are included.

        Returns
        -------
        dict
            From each arm's name to a dict with those two keys.
        """
        self._get_ready()
        return {name: {"trials": trials, "total": total} for name, (trials, total) in self._counts()[0].items()}

    def problems(self) -> list[str]:
        """What is wrong with the evidence: far more successes than trials, a fast clock, or some that was left out.

        `rebase` and `posterior` warn of the same.

        Returns
        -------
        list of str
            A sentence for each.
        """
        counts, lead = self._counts()
        problems = list(self._unplaced)
        if self._half_life and lead > self._half_life / 2:
            problems.append(
                f"the evidence is dated {lead:.3g} ahead of this clock, and will not fade until then; check every "
                "host's"
            )
        if not math.isnan(self._other_time):
            problems.append(
                f"some evidence is dated {self._other_time:.12g}, which cannot be from this clock, so it is taken as "
                "new; check every host's"
            )
        for name, (trials, successes) in counts.items():
            if self._is_binary and has_too_many_successes(successes, trials):
                problems.append(
                    f"arm {name!r} has {successes:,.0f} successes in {trials:,.0f} trials, so it will take all the "
                    "traffic. Impressions are being lost, or one can earn several rewards, which needs reward='real'"
                )
        return problems

    def _warn(self) -> None:
        for problem in self.problems():
            self._is_alone = False  # or every further reward would warn again
            warnings.warn(problem, RuntimeWarning, stacklevel=3)

    def _rewards(self, arm: Name, rewards: ArrayLike) -> Floats:
        values = np.require(real_array(rewards, "rewards").ravel(), requirements=["C", "A"])
        valid = (values == 0) | (values == 1) if self._is_binary else np.abs(values) <= REWARD_LIMIT
        if not valid.all():
            rule = "0 or 1" if self._is_binary else f"finite, and within {REWARD_LIMIT:g}"
            raise ValueError(f"arm {arm!r} got the reward {values[valid.argmin()]}; it must be {rule}")
        return values

    def _add_arm(self, arm: Name, prior: Pair | None, *, exist_ok: bool) -> None:
        """The kernel takes in new arms at the next request, so that adding many takes linear time."""
        name = plain_name(arm)
        if self._syncer is not None:
            self._syncer.start()
        with Process.lock:
            added, table = self._added or {}, self._arms
            if name in added or table.arms.get(name, Arm("deleted")).status == "live":
                if exist_ok:
                    return
                raise ValueError(f"two arms are named {name!r}; pass exist_ok=True if it may have been added already")
            live = len(table.live) + len(added) + 1
            check_live_arms(live)
            check_floor(self._min_share, live)
            self._check_arms(live + len(table.retired) - (table.arms.get(name, Arm()).status == "retired"))
            added[name] = table.changed_arm(name, "live", prior)
            self._added, self._is_ready = added, False
        self._announce()

    def retire_arm(self, arm: Name) -> None:
        """Stop choosing an arm. It keeps its evidence and accepts late rewards.

        Parameters
        ----------
        arm : str or int
            The name of any arm but the only live one.
        """
        self._remove(arm, "retired")

    def delete_arm(self, arm: Name) -> None:
        """Forget an arm and its evidence, here and after a sync in every worker.

        Parameters
        ----------
        arm : str or int
            The name of any arm but the only live one.
        """
        self._remove(arm, "deleted")

    def _remove(self, arm: Name, status: Status) -> None:
        name = plain_name(arm)
        self._get_ready()
        if name not in self._arm_index_now().names:
            self._look_for_arms()
        with Process.lock:
            state, arm_index = self._state(), self._arm_index_now()
            arm_index.require(name)
            if arm_index.names[: arm_index.live] == (name,):
                raise ValueError(f"a bandit needs arms to choose from, and {name!r} is the only one")
            newest = max(map(birth_of, state.ledger.entries), default=0)  # a deletion must void all that is known
            arms = state.arms.with_changes({name: state.arms.changed_arm(name, status, after=newest)})
            self._commit(state.with_arms(arms), has_new_evidence=False)
        self._announce()

    def to_json(self) -> str:
        """The whole state. The generator is left out, so a restored bandit explores afresh.

        Returns
        -------
        str
            JSON for `from_json` or `rebase`.
        """
        with Process.lock:
            state = self._export()
        return storage.dump(storage.STATE, state)

    @classmethod
    def from_json(cls, text: str | bytes, *, clock: Callable[[], float] = time.time, rng: Seed = None) -> Self:
        """Restore a bandit from `to_json`. Raises ValueError if the state is damaged, too new, or from another clock.

        Parameters
        ----------
        text : str or bytes
            What `to_json` gave.
        clock : callable
            It must share the unit and origin of the saved bandit's.
        rng : seed or Generator, optional
            As for `Bandit`.

        Returns
        -------
        bandit
            Of this class. It will deliver whatever the saved one had not, and so may that one, with no harm.
        """
        return cls._restore(storage.load(storage.STATE, text), clock, rng)

    def take_delta(self) -> str:
        """What this bandit has gathered, and its changes of arms, that no `rebase` has yet shown to be delivered.

        Returns
        -------
        str
            JSON for `merge`. If it is lost, the next one makes up for it.
        """
        with Process.lock:
            delta = self._delta()
        return storage.dump(storage.DELTA, delta)

    def merge(self, delta: str | bytes) -> None:
        """Count whatever is new in another bandit's delta. Deltas may come in any order, and any number of times.

        Parameters
        ----------
        delta : str or bytes
            From `take_delta`, on a bandit with the same `reward` and `half_life`.

        Raises
        ------
        ValueError
            If the delta is damaged or from another clock, and then nothing changes. Also if some of it is so late that
            it may have been counted and forgotten; the rest is then counted.
        """
        theirs = self._read(storage.DELTA, delta)
        with Process.lock:
            unplaced = self._merge(theirs)
        self._announce()
        if unplaced:
            raise ValueError("; ".join(unplaced))

    def rebase(self, shared: str | bytes) -> None:
        """Adopt the state that all deltas are merged into. Nothing that it lacks is erased: the next delta carries it.

        Parameters
        ----------
        shared : str or bytes
            From `to_json`, on a bandit with the same `reward` and `half_life`.
        """
        theirs = self._read(storage.STATE, shared)
        with Process.lock:
            self._rebase(theirs)
        self._is_stale = True
        self._announce()
        self._warn()

    def spawn(self, n: int) -> list[Self]:
        """Make copies that choose independently, and repeatably if this bandit was seeded.

        Parameters
        ----------
        n : int
            How many, such as one for each worker. At most a million.

        Returns
        -------
        list of bandit
            Each with this one's settings and present evidence.
        """
        n = whole_number(n, "n")
        if n > _MOST_SPAWNED:
            raise ValueError(f"n must be at most {_MOST_SPAWNED:,}, not {n:,}")
        with Process.lock:
            state = self._export()
        seeds = [None] * n if self._rng is None else self._rng.spawn(n)
        return [self._restore(state, self._clock, seed) for seed in seeds]

    def __repr__(self) -> str:
        trials, reward = sum(arm["trials"] for arm in self.evidence().values()), self._settings.reward
        return f"<{type(self).__name__} of {list(self.arms)}, with {reward} rewards from {trials:,.0f} trials>"
