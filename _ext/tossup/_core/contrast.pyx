"""Differences, lifts and their quantiles, as races in which one arm is shifted or scaled.

P(B - A <= d) is the chance that A + d beats B, and P((B - A) / A <= r) the chance that (1 + r) A does.
Each function returns NaN where the integrator cannot give an answer.
"""

from libc.math cimport INFINITY, NAN, copysign, exp, expm1, fabs, isnan, log, nextafter, sqrt

from tossup._core.integrator cimport (
    OVERLAP, OVERLAP_MOMENT, RACE, Arm, Map, descend, place, race, start,
)
from tossup._core.law cimport BETA, STUDENT_T, Law, mirror
from tossup._core.vecmath cimport larger, smaller

cdef double TINY = 1e-270  # in standard units: the smallest margin that the integrator resolves
cdef double LOG_RANGE = 575  # a quantile is 0 or inf beyond 1e250 times the arms' scale


cdef inline bint is_tiny(const Sweep* sweep, double margin) noexcept nogil:
    """Whether no arm has mass enough beside a bound to tell `margin` from 0."""
    cdef Py_ssize_t i
    if fabs(margin) >= TINY:
        return False
    for i in range(sweep.size):
        if smaller(sweep.arms[i].law.low.shape, sweep.arms[i].law.high.shape) < 0.06:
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
    start(sweep, RACE if not density else OVERLAP_MOMENT if contrast.kind == LIFT else OVERLAP)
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
    cdef Law* law = &pivot.law
    cdef double factor = 1 + sign * r, result
    cdef bint one_signed = law.concentration or fabs(law.loc) >= law.high.reach * law.scale
    cdef bint positive = law.low.bound == 0 if law.concentration else law.loc > 0
    if one_signed and positive != (sign > 0):
        return 0
    if law.concentration and factor <= 0:  # the rivals have the pivot's sign, and it has crossed 0
        return 0 if density or positive else 1
    if factor >= 0:
        factor = larger(factor, 1e-100)
        result = integrate(contrast, Map(factor, sign * r, 0), 0 if one_signed else sign, density)
    else:
        mirror(law)
        result = integrate(contrast, Map(-factor, -factor - 1, 0), 0 if one_signed else -sign, density)
        mirror(law)
    return result / fabs(factor) if density else result


cdef double evaluate(const Contrast* contrast, double x, bint density) noexcept nogil:
    cdef Sweep* sweep = contrast.sweep
    cdef Arm* pivot = &sweep.arms[contrast.pivot]
    if fabs(x) == INFINITY:
        return x > 0 and not density
    if contrast.kind == MARGINAL:
        start(sweep, RACE)
        return 1 - pivot.survival if descend(sweep, x) else NAN
    if is_tiny(sweep, x if contrast.kind == LIFT else x / pivot.law.scale):
        x = 0
    if contrast.kind == DIFFERENCE:
        return integrate(contrast, Map(1, 0, x), 0, density)
    return lift_part(contrast, x, 1, density) + lift_part(contrast, x, -1, density)


cdef double contrast_cdf(const Contrast* contrast, double x) noexcept nogil:
    return smaller(1, evaluate(contrast, x, False))


cdef double contrast_pdf(const Contrast* contrast, double x) noexcept nogil:
    """For a sweep of two arms."""
    return evaluate(contrast, x, True)


cdef struct Cumulants:
    double mean, variance, third


cdef inline void add_log_gamma(Cumulants* total, double shape, double sign) noexcept nogil:
    """Add or subtract the rough cumulants of the log of a Gamma variable."""
    cdef double near = 1 / shape, far = 1 / (shape + 0.5)
    total.mean -= sign * (log(far) + near)
    total.variance += sign * (near * near + far)
    total.third -= sign * (2 * near * near * near + far * far)


cdef Cumulants cumulants(const Law* law, bint logarithmic) noexcept nogil:
    """Rough cumulants of X, or of log |X|: they only choose where the search starts."""
    cdef Cumulants total = Cumulants(0, 0, 0)
    cdef double n = law.concentration, scale = law.scale
    cdef bint positive = law.low.bound == 0
    if logarithmic:
        add_log_gamma(&total, law.low.shape if positive else law.high.shape, 1)
        if law.family == BETA:
            add_log_gamma(&total, n, -1)
        else:
            total.mean += log(scale)
        return total
    if not n:
        return Cumulants(law.loc, scale * scale * (1 + 2.5 / law.df if law.family == STUDENT_T else 1), 0)
    total.mean = scale * (law.low.span if positive else -law.high.span)
    total.variance = scale * scale * law.v0 / (1 - law.v2)
    total.third = 2 * scale * law.v1 * total.variance / (1 - 2 * law.v2)
    return total


