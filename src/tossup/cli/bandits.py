"""List the bandits that a store holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import argparse

    from tossup.bandit.listing import Listing

_REDIS_SCHEMES = ("redis://", "rediss://", "unix://")
_TIMEOUT = 10  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a SQLite file, or the URL of SQLite, PostgreSQL or Redis")
    parser.add_argument("--name", help="only the store with this name, or in Redis this prefix")
    parser.add_argument("--key", help="only the bandit with this key")


def run(options: argparse.Namespace) -> Listing:
    try:
        return _list_redis(options) if options.store.startswith(_REDIS_SCHEMES) else _list_sql(options)
    except ImportError as error:
        raise ValueError(f"{error}. A store needs tossup's sql or redis extra, and PostgreSQL a driver too") from None


def _list_redis(options: argparse.Namespace) -> Listing:
    import redis

    from tossup.bandit import RedisStore
    from tossup.bandit.listing import list_stores

    try:
        with redis.Redis.from_url(options.store, socket_timeout=_TIMEOUT) as client:
            names = _chosen(RedisStore.names(client), options.name)
            return list_stores([RedisStore(client, name, interval=None) for name in names], options.key)
    except redis.RedisError as error:
        raise ValueError(f"cannot read the store: {error}") from None


def _list_sql(options: argparse.Namespace) -> Listing:
    import sqlalchemy as sa

    from tossup.bandit import SQLStore
    from tossup.bandit.listing import list_stores

    url = options.store if "://" in options.store else sa.URL.create("sqlite", database=options.store)
    stores: list[SQLStore] = []
    try:
        stores = [SQLStore(url, name, interval=None) for name in _chosen(SQLStore.names(url), options.name)]
        return list_stores(stores, options.key)
    except sa.exc.SQLAlchemyError as error:
        raise ValueError(f"cannot read the store: {getattr(error, 'orig', error)}") from None
    finally:
        for store in stores:
            store.close()


def _chosen(names: list[str], name: str | None) -> list[str]:
    if name is not None and name not in names:
        raise ValueError(f"there is no store named {name!r}; there are {names}")
    return names if name is None else [name]
