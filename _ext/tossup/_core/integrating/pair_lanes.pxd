# The methods that take many pairs at once, one in each lane: `fourier`, `series` and the incomplete Beta function.
#
# W is as in pair_query.pxd. A lane is open while it needs an answer. Each method works on all lanes, and closes those
# for which its error is small enough. Every lane does the same arithmetic on its own numbers, so an answer never
# depends on the queries beside it.

from libc.math cimport INFINITY, NAN, copysign, fabs

from tossup._core.family cimport BETA, GAMMA, INVERSE_GAMMA, NORMAL, STUDENT_T, Family
from tossup._core.integrating.contrast cimport LIFT
from tossup._core.integrating.fourier cimport (
    FARTHEST_SCORE, ArmLanes, Gap, bound_error, describe_arms, expand_quantile, find_cumulants, invert, measure_gap,
)
from tossup._core.integrating.integrator cimport SMALL_CHANCE
from tossup._core.integrating.newton cimport LAST_STEP
from tossup._core.integrating.pair_query cimport (
    CHANCE_ERROR, LARGEST_QUANTILE, MOST_POINTS, QUANTILE_ERROR, PairQuery, QueryQueue,
)
from tossup._core.integrating.series cimport Table, race_by_series
from tossup._core.lanes cimport LANES, CacheLine, any_set, pad, whole_vectors
from tossup._core.models.incomplete cimport BetaShapes, Tails, describe_shapes, find_odds, find_tails
from tossup._core.vecmath cimport NORMAL_PEAK, larger, normal_quantile, smaller, vexp


cdef extern from *:
    const double ROUGH_ERROR "1e-2"  # in deviations: a quantile within this is a good start for the sweep
    const double ONE_SIGNED "9"  # the deviations from 0 at which an unbounded arm can divide a lift
    const double LARGEST_ODDS "1e290"  # Beyond this or its reciprocal, the smaller share of two Gammas could underflow.
    const double SMALLEST_ODDS "1e-290"


cdef enum:
    MOST_NEWTON_STEPS = 4  # in each of the two stages of `quantiles_by_fourier`


cdef struct Pairs:
    ArmLanes first, second
    Gap gap
    CacheLine aligned
    double x[MOST_POINTS][LANES]
    double per_lift[LANES]  # W's factor is 1 + per_lift * contrast, and its shift is the contrast if per_lift is 0
    double is_open[LANES]  # whether the lane still needs an answer
    Family family
    int count  # in whole vectors


cdef struct QuantileLanes:
    CacheLine aligned
    double found[MOST_POINTS][LANES]  # or where it is not known, a guess or NaN
    double is_known[MOST_POINTS][LANES]
    double rates[MOST_POINTS][LANES]  # how fast the guess moves with the probability


cdef inline void gather(double* lanes, const double* values, Py_ssize_t step, int rows) noexcept nogil:
    cdef int n
    for n in range(rows):
        lanes[n] = values[n * step]


cdef inline void load_pairs(Pairs* pairs, const QueryQueue* queue) noexcept nogil:
    """Copy the waiting queries into lanes, describe their arms, and open every lane."""
    cdef const PairQuery* query
    cdef Py_ssize_t stride = queue.stride, step = queue.parameter_step
    cdef double least = ONE_SIGNED if queue.family in (NORMAL, STUDENT_T) else 0, mean
    cdef int parameters = 3 if queue.family == STUDENT_T else 2, n = 0, i, j, k
    pairs.family, pairs.count = queue.family, whole_vectors(queue.lanes)
    for i in range(queue.count):
        query = &queue.waiting[i]
        for j in range(parameters):
            gather(&pairs.first.parameters[j][n], query.first + j * stride, step, query.rows)
            gather(&pairs.second.parameters[j][n], query.second + j * stride, step, query.rows)
        for k in range(n, n + query.rows):
            pairs.per_lift[k] = query.kind == LIFT
        for j in range(queue.points):
            for k in range(n, n + query.rows):
                pairs.x[j][k] = query.x[j]
        n += query.rows
    for j in range(parameters):
        pad(pairs.first.parameters[j], n)
        pad(pairs.second.parameters[j], n)
    for j in range(queue.points):
        pad(pairs.x[j], n)
    pad(pairs.per_lift, n)
    describe_arms(&pairs.first, pairs.family, pairs.count)
    describe_arms(&pairs.second, pairs.family, pairs.count)
    for n in range(pairs.count):
        # A lift divides by |first|, so it takes the first arm's sign. If that is in doubt, NaN keeps every method off
        # the lane.
        mean = pairs.first.mean[n]
        mean = copysign(1, mean) if fabs(mean) > least * pairs.first.deviation[n] else NAN
        pairs.per_lift[n] = mean if pairs.per_lift[n] else 0
        pairs.is_open[n] = 1


