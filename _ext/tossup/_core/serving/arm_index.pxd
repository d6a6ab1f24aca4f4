from cython cimport final
from libc.stdint cimport int64_t, uint64_t

from tossup._core.serving.packing cimport Header


@final
cdef class ArmIndex:
    cdef readonly tuple names
    cdef readonly Py_ssize_t live
    cdef dict places
    cdef dict rows  # by the hash of the name. An arm's row of evidence is its place plus 1
    cdef const double[:, ::1] priors
    cdef const uint64_t[::1] hashes
    cdef const int64_t[::1] cleared
    cdef bint has_priors

    cdef Py_ssize_t place_of(self, arm) except -2
    cdef Py_ssize_t eligible(self, among, Py_ssize_t* places, char* seen) except -1
    cdef Py_ssize_t row_of(self, uint64_t arm, int64_t stamp, Py_ssize_t guess) except -2
    cdef Py_ssize_t row_from(self, ArmIndex other, Py_ssize_t row, bint ignores_deletions) except -2
    cdef Header header_of(self, Py_ssize_t row, int64_t stamp, Py_ssize_t values) noexcept


cdef uint64_t stable_hash(text, uint64_t salt) except? 0
