"""P(best) and loss from draws, reduced a block at a time.

The sums have axes (quantity, moment, arm). The quantities are the share of the win, then the loss. For
each, with weights w, the moments are the sums of w x, w**2 x and (w x)**2.
"""

from libc.math cimport INFINITY

import numpy as np

from tossup._core.sampling.sampler cimport BLOCK
from tossup._core.vecmath cimport SUM_LANES, lane_total, larger


cdef void add_moments(const double* x, const double* weights, int n, double* sums, Py_ssize_t stride) noexcept nogil:
    """The block must be padded with zeros to whole lanes."""
    cdef double[SUM_LANES] first, cross, second
    cdef double term
    cdef int step, i
    for i in range(SUM_LANES):
        first[i] = cross[i] = second[i] = 0
    for step in range((n + SUM_LANES - 1) // SUM_LANES):
        for i in range(SUM_LANES):
            term = weights[step * SUM_LANES + i] * x[step * SUM_LANES + i]
            first[i] += term
            cross[i] += term * weights[step * SUM_LANES + i]
            second[i] += term * term
    sums[0] += lane_total(first)
    sums[stride] += lane_total(cross)
    sums[2 * stride] += lane_total(second)


cdef void add_block(
    const double* blocks, Py_ssize_t arms, double* weights, int n, bint minimize, double* sums
) noexcept nogil:
    """Add n draws, which are in a block for each arm."""
    cdef double[BLOCK] best, share, win, loss
    cdef double sign = -1 if minimize else 1
    cdef const double* values
    cdef Py_ssize_t arm
    cdef int i
    for i in range(n, BLOCK):
        win[i] = loss[i] = weights[i] = 0
    for i in range(n):
        best[i], share[i] = -INFINITY, 0
    for arm in range(arms):
        values = blocks + arm * BLOCK
        for i in range(n):
            best[i] = larger(best[i], sign * values[i])
    for arm in range(arms):
        values = blocks + arm * BLOCK
        for i in range(n):
            share[i] += 1.0 if sign * values[i] == best[i] else 0.0
    for i in range(n):
        share[i] = 1 / share[i]
    for arm in range(arms):
        values = blocks + arm * BLOCK
        for i in range(n):
            win[i] = share[i] if sign * values[i] == best[i] else 0
            loss[i] = best[i] - sign * values[i]
        add_moments(win, weights, n, sums + arm, arms)
        add_moments(loss, weights, n, sums + 3 * arms + arm, arms)


def sum_draws(
    const double[:, :, :] values, const double[::1] weights, const Py_ssize_t[::1] edges, bint minimize
):
    """The sums for each group of each experiment. `values` has axes (draw, experiment, arm).

    Group g is the draws from edges[g] to edges[g + 1]. `weights` may be None.
    """
    cdef Py_ssize_t experiments = values.shape[1], arms = values.shape[2], groups = edges.shape[0] - 1
    cdef Py_ssize_t experiment, group, start, arm
    cdef bint weighted = weights is not None
    cdef double[BLOCK] block_weights
    cdef int n, i
    if groups < 1 or arms < 1 or weighted and weights.shape[0] != values.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    if np.min(edges) < 0 or np.max(edges) > values.shape[0]:
        raise ValueError("the groups lie outside the draws")
    result = np.zeros((groups, experiments, 2, 3, arms))
    cdef double[:, :, :, :, ::1] out = result
    cdef double[:, ::1] blocks = np.empty((arms, BLOCK))
    with nogil:
        for experiment in range(experiments):
            for group in range(groups):
                start = edges[group]
                while start < edges[group + 1]:
                    n = min(BLOCK, edges[group + 1] - start)
                    for i in range(n):
                        block_weights[i] = weights[start + i] if weighted else 1
                    for arm in range(arms):
                        for i in range(n):
                            blocks[arm, i] = values[start + i, experiment, arm]
                    add_block(&blocks[0, 0], arms, block_weights, n, minimize, &out[group, experiment, 0, 0, 0])
                    start += n
    return result
