"""The policies that `traffic.py` compares.

Each is made from a scenario, its first batch and a generator. `choose(batch)` gives the arms to show, with axes
(visitor, slot), and `learn(batch, shown, clicks)` takes those and their clicks.

The rivals get what a careful user would give them. They discount old evidence where tossup has a half-life. On slates
they are told how often each slot is seen, which tossup has to learn.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

import tossup as ts

try:
    import vowpalwabbit
except ImportError:
    vowpalwabbit = None


class Tossup:
    """`Bandit`, or `LinearBandit` for features, with the default settings but for the scenario's half-life."""

    def __init__(self, scenario, first, rng):
        self.slots, self.now = len(scenario.visibility), first.time
        options = {"half_life": scenario.half_life, "clock": lambda: self.now, "rng": rng}
        if first.features is None:
            self.bandit = ts.Bandit(range(first.arms), **options)
        else:
            self.bandit = ts.LinearBandit(range(first.arms), first.features.shape[1], reward="binary", **options)

    def choose(self, batch):
        self.now = batch.time
        for arm in range(len(self.bandit.arms), batch.arms):
            self.bandit.add_arm(arm)
        if self.slots > 1:
            return np.array([self.bandit.rank(self.slots) for _ in range(batch.visitors)])
        if batch.features is None:
            return np.array(self.bandit.choose(batch.visitors))[:, np.newaxis]
        return np.array(self.bandit.choose(batch.features))[:, np.newaxis]

    def learn(self, batch, shown, clicks):
        if self.slots > 1:
            for slot in range(self.slots):
                for arm, click in zip(shown[:, slot].tolist(), clicks[:, slot].tolist(), strict=True):
                    self.bandit.update(arm, click, position=slot)
            return
        for arm in np.unique(shown).tolist():
            rows = shown[:, 0] == arm
            if batch.features is None:
                self.bandit.update_counts(arm, clicks[rows].sum(), rows.sum())
            else:
                self.bandit.update_batch(arm, batch.features[rows], clicks[rows, 0])


class Counts:
    """Each arm's clicks and views. A slot that is seen half of the time counts as half a view."""

    def __init__(self, scenario, first):
        self.visibility, self.half_life, self.now = scenario.visibility, scenario.half_life, first.time
        self.clicks, self.views = np.zeros(first.arms), np.zeros(first.arms)

    def advance(self, batch):
        """Discount the evidence for the time that has passed, and make room for new arms."""
        kept = 1 if self.half_life is None else 0.5 ** ((batch.time - self.now) / self.half_life)
        new = np.zeros(batch.arms - len(self.views))
        self.clicks, self.views = np.append(kept * self.clicks, new), np.append(kept * self.views, new)
        self.now = batch.time

    def estimates(self, batch):
        """Observed rates. An arm that has not been tried is taken to earn 100%, so that it will be."""
        self.advance(batch)
        rates = np.divide(self.clicks, self.views, out=np.ones(batch.arms), where=self.views > 0)
        return np.tile(rates, (batch.visitors, 1))

    def draws(self, batch, rng):
        """From the posterior under a Beta(1, 1) prior."""
        self.advance(batch)
        misses = np.maximum(self.views - self.clicks, 0)
        return rng.beta(1 + self.clicks, 1 + misses, (batch.visitors, batch.arms))

    def learn(self, batch, shown, clicks):
        for slot, seen in enumerate(self.visibility):
            self.clicks += np.bincount(shown[:, slot], clicks[:, slot], batch.arms)
            self.views += seen * np.bincount(shown[:, slot], minlength=batch.arms)


class Regressions:
    """A Bayesian linear regression for each arm, with a standard normal prior on its intercept and slopes.

    The noise's variance is that of all the clicks so far. The usual value of 1 would explore far too much.
    """

    def __init__(self, first):
        size = 1 + first.features.shape[1]
        self.xx, self.xy = np.zeros((first.arms, size, size)), np.zeros((first.arms, size))
        self.clicks, self.views = 1, 2  # Laplace's rule, so that the variance is never 0

    @staticmethod
    def with_intercept(batch):
        return np.column_stack([np.ones(batch.visitors), batch.features])

    def posterior(self):
        rate = self.clicks / self.views
        noise = rate * (1 - rate)
        covariances = np.linalg.inv(np.eye(self.xy.shape[1]) + self.xx / noise)
        return np.einsum("aij,aj->ai", covariances, self.xy / noise), covariances

    def estimates(self, batch):
        return self.with_intercept(batch) @ self.posterior()[0].T

    def draws(self, batch, rng):
        """Each is what a fresh draw of the coefficients would predict."""
        x, (means, covariances) = self.with_intercept(batch), self.posterior()
        variances = ((x @ covariances) * x).sum(axis=2).T
        return rng.normal(x @ means.T, np.sqrt(variances))

    def learn(self, batch, shown, clicks):
        x = self.with_intercept(batch)
        for arm in range(batch.arms):
            rows = shown[:, 0] == arm
            self.xx[arm] += x[rows].T @ x[rows]
            self.xy[arm] += x[rows].T @ clicks[rows, 0]
        self.clicks += clicks.sum()
        self.views += batch.visitors


