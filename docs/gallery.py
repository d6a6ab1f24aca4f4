"""Draw the pictures in the docs: python docs/gallery.py [FOLDER]. The data are simulated."""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import tossup as ts
from tossup import plot

SYNTHS = ts.Beta.from_counts([197, 93], [500, 200])


def shop(rng, users=60_000):
    """Three weeks in which a new checkout sells a little more, mostly on phones, but loads more slowly."""
    new, phone = rng.random((2, users)) < 0.5
    bought = rng.random(users) < 0.04 * (1 + 0.22 * (new & phone))
    return pd.DataFrame(
        {
            "day": pd.Timestamp("2025-03-03") + pd.to_timedelta(rng.integers(21, size=users), "D"),
            "checkout": np.where(new, "new", "old"),
            "device": np.where(phone, "phone", "desktop"),
            "bought": bought,
            "revenue": bought * rng.lognormal(3.5, 0.7, users),
            "load": rng.lognormal(0.05 * new, 0.5),
        }
    )


def rockets(m):
    a, b = m.simulate("Rocket A", ts.Beta(1, 1)), m.simulate("Rocket B", ts.Beta(1, 1))
    m.observe(1, ts.Binomial(1, a))
    m.observe(98, ts.Binomial(100, b))


def panels():
    frame = shop(np.random.default_rng(5))
    metrics = {"bought": ts.Conversion("bought"), "revenue": ts.Mean("revenue"), "load": ts.Mean("load", minimize=True)}
    bandit = ts.Design(200, "thompson", ts.stop.FixedHorizon(60))
    return {
        "updating": lambda ax: plot.updating(ts.Beta(4, 8), ts.Beta(4, 8).update(14, 20), ax=ax),
        "posteriors": lambda ax: plot.posteriors(SYNTHS, ax=ax),
        "contrast": lambda ax: plot.contrast(ts.lift(SYNTHS[1], SYNTHS[0]), ax=ax),
        "intervals": lambda ax: plot.intervals(
            ts.analyze(frame, "checkout", metrics, control="old", segments="device"), ax=ax
        ),
        "losses": lambda ax: plot.losses(ts.decide(SYNTHS, ts.Regret(50, [0, 2])), ["Keep A", "License B"], ax=ax),
        "prob_best_by_day": lambda ax: plot.prob_best_by_day(
            ts.analyze(frame, "checkout", ts.Conversion("bought"), time="day"), thresholds=[0.95, 0.997], ax=ax
        ),
        "lift_by_day": lambda ax: plot.lift_by_day(
            ts.analyze(frame, "checkout", ts.Conversion("bought"), control="old", time="day"), ax=ax
        ),
        "particles": lambda ax: plot.particles(
            ts.infer(rockets, 30_000, "importance", rng=1), "Rocket A", "Rocket B", ax=ax
        ),
        "traces": lambda ax: plot.traces(ts.infer(rockets, 8000, "mcmc", rng=1), "Rocket B", ax=ax),
        "traffic": lambda ax: plot.traffic(
            bandit.simulate([0.04, 0.048, 0.03, 0.037, 0.044], 2, rng=1, keep_paths=True), ax=ax
        ),
        "tradeoff": lambda ax: plot.tradeoff(ts.Design(1000, max_days=30).sweep([0.04, 0.045], rng=1), ax=ax),
    }


def main(folder):
    drawings = panels()
    for name, chosen in [("gallery", list(drawings)), ("comparison", ["posteriors", "contrast"])]:
        figure = plt.figure(figsize=(11, 3.2 * math.ceil(len(chosen) / 2)), layout="constrained")
        for part, panel in zip(figure.subfigures(math.ceil(len(chosen) / 2), 2).flat, chosen, strict=False):
            drawings[panel](part.subplots())
            if name == "gallery":
                part.suptitle(f"plot.{panel}", family="monospace")
        figure.savefig(folder / f"{name}.png", dpi=90)
        plt.close(figure)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("images"))
