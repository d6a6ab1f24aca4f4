# The families of distributions, each reduced to the same few numbers. They are all that the sweep knows about them.
#
# Beta, Gamma, normal, Student's t and inverse Gamma are Pearson distributions. For each density f there is a quadratic
# v, called its Stein kernel, with
#
#     (v f)' = (mean - x) f.
#
# That gives two things. The square root of v(x) is the distance over which f changes near x, which we call its local
# scale and use to size panels. And v(x) f(x) is the partial moment E[X - mean; X > x], from which losses follow.
#
# Lengths here are in standard units, which are multiples of `scale`, and x is measured from the centre. The centre is
# the mean, wherever there is one.
#
# A Hurdle is not a Pearson distribution. Its v only starts the search for a quantile, and hurdle.pxd has its density.

from libc.math cimport INFINITY, M_PI, exp, expm1, fabs, log, sqrt

from tossup._core.family cimport BETA, GAMMA, HURDLE, INVERSE_GAMMA, NORMAL, STUDENT_T, Family
from tossup._core.vecmath cimport log_less_tangent, larger, reduced_log1pmx, smaller, stirling_series, vlog1p, vlog1pmx


cdef extern from *:
    const double TAIL "27.7"  # mass under exp(-TAIL) = 1e-12 is left out of each tail
    # The supported range. Beyond MAX_SHAPE, rounding the mean to a double moves it by 1e-10 deviations.
    const double MIN_SHAPE "1e-6"
    const double MAX_SHAPE "1e12"
    const double MAX_ORDERS "1e20"  # a Hurdle's shape, which is vast if every order is the same
    const double MIN_DF "0.25"
    const double MAX_SIZE "1e100"
    const double MAX_LOC_TO_SCALE "1e18"
    # The Stein kernel of Student's t divides by df - 1, and ours by df plus this. That keeps panels clear of the poles
    # at +-i sqrt(df), and their growth geometric, however heavy the tails.
    const double T_EXTRA_DF "20.0"
    const double LARGEST_EXPONENT "600.0"  # A reach is capped at about exp of this, so that it stays finite.


cdef struct Side:
    # The part of a distribution below its centre, or the part above it.
    double bound  # the end of the support, in the caller's units; it may be infinite
    double shape  # the density goes as distance ** (shape - 1) at a finite bound
    double span  # from the centre to the bound
    double reach  # from the centre to where the tail stops mattering


cdef struct Pearson:
    Family family
    Side low, high
    double loc  # the centre, where there is no bound to measure it from
    double scale
    double df  # or the shape of an inverse Gamma, as in a Hurdle
    double a, b  # a Hurdle's. An inverse Gamma is a over a Gamma variable whose mean is 1
    double concentration  # a + b for Beta, 1 for the other positive families, else 0
    double v0, v1, v2  # the squared local scale at x from the centre is v0 + v1 x + v2 x**2
    double amplitude, log_correction  # v f at the centre is amplitude * exp(log_correction)


cdef inline double stirling_error(double x) noexcept nogil:
    """log Gamma(x) less Stirling's formula, for any x > 0. It keeps normalisers exact at large counts."""
    cdef double shifted = x, product = 1, recurrence = 0
    if x < 10:
        while shifted < 10:
            product *= shifted
            shifted += 1
        recurrence = (shifted - 0.5) * log(shifted) - (x - 0.5) * log(x) - (shifted - x) - log(product)
    return recurrence + stirling_series(shifted)


cdef inline double bernstein_reach(double variance, double skew, double tail) noexcept nogil:
    """Solve x**2 / (2 (variance + skew x / 3)) = tail, the exponent of Bernstein's inequality."""
    cdef double pull = larger(skew, 0) * (tail * (1.0 / 3))
    return pull + sqrt(pull * pull + 2 * tail * variance)


cdef inline double hurdle_reach(const Pearson* dist, bint upward, double tail) noexcept nogil:
    """A Hurdle's reach, from those of its two factors. The upper one is of the tail that matters to the mean."""
    # Weighting a Hurdle by its value raises its a by 1, and lowers its shape by 1.
    cdef double a = dist.a + upward, n = a + dist.b, k = dist.df - upward, side = 1 if upward else -1
    cdef double variance = a / n * dist.b / n / (n + 1), lean = side * 2 * (dist.b - a) / n / (n + 2)
    cdef double chance = a / n + side * bernstein_reach(variance, lean, tail)
    cdef double gamma_value = k * exp(-sqrt(2 * tail / k) - tail / k) if upward else k + bernstein_reach(k, 2, tail)
    return side * (smaller(larger(chance, 0), 1) * (1 + dist.b / dist.a) * (dist.df - 1) / gamma_value - 1)


