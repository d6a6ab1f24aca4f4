"""`Store`: what users call on any store."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tossup._checks import real_number
from tossup.bandit.health import Counters, Health
from tossup.bandit.stores.interface import Storage
from tossup.bandit.syncing import Syncer

if TYPE_CHECKING:
    from tossup.bandit.arms import Name


class Store(Storage):
    """Shares the bandits of one `Bandits` among workers. A subclass provides `poll`, `read` and `write`.

    A thread in each process sends the bandits that changed there, and fetches those that changed elsewhere. It starts
    at the first request in each process, tries again after any error, and syncs once more when the process exits.

    Parameters
    ----------
    name : str
        Of this set of bandits.
    interval : float or None
        Seconds between rounds. With None there is no thread, and `sync` is yours to call.
    """

    def __init__(self, name: str, interval: float | None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a store's name must be a string, not {name!r}")
        if interval is not None and not real_number(interval, "interval") > 0:
            raise ValueError(f"interval must be positive, or None, not {interval!r}")
        self.name, self._interval = name, interval
        self._syncer: Syncer | None = None

    def serve(self, bandits: dict[Name, Any], *, holds_all: bool, loads_all: bool) -> Syncer:
        """Take on a collection. `Bandits` calls this.

        Parameters
        ----------
        bandits : Bandits
            The collection.
        holds_all, loads_all : bool
            Whether it has room for every key in the store, and whether it makes a bandit for each.

        Returns
        -------
        Syncer
            What keeps the two in step.
        """
        if self._syncer is not None:
            raise ValueError(
                "a store serves one Bandits, so make another store: the same name continues these bandits, and a new "
                "name starts afresh"
            )
        self._syncer = Syncer(self, bandits, self._interval, holds_all=holds_all, loads_all=loads_all)
        return self._syncer

    def sync(self) -> None:
        """Run one round now. It raises whatever the server's client does, and then nothing is lost."""
        if self._syncer is None:
            raise ValueError("the store has no bandits; pass it to Bandits(store=...)")
        self._syncer.sync()

    def health(self) -> Health:
        """How syncing is going in this process.

        Returns
        -------
        Health
            With `ok`, any `problems`, and counters for a metrics exporter.
        """
        if self._syncer is None:
            return Health(False, None, 0, 0, None, {}, 0, **vars(Counters()))
        return self._syncer.health()

    def close(self) -> None:
        """Stop the thread, and deliver all that is left. Any later update is delivered at once.

        Raises
        ------
        RuntimeError
            If the store refused some evidence, or some had to be left out. If the store cannot be reached, it raises
            whatever the server's client does. It may be called again.
        """
        if self._syncer is not None:
            self._syncer.close()
