"""Draws from the posteriors that have no density in closed form: revenue, and mean scores."""

from libc.stdint cimport uint64_t

import numpy as np

from tossup._core.family cimport DIRICHLET, HURDLE, Family, parameter_count
from tossup._core.sampling.ranking cimport add_block
from tossup._core.sampling.sampler cimport (
    BLOCK, BetaShapes, Stream, betas, dirichlets, gammas, prepare_constant, seed_words,
)


cdef void hurdles(Stream* stream, const double* parameters, double* out, int n) noexcept nogil:
    """A Beta chance to buy times an inverse Gamma mean order, from the parameters (a, b, shape, scale)."""
    cdef BetaShapes first, second
    cdef double[BLOCK] precisions
    cdef int i
    prepare_constant(&first, parameters[0], n)
    prepare_constant(&second, parameters[1], n)
    betas(stream, &first, &second, out, n)
    prepare_constant(&first, parameters[2], n)
    gammas(stream, &first, precisions, n)
    for i in range(n):
        out[i] *= parameters[3] / precisions[i]


cdef void mean_scores(
    Stream* stream, const double* alpha, const double[::1] scores, double origin, double* shares, double* out, int n
) noexcept nogil:
    """Mean scores less an `origin`, which is one of the scores, so that equal scores tie exactly."""
    cdef Py_ssize_t k
    cdef double step
    cdef int i
    dirichlets(stream, alpha, scores.shape[0], shares, n)
    for i in range(n):
        out[i] = 0
    for k in range(scores.shape[0]):
        step = scores[k] - origin
        for i in range(n):
            out[i] += step * shares[k * BLOCK + i]


def simulate(
    Family family, const double[:, ::1] parameters, const double[::1] scores, const uint64_t[::1] key,
    uint64_t index, Py_ssize_t draws, bint minimize, double[:, :] kept, double[:, :, ::1] sums,
):
    """Draw from one experiment on stream `index` of `key`. `parameters` has axes (arm, parameter).

    The draws go to `kept`, with axes (arm, draw), and are added to the `sums` of `ranking`. Either may be None.
    """
    cdef Py_ssize_t arms = parameters.shape[0], start = 0, arm
    cdef Py_ssize_t count = scores.shape[0] if family == DIRICHLET else parameter_count(HURDLE)
    cdef bint keeping = kept is not None, ranking = sums is not None
    cdef double[BLOCK] weights
    cdef Stream stream
    cdef int n, i
    if (
        arms < 1 or count < 1 or parameters.shape[1] != count or key.shape[0] != 4
        or keeping and (kept.shape[0], kept.shape[1]) != (arms, draws)
        or ranking and (sums.shape[0], sums.shape[1], sums.shape[2]) != (2, 3, arms)
    ):
        raise ValueError("the arrays' shapes do not agree")
    cdef double[:, ::1] blocks = np.zeros((arms + count, BLOCK))
    # Draws are measured from the commonest score, so that those which would round to it still differ.
    cdef double origin = scores[np.sum(parameters, axis=0).argmax()] if family == DIRICHLET else 0
    with nogil:
        seed_words(&stream, &key[0], index)
        while start < draws:
            n = min(BLOCK, draws - start)
            for arm in range(arms):
                if family == DIRICHLET:
                    mean_scores(&stream, &parameters[arm, 0], scores, origin, &blocks[arms, 0], &blocks[arm, 0], n)
                else:
                    hurdles(&stream, &parameters[arm, 0], &blocks[arm, 0], n)
                if keeping:
                    for i in range(n):
                        kept[arm, start + i] = origin + blocks[arm, i]
            if ranking:
                for i in range(BLOCK):
                    weights[i] = 1.0 if i < n else 0.0
                add_block(&blocks[0, 0], arms, weights, n, minimize, &sums[0, 0, 0])
            start += n