cdef inline double reach_of(const Pearson* dist, double side, double tail) noexcept nogil:
    """How far above the centre, or with a `side` of -1 below it, the mass beyond is under exp(-tail)."""
    if dist.family == STUDENT_T:  # P(T > x) is less than (1 + x**2 / df) ** (-df / 2), the bivariate t's radial tail
        return sqrt(dist.df * expm1(smaller(2 * tail / dist.df, LARGEST_EXPONENT)))
    if dist.family == HURDLE:
        return hurdle_reach(dist, side * dist.v1 > 0, tail)
    if dist.family == INVERSE_GAMMA and side * dist.v1 > 0:
        return dist.a * exp(smaller(sqrt(2 * tail / dist.df) + tail / dist.df, LARGEST_EXPONENT)) - 1
    if dist.family == INVERSE_GAMMA:
        return 1 - dist.a / (1 + bernstein_reach(dist.df, 2, tail) / dist.df)
    # Bernstein's inequality holds for Beta with these two constants (Skorski, 2023), as it does for Gamma.
    return bernstein_reach(dist.v0 / (1 - dist.v2), side * 2 * dist.v1 / (1 - 2 * dist.v2), tail)


cdef inline Side unbounded(double bound) noexcept nogil:
    """A side whose bound is infinite. As for any side, `describe` fills in the reach."""
    return Side(bound=bound, shape=1, span=INFINITY, reach=0)


cdef inline void describe_beta(Pearson* dist, double a, double b) noexcept nogil:
    cdef double n = a + b
    cdef double per_n = 1 / n
    cdef double spread = (a * per_n) * (b * per_n)
    dist.low = Side(bound=0, shape=a, span=a * per_n, reach=0)
    dist.high = Side(bound=1, shape=b, span=b * per_n, reach=0)
    dist.loc, dist.scale, dist.concentration = 0, 1, n
    dist.v0, dist.v1, dist.v2 = spread * per_n, (b - a) * per_n * per_n, -per_n
    dist.amplitude = sqrt(dist.v0 * (0.5 / M_PI))
    dist.log_correction = stirling_error(n) - stirling_error(a) - stirling_error(b)


cdef inline void describe_gamma(Pearson* dist, double shape, double rate) noexcept nogil:
    dist.low = Side(bound=0, shape=shape, span=shape, reach=0)
    dist.high = unbounded(INFINITY)
    dist.loc, dist.scale, dist.concentration = 0, 1 / rate, 1
    dist.v0, dist.v1, dist.v2 = shape, 1, 0
    dist.amplitude = sqrt(shape * (0.5 / M_PI))
    dist.log_correction = -stirling_error(shape)


cdef inline void describe_symmetric(Pearson* dist, double loc, double scale) noexcept nogil:
    dist.low, dist.high = unbounded(-INFINITY), unbounded(INFINITY)
    dist.loc, dist.scale, dist.concentration = loc, scale, 0
    dist.v0, dist.v1, dist.v2 = 1, 0, 0
    dist.amplitude, dist.log_correction = sqrt(0.5 / M_PI), 0


cdef inline void describe_student_t(Pearson* dist, double df, double loc, double scale) noexcept nogil:
    describe_symmetric(dist, loc, scale)
    dist.df = df
    dist.v2 = 1 / (df + T_EXTRA_DF)
    dist.v0 = df * dist.v2
    dist.log_correction = (
        stirling_error((df + 1) / 2) - stirling_error(df / 2) + df / 2 * vlog1pmx(1 / df))


cdef inline void describe_hurdle(Pearson* dist, double a, double b, double shape, double scale) noexcept nogil:
    cdef double chance = b / a / (a + b + 1), order = 1 / larger(shape - 2, 1)  # relative variances
    dist.low = Side(bound=0, shape=a, span=1, reach=0)
    dist.high = unbounded(INFINITY)
    dist.loc, dist.scale, dist.concentration = 0, a / (a + b) * scale / (shape - 1), 1
    dist.a, dist.b, dist.df = a, b, shape
    dist.v0, dist.v1, dist.v2 = chance + order, chance + order, 0
    dist.amplitude = sqrt(a * b / (a + b) * shape) * (0.5 / M_PI)
    dist.log_correction = stirling_error(a + b) - stirling_error(a) - stirling_error(b) - stirling_error(shape)


cdef inline bint has_mean(const Pearson* dist) noexcept nogil:
    """Whether there is a mean to measure from.

    That of an inverse Gamma is too far above its mass, if its shape is within MIN_SHAPE of 1.
    """
    if dist.family == INVERSE_GAMMA:
        return dist.df > 1 + MIN_SHAPE
    return dist.family != STUDENT_T or dist.df > 1


cdef inline bint has_heavy_tail(const Pearson* dist) noexcept nogil:
    return dist.family == STUDENT_T or dist.family == INVERSE_GAMMA


cdef inline void describe_inverse_gamma(Pearson* dist, double shape, double scale) noexcept nogil:
    """The unit is the mean, if there is one. The true v is x**2 / (shape - 1), but this v only starts a search."""
    dist.low = Side(bound=0, shape=1, span=1, reach=0)
    dist.high = unbounded(INFINITY)
    dist.loc, dist.concentration, dist.df = 0, 1, shape
    dist.a = (shape - 1) / shape if has_mean(dist) else 1
    dist.scale = scale / (shape * dist.a)
    dist.v0, dist.v1, dist.v2 = dist.a * dist.a / shape, 2 * dist.a / (shape + 4), 0
    dist.amplitude, dist.log_correction = sqrt(shape * (0.5 / M_PI)), -stirling_error(shape)


