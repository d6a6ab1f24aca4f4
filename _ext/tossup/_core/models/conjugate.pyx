"""Python's entry to the conjugate updates, whose arithmetic is in `conjugate.pxd`.

The prior's parameters and the statistics are copied into a block, so that one loop serves numbers and arrays alike.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs

from tossup._core.models.arrays import stack

from tossup._core.family cimport STUDENT_T

cnp.import_array()


cdef enum:
    BLOCK = 64  # arms that are updated at once
    FIELDS = 4  # of the statistics


cdef struct Block:
    double operands[MOST_PARAMETERS + FIELDS][BLOCK]  # the prior's parameters, and then the statistics


cdef inline bint is_possible(Family family, const double* prior, Statistics data) noexcept nogil:
    cdef bint is_finite = (
        (data.events >= 0) & (data.events < INFINITY) & (data.trials >= 0) & (data.trials < INFINITY)
        & (fabs(data.mean) < INFINITY))
    if family == GAMMA:
        return is_finite & (prior[0] >= 0) & (prior[1] >= 0) & (data.mean >= 0)
    if family == BETA:
        return is_finite & (prior[0] >= 0) & (prior[1] >= 0) & (data.events <= data.trials) & (data.mean >= 0) & (
            data.mean <= 1)
    return is_finite & (data.events <= data.trials) & (data.squares >= 0)


cdef inline int prior_size(Family family) noexcept nogil:
    return 4 if family == STUDENT_T else 3 if family == HURDLE else 2


cdef inline int posterior_size(Family family) noexcept nogil:
    return 4 if family == STUDENT_T or family == HURDLE else 2


cdef inline void update_block(Family family, const Block* block, int n, double* out, Py_ssize_t stride) noexcept nogil:
    cdef double[MOST_PARAMETERS] before, after
    cdef int first = prior_size(family), i, k
    cdef Statistics data
    cdef bint possible
    for i in range(n):
        for k in range(first):
            before[k] = block.operands[k][i]
        data = Statistics(
            block.operands[first][i], block.operands[first + 1][i], block.operands[first + 2][i],
            block.operands[first + 3][i])
        possible = is_possible(family, before, data)
        update(family, before, data, after)
        for k in range(posterior_size(family)):
            out[k * stride + i] = after[k] if possible else NAN


cdef bint are_alike(list arrays) noexcept:
    """Whether they can be read in place, as plain arrays of floats with one shape."""
    for array in arrays:
        if not (
            cnp.PyArray_CheckExact(array) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array)
            and cnp.PyArray_TYPE(<cnp.ndarray>array) == cnp.NPY_DOUBLE
            and cnp.PyArray_SAMESHAPE(<cnp.ndarray>array, <cnp.ndarray>arrays[0])
        ):
            return False
    return len(arrays) > 0


def posterior(Family family, tuple operands not None):
    """The posteriors' stacked parameters, from the prior's followed by the four statistics.

    Impossible statistics give NaN. It is None for operands that `arrays.stack` does not take.
    """
    cdef int count = prior_size(family) + FIELDS, n, i, k
    if not (BETA <= family <= STUDENT_T or family == HURDLE) or len(operands) != count:
        raise ValueError("the prior does not have the parameters of its family")
    stacked = None
    cdef list arrays = [operand for operand in operands if type(operand) is not float]
    if not are_alike(arrays):
        stacked = stack(tuple(arrays) or (0.0,))
        if stacked is None:
            return None
        arrays = [stacked]
    cdef cnp.ndarray first = arrays[0]
    cdef bint is_stacked = stacked is not None
    cdef cnp.npy_intp[65] shape  # NumPy's limit on axes, and one more
    cdef int axes = first.ndim - is_stacked, taken = 0
    cdef Py_ssize_t size = 1, start = 0
    shape[0] = posterior_size(family)
    for k in range(axes):
        shape[k + 1] = first.shape[k + is_stacked]
        size *= shape[k + 1]
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(axes + 1, shape, cnp.NPY_DOUBLE, False)

    cdef const double* columns[MOST_PARAMETERS + FIELDS]  # NULL for a plain float, which is written only once
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef double value
    cdef Block block
    for k in range(count):
        if type(operands[k]) is float:
            columns[k], value = NULL, operands[k]
            for i in range(min(BLOCK, size)):
                block.operands[k][i] = value
        elif is_stacked:
            columns[k] = <const double*>cnp.PyArray_DATA(first) + taken * size
            taken += 1
        else:
            columns[k] = <const double*>cnp.PyArray_DATA(<cnp.ndarray>operands[k])
    while start < size:
        n = min(BLOCK, size - start)
        for k in range(count):
            if columns[k] != NULL:
                for i in range(n):
                    block.operands[k][i] = columns[k][start + i]
        if family == BETA:  # A constant family lets the loop vectorise.
            update_block(BETA, &block, n, out + start, size)
        elif family == STUDENT_T:
            update_block(STUDENT_T, &block, n, out + start, size)
        else:
            update_block(family, &block, n, out + start, size)
        start += n
    return result
