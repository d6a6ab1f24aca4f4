"""One worker's view of a store: which keys it has, which have changed, and whether it has lost writes."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from tossup.bandit.stores.interface import LOGGED_POSITIONS, Anchor, Record

if TYPE_CHECKING:
    from tossup.bandit.arms import Name
    from tossup.bandit.stores.interface import Storage

_PAGE = 1000  # keys in one poll
_MOST_CACHED_BYTES = 64 << 20


def field_of(key: Name) -> str:
    """JSON keeps 7 apart from "7"."""
    return json.encoder.encode_basestring_ascii(key) if type(key) is str else str(key)


def key_of(field: str) -> Name | None:
    """The inverse of `field_of`; or None for a row that something else has written."""
    try:
        key = json.loads(field)
    except (ValueError, TypeError, RecursionError):
        return None
    return key if type(key) in (str, int) and field_of(key) == field else None


class Feed:
    """Follows a store's changes."""

    def __init__(self, store: Storage, *, lists_all: bool) -> None:
        self._store, self._lists_all = store, lists_all
        self._anchor: Anchor | None = None  # or None, if it must start again
        self._cursor: Any = None
        self._own_writes: dict[str, int] = {}  # their positions, at which they are no news
        self.time = 0.0  # by the store's clock, at the last poll
        self.losses = 0
        self.strays: set[str] = set()  # the fields that name no key

    @property
    def position(self) -> int:
        return 0 if self._anchor is None else self._anchor.position

    def poll(self) -> tuple[list[Name], bool, bool]:
        """The next keys that have changed; whether there are more; and whether any key at all may have."""
        is_restart = self._anchor is None
        limit = 0 if is_restart and not self._lists_all else _PAGE
        changes = self._store.poll(self.position, None if is_restart else self._cursor, limit)
        if not (is_restart or self._is_intact(changes.token_at_anchor, changes.head)):
            return self.poll()
        self._anchor, self._cursor, self.time = changes.head, changes.cursor, changes.time
        keys = []
        for field, position in changes.fields:
            if self._own_writes.pop(field, None) == position:
                continue
            key = key_of(field)
            if key is None:
                self.strays.add(field)
            else:
                keys.append(key)
        return keys, changes.has_more, is_restart

    def note_write(self, token_at_anchor: str, head: Anchor, own_writes: dict[str, int]) -> None:
        if self._anchor is not None and self._is_intact(token_at_anchor, head):
            self._anchor = head
            self._own_writes |= own_writes

    @property
    def must_restart(self) -> bool:
        return self._anchor is None

    def _is_intact(self, token_at_anchor: str, head: Anchor) -> bool:
        assert self._anchor is not None
        if token_at_anchor == self._anchor.token:
            return True
        if self._anchor.position > head.position - LOGGED_POSITIONS:  # or else the token has only grown too old
            self.losses += 1
        self._anchor, self._own_writes = None, {}
        return False


class Cache:
    """The store's keys that this worker holds no bandit for, so that its first request for one need not wait."""

    def __init__(self) -> None:
        self._texts: dict[Name, bytes] = {}  # empty where the text must be fetched
        self._size = 0
        self.is_complete = False  # whether a key that is not here is not in the store
        self.to_fetch: dict[Name, None] = {}

    @property
    def has_room(self) -> bool:
        return self._size < _MOST_CACHED_BYTES

    def put(self, key: Name, text: bytes = b"") -> None:
        self._size += len(text) - len(self._texts.get(key, b""))
        self._texts[key] = text

    def take(self, key: Name) -> Record | None:
        """What the store has for a key that is now held, or None if it must be asked."""
        text = self._texts.pop(key, None)
        self._size -= len(text or b"")
        if not self.is_complete or text == b"":
            return None
        return Record(text or b"")

    def __contains__(self, key: Name) -> bool:
        return key in self._texts
