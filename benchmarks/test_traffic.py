"""Check `traffic.py` at a small size. Nothing here is timed."""

import re

import numpy as np
import pytest

import traffic
from traffic_policies import POLICIES, Label, VowpalWabbit, vowpalwabbit
from traffic_scenarios import SCENARIOS

VISITORS = 25  # an hour
EVERY = 2  # hours
SEED = 0


def small(scenario):
    """Fewer visitors, whose rates are each stretched to run from 0 to 1, so that so few can tell the arms apart."""

    def batches(rng):
        for batch in list(scenario.batches(rng))[::EVERY]:
            rates = batch.rates[:VISITORS]
            rates = (rates - rates.min(axis=1, keepdims=True)) / np.ptp(rates, axis=1, keepdims=True)
            features = None if batch.features is None else batch.features[:VISITORS]
            yield batch._replace(rates=rates, features=features)

    settings = re.sub(r"-l \S+", "-l 0.2", scenario.vowpal_settings)  # larger rates need larger steps
    return scenario._replace(batches=batches, vowpal_settings=settings)


class AtRandom:
    def __init__(self, scenario, first, rng):
        self.slots, self.rng = len(scenario.visibility), rng

    def choose(self, batch):
        return self.rng.random(batch.rates.shape).argsort(axis=1)[:, : self.slots]

    def learn(self, batch, shown, clicks):
        pass


class Oracle(AtRandom):
    def choose(self, batch):
        return np.argsort(-batch.rates, axis=1)[:, : self.slots]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", SCENARIOS)
def test_every_policy_loses_less_than_choosing_at_random(name, policy):
    if policy == "vowpal" and vowpalwabbit is None:
        pytest.skip("Vowpal Wabbit is not installed")
    scenario = small(SCENARIOS[name])
    lost = traffic.clicks_lost(scenario, POLICIES[policy], SEED)
    assert 0 <= lost < 0.9 * traffic.clicks_lost(scenario, AtRandom, SEED)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_best_arms_lose_nothing(name):
    assert traffic.clicks_lost(small(SCENARIOS[name]), Oracle, SEED) == pytest.approx(0, abs=1e-9)


def test_choosing_at_random_loses_the_gap_between_the_best_rate_and_the_mean():
    visitors = 14 * 24 * 500
    assert traffic.clicks_lost(SCENARIOS["steady"], AtRandom, SEED) == pytest.approx(visitors * 0.01, rel=0.01)


@pytest.mark.skipif(vowpalwabbit is None, reason="Vowpal Wabbit is not installed")
def test_sharing_parsed_examples_does_not_change_what_vowpal_wabbit_learns():
    scenario, rng = SCENARIOS["steady"], np.random.default_rng(SEED)
    batch = next(scenario.batches(rng))
    shared, fresh = VowpalWabbit(scenario, batch, rng), VowpalWabbit(scenario, batch, rng)
    shown, clicks, arms = shared.choose(batch), rng.random((batch.visitors, 1)) < 0.2, range(batch.arms)
    shared.learn(batch, shown, clicks)
    for arm, click, chance in zip(shown.flat, clicks.flat, shared.chances.flat, strict=True):
        fresh.model.learn(fresh.example(arms, label=Label(arm, click, chance)))
    assert shared.model.predict(shared.example(arms)) == fresh.model.predict(fresh.example(arms))


def test_the_table_is_repeatable_and_blank_without_vowpal_wabbit(monkeypatch, capsys):
    monkeypatch.setattr(traffic, "vowpalwabbit", None)
    monkeypatch.setitem(SCENARIOS, "steady", small(SCENARIOS["steady"]))
    tables = []
    for _ in range(2):
        traffic.main(["--runs", "2", "--only", "steady"])
        tables.append(capsys.readouterr().out)
    assert tables[0] == tables[1]
    assert re.fullmatch(r"\| Steady[^|]*(\| \d+ ± \d+ ){4}\|  \|", tables[0].splitlines()[2])
