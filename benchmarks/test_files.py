import contextlib
import io
import json

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tossup.cli import main

from contenders import contenders, yardstick

pytestmark = [pytest.mark.any_build, pytest.mark.benchmark(min_rounds=3, warmup=False)]


@pytest.fixture(scope="module")
def files(request, tmp_path_factory):
    """The same rows as a program writes them, and with decimal commas and the day first."""
    rows = 20_000 if request.config.getoption("benchmark_disable") else 10_000_000
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("files")
    bought = rng.random(rows) < 0.1
    frame = pl.DataFrame(
        {
            "user": np.arange(rows),
            "arm": pl.Series(["control", "treatment"]).gather(rng.integers(2, size=rows)),
            "bought": bought.astype(int),
            "spend": np.round(bought * rng.lognormal(4, 1, rows), 2),
            "day": np.datetime64("2026-03-01") + np.sort(rng.integers(28, size=rows)),
        }
    )
    frame.write_csv(folder / "plain.csv")
    frame.write_csv(folder / "european.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    yield folder
    for path in folder.iterdir():
        path.unlink()


def command(path):
    options = "--variant arm --control control --conversion bought --mean spend --time day --json"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["analyze", str(path), *options.split()])
    return [row["mean"] for row in json.loads(output.getvalue())["rows"][-2:]]


def unchecked(path):
    query = """
        SELECT sum(total) / sum(n) FROM (
            SELECT arm, count(*) n, sum(bought), sum(spend) total, var_samp(spend) FROM read_csv(?) GROUP BY arm, day)
        GROUP BY arm ORDER BY arm"""
    return [mean for (mean,) in duckdb.sql(query, params=[str(path)]).fetchall()]


@contenders(command, yardstick("DuckDB's own read and group-by", unchecked))
def test_plain_rows(measure, contender, files):
    answer = measure("10 million plain rows", contender.run, files / "plain.csv")
    assert_allclose(answer, unchecked(files / "plain.csv"), rtol=0.01)


@contenders(lambda: "european.csv", yardstick("the plain file", lambda: "plain.csv"))
def test_european_rows(measure, contender, files):
    answer = measure("The same with decimal commas and the day first", command, files / contender.run())
    assert_allclose(answer, command(files / "plain.csv"), rtol=1e-12)
