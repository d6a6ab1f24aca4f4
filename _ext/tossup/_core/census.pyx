"""The total of raw values, and the counts that show whether they are allowed."""

from libc.stdint cimport int64_t

from tossup._core.vecmath cimport SUM_LANES, lane_total


def take(const double[::1] values not None):
    """The sum of the values, and how many are negative, zero and one."""
    cdef double[SUM_LANES] sums
    cdef int64_t negatives = 0, zeros = 0, ones = 0
    cdef Py_ssize_t size = values.shape[0], step, i
    for i in range(SUM_LANES):
        sums[i] = 0
    for step in range(size // SUM_LANES):
        for i in range(SUM_LANES):
            sums[i] += values[step * SUM_LANES + i]
    for i in range(size - size % SUM_LANES, size):
        sums[0] += values[i]
    for i in range(size):
        negatives += values[i] < 0
        zeros += values[i] == 0
        ones += values[i] == 1
    return lane_total(sums), negatives, zeros, ones
