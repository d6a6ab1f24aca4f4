import multiprocessing
import os
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tossup as ts


def trained(counts=((4, 90), (9, 80), (6, 70)), **options):
    bandit = ts.Bandit(range(len(counts)), **options)
    for arm, (successes, trials) in enumerate(counts):
        bandit.update_counts(arm, successes, trials)
    return bandit


def with_revenue(scale=1.0, origin=0.0, **options):
    bandit, rng = ts.Bandit(range(3), reward="real", **options), np.random.default_rng(0)
    for arm, size in enumerate([3, 40, 300]):
        bandit.update_batch(arm, origin + scale * rng.exponential(10, size))
    return bandit


def assert_chooses(bandit, shares):
    counts = np.bincount(bandit.choose(100_000), minlength=len(shares))
    assert stats.chisquare(counts, 100_000 * np.asarray(shares)).pvalue > 1e-3


@pytest.mark.kernels
@pytest.mark.parametrize(
    "bandit",
    [
        trained(rng=1),
        trained(min_share=0.2, rng=1),
        trained([(0, 0), (0, 3), (1, 9)], prior=(0.05, 0.5), rng=1),
        trained([(40 + i % 5, 1000) for i in range(150)], rng=1),
        with_revenue(rng=1),
    ],
    ids=["plain", "floor", "small shapes", "many arms", "real"],
)
def test_choices_follow_the_exact_allocation(bandit):
    floor, shares = bandit.min_share, bandit.allocation()
    assert_allclose(shares, floor + (1 - len(shares) * floor) * ts.prob_best(bandit.posterior))
    assert_chooses(bandit, shares)
    arm, probability = bandit.choose_with_probability()
    assert probability == shares[arm]


@pytest.mark.kernels
def test_ties_never_favour_the_first_arm():
    assert_chooses(trained([(200, 200)] * 2, prior=(0.01, 0.01), rng=1), [0.5, 0.5])
    constant = ts.Bandit(range(2), reward="real", rng=1)
    for arm in range(2):
        constant.update_batch(arm, [1e9] * 1000)
    assert_chooses(constant, [0.5, 0.5])


def test_every_way_of_recording_agrees():
    one, counts, late, batch = (ts.Bandit(["a", "b"], prior=ts.Beta(2, 3)) for _ in range(4))
    for reward in (1, 0, True, np.float32(0)):
        one.update("a", reward)
    counts.update_counts("a", successes=2, trials=4)
    late.update_counts("a", trials=4)
    late.update("a", 1, counted=True)
    late.update_counts("a", successes=1)
    batch.update_batch(np.str_("a"), np.array([1, 0, 1, 0], np.uint8))
    assert one.posterior == counts.posterior == late.posterior == batch.posterior == ts.Beta([4, 2], [5, 3])
    assert "Beta(2, 3)" in str(ts.compare(one.posterior, one.arms))


def test_real_rewards_may_come_after_their_impressions():
    late, direct = (ts.Bandit(["a"], reward="real", prior=(0, 50)) for _ in range(2))
    late.update_counts("a", trials=5)
    late.update("a", 30, counted=True)
    late.update_batch("a", [12], counted=True)
    direct.update_batch("a", [0, 0, 30, 12, 0])
    values = np.array([0, 0, 30, 12, 0, 0, 50])
    for posterior in (late.posterior, direct.posterior):
        assert_allclose(
            [posterior.df[0], posterior.loc[0], posterior.scale[0]], [7, values.mean(), values.std() / 7**0.5]
        )


def test_real_rewards_are_free_of_unit_and_origin():
    for other in (with_revenue(scale=1e-6), with_revenue(origin=1e9)):
        assert_allclose(other.allocation(), with_revenue().allocation(), rtol=0, atol=1e-6)


def test_an_arm_that_has_paid_only_zeros_is_explored_as_a_beta_would_be():
    bandit = ts.Bandit(["known", "unlucky"], reward="real")
    bandit.update_batch("known", [50] * 30 + [0] * 970)
    bandit.update_batch("unlucky", [0] * 60)
    assert_allclose(bandit.allocation(), trained([(30, 1000), (0, 60)]).allocation(), rtol=0, atol=0.02)


def test_a_reward_may_reach_the_shared_state_before_its_impression():
    shared, shown, paid = (ts.Bandit(["a"], (1, 1)) for _ in range(3))
    shown.update_counts("a", trials=3)
    paid.update("a", 1, counted=True)
    for worker in (paid, shown):
        shared.merge(worker.take_delta())
        shared = ts.Bandit.from_json(shared.to_json())
    assert shared.posterior == ts.Beta([2], [3])


def test_with_decay_a_late_reward_fades_with_its_trial():
    now = [0.0]
    late, prompt = (ts.Bandit(["a"], half_life=1, clock=lambda: now[0]) for _ in range(2))
    late.update_counts("a", trials=100)
    prompt.update_counts("a", 31, 100)
    now[0] = 2.0
    with pytest.raises(ValueError, match="when="):
        late.update("a", 1, counted=True)
    late.update("a", 1, counted=True, when=0)
    late.update_counts("a", successes=30, when=0)
    assert late.evidence() == prompt.evidence()


