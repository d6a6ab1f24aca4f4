"""A bandit for each page, behind gunicorn, whose workers share what they learn through Redis.

    redis-server --appendonly yes
    gunicorn --preload --workers 4 --chdir examples service:app

    GET  /choose?page=home                              count an impression, and return its arm and its time
    POST /reward?page=home&arm=red&when=...&reward=1    record its reward, on any worker
    GET  /status?page=home                              this worker's view

Requests touch only memory. A worker that is killed loses what it gathered since its last sync, and nothing else.
"""

import json
import os
import time
from urllib.parse import parse_qsl

import redis

import tossup as ts

client = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"), socket_timeout=2)
store = ts.bandit.RedisStore(client, interval=float(os.environ.get("SYNC_SECONDS", "1")))
bandits = ts.Bandits(os.environ.get("ARMS", "red,green,blue").split(","), store=store)
PAGES = ("home", "basket")


def choose(bandit, query):
    arm, when = bandit.choose(), time.time()
    bandit.update_counts(arm, trials=1, when=when)
    return {"arm": arm, "when": when}


def reward(bandit, query):
    when = float(query["when"]) if "when" in query else None
    bandit.update(query.get("arm"), float(query.get("reward", "nan")), counted=True, when=when)
    return {}


def status(bandit, query):
    return {"evidence": bandit.evidence(), "sync": store.health()._asdict()}


ROUTES = {("GET", "/choose"): choose, ("POST", "/reward"): reward, ("GET", "/status"): status}


def app(environ, start_response):
    route, query = (
        ROUTES.get((environ["REQUEST_METHOD"], environ["PATH_INFO"])),
        dict(parse_qsl(environ["QUERY_STRING"])),
    )
    page, code, body = query.get("page", "home"), "404 Not Found", {}
    if route and page in PAGES:  # any other key would make a new bandit
        try:
            code, body = "200 OK", route(bandits[page], query)
        except ValueError as error:
            code, body = "400 Bad Request", {"error": str(error)}
    start_response(code, [("Content-Type", "application/json")])
    return [json.dumps(body | {"worker": os.getpid()}).encode()]
