"""A contrast's quantiles, by inverting the CDF that the sweep gives.

Each value of that CDF costs a race, so the start matters. It comes from the Cornish-Fisher expansion, which corrects a
normal quantile for skew. The secant method in `search` then usually takes two races. The search moves along an axis w,
which is the contrast itself, or the logarithm of a positive arm or of a ratio.
"""

from libc.math cimport INFINITY, NAN, exp, expm1, fabs, isnan, log, sqrt

from tossup._core.family cimport BETA, HURDLE, INVERSE_GAMMA, STUDENT_T
from tossup._core.integrating.contrast cimport DIFFERENCE, LEAST_MARGIN, LIFT, MARGINAL, contrast_cdf
from tossup._core.integrating.integrator cimport Arm
from tossup._core.integrating.pearson cimport Pearson
from tossup._core.integrating.search cimport (
    FARTHEST, LOG_FLOAT_RANGE, LOG_RANGE, LOG_RESOLUTION, NEAR_MISS, Axis, Problem, solve,
)
from tossup._core.vecmath cimport larger, rough_probit, smaller

cdef double T_WIDENING = 2.5  # times 1 / df: how much a t's squared 97.5% quantile exceeds the normal's
cdef double MOST_SKEW = 0.5  # the Cornish-Fisher quantile rises with z while |skew * z| < 3, and |z| is under 6
cdef double LEAST_VARIANCE = 1e-250  # keeps a slope finite where a variance has underflowed

cdef double SECANT_ERROR = 1e-10, FIRST_SECANT_ERROR = 1e-7  # the search's tolerances
cdef double LAST_MISS = 1e-6  # as a share of the tail: within this, a slope that is 5% out will do


cdef struct RoughCumulants:
    double mean, variance, third


cdef inline const Pearson* pivot_of(const Contrast* contrast) noexcept nogil:
    return &contrast.sweep.arms[contrast.pivot].dist


cdef Axis axis_for(const Contrast* contrast) noexcept nogil:
    """The search's axis, with the range and resolution that floats allow."""
    cdef const Pearson* pivot = pivot_of(contrast)
    cdef bint one_signed = pivot.concentration != 0
    if one_signed and contrast.kind == MARGINAL:
        return Axis(True, larger(log(pivot.scale) - LOG_RANGE, -LOG_FLOAT_RANGE), LOG_FLOAT_RANGE, LOG_RESOLUTION)
    if one_signed and contrast.kind == LIFT:
        return Axis(True, -LOG_RANGE, LOG_RANGE, LEAST_MARGIN)
    if contrast.kind == LIFT:
        return Axis(False, -FARTHEST, FARTHEST, LEAST_MARGIN)
    return Axis(False, -FARTHEST, FARTHEST, larger(LEAST_MARGIN * pivot.scale, exp(-LOG_FLOAT_RANGE)))


cdef inline double value_at(const Contrast* contrast, double w) noexcept nogil:
    """The contrast's value at w on the search's axis."""
    if not pivot_of(contrast).concentration or contrast.kind == DIFFERENCE:
        return w
    if contrast.kind == MARGINAL:
        return exp(w)
    return expm1(w) if pivot_of(contrast).low.bound == 0 else -expm1(-w)


cdef inline void add_log_gamma(RoughCumulants* total, double shape, double sign) noexcept nogil:
    """Add or subtract the rough cumulants of the log of a Gamma variable, from digamma(x + 1) = log(x + 1/2)."""
    cdef double near = 1 / shape, far = 1 / (shape + 0.5)
    total.mean -= sign * (log(far) + near)
    total.variance += sign * (near * near + far)
    total.third -= sign * (2 * near * near * near + far * far)


cdef RoughCumulants cumulants(const Pearson* dist, bint logarithmic) noexcept nogil:
    """Rough cumulants of X, or of log |X|: they only choose where the search starts."""
    cdef RoughCumulants total = RoughCumulants(0, 0, 0)
    cdef double n = dist.concentration, scale = dist.scale
    cdef bint positive = dist.low.bound == 0
    if logarithmic and dist.family == INVERSE_GAMMA:
        add_log_gamma(&total, dist.df, -1)
        total.mean += log(scale * dist.a * dist.df)
        return total
    if logarithmic:
        add_log_gamma(&total, dist.low.shape if positive else dist.high.shape, 1)
        if dist.family == BETA:
            add_log_gamma(&total, n, -1)
        elif dist.family == HURDLE:
            add_log_gamma(&total, dist.a + dist.b, -1)
            add_log_gamma(&total, dist.df, -1)
            total.mean += log(scale * (dist.df - 1) * (1 + dist.b / dist.a))
        else:
            total.mean += log(scale)
        return total
    if not n:
        return RoughCumulants(
            dist.loc, scale * scale * (1 + T_WIDENING / dist.df if dist.family == STUDENT_T else 1), 0)
    total.mean = scale * (dist.low.span if positive else -dist.high.span)
    total.variance = scale * scale * dist.v0 / (1 - dist.v2)
    total.third = 2 * scale * dist.v1 * total.variance / (1 - 2 * dist.v2)
    return total


