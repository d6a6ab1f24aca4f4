"""Learn from 367 rocket types how reliable one with three launches is likely to be.

The data are failure_counts.csv (UBC STAT 447, from Jonathan McDowell's launch log), in the folder that
TOSSUP_DATA names.
"""

import os
from pathlib import Path

import pandas as pd

import tossup as ts

types = pd.read_csv(Path(os.environ["TOSSUP_DATA"]) / "failure_counts.csv", index_col="LV.Type")
launches, failures = types["numberOfLaunches"], types["numberOfFailures"]


def pooled(m):
    mu = m.simulate("mu", ts.Uniform(0, 1))
    s = m.simulate("s", ts.Exponential(1e-4))
    # Each type's own rate is Beta(mu s, (1 - mu) s). BetaBinomial sums those 367 latents out.
    m.observe(failures, ts.BetaBinomial(launches, mu * s, (1 - mu) * s))
    return {"delta_fails": (mu * s + failures["Delta 7925H"]) / (s + launches["Delta 7925H"])}


particles = ts.infer(pooled, 20_000, rng=1)
print(particles)
