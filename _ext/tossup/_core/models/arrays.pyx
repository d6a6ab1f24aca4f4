"""Read and check a request's numbers, where NumPy's overhead would exceed the integral that follows.

Each function returns None or False for anything out of the ordinary. Python then takes the general
route, or finds the words for the error.
"""

cimport numpy as cnp
from libc.math cimport floor
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from tossup._core.vecmath cimport all_within

cnp.import_array()

cdef enum:
    MOST_AXES = 8  # An array with more takes the general route.


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline bint is_sequence(object column) noexcept:
    return type(column) is list or type(column) is tuple


cdef inline bint read_number(object item, double* out) except -1:
    if isinstance(item, float):
        out[0] = item
    elif type(item) is int or type(item) is bool:
        out[0] = <int64_t>item
    else:
        return False
    return True


cdef bint read_array(cnp.ndarray column, int ndim, cnp.npy_intp* shape, Py_ssize_t size, double* out) noexcept:
    """Copy a float64 or int64 array that has this shape. False for any other."""
    cdef const int64_t* integers = <const int64_t*>cnp.PyArray_DATA(column)
    cdef const double* values = data(column)
    cdef Py_ssize_t i, j
    if not (cnp.PyArray_ISCARRAY_RO(column) and column.ndim == ndim):
        return False
    if not cnp.PyArray_CompareLists(column.shape, shape, ndim):  # It may have one value for all of a row's arms.
        if not (
            cnp.PyArray_TYPE(column) == cnp.NPY_DOUBLE and column.shape[ndim - 1] == 1
            and cnp.PyArray_CompareLists(column.shape, shape, ndim - 1)
        ):
            return False
        for j in range(shape[ndim - 1]):
            for i in range(cnp.PyArray_SIZE(column)):
                out[i * shape[ndim - 1] + j] = values[i]
        return True
    if cnp.PyArray_TYPE(column) == cnp.NPY_DOUBLE:
        memcpy(out, values, size * sizeof(double))
        return True
    if cnp.PyArray_TYPE(column) == cnp.NPY_INT64:
        for i in range(size):
            out[i] = integers[i]
        return True
    return False


cdef bint read_column(object column, int ndim, cnp.npy_intp* shape, Py_ssize_t size, double* out) except -1:
    cdef Py_ssize_t i
    cdef double number
    if cnp.PyArray_CheckExact(column):
        return read_array(<cnp.ndarray>column, ndim, shape, size, out)
    if is_sequence(column):
        items = tuple(column)  # This is a copy, because another thread may be changing a list.
        if ndim != 1 or len(items) != size:
            return False
        for i in range(size):
            if not read_number(items[i], out + i):
                return False
        return True
    if not read_number(column, &number):
        return False
    for i in range(size):
        out[i] = number
    return True


def stack(tuple columns not None):
    """Copy flat lists or arrays of one shape, and plain numbers, into a float64 array along a new first axis.

    An array's last axis may also have the length 1.
    """
    cdef cnp.npy_intp[1 + MOST_AXES] shape
    cdef Py_ssize_t size = 1, i
    cdef int ndim = 0
    for column in columns:  # The first that needs no broadcasting sets the shape.
        if is_sequence(column):
            ndim, size = 1, len(column)
            shape[1] = size
            break
        if cnp.PyArray_CheckExact(column) and cnp.PyArray_NDIM(column) <= MOST_AXES:
            ndim, size = cnp.PyArray_NDIM(column), cnp.PyArray_SIZE(column)
            for i in range(ndim):
                shape[i + 1] = cnp.PyArray_DIM(column, i)
            if ndim == 0 or shape[ndim] != 1:
                break
    shape[0] = len(columns)
    cdef cnp.ndarray stacked = cnp.PyArray_EMPTY(ndim + 1, shape, cnp.NPY_DOUBLE, False)
    try:
        for i in range(shape[0]):
            if not read_column(columns[i], ndim, shape + 1, size, data(stacked) + i * size):
                return None
    except OverflowError:
        return None
    return stacked


cdef class Range:
    """The values that a parameter may take, and the words for them."""

    cdef readonly double least, most
    cdef readonly bint whole
    cdef readonly str text

    def __init__(self, double least, double most, bint whole, str text):
        self.least, self.most, self.whole, self.text = least, most, whole, text


def within(cnp.ndarray values not None, double least, double most):
    """Whether they are all floats in that range."""
    return cnp.PyArray_ISCARRAY_RO(values) and cnp.PyArray_TYPE(values) == cnp.NPY_DOUBLE and all_within(
        data(values), cnp.PyArray_SIZE(values), least, most)


def seal(cnp.ndarray stacked not None, tuple ranges not None):
    """Whether each of the stacked columns lies in its range. If so, the array is made read-only."""
    if not (
        cnp.PyArray_ISCARRAY_RO(stacked) and cnp.PyArray_TYPE(stacked) == cnp.NPY_DOUBLE
        and stacked.ndim > 0 and stacked.shape[0] == len(ranges) > 0
    ):
        return False
    cdef Py_ssize_t size = cnp.PyArray_SIZE(stacked) // len(ranges), i
    cdef uint64_t faults = 0
    cdef const double* values = data(stacked)
    cdef Range allowed
    for item in ranges:
        allowed = <Range?>item
        faults |= not all_within(values, size, allowed.least, allowed.most)
        if allowed.whole:
            for i in range(size):
                faults |= values[i] != floor(values[i])
        values += size
    if faults:
        return False
    cnp.PyArray_CLEARFLAGS(stacked, cnp.NPY_ARRAY_WRITEABLE)
    return True
