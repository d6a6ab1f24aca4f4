"""One rocket has flown once without failing, and the other 98 times in 100. Which is the safer?"""

import math

import tossup as ts


def rockets(m):
    a = m.simulate("a", ts.Beta(1, 1))
    b = m.simulate("b", ts.Beta(1, 1))
    m.observe(1, ts.Binomial(1, a))
    m.observe(98, ts.Binomial(100, b))
    return {"a_wins": a > b}


particles = ts.infer(rockets, 100_000, rng=1)
print(particles)
print(f"Exactly, P(A > B) is {101 / 1751:.4f} and the log evidence is {-math.log(202):.3f}.")
