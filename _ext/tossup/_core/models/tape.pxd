from cython cimport final
from libc.stdint cimport int64_t

from tossup._core.sampling.sampler cimport Stream


cdef struct Instruction:
    int64_t op
    int64_t entries  # to process. In a loop it is the loop's own, and they come a chunk at a time
    int64_t rows[4]  # where the result and the operands begin
    int64_t moving  # which of those, as bits, advance with the chunk. The others hold just one chunk
    int64_t table
    int64_t size  # of the side that is used whole; or for LOOP, the instructions in its body


@final
cdef class Tape:
    cdef readonly Py_ssize_t width, rows
    cdef Py_ssize_t chunk, constants, length
    cdef bint is_random
    cdef const Instruction* code
    cdef const void** tables
    cdef object owners

    cdef int hold(self, object code, tuple tables) except -1
    cdef int check(self, Py_ssize_t position, object table) except -1
    cdef void execute(
        self, const Instruction* instruction, Py_ssize_t start, Py_ssize_t n, double* work, Stream* stream
    ) noexcept nogil
    cdef void play(self, Py_ssize_t first, Py_ssize_t last, double* work, Stream* stream) noexcept nogil
