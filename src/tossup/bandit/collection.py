"""`Bandits`: many bandits by key."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NoReturn

from tossup.bandit.bandit import Bandit
from tossup.bandit.base import Shared
from tossup.bandit.evidence import Name
from tossup.bandit.fields import plain_name
from tossup.bandit.linear import LinearBandit

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from tossup.bandit.store import RedisStore


class Bandits(dict[Name, Any]):
    """A bandit for each key, such as each article, which is made on first use.

    It is a dict of those that this process holds. ``del`` lets go of one here, and the store keeps it.

    Parameters
    ----------
    arms : list or callable, optional
        Each bandit's arms, or a function from its key to them. Without it, a bandit starts with none and takes
        `add_arm`; and all that are in the store are loaded.
    store : RedisStore, optional
        Shares them among workers, in the background.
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
        store: RedisStore | None = None,
        **options: Any,
    ) -> None:
        if store is not None and not hasattr(store, "_serve"):
            raise TypeError(f"store must be a RedisStore, as in ts.bandit.RedisStore(client), not {store!r}")
        self._arms: Any = arms if arms is None or callable(arms) or isinstance(arms, str) else list(arms)
        self._kind: Any = LinearBandit if "features" in options else Bandit
        if options.get("rng") is not None:
            from tossup.random import default_rng

            options["rng"] = default_rng(options["rng"])
        self._options, self._made, self.store = options, time.time_ns() // 10**6, store
        self._changes: set[Name] = set()
        self._kind(() if callable(self._arms) else self._arms or (), **options)  # so that a bad option fails now
        if store is not None:
            store._serve(self)

    def __missing__(self, key: Name) -> Any:
        name, arms = plain_name(key), self._arms
        salt = f"{self._options.get('salt') or getattr(self.store, 'prefix', '')}/{name!r}"
        bandit = self._kind(arms(name) if callable(arms) else arms or (), **self._options | {"salt": salt})
        if "min_share" in self._options:  # the latest deploy's stands, but in milliseconds is behind any that was set
            bandit._held = bandit._held._replace(min_share=bandit._held.min_share._replace(stamp=self._made))
        self._watch(name, bandit)
        bandit = super().setdefault(name, bandit)  # another thread may have made one first
        bandit._announce()
        return bandit

    def _watch(self, key: Name, bandit: Shared) -> None:
        if self.store is not None:
            bandit._changes, bandit._key, bandit._is_alone = self._changes, key, False

    def __setitem__(self, key: Name, bandit: Any) -> None:
        if not isinstance(bandit, self._kind) or bandit._changes is not None:
            raise TypeError(f"Bandits holds a {self._kind.__name__} that is in no store, not {bandit!r}")
        if key in self:
            raise ValueError(f"there is already a bandit for {key!r}; to add another's evidence to it, use rebase")
        self._watch(plain_name(key), bandit)
        super().__setitem__(plain_name(key), bandit)
        bandit._announce()

    def __delitem__(self, key: Name) -> None:
        bandit = super().pop(key)
        if self.store is not None:
            self.store._let_go(key, bandit)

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
