# All that a sampler knows of a model: a log density, and its gradient.

cpdef enum Row:  # of a workspace, which has a column for each particle
    POWER  # of the likelihood
    LOG_PRIOR
    LOG_LIKELIHOOD
    POSITION  # a row for each dimension, and then as many for the gradient of log prior + power * log likelihood


cdef class Target:
    cdef readonly Py_ssize_t dimensions, rows
    cdef readonly Py_ssize_t width  # the particles in a workspace, or 0 if it takes any number

    cdef void prepare(self, double* work) noexcept nogil
    cdef int evaluate(self, double* work, Py_ssize_t width, bint density, bint gradient) except -1 nogil
