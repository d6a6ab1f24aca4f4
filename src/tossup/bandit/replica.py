"""A live bandit as a replica: it seals the kernel's news into its ledger, and gives the kernel what others sent."""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from tossup._core.serving.engine import Engine, fork_count
from tossup._core.serving.evidence import time_of
from tossup.bandit import storage
from tossup.bandit.arms import NO_ARMS
from tossup.bandit.ledger import MIGRATED, MOST_CLOSED, MOST_OPEN, Entry, Ledger, birth_of, new_replica
from tossup.bandit.state import SHARED, Delivery, Settings, State
from tossup.bandit.stores.interface import Record

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup.bandit.arms import Arm, ArmTable, Name

# A clock may be ahead of a store's by one half-life, but within these seconds. The least allows for hosts' usual skew.
_LEAST_ALLOWED_LEAD, _MOST_ALLOWED_LEAD = 600, 86_400
_LARGEST_LEAD = 1.3  # a reading further ahead of Unix time than this factor is in some other unit


class Process:
    """One lock guards the slow paths of all bandits, so that a fork can wait for them. Requests never take it."""

    lock = threading.RLock()
    replicas: ClassVar[weakref.WeakSet[Replica]] = weakref.WeakSet()

    @classmethod
    def before_fork(cls) -> None:
        """Any news goes into an entry, which either process may then deliver."""
        cls.lock.acquire()
        for replica in list(cls.replicas):
            if replica._is_changed or replica._held is not None:
                replica._export()

    @classmethod
    def in_parent(cls) -> None:
        cls.lock.release()

    @classmethod
    def in_child(cls) -> None:
        cls.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=Process.before_fork, after_in_parent=Process.in_parent, after_in_child=Process.in_child)


class Offer(NamedTuple):
    """A state for a store, in the place of the one that was read."""

    text: bytes
    based_on: State  # what the replica held when it made the offer


class Syncing(Protocol):
    """What a bandit asks of the store that it is in."""

    def start(self) -> None: ...
    def refresh(self, link: Link) -> None: ...
    def hurry(self) -> None: ...


