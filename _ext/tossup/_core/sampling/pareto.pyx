"""The generalised Pareto fit to the largest weights, by Zhang and Stephens' (2009) method.

`Largest` picks out the tail without sorting all of the weights. `fit` takes its excesses over the weight just below it.
For a given theta = k / scale, the likeliest shape k is the mean of log(1 + theta * excess), so only theta is searched.
"""

cimport cython
from libc.math cimport INFINITY, NAN, log, sqrt
from libc.stdint cimport uint64_t

import numpy as np

from tossup._core.lanes cimport dot
from tossup._core.sampling.sampler cimport mix
from tossup._core.vecmath cimport larger, take_lowest_bit, vexp, vlog1p


cdef enum:
    BLOCK = 256
    FEWEST = 5  # weights above the cutoff, for there to be a tail
    PRIOR_DRAWS = 10  # by which k is shrunk towards 1/2
    ROOM = 3  # This many times the wanted values are held before the smallest are dropped.
    MASK_BITS = 64  # This many values are compared at once, with a bit for each.
    LEAST_GRID = 30  # The grid of theta has this many points, plus the square root of the tail's size.


cdef void partition(double* values, Py_ssize_t size, Py_ssize_t count) noexcept nogil:
    """Put the `count` largest first, with the least of them last. It is quickselect, whose passes have no branches."""
    cdef double pivot, value
    cdef Py_ssize_t above, through, i
    while size > 1:
        pivot, above = values[mix(<uint64_t>size) % <uint64_t>size], 0
        for i in range(size):
            value = values[i]
            values[i] = values[above]
            values[above] = value
            above += value > pivot
        if count <= above:
            size = above
            continue
        through = above
        for i in range(above, size):
            value = values[i]
            values[i] = values[through]
            values[through] = value
            through += not value < pivot
        if count <= through:
            return
        values, size, count = values + through, size - through, count - through


@cython.final
cdef class Largest:
    """Keeps the tail of `size` values as they go by, and the one value below it.

    The tail is the largest min(size / 5, 3 sqrt(size)) of them (Vehtari and others, 2024).
    """

    def __cinit__(self, Py_ssize_t size):
        if size < 1:
            raise ValueError("there are no values")
        self.count = <Py_ssize_t>min(size / 5.0, 3 * sqrt(size)) + 1
        self.threshold = NAN  # No value compares as under this, so at first all are kept.
        self.room = np.empty(ROOM * self.count + MASK_BITS)

    cdef void offer(self, const double* values, Py_ssize_t size) noexcept nogil:
        cdef double* room = &self.room[0]
        cdef Py_ssize_t start = 0, filled
        cdef double threshold
        cdef uint64_t above
        cdef long long n, i
        while start < size:
            n, above, filled, threshold = min(MASK_BITS, size - start), 0, self.filled, self.threshold
            for i in range(n):
                above |= <uint64_t>(not values[start + i] <= threshold) << i
            while above:
                room[filled] = values[start + take_lowest_bit(&above)]
                filled += 1
            self.filled, start = filled, start + n
            if filled >= ROOM * self.count:
                self.trim()

    cdef void trim(self) noexcept nogil:
        partition(&self.room[0], self.filled, self.count)
        self.filled, self.threshold = self.count, self.room[self.count - 1]

    def add(self, const double[::1] values not None):
        if values.shape[0]:
            with nogil:
                self.offer(&values[0], values.shape[0])

    def in_order(self):
        if self.filled > self.count:
            self.trim()
        found = self.room.base[:self.filled]
        found.sort()
        return found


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
    cdef Py_ssize_t points = LEAST_GRID + <Py_ssize_t>sqrt(size)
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
