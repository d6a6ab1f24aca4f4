import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import tossup as ts

from strategies import magnitudes

SYNTHS = ts.Beta.from_counts([197, 93], [500, 200])
FEE = ts.Regret(value=50, cost=[0, 2])


def test_regret_with_a_licence_fee():
    decision = ts.decide(SYNTHS, FEE)
    assert_allclose(decision.expected_loss, [3.581547193453027, 2.035335998628366], rtol=1e-10)
    assert (decision.action, decision.runner_up, decision.std_error.tolist()) == (1, 0, [0, 0])
    assert "Choose 1: it saves 1.55 on average over 0" in str(decision)
    assert json.loads(json.dumps(decision.to_dict()))["action"] == 1


def test_regret_in_batches_and_from_draws():
    batch = ts.decide(SYNTHS[np.array([[0, 1], [0, 1], [1, 0]])], ts.Regret([50, 5, 50], [0, 2]))
    assert batch.action.tolist() == batch.to_dict()["action"] == [1, 0, 0]
    assert "3 separate decisions" in str(batch)
    sampled = ts.decide(SYNTHS.sample(20_000, rng=1), FEE)
    assert (np.abs(sampled.expected_loss - batch.expected_loss[0]) < 4 * sampled.std_error).all()
    assert ts.decide(SYNTHS, ts.Regret(minimize=True)).action == 0


@settings(max_examples=30)
@given(magnitudes(-1.3, 7), magnitudes(-1, 7), st.floats(1e-4, 0.9999))
def test_steps_and_kinks_are_integrated_to_1e_8(a, b, q):
    posterior = ts.Beta(a, b)
    edge = min(posterior.ppf(q), 1 - 1e-6)
    losses = {"step": lambda p: p > edge, "kink": lambda p: np.maximum(p - edge, 0), "square": lambda p: p * p}
    kink = posterior.mean() * stats.beta(a + 1, b).sf(edge) - edge * posterior.sf(edge)
    got = ts.decide(posterior, losses).expected_loss
    assert_allclose(got[[0, 2]], [posterior.sf(edge), posterior.var() + posterior.mean() ** 2], rtol=1e-8, atol=1e-13)
    assert got[1] == pytest.approx(kink, rel=1e-8, abs=1e-12 * posterior.mean())  # the closed form cancels


@pytest.mark.parametrize(
    ("posterior", "function", "want"),
    [
        (ts.StudentT(1.5, 3, 2), lambda x: x, 3),
        (ts.StudentT(3), np.abs, 2 * np.sqrt(3) / np.pi),
        (ts.Normal(0, 1), lambda x: np.exp(5 * x), np.exp(12.5)),
        (ts.Normal(1e9, 10), lambda x: (x - 1e9) ** 2, 100),
        (ts.Gamma(3, 2), np.log, 1.5 - np.euler_gamma - np.log(2)),
        (ts.Uniform(0, 1), lambda x: np.floor(100 * x), 49.5),
        (ts.Uniform(0, 1), lambda x: (x > 0.3) & (x < 0.301), 0.001),
        (ts.Beta(2, 3).predictive(10), lambda k: k * k, 22),
        (ts.Normal(0, 1), lambda x: (x > 3.2) & (x < 3.21), stats.norm.sf(3.2) - stats.norm.sf(3.21)),
        (ts.Beta(1000, 1e9), lambda p: p, 1000 / (1e9 + 1000)),
        (ts.Beta(3, 2), lambda p: -np.log1p(-p), 1 / 2 + 1 / 3 + 1 / 4),
        (ts.Normal(0, 1), lambda x: x > 0, 0.5),
        (ts.Beta(7, 7), lambda p: p >= 0.5, 0.5),
        (ts.Poisson(4), lambda k: k == 0, np.exp(-4)),
    ],
)
def test_expectations_match_closed_forms(posterior, function, want):
    assert ts.decide(posterior, {"act": function}).expected_loss[0] == pytest.approx(want, rel=1e-8)


def test_several_parameters_are_sampled_with_an_error():
    losses = {"A": lambda p: 50 * (p.max(axis=1) - p[:, 0]), "B": lambda p: 50 * (p.max(axis=1) - p[:, 1]) + 2}
    decision = ts.decide(SYNTHS, losses, rng=1)
    assert (np.abs(decision.expected_loss - ts.decide(SYNTHS, FEE).expected_loss) < 4 * decision.std_error).all()
    named = ts.decide({"p": ts.Beta(1, 4), "cost": ts.Gamma(50, 1)}, {"bare": lambda v: v["p"] * v["cost"]}, rng=1)
    assert abs(named.expected_loss[0] - 10) < 4 * named.std_error[0] < 0.2


