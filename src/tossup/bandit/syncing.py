"""Keeps one worker's bandits in step with a store, off the request path.

In each *round* it asks the store what has changed, and then takes the bandits that have changed on either side. Each
one rebases on the stored state, and offers that back with whatever it lacked. The write is a compare-and-set, so the
loser of a race just reads again. Nothing here decides what counts: an error at any point only leaves a bandit waiting.
"""

from __future__ import annotations

import itertools
import logging
import random
import threading
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

from tossup._core.serving.engine import fork_count
from tossup.bandit import lifecycle
from tossup.bandit.feed import Cache, Feed, field_of
from tossup.bandit.health import Counters, Health
from tossup.bandit.replica import Link, Offer, Process, Replica
from tossup.bandit.stores.interface import Record, Update

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from tossup.bandit.arms import Name
    from tossup.bandit.state import State
    from tossup.bandit.stores.interface import Storage

# In one read or write. More objects than a batch of this size makes would set off the garbage collector, which in the
# end stops every thread while it walks through all the bandits.
_BATCH, _BATCH_BYTES = 50, 4 << 20
_ATTEMPTS = 10  # at a key that other workers keep writing first. The waits between them add up to about half a second
# Seconds of work after which a round lets go of the GIL, as a request may be waiting for it. Each time costs it 50 µs
# or more, so it takes long turns if the user is waiting for it, or once it has used up half of its interval.
_SHORT_TURN, _LONG_TURN = 25e-6, 2e-3
_CLOSING_SECONDS = 2  # that a stopping worker spends on closing its entries, which only saves room
_LONGEST_WAIT = 3  # seconds for which a request waits on the store, before it is served from memory
_LONGEST_CLOSE = 30  # and for which `close` waits on a round that is under way
_OVERDUE = 5  # intervals, each with a second to spare, after which a sync is no longer recent
_SHORTEST_REST = 0.02  # seconds between rounds, when changes of arms are hurrying them

_log = logging.getLogger("tossup.bandit")
_random = random.SystemRandom()  # so that forked workers differ, and users' seeds are left alone
_open_syncers: set[Syncer] = set()  # so that one is not collected with evidence in it


class _ThisProcess:
    """What does not survive a fork."""

    def __init__(self) -> None:
        self.lock, self.wake = threading.Lock(), threading.Event()
        self.has_caught_up = False
        self.threads: dict[str, threading.Thread] = {}  # the one that syncs, if there is one


