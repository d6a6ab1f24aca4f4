"""All that a bandit stores or sends, and how two such states come together."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._core.serving.evidence import Layout
from tossup.bandit.arms import ArmTable, Name, Pair, has_deletions, joined
from tossup.bandit.ledger import Claims, Entry, Ledger, Sums, join
from tossup.bandit.version_2 import without_repeats

if TYPE_CHECKING:
    from collections.abc import Sequence


class Settings(NamedTuple):
    """What is fixed when a bandit is made."""

    reward: str
    prior: Pair | None
    half_life: float | None
    delay: float | None
    features: int | None

    @property
    def layout(self) -> Layout:
        return _layout(self.reward == "binary", self.features or 0, self.half_life or 0)

    def require_like(self, other: Settings) -> None:
        if other is self:
            return
        for name in ("features", "reward", "half_life"):
            theirs, ours = getattr(other, name), getattr(self, name)
            if theirs != ours:
                raise ValueError(f"evidence from a bandit with {name}={theirs!r} does not fit one with {ours!r}")


_layout = lru_cache(Layout)


class Register(NamedTuple):
    """A setting of which the last writer's value stands.

    Its stamp is 0 for a default, small for an argument, and otherwise the time at which it was set.
    """

    value: Any
    stamp: int

    def unless(self, other: Register) -> Register:
        return other if other.stamp > self.stamp and other.value != self.value else self


class Delivery(NamedTuple):
    """What a worker has that the shared state lacks, as far as it knows."""

    undelivered: frozenset[str] = frozenset()  # the replicas whose entries it has never seen there
    missing: frozenset[str] = frozenset()  # those that were there once, and no longer are
    is_base_missing: bool = False
    shared_arms: frozenset[Name] = frozenset()  # the names that it last saw there
    is_alone: bool = False  # whether no delta and no rebase has ever linked it to another bandit
    sender: str | None = None  # in a delta, the replica that sent it
    earlier: tuple[Entry, ...] = ()  # and that replica's earlier entries, as for `Claims`

    @property
    def has_losses(self) -> bool:
        return bool(self.missing or self.is_base_missing)


class State(NamedTuple):
    settings: Settings
    min_share: Register
    salt: Register
    arms: ArmTable
    ledger: Ledger
    delivery: Delivery
    swings: str | None = None  # the kernel's packed record of them

    @property
    def sums(self) -> Sums:
        return Sums(self.settings.layout, self.arms.arm_index(self.settings.prior))

    def with_arms(self, arms: ArmTable) -> State:
        """Less the evidence of any that have been deleted."""
        if arms is self.arms:
            return self
        ledger = self.ledger
        if has_deletions(self.arms, arms):
            ledger = ledger.without_deleted(arms.arm_index(self.settings.prior))
        return self._replace(arms=arms, ledger=ledger)

    def with_own_entry(self, replica: str, entry: Entry) -> State:
        delivery = self.delivery._replace(undelivered=self.delivery.undelivered | {replica})
        ledger = self.ledger.with_entry(replica, entry)
        return State(self.settings, self.min_share, self.salt, self.arms, ledger, delivery)

    def compact(self) -> State:
        ledger, delivery = self.ledger.compact(self.sums), self.delivery
        if len(ledger.entries) < len(self.ledger.entries) and delivery.undelivered:
            kept = delivery.undelivered.intersection(ledger.entries)
            is_missing = delivery.is_base_missing or kept != delivery.undelivered
            delivery = delivery._replace(undelivered=kept, is_base_missing=is_missing)
        return self._replace(ledger=ledger, delivery=delivery)

    def delta(self, sender: str | None, earlier: tuple[Entry, ...]) -> State:
        ledger, delivery = self.ledger, self.delivery
        if not delivery.is_base_missing:
            due = delivery.undelivered | delivery.missing
            entries = {replica: entry for replica, entry in ledger.entries.items() if replica in due}
            ledger = Ledger(entries, founders=ledger.founders, counted_stamps=ledger.counted_stamps)
        return self._replace(ledger=ledger, delivery=delivery._replace(sender=sender, earlier=earlier))

    def merged(self, delta: State, *, follows: bool) -> tuple[State, list[str]]:
        """Also what could not be placed. A bandit that `follows` a shared state passes on what it is given."""
        self.settings.require_like(delta.settings)
        arms = joined(self.arms, delta.arms.without_forgotten(self.arms, delta.delivery.shared_arms))
        ours, theirs, sent = self.with_arms(arms), delta.with_arms(arms), delta.delivery
        claims = Claims(sent.undelivered.union(ours.ledger.entries), sent.sender, sent.earlier)
        ledger, has_new_base, unplaced = join(ours.ledger, theirs.ledger, claims, ours.sums)

        delivery = self.delivery._replace(is_alone=False)
        if follows:
            new = {replica for replica, entry in ledger.entries.items() if ours.ledger.lacks(replica, entry)}
            delivery = delivery._replace(
                undelivered=delivery.undelivered | (new & sent.undelivered),
                missing=delivery.missing | (new - sent.undelivered),
                is_base_missing=delivery.is_base_missing or has_new_base,
            )
        salt = self.salt.unless(delta.salt)
        if sent.has_losses and not self.ledger.founders:  # this is an empty state, in the place of one that was lost
            salt = delta.salt.unless(self.salt)
        min_share = self.min_share.unless(delta.min_share)
        state = State(self.settings, min_share, salt, arms, without_repeats(ledger), delivery, delta.swings)
        if follows:
            return state, unplaced
        # Compacting makes it the shared state, so whatever it had gathered itself has arrived.
        return state._replace(ledger=state.ledger.compact(state.sums)), unplaced

    def rebased(self, shared: State, own: str | None, earlier: Sequence[Entry]) -> tuple[State, list[str]]:
        """Also what could not be placed."""
        self.settings.require_like(shared.settings)
        arms = joined(self.arms.without_forgotten(shared.arms, self.delivery.shared_arms), shared.arms)
        ours, theirs = self.with_arms(arms), shared.with_arms(arms)
        claims = Claims(self.delivery.undelivered, own, earlier)
        ledger, has_new_base, unplaced = join(theirs.ledger, ours.ledger, claims, ours.sums)
        ledger = without_repeats(ledger)

        lacking: frozenset[str] = frozenset()
        if ledger.entries != shared.ledger.entries:
            lacking = frozenset(r for r, entry in ledger.entries.items() if shared.ledger.lacks(r, entry))
        undelivered = lacking & self.delivery.undelivered
        delivery = Delivery(undelivered, lacking - undelivered, has_new_base, shared.arms.names)
        first, second = (self, shared) if delivery.has_losses else (shared, self)  # which stands in a tie
        min_share, salt = first.min_share.unless(second.min_share), first.salt.unless(second.salt)
        return State(self.settings, min_share, salt, arms, ledger, delivery, shared.swings), unplaced

    def offer(self, shared: State, swings: str | None) -> State | None:
        """The shared state on which this one is based, with what it lacks; or None if it lacks nothing."""
        arms, delivery = joined(shared.arms, self.arms), self.delivery
        has_same_settings = (self.min_share, self.salt, arms.rows) == (shared.min_share, shared.salt, shared.arms.rows)
        if has_same_settings and not (delivery.undelivered or delivery.has_losses):
            return None
        return State(shared.settings, self.min_share, self.salt, arms, self.ledger.compact(self.sums), SHARED, swings)


SHARED = Delivery()  # that of a state in a store, which owes nothing to any other
