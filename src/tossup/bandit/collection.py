"""`Bandits`: many bandits by key."""

from __future__ import annotations

import os
import time
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tossup._checks import whole_number
from tossup.bandit.arms import Name
from tossup.bandit.bandit import Bandit
from tossup.bandit.fields import plain_name
from tossup.bandit.linear import LinearBandit
from tossup.bandit.replica import Link
from tossup.bandit.stores.base import Store

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from tossup.bandit.syncing import Syncer


class Bandits(dict[Name, Any]):
    """A bandit for each key, such as each article, which is made on first use.

    It is a dict of those that this process holds. ``del`` lets go of one here, and the store keeps it. As a context
    manager it starts syncing, and closes its store at the end, which suits an ASGI lifespan.

    Parameters
    ----------
    arms : list or callable, optional
        Each bandit's arms, or a function from its key to them. Without it, a bandit starts with none and takes
        `add_arm`; and all that are in the store are loaded.
    store : SQLStore or RedisStore, optional
        Shares them among workers, in the background.
    max_keys : int, optional
        With a store, the most to hold in this process. Those that have not been used lately are let go of.
    **options : various
        As for `Bandit`; or with ``features``, as for `LinearBandit`.

    Examples
    --------
    >>> bandits = ts.Bandits(["short", "long"])
    >>> bandits["article 9"].update("long", 1)
    >>> list(bandits)
    ['article 9']
    """

    def __init__(
        self,
        arms: Iterable[Name] | Callable[[Any], Iterable[Name]] | None = None,
        *,
        store: Store | None = None,
        max_keys: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(store, Store | None):
            raise TypeError(f"store must be a ts.bandit.SQLStore or a ts.bandit.RedisStore, not {store!r}")
        if max_keys is not None and store is None:
            raise ValueError("max_keys needs a store, or the bandits that are let go of would be lost")
        self._max_keys = None if max_keys is None else whole_number(max_keys, "max_keys", 1)
        self._arms: Any = arms if arms is None or callable(arms) or isinstance(arms, str) else list(arms)
        self._kind: Any = LinearBandit if "features" in options else Bandit
        random_salt = os.urandom(8)
        if options.get("rng") is not None:
            from tossup.random import default_rng

            options["rng"] = default_rng(options["rng"])
            random_salt = options["rng"].bytes(8)
        options["salt"] = options.get("salt") or (random_salt.hex() if store is None else store.name)
        self._options, self.store = options, store
        # The stamp of its `min_share`. The latest deploy's stands; but as it is in milliseconds, and other stamps are
        # in microseconds, it is behind any that was set on a live bandit.
        self._made = time.time_ns() // 10**6
        self._by_age: OrderedDict[Name, None] = OrderedDict()
        self._newest_key: Name = ""
        example = self._kind(() if callable(self._arms) else self._arms or (), **options)  # a bad option fails now
        self._settings = Link(example).settings
        self._syncer: Syncer | None = None
        if store is not None:
            self._syncer = store.serve(self, holds_all=max_keys is None, loads_all=arms is None and max_keys is None)
            if arms is None:
                self._syncer.start()

    def __enter__(self) -> Self:
        if self._syncer is not None:
            self._syncer.reopen()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Deliver all that is left, as the store's `close` does. With no store it does nothing."""
        if self.store is not None:
            self.store.close()

    def __missing__(self, key: Name) -> Any:
        name = plain_name(key)
        bandit = None if self._syncer is None else self._syncer.take_back(name)
        if bandit is None:
            bandit = self._new_bandit(name)
            if self._syncer is not None:
                self._syncer.attach(name, Link(bandit))
        return self._keep(name, bandit)

    def _new_bandit(self, key: Name) -> Any:
        arms = self._arms(key) if callable(self._arms) else self._arms or ()
        bandit = self._kind(arms, **self._options | {"salt": f"{self._options['salt']}/{key!r}"})
        if "min_share" in self._options:
            Link(bandit).date_min_share(self._made)
        return bandit

    def _keep(self, key: Name, bandit: Any) -> Any:
        kept = super().setdefault(key, bandit)  # another thread may have made one first
        if self._syncer is not None:
            if kept is bandit:
                self._syncer.watch(Link(bandit))
            else:
                self._syncer.release(Link(bandit))
        if self._max_keys is not None:
            previous = self.get(self._newest_key)
            if previous is not None:  # the request that made it is no sign that it is hot
                Link(previous).is_used = False
            Link(kept).is_used = True
            self._by_age[key], self._newest_key = None, key
            self._free_cold_keys(self._max_keys)
        return kept

    def _free_cold_keys(self, most: int) -> None:
        """By second chance: the oldest goes, unless it has been used since it was last looked at."""
        with suppress(KeyError):  # another thread is at it too
            while len(self) > most:
                key, _ = self._by_age.popitem(last=False)
                bandit = self.get(key)
                if bandit is not None and Link(bandit).is_used:
                    Link(bandit).is_used = False
                    self._by_age[key] = None
                else:
                    del self[key]

    def __setitem__(self, key: Name, bandit: Any) -> None:
        if not isinstance(bandit, self._kind):
            raise TypeError(f"this Bandits holds a {self._kind.__name__} for each key, not {bandit!r}")
        if Link(bandit).is_attached:
            raise TypeError("that bandit is in a store already; to bring in a copy, use copy.deepcopy")
        if key in self:
            raise ValueError(f"there is already a bandit for {key!r}; to add another's evidence to it, use rebase")
        if self._syncer is not None:
            self._settings.require_like(Link(bandit).settings)  # or other workers could not deliver this key
            self._syncer.attach(plain_name(key), Link(bandit))
        self._keep(plain_name(key), bandit)

    def __delitem__(self, key: Name) -> None:
        bandit = super().pop(key)
        self._by_age.pop(key, None)
        if self._syncer is not None:
            self._syncer.release(Link(bandit))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported, since each bandit must be known to the store.

        Parameters
        ----------
        *args, **kwargs : various
            As for a dict.
        """
        raise TypeError("change a Bandits one key at a time, by bandits[key], assignment or del")

    update = setdefault = pop = popitem = clear = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        if self.store is not None:
            raise TypeError("Bandits with a store cannot be copied; make another with the same store's address")
        return _rebuild, (self._arms, self._options), None, None, iter(self.items())

    def __repr__(self) -> str:
        return f"<Bandits with {len(self):,} keys>"


def _rebuild(arms: Any, options: dict[str, Any]) -> Bandits:
    return Bandits(arms, **options)
