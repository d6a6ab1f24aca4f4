"""Drive examples/service.py on loopback, with a real gunicorn and a real Redis."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

import tossup as ts

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
redis = pytest.importorskip("redis")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check):
    deadline = time.monotonic() + 30
    while True:
        try:
            assert check()
            return
        except (AssertionError, OSError, redis.RedisError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_every_synced_reward_counts_once_through_crashes(tmp_path):
    redis_port, web_port = free_port(), free_port()
    impressions, rewards = Counter(), Counter()

    def request(method, path):
        connection = HTTPConnection("127.0.0.1", web_port, timeout=20)
        try:
            connection.request(method, path)
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def visit(number):
        arm = request("GET", "/choose")["arm"]
        if number % 3 == 0:
            assert "error" not in request("POST", f"/reward?arm={arm}&reward=1")
        return arm, number % 3 == 0

    def send_traffic():
        with ThreadPoolExecutor(4) as pool:
            for arm, rewarded in pool.map(visit, range(150)):
                impressions[arm] += 1
                rewards[arm] += rewarded

    def expected():
        return {arm: {"trials": impressions[arm], "total": rewards[arm]} for arm in ("red", "green", "blue")}

    def shared():
        return ts.Bandit.from_json(store.get("bandit:state") or ts.Bandit(["none"]).to_json()).evidence()

    with ExitStack() as stack:

        def start_redis():
            options = f"--bind 127.0.0.1 --port {redis_port} --appendonly yes --appendfsync always".split()
            process = stack.enter_context(running("redis-server", *options, "--save", "", "--dir", tmp_path))
            eventually(store.ping)
            return process

        store = stack.enter_context(redis.Redis("127.0.0.1", redis_port))
        server = start_redis()
        web = stack.enter_context(
            running(
                sys.executable, "-m", "gunicorn", "--preload", "--workers", 3, "--bind", f"127.0.0.1:{web_port}",
                "--chdir", EXAMPLES, "--config", EXAMPLES / "service.py", "service:app",
                env=os.environ | {"REDIS_URL": f"redis://127.0.0.1:{redis_port}", "SYNC_SECONDS": "0.02"},
            )
        )  # fmt: skip
        eventually(lambda: request("GET", "/status"))
        send_traffic()
        eventually(lambda: shared() == expected())
        assert "no arm" in request("POST", "/reward?arm=mauve&reward=1")["error"]

        os.kill(request("GET", "/status")["worker"], signal.SIGKILL)
        time.sleep(0.2)
        with ThreadPoolExecutor(1) as pool:  # Redis dies while deltas are in flight, and requests go on
            traffic = pool.submit(send_traffic)
            time.sleep(0.05)
            server.kill()
            server.wait()
            traffic.result()
        send_traffic()
        start_redis()
        eventually(lambda: shared() == expected())
        eventually(lambda: all(request("GET", "/status")["evidence"] == expected() for _ in range(20)))

        send_traffic()
        web.terminate()  # a clean shutdown sends the last deltas
        web.wait()
        assert shared() == expected()
        assert impressions.total() == 600
