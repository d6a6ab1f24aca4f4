"""Quick paths between Python's numbers and arrays, where NumPy's overhead would exceed the work itself.

Each function returns None or False for anything out of the ordinary. Python then takes the general
route, or finds the words for the error.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_Check, PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.math cimport fabs, floor, rint
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #define tossup_is_int(x) (PyLong_CheckExact(x) || PyBool_Check(x))
    /* Read an int of one digit without a call. Python 3.12 gave this a public API. */
    #if PY_VERSION_HEX >= 0x030C0000
    #define tossup_is_small_int(x) (tossup_is_int(x) && PyUnstable_Long_IsCompact((PyLongObject*)(x)))
    #define tossup_small_int(x) PyUnstable_Long_CompactValue((PyLongObject*)(x))
    #else
    #define tossup_is_small_int(x) (tossup_is_int(x) && (size_t)(Py_SIZE(x) + 1) < 3)
    #define tossup_small_int(x) (Py_SIZE(x) * (Py_ssize_t)((PyLongObject*)(x))->ob_digit[0])
    #endif
    #ifdef __GNUC__
    #define tossup_prefetch(x) __builtin_prefetch(x)
    #else
    #define tossup_prefetch(x) ((void)(x))
    #endif
    """
    void prefetch "tossup_prefetch" (PyObject*)
    bint is_small_int "tossup_is_small_int" (PyObject*)
    Py_ssize_t small_int "tossup_small_int" (PyObject*)
    # Declared on borrowed pointers, since counting references would double the cost of reading a list.
    bint PyFloat_CheckExact(PyObject*)
    bint PyFloat_Check(PyObject*)
    bint PyLong_Check(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    long long PyLong_AsLongLongAndOverflow(PyObject*, int*)

cnp.import_array()


cdef inline double* data(cnp.ndarray array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef bint read_numbers(PyObject** items, Py_ssize_t size, double* out) noexcept:
    cdef int overflow = 0
    cdef Py_ssize_t i = 0
    while i < size:
        if PyFloat_CheckExact(items[i]):  # lists are mostly of one type, so each run has its own tight loop
            while i < size and PyFloat_CheckExact(items[i]):
                prefetch(items[min(i + 64, size - 1)])  # each float is its own object, seldom in the cache
                out[i] = PyFloat_AS_DOUBLE(items[i])
                i += 1
        elif is_small_int(items[i]):
            while i < size and is_small_int(items[i]):
                out[i] = small_int(items[i])
                i += 1
        elif PyLong_Check(items[i]):
            out[i] = PyLong_AsLongLongAndOverflow(items[i], &overflow)
            i += 1
            if overflow:
                return False
        elif PyFloat_Check(items[i]):
            out[i] = PyFloat_AS_DOUBLE(items[i])
            i += 1
        else:
            return False
    return True


cdef bint read_column(object column, int ndim, cnp.npy_intp* shape, Py_ssize_t size, double* out) except -1:
    cdef Py_ssize_t i
    cdef const int64_t* integers
    cdef PyObject* number = <PyObject*>column
    if ndim == 1 and type(column) in (list, tuple):
        return len(column) == size and read_numbers(PySequence_Fast_ITEMS(column), size, out)
    if not cnp.PyArray_CheckExact(column):
        return ndim == 0 and read_numbers(&number, 1, out)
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
        if not PyTuple_Check(rule) or PyTuple_GET_SIZE(rule) < 3:
            raise TypeError("a rule is a tuple")
        least, most = <object>PyTuple_GET_ITEM(rule, 0), <object>PyTuple_GET_ITEM(rule, 1)
        for i in range(size):
            valid += (values[i] >= least) & (values[i] <= most)
        if <object>PyTuple_GET_ITEM(rule, 2):
            for i in range(size):
                valid -= values[i] != floor(values[i])
    if valid != size * len(rules):
        return False
    cnp.PyArray_CLEARFLAGS(stacked, cnp.NPY_ARRAY_WRITEABLE)
    return True


def add_beta_prior(cnp.ndarray counts not None, tuple prior not None):
    """If stacked (successes, trials) are possible, turn them into the Beta posterior's read-only shapes."""
    cdef Py_ssize_t size = column_size(counts, 2), i
    cdef double* successes = data(counts)
    cdef double* trials = successes + size
    cdef double[2] shapes
    if len(prior) != 2 or not read_numbers(PySequence_Fast_ITEMS(prior), 2, shapes):
        return False
    cdef double a = shapes[0], b = shapes[1]
    cdef bint valid = 1e-300 <= a < 1e299 and 1e-300 <= b < 1e299
    for i in range(size):
        valid &= (0 <= successes[i]) & (successes[i] <= trials[i]) & (trials[i] < 1e299)
    if valid:
        for i in range(size):
            trials[i] = b + (trials[i] - successes[i])
            successes[i] += a
        cnp.PyArray_CLEARFLAGS(counts, cnp.NPY_ARRAY_WRITEABLE)
    return valid


def tidy(list values not None, int places):
    """Round each value to `places`, or to three significant digits if that keeps more."""
    cdef double scale = 10.0 ** places, value
    rounded = []
    for value in values:
        if fabs(value) * scale < 100:
            rounded.append(float(f"{value:.2e}") if value else 0.0)
        else:
            rounded.append(rint(value * scale) / scale if fabs(value) * scale < 1e15 else value)
    return rounded


def read_floats(values, Py_ssize_t start, double[::1] out not None):
    """Fill `out` from a list or tuple of plain numbers, beginning at `start`. False if it holds others."""
    if type(values) not in (list, tuple) or not 0 < out.shape[0] <= len(values) - start or start < 0:
        return False
    return read_numbers(PySequence_Fast_ITEMS(values) + start, out.shape[0], &out[0])
