# The quantiles of a difference or a lift of two Student's t arms, at few degrees of freedom.
#
# Each arm is a normal over the root of a chi-squared. Given the first chi-squared's share B of their sum, any linear
# combination of the arms is one t, with the degrees of freedom of both (Ruben, 1960). B is a Beta variable, so the
# Behrens-Fisher distribution is a mixture of t's that differ only in scale. The trapezoid rule takes the mixture over
# the log odds of B, with a lane for each node. Answers are right to QUANTILE_ERROR, or NaN.

from libc.math cimport M_PI, NAN, ceil, copysign, exp, fabs, log, log1p, sqrt

from tossup._core.family cimport STUDENT_T
from tossup._core.integrating.newton cimport MOST_STEPS, CdfDerivatives, step_towards
from tossup._core.lanes cimport LANES, CacheLine, dot, whole_vectors
from tossup._core.models.incomplete cimport BetaShapes, Tails, describe_shapes, find_tails
from tossup._core.vecmath cimport larger, rough_probit, smaller, vexp, vlog1p


cdef extern from *:
    const double DEPTH "23"  # errors of exp(-DEPTH) are allowed in a chance
    # The nodes resolve a normal's frequencies, and these more for the Beta's skew. Found by trial against the sweep.
    const double EXTRA_FREQUENCY "6"
    const double LEAST_DF "5"  # the first guess needs a kurtosis
    const double LEAST_TAIL "2e-3"  # further out, that error would move a quantile too far


cdef enum:
    MOST_NODES = 2 * LANES


cdef struct ScaleMixture:
    # The distribution of W = second - factor * first - shift, in units of the larger scale.
    BetaShapes shapes  # of the one t
    CacheLine aligned
    double weights[MOST_NODES]
    double first_squares[MOST_NODES]  # what each arm adds to the t's squared scale
    double second_squares[MOST_NODES]
    double dfs[2]
    double scales[2]
    double lead  # the second's location less the first's
    double per_lift  # the factor is 1 + per_lift * contrast
    double fall  # how fast W's centre falls as the contrast rises
    int count


cdef inline double reach_of_log_odds(double a, double b) noexcept nogil:
    """How far above its mode the density of a Beta's log odds falls by exp(-DEPTH). Newton's steps stay beyond that."""
    cdef double share = a / (a + b), reach = sqrt(2 * DEPTH * (1 / a + 1 / b)) + DEPTH / b, growth
    for _ in range(2):
        growth = share * (exp(reach) - 1)
        reach -= ((a + b) * log1p(growth) - a * reach - DEPTH) / ((a + b) * (growth + share) / (1 + growth) - a)
    return reach


cdef inline bint prepare_mixture(
    ScaleMixture* mixture, const double* first, const double* second, Py_ssize_t stride, bint is_lift
) noexcept nogil:
    """Lay the nodes, from each arm's df, location and scale. False if the arms do not suit this method."""
    cdef double a = first[0] / 2, b = second[0] / 2, unit = larger(first[2 * stride], second[2 * stride])
    cdef double score = first[stride] / first[2 * stride]
    if smaller(first[0], second[0]) < LEAST_DF:
        return False
    if is_lift and a * log1p(score * score / first[0]) < DEPTH:  # the control might have either sign
        return False
    cdef double below = reach_of_log_odds(b, a), span = below + reach_of_log_odds(a, b)
    cdef double frequency = sqrt(2 * DEPTH / (1 / a + 1 / b)) + EXTRA_FREQUENCY
    cdef double needed = ceil(span * frequency / (2 * M_PI))
    if not 0 < needed <= MOST_NODES:
        return False
    mixture.count = whole_vectors(<int>needed)
    mixture.dfs[0], mixture.dfs[1] = first[0], second[0]
    mixture.scales[0], mixture.scales[1] = first[2 * stride] / unit, second[2 * stride] / unit
    mixture.lead = (second[stride] - first[stride]) / unit
    mixture.per_lift = copysign(1, score) if is_lift else 0
    mixture.fall = (fabs(first[stride]) if is_lift else 1) / unit

    cdef double[MOST_NODES] dfs, ones
    cdef double share = a / (a + b), rest = b / (a + b), step = span / mixture.count, offset, odds, stretch
    cdef int n
    for n in range(mixture.count):
        offset, dfs[n], ones[n] = (n + 0.5) * step - below, 2 * (a + b), 1
        odds = vexp(offset)  # of B, over those at its mode
        stretch = rest + share * odds
        mixture.weights[n] = a * offset - (a + b) * vlog1p(share * (odds - 1))
        mixture.first_squares[n] = mixture.scales[0] * mixture.scales[0] * stretch / odds
        mixture.second_squares[n] = mixture.scales[1] * mixture.scales[1] * stretch
    for n in range(mixture.count):
        mixture.weights[n] = vexp(mixture.weights[n])
    cdef double per_total = 1 / dot(mixture.weights, ones, mixture.count)
    for n in range(mixture.count):
        mixture.weights[n] *= per_total
    describe_shapes(&mixture.shapes, STUDENT_T, dfs, dfs, min(mixture.count, LANES))
    return True


