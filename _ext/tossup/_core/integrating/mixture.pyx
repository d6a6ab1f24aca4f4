"""The CDF and quantiles of a mixture: of one pooled arm, or of the contrast of two.

`pooling` writes pooled arms as weighted components, in each of which the arms are independent. The mixture's CDF is the
weighted sum of the components' CDFs, and those come from the methods for pairs, with a lane for each component. Work
that does not depend on the point is done once. A component that the lanes cannot answer gets a fallback.

In the search for a quantile, a component need only be right in proportion to its weight, so Fourier inversion takes
nearly all of them. The search starts from the quantile of a mixture of normals with the same moments.
"""

from cython cimport view
from libc.math cimport INFINITY, M_PI, NAN, exp, expm1, fabs, isnan, log, log1p, sqrt
from libc.stdlib cimport free, malloc

from tossup._core.family cimport BETA, GAMMA, NORMAL, STUDENT_T, Family, parameter_count
from tossup._core.integrating.contrast cimport DIFFERENCE, LEAST_MARGIN, LIFT, MARGINAL, Kind
from tossup._core.integrating.convolution cimport Convolution, convolved_cdf, prepare_convolution
from tossup._core.integrating.fourier cimport FREQUENCY_STEP, bound_error, find_cumulants, invert
from tossup._core.integrating.integrator cimport Sweep, close_sweep, open_sweep
from tossup._core.integrating.mellin cimport (
    Cumulants, Product, Spectrum, cdf_from_spectrum, cumulants_of, find_spectrum, set_ratio, tail_reach,
)
from tossup._core.integrating.one_pair cimport race_one_pair
from tossup._core.integrating.pair_lanes cimport Pairs, close_lanes, is_in_range, load_pairs, place_gap, race_pairs
from tossup._core.integrating.pair_query cimport CHANCE_BELOW, PairQuery, PairResult, QueryQueue, open_queue
from tossup._core.integrating.search cimport (
    FARTHEST, LOG_FLOAT_RANGE, LOG_RANGE, LOG_RESOLUTION, NEAR_MISS, Axis, Problem, solve,
)
from tossup._core.lanes cimport LANES, CacheLine, any_set, dot
from tossup._core.models.columns cimport Operands
from tossup._core.models.incomplete cimport BetaShapes
from tossup._core.models.tails cimport find_chances
from tossup._core.vecmath cimport NORMAL_PEAK, larger, normal_tail, rough_probit, smaller, vexp, vlog
from tossup._core.workspace cimport CACHE_LINE

# Both are far under the 1e-5 to which the components stand for the pooled model.
cdef double TAIL_ERROR = 1e-7  # what a component may add to a CDF's error, as a share of the tail that is sought
cdef double SECANT_ERROR = 2e-8  # the search's tolerance. A good start says nothing of a mixture's curvature
cdef double LOOSEST_ERROR = 1e-3  # the most that a component's own CDF may be out, however little it weighs
cdef int STARTING_STEPS = 5  # of Newton's method on a mixture of normals


cdef enum Method:  # for a component that the lanes leave
    UNTRIED
    BY_CONVOLUTION
    BY_SPECTRUM
    BY_ONE_PAIR


cdef struct Fallback:
    Convolution convolution
    Spectrum spectrum
    double origin, bottom, top  # of the spectrum's logarithm
    Method method


cdef struct ComponentBlock:
    # Up to LANES components.
    Pairs pairs
    Operands arm  # for a marginal
    BetaShapes shapes
    CacheLine aligned
    double weights[LANES]  # 0 in spare lanes
    double centres[LANES]  # of the normals that stand for them while a search finds its start, on its axis
    double deviations[LANES]
    PairQuery query


cdef struct Mixture:
    QueryQueue queue
    Kind kind
    bint logarithmic  # whether the search moves the log of the arm or of the ratio
    ComponentBlock* blocks
    Fallback* fallbacks
    const double* weights
    Py_ssize_t count
    double error  # that each component may add


cdef inline Py_ssize_t block_count(Py_ssize_t components) noexcept nogil:
    return (components + LANES - 1) // LANES


