# One Thompson choice: draw once from every arm's posterior, and take the arm with the highest draw.

from libc.math cimport INFINITY, log, sqrt

from tossup._core.sampling.sampler cimport SPARES, Stream, gamma_c, gamma_d, one_normal, one_uniform, spare_gammas
from tossup._core.vecmath cimport larger


cdef enum:
    CONTENDER_DOUBLES = 6  # of storage for each arm


cdef struct Contenders:
    # Two slots for each arm. They hold a Beta's shapes; or the first `count` hold half of each Student's
    # t's df, and the rest hold its loc as `shape` and its scale as `d`.
    double* shape
    double* d
    double* c
    Py_ssize_t count
    bint any_small


cdef inline Contenders contenders_in(double* storage, Py_ssize_t count) noexcept nogil:
    return Contenders(storage, storage + 2 * count, storage + 4 * count, count, False)


cdef inline void set_shape(Contenders* arms, Py_ssize_t slot, double shape) noexcept nogil:
    cdef double d = gamma_d(shape)
    arms.shape[slot], arms.d[slot], arms.c[slot] = shape, d, gamma_c(d)


cdef inline void set_beta(Contenders* arms, Py_ssize_t arm, double a, double b) noexcept nogil:
    set_shape(arms, 2 * arm, a)
    set_shape(arms, 2 * arm + 1, b)
    arms.any_small |= (a < 1) | (b < 1)


cdef inline void set_student_t(
    Contenders* arms, Py_ssize_t arm, double df, double loc, double scale
) noexcept nogil:
    """For at least 2 degrees of freedom."""
    set_shape(arms, arm, df / 2)
    arms.shape[arms.count + arm], arms.d[arms.count + arm] = loc, scale


cdef inline double log_boost(Stream* stream, double shape) noexcept nogil:
    return log(one_uniform(stream)) / shape if shape < 1 else 0


cdef inline Py_ssize_t choose_beta(Stream* stream, const Contenders* arms) noexcept nogil:
    """Arms are ranked by odds, or log odds if any shape is under 1. Rates would round to 1 and tie."""
    cdef double[SPARES] draws
    cdef double best = -INFINITY, odds
    cdef Py_ssize_t chosen = 0, start = 0, slot
    cdef int n, i
    while start < arms.count:
        n = min(SPARES // 2, arms.count - start)
        spare_gammas(stream, arms.d + 2 * start, arms.c + 2 * start, draws, 2 * n)
        for i in range(n):
            odds, slot = draws[2 * i] / draws[2 * i + 1], 2 * (start + i)
            if arms.any_small:
                odds = log(odds) + log_boost(stream, arms.shape[slot])
                odds -= log_boost(stream, arms.shape[slot + 1])
            chosen += (start + i - chosen) * (odds > best)  # a branch would be mispredicted by design
            best = larger(best, odds)
        start += n
    return chosen


cdef inline Py_ssize_t choose_student_t(Stream* stream, const Contenders* arms) noexcept nogil:
    """Draws are measured from the first arm's centre, to keep their digits."""
    cdef const double* loc = arms.shape + arms.count
    cdef const double* scale = arms.d + arms.count
    cdef double[SPARES] draws
    cdef double best = -INFINITY, draw
    cdef Py_ssize_t chosen = 0, start = 0, arm
    cdef int n
    while start < arms.count:
        n = min(SPARES, arms.count - start)
        spare_gammas(stream, arms.d + start, arms.c + start, draws, n)
        for arm in range(start, start + n):
            draw = (loc[arm] - loc[0]) + scale[arm] * sqrt(arms.shape[arm] / draws[arm - start]) * one_normal(stream)
            if draw > best:
                chosen = arm
            best = larger(best, draw)
        start += n
    return chosen
