import itertools
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import tossup as ts
from tossup.inference.summary import diagnose

import baselines
import samplers
from contenders import best, contenders, peer, today

SAMPLERS = samplers.by_tossup, peer("nutpie", samplers.by_nutpie), peer("NumPyro", samplers.by_numpyro)
QUIET = pytest.mark.filterwarnings("ignore", "error::tossup.UnreliableEstimateWarning")  # the peers have many
SCHOOLS = {"y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), "errors": np.array([15.0, 10, 16, 11, 9, 11, 10, 18])}


def kidiq(request, size):
    file = request.getfixturevalue("data") / "posteriordb/kidiq-kidscore_momiq.json"
    data = json.loads(file.read_bytes())["data"]
    return "linear", {"x": np.c_[np.ones(data["N"]), data["mom_iq"]], "y": np.array(data["kid_score"], float)}


def rats(request, size):
    tumours, rats = np.loadtxt(request.getfixturevalue("data") / "rat_tumor_data.txt", skiprows=3, dtype=int).T
    return "groups", {"successes": tumours, "trials": rats}


def segments(request, size):
    rng = np.random.default_rng(0)
    trials = rng.integers(20, 2000, size(1000, 30))
    return "groups", {"successes": rng.binomial(trials, rng.beta(5, 95, len(trials))), "trials": trials}


def logistic(request, size):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(rows := size(10_000, 300)), rng.normal(size=(rows, 4))]
    return "logistic", {"x": x, "y": rng.binomial(1, special.expit(x @ [-1, 1, -0.5, 0.2, 0]))}


MODELS = {
    "Eight schools": lambda request, size: ("schools", SCHOOLS),
    "kidiq": kidiq,
    "Rat tumours, uncollapsed": rats,
    "1,000 Beta-binomial segments": segments,
    "Logistic regression, 10,000 rows by 5": logistic,
}


def needs(contender):
    for package in {"nutpie": ["nutpie", "pymc"], "NumPyro": ["numpyro"]}.get(contender.label, []):
        pytest.importorskip(package)


def worst_effective_size(draws):
    traces = (np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0) for values in draws.values())
    return min(diagnose(trace)[1] for trace in itertools.chain(*traces))


@contenders(*SAMPLERS)
@pytest.mark.parametrize("work", MODELS)
@pytest.mark.benchmark(timer=time.process_time, min_rounds=3, warmup=False)
@pytest.mark.any_build
@QUIET
def test_effective_draws(measure, contender, work, request, size):
    needs(contender)
    name, data = MODELS[work](request, size)
    sample, seeds, runs = contender.run(name, data), itertools.count(1), []
    measure(
        f"{work}, per effective draw",
        lambda: runs.append(sample(next(seeds))),
        per=lambda _: np.median([worst_effective_size(run) for run in runs[:25]]),
    )
    for latent, ours in samplers.by_tossup(name, data)(0).items():
        assert (abs(runs[0][latent].mean(axis=(0, 1)) - ours.mean(axis=(0, 1))) < 0.2 * ours.std(axis=(0, 1))).all()


@contenders(*SAMPLERS)
@pytest.mark.benchmark(min_rounds=3, warmup=False)
@pytest.mark.any_build
@QUIET
def test_cold_start(measure, contender, tmp_path):
    """After the first round, nutpie finds much of its compiled code in PyTensor's cache."""
    needs(contender)
    np.savez(tmp_path / "data.npz", **SCHOOLS)
    command = [sys.executable, samplers.__file__, contender.run.__name__, "schools", tmp_path / "data.npz"]
    total = measure("Eight schools, from a cold interpreter", subprocess.check_output, command)
    assert float(total) == pytest.approx(8.06, abs=0.4)


def rockets_model(m):
    a, b = m.simulate("a", ts.Beta(1, 1)), m.simulate("b", ts.Beta(1, 1))
    m.observe(1, ts.Binomial(1, a))
    m.observe(98, ts.Binomial(100, b))
    return {"a_wins": a > b}


def rockets(size):
    particles = ts.infer(rockets_model, size, "importance", rng=1)
    return particles.mean("a_wins"), particles.std_error("a_wins"), particles.ess, particles.log_evidence


@contenders(
    rockets,
    best("the likelihood written out", baselines.rockets_written_out),
    best("the same, keeping the particles", baselines.rockets_kept),
    today("`scipy.stats`", baselines.rockets_by_scipy),
)
def test_rockets(measure, contender):
    *summary, log_evidence = measure("Two rockets, by importance sampling", contender.run, 10**6)
    *expected, expected_log_evidence = rockets(10**6)
    assert_allclose(summary, expected, rtol=0.1, atol=0)
    assert_allclose(log_evidence, expected_log_evidence, rtol=0, atol=0.03)
