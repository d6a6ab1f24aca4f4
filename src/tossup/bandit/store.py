"""`RedisStore`: keeps a `Bandits` in step with other workers', off the request path."""

from __future__ import annotations

import atexit
import hashlib
import json
import logging
import os
import random
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._checks import real_number
from tossup.bandit import storage
from tossup.bandit.evidence import Evidence, Name
from tossup.bandit.ledger import Ledger

if TYPE_CHECKING:
    from tossup.bandit.base import Shared
    from tossup.bandit.state import State

_BATCH, _ATTEMPTS = 100, 8
_log = logging.getLogger("tossup.bandit")

# The keys are a hash of the states, a sorted set of the version at which each last changed, the latest version, and
# this process's mark: the last version that it saw or wrote. A mark that has changed shows that Redis has gone back.
_NEWS = """
local latest, mark = redis.call('GET', KEYS[3]) or '0', redis.call('GET', KEYS[4])
if mark ~= latest then redis.call('SET', KEYS[4], latest, 'EX', 86400) end
local changed = ARGV[1] == '' and {} or redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[1], '+inf', 'WITHSCORES')
return {mark or '-1', latest, changed}
"""
_WRITE = """
local versions = {}
if redis.call('GET', KEYS[4]) ~= ARGV[1] then return redis.error_reply('Redis went back during a sync') end
for i = 2, #ARGV, 3 do
    local version = 0
    if redis.sha1hex(redis.call('HGET', KEYS[1], ARGV[i]) or '') == ARGV[i + 1] then
        version = redis.call('INCR', KEYS[3])
        redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
        redis.call('ZADD', KEYS[2], version, ARGV[i])
        redis.call('SET', KEYS[4], version, 'EX', 86400)
    end
    versions[#versions + 1] = version
end
return versions
"""


class Health(NamedTuple):
    """How one worker's syncing is going."""

    ok: bool  # whether the last round succeeded, was recent, and found no problem
    seconds_since_sync: float | None  # since the last that succeeded
    waiting: int  # the bandits with something to sync
    failures: int  # rounds in a row
    error: str | None  # the last one's
    problems: dict[Name, str]  # the bandits that cannot be synced, or whose evidence is impossible


