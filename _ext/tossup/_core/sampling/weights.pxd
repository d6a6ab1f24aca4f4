from tossup._core.sampling.estimate cimport Groups


cdef class Scratch:
    cdef double* values
    cdef void* memory


cdef class Weighting:
    cdef const double[::1] log_weights  # or None, if they are all equal
    cdef const Py_ssize_t[::1] edges
    cdef bint is_flat, is_summed
    cdef double[:, ::1] group_sums
    cdef Groups groups
    cdef readonly Py_ssize_t size, heaviest
    cdef readonly double top

    cdef void exponentiate(self, Py_ssize_t start, int n, double* out) noexcept nogil
    cdef void add_up(self) noexcept nogil


cdef inline void read_block(const double* values, Py_ssize_t stride, int n, double* out) noexcept nogil:
    cdef int i
    if stride == 1:
        for i in range(n):
            out[i] = values[i]
    else:
        for i in range(n):
            out[i] = values[i * stride]
