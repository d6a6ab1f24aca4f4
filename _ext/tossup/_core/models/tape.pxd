from cython cimport final
from libc.stdint cimport int64_t

from tossup._core.sampling.sampler cimport Stream


cdef struct Instruction:
    int64_t op
    int64_t entries  # how many to process, which in a loop come a chunk at a time
    int64_t rows[4]  # the workspace's rows at which the result and up to three operands begin
    int64_t moving  # bit k is set if rows[k] advances with the chunk, and clear if those rows are reused for each
    int64_t table  # the position of its numbers or indices among the tape's tables, or -1
    int64_t size  # the length of the operand or result that is used whole; or for LOOP, the instructions in its body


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
    cdef void run_instructions(self, Py_ssize_t first, Py_ssize_t last, double* work, Stream* stream) noexcept nogil
