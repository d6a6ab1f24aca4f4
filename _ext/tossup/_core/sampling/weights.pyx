"""Loops over log weights. Each makes the weights a block at a time, relative to the largest, `top`."""

from libc.math cimport INFINITY
from libc.string cimport memset

from tossup._core.vecmath cimport SUM_LANES, lane_total, vexp, vlog1p


cdef enum:
    BLOCK = 256


cdef inline int exponentiate(
    const double[::1] log_weights, Py_ssize_t start, double top, double power, double* out
) noexcept nogil:
    """Write a block of weights, padded with zeros, and return how many are real."""
    cdef int n = min(BLOCK, log_weights.shape[0] - start), i
    for i in range(n):
        out[i] = vexp(power * (log_weights[start + i] - top))
    for i in range(n, BLOCK):
        out[i] = 0
    return n


cdef double block_total(const double* sums) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(BLOCK // SUM_LANES):
        total += lane_total(sums + i * SUM_LANES)
    return total


def weight_sums(const double[::1] log_weights, double top, double power=1):
    """The sums of w and w**2, where w = exp(power * (log_weights - top))."""
    cdef double[BLOCK] w
    cdef double[SUM_LANES] first, second
    cdef Py_ssize_t start = 0
    cdef int step, i
    for i in range(SUM_LANES):
        first[i] = second[i] = 0
    with nogil:
        while start < log_weights.shape[0]:
            start += exponentiate(log_weights, start, top, power, w)
            for step in range(BLOCK // SUM_LANES):
                for i in range(SUM_LANES):
                    first[i] += w[step * SUM_LANES + i]
                    second[i] += w[step * SUM_LANES + i] * w[step * SUM_LANES + i]
    return lane_total(first), lane_total(second)


def moment_sums(const double[:] values, const double[::1] log_weights, double top, double centre):
    """With d = values - centre: the sums of w, w d and w d**2, and then of the same with w**2 for w.

    A particle of no weight adds nothing, whatever its value.
    """
    cdef double[BLOCK] w
    cdef double[6][BLOCK] sums
    cdef Py_ssize_t start = 0
    cdef double d, moment
    cdef int n, i
    if values.shape[0] != log_weights.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    memset(sums, 0, sizeof(sums))
    with nogil:
        while start < log_weights.shape[0]:
            n = exponentiate(log_weights, start, top, 1, w)
            for i in range(n):
                d = values[start + i] - centre
                d = d if w[i] > 0 else 0
                moment = w[i] * d
                sums[0][i] += w[i]
                sums[1][i] += moment
                sums[2][i] += moment * d
                sums[3][i] += w[i] * w[i]
                sums[4][i] += moment * w[i]
                sums[5][i] += moment * moment
            start += n
    return [block_total(sums[i]) for i in range(6)]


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
    cdef double[BLOCK] sums
    cdef Py_ssize_t j, start
    cdef int n, i
    if out.shape[0] != factors.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    for j in range(factors.shape[0]):
        start = 0
        for i in range(BLOCK):
            sums[i] = 0
        while start < values.shape[0]:
            n = min(BLOCK, values.shape[0] - start)
            for i in range(n):
                sums[i] += vlog1p(factors[j] * values[start + i])
            start += n
        out[j] = block_total(sums) / values.shape[0]


def resample(
    const double[::1] log_weights, double top, double total, const double[:] points, bint in_strata,
    Py_ssize_t[::1] out,
):
    """Write the particle that each point falls on, when weights that sum to `total` are laid end to end.

    The points are sorted fractions of the whole; or with `in_strata`, each is a fraction of its own
    stratum. A particle of no weight is never chosen, however the sums round.
    """
    cdef Py_ssize_t size = out.shape[0], last = log_weights.shape[0] - 1, start = 0, passed = 0, j
    cdef double scale = (size if in_strata else 1) / total, cumulative = 0, reached
    cdef double[BLOCK] w
    cdef int n, i
    if points.shape[0] != size or last < 0 or not 0 < total < INFINITY:
        raise ValueError("the points or weights are not valid")
    if size == 0:
        return
    with nogil:
        while last > 0 and not vexp(log_weights[last] - top) > 0:
            last -= 1
        for j in range(size):
            out[j] = 0
        # Each particle marks the first point that is not yet passed. One that passes none is overwritten.
        while start <= last:
            n = min(exponentiate(log_weights, start, top, 1, w), last + 1 - start)
            for i in range(n):
                if passed < size:
                    out[passed] = start + i
                cumulative += w[i]
                reached = cumulative * scale
                if not in_strata:
                    while passed < size and points[passed] < reached:
                        passed += 1
                elif 0 <= reached < size:
                    passed = <Py_ssize_t>reached
                    passed += points[passed] < reached - passed
                else:
                    passed = size
            start += n
        passed = 0
        for j in range(size):
            passed = max(passed, out[j])
            out[j] = passed
