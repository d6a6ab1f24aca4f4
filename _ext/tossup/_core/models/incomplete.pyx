"""The incomplete Beta and Gamma functions and their inverses, with a lane for each point.

Temme's expansion serves within a few deviations of a large variable's mean, and a continued fraction everywhere else,
where it is short. An answer is NaN for a shape under LEAST_SHAPE, and for a quantile that the search does not reach.

The notation is that of a Beta(a, b) variable at x, with y = 1 - x; `incomplete.pxd` says how a Gamma and a t fit it.
A name that starts with `per_` is a reciprocal. The half deviance is the log of how far the density of log(x / y) has
fallen from its peak. Tails are found times its exponential, so that they underflow only at the last step. A lane is
open until its iteration has converged.
"""

from libc.math cimport INFINITY, NAN, copysign, fabs, sqrt

from tossup._core.family cimport BETA, GAMMA, STUDENT_T
from tossup._core.lanes cimport any_set
from tossup._core.models.expansion cimport Table, build_table, excess_tails, expand
from tossup._core.models.fraction cimport Fraction, converge
from tossup._core.models.special cimport add_stirling_errors, exp_minus_one
from tossup._core.vecmath cimport (
    NORMAL_PEAK, TINY, log_less_tangent, larger, mills_ratio, rough_score, smaller, times_exp, vexp, vlog, vlog1p,
)

# The fraction finds the tail nearer to such a shape's bound. That is nearly 1, and leaves the other too few digits.
cdef double LEAST_SHAPE = 0.01
# The expansion's radius is sqrt(4 pi m), where m is the smaller shape. Against mpmath, its terms are enough for 1e-14
# while z**2 / 2 is under REACH_PER_SHAPE * (m - EXPANDED_SHAPE).
cdef double REACH_PER_SHAPE = 0.45
cdef double EXPANDED_SHAPE = 10
cdef double UNDERFLOW = 800  # a half deviance beyond which no tail is a float

cdef int MOST_ROUNDS = 12  # of the search for a quantile, which usually takes one or two
cdef double FARTHEST_GUESS = 6  # in e-folds of the tail past the smaller shape. Further out, the guess would overshoot
cdef double NEAR = 0.5  # a step that is under this share of the curve's own scale can trust its derivatives

cdef Table table
build_table(&table)


cdef void describe_shapes(
    BetaShapes* shapes, Family family, const double* first, const double* second, int count
) noexcept nogil:
    """Work out all that depends on the shapes alone, from a Beta's a and b, a Gamma's shape, or a t's df."""
    cdef double[LANES] total, errors, is_expanded
    cdef double a, b, least
    cdef int n
    shapes.family, shapes.count = family, count
    for n in range(count):
        a = first[n] / 2 if family == STUDENT_T else first[n]
        b = second[n] if family == BETA else 0.5 if family == STUDENT_T else INFINITY
        shapes.a[n], shapes.b[n], shapes.per_a[n], shapes.per_b[n] = a, b, 1 / a, 1 / b
        least = a - 0.5 if family == STUDENT_T else smaller(a, b)
        shapes.reach[n] = REACH_PER_SHAPE * (least - EXPANDED_SHAPE) if least > EXPANDED_SHAPE else -INFINITY
        total[n], errors[n], is_expanded[n] = a + b, 0, 1.0 if least > EXPANDED_SHAPE else 0.0
    add_stirling_errors(shapes.a, -1, errors, count)
    if family != GAMMA:
        add_stirling_errors(shapes.b, -1, errors, count)
        add_stirling_errors(total, 1, errors, count)
    for n in range(count):
        a, b = shapes.per_a[n], shapes.per_b[n]
        shapes.expansion.spread[n], least = a + b, sqrt(1 / (a + b))
        shapes.expansion.skew[n] = (a - b) * least
        shapes.expansion.ratio[n] = -(a * least * least) * (b * least * least)
        errors[n] = NORMAL_PEAK * least * vexp(errors[n])
        shapes.amplitude[n] = errors[n] if (shapes.a[n] >= LEAST_SHAPE) & (shapes.b[n] >= LEAST_SHAPE) else NAN
    if family == STUDENT_T:
        for n in range(count):
            a = shapes.a[n]
            shapes.amplitude[n] *= sqrt(2 * a + 1) * vexp(a * vlog1p(shapes.per_a[n] / 2))
            shapes.expansion.spread[n], shapes.expansion.skew[n], shapes.expansion.ratio[n] = 2 / (0.5 - a), 0, -0.25
    if any_set(is_expanded, count):
        expand(&shapes.expansion, &table, family != GAMMA, count)