class Replica(Engine):
    """Every method here needs `Process.lock`.

    While a store has all that it holds, it keeps only the store's text. That is smaller than the objects, and gives
    the garbage collector nothing to walk through.
    """

    __slots__ = ()
    _settings: Settings
    _arms: ArmTable
    _held: State | None = None  # or None, if the text has it
    _stored: bytes = b""  # the last text that it read from a store, or wrote there
    _added: dict[Name, Arm] | None = None  # arms that the kernel is yet to be given
    _follows = False  # whether it has adopted a shared state
    _id: str | None = None  # under which it gathers evidence, once it has any
    _id_process = 0  # the count of forks in the process that owns that ID
    _earlier: tuple[Entry, ...] = ()  # its own entries, as for `Claims`
    _is_copied = False  # whether some other bandit may yet deliver its entry, which must then stay open
    _unplaced: tuple[str, ...] = ()
    _other_time = math.nan  # that of some evidence from another clock
    # In a store.
    _syncer: Syncing | None = None
    _key: Name
    _is_stale = False  # whether the store may hold something newer than it has read
    _is_released = False  # whether its collection has let go of it
    _is_in_doubt = False  # whether the store has lost writes since it last read it

    def problems(self) -> list[str]:
        raise NotImplementedError

    def _check_arms(self, count: int) -> None:
        """Raise an error if the policy cannot hold so many, live or retired."""

    def _commit(self, state: State, *, has_new_evidence: bool, is_shared: bool = False) -> None:
        """Take up a state, on top of which goes the kernel's news. After an error nothing has changed."""
        self._check_arms(len(state.arms.live) + len(state.arms.retired))
        arm_index, is_first = state.arms.arm_index(state.settings.prior), is_shared and not self._follows
        if has_new_evidence:
            parts = state.ledger.parts()
            self._other_time = self._install(arm_index, parts, state.swings, state.min_share.value, is_shared, is_first)
        else:
            self._install(arm_index, None, None, state.min_share.value, False, False)
        self._held, self._arms, self._salt = state, state.arms, state.salt.value

    def _state(self) -> State:
        """Without the kernel's news."""
        if self._held is None:
            self._held = self._as_own(storage.load(storage.STATE, self._stored))
        if self._added:
            self._commit(self._held.with_arms(self._arms.with_changes(self._added)), has_new_evidence=False)
            self._added = None
        return self._held

    def _as_own(self, stored: State) -> State:
        """Its priors and the order of its arms are its own."""
        delivery = Delivery(shared_arms=stored.arms.names)
        return State(self._settings, stored.min_share, stored.salt, self._arms, stored.ledger, delivery)

    def _own_id(self, ledger: Ledger) -> str | None:
        """After a fork, or once its entry is closed or compacted, it needs a new one."""
        if self._id is not None and (self._id_process != fork_count() or self._id not in ledger.entries):
            self._id, self._earlier = None, ()
        return self._id

    def _sealed(self) -> State:
        """With the kernel's news in its own entry."""
        state = self._state()
        if not self._is_changed:
            return state
        own = self._own_id(state.ledger)
        old = None if own is None else state.ledger.entries[own]
        replica = own or new_replica(state.ledger.horizon)
        # Until it has seen the shared state, it knows only that it is newer than deletions from before its birth.
        evidence = self._seal(old and old.evidence, 0 if self._follows else birth_of(replica))
        if evidence is None:
            return state
        if old is None:
            self._id, self._id_process, self._is_copied = replica, fork_count(), False
        else:
            self._earlier = (*self._earlier[:1], old)
        state = state.with_own_entry(replica, Entry(old.sequence + 1 if old else 1, False, evidence))
        if len(state.ledger.entries) > 2 * MOST_OPEN:  # it is restored again and again, and never hears back
            state = state.compact()
        self._held = state
        return state

    def _close_entry(self) -> bool:
        """Promise that its entry is final, and say whether that is news. Further evidence gets a new ID."""
        if self._id is None or self._is_copied:
            return False
        state = self._state()
        if (own := self._own_id(state.ledger)) is None:
            return False
        self._held = state.with_own_entry(own, state.ledger.entries[own]._replace(is_closed=True))
        self._id, self._earlier = None, ()
        return True

    def _export(self) -> State:
        """The whole state, for another bandit to start from."""
        state = self._sealed()
        # A bandit that is restored and saved for each request would otherwise leave an open entry each time.
        if state.delivery.is_alone and len(state.ledger.entries) > MOST_CLOSED and self._close_entry():
            state = self._held = self._state().compact()
        self._is_copied = self._is_copied or self._id in state.delivery.undelivered
        return state._replace(swings=self._packed_swings())

    def _delta(self) -> State:
        state = self._sealed()
        self._held = state._replace(delivery=state.delivery._replace(is_alone=False))
        self._is_alone = False
        return self._export().delta(self._own_id(state.ledger), self._earlier)

    def _read(self, kind: str, text: str | bytes) -> State:
        state = storage.load(kind, text)
        self._settings.require_like(state.settings)
        self._check_times(state)
        return state

    def _check_times(self, state: State) -> None:
        times = [found for found in map(time_of, state.ledger.parts()) if not math.isnan(found)]
        if times:
            self._layout.check_time(max(times), self._clock())

    def _merge(self, delta: State) -> list[str]:
        """Returns what could not be placed."""
        state, unplaced = self._state().merged(delta, follows=self._follows)
        self._keep_hours()
        self._commit(state, has_new_evidence=True)
        self._is_alone = False
        return unplaced

    def _rebase(self, shared: State) -> bool:
        """Returns whether the shared state has lost something that it once had."""
        old = self._state()
        own = self._own_id(old.ledger)
        state, unplaced = old.rebased(shared, own, self._earlier)
        self._commit(state, has_new_evidence=True, is_shared=True)
        if own is not None:
            counted = shared.ledger.sequence_of(own)
            self._earlier = tuple(entry for entry in self._earlier if entry.sequence >= counted)
        has_lost = self._follows and state.delivery.has_losses and not old.delivery.has_losses
        self._follows, self._is_alone = True, False
        if self._is_in_doubt and not unplaced:
            # An entry that the shared state has forgotten is otherwise taken to be in its base.
            dropped = [replica for replica in old.ledger.entries if not state.ledger.sequence_of(replica)]
            if any(not replica.startswith(MIGRATED) for replica in dropped):
                unplaced = [
                    "the store lost writes, and so many workers have come and gone since that it cannot be told "
                    "whether it still has the evidence of earlier ones; some may be lost"
                ]
        self._is_in_doubt = False
        if unplaced:
            self._unplaced += tuple(unplaced)
        return has_lost

    def _receive(self, record: Record, *, must_share_arms: bool) -> tuple[State, bool]:
        """Rebase on what a store holds. Returns that, and whether it has lost something."""
        shared = storage.load_record(record)
        if shared is not None and self._held is None and record.text == self._stored and record.legacy is None:
            self._held = self._as_own(shared)  # nothing has happened to it elsewhere
            return shared, False
        if shared is None:
            shared = self._state()._replace(arms=NO_ARMS, ledger=Ledger(), delivery=SHARED, swings=None)
            if self._state().ledger == shared.ledger:  # the key is new on both sides
                self._follows, self._stored = True, b""
                return shared, False
        ours, theirs = self._state().arms.names, shared.arms.names
        if must_share_arms and not self._follows and ours and theirs and ours.isdisjoint(theirs):
            raise ValueError(
                f"the store has this key with other arms, {shared.arms.live[:5]}, so it seems to belong to other "
                "bandits. Give each store its own prefix; or if these are its new arms, pass the prefix explicitly"
            )
        has_lost = self._rebase(shared)
        self._stored = record.text
        return shared, has_lost

    def _offer(self, shared: State, store_time: float, *, is_due: bool = False) -> Offer | None:
        """What to write in the place of the state that it has just received; or None, if that lacks nothing."""
        state = self._sealed()
        offered = state.offer(shared, self._packed_swings())
        if offered is None and is_due:
            offered = shared
        if offered is None:
            self._held = None if self._stored else state
            return None
        if self._id in state.delivery.undelivered:
            self._refuse_fast_clock(time_of(state.ledger.entries[self._id].evidence), shared, store_time)
        return Offer(storage.dump(storage.STATE, offered).encode(), state)

    def _refuse_fast_clock(self, own_time: float, shared: State, store_time: float) -> None:
        """Evidence from the future would age all the rest.

        A clock of the user's own need only agree with the others.
        """
        allowed_lead = min(max(self._half_life or math.inf, _LEAST_ALLOWED_LEAD), _MOST_ALLOWED_LEAD)
        if not store_time + allowed_lead < own_time < _LARGEST_LEAD * store_time:
            return
        times = [found for found in map(time_of, shared.ledger.parts()) if not math.isnan(found)]
        if self._clock is time.time or (times and own_time > max(times) + allowed_lead):
            raise ValueError(
                f"this worker's clock is {(own_time - store_time) / 3600:,.1f} hours ahead of the store's, so its "
                "evidence is held back"
            )

    def _confirm(self, offer: Offer) -> None:
        """The store has taken it."""
        if self._held is offer.based_on:
            self._held, self._earlier = None, ()
        else:  # some other thread has changed or saved it meanwhile
            self._rebase(storage.load(storage.STATE, offer.text))
        self._stored = offer.text