cdef bint load_mixture(Mixture* mixture, const double* parameters) noexcept nogil:
    """Copy the components into blocks of lanes. False if one is past the supported range."""
    cdef QueryQueue* queue = &mixture.queue
    cdef ComponentBlock* block
    cdef Py_ssize_t b, k
    cdef int n, j
    for b in range(block_count(mixture.count)):
        block = &mixture.blocks[b]
        block.query.first = parameters + b * LANES * queue.parameter_step
        block.query.second = block.query.first if mixture.kind == MARGINAL else block.query.first + 1
        block.query.kind, block.query.x[0] = mixture.kind, 0
        block.query.rows = min(LANES, mixture.count - b * LANES)
        queue.waiting[0], queue.count, queue.lanes = block.query, 1, block.query.rows
        load_pairs(&block.pairs, queue)
        for n in range(block.pairs.count):
            block.weights[n] = mixture.weights[b * LANES + n] if n < block.query.rows else 0
            if not is_in_range(&block.pairs, n):
                return False
        if mixture.kind == MARGINAL:
            for j in range(parameter_count(queue.family)):
                block.arm.parameters[j] = block.pairs.first.parameters[j]
        block.arm.is_fresh = True
    for k in range(mixture.count):
        mixture.fallbacks[k].method = UNTRIED
    return True


cdef void race_roughly(Pairs* pairs, const double* weights, double error) noexcept nogil:
    """Answer by Fourier inversion each component whose weighted error would be under `error`.

    Where the point is over half a period out, the chance is taken as 0 or 1. For arms that are nearly normal,
    Bernstein's inequality bounds the mass that is so misread, or that the period folds.
    """
    cdef double[LANES] scores, suits, below, above, overshoot
    cdef double half_period = M_PI / FREQUENCY_STEP, z, skew, bound
    cdef int n
    bound_error(&pairs.gap, &pairs.first, &pairs.second, pairs.family, INFINITY, pairs.count)
    for n in range(pairs.count):
        scores[n] = fabs(pairs.gap.mean[n]) / pairs.gap.deviation[n]
        z, skew = larger(scores[n], 2 * half_period - scores[n]), 4 * sqrt(pairs.gap.roughness[n])
        bound = vexp(-z * z / (2 * (1 + skew * z / 3))) + pairs.gap.error[n]
        suits[n] = 1.0 if weights[n] * bound < error else 0.0
    if not any_set(suits, pairs.count):
        return
    find_cumulants(&pairs.first, pairs.family, pairs.count)
    find_cumulants(&pairs.second, pairs.family, pairs.count)
    invert(&pairs.gap, &pairs.first, &pairs.second, pairs.family, pairs.count, below, above, overshoot)
    for n in range(pairs.count):
        below[n] = below[n] if scores[n] < half_period else 1.0 if pairs.gap.mean[n] < 0 else 0.0
    close_lanes(pairs, suits, below, above, overshoot)


cdef Method prepare_fallback(
    Fallback* fallback, const Mixture* mixture, const PairQuery* query, double error
) noexcept nogil:
    """Choose a method for a component that the lanes left, and do the work that all points share."""
    cdef Family family = mixture.queue.family
    cdef Py_ssize_t stride = mixture.queue.stride
    cdef Product ratio
    if family in (BETA, GAMMA) and prepare_convolution(
        &fallback.convolution, family, query.first, query.second, stride, mixture.kind
    ):
        return BY_CONVOLUTION
    if family != BETA or mixture.kind != LIFT:
        return BY_ONE_PAIR
    set_ratio(&ratio, family, query.second, query.first, stride)
    cdef Cumulants c = cumulants_of(&ratio)
    fallback.origin = log(ratio.size)
    fallback.bottom = c.mean - tail_reach(&c, c.low_rate, -log(error))
    fallback.top = c.mean + tail_reach(&c, c.high_rate, -log(error))
    if c.rounding < error and find_spectrum(&fallback.spectrum, &ratio, fallback.top - fallback.bottom, error):
        return BY_SPECTRUM
    return BY_ONE_PAIR


