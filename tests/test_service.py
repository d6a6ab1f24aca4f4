"""Drive examples/service.py on loopback, with a real gunicorn and a real Redis."""

import json
import os
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import pytest

import tossup as ts

from servers import Relay, eventually, free_port, needs_redis, redis, running, running_redis

EXAMPLES = Path(__file__).parents[1] / "examples"


@needs_redis
@pytest.mark.parametrize(("durable", "preload"), [(True, ["--preload"]), (False, [])])
def test_every_reward_counts_once_through_crashes_and_a_deploy(tmp_path, durable, preload):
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
        shown = request("GET", "/choose")
        if number % 3 == 0:
            assert "error" not in request("POST", "/reward?arm={arm}&when={when}&reward=1".format(**shown))
        return shown["arm"], number % 3 == 0

    def send_traffic():
        with ThreadPoolExecutor(4) as pool:
            for arm, rewarded in pool.map(visit, range(150)):
                impressions[arm] += 1
                rewards[arm] += rewarded

    def is_right(evidence):
        found = {arm: each for arm, each in evidence.items() if each["trials"] or each["total"]}
        assert found == {arm: {"trials": impressions[arm], "total": rewards[arm]} for arm in impressions}
        return True

    def shared():
        with redis.Redis("127.0.0.1", redis_port) as client:
            reader = ts.Bandits(store=ts.bandit.RedisStore(client, interval=None))
            reader.store.close()
        return reader["home"].evidence()

    with ExitStack() as stack:

        def start_redis():
            return stack.enter_context(running_redis(redis_port, tmp_path, durable=durable))

        def deploy(arms):
            settings = {"REDIS_URL": f"redis://127.0.0.1:{relay.port}", "SYNC_SECONDS": "0.02", "ARMS": arms}
            options = *preload, "--workers", 3, "--bind", f"127.0.0.1:{web_port}", "--chdir", EXAMPLES
            web = running(sys.executable, "-m", "gunicorn", *options, "service:app", env=os.environ | settings)
            process = stack.enter_context(web)
            eventually(lambda: request("GET", "/status"))
            return process

        server, relay = start_redis(), stack.enter_context(Relay(redis_port))
        web = deploy("red,green,blue")
        send_traffic()
        eventually(lambda: is_right(shared()))
        eventually(lambda: all(is_right(request("GET", "/status")["evidence"]) for _ in range(20)))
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
        eventually(lambda: not request("GET", "/status")["sync"]["ok"])
        start_redis()
        eventually(lambda: is_right(shared()))
        eventually(lambda: all(is_right(request("GET", "/status")["evidence"]) for _ in range(20)))

        send_traffic()
        web.terminate()  # a clean shutdown sends the last deltas
        web.wait()
        assert is_right(shared())

        deploy("red,green,blue,gold")
        send_traffic()
        eventually(lambda: is_right(shared()))
        assert (impressions.total(), "gold" in impressions) == (750, True)
        assert relay.dropped > 3
