"""Each example runs, and gives its known answer."""

import re
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose


def run(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_synthesisers():
    assert_allclose(run("synthesisers")["decision"].expected_loss, [3.581547193453027, 2.035335998628366])


def test_film_poster():
    example = run("film_poster")
    assert example["comparison"].summary.startswith("No arm is clearly best")
    for particles in example["results"].values():
        assert abs(particles.mean("b_wins") - 0.8327336) < 4 * particles.std_error("b_wins")


def test_rockets():
    particles = run("rockets")["particles"]
    assert_allclose([particles.mean("a_wins"), particles.log_evidence], [101 / 1751, -5.308268], rtol=0.05)


def test_launch_insurance():
    example = run("launch_insurance")
    assert_allclose(example["decision"].expected_loss, [1, 10])
    assert_allclose(example["sampled"].expected_loss, [1, 10], rtol=0.03)
    assert [prior for prior, action in example["choices"].items() if action == "go bare"] == [(1, 47), (0.05, 0.05)]


@pytest.mark.usefixtures("data")
def test_pooled_rockets():
    particles = run("pooled_rockets")["particles"]
    assert_allclose(
        [particles.mean(name) for name in ("mu", "s", "delta_fails")], [0.12880, 5.5706, 0.08268], rtol=0.02
    )


@pytest.mark.usefixtures("data")
def test_upworthy():
    example = run("upworthy")
    assert (len(example["tests"]), example["clear"], (example["tests"]["best"] > 0.95).sum()) == (4873, 655, 655)
    assert_allclose([example["prior"].a, example["prior"].b], [2.07456, 129.672], rtol=1e-5)
    assert example["mismatches"].to_numpy().tolist() == [[17, 3771], [736, 1102]]


def test_five_arms():
    results = run("five_arms")["results"]
    assert results["thompson"].mean_conversions_lost < results["even"].mean_conversions_lost / 2


def test_threshold_sweep():
    sweep = run("threshold_sweep")["sweep"]
    assert sweep.wrong_winner_rate[0] > 0.25
    assert sweep.wrong_winner_rate[-1] == 0


@pytest.mark.usefixtures("data")
def test_later_winners_keep_their_promises(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["learn_lifts.py"])
    example = run("learn_lifts")
    example["plt"].close("all")
    (apart, apart_error), (pooled, error) = re.findall(r"claim (\S+) times.*error (\S+)", capsys.readouterr().out)
    assert float(apart) > 1.9
    assert 0.85 < float(pooled) < 1.15
    assert float(error) < 0.55 * float(apart_error)


@pytest.mark.usefixtures("data")
@pytest.mark.filterwarnings("ignore::tossup.UnreliableEstimateWarning")
def test_open_bandit():
    example = run("open_bandit")
    assert len(set(example["slate"]) & set(example["in_stock"])) == 3
    assert example["result"].policies[1].value == pytest.approx(example["later"]["click"].mean())
    assert example["result"].interval[0] < example["result"].value < example["result"].interval[1]
