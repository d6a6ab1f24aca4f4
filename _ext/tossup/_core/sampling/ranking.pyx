"""P(best) and loss from draws, reduced a block at a time.

The sums have axes (quantity, moment, arm). The quantities are the share of the win, then the loss. For
each, with weights w, the moments are the sums of w x, w**2 x and (w x)**2.
"""

from libc.math cimport fabs
from libc.string cimport memset

import numpy as np

from tossup._core.lanes cimport VECTOR, vector_total, whole_vectors
from tossup._core.sampling.estimate cimport Estimate, Groups, estimate, groups_of
from tossup._core.sampling.sampler cimport BLOCK
from tossup._core.sampling.weights cimport Scratch, Weighting, read_block
from tossup._core.vecmath cimport larger, smaller


cdef inline void add_arm(
    const double* values, const double* best, const double* share, const double* weights, int count, double* sums,
    Py_ssize_t stride,
) noexcept nogil:
    """Add to one arm's six sums, which are `stride` apart. `share` is the weight that each of the best arms wins."""
    cdef double[VECTOR] wins, weighted_wins, squared_wins, losses, weighted_losses, squared_losses
    cdef double weight, gap, win, loss
    cdef int vector, i
    for i in range(VECTOR):
        wins[i] = weighted_wins[i] = squared_wins[i] = losses[i] = weighted_losses[i] = squared_losses[i] = 0
    for vector in range(count // VECTOR):
        for i in range(VECTOR):
            weight, win = weights[vector * VECTOR + i], share[vector * VECTOR + i]
            gap = fabs(best[vector * VECTOR + i] - values[vector * VECTOR + i])
            win, loss = win * (1.0 if gap == 0 else 0.0), weight * gap
            wins[i], weighted_wins[i] = wins[i] + win, weighted_wins[i] + win * weight
            losses[i], weighted_losses[i] = losses[i] + loss, weighted_losses[i] + loss * weight
            squared_wins[i], squared_losses[i] = squared_wins[i] + win * win, squared_losses[i] + loss * loss
    sums[0] += vector_total(wins)
    sums[stride] += vector_total(weighted_wins)
    sums[2 * stride] += vector_total(squared_wins)
    sums[3 * stride] += vector_total(losses)
    sums[4 * stride] += vector_total(weighted_losses)
    sums[5 * stride] += vector_total(squared_losses)


cdef void add_block(
    const double* blocks, Py_ssize_t arms, const double* weights, int n, bint minimize, double* sums
) noexcept nogil:
    """Add n draws, which are in a block for each arm. Up to a whole vector, pad with finite draws of weight 0."""
    cdef double[BLOCK] best, share
    cdef const double* values
    cdef Py_ssize_t arm
    cdef int count = whole_vectors(n), i
    for i in range(count):
        best[i], share[i] = blocks[i], 0
    for arm in range(1, arms):
        values = blocks + arm * BLOCK
        for i in range(count):
            best[i] = smaller(best[i], values[i]) if minimize else larger(best[i], values[i])
    for arm in range(arms):
        values = blocks + arm * BLOCK
        for i in range(count):
            share[i] += 1.0 if values[i] == best[i] else 0.0
    for i in range(count):
        share[i] = weights[i] / share[i]
    for arm in range(arms):
        add_arm(blocks + arm * BLOCK, best, share, weights, count, sums + arm, arms)


cdef void finish(const Groups* groups, const double[:, :, :, ::1] sums, double[:, :, :] out) noexcept nogil:
    """From sums with a first axis of groups, to axes (quantity, [mean, error], arm)."""
    cdef Py_ssize_t arms = sums.shape[3], quantity, arm, group
    cdef double cross, second
    cdef Estimate found
    for quantity in range(2):
        for arm in range(arms):
            cross = second = 0
            for group in range(groups.count):
                cross, second = cross + sums[group, quantity, 1, arm], second + sums[group, quantity, 2, arm]
            found = estimate(groups, &sums[0, quantity, 0, arm], 6 * arms, cross, second)
            out[quantity, 0, arm], out[quantity, 1, arm] = found.mean, found.error


def rank_sums(const double[:, :, :, ::1] sums not None, double draws):
    """`rank_draws`, from each experiment's sums over that many independent draws of weight 1."""
    cdef Groups groups = groups_of(&draws, &draws, 1)
    cdef Py_ssize_t experiment
    if (sums.shape[1], sums.shape[2]) != (2, 3):
        raise ValueError("the arrays' shapes do not agree")
    cdef double[:, :, :, ::1] out = np.empty((2, 2, sums.shape[0], sums.shape[3]))
    for experiment in range(sums.shape[0]):
        finish(&groups, sums[experiment:experiment + 1], out[:, :, experiment])
    return out.base


def rank_draws(const double[:, :, :] values not None, Weighting weights not None, bint minimize):
    """Estimates with axes (quantity, [mean, error], experiment, arm), from values with axes (draw, experiment, arm)."""
    cdef Py_ssize_t experiments = values.shape[1], arms = values.shape[2], groups = weights.edges.shape[0] - 1
    cdef Py_ssize_t stride = values.strides[0] // <Py_ssize_t>sizeof(double), experiment, group, start, arm
    cdef double[BLOCK] block_weights
    cdef int n
    if arms < 1 or weights.size != values.shape[0] or values.strides[0] % sizeof(double):
        raise ValueError("the arrays' shapes do not agree")
    cdef double[:, :, :, ::1] out = np.empty((2, 2, experiments, arms)), sums = np.empty((groups, 2, 3, arms))
    cdef Scratch room = Scratch(arms * BLOCK)
    cdef double* blocks = room.values
    with nogil:
        weights.add_up()
        for experiment in range(experiments):
            memset(&sums[0, 0, 0, 0], 0, groups * 6 * arms * sizeof(double))
            for group in range(groups):
                start = weights.edges[group]
                while start < weights.edges[group + 1]:
                    n = min(BLOCK, weights.edges[group + 1] - start)
                    weights.exponentiate(start, n, block_weights)
                    for arm in range(arms):
                        read_block(&values[start, experiment, arm], stride, n, blocks + arm * BLOCK)
                    add_block(blocks, arms, block_weights, n, minimize, &sums[group, 0, 0, 0])
                    start += n
            finish(&weights.groups, sums, out[:, :, experiment])
    return out.base
