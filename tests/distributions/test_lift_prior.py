import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tossup as ts
from tossup._core.integrating.pooling import condense
from tossup.cli import main

import pooling_oracle as oracle

HEAVY = ts.LiftPrior(scale=0.03, df=1.5)
RATES = ts.Beta.from_counts([400, 460], 10_000)
POSTERIORS = {
    "even": RATES,
    "uneven": ts.Beta.from_counts([4000, 9, 130], [100_000, 120, 2500]),
    "empty": ts.Beta.from_counts([0, 0], [50, 0]),
    "high": ts.Beta.from_counts([9890, 993], [10_000, 1000]),
    "conflict": ts.Beta.from_counts([8950, 35_000], [35_000, 70_000]),
    "counts": ts.Gamma.from_counts([3, 12, 900], [1.5, 4, 410]),
    "normal": ts.Normal([-10.0, -10.9, -9.7], [0.1, 0.5, 0.2]),
    "means": ts.StudentT([40, 900], [52.0, 49.0], [2.0, 0.4]),
}


@pytest.mark.kernels
@pytest.mark.parametrize("prior", [ts.LiftPrior(sd=0.02), HEAVY], ids=["normal", "heavy"])
@pytest.mark.parametrize("posterior", POSTERIORS.values(), ids=POSTERIORS)
def test_answers_match_a_fine_grid(posterior, prior):
    found = ts.compare(posterior, lift_prior=prior)

    def summed(answer):
        return oracle.summed(posterior, prior, answer)

    assert_allclose(found.prob_best, summed(ts.prob_best), rtol=0, atol=2e-5)
    assert_allclose(found.expected_loss, summed(ts.expected_loss), rtol=0, atol=1e-3 * found.expected_loss.max())
    assert_allclose(found.mean, summed(lambda arms: arms.mean()), rtol=1e-4)
    assert summed(lambda arms: ts.lift(arms[:, 1], arms[:, 0]).cdf(found.lift_low[1])) == pytest.approx(0.025, abs=5e-5)
    assert_allclose(summed(lambda arms: arms.cdf(found.mean_high)), 0.975, rtol=0, atol=5e-3)


@pytest.mark.parametrize("name", ["uneven", "counts", "means"])
@pytest.mark.parametrize("minimize", [False, True])
def test_answers_and_draws_match_scipys_draws(name, minimize):
    pooled, loss = HEAVY.pool(POSTERIORS[name]), ts.Regret(100, np.arange(len(POSTERIORS[name])), minimize=minimize)
    rng = np.random.default_rng(0)
    theirs = rng.permutation(oracle.draws(POSTERIORS[name], HEAVY, 200_000, rng))
    for ask in (ts.prob_best, ts.expected_loss, lambda p, minimize: ts.value_remaining(p, 0.99, minimize=minimize)):
        sampled = ask(theirs, minimize=minimize)
        assert (np.abs(ask(pooled, minimize=minimize) - sampled) <= 5 * sampled.std_error + 2e-5).all()
    worth = ts.value_of_information(theirs, loss)
    assert ts.value_of_information(pooled, loss) == pytest.approx(worth, abs=5 * worth.std_error + 1e-4)
    ours = pooled.sample(20_000, rng=1)
    assert stats.ks_2samp(ours[:, 0], theirs[:, 0]).pvalue > 1e-3
    assert stats.kstest(ours[:300, 1] - ours[:300, 0], ts.difference(pooled[1], pooled[0]).cdf).pvalue > 1e-3
    assert_allclose(pooled.std(), theirs.std(axis=0), rtol=0.03)


