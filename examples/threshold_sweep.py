"""What a stricter stopping rule buys, and the traffic that it costs: every threshold from one simulation."""

import tossup as ts

design = ts.Design(visitors_per_day=1000, stop=ts.stop.ProbBest(), max_days=365)
sweep = design.sweep([0.04, 0.045], runs=2000, rng=1)

print("Threshold  Visitors  Right winner")
for threshold in (0.6, 0.8, 0.9, 0.95, 0.99, 0.999):
    i = abs(sweep.thresholds - threshold).argmin()
    print(f"{threshold:>9}  {sweep.mean_days[i] * design.visitors_per_day:>8,.0f}  {sweep.right_winner_rate[i]:>12.1%}")
