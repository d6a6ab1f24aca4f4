"""A store in memory that fails on demand. It is also the shortest example of a store."""

import copy
import os
import time
from dataclasses import dataclass, field

import tossup as ts
from tossup.bandit.stores.interface import Anchor, Changes, Receipt, Record


@dataclass
class Server:
    texts: dict = field(default_factory=dict)  # by field, with their positions
    log: dict = field(default_factory=dict)
    head: Anchor = field(default_factory=Anchor)

    def write(self, anchor, updates):
        at_anchor, position, positions = self.log.get(anchor, ""), self.head.position, []
        for key, old, text in updates:
            is_current = self.texts.get(key, (b"", 0))[0] == old.text
            if is_current:
                position += 1
                self.texts[key] = text, position
            positions.append(position if is_current else 0)
        if any(positions):
            self.head = Anchor(position, os.urandom(8).hex())
            self.log[position] = self.head.token
        return Receipt(positions, self.head, at_anchor)

    def become(self, other):
        vars(self).update(copy.deepcopy(vars(other)))


class MemoryStore(ts.bandit.Store):
    """`fault` says what befalls its next write: it is "lost", "unanswered", or "late" and left in `late`."""

    def __init__(self, server, name="test", interval=None):
        super().__init__(name, interval)
        self.server, self.fault, self.late = server, None, []

    def poll(self, anchor, cursor, limit):
        server = self.server
        later = sorted((position, key) for key, (_, position) in server.texts.items() if position > (cursor or 0))
        fields = [(key, position) for position, key in later[:limit]]
        has_more = 0 < limit < len(later)
        cursor = fields[-1][1] if has_more else server.head.position
        return Changes(fields, cursor, has_more, server.head, server.log.get(anchor, ""), time.time())

    def read(self, fields):
        return [Record(self.server.texts.get(key, (b"", 0))[0]) for key in fields]

    def write(self, anchor, updates):
        fault, self.fault = self.fault, None
        if fault == "late":
            self.late.append(list(updates))
        receipt = None if fault in ("lost", "late") else self.server.write(anchor, updates)
        if fault:
            raise TimeoutError(f"the write was {fault}")
        return receipt