cdef inline void place_gap(Pairs* pairs, const double* contrast) noexcept nogil:
    """Set W's factor and shift, so that W < 0 just when the contrast is under the given one."""
    cdef int n
    for n in range(pairs.count):
        pairs.gap.factor[n] = 1 + pairs.per_lift[n] * contrast[n]
        pairs.gap.shift[n] = contrast[n] if pairs.per_lift[n] == 0 else 0
    measure_gap(&pairs.gap, &pairs.first, &pairs.second, pairs.count)


cdef inline bint is_in_range(const Pairs* pairs, int n) noexcept nogil:
    return smaller(pairs.first.deviation[n], pairs.second.deviation[n]) > 0


cdef inline void race_by_fourier(Pairs* pairs) noexcept nogil:
    cdef double[LANES] suits, below, above, overshoot
    cdef double least = -1 if pairs.family == NORMAL else SMALL_CHANCE
    cdef int n
    bound_error(&pairs.gap, &pairs.first, &pairs.second, pairs.family, FARTHEST_SCORE, pairs.count)
    for n in range(pairs.count):
        suits[n] = pairs.is_open[n] if pairs.gap.error[n] <= CHANCE_ERROR else 0
    if not any_set(suits, pairs.count):
        return
    find_cumulants(&pairs.first, pairs.family, pairs.count)
    find_cumulants(&pairs.second, pairs.family, pairs.count)
    invert(&pairs.gap, &pairs.first, &pairs.second, pairs.family, pairs.count, below, above, overshoot)
    for n in range(pairs.count):
        suits[n] = suits[n] if smaller(below[n], above[n]) > least else 0
    close_lanes(pairs, suits, below, above, overshoot)


cdef inline void close_lanes(
    Pairs* pairs, const double* is_answered, const double* below, const double* above, const double* overshoot
) noexcept nogil:
    """Keep the results of the lanes that are answered, and close them."""
    cdef int n
    for n in range(pairs.count):
        pairs.gap.below[n] = below[n] if is_answered[n] else pairs.gap.below[n]
        pairs.gap.above[n] = above[n] if is_answered[n] else pairs.gap.above[n]
        pairs.gap.overshoot[n] = overshoot[n] if is_answered[n] else pairs.gap.overshoot[n]
        pairs.is_open[n] -= is_answered[n]


