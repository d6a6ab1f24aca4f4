"""Simulated traffic for `traffic.py`: fourteen days of visitors, in a batch for each hour.

A scenario draws its arms' click rates from a seeded generator, so every policy meets the same ones in a given run.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

HOUR = 3600  # seconds
DAY = 24 * HOUR
HOURS = 14 * 24
SWING = 0.3  # how far all rates rise and fall over a week, and again over a day
WINNER_HOURS = HOURS // 4  # for which a changing winner stays the best
FEATURE_ARMS = 5
FEATURE_VISITORS = 60  # an hour. They are few, since each needs a prediction of their own

# Vowpal Wabbit's learning rate and greediness. Its defaults, -l 0.5 --gamma_scale 10, are too noisy for rates of a few
# percent. These did best in a coarse grid search, on seeds from 1000, which the table does not use.
VOWPAL_PLAIN = "-l 0.01 --gamma_scale 10"  # greedier settings often settle on a wrong arm
VOWPAL_FORGETTING = "-l 0.003 --gamma_scale 3 --power_t 0"  # a learning rate that never decays is its discount
VOWPAL_FEATURES = "-l 0.02 --gamma_scale 10"


class Batch(NamedTuple):
    """Visitors who are all served before any of their clicks is known. Policies may not read `rates`."""

    time: float  # in seconds
    rates: np.ndarray  # each visitor's chance to click each live arm if they see it, with axes (visitor, arm)
    features: np.ndarray | None = None  # with axes (visitor, feature)

    @property
    def visitors(self):
        return self.rates.shape[0]

    @property
    def arms(self):
        """How many are live. They are numbered from 0, in order of arrival."""
        return self.rates.shape[1]


class Scenario(NamedTuple):
    title: str
    batches: Callable[[np.random.Generator], Iterator[Batch]]
    vowpal_settings: str
    visibility: tuple[float, ...] = (1.0,)  # the chance that each slot of a page is seen
    half_life: float | None = None  # in seconds, for every policy that can forget


def alike(hour, visitors, rates):
    """A batch of visitors who all have the same rates."""
    return Batch(hour * HOUR, np.broadcast_to(rates, (visitors, len(rates))))


def swing_factor(hour, swing):
    """What all rates are multiplied by: a wave over the days of the week, times a wave over the hours of the day."""
    weekday, hour_of_day = hour // 24 % 7, hour % 24
    return (1 + swing * np.sin(2 * np.pi * weekday / 7)) * (1 + swing * np.sin(2 * np.pi * hour_of_day / 24))


def fixed_arms(rng, *, arms, low, high, visitors, swing=0.0):
    """Rates that are evenly spaced, in a random order."""
    rates = rng.permutation(np.linspace(low, high, arms))
    for hour in range(HOURS):
        yield alike(hour, visitors, rates * swing_factor(hour, swing))


def changing_winner(rng):
    """One of five arms earns 6% and the rest 4%. Each winner is an arm that has not won before."""
    winners = rng.permutation(5)
    for hour in range(HOURS):
        rates = np.full(len(winners), 0.04)
        rates[winners[hour // WINNER_HOURS]] = 0.06
        yield alike(hour, 500, rates)


def arriving_arms(rng, *, swing):
    """Ten arms with rates of 4% give or take 0.4%. Two are there at first, and the rest come at even intervals."""
    rates = rng.normal(0.04, 0.004, 10)
    for hour in range(HOURS):
        live = 2 + hour * (len(rates) - 1) // HOURS
        yield alike(hour, 2000, rates[:live] * swing_factor(hour, swing))


def one_hot_features(rng):
    """Eight segments of unequal sizes, in each of which every arm has its own rate, from 5% to 15%."""
    segments = 8
    sizes = 1 / np.arange(1, segments + 1)  # Zipf's law
    rates = rng.uniform(0.05, 0.15, (segments, FEATURE_ARMS))
    for hour in range(HOURS):
        segment = rng.choice(segments, FEATURE_VISITORS, p=sizes / sizes.sum())
        yield Batch(hour * HOUR, rates[segment], np.eye(segments)[segment])


def heavy_tailed_features(rng):
    """Four lognormal features, like past spending, given unscaled. Their effects on a rate near 10% level off."""
    effects = rng.uniform(-0.05, 0.05, (4, FEATURE_ARMS))
    for hour in range(HOURS):
        features = rng.lognormal(0, 1.5, (FEATURE_VISITORS, len(effects)))
        saturated = features / (1 + features) - 0.5  # from -0.5 to 0.5, so that no rate is negative
        yield Batch(hour * HOUR, 0.1 + saturated @ effects, features)


def non_linear_features(rng):
    """Visitors are points in a square. An arm earns 20% at its own point, falling in a bell curve to 5% far from it."""
    peaks, width = rng.uniform(-1, 1, (FEATURE_ARMS, 2)), 0.6
    for hour in range(HOURS):
        features = rng.uniform(-1, 1, (FEATURE_VISITORS, 2))
        distances = np.linalg.norm(features[:, np.newaxis] - peaks, axis=2)
        yield Batch(hour * HOUR, 0.05 + 0.15 * np.exp(-0.5 * (distances / width) ** 2), features)


five_arms = partial(fixed_arms, arms=5, low=0.03, high=0.05, visitors=500)

SCENARIOS = {
    "steady": Scenario("Steady: 5 arms from 3% to 5%", five_arms, VOWPAL_PLAIN),
    "swinging": Scenario(
        "The same, swinging 30% by weekday and by hour", partial(five_arms, swing=SWING), VOWPAL_PLAIN
    ),
    "changing": Scenario(
        "A new winner every 3.5 days; half-life of a day", changing_winner, VOWPAL_FORGETTING, half_life=DAY
    ),
    "arriving": Scenario("10 arms near 4% arrive, steady", partial(arriving_arms, swing=0), VOWPAL_PLAIN),
    "arriving-swinging": Scenario(
        "10 arms near 4% arrive, swinging 30%", partial(arriving_arms, swing=SWING), VOWPAL_PLAIN
    ),
    "slates": Scenario(
        "Slates: 3 of 10 arms from 4% to 6%",
        partial(fixed_arms, arms=10, low=0.04, high=0.06, visitors=300),
        VOWPAL_PLAIN,
        visibility=(1.0, 0.5, 0.25),
    ),
    "rare": Scenario(
        "Rare rewards: 5 arms from 0.1% to 0.2%",
        partial(fixed_arms, arms=5, low=0.001, high=0.002, visitors=1000),
        VOWPAL_PLAIN,
    ),
    "one-hot": Scenario("One-hot features", one_hot_features, VOWPAL_FEATURES),
    "heavy-tailed": Scenario("Heavy-tailed features", heavy_tailed_features, VOWPAL_FEATURES),
    "non-linear": Scenario("Non-linear features", non_linear_features, VOWPAL_FEATURES),
}
