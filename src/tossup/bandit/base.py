"""What every kind of bandit does off the request path: changes of arms, saving, and sharing."""

from __future__ import annotations

import math
import numbers
import os
import threading
import time
import warnings
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from tossup._checks import real_array, whole_number
from tossup._core.family import Family
from tossup._core.serving.engine import Engine
from tossup._core.serving.lineup import salt_of
from tossup._core.serving.rows import REWARD_LIMIT, TRIALS_LIMIT, check_time
from tossup.bandit import storage
from tossup.bandit.evidence import EVENTS, TRIALS, Evidence, Name
from tossup.bandit.fields import check_floor, plain_name
from tossup.bandit.ledger import Ledger
from tossup.bandit.roster import Entry, Pair, Status, lined_up, stamp_after, with_status
from tossup.bandit.state import Dial, Settings, State

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.random import Seed

_NO_LEDGER, _NO_FLOOR = Ledger(), Dial(0.0, 0)
_SALTS = 2**53  # so that any reader of JSON keeps one whole


class _Process:
    """One lock guards the slow paths of all bandits, so that a fork can wait for them. Requests never take it."""

    lock = threading.RLock()
    bandits: ClassVar[weakref.WeakSet[Shared]] = weakref.WeakSet()

    @classmethod
    def before_fork(cls) -> None:
        """Whatever is unsent gets a name, by which either process may deliver it."""
        cls.lock.acquire()
        for bandit in [bandit for bandit in cls.bandits if bandit._is_changed]:
            bandit._state()

    @classmethod
    def in_parent(cls) -> None:
        cls.lock.release()

    @classmethod
    def in_child(cls) -> None:
        cls.lock = threading.RLock()
        for bandit in cls.bandits:
            bandit._is_alone = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_Process.before_fork, after_in_parent=_Process.in_parent, after_in_child=_Process.in_child
    )


class _Origin(NamedTuple):
    """What one bandit has sealed in one process."""

    process: int
    name: str
    first: int  # stamps
    last: int
    evidence: Evidence


