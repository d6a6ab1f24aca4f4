"""Sums of log rising factorials, of which the Beta-binomial likelihood of many arms is made.

The rising factorial of x by k is Gamma(x + k) / Gamma(x). Stirling's series is accurate from 10 up, so a smaller x is
raised by 10, and the ten extra factors are divided out.
"""

from tossup._core.lanes cimport dot
from tossup._core.models.special cimport digamma_series, large_log_rising, ten_reciprocals, ten_steps
from tossup._core.vecmath cimport vlog, vlog1p


cdef enum:
    BLOCK = 256


cdef struct Rising:
    # Sums over counts k of log(Gamma(x + k) / Gamma(x)), of its slope in x, and roughly of its curvature.
    double value, slope, curvature


cdef Rising add_risings(double x, const double[::1] counts) noexcept nogil:
    cdef double[BLOCK] values, slopes, curvatures, ones
    cdef double large = x + (10 if x < 10 else 0), k
    cdef Rising total = Rising(0, 0, 0)
    cdef Py_ssize_t start = 0
    cdef int n, i
    while start < counts.shape[0]:
        n = min(BLOCK, counts.shape[0] - start)
        for i in range(n):
            k, ones[i] = counts[start + i], 1
            values[i] = large_log_rising(large, k)
            slopes[i] = vlog1p(k * (1 / large)) + (digamma_series(large + k) - digamma_series(large))
        for i in range(n):  # from digamma(x + 1) = log(x + 1/2)
            k = counts[start + i]
            curvatures[i] = -k * ((2 * x + k) / (x * (x + k)) ** 2 + 1 / ((x + 0.5) * (x + k + 0.5)))
        if x < 10:
            for i in range(n):
                k = counts[start + i]
                values[i] -= vlog(ten_steps(x + k) * (1 / ten_steps(x)))
                slopes[i] -= ten_reciprocals(x + k) - ten_reciprocals(x)
        total.value, total.slope = total.value + dot(values, ones, n), total.slope + dot(slopes, ones, n)
        total.curvature += dot(curvatures, ones, n)
        start += n
    return total


def rising(double x, const double[::1] counts not None):
    """The sum of log(Gamma(x + k) / Gamma(x)) over the counts; its slope in x; and its curvature, to about 2%."""
    cdef Rising total = add_risings(x, counts)
    return total.value, total.slope, total.curvature