def test_infer_agrees_on_a_model_with_lognormal_lifts():
    successes, trials = np.array([400, 460, 95]), np.array([10_000, 10_000, 2000])

    def model(m):
        level, z = m.simulate("level", ts.Uniform(0, 0.5)), m.simulate("z", ts.Normal(0, 1), size=3)
        rates = level * np.exp(0.08 / np.sqrt(2) * z)
        m.observe(successes, ts.Binomial(trials, rates))
        return {"rates": rates}

    sampled = ts.compare(ts.infer(model, 40_000, rng=1)["rates"])
    exact = ts.compare(ts.Beta.from_counts(successes, trials), lift_prior=ts.LiftPrior(sd=0.08))
    assert_allclose(exact.prob_best, sampled.prob_best, rtol=0, atol=0.015)
    assert_allclose(exact.lift[1:], sampled.lift[1:], rtol=0, atol=0.002)


def test_two_normal_arms_shrink_by_the_textbook_factor():
    pooled = ts.LiftPrior(sd=0.05).pool(ts.Normal([99, 101], 3))
    prior, noise = 0.05**2 * (100**2 + 1 + 4.5), 18
    expected = stats.norm(2 * prior / (prior + noise), np.sqrt(prior * noise / (prior + noise)))
    assert_allclose(ts.difference(pooled[1], pooled[0]).interval(0.9), expected.interval(0.9), rtol=1e-6)


def test_heavy_tails_let_a_large_lift_through():
    big = ts.Beta.from_counts([400, 800], 10_000)
    assert ts.compare(big, lift_prior=HEAVY).lift[1] > 0.93
    assert ts.compare(big, lift_prior=ts.LiftPrior(sd=0.03)).lift[1] < 0.2


def test_a_result_depends_on_neither_its_batch_nor_the_unit():
    counts = np.random.default_rng(0).integers(0, 60, (3, 200, 3))
    batch = ts.compare(ts.Beta.from_counts(counts, 900, "auto"), lift_prior=HEAVY, workers=2)
    one = ts.compare(ts.Beta.from_counts(counts[2, 150], 900, "auto"), lift_prior=HEAVY)
    assert_array_equal([batch.prob_best[2, 150], batch.lift_high[2, 150]], [one.prob_best, one.lift_high])
    for make in (lambda k: ts.StudentT(30, [5 * k, 6 * k], 0.4 * k), lambda k: ts.Gamma.from_counts([30, 44], k)):
        assert_allclose(*(ts.compare(make(k), lift_prior=HEAVY).lift_low for k in (1e-9, 1e9)), rtol=1e-6)


def test_any_number_of_arms():
    rng = np.random.default_rng(0)
    rates = 0.04 * np.exp(rng.normal(0, 0.03, 500))
    many = ts.Beta.from_counts(rng.binomial(5000, rates), 5000)
    pooled = HEAVY.pool(many)
    assert ts.prob_best(pooled).sum() == pytest.approx(1)
    assert np.mean((pooled.mean() - rates) ** 2) < np.mean((many.mean() - rates) ** 2) / 5
    assert ts.prob_best(ts.Beta([2], 3), lift_prior=HEAVY) == 1


def test_names_and_indexing_keep_the_arms_dependent():
    pooled = HEAVY.pool(ts.Beta.from_counts({"old": 400, "new": 460, "other": 380}, 10_000))
    found = ts.compare(pooled)
    assert ts.lift(pooled["new"], pooled["old"]).median() == pytest.approx(found.lift[1])
    assert ts.prob_best(pooled[["old", "new"]])[1] == pytest.approx(found.prob_beats_control[1])
    assert ts.decide(pooled, ts.Regret(1, {"new": 1, "other": 1, "old": 0})).action == "old"
    assert ts.compare(pickle.loads(pickle.dumps(pooled))).champion == "new"
    losses = ts.decide(pooled.unpooled, {"a": lambda p: p[:, 1] - p[:, 0]}, lift_prior=HEAVY, rng=1)
    assert losses.expected_loss[0] == pytest.approx(found.mean[1] - found.mean[0], abs=4 * losses.std_error[0])


