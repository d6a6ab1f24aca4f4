"""Bayes factors for the gaps between arms, from their means and variances. Lanes run across experiments."""

from cython cimport view
from libc.math cimport INFINITY, copysign, fabs, sqrt

from tossup._core.family cimport BETA, GAMMA, NORMAL, STUDENT_T, Family, parameter_count
from tossup._core.vecmath cimport TINY, larger, smaller, vexp, vlog1p


cdef enum:
    LANES = 64


cdef struct Arms:
    double mean[LANES]
    double variance[LANES]
    double size[LANES]  # the trials, exposure or values behind it
    double df[LANES]


cdef inline double mean_of(Family family, const double* p, Py_ssize_t stride) noexcept nogil:
    if family <= GAMMA:
        return p[0] / (p[stride] + (p[0] if family == BETA else 0))
    return p[stride * (family == STUDENT_T)]


cdef inline void load(Arms* arms, int n, Family family, const double* p, Py_ssize_t stride) noexcept nogil:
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
    """rate * log(rate / null), where the gap is `rate - null` with its own digits."""
    return rate * vlog1p(larger(gap / larger(null, TINY), -1 + 1e-15))


cdef inline double poisson_deviance(const Arms* one, const Arms* other, int n, double ratio) noexcept nogil:
    """Twice the log of the likelihood ratio, against the first rate's being `ratio` times the other."""
    cdef double share = ratio * one.size[n] / (ratio * one.size[n] + other.size[n])
    cdef double gap = one.mean[n] / ratio - other.mean[n], null = other.mean[n] + share * gap
    return 2 * (one.size[n] * divergence(one.mean[n], ratio * (1 - share) * gap, ratio * null)
                + other.size[n] * divergence(other.mean[n], -share * gap, null))


cdef inline double binomial_divergence(double rate, double null) noexcept nogil:
    return divergence(rate, rate - null, null) + divergence(1 - rate, null - rate, 1 - null)


cdef inline double binomial_deviance(const Arms* one, const Arms* other, int n, double ratio) noexcept nogil:
    """The same for shares. The likeliest with that ratio solve a quadratic (Miettinen and Nurminen, 1985)."""
    cdef double successes = one.mean[n] * one.size[n], other_successes = other.mean[n] * other.size[n]
    cdef double u = other.size[n] + successes, v = ratio * (one.size[n] + other_successes)
    cdef double failures = (1 - one.mean[n]) * one.size[n] * (1 - other.mean[n]) * other.size[n]
    cdef double null = 2 * (successes + other_successes) / (u + v + sqrt((u - v) * (u - v) + 4 * ratio * failures))
    return 2 * (one.size[n] * binomial_divergence(one.mean[n], smaller(ratio * null, 1))
                + other.size[n] * binomial_divergence(other.mean[n], smaller(null, 1)))


cdef inline double at_distance(double squared_z, double squared_distance) noexcept nogil:
    """The likelihood ratio for a truth that is so many standard errors from the null, on either side."""
    cdef double product = sqrt(larger(squared_z, 0)) * sqrt(squared_distance)
    return vexp(smaller(product - squared_distance / 2, 300)) * (1 + vexp(-2 * product)) / 2