cdef inline double inverse_gamma_exponent(const Pearson* dist, double x) noexcept nogil:
    """log(x f / amplitude), at a distance x from the inverse Gamma's bound."""
    cdef double gamma_value = dist.a / x
    return dist.log_correction + dist.df * log_less_tangent(gamma_value, gamma_value - 1)


cdef inline double hurdle_mean(const double* values, Py_ssize_t stride) noexcept nogil:
    return values[0] / (values[0] + values[stride]) * values[3 * stride] / (values[2 * stride] - 1)


cdef inline bint is_shape(double x) noexcept nogil:
    return (x >= MIN_SHAPE) & (x <= MAX_SHAPE)


cdef inline bint is_size(double x) noexcept nogil:
    return (x >= 1 / MAX_SIZE) & (x <= MAX_SIZE)


cdef inline bint is_loc_and_scale(double loc, double scale) noexcept nogil:
    return is_size(scale) & (fabs(loc) <= MAX_LOC_TO_SCALE * scale)


cdef inline bint is_supported(Family family, const double* values, Py_ssize_t stride) noexcept nogil:
    """Whether an arm's parameters, `stride` apart, lie in the supported range."""
    if family == BETA:
        return is_shape(values[0]) & is_shape(values[stride])
    if family == GAMMA:
        return is_shape(values[0]) & is_size(values[stride])
    if family == INVERSE_GAMMA:
        return (values[0] >= MIN_DF) & is_shape(values[0]) & is_size(values[stride])
    if family == NORMAL:
        return is_loc_and_scale(values[0], values[stride])
    if family == STUDENT_T:
        return MIN_DF <= values[0] <= MAX_SIZE and is_loc_and_scale(values[stride], values[2 * stride])
    return is_shape(values[0]) and is_shape(values[stride]) and 2 < values[2 * stride] <= MAX_ORDERS and is_size(
        values[3 * stride])


cdef inline bint describe(Pearson* dist, Family family, const double* values, Py_ssize_t stride) noexcept nogil:
    """Fill `dist` from positive parameters, `stride` apart. False if they are past the supported range."""
    dist.family = family
    if family == BETA:
        describe_beta(dist, values[0], values[stride])
    elif family == GAMMA:
        describe_gamma(dist, values[0], values[stride])
    elif family == NORMAL:
        describe_symmetric(dist, values[0], values[stride])
    elif family == STUDENT_T:
        describe_student_t(dist, values[0], values[stride], values[2 * stride])
    elif family == INVERSE_GAMMA:
        describe_inverse_gamma(dist, values[0], values[stride])
    else:
        describe_hurdle(dist, values[0], values[stride], values[2 * stride], values[3 * stride])
    dist.low.reach, dist.high.reach = reach_of(dist, -1, TAIL), reach_of(dist, 1, TAIL)
    return is_supported(family, values, stride)


cdef inline void mirror(Pearson* dist) noexcept nogil:
    """Turn the distribution of X into that of -X."""
    dist.low, dist.high = dist.high, dist.low
    dist.low.bound, dist.high.bound = -dist.low.bound, -dist.high.bound
    dist.loc, dist.v1 = -dist.loc, -dist.v1


cdef inline double side_exponent(const Side* side, double inward, double to_bound) noexcept nogil:
    """shape * (log(1 + t) - t), where t = inward / span: one bound's part of log(v f) (Loader, 2000)."""
    if side.span == INFINITY:
        return 0
    cdef double t = inward / side.span
    if -0.29 < t < 0.41:
        return side.shape * reduced_log1pmx(t)
    return side.shape * (log(to_bound / side.span) - t)


cdef inline double log_moment(const Pearson* dist, double x, double below, double above) noexcept nogil:
    """log(v f / amplitude) at x from the centre, which is `below` and `above` from the bounds.

    Student's t takes v = 1 here, since its Stein kernel exists only for df > 1.
    """
    if dist.family == STUDENT_T:
        return dist.log_correction - (dist.df + 1) / 2 * vlog1p(x * x / dist.df)
    if dist.family == NORMAL:
        return -x * x / 2
    return dist.log_correction + side_exponent(&dist.low, x, below) + side_exponent(&dist.high, -x, above)


cdef inline double log_density(const Pearson* dist, double x, double below, double above) noexcept nogil:
    """The log density, with the arguments of `log_moment`. It does not serve a Hurdle."""
    if dist.family == INVERSE_GAMMA:
        return inverse_gamma_exponent(dist, smaller(below, above)) + log(dist.amplitude / smaller(below, above))
    cdef double per_v = dist.concentration * (1 / below + 1 / above) if dist.concentration else 1
    return log_moment(dist, x, below, above) + log(dist.amplitude * per_v)
