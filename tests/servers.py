"""Real servers on loopback, for the tests of syncing."""

import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

redis = pytest.importorskip("redis")
needs_redis = pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")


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


@contextmanager
def running_redis(port, folder, *, durable=False):
    options = f"--bind 127.0.0.1 --port {port} --appendonly {'yes' if durable else 'no'} --appendfsync always".split()
    with (
        running("redis-server", *options, "--save", "", "--dir", folder) as process,
        redis.Redis("127.0.0.1", port) as client,
    ):
        eventually(client.ping)
        yield process


class Relay(socketserver.ThreadingTCPServer):
    """Stands before Redis, and hangs up on every second write after Redis has carried it out."""

    daemon_threads, dropped, writes = True, 0, 0

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.upstream, self.port = port, self.server_address[1]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        doomed = threading.Event()

        def pass_replies():
            with suppress(OSError):
                while (reply := server.recv(65536)) and not doomed.is_set():
                    client.sendall(reply)
            self.dropped += doomed.is_set()
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), socket.create_connection(("127.0.0.1", self.upstream)) as server:
            threading.Thread(target=pass_replies, daemon=True).start()
            while request := client.recv(65536):
                if b"ZADD" in request:
                    self.writes += 1
                    if self.writes % 2:
                        doomed.set()
                server.sendall(request)
