"""Bayes factors for the gaps between arms, from their means and variances.

Take a gap that is z standard errors from its null value. If the true gap is normal about that value, with a variance of
v squared errors, the Bayes factor against the null is

    sqrt(s) exp(z**2 (1 - s) / 2),  where s = 1 / (1 + v).

The alternative here is a mixture of such normals, so its factor is their weighted sum. For rates, z**2 is the deviance,
which is twice the log of the likelihood ratio. For means it comes from a t statistic.

Each lane holds one experiment.
"""

from cython cimport view
from libc.math cimport INFINITY, copysign, fabs, sqrt

from tossup._core.family cimport BETA, GAMMA, NORMAL, STUDENT_T, Family, parameter_count
from tossup._core.vecmath cimport TINY, larger, smaller, vexp, vlog1p


cdef extern from *:
    const double LARGEST_LOG_FACTOR "300.0"  # A factor is capped at exp of this, so that it stays finite.
    const double MOST_DEVIATIONS "20.0"  # A mean near 0 is taken to be at least the values' deviation over this.


cdef enum:
    EXPERIMENTS = 64  # that are worked on together


cdef struct ArmMoments:
    double mean[EXPERIMENTS]
    double variance[EXPERIMENTS]
    double size[EXPERIMENTS]  # the trials, exposure or values behind it
    double df[EXPERIMENTS]


cdef inline double mean_of(Family family, const double* p, Py_ssize_t stride) noexcept nogil:
    if family <= GAMMA:
        return p[0] / (p[stride] + (p[0] if family == BETA else 0))
    return p[stride] if family == STUDENT_T else p[0]


cdef inline void load_moments(
    ArmMoments* arms, int n, Family family, const double* p, Py_ssize_t stride
) noexcept nogil:
    cdef double mean = mean_of(family, p, stride)
    arms.mean[n] = mean
    if family == BETA:
        arms.size[n] = p[0] + p[stride]
        arms.variance[n] = mean * p[stride] / (arms.size[n] * (arms.size[n] + 1))
    elif family == GAMMA:
        arms.size[n], arms.variance[n] = p[stride], mean / p[stride]
    elif family == NORMAL:
        arms.size[n], arms.variance[n] = 1 / (p[stride] * p[stride]), p[stride] * p[stride]
    else:
        arms.size[n] = p[3 * stride] if p[3 * stride] > 0 else p[0] + 1
        arms.variance[n], arms.df[n] = p[2 * stride] * p[2 * stride], p[0]


cdef inline double divergence(double rate, double gap, double null) noexcept nogil:
    """rate * log(rate / null). The gap is `rate - null`, which the caller works out without cancellation."""
    return rate * vlog1p(larger(gap / larger(null, TINY), -1 + 1e-15))


cdef inline double poisson_deviance(const ArmMoments* one, const ArmMoments* other, int n, double ratio) noexcept nogil:
    """Twice the log of the likelihood ratio, against the first rate's being `ratio` times the other."""
    cdef double share = ratio * one.size[n] / (ratio * one.size[n] + other.size[n])
    cdef double gap = one.mean[n] / ratio - other.mean[n], null = other.mean[n] + share * gap
    return 2 * (one.size[n] * divergence(one.mean[n], ratio * (1 - share) * gap, ratio * null)
                + other.size[n] * divergence(other.mean[n], -share * gap, null))


cdef inline double binomial_divergence(double rate, double null) noexcept nogil:
    return divergence(rate, rate - null, null) + divergence(1 - rate, null - rate, 1 - null)


cdef inline double binomial_deviance(
    const ArmMoments* one, const ArmMoments* other, int n, double ratio
) noexcept nogil:
    """`poisson_deviance` for conversion rates.

    The likeliest rates with that ratio solve a quadratic (Miettinen and Nurminen, 1985).
    """
    cdef double successes = one.mean[n] * one.size[n], other_successes = other.mean[n] * other.size[n]
    cdef double u = other.size[n] + successes, v = ratio * (one.size[n] + other_successes)
    cdef double failures = (1 - one.mean[n]) * one.size[n] * (1 - other.mean[n]) * other.size[n]
    cdef double null = 2 * (successes + other_successes) / (u + v + sqrt((u - v) * (u - v) + 4 * ratio * failures))
    return 2 * (one.size[n] * binomial_divergence(one.mean[n], smaller(ratio * null, 1))
                + other.size[n] * binomial_divergence(other.mean[n], smaller(null, 1)))


cdef inline double at_distance(double squared_z, double squared_distance) noexcept nogil:
    """The likelihood ratio for a truth that is so many standard errors from the null, on either side."""
    cdef double product = sqrt(larger(squared_z, 0)) * sqrt(squared_distance)
    return vexp(smaller(product - squared_distance / 2, LARGEST_LOG_FACTOR)) * (1 + vexp(-2 * product)) / 2


