"""The service of test_service.py, for any server. Its ASGI form has no lifespan, and runs in threads."""

import json
import os
import subprocess
import time
from urllib.parse import parse_qsl

import tossup as ts

if "REDIS_URL" in os.environ:
    import redis

    store = ts.bandit.RedisStore(redis.Redis.from_url(os.environ["REDIS_URL"], socket_timeout=2), interval=0.02)
else:
    store = ts.bandit.SQLStore(f"sqlite:///{os.environ['FOLDER']}/bandits.db", name="buttons")
bandits = ts.Bandits(os.environ["ARMS"].split(","), store=store)
bandits["home"].choose()  # as a warm-up would, before the server forks


def answer(path, query):
    bandit = bandits["home"]
    if path == "/choose":
        arm, when = bandit.choose(), time.time()
        if "SUBPROCESS" in os.environ:
            subprocess.run(["true"], check=True)
        bandit.update_counts(arm, trials=1, when=when)
        return {"id": "", "arm": arm, "when": when}
    if path == "/reward":
        return bandit.update(query["arm"], 1, counted=True, when=float(query["when"]))
    return {"evidence": bandit.evidence(), "sync": store.health()._asdict(), "worker": os.getpid()}


def wsgi(environ, start_response):
    body = json.dumps(answer(environ["PATH_INFO"], dict(parse_qsl(environ["QUERY_STRING"])))).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


def asgi():
    from fastapi import FastAPI, Request

    app = FastAPI()

    @app.api_route("/{path}", methods=["GET", "POST"])
    def route(path: str, request: Request):
        return answer(f"/{path}", request.query_params)

    return app