cdef inline void add_nodes(ScaleMixture* mixture, double contrast, int start, CdfDerivatives* total) noexcept nogil:
    """One block's part of the contrast's CDF and its derivatives, by the chain rule through each t's score z."""
    cdef Tails tails
    cdef double[LANES] z, dz, d2z, d3z, cdf, density, slope, curvature
    cdef const double* weights = &mixture.weights[start]
    cdef double df = mixture.dfs[0] + mixture.dfs[1], factor = 1 + mixture.per_lift * contrast
    cdef double gap = mixture.fall * contrast - mixture.lead, fall = mixture.fall, per_lift = mixture.per_lift
    cdef double per_square, per_scale, p, q, height, log_slope, log_bend
    cdef int count = min(mixture.count - start, LANES), n
    for n in range(count):
        per_square = 1 / (factor * factor * mixture.first_squares[start + n] + mixture.second_squares[start + n])
        per_scale, q = sqrt(per_square), per_lift * per_lift * mixture.first_squares[start + n] * per_square
        p = per_lift * factor * q  # p and q are half of the squared scale's two derivatives, as shares of it
        z[n] = copysign(larger(fabs(gap * per_scale), 1e-100), gap)  # the density is divided by it below
        dz[n] = per_scale * (fall - gap * p)
        d2z[n] = per_scale * (gap * (3 * p * p - q) - 2 * fall * p)
        d3z[n] = per_scale * (3 * fall * (3 * p * p - q) + gap * p * (9 * q - 15 * p * p))
        tails.x[n] = df / (df + z[n] * z[n])
        tails.y[n] = z[n] * z[n] * (1 / df) * tails.x[n]
    mixture.shapes.count = count
    find_tails(&mixture.shapes, &tails)
    for n in range(count):
        height, log_slope = tails.moment[n] / fabs(z[n]), -(1 + 1 / df) * z[n] * tails.x[n]
        log_bend = log_slope * log_slope - (1 + 1 / df) * tails.x[n] * (tails.x[n] - tails.y[n])
        cdf[n] = tails.below[n] / 2 if gap < 0 else 1 - tails.below[n] / 2
        density[n] = height * dz[n]
        slope[n] = height * (log_slope * dz[n] * dz[n] + d2z[n])
        curvature[n] = height * (dz[n] * (log_bend * dz[n] * dz[n] + 3 * log_slope * d2z[n]) + d3z[n])
    total.cdf, total.density = total.cdf + dot(weights, cdf, count), total.density + dot(weights, density, count)
    total.slope += dot(weights, slope, count)
    total.curvature += dot(weights, curvature, count)


cdef inline double rough_quantile(const ScaleMixture* mixture, double factor, double z, double* scale) noexcept nogil:
    """W's quantile about its centre, and its scale, as those of the t with its variance and kurtosis (Patil, 1965)."""
    cdef double first = (factor * mixture.scales[0]) ** 2 * mixture.dfs[0] / (mixture.dfs[0] - 2)
    cdef double second = mixture.scales[1] ** 2 * mixture.dfs[1] / (mixture.dfs[1] - 2)
    cdef double fourth = first ** 2 / (mixture.dfs[0] - 4) + second ** 2 / (mixture.dfs[1] - 4)
    cdef double excess = fourth / (first + second) ** 2
    cdef double per_df = excess / (1 + 4 * excess), square = z * z
    scale[0] = sqrt((first + second) * (1 - 2 * per_df))
    return scale[0] * z * (1 + per_df * ((square + 1) / 4 + per_df * (3 + square * (16 + 5 * square)) / 96))


cdef inline double mixture_quantile(ScaleMixture* mixture, double q) noexcept nogil:
    """The contrast's quantile at q, or NaN."""
    cdef double contrast = mixture.lead / mixture.fall, z, scale
    cdef CdfDerivatives here
    cdef int block
    if q == 0.5:  # W is symmetric
        return contrast
    if smaller(q, 1 - q) < LEAST_TAIL:
        return NAN
    z = rough_probit(q)
    for _ in range(3 if mixture.per_lift else 1):  # a lift's own size changes W's scale
        contrast = (mixture.lead + rough_quantile(mixture, 1 + mixture.per_lift * contrast, z, &scale)) / mixture.fall
    for _ in range(MOST_STEPS):
        here = CdfDerivatives(0, 0, 0, 0)
        for block in range((mixture.count + LANES - 1) // LANES):
            add_nodes(mixture, contrast, block * LANES, &here)
        if step_towards(q, here, scale / mixture.fall, &contrast):
            return contrast
    return NAN
