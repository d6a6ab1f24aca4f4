"""Two film posters: the exact answer, and the same by each method of inference."""

import tossup as ts

posterior = ts.Beta.from_counts([680, 700], 1000, prior=(2, 2))
comparison = ts.compare(posterior, level=0.975)
print(comparison, end="\n\n")


def posters(m):
    rates = m.simulate("rates", ts.Beta(2, 2), size=2)
    m.observe([680, 700], ts.Binomial(1000, rates))
    return {"b_wins": rates[:, 1] > rates[:, 0]}


results = {method: ts.infer(posters, 100_000, method, rng=1) for method in ("importance", "smc", "mcmc")}
print(f"     exact: P(B > A) = {comparison.prob_best[1]:.4f}")
for method, particles in results.items():
    print(f"{method:>10}: P(B > A) = {particles.mean('b_wins'):.4f} ± {particles.std_error('b_wins'):.4f}")
