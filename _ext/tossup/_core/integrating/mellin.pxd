# A Beta or a Hurdle arm, or the ratio of two, from the characteristic function of its logarithm W.
#
# That function is the Mellin transform of the arm, and it is exact at any counts. For the logarithm of a Gamma variable
# of shape x, it is Gamma(x + i t) / Gamma(x). For a Beta(a, b), it is that of shape a over that of shape a + b. A
# Hurdle's order brings one more factor, at -t.
#
# Gil-Pelaez's (1951) formula inverts the function on evenly spaced frequencies. With a spacing of 2 pi / period, that
# misreads only the mass that is over a period away from the point. The frequencies go on until the function has died
# away. Beside a bound at 1 it dies too slowly, and there is then no answer.

from libc.math cimport INFINITY, M_PI, NAN, fabs, sqrt

from tossup._core.family cimport HURDLE, Family
from tossup._core.integrating.newton cimport MOST_STEPS, CdfDerivatives, cornish_fisher, step_towards
from tossup._core.integrating.pair_query cimport CHANCE_ERROR, QUANTILE_ERROR
from tossup._core.lanes cimport VECTOR, CacheLine, vector_total
from tossup._core.vecmath cimport (
    angle_of, larger, rough_probit, smaller, stirling_series, sincos_turns, vexp, vlog, vlog1p,
)


cdef extern from *:
    # All quantiles within a 95% interval share one inversion, so none depends on which others are asked with it.
    const double USUAL_TAIL "0.025"


cdef enum:
    MOST_FREQUENCIES = 256
    LARGE_SHAPE = 8  # from here up, five terms of Stirling's series are right to 2e-13
    VAST_SHAPE = 1000  # and from here, one term is
    VAST_TO_FREQUENCY = 256  # with a shape that many times the frequency, three terms give its angle and its length


cdef struct Product:
    # exp(W) is `size` times the product of (G / shape) ** power over Gamma variables G, with a lane for each. One whose
    # `side` is -1 is divided out of the characteristic function, and spare lanes have a side of 0.
    CacheLine aligned
    double shape[VECTOR]
    double power[VECTOR]
    double side[VECTOR]
    int count
    double size


cdef struct Cumulants:
    # Rough cumulants of W - log(size).
    double mean, deviation, skewness, kurtosis
    double low_rate, high_rate  # at which its two tails fall away
    double rounding  # the error in a chance that the factors' cancellation brings


cdef struct Spectrum:
    # The characteristic function of W - log(size), at the frequencies (k + 1/2) * spacing.
    CacheLine aligned
    double real[MOST_FREQUENCIES]
    double imaginary[MOST_FREQUENCIES]
    double spacing
    int count


cdef struct Inversion:
    # All that quantiles need, out to a tail on each side.
    Spectrum spectrum
    Cumulants cumulants
    double tail
    double least, most  # the points that the period serves
    bint is_found


cdef inline void start_product(Product* product) noexcept nogil:
    """Make it the empty product, which is 1. The vast shapes keep the spare lanes' arithmetic finite."""
    cdef int n
    for n in range(VECTOR):
        product.shape[n], product.power[n], product.side[n] = 1e30, 0, 0
    product.count, product.size = 0, 1


cdef inline void add_factor(Product* product, double shape, double power, double side) noexcept nogil:
    product.shape[product.count], product.power[product.count], product.side[product.count] = shape, power, side
    product.count += 1


cdef inline void multiply(
    Product* product, Family family, const double* parameters, Py_ssize_t stride, double power
) noexcept nogil:
    """Multiply the product by an arm, or with a power of -1 by its reciprocal."""
    cdef double a = parameters[0], total = a + parameters[stride], size = a / total
    add_factor(product, a, power, 1)
    add_factor(product, total, power, -1)
    if family == HURDLE:
        add_factor(product, parameters[2 * stride], -power, 1)
        size *= parameters[3 * stride] / parameters[2 * stride]
    product.size = product.size * size if power > 0 else product.size / size


cdef inline void set_ratio(
    Product* ratio, Family family, const double* top, const double* bottom, Py_ssize_t stride
) noexcept nogil:
    """Make it the ratio of two arms, from their parameters."""
    start_product(ratio)
    multiply(ratio, family, top, stride, 1)
    multiply(ratio, family, bottom, stride, -1)


cdef inline Cumulants cumulants_of(const Product* product) noexcept nogil:
    """Rough cumulants, from the approximation digamma(x + 1) = log(x + 1/2) and its derivatives."""
    cdef double[VECTOR] means, variances, thirds, fourths, sizes
    cdef double near, far, sign, variance
    cdef Cumulants found
    cdef int n
    for n in range(VECTOR):
        near, far, sign = 1 / product.shape[n], 1 / (product.shape[n] + 0.5), product.side[n] * product.power[n]
        means[n], sizes[n] = sign * (vlog1p(near / 2) - near), near * near + far
        variances[n], thirds[n] = product.side[n] * sizes[n], -sign * (2 * near * near * near + far * far)
        fourths[n] = product.side[n] * (6 * (near * near) * (near * near) + 2 * far * far * far)
    variance = vector_total(variances)
    found.mean, found.deviation = vector_total(means), sqrt(variance)
    found.skewness = vector_total(thirds) / (variance * found.deviation)
    found.kurtosis = vector_total(fourths) / (variance * variance)
    found.rounding = 1e-15 * vector_total(sizes) / variance + 2e-16 / found.deviation
    found.low_rate = found.high_rate = INFINITY
    for n in range(product.count):
        if product.power[n] > 0:
            found.low_rate = smaller(found.low_rate, product.shape[n])
        else:
            found.high_rate = smaller(found.high_rate, product.shape[n])
    return found


