"""A rocket has had no failure in three launches. Insure a satellite worth 50, for a premium of 1?"""

import tossup as ts

LOSSES = {"insure": lambda failure: 1, "go bare": lambda failure: 50 * failure}

posterior = ts.Beta.from_counts(successes=0, trials=3)  # a "success" here is a failed launch
decision = ts.decide(posterior, LOSSES)
print(f"The next launch fails with probability {posterior.predictive().pmf(1):.3f}.\n\n{decision}\n")

# Three launches say little, so the prior matters: going bare needs the chance to be under 1 in 50.
choices = {}
for prior in [(1, 1), (0.5, 0.5), (1, 20), (1, 45), (1, 47), (0.05, 0.05)]:
    belief = ts.Beta.from_counts(0, 3, prior)
    choices[prior] = ts.decide(belief, LOSSES).action
    print(f"Prior Beta{prior}: P(failure) = {belief.mean():.4f}, so {choices[prior]}")


def launches(m):
    """The same question, with the next launch's outcome as a latent variable."""
    rate = m.simulate("rate", ts.Beta(1, 1))
    m.observe(0, ts.Binomial(3, rate))
    m.simulate("next_fails", ts.Bernoulli(rate))


sampled = ts.decide(ts.infer(launches, 100_000, rng=1)["next_fails"], LOSSES)
print(f"\n{sampled}")
