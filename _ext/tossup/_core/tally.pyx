"""P(best) and loss from draws, reduced a block at a time, and the posteriors that only sampling reaches.

A tally has axes (quantity, moment, arm). The quantities are the share of the win, then the loss. For
each, with weights w, the moments are the sums of w x, w**2 x and (w x)**2.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport uint64_t

import numpy as np

from tossup._core.sampler cimport (
    BLOCK, Shapes, Stream, betas, dirichlets, gammas, normals, prepare_constant, seed_words, student_ts,
)
from tossup._core.vecmath cimport SUM_LANES, lane_total, larger, smaller, vexp


cpdef enum Kind:  # with its parameters. A hurdle is Beta(a, b) times an order value
    DIRICHLET  # a concentration for each score
    HURDLE  # a, b, and the inverse Gamma's shape and scale
    HURDLE_STUDENT_T  # a, b, df, loc, scale
    HURDLE_LOG_NORMAL  # a, b, the normal-inverse-Gamma's loc, weight, shape and scale, and the most variance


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


cdef void tally_block(
    const double* blocks, Py_ssize_t arms, double* weights, int n, double sign, double* tally
) noexcept nogil:
    """Add n draws, which are in a block for each arm. `sign` is -1 if the lowest wins."""
    cdef double[BLOCK] best, share, win, loss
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
        add_moments(win, weights, n, tally + arm, arms)
        add_moments(loss, weights, n, tally + 3 * arms + arm, arms)


def tally_draws(
    const double[:, :, :] values, const double[::1] weights, const Py_ssize_t[::1] edges, bint minimize
):
    """Tally each group of each experiment. `values` has axes (draw, experiment, arm).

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
                    tally_block(&blocks[0, 0], arms, block_weights, n, -1 if minimize else 1,
                                &out[group, experiment, 0, 0, 0])
                    start += n
    return result


cdef void log_normal_means(Stream* stream, Shapes* shapes, const double* p, double* out, int n) noexcept nogil:
    """exp(mu + variance / 2) under a normal-inverse-Gamma law whose variance is cut off at p[4]."""
    cdef double[BLOCK] variance, spare
    cdef int unused = 0, i
    prepare_constant(shapes, p[2], n)
    gammas(stream, shapes, variance, n)
    for i in range(n):
        while variance[i] * p[4] <= p[3]:
            if unused == 0:
                unused = n
                gammas(stream, shapes, spare, n)
            unused -= 1
            variance[i] = spare[unused]
    normals(stream, out, n)
    for i in range(n):
        variance[i] = p[3] / variance[i]
        out[i] = vexp(smaller(p[0] + sqrt(variance[i] / p[1]) * out[i] + variance[i] / 2, 709))


cdef void hurdles(Stream* stream, Kind kind, const double* p, double* out, int n) noexcept nogil:
    cdef Shapes first, second
    cdef double[BLOCK] values
    cdef int i
    prepare_constant(&first, p[0], n)
    prepare_constant(&second, p[1], n)
    betas(stream, &first, &second, out, n)
    if kind == HURDLE:
        prepare_constant(&first, p[2], n)
        gammas(stream, &first, values, n)
        for i in range(n):
            out[i] *= p[3] / values[i]
    elif kind == HURDLE_STUDENT_T:
        prepare_constant(&first, p[2] / 2, n)
        student_ts(stream, &first, values, n)
        for i in range(n):
            out[i] *= p[3] + p[4] * values[i]
    else:
        log_normal_means(stream, &first, p + 2, values, n)
        for i in range(n):
            out[i] *= values[i]


cdef void mean_scores(
    Stream* stream, const double* alpha, const double[::1] scores, double* shares, double* out, int n
) noexcept nogil:
    cdef Py_ssize_t k
    cdef double first = scores[0], step
    cdef int i
    dirichlets(stream, alpha, scores.shape[0], shares, n)
    for i in range(n):
        out[i] = 0
    for k in range(1, scores.shape[0]):  # measured from the first score, so that equal scores tie exactly
        step = scores[k] - first
        for i in range(n):
            out[i] += step * shares[k * BLOCK + i]
    for i in range(n):
        out[i] += first


def simulate(
    Kind kind, const double[:, ::1] parameters, const double[::1] scores, const uint64_t[::1] key,
    uint64_t index, Py_ssize_t draws, bint minimize, double[:, :] kept, double[:, :, ::1] tally,
):
    """Draw from one experiment on stream `index` of `key`. `parameters` has axes (arm, parameter).

    The draws go to `kept`, with axes (arm, draw), and are added to `tally`. Either may be None.
    """
    cdef Py_ssize_t arms = parameters.shape[0], start = 0, arm
    cdef Py_ssize_t count = scores.shape[0] if kind == DIRICHLET else (4, 5, 7)[kind - HURDLE]
    cdef bint keeping = kept is not None, tallying = tally is not None
    cdef double[BLOCK] weights
    cdef Stream stream
    cdef int n, i
    if (
        arms < 1 or count < 1 or parameters.shape[1] != count or key.shape[0] != 4
        or keeping and (kept.shape[0], kept.shape[1]) != (arms, draws)
        or tallying and (tally.shape[0], tally.shape[1], tally.shape[2]) != (2, 3, arms)
    ):
        raise ValueError("the arrays' shapes do not agree")
    cdef double[:, ::1] blocks = np.empty((arms + count, BLOCK))
    with nogil:
        seed_words(&stream, &key[0], index)
        while start < draws:
            n = min(BLOCK, draws - start)
            for arm in range(arms):
                if kind == DIRICHLET:
                    mean_scores(&stream, &parameters[arm, 0], scores, &blocks[arms, 0], &blocks[arm, 0], n)
                else:
                    hurdles(&stream, kind, &parameters[arm, 0], &blocks[arm, 0], n)
                if keeping:
                    for i in range(n):
                        kept[arm, start + i] = blocks[arm, i]
            if tallying:
                for i in range(n):
                    weights[i] = 1
                tally_block(&blocks[0, 0], arms, weights, n, -1 if minimize else 1, &tally[0, 0, 0])
            start += n