class Shared(Engine):
    """The kernel holds the totals, and `_held` the rest of the state."""

    __slots__ = ()
    _held: State
    _lineup: Any
    _rng: Any = None
    _origin: _Origin | None = None
    _follows = False  # whether it has adopted a shared state
    _is_ahead = False  # whether that had lost some of its history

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
        luck = int.from_bytes(os.urandom(8) if self._rng is None else self._rng.bytes(8))
        dials = (
            Dial(floor, 1) if floor else _NO_FLOOR,
            Dial((luck if salt is None else salt_of(salt)) % _SALTS, int(salt is not None)),
        )
        roster = {name: Entry(prior=priors.get(name)) for name in names}
        self._commit(State(settings, *dials, roster, _NO_LEDGER, None))

    def _start(self, settings: Settings, clock: Callable[[], float], rng: Seed) -> None:
        if rng is not None:
            from tossup.random import default_rng

            self._rng = default_rng(rng)
        is_binary, key = settings.reward == "binary", None if rng is None else self._rng.bytes(32)
        family = Family.NORMAL if settings.features else Family.BETA if is_binary else Family.STUDENT_T
        self._configure(family, settings.width, is_binary, settings.half_life or 0, settings.delay or 0, clock, key)
        self._is_alone, self._lineup = True, None
        with _Process.lock:
            _Process.bandits.add(self)

    @classmethod
    def _restore(cls, state: State, clock: Callable[[], float], rng: Seed) -> Self:
        if (state.settings.features is None) == hasattr(cls, "features"):
            kind = "LinearBandit" if state.settings.features else "Bandit"
            raise ValueError(f"this is the state of a {kind}; open it with {kind}.from_json")
        bandit = cls.__new__(cls)
        bandit._start(state.settings, clock, rng)
        bandit._commit(state)
        bandit._is_alone = not state.ledger.founders
        return bandit

    def _commit(self, state: State) -> None:
        """Take up a state, on top of which goes whatever is unsent. Without its totals, the kernel keeps its own."""
        roster, lineup = lined_up(state.roster, state.settings.prior)
        before = {} if self._lineup is None else self._held.roster
        kept = [
            name if name in before and before[name].cleared == roster[name].cleared else None for name in lineup.names
        ]
        sources = Evidence(self._lineup.names if before else (), np.empty(0), math.nan).places(kept)  # type: ignore[arg-type]
        totals = None if state.evidence is None else state.evidence.on(lineup.names)
        if totals is not None and (over := totals.rows[1:, : EVENTS + 1].max(axis=1) > TRIALS_LIMIT).any():
            raise ValueError(f"arm {lineup.names[over.argmax()]!r} would pass the limit of {TRIALS_LIMIT:g} trials")
        rows, when = (None, math.nan) if totals is None else totals[1:]
        self._install(lineup, sources, rows, when, state.min_share.value)
        if own := self._origin:
            self._origin = own._replace(evidence=own.evidence.without(set(own.evidence.names).difference(kept)))
        self._held, self._lineup, self._salt = state._replace(roster=roster, evidence=None), lineup, state.salt.value

    def _state(self) -> State:
        """Seal whatever is unsent, and give the whole state. The lock must be held."""
        held, names = self._held, self._lineup.names
        known, now, unsent = self._snapshot(self._lineup, True)
        if unsent is not None and unsent.any():
            own, new = self._own_origin(), Evidence(names, unsent, now).trimmed()
            name, last = (own.name, own.last) if own else (os.urandom(8).hex(), 0)
            stamp = stamp_after(last, held.ledger.horizon, *(entry.cleared for entry in held.roster.values()))
            self._held = held._replace(ledger=held.ledger.sealed(name, last, stamp, new, self._half_life))
            first, total = (own.first, own.evidence.plus(new, self._half_life)) if own else (stamp, new)
            self._origin = _Origin(os.getpid(), name, first, stamp, total)
        return self._held._replace(evidence=Evidence(names, known, now))

    def _own_origin(self) -> _Origin | None:
        return self._origin if self._origin and self._origin.process == os.getpid() else None

    def _read(self, kind: str, text: str | bytes) -> State:
        state = storage.load(kind, text)
        self._held.settings.require_like(state.settings)
        for stored in (state.totals.time, *state.ledger.times()):
            if not math.isnan(stored):
                check_time(stored, self._clock(), self._half_life)
        return state

    def _announce(self) -> None:
        if self._changes is not None:
            self._changes.add(self._key)

    @property
    def min_share(self) -> float:
        """The least share of traffic that each eligible arm gets. A change reaches the other workers."""
        return self._min_share

    @min_share.setter
    def min_share(self, value: float) -> None:
        with _Process.lock:
            dial = Dial(check_floor(value, self._lineup.live), stamp_after(self._held.min_share.stamp))
            self._commit(self._held._replace(min_share=dial))
        self._announce()

    def evidence(self) -> dict[Name, dict[str, float]]:
        """Each arm's `trials` and `total` reward, after any decay. Retired arms and pending trials are included.

        Returns
        -------
        dict
            From each arm's name to a dict with those two keys.
        """
        with _Process.lock:
            found = Evidence(self._lineup.names, *self._snapshot(self._lineup, False)[:2])
        counts = zip(found.names, found.rows[1:, TRIALS].tolist(), found.totals().tolist(), strict=True)
        return {name: {"trials": trials, "total": total} for name, trials, total in counts}

    def problems(self) -> list[str]:
        """What is wrong with the evidence: far more successes than trials, or a time from a fast clock.

        `rebase` and `posterior` warn of the same.

        Returns
        -------
        list of str
            A sentence for each.
        """
        with _Process.lock:
            lead = self._snapshot(self._lineup, False)[1] - self._clock() if self._half_life else 0
        skew = f"the evidence is dated {lead:.3g} ahead of this clock, and will not fade until then; check every host's"
        return [skew] * (lead > self._half_life / 2) + [
            f"arm {name!r} has {arm['total']:,.0f} successes in {arm['trials']:,.0f} trials, so it will take all the "
            "traffic. Impressions are being lost, or one can earn several rewards, which needs reward='real'"
            for name, arm in (self.evidence() if self._is_binary else {}).items()
            if arm["total"] > 1.2 * arm["trials"] + 20
        ]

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
        name = plain_name(arm)
        with _Process.lock:
            if self._held.roster.get(name, Entry("deleted")).status == "live":
                if exist_ok:
                    return
                raise ValueError(f"two arms are named {name!r}; pass exist_ok=True if it may have been added already")
            check_floor(self._min_share, self._lineup.live + 1)
            self._commit(self._held._replace(roster=with_status(self._held.roster, name, "live", prior)))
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
        with _Process.lock:
            if name not in self._lineup.names:
                raise ValueError(f"there is no arm {arm!r}; the arms are {list(self.arms[:20])}")
            if self.arms == (name,):
                raise ValueError(f"a bandit needs arms to choose from, and {name!r} is the only one")
            self._commit(self._held.with_roster(with_status(self._held.roster, name, status)))
        self._announce()

    def to_json(self) -> str:
        """The whole state. The generator is left out, so a restored bandit explores afresh.

        Returns
        -------
        str
            JSON for `from_json` or `rebase`.
        """
        with _Process.lock:
            state = self._state()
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
        return storage.dump(storage.DELTA, self._delta())

    def _delta(self) -> State:
        with _Process.lock:
            state = self._state()
            sent = state.ledger.mapped(lambda p: replace(p, post="sent") if p.post == "unsent" else p)
            self._held, self._is_alone = self._held._replace(ledger=sent), False
            return state._replace(ledger=sent) if self._is_ahead else state._replace(ledger=sent).delta()

    def merge(self, delta: str | bytes) -> None:
        """Count whatever is new in another bandit's delta. Deltas may come in any order, and any number of times.

        Parameters
        ----------
        delta : str or bytes
            From `take_delta`, on a bandit with the same `reward` and `half_life`.
        """
        theirs = self._read(storage.DELTA, delta)
        with _Process.lock:
            self._commit(self._state().merged(theirs, follows=self._follows))
            self._is_alone = False
        self._announce()

    def rebase(self, shared: str | bytes) -> None:
        """Adopt the state that all deltas are merged into. Nothing that it lacks is erased: the next delta carries it.

        Parameters
        ----------
        shared : str or bytes
            From `to_json`, on a bandit with the same `reward` and `half_life`.
        """
        self._adopt(self._read(storage.STATE, shared))
        self._warn()

    def _adopt(self, shared: State) -> None:
        with _Process.lock:
            state, is_ahead = self._state().rebased(shared)
            self._commit(state)
            if is_ahead and (own := self._own_origin()):
                self._commit(self._state().regained(*own[1:]))
            self._follows, self._is_ahead, self._is_alone = True, is_ahead, False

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
        if (n := whole_number(n, "n")) > 1_000_000:
            raise ValueError(f"n must be at most 1,000,000, not {n:,}")
        with _Process.lock:
            state = self._state()
        return [
            self._restore(state, self._clock, seed)
            for seed in ([None] * n if self._rng is None else self._rng.spawn(n))
        ]

    def __repr__(self) -> str:
        trials, reward = sum(arm["trials"] for arm in self.evidence().values()), self._held.settings.reward
        return f"<{type(self).__name__} of {list(self.arms)}, with {reward} rewards from {trials:,.0f} trials>"
