"""Compare all 4,873 Upworthy headline tests: first in batched calls, then from the table in one.

The data are upworthy_exploratory.csv.gz (Matias, Munger, Aubin Le Quere and Ebersole, 2021; CC BY 4.0), in
the folder that TOSSUP_DATA names.
"""

import os
from pathlib import Path

import pandas as pd

import tossup as ts

TEST = "clickability_test_id"
frame = pd.read_csv(Path(os.environ["TOSSUP_DATA"]) / "upworthy_exploratory.csv.gz").sort_values(TEST, kind="stable")
frame["arm"] = frame.groupby(TEST).cumcount()

# A batch is rectangular, so there is one for each number of arms.
clear = 0
for arms, rows in frame.groupby(frame.groupby(TEST)["arm"].transform("size")):
    clicks, impressions = (rows[column].to_numpy().reshape(-1, arms) for column in ("clicks", "impressions"))
    comparison = ts.compare(ts.Beta.from_counts(clicks, impressions))
    clear += (comparison.prob_best.max(axis=1) > 0.95).sum()
    print(f"{arms:>2} arms. {comparison.summary}")
print(f"In all, {clear} tests have an arm with P(best) > 0.95.")

prior = ts.Beta.fit_prior(frame["clicks"], frame["impressions"])
print(f"A prior learnt from these tests: {prior}")

table = ts.analyze(frame, "arm", ts.Conversion("clicks", trials="impressions", prior=(1, 1)), by=TEST).table
tests = table.groupby(TEST).agg(best=("prob_best", "max"), p=("srm_p_value", "first"))
tests["suspect"] = frame.groupby(TEST)["test_week"].first().between(201325, 201402)
mismatches = (tests["p"] < 0.001).groupby(tests["suspect"]).agg(["sum", "size"])
print("Sample-ratio mismatches in weeks 201325 to 201402: {} of {} tests.".format(*mismatches.loc[True]))
print("In all other weeks: {} of {}. Randomisation was broken in those weeks.".format(*mismatches.loc[False]))
