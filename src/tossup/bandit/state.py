"""All that a bandit stores or sends, and how two such states come together."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._core.serving.linear import pitch_of
from tossup._core.serving.rows import BINARY_WIDTH, REAL_WIDTH
from tossup.bandit import roster as rosters
from tossup.bandit.evidence import TRIALS, Evidence, Name
from tossup.bandit.ledger import Ledger, Parcel, Parcels, Post

if TYPE_CHECKING:
    from tossup.bandit.roster import Pair, Roster


class Settings(NamedTuple):
    """What is fixed when a bandit is made."""

    reward: str
    prior: Pair | None
    half_life: float | None
    delay: float | None
    features: int | None

    @property
    def width(self) -> int:
        """Of a row of evidence."""
        if self.features is None:
            return BINARY_WIDTH if self.reward == "binary" else REAL_WIDTH
        return REAL_WIDTH + (self.features + 3) * pitch_of(self.features)

    def require_like(self, other: Settings) -> None:
        for name in ("features", "reward", "half_life"):
            theirs, ours = getattr(other, name), getattr(self, name)
            if theirs != ours:
                raise ValueError(f"evidence from a bandit with {name}={theirs!r} does not fit one with {ours!r}")


class Dial(NamedTuple):
    """A setting that workers share. Its stamp is 0 for a default, small for an argument, and else when it was set."""

    value: Any
    stamp: int

    def unless(self, other: Dial) -> Dial:
        return other if other.stamp > self.stamp and other.value != self.value else self


class State(NamedTuple):
    settings: Settings
    min_share: Dial
    salt: Dial
    roster: Roster
    ledger: Ledger
    evidence: Evidence | None  # the totals, which a delta has only when the shared state has lost them

    @property
    def totals(self) -> Evidence:
        return Evidence.none(self.settings.width) if self.evidence is None else self.evidence

    def delta(self) -> State:
        """The parcels that are due, with their arms and any others that have changed."""
        due = self.ledger.due()
        named = {name for parcels in due.parcels().values() for parcel in parcels for name in parcel.evidence.names}
        roster = {name: entry for name, entry in self.roster.items() if name in named or not entry.is_shared}
        return self._replace(roster=roster, ledger=due, evidence=None)

    def with_roster(self, roster: Roster) -> State:
        """Less the evidence of whatever arms that deletes."""
        gone = {
            name
            for name, own in self.roster.items()
            if name not in roster or roster[name].cleared > own.cleared
        }  # fmt: skip
        return self._without(gone)._replace(roster=roster)

    def _without(self, gone: set[Name]) -> State:
        if not gone:
            return self
        ledger = self.ledger.mapped(lambda parcel: replace(parcel, evidence=parcel.evidence.without(gone)))
        return self._replace(ledger=ledger, evidence=self.evidence and self.evidence.without(gone))

    def merged(self, delta: State, *, follows: bool = False) -> State:
        """A bandit that `follows` a shared state passes on what it is given."""
        self.settings.require_like(delta.settings)
        roster = rosters.joined(self.roster, rosters.less_forgotten(delta.roster, self.roster))
        ours = self.with_roster(roster)._replace(
            min_share=self.min_share.unless(delta.min_share), salt=self.salt.unless(delta.salt)
        )
        theirs = delta._posted("sent" if follows else "kept")
        if delta.evidence is not None:
            found, ours_is_base = _joined(ours, theirs.with_roster(roster))
            if ours_is_base:
                return found._replace(roster=roster)
            salt = ours.salt if ours.ledger.founders else delta.salt.unless(ours.salt)
            return ours._replace(ledger=found.ledger.made_wary(), evidence=found.evidence, salt=salt)
        stale = {
            name
            for name, entry in delta.roster.items()
            if entry.is_shared and name in roster and entry.cleared < roster[name].cleared
        }
        theirs = theirs._without(stale)  # gathered by a worker that had not heard of a deletion
        is_stranger = bool(delta.ledger.founders) and not (
            self.ledger.is_related(delta.ledger) and self.ledger.covers(delta.ledger)
        )
        return ours._absorb(theirs.ledger.parcels(), settle=not follows, is_stranger=is_stranger)

    def rebased(self, shared: State) -> tuple[State, bool]:
        """Also whether the shared state lacks more than the parcels that are due."""
        self.settings.require_like(shared.settings)
        is_whole = shared.ledger.covers(self.ledger)
        roster = rosters.less_forgotten(self.roster, shared.roster) if is_whole else self.roster
        roster = rosters.acknowledged(rosters.joined(roster, shared.roster), shared.roster)
        ours, theirs = self.with_roster(roster), shared._posted("kept").with_roster(roster)
        # Any parcel that it lacks is due, even one that it once had.
        due = ours.ledger.mapped(lambda parcel: replace(parcel, post="resent") if parcel.post == "kept" else parcel)
        found, _ = _joined(theirs, ours._replace(ledger=due))
        dials = [(shared.min_share, self.min_share), (shared.salt, self.salt)]
        min_share, salt = (theirs.unless(ours) if is_whole else ours.unless(theirs) for theirs, ours in dials)
        return State(self.settings, min_share, salt, roster, found.ledger, found.evidence), not is_whole

    def regained(self, origin: str, first: int, last: int, evidence: Evidence) -> State:
        """With all of an origin's evidence, if a history that lacked it has stood."""
        if origin in self.ledger.accounts or first <= self.ledger.horizon:
            return self
        return self._absorb({origin: (Parcel(0, first, last, False, "resent", evidence),)}, settle=False)

    def _posted(self, post: Post) -> State:
        return self._replace(ledger=self.ledger.mapped(lambda parcel: replace(parcel, post=post)))

    def _absorb(self, incoming: Parcels, *, settle: bool, is_stranger: bool = False) -> State:
        counted = {origin: tuple(map(self._counted, parcels)) for origin, parcels in incoming.items()}
        ledger, changes = self.ledger.absorb(counted, settle=settle, is_stranger=is_stranger)
        evidence, half_life = self.totals, self.settings.half_life or 0
        for added, replaced in changes:
            new = added.evidence
            for old in replaced:
                new = new.plus(
                    old.evidence.on(tuple(n for n in old.evidence.names if n in new.names)), half_life, remove=True
                )
            evidence = evidence.plus(new, half_life)
        return self._replace(ledger=ledger, evidence=evidence)

    def _counted(self, parcel: Parcel) -> Parcel:
        """Less what it has of arms that are deleted, or were after it was sealed."""
        entries = ((name, self.roster.get(name)) for name in parcel.evidence.names)
        void = {name for name, e in entries if e is None or e.status == "deleted" or parcel.until <= e.cleared}
        return replace(parcel, evidence=parcel.evidence.without(void)) if void else parcel

    def _settled_part(self) -> Evidence:
        evidence = self.totals
        for parcels in self.ledger.parcels().values():
            for parcel in parcels:
                evidence = evidence.plus(parcel.evidence, self.settings.half_life or 0, remove=True)
        return evidence


def _joined(first: State, second: State) -> tuple[State, bool]:
    """All the evidence of two states with one roster; and whether the first was the one built upon.

    If each has settled something that the other lacks, and they also share something, only one can stand. An origin
    that it lacks altogether can send its whole part again, so the one that carries on the others is preferred to the
    larger.
    """
    if first.ledger.covers(second.ledger):
        base, other = first, second
    elif second.ledger.covers(first.ledger):
        base, other = second, first
    elif first.ledger.is_apart(second.ledger):
        both = first._settled_part().plus(second._settled_part(), first.settings.half_life or 0)
        base = first._replace(ledger=first.ledger.united(second.ledger), evidence=both)
        base, other = base._absorb(first.ledger.parcels(), settle=False), second
    else:
        claims = [
            (one.ledger.carries_on(two.ledger), one.totals.rows[1:, TRIALS].sum())
            for one, two in [(first, second), (second, first)]
        ]
        base, other = (first, second) if claims[0] >= claims[1] else (second, first)
    return base._absorb(other.ledger.parcels(), settle=False), base is first
