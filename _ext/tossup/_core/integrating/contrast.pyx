"""Differences and lifts, as races in which one arm is shifted or scaled.

P(B - A <= d) is the chance that A + d beats B, and P((B - A) / A <= r) the chance that (1 + r) A does.
Each function returns NaN where the integrator cannot give an answer.
"""

from libc.math cimport INFINITY, NAN, fabs

from tossup._core.integrating.integrator cimport (
    OVERLAP, OVERLAP_MOMENT, RACE, Arm, Map, descend, place, start, translation,
)
from tossup._core.integrating.pearson cimport Pearson, mirror
from tossup._core.integrating.race cimport race
from tossup._core.vecmath cimport larger, smaller

# The mass within LEAST_MARGIN of a bound is about LEAST_MARGIN ** shape, which from this shape up is under 1e-16.
cdef double THIN_SHAPE = 0.06
# A lift of exactly -1 scales the pivot to a point. This is as good as 0, and leaves it a width.
cdef double LEAST_FACTOR = 1e-100


cdef inline bint is_tiny(const Sweep* sweep, double margin) noexcept nogil:
    """Whether no arm has mass enough beside a bound to tell `margin` from 0."""
    cdef Py_ssize_t i
    if fabs(margin) >= LEAST_MARGIN:
        return False
    for i in range(sweep.size):
        if smaller(sweep.arms[i].dist.low.shape, sweep.arms[i].dist.high.shape) < THIN_SHAPE:
            return False
    return True


cdef double integrate(const Contrast* contrast, Map map, int side, bint density) noexcept nogil:
    """The chance that the mapped pivot wins, or the density of a tie.

    With `side` 1 or -1, count only where the pivot lands above or below 0.
    """
    cdef Sweep* sweep = contrast.sweep
    cdef Arm* pivot = &sweep.arms[contrast.pivot]
    cdef double* total = &sweep.total if density else &pivot.win
    cdef double above_zero = 0
    place(pivot, map)
    if side == 0 and not density:
        return pivot.win if race(sweep, NULL, NULL) else NAN
    if density:
        start(sweep, OVERLAP_MOMENT if contrast.kind == LIFT else OVERLAP)
    else:
        start(sweep, RACE)
    if side != 0:
        if not descend(sweep, 0):
            return NAN
        if side > 0:
            return larger(total[0], 0)
        above_zero = total[0]
    return larger(total[0] - above_zero, 0) if descend(sweep, -INFINITY) else NAN


cdef double lift_part(const Contrast* contrast, double r, int sign, bint density) noexcept nogil:
    """The part of the lift's distribution in which the pivot has the given sign."""
    cdef Arm* pivot = &contrast.sweep.arms[contrast.pivot]
    cdef Pearson* dist = &pivot.dist
    cdef double factor = 1 + sign * r, result
    cdef bint one_signed = dist.concentration or fabs(dist.loc) >= dist.high.reach * dist.scale
    cdef bint positive = dist.low.bound == 0 if dist.concentration else dist.loc > 0
    if one_signed and positive != (sign > 0):
        return 0
    if dist.concentration and factor <= 0:  # the rivals have the pivot's sign, and it has crossed 0
        return 0 if density or positive else 1
    if factor >= 0:
        factor = larger(factor, LEAST_FACTOR)
        result = integrate(contrast, Map(factor=factor, stretch=sign * r, shift=0), 0 if one_signed else sign, density)
    else:
        mirror(dist)
        result = integrate(
            contrast, Map(factor=-factor, stretch=-factor - 1, shift=0), 0 if one_signed else -sign, density)
        mirror(dist)
    return result / fabs(factor) if density else result


cdef double evaluate(const Contrast* contrast, double x, bint density) noexcept nogil:
    """The CDF or the density at x, for the one set of arms that the sweep points to."""
    cdef Sweep* sweep = contrast.sweep
    cdef Arm* pivot = &sweep.arms[contrast.pivot]
    if fabs(x) == INFINITY:
        return x > 0 and not density
    if contrast.kind == MARGINAL:
        start(sweep, RACE)
        return 1 - pivot.survival if descend(sweep, x) else NAN
    if is_tiny(sweep, x if contrast.kind == LIFT else x / pivot.dist.scale):
        x = 0
    if contrast.kind == DIFFERENCE:
        return integrate(contrast, translation(x), 0, density)
    return lift_part(contrast, x, 1, density) + lift_part(contrast, x, -1, density)


cdef inline double sum_over_components(const Contrast* contrast, double x, bint density) noexcept nogil:
    cdef Sweep* sweep = contrast.sweep
    cdef Arm* first = sweep.arms
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(contrast.components):
        sweep.arms = first + k * sweep.size
        total += evaluate(contrast, x, density) * (1 if contrast.weights == NULL else contrast.weights[k])
    sweep.arms = first
    return total


cdef double contrast_cdf(const Contrast* contrast, double x) noexcept nogil:
    return smaller(1, sum_over_components(contrast, x, False))


cdef double contrast_pdf(const Contrast* contrast, double x) noexcept nogil:
    """The density at x. The sweep must have just two arms."""
    return sum_over_components(contrast, x, True)
