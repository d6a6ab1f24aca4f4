"""Learn how large lifts are from past headline tests, and see later winners keep their promises.

Each later test's impressions are split at random. One half picks the champion and claims a lead over the other arms,
and the other half measures it. Give a file name to save the picture.

The data are upworthy_exploratory.csv.gz (Matias, Munger, Aubin Le Quere and Ebersole, 2021; CC BY 4.0), in
the folder that TOSSUP_DATA names.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import tossup as ts

TEST, CLICKED = "clickability_test_id", ts.Conversion("clicks", trials="impressions")
frame = pd.read_csv(Path(os.environ["TOSSUP_DATA"]) / "upworthy_exploratory.csv.gz")
frame["arm"], week = frame.groupby(TEST).cumcount(), frame.groupby(TEST)["test_week"].transform("first")
frame, week = frame[sound := ~week.between(201325, 201402)], week[sound]  # randomisation was broken in those weeks
is_earlier = week <= week.groupby(frame[TEST]).first().median()

prior = ts.LiftPrior.fit(ts.analyze(frame[is_earlier], "arm", CLICKED, by=TEST))
print(repr(prior))

later, rng = frame[~is_earlier].sort_values([TEST, "arm"], ignore_index=True), np.random.default_rng(0)
seen = later.assign(impressions=later["impressions"] // 2)
seen["clicks"] = rng.hypergeometric(later["clicks"], later["impressions"] - later["clicks"], seen["impressions"])
held_out = (later["clicks"] - seen["clicks"]) / (later["impressions"] - seen["impressions"])


def lead(rates):
    """Each arm's rate less the mean of its rivals'."""
    by_test = rates.groupby(later[TEST])
    return rates - (by_test.transform("sum") - rates) / (by_test.transform("size") - 1)


noise = held_out * (1 - held_out) / (later["impressions"] - seen["impressions"] - 1)
rivals = noise.groupby(later[TEST]).transform("size") - 1
noise += (noise.groupby(later[TEST]).transform("sum") - noise) / rivals**2  # the variance of a measured lead

figure, ax = plt.subplots(figsize=(6, 4.2), layout="constrained")
for name, lift_prior, colour in [("Arms apart", None, "#D55E00"), ("With a LiftPrior", prior, "#0072B2")]:
    table = ts.analyze(seen, "arm", CLICKED, by=TEST, lift_prior=lift_prior).table
    champions = table.groupby(TEST)["prob_best"].idxmax()
    claimed, real = lead(table["mean"])[champions], lead(held_out)[champions]
    error = ((claimed - real) ** 2 - noise[champions]).mean()
    print(f"{name}: champions claim {claimed.sum() / real.sum():.2f} times their real lead; squared error {error:.2e}")
    tenth = pd.qcut(claimed, 10, labels=False)
    ax.plot(100 * claimed.groupby(tenth).mean(), 100 * real.groupby(tenth).mean(), "o-", color=colour, label=name)

ax.axline((0, 0), slope=1, color="grey", linestyle=":", label="As claimed")
ax.set(xlabel="Champion's claimed lead in click rate, in points, by tenths", ylabel="Its lead on held-out traffic")
ax.spines[["top", "right"]].set_visible(False)
ax.legend(frameon=False)
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=100)
