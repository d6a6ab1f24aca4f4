"""Stored states. Every later release must pass the tests of tests/data, with the files unchanged."""

import json
import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tossup as ts

STORED = Path(__file__).parents[1] / "data"


def test_version_1_files_open_whole():
    text = (STORED / "bandit_v1_binary.json").read_text()
    merged = ts.Bandit(["red", "blue", 7], prior=(2, 30), min_share=0.05)
    merged.retire_arm(7)
    merged.merge((STORED / "bandit_v1_delta.json").read_text())
    opened = [ts.Bandit.from_json(text), pickle.loads((STORED / "bandit_v1.pickle").read_bytes()), merged]
    for bandit in [*opened, *(ts.Bandit.from_json(bandit.to_json()) for bandit in opened)]:
        assert bandit.posterior == ts.Beta([6, 11], [116, 101])
        assert bandit.evidence()[7] == {"trials": 20, "total": 1}
        assert_allclose(bandit.allocation(), 0.05 + 0.9 * ts.prob_best(bandit.posterior))
    real = ts.Bandit.from_json((STORED / "bandit_v1_real.json").read_bytes(), clock=lambda: 1.7e9 + 3600)
    assert real.evidence() == {"a": {"trials": 1.5, "total": 21.25}, "b": {"trials": 2.5, "total": 10}}


def test_a_version_1_state_keeps_the_spread_of_its_rewards():
    stored = json.loads((STORED / "bandit_v1_real.json").read_text()) | {"prior": [0, 30], "half_life": None}
    fresh = ts.Bandit(["a", "b"], (0, 30), reward="real")
    fresh.update_batch("a", [12.5, 0, 30])
    fresh.update_batch("b", [20, 0, 0, 0, 0])
    assert_allclose(ts.Bandit.from_json(json.dumps(stored)).posterior.parameters, fresh.posterior.parameters)


def test_workers_that_each_open_a_version_1_state_count_it_once():
    text = (STORED / "bandit_v1_binary.json").read_text()
    shared, *workers = (ts.Bandit.from_json(text) for _ in range(4))
    for worker in workers * 2:
        worker.update("red", 1)
        worker.rebase(text)
        shared.merge(worker.take_delta())
        worker.rebase(shared.to_json())
    assert shared.evidence()["red"] == workers[-1].evidence()["red"] == {"trials": 96, "total": 10}


def later():
    return 1.8e9 + 3600


def test_version_2_files_open_whole():
    merged = ts.Bandit(["red", "blue"], {"blue": (2, 30)}, min_share=0.05, delay=600, clock=later)
    for _ in range(2):
        merged.merge((STORED / "bandit_v2_delta.json").read_text())
    restored = ts.Bandit.from_json((STORED / "bandit_v2_binary.json").read_text(), clock=later)
    restored.merge((STORED / "bandit_v2_delta.json").read_text())
    for bandit in (restored, merged):
        assert (bandit.arms, bandit.min_share) == (("red", "blue"), 0.05)
        assert bandit.evidence() == {
            "red": {"trials": 90, "total": 4},
            "blue": {"trials": 80, "total": 9},
            7: {"trials": 20, "total": 1},
        }
        assert "".join(bandit.choose(key=key)[0] for key in range(30)) == "bbbbbbbbbbrbrbbbbbrbrbbrbbrrbb"

    real = ts.Bandit.from_json((STORED / "bandit_v2_real.json").read_text(), clock=later)
    assert real.evidence() == {"a": {"trials": 1.5, "total": 21.25}, "b": {"trials": 2.5, "total": -10}}
    linear = pickle.loads((STORED / "bandit_v2_linear.pickle").read_bytes())
    assert_allclose(linear.coefficients().mean, [[1, 2, -3], [0, 0, 1]], rtol=0, atol=0.01)


def test_version_3_files_open_whole():
    """They have slots, swings, pending trials, a retired arm, decay, a compacted base and features."""
    saved_at = 1.8e9 + 4 * 3600
    merged = ts.Bandit(["red", "blue"], {"blue": (2, 30)}, clock=lambda: saved_at)
    restored = ts.Bandit.from_json((STORED / "bandit_v3_binary.json").read_text(), clock=lambda: saved_at)
    for bandit in (restored, merged):
        bandit.merge((STORED / "bandit_v3_delta.json").read_text())
        assert (bandit.arms, bandit.min_share) == (("red", "blue"), 0.05)
        assert bandit.evidence() == {
            "red": {"trials": 5500, "total": 294},
            "blue": {"trials": 5500, "total": 210},
            7: {"trials": 20, "total": 1},
        }
        assert_allclose(bandit.visibility, [1, 0.5], rtol=0.05)
        assert_allclose(bandit.posterior.mean(), [0.056, 0.07], rtol=0.05)

    real = ts.Bandit.from_json((STORED / "bandit_v3_real.json").read_text(), clock=lambda: saved_at + 3600)
    assert real.evidence()["a"] == pytest.approx({"trials": 20, "total": 100})
    assert real.evidence()["b"] == pytest.approx({"trials": 10, "total": -95})
    linear = pickle.loads((STORED / "bandit_v3_linear.pickle").read_bytes())
    assert_allclose(linear.coefficients().mean, [[1, 2, -3], [0, 0, 1]], rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":4', "version 4, but this release"),
        ('"trials":90.0', '"trials":-1', "damaged: arm 'red''s trials"),
        ('"trials":90.0', '"trials":NaN', "damaged"),
        ('"trials":90.0', '"trials":"90"', "damaged"),
        ('"successes":4.0', '"successes":400', "400 successes in 90 trials"),
        ('"trials":90.0,', "", "'trials' is missing"),
        ('"blue"', '"red"', "two arms are named 'red'"),
        ("[2.0,30.0]", "[0,30]", "prior's shapes"),
        ('"active":true', '"active":false', "arms to choose from"),
        ("]}", "", "not valid JSON"),
        ("tossup.bandit", "other", "must have the format"),
    ],
)
def test_a_damaged_version_1_state_is_refused(old, new, message):
    with pytest.raises(ValueError, match=message):
        ts.Bandit.from_json((STORED / "bandit_v1_binary.json").read_text().replace(old, new))