cdef void find_factors(
    Family family, const ArmMoments* one, const ArmMoments* other, int lanes, double null_lift,
    const double[:, ::1] lifts, bint are_lifts, double* out,
) noexcept nogil:
    """Write the Bayes factor of `one` against `other` in each lane, negated if its lift is under `null_lift`.

    A gap in means has the greater of Welch's variance and the pooled one. At an uneven split, a small arm that is low
    by chance fools the first of those, and one that is high fools the second.

    If `null_lift` is not 0, then no change at all is a likely truth. So half of the alternative is put at that distance
    from the null.
    """
    cdef double[EXPERIMENTS] squared_z, unit, error, spread, gaps
    cdef double share, ratio, df, weight, variance
    cdef Py_ssize_t k
    cdef int n
    for n in range(lanes):
        ratio = 1 + (null_lift if other.mean[n] >= 0 else -null_lift)
        gaps[n], variance = one.mean[n] - ratio * other.mean[n], ratio * ratio * other.variance[n]
        share, ratio = one.size[n] / (one.size[n] + other.size[n]), one.size[n] / other.size[n]
        error[n] = larger(one.variance[n] + variance, one.variance[n] * ratio + variance / ratio)
        spread[n] = sqrt(share * one.size[n] * one.variance[n] + (1 - share) * other.size[n] * other.variance[n])
        unit[n] = fabs(other.mean[n] + share * (one.mean[n] - other.mean[n]))
        squared_z[n], out[n] = gaps[n] * (gaps[n] / error[n]), 0

    if family == GAMMA:
        for n in range(lanes):
            squared_z[n] = poisson_deviance(one, other, n, 1 + null_lift)
    elif family == BETA:
        for n in range(lanes):
            squared_z[n] = binomial_deviance(one, other, n, 1 + null_lift)
    elif family == STUDENT_T:
        for n in range(lanes):  # Turn t into a normal deviate (Wallace, 1959), with Welch's degrees of freedom.
            share = one.variance[n] / (one.variance[n] + other.variance[n])
            df = 1 / (share * share / one.df[n] + (1 - share) * (1 - share) / other.df[n])
            squared_z[n] = larger(df - 0.5, 0) * vlog1p(squared_z[n] / df)

    # The alternative's deviations are fractions of a unit, which for true lifts is the overall mean.
    if family == STUDENT_T and not are_lifts:
        for n in range(lanes):  # The origin of a mean may be arbitrary, so the values' deviation bounds the unit.
            unit[n] = smaller(larger(unit[n], spread[n] / MOST_DEVIATIONS), spread[n])
    elif family == BETA and not are_lifts:
        for n in range(lanes):  # A rate near 1 has little room to move.
            unit[n] *= 1 - unit[n]
    for n in range(lanes):  # From here on it is squared, and in standard errors.
        unit[n] *= unit[n] / error[n]

    for k in range(lifts.shape[1]):
        weight, variance = lifts[0, k], lifts[1, k] * lifts[1, k]
        for n in range(lanes):
            share = 1 / (1 + variance * unit[n])
            out[n] += weight * sqrt(share) * vexp(smaller(squared_z[n] * (1 - share) / 2, LARGEST_LOG_FACTOR))
    if null_lift:
        for n in range(lanes):
            out[n] = (out[n] + at_distance(squared_z[n], (null_lift * other.mean[n]) ** 2 / error[n])) / 2
    for n in range(lanes):
        out[n] = copysign(out[n], gaps[n]) * (gaps[n] != 0)


def bayes_factors(
    Family family, const double[:, :, ::view.contiguous] parameters not None, const double[:, ::1] lifts not None,
    bint are_lifts, double null_lift, bint minimize, Py_ssize_t[::1] pivots not None, double[:, ::1] out not None,
    double[::1] weakest not None,
):
    """Write each arm's Bayes factor against its experiment's pivot: positive if it is better, negative if worse.

    The null is that the arm has a lift of `null_lift` over the pivot. `lifts` has two rows: the weights and the
    deviations of the alternative's normals. Unless they `are_lifts` that a user believes in, the deviations are
    fractions of a unit that suits the family.

    A negative pivot is replaced by the arm with the best mean. `weakest` gets the pivot's least factor over another
    arm.
    """
    cdef Py_ssize_t rows = parameters.shape[1], arms = parameters.shape[2], start = 0, row, rival, i
    cdef Py_ssize_t stride = parameters.strides[0] // <Py_ssize_t>sizeof(double)
    cdef double sign = -1 if minimize else 1, best, mean
    cdef double[EXPERIMENTS] factors
    cdef ArmMoments pivot, other
    cdef int lanes, n
    cdef bint valid = (
        BETA <= family <= STUDENT_T and parameters.shape[0] >= parameter_count(family) + (family == STUDENT_T)
        and lifts.shape[0] == 2 and pivots.shape[0] == weakest.shape[0] == out.shape[0] == rows
        and out.shape[1] == arms > 0)
    if valid:
        for row in range(rows):
            valid &= pivots[row] < arms
    if not valid:
        raise ValueError("the arrays' shapes do not agree")
    with nogil:
        while start < rows:
            lanes = min(EXPERIMENTS, rows - start)
            for row in range(start, start + lanes):
                if pivots[row] < 0:
                    best, pivots[row] = -INFINITY, 0
                    for i in range(arms):
                        mean = sign * mean_of(family, &parameters[0, row, i], stride)
                        pivots[row] += (i - pivots[row]) * (mean > best)  # a choice without a branch to mispredict
                        best = larger(best, mean)
                load_moments(&pivot, row - start, family, &parameters[0, row, pivots[row]], stride)
                out[row, pivots[row]], weakest[row] = 0, INFINITY
            for rival in range(arms - 1):
                for n in range(lanes):
                    row = start + n
                    i = rival + (rival >= pivots[row])  # the rivals are the arms but the pivot
                    load_moments(&other, n, family, &parameters[0, row, i], stride)
                find_factors(family, &other, &pivot, lanes, null_lift, lifts, are_lifts, factors)
                for n in range(lanes):
                    row = start + n
                    out[row, rival + (rival >= pivots[row])] = sign * factors[n]
                    weakest[row] = smaller(weakest[row], -sign * factors[n])
            start += EXPERIMENTS
