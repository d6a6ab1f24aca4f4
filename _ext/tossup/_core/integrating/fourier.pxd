# Two arms that are nearly normal, by inverting a characteristic function. Each lane holds one pair.
#
# Every query about a pair is about W = second - factor * first - shift, which the code calls the gap.
#
#   1. Stein's identity turns an arm's Stein kernel (see pearson.pxd) into a recurrence for its cumulants.
#   2. Cumulants add, and the first 14 of W's are the power series of the logarithm of its characteristic function.
#   3. Gil-Pelaez's (1951) formula turns that function into the CDF and the loss, by the midpoint rule on 16 nodes.
#
# An arm's series converges within 1 / r reciprocal deviations of W, where r**2 is about its share of W's variance over
# its smaller shape. The terms that are left out add at most about 6,000 r**13 to a chance. `bound_error` adds rounding
# to that, and callers leave a pair to another method if the bound is too large. Equal arms need about 85 successes
# each, or 45 for a quantile. Two normal arms have a closed form instead.

from libc.math cimport INFINITY, M_PI, NAN, fabs, sqrt

from tossup._core.family cimport BETA, GAMMA, INVERSE_GAMMA, NORMAL, STUDENT_T, Family
from tossup._core.integrating.pearson cimport MAX_SIZE, is_loc_and_scale, is_shape, is_size, is_supported
from tossup._core.lanes cimport LANES, CacheLine
from tossup._core.vecmath cimport larger, normal_tail, smaller, sincos_turns, vexp


cdef extern from *:
    # The step between nodes, in reciprocal deviations. Mass that is 2 pi / step deviations from the point is misread.
    const double FREQUENCY_STEP "0.46"
    const double FARTHEST_SCORE "5.8"  # of that point, which leaves such mass negligible
    # The cumulants that are left out add at most about this times r**13 to a chance.
    const double TRUNCATION_FACTOR "6000.0"
    const double RULE_ERROR "1e-12"  # This allows for the error of the midpoint rule itself.


cdef enum:
    ORDER = 14  # of the last cumulant
    FREQUENCIES = 16


cdef struct ArmLanes:
    CacheLine aligned
    double parameters[3][LANES]
    double mean[LANES]
    double deviation[LANES]  # 0 if the arm is out of range
    double per_radius[LANES]  # the reciprocal of the series' radius of convergence, in reciprocal deviations
    double slope[LANES]  # the standardised Stein kernel is about 1 + slope x + bend x**2
    double bend[LANES]
    double terms[ORDER + 1][LANES]  # each standardised cumulant over its order's factorial, from the second
    bint has_cumulants


cdef struct Gap:
    # W in each lane. The caller sets its factor and shift, and the rest is found from them.
    CacheLine aligned
    double factor[LANES]
    double shift[LANES]
    double mean[LANES]
    double deviation[LANES]
    double first_share[LANES]  # each arm's deviation, with its sign and factor, over W's
    double second_share[LANES]
    double below[LANES]  # P(W < 0)
    double above[LANES]
    double overshoot[LANES]  # the mean of W's part on the other side of 0 from its mean
    double error[LANES]  # a bound on the error of the chances
    double roughness[LANES]  # about the relative error of a slope from the Cornish-Fisher expansion


cdef inline void describe_arms(ArmLanes* arms, Family family, int count) noexcept nogil:
    """Fill in the arms' moments and Stein kernels from their parameters. Every `count` is in whole vectors."""
    cdef double x, y, z, per_n
    cdef int n, loc_row = 1 if family == STUDENT_T else 0
    arms.has_cumulants = False
    if family == BETA:
        for n in range(count):
            x, y = arms.parameters[0][n], arms.parameters[1][n]
            per_n = 1 / (x + y)
            z = sqrt((x * per_n) * (y * per_n) / (x + y + 1))
            arms.mean[n] = x * per_n
            arms.deviation[n] = z if is_shape(x) & is_shape(y) else 0
            arms.per_radius[n] = per_n / z
            arms.slope[n], arms.bend[n] = (y - x) * per_n * arms.per_radius[n], -per_n
        return
    if family == GAMMA:
        for n in range(count):
            x, y = arms.parameters[0][n], arms.parameters[1][n]
            z = sqrt(x)
            arms.mean[n], arms.per_radius[n] = x / y, 1 / z
            arms.deviation[n] = z / y if is_shape(x) & is_size(y) else 0
            arms.slope[n], arms.bend[n] = arms.per_radius[n], 0
        return
    if family == INVERSE_GAMMA:
        for n in range(count):
            x, y = larger(arms.parameters[0][n], 2 * ORDER), arms.parameters[1][n]
            z = 1 / sqrt(x - 2)
            arms.mean[n], arms.bend[n] = y / (x - 1), 1 / (x - 1)
            arms.deviation[n] = arms.mean[n] * z if is_supported(INVERSE_GAMMA, &arms.parameters[0][n], LANES) else 0
            arms.slope[n], arms.per_radius[n] = 2 * arms.bend[n] / z, 4 * sqrt(1 / (x - 2 * ORDER + 1))
        return
    for n in range(count):
        x, y = arms.parameters[loc_row][n], arms.parameters[loc_row + 1][n]
        arms.mean[n] = x
        arms.deviation[n] = y if is_loc_and_scale(x, y) else 0
    if family == STUDENT_T:
        for n in range(count):
            x = larger(arms.parameters[0][n], 2 * ORDER)
            arms.slope[n], arms.bend[n] = 0, 1 / (x - 1)
            arms.per_radius[n] = 2 * sqrt(1 / (x - 2 * ORDER + 1))
            arms.deviation[n] *= sqrt(x / (x - 2)) if x <= MAX_SIZE else 0


