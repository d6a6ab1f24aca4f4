"""The servers that the tests of stores run on, and the faults that those tests cause in each."""

from abc import ABC, abstractmethod

import sqlalchemy as sa

import tossup as ts


class StoreServer(ABC):
    """What `tests/bandit/test_store.py` needs of each kind of store. Faults befall the store named "test"."""

    parts: tuple  # three things that the server can lose one at a time, such as its tables

    @abstractmethod
    def store(self, name, interval):
        """A new `Store` on this server."""

    @abstractmethod
    def back_up(self):
        """A copy of all that the server holds."""

    @abstractmethod
    def restore(self, backup):
        """Go back to such a copy."""

    @abstractmethod
    def lose(self, part):
        """Empty one of `parts`."""

    @abstractmethod
    def clear(self):
        """Lose everything."""

    @abstractmethod
    def replace(self, field, text):
        """Overwrite one key's text, and change nothing else."""


class Database(StoreServer):
    parts = ("tossup_states", "tossup_log", "tossup_heads")

    def __init__(self, url):
        self.url, self.engine = url, sa.create_engine(url, poolclass=sa.NullPool)

    def store(self, name, interval):
        return ts.bandit.SQLStore(self.url, name, interval=interval)

    def run(self, statement, *rows):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), *rows)
            return list(map(dict, result.mappings())) if result.returns_rows else None

    def back_up(self):
        return {table: self.run(f"SELECT * FROM {table}") for table in self.parts}

    def restore(self, backup):
        for table, rows in backup.items():
            self.lose(table)
            if rows:
                self.run(f"INSERT INTO {table} VALUES (:{', :'.join(rows[0])})", rows)

    def lose(self, table):
        self.run(f"DELETE FROM {table}")

    def clear(self):
        for table in self.parts:
            self.run(f"DROP TABLE IF EXISTS {table}")

    def replace(self, field, text):
        self.run("UPDATE tossup_states SET state = :text WHERE key = :field", {"text": text, "field": field})


class Redis(StoreServer):
    parts = tuple(f"{{test}}:v3:{part}" for part in ("states", "log", "changes"))

    def __init__(self, client, url):
        self.client, self.url = client, url

    def store(self, name, interval):
        return ts.bandit.RedisStore(self.client, name, interval=interval)

    def back_up(self):
        return {key: self.client.dump(key) for key in self.client.scan_iter()}

    def restore(self, backup):
        self.clear()
        for key, value in backup.items():
            self.client.restore(key, 0, value)

    def lose(self, part):
        self.client.delete(part)

    def clear(self):
        self.client.flushall()

    def replace(self, field, text):
        self.client.hset(self.parts[0], field, text)


def sync(*workers):
    """Two rounds for each, after which all of them have all the evidence."""
    for each in workers * 2:
        each.store.sync()


def trials(bandit):
    return sum(arm["trials"] for arm in bandit.evidence().values())