def leaves(document, path=()):
    children = (
        document.items() if isinstance(document, dict) else enumerate(document) if isinstance(document, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from leaves(child, (*path, key))


@pytest.mark.parametrize("kind", [ts.Bandit, ts.LinearBandit])
def test_any_damage_is_refused_by_name_or_does_no_harm(kind):
    x = [[1.0]] * (kind is ts.LinearBandit)
    bandit = kind(["a", "b"], *[1] * len(x), reward="real", half_life=1e6)
    bandit.update_counts("a", *x, trials=5)
    bandit.update("a", *x, 3, counted=True, when=bandit._clock() - 5)
    text, refused = bandit.to_json(), 0
    for *parents, last in leaves(json.loads(text)):
        for value in (None, -1, 1e300, float("nan"), "x", [], {}, [[1]], 10**400):
            document = holder = json.loads(text)
            for key in parents:
                holder = holder[key]
            holder[last], refused = value, refused + 1
            with suppress(ValueError):
                shares = kind.from_json(json.dumps(document)).allocation(*x)
                assert np.sum(shares) == pytest.approx(1)
                refused -= 1
    assert refused > 250


def test_a_state_of_the_other_kind_is_named():
    with pytest.raises(ValueError, match=r"LinearBandit\.from_json"):
        ts.Bandit.from_json(ts.LinearBandit(["a"], 2).to_json())


@pytest.mark.parametrize("seed", range(40))
def test_version_2_deltas_in_flight_count_once_in_any_order(seed):
    """The worker made reports of 1, 2, 4 and so on to 64 trials, and took a delta after each."""
    stored, rng = json.loads((STORED / "bandit_v2_in_flight.json").read_text()), np.random.default_rng(seed)
    shared, worker = ts.Bandit.from_json(stored["states"][seed % 2]), ts.Bandit.from_json(stored["worker"])
    assert [each.evidence()["a"]["trials"] for each in (shared, worker)] == [[3, 31][seed % 2], 127]
    for delta in rng.permutation([*stored["deltas"], *stored["deltas"], worker.take_delta()]).tolist():
        shared.merge(delta)
        shared = ts.Bandit.from_json(shared.to_json())
    worker.rebase(shared.to_json())
    assert [each.evidence()["a"]["trials"] for each in (shared, worker)] == [127, 127]


def test_a_version_2_linear_state_with_any_number_changed_is_refused_or_works():
    text = (STORED / "bandit_v2_linear.json").read_text()
    assert_allclose(ts.LinearBandit.from_json(text).coefficients().mean, [[0.01, 0.88, 2.0]], rtol=0, atol=0.05)
    for place in range(len(json.loads(text)["arms"][0]["sums"])):
        for value in (-1e6, 0, 1e6, 1e199):
            document = json.loads(text)
            document["arms"][0]["sums"][place] = value
            try:
                bandit = ts.LinearBandit.from_json(json.dumps(document))
            except ValueError:
                continue
            bandit.add_arm("b")
            assert bandit.allocation([1, 2]).sum() == pytest.approx(1)


def test_any_changed_character_of_the_evidence_is_refused():
    bandit = ts.LinearBandit(["a"], 2)
    bandit.update("a", [1, 2], 3)
    text = bandit.to_json()
    [[*_, evidence]] = json.loads(text)["entries"].values()
    for place, old in enumerate(evidence[:-3]):
        damaged = evidence[:place] + "AB"[old == "A"] + evidence[place + 1 :]
        with pytest.raises(ValueError, match="checksum"):
            ts.LinearBandit.from_json(text.replace(evidence, damaged))


def test_a_database_may_reorder_and_respace_the_json():
    bandit = ts.Bandit.from_json((STORED / "bandit_v2_binary.json").read_text(), clock=later)
    text = json.dumps(json.loads(bandit.to_json()), sort_keys=True, indent=1)
    assert ts.Bandit.from_json(text, clock=later).posterior == bandit.posterior
