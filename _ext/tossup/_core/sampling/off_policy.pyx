"""The sums over a log's rows that off-policy evaluation needs. `bandit.evaluation` teaches the method.

Columns are flat, and may be strided or broadcast. They are read a block of rows at a time.
"""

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

cdef double min_probability = 1e-100  # of a logged choice, so that a ratio's square is a float
cdef double max_probability = 1 + 1e-9  # rounding may pass 1
MIN_PROBABILITY, MAX_PROBABILITY = min_probability, max_probability


cdef inline const double* block_of(const double[:] column, Py_ssize_t start, int n, double* buffer) noexcept nogil:
    """The n values from `start`, padded with zeros to whole vectors. They are copied only if they must be."""
    cdef Py_ssize_t stride = column.strides[0] // <Py_ssize_t>sizeof(double)
    cdef int i
    if stride == 1 and n % VECTOR == 0:
        return &column[start]
    read_block(&column[start], stride, n, buffer)
    for i in range(n, whole_vectors(n)):
        buffer[i] = 0
    return buffer


cdef int check_column(const double[:] column, Py_ssize_t rows) except -1:
    if column is None or column.shape[0] != rows or rows == 0 or column.strides[0] % sizeof(double):
        raise ValueError("the arrays' shapes do not agree")
    return 0


cdef struct PowerSums:
    double first, second, third  # sums of powers, about an origin
    double least, most
    bint is_binary


