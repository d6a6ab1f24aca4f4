# Steps towards a quantile, from a CDF whose first three derivatives come almost free with it.

from libc.math cimport fabs

from tossup._core.vecmath cimport larger, newton_step, smaller, vlog


cdef extern from *:
    # Steps are measured against the distance over which the density changes.
    const double LAST_STEP "0.012"  # a step of the fourth order then leaves under 1e-8 deviations
    const double NEAR_STEP "0.5"  # past this, the derivatives say little of the answer


cdef enum:
    MOST_STEPS = 12


cdef struct CdfDerivatives:
    # A distribution at one point: its CDF, its density, and that density's first two derivatives.
    double cdf, density, slope, curvature


cdef inline double cornish_fisher(double z, double skewness, double kurtosis) noexcept nogil:
    """Roughly the standardised quantile at the normal's z. Its terms are held to where the series still helps."""
    cdef double square = z * z
    cdef double shift = skewness / 6 * (square - 1 - skewness / 6 * z * (2 * square - 5))
    shift += kurtosis / 24 * z * (square - 3)
    return z + smaller(larger(shift, -fabs(z) / 2 - 0.5), fabs(z) / 2 + 0.5)


cdef inline bint step_towards(double q, CdfDerivatives here, double deviation, double* x) noexcept nogil:
    """Move x towards the quantile at q, and say whether it has arrived.

    Near the answer it takes a step of the fourth order. Further off it takes Newton's step on the logarithm of the
    tail, of at most two deviations.
    """
    cdef double per_density = 1 / here.density
    cdef double miss = (q - here.cdf) * per_density
    cdef double bend = here.slope * per_density, twist = here.curvature * per_density
    cdef double squared_size = miss * miss * (1 / (deviation * deviation) + bend * bend + fabs(twist))
    cdef double tail = here.cdf if q < 0.5 else 1 - here.cdf
    if here.density > 0 and squared_size < NEAR_STEP * NEAR_STEP:
        x[0] += newton_step(miss, bend, twist)
        return squared_size < LAST_STEP * LAST_STEP
    if here.density > 0 and tail > 0:
        miss = vlog(smaller(q, 1 - q) / tail) * tail * (per_density if q < 0.5 else -per_density)
    elif q > here.cdf:
        miss = deviation
    elif q < here.cdf:
        miss = -deviation
    x[0] += smaller(2 * deviation, larger(-2 * deviation, miss))
    return False
