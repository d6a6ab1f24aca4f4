# Functions of any float, NaN and the infinities included, for models that users write. Those built on
# `vecmath` vectorise. The Gamma functions are for x > 0; `reflected` extends them.

from libc.math cimport INFINITY, M_PI, NAN, exp, fabs, floor, fmod, log, rint, sin, tan

from tossup._core.vecmath cimport (
    HALF_LOG_2PI, NORMAL_PEAK, any_log, larger, mills_ratio, smaller, stirling_series, vexp, vexpm1, vlog, vlog1p,
)


cdef inline double exponential(double x) noexcept nogil:
    cdef double result = vexp(x)
    return result if x <= 709 else x + INFINITY


cdef inline double logarithm(double x) noexcept nogil:
    cdef double result = any_log(x)
    return NAN if x < 0 else result if x < INFINITY else x


cdef inline double log_one_plus(double x) noexcept nogil:
    cdef double result = vlog1p(x)
    result = result if x > -1 else -INFINITY if x == -1 else NAN
    return x if x == INFINITY else result


cdef inline double exp_minus_one(double x) noexcept nogil:
    cdef double result = vexpm1(x)
    return result if x <= 709 else x + INFINITY


cdef inline double expit(double x) noexcept nogil:
    cdef double small = vexp(-fabs(x))
    return (1 if x >= 0 else small if x < 0 else x) / (1 + small)


cdef inline double softplus(double x) noexcept nogil:
    """log(1 + exp(x))."""
    return larger(0, x) + vlog1p(vexp(-fabs(x)))


cdef inline double maximum(double x, double y) noexcept nogil:
    """NaN if either is, as in NumPy."""
    return x if (x > y) | (x != x) else y


cdef inline double log_add_exp(double x, double y) noexcept nogil:
    return maximum(x, y) + vlog1p(vexp(-fabs(x - y)))


cdef inline double remainder(double x, double y) noexcept nogil:
    """With the sign of y, as in Python."""
    cdef double rest = fmod(x, y)
    return rest + y if rest != 0 and (rest < 0) != (y < 0) else rest


cdef inline double floor_divide(double x, double y) noexcept nogil:
    """By the exact remainder, as in Python: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
    cdef double rest = fmod(x, y)
    return rint((x - rest) / y) - (rest != 0 and (rest < 0) != (y < 0)) if y != 0 else x / y


cdef inline double power(double x, double y, double log_size) noexcept nogil:
    cdef double size = exponential(y * log_size)
    cdef double signed_size = NAN if y != floor(y) else size if y == 2 * floor(y / 2) else -size
    return 1 if (y == 0) | (x == 1) else signed_size if x < 0 else size


cdef inline double ten_steps(double x) noexcept nogil:
    """x (x + 1) ... (x + 9), in pairs: (x + j) (x + 9 - j) = q + j (9 - j)."""
    cdef double q = x * (x + 9)
    return q * (q + 8) * (q + 14) * (q + 18) * (q + 20)


cdef inline void add_stirling_errors(const double* x, double sign, double* out, int count) noexcept nogil:
    """Add or subtract log Gamma(x) less Stirling's formula, for x from 1e-20 up. Under 10, x is raised by 10."""
    cdef double recurrence, square
    cdef long long small = 0
    cdef int n
    for n in range(count):
        out[n] += sign * stirling_series(x[n] + (10 if x[n] < 10 else 0))
        small += x[n] < 10
    if not small:
        return
    for n in range(count):  # in logs of ratios, since a difference of logs would lose a digit
        square = (x[n] + 10) * (x[n] + 10)
        recurrence = (x[n] - 0.5) * vlog(1 + 10 / x[n]) - vlog(
            ten_steps(x[n]) * exp(10) / (square * square * square * square * square))
        out[n] += sign * (recurrence if x[n] < 10 else 0)


cdef inline double log_gamma(double x) noexcept nogil:
    """Under 10, x is raised by 10 for Stirling's series."""
    cdef double large = x + (10 if x < 10 else 0), recurrence = any_log(ten_steps(x))
    cdef double stirling = (large - 0.5) * vlog(large) - large + HALF_LOG_2PI + stirling_series(large)
    return stirling - (recurrence if x < 10 else 0) if x < INFINITY else x


cdef inline double large_log_rising(double x, double k) noexcept nogil:
    """`log_rising` for x >= 10."""
    return (x - 0.5) * vlog1p(k * (1 / x)) + k * (vlog(x + k) - 1) + (stirling_series(x + k) - stirling_series(x))


cdef inline double log_rising(double x, double k) noexcept nogil:
    """log Gamma(x + k) - log Gamma(x), which keeps its digits however large x is."""
    cdef double large = x + (10 if x < 10 else 0), recurrence = any_log(ten_steps(x + k)) - any_log(ten_steps(x))
    cdef double stirling = large_log_rising(large, k)
    return stirling - (recurrence if x < 10 else 0) if (x > 0) & (k >= 0) else NAN


cdef inline double ten_reciprocals(double x) noexcept nogil:
    """1 / x + 1 / (x + 1) + ... + 1 / (x + 9), in the same pairs."""
    cdef double q = x * (x + 9)
    return (2 * x + 9) * (1 / q + (2 * q + 22) / ((q + 8) * (q + 14)) + (2 * q + 38) / ((q + 18) * (q + 20)))


cdef inline double digamma_series(double x) noexcept nogil:
    """digamma(x) - log(x), for x >= 10."""
    cdef double r = 1 / x
    cdef double z = r * r
    return -r / 2 - z * (1.0 / 12 - z * (1.0 / 120 - z * (
        1.0 / 252 - z * (1.0 / 240 - z * (1.0 / 132 - z * (691.0 / 32760))))))


cdef inline double digamma(double x) noexcept nogil:
    cdef double large = x + (10 if x < 10 else 0), recurrence = ten_reciprocals(x)
    return logarithm(large) + digamma_series(large) - (recurrence if x < 10 else 0)


cdef inline double trigamma(double x) noexcept nogil:
    cdef double recurrence = 0
    while 0 < x < 20:
        recurrence += 1 / (x * x)
        x += 1
    cdef double r = 1 / x
    cdef double z = r * r
    return recurrence + r + z / 2 + r * z * (1.0 / 6 - z * (1.0 / 30 - z * (1.0 / 42 - z * (1.0 / 30))))


cdef inline double reflected(int derivative, double x) noexcept nogil:
    """log |Gamma| or one of its first two derivatives, at x <= 0, by Euler's reflection formula."""
    cdef double angle = M_PI * (x - floor(x))
    if derivative == 0:
        return log(M_PI / sin(angle)) - log_gamma(1 - x)
    if derivative == 1:
        return digamma(1 - x) - M_PI / tan(angle)
    return (M_PI / sin(angle)) ** 2 - trigamma(1 - x)


cdef inline double log_normal_cdf(double x) noexcept nogil:
    """From 40 deviations out, where `mills_ratio` ends, its asymptotic series is good to the last digit."""
    cdef double size = fabs(x), z = 1 / (x * x)
    cdef double series = NORMAL_PEAK * (1 - z * (1 - 3 * z * (1 - 5 * z * (1 - 7 * z * (1 - 9 * z))))) / size
    cdef double ratio = mills_ratio(smaller(size, 40)) if size < 40 else series
    return vlog1p(-ratio * vexp(-x * x / 2)) if x > 0 else logarithm(ratio) - x * x / 2
