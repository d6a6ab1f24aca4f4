"""Learn from a fashion shop's log, serve slates of three items, and ask what they would have earned.

Data: the Open Bandit Dataset (Saito, Aihara, Matsutani and Narita, 2021), as open_bandit_men.csv.gz in the folder
that TOSSUP_DATA names.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import tossup as ts

log = pd.read_csv(Path(os.environ["TOSSUP_DATA"], "open_bandit_men.csv.gz"))
features = pd.get_dummies(log.filter(like="user_feature").astype(str), dtype=float).to_numpy()
items = range(log["item_id"].max() + 1)

# A policy must be judged on rows that it has not learnt from. The shop's uniform policy tried every item, so its rows
# judge.
earlier, later = log[log["policy"] == "bts"], log[log["policy"] == "random"]
bandit = ts.LinearBandit(items, features.shape[1], reward="binary", rng=0)
for (item, position), rows in earlier.groupby(["item_id", "position"]):
    bandit.update_batch(item, features[rows.index], rows["click"], position=position - 1)
print(f"How much each slot is seen, against the first: {bandit.visibility.round(2)}")

in_stock = [item for item in items if item % 5]
slate, chances = bandit.rank_with_probability(features[0], 3, among=in_stock)
print(f"A slate for one visitor: {slate}, whose places had the chances {np.round(chances, 3)}\n")

# The chance that the bandit would have put the logged item in the logged place, for each kind of visitor.
kinds, kind = np.unique(features[later.index], axis=0, return_inverse=True)
places = np.zeros((len(kinds), 3, len(items)))
for chance, x in zip(places, kinds, strict=True):
    slates = np.array([bandit.rank(x, 3) for _ in range(1000)])
    chance[:] = [np.bincount(place, minlength=len(items)) / len(slates) for place in slates.T]
target = places[kind.ravel(), later["position"] - 1, later["item_id"]]

result = ts.evaluate_policy(later["click"], logged=later["propensity_score"], target=target, baseline=1 / len(items))
print("Clicks for each item shown, against the uniform policy:", result, sep="\n")
