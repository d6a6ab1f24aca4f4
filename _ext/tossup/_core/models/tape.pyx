"""Run a compiled model on a block of particles.

A tape is a list of instructions, which `inference.tracing.schedule` writes. Each applies one `Op` to rows of a
workspace, and may read a table of numbers or indices. The workspace has a row for each entry of each live value, and a
column for each of `width` particles, so the cost of reading an instruction is shared by all of them.

Long values are never held whole: a LOOP takes them a chunk of entries at a time, so that they stay in the cache.
A tile is LANES neighbouring columns, which is as many as the inner loops keep in registers.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cython cimport final
from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

import numpy as np

from tossup._core.models.operations cimport (
    BINOMIAL, CUMSUM, DOT, GATHER, LOAD, LOOP, MATVEC, SCATTER, SPREAD, SUM_SOFTPLUS, UNIFORM, VECMAT, Op, apply,
    operand_count,
)
from tossup._core.sampling.sampler cimport LANES, seed_words
from tossup._core.vecmath cimport larger, vexp, vlog
from tossup._core.workspace cimport aligned, allocate

cnp.import_array()

cdef enum:
    MAX_CHUNK = 1000  # `add_softpluses` multiplies a chunk's factors of up to 2, and 2**1000 still fits in a double.


cdef inline void combine(
    const double* rows, Py_ssize_t width, const double* weights, Py_ssize_t stride, Py_ssize_t n, double* out, bint add
) noexcept nogil:
    """A weighted sum of n rows, for one tile of lanes. Even and odd rows are summed apart, so that neither waits."""
    cdef double[LANES] total, odd
    cdef Py_ssize_t j
    cdef int lane
    for lane in range(LANES):
        total[lane], odd[lane] = 0, 0
    for j in range(n // 2):
        for lane in range(LANES):
            total[lane] += weights[2 * j * stride] * rows[2 * j * width + lane]
            odd[lane] += weights[(2 * j + 1) * stride] * rows[(2 * j + 1) * width + lane]
    if n % 2:
        for lane in range(LANES):
            total[lane] += weights[(n - 1) * stride] * rows[(n - 1) * width + lane]
    for lane in range(LANES):
        total[lane] += odd[lane]
    if add:
        for lane in range(LANES):
            total[lane] += out[lane]
    memcpy(out, total, sizeof(total))


cdef inline void add_products(
    const double* a, const double* b, Py_ssize_t width, Py_ssize_t n, double* out
) noexcept nogil:
    cdef double[LANES] total
    cdef double product
    cdef Py_ssize_t j
    cdef int lane
    memcpy(total, out, sizeof(total))
    for j in range(n):
        for lane in range(LANES):
            product = a[j * width + lane] * b[j * width + lane]
            total[lane] += product if a[j * width + lane] != 0 else 0
    memcpy(out, total, sizeof(total))


cdef inline void add_softpluses(const double* a, Py_ssize_t width, Py_ssize_t n, double* out) noexcept nogil:
    """log(1 + exp(x)) is max(x, 0) + log(1 + exp(-|x|)). Each last factor is at most 2, so one log serves all."""
    cdef double[LANES] total, product
    cdef Py_ssize_t j
    cdef int lane
    for lane in range(LANES):
        total[lane], product[lane] = out[lane], 1
    for j in range(n):
        for lane in range(LANES):
            total[lane] += larger(0, a[j * width + lane])
            product[lane] *= 1 + vexp(-fabs(a[j * width + lane]))
    for lane in range(LANES):
        total[lane] += vlog(product[lane])
    memcpy(out, total, sizeof(total))


cdef inline void add_tiles(const double* a, const double* b, double* out) noexcept nogil:
    cdef double[LANES] total
    cdef int lane
    for lane in range(LANES):
        total[lane] = a[lane] + b[lane]
    memcpy(out, total, sizeof(total))


cdef inline void rearrange(
    Op op, const double* a, const double* b, double* out, const void* table,
    Py_ssize_t start, Py_ssize_t n, Py_ssize_t size, Py_ssize_t width,
) noexcept nogil:
    """An operation that moves values between entries, for one tile of lanes."""
    cdef const double* numbers = <const double*>table
    cdef const Py_ssize_t* indices = <const Py_ssize_t*>table
    cdef double number
    cdef Py_ssize_t i
    cdef int lane
    if op == LOAD:
        for i in range(n):
            number = numbers[start + i]
            for lane in range(LANES):
                out[i * width + lane] = number
    elif op == SPREAD:
        for i in range(n):
            memcpy(out + i * width, a, LANES * sizeof(double))
    elif op == GATHER:
        for i in range(n):
            memcpy(out + i * width, a + indices[start + i] * width, LANES * sizeof(double))
    elif op == SCATTER:
        for i in range(n):
            add_tiles(out + indices[start + i] * width, a + i * width, out + indices[start + i] * width)
    elif op == MATVEC:
        for i in range(n):
            combine(a, width, numbers + (start + i) * size, 1, size, out + i * width, False)
    elif op == VECMAT:
        for i in range(size):
            combine(a, width, numbers + start * size + i, size, n, out + i * width, True)
    elif op == DOT:
        add_products(a, b, width, n, out)
    elif op == SUM_SOFTPLUS:
        add_softpluses(a, width, n, out)
    else:
        memcpy(out, a, LANES * sizeof(double))
        for i in range(1, n):
            add_tiles(out + (i - 1) * width, a + i * width, out + i * width)


cdef inline bint accumulates(int64_t op) noexcept nogil:
    return op == SCATTER or op == VECMAT or op == DOT or op == SUM_SOFTPLUS


@final
cdef class Tape:
    """Tape(code, tables, constants, rows, width, chunk)

    `code` has a row for each `Instruction`. The first `constants` of them need running only once in a workspace.
    Everything that they will read or write is checked here.
    """

    def __init__(self, code, tables, Py_ssize_t constants, Py_ssize_t rows, Py_ssize_t width, Py_ssize_t chunk):
        if self.owners is not None:
            raise TypeError("a tape is made only once")
        cdef const int64_t[:, ::1] own_code = np.array(code, dtype=np.int64)
        cdef Py_ssize_t i, j
        self.length, self.constants = own_code.shape[0], constants
        self.rows, self.width, self.chunk = rows, width, chunk
        if not (
            own_code.shape[1] * sizeof(int64_t) == sizeof(Instruction) and 0 <= constants <= self.length
            and rows > 0 and 0 < chunk <= MAX_CHUNK and width > 0 and width % LANES == 0
        ):
            raise ValueError("the tape's sizes are not valid")
        self.code = <const Instruction*>&own_code[0, 0]
        self.hold(own_code, tuple(tables))
        for i in range(self.length):
            if not -1 <= self.code[i].table < len(tables):
                raise ValueError(f"instruction {i} has no table")
            self.check(i, tables[self.code[i].table] if self.code[i].table >= 0 else None)
            if self.code[i].op != LOOP:
                continue
            for j in range(i + 1, i + 1 + self.code[i].size):
                if self.code[j].entries != self.code[i].entries or self.code[j].op >= CUMSUM:
                    raise ValueError(f"instruction {j} does not fit its loop")

    cdef int hold(self, object code, tuple tables) except -1:
        """Keep the arrays alive, and point to their data. Pointer 0 stays NULL, for instructions with no table."""
        cdef Py_ssize_t i
        self.owners = code, tables
        self.tables = <const void**>PyMem_Calloc(len(tables) + 1, sizeof(void*))
        if self.tables == NULL:
            raise MemoryError
        for i in range(len(tables)):
            if not cnp.PyArray_ISCARRAY_RO(<cnp.ndarray?>tables[i]):
                raise ValueError(f"table {i} is not contiguous")
            self.tables[i + 1] = cnp.PyArray_DATA(tables[i])
        return 0

    def with_numbers(self, dict numbers not None):
        """The same instructions, with other numbers in the tables at these positions. Indices cannot be replaced."""
        cdef Tape other = Tape.__new__(Tape)
        cdef cnp.ndarray old, new
        tables = list(self.owners[1])
        for position, new in numbers.items():
            old, tables[position] = tables[position], new
            if not (
                new is not None and cnp.PyArray_TYPE(old) == cnp.PyArray_TYPE(new) == cnp.NPY_DOUBLE
                and cnp.PyArray_SIZE(old) == cnp.PyArray_SIZE(new)
            ):
                raise ValueError(f"table {position} cannot take those numbers")
        other.hold(self.owners[0], tuple(tables))
        other.code, other.length, other.constants = self.code, self.length, self.constants
        other.rows, other.width, other.chunk, other.is_random = self.rows, self.width, self.chunk, self.is_random
        return other

    def __dealloc__(self):
        PyMem_Free(self.tables)

    cdef int check(self, Py_ssize_t position, object table) except -1:
        """Raise an error unless this instruction stays within the workspace and its table."""
        cdef const Instruction* instruction = &self.code[position]
        cdef int64_t op = instruction.op, entries = instruction.entries, size = instruction.size, extent
        cdef bint valid = 0 <= op <= LOOP and entries > 0 and size > 0, is_whole, is_moving
        cdef int k
        if op == LOOP:
            valid &= position + size < (self.constants if position < self.constants else self.length)
        else:
            for k in range(1 + operand_count(<Op>op)):  # the result, and then the operands
                is_whole = accumulates(op) if k == 0 else op == SPREAD or op == GATHER or op == MATVEC
                is_moving = (instruction.moving >> k) & 1
                if is_whole:
                    extent = size
                    valid &= not is_moving
                else:
                    extent = entries if is_moving else min(entries, self.chunk)
                    valid &= op != CUMSUM or extent == entries
                valid &= 0 <= instruction.rows[k] <= self.rows - extent
        if op == GATHER or op == SCATTER:
            valid = valid and table.dtype == np.intp and table.size == entries
            valid = valid and 0 <= table.min() <= table.max() < size
        elif op == LOAD or op == MATVEC or op == VECMAT:
            valid = valid and table.dtype == np.float64 and table.size == entries * size
        if not valid:
            raise ValueError(f"instruction {position} reaches outside the workspace or its table")
        self.is_random |= UNIFORM <= op <= BINOMIAL
        return 0

    cdef void execute(
        self, const Instruction* instruction, Py_ssize_t start, Py_ssize_t n, double* work, Stream* stream
    ) noexcept nogil:
        """Apply an instruction to the n entries from `start`."""
        cdef Py_ssize_t width = self.width, tile
        cdef Op op = <Op>instruction.op
        cdef double* at[4]
        cdef int k
        for k in range(4):
            at[k] = work + (instruction.rows[k] + start * (instruction.moving >> k & 1)) * width
        if op < LOAD:
            apply(op, at[1], at[2], at[3], at[0], n * width, stream)
            return
        if start == 0 and accumulates(op):
            memset(at[0], 0, instruction.size * width * sizeof(double))
        for tile in range(width // LANES):
            rearrange(
                op, at[1] + tile * LANES, at[2] + tile * LANES, at[0] + tile * LANES,
                self.tables[instruction.table + 1], start, n, instruction.size, width)

    cdef void run_instructions(self, Py_ssize_t first, Py_ssize_t last, double* work, Stream* stream) noexcept nogil:
        """An instruction outside any loop is a loop of its own. The stream is needed only by a random tape."""
        cdef const Instruction* head
        cdef Py_ssize_t body, chunk, start, i
        while first < last:
            head = &self.code[first]
            body = head.size if head.op == LOOP else 1
            first += head.op == LOOP
            chunk = head.entries if head.op == CUMSUM else self.chunk
            start = 0
            while start < head.entries:
                for i in range(first, first + body):
                    self.execute(&self.code[i], start, min(chunk, head.entries - start), work, stream)
                start += chunk
            first += body

    def run(
        self, Py_ssize_t first_row, const double[:, :] inputs not None, double[:, :] outputs not None,
        const uint64_t[::1] key, uint64_t index,
    ):
        """Fill `outputs` from `inputs`, which have a column for each particle.

        In the workspace, one follows the other from `first_row`. Random draws come from stream `index` of `key`.
        """
        cdef Py_ssize_t size = outputs.shape[1], given = inputs.shape[0], width = self.width, start = 0, n, row
        cdef Stream stream
        if (
            inputs.shape[1] != size or not 0 <= first_row <= self.rows - given - outputs.shape[0]
            or size > 1 and (given and inputs.strides[1] != sizeof(double) or outputs.strides[1] != sizeof(double))
            or self.is_random and (key is None or key.shape[0] != 4)
        ):
            raise ValueError("the arrays' shapes do not agree")
        if self.is_random:
            seed_words(&stream, &key[0], index)
        cdef double[::1] memory = allocate(self.rows * width)
        cdef double* work = aligned(memory)
        with nogil:
            self.run_instructions(0, self.constants, work, &stream)
            while start < size:
                n = min(width, size - start)
                for row in range(given):
                    memcpy(work + (first_row + row) * width, &inputs[row, start], n * sizeof(double))
                self.run_instructions(self.constants, self.length, work, &stream)
                for row in range(outputs.shape[0]):
                    memcpy(&outputs[row, start], work + (first_row + given + row) * width, n * sizeof(double))
                start += n