cdef inline double tail_reach(const Cumulants* c, double rate, double depth) noexcept nogil:
    """Beyond this from the mean, a tail with that rate has under exp(-depth), by Bernstein's inequality."""
    return c.deviation * sqrt(2 * depth) + depth / rate


cdef struct FrequencyBlock:
    # The function at one vector of frequencies, as exp(modulus + i phase) times a complex factor.
    CacheLine aligned
    double t[VECTOR]
    double modulus[VECTOR]
    double phase[VECTOR]
    double real[VECTOR]
    double imaginary[VECTOR]


cdef inline void add_large_gamma(FrequencyBlock* block, double shape, double power, double side) noexcept nogil:
    """Stirling's formula for log(Gamma(shape + i t) / Gamma(shape)) - i t log(shape), where nothing large cancels."""
    cdef double per_shape = 1 / shape, at_zero = stirling_series(shape)
    cdef double t, slope, log_length, angle, excess, x, y, u, v, real, imaginary
    cdef int n
    for n in range(VECTOR):
        t, slope = block.t[n], block.t[n] * per_shape
        log_length, angle = vlog1p(slope * slope) / 2, angle_of(1, slope, &excess)
        x = per_shape / (1 + slope * slope)  # x + i y is 1 / (shape + i t), and u + i v its square
        y = -slope * x
        u, v = x * x - y * y, 2 * x * y
        real, imaginary = u * (1.0 / 1188) - 1.0 / 1680, v * (1.0 / 1188)
        real, imaginary = real * u - imaginary * v + 1.0 / 1260, real * v + imaginary * u
        real, imaginary = real * u - imaginary * v - 1.0 / 360, real * v + imaginary * u
        real, imaginary = real * u - imaginary * v + 1.0 / 12, real * v + imaginary * u
        block.modulus[n] += side * ((shape - 0.5) * log_length - t * angle + (real * x - imaginary * y - at_zero))
        block.phase[n] += side * power * (shape * excess - angle / 2 + t * log_length + (real * y + imaginary * x))


cdef inline void add_vast_gamma(FrequencyBlock* block, double shape, double power, double side) noexcept nogil:
    """`add_large_gamma` by power series in t / shape. It serves the trials of an arm with few successes."""
    cdef double per_shape = 1 / shape, t, slope, square, log_length, excess, correction
    cdef int n
    for n in range(VECTOR):
        t, slope = block.t[n], block.t[n] * per_shape
        square = slope * slope
        log_length = square * (0.5 - square * (0.25 - square * (1.0 / 6)))
        excess = -slope * square * (1.0 / 3 - square * (0.2 - square * (1.0 / 7)))
        correction = per_shape * (1.0 / 12) * slope * (1 - square)
        block.modulus[n] += side * ((shape - 0.5) * log_length - t * (slope + excess) - slope * correction)
        block.phase[n] += side * power * (shape * excess - (slope + excess) / 2 + t * log_length - correction)


cdef inline void add_gamma(FrequencyBlock* block, double shape, double power, double side) noexcept nogil:
    """Multiply one Gamma factor into the block. A small shape is raised first, by Gamma(x + 1) = x Gamma(x)."""
    cdef double[VECTOR] real, imaginary
    cdef double raised = shape, at_zero = 1, x, y, scale, drift
    cdef int n
    if shape >= VAST_SHAPE and shape >= VAST_TO_FREQUENCY * block.t[VECTOR - 1]:
        add_vast_gamma(block, shape, power, side)
        return
    if shape >= LARGE_SHAPE:
        add_large_gamma(block, shape, power, side)
        return
    for n in range(VECTOR):
        real[n], imaginary[n] = 1, 0
    while raised < LARGE_SHAPE:
        for n in range(VECTOR):
            x, y = real[n], imaginary[n]
            real[n], imaginary[n] = x * raised - y * block.t[n], x * block.t[n] + y * raised
        at_zero, raised = at_zero * raised, raised + 1
    drift = side * power * vlog(raised / shape)
    for n in range(VECTOR):
        scale = at_zero / (real[n] * real[n] + imaginary[n] * imaginary[n]) if side > 0 else 1 / at_zero
        x, y = scale * real[n], -side * power * scale * imaginary[n]
        block.real[n], block.imaginary[n] = (
            block.real[n] * x - block.imaginary[n] * y, block.real[n] * y + block.imaginary[n] * x)
        block.phase[n] += drift * block.t[n]
    add_large_gamma(block, raised, power, side)


