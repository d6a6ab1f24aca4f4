"""The sampler: exact draws in double precision, a block at a time.

Bits come from xoshiro256+ (Blackman and Vigna, 2021), of which only the high bits are used; normals
from the Box-Muller transform; and Gammas from Marsaglia and Tsang (2000). Each is a plain loop that
the compiler vectorises. The few Gammas that are rejected are redrawn one at a time.

Their method proposes d (1 + c x)**3 for a normal x, where d = shape - 1/3 and c = 1 / sqrt(9 d), and tests it against a
uniform w. A cheap bound, the squeeze, accepts most proposals without a logarithm. The method needs a shape of at least
1, so a smaller one is boosted: it is drawn with 1 added, and the draw is multiplied by U**(1 / shape). That factor may
underflow, so it is carried as its log. Betas, t's and Dirichlets are ratios of Gammas.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, exp, fabs, floor, log1p, sqrt
from libc.stdint cimport uint64_t

from tossup._core.vecmath cimport larger, smaller, take_lowest_bit, times_exp, to_bits, vexp, vlog, vsincos


cdef bitgen_t* unwrap(object bit_generator) except NULL:
    return <bitgen_t*>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")


cdef void seed_words(Stream* stream, const uint64_t* key, uint64_t index) noexcept nogil:
    """Start stream number `index` of a key of four words, by SplitMix64. Its step is 2**64 over the golden ratio."""
    cdef uint64_t base
    cdef int word, lane
    for word in range(4):
        base = mix(key[word] + index * 0x9E3779B97F4A7C15ULL)
        for lane in range(LANES):
            stream.state[word][lane] = mix(base + <uint64_t>(word * LANES + lane + 1) * 0x9E3779B97F4A7C15ULL)
    stream.source, stream.spares = NULL, 0


cdef int seed_from(Stream* stream, object bit_generator) except -1:
    """Start a stream from four words of a NumPy bit generator, which so holds all of the lasting state."""
    cdef bitgen_t* source = unwrap(bit_generator)
    cdef uint64_t[4] key
    with bit_generator.lock:
        for word in range(4):
            key[word] = source.next_uint64(source.state)
    seed_words(stream, key, 0)
    return 0


cdef inline void bits(Stream* stream, uint64_t* out, int n) noexcept nogil:
    cdef uint64_t[LANES] s0, s1, s2, s3
    cdef uint64_t t
    cdef int step, i
    if stream.source != NULL:
        for i in range(n):
            out[i] = stream.source.next_uint64(stream.source.state)
        return
    s0, s1, s2, s3 = stream.state[0], stream.state[1], stream.state[2], stream.state[3]
    for step in range((n + LANES - 1) // LANES):
        for i in range(LANES):
            out[step * LANES + i] = s0[i] + s3[i]
            t = s1[i] << 17
            s2[i] ^= s0[i]
            s3[i] ^= s1[i]
            s1[i] ^= s2[i]
            s0[i] ^= s3[i]
            s2[i] ^= t
            s3[i] = s3[i] << 45 | s3[i] >> 19
    stream.state[0], stream.state[1], stream.state[2], stream.state[3] = s0, s1, s2, s3


cdef void uniforms(Stream* stream, double* out, int n) noexcept nogil:
    cdef uint64_t[BLOCK] words
    cdef int i
    bits(stream, words, n)
    for i in range(n):
        out[i] = to_uniform(words[i])


cdef void normals(Stream* stream, double* out, int n) noexcept nogil:
    cdef uint64_t[BLOCK] words
    cdef double[BLOCK] radii
    cdef double sine, cosine
    cdef int pairs = (n + 1) // 2, i
    bits(stream, words, 2 * pairs)
    # Two short loops overlap their iterations better than one long one.
    for i in range(pairs):
        radii[i] = -2 * vlog(to_uniform(words[i]))
    for i in range(pairs):
        vsincos(words[pairs + i], &sine, &cosine)
        out[i], out[pairs + i] = sqrt(radii[i]) * sine, sqrt(radii[i]) * cosine


cdef void refill_spares(Stream* stream) noexcept nogil:
    stream.spares = SPARES if stream.source == NULL else 2
    normals(stream, stream.spare_normals, stream.spares)
    uniforms(stream, stream.spare_uniforms, stream.spares)


cdef void prepare(BetaShapes* shapes, int n) noexcept nogil:
    """Derive the constants for the first n entries of `shapes.shape`."""
    cdef long long small = 0, ones = 0
    cdef int i
    for i in range(n):
        shapes.d[i] = gamma_d(shapes.shape[i])
        shapes.c[i] = gamma_c(shapes.d[i])
        small += shapes.shape[i] < 1
        ones += shapes.shape[i] == 1
    shapes.any_small, shapes.all_one = small > 0, ones == n


cdef void prepare_constant(BetaShapes* shapes, double shape, int n) noexcept nogil:
    cdef double d = gamma_d(shape)
    cdef double c = gamma_c(d)
    cdef int i
    for i in range(n):
        shapes.shape[i], shapes.d[i], shapes.c[i] = shape, d, c
    shapes.any_small, shapes.all_one = shape < 1, shape == 1


cdef double finish_gamma(Stream* stream, double d, double c, double x, double w) noexcept nogil:
    cdef double draw = tested_gamma(d, c, x, w)
    return draw if draw >= 0 else one_boosted_gamma(stream, d, c)


cdef inline int find_negatives(const double* values, int n, int* found) noexcept nogil:
    cdef uint64_t signs
    cdef int count = 0, word
    cdef long long i
    for word in range((n + 63) // 64):
        signs = 0
        for i in range(min(64, n - 64 * word)):
            signs |= to_bits(values[64 * word + i]) >> 63 << i
        while signs:
            found[count] = 64 * word + take_lowest_bit(&signs)
            count += 1
    return count


cdef void boosted_gammas(Stream* stream, const BetaShapes* shapes, double* out, int n) noexcept nogil:
    """Gamma draws, with 1 added to any shape under 1."""
    cdef uint64_t[BLOCK] words
    cdef double[BLOCK] x, open_d, open_c, open_x, open_w
    cdef int[BLOCK] pending
    cdef uint64_t signs = 0
    cdef int count, i, j
    bits(stream, words, n)
    if shapes.all_one:
        for i in range(n):
            out[i] = -vlog(to_uniform(words[i]))
        return
    normals(stream, x, n)
    for i in range(n):
        out[i] = squeezed_gamma(shapes.d[i], shapes.c[i], x[i], to_uniform(words[i]))
        signs |= to_bits(out[i])
    if not signs >> 63:
        return

    count = find_negatives(out, n, pending)
    for j in range(count):
        i = pending[j]
        open_d[j], open_c[j], open_x[j], open_w[j] = shapes.d[i], shapes.c[i], x[i], to_uniform(words[i])
    for j in range(count):
        x[j] = tested_gamma(open_d[j], open_c[j], open_x[j], open_w[j])
    for j in range(count):
        out[pending[j]] = x[j] if x[j] >= 0 else one_boosted_gamma(stream, open_d[j], open_c[j])


cdef void log_boosts(Stream* stream, const BetaShapes* shapes, double unit, double* out, int n) noexcept nogil:
    """`unit` times the log of what turns a boosted Gamma draw into a true one."""
    cdef int i
    if not shapes.any_small:
        for i in range(n):
            out[i] = 0
        return
    uniforms(stream, out, n)
    for i in range(n):
        out[i] = vlog(out[i]) * (unit / shapes.shape[i] if shapes.shape[i] < 1 else 0)


# Logs of boosts are compared in this unit, so that no positive shape makes them overflow.
cdef double BOOST_UNIT = 2.0 ** -100


cdef void gammas(Stream* stream, const BetaShapes* shapes, double* out, int n) noexcept nogil:
    cdef double[BLOCK] boost
    cdef int i
    boosted_gammas(stream, shapes, out, n)
    if shapes.any_small:
        log_boosts(stream, shapes, 1, boost, n)
        for i in range(n):
            out[i] = times_exp(out[i], boost[i])


cdef void betas(Stream* stream, const BetaShapes* a, const BetaShapes* b, double* out, int n) noexcept nogil:
    cdef double[BLOCK] x, y, x_boost, y_boost
    cdef double gap, ratio, share
    cdef int i
    boosted_gammas(stream, a, x, n)
    boosted_gammas(stream, b, y, n)
    if a.any_small or b.any_small:
        # Both Gammas may underflow, so scale down only the one with the smaller boost.
        log_boosts(stream, a, BOOST_UNIT, x_boost, n)
        log_boosts(stream, b, BOOST_UNIT, y_boost, n)
        for i in range(n):
            gap = (x_boost[i] - y_boost[i]) * (1 / BOOST_UNIT)
            ratio = vexp(-fabs(gap))
            share = x[i] / (x[i] * ratio + y[i] if gap < 0 else x[i] + y[i] * ratio)
            out[i] = smaller(times_exp(share, smaller(gap, 0)), 1)
        return
    for i in range(n):
        out[i] = x[i] / (x[i] + y[i])


cdef void student_ts(Stream* stream, const BetaShapes* half_df, double* out, int n) noexcept nogil:
    cdef double[BLOCK] z, boost
    cdef int i
    normals(stream, z, n)
    boosted_gammas(stream, half_df, out, n)
    for i in range(n):
        out[i] = z[i] * sqrt(half_df.shape[i] / out[i])
    if half_df.any_small:
        log_boosts(stream, half_df, -0.5, boost, n)
        for i in range(n):
            out[i] *= vexp(boost[i]) if boost[i] < 709 else INFINITY


cdef void dirichlets(
    Stream* stream, const double* alpha, Py_ssize_t categories, double* out, int n
) noexcept nogil:
    """Write n draws for each category to its own block of `out`."""
    cdef double[BLOCK] top, total, draws
    cdef double* share
    cdef double most = 0
    cdef BetaShapes shapes
    cdef Py_ssize_t k
    cdef int i
    for k in range(categories):
        most = larger(most, alpha[k])
    for i in range(n):
        top[i], total[i] = -INFINITY, 0
    if most < 1:  # every Gamma may underflow, so measure the boosts from the largest
        for k in range(categories):
            share = out + k * BLOCK
            prepare_constant(&shapes, alpha[k], n)
            log_boosts(stream, &shapes, BOOST_UNIT, share, n)
            for i in range(n):
                top[i] = larger(top[i], share[i])
    for k in range(categories):
        share = out + k * BLOCK
        prepare_constant(&shapes, alpha[k], n)
        if most < 1:
            boosted_gammas(stream, &shapes, draws, n)
            for i in range(n):
                share[i] = times_exp(draws[i], (share[i] - top[i]) * (1 / BOOST_UNIT))
        else:
            gammas(stream, &shapes, share, n)
        for i in range(n):
            total[i] += share[i]
    for k in range(categories):
        share = out + k * BLOCK
        for i in range(n):
            share[i] /= total[i]


cdef inline double one_gamma(Stream* stream, double shape) noexcept nogil:
    """For a shape of at least 1."""
    return one_boosted_gamma(stream, gamma_d(shape), gamma_c(gamma_d(shape)))


cdef double binomial(Stream* stream, double n, double p) noexcept nogil:
    """An exact Binomial draw. The uniform order statistic nearest p settles most trials at once."""
    cdef double count = 0, rank, x, u, mass, odds, k = 0
    while n * smaller(p, 1 - p) > 16:  # With a smaller mean, the inversion below takes only a few steps.
        rank = floor(n * p + 0.5)
        x = one_gamma(stream, rank)
        x /= x + one_gamma(stream, n + 1 - rank)
        if x <= p:
            count, n, p = count + rank, n - rank, (p - x) / (1 - x)
        else:
            n, p = rank - 1, p / x
    cdef double rare = smaller(p, 1 - p)
    u, mass, odds = one_uniform(stream), exp(n * log1p(-rare)), rare / (1 - rare)
    while u > mass > 0:
        u -= mass
        k += 1
        mass *= odds * (n + 1 - k) / k
    k = smaller(k, n)
    return count + (k if p <= 0.5 else n - k)
