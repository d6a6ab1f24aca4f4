"""Loops over log weights. Each makes the weights a block at a time, relative to the largest, `top`."""

from libc.string cimport memset

import numpy as np

from tossup._core.vecmath cimport SUM_LANES, lane_total, vexp, vlog1p


cdef enum:
    BLOCK = 256


ctypedef fused Value:  # a probability is the mean of booleans, which need not be copied to floats
    double
    unsigned char


cdef inline int exponentiate(
    const double[::1] log_weights, Py_ssize_t start, Py_ssize_t stop, double top, double power, double* out
) noexcept nogil:
    """Write a block of weights, padded with zeros to whole lanes, and return how many are real."""
    cdef int n = min(BLOCK, stop - start), i
    for i in range(n):
        out[i] = vexp(power * (log_weights[start + i] - top))
    for i in range(n, steps(n) * SUM_LANES):
        out[i] = 0
    return n


cdef inline int steps(int n) noexcept nogil:
    return (n + SUM_LANES - 1) // SUM_LANES


cdef int check_edges(const Py_ssize_t[::1] edges, Py_ssize_t size) except -1:
    cdef Py_ssize_t i
    for i in range(edges.shape[0]):
        if not 0 <= edges[i] <= size:
            raise ValueError("the groups lie outside the weights")
    return 0


def weight_sums(
    const double[::1] log_weights not None, const Py_ssize_t[::1] edges not None, double top, double power=1,
):
    """The sums of w and w**2, where w = exp(power * (log_weights - top)), between each two `edges`."""
    cdef double[:, ::1] out = np.empty((2, edges.shape[0] - 1))
    cdef double[BLOCK] w
    cdef double[SUM_LANES] first, second
    cdef Py_ssize_t group, start
    cdef int n, step, i
    check_edges(edges, log_weights.shape[0])
    with nogil:
        for group in range(out.shape[1]):
            start = edges[group]
            for i in range(SUM_LANES):
                first[i] = second[i] = 0
            while start < edges[group + 1]:
                n = exponentiate(log_weights, start, edges[group + 1], top, power, w)
                for step in range(steps(n)):
                    for i in range(SUM_LANES):
                        first[i] += w[step * SUM_LANES + i]
                        second[i] += w[step * SUM_LANES + i] * w[step * SUM_LANES + i]
                start += n
            out[0, group], out[1, group] = lane_total(first), lane_total(second)
    return out.base


def moment_sums(
    const Value[:] values not None, const double[::1] log_weights not None, const Py_ssize_t[::1] edges not None,
    double top, double centre,
):
    """With d = values - centre: each group's sums of w, w d and w d**2, and then of the same with w**2 for w.

    A particle of no weight adds nothing, whatever its value.
    """
    cdef double[:, ::1] out = np.empty((6, edges.shape[0] - 1))
    cdef double[BLOCK] w, offsets
    cdef double[6][SUM_LANES] sums
    cdef Py_ssize_t group, start
    cdef double weight, d, moment
    cdef int n, step, i
    if values.shape[0] != log_weights.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    check_edges(edges, log_weights.shape[0])
    memset(offsets, 0, sizeof(offsets))
    with nogil:
        for group in range(out.shape[1]):
            start = edges[group]
            memset(sums, 0, sizeof(sums))
            while start < edges[group + 1]:
                n = exponentiate(log_weights, start, edges[group + 1], top, 1, w)
                read(&values[start], values.strides[0] // <Py_ssize_t>sizeof(Value), n, offsets)
                for step in range(steps(n)):
                    for i in range(SUM_LANES):
                        weight, d = w[step * SUM_LANES + i], offsets[step * SUM_LANES + i] - centre
                        d = d if weight > 0 else 0
                        moment = weight * d
                        sums[0][i] += weight
                        sums[1][i] += moment
                        sums[2][i] += moment * d
                        sums[3][i] += weight * weight
                        sums[4][i] += moment * weight
                        sums[5][i] += moment * moment
                start += n
            for i in range(6):
                out[i, group] = lane_total(sums[i])
    return out.base


cdef inline void read(const Value* values, Py_ssize_t stride, int n, double* out) noexcept nogil:
    cdef int i
    if stride == 1:
        for i in range(n):
            out[i] = values[i]
    else:
        for i in range(n):
            out[i] = values[i * stride]


def collect_above(const double[::1] values, double threshold, double[::1] out):
    """Copy values above `threshold` until `out` is full. Return how many were read and written."""
    cdef Py_ssize_t read = 0, written = 0
    with nogil:
        while read < values.shape[0] and written < out.shape[0]:
            if values[read] > threshold:
                out[written] = values[read]
                written += 1
            read += 1
    return read, written


def mean_log1p(const double[::1] factors, const double[::1] values, double[::1] out):
    """out[j] = mean(log1p(factors[j] * values)): the profile likelihood of a generalised Pareto fit."""
    cdef double[BLOCK] logs
    cdef double[SUM_LANES] sums
    cdef Py_ssize_t j, start
    cdef int n, step, i
    if out.shape[0] != factors.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    for j in range(factors.shape[0]):
        memset(sums, 0, sizeof(sums))
        start = 0
        while start < values.shape[0]:
            n = min(BLOCK, values.shape[0] - start)
            for i in range(n):
                logs[i] = vlog1p(factors[j] * values[start + i])
            for i in range(n, steps(n) * SUM_LANES):
                logs[i] = 0
            for step in range(steps(n)):
                for i in range(SUM_LANES):
                    sums[i] += logs[step * SUM_LANES + i]
            start += n
        out[j] = lane_total(sums) / values.shape[0]
