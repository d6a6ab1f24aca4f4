# The sampler's state, and its steps for a single draw. `sampler.pyx` explains the method and its notation.

from libc.math cimport sqrt
from libc.stdint cimport uint64_t

from tossup._core.vecmath cimport from_bits, larger, smaller, to_bits, vlog, vlog1pmx


cdef extern from "numpy/random/bitgen.h" nogil:
    ctypedef struct bitgen_t:
        void* state
        uint64_t (*next_uint64)(void* state) noexcept nogil


cdef enum:
    LANES = 16
    BLOCK = 256  # every block function takes at most this many draws, and may write up to this many
    SPARES = 128


cdef struct Stream:
    uint64_t state[4][LANES]  # independent xoshiro256+ generators, stepped side by side
    bitgen_t* source  # if set, bits come straight from it: a few draws do not repay seeding the lanes
    # Pairs of a normal and a uniform, for draws that are made one at a time.
    double spare_normals[SPARES]
    double spare_uniforms[SPARES]
    int spares


cdef struct BetaShapes:
    # A block of Gamma shapes, with the constants of Marsaglia and Tsang's method for each.
    double shape[BLOCK]
    double d[BLOCK]
    double c[BLOCK]
    bint any_small  # a shape under 1 is drawn as shape + 1, then multiplied by U ** (1 / shape)
    bint all_one


cdef bitgen_t* unwrap(object bit_generator) except NULL
cdef int seed_from(Stream* stream, object bit_generator) except -1
cdef void seed_words(Stream* stream, const uint64_t* key, uint64_t index) noexcept nogil
cdef void refill_spares(Stream* stream) noexcept nogil
cdef double finish_gamma(Stream* stream, double d, double c, double x, double w) noexcept nogil

cdef void prepare(BetaShapes* shapes, int n) noexcept nogil
cdef void prepare_constant(BetaShapes* shapes, double shape, int n) noexcept nogil

cdef void uniforms(Stream* stream, double* out, int n) noexcept nogil
cdef void normals(Stream* stream, double* out, int n) noexcept nogil
cdef void boosted_gammas(Stream* stream, const BetaShapes* shapes, double* out, int n) noexcept nogil
cdef void log_boosts(Stream* stream, const BetaShapes* shapes, double unit, double* out, int n) noexcept nogil
cdef void gammas(Stream* stream, const BetaShapes* shapes, double* out, int n) noexcept nogil
cdef void betas(Stream* stream, const BetaShapes* a, const BetaShapes* b, double* out, int n) noexcept nogil
cdef void student_ts(Stream* stream, const BetaShapes* half_df, double* out, int n) noexcept nogil
cdef void dirichlets(
    Stream* stream, const double* alpha, Py_ssize_t categories, double* out, int n
) noexcept nogil
cdef double binomial(Stream* stream, double n, double p) noexcept nogil


cdef inline uint64_t mix(uint64_t z) noexcept nogil:
    """The output function of SplitMix64: a bijection in which every bit affects every other."""
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL
    return z ^ z >> 31


cdef inline double to_uniform(uint64_t word) noexcept nogil:
    """An odd multiple of 2**-53, so never 0 or 1."""
    return from_bits(word >> 12 | 0x3FF0000000000000ULL) - 0.9999999999999999


cdef inline double tested_gamma(double d, double c, double x, double w) noexcept nogil:
    """The Gamma draw from a normal x and a uniform w by the exact test, or -1 if it is rejected."""
    cdef double y = larger(c * x, -0.9999999999999999)
    cdef double log_chance = 3 * d * (vlog1pmx(y) + y * y * (0.5 - y * (1.0 / 3)))
    return d * (1 + y) * (1 + y) * (1 + y) if vlog(1 - w) < log_chance else -1


cdef inline void fill_uniforms(Stream* stream, double* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t start = 0
    while start < n:
        uniforms(stream, out + start, min(BLOCK, n - start))
        start += BLOCK


cdef inline void fill_normals(Stream* stream, double* out, Py_ssize_t n) noexcept nogil:
    """For an even n."""
    cdef Py_ssize_t start = 0
    while start < n:
        normals(stream, out + start, min(BLOCK, n - start))
        start += BLOCK


cdef inline double gamma_d(double shape) noexcept nogil:
    return shape + (2.0 / 3 if shape < 1 else -1.0 / 3)


cdef inline double gamma_c(double d) noexcept nogil:
    return (1.0 / 3) / sqrt(d)


cdef inline double squeezed_gamma(double d, double c, double x, double w) noexcept nogil:
    """The Gamma draw from a normal x and a uniform w, or -1 if it needs `finish_gamma`.

    With y = c x, the method accepts with chance exp(-3 d R), where R is the integral of t**3 / (1 + t)
    from 0 to y. Bounding R by y**4 / (4 min(1, 1 + y)) settles nearly every draw without a logarithm.
    """
    cdef double y = c * x
    cdef double v = 1 + y, y2 = y * y
    return d * v * (v * v) if w * smaller(v, 1) > 0.75 * d * y2 * y2 else -1


cdef inline int take_spare(Stream* stream) noexcept nogil:
    if stream.spares == 0:
        refill_spares(stream)
    stream.spares -= 1
    return stream.spares


cdef inline double one_uniform(Stream* stream) noexcept nogil:
    return stream.spare_uniforms[take_spare(stream)]


cdef inline double one_normal(Stream* stream) noexcept nogil:
    return stream.spare_normals[take_spare(stream)]


cdef inline double one_boosted_gamma(Stream* stream, double d, double c) noexcept nogil:
    cdef int spare = take_spare(stream)
    cdef double x = stream.spare_normals[spare], w = stream.spare_uniforms[spare]
    cdef double draw = squeezed_gamma(d, c, x, w)
    return draw if draw >= 0 else finish_gamma(stream, d, c, x, w)


cdef inline void finish_gammas(
    Stream* stream, const double* d, const double* c, const double* x, const double* w, double* out, int n
) noexcept nogil:
    cdef double[BLOCK] kept_x, kept_w
    cdef uint64_t signs = 0
    cdef int i
    for i in range(n):
        out[i] = squeezed_gamma(d[i], c[i], x[i], w[i])
        signs |= to_bits(out[i])
    if not signs >> 63:
        return
    for i in range(n):  # they may be spares, which finishing a draw may refill
        kept_x[i], kept_w[i] = x[i], w[i]
    for i in range(n):
        if out[i] < 0:
            out[i] = finish_gamma(stream, d[i], c[i], kept_x[i], kept_w[i])


cdef inline void some_gammas(
    Stream* stream, const double* d, const double* c, double* out, Py_ssize_t n
) noexcept nogil:
    """Boosted Gammas from a stream with lanes. A few are made from the spares, since a block would be too many."""
    cdef double[BLOCK] x, w
    cdef Py_ssize_t start = 0
    cdef int size
    if n <= SPARES // 4:
        if stream.spares < n:
            refill_spares(stream)
        stream.spares -= n
        finish_gammas(stream, d, c, &stream.spare_normals[stream.spares], &stream.spare_uniforms[stream.spares], out, n)
        return
    while start < n:
        size = min(BLOCK, n - start)
        normals(stream, x, size)
        uniforms(stream, w, size)
        finish_gammas(stream, d + start, c + start, x, w, out + start, size)
        start += size
