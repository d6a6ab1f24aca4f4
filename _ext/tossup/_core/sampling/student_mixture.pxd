from cython cimport final

from tossup._core.sampling.sampler cimport Stream


# Points are in blocks, with a row for each dimension and `width` columns, a multiple of LANES.
@final
cdef class StudentMixture:
    cdef readonly Py_ssize_t dimensions, count, rank
    cdef readonly double df
    cdef const double[::1] shares, log_heights
    cdef const double[:, ::1] centres, scales, stretches
    cdef const double[:, :, ::1] axes

    cdef void stretch(self, Py_ssize_t k, double exponent, double* block, Py_ssize_t width) noexcept nogil
    cdef void evaluate(self, const double* block, Py_ssize_t width, double* scratch, double* out) noexcept nogil
    cdef void draw(self, Stream* stream, Py_ssize_t width, double* scratch, double* block) noexcept nogil
