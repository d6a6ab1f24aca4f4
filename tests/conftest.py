import json
import os
from pathlib import Path

import dask.dataframe as dd
import duckdb
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, settings
from saved_files import OPTIONS

from tossup.cli import main
from tossup.files import plain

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
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


@pytest.fixture(params=["pandas", "polars", "lazy polars", "pyarrow", "duckdb", "dask"])
def engine(request):
    if request.param == "dask":
        request.getfixturevalue("cluster")
    return {
        "pandas": lambda frame: frame,
        "polars": pl.from_pandas,
        "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
        "pyarrow": pa.Table.from_pandas,
        "duckdb": lambda frame: duckdb.from_arrow(pa.Table.from_pandas(frame)),
        "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
    }[request.param]


@pytest.fixture(params=["as a small file", "as a large one"])
def run(request, tmp_path, capsys, monkeypatch):
    """`tossup analyze` on a file's content: the JSON, with the notes on reading in `run.notes`; or the message."""
    monkeypatch.chdir(tmp_path)
    if request.param == "as a large one":
        monkeypatch.setattr(plain, "LARGE", 0)
        monkeypatch.setattr(plain, "_SAMPLED", 4)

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