cdef double first_guess(const Contrast* contrast, bint logarithmic, double z, double* slope) noexcept nogil:
    """The Cornish-Fisher quantile against the strongest rival, and the slope of z there."""
    cdef const Sweep* sweep = contrast.sweep
    cdef const Law* law = &sweep.arms[contrast.pivot].law
    cdef Cumulants pivot = cumulants(law, logarithmic), pair
    cdef double best = -INFINITY, spread, skew, guess, size
    cdef double sign = -1 if logarithmic and law.low.bound != 0 else 1
    cdef Py_ssize_t i
    for i in range(sweep.size):
        if contrast.kind == MARGINAL:
            pair = pivot
        elif i == contrast.pivot:
            continue
        else:
            pair = cumulants(&sweep.arms[i].law, logarithmic)
            pair = Cumulants(
                sign * (pair.mean - pivot.mean), pair.variance + pivot.variance, sign * (pair.third - pivot.third))
        spread = sqrt(larger(pair.variance, 1e-250))
        skew = smaller(larger(pair.third / pair.variance / spread, -0.5), 0.5)
        guess = pair.mean + spread * (z + skew * (z * z - 1) / 6)
        if guess > best:
            best, slope[0] = guess, 1 / (spread * (1 + skew * z / 3))
    if contrast.kind == LIFT and not logarithmic:
        size = larger(fabs(pivot.mean), sqrt(pivot.variance))
        best, slope[0] = best / size, slope[0] * size
    return best


cdef inline double probit(double p) noexcept nogil:
    """A smooth, increasing stand-in for the normal quantile (Abramowitz and Stegun, 26.2.23)."""
    cdef double t = sqrt(-2 * log(larger(smaller(p, 1 - p), 1e-15)))
    cdef double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return copysign(z + 1.0100667546808495e-07, p - 0.5)  # the constant closes the gap at 1/2


cdef inline double between(double low, double high, double resolution) noexcept nogil:
    """Bisect by order of magnitude first, since quantiles crowd against 0 when shapes are small."""
    if low < 0 < high:
        return 0
    cdef double near = larger(smaller(fabs(low), fabs(high)), resolution)
    cdef double far = larger(fabs(low), fabs(high))
    return copysign(sqrt(near) * sqrt(far), low + high) if far > 4 * near else (low + high) / 2


cdef inline double from_search(const Contrast* contrast, bint logarithmic, double w) noexcept nogil:
    if not logarithmic:
        return w
    if contrast.kind == MARGINAL:
        return exp(w)
    return expm1(w) if contrast.sweep.arms[contrast.pivot].law.low.bound == 0 else -expm1(-w)


cdef double contrast_quantile(const Contrast* contrast, double q) noexcept nogil:
    """Solve cdf(x) = q by safeguarded secants on the probit scale, where the CDF is nearly straight."""
    cdef const Law* law = &contrast.sweep.arms[contrast.pivot].law
    cdef bint logarithmic = law.concentration and contrast.kind != DIFFERENCE
    cdef double target = probit(q), slope = 1
    cdef double w = first_guess(contrast, logarithmic, target, &slope)
    cdef double least = -1e280, most = 1e280, resolution = TINY
    if logarithmic and contrast.kind == MARGINAL:
        least, most, resolution = larger(log(law.scale) - LOG_RANGE, -700), 700, 1e-17
    elif logarithmic:
        least, most = -LOG_RANGE, LOG_RANGE
    elif contrast.kind != LIFT:
        resolution = larger(TINY * law.scale, 1e-305)

    cdef double low = -INFINITY, high = INFINITY, growth = 2
    cdef double p, miss, step, last_w = NAN, last_miss = INFINITY
    cdef bint stalled
    cdef int tries
    for tries in range(400):
        w = smaller(larger(w, least), most)
        p = contrast_cdf(contrast, from_search(contrast, logarithmic, w))
        if isnan(p):
            return NAN
        miss = probit(p) - target
        if fabs(miss) < 1e-11:
            return from_search(contrast, logarithmic, w)
        if (miss - last_miss) / (w - last_w) > 0:
            slope = (miss - last_miss) / (w - last_w)
        step = -miss / slope
        # The secant's error is the product of the last two misses, times the curvature. That is known to
        # be slight only if the first guess and its slope were both good.
        if fabs(miss) < 0.05 * fabs(last_miss) < 5e-4 and fabs(miss * last_miss) < (1e-7 if tries == 1 else 1e-10):
            return from_search(contrast, logarithmic, w + step)

        low, high = (w, high) if miss < 0 else (low, w)
        if low == most or high == least:
            return from_search(contrast, logarithmic, copysign(INFINITY, -miss))
        stalled = fabs(miss) > fabs(last_miss) / 2
        if high - low == INFINITY and stalled:
            step, growth = copysign(growth * fabs(w - last_w), step), 2 * growth
        last_w, last_miss = w, miss
        w = w + step if w + step != w else nextafter(w, copysign(INFINITY, -miss))
        if high - low < INFINITY:
            if stalled or not low < w < high:
                w = between(low, high, resolution)
            if high - low <= 2 * resolution or not low < w < high:
                return from_search(contrast, logarithmic, high if fabs(high) > 2 * resolution else 0)
    return NAN
