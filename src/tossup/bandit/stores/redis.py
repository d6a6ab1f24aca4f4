"""`RedisStore`. docs/protocol.md gives the layout."""

from __future__ import annotations

import hashlib
import json
import os
from typing import TYPE_CHECKING, Any

from tossup.bandit.stores.base import Store
from tossup.bandit.stores.interface import LOGGED_POSITIONS, Anchor, Changes, Receipt, Record, Update

if TYPE_CHECKING:
    from collections.abc import Sequence

_DEFAULT_PREFIX = "tossup"
_KEYS = "v3:states", "v3:changes", "v3:log", "v3:imported", "states", "changes"  # the last two are release 0.2.0's

# Every script starts with this. Its first arguments are a new token and the anchor's position. Redis evicts one key at
# a time, so if the keys disagree, the feed is made again from the states and the log starts afresh.
_HEAD = """
local states, changes, log, imported, old_states, old_changes = unpack(KEYS)
local top = redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')
local count = redis.call('HLEN', states)
if count ~= redis.call('ZCARD', changes) or (count == 0) ~= (#top == 0) then
    redis.call('DEL', changes, log, imported)
    for position, field in ipairs(redis.call('HKEYS', states)) do redis.call('ZADD', changes, position, field) end
    top = {}
    if count > 0 then
        top = {'rebuilt ' .. ARGV[1], count}
        redis.call('ZADD', log, count, top[1])
    end
end
local token, position = top[1] or '', tonumber(top[2] or 0)
local at_anchor = redis.call('ZRANGEBYSCORE', log, ARGV[2], ARGV[2])[1] or ''
"""
_POLL = f"""{_HEAD}
local function after(feed, cursor)
    if ARGV[5] == '0' then return redis.call('ZRANGE', feed, -1, -1, 'WITHSCORES') end
    return redis.call('ZRANGEBYSCORE', feed, '(' .. cursor, '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[5])
end
local feeds = {{after(changes, ARGV[3]), after(old_changes, ARGV[4])}}
return cjson.encode({{position, token, at_anchor, redis.call('TIME')[1], feeds}})
"""
# `imported` has the digest of each old state that the new one holds. It goes if the new states do.
_READ = """
local states, changes, log, imported, old_states = unpack(KEYS)
local found = redis.call('HMGET', states, unpack(ARGV))
if redis.call('EXISTS', old_states) == 1 then
    for i, field in ipairs(ARGV) do
        local old = redis.call('HGET', old_states, field)
        local is_new = old and (not found[i] or redis.sha1hex(old) ~= redis.call('HGET', imported, field))
        found[#ARGV + i] = is_new and old
    end
end
return found
"""
_WRITE = f"""{_HEAD}
local positions, start = {{}}, position
for i, update in ipairs(cjson.decode(ARGV[3])) do
    local field, digest, old_digest = unpack(update)
    positions[i] = 0
    if redis.sha1hex(redis.call('HGET', states, field) or '') == digest then
        position = position + 1
        positions[i] = position
        redis.call('HSET', states, field, ARGV[3 + i])
        redis.call('ZADD', changes, position, field)
        if old_digest then redis.call('HSET', imported, field, old_digest) end
    end
end
if position > start then
    token = ARGV[1]
    redis.call('ZADD', log, position, token)
    redis.call('ZREMRANGEBYSCORE', log, '-inf', position - {LOGGED_POSITIONS})
end
return cjson.encode({{position, token, at_anchor, positions}})
"""


class RedisStore(Store):
    """Shares the bandits of one `Bandits` through Redis. It needs tossup's ``redis`` extra.

    Parameters
    ----------
    client : redis.Redis
        Give it a ``socket_timeout``, or a connection that hangs will hold up syncing.
    prefix : str, optional
        Names this set of bandits in Redis. Without one it is "tossup", and a key is refused if what is stored there has
        none of its arms.
    interval : float or None
        Seconds between rounds. With None there is no thread, and `sync` is yours to call.
    """

    def __init__(self, client: Any, prefix: str | None = None, *, interval: float | None = 1.0) -> None:
        if not hasattr(client, "hmget") or hasattr(client, "__aenter__"):
            raise TypeError(f"client must be a blocking redis.Redis, such as redis.Redis.from_url(url), not {client!r}")
        super().__init__(_DEFAULT_PREFIX if prefix is None else prefix, interval)
        self._client, self.prefix, self.is_named = client, self.name, prefix is not None
        self._keys = [f"{{{self.name}}}:{key}".encode() for key in _KEYS]  # the braces keep them in one cluster slot

    @staticmethod
    def names(client: Any) -> list[str]:
        """The prefixes that a server has bandits under.

        Parameters
        ----------
        client : redis.Redis
            For the server.

        Returns
        -------
        list of str
            In order.
        """
        keys = [key for kind in ("v3:states", "states") for key in client.scan_iter(f"{{*}}:{kind}", count=1000)]
        return sorted({_as_bytes(key).decode().rpartition("}:")[0][1:] for key in keys})

    def _run(self, script: str, *arguments: Any) -> Any:
        return self._client.eval(script, len(self._keys), *self._keys, *arguments)

    def poll(self, anchor: int, cursor: Any, limit: int) -> Changes:
        cursors = list(cursor or (0, 0))  # in our feed, and in that of any workers which still run release 0.2.0
        position, token, at_anchor, time, feeds = json.loads(
            self._run(_POLL, os.urandom(8).hex(), anchor, *cursors, limit)
        )
        ours, old = (list(feed) for feed in feeds)  # Lua gives an empty list as an empty mapping
        for i, feed in enumerate([ours, old]):
            cursors[i] = int(feed[-1]) if feed else cursors[i]
        fields = [*zip(ours[::2], map(int, ours[1::2]), strict=True), *((field, 0) for field in old[::2])]
        has_more = 0 < 2 * limit <= max(len(ours), len(old))
        return Changes(fields if limit else [], cursors, has_more, Anchor(position, token), at_anchor, float(time))

    def read(self, fields: Sequence[str]) -> list[Record]:
        found = self._run(_READ, *fields)
        texts, old_texts = found[: len(fields)], found[len(fields) :] or [None] * len(fields)
        return [
            Record(_as_bytes(text or b""), old and _as_bytes(old)) for text, old in zip(texts, old_texts, strict=True)
        ]

    def write(self, anchor: int, updates: Sequence[Update]) -> Receipt:
        conditions = [
            [field, _digest(old.text), bool(old.legacy) and _digest(old.legacy or b"")] for field, old, _ in updates
        ]
        texts = [update.text for update in updates]
        position, token, at_anchor, positions = json.loads(
            self._run(_WRITE, os.urandom(8).hex(), anchor, json.dumps(conditions), *texts)
        )
        return Receipt(positions, Anchor(position, token), at_anchor)


def _as_bytes(reply: str | bytes) -> bytes:
    """A client may have been set to decode its replies."""
    return reply.encode() if isinstance(reply, str) else reply


def _digest(text: bytes) -> str:
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()