cdef inline void find_half_deviances(const BetaShapes* shapes, Tails* tails, double* half_deviance) noexcept nogil:
    """Also fills in the gaps. They are in Loader's (2000) form, so that large shapes lose nothing."""
    cdef double x, y, gap
    cdef int n
    if shapes.family == GAMMA:
        for n in range(shapes.count):
            tails.gap[n] = gap = shapes.a[n] - tails.x[n]
            half_deviance[n] = -shapes.a[n] * log_less_tangent(tails.x[n] * shapes.per_a[n], -gap * shapes.per_a[n])
        return
    for n in range(shapes.count):
        tails.gap[n] = shapes.a[n] * tails.y[n] - shapes.b[n] * tails.x[n]
    if shapes.family == STUDENT_T:
        for n in range(shapes.count):
            half_deviance[n] = (shapes.a[n] - 0.5) * vlog1p(tails.y[n] / tails.x[n])
        return
    for n in range(shapes.count):
        x = tails.x[n] * (1 + shapes.b[n] * shapes.per_a[n])
        half_deviance[n] = -shapes.a[n] * log_less_tangent(x, -tails.gap[n] * shapes.per_a[n])
    for n in range(shapes.count):
        y = tails.y[n] * (1 + shapes.a[n] * shapes.per_b[n])
        half_deviance[n] -= shapes.b[n] * log_less_tangent(y, tails.gap[n] * shapes.per_b[n])


cdef inline void by_expansion(
    const BetaShapes* shapes, const Tails* tails, const double* half_deviance, double* scaled, double* is_lower
) noexcept nogil:
    """One tail, times exp(half_deviance). For a t, that of x is twice that of t."""
    cdef double[LANES] z, excess
    cdef bint is_t = shapes.family == STUDENT_T
    cdef int n
    for n in range(shapes.count):
        z[n] = copysign(sqrt(2 * fabs(half_deviance[n])), 1 if is_t else -tails.gap[n])
    excess_tails(&shapes.expansion, z, excess, shapes.count)
    for n in range(shapes.count):
        scaled[n] = (1 + is_t) * (mills_ratio(fabs(z[n])) + copysign(NORMAL_PEAK, z[n]) * excess[n])
        is_lower[n] = 1.0 if is_t else 0.5 - copysign(0.5, z[n])


cdef inline void by_fraction(
    const BetaShapes* shapes, const Tails* tails, const double* is_wanted, double* scaled, double* is_lower
) noexcept nogil:
    """The same for the wanted lanes, while the moments are still scaled. An upper tail is the lower one of 1 - X."""
    cdef Fraction f
    cdef double[LANES] lower
    cdef bint is_gamma = shapes.family == GAMMA
    cdef double x, y, bx, mirrored_bx
    cdef int n
    for n in range(shapes.count):
        x, y = 0 if is_gamma else tails.x[n], tails.y[n]
        bx, mirrored_bx = tails.x[n] * (1 if is_gamma else shapes.b[n]), shapes.a[n] * y
        lower[n], f.is_open[n] = 1.0 if tails.gap[n] + y - x > 0 else 0.0, is_wanted[n]
        f.per_a[n], f.bx[n] = shapes.per_a[n] if lower[n] else shapes.per_b[n], bx if lower[n] else mirrored_bx
        f.x[n], f.y[n], f.gap[n] = x if lower[n] else y, y if lower[n] else x, tails.gap[n] * (2 * lower[n] - 1)
    converge(&f, shapes.count)
    for n in range(shapes.count):
        scaled[n] = tails.moment[n] * f.value[n] if is_wanted[n] else scaled[n]
        is_lower[n] = lower[n] if is_wanted[n] else is_lower[n]


cdef void find_tails(const BetaShapes* shapes, Tails* tails) noexcept nogil:
    """At x and y that are finite and not negative."""
    cdef double[LANES] half_deviance, scaled, is_lower, is_central, needs_fraction
    cdef bint is_t = shapes.family == STUDENT_T
    cdef double fall, tail, room
    cdef int n
    find_half_deviances(shapes, tails, half_deviance)
    for n in range(shapes.count):
        room = tails.x[n] if is_t else smaller(tails.x[n], tails.y[n])  # a t is at its centre where y is 0
        half_deviance[n] = smaller(half_deviance[n], UNDERFLOW) if room > 0 else UNDERFLOW
        is_central[n] = 1.0 if half_deviance[n] < smaller(shapes.reach[n], UNDERFLOW) else 0.0
        needs_fraction[n] = 1 - is_central[n] if half_deviance[n] < UNDERFLOW else 0.0
        tails.moment[n] = shapes.amplitude[n]
    if is_t:
        for n in range(shapes.count):
            tails.moment[n] *= sqrt(tails.x[n] * tails.y[n])
    if any_set(is_central, shapes.count):
        by_expansion(shapes, tails, half_deviance, scaled, is_lower)
    for n in range(shapes.count):
        scaled[n] = (scaled[n] if is_central[n] else 0) + 0 * shapes.amplitude[n]  # NaN if out of range
        is_lower[n] = is_lower[n] if is_central[n] else 1.0 if tails.gap[n] > 0 else 0.0
    if any_set(needs_fraction, shapes.count):
        by_fraction(shapes, tails, needs_fraction, scaled, is_lower)
    for n in range(shapes.count):
        fall = times_exp(1, -half_deviance[n])
        tail, tails.moment[n] = scaled[n] * fall, tails.moment[n] * fall
        tails.below[n], tails.above[n] = tail if is_lower[n] else 1 - tail, 1 - tail if is_lower[n] else tail


