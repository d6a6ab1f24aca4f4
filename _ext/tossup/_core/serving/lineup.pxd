from cython cimport final
from libc.stdint cimport uint64_t


@final
cdef class Lineup:
    cdef readonly tuple names
    cdef readonly Py_ssize_t live
    cdef dict places
    cdef const double[:, ::1] priors
    cdef uint64_t[::1] hashes
    cdef bint has_priors

    cdef Py_ssize_t find(self, arm) except -1
    cdef Py_ssize_t eligible(self, among, Py_ssize_t* places, char* seen) except -1


cdef uint64_t stable_hash(text, uint64_t salt) except? 0
