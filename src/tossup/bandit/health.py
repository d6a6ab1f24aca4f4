"""What one worker reports of its syncing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tossup.bandit.arms import Name


@dataclass
class Counters:
    """`Health` says what each one counts."""

    rounds: int = 0
    failed_rounds: int = 0
    reads: int = 0
    writes: int = 0
    conflicts: int = 0
    losses: int = 0
    restored: int = 0
    unplaced: int = 0
    freed: int = 0


class Health(NamedTuple):
    """How one worker's syncing is going. The fields from `rounds` on are counters, which only rise.

    Attributes
    ----------
    ok : bool
        Whether the last round succeeded, was recent, and found no problem.
    seconds_since_sync : float or None
        Since the last round that succeeded.
    waiting : int
        The bandits with something to sync.
    failures : int
        The rounds in a row that have failed.
    error : str or None
        The last one's.
    problems : dict
        By key, why a bandit cannot be synced, or what is wrong with its evidence.
    keys : int
        The bandits that this worker holds.
    rounds, failed_rounds : int
        All that have been tried, and those that raised an error.
    reads, writes, conflicts : int
        States that were fetched, stored, and turned down because another worker had written first.
    losses, restored : int
        The times that the store was found to have lost writes, and the states that this worker then put back.
    unplaced : int
        Pieces of evidence that had to be left out, as they might have been counted before.
    freed : int
        Bandits that were let go of, by ``del`` or for `max_keys`.
    """

    ok: bool
    seconds_since_sync: float | None
    waiting: int
    failures: int
    error: str | None
    problems: dict[Name, str]
    keys: int
    rounds: int
    failed_rounds: int
    reads: int
    writes: int
    conflicts: int
    losses: int
    restored: int
    unplaced: int
    freed: int
