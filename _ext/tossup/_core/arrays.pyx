"""Quick paths for building distributions, where NumPy's per-call cost would exceed the integral's.

Each function returns None or False for anything out of the ordinary. Python then takes the general
route, or finds the words for the error.
"""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport floor
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cnp.import_array()


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef inline bint read_number(object number, double* out) except -1:
    cdef int overflow = 0
    if type(number) is not float and isinstance(number, int):
        out[0] = PyLong_AsLongLongAndOverflow(number, &overflow)
    elif isinstance(number, float):
        out[0] = PyFloat_AS_DOUBLE(number)
    else:
        return False
    return not overflow


cdef bint read_column(object column, int ndim, cnp.npy_intp* shape, Py_ssize_t size, double* out) except -1:
    cdef Py_ssize_t i
    cdef const int64_t* integers
    if ndim == 1 and type(column) in (list, tuple):
        if len(column) != size:
            return False
        for i in range(size):
            if not read_number(<object>PySequence_Fast_ITEMS(column)[i], &out[i]):
                return False
        return True
    if not cnp.PyArray_CheckExact(column):
        return ndim == 0 and read_number(column, out)
    if not cnp.PyArray_ISCARRAY_RO(column) or cnp.PyArray_NDIM(column) != ndim:
        return False
    for i in range(ndim):
        if cnp.PyArray_DIM(column, i) != shape[i]:
            return False
    if cnp.PyArray_TYPE(column) == cnp.NPY_DOUBLE:
        memcpy(out, data(column), size * sizeof(double))
        return True
    if cnp.PyArray_TYPE(column) == cnp.NPY_INT64:
        integers = <const int64_t*>cnp.PyArray_DATA(column)
        for i in range(size):
            out[i] = integers[i]
        return True
    return False


def stack(tuple columns not None):
    """Copy plain numbers, lists or arrays of one shape into a new float64 array, along a first axis."""
    cdef cnp.npy_intp[9] shape
    cdef Py_ssize_t i, size = 1
    cdef int ndim = 0
    if not columns:
        return None
    first = columns[0]
    if type(first) in (list, tuple):
        ndim, size = 1, len(first)
        shape[1] = size
    elif cnp.PyArray_CheckExact(first) and cnp.PyArray_NDIM(first) < 9:
        ndim, size = cnp.PyArray_NDIM(first), cnp.PyArray_SIZE(first)
        for i in range(ndim):
            shape[i + 1] = cnp.PyArray_DIM(first, i)
    shape[0] = len(columns)
    cdef cnp.ndarray stacked = cnp.PyArray_EMPTY(ndim + 1, shape, cnp.NPY_DOUBLE, False)
    for i in range(shape[0]):
        if not read_column(columns[i], ndim, shape + 1, size, data(stacked) + i * size):
            return None
    return stacked


cdef inline Py_ssize_t column_size(cnp.ndarray stacked, Py_ssize_t columns) except -1:
    if not (
        cnp.PyArray_ISCARRAY(stacked) and cnp.PyArray_TYPE(stacked) == cnp.NPY_DOUBLE
        and cnp.PyArray_NDIM(stacked) > 0 and stacked.shape[0] == columns
    ):
        raise ValueError(f"expected a writable float64 array of {columns} stacked columns")
    return cnp.PyArray_SIZE(stacked) // columns


def seal(cnp.ndarray stacked not None, tuple rules not None):
    """If each column obeys its rule, which begins (least, most, whole), make the array read-only."""
    cdef Py_ssize_t size = column_size(stacked, len(rules)), valid = 0, column, i
    cdef const double* values
    cdef double least, most
    for column in range(len(rules)):
        values, rule = data(stacked) + column * size, rules[column]
        least, most = rule[0], rule[1]
        for i in range(size):
            valid += (values[i] >= least) & (values[i] <= most)
        if rule[2]:
            for i in range(size):
                valid -= values[i] != floor(values[i])
    if valid != size * len(rules):
        return False
    cnp.PyArray_CLEARFLAGS(stacked, cnp.NPY_ARRAY_WRITEABLE)
    return True


def add_beta_prior(cnp.ndarray counts not None, double a, double b):
    """If stacked (successes, trials) are possible, turn them into the Beta posterior's read-only shapes."""
    cdef Py_ssize_t size = column_size(counts, 2), i
    cdef double* successes = data(counts)
    cdef double* trials = successes + size
    cdef bint valid = 0 < a < 1e300 and 0 < b < 1e300
    for i in range(size):
        valid &= (0 <= successes[i]) & (successes[i] <= trials[i]) & (trials[i] < 1e300)
    if valid:
        for i in range(size):
            trials[i] = b + (trials[i] - successes[i])
            successes[i] += a
        cnp.PyArray_CLEARFLAGS(counts, cnp.NPY_ARRAY_WRITEABLE)
    return valid
