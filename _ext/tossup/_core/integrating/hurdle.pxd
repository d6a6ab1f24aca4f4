# The density of a Hurdle arm, which is a chance of buying times a mean order.
#
# The chance u is Beta(a, b), and the order is inverse Gamma with shape k. Let x be their product, in units of its mean,
# and let z = (k - 1) / (x E[u]). The Gamma variable behind the order is then z u. So the density of log x is
# proportional to the integral over logit u of
#
#     u ** (a + k) (1 - u) ** b exp(-z u).
#
# That integrand has one peak. The trapezoid rule about the peak keeps its relative accuracy, however far out x is.

from libc.math cimport M_PI, sqrt

from tossup._core.integrating.pearson cimport Pearson
from tossup._core.integrating.radau cimport NODES
from tossup._core.vecmath cimport log_less_tangent, larger, smaller, vexp, vexpm1, vlog


cdef extern from *:
    const double LEAST_VALUE "1e-100"  # below this, the density is a power of x
    const double LAST_TERMS "1e-14"  # The sum stops once all that is left is under this share of the peak.
    # The rule resolves frequencies up to this many over the peak's width. A normal peak has about exp(-7.4**2 / 2) =
    # 1e-12 beyond that.
    const double PEAK_FREQUENCY "7.4"
    const double EXTRA_FREQUENCY "30.0"  # It resolves these more, for a peak that is too wide to be normal.


cdef struct Peak:
    double u, v  # v is 1 - u, worked out without cancellation
    double z, curvature


cdef inline Peak peak_at(const Pearson* dist, double x, double b) noexcept nogil:
    """The integrand's peak, which is the root of a quadratic in u."""
    cdef double power = dist.a + dist.df, z = (dist.df - 1) * (1 + dist.b / dist.a) / x
    cdef double lean = (power - z) + b
    cdef double root = sqrt(lean * lean + 4 * z * b)
    cdef double u = 2 * power / (power + b + z + root)
    cdef double v = (2 * b if lean > 0 else root - lean) / (lean + root if lean > 0 else 2 * z)
    return Peak(u, v, z, u * v * root)


cdef inline double local_scale(const Pearson* dist, double x) noexcept nogil:
    """The distance over which the density changes near x, from the two factors' curvatures.

    A b under 1 is taken as 1, since it makes the edge at u = 1 no smoother.
    """
    cdef double b = larger(dist.b, 1)
    cdef Peak peak = peak_at(dist, larger(x, LEAST_VALUE), b)
    return x * sqrt((1 / peak.z + peak.v * peak.v / b) / peak.u)


cdef inline double log_slope(const Pearson* dist, double x) noexcept nogil:
    """The slope of the log density of log x."""
    cdef Peak peak = peak_at(dist, larger(x, LEAST_VALUE), dist.b)
    return peak.z * peak.u - dist.df


cdef inline void add_side(
    const Pearson* dist, const double* u, const double* v, const double* z, const double* step, double side,
    double* sums,
) noexcept nogil:
    """Add the terms on one side of the peak to `sums`, with a lane for each value of x.

    It marches out until the terms are negligible. Towards u = 1 they come to fall geometrically, and the rest of that
    series is added in closed form.
    """
    cdef double[NODES] gain, odds, excess, term, fall, left
    cdef double power = dist.a + dist.df, b = dist.b, per, most = 1
    cdef int n
    for n in range(NODES):
        gain[n], odds[n], excess[n] = vexpm1(side * step[n]), 1, 0
        fall[n] = 1 / vexpm1(smaller(b * step[n], 30)) if side > 0 else 0
    while most > LAST_TERMS:
        for n in range(NODES):
            excess[n] += gain[n] * odds[n]
            odds[n] *= 1 + gain[n]
            per = 1 / (v[n] + u[n] * odds[n])
            term[n] = vexp(
                power * log_less_tangent(odds[n] * per, v[n] * excess[n] * per)
                + b * log_less_tangent(per, -u[n] * excess[n] * per)
            )
            sums[n] += term[n]
            left[n] = term[n] * (1 + fall[n]) * (smaller(v[n] * per * (power + b + z[n]), 1) if side > 0 else 1)
        most = 0
        for n in range(NODES):
            most += left[n]
    for n in range(NODES):
        sums[n] += term[n] * fall[n]


cdef inline void hurdle_log_densities(const Pearson* dist, const double* x, double* out) noexcept nogil:
    """Write the log density of log x, at NODES positive values of x."""
    cdef double[NODES] u, v, z, step, sums
    cdef double per_p = 1 + dist.b / dist.a, per_q = 1 + dist.a / dist.b, k = dist.df, w
    cdef Peak peak
    cdef int n
    for n in range(NODES):
        peak = peak_at(dist, x[n], dist.b)
        u[n], v[n], z[n], sums[n] = peak.u, peak.v, peak.z, 1
        step[n] = 2 * M_PI / (PEAK_FREQUENCY * sqrt(peak.curvature) + EXTRA_FREQUENCY)
    add_side(dist, u, v, z, step, 1, sums)
    add_side(dist, u, v, z, step, -1, sums)
    for n in range(NODES):
        w = z[n] * u[n] / k
        out[n] = (
            dist.a * log_less_tangent(u[n] * per_p, u[n] * per_p - 1)
            + dist.b * log_less_tangent(v[n] * per_q, v[n] * per_q - 1)
            + k * log_less_tangent(w, w - 1) + dist.log_correction + vlog(dist.amplitude * step[n] * sums[n]))
