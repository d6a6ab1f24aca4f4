"""A linear bandit of 10 arms and 20 features. Each maker gives a function that serves many visitors."""

import itertools

import numpy as np
import pytest

import tossup as ts

from baselines import RNG
from contenders import best, contenders, peer

ARMS, FEATURES = 10, 20
_rng = np.random.default_rng(0)
X = _rng.normal(size=(3000, FEATURES))
MEANS, SHOWN = X @ _rng.normal(0, 0.25, (FEATURES, ARMS)), _rng.integers(ARMS, size=len(X))
Y = MEANS[range(len(X)), SHOWN] + _rng.normal(0, 0.5, len(X))
VISITORS = list(X[:200])
TEXTS = [" ".join(f"f{i}:{value:.5g}" for i, value in enumerate(x)) for x in X]
REPORTS = list(zip(SHOWN.tolist(), X, Y.tolist(), strict=True))


def trained():
    bandit = ts.LinearBandit(range(ARMS), FEATURES)
    for arm in range(ARMS):
        bandit.update_batch(arm, X[arm == SHOWN], Y[arm == SHOWN])
    return bandit


def numpy_model():
    covariances = np.array(
        [np.linalg.inv(np.eye(FEATURES) + X[arm == SHOWN].T @ X[arm == SHOWN]) for arm in range(ARMS)]
    )
    return np.array([covariances[arm] @ X[arm == SHOWN].T @ Y[arm == SHOWN] for arm in range(ARMS)]), covariances


def chooser():
    choose = trained().choose
    return lambda: [choose(x) for x in VISITORS]


def numpy_chooser():
    means, covariances = numpy_model()
    stacked, normal = 0.25 * covariances.reshape(-1, FEATURES), RNG.standard_normal

    def choose(x):
        deviations = np.sqrt(stacked.dot(x).reshape(ARMS, FEATURES).dot(x))
        return (means.dot(x) + deviations * normal(ARMS)).argmax()

    return lambda: [choose(x) for x in VISITORS]


def mabwiser_chooser():
    mab = pytest.importorskip("mabwiser.mab")
    bandit = mab.MAB(list(range(ARMS)), mab.LearningPolicy.LinTS(alpha=0.5))
    bandit.fit(SHOWN, Y, X)
    return lambda: [bandit.predict(x[np.newaxis]) for x in VISITORS]


def bayesianbandits_chooser():
    package = pytest.importorskip("bayesianbandits")
    arms = [package.Arm(arm, learner=package.NormalRegressor(alpha=1, beta=4)) for arm in range(ARMS)]
    agent = package.ContextualAgent(arms, package.ThompsonSampling())
    for arm in range(ARMS):
        agent.select_for_update(arm).update(X[arm == SHOWN], Y[arm == SHOWN])
    return lambda: [agent.pull(x[np.newaxis])[0] for x in VISITORS]


def assert_learnt(choices):
    assert np.mean(choices == MEANS[: len(choices)].argmax(axis=1)) > 0.5


@contenders(
    chooser,
    best("means, variances and one draw", numpy_chooser),
    peer("mabwiser", mabwiser_chooser),
    peer("bayesianbandits", bayesianbandits_chooser),
)
def test_choose(measure, contender):
    assert_learnt(measure("`choose(x)`", contender.run(), per=len(VISITORS)))


def logger():
    choose = trained().choose_with_probability
    return lambda: [choose(x)[0] for x in VISITORS]


def vowpal_logger():
    """Its text is made beforehand, and no arm is drawn from its probabilities."""
    model = pytest.importorskip("vowpalwabbit").Workspace(f"--cb_explore {ARMS} --cb_type dm -l 0.1 --quiet")
    texts = ["| " + text for text in TEXTS]
    for text, arm, reward in [*zip(texts, SHOWN, Y, strict=True)] * 5:
        model.learn(f"{arm + 1}:{-reward}:0.1 {text}")
    return lambda: [(chances := model.predict(text)).index(max(chances)) for text in texts[: len(VISITORS)]]


def vowpal_action_logger():
    """The form that lets the arms change, as ours do."""
    model = pytest.importorskip("vowpalwabbit").Workspace("--cb_explore_adf -q ua --cb_type dm -l 0.1 --quiet")
    shared, arms = ["shared |u " + text for text in TEXTS], [f"|a {arm}" for arm in range(ARMS)]
    for text, arm, reward in zip(shared, SHOWN, Y, strict=True):
        model.learn([text, *arms[:arm], f"0:{-reward}:0.1 {arms[arm]}", *arms[arm + 1 :]])
    examples = [[text, *arms] for text in shared[: len(VISITORS)]]
    return lambda: [(chances := model.predict(lines)).index(max(chances)) for lines in examples]


@contenders(
    logger,
    peer("Vowpal Wabbit, `cb_explore_adf`", vowpal_action_logger),
    peer("Vowpal Wabbit, fixed arms", vowpal_logger),
)
def test_choose_with_probability(measure, contender):
    assert_learnt(measure("A choice with its probability", contender.run(), per=len(VISITORS)))


def learner():
    """A choice follows each batch, so that the refits which updates call for are timed too."""
    bandit = trained()

    def learn():
        for arm, x, reward in REPORTS:
            bandit.update(arm, x, reward)
        return bandit.posterior(X[0]).loc

    return learn


def numpy_learner():
    means, covariances = numpy_model()
    rows, matrices = list(means), list(covariances)

    def learn():
        for arm, x, reward in REPORTS:
            mean, covariance = rows[arm], matrices[arm]
            lean = covariance.dot(x)
            gain = lean / (1 + lean.dot(x))
            mean += gain * (reward - mean.dot(x))
            covariance -= gain[:, np.newaxis] * lean
        return means @ X[0]

    return learn


@contenders(learner, best("a rank-one update", numpy_learner))
def test_update(measure, contender):
    found = measure("`update(arm, x, reward)`", contender.run(), per=len(REPORTS))
    np.testing.assert_allclose(found, MEANS[0], rtol=0, atol=0.5)


@pytest.mark.parametrize("sync_every", [None, 2000], ids=["alone", "syncing"])
def test_latency_of_a_large_model(measure, sync_every):
    """From its first request, so that the early and frequent refits are timed too."""
    arms, features = 20, 128
    rng, bandit = np.random.default_rng(0), ts.LinearBandit(range(arms), features, rng=0)
    rows = rng.normal(size=(5000, features))
    rewards = rows @ rng.normal(0, 0.05, (features, arms)) + rng.normal(size=(len(rows), 1))
    visitors, requests = itertools.cycle(zip(rows, rewards.tolist(), strict=True)), itertools.count(1)
    other = ts.LinearBandit(range(arms), features)

    def sync_if_due():
        if sync_every and next(requests) % sync_every == 0:
            other.update(0, rows[0], rewards[0, 0])
            bandit.merge(other.take_delta())

    def serve():
        x, paid = next(visitors)
        arm = bandit.choose(x)
        bandit.update(arm, x, paid[arm])

    work = "`choose` and `update`, 20 arms and 128 features"
    if sync_every:
        work = f"The same with a sync every {sync_every:,} requests"
    measure(f"{work}: p50 / p99 / p99.9", serve, quantiles=[0.99, 0.999], setup=sync_if_due)
