"""`SQLStore`, for SQLite and PostgreSQL. docs/protocol.md gives the tables."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tossup._core.serving.engine import fork_count
from tossup.bandit.stores.base import Store
from tossup.bandit.stores.interface import LOGGED_POSITIONS, Anchor, Changes, Receipt, Record, Update

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from sqlalchemy import URL, Connection, Engine, MetaData

_LOCK_SECONDS = 10  # for which a round waits on a lock, which workers themselves hold for milliseconds


class _Statements(NamedTuple):
    schema: MetaData
    names: Any
    lock: Any
    head: Any
    changes: Any
    read: Any
    write: Any
    advance: Any
    log: Any
    trim_log: Any


@cache
def _statements(dialect: str) -> _Statements:
    """SQLAlchemy is imported here, since it takes longer to load than all of tossup."""
    import sqlalchemy as sa
    from sqlalchemy.dialects import postgresql, sqlite

    def name_column() -> sa.Column[str]:
        return sa.Column("name", sa.Text, primary_key=True)

    schema = sa.MetaData()
    heads = sa.Table("tossup_heads", schema, name_column(), sa.Column("position", sa.BigInteger, nullable=False))
    log = sa.Table(
        "tossup_log",
        schema,
        name_column(),
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("token", sa.Text, nullable=False),
    )
    states = sa.Table(
        "tossup_states",
        schema,
        name_column(),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Index("tossup_states_by_position", "name", "position"),
    )
    insert: Any = sqlite.insert if dialect == "sqlite" else postgresql.insert
    name, at = sa.bindparam("store", type_=sa.Text), sa.bindparam("at", type_=sa.BigInteger)

    def token_at(position: Any) -> Any:
        return sa.select(log.c.token).where(log.c.name == name, log.c.position == position).scalar_subquery()

    head = sa.select(heads.c.position).where(heads.c.name == name).scalar_subquery()
    latest = sa.select(sa.func.max(states.c.position)).where(states.c.name == name).scalar_subquery()
    new = insert(states)
    return _Statements(
        schema=schema,
        names=sa.select(heads.c.name).order_by(heads.c.name),
        lock=insert(heads)
        .values(name=name, position=0)
        .on_conflict_do_update(index_elements=["name"], set_={"position": heads.c.position}),
        head=sa.select(head, latest, token_at(head), token_at(at), sa.extract("epoch", sa.func.now())),
        changes=sa.select(states.c.key, states.c.position)
        .where(states.c.name == name, states.c.position > at)
        .order_by(states.c.position)
        .limit(sa.bindparam("most")),
        read=sa.select(states.c.key, states.c.state).where(
            states.c.name == name, states.c.key.in_(sa.bindparam("keys", expanding=True))
        ),
        write=new.on_conflict_do_update(
            index_elements=["name", "key"], set_={"position": new.excluded.position, "state": new.excluded.state}
        ),
        advance=heads.update().where(heads.c.name == name).values(position=at),
        log=log.insert(),
        trim_log=log.delete().where(log.c.name == name, log.c.position <= at),
    )


class SQLStore(Store):
    """Shares the bandits of one `Bandits` through SQLite or PostgreSQL. It needs tossup's ``sql`` extra.

    It makes its three tables when it is first used. Any number of stores may share them.

    Parameters
    ----------
    url : str or sqlalchemy.URL
        Such as ``"sqlite:///bandits.db"``, or ``"postgresql+psycopg://user@host/database"``.
    name : str
        Of this set of bandits. Workers that give the same one share them.
    interval : float or None
        Seconds between rounds. With None there is no thread, and `sync` is yours to call.
    """

    longest_field = 2000  # since an entry in a PostgreSQL index must be under 2,704 bytes

    def __init__(self, url: str | URL, name: str, *, interval: float | None = 1.0) -> None:
        super().__init__(name, interval)
        self._engine, self._process, self._has_tables = _engine_for(url), fork_count(), False
        self._sql = _statements(self._engine.dialect.name)

    @staticmethod
    def names(url: str | URL) -> list[str]:
        """The names that a database has bandits under. It changes nothing there.

        Parameters
        ----------
        url : str or sqlalchemy.URL
            As for a store.

        Returns
        -------
        list of str
            In order.
        """
        from sqlalchemy import inspect

        engine = _engine_for(url)
        if engine.dialect.name == "sqlite" and not os.path.exists(engine.url.database or ""):
            raise ValueError(f"there is no file {engine.url.database}")
        try:
            with engine.connect() as connection:
                if not inspect(connection).has_table("tossup_heads"):
                    return []
                return list(connection.scalars(_statements(engine.dialect.name).names))
        finally:
            engine.dispose()

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._own_engine().dispose()

    def _own_engine(self) -> Engine:
        if self._process != fork_count():  # the pooled connections are the parent's
            self._engine.dispose(close=False)
            self._process = fork_count()
        return self._engine

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError

        engine = self._own_engine()
        if not self._has_tables:
            for table in self._sql.schema.sorted_tables:
                # Another worker may be making it too. Any lasting error comes again below.
                with suppress(IntegrityError, OperationalError, ProgrammingError):
                    table.create(engine, checkfirst=True)
            self._has_tables = True
        try:
            with engine.begin() as connection:
                if engine.dialect.name == "postgresql":  # SQLite's driver has a limit of its own
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'")
                yield connection
        except (OperationalError, ProgrammingError):
            self._has_tables = False  # the file or the tables may have been deleted
            raise

    def _head(self, connection: Connection, anchor: int) -> tuple[Anchor, str, float, bool]:
        """Also the token at the anchor, the time, and whether the tables agree. If they do not, no token counts."""
        found = connection.execute(self._sql.head, {"store": self.name, "at": anchor}).one()
        position, latest, token, at_anchor, time = found
        if (position or 0) != (latest or 0) or (position and token is None):
            return Anchor(0, ""), "", float(time), False
        return Anchor(position or 0, token or ""), at_anchor or "", float(time), True

    def poll(self, anchor: int, cursor: Any, limit: int) -> Changes:
        with self._transaction() as connection:
            head, at_anchor, time, _ = self._head(connection, anchor)
            after = cursor or 0
            if limit == 0 or after == head.position > 0:
                return Changes([], head.position, False, head, at_anchor, time)
            rows = connection.execute(self._sql.changes, {"store": self.name, "at": after, "most": limit})
            fields = [(key, position) for key, position in rows]
        return Changes(fields, fields[-1][1] if fields else after, len(fields) == limit, head, at_anchor, time)

    def _texts(self, connection: Connection, fields: Sequence[str]) -> dict[str, bytes]:
        rows = connection.execute(self._sql.read, {"store": self.name, "keys": list(fields)})
        return {key: state if isinstance(state, bytes) else state.encode() for key, state in rows}  # SQLite keeps any

    def read(self, fields: Sequence[str]) -> list[Record]:
        with self._transaction() as connection:
            texts = self._texts(connection, fields)
        return [Record(texts.get(field, b"")) for field in fields]

    def write(self, anchor: int, updates: Sequence[Update]) -> Receipt:
        sql, store = self._sql, {"store": self.name}
        with self._transaction() as connection:
            connection.execute(sql.lock, store)  # writers take turns, so positions are in the order of the commits
            head, at_anchor, _, do_tables_agree = self._head(connection, anchor)
            position = head.position
            if not do_tables_agree:
                position = max(number or 0 for number in connection.execute(sql.head, store | {"at": 0}).one()[:2])
                connection.execute(sql.trim_log, store | {"at": 2**62})
            texts, rows, positions = self._texts(connection, [update.field for update in updates]), {}, []
            for field, old, text in updates:
                is_current = texts.get(field, b"") == old.text
                if is_current:
                    texts[field], position = text, position + 1
                    rows[field] = {"name": self.name, "key": field, "position": position, "state": text.decode()}
                positions.append(position if is_current else 0)
            if rows:
                head = Anchor(position, os.urandom(8).hex())
                connection.execute(sql.write, list(rows.values()))
                connection.execute(sql.advance, store | {"at": position})
                connection.execute(sql.log, {"name": self.name, **head._asdict()})
                connection.execute(sql.trim_log, store | {"at": position - LOGGED_POSITIONS})
        return Receipt(positions, head, at_anchor)


def _engine_for(url: str | URL) -> Engine:
    try:
        import sqlalchemy as sa
    except ImportError:
        raise ImportError("SQLStore needs SQLAlchemy: pip install 'tossup[sql]'") from None
    try:
        parsed = sa.make_url(url)
    except sa.exc.ArgumentError:
        raise ValueError("url must be a database's URL, such as 'sqlite:///bandits.db'") from None
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        driver = parsed.drivername.replace("postgres", "postgresql") if parsed.drivername == "postgres" else None
        return sa.create_engine(parsed.set(drivername=driver), pool_pre_ping=True, hide_parameters=True)
    if parsed.get_backend_name() != "sqlite":
        raise ValueError(f"SQLStore serves SQLite and PostgreSQL, not {parsed.get_backend_name()}")
    if parsed.database in (None, "", ":memory:"):
        raise ValueError("a database in memory can be neither shared nor kept; name a file, as in sqlite:///bandits.db")
    if "uri" not in parsed.query:
        parsed = parsed.set(database=os.path.abspath(parsed.database or ""))  # a server may change its directory
    # SQLite's locks break if a connection is carried across a fork, so none is kept open.
    return sa.create_engine(parsed, poolclass=sa.NullPool, hide_parameters=True)
