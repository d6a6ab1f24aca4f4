# One Thompson choice: draw once from every arm's posterior, and take the arm with the highest draw.

from libc.math cimport INFINITY, log, sqrt

from tossup._core.sampler cimport Stream, gamma_c, gamma_d, one_boosted_gamma, one_normal, one_uniform
from tossup._core.vecmath cimport larger


cdef struct GammaLaw:
    double shape, d, c


cdef struct Contender:
    # Beta(first.shape, second.shape); or loc + scale * t, where first.shape is half of its df.
    GammaLaw first, second
    double loc, scale


cdef inline GammaLaw gamma_law(double shape) noexcept nogil:
    cdef double d = gamma_d(shape)
    return GammaLaw(shape, d, gamma_c(d))


cdef inline double draw_gamma(Stream* stream, const GammaLaw* law) noexcept nogil:
    return one_boosted_gamma(stream, law.d, law.c)


cdef inline double log_boost(Stream* stream, const GammaLaw* law) noexcept nogil:
    return log(one_uniform(stream)) / law.shape if law.shape < 1 else 0


cdef inline Py_ssize_t choose_beta(
    Stream* stream, const Contender* arms, Py_ssize_t count, bint small_shapes
) noexcept nogil:
    """Arms are ranked by odds, or log odds if any shape is under 1. Rates would round to 1 and tie."""
    cdef double best = -INFINITY, odds
    cdef Py_ssize_t chosen = 0, i
    for i in range(count):
        odds = draw_gamma(stream, &arms[i].first)
        odds /= draw_gamma(stream, &arms[i].second)
        if small_shapes:
            odds = log(odds) + log_boost(stream, &arms[i].first)
            odds -= log_boost(stream, &arms[i].second)
        chosen += (i - chosen) * (odds > best)  # a branch here would be mispredicted by design
        best = larger(best, odds)
    return chosen


cdef inline Py_ssize_t choose_student_t(Stream* stream, const Contender* arms, Py_ssize_t count) noexcept nogil:
    """For at least 2 degrees of freedom. Draws are measured from the first arm, to keep their digits."""
    cdef double best = -INFINITY, draw
    cdef Py_ssize_t chosen = 0, i
    for i in range(count):
        draw = arms[i].scale * sqrt(arms[i].first.shape / draw_gamma(stream, &arms[i].first))
        draw = (arms[i].loc - arms[0].loc) + draw * one_normal(stream)
        chosen += (i - chosen) * (draw > best)
        best = larger(best, draw)
    return chosen