cdef inline void race_betas(Pairs* pairs) noexcept nogil:
    """Answer the Beta pairs that are neither shifted nor scaled, by `series`."""
    cdef Table table
    cdef double[LANES] below, above, overshoot
    cdef double lead
    cdef int n
    for n in range(pairs.count):
        table.is_open[n] = pairs.is_open[n] if pairs.x[0][n] == 0 else 0
    if not any_set(table.is_open, pairs.count):
        return
    for n in range(pairs.count):
        table.a[n], table.b[n] = pairs.first.parameters[0][n], pairs.first.parameters[1][n]
        table.c[n], table.d[n] = pairs.second.parameters[0][n], pairs.second.parameters[1][n]
    race_by_series(&table, below, above, overshoot, pairs.count)
    for n in range(pairs.count):
        table.is_open[n] = 1.0 if below[n] == below[n] else 0.0  # NaN is unequal to itself
        lead = table.b[n] * table.c[n] - table.a[n] * table.d[n]
        lead /= (table.a[n] + table.b[n]) * (table.c[n] + table.d[n])
        pairs.gap.mean[n] = lead if table.is_open[n] else pairs.gap.mean[n]  # rates near 1 have too few digits for it
    close_lanes(pairs, table.is_open, below, above, overshoot)


cdef inline void race_gammas(Pairs* pairs) noexcept nogil:
    """Answer the Gamma pairs that are not shifted.

    With their rates taken out, the second's share of their sum is a Beta variable.
    """
    cdef BetaShapes shapes
    cdef Tails tails
    cdef double[LANES] suits, overshoot
    cdef double odds, trailing
    cdef bint is_suitable
    cdef int n
    for n in range(pairs.count):
        odds = pairs.gap.factor[n] * (pairs.second.parameters[1][n] / pairs.first.parameters[1][n])
        is_suitable = (pairs.gap.shift[n] == 0) & (odds > SMALLEST_ODDS) & (odds < LARGEST_ODDS) & is_in_range(pairs, n)
        suits[n] = pairs.is_open[n] if is_suitable else 0
        tails.y[n] = 1 / (1 + odds)
        tails.x[n] = odds * tails.y[n]
    if not any_set(suits, pairs.count):
        return
    describe_shapes(&shapes, BETA, pairs.second.parameters[0], pairs.first.parameters[0], pairs.count)
    find_tails(&shapes, &tails)
    for n in range(pairs.count):
        trailing = tails.below[n] if pairs.gap.mean[n] > 0 else tails.above[n]
        overshoot[n] = tails.moment[n] * (1 / pairs.first.parameters[1][n] + 1 / pairs.second.parameters[1][n])
        overshoot[n] = larger(overshoot[n] - fabs(pairs.gap.mean[n]) * trailing, 0)
        suits[n] = suits[n] if 1e-15 * tails.moment[n] <= CHANCE_ERROR else 0  # from rounding the odds
    close_lanes(pairs, suits, tails.below, tails.above, overshoot)


cdef inline void race_pairs(Pairs* pairs) noexcept nogil:
    """Fill in the rest of a gap that is placed at the first point, and close the lanes that have an answer."""
    if pairs.family == GAMMA:
        race_gammas(pairs)
    race_by_fourier(pairs)
    if pairs.family == BETA:
        race_betas(pairs)


cdef inline void find_rates(const Pairs* pairs, const double* scores, double* out) noexcept nogil:
    """How far the contrast must rise to lower W's quantile by a deviation, where that is `scores` from its mean."""
    cdef double fall
    cdef int n
    for n in range(pairs.count):
        fall = pairs.first.mean[n] + scores[n] * pairs.gap.first_share[n] * pairs.first.deviation[n]
        out[n] = pairs.gap.deviation[n] / (1 if pairs.per_lift[n] == 0 else pairs.per_lift[n] * fall)


