"""What syncing needs of a store: a text for each key, compare-and-set, and a feed of changes.

Each text that is written takes the next *position*. Each batch of writes also logs a random *token* at its last
position. A worker remembers the last position and token that it saw, its *anchor*. If the store later has another token
there, or none, it has lost writes. This is the log matching of Raft (Ongaro and Ousterhout, 2014).

So a store keeps three things for each set of bandits:

texts    each key's latest text, with its position. A key is written as JSON, and is then called a *field*
log      the token at the last position of each batch, for the latest `LOGGED_POSITIONS` positions
head     the last position, and its token. Positions start at 1

A store that finds part of itself gone must clear its log, so that every anchor fails.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Sequence

LOGGED_POSITIONS = 50_000  # whose tokens are kept. A worker that falls further behind checks all that it holds


class Anchor(NamedTuple):
    """A position, and the token that the log had for it. The default is the head of an empty store."""

    position: int = 0
    token: str = ""


class Record(NamedTuple):
    """What a store has for one key."""

    text: bytes  # empty if there is none
    legacy: bytes | None = None  # a state that release 0.2.0 left, if the text does not hold it yet


class Update(NamedTuple):
    """A new text for a field, to be written only if the store still has the old one."""

    field: str
    old: Record
    text: bytes


class Changes(NamedTuple):
    """What `poll` returns."""

    fields: list[tuple[str, int]]  # each with the position of its latest text
    cursor: Any  # from which to go on. Only the store reads it, and the last position listed will do
    has_more: bool  # whether the limit cut the list short
    head: Anchor
    token_at_anchor: str  # or "" if there is none
    time: float  # by the store's clock, in Unix seconds


class Receipt(NamedTuple):
    """What `write` returns."""

    positions: list[int]  # of each update, or 0 if its old text was no longer there
    head: Anchor  # after the write
    token_at_anchor: str  # before it


class Storage(ABC):
    """Any method may raise any error, and `write` may have taken effect even so. Threads call them at once."""

    name: str  # of this set of bandits
    is_named = True  # False if that is a default, which some other set may have too
    longest_field: int | None = None  # in characters, if the server has a limit

    @abstractmethod
    def poll(self, anchor: int, cursor: Any, limit: int) -> Changes:
        """List the keys that have changed.

        Parameters
        ----------
        anchor : int
            The position whose token to look up.
        cursor : any
            From the last call, or None to start at the beginning.
        limit : int
            About the most to list. With 0, the cursor skips to the end.

        Returns
        -------
        Changes
            In the order in which they were written.
        """

    @abstractmethod
    def read(self, fields: Sequence[str]) -> list[Record]:
        """Fetch some keys.

        Parameters
        ----------
        fields : list of str
            The keys, as JSON.

        Returns
        -------
        list of Record
            One for each.
        """

    @abstractmethod
    def write(self, anchor: int, updates: Sequence[Update]) -> Receipt:
        """In one transaction, replace each text that is still as it was read.

        Each takes the next position. If any was replaced, log a new token at the last of them, and make that the head.

        Parameters
        ----------
        anchor : int
            The position whose token to look up first.
        updates : list of Update
            To apply in order.

        Returns
        -------
        Receipt
            Which took effect.
        """
