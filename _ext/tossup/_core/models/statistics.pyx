"""Reduce values to sufficient statistics, and merge those.

A sum of raw squares loses the variance of values that lie far from 0. So each block of values is summed as offsets from
an origin, which is its first event, and the blocks are merged by the stable formula in `statistics.pxd`.
"""

from libc.math cimport fabs

from tossup._core.lanes cimport VECTOR, vector_total
from tossup._core.vecmath cimport smaller


cdef enum:
    BLOCK = 1024  # values that stay in the cache between the two passes

# If the origin's own distance from the mean makes up over this share of the squares, subtracting it would cost a
# digit. They are then added up again, about the mean.
cdef double MOST_CANCELLED = 0.9


cdef inline (double, double, double) add_offsets(
    const double* values, int n, double origin, double shift, bint zeros_are_events
) noexcept nogil:
    """The number of events, and the sums of their offsets from origin + shift and of those squared."""
    cdef double[VECTOR] events, sums, squares
    cdef double counted, offset
    cdef int vector, i
    for i in range(VECTOR):
        events[i] = sums[i] = squares[i] = 0
    for vector in range(n // VECTOR):
        for i in range(VECTOR):
            counted = 1.0 if zeros_are_events | (values[vector * VECTOR + i] != 0) else 0.0
            offset = ((values[vector * VECTOR + i] - origin) - shift) * counted
            events[i], sums[i], squares[i] = events[i] + counted, sums[i] + offset, squares[i] + offset * offset
    cdef double count = vector_total(events), total = vector_total(sums), squared = vector_total(squares)
    for i in range(n - n % VECTOR, n):
        if zeros_are_events or values[i] != 0:
            offset = (values[i] - origin) - shift
            count, total, squared = count + 1, total + offset, squared + offset * offset
    return count, total, squared


cdef Statistics reduce_block(const double* values, int n, bint zeros_are_events) noexcept nogil:
    """Sums are taken from a value of their own, so data near 1e9 keep their digits and constant data stay so."""
    cdef double origin = 0, count, total, squares, shift
    cdef int i
    for i in range(n):
        if zeros_are_events or values[i] != 0:
            origin = values[i]
            break
    count, total, squares = add_offsets(values, n, origin, 0, zeros_are_events)
    shift = total / count if count else 0
    if total * shift > MOST_CANCELLED * squares:
        squares = add_offsets(values, n, origin, shift, zeros_are_events)[2]
    else:
        squares -= total * shift
    return Statistics(count, n, origin + shift, squares)


def add_up(const double[::1] values not None):
    """Their total, which is NaN if any is; whether none is negative; and whether all are 0 or 1."""
    cdef double[VECTOR] sums, least, others
    cdef double total = 0, lowest = 0, not_binary = 0, x
    cdef Py_ssize_t whole = values.shape[0] - values.shape[0] % VECTOR, start = 0, vector, i
    while start < whole:
        for i in range(VECTOR):
            sums[i] = least[i] = others[i] = 0
        for vector in range(min(BLOCK, whole - start) // VECTOR):
            for i in range(VECTOR):
                x = values[start + vector * VECTOR + i]
                sums[i], least[i], others[i] = sums[i] + x, smaller(least[i], x), others[i] + fabs(x * (x - 1))
        total += vector_total(sums)
        lowest += vector_total(least)
        not_binary += vector_total(others)
        start += BLOCK
    for i in range(whole, values.shape[0]):
        total += values[i]
        lowest = smaller(lowest, values[i])
        not_binary += fabs(values[i] * (values[i] - 1))
    return total, lowest == 0, not_binary == 0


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
