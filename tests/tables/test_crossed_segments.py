"""Segments that cross several columns."""

import numpy as np
import pandas as pd
import pytest

import tossup as ts

from engines import in_pandas

SOLD = ts.Conversion("k", "n")


def table_of(*args, **options):
    return in_pandas(ts.analyze(*args, **options))


def crossed(rng, tests):
    test, country, platform, arm = np.indices((tests, 6, 3, 2)).reshape(4, -1)
    n = np.round(100_000 * np.array([0.35, 0.25, 0.15, 0.1, 0.1, 0.05])[country] * np.array([0.2, 0.5, 0.3])[platform])
    lift = np.where(platform == 0, -0.175, 0.1)
    columns = {"test": test, "country": country, "platform": np.array(["Android", "iOS", "web"])[platform], "arm": arm}
    return pd.DataFrame(columns | {"n": n, "k": rng.binomial(n.astype(int), 0.05 * (1 + lift * arm))})


def test_crossed_segments_show_a_main_effect():
    frame = crossed(np.random.default_rng(0), 100)
    table = table_of(frame, "arm", SOLD, by="test", segments=["country", "platform"], control=0).query("variant == 1")
    cells = table.query("split_by == 'country, platform'")
    truth = np.where(cells["platform"] == "Android", -0.175, 0.1)
    covers = (cells["lift_low"] < truth) & (truth < cells["lift_high"])
    assert covers[truth < 0].mean() > 0.9
    assert covers[truth > 0].mean() > 0.92
    assert cells["lift"][truth < 0].mean() < -0.13
    apart = table_of(frame, "arm", SOLD, by=["test", "country", "platform"], control=0).query("variant == 1")
    assert np.std(cells["lift"] - truth) < 0.55 * np.std(apart["lift"].to_numpy() - truth)
    assert (table.query("split_by == 'platform' and platform == 'Android'")["lift_high"] < 0).mean() > 0.85


def test_crossed_segments_have_a_row_for_each_value_of_each_column(engine):
    frame = crossed(np.random.default_rng(0), 1)
    result = ts.analyze(engine(frame), "arm", SOLD, segments=["country", "platform"], control=0)
    table = in_pandas(result).query("variant == 1")
    assert table["split_by"].fillna("").value_counts().to_dict() == {
        "country, platform": 18,
        "country": 6,
        "platform": 3,
        "": 1,
    }
    android = table.query("split_by == 'platform' and platform == 'Android'").iloc[0]
    assert (android["n"], pd.isna(android["country"])) == (20_000, True)
    assert ts.compare(result.posterior(where={"platform": "Android"})).lift[1] == pytest.approx(android["lift"])
    assert "Android (all)" in result.to_html()
