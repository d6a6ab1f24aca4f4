"""A slow, independent answer to a comparison: thousands of fixed panels in extended precision.

It shares nothing with the kernels. Each family is integrated over a coordinate z in which it has no bounds: the logit
for a Beta, the logarithm for a Gamma, and the value itself for Student's t. For one arm, a family's function returns
the edges of the panels that it needs, and its unnormalised log density in z. All arms then share all edges. Tails are
integrated from both ends, so that small ones keep their digits, and each density is normalised by its total.
"""

import numpy as np
from numpy.polynomial import legendre

NODES, WEIGHTS = legendre.leggauss(12)
_BASIS = np.linalg.inv(legendre.legvander(NODES, 11))
PARTIAL = legendre.legvander(NODES, 12) @ legendre.legint(_BASIS, lbnd=-1)  # integrates from -1 to each node
BODY = np.arange(-14, 14.1, 0.2)  # the edges about a mode, in standard deviations


def _softplus(z):
    return np.logaddexp(np.longdouble(0), z)


def _tails(limit):
    """Distances out to a little past `limit`, which are even at first and then grow geometrically."""
    outward = np.concatenate([np.arange(0, 45, 0.5), 45 * 1.15 ** np.arange(200)])
    return outward[outward < 1.2 * limit]


def _beta(a, b):
    mode = np.log(a) - np.log(b)
    edges = [mode + min(np.sqrt(1 / a + 1 / b), 1) * BODY, np.arange(-40, 40)]
    if min(a, b) < 1000:
        knees = [-np.log1p(b), np.log1p(a), mode]
        edges += [k + sign * _tails(60 + 60 / shape) for k in knees for sign, shape in [(-1, a), (1, b)]]

    def log_density(z):
        if min(a, b) < 1000:
            return -a * _softplus(-z) - b * _softplus(z)
        u = np.clip(z - mode, -50, 50) * np.sign(b - a + 0.1)
        return min(a, b) * u - (a + b) * np.log1p(min(a, b) / (a + b) * np.expm1(u))

    return np.concatenate(edges), log_density


def _gamma(shape, rate):
    mode = np.log(shape) - np.log(rate)
    edges = [mode + min(np.sqrt(1 / shape), 1) * BODY, mode - np.arange(40)]
    if shape < 1000:
        edges += [np.log((shape + 1) / rate) + np.concatenate([np.arange(0, 5, 0.1), -_tails(90 + 60 / shape)])]

    def log_density(z):
        u = np.minimum(z - mode, 500)
        return shape * (u - np.expm1(u))

    return np.concatenate(edges), log_density


def _student_t(df, loc, scale):
    far = np.longdouble(14) * np.longdouble(1.3) ** np.arange(1, 4 * (3 + 40 / (df - 1 if df > 1 else df)))
    edges = loc + scale * np.concatenate([-far, BODY, far])
    return edges, lambda z: -(df + 1) / 2 * np.log1p(((z - loc) / scale) ** 2 / df)


def prob_best_and_loss(family, params, minimize=False):
    """`params` has a row for each arm, of family "beta", "gamma" or "student_t"."""
    params = np.array(params, dtype=np.longdouble)
    if family == "student_t":
        params[:, 1] -= params[np.argmin(params[:, 2]), 1]
    arms = [{"beta": _beta, "gamma": _gamma, "student_t": _student_t}[family](*row) for row in params]
    edges = np.unique(np.concatenate([edges for edges, _ in arms]))
    half = np.diff(edges)[:, None] / 2
    z = edges[:-1, None] + half * (1 + NODES)
    jacobian = {
        "beta": lambda: np.exp(-_softplus(z) - _softplus(-z)),
        "gamma": lambda: np.exp(z),
        "student_t": lambda: 1,
    }[family]()

    logs = np.array([log_density(z) for _, log_density in arms])
    density = half * np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
    density /= (density @ WEIGHTS).sum(axis=1)[:, None, None]
    mass = np.pad(density @ WEIGHTS, [(0, 0), (1, 1)])
    below = np.cumsum(mass, axis=1)[:, :-2, None] + density @ PARTIAL.T
    above = np.cumsum(mass[:, ::-1], axis=1)[:, ::-1][:, 2:, None] + density @ (WEIGHTS - PARTIAL).T
    if minimize:
        below, above = above, below

    with np.errstate(divide="ignore"):
        log_below = np.where(above < 0.5, np.log1p(-np.minimum(above, 0.5)), np.log(np.maximum(below, 0)))
    prob, loss = [], []
    for i in range(len(arms)):
        # This is the log of the chance that every rival is below z.
        rivals = np.delete(log_below, i, axis=0).sum(axis=0)
        prob.append((density[i] * np.exp(rivals) @ WEIGHTS).sum())
        loss.append((-below[i] * np.expm1(rivals) * jacobian * half @ WEIGHTS).sum())
    return np.array(prob, dtype=float), np.array(loss, dtype=float)