class Link(NamedTuple):
    """What a collection and its syncer may do with a bandit, beyond its public calls.

    It has no state of its own, and two links to one bandit are equal. So none is kept for an idle bandit, where it
    would only give the garbage collector more to do.
    """

    bandit: Replica

    @property
    def key(self) -> Name:
        return self.bandit._key

    @property
    def is_attached(self) -> bool:
        return self.bandit._syncer is not None

    def attach(self, syncer: Syncing, key: Name) -> None:
        bandit = self.bandit
        bandit._syncer, bandit._key = syncer, key
        bandit._is_alone = bandit._is_ready = False

    def call_on_change(self, callback: Callable[[Replica], None]) -> None:
        """The kernel calls it when the bandit first has news."""
        self.bandit._on_change = callback

    @property
    def is_stale(self) -> bool:
        """Whether the store may hold something newer than it has read."""
        return self.bandit._is_stale

    @is_stale.setter
    def is_stale(self, value: bool) -> None:
        self.bandit._is_stale = value

    @property
    def is_released(self) -> bool:
        """Whether its collection has let go of it."""
        return self.bandit._is_released

    @is_released.setter
    def is_released(self, value: bool) -> None:
        self.bandit._is_released = value

    @property
    def is_used(self) -> bool:
        """Every request sets this."""
        return self.bandit._is_used

    @is_used.setter
    def is_used(self, value: bool) -> None:
        self.bandit._is_used = value

    @property
    def last_record(self) -> Record:
        """What it last read from the store, or wrote there."""
        return Record(self.bandit._stored)

    @property
    def arm_names(self) -> frozenset[Name]:
        return self.bandit._arms.names

    @property
    def unplaced_count(self) -> int:
        return len(self.bandit._unplaced)

    @property
    def has_open_entry(self) -> bool:
        return self.bandit._id is not None

    @property
    def has_undelivered_entries(self) -> bool:
        held = self.bandit._held
        return held is not None and bool(held.delivery.undelivered)

    @property
    def may_differ_from_store(self) -> bool:
        return self.bandit._is_changed or self.bandit._held is not None

    @property
    def settings(self) -> Settings:
        return self.bandit._settings

    def doubt_store(self) -> None:
        """The store has lost writes, so what it next gives may lack what it once had."""
        self.bandit._is_in_doubt = True

    def date_min_share(self, stamp: int) -> None:
        """Say when a new bandit's `min_share` was chosen."""
        state = self.bandit._state()
        self.bandit._held = state._replace(min_share=state.min_share._replace(stamp=stamp))

    # The steps of an exchange, which need `Process.lock`. `Replica` describes each.

    def receive(self, record: Record, *, must_share_arms: bool) -> tuple[State, bool]:
        return self.bandit._receive(record, must_share_arms=must_share_arms)

    def offer(self, shared: State, store_time: float, *, is_due: bool) -> Offer | None:
        return self.bandit._offer(shared, store_time, is_due=is_due)

    def confirm(self, offer: Offer) -> None:
        self.bandit._confirm(offer)

    def close_entry(self) -> bool:
        return self.bandit._close_entry()
