"""From a frame of users to a frame of results. `../test_tables.py` has the other engines and designs."""

import numpy as np
import pandas as pd
import pytest

import tossup as ts

import baselines
from baselines import RNG


@pytest.mark.parametrize("rows", [10_000, 2_000_000])
def test_analyze(versus, size, rows):
    users = size(rows, 10_000)
    frame = pd.DataFrame(
        {"test": RNG.integers(10, size=users), "arm": RNG.choice(["A", "B"], users), "bought": RNG.random(users) < 0.2}
    )
    metric = ts.Conversion("bought", prior=(1, 1))

    def by_pandas():
        table = frame.groupby(["test", "arm"], as_index=False)["bought"].agg(["sum", "size"])
        successes, trials = (table[column].to_numpy().reshape(-1, 2) for column in ("sum", "size"))
        chances, *_ = baselines.compare_by_integration(1.0 + successes, 1.0 + trials - successes)
        return table.assign(prob_best=np.ravel(chances))["prob_best"]

    versus(
        f"`analyze`, 10 tests in {rows:,} rows",
        lambda: ts.analyze(frame, "arm", metric, by="test", control="A").table["prob_best"],
        by_pandas,
        "a group-by and integration, with no checks",
        atol=1e-6,
    )