def test_with_decay_an_outlier_is_forgotten():
    now = [0.0]
    bandit = ts.Bandit(["a", "b"], reward="real", half_life=1, clock=lambda: now[0])
    bandit.update("a", 1e6)
    old = bandit.to_json()
    now[0] = 60.0
    for arm, reward in [("a", 10), ("b", 20)]:
        bandit.update_batch(arm, [reward] * 500)
    bandit.rebase(old)
    assert_allclose(bandit.posterior.loc, [10, 20], rtol=0.01)


def test_arms_come_and_go():
    bandit = trained(prior=(1, 1), rng=1)
    bandit.retire_arm(1)
    bandit.add_arm("new")
    bandit.update(1, 1)  # a late reward
    assert set(bandit.choose(5000)) == set(bandit.arms) == {0, 2, "new"}
    restored = ts.Bandit.from_json(bandit.to_json())
    restored.add_arm(1)
    assert restored.posterior[-1] == ts.Beta(11, 72)


def test_decay_halves_evidence_and_follows_a_drift():
    now = [0.0]
    bandit = trained([(40, 100), (10, 100)], prior=(1, 1), half_life=10, clock=lambda: now[0])
    delta = bandit.take_delta()
    now[0] = 20.0
    assert bandit.posterior == ts.Beta([11, 3.5], [16, 23.5])
    late = ts.Bandit(range(2), (1, 1), half_life=10, clock=lambda: now[0])
    late.merge(delta)
    assert late.posterior == bandit.posterior
    bandit.update_counts(0, 10, 100)
    bandit.update_counts(1, 40, 100)
    assert bandit.allocation()[1] > 0.99


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.update("zebra", 1), "there is no arm 'zebra'"),
        (lambda b: b.update(0, 2), "must be 0 or 1"),
        (lambda b: b.update(0, np.nan), "reward nan"),
        (lambda b: b.update(0, "1"), "one real number"),
        (lambda b: b.update_batch(0, [1, 1, 0.5]), "reward 0.5"),
        (lambda b: b.update_counts(0, 100, 2), "104 successes in 92 trials"),
        (lambda b: b.update_counts(0, -1, 2), "cannot be negative"),
        (lambda b: b.update_counts(0, 1, np.inf), "must be finite"),
        (lambda b: b.update_counts(0, 1, 1e13), "limit"),
        (lambda b: b.add_arm(0), "two arms are named 0"),
        (lambda b: b.add_arm("fourth"), "4 arms cannot each have a min_share"),
        (lambda b: b.retire_arm(9), "no arm 9"),
        (lambda b: b.choose(-1), "negative"),
        (lambda b: b.choose(10**12), "over 100,000,000"),
        (lambda b: b.spawn(10**9), "at most 1,000,000"),
        (lambda b: b.choose(among=[0, 9]), "no arm 9"),
        (lambda b: b.choose(among=[]), "no arm among"),
        (lambda b: b.choose(among="ab"), "must be a list"),
        (lambda b: b.choose(among=np.array([True, False, True])), "not be a mask"),
        (lambda b: b.choose(key=1.5), "a key must be"),
        (lambda b: b.rank(0), "k must be"),
        (lambda b: b.rank(3, among=[0, 1, 1]), "more arms than the 2 eligible"),
        (lambda b: setattr(b, "min_share", 0.5), "3 arms cannot each"),
        (lambda b: b.merge(with_revenue().take_delta()), "reward='real'"),
        (lambda b: b.merge(b.to_json()), "format 'tossup.bandit.delta'"),
    ],
)
def test_a_bad_call_changes_nothing(call, message):
    bandit = trained(min_share=0.3)
    before = bandit.to_json()
    with pytest.raises((ValueError, TypeError), match=message):
        call(bandit)
    assert bandit.to_json() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("seed", [None, 1])
def test_a_fork_reseeds_unless_seeded_and_what_was_unsent_counts_once(seed):
    bandit, context = trained(rng=seed), multiprocessing.get_context("fork")
    bandit.choose()
    queue = context.SimpleQueue()
    for _ in range(2):
        child = context.Process(target=lambda: queue.put((tuple(bandit.choose(200)), bandit.take_delta())))
        child.start()
        child.join()
    choices, deltas = zip(queue.get(), queue.get(), strict=True)
    assert len({*choices, tuple(bandit.choose(200))}) == (3 if seed is None else 1)
    shared = ts.Bandit([])
    for delta in (*deltas, bandit.take_delta()):
        shared.merge(delta)
        assert shared.evidence() == bandit.evidence()


def test_spawned_and_restored_bandits_choose_independently():
    first, again = ([child.choose(100) for child in trained(rng=1).spawn(2)] for _ in range(2))
    assert first == again
    assert first[0] != first[1]
    state, pickled = trained(rng=1).to_json(), pickle.dumps(trained(rng=1))
    assert len({ts.Bandit.from_json(state).choose() for _ in range(200)}) > 1
    assert len({pickle.loads(pickled).choose() for _ in range(200)}) > 1


def test_the_request_path_allocates_nothing_that_lasts():
    bandit = trained([(1, 9)] * 300)
    tracemalloc.start()
    for _ in range(5000):
        bandit.update(bandit.choose(), 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000