cdef inline void quantiles_by_fourier(
    Pairs* pairs, const double* q, double* found, double* is_known, double* rates
) noexcept nogil:
    """Newton's method, first on the Cornish-Fisher expansion and then on the chance from `invert`."""
    cdef double[LANES] z, scores, density, stretch, errors, is_moving, below, above, overshoot
    cdef double step, chance_error, step_error
    cdef int n
    for n in range(pairs.count):
        z[n], found[n], errors[n], is_moving[n] = normal_quantile(q[n]), 0, INFINITY, 1
    for n in range(pairs.count):
        density[n], scores[n], stretch[n] = NORMAL_PEAK * vexp(-z[n] * z[n] / 2), z[n], 1
    for _ in range(MOST_NEWTON_STEPS if any_set(pairs.per_lift, pairs.count) else 1):
        place_gap(pairs, found)
        if pairs.family != NORMAL:
            expand_quantile(&pairs.gap, &pairs.first, &pairs.second, z, scores, stretch, pairs.count)
        find_rates(pairs, scores, rates)
        for n in range(pairs.count):
            found[n] += rates[n] * (pairs.gap.mean[n] / pairs.gap.deviation[n] + scores[n])
    for _ in range(MOST_NEWTON_STEPS):
        place_gap(pairs, found)
        bound_error(&pairs.gap, &pairs.first, &pairs.second, pairs.family, FARTHEST_SCORE, pairs.count)
        invert(&pairs.gap, &pairs.first, &pairs.second, pairs.family, pairs.count, below, above, overshoot)
        for n in range(pairs.count):
            step = (q[n] - below[n]) * stretch[n] / density[n]
            found[n] += step * rates[n] if is_moving[n] else 0
            # The slope is about as wrong as the start was, and the chance bends by z.
            chance_error = pairs.gap.error[n] / density[n]
            step_error = fabs(step) * (fabs(step) * (1 + fabs(z[n])) + pairs.gap.roughness[n] * (1 + z[n] * z[n]))
            errors[n] = chance_error + step_error if is_moving[n] else errors[n]
            is_moving[n] = is_moving[n] if (
                (step_error > QUANTILE_ERROR / 2) & (step_error > chance_error / 100) & (chance_error < ROUGH_ERROR)
            ) else 0
        if not any_set(is_moving, pairs.count):
            break
    for n in range(pairs.count):
        rates[n] *= stretch[n] / density[n]
        found[n] = found[n] if errors[n] < ROUGH_ERROR else NAN
        is_known[n] = 1.0 if errors[n] <= QUANTILE_ERROR else 0.0


cdef inline void gamma_lifts(Pairs* pairs, int points, QuantileLanes* out) noexcept nogil:
    """The quantiles of the lift of Gamma or inverse Gamma arms, from those of a Beta's odds.

    The ratio of two inverse Gammas is that of their reciprocals, the other way up.
    """
    cdef const ArmLanes* top = &pairs.second if pairs.family == GAMMA else &pairs.first
    cdef const ArmLanes* bottom = &pairs.first if pairs.family == GAMMA else &pairs.second
    cdef BetaShapes shapes
    cdef double[LANES] above, odds
    cdef int k, n
    describe_shapes(&shapes, BETA, top.parameters[0], bottom.parameters[0], pairs.count)
    for k in range(points):
        for n in range(pairs.count):
            above[n] = 1 - pairs.x[k][n]
        find_odds(&shapes, pairs.x[k], above, LAST_STEP, odds)
        for n in range(pairs.count):
            odds[n] *= bottom.parameters[1][n] / top.parameters[1][n]
            out.found[k][n] = odds[n] - 1 if odds[n] < LARGEST_QUANTILE else NAN
            out.rates[k][n] = NAN
            out.is_known[k][n] = 1.0 if is_in_range(pairs, n) & (odds[n] < LARGEST_QUANTILE) else 0.0


cdef inline void pair_quantiles(Pairs* pairs, int points, QuantileLanes* out) noexcept nogil:
    """Find each pair's quantiles. All of the pairs must be asked about one kind of contrast."""
    cdef int k
    if pairs.family in (GAMMA, INVERSE_GAMMA) and pairs.per_lift[0] != 0:
        gamma_lifts(pairs, points, out)
        return
    find_cumulants(&pairs.first, pairs.family, pairs.count)
    find_cumulants(&pairs.second, pairs.family, pairs.count)
    for k in range(points):
        quantiles_by_fourier(pairs, pairs.x[k], out.found[k], out.is_known[k], out.rates[k])
