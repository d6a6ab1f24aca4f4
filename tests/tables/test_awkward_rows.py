"""Awkward rows: units in several variants, outliers, impossible values and text covariates."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tossup as ts
from tossup.tables.notes import Code, Note
from tossup.tables.render.note_texts import _TEXTS, text_of

from engines import in_pandas

SOLD = ts.Conversion("k", "n")


def table_of(*args, **options):
    return in_pandas(ts.analyze(*args, **options))


def test_groups_whose_keys_read_alike_stay_apart(engine):
    rng, keys = np.random.default_rng(0), np.repeat([(1, 11), (1, 12), (11, 1), (11, 2)], 500, axis=0)
    frame = pd.DataFrame(keys, columns=["test", "arm"]).assign(x=rng.normal(np.repeat([100, 500], 1000), 5))
    table = table_of(engine(frame), "arm", ts.Quantile("x", 0.9), by="test").sort_values(["test", "variant"])
    assert_allclose(table["mean"], frame.groupby(["test", "arm"])["x"].quantile(0.9), rtol=0, atol=0.05)


def test_units_in_two_variants_are_left_out_of_every_segment(engine):
    user = np.arange(2000)
    clean = pd.DataFrame({"user": user, "arm": user % 2, "device": user // 2 % 2, "x": user // 4 % 10 == 0})
    both = pd.DataFrame({"user": 2000 + np.arange(800) // 2, "arm": np.arange(800) % 2})
    frame = pd.concat([clean, both.assign(device=both["arm"], x=both["arm"] == 1)], ignore_index=True)
    result = ts.analyze(engine(frame), "arm", ts.Conversion("x"), unit="user", segments="device", control=0)
    parts = in_pandas(result).query("not overall")
    assert parts["n"].tolist() == [500] * 4
    assert_allclose(parts["mean"], 0.1, rtol=0.01)
    assert result.mixed_units == 400


def test_a_unit_with_a_row_of_no_variant_is_not_in_two(engine):
    arms = pd.array([True, None, False, True, False, False, True, True, False], "boolean")
    frame = pd.DataFrame({"user": [1, 1, 2, 2, 3, 4, 5, None, None], "arm": arms, "x": 1})
    result = ts.analyze(engine(frame), "arm", ts.Conversion("x"), unit="user")
    assert [(row["variant"], row["n"]) for row in result.rows()] == [(False, 2), (True, 2)]
    assert result.mixed_units == 1
    assert "no variant or no unit" in str(result)


def test_one_unit_in_each_arm_says_nothing_of_the_variance():
    frame = pd.DataFrame({"store": [1, 1, 2, 2], "arm": list("AABB"), "k": [50, 60, 90, 95], "n": 1000})
    for metric in (SOLD, ts.Count("k", "n"), ts.Mean("k")):
        assert table_of(frame, "arm", metric, unit="store")["note"].str.contains("too few units").all()


def test_a_denominator_of_both_signs_may_be_too_near_zero():
    frame = pd.DataFrame({"arm": np.repeat(list("AB"), 4), "x": np.arange(8), "y": [5, -4, 3, -3, 900, 50, 60, 70]})
    table = table_of(frame, "arm", ts.Ratio("x", "y"))
    assert "too near 0" in table["note"][0]
    assert table["mean"][1] == pytest.approx(22 / 1080)


def test_a_cap_is_of_the_values_that_are_not_zero():
    rng, arm = np.random.default_rng(0), np.arange(400_000) % 2
    x = (rng.random(len(arm)) < 0.012) * rng.lognormal(3, 1, len(arm)) * (1 + arm / 2)
    result = ts.analyze(pd.DataFrame({"arm": arm, "x": x}), "arm", ts.Mean("x", cap=0.99), control=0)
    cap = np.quantile(x[x > 0], 0.99)
    assert_allclose(result.table["mean"], [x[0::2].clip(0, cap).mean(), x[1::2].clip(0, cap).mean()], rtol=1e-4)
    assert result.caps["x"][()][0][1:] == pytest.approx((cap, 0.01, 1 - x.clip(0, cap).sum() / x.sum()), rel=0.02)
    assert f"x at {cap:.0f}, which cuts 1.0" in str(result)
    assert result.to_dict()["caps"][0]["value"] == pytest.approx(cap)


@pytest.mark.parametrize("outlier", [20_000, -20_000])
@pytest.mark.parametrize("kind", [ts.Mean, lambda *args, **options: ts.Ratio(*args, "orders", **options)])
def test_a_cap_limits_an_outlier_of_either_sign(kind, outlier):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": np.arange(4000) % 2, "orders": 1 + rng.poisson(1, 4000)})
    frame["x"] = np.append(outlier, rng.gamma(frame["orders"][1:], 10))
    assert "cap= would limit" in table_of(frame, "arm", kind("x"))["note"][0]
    capped = table_of(frame, "arm", kind("x", cap=0.999), control=0)
    assert capped["note"].isna().all()
    assert capped["mean"][0] == pytest.approx(table_of(frame[1:], "arm", kind("x"))["mean"][0], rel=0.01)


def test_an_impossible_row_is_named_and_can_be_left_out(engine):
    frame = pd.DataFrame({"arm": list("AAABB"), "k": [410, 380, 2, 470, 430], "n": [5200, 5100, 1, 5150, 5180]})
    flagged = table_of(engine(frame), "arm", SOLD)
    assert "with k = 2 and n = 1" in flagged["note"][0]
    assert "set impossible to 'drop'" in flagged["note"][0]
    dropped = table_of(engine(frame), "arm", SOLD, impossible="drop")
    assert_allclose(dropped[["n", "mean_low"]], table_of(frame.drop(2), "arm", SOLD)[["n", "mean_low"]])
    assert "are left out, such as the row" in dropped["note"][0]
    assert "at position 2" in table_of(frame.set_index(frame.index + 7), "arm", SOLD)["note"][0]


def test_each_metric_may_say_what_missing_means():
    frame = pd.DataFrame({"arm": list("AAAABBBB"), "x": [40, None, 50, None, 45, 47, 49, None]})
    metrics = {"revenue": ts.Mean("x", missing="zero"), "order": ts.Mean("x"), "strict": ts.Mean("x", missing="flag")}
    assert_allclose(table_of(frame, "arm", metrics, missing="drop")["mean"], [22.5, 35.25, 45, 47, np.nan, np.nan])
    with pytest.raises(ValueError, match="missing must be one of"):
        ts.Count("x", missing="skip")


def test_a_text_covariate_is_a_set_of_indicators(engine):
    rng, treated = np.random.default_rng(0), np.arange(2000) % 2
    country, plan = rng.choice(np.array(["fr", "jp", "us", None]), 2000), rng.choice(["free", "paid"], 2000)
    y = 5 * (country == "jp") - 3 * pd.isna(country) + 4 * (plan == "paid") + treated + rng.normal(size=2000)
    frame = pd.DataFrame({"arm": treated, "y": y, "country": country, "plan": plan})
    row = table_of(engine(frame), "arm", ts.Mean("y", ["country", "plan"]), control=0).iloc[1]
    design = np.c_[treated, np.ones(2000), pd.get_dummies(country), plan == "paid"].astype(float)
    assert row["difference"] == pytest.approx(np.linalg.lstsq(design, y)[0][0], rel=1e-6)
    assert row["difference_high"] - row["difference"] == pytest.approx(1.96 * np.sqrt(4 / 2000), rel=0.05)


def test_a_text_covariate_of_many_values_keeps_its_commonest():
    rng = np.random.default_rng(0)
    city = np.minimum(rng.zipf(1.5, 20_000), 3000)
    frame = pd.DataFrame(
        {"arm": np.arange(20_000) % 2, "city": city.astype(str), "y": 9 * (city == 3) + rng.normal(size=20_000)}
    )
    row = table_of(frame, "arm", ts.Mean("y", "city"), control=0).iloc[1]
    assert row["difference_high"] - row["difference"] == pytest.approx(1.96 * np.sqrt(4 / 20_000), rel=0.05)


def test_caps_and_quantiles_take_many_groups(engine):
    rng, test = np.random.default_rng(0), np.arange(600).repeat(40)
    frame = pd.DataFrame({"test": test, "arm": np.arange(len(test)) % 2, "x": rng.lognormal(test / 100)})
    table = table_of(engine(frame), "arm", {"capped": ts.Mean("x", cap=0.9), "median": ts.Quantile("x")}, by="test")
    found = table.sort_values(["metric", "test", "variant"])["mean"].to_numpy().reshape(2, -1)
    capped = frame.assign(capped=frame["x"].clip(upper=frame.groupby("test")["x"].transform("quantile", 0.9)))
    assert_allclose(found.T, capped.groupby(["test", "arm"]).agg({"capped": "mean", "x": "median"}), rtol=1e-6)


@pytest.mark.slow
def test_a_wide_scorecard_prints_no_warning():
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.random((500, 150)))
        .add_prefix("m")
        .assign(arm=np.arange(500) % 2, user=np.arange(500) % 100, day=1)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for options in ({}, {"unit": "user"}, {"unit": "user", "time": "day"}):
            assert len(table_of(frame, "arm", [ts.Mean(f"m{i}", "m0") for i in range(1, 150)], **options)) == 298


def test_every_note_has_its_words():
    assert set(_TEXTS) == set(Code)
    assert text_of(Note(Code.LIFT_FADES, np.arange(1), (0.3, 0.01))).endswith(
        "+30.0% in the first third of them to +1.0% in the last"
    )


@pytest.mark.slow
def test_a_covariate_with_many_labels_counts_the_error_of_its_slopes():
    rng, (test, row) = np.random.default_rng(0), np.indices((1500, 100)).reshape(2, -1)
    frame = pd.DataFrame({"test": test, "arm": row % 2, "x": rng.normal(10, 1, len(row))})
    frame["label"] = rng.integers(35, size=len(row)).astype(str)
    rows = ts.analyze(frame, "arm", ts.Mean("x", covariate="label"), by="test", control=0).table.query("variant == 1")
    assert 0.035 < ((rows["difference_low"] > 0) | (rows["difference_high"] < 0)).mean() < 0.065


def test_a_result_with_a_cap_can_be_pickled():
    result = ts.analyze(pd.DataFrame({"arm": [0, 1] * 50, "x": np.arange(100)}), "arm", ts.Mean("x", cap=0.9))
    twin = pickle.loads(pickle.dumps(result))
    assert (twin.caps, str(twin)) == (result.caps, str(result))