cdef inline void find_cumulants(ArmLanes* arms, Family family, int count) noexcept nogil:
    """Fill in the arms' `terms`, unless that has been done already."""
    cdef double[LANES] total
    cdef double[ORDER][LANES] c
    cdef double x
    cdef int n, i, j
    if family == NORMAL or arms.has_cumulants:
        return
    arms.has_cumulants = True
    # With v(x) = v0 + slope x + bend x**2, Stein's identity is K' = s (v0 + slope K' + bend (K'' + K'**2)) for the
    # cumulant generating function. So the coefficients c of K' follow from one another.
    for n in range(count):
        c[1][n], arms.terms[2][n] = 1, 0.5
    for j in range(2, ORDER):
        for n in range(count):
            total[n] = c[j // 2][n] * c[j // 2][n] if j % 2 else 0
        for i in range(1, j // 2):
            for n in range(count):
                total[n] += 2 * c[i][n] * c[j - 1 - i][n]
        x = 1.0 / (j + 1)
        for n in range(count):
            c[j][n] = (arms.slope[n] * c[j - 1][n] + arms.bend[n] * total[n]) * (1 / (1 - j * arms.bend[n]))
            arms.terms[j + 1][n] = x * c[j][n]


cdef inline void measure_gap(Gap* gap, const ArmLanes* first, const ArmLanes* second, int count) noexcept nogil:
    """Fill in W's mean and deviation, and each arm's share of that deviation."""
    cdef double x, y, variance, per_deviation
    cdef int n
    for n in range(count):
        x, y = -gap.factor[n] * first.deviation[n], second.deviation[n]
        gap.mean[n] = (second.mean[n] - gap.factor[n] * first.mean[n]) - gap.shift[n]
        variance = x * x + y * y
        gap.deviation[n] = sqrt(variance if variance < INFINITY else NAN)
        per_deviation = 1 / gap.deviation[n]
        gap.first_share[n], gap.second_share[n] = x * per_deviation, y * per_deviation


cdef inline void bound_error(
    Gap* gap, const ArmLanes* first, const ArmLanes* second, Family family, double farthest, int count
) noexcept nogil:
    """Bound the error of the chances that `invert` would give, once the gap is measured.

    The bound is infinite if 0 is over `farthest` deviations from W's mean.
    """
    cdef double x, y, size, rounding
    cdef int n
    if family == NORMAL:
        for n in range(count):  # the difference of two means rounds well, but a shift or a factor may cancel with it
            rounding = fabs(gap.shift[n]) + (0 if gap.factor[n] == 1 else fabs(gap.factor[n] * first.mean[n]))
            size, gap.roughness[n] = 1e-16 * rounding / gap.deviation[n], 0
            gap.error[n] = size if first.deviation[n] * second.deviation[n] > 0 else INFINITY
        return
    for n in range(count):
        x, y = fabs(gap.first_share[n]), gap.second_share[n]
        size = x * x * truncation(x * first.per_radius[n]) + y * y * truncation(y * second.per_radius[n])
        gap.roughness[n] = larger(x * first.per_radius[n], y * second.per_radius[n]) ** 2 / 4
        rounding = 1e-16 * (fabs(second.mean[n]) + fabs(gap.factor[n] * first.mean[n])) / gap.deviation[n]
        size = size + rounding + RULE_ERROR if fabs(gap.mean[n]) < farthest * gap.deviation[n] else INFINITY
        gap.error[n] = size if first.deviation[n] * second.deviation[n] > 0 else INFINITY
    if family in (STUDENT_T, INVERSE_GAMMA):  # a heavier tail has no such cumulants, however narrow its arm is
        for n in range(count):
            x = smaller(first.parameters[0][n], second.parameters[0][n])
            gap.error[n] = gap.error[n] if x >= 2 * ORDER else INFINITY


cdef inline void race_normals(
    const Gap* gap, int count, double* below, double* above, double* overshoot
) noexcept nogil:
    cdef double[LANES] z, tail, density
    cdef int n
    for n in range(count):
        z[n] = fabs(gap.mean[n]) / gap.deviation[n]
    for n in range(count):
        tail[n] = normal_tail(z[n], &density[n])
    for n in range(count):
        below[n] = tail[n] if gap.mean[n] > 0 else 1 - tail[n]
        above[n] = 1 - tail[n] if gap.mean[n] > 0 else tail[n]
        overshoot[n] = gap.deviation[n] * (density[n] - z[n] * tail[n])


cdef inline void invert(
    const Gap* gap, const ArmLanes* first, const ArmLanes* second, Family family, int count,
    double* below, double* above, double* overshoot,
) noexcept nogil:
    """Write P(W < 0), P(W > 0) and the overshoot. The gap must be measured, and the arms have their cumulants."""
    if family == NORMAL:
        race_normals(gap, count, below, above, overshoot)
        return
    cdef double[ORDER + 1][LANES] terms
    cdef double[LANES] first_power, second_power, sines, cosines, sizes, turns
    cdef double t, square, real, imaginary, sine, cosine, sine_weight, cosine_weight
    cdef int n, j, k
    for n in range(count):
        first_power[n], second_power[n], sines[n], cosines[n] = gap.first_share[n], gap.second_share[n], 0, 0
        terms[1][n] = gap.mean[n] / gap.deviation[n]
    for j in range(2, ORDER + 1):
        for n in range(count):
            first_power[n] *= gap.first_share[n]
            second_power[n] *= gap.second_share[n]
            terms[j][n] = first_power[n] * first.terms[j][n] + second_power[n] * second.terms[j][n]
    for k in range(FREQUENCIES):
        t = (k + 0.5) * FREQUENCY_STEP
        square = -t * t
        sine_weight, cosine_weight = 1 / (k + 0.5), FREQUENCY_STEP / (t * t)
        for n in range(count):
            real, imaginary = terms[ORDER][n], terms[ORDER - 1][n]
            for j in range(1, ORDER // 2):
                real = real * square + terms[ORDER - 2 * j][n]
                imaginary = imaginary * square + terms[ORDER - 2 * j - 1][n]
            sizes[n] = square * larger(real, 0.25)  # past its radius the series may grow, and the truth does not
            turns[n] = imaginary * (t / (2 * M_PI))
        for n in range(count):
            sizes[n] = vexp(sizes[n])
        for n in range(count):
            sincos_turns(turns[n], &sine, &cosine)
            sines[n] += sine_weight * sizes[n] * sine
            cosines[n] += cosine_weight * sizes[n] * cosine
    for n in range(count):
        below[n], above[n] = 0.5 - sines[n] * (1 / M_PI), 0.5 + sines[n] * (1 / M_PI)
        overshoot[n] = (gap.deviation[n] * (M_PI / FREQUENCY_STEP - cosines[n] * (2 / M_PI)) - fabs(gap.mean[n])) / 2


cdef inline double truncation(double per_radius) noexcept nogil:
    """The most that the cumulants past the last can add to a chance, for an arm that is all of W."""
    cdef double cube = per_radius * per_radius * per_radius
    return TRUNCATION_FACTOR * per_radius * (cube * cube) * (cube * cube)


cdef inline void expand_quantile(
    const Gap* gap, const ArmLanes* first, const ArmLanes* second, const double* z, double* out, double* slope,
    int count,
) noexcept nogil:
    """The Cornish-Fisher quantile of W, in deviations from its mean, for a normal's quantile z; and its slope."""
    cdef double x, y, skew, kurtosis, square
    cdef int n
    for n in range(count):
        x, y, square = gap.first_share[n], gap.second_share[n], z[n] * z[n]
        skew = x * x * x * first.terms[3][n] + y * y * y * second.terms[3][n]  # over 6, and the next over 24
        kurtosis = (x * x) * (x * x) * first.terms[4][n] + (y * y) * (y * y) * second.terms[4][n]
        out[n] = z[n] + skew * (square - 1 - skew * z[n] * (2 * square - 5)) + kurtosis * z[n] * (square - 3)
        slope[n] = 1 + skew * (2 * z[n] - skew * (6 * square - 5)) + kurtosis * 3 * (square - 1)
