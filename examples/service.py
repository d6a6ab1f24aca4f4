"""A bandit behind gunicorn, whose forked workers share what they learn through Redis.

    redis-server --appendonly yes --appendfsync always
    gunicorn --preload --workers 4 --chdir examples --config examples/service.py service:app

    GET  /choose                    count an impression, and return the arm
    POST /reward?arm=red&reward=1   record a reward for an earlier impression, on any worker
    GET  /status                    this worker's view

Requests touch only memory. A thread in each worker adds its delta to the one shared state, and adopts
the result. A worker that dies loses what it gathered since its last sync, and nothing else.
"""

import json
import logging
import os
import threading
import uuid
from urllib.parse import parse_qsl

import redis

import tossup as ts

REDIS_URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")
SYNC_SECONDS = float(os.environ.get("SYNC_SECONDS", "1"))
STATE = "bandit:state"

bandit = ts.Bandit(["red", "green", "blue"])
EMPTY = bandit.to_json()


class Sync:
    """Deliver each delta exactly once: retry it under one number until Redis is known to have it."""

    def __init__(self):
        self.redis = redis.Redis.from_url(REDIS_URL, socket_timeout=2)
        self.receipt = f"bandit:receipt:{uuid.uuid4()}"
        self.number, self.delta = 0, None
        self.lock, self.stopping = threading.Lock(), threading.Event()

    def once(self):
        with self.lock:
            if self.delta is None:
                self.number, self.delta = self.number + 1, bandit.take_delta()
            shared = self.redis.transaction(self.deliver, STATE, self.receipt, value_from_callable=True)
            self.delta = None
            bandit.rebase(shared)

    def deliver(self, pipe):
        """Runs again if another worker wrote first. The state and the receipt change together or not at all."""
        shared = ts.Bandit.from_json(pipe.get(STATE) or EMPTY)
        if int(pipe.get(self.receipt) or 0) < self.number:
            shared.merge(self.delta)
            pipe.multi()
            pipe.set(STATE, shared.to_json())
            pipe.set(self.receipt, self.number, ex=7 * 24 * 3600)
        return shared.to_json()

    def attempt(self):
        try:
            self.once()
        except redis.RedisError as error:
            logging.warning("cannot sync, and will try again: %s", error)

    def forever(self):
        self.attempt()
        while not self.stopping.wait(SYNC_SECONDS):
            self.attempt()


def post_worker_init(worker):
    """A gunicorn hook. Threads do not survive a fork, so each worker starts its own."""
    import service  # gunicorn runs this file twice: as its settings, and as the module that serves

    worker.sync = service.Sync()
    threading.Thread(target=worker.sync.forever, daemon=True).start()


def worker_exit(server, worker):
    """A gunicorn hook. Send any delta that is in flight, and then the last one."""
    if hasattr(worker, "sync"):
        worker.sync.stopping.set()
        worker.sync.attempt()
        worker.sync.attempt()


def app(environ, start_response):
    route, query = (environ["REQUEST_METHOD"], environ["PATH_INFO"]), dict(parse_qsl(environ["QUERY_STRING"]))
    status, body = "200 OK", {"worker": os.getpid()}
    try:
        if route == ("GET", "/choose"):
            body["arm"] = bandit.choose()
            bandit.update_counts(body["arm"], trials=1)
        elif route == ("POST", "/reward"):
            bandit.update(query.get("arm"), float(query.get("reward", "nan")), counted=True)
        elif route == ("GET", "/status"):
            body["evidence"] = bandit.evidence()
        else:
            status = "404 Not Found"
    except ValueError as error:
        status, body["error"] = "400 Bad Request", str(error)
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]
