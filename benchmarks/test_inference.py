import itertools
import json
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from scipy import special

import tossup as ts
from tossup.inference.summary import rank_normalised_r_hat_and_ess

import baselines
import samplers
from contenders import best, contenders, fresh, peer, today, yardstick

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


def media(request, size):
    """Four channels' spending over 156 weeks, with 8 lags of adstock and Hill's saturation."""
    rng = np.random.default_rng(0)
    spend = rng.gamma(1, 0.4, (size(156, 30) + 7, 4))
    lagged = np.lib.stride_tricks.sliding_window_view(spend, 8, axis=0)[..., ::-1].copy()
    weights = np.array([0.2, 0.4, 0.6, 0.7])[:, None] ** np.arange(8)
    stock = (lagged * weights / weights.sum(axis=1, keepdims=True)).sum(axis=2)
    response = 1 / (1 + (stock / [0.3, 0.5, 0.4, 0.6]) ** -np.array([1.5, 2, 1.2, 1.8]))
    return "media", {"lagged": lagged, "y": 1 + response @ [1, 0.8, 0.6, 1.2] + rng.normal(0, 0.1, len(lagged))}


MODELS = {
    "Eight schools": lambda request, size: ("schools", SCHOOLS),
    "kidiq": kidiq,
    "Rat tumours, uncollapsed": rats,
    "1,000 Beta-binomial segments": segments,
    "Logistic regression, 10,000 rows by 5": logistic,
    "A media-mix model, 156 weeks": media,
}


def needs(contender):
    for package in {"nutpie": ["nutpie", "pymc"], "NumPyro": ["numpyro"]}.get(contender.label, []):
        pytest.importorskip(package)


def worst_effective_size(draws):
    traces = (np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0) for values in draws.values())
    return min(rank_normalised_r_hat_and_ess(trace)[1] for trace in itertools.chain(*traces))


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


COMPILED, RNG = ts.compile_model(rockets_model), ts.random.default_rng(1)


def rockets(size, model=rockets_model):
    particles = ts.infer(model, size, "importance", rng=RNG)
    return particles.mean("a_wins"), particles.std_error("a_wins"), particles.ess, particles.log_evidence


def compiled_rockets(size):
    return rockets(size, COMPILED)


def measure_rockets(measure, contender, how, size):
    *summary, log_evidence = measure(f"Two rockets, {size:,} particles, {how}", contender.run, size)
    chance, error, _ = summary
    assert chance == pytest.approx(101 / 1751, abs=5 * max(error, 2 / size**0.5))
    assert log_evidence == pytest.approx(-np.log(202), abs=25 / size**0.5)


@contenders(
    rockets,
    best("the likelihood written out", baselines.rockets_written_out),
    today("`scipy.stats`", baselines.rockets_by_scipy),
)
@pytest.mark.parametrize("particles", [10**4, 10**6])
def test_rockets(measure, contender, particles):
    measure_rockets(measure, contender, "from the bare function", particles)


@contenders(compiled_rockets, best("the likelihood written out", baselines.rockets_written_out))
def test_compiled_rockets(measure, contender):
    measure_rockets(measure, contender, "compiled once", 10**4)


def hierarchy(m, buyers, users):
    mu, tau = m.simulate("mu", ts.Normal(-3, 2)), m.simulate("tau", ts.HalfNormal(1))
    m.observe(buyers, ts.Binomial(users, logits=m.simulate("logits", ts.Normal(mu, tau), size=5)))


def new_segments(seed):
    rng = np.random.default_rng(seed)
    users = rng.integers(10, 3000, 5)
    return {"users": users, "buyers": rng.binomial(users, special.expit(rng.normal(-3, 0.4, 5)))}


HIERARCHY = ts.compile_model(hierarchy, new_segments(0))


def fit(model, data):
    return ts.infer(model, 1000, data=data, rng=RNG).mean("mu")


@contenders(partial(fit, HIERARCHY), yardstick("the bare function", partial(fit, hierarchy)))
@pytest.mark.any_build
def test_refit(measure, contender):
    found = measure("Refitting five segments, 1,000 draws", fresh(contender.run, list(map(new_segments, range(100)))))
    assert found == pytest.approx(-3, abs=1)
