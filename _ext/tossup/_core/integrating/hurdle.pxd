# The density of a Hurdle arm: a Beta(a, b) chance u, times an order that is inverse Gamma of shape k.
#
# With x in units of its mean, and z = (k - 1) / (x E[u]), the Gamma variable behind the order is z u. So the density of
# log x is an integral over logit u of u ** (a + k) (1 - u) ** b exp(-z u). That has one peak, and the trapezoid rule
# about it keeps its relative accuracy however far out x is.

from libc.math cimport M_PI, sqrt

from tossup._core.integrating.pearson cimport Pearson
from tossup._core.integrating.radau cimport NODES
from tossup._core.vecmath cimport curved_log, larger, smaller, vexp, vexpm1, vlog


cdef extern from *:
    """
    #define TOSSUP_LEAST_VALUE 1e-100
    """
    const double LEAST_VALUE "TOSSUP_LEAST_VALUE"  # below this, the density is a power of x


cdef struct Peak:
    double u, v  # v is 1 - u, with its own digits
    double z, curvature


cdef inline Peak peak_at(const Pearson* dist, double x, double b) noexcept nogil:
    cdef double power = dist.a + dist.df, z = (dist.df - 1) * (1 + dist.b / dist.a) / x
    cdef double lean = (power - z) + b
    cdef double root = sqrt(lean * lean + 4 * z * b)
    cdef double u = 2 * power / (power + b + z + root)
    cdef double v = (2 * b if lean > 0 else root - lean) / (lean + root if lean > 0 else 2 * z)
    return Peak(u, v, z, u * v * root)


cdef inline double local_scale(const Pearson* dist, double x) noexcept nogil:
    """Of the density at x, from the two factors' curvatures. A b under 1 makes the edge at u = 1 no smoother."""
    cdef double b = larger(dist.b, 1)
    cdef Peak peak = peak_at(dist, larger(x, LEAST_VALUE), b)
    return x * sqrt((1 / peak.z + peak.v * peak.v / b) / peak.u)


cdef inline double log_slope(const Pearson* dist, double x) noexcept nogil:
    """Of the density of log x."""
    cdef Peak peak = peak_at(dist, larger(x, LEAST_VALUE), dist.b)
    return peak.z * peak.u - dist.df


cdef inline void add_side(
    const Pearson* dist, const double* u, const double* v, const double* z, const double* step, double side,
    double* sums,
) noexcept nogil:
    """March out from the peak until the terms are negligible, or towards u = 1 fall geometrically."""
    cdef double[NODES] gain, odds, excess, term, fall, left
    cdef double power = dist.a + dist.df, b = dist.b, per, most = 1
    cdef int n
    for n in range(NODES):
        gain[n], odds[n], excess[n] = vexpm1(side * step[n]), 1, 0
        fall[n] = 1 / vexpm1(smaller(b * step[n], 30)) if side > 0 else 0
    while most > 1e-14:
        for n in range(NODES):
            excess[n] += gain[n] * odds[n]
            odds[n] *= 1 + gain[n]
            per = 1 / (v[n] + u[n] * odds[n])
            term[n] = vexp(
                power * curved_log(odds[n] * per, v[n] * excess[n] * per)
                + b * curved_log(per, -u[n] * excess[n] * per)
            )
            sums[n] += term[n]
            left[n] = term[n] * (1 + fall[n]) * (smaller(v[n] * per * (power + b + z[n]), 1) if side > 0 else 1)
        most = 0
        for n in range(NODES):
            most += left[n]
    for n in range(NODES):
        sums[n] += term[n] * fall[n]


cdef inline void hurdle_log_densities(const Pearson* dist, const double* x, double* out) noexcept nogil:
    """Those of log x, at positive x."""
    cdef double[NODES] u, v, z, step, sums
    cdef double per_p = 1 + dist.b / dist.a, per_q = 1 + dist.a / dist.b, k = dist.df, w
    cdef Peak peak
    cdef int n
    for n in range(NODES):
        peak = peak_at(dist, x[n], dist.b)
        u[n], v[n], z[n], sums[n] = peak.u, peak.v, peak.z, 1
        step[n] = 2 * M_PI / (7.4 * sqrt(peak.curvature) + 30)
    add_side(dist, u, v, z, step, 1, sums)
    add_side(dist, u, v, z, step, -1, sums)
    for n in range(NODES):
        w = z[n] * u[n] / k
        out[n] = (
            dist.a * curved_log(u[n] * per_p, u[n] * per_p - 1) + dist.b * curved_log(v[n] * per_q, v[n] * per_q - 1)
            + k * curved_log(w, w - 1) + dist.log_correction + vlog(dist.amplitude * step[n] * sums[n]))
