# One draw from every arm's posterior, as scores that put the arms in the same order.
#
# A Beta(a, b) draw is X / (X + Y), where X and Y are Gamma draws of those shapes, so its odds are X / Y. A Student's t
# is a normal over the root of a Gamma. The Gammas come by Marsaglia and Tsang's method, whose constants `d` and `c` are
# worked out once for each shape. A shape under 1 is drawn as one more than that, and then boosted by a uniform's power.
#
# A choice by key takes every uniform from a hash of the key and the arm's name, and not from a generator.

from libc.math cimport INFINITY, log, sqrt
from libc.stdint cimport uint64_t

from tossup._core.family cimport BETA, NORMAL, STUDENT_T, Family
from tossup._core.sampling.sampler cimport (
    Stream, gamma_c, gamma_d, mix, one_normal, one_uniform, some_gammas, tested_gamma, to_uniform,
)
from tossup._core.vecmath cimport larger, vlog, vsincos


cdef enum:
    POSTERIOR_DOUBLES = 8  # of storage for each arm


cdef struct Posteriors:
    # Arm i has the slots i and count + i. They hold a Beta's two shapes. Otherwise the first holds half of a Student's
    # t's df, and the second holds the loc as its `shape` and the scale as its `d`.
    Family family
    Py_ssize_t count
    double* shape
    double* d
    double* c
    double* scores
    bint any_small


cdef inline Posteriors posteriors_in(double* storage, Family family, Py_ssize_t count) noexcept nogil:
    return Posteriors(family, count, storage, storage + 2 * count, storage + 4 * count, storage + 6 * count, False)


cdef inline void set_shape(Posteriors* arms, Py_ssize_t slot, double shape) noexcept nogil:
    cdef double d = gamma_d(shape)
    arms.shape[slot], arms.d[slot], arms.c[slot] = shape, d, gamma_c(d)


cdef inline void set_centre(Posteriors* arms, Py_ssize_t arm, double loc, double scale) noexcept nogil:
    """The scale is at least the least that the integrator takes with such a loc."""
    arms.shape[arms.count + arm], arms.d[arms.count + arm] = loc, larger(scale, 1e-17 * larger(loc, -loc) + 1e-100)


cdef inline void prepare_shapes(Posteriors* arms) noexcept nogil:
    """Once they are all written. A Student's t needs at least 2 degrees of freedom."""
    cdef const double* shape = arms.shape
    cdef double* d = arms.d
    cdef double* c = arms.c
    cdef Py_ssize_t small = 0, slot
    for slot in range(2 * arms.count if arms.family == BETA else arms.count):
        d[slot] = gamma_d(shape[slot])
        c[slot] = gamma_c(d[slot])
        small += shape[slot] < 1
    arms.any_small = small > 0


cdef inline void get_parameters(const Posteriors* arms, Py_ssize_t arm, double* out) noexcept nogil:
    if arms.family == BETA:
        out[0], out[1] = arms.shape[arm], arms.shape[arms.count + arm]
        return
    if arms.family == STUDENT_T:
        out[0], out = 2 * arms.shape[arm], out + 1
    out[0], out[1] = arms.shape[arms.count + arm], arms.d[arms.count + arm]


cdef inline double log_boost(double uniform, double shape) noexcept nogil:
    return log(uniform) / shape if shape < 1 else 0


cdef inline void draw_scores(Stream* stream, const Posteriors* arms) noexcept nogil:
    """Betas are scored by their odds, or log odds if any shape is under 1: rates would round to 1 and tie.

    The others are measured from the first arm's centre, to keep their digits.
    """
    cdef Py_ssize_t count = arms.count, i
    cdef const double* loc = arms.shape + count
    cdef double* scores = arms.scores
    cdef double spread
    if arms.family == BETA:
        some_gammas(stream, arms.d, arms.c, scores, 2 * count)
        for i in range(count):
            scores[i] /= scores[count + i]
        if arms.any_small:
            for i in range(count):
                scores[i] = log(scores[i]) + log_boost(one_uniform(stream), arms.shape[i])
                scores[i] -= log_boost(one_uniform(stream), arms.shape[count + i])
        return
    if arms.family == STUDENT_T:
        some_gammas(stream, arms.d, arms.c, scores, count)
    for i in range(count):
        spread = arms.d[count + i] * (1 if arms.family == NORMAL else sqrt(arms.shape[i] / scores[i]))
        scores[i] = (loc[i] - loc[0]) + spread * one_normal(stream)


cdef inline Py_ssize_t highest(const double* scores, Py_ssize_t count) noexcept nogil:
    cdef double best = -INFINITY
    cdef Py_ssize_t chosen = 0, i
    for i in range(count):
        chosen += (i - chosen) * (scores[i] > best)  # a branch would be mispredicted by design
        best = larger(best, scores[i])
    return chosen


cdef inline Py_ssize_t choose(Stream* stream, const Posteriors* arms) noexcept nogil:
    draw_scores(stream, arms)
    return highest(arms.scores, arms.count)


cdef inline uint64_t hashed(uint64_t key, uint64_t counter) noexcept nogil:
    return mix(key + counter * 0x9E3779B97F4A7C15ULL)


cdef inline double hashed_normal(uint64_t key) noexcept nogil:
    cdef double sine, cosine
    vsincos(hashed(key, 1), &sine, &cosine)
    return sine * sqrt(-2 * vlog(to_uniform(hashed(key, 2))))


cdef inline double hashed_gamma(uint64_t key, double d, double c) noexcept nogil:
    """It moves smoothly with the shape, but for the few keys whose rejections change."""
    cdef double draw = -1
    while draw < 0:
        draw, key = tested_gamma(d, c, hashed_normal(key), to_uniform(hashed(key, 3))), hashed(key, 4)
    return draw


cdef inline void hash_scores(uint64_t key, const uint64_t* names, const Posteriors* arms) noexcept nogil:
    """As `draw_scores`, but an arm's luck depends on nothing but the key and its own name."""
    cdef Py_ssize_t count = arms.count, i
    cdef uint64_t first, second
    cdef double gamma = 1, spread = 1
    for i in range(count):
        first, second = hashed(key ^ names[i], 1), hashed(key ^ names[i], 2)
        if arms.family != NORMAL:
            gamma = hashed_gamma(first, arms.d[i], arms.c[i])
        if arms.family == BETA:
            arms.scores[i] = log(gamma / hashed_gamma(second, arms.d[count + i], arms.c[count + i]))
            arms.scores[i] += log_boost(to_uniform(first), arms.shape[i])
            arms.scores[i] -= log_boost(to_uniform(second), arms.shape[count + i])
        else:
            spread = arms.d[count + i] * (1 if arms.family == NORMAL else sqrt(arms.shape[i] / gamma))
            arms.scores[i] = (arms.shape[count + i] - arms.shape[count]) + spread * hashed_normal(second)
