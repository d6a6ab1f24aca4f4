"""Reduce values to sufficient statistics, and merge those."""

from tossup._core.vecmath cimport SUM_LANES, lane_total


cdef enum:
    BLOCK = 1024  # values that stay in the cache between the two passes


cdef Statistics reduce_block(const double* values, int n, bint zeros_are_events) noexcept nogil:
    """Sums are taken from a value of their own, so data near 1e9 keep their digits and constant data stay so."""
    cdef double[BLOCK] counted, offsets
    cdef double[SUM_LANES] events, sums
    cdef double origin = 0
    cdef int steps = (n + SUM_LANES - 1) // SUM_LANES, step, i, j
    for i in range(n):
        if zeros_are_events or values[i] != 0:
            origin = values[i]
            break
    for i in range(n):
        counted[i] = 1 if zeros_are_events | (values[i] != 0) else 0
        offsets[i] = (values[i] - origin) * counted[i]
    for i in range(n, steps * SUM_LANES):
        counted[i] = offsets[i] = 0

    for i in range(SUM_LANES):
        events[i] = sums[i] = 0
    for step in range(steps):
        for i in range(SUM_LANES):
            events[i] += counted[step * SUM_LANES + i]
            sums[i] += offsets[step * SUM_LANES + i]
    cdef double count = lane_total(events)
    cdef double shift = lane_total(sums) / count if count else 0

    for i in range(SUM_LANES):
        sums[i] = 0
    for step in range(steps):
        for i in range(SUM_LANES):
            j = step * SUM_LANES + i
            sums[i] += (offsets[j] - shift) * (offsets[j] - shift) * counted[j]
    return Statistics(count, n, origin + shift, lane_total(sums))


def reduce(const double[::1] values not None, bint zeros_are_events):
    """The events, trials, mean and squares of the values, each of which is a trial."""
    cdef Statistics total = Statistics(0, 0, 0, 0)
    cdef Py_ssize_t block, start
    for block in range((values.shape[0] + BLOCK - 1) // BLOCK):
        start = block * BLOCK
        merge(&total, reduce_block(&values[start], min(BLOCK, values.shape[0] - start), zeros_are_events))
    return total.events, total.trials, total.mean, total.squares


def merge_into(double[:, ::1] total not None, const double[:, ::1] more not None):
    """Merge each column of `more` into that of `total`. The rows are the four statistics."""
    cdef Statistics both
    cdef Py_ssize_t i
    if total.shape[0] != 4 or more.shape[0] != 4 or total.shape[1] != more.shape[1]:
        raise ValueError("the arrays' shapes do not agree")
    for i in range(total.shape[1]):
        both = Statistics(total[0, i], total[1, i], total[2, i], total[3, i])
        merge(&both, Statistics(more[0, i], more[1, i], more[2, i], more[3, i]))
        total[0, i], total[1, i], total[2, i], total[3, i] = both.events, both.trials, both.mean, both.squares
