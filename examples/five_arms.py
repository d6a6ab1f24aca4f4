"""Five arms: what Thompson sampling saves over an even split, under one stopping rule."""

import tossup as ts

RATES = [0.04, 0.048, 0.03, 0.037, 0.044]

results = {}
for allocation in ("even", "thompson"):
    design = ts.Design(500, allocation, ts.stop.ValueRemaining(0.01), min_days=14, max_days=1000)
    results[allocation] = design.simulate(RATES, runs=1000, rng=1)
    print(results[allocation], end="\n\n")
