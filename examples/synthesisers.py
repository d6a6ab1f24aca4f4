"""Two synthesisers: which gets more listeners to finish a song, and is the better one worth its fee?"""

import tossup as ts

posterior = ts.Beta.from_counts(successes=[197, 93], trials=[500, 200])
print(ts.compare(posterior))

# A unit of rate is worth 50, and B's licence costs 2 more.
loss = ts.Regret(value=50, cost=[0, 2])
decision = ts.decide(posterior, loss)
print(f"\n{decision}\n")

for trials in (100, 1000, 10_000):
    print(f"{trials:>6,} more listeners each are worth {ts.value_of_information(posterior, loss, trials):.3f}")
print(f"Perfect information is worth {ts.value_of_information(posterior, loss):.3f}")
