# Each family's P(X <= x), or with `upper` P(X > x), for whole vectors. The smaller of the two has relative accuracy.
#
# `shapes` is the incomplete Beta function's workspace, and is kept from one block to the next.

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, M_PI_2, NAN, fabs

from tossup._core.family cimport (
    BERNOULLI, BETA, BINOMIAL, EXPONENTIAL, GAMMA, HALF_CAUCHY, HALF_NORMAL, LOG_NORMAL, NORMAL, POISSON, STUDENT_T,
    UNIFORM, Family,
)
from tossup._core.lanes cimport LANES
from tossup._core.models.columns cimport Operands
from tossup._core.models.incomplete cimport BetaShapes, Tails, describe_shapes, find_tails
from tossup._core.models.special cimport exp_minus_one, logarithm
from tossup._core.vecmath cimport NORMAL_PEAK, angle_of, larger, mills_ratio, smaller, times_exp, whole_part


cdef inline double clip(double x, double low, double high) noexcept nogil:
    """NaN stays NaN."""
    return smaller(high, larger(low, x))


cdef inline double normal_cdf(double z) noexcept nogil:
    cdef double size = smaller(40, fabs(z))
    cdef double tail = times_exp(mills_ratio(size), -size * size / 2)
    return tail if z < 0 else 1 - tail if z >= 0 else NAN


cdef inline double central_mass(double z) noexcept nogil:
    """P(|Z| < z), by its power series where 1 less the tails would cancel."""
    cdef double square = z * z, series = 1
    cdef int k
    for k in range(7):
        series = 1 - series * square * ((13.0 - 2 * k) / ((14 - 2 * k) * (15 - 2 * k)))
    return 2 * NORMAL_PEAK * z * series if z < 0.25 else 1 - 2 * normal_cdf(-z)


cdef inline void continuous_tails(
    Family family, const Operands* operands, BetaShapes* shapes, bint upper, double* out, int count
) noexcept nogil:
    """Of a Beta, a Gamma or a t."""
    cdef const double* x = operands.x
    cdef const double* second = operands.parameters[1]
    cdef Tails tails
    cdef double[LANES] t
    cdef double odds
    cdef int n
    if operands.is_fresh:
        describe_shapes(shapes, family, operands.parameters[0], second, count)
    shapes.count = count
    if family == BETA:
        for n in range(count):
            tails.x[n], tails.y[n] = clip(x[n], 0, 1), clip(1 - x[n], 0, 1)
    elif family == GAMMA:
        for n in range(count):
            tails.x[n], tails.y[n] = clip(x[n] * second[n], 0, DBL_MAX), 1
    else:
        for n in range(count):
            t[n] = (x[n] - second[n]) / operands.parameters[2][n]
            odds = smaller(t[n] * t[n] * shapes.per_a[n] / 2, 1e300)
            tails.x[n] = 1 / (1 + odds) if odds < 1e300 else 0
            tails.y[n] = odds * tails.x[n] if odds < 1e300 else 1
    find_tails(shapes, &tails)
    if family != STUDENT_T:
        for n in range(count):
            out[n] = tails.above[n] if upper else tails.below[n]
        return
    for n in range(count):
        out[n] = tails.below[n] / 2 if (t[n] if upper else -t[n]) > 0 else 1 - tails.below[n] / 2
        out[n] = out[n] if (tails.x[n] > 0) | (fabs(t[n]) == INFINITY) else NAN  # t**2 has overflowed


cdef inline void count_tails(
    Family family, const Operands* operands, const double* x, BetaShapes* shapes, bint upper, double* out, int count
) noexcept nogil:
    """Of a Binomial or a Poisson. There are over k events just when the next after k comes in time."""
    cdef const double* first = operands.parameters[0]
    cdef double[LANES] a, b, most
    cdef Tails tails
    cdef int n
    if family == BINOMIAL:
        for n in range(count):
            most[n], a[n] = first[n], whole_part(clip(x[n], 0, first[n])) + 1
            b[n] = larger(first[n] - (a[n] - 1), 1)
            tails.x[n], tails.y[n] = operands.parameters[1][n], 1 - operands.parameters[1][n]
    else:
        for n in range(count):
            most[n], a[n], tails.x[n], tails.y[n] = INFINITY, whole_part(clip(x[n], 0, 1e305)) + 1, first[n], 1
    describe_shapes(shapes, BETA if family == BINOMIAL else GAMMA, a, b, count)
    find_tails(shapes, &tails)
    for n in range(count):
        out[n] = tails.below[n] if upper else tails.above[n]
        out[n] = upper if x[n] < 0 else 1 - upper if x[n] >= most[n] else out[n]
        out[n] = out[n] if smaller(tails.x[n], tails.y[n]) >= 0 else NAN


cdef inline void find_chances(
    Family family, const Operands* operands, BetaShapes* shapes, bint upper, double* out, int count
) noexcept nogil:
    cdef const double* x = operands.x
    cdef const double* first = operands.parameters[0]
    cdef const double* second = operands.parameters[1]
    cdef double sign = -1 if upper else 1, z, unused
    cdef int n
    if family in (BETA, GAMMA, STUDENT_T):
        continuous_tails(family, operands, shapes, upper, out, count)
    elif family in (BINOMIAL, POISSON):
        count_tails(family, operands, x, shapes, upper, out, count)
    elif family == NORMAL:
        for n in range(count):
            out[n] = normal_cdf(sign * (x[n] - first[n]) / second[n])
    elif family == LOG_NORMAL:
        for n in range(count):
            out[n] = sign * (logarithm(larger(x[n], 0)) - first[n]) / second[n]
        for n in range(count):
            out[n] = normal_cdf(out[n])
    elif family == UNIFORM:
        for n in range(count):
            out[n] = clip((second[n] - x[n] if upper else x[n] - first[n]) / (second[n] - first[n]), 0, 1)
    elif family == EXPONENTIAL and upper:
        for n in range(count):
            out[n] = times_exp(1, -first[n] * larger(x[n], 0))
    elif family == EXPONENTIAL:
        for n in range(count):
            out[n] = 0 - exp_minus_one(-first[n] * larger(x[n], 0))
    elif family == HALF_NORMAL and upper:
        for n in range(count):
            out[n] = 2 * normal_cdf(-larger(x[n], 0) / first[n])
    elif family == HALF_NORMAL:
        for n in range(count):
            out[n] = central_mass(larger(x[n], 0) / first[n])
    elif family == HALF_CAUCHY:
        for n in range(count):
            z = larger(x[n], 0)
            out[n] = angle_of(z if upper else first[n], first[n] if upper else z, &unused) / M_PI_2
    elif family == BERNOULLI:
        for n in range(count):
            out[n] = upper if x[n] < 0 else 1 - upper if x[n] >= 1 else first[n] if upper else 1 - first[n]
