"""The sums over a log's rows that off-policy evaluation needs. Columns are flat, and may be strided or broadcast."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t

from tossup._core.lanes cimport VECTOR, vector_total, whole_vectors
from tossup._core.sampling.pareto cimport Largest
from tossup._core.sampling.weights cimport read_block
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    BLOCK = 128  # short, so that the next block is fetched from memory while this one is added up

cdef double least_chance = 1e-100  # of a logged choice, so that a ratio's square is a float
cdef double most_chance = 1 + 1e-9  # rounding may pass 1
LEAST_CHANCE, MOST_CHANCE = least_chance, most_chance


cdef inline const double* block_of(const double[:] column, Py_ssize_t start, int n, double* room) noexcept nogil:
    """In place where it can be. It is padded with zeros to whole vectors."""
    cdef Py_ssize_t stride = column.strides[0] // <Py_ssize_t>sizeof(double)
    cdef int i
    if stride == 1 and n % VECTOR == 0:
        return &column[start]
    read_block(&column[start], stride, n, room)
    for i in range(n, whole_vectors(n)):
        room[i] = 0
    return room


cdef int check_column(const double[:] column, Py_ssize_t rows) except -1:
    if column is None or column.shape[0] != rows or rows == 0 or column.strides[0] % sizeof(double):
        raise ValueError("the arrays' shapes do not agree")
    return 0


cdef struct Shape:
    double first, second, third  # sums of powers, about an origin
    double least, most
    bint is_binary


cdef inline void add_shape(Shape* shape, const double* x, double origin, int n) noexcept nogil:
    """For a block whose padding is the origin."""
    cdef double[VECTOR] first, second, third, least, most, others
    cdef double value, d
    cdef int vector, i
    for i in range(VECTOR):
        first[i], second[i], third[i], least[i], most[i], others[i] = 0, 0, 0, shape.least, shape.most, 0
    for vector in range(n // VECTOR):
        for i in range(VECTOR):
            value = x[vector * VECTOR + i]
            d, others[i] = value - origin, others[i] + fabs(value * (value - 1))
            first[i], second[i], third[i] = first[i] + d, second[i] + d * d, third[i] + d * d * d
            least[i], most[i] = smaller(least[i], value), larger(most[i], value)
    shape.first, shape.second = shape.first + vector_total(first), shape.second + vector_total(second)
    shape.third, shape.is_binary = shape.third + vector_total(third), shape.is_binary and vector_total(others) == 0
    for i in range(VECTOR):
        shape.least, shape.most = smaller(shape.least, least[i]), larger(shape.most, most[i])


def describe(const double[:] values, double origin):
    """The mean, variance and third moment; the least and the most; and whether all are 0 or 1.

    `origin` must be a typical one of them. The mean is NaN if any is.
    """
    cdef Py_ssize_t rows = len(values), start = 0
    cdef Shape shape = Shape(0, 0, 0, INFINITY, -INFINITY, True)
    cdef double[BLOCK] room
    cdef const double* x
    cdef int n, i
    check_column(values, rows)
    with nogil:
        while start < rows:
            n = min(BLOCK, rows - start)
            x = block_of(values, start, n, room)
            for i in range(n, whole_vectors(n)):
                room[i] = origin
            add_shape(&shape, x, origin, whole_vectors(n))
            start += n
    cdef double offset = shape.first / rows, second = shape.second / rows
    cdef double third = shape.third / rows - offset * (3 * second - 2 * offset * offset)
    return origin + offset, larger(0, second - offset * offset), third, shape.least, shape.most, shape.is_binary


cdef struct Sums:
    # Over rows, of errors e, of shares s on one side of 0, and of residuals d about their origin.
    double e, ee, es
    double s, ss, sd
    double parts, squared_parts  # of s |reward - typical|


cdef inline void add_rows(
    Sums* sums, const double* shares, double side, const double* errors, const double* residuals, double origin,
    const double* rewards, double typical, int n,
) noexcept nogil:
    cdef double[VECTOR] e, ee, es, s, ss, sd, parts, squared_parts
    cdef double share, error, part
    cdef int vector, i, row
    for i in range(VECTOR):
        e[i] = ee[i] = es[i] = s[i] = ss[i] = sd[i] = parts[i] = squared_parts[i] = 0
    for vector in range(n // VECTOR):
        for i in range(VECTOR):
            row = vector * VECTOR + i
            share, error = larger(side * shares[row], 0), errors[row]
            part = share * fabs(rewards[row] - typical)
            e[i], ee[i], es[i] = e[i] + error, ee[i] + error * error, es[i] + error * share
            s[i], ss[i], sd[i] = s[i] + share, ss[i] + share * share, sd[i] + share * (residuals[row] - origin)
            parts[i], squared_parts[i] = parts[i] + part, squared_parts[i] + part * part
    sums.e, sums.ee, sums.es = sums.e + vector_total(e), sums.ee + vector_total(ee), sums.es + vector_total(es)
    sums.s, sums.ss, sums.sd = sums.s + vector_total(s), sums.ss + vector_total(ss), sums.sd + vector_total(sd)
    sums.parts, sums.squared_parts = sums.parts + vector_total(parts), sums.squared_parts + vector_total(squared_parts)


@cython.final
cdef class Policy:
    """Its chances of the logged choices, and what a model `expected` it to earn on each row, or None.

    With w for a chance over the logged one, a row's share of the value is scale * w, and its error is
    scale * (w * (residual - centre) + expected - offset).
    """

    cdef const double[:] chances, logged, expected
    cdef bint has_expected
    cdef public double scale, centre, offset

    def __cinit__(self, const double[:] chances, const double[:] logged, const double[:] expected):
        self.chances, self.logged, self.expected, self.has_expected = chances, logged, expected, expected is not None
        self.scale = 1
        check_column(chances, len(chances))
        check_column(logged, len(chances))
        if self.has_expected:
            check_column(expected, len(chances))

    cdef bint find(
        self, const double* residuals, Py_ssize_t start, int n, double* shares, double* errors
    ) noexcept nogil:
        """Padded with zeros. False if a chance is out of range."""
        cdef double[BLOCK] room, other_room
        cdef const double* chances = block_of(self.chances, start, n, room)
        cdef const double* logged = block_of(self.logged, start, n, other_room)
        cdef double scale = self.scale, centre = self.centre, offset = self.scale * self.offset
        cdef double least = least_chance, most = most_chance
        cdef long long valid = 0
        cdef int i
        for i in range(n):
            shares[i] = scale * (chances[i] / logged[i])
            errors[i] = shares[i] * (residuals[i] - centre) - offset
            valid += (chances[i] >= 0) & (chances[i] <= most) & (logged[i] > least) & (logged[i] <= most)
        if self.has_expected:
            chances = block_of(self.expected, start, n, room)
            for i in range(n):
                errors[i] += scale * chances[i]
        for i in range(n, whole_vectors(n)):
            shares[i] = errors[i] = 0
        return valid == n


def add_up(
    Policy first not None, Policy second, const double[:] residuals, double origin, const double[:] rewards,
    double typical, Largest largest=None,
):
    """The `Sums` for the positive shares and for the negative, of the first policy less any second.

    It is None if a chance is out of range. The shares are also offered to `largest`.
    """
    cdef Py_ssize_t rows = first.chances.shape[0], start = 0
    cdef double[BLOCK] residual_room, reward_room, shares, errors, other_shares, other_errors
    cdef Sums gains = Sums(0, 0, 0, 0, 0, 0, 0, 0), losses = gains
    cdef const double* residual
    cdef const double* reward
    cdef bint is_difference = second is not None, keeps_largest = largest is not None
    cdef int n, i
    check_column(residuals, rows)
    check_column(rewards, rows)
    if is_difference:
        check_column(second.chances, rows)
    with nogil:
        while start < rows:
            n = min(BLOCK, rows - start)
            residual, reward = block_of(residuals, start, n, residual_room), block_of(rewards, start, n, reward_room)
            if not first.find(residual, start, n, shares, errors):
                break
            if is_difference:
                if not second.find(residual, start, n, other_shares, other_errors):
                    break
                for i in range(n):
                    shares[i], errors[i] = shares[i] - other_shares[i], errors[i] - other_errors[i]
                add_rows(&losses, shares, -1, errors, residual, origin, reward, typical, whole_vectors(n))
            add_rows(&gains, shares, 1, errors, residual, origin, reward, typical, whole_vectors(n))
            if keeps_largest:
                largest.offer(shares, n)
            start += n
    if start < rows:
        return None
    return as_tuple(gains), as_tuple(losses)


cdef inline tuple as_tuple(Sums sums):
    return sums.e, sums.ee, sums.es, sums.s, sums.ss, sums.sd, sums.parts, sums.squared_parts


cdef enum:  # the columns of `add_up_units`
    UNIT_ROWS, UNIT_DEVIATIONS, UNIT_SHARES, UNIT_ERRORS, UNIT_PARTS, UNIT_COLUMNS


def add_up_units(
    Policy policy not None, const Py_ssize_t[::1] codes not None, Py_ssize_t units, const double[:] residuals,
    double mean, const double[:] rewards, double typical,
):
    """The sums within each unit, with axes (unit, column). `codes` gives each row's unit, from 0.

    The columns are the number of rows, the residuals less their `mean`, the shares, the errors, and the shares times
    the rewards' distances from the `typical` one. `add_up` must have checked the chances.
    """
    cdef Py_ssize_t rows = policy.chances.shape[0], start = 0, code
    cdef double[BLOCK] residual_room, reward_room, shares, errors
    cdef const double* residual
    cdef const double* reward
    cdef double* unit
    cdef int n, i
    check_column(residuals, rows)
    check_column(rewards, rows)
    if codes.shape[0] != rows:
        raise ValueError("the arrays' shapes do not agree")
    table = np.zeros((units, UNIT_COLUMNS))
    cdef double[:, ::1] sums = table
    with nogil:
        while start < rows:
            n = min(BLOCK, rows - start)
            residual, reward = block_of(residuals, start, n, residual_room), block_of(rewards, start, n, reward_room)
            policy.find(residual, start, n, shares, errors)
            for i in range(n):
                code = codes[start + i]
                if not 0 <= code < units:
                    with gil:
                        raise ValueError("a unit's code is out of range")
                unit = &sums[code, 0]
                unit[<int>UNIT_ROWS] += 1
                unit[<int>UNIT_DEVIATIONS] += residual[i] - mean
                unit[<int>UNIT_SHARES] += shares[i]
                unit[<int>UNIT_ERRORS] += errors[i]
                unit[<int>UNIT_PARTS] += shares[i] * fabs(reward[i] - typical)
            start += n
    return table


cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, the multiplier of Fibonacci hashing


def number_integers(const int64_t[::1] ids not None):
    """A code for each ID, from 0 in order of first appearance; and the number of different IDs.

    IDs that lie close together index a table directly. Others are hashed into it, with linear probing.
    """
    cdef Py_ssize_t rows = ids.shape[0], row, count = 0
    cdef int64_t least = np.min(ids), most = np.max(ids)
    cdef uint64_t span = <uint64_t>most - <uint64_t>least, slot
    cdef int bits = int(rows + rows // 2).bit_length()  # so that the table is at most two thirds full
    cdef uint64_t slots = (<uint64_t>1) << bits
    cdef bint is_direct = span < slots
    found = np.empty(rows, np.intp)
    cdef Py_ssize_t[::1] codes = found
    cdef Py_ssize_t[::1] table = np.zeros(span + 1 if is_direct else slots, np.intp)  # a code plus 1, or 0 if empty
    cdef int64_t[::1] id_of_code = np.empty(rows, np.int64)
    with nogil:
        for row in range(rows):
            if is_direct:
                slot = <uint64_t>ids[row] - <uint64_t>least
            else:
                slot = <uint64_t>ids[row] * GOLDEN
                slot = ((slot ^ (slot >> 32)) * GOLDEN) >> (64 - bits)  # twice, to scatter evenly spaced IDs too
                while table[slot] and id_of_code[table[slot] - 1] != ids[row]:
                    slot = (slot + 1) & (slots - 1)
            if not table[slot]:
                id_of_code[count] = ids[row]
                count += 1
                table[slot] = count
            codes[row] = table[slot] - 1
    return found, count