cdef RoughCumulants contrast_cumulants(const Contrast* contrast, Py_ssize_t rival, bint logarithmic) noexcept nogil:
    """The cumulants of the rival less the pivot, or of the pivot alone, over all components."""
    cdef const Arm* arms = contrast.sweep.arms
    cdef RoughCumulants pair, other, total = RoughCumulants(0, 0, 0)
    cdef double sign = -1 if logarithmic and pivot_of(contrast).low.bound != 0 else 1, origin = 0, gap
    cdef Py_ssize_t k
    for k in range(contrast.components):
        pair = cumulants(&arms[contrast.pivot].dist, logarithmic)
        if contrast.kind != MARGINAL:
            other = cumulants(&arms[rival].dist, logarithmic)
            pair = RoughCumulants(
                sign * (other.mean - pair.mean), other.variance + pair.variance, sign * (other.third - pair.third))
        if contrast.weights == NULL:
            return pair
        origin = origin if k else pair.mean
        gap, arms = pair.mean - origin, arms + contrast.sweep.size
        total.mean += contrast.weights[k] * gap
        total.variance += contrast.weights[k] * (pair.variance + gap * gap)
        total.third += contrast.weights[k] * (pair.third + gap * (3 * pair.variance + gap * gap))
    gap = total.mean
    return RoughCumulants(
        mean=origin + gap, variance=total.variance - gap * gap,
        third=total.third - gap * (3 * total.variance - 2 * gap * gap))


cdef double first_guess(const Contrast* contrast, bint logarithmic, double z, double* slope) noexcept nogil:
    """The Cornish-Fisher quantile against the strongest rival, and the slope of z there."""
    cdef RoughCumulants pivot, pair
    cdef double best = -INFINITY, spread, skew, guess, size
    cdef Py_ssize_t i
    for i in range(contrast.sweep.size):
        if i == contrast.pivot and contrast.kind != MARGINAL:
            continue
        pair = contrast_cumulants(contrast, i, logarithmic)
        spread = sqrt(larger(pair.variance, LEAST_VARIANCE))
        skew = smaller(larger(pair.third / pair.variance / spread, -MOST_SKEW), MOST_SKEW)
        guess = pair.mean + spread * (z + skew * (z * z - 1) / 6)
        if guess > best:
            best, slope[0] = guess, 1 / (spread * (1 + skew * z / 3))
    if contrast.kind == LIFT and not logarithmic:
        pivot = cumulants(pivot_of(contrast), False)
        size = larger(fabs(pivot.mean), sqrt(pivot.variance))
        best, slope[0] = best / size, slope[0] * size
    return best


cdef double cdf_on_axis(const void* subject, double w) noexcept nogil:
    cdef const Contrast* contrast = <const Contrast*>subject
    return contrast_cdf(contrast, value_at(contrast, w))


cdef double contrast_quantile(const Contrast* contrast, double q) noexcept nogil:
    cdef Problem problem = Problem(
        cdf=cdf_on_axis, subject=contrast, axis=axis_for(contrast), tolerance=SECANT_ERROR,
        first_tolerance=FIRST_SECANT_ERROR)
    cdef double target = rough_probit(q), slope = 1
    cdef double guess = first_guess(contrast, problem.axis.logarithmic, target, &slope)
    return value_at(contrast, solve(&problem, target, guess, slope))


cdef double corrected_quantile(const Contrast* contrast, double q, double guess, double rate) noexcept nogil:
    """`contrast_quantile` from a guess, which may be NaN. `rate` is the quantile's slope in q there.

    One race often finishes a good guess.
    """
    cdef double miss = q - contrast_cdf(contrast, guess) if not isnan(guess) else NAN, second
    if fabs(miss) < LAST_MISS * smaller(q, 1 - q):
        return guess + rate * miss
    if fabs(miss) < NEAR_MISS * smaller(q, 1 - q):
        second = q - contrast_cdf(contrast, guess + rate * miss)
        if fabs(second) < fabs(miss) / 4 and fabs(second * miss) < SECANT_ERROR * 100 * smaller(q, 1 - q) ** 2:
            return guess + rate * miss * (miss / (miss - second))
    return contrast_quantile(contrast, q)