@pytest.mark.parametrize("posterior", [RATES, ts.Gamma.from_counts([40, 44], 100), ts.StudentT(999, [10, 10.1], 0.1)])
def test_further_trials_are_worth_what_a_vague_prior_says_they_are(posterior):
    loss = ts.Regret(100, [0, 0.55])  # about the rates' gap, so that the trials often change the choice
    simulated = ts.value_of_information(posterior, loss, 500, lift_prior=ts.LiftPrior(sd=2), draws=400_000, rng=1)
    assert simulated == pytest.approx(ts.value_of_information(posterior, loss, 500), abs=4 * simulated.std_error)


@pytest.mark.parametrize(("scale", "df"), [(0.05, 1.2), (0.02, 4), (0.1, 1e9)])
def test_a_fit_recovers_the_size_and_the_tails(scale, df):
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.01, 0.05, 4000)
    prior = ts.LiftPrior.fit(scale * rng.standard_t(df, 4000) + rng.normal(0, errors), errors)
    assert prior.scale == pytest.approx(scale, rel=0.15)
    assert 1 / prior.df == pytest.approx(1 / df, abs=0.12)


@pytest.mark.parametrize("kind", ["rates", "counts", "means"])
def test_a_fitted_prior_makes_winners_keep_their_promises(kind):
    rng = np.random.default_rng(1)
    truth = 0.05 * np.exp(np.clip(0.02 * rng.standard_t(2, (2, 2000, 1)), -1, 1) * rng.normal(size=(2, 2000, 3)))
    past, later = (
        {
            "rates": lambda t: ts.Beta.from_counts(rng.binomial(8000, t), 8000),
            "counts": lambda t: ts.Gamma.from_counts(rng.poisson(8000 * t), 8000),
            "means": lambda t: ts.StudentT(500, rng.normal(t, 0.0025), 0.0025),
        }[kind](part)
        for part in truth
    )

    def overstatement(posterior):
        best = ts.prob_best(posterior).argmax(axis=1)
        claimed, real = (v[np.arange(2000), best] - v.mean(axis=1) for v in (posterior.mean(), truth[1]))
        return claimed.sum() / real.sum()

    assert overstatement(later) > 1.5
    assert overstatement(ts.LiftPrior.fit(past).pool(later)) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("posterior", [RATES, POSTERIORS["high"], POSTERIORS["counts"], POSTERIORS["means"]], ids=repr)
def test_a_narrow_prior_gives_its_own_centre_over_whichever_arm_is_the_control(posterior):
    prior = ts.LiftPrior(sd=1e-4, mean=-0.002)
    for control in (0, 1):
        lifts = np.delete(ts.compare(posterior, control=control, lift_prior=prior).lift, control)
        assert_allclose(lifts, -0.002, rtol=0.03)


def test_a_centre_shifts_two_normal_arms_as_the_textbook_says():
    pooled, level = ts.LiftPrior(sd=0.05, mean=-0.03).pool(ts.Normal([99, 101], 3)), np.sqrt(100**2 + 1 + 4.5)
    prior, noise = (0.05 * level) ** 2, 18
    expected = (2 * prior + np.log1p(-0.03) * level * noise) / (prior + noise)
    assert ts.difference(pooled[1], pooled[0]).median() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("source", ["lifts", "posteriors", "analysis"])
