# Elementary functions that a C compiler can inline and vectorise. Unlike libm's, they have no calls, tables or
# branches.
#
# Each reduces its argument to a short range, often by working on the bits of the double, and evaluates a polynomial
# there. The polynomials are Chebyshev fits (mpmath.chebyfit). Their even and odd terms are summed apart, so that the
# CPU can overlap the two chains. Each function is good to a few units in the last place, unless it is named `rough`.
#
# A leading `v` marks the vectorising form of a libm function. Arguments are not checked: models/special.pxd has forms
# that take any float.

from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_PI_2, M_PI_4, copysign, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef extern from *:
    const double HALF_LOG_2PI "0.9189385332046728"
    const double TWO_TO_64 "18446744073709551616.0"
    const double TINY "1e-300"  # just above the subnormal floats, whose logarithm `vlog` cannot take
    const double NORMAL_PEAK "0.3989422804014327"  # the standard normal density at 0
    const double CENTRAL_GAP "0.015"  # within it, the terms that `central_score` leaves out are rounding
    const double TWO_TO_52 "4503599627370496.0"  # From here up, every double is a whole number.
    # Adding this, 1.5 * 2**52, rounds to a whole number and leaves that in the low bits.
    const double ROUNDER "6755399441055744.0"
    # This part of log(2) has so few bits that its product with an exponent is exact.
    const double LN2_HIGH "0.6931471803691238"
    const double LN2_LOW "1.9082149292705877e-10"  # This is the rest of log(2).
    const double EXP_MINUS_100 "3.720075976020836e-44"