cdef double fallback_cdf(const Mixture* mixture, Py_ssize_t k, double x) noexcept nogil:
    """The CDF of component k at x, or NaN."""
    cdef PairQuery query = mixture.blocks[k // LANES].query
    cdef Fallback* fallback = &mixture.fallbacks[k]
    cdef PairResult found
    cdef double w, error
    query.first += k % LANES * mixture.queue.parameter_step
    query.second, query.x[0] = query.first + 1, x
    found.below = NAN
    if fallback.method == UNTRIED and mixture.error > 0:
        error = smaller(mixture.error / mixture.weights[k], LOOSEST_ERROR)
        fallback.method = prepare_fallback(fallback, mixture, &query, error)
    if fallback.method == BY_CONVOLUTION:
        found.below = convolved_cdf(&fallback.convolution, x)
    elif fallback.method == BY_SPECTRUM:
        w = log1p(x) - fallback.origin
        if w < fallback.bottom:
            found.below = 0
        elif w > fallback.top:
            found.below = 1
        else:
            found.below = cdf_from_spectrum(&fallback.spectrum, w).cdf
    if isnan(found.below) and not race_one_pair(&mixture.queue, &query, &found):
        return NAN
    return found.below


cdef double mixture_cdf(const Mixture* mixture, double x) noexcept nogil:
    cdef Family family = mixture.queue.family
    cdef bint is_exact = family == NORMAL or (family == GAMMA and mixture.kind == LIFT)
    cdef ComponentBlock* block
    cdef Pairs* pairs
    cdef double total = 0
    cdef Py_ssize_t b
    cdef int n
    for b in range(block_count(mixture.count)):
        block, pairs = &mixture.blocks[b], &mixture.blocks[b].pairs
        for n in range(pairs.count):
            block.arm.x[n], pairs.x[0][n], pairs.is_open[n] = x, x, mixture.kind != MARGINAL
        if mixture.kind == MARGINAL:
            find_chances(family, &block.arm, &block.shapes, False, pairs.gap.below, pairs.count)
            block.arm.is_fresh = False
        else:
            place_gap(pairs, pairs.x[0])
            if mixture.error > 0 and not is_exact:
                race_roughly(pairs, block.weights, mixture.error)
            if any_set(pairs.is_open, pairs.count):
                race_pairs(pairs)
        for n in range(block.query.rows):
            if pairs.is_open[n]:
                pairs.gap.below[n] = fallback_cdf(mixture, b * LANES + n, x)
            total += block.weights[n] * pairs.gap.below[n]
    return smaller(1, larger(0, total))


cdef inline double value_at(const Mixture* mixture, double w) noexcept nogil:
    if not mixture.logarithmic:
        return w
    return exp(w) if mixture.kind == MARGINAL else expm1(w)


cdef double cdf_on_axis(const void* subject, double w) noexcept nogil:
    cdef const Mixture* mixture = <const Mixture*>subject
    return mixture_cdf(mixture, value_at(mixture, w))


cdef double place_normals(Mixture* mixture, double* mean) noexcept nogil:
    """Stand a normal in for each component. Return the deviation of their mixture, and write its mean."""
    cdef const Pairs* pairs
    cdef ComponentBlock* block
    cdef double[LANES] gaps, squares
    cdef double has_pivot = mixture.kind != MARGINAL, first, second, unit, origin, total = 0, variance = 0
    cdef Py_ssize_t b
    cdef int n
    for b in range(block_count(mixture.count)):
        block, pairs = &mixture.blocks[b], &mixture.blocks[b].pairs
        for n in range(pairs.count):
            first, second = has_pivot * pairs.first.deviation[n], pairs.second.deviation[n]
            unit = larger(fabs(pairs.first.mean[n]), first) if mixture.kind == LIFT else 1
            if mixture.logarithmic:
                first, second = first / pairs.first.mean[n], second / pairs.second.mean[n]
                block.centres[n] = vlog(pairs.second.mean[n] / unit) + (first * first - second * second) / 2
                unit = 1
            else:
                block.centres[n] = (pairs.second.mean[n] - has_pivot * pairs.first.mean[n]) / unit
            block.deviations[n] = sqrt(first * first + second * second) / unit
        origin = mixture.blocks[0].centres[0]
        for n in range(pairs.count):
            gaps[n] = block.centres[n] - origin
            squares[n] = gaps[n] * gaps[n] + block.deviations[n] * block.deviations[n]
        total += dot(block.weights, gaps, pairs.count)
        variance += dot(block.weights, squares, pairs.count)
    mean[0] = origin + total
    return sqrt(variance - total * total)


cdef double normals_probit(const Mixture* mixture, double w, double* slope) noexcept nogil:
    """Return the probit of the normals' mixed CDF at w, and write its slope."""
    cdef const ComponentBlock* block
    cdef double[LANES] chances, densities
    cdef double z, cdf = 0, density = 0
    cdef Py_ssize_t b
    cdef int n
    for b in range(block_count(mixture.count)):
        block = &mixture.blocks[b]
        for n in range(block.pairs.count):
            z = (w - block.centres[n]) * (1 / block.deviations[n])
            chances[n] = normal_tail(smaller(fabs(z), 30), &densities[n])
            chances[n] = 1 - chances[n] if z > 0 else chances[n]
            densities[n] *= 1 / block.deviations[n]
        cdf += dot(block.weights, chances, block.pairs.count)
        density += dot(block.weights, densities, block.pairs.count)
    z = rough_probit(cdf)
    slope[0] = density / (NORMAL_PEAK * vexp(-z * z / 2))
    return z


cdef void replace_by_quantiles(Mixture* mixture, double* points, Py_ssize_t count) noexcept nogil:
    cdef double mean, deviation = place_normals(mixture, &mean), tail = 0.5, target, w, slope, miss
    cdef Problem problem = Problem(
        cdf_on_axis, mixture, Axis(True, -LOG_RANGE, LOG_RANGE, LOG_RESOLUTION), SECANT_ERROR, SECANT_ERROR)
    cdef Py_ssize_t k
    if not mixture.logarithmic:
        problem.axis = Axis(False, -FARTHEST, FARTHEST, larger(LEAST_MARGIN * deviation, exp(-LOG_FLOAT_RANGE)))
    for k in range(count):
        tail = smaller(tail, smaller(points[k], 1 - points[k]))
    mixture.error = TAIL_ERROR * tail
    for k in range(count):
        target = rough_probit(points[k])
        w = mean + deviation * target
        for _ in range(STARTING_STEPS):
            miss = target - normals_probit(mixture, w, &slope)
            slope = larger(slope, 0.1 / deviation)
            w += smaller(larger(miss / slope, -deviation), deviation)
            if fabs(miss) < NEAR_MISS:
                break
        points[k] = value_at(mixture, solve(&problem, target, w, slope))


def evaluate(
    Family family, const double[:, :, ::view.contiguous] parameters not None, const double[::1] weights not None,
    const Py_ssize_t[::1] starts not None, double[:, ::1] points not None, Kind kind, bint of_quantiles,
):
    """Replace each point by the CDF or the quantile there, of one arm or of a second's contrast with it; or by NaN.

    `parameters` has axes (parameter, component, arm). Each row of points has the components from its start to the next.
    """
    cdef Py_ssize_t size = sizeof(double), most = 0, row, k
    cdef bint valid = (
        BETA <= family <= STUDENT_T and parameters.shape[0] >= parameter_count(family)
        and weights.shape[0] == parameters.shape[1] and starts.shape[0] == points.shape[0] + 1
        and kind in (DIFFERENCE, LIFT, MARGINAL) and parameters.shape[2] == (1 if kind == MARGINAL else 2))
    if valid:
        for row in range(points.shape[0]):
            valid &= 0 <= starts[row] < starts[row + 1] <= weights.shape[0]
            most = max(most, starts[row + 1] - starts[row])
    if not valid:
        raise ValueError("the arrays' shapes do not agree")
    if points.shape[1] == 0:
        return

    cdef Mixture mixture
    cdef Sweep sweep
    cdef char* memory = <char*>malloc(CACHE_LINE + block_count(most) * sizeof(ComponentBlock) + most * sizeof(Fallback))
    if memory == NULL or not open_sweep(&sweep, 2):
        free(memory)
        raise MemoryError
    mixture.blocks = <ComponentBlock*>(memory + (CACHE_LINE - <size_t>memory % CACHE_LINE))
    mixture.fallbacks = <Fallback*>(mixture.blocks + block_count(most))
    mixture.kind = kind
    mixture.logarithmic = family in (BETA, GAMMA) and kind != DIFFERENCE
    mixture.error = 0
    open_queue(&mixture.queue, CHANCE_BELOW, family, parameters.strides[0] // size, &sweep)
    mixture.queue.parameter_step = parameters.strides[1] // size
    with nogil:
        for row in range(points.shape[0]):
            mixture.weights, mixture.count = &weights[starts[row]], starts[row + 1] - starts[row]
            valid = load_mixture(&mixture, &parameters[0, starts[row], 0])
            if valid and of_quantiles:
                replace_by_quantiles(&mixture, &points[row, 0], points.shape[1])
                continue
            for k in range(points.shape[1]):
                points[row, k] = mixture_cdf(&mixture, points[row, k]) if valid else NAN
    close_sweep(&sweep)
    free(memory)
