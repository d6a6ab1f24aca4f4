# tossup for Cython code, without the GIL:
#
#     from tossup.capi cimport prob_best
#
# Arm i is Beta(a[i], b[i]), with shapes from 1e-6 to 1e12. Each array holds `arms` doubles. A function
# returns -1 for input outside that range, and -2 if memory ran out.

from libc.stdint cimport uint64_t

# Write each arm's chance to be the highest, or its expected loss, to `out`, and return 0.
cdef int prob_best(const double* a, const double* b, Py_ssize_t arms, double* out) noexcept nogil
cdef int expected_loss(const double* a, const double* b, Py_ssize_t arms, double* out) noexcept nogil

# A stream of random numbers, or NULL if memory ran out. Give each thread and process its own seed.
cdef void* new_stream(uint64_t seed) noexcept nogil
cdef void free_stream(void* stream) noexcept nogil

# Return the index of an arm, chosen by Thompson sampling.
cdef Py_ssize_t thompson_choice(
    void* stream, const double* a, const double* b, Py_ssize_t arms
) noexcept nogil

# The same for a LinearBandit, from its `coefficients()`: `means` has the axes (arm, size) and `covariances` has
# (arm, size, size). `x` is a 1 and then the features. Unless `shares` is NULL, it gets each arm's exact probability.
cdef Py_ssize_t linear_choice(
    void* stream, const double* means, const double* covariances, const double* x, Py_ssize_t arms, Py_ssize_t size,
    double* shares,
) noexcept nogil
