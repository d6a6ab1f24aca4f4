import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tossup as ts
from tossup.cli import main

from strategies import posteriors

SYNTHS = ts.Beta.from_counts([197, 93], [500, 200])


@pytest.mark.kernels
@given(posteriors(), st.booleans(), st.sampled_from([0.5, 0.95, 0.999]))
def test_agrees_with_the_separate_functions_and_scipy(posterior, minimize, level):
    result = ts.compare(posterior, control=-1, level=level, minimize=minimize)
    assert_allclose(result.prob_best, ts.prob_best(posterior, minimize=minimize), rtol=0, atol=1e-12)
    assert_allclose(result.expected_loss, ts.expected_loss(posterior, minimize=minimize))
    low, high = posterior.interval(level)
    slack = 1e-6 * (high - low) + 4 * np.spacing(np.abs(high)) + 1e-240
    assert (np.abs(result.mean_low - low) <= slack).all()
    assert (np.abs(result.mean_high - high) <= slack).all()
    lift = ts.lift(posterior[:-1], posterior[-1])
    assert_allclose([result.lift_low[:-1], result.lift_high[:-1]], lift.interval(level))
    assert_allclose(result.lift[:-1], lift.median())
    assert_allclose(result.prob_beats_control[:-1], lift.cdf(0) if minimize else lift.sf(0), rtol=0, atol=1e-10)
    assert "nan" not in str(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_the_table_names_the_prior_and_the_finding():
    text = str(ts.compare(ts.Beta.from_counts([680, 700], 1000, prior=(2, 2)), ["old", "new"]))
    assert "Prior: Beta(2, 2)." in text
    assert "No arm is clearly best: new leads with a 83.3% chance" in text
    assert "Lift vs old" in text
    assert "Beta(3, 4)" in str(ts.compare(ts.Beta(3, 4).update([1, 2], 5).update(1, 1)))
    assert ts.compare(ts.Beta([5, 5], 5)).summary.startswith("No arm leads: A and B")
    assert ts.compare(SYNTHS, minimize=True).summary.startswith("A is probably best (lowest)")


def test_small_and_large_values_keep_their_digits():
    assert "2.10e-08" in str(ts.compare(ts.Gamma.from_counts([20, 40], 1e9)))
    assert "1,000,000,000.016" in str(ts.compare(ts.Normal([1e9, 1e9 + 0.016], 0.01)))


def test_a_loss_that_does_not_exist_is_explained():
    result = ts.compare(ts.StudentT.from_samples([[1, 2], [2, 3, 5]]))
    assert np.isinf(result.expected_loss).all()
    assert "The risk is infinite" in str(result)
    assert result.to_dict()["arms"][0]["expected_loss"] is None


def test_names_stay_text():
    result = ts.compare(SYNTHS, ["<script>", "a\x1b[2J\nb"])
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()
    assert "\x1b" not in str(result)


def test_a_batch_prints_and_indexes():
    batch = ts.compare(ts.Beta.from_counts([[[10, 30], [20, 21]]] * 15, 100), control=None)
    assert "In 15 of 30 experiments" in str(batch)
    assert batch[3, 0].to_dict() == ts.compare(ts.Beta.from_counts([10, 30], 100), control=None).to_dict()
    assert "Lift" not in str(batch[3, 0])
    assert batch.champion.shape == (15, 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        batch.level = 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["A"]}, "1 names for 2 arms"),
        ({"names": ["A", "A"]}, "two arms are named 'A'"),
        ({"control": "C"}, r"'C' is not among the arms \['A', 'B'\]"),
        ({"control": 2}, "numbered 0 to 1"),
        ({"level": 95}, "level must be between 0 and 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ts.compare(SYNTHS, **options)


def test_command_takes_its_options(capsys):
    assert main(["compare", "a=b=197/500", "B=93/2e2", "--prior=2,3", "--control=B", "--minimize", "--json"]) == 0
    want = ts.compare(ts.Beta.from_counts([197, 93], [500, 200], (2, 3)), ["a=b", "B"], "B", minimize=True)
    assert json.loads(capsys.readouterr().out) == want.to_dict()


BAD_COMMANDS = [
    ("A=1/10 B=120/100", "arm 'B' has 120 successes in 100 trials; successes cannot exceed trials"),
    ("A=1/10 B=nan/100", "arm 'B' has nan successes"),
    ("A=1/10 B=1/inf", "arm 'B' has 1 successes in inf trials"),
    ("A=1/10 B=1/1e15", "arm 'B' has b = "),
    ("A=1/10 B=1/1.000", "no separators"),
    ("A=1/10 B=1/1,000", "cannot read the arm 'B=1/1,000'"),
    ("1/10", "NAME=SUCCESSES/TRIALS"),
    ("A=1/10 --prior 0,1", "prior's shapes"),
    ("A=1/10 --prior 3", "two shapes"),
    ("A=1/10 --control Z", "'Z' is not among"),
]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [BAD_COMMANDS[0], *(pytest.param(*case, marks=pytest.mark.slow) for case in BAD_COMMANDS[1:])],
)
def test_command_exits_2_without_a_traceback(arguments, message):
    run = subprocess.run(
        [sys.executable, "-m", "tossup", "compare", *arguments.split()], capture_output=True, text=True
    )
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr
    assert "Traceback" not in run.stderr
