"""Fixtures that several folders share.

A wheel is tested with few packages installed, so each fixture imports its engine itself, when a test asks for it.
"""

import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import engines

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which are not ours to distribute."""
    if not os.environ.get("TOSSUP_DATA"):
        pytest.skip("TOSSUP_DATA does not name the folder of real data")
    return Path(os.environ["TOSSUP_DATA"])


@pytest.fixture(scope="module")
def cluster():
    """Two Dask workers on loopback."""
    from distributed import Client

    # Even with no dashboard, the scheduler serves HTTP on port 8787. Any free port lets two test runs share a machine.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler) as client:
        yield client


@pytest.fixture(scope="session")
def spark():
    from pyspark.sql import SparkSession

    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": engines.SPARK_ZONE,
    }
    with SparkSession.builder.master("local[2]").config(map=options).getOrCreate() as session:
        session.sparkContext.setLogLevel("ERROR")
        yield session


@pytest.fixture(scope="session")
def postgres():
    import ibis

    if not os.environ.get("TOSSUP_POSTGRES"):
        pytest.fail("TOSSUP_POSTGRES must be the URL of a PostgreSQL server; .ci/warehouses starts one")
    server = ibis.connect(os.environ["TOSSUP_POSTGRES"])
    yield server
    server.disconnect()


@pytest.fixture(params=[*engines.LIGHT, *engines.WAREHOUSES])
def engine(request):
    return engines.converter(request.param, request)


@pytest.fixture(params=["in one batch", "in many"])
def run(request, tmp_path, capsys, monkeypatch):
    """`tossup analyze` on a file's content: the JSON, with the notes on reading in `run.notes`; or the message."""
    from tossup.cli import main
    from tossup.files import sheets

    from saved_files import OPTIONS

    monkeypatch.chdir(tmp_path)
    if request.param == "in many":
        monkeypatch.setattr(sheets, "BATCH_BYTES", 400)
        monkeypatch.setattr(sheets, "BATCH_ROWS", 7)

    def run(content, name="data.csv", options=OPTIONS, more=()):
        files = content if isinstance(content, dict) else {name: content}
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["analyze", *files, *options, *more, "--json"])
        out, err = capsys.readouterr()
        assert (status, bool(out)) in [(0, True), (2, False)]
        found = err or json.loads(out)
        run.notes = " ".join(found.pop("source_notes")) if out else ""
        return found

    return run


@pytest.fixture
def kills_workers():
    """Stores that the test leaves open are abandoned, as if their workers had been killed."""
    from tossup.bandit import lifecycle, syncing

    yield
    lifecycle._syncers.clear()
    syncing._open_syncers.clear()
