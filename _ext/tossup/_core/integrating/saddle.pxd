# The rarer side of a ratio's distribution, with relative accuracy however far out it is.
#
# For W as in `mellin`, and s = theta - i t with any theta > 0 short of the first pole,
#
#     P(W < w) = integral over t of E[exp(-s (W - w))] / s / (2 pi).
#
# The expectation is that at t = 0, times the characteristic function of W under the weight exp(-theta W), and that
# weight only moves the shapes. Near the saddle point, where the weight moves W's mean to w, the integrand hardly
# oscillates.

from libc.math cimport INFINITY, M_PI, NAN, fabs

from tossup._core.integrating.mellin cimport (
    Cumulants, Product, Spectrum, cumulants_of, find_spectrum, shifted_at, tail_reach,
)
from tossup._core.lanes cimport VECTOR, vector_total
from tossup._core.models.special cimport add_stirling_errors
from tossup._core.vecmath cimport larger, smaller, vexp, vlog, vlog1p, vlog1pmx


cdef extern from *:
    const double LEAST_TILT "2.5"  # in reciprocal deviations. A smaller theta needs a longer period
    const double SADDLE_DEPTH "28"  # errors are exp(-SADDLE_DEPTH) of the integrand's size
    const double LEAST_SHARE "1e-7"  # of that size, down to which an answer is so right to 0.001%


cdef struct Tilted:
    # The distribution of W under the weight exp(-theta W), which is called exponential tilting.
    Product product
    Cumulants cumulants
    double theta
    double point  # w, from the tilted product's own origin


cdef inline void tilt(Tilted* tilted, const Product* product, double w, double theta) noexcept nogil:
    cdef double[VECTOR] drifts
    cdef int n
    tilted.product, tilted.theta = product[0], theta
    for n in range(VECTOR):
        tilted.product.shape[n] = product.shape[n] - theta * product.power[n]
        drifts[n] = product.side[n] * product.power[n] * vlog1p(-theta * product.power[n] / product.shape[n])
    tilted.point, tilted.cumulants = w - vector_total(drifts), cumulants_of(&tilted.product)


cdef inline double log_tilted_mass(const Tilted* tilted, const Product* product, double w) noexcept nogil:
    """log E[exp(-theta (W - w))]."""
    cdef double[VECTOR] logs
    cdef double step, share
    cdef int n
    for n in range(VECTOR):
        step = -tilted.theta * product.power[n]
        share = step / product.shape[n]
        logs[n] = product.shape[n] * vlog1pmx(share) + (step - 0.5) * vlog1p(share)
    add_stirling_errors(tilted.product.shape, 1, logs, VECTOR)
    add_stirling_errors(product.shape, -1, logs, VECTOR)
    for n in range(VECTOR):
        logs[n] *= product.side[n]
    return vector_total(logs) + tilted.theta * w


cdef inline void find_saddle(Tilted* tilted, const Product* product, const Cumulants* c, double w) noexcept nogil:
    """Tilt until W's mean is within a deviation of w, by Newton's method.

    Theta stays clear of the pole, where the period would grow.
    """
    cdef double most = c.low_rate - smaller(c.low_rate / 2, 1), least = smaller(LEAST_TILT / c.deviation, most / 2)
    cdef double gap = c.mean - w, deviation = c.deviation, theta = 0, next_theta
    for _ in range(20):
        next_theta = larger(theta + gap / (deviation * deviation), least)
        theta = smaller(next_theta, smaller((theta + c.low_rate) / 2, most))
        tilt(tilted, product, w, theta)
        gap, deviation = tilted.cumulants.mean - tilted.point, tilted.cumulants.deviation
        if fabs(gap) < deviation or (theta == least if gap < 0 else theta == most):
            return


cdef inline double lower_tail(const Product* product, double w, double error, bint of_shortfall) noexcept nogil:
    """P(W < w), or with `of_shortfall`, E[1 - exp(W - w); W < w].

    The point w is measured from log(size). The result is NaN if `error` cannot be met.
    """
    cdef Cumulants c = cumulants_of(product)
    cdef Tilted tilted
    cdef Spectrum spectrum
    cdef double[VECTOR] sums
    cdef double real, imaginary, t, x, y, unit = smaller(c.deviation, 1) if of_shortfall else 1
    cdef int vector, n
    find_saddle(&tilted, product, &c, w)
    cdef double theta = tilted.theta, height = log_tilted_mass(&tilted, product, w)
    if height < -700:  # it bounds the answer, by Chernoff's inequality
        return 0
    cdef double depth = SADDLE_DEPTH + larger(height, 0)
    cdef double period = larger(
        (depth - height - vlog(unit)) / theta,
        tail_reach(&tilted.cumulants, tilted.cumulants.low_rate, depth) + (tilted.point - tilted.cumulants.mean))
    if not (
        c.rounding * vexp(larger(height, 0)) < error and period < INFINITY
        and find_spectrum(&spectrum, &tilted.product, period, 10 * vexp(-depth))
    ):
        return NAN
    for n in range(VECTOR):
        sums[n] = 0
    for vector in range(spectrum.count // VECTOR):
        for n in range(VECTOR):  # x + i y is s, or s (s + 1) for the shortfall
            shifted_at(&spectrum, vector * VECTOR + n, tilted.point, &real, &imaginary)
            t = (vector * VECTOR + n + 0.5) * spectrum.spacing
            x = theta * (theta + 1) - t * t if of_shortfall else theta
            y = -t * (2 * theta + 1 if of_shortfall else 1)
            sums[n] += (real * x + imaginary * y) / (x * x + y * y)
    x = vector_total(sums) * spectrum.spacing / M_PI
    return x * vexp(height) if x > LEAST_SHARE * unit else NAN
