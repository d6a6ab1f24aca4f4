"""The generalised Pareto fit to the largest weights, by Zhang and Stephens' (2009) method."""

from libc.math cimport INFINITY, log, sqrt

import numpy as np

from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger, vexp, vlog1p


cdef enum:
    BLOCK = 256
    FEWEST = 5  # weights above the cutoff, for there to be a tail
    PRIOR_DRAWS = 10  # by which k is shrunk towards 1/2


def collect_above(const double[::1] values not None, double threshold, double[::1] out not None):
    """Copy values above `threshold` until `out` is full. Return how many were read and written."""
    cdef Py_ssize_t read = 0, written = 0, above, n, i
    with nogil:
        while read < values.shape[0] and written < out.shape[0]:
            n, above = min(32, values.shape[0] - read, out.shape[0] - written), 0
            for i in range(n):  # most stretches have none
                above += values[read + i] > threshold
            for i in range(n if above else 0):
                out[written] = values[read + i]
                written += values[read + i] > threshold
            read += n
    return read, written


cdef double mean_log1p(double factor, const double* values, Py_ssize_t size) noexcept nogil:
    cdef double[BLOCK] logs, ones
    cdef double total = 0
    cdef Py_ssize_t start = 0
    cdef int n, i
    while start < size:
        n = min(BLOCK, size - start)
        for i in range(n):
            logs[i], ones[i] = vlog1p(factor * values[start + i]), 1
        total, start = total + dot(logs, ones, n), start + n
    return total / size


def fit(const double[::1] excess not None):
    """The shape k and the scale, for rising excesses over a cutoff. k is -inf where too few of them differ."""
    cdef Py_ssize_t size = excess.shape[0], j
    while size and not excess[excess.shape[0] - size] > 1e-300:
        size -= 1
    if size < FEWEST or excess[excess.shape[0] - size] == excess[excess.shape[0] - 1]:
        return -INFINITY, 0.0
    cdef const double* values = &excess[excess.shape[0] - size]

    # Average theta = k / scale over a grid of its prior, weighted by the profile likelihood.
    cdef Py_ssize_t points = 30 + <Py_ssize_t>sqrt(size)
    cdef double[:, ::1] grid = np.empty((2, points))
    cdef double quartile = values[<Py_ssize_t>(size / 4.0 + 0.5) - 1], top = -INFINITY, total = 0, best = 0, theta, k
    for j in range(points):
        grid[0, j] = theta = (sqrt(points / (j + 0.5)) - 1) / (3 * quartile) - 1 / values[size - 1]
        k = mean_log1p(theta, values, size)
        grid[1, j] = size * (log(theta / k) - k) if theta != 0 else -INFINITY
        top = larger(grid[1, j], top)
    for j in range(points):
        total, best = total + vexp(grid[1, j] - top), best + vexp(grid[1, j] - top) * grid[0, j]
    k = mean_log1p(best / total, values, size)
    return (size * k + PRIOR_DRAWS / 2.0) / (size + PRIOR_DRAWS), k / (best / total)
