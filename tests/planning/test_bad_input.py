"""Damaged JSON and numbers too large to use give a ValueError that names the cause."""

import copy
import json
from contextlib import suppress

import pytest

import tossup as ts

RAMP = ts.Ramp({1: {"A": 9, "B": 1}, 4: {"A": 1, "B": 1}})
FULL = ts.Design(
    900,
    RAMP,
    ts.stop.GroupSequential(spending=3),
    max_days=20,
    prior=(1, 2),
    min_lift=-0.01,
    guardrails={"spend": ts.Guardrail(3, 0.05, minimize=False, sd=2)},
)
VERSION_2 = """{"format": "tossup.Design", "version": 2, "visitors_per_day": 900,
    "allocation": {"ramp": [[1, [["A", 9], ["B", 1]]], [4, [["A", 1], ["B", 1]]]]}, "refresh": "day",
    "stop": {"rule": "GroupSequential", "alpha": 0.025, "power": 0.8, "spending": 3.0, "futility": true},
    "min_days": 1, "max_days": 20, "prior": [1.0, 2.0], "minimize": false, "lift_prior": null, "min_lift": -0.01,
    "guardrails": {"spend": {"baseline": 3.0, "margin": 0.05, "minimize": false, "sd": 2, "correlation": 0.0}}}"""
SAVED = json.loads(VERSION_2)
DELETE = object()


def paths(value):
    """The keys that lead to each value within some JSON."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *rest) for rest in paths(value[key]))


def edited(path, value):
    saved = parent = copy.deepcopy(SAVED)
    for key in path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return json.dumps(saved)


FIELDS = [
    path
    for path in paths(SAVED)
    if isinstance(path[-1], str) and path[-1] not in ("format", "version", "spend")  # A guardrail may have any name.
]


def test_version_2_is_read_and_written_as_it_was():
    assert ts.Design.from_json(VERSION_2) == FULL
    written = json.loads(FULL.to_json())
    del written["description"]
    assert written == SAVED


@pytest.mark.parametrize("path", FIELDS, ids=".".join)
def test_a_missing_or_mistyped_field_is_named(path):
    mistyped = 5 if path[-1] in ("allocation", "prior", "ramp") else [5]
    for value in (DELETE, mistyped):
        with pytest.raises(ValueError, match=path[-1]):
            ts.Design.from_json(edited(path, value))


def test_text_is_not_taken_for_true():
    with pytest.raises(ValueError, match="minimize must be true or false, not 'false'"):
        ts.Design.from_json(edited(["minimize"], "false"))


def test_an_unknown_field_is_named():
    with pytest.raises(ValueError, match="unknown field 'max_day'"):
        ts.Design.from_json(edited(["max_day"], 9))


def test_no_edit_gives_another_kind_of_error():
    for path in paths(SAVED):
        for value in (DELETE, None, "x", [], {}, [[1]], {"a": 1}, True, -1, 10**400, 1e308, float("nan")):
            with suppress(ValueError):
                ts.Design.from_json(edited(path, value))


@pytest.mark.parametrize("depth", [20, 900, 100_000])
def test_deeply_nested_json_is_refused(depth):
    nested = "[" * depth + "]" * depth
    for text in (nested, VERSION_2.replace("[1.0, 2.0]", nested)):
        with pytest.raises(ValueError, match="nested too deeply"):
            ts.Design.from_json(text)


SHORT = ts.Design(1000, max_days=5)
HUGE_CALLS = {
    "visitors_per_day": lambda huge: ts.Design(huge),
    "min_days": lambda huge: ts.Design(9, min_days=huge),
    "max_days": lambda huge: ts.Design(9, max_days=huge),
    "days": lambda huge: ts.stop.FixedHorizon(huge),
    "runs": lambda huge: SHORT.calibrate([0.1, 0.1], runs=huge),
    "workers": lambda huge: SHORT.simulate([0.1, 0.1], workers=huge),
    "arms": lambda huge: SHORT.days_needed(0.1, 0.5, arms=huge),
    "sd": lambda huge: SHORT.simulate([1, 1], sd=huge),
    "sample": lambda huge: SHORT.simulate([1, 1], sample=[huge, *range(30)]),
    "lift": lambda huge: SHORT.days_needed(1, huge, sd=1),
    "baseline|mean": lambda huge: SHORT.detectable_lift(huge, sd=1),
    "sd is|sd holds": lambda huge: ts.planning.classical_sample_size(1, 2, sd=huge),
    "arms is": lambda huge: ts.planning.classical_sample_size(0.1, 0.2, arms=huge),
}


@pytest.mark.parametrize("name", HUGE_CALLS)
@pytest.mark.parametrize("digits", [200, 400, 5000])
def test_a_huge_argument_is_named(name, digits):
    with pytest.raises(ValueError, match=f"({name}).*too large"):
        HUGE_CALLS[name](10**digits)


def test_a_ramp_refuses_a_huge_day():
    with pytest.raises(ValueError, match="too large for a float"):
        ts.Ramp({10**400: {"A": 1, "B": 1}})


def test_a_plan_refuses_more_arms_than_a_simulation_takes():
    with pytest.raises(ValueError, match="arms must be at most 1,000"):
        SHORT.days_needed(0.1, 0.5, arms=10**12)