cdef inline void guess_odds(
    const BetaShapes* shapes, const double* below, const double* above, const double* log_tail, double* odds
) noexcept nogil:
    """By Abramowitz and Stegun's 26.5.22, with shapes of at least 1; or for a t, from its half deviance."""
    cdef double z, first, second, per_harmonic, square, df
    cdef int n
    if shapes.family == STUDENT_T:
        for n in range(shapes.count):
            z = rough_score(vlog(larger(below[n] / 2, TINY))) if above[n] > 0.01 else above[n] / (2 * NORMAL_PEAK)
            df = larger(2 * shapes.a[n] - 0.5, 1.5 * shapes.a[n])
            odds[n] = 1 / exp_minus_one(smaller(z * z / df * (1 - smaller(0.25 / (df * df), 0.25)), 600))
        return
    for n in range(shapes.count):
        z = rough_score(larger(log_tail[n], -FARTHEST_GUESS - smaller(shapes.a[n], shapes.b[n])))
        odds[n] = copysign(z, above[n] - below[n])
    for n in range(shapes.count):
        z, first, second = odds[n], 1 / larger(2 * shapes.a[n] - 1, 1), 1 / larger(2 * shapes.b[n] - 1, 1)
        per_harmonic, square = (first + second) / 2, (z * z - 3) / 6
        odds[n] = z * sqrt(per_harmonic * fabs(1 + square * per_harmonic)) - (second - first) * (
            square + 5.0 / 6 - per_harmonic * (2.0 / 3))
    for n in range(shapes.count):
        first = shapes.a[n] * (1 if shapes.family == GAMMA else shapes.per_b[n])
        odds[n] = first * vexp(smaller(larger(-2 * odds[n], -600), 600))


cdef void find_odds(
    const BetaShapes* shapes, const double* below, const double* above, double last_step, double* odds
) noexcept nogil:
    """The x / y that has these tails, of which the smaller is used.

    The log of a tail is concave in the log of the odds, and its derivatives there are known, so each step is of the
    fourth order. The search ends with one under `last_step` deviations, which leaves about its fourth power.
    """
    cdef Tails tails
    cdef double[LANES] log_tail, misses, slopes, steps, is_open
    cdef double bounded = shapes.family != GAMMA
    cdef double tail, miss, bend, curvature, extra, size
    cdef int n
    for n in range(shapes.count):
        tail = smaller(below[n], above[n])
        log_tail[n], is_open[n] = vlog(tail) if tail > TINY else NAN, 1
    guess_odds(shapes, below, above, log_tail, odds)
    for _ in range(MOST_ROUNDS):
        for n in range(shapes.count):
            tails.y[n] = 1 / (1 + bounded * odds[n])
            tails.x[n] = odds[n] * tails.y[n]
        find_tails(shapes, &tails)
        for n in range(shapes.count):
            tail = tails.below[n] if below[n] <= above[n] else tails.above[n]
            slopes[n] = copysign(tails.moment[n], above[n] - below[n]) / tail
            misses[n] = (log_tail[n] - vlog(tail)) / slopes[n] if (tail > TINY) & (odds[n] > TINY) else NAN
        for n in range(shapes.count):  # the step is exact if the slope grows exponentially, as it does far out
            miss, bend = misses[n], tails.gap[n] - slopes[n]
            steps[n] = vlog1p(bend * miss) / bend if (bend * miss > -0.9) & (bend != 0) else miss
        for n in range(shapes.count):
            miss, bend = misses[n], tails.gap[n] - slopes[n]
            curvature = tails.x[n] * ((shapes.a[n] + shapes.b[n]) * tails.y[n] if bounded else 1)
            extra = curvature + slopes[n] * bend
            size = miss * miss * (1 + bend * bend + fabs(extra))
            steps[n] += extra * miss * miss * miss / 6 if size < NEAR * NEAR else 0
            odds[n] *= vexp(smaller(larger(steps[n], -600), 600)) if is_open[n] else 1
            odds[n] = NAN if (is_open[n] != 0) & (size != size) else odds[n]
            is_open[n] = is_open[n] if size > last_step * last_step else 0
        if not any_set(is_open, shapes.count):
            return
    for n in range(shapes.count):
        odds[n] = NAN if is_open[n] else odds[n]
