cdef void add_block(
    const double* blocks, Py_ssize_t arms, const double* weights, int n, bint minimize, double* sums
) noexcept nogil
