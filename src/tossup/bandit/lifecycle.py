"""Forks and exits, as they bear on syncing.

Nothing runs in a forked child until it uses a bandit. Under gevent, a thread that started there would run the parent's
other requests; and uWSGI forks without telling Python at all.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from types import FrameType

_LONGEST_PAUSE = 2  # seconds for which a fork waits on a round
_LONGEST_FINISH = 20  # and an exit on the last one. Servers usually allow 30


class Syncing(Protocol):
    def round_lock(self) -> threading.Lock | None: ...
    def finish(self, timeout: float) -> None: ...


_syncers: weakref.WeakSet[Syncing] = weakref.WeakSet()
_paused = threading.local()


def register(syncer: Syncing) -> None:
    """See that it finishes when this process ends."""
    _syncers.add(syncer)
    processes = sys.modules.get("multiprocessing")
    if processes is not None and processes.parent_process() is not None:  # its children skip `atexit`
        from multiprocessing import util

        util.Finalize(None, _finish_all, exitpriority=0)
    if "uvicorn" in sys.modules and threading.current_thread() is threading.main_thread():
        _finish_on_sigterm()


def may_start_threads() -> bool:
    """uWSGI's workers hang if its master has a thread when it forks them."""
    uwsgi: Any = sys.modules.get("uwsgi")
    return uwsgi is None or uwsgi.worker_id() > 0


@atexit.register
def _finish_all() -> None:
    for syncer in list(_syncers):
        syncer.finish(_LONGEST_FINISH)


class _SigtermHandler:
    """Once it has shut down, uvicorn raises the signal again, which ends the process without `atexit`."""

    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, number: int, frame: FrameType | None) -> None:
        finishing = threading.Thread(target=_finish_all, daemon=True)  # this thread may be holding one of its locks
        finishing.start()
        finishing.join(_LONGEST_FINISH)
        if callable(self._earlier):
            self._earlier(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def _finish_on_sigterm() -> None:
    earlier = signal.getsignal(signal.SIGTERM)
    if not isinstance(earlier, _SigtermHandler) and earlier not in (signal.SIG_IGN, None):
        signal.signal(signal.SIGTERM, _SigtermHandler(earlier))


def _pause_for_fork() -> None:
    """A child would inherit any lock that a round held, such as SQLite's or the resolver's, for good."""
    locks = [syncer.round_lock() for syncer in list(_syncers)]
    _paused.locks = [lock for lock in locks if lock is not None and lock.acquire(timeout=_LONGEST_PAUSE)]


def _resume_in_parent() -> None:
    for lock in _paused.locks:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_for_fork, after_in_parent=_resume_in_parent)
