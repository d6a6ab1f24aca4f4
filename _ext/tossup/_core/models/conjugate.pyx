"""Python's entry to the conjugate updates."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs

from tossup._core.family cimport STUDENT_T

cnp.import_array()


cdef inline bint is_possible(Family family, const double* prior, Statistics data) noexcept nogil:
    if not (0 <= data.events < INFINITY and 0 <= data.trials < INFINITY and fabs(data.mean) < INFINITY):
        return False
    if family == GAMMA:
        return prior[0] >= 0 and prior[1] >= 0 and data.mean >= 0
    if family == BETA:
        return prior[0] >= 0 and prior[1] >= 0 and data.events <= data.trials and 0 <= data.mean <= 1
    return data.events <= data.trials and data.squares >= 0


def posterior(Family family, cnp.ndarray operands not None):
    """The posteriors' stacked parameters, from the priors' stacked above the four statistics.

    Impossible statistics give NaN. Building a posterior is on a request's path, so this reads the array directly.
    """
    cdef int inputs = 4 if family == STUDENT_T else 3 if family == HURDLE else 2
    cdef int outputs = 4 if family == STUDENT_T or family == HURDLE else 2
    if not (
        (family <= STUDENT_T or family == HURDLE) and cnp.PyArray_ISCARRAY_RO(operands)
        and cnp.PyArray_TYPE(operands) == cnp.NPY_DOUBLE and operands.ndim > 0 and operands.shape[0] == inputs + 4
    ):
        raise ValueError("the prior does not have the parameters of its family")

    cdef cnp.npy_intp[64] shape  # NumPy's limit on axes
    cdef Py_ssize_t size = cnp.PyArray_SIZE(operands) // (inputs + 4), i
    cdef int k
    for k in range(operands.ndim):
        shape[k] = operands.shape[k] if k else outputs
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(operands.ndim, shape, cnp.NPY_DOUBLE, False)

    cdef const double* priors = <const double*>cnp.PyArray_DATA(operands)
    cdef const double* statistics = priors + inputs * size
    cdef double* out = <double*>cnp.PyArray_DATA(result)
    cdef double[MOST_PARAMETERS] before, after
    cdef Statistics data
    cdef bint possible
    for i in range(size):
        for k in range(inputs):
            before[k] = priors[k * size + i]
        data = Statistics(statistics[i], statistics[size + i], statistics[2 * size + i], statistics[3 * size + i])
        possible = is_possible(family, before, data)
        update(family, before, data, after)
        for k in range(outputs):
            out[k * size + i] = after[k] if possible else NAN
    return result