cdef inline bint find_spectrum(Spectrum* spectrum, const Product* product, double period, double error) noexcept nogil:
    """Tabulate the characteristic function until it is under `error`, after which it only falls.

    It returns False if that takes too many frequencies.
    """
    cdef FrequencyBlock block
    cdef double size, sine, cosine, last
    cdef int start, k, n
    spectrum.spacing, spectrum.count = 2 * M_PI / period, 0
    while spectrum.count < MOST_FREQUENCIES:
        start = spectrum.count
        for n in range(VECTOR):
            block.t[n] = (start + n + 0.5) * spectrum.spacing
            block.modulus[n], block.phase[n], block.real[n], block.imaginary[n] = 0, 0, 1, 0
        for k in range(product.count):
            add_gamma(&block, product.shape[k], product.power[k], product.side[k])
        for n in range(VECTOR):
            size = vexp(block.modulus[n])
            sincos_turns(block.phase[n] * (0.5 / M_PI), &sine, &cosine)
            spectrum.real[start + n] = size * (block.real[n] * cosine - block.imaginary[n] * sine)
            spectrum.imaginary[start + n] = size * (block.real[n] * sine + block.imaginary[n] * cosine)
        spectrum.count += VECTOR
        last = fabs(spectrum.real[spectrum.count - 1]) + fabs(spectrum.imaginary[spectrum.count - 1])
        if last < error:
            return True
    return False


cdef inline void shifted_at(const Spectrum* spectrum, int k, double w, double* real, double* imaginary) noexcept nogil:
    """Write the characteristic function of W - w, at frequency k."""
    cdef double sine, cosine
    sincos_turns((k + 0.5) * (spectrum.spacing * w * (0.5 / M_PI)), &sine, &cosine)
    real[0] = spectrum.real[k] * cosine + spectrum.imaginary[k] * sine
    imaginary[0] = spectrum.imaginary[k] * cosine - spectrum.real[k] * sine


cdef inline CdfDerivatives cdf_from_spectrum(const Spectrum* spectrum, double w) noexcept nogil:
    """The CDF and its derivatives at w, by Gil-Pelaez's formula."""
    cdef double[VECTOR] cdf, density, slope, curvature
    cdef double real, imaginary, k, h = spectrum.spacing
    cdef int vector, n
    for n in range(VECTOR):
        cdf[n] = density[n] = slope[n] = curvature[n] = 0
    for vector in range(spectrum.count // VECTOR):
        for n in range(VECTOR):
            shifted_at(spectrum, vector * VECTOR + n, w, &real, &imaginary)
            k = vector * VECTOR + n + 0.5
            cdf[n], density[n] = cdf[n] + imaginary / k, density[n] + real
            slope[n], curvature[n] = slope[n] + k * imaginary, curvature[n] - k * k * real
    return CdfDerivatives(
        0.5 - vector_total(cdf) / M_PI, vector_total(density) * (h / M_PI),
        vector_total(slope) * (h * h / M_PI), vector_total(curvature) * (h * h * h / M_PI))


cdef inline double guess_quantile(const Cumulants* c, double q) noexcept nogil:
    return c.mean + c.deviation * cornish_fisher(rough_probit(q), c.skewness, c.kurtosis)


cdef inline void prepare_inversion(Inversion* inversion, const Product* product, double tail) noexcept nogil:
    """Find a spectrum that serves all quantiles from `tail` to 1 - `tail`.

    Where a tail is that low, the density is at least about the tail over a deviation. That turns the error allowed in a
    quantile into one in the CDF.
    """
    cdef Cumulants c = cumulants_of(product)
    cdef double error = larger(QUANTILE_ERROR * tail / 2, CHANCE_ERROR / 100), depth = -vlog(error)
    cdef double bottom = c.mean - tail_reach(&c, c.low_rate, depth), top = c.mean + tail_reach(&c, c.high_rate, depth)
    cdef double period = larger(top - guess_quantile(&c, tail), guess_quantile(&c, 1 - tail) - bottom)
    period += c.deviation * (0.1 + c.kurtosis * depth / 20)  # room for the guesses' errors
    inversion.cumulants, inversion.tail, inversion.least, inversion.most = c, tail, top - period, bottom + period
    inversion.is_found = c.rounding < error and find_spectrum(&inversion.spectrum, product, period, 10 * error)


cdef inline double product_quantile(Inversion* inversion, const Product* product, double q) noexcept nogil:
    """The quantile of W - log(size), or NaN.

    The inversion is reused if it was prepared for the same tail. Before the first call, set its tail to NaN.
    """
    cdef double tail = smaller(smaller(q, 1 - q), USUAL_TAIL)
    if not fabs(tail - inversion.tail) < 1e-15:  # two ends of an interval differ by rounding
        prepare_inversion(inversion, product, tail)
    cdef double w = guess_quantile(&inversion.cumulants, q)
    if not inversion.is_found:
        return NAN
    for _ in range(MOST_STEPS):
        if step_towards(q, cdf_from_spectrum(&inversion.spectrum, w), inversion.cumulants.deviation, &w):
            return w if inversion.least <= w <= inversion.most else NAN
    return NAN
