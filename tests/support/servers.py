"""Real servers on loopback, for the tests of syncing."""

import os
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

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


@contextmanager
def running_redis(port, folder, *, durable=False):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    options = f"--bind 127.0.0.1 --port {port} --appendonly {'yes' if durable else 'no'} --appendfsync always".split()
    with (
        running("redis-server", *options, "--save", "", "--dir", folder) as process,
        redis.Redis("127.0.0.1", port) as client,
    ):
        eventually(client.ping)
        yield process


@contextmanager
def running_postgres():
    """Gives its URL."""
    pytest.importorskip("psycopg")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *options):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *options]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "tossup", "-A", "trust", "-E", "UTF8", "--no-sync")
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off", "start")
        try:
            yield f"postgresql+psycopg://tossup@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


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
                if b"cjson.decode" in request:
                    self.writes += 1
                    if self.writes % 2:
                        doomed.set()
                server.sendall(request)