def test_a_fit_learns_a_centre_so_that_winners_keep_their_promises(source):
    rng = np.random.default_rng(0)
    lifts = rng.normal(-0.02, 0.03, (2, 3000))
    past, later = rng.binomial(40_000, 0.05 * np.stack([0 * lifts + 1, 1 + lifts], axis=-1))
    if source == "lifts":
        prior = ts.LiftPrior.fit(past[:, 1] / past[:, 0] - 1, np.sqrt(0.95 * (1 / past).sum(axis=1)))
    elif source == "posteriors":
        prior = ts.LiftPrior.fit(ts.Beta.from_counts(past, 40_000))
    else:
        frame = pd.DataFrame(
            {"test": np.arange(6000) // 2, "arm": ["old", "new"] * 3000, "n": 40_000, "x": past.ravel()}
        )
        prior = ts.LiftPrior.fit(ts.analyze(frame, "arm", ts.Conversion("x", "n"), by="test", control="old"))
        assert ts.LiftPrior.fit(ts.analyze(frame, "arm", ts.Conversion("x", "n"), by="test")).mean == 0
    claimed = ts.compare(ts.Beta.from_counts(later, 40_000), lift_prior=prior).lift[:, 1]
    wins = later[:, 1] > later[:, 0]
    print(f"{prior!r}: winners claim {claimed[wins].mean():.2%} for a true {lifts[1, wins].mean():.2%}")
    assert prior.mean == pytest.approx(-0.02, abs=0.003)
    assert claimed[wins].mean() == pytest.approx(lifts[1, wins].mean(), abs=0.003)


@pytest.mark.slow
def test_a_history_that_centres_on_zero_keeps_the_centre_there():
    rng = np.random.default_rng(0)
    centres = [ts.LiftPrior.fit(0.02 * rng.standard_t(3, 30) + rng.normal(0, 0.02, 30), 0.02).mean for _ in range(100)]
    assert np.count_nonzero(centres) < 12


def test_a_centre_reaches_the_segments_and_needs_a_control():
    frame = pd.DataFrame({"arm": ["new", "old"] * 3, "part": np.arange(6) // 2, "n": 2000, "x": 100})
    options = {"segments": "part", "lift_prior": ts.LiftPrior(sd=0.005, mean=-0.05)}
    lifts = ts.analyze(frame, "arm", ts.Conversion("x", "n"), control="old", **options).table["lift"].dropna()
    assert_allclose(lifts, -0.045, atol=0.012)
    with pytest.raises(ValueError, match="centred on a lift over the control; pass control="):
        ts.analyze(frame, "arm", ts.Conversion("x", "n"), **options)


def test_a_short_history_of_nothing_still_lets_a_lift_be_found():
    prior = ts.LiftPrior.fit([0.001, -0.002, 0.0, 0.001], 0.02)
    assert ts.compare(ts.Beta.from_counts([4000, 4400], 100_000), lift_prior=prior).lift[1] > 0.07


@pytest.mark.parametrize("df", [0.5, 1, 3, 30, 3000])
def test_the_mixture_is_students_t(df):
    weights, deviations = ts.LiftPrior(scale=0.01, df=df).components()
    lifts = np.array([0.002, 0.01, 0.03, 0.1])
    assert_allclose(stats.norm.sf(lifts[:, None] / deviations) @ weights, stats.t.sf(lifts / 0.01, df), atol=2e-3)


@pytest.mark.kernels
def test_a_condensed_rule_keeps_its_moments():
    values = stats.zscore(np.random.default_rng(0).lognormal(0, 1, 5000))
    nodes, chances = condense(values, np.full(5000, 1 / 5000), 6)
    assert_allclose([chances @ nodes**k for k in range(2, 12)], [np.mean(values**k) for k in range(2, 12)], rtol=1e-6)


def test_it_prints_and_saves(tmp_path, capsys):
    assert str(ts.LiftPrior(sd=0.05)) == "half of true lifts are within ±3.37%, and 95% within ±9.80%"
    assert ts.LiftPrior(sd=0.05, df=4).sd == pytest.approx(0.05)
    for prior in (ts.LiftPrior(sd=0.05), HEAVY, ts.LiftPrior(sd=0.05, mean=-0.02)):
        assert ts.LiftPrior.from_json(prior.to_json()) == prior
    stored = '{"format": "tossup.LiftPrior", "version": 1, "scale": 0.03, "df": 1.5, "experiments": 0}'
    (tmp_path / "prior.json").write_text(stored)
    for option, prior in [("5%", ts.LiftPrior(sd=0.05)), (tmp_path / "prior.json", HEAVY)]:
        assert main(["compare", "A=400/10000", "B=460/10000", "--prior=1,1", f"--lift-prior={option}", "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == ts.compare(RATES, lift_prior=prior).to_dict()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.LiftPrior(sd=5), "5% is 0.05"),
        (lambda: ts.LiftPrior.fit([1e308, 0, 0.1], 0.1), "lift 0 is 1e\\+308"),
        (lambda: ts.LiftPrior(), "either sd or scale"),
        (lambda: ts.LiftPrior(sd=0.1, df=2), "over 2 for there to be an sd"),
        (lambda: ts.compare(RATES, lift_prior=0.05), "must be a LiftPrior"),
        (lambda: ts.compare(HEAVY.pool(RATES), lift_prior=HEAVY), "pooled already"),
        (lambda: ts.compare(ts.Hurdle([3, 4], 90, 5, 5), lift_prior=HEAVY), "for revenue, use StudentT"),
        (lambda: ts.lift(HEAVY.pool(RATES)[1], ts.LiftPrior(sd=0.1).pool(RATES)[0]), "one pooled posterior"),
        (lambda: ts.prob_best(HEAVY.pool(ts.Beta([[1, 2], [3, 4]], 5))[:, 0]), "within their own experiment"),
        (lambda: ts.LiftPrior.fit(RATES), "at least 3 sound experiments"),
        (lambda: ts.LiftPrior.fit([0.1, 0.2, 0.3]), "with their std_errors"),
        (lambda: ts.LiftPrior.fit([0.1, np.nan, 0.3], 0.1), "lift 1 is nan"),
        (lambda: ts.LiftPrior.fit([1.5, -2, 4], 2), "look like percentages"),
        (lambda: ts.LiftPrior.from_json("[]"), "not the JSON of a LiftPrior"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("size", [1e308, -1e308, 5e-324])
@pytest.mark.parametrize("name", ["sd", "scale"])
def test_a_size_at_the_ends_of_the_floats_is_a_value_error(name, size):
    with pytest.raises(ValueError, match=f"{name} must be a fraction"):
        ts.LiftPrior(**{name: size})


SAVED = {"format": "tossup.LiftPrior", "version": 2, "scale": 0.03, "df": None, "mean": -0.01, "experiments": 7}


def test_json_of_every_version_opens():
    assert ts.LiftPrior.from_json(json.dumps(SAVED).encode()) == ts.LiftPrior(sd=0.03, mean=-0.01, experiments=7)
    first = '{"format": "tossup.LiftPrior", "version": 1, "scale": 0.03, "df": null, "experiments": 7}'
    assert ts.LiftPrior.from_json(first) == ts.LiftPrior(sd=0.03, experiments=7)


@pytest.mark.parametrize("field", SAVED)
def test_a_missing_or_mistyped_field_is_named(field):
    texts = [json.dumps({name: value for name, value in SAVED.items() if name != field})]
    wrong = ["1", True, [1], {"a": 1}, float("nan"), -3, 10**400] + ([] if field == "df" else [None])
    texts += [json.dumps(SAVED | {field: value}) for value in wrong]
    for text in texts:
        with pytest.raises(ValueError, match=f"or earlier: [^{{]*{field}"):
            ts.LiftPrior.from_json(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 1_000_000, "nested too deeply"),
        ('{"scale": ' * 1_000_000, "nested too deeply"),
        (json.dumps(SAVED)[:-9], "cannot be read as JSON"),
        ("", "cannot be read as JSON"),
        (b"\xff\xfe\xfd", "cannot be read as JSON"),
        ("null", "must be an object"),
    ],
    ids=["lists", "objects", "cut short", "empty", "not text", "null"],
)
def test_broken_json_is_a_value_error_that_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        ts.LiftPrior.from_json(text)
