# Temme's uniform expansion (DLMF 8.12 and 8.18), for the tails of Beta, Gamma and t variables with large shapes.
#
# In standard units t, each of them has a Stein kernel v = 1 + skew t + bend t**2. Let z**2 / 2 be the integral of t /
# v, which is half of the deviance. The density of z is then the normal's times f = z / t, a smooth function that
# satisfies
#
#     f - z f' = f**3 + skew z f**2 + bend z**2 f.
#
# That gives the terms of f's power series, and integrating them against the normal density gives the tail as the
# normal's own, plus its density times a polynomial. With spread = skew**2 - 4 bend, which for a Beta is 1 / a + 1 / b,
# the term of order k is skew**(k % 2) spread**(k // 2) times a polynomial in bend / spread, the same for all families.

from tossup._core.lanes cimport LANES, VECTOR, CacheLine


cdef enum:
    ORDER = 22  # the terms of f that are kept
    DEGREES = ORDER // 2


cdef struct Table:
    double coefficients[ORDER][DEGREES]  # of each term's polynomial, from its constant up


cdef inline void add_product(double* total, const double* x, const double* y, bint both_odd) noexcept nogil:
    """Of two terms' polynomials. Two odd terms bring a factor of skew**2 / spread, which is 1 + 4 bend / spread."""
    cdef int i, j
    for i in range(DEGREES):
        for j in range(DEGREES - i):
            total[i + j] += x[i] * y[j]
            if both_odd and i + j + 1 < DEGREES:
                total[i + j + 1] += 4 * x[i] * y[j]


cdef inline void build_table(Table* f) noexcept nogil:
    """Match powers of z. A term appears three times in f**3, so it is -1 / (k + 2) of what comes from lower ones."""
    cdef Table square
    cdef double[DEGREES] lower
    cdef int k, i, j
    for k in range(ORDER):
        for j in range(DEGREES):
            f.coefficients[k][j] = square.coefficients[k][j] = k == 0 and j == 0
    for k in range(1, ORDER):
        for i in range(1, k):
            add_product(square.coefficients[k], f.coefficients[i], f.coefficients[k - i], i % 2 and (k - i) % 2)
        for j in range(DEGREES):
            lower[j] = square.coefficients[k][j] + (f.coefficients[k - 2][j - 1] if k > 1 and j > 0 else 0)
        for i in range(1, k):
            add_product(lower, f.coefficients[i], square.coefficients[k - i], i % 2 and (k - i) % 2)
        add_product(lower, f.coefficients[0], square.coefficients[k - 1], k % 2 == 0)  # the skew is itself odd
        for j in range(DEGREES):
            f.coefficients[k][j] = -lower[j] / (k + 2)
            square.coefficients[k][j] += 2 * f.coefficients[k][j]


cdef struct Expansion:
    CacheLine aligned
    double skew[LANES]
    double spread[LANES]
    double ratio[LANES]  # bend / spread
    # P(Z > z) exceeds the normal's tail by its density times (skew * even + z * odd), where these are polynomials in
    # spread * z**2. Their coefficients are interleaved.
    double terms[ORDER - 1][LANES]


cdef inline void expand(Expansion* e, const Table* table, bint bends, int count) noexcept nogil:
    """Fill in the terms. Integration by parts lowers the order by two at a time, and leaves the total mass."""
    cdef double[VECTOR] total, higher, two_higher
    cdef int vector, first, k, j, n
    for vector in range(count // VECTOR):
        first = vector * VECTOR
        for n in range(VECTOR):
            higher[n] = two_higher[n] = 0
        for k in range(ORDER - 1, 0, -1):
            for n in range(VECTOR):
                total[n] = 0
            for j in range(k // 2 if bends else 0, -1, -1):
                for n in range(VECTOR):
                    total[n] = total[n] * e.ratio[first + n] + table.coefficients[k][j]
            for n in range(VECTOR):
                total[n] += (k + 1) * e.spread[first + n] * two_higher[n]
                e.terms[k - 1][first + n], two_higher[n], higher[n] = total[n], higher[n], total[n]


cdef inline void excess_tails(const Expansion* e, const double* z, double* out, int count) noexcept nogil:
    """By how many normal densities P(Z > z) exceeds the normal's own tail."""
    cdef double[VECTOR] square, even, odd
    cdef int vector, first, k, n
    for vector in range(count // VECTOR):
        first = vector * VECTOR
        for n in range(VECTOR):
            square[n] = e.spread[first + n] * z[first + n] * z[first + n]
            even[n], odd[n] = e.terms[ORDER - 2][first + n], 0
        for k in range(DEGREES - 2, -1, -1):
            for n in range(VECTOR):
                even[n] = even[n] * square[n] + e.terms[2 * k][first + n]
                odd[n] = odd[n] * square[n] + e.terms[2 * k + 1][first + n]
        for n in range(VECTOR):
            out[first + n] = (e.skew[first + n] * even[n] + e.spread[first + n] * z[first + n] * odd[n]) / (
                1 + e.spread[first + n] * e.terms[1][first + n])