cdef void weigh(
    Family family, const Arms* one, const Arms* other, int lanes, double null_lift, const double[:, ::1] lifts,
    bint are_lifts, double* out,
) noexcept nogil:
    """Rates are tested by their likelihood ratio. A gap in means has the greater of its own and the pooled variance.

    At an uneven split, a small arm that is low by chance fools the first of those, and one that is high the second.
    A factor is negative if the first arm's lift is under `null_lift`. If that is not 0, then no change at all is a
    likely truth, and so half of the alternative is put at that distance from it.
    """
    cdef double[LANES] squared_z, level, error, spread, gaps
    cdef double share, ratio, df, weight, variance
    cdef Py_ssize_t k
    cdef int n
    for n in range(lanes):
        ratio = 1 + (null_lift if other.mean[n] >= 0 else -null_lift)
        gaps[n], variance = one.mean[n] - ratio * other.mean[n], ratio * ratio * other.variance[n]
        share, ratio = one.size[n] / (one.size[n] + other.size[n]), one.size[n] / other.size[n]
        error[n] = larger(one.variance[n] + variance, one.variance[n] * ratio + variance / ratio)
        spread[n] = sqrt(share * one.size[n] * one.variance[n] + (1 - share) * other.size[n] * other.variance[n])
        level[n] = fabs(other.mean[n] + share * (one.mean[n] - other.mean[n]))
        squared_z[n], out[n] = gaps[n] * (gaps[n] / error[n]), 0
    for n in range(lanes if family == GAMMA else 0):
        squared_z[n] = poisson_deviance(one, other, n, 1 + null_lift)
    for n in range(lanes if family == BETA else 0):
        squared_z[n] = binomial_deviance(one, other, n, 1 + null_lift)
    for n in range(lanes if family == STUDENT_T else 0):  # as a normal deviate (Wallace, 1959), with Welch's df
        share = one.variance[n] / (one.variance[n] + other.variance[n])
        df = 1 / (share * share / one.df[n] + (1 - share) * (1 - share) / other.df[n])
        squared_z[n] = larger(df - 0.5, 0) * vlog1p(squared_z[n] / df)
    for n in range(lanes if family == STUDENT_T and not are_lifts else 0):  # the origin of a mean may be arbitrary
        level[n] = smaller(larger(level[n], spread[n] / 20), spread[n])
    for n in range(lanes if family == BETA and not are_lifts else 0):  # and a rate near 1 has little room
        level[n] *= 1 - level[n]
    for n in range(lanes):
        level[n] *= level[n] / error[n]
    for k in range(lifts.shape[1]):
        weight, variance = lifts[0, k], lifts[1, k] * lifts[1, k]
        for n in range(lanes):
            share = 1 / (1 + variance * level[n])
            out[n] += weight * sqrt(share) * vexp(smaller(squared_z[n] * (1 - share) / 2, 300))
    for n in range(lanes if null_lift else 0):
        out[n] = (out[n] + at_distance(squared_z[n], (null_lift * other.mean[n]) ** 2 / error[n])) / 2
    for n in range(lanes):
        out[n] = copysign(out[n], gaps[n]) * (gaps[n] != 0)


def bayes_factors(
    Family family, const double[:, :, ::view.contiguous] parameters not None, const double[:, ::1] lifts not None,
    bint are_lifts, double null_lift, bint minimize, Py_ssize_t[::1] pivots not None, double[:, ::1] out not None,
    double[::1] weakest not None,
):
    """Write the evidence that each arm is better than its experiment's pivot, or the negative of that it is worse.

    The null is that the arm has a lift of `null_lift` over the pivot. `lifts` has the weights and the deviations of the
    alternative, about that. Unless they `are_lifts` that a user believes in, they are fractions of whatever suits the
    family. A negative pivot is replaced by the arm with the best mean.
    `weakest` gets the least evidence that the pivot is better than another arm.
    """
    cdef Py_ssize_t rows = parameters.shape[1], arms = parameters.shape[2], start = 0, row, rival, i
    cdef Py_ssize_t stride = parameters.strides[0] // <Py_ssize_t>sizeof(double)
    cdef double sign = -1 if minimize else 1, best, mean
    cdef double[LANES] factors
    cdef Arms pivot, other
    cdef int lanes, n
    cdef bint valid = (
        BETA <= family <= STUDENT_T and parameters.shape[0] >= parameter_count(family) + (family == STUDENT_T)
        and lifts.shape[0] == 2 and pivots.shape[0] == weakest.shape[0] == out.shape[0] == rows
        and out.shape[1] == arms > 0)
    for row in range(rows * valid):
        valid &= pivots[row] < arms
    if not valid:
        raise ValueError("the arrays' shapes do not agree")
    with nogil:
        while start < rows:
            lanes = min(LANES, rows - start)
            for row in range(start, start + lanes):
                if pivots[row] < 0:
                    best, pivots[row] = -INFINITY, 0
                    for i in range(arms):
                        mean = sign * mean_of(family, &parameters[0, row, i], stride)
                        pivots[row] += (i - pivots[row]) * (mean > best)
                        best = larger(best, mean)
                load(&pivot, row - start, family, &parameters[0, row, pivots[row]], stride)
                out[row, pivots[row]], weakest[row] = 0, INFINITY
            for rival in range(arms - 1):
                for n in range(lanes):
                    load(&other, n, family, &parameters[0, start + n, rival + (rival >= pivots[start + n])], stride)
                weigh(family, &other, &pivot, lanes, null_lift, lifts, are_lifts, factors)
                for n in range(lanes):
                    row = start + n
                    out[row, rival + (rival >= pivots[row])] = sign * factors[n]
                    weakest[row] = smaller(weakest[row], -sign * factors[n])
            start += LANES