class RedisStore:
    """Shares the bandits of one `Bandits` through Redis. It needs tossup's ``redis`` extra.

    A thread in each process sends the bandits that changed there, and fetches those that changed elsewhere. It starts
    again in a forked child, tries again after any error, and syncs once more when the process exits.

    Parameters
    ----------
    client : redis.Redis
        Give it a ``socket_timeout``, or a connection that hangs will hold up syncing.
    prefix : str
        Names this set of bandits in Redis.
    interval : float or None
        Seconds between rounds. With None there is no thread, and `sync` is yours to call.
    """

    def __init__(self, client: Any, prefix: str = "tossup", *, interval: float | None = 1.0) -> None:
        if not hasattr(client, "hmget") or hasattr(client, "__aenter__"):
            raise TypeError(f"client must be a blocking redis.Redis, such as redis.Redis.from_url(url), not {client!r}")
        if interval is not None and not real_number(interval, "interval") > 0:
            raise ValueError(f"interval must be positive, or None, not {interval!r}")
        self._client, self.prefix, self._interval = client, prefix, interval
        self._bandits: Any = None
        self._leaving: list[tuple[Name, Shared]] = []
        self._pending: set[Name] = set()  # taken from the changes, and not yet delivered
        self._written: dict[Name, int] = {}  # this process's own last writes, which are no news to it
        self._cursor = 0  # the version up to which it has read the changes
        self._problems: dict[Name, str] = {}
        self._synced_at: float | None = None
        self._failures, self._error = 0, ""
        self._enter_process()

    def _enter_process(self) -> None:
        names = "states", "changes", "version", f"mark:{os.urandom(8).hex()}"
        self._keys = [f"{{{self.prefix}}}:{name}" for name in names]
        self._mark: int | None = None  # or None, if every bandit must be checked
        self._lock, self._closing = threading.Lock(), threading.Event()

    def _serve(self, bandits: dict[Name, Any]) -> None:
        from multiprocessing import util

        if self._bandits is not None:
            raise ValueError("a RedisStore serves one Bandits; make another, with its own prefix")
        self._bandits = bandits
        _open_stores.add(self)
        _finalise_process(self)
        util.register_after_fork(self, _finalise_process)
        self._start()

    def _start(self) -> None:
        if self._interval is not None:
            threading.Thread(target=self._keep_syncing, name="tossup sync", daemon=True).start()

    def _keep_syncing(self) -> None:
        while True:
            self._attempt()
            if self._closing.wait((self._interval or 0) * random.uniform(0.8, 1.2)):  # so that workers drift apart
                return

    def _attempt(self) -> None:
        try:
            self.sync()
        except Exception as error:
            _log.log(logging.WARNING if self._failures == 1 else logging.DEBUG, "cannot sync the bandits: %r", error)

    def _let_go(self, key: Name, bandit: Shared) -> None:
        self._leaving.append((key, bandit))

    def sync(self) -> None:
        """Run one round now. It raises whatever Redis does, and then nothing is lost."""
        if self._bandits is None:
            raise ValueError("the store has no bandits; pass it to Bandits(store=...)")
        with self._lock:
            try:
                self._round()
            except BaseException as error:
                self._mark, self._failures, self._error = None, self._failures + 1, repr(error)
                raise
            self._synced_at, self._failures = time.monotonic(), 0

    def _round(self) -> None:
        bandits, pending = self._bandits, self._pending
        for _ in range(len(bandits._changes)):
            pending.add(bandits._changes.pop())
        self._read_news()
        for entry in list(self._leaving):
            if not self._exchange(dict([entry])):
                self._leaving.remove(entry)
        keys = list(pending)
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            left = self._exchange({key: held for key in batch if (held := bandits.get(key)) is not None})
            pending.difference_update(set(batch) - left)

    def _read_news(self) -> None:
        """After an error, or if Redis has gone back, it may have lost anything, so every bandit is checked."""
        bandits = self._bandits
        loads_all = bandits._arms is None
        since = self._cursor if self._mark is not None else 0 if loads_all else ""
        mark, latest, changed = self._client.eval(_NEWS, 4, *self._keys, since)
        if self._mark is None:
            self._pending.update(list(bandits))
            self._written.clear()
        elif int(mark) != self._mark:
            self._mark = None
            return self._read_news()
        for field, version in zip(changed[::2], changed[1::2], strict=True):
            key = json.loads(field)
            if (loads_all or key in bandits) and self._written.pop(key, None) != int(version):
                bandits[key]
                self._pending.add(key)
        self._mark = self._cursor = int(latest)
        return None

    def _exchange(self, bandits: dict[Name, Shared]) -> set[Name]:
        """Adopt each stored state, and write it back with what is new, if no other worker has written it meanwhile.

        Returns the keys that must be tried again.
        """
        failed = set()
        for attempt in range(_ATTEMPTS):
            if not bandits:
                break
            time.sleep(random.uniform(0, 0.001 * (2**attempt - 1)))
            fields, offers, arguments = list(map(json.dumps, bandits)), [], []
            for (key, bandit), field, text in zip(
                bandits.items(), fields, self._client.hmget(self._keys[0], fields), strict=True
            ):
                stored = text.encode() if isinstance(text, str) else text or b""
                try:
                    offer = _offer(bandit, stored)
                    if offer is not None:
                        arguments += [
                            field,
                            hashlib.sha1(stored, usedforsecurity=False).hexdigest(),
                            storage.dump(storage.STATE, offer),
                        ]
                        offers.append((key, offer))
                    self._note(key, "; ".join(bandit.problems()))
                except ValueError as error:
                    self._note(key, str(error))
                    failed.add(key)
                time.sleep(0)  # a request that waits for the GIL need not wait for the whole batch
            versions = self._client.eval(_WRITE, 4, *self._keys, self._mark, *arguments) if offers else []
            beaten = {}
            for (key, offer), version in zip(offers, versions, strict=True):
                if version:
                    bandits[key]._adopt(offer)
                    self._written[key] = self._mark = version
                    time.sleep(0)
                else:
                    beaten[key] = bandits[key]
            bandits = beaten
        return failed | bandits.keys()

    def _note(self, key: Name, problem: str) -> None:
        if not problem:
            self._problems.pop(key, None)
            return
        if key not in self._problems:
            _log.warning("the bandit for %r: %s", key, problem)
        self._problems[key] = problem

    def health(self) -> Health:
        """How syncing is going in this process. It does not touch Redis.

        Returns
        -------
        Health
            The fields `ok`, `seconds_since_sync`, `waiting`, `failures`, `error` and `problems`.
        """
        age = None if self._synced_at is None else time.monotonic() - self._synced_at
        is_recent = age is not None and (self._interval is None or age < 5 * self._interval + 5)
        waiting = len(self._pending | getattr(self._bandits, "_changes", set())) + len(self._leaving)
        failures, problems = self._failures, self._problems.copy()
        return Health(
            is_recent and not failures and not problems,
            age,
            waiting,
            failures,
            self._error if failures else None,
            problems,
        )

    def close(self) -> None:
        """Stop the thread, and sync once more. It raises whatever Redis does."""
        self._closing.set()
        _open_stores.discard(self)
        self.sync()


def _offer(bandit: Shared, stored: bytes) -> State | None:
    """The stored state with the bandit's news in it, or None if there is none."""
    if stored:
        shared = bandit._read(storage.STATE, stored)
    else:
        shared = bandit._held._replace(roster={}, ledger=Ledger(), evidence=Evidence.none(bandit._held.settings.width))
    bandit._adopt(shared)
    delta = bandit._delta()
    if not (delta.roster or delta.ledger.accounts or delta.evidence or delta[1:3] != shared[1:3]):
        return None
    merged = shared.merged(delta)
    names = tuple(name for name, entry in merged.roster.items() if entry.status != "deleted")
    return merged._replace(evidence=merged.totals.on(names))


_open_stores: weakref.WeakSet[RedisStore] = weakref.WeakSet()
_paused = threading.local()


def _pause_for_fork() -> None:
    """A child would inherit any lock that a round held, such as an import's or the resolver's, for good."""
    _paused.locks = [store._lock for store in list(_open_stores) if store._lock.acquire(timeout=2)]


def _resume_in_parent() -> None:
    for lock in _paused.locks:
        lock.release()


def _restart_in_child() -> None:
    for store in _open_stores:
        store._enter_process()
        store._start()


@atexit.register
def _sync_at_exit() -> None:
    for store in list(_open_stores):
        store._closing.set()
        if store._lock.acquire(timeout=10):  # a round that hangs must not hold up the exit
            store._lock.release()
            deadline = time.monotonic() + 1
            for _ in range(_ATTEMPTS):
                if store.health().waiting and time.monotonic() < deadline:
                    store._attempt()


def _finalise_process(_: RedisStore) -> None:
    """The children of `multiprocessing` leave without running `atexit`."""
    from multiprocessing import parent_process, util

    if parent_process() is not None:
        util.Finalize(None, _sync_at_exit, exitpriority=0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_for_fork, after_in_parent=_resume_in_parent, after_in_child=_restart_in_child)
