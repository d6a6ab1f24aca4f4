"""Sums over the rows of a table, where NumPy would need a sort or a pass for each column.

A NaN or an infinity reaches only the sums that it belongs to.
"""

import numpy as np


cdef int check_indices(const Py_ssize_t[::1] indices, Py_ssize_t count, Py_ssize_t least, Py_ssize_t stop) except -1:
    """Raise unless there are `count` indices, each at least `least` and below `stop`."""
    cdef Py_ssize_t faults = indices.shape[0] != count, i
    for i in range(indices.shape[0]):
        faults += (indices[i] < least) | (indices[i] >= stop)
    if faults:
        raise ValueError("the arrays' shapes do not agree")
    return 0


def sum_rows_by_code(const double[:, ::1] values not None, const Py_ssize_t[::1] codes not None, Py_ssize_t size):
    """For each code from 0 to `size` - 1, the sum of the rows that have it. It is `np.bincount` for a matrix."""
    cdef double[:, ::1] totals = np.zeros((size, values.shape[1]))
    cdef Py_ssize_t row, column
    check_indices(codes, values.shape[0], 0, size)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            totals[codes[row], column] += values[row, column]
    return totals.base


def accumulate(const double[:, ::1] values not None, const Py_ssize_t[::1] previous not None):
    """Running totals along chains of rows. Each row names an earlier one as its `previous`, or -1."""
    cdef double[:, ::1] totals = np.array(values)
    cdef Py_ssize_t row, column
    check_indices(previous, values.shape[0], -1, values.shape[0])
    for row in range(values.shape[0]):
        if previous[row] >= 0:
            for column in range(values.shape[1]):
                totals[row, column] += totals[previous[row], column]
    return totals.base


def totals_before(
    const double[::1] values not None, const Py_ssize_t[::1] owners not None, Py_ssize_t size,
    const Py_ssize_t[::1] order not None,
):
    """For each value, the sum of its owner's values that come before it in this order. There are `size` owners."""
    cdef double[::1] before = np.zeros(values.shape[0]), totals = np.zeros(size)
    cdef Py_ssize_t i, row
    check_indices(owners, values.shape[0], 0, size)
    check_indices(order, values.shape[0], 0, values.shape[0])
    with nogil:
        for i in range(values.shape[0]):
            row = order[i]
            before[row] = totals[owners[row]]
            totals[owners[row]] += values[row]
    return before.base
