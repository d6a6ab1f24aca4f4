cdef int check_indices(const Py_ssize_t[::1] indices, Py_ssize_t count, Py_ssize_t least, Py_ssize_t stop) except -1
