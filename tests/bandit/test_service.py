"""Real servers on loopback start, serve, take a new arm and stop by SIGTERM, and every count is exact."""

import json
import os
import shutil
import signal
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
from tossup.bandit.listing import list_stores

from servers import Relay, eventually, free_port, redis, running, running_redis

SUPPORT = Path(__file__).parents[1] / "support"
EXAMPLES = SUPPORT.parents[1] / "examples"
GUNICORN = f"gunicorn --workers 3 --bind 127.0.0.1:{{port}} --chdir {SUPPORT}"
UVICORN = "uvicorn --host 127.0.0.1 --port {port} --log-level warning"
SERVERS = {
    "the example": f"{UVICORN} --workers 3 --app-dir {EXAMPLES} service:app",
    "uvicorn with no lifespan": f"{UVICORN} --app-dir {SUPPORT} --factory apps:asgi",
    "uvicorn's workers with no lifespan": f"{UVICORN} --workers 2 --app-dir {SUPPORT} --factory apps:asgi",
    "gunicorn": f"{GUNICORN} apps:wsgi",
    "gunicorn, preloading": f"{GUNICORN} --preload --threads 2 apps:wsgi",
    "gunicorn, restarting workers": f"{GUNICORN} --preload --max-requests 7 apps:wsgi",
    "gevent": f"{GUNICORN} --worker-class gevent --env SUBPROCESS=1 apps:wsgi",
    "uWSGI": f"uwsgi --http-socket 127.0.0.1:{{port}} --master --processes 3 --die-on-term --disable-logging "
    f"--home {sys.prefix} --chdir {SUPPORT} --module apps:wsgi",
}


class Visitors:
    def __init__(self):
        self.impressions, self.rewards = Counter(), Counter()

    def request(self, port, method, path):
        connection = HTTPConnection("127.0.0.1", port, timeout=20)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            assert response.status == 200
            return json.load(response)
        finally:
            connection.close()

    def come(self, port, rewards_to=None, count=90):
        def visit(number):
            shown = self.request(port, "GET", "/choose")
            if number % 3 == 0:
                self.request(rewards_to or port, "POST", "/reward?id={id}&arm={arm}&when={when}".format(**shown))
            return shown["arm"], number % 3 == 0

        with ThreadPoolExecutor(4) as pool:
            for arm, is_rewarded in pool.map(visit, range(count)):
                self.impressions[arm] += 1
                self.rewards[arm] += is_rewarded

    def are_in(self, store):
        found = {row.arm: (row.trials, row.total) for row in list_stores([store]).arms if row.trials or row.total}
        assert found == {arm: (count, self.rewards[arm]) for arm, count in self.impressions.items()}
        return True

    @contextmanager
    def deploy(self, command, **settings):
        port, (program, *options) = free_port(), command.split()
        if not (program := shutil.which(program, path=Path(sys.executable).parent)):
            pytest.skip("that server is not installed")
        with running(program, *(option.format(port=port) for option in options), env=os.environ | settings):
            eventually(lambda: self.request(port, "GET", "/status"))
            yield port


@pytest.mark.slow
@pytest.mark.parametrize("server", SERVERS)
def test_a_deploy_and_a_graceful_stop_lose_nothing(tmp_path, server):
    visitors, store = Visitors(), ts.bandit.SQLStore(f"sqlite:///{tmp_path}/bandits.db", "buttons")
    with visitors.deploy(SERVERS[server], FOLDER=str(tmp_path), ARMS="red,green") as old:
        visitors.come(old)
        with visitors.deploy(SERVERS[server], FOLDER=str(tmp_path), ARMS="red,green,gold") as new:
            eventually(lambda: "gold" in {row.arm for row in list_stores([store]).arms})
            visitors.come(new, rewards_to=old)  # which must accept rewards for an arm that it was not deployed with
        visitors.come(old, count=30)
    assert visitors.are_in(store)
    assert (visitors.impressions.total(), "gold" in visitors.impressions) == (210, True)
    if server == "the example":
        command, settings = [sys.executable, EXAMPLES / "service.py"], os.environ | {"FOLDER": str(tmp_path)}
        assert "from 210 rows" in subprocess.check_output(command, env=settings, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("durable", [True, False])
def test_every_reward_counts_once_through_crashes(tmp_path, durable):
    redis_port, visitors = free_port(), Visitors()
    with ExitStack() as stack:
        server = stack.enter_context(running_redis(redis_port, tmp_path, durable=durable))
        relay = stack.enter_context(Relay(redis_port))
        store = ts.bandit.RedisStore(stack.enter_context(redis.Redis("127.0.0.1", redis_port)))
        settings = {"REDIS_URL": f"redis://127.0.0.1:{relay.port}", "ARMS": "red,green,blue"}
        with visitors.deploy(SERVERS["gunicorn, preloading"], **settings) as port:

            def status():
                return visitors.request(port, "GET", "/status")

            def has_all(evidence):
                return sum(arm["trials"] for arm in evidence.values()) == visitors.impressions.total()

            visitors.come(port)
            eventually(lambda: visitors.are_in(store) and all(has_all(status()["evidence"]) for _ in range(20)))
            os.kill(status()["worker"], signal.SIGKILL)
            time.sleep(0.2)
            with ThreadPoolExecutor(1) as pool:  # Redis dies while writes are in flight, and requests go on
                traffic = pool.submit(visitors.come, port)
                time.sleep(0.05)
                server.kill()
                server.wait()
                traffic.result()
            visitors.come(port)
            eventually(lambda: not status()["sync"]["ok"])
            stack.enter_context(running_redis(redis_port, tmp_path, durable=durable))
            eventually(lambda: visitors.are_in(store))
            visitors.come(port)
        assert visitors.are_in(store)
        assert relay.dropped > 3
