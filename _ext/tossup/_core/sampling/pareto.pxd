cdef class Largest:
    cdef double[::1] room
    cdef Py_ssize_t count, filled
    cdef double threshold  # no value at or under it is needed, once the room has been full

    cdef void offer(self, const double* values, Py_ssize_t size) noexcept nogil
    cdef void trim(self) noexcept nogil