cdef inline void add_powers(PowerSums* sums, const double* x, double origin, int n) noexcept nogil:
    """Add a block to the sums. Its padding must equal the origin."""
    cdef double[VECTOR] first, second, third, least, most, non_binary
    cdef double value, d
    cdef int vector, i
    for i in range(VECTOR):
        first[i] = second[i] = third[i] = non_binary[i] = 0
        least[i], most[i] = sums.least, sums.most
    for vector in range(n // VECTOR):
        for i in range(VECTOR):
            value = x[vector * VECTOR + i]
            d = value - origin
            non_binary[i] += fabs(value * (value - 1))
            first[i] += d
            second[i] += d * d
            third[i] += d * d * d
            least[i], most[i] = smaller(least[i], value), larger(most[i], value)
    sums.first += vector_total(first)
    sums.second += vector_total(second)
    sums.third += vector_total(third)
    sums.is_binary = sums.is_binary and vector_total(non_binary) == 0
    for i in range(VECTOR):
        sums.least, sums.most = smaller(sums.least, least[i]), larger(sums.most, most[i])


def describe(const double[:] values, double origin):
    """The mean, variance and third moment; the least and the most; and whether all are 0 or 1.

    `origin` must be a typical one of them. The mean is NaN if any is.
    """
    cdef Py_ssize_t rows = len(values), start = 0
    cdef PowerSums sums = PowerSums(first=0, second=0, third=0, least=INFINITY, most=-INFINITY, is_binary=True)
    cdef double[BLOCK] buffer
    cdef const double* x
    cdef int n, i
    check_column(values, rows)
    with nogil:
        while start < rows:
            n = min(BLOCK, rows - start)
            x = block_of(values, start, n, buffer)
            for i in range(n, whole_vectors(n)):
                buffer[i] = origin
            add_powers(&sums, x, origin, whole_vectors(n))
            start += n
    cdef double offset = sums.first / rows, second = sums.second / rows
    cdef double third = sums.third / rows - offset * (3 * second - 2 * offset * offset)
    return origin + offset, larger(0, second - offset * offset), third, sums.least, sums.most, sums.is_binary


cdef struct Sums:
    # Each name lists the factors of a sum over rows: e for errors, s for the shares on one side of 0, and d for
    # residuals less their origin. `Policy` defines errors and shares.
    double e, ee, es
    double s, ss, sd
    double influence, squared_influence  # of s |reward - typical|


cdef inline void add_rows(
    Sums* sums, const double* shares, double side, const double* errors, const double* residuals, double origin,
    const double* rewards, double typical, int n,
) noexcept nogil:
    cdef double[VECTOR] e, ee, es, s, ss, sd, influence, squared_influence
    cdef double share, error, part
    cdef int vector, i, row
    for i in range(VECTOR):
        e[i] = ee[i] = es[i] = s[i] = ss[i] = sd[i] = influence[i] = squared_influence[i] = 0
    for vector in range(n // VECTOR):
        for i in range(VECTOR):
            row = vector * VECTOR + i
            share, error = larger(side * shares[row], 0), errors[row]
            part = share * fabs(rewards[row] - typical)
            e[i], ee[i], es[i] = e[i] + error, ee[i] + error * error, es[i] + error * share
            s[i], ss[i], sd[i] = s[i] + share, ss[i] + share * share, sd[i] + share * (residuals[row] - origin)
            influence[i], squared_influence[i] = influence[i] + part, squared_influence[i] + part * part
    sums.e += vector_total(e)
    sums.ee += vector_total(ee)
    sums.es += vector_total(es)
    sums.s += vector_total(s)
    sums.ss += vector_total(ss)
    sums.sd += vector_total(sd)
    sums.influence += vector_total(influence)
    sums.squared_influence += vector_total(squared_influence)


@cython.final
cdef class Policy:
    """A policy's probabilities of the logged choices, and what a model `expected` it to earn on each row, or None.

    With w for a row's probability over the logged one, the row has two terms:

        share = scale * w
        error = scale * (w * (residual - centre) + expected - offset)

    The caller sets `scale`, `centre` and `offset` so that the errors add up to the estimate less its value.
    """

    cdef const double[:] probabilities, logged, expected
    cdef bint has_expected
    cdef public double scale, centre, offset

    def __cinit__(self, const double[:] probabilities, const double[:] logged, const double[:] expected):
        self.probabilities, self.logged, self.expected = probabilities, logged, expected
        self.has_expected = expected is not None
        self.scale = 1
        check_column(probabilities, len(probabilities))
        check_column(logged, len(probabilities))
        if self.has_expected:
            check_column(expected, len(probabilities))

    cdef bint find_terms(
        self, const double* residuals, Py_ssize_t start, int n, double* shares, double* errors
    ) noexcept nogil:
        """Write n rows' shares and errors, padded with zeros. Return False if a probability is out of range."""
        cdef const double* expected
        cdef double[BLOCK] buffer, other_buffer
        cdef const double* probabilities = block_of(self.probabilities, start, n, buffer)
        cdef const double* logged = block_of(self.logged, start, n, other_buffer)
        cdef double scale = self.scale, centre = self.centre, offset = self.scale * self.offset
        cdef double least = min_probability, most = max_probability
        cdef long long valid = 0
        cdef int i
        for i in range(n):
            shares[i] = scale * (probabilities[i] / logged[i])
            errors[i] = shares[i] * (residuals[i] - centre) - offset
            valid += (probabilities[i] >= 0) & (probabilities[i] <= most) & (logged[i] > least) & (logged[i] <= most)
        if self.has_expected:
            expected = block_of(self.expected, start, n, buffer)
            for i in range(n):
                errors[i] += scale * expected[i]
        for i in range(n, whole_vectors(n)):
            shares[i] = errors[i] = 0
        return valid == n


def add_up(
    Policy first not None, Policy second, const double[:] residuals, double origin, const double[:] rewards,
    double typical, Largest largest=None,
):
    """The `Sums` for the positive shares and for the negative, of the first policy less any second.

    It is None if a probability is out of range. The shares are also offered to `largest`.
    """
    cdef Py_ssize_t rows = first.probabilities.shape[0], start = 0
    cdef double[BLOCK] residual_buffer, reward_buffer, shares, errors, other_shares, other_errors
    cdef Sums gains = Sums(0, 0, 0, 0, 0, 0, 0, 0), losses = gains
    cdef const double* residual
    cdef const double* reward
    cdef bint is_difference = second is not None, keeps_largest = largest is not None
    cdef int n, i
    check_column(residuals, rows)
    check_column(rewards, rows)
    if is_difference:
        check_column(second.probabilities, rows)
    with nogil:
        while start < rows:
            n = min(BLOCK, rows - start)
            residual = block_of(residuals, start, n, residual_buffer)
            reward = block_of(rewards, start, n, reward_buffer)
            if not first.find_terms(residual, start, n, shares, errors):
                break
            if is_difference:
                if not second.find_terms(residual, start, n, other_shares, other_errors):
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
    return sums.e, sums.ee, sums.es, sums.s, sums.ss, sums.sd, sums.influence, sums.squared_influence


cdef enum:  # the columns of `add_up_units`
    UNIT_ROWS, UNIT_DEVIATIONS, UNIT_SHARES, UNIT_ERRORS, UNIT_INFLUENCE, UNIT_COLUMNS


def add_up_units(
    Policy policy not None, const Py_ssize_t[::1] codes not None, Py_ssize_t units, const double[:] residuals,
    double mean, const double[:] rewards, double typical,
):
    """The sums within each unit, with axes (unit, column). `codes` gives each row's unit, from 0.

    The columns are the number of rows, the residuals less their `mean`, the shares, the errors, and the shares times
    the rewards' distances from the `typical` one. `add_up` must have checked the probabilities.
    """
    cdef Py_ssize_t rows = policy.probabilities.shape[0], start = 0, code
    cdef double[BLOCK] residual_buffer, reward_buffer, shares, errors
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
            residual = block_of(residuals, start, n, residual_buffer)
            reward = block_of(rewards, start, n, reward_buffer)
            policy.find_terms(residual, start, n, shares, errors)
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
                unit[<int>UNIT_INFLUENCE] += shares[i] * fabs(reward[i] - typical)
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