@pytest.mark.parametrize("posterior", [ts.Beta(2, 3), SYNTHS], ids=["integrated", "sampled"])
@pytest.mark.parametrize(
    "function",
    [
        lambda p: np.log(p - 0.4).reshape(len(p), -1)[:, 0],
        lambda p: p[:3],
        lambda p: p.mean(),
        lambda p: p.max() - p.reshape(len(p), -1)[:, 0],
        lambda p: np.nan,
    ],
)
def test_a_faulty_loss_names_its_action(posterior, function):
    with pytest.raises(ValueError, match="action 'odd'"):
        ts.decide(posterior, {"fine": lambda p: 0, "odd": function})


@pytest.mark.parametrize(
    ("posterior", "function"),
    [(ts.StudentT(2), np.square), (ts.Beta(4, 1), lambda p: p / (1 - p)), (ts.Beta(3, 0.1), lambda p: -np.log1p(-p))],
)
def test_a_loss_that_is_infinite_or_beyond_floats_is_refused(posterior, function):
    with pytest.raises(ValueError, match=r"action 'odd'.*may be infinite"):
        ts.decide(posterior, {"odd": function})


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("trials", [0, 1, [40, 7], 300])
def test_value_of_more_trials_matches_enumeration(trials, minimize):
    posterior, loss = ts.Beta([5, 3.5], [20, 11]), ts.Regret(50, [0, 0.7], minimize=minimize)
    payoffs, chances = [], []
    for a, b, n, cost in zip(posterior.a, posterior.b, np.broadcast_to(trials, 2), loss.cost, strict=True):
        k = np.arange(n + 1)
        payoffs.append((-50 if minimize else 50) * (a + k) / (a + b + n) - cost)
        chances.append(stats.betabinom(n, a, b).pmf(k))
    want = chances[0] @ np.maximum.outer(*payoffs) @ chances[1] - max(map(np.dot, payoffs, chances))
    assert ts.value_of_information(posterior, loss, trials) == pytest.approx(want, abs=1e-11)


@pytest.mark.kernels
@pytest.mark.parametrize("posterior", [SYNTHS, ts.Beta([0.4, 2], [0.7, 0.3])])
def test_value_of_perfect_information_matches_quadrature(posterior):
    first, second = (stats.beta(a, b) for a, b in zip(posterior.a, posterior.b, strict=True))
    area = integrate.quad(lambda y: 1 - first.cdf(y) * second.cdf(y + 0.04), 0, 1, points=[0.4, 0.96], epsabs=1e-12)[0]
    want = 50 * (area - max(first.mean(), second.mean() - 0.04))
    assert ts.value_of_information(posterior, FEE) == pytest.approx(want, abs=1e-8)
    sampled = ts.value_of_information(posterior.sample(50_000, rng=1), FEE)
    assert abs(sampled - want) < 4 * sampled.std_error


@pytest.mark.parametrize(
    "posterior", [ts.Beta([20, 22, 19], 80), ts.Gamma([20, 22, 19], 80), ts.StudentT(30, [1, 1.1, 0.9], 0.2)]
)
def test_more_trials_are_worth_more_up_to_perfect_information(posterior):
    loss = ts.Regret(100, [0, 1, 0])
    worth = [ts.value_of_information(posterior, loss, n) for n in (0, 30, 300, 300_000, None)]
    assert worth[0] == pytest.approx(0, abs=1e-12)
    assert (np.diff(worth) > 0).all()
    assert worth[-2] == pytest.approx(worth[-1], rel=1e-3)


def test_bad_losses():
    with pytest.raises(ValueError, match="a cost for each arm"):
        ts.decide(SYNTHS, ts.Regret(1, [1, 2, 3]))
    with pytest.raises(ValueError, match="value must be positive"):
        ts.Regret(-1)
    with pytest.raises(ValueError, match="too many outcomes"):
        ts.value_of_information(SYNTHS, FEE, 1e12)


@pytest.mark.parametrize(
    ("posterior", "loss"),
    [
        (ts.Normal(1, 1), lambda x: 1 / x),
        (ts.Normal(3, 1), lambda x: x**-2),
        (ts.Beta(3, 7), lambda p: 1 / abs(p - 0.3)),
    ],
)
def test_a_pole_is_refused(posterior, loss):
    with pytest.raises(ValueError, match=r"action 'a' (has a pole|is -?inf)"):
        ts.decide(posterior, {"a": loss})