class Textbook:
    """A policy that shows the arms with the highest `scores`, from counts or from regressions."""

    def __init__(self, scenario, first, rng):
        self.slots, self.rng = len(scenario.visibility), rng
        self.model = Counts(scenario, first) if first.features is None else Regressions(first)

    def choose(self, batch):
        return np.argsort(-self.scores(batch), axis=1)[:, : self.slots]

    def learn(self, batch, shown, clicks):
        self.model.learn(batch, shown, clicks)


class Thompson(Textbook):
    def scores(self, batch):
        return self.model.draws(batch, self.rng)


class EpsilonGreedy(Textbook):
    """A share `epsilon` of the visitors get arms at random, and the rest get those with the best estimates."""

    TIE_BREAK = 1e-12  # far under any real difference between estimates

    def __init__(self, scenario, first, rng, *, epsilon):
        super().__init__(scenario, first, rng)
        self.epsilon = epsilon

    def scores(self, batch):
        luck = self.rng.random((batch.visitors, batch.arms))
        explores = self.rng.random((batch.visitors, 1)) < self.epsilon
        return np.where(explores, luck, self.model.estimates(batch) + self.TIE_BREAK * luck)


class Label(NamedTuple):
    """What Vowpal Wabbit is told of one choice."""

    arm: int
    click: bool
    chance: float  # that the arm had of being shown


class VowpalWabbit:
    """SquareCB on action-dependent features, learning from one visitor at a time.

    Its model has weights that all arms share, and weights for each arm. A slate is filled slot by slot from the arms
    that are left, as its conditional contextual bandit (CCB) does. Visitors without features are all alike, so within
    a batch they share predictions and parsed examples, which only saves time.
    """

    COMMON = "--cb_explore_adf --squarecb -q ua --noconstant --ignore_linear a --quiet"

    def __init__(self, scenario, first, rng):
        self.visibility, self.rng = scenario.visibility, rng
        self.model = vowpalwabbit.Workspace(f"{self.COMMON} {scenario.vowpal_settings}")
        self.chances = None  # that the last batch's choices had

    @staticmethod
    def example(arms, features=(), seen=1.0, label=None):
        """The lines of text for one choice. The intercept is how often the slot is seen, so that it scales a rate."""
        slopes = " ".join(f"x{i}:{value:.5g}" for i, value in enumerate(features) if value)
        lines = [f"shared |u intercept:{seen} {slopes}"]
        for arm in arms:
            if label is not None and label.arm == arm:
                lines.append(f"0:{-int(label.click)}:{label.chance:.6g} |a arm{arm}")  # a click is a cost of -1
            else:
                lines.append(f"|a arm{arm}")
        return lines

    def choose(self, batch):
        shown = np.empty((batch.visitors, len(self.visibility)), int)
        self.chances = np.empty(shown.shape)
        everyone, arms = np.arange(batch.visitors), list(range(batch.arms))
        if batch.features is None:
            self.fill(shown, everyone, 0, arms, ())
        else:
            for visitor, features in enumerate(batch.features.tolist()):
                self.fill(shown, everyone[visitor : visitor + 1], 0, arms, features)
        return shown

    def fill(self, shown, visitors, slot, arms, features):
        """Choose this slot and the later ones, for visitors who have the same features and the same arms left."""
        chances = np.array(self.model.predict(self.example(arms, features)))
        chances /= chances.sum()
        picks = self.rng.choice(len(arms), len(visitors), p=chances)
        shown[visitors, slot], self.chances[visitors, slot] = np.take(arms, picks), chances[picks]
        if slot + 1 < len(self.visibility):
            for pick in np.unique(picks):
                self.fill(shown, visitors[picks == pick], slot + 1, arms[:pick] + arms[pick + 1 :], features)

    def learn(self, batch, shown, clicks):
        parsed = {}
        for visitor, choices in enumerate(zip(shown.tolist(), clicks.tolist(), self.chances.tolist(), strict=True)):
            features = () if batch.features is None else tuple(batch.features[visitor].tolist())
            for seen, arm, click, chance in zip(self.visibility, *choices, strict=True):
                key = features, seen, arm, click, chance
                if key not in parsed:
                    lines = self.example(range(batch.arms), features, seen, Label(arm, click, chance))
                    parsed[key] = self.model.parse(lines)
                self.model.learn(parsed[key])
        for example in parsed.values():
            self.model.finish_example(example)


POLICIES = {
    "tossup": Tossup,
    "epsilon-0.1": partial(EpsilonGreedy, epsilon=0.1),
    "epsilon-0.02": partial(EpsilonGreedy, epsilon=0.02),
    "thompson": Thompson,
    "vowpal": VowpalWabbit,
}
