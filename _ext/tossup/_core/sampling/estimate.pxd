# A self-normalised mean and its standard error, from sums over groups of draws with weights w.
#
# Groups are independent of each other, but the draws in one need not be. So the error is the larger of that for
# independent draws and that between groups.

from libc.math cimport sqrt

from tossup._core.vecmath cimport larger


cdef struct Groups:
    const double* weights  # each one's sum of w
    Py_ssize_t count
    double total, squares  # the sums of w and w**2 over them all
    double freedom  # Bessel's correction for unequal groups: 1 less the sum of their squared shares


cdef struct Estimate:
    double mean, error


cdef inline Groups groups_of(const double* weights, const double* squares, Py_ssize_t count) noexcept nogil:
    cdef Groups groups = Groups(weights, count, 0, 0, 0)
    cdef Py_ssize_t g
    for g in range(count):
        groups.total, groups.squares = groups.total + weights[g], groups.squares + squares[g]
        groups.freedom += weights[g] * weights[g]
    groups.freedom = 1 - groups.freedom / (groups.total * groups.total)
    return groups


cdef inline Estimate estimate(
    const Groups* groups, const double* firsts, Py_ssize_t stride, double cross, double second
) noexcept nogil:
    """From each group's sum of w x, `stride` apart; and the sums of w**2 x and (w x)**2 over them all."""
    cdef double mean = 0, between = 0, gap
    cdef Py_ssize_t g
    for g in range(groups.count):
        mean += firsts[g * stride]
    mean /= groups.total
    cdef double squares = second - 2 * mean * cross + mean * mean * groups.squares
    if groups.freedom > 1e-9:  # Otherwise one group has all of the weight.
        for g in range(groups.count):
            gap = firsts[g * stride] - mean * groups.weights[g]
            between += gap * gap
        squares = larger(between / groups.freedom, squares)
    return Estimate(mean, sqrt(larger(0, squares)) / groups.total)