class Syncer:
    """`bandits` is the collection. `holds_all` and `loads_all` are as for `Store.serve`."""

    def __init__(
        self, store: Storage, bandits: dict[Name, Replica], interval: float | None, *, holds_all: bool, loads_all: bool
    ) -> None:
        self._store, self._bandits, self._interval = store, bandits, interval
        self._holds_all, self._loads_all = holds_all, loads_all
        self._feed, self._cache = Feed(store, lists_all=holds_all), Cache()
        self._changed: deque[Replica] = deque()  # requests add to this, and only a round takes from it
        self._on_change: Callable[[Replica], None] = self._changed.append
        self._waiting: dict[Link, None] = {}
        self._leaving: dict[Name, Link] = {}  # released, and not yet delivered
        self._problems: dict[Name, str] = {}
        self._counters, self._losses_seen = Counters(), 0
        self._synced_at: float | None = None
        self._failures, self._error = 0, ""
        self._turn_began = self._hurries_from = 0.0
        self._is_closed = False
        self._processes: dict[int, _ThisProcess] = {}
        _open_syncers.add(self)
        lifecycle.register(self)

    # What requests call.

    def _here(self) -> _ThisProcess:
        return self._processes.get(fork_count()) or self._processes.setdefault(fork_count(), _ThisProcess())

    def _catch_up(self) -> _ThisProcess:
        """A process hears from the store once before it serves anything."""
        here = self._here()
        if not here.has_caught_up:
            lifecycle.register(self)
            self._wait_for(lambda: self._first_round(here))
            here.has_caught_up = True
        return here

    def _first_round(self, here: _ThisProcess) -> None:
        with here.lock, suppress(Exception):  # it is logged, and the next round tries again
            if not here.has_caught_up:
                self._round(is_brief=True)
                here.has_caught_up = True

    def _wait_for(self, work: Callable[[], None]) -> None:
        """Not every client can time out. So the work has a thread of its own, which a request can leave behind."""
        if self._interval is None or self._is_closed or not lifecycle.may_start_threads():
            work()
            return
        thread = threading.Thread(target=work, name="tossup read", daemon=True)
        thread.start()
        thread.join(_LONGEST_WAIT)
        if thread.is_alive():
            self._note_failure(TimeoutError(f"the store did not answer within {_LONGEST_WAIT} seconds"))

    def start(self) -> None:
        here = self._catch_up()
        if not (here.threads or self._interval is None or self._is_closed) and lifecycle.may_start_threads():
            thread = threading.Thread(target=self._keep_syncing, args=[here], name="tossup sync", daemon=True)
            if here.threads.setdefault("sync", thread) is thread:
                thread.start()

    def hurry(self) -> None:
        self._here().wake.set()

    def attach(self, key: Name, link: Link) -> None:
        """Give a new bandit what the store has for its key."""
        longest = self._store.longest_field
        if longest is not None and len(field_of(key)) > longest:
            raise ValueError(f"this store's keys can have at most {longest:,} characters as JSON, unlike {key!r:.50}")
        self._catch_up()
        link.attach(self, key)
        link.call_on_change(self._on_change)
        record = self._cache.take(key)
        link.is_stale = record is None  # even once it is read, since the feed cannot tell of it until it is held
        if record is None:
            self.refresh(link)
        elif record.text:
            self._take_in(link, record)

    def watch(self, link: Link) -> None:
        """The collection now holds it."""
        self._changed.append(link.bandit)

    def refresh(self, link: Link) -> None:
        """Read a bandit's state now. While the store is failing, no request waits on it."""
        if self._failures:
            return
        records: list[Record] = []

        def read() -> None:
            try:
                records.extend(self._store.read([field_of(link.key)]))
            except Exception as error:
                self._note_failure(error)

        self._wait_for(read)
        for record in records:
            self._counters.reads += 1
            if record.text or record.legacy:
                self._take_in(link, record)

    def _take_in(self, link: Link, record: Record) -> None:
        try:
            with Process.lock:
                shared = self._receive(link, record)
                has_other_arms = not link.arm_names <= shared.arms.names
        except ValueError as error:
            self._note_problem(link.key, str(error))
            link.is_stale = True
            return
        link.is_stale = link.is_stale or record.legacy is not None
        self._changed.append(link.bandit)
        if has_other_arms:  # their rewards may reach other workers at any moment
            self.hurry()

    def release(self, link: Link) -> None:
        """The collection has let go of it. A request may still update it, and that is delivered too."""
        link.is_released = True
        self._leaving[link.key] = link
        self._counters.freed += 1
        self._changed.append(link.bandit)

    def take_back(self, key: Name) -> Replica | None:
        """A released bandit, if it still has evidence that the store lacks."""
        link = self._leaving.pop(key, None)
        if link is None:
            return None
        link.is_released, link.is_stale = False, True
        link.call_on_change(self._on_change)
        return link.bandit

    # Rounds.

    def round_lock(self) -> threading.Lock | None:
        here = self._processes.get(fork_count())
        return None if here is None else here.lock

    def _keep_syncing(self, here: _ThisProcess) -> None:
        assert self._interval is not None
        this_thread = here.threads.get("sync")
        rest = 0 if self._loads_all else self._interval
        while True:
            here.wake.wait(rest * _random.uniform(0.8, 1.2))  # so that workers drift apart
            here.wake.clear()
            if here.threads.get("sync") is not this_thread or here is not self._here():  # greenlets survive a fork
                return
            with suppress(Exception):
                self.sync(leisure=self._interval / 2)
            time.sleep(min(_SHORTEST_REST, self._interval / 2))
            rest = self._interval - min(_SHORTEST_REST, self._interval / 2)

    def sync(self, leisure: float = 0) -> None:
        here = self._here()
        with here.lock:
            self._round(is_brief=False, leisure=leisure)
            here.has_caught_up = True

    def _round(self, *, is_brief: bool, leisure: float = 0) -> None:
        """A brief one does only what the bandits that are held need. For `leisure` seconds, requests come first."""
        self._turn_began = time.perf_counter()
        self._hurries_from = self._turn_began + leisure
        self._counters.rounds += 1
        try:
            while True:
                self._follow_feed(is_brief=is_brief)
                self._deliver()
                if not self._feed.must_restart:  # a write has shown that the store went back
                    break
            if not is_brief:
                self._fetch_other_keys()
        except BaseException as error:
            self._counters.failed_rounds += 1
            self._note_failure(error)
            raise
        self._synced_at, self._failures = time.monotonic(), 0

    def _follow_feed(self, *, is_brief: bool) -> None:
        has_more = True
        while has_more:
            keys, has_more, is_restart = self._feed.poll()
            if self._feed.losses > self._losses_seen:
                self._losses_seen = self._feed.losses
                self._note_loss()
                for link in self._held_links():
                    link.doubt_store()
            while self._feed.strays:
                self._note_problem(self._feed.strays.pop(), "the store has this key, which tossup did not write")
            if is_restart:
                self._cache = Cache()
            if is_restart or (has_more and is_brief):
                self._cache.is_complete = False
                self._expect_changes(list(self._bandits.values()))
            for key in keys:
                if (held := self._bandits.get(key)) is not None:
                    self._expect_changes([held])
                elif self._holds_all:
                    self._cache.put(key)
                    self._cache.to_fetch[key] = None
            if has_more and is_brief:
                return
            self._take_turns()
        self._cache.is_complete = self._holds_all

    def _expect_changes(self, bandits: Iterable[Replica]) -> None:
        for link in map(Link, bandits):
            link.is_stale = True
            self._waiting[link] = None

    def _fetch_other_keys(self) -> None:
        cache = self._cache
        while cache.to_fetch and (cache.has_room or self._loads_all):
            keys = [cache.to_fetch.popitem()[0] for _ in range(min(_BATCH, len(cache.to_fetch)))]
            try:
                records = self._store.read([field_of(key) for key in keys])
            except BaseException:
                cache.to_fetch |= dict.fromkeys(keys)
                raise
            self._counters.reads += len(keys)
            for key, record in zip(keys, records, strict=True):
                if record.legacy is None and key in cache:
                    cache.put(key, record.text)
            if self._loads_all:
                for key in reversed(keys):
                    self._bandits[key]  # which makes it
                self._deliver()
        cache.to_fetch.clear()

    def _deliver(self, deadline: float | None = None) -> None:
        """Sync every bandit that is waiting. With a deadline, it also closes their entries, until that time."""
        while self._changed:
            self._waiting[Link(self._changed.popleft())] = None
        queue = iter(list(self._waiting))
        while batch := list(itertools.islice(queue, _BATCH)):
            if deadline is not None and time.monotonic() > deadline:
                return
            conflicts = 0
            while batch and conflicts < _ATTEMPTS:
                batch, has_conflicts = self._exchange(batch, closes=deadline is not None)
                if has_conflicts:
                    time.sleep(_random.uniform(0, 0.001 * (2**conflicts - 1)))
                    conflicts += 1

    def _exchange(self, batch: list[Link], *, closes: bool) -> tuple[list[Link], bool]:
        """Returns the bandits that need another turn, and whether any lost a race."""
        records = self._read_stale(batch)
        offers: list[tuple[Link, Offer]] = []
        updates, again, size = [], [], 0
        for count, link in enumerate(batch, 1):
            if size > _BATCH_BYTES:
                again += batch[count - 1 :]
                break
            record = records.get(link) or link.last_record
            try:
                self._take_turns()
                with Process.lock:
                    link.is_stale = record.legacy is not None  # until that has been written in the new format
                    offer = link.offer(self._receive(link, record), self._feed.time, is_due=link.is_stale)
            except ValueError as error:
                self._note_problem(link.key, str(error))
                link.is_stale = True
                continue
            if offer is not None:
                offers.append((link, offer))
                updates.append(Update(field_of(link.key), record, offer.text))
                size += len(offer.text)
            elif not self._is_done(link, closes=closes):
                again.append(link)
        if not updates:
            return again, False

        receipt, own_writes = self._store.write(self._feed.position, updates), {}
        for (link, offer), update, position in zip(offers, updates, receipt.positions, strict=True):
            if not position:
                self._counters.conflicts += 1
                link.is_stale = True
                again.append(link)
                continue
            self._counters.writes += 1
            self._take_turns()
            with Process.lock:
                link.confirm(offer)
                link.is_stale = False
            if not link.is_released:  # or else the collection may have a new bandit for this key, which must hear
                own_writes[update.field] = position
            if not self._is_done(link, closes=closes):
                again.append(link)
        self._feed.note_write(receipt.token_at_anchor, receipt.head, own_writes)
        return again, not all(receipt.positions)

    def _take_turns(self) -> None:
        now = time.perf_counter()
        if now - self._turn_began > (_SHORT_TURN if now < self._hurries_from else _LONG_TURN):
            time.sleep(0)
            self._turn_began = time.perf_counter()

    def _read_stale(self, batch: list[Link]) -> dict[Link, Record]:
        for link in batch:
            if link.key in self._cache and not link.is_released:  # it changed while the bandit was being made
                self._cache.take(link.key)
                link.is_stale = True
        stale = [link for link in batch if link.is_stale]
        if not stale:
            return {}
        records = self._store.read([field_of(link.key) for link in stale])
        self._counters.reads += len(stale)
        return dict(zip(stale, records, strict=True))

    def _receive(self, link: Link, record: Record) -> State:
        unplaced = link.unplaced_count
        shared, has_lost = link.receive(record, must_share_arms=not self._store.is_named)
        self._counters.unplaced += link.unplaced_count - unplaced
        if has_lost:
            self._counters.restored += 1
            if not self._counters.losses:  # one key can go with no sign of it in the log
                self._note_loss()
        return shared

    def _is_done(self, link: Link, *, closes: bool) -> bool:
        """The store has all of its evidence. What may be left is to close its entry."""
        key = link.key
        with Process.lock:
            if link.has_undelivered_entries:
                return False
            if (closes or link.is_released) and link.close_entry():
                return False
        self._note_problem(key, "; ".join(link.bandit.problems()))
        self._waiting.pop(link, None)
        if link.is_released:
            if self._holds_all:
                self._cache.put(key)
            if self._leaving.get(key) == link:
                self._leaving.pop(key, None)
        return True

    # Reports.

    def _note_failure(self, error: BaseException) -> None:
        self._failures, self._error = self._failures + 1, repr(error)
        _log.log(logging.WARNING if self._failures == 1 else logging.DEBUG, "cannot sync the bandits: %r", error)

    def _note_loss(self) -> None:
        self._counters.losses += 1
        _log.warning("the store %r has lost writes; this worker is restoring what it holds", self._store.name)

    def _note_problem(self, key: Name, problem: str) -> None:
        if not problem:
            self._problems.pop(key, None)
            return
        if key not in self._problems:
            _log.warning("the bandit for %r: %s", key, problem)
        self._problems[key] = problem

    def health(self) -> Health:
        if self._interval is not None:  # a readiness probe may come before any request
            self.start()
        age = None if self._synced_at is None else time.monotonic() - self._synced_at
        is_recent = age is not None
        if age is not None and self._interval is not None and not self._is_closed:
            is_recent = age < _OVERDUE * (self._interval + 1)
        failures, problems = self._failures, self._problems.copy()
        return Health(
            ok=is_recent and not (failures or problems or self._counters.unplaced),
            seconds_since_sync=age,
            waiting=len({*self._waiting.copy(), *map(Link, self._changed.copy())}),
            failures=failures,
            error=self._error if failures else None,
            problems=problems,
            keys=len(self._bandits),
            **vars(self._counters),
        )

    # Stopping.

    def _held_links(self) -> list[Link]:
        return [Link(held) for held in list(self._bandits.values())]  # a copy, since requests may be adding to it

    def _set_on_change(self, on_change: Callable[[Replica], None]) -> None:
        self._on_change = on_change
        for link in [*self._held_links(), *list(self._leaving.values())]:
            link.call_on_change(on_change)

    def _deliver_now(self, changed: Replica) -> None:
        """Once the process is stopping, no later round can be counted on."""
        self._changed.append(changed)
        with self._here().lock, suppress(Exception):
            self._round(is_brief=True)

    def reopen(self) -> None:
        self._is_closed = False
        self._set_on_change(self._changed.append)
        _open_syncers.add(self)
        self.start()

    def close(self, timeout: float = _LONGEST_CLOSE) -> None:
        here = self._here()
        self._is_closed = True
        here.threads.clear()
        here.wake.set()
        self._set_on_change(self._deliver_now)
        if not here.lock.acquire(timeout=timeout):
            raise TimeoutError("a round of syncing is stuck")
        try:
            try:
                self._round(is_brief=not self._loads_all)
            except Exception:  # a store may mend itself after an error, as by connecting or making its tables again
                self._round(is_brief=not self._loads_all)
            if any(link.key not in self._problems for link in self._waiting):  # they have lost every race
                self._deliver()
            undelivered = [link.key for link in self._waiting]
            if not undelivered:
                self._close_entries()
        finally:
            here.lock.release()
        if undelivered:
            cause = self._problems.get(undelivered[0], "other workers kept writing it first")
            raise RuntimeError(f"{len(undelivered):,} bandits could not be delivered. For {undelivered[0]!r}, {cause}")
        _open_syncers.discard(self)
        if self._counters.unplaced:
            raise RuntimeError(
                f"some evidence had to be left out: {next(iter(self._problems.values()), 'see the log')}"
            )

    def _close_entries(self) -> None:
        self._waiting |= dict.fromkeys(link for link in self._held_links() if link.has_open_entry)
        with suppress(Exception):  # all the evidence is in the store already
            self._deliver(deadline=time.monotonic() + _CLOSING_SECONDS)
        self._waiting = {link: None for link in self._waiting if link.may_differ_from_store}

    def finish(self, timeout: float) -> None:
        """The process is ending."""
        is_idle = self._is_closed and not (self._waiting or self._changed)
        if is_idle or fork_count() not in self._processes:
            return
        try:
            self.close(timeout)
        except Exception as error:
            _log.error("the bandits in %r were not all delivered before the exit: %s", self._store.name, error)