cdef inline uint64_t to_bits(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline int take_lowest_bit(uint64_t* bits) noexcept nogil:
    """Clear the lowest bit that is set, and return its position, which is read from its exponent as a double."""
    cdef uint64_t lowest = bits[0] & (0 - bits[0])
    bits[0] ^= lowest
    return (to_bits(<double><long long>lowest) >> 52 & 0x7FF) - 1023


cdef inline double larger(double x, double y) noexcept nogil:
    """The maximum in one instruction, unlike fmax. It gives y if either is NaN."""
    return x if x > y else y


cdef inline double smaller(double x, double y) noexcept nogil:
    return x if x < y else y


cdef inline bint all_within(const double* values, Py_ssize_t size, double least, double most) noexcept nogil:
    """Whether all values lie from `least` to `most`, which NaN never does.

    It tests whether clipping changes any bits, since older vectors cannot count comparisons. Adding 0 turns -0 into 0.
    """
    cdef uint64_t faults = 0
    cdef Py_ssize_t i
    for i in range(size):
        faults |= to_bits(smaller(larger(values[i], least), most) + 0.0) ^ to_bits(values[i] + 0.0)
    return faults == 0


cdef inline double whole_part(double x) noexcept nogil:
    """floor(x) for x >= 0, which older vectors have no instruction for."""
    cdef double nearest = x if x > TWO_TO_52 else (x + TWO_TO_52) - TWO_TO_52
    return nearest - 1 if nearest > x else nearest


cdef inline double split_exponential(double x, uint64_t* exponent) noexcept nogil:
    """Write exp(x) as (1 + result) * 2**k, with k in the place of a float's exponent."""
    cdef double shifted = x * M_LOG2E + ROUNDER
    cdef double k = shifted - ROUNDER
    cdef double r = x - k * LN2_HIGH - k * LN2_LOW
    cdef double r2 = r * r
    cdef double even = 0.5000000000000001 + r2 * (0.04166666666662413 + r2 * (
        0.0013888888917213717 + r2 * (2.4801521295954376e-05 + r2 * 2.7620088445409746e-07)))
    cdef double odd = 0.16666666666666669 + r2 * (0.008333333333330062 + r2 * (
        0.00019841269863053618 + r2 * (2.7557268459997064e-06 + r2 * 2.510038549551032e-08)))
    exponent[0] = to_bits(shifted) << 52
    return r + r2 * (even + r * odd)


cdef inline double vexp(double x) noexcept nogil:
    """exp(x) for x <= 709. Results too small to be normal numbers are 0, as is that of NaN."""
    cdef uint64_t exponent
    cdef double excess = split_exponential(x, &exponent)
    cdef double result = from_bits(to_bits(1 + excess) + exponent)
    return result if x > -708 else 0


cdef inline double vexpm1(double x) noexcept nogil:
    """exp(x) - 1 for x <= 709. That of NaN is -1."""
    cdef uint64_t exponent
    cdef double excess = split_exponential(x, &exponent)
    cdef double power = from_bits(to_bits(1) + exponent)
    return power * excess + (power - 1) if x > -708 else -1


cdef inline double times_exp(double factor, double x) noexcept nogil:
    """factor * exp(x) for x <= 0, down to the least subnormal float."""
    cdef double scaled = factor * vexp(x + 100 if x < -600 else x)
    return scaled * EXP_MINUS_100 if x < -600 else scaled


cdef inline double split_exponent(double x, double* exponent) noexcept nogil:
    """Write a positive normal x as m * 2**exponent with m in [sqrt(1/2), sqrt(2)), and return m - 1."""
    cdef uint64_t root_half = 0x3FE6A09E667F3BCDULL
    cdef uint64_t bits = to_bits(x) + (0x3FF0000000000000ULL - root_half)
    exponent[0] = from_bits((bits >> 52) | 0x4330000000000000ULL) - (TWO_TO_52 + 1023)
    return from_bits((bits & 0x000FFFFFFFFFFFFFULL) + root_half) - 1


cdef inline double reduced_log1pmx(double f) noexcept nogil:
    """log(1 + f) - f on the range of split_exponent, from log(1 + f) = 2 atanh(f / (2 + f))."""
    cdef double s = f / (2 + f)
    cdef double z = s * s
    cdef double z2 = z * z
    cdef double even = 0.666666666666667 + z2 * (
        0.28571428626031065 + z2 * (0.18182889786191042 + z2 * 0.14616721179861816))
    cdef double odd = 0.3999999999989938 + z2 * (0.2222221112572281 + z2 * 0.15331699633543858)
    return s * (z * (even + z * odd) - f)


cdef inline double vlog(double x) noexcept nogil:
    """log(x) for a positive normal x."""
    cdef double exponent
    cdef double f = split_exponent(x, &exponent)
    return exponent * M_LN2 + (f + reduced_log1pmx(f))


cdef inline double any_log(double x) noexcept nogil:
    """log(x) for any finite x >= 0. A tiny x is first scaled up by a power of two."""
    cdef double shift = 64 if x < TINY else 0
    cdef double result = vlog(x * (TWO_TO_64 if x < TINY else 1)) - shift * M_LN2
    return result if x > 0 else -INFINITY


cdef inline double vlog1p(double x) noexcept nogil:
    """log(1 + x) for finite x > -1."""
    cdef double exponent
    cdef double f = split_exponent(1 + x, &exponent)
    f = x if exponent == 0 else f
    return exponent * M_LN2 + (f + reduced_log1pmx(f))


cdef inline double vlog1pmx(double x) noexcept nogil:
    """log(1 + x) - x for finite x > -1, with full relative accuracy near 0."""
    cdef double exponent
    cdef double f = split_exponent(1 + x, &exponent)
    f = x if exponent == 0 else f
    return (exponent * M_LN2 + (f - x)) + reduced_log1pmx(f)


cdef inline double log_less_tangent(double ratio, double excess) noexcept nogil:
    """log(ratio) - excess, which is the logarithm less its tangent at 1.

    The ratio is positive, and `excess` is ratio - 1. The caller works that out separately, without cancellation.
    """
    cdef double exponent
    cdef double f = split_exponent(ratio * (TWO_TO_64 if ratio < TINY else 1), &exponent)
    exponent -= 64 if ratio < TINY else 0
    f = excess if exponent == 0 else f
    return (exponent * M_LN2 + (f - excess)) + reduced_log1pmx(f)


cdef inline void sincos_quarter_turns(double x, double* sine, double* cosine) noexcept nogil:
    """Write the sine and cosine of x * pi / 2, for x from -1/2 to 1/2."""
    cdef double z = x * x
    sine[0] = x * (1.5707963267948966 + z * (-0.6459640975062443 + z * (0.07969262624604301 + z * (
        -0.004681754132340976 + z * (0.0001604411507421909 + z * (
            -3.59864335298231e-06 + z * 5.633933781537854e-08))))))
    cosine[0] = 1 + z * (-1.2337005501361697 + z * (0.2536695079010478 + z * (
        -0.020863480763340773 + z * (0.0009192602745468447 + z * (
            -2.5202039028029178e-05 + z * (4.710678405505227e-07 - z * 6.329396344967424e-09))))))


cdef inline void sincos_turns(double turns, double* sine, double* cosine) noexcept nogil:
    """Write the sine and cosine of 2 * pi * turns, for up to 2**51 turns. The errors are absolute."""
    cdef double s, c
    sincos_quarter_turns(turns - ((turns + ROUNDER) - ROUNDER), &s, &c)
    # That was a quarter of the angle, so double it twice.
    s, c = 2 * s * c, 1 - 2 * s * s
    sine[0], cosine[0] = 2 * s * c, 1 - 2 * s * s


cdef inline double angle_of(double x, double y, double* excess) noexcept nogil:
    """atan(y / x) in the first quadrant. `excess` gets the angle less y / x, with relative accuracy."""
    cdef double eighth = 0.41421356237309503  # tan(pi / 8): the point is turned to within that of an axis
    cdef bint is_low = y <= eighth * x, is_high = x < eighth * y
    cdef double r = (y if is_low else -x if is_high else y - x) / (x if is_low else y if is_high else y + x)
    cdef double z = r * r
    cdef double z2 = z * z
    cdef double even = -0.3333333333333333 + z2 * (-0.1428571428466518 + z2 * (-0.0909090457366906 + z2 * (
        -0.06664509989818045 + z2 * (-0.05085383488842831 - z2 * 0.019174543572021332))))
    cdef double odd = 0.19999999999995513 + z2 * (0.11111111015146714 + z2 * (0.07692183087342026 + z2 * (
        0.058581362519061465 + z2 * 0.03922974453661223)))
    cdef double bent = r * z * (even + z * odd)
    cdef double angle = (0 if is_low else M_PI_2 if is_high else M_PI_4) + (r + bent)
    excess[0] = bent if is_low else angle - y / x
    return angle


cdef inline void vsincos(uint64_t turn, double* sine, double* cosine) noexcept nogil:
    """A point on the unit circle. Uniform bits in `turn` give a uniform angle; the lowest 10 are unused."""
    # 52 bits give an angle in (-pi/4, pi/4), one bit swaps the axes, and one bit turns the point round.
    cdef double x = from_bits((turn << 2 >> 12) | 0x3FF0000000000000ULL) - 1.5 + 1.1102230246251565e-16
    cdef double s, c
    sincos_quarter_turns(x, &s, &c)
    cdef uint64_t flip = turn & 0x8000000000000000ULL
    cdef uint64_t swap = (to_bits(s) ^ to_bits(c)) & (0 - (turn >> 62 & 1))
    sine[0] = from_bits(to_bits(s) ^ swap ^ flip)
    cosine[0] = from_bits(to_bits(c) ^ swap ^ flip)


cdef inline double mills_ratio(double z) noexcept nogil:
    """P(Z > z) exp(z**2 / 2), for z from 0 to 40."""
    cdef double t = 4 / (4 + z)
    cdef double y = t - 0.5
    cdef double y2 = y * y
    cdef double even = 0.18882128260393788 + y2 * (0.38713740074220454 + y2 * (0.24158629956544475 + y2 * (
        -0.055675077982822535 + y2 * (0.008534038824578396 + y2 * (-0.0004885420093767514 + y2 * (
            0.0007335958557196543 + y2 * (-0.0025690303266551716 + y2 * (0.0043358479842538775 + y2 * (
                -0.004904941225438139 + y2 * 0.003031170540567359)))))))))
    cdef double odd = 0.3039483209859454 + y2 * (0.37304371591958574 + y2 * (0.06032151170068264 + y2 * (
        -0.052186188776785325 + y2 * (0.029580093773710264 + y2 * (-0.01799299951831561 + y2 * (
            0.01211198847103406 + y2 * (-0.008278451745759073 + y2 * (0.004698059972891274 + y2 * (
                -0.0009683089690697016 - y2 * 0.0011067327078184575)))))))))
    return t * (even + y * odd) if z > 0 else 0.5


cdef inline double normal_tail(double z, double* density) noexcept nogil:
    """P(Z > z) for z >= 0, and the density there."""
    cdef double fall = vexp(-z * z / 2)
    density[0] = NORMAL_PEAK * fall
    return fall * mills_ratio(z)


cdef inline double rough_score(double log_tail) noexcept nogil:
    """The z whose upper tail, of at most 1/2, has this logarithm; within 5e-4 (Abramowitz and Stegun, 26.2.23)."""
    cdef double t = sqrt(-2 * log_tail)
    cdef double z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return z + 1.0100667546808495e-07  # the constant closes the gap at 1/2


cdef inline double rough_probit(double p) noexcept nogil:
    """A smooth, increasing approximation to the normal quantile, within 5e-4."""
    cdef double tail = larger(smaller(p, 1 - p), 1e-15)  # a smaller one is a CDF's rounding
    return copysign(rough_score(vlog(tail)), p - 0.5)


cdef inline double newton_step(double miss, double bend, double twist) noexcept nogil:
    """The root of x + bend x**2 / 2 + twist x**3 / 6 = miss, to third order in the miss."""
    return miss * (1 - miss * (bend / 2 - miss * (bend * bend / 2 - twist / 6)))


cdef inline double refined_score(double z, double log_tail) noexcept nogil:
    """Make `rough_score` exact, by one step on the log of the tail."""
    cdef double ratio = mills_ratio(z)
    cdef double hazard = NORMAL_PEAK / ratio, miss = (vlog(ratio) - z * z / 2 - log_tail) * (ratio / NORMAL_PEAK)
    return z + newton_step(miss, hazard - z, (hazard - z) * (2 * hazard - z) - 1)


cdef inline double central_score(double gap) noexcept nogil:
    """The normal quantile at 1/2 + gap, with relative accuracy, for a gap within CENTRAL_GAP."""
    cdef double w = gap / NORMAL_PEAK
    cdef double w2 = w * w
    return w * (1 + w2 * (1.0 / 6 + w2 * (7.0 / 120 + w2 * (127.0 / 5040 + w2 * (4369.0 / 362880)))))


cdef inline double normal_quantile(double p) noexcept nogil:
    """The standard normal's quantile, for p strictly between 0 and 1."""
    cdef double log_tail = any_log(smaller(p, 1 - p))
    cdef double z = copysign(refined_score(rough_score(log_tail), log_tail), p - 0.5)
    return central_score(p - 0.5) if fabs(p - 0.5) < CENTRAL_GAP else z


cdef inline double stirling_series(double x) noexcept nogil:
    """log Gamma(x) less Stirling's formula, for x >= 10.

    This is the only copy of the real series. `stirling_error` in integrating/pearson.pxd extends it below 10 for one
    number, and `add_stirling_errors` in models/special.pxd does so for lanes. integrating/mellin.pxd sums it at complex
    arguments.
    """
    cdef double r = 1 / x
    cdef double z = r * r
    return r * (1.0 / 12 - z * (1.0 / 360 - z * (
        1.0 / 1260 - z * (1.0 / 1680 - z * (1.0 / 1188 - z * (691.0 / 360360))))))
