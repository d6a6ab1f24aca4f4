"""Eligible arms, slates and keys, for both kinds of bandit."""

import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts

pytestmark = pytest.mark.kernels
ARMS = 6


def trained(kind, **options):
    """The same calls for each kind, with a linear bandit's features filled in."""
    rng = np.random.default_rng(0)
    x = [np.array([0.5, -1])] * (kind == "linear")
    bandit = (
        ts.LinearBandit(range(ARMS), 2, rng=1, **options)
        if x
        else ts.Bandit(range(ARMS), reward=kind, rng=1, **options)
    )
    for arm in range(ARMS):
        bandit.update_batch(arm, *[rng.normal(size=(60, 2))] * len(x), np.arange(60) < 15 + arm)
    names = ["choose", "choose_with_probability", "rank", "rank_with_probability", "allocation"]
    calls = {name: partial(getattr(bandit, name), *x) for name in names}
    scores = partial(bandit.scores, *x) if x else lambda: bandit.posterior
    return SimpleNamespace(
        **calls, itself=bandit, scores=scores, update=lambda arm, reward: bandit.update(arm, *x, reward)
    )


@pytest.fixture(params=["binary", "real", "linear"])
def kind(request):
    return request.param


def assert_spread(choices, shares):
    counts = np.bincount(choices, minlength=ARMS)
    assert not counts[shares == 0].any()
    assert shares.max() == 1 or stats.chisquare(counts[shares > 0], len(choices) * shares[shares > 0]).pvalue > 1e-3


@pytest.mark.parametrize("floor", [0, 0.1])
@pytest.mark.parametrize("among", [None, [4, 0, 2, 4], {1}, np.array([5, 0])])
def test_choices_among_some_arms_follow_their_own_race(kind, floor, among):
    bandit = trained(kind, min_share=floor)
    places, expected = sorted(set(range(ARMS) if among is None else among)), np.zeros(ARMS)
    race = ts.prob_best(bandit.scores()[places]) if len(places) > 1 else 1
    expected[places] = floor + (1 - len(places) * floor) * race
    assert_allclose(bandit.allocation(among=among), expected, rtol=0, atol=1e-9)
    assert_spread([bandit.choose(among=among) for _ in range(30_000)], expected)
    assert_spread([bandit.choose(among=among, key=f"user {i}") for i in range(30_000)], expected)
    assert_spread([bandit.rank(len(places), among=among)[0] for _ in range(10_000)], expected)
    for key in (None, 1, 2):
        arm, probability = bandit.choose_with_probability(among=among, key=key)
        assert probability == pytest.approx(expected[arm], abs=1e-9)


def test_retired_arms_are_passed_over(kind):
    bandit = trained(kind)
    bandit.itself.retire_arm(5)
    bandit.itself.delete_arm(4)
    assert {bandit.choose(among=[0, 4, 5]) for _ in range(50)} == {0}


def test_a_slate_is_the_order_of_one_draw(kind):
    bandit = trained(kind)
    order = np.argsort(-bandit.scores().sample(400_000, rng=2), axis=1)
    shares = np.array([np.bincount(place) for place in order.T]) / len(order)
    for keys in ([None] * 10_000, range(10_000)):
        slates = np.array([bandit.rank(3, key=key) for key in keys])
        assert all(len(set(slate)) == 3 for slate in slates)
        for place in range(3):
            assert_spread(slates[:, place], shares[place])
    weights = np.zeros((3, ARMS))
    for _ in range(30):
        slate, chances = bandit.rank_with_probability(3, draws=20_000)
        assert chances[0] == pytest.approx(bandit.allocation()[slate[0]])
        assert_allclose(chances, shares[range(3), slate], rtol=0, atol=0.015)
    for _ in range(20_000):  # even with few draws, weights are right on average
        slate, chances = bandit.rank_with_probability(3, draws=100)
        weights[range(3), slate] += 1 / np.array(chances) / 20_000
    assert_allclose(weights, 1, rtol=0, atol=0.1)


def test_few_keys_move_when_the_evidence_changes_a_little(kind):
    bandit = trained(kind)
    before, shares = np.array([bandit.choose(key=key) for key in range(20_000)]), bandit.allocation()
    bandit.update(2, 1)
    moved = np.mean(before != [bandit.choose(key=key) for key in range(20_000)])
    assert moved < 2 * np.abs(bandit.allocation() - shares).sum() / 2 + 0.01


def test_a_key_keeps_its_arm_when_another_leaves(kind):
    bandit = trained(kind, min_share=0)
    for key in range(500):
        arm = bandit.choose(key=key)
        assert bandit.choose(key=key, among=[(arm + 1) % ARMS, arm]) == arm


def test_different_bandits_assign_keys_independently():
    keyed = ts.Bandits(["a", "b"])
    for pair in ([ts.Bandit(["a", "b"]) for _ in range(2)], [keyed["one"], keyed["two"]]):
        assert np.mean([pair[0].choose(key=k) == pair[1].choose(key=k) for k in range(20_000)]) == pytest.approx(
            0.5, abs=0.02
        )


def test_a_key_has_the_same_arm_in_any_process_and_on_any_build(kind):
    bandit = trained(kind)
    call = (
        "LinearBandit.from_json(input()).choose, [0.5, -1]" if kind == "linear" else "Bandit.from_json(input()).choose"
    )
    script = (
        f"import functools, tossup; f = functools.partial(tossup.{call}); print([f(key=f'é{{i}}') for i in range(300)])"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7", "TOSSUP_ISA": "baseline"}
    found = subprocess.check_output(
        [sys.executable, "-c", script], input=bandit.itself.to_json(), text=True, env=environment
    )
    assert found.strip() == str([bandit.choose(key=f"é{i}") for i in range(300)])


def test_workers_agree_on_keys_once_they_have_synced():
    shared, *workers = (ts.Bandit(["a", "b", "c"]) for _ in range(3))
    for worker in workers:
        worker.rebase(shared.to_json())
    assert all(workers[0].choose(key=key) == workers[1].choose(key=key) for key in range(200))
