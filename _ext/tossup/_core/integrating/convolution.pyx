"""The difference of two Beta or Gamma arms with few events, and the lift of two rates near 1, on one fixed grid.

Rates over one half are mirrored, and a Gamma is taken as a Beta with a vast b, so both arms lie near a bound at 0. With
F for a CDF, f for a density and m for a margin,

    P(B > A + m) = integral from 0 of F_A(s) f_B(s + m) ds.

The grid is even in the square root of the count, in which every such arm has the same width, and crowds towards 0. So
the trapezoid rule converges exponentially, even where a density is singular. F_A comes once from A's density by sinc
integration (Stenger, 1993), and each margin then costs one density. A lift of mirrored rates is the same, with the
margin m (1 - s). Answers are right to about 1e-11, or NaN.
"""

from libc.math cimport M_PI, NAN, exp, fabs, isnan, log, log1p, sin, sqrt

from tossup._core.family cimport GAMMA
from tossup._core.integrating.contrast cimport LIFT
from tossup._core.integrating.newton cimport MOST_STEPS, CdfDerivatives, cornish_fisher, step_towards
from tossup._core.integrating.pearson cimport bernstein_reach
from tossup._core.integrating.radau cimport NODES, Rule, build_rule
from tossup._core.lanes cimport VECTOR, vector_total, whole_vectors
from tossup._core.vecmath cimport larger, rough_probit, smaller, vexp, vlog, vlog1p

# The root of a node is KNEE * softplus(t - GRADING * exp(-t)), at steps of SPACING / KNEE in t. Of the constants that
# were tried against SciPy, these take the fewest nodes for 1e-11.
cdef double SPACING = 0.25, KNEE = 0.8, GRADING = 0.5
cdef int FIRST_STEP = -13  # its node is 1e-29

cdef double LEAST_SHAPE = 0.45  # the mass below the first node is then negligible
cdef double LEAST_SHAPES = 2  # of both arms together. With less, the difference's density has a cusp or a pole
cdef double SMOOTH_SHAPES = 5  # with these, a step may cross a difference of 0
cdef double DEPTH = 29  # mass under exp(-DEPTH) is left out of each tail
cdef double HIGHEST_RATE = 0.8  # the grid does not follow an arm to its other bound
cdef double ROUGHNESS = 2e-7  # the most that a density's alternating sum may be. Its CDF rings by a little of that
cdef double SHORTEST_CROSSING = 1e-5  # in deviations: a step this short may cross 0 whatever the shapes
cdef double VAST = 1e30  # the b of a Gamma with the larger rate

cdef enum:
    GRID_NODES = 320


cdef struct RootGrid:
    CacheLine aligned
    double nodes[GRID_NODES + MOST_WINDOW]
    double logs[GRID_NODES + MOST_WINDOW]
    double weights[GRID_NODES + MOST_WINDOW]
    double integrals[2 * MOST_WINDOW]  # of the sinc function, up to each whole number from -MOST_WINDOW


cdef RootGrid grid


cdef void build_grid() noexcept nogil:
    cdef Rule rule
    cdef double t, v, root, x, total = 0
    cdef int j, n
    for j in range(GRID_NODES + MOST_WINDOW):
        t = (j + FIRST_STEP) * SPACING / KNEE
        v = t - GRADING * exp(-t)
        root = KNEE * (larger(v, 0) + log1p(exp(-fabs(v))))
        grid.nodes[j], grid.logs[j] = root * root, 2 * log(root)
        grid.weights[j] = 2 * root * SPACING * (1 + GRADING * exp(-t)) / (1 + exp(-v))
    build_rule(&rule)
    for j in range(MOST_WINDOW):
        grid.integrals[MOST_WINDOW + j], grid.integrals[MOST_WINDOW - j] = 0.5 + total, 0.5 - total
        for n in range(NODES):
            x = M_PI * (j + rule.nodes[n])
            total += rule.weights[n] * sin(x) / x


build_grid()


cdef inline int nodes_below(double x) noexcept nogil:
    """How many nodes lie below x. It starts from the count for evenly spaced roots, which is never too low."""
    cdef int count = <int>smaller(sqrt(larger(x, 0)) * (1 / SPACING) + (1 - FIRST_STEP), GRID_NODES)
    while count > 0 and grid.nodes[count - 1] >= x:
        count -= 1
    return count


cdef inline void describe_on_grid(GridArm* arm, double a, double b) noexcept nogil:
    """Fill in the arm's moments and its top, as rates."""
    cdef double per_n = 1 / (a + b)
    cdef double lean = (b - a) * per_n / (a + b + 2)
    arm.a, arm.b, arm.mean, arm.is_integrated = a, b, a * per_n, False
    arm.variance = arm.mean * (b * per_n) / (a + b + 1)
    arm.third = 2 * lean * arm.variance
    arm.fourth = 3 * arm.third * lean * (a + b + 2) / (a + b + 3) - 6 * arm.variance ** 2 / (a + b + 3)
    arm.top = arm.mean + bernstein_reach(arm.variance, 2 * lean, DEPTH)


cdef inline bint tabulate(GridArm* arm, double unit) noexcept nogil:
    """Fill in the arm's density on the grid. False if the grid does not resolve it."""
    cdef double[VECTOR] sums
    cdef double a = arm.a, b = arm.b, mean = arm.mean / unit, total, alternating
    cdef double bottom = larger(
        mean - sqrt(2 * DEPTH * arm.variance) / unit + (0 if a < b else -mean),
        mean * vexp(-sqrt(2 * DEPTH / a) - DEPTH / a))
    cdef int last = nodes_below(arm.top / unit), first = max(nodes_below(bottom) - 1, 0), vector, n
    arm.first, arm.count = first, whole_vectors(last - first)
    if last == GRID_NODES or not 0 < arm.count <= MOST_WINDOW:
        return False
    arm.log_normaliser = (a - 1) * vlog(mean) + (b - 1) * vlog1p(-arm.mean)
    for n in range(arm.count):
        arm.values[n] = (a - 1) * grid.logs[first + n] - arm.log_normaliser + (b - 1) * vlog1p(
            -smaller(unit * grid.nodes[first + n], 1 - 1e-16))
    for n in range(arm.count):
        arm.values[n] = grid.weights[first + n] * vexp(arm.values[n])
    for n in range(VECTOR):
        sums[n] = 0
    for vector in range(arm.count // VECTOR):
        for n in range(VECTOR):
            sums[n] += arm.values[vector * VECTOR + n]
    total = vector_total(sums)
    alternating = total - 2 * ((sums[1] + sums[3]) + (sums[5] + sums[7]))
    arm.log_normaliser += vlog(total)
    for n in range(arm.count):
        arm.values[n] *= 1 / total
    return fabs(alternating) < ROUGHNESS * total


cdef inline void integrate_by_sinc(GridArm* arm) noexcept nogil:
    """Replace the arm's weighted densities by its CDF at the same nodes."""
    cdef double[MOST_WINDOW] densities
    cdef double[VECTOR] even, odd
    cdef const double* row
    cdef int vector, j, n
    for n in range(arm.count):
        densities[n] = arm.values[n]
    for vector in range(arm.count // VECTOR):
        row = &grid.integrals[MOST_WINDOW + vector * VECTOR]
        for n in range(VECTOR):
            even[n] = odd[n] = 0
        for j in range(arm.count // 2):
            for n in range(VECTOR):
                even[n] += densities[2 * j] * row[n - 2 * j]
                odd[n] += densities[2 * j + 1] * row[n - 2 * j - 1]
        for n in range(VECTOR):
            arm.values[vector * VECTOR + n] = even[n] + odd[n]
    for n in range(arm.count, MOST_WINDOW):
        arm.values[n] = 1
    arm.is_integrated = True


cdef bint prepare_convolution(
    Convolution* pair, Family family, const double* first, const double* second, Py_ssize_t stride, Kind kind
) noexcept nogil:
    """Lay two arms that are within the supported range on the grid. False if they do not suit it."""
    cdef double stretch = VAST / larger(first[stride], second[stride]) if family == GAMMA else 1, top
    cdef bint is_mirrored = family != GAMMA and first[0] * second[0] > first[stride] * second[stride]
    if is_mirrored:  # Y - X is (1 - X) - (1 - Y)
        describe_on_grid(&pair.arms[0], second[stride], second[0])
        describe_on_grid(&pair.arms[1], first[stride], first[0])
    else:
        describe_on_grid(&pair.arms[0], first[0], first[stride] * stretch)
        describe_on_grid(&pair.arms[1], second[0], second[stride] * stretch)
    cdef GridArm* low = &pair.arms[0]
    cdef GridArm* high = &pair.arms[1]
    top = larger(low.top, high.top)
    pair.is_lift = kind == LIFT
    pair.unit = (1 - top) / larger(low.a + low.b, high.a + high.b)
    pair.scale = pair.unit * stretch
    return (
        (is_mirrored or not pair.is_lift) and top < HIGHEST_RATE
        and smaller(low.a, high.a) >= LEAST_SHAPE and low.a + high.a >= LEAST_SHAPES
        and tabulate(low, pair.unit) and tabulate(high, pair.unit)
    )


cdef CdfDerivatives cdf_at_margin(Convolution* pair, double x) noexcept nogil:
    """The contrast's CDF and its derivatives at a signed margin x, in the grid's units.

    The arm that the margin is added to is A in the formula above.
    """
    cdef GridArm* raised = &pair.arms[1 if x < 0 else 0]
    cdef const GridArm* other = &pair.arms[0 if x < 0 else 1]
    cdef double[MOST_WINDOW] terms, near, far
    cdef double[VECTOR] chance, first, second, third
    cdef double margin = fabs(x), unit = pair.unit
    cdef double shrink = unit if pair.is_lift else 0  # a lift's margin shrinks by this share for each unit of s
    cdef double kept = 1 - shrink * margin
    cdef double a = other.a - 1, b = other.b - 1, y, rest, share, p, q, slope, bend, twist, term
    cdef int count = whole_vectors(max(nodes_below((other.top / unit - margin) / kept) - raised.first, 1)), vector, n
    if count > MOST_WINDOW or not kept > 0:
        return CdfDerivatives(NAN, NAN, NAN, NAN)
    if not raised.is_integrated:
        integrate_by_sinc(raised)
    for n in range(count):
        share = 1 - shrink * grid.nodes[raised.first + n]
        y = grid.nodes[raised.first + n] + margin * share
        rest = smaller(unit * y, 1 - 1e-16)
        terms[n] = a * vlog(y) + b * vlog1p(-rest) - other.log_normaliser
        share = share / (y * (1 - rest))
        near[n], far[n] = share * (1 - rest), share * y * unit  # the slopes of log y and of -log(1 - y)
    for n in range(count):
        terms[n] = kept * grid.weights[raised.first + n] * raised.values[n] * vexp(terms[n])
    if pair.is_lift:
        b += 1  # the factor `kept` has the same slope as 1 - y
    for n in range(VECTOR):
        chance[n] = first[n] = second[n] = third[n] = 0
    for vector in range(count // VECTOR):
        for n in range(VECTOR):
            p, q, term = near[vector * VECTOR + n], far[vector * VECTOR + n], terms[vector * VECTOR + n]
            slope, bend, twist = a * p - b * q, -a * p * p - b * q * q, 2 * (a * p * p * p - b * q * q * q)
            chance[n], first[n] = chance[n] + term, first[n] + term * slope
            second[n] += term * (slope * slope + bend)
            third[n] += term * (slope * (slope * slope + 3 * bend) + twist)
    if x < 0:
        return CdfDerivatives(vector_total(chance), -vector_total(first), vector_total(second), -vector_total(third))
    return CdfDerivatives(1 - vector_total(chance), -vector_total(first), -vector_total(second), -vector_total(third))


cdef double convolved_cdf(Convolution* pair, double x) noexcept nogil:
    if pair.is_lift and x > 0:
        x /= 1 + x
    return cdf_at_margin(pair, x / pair.scale).cdf


cdef double convolved_quantile(Convolution* pair, double q) noexcept nogil:
    cdef const GridArm* low = &pair.arms[0]
    cdef const GridArm* high = &pair.arms[1]
    cdef double variance = low.variance + high.variance, deviation = sqrt(variance), before
    cdef double x = high.mean - low.mean + deviation * cornish_fisher(
        rough_probit(q), (high.third - low.third) / (variance * deviation),
        (high.fourth + low.fourth) / (variance * variance))
    cdef bint has_arrived
    if pair.is_lift:
        x /= 1 - smaller(low.mean, high.mean)
    x, deviation = x / pair.unit, deviation / pair.unit
    for _ in range(MOST_STEPS):
        before = x
        has_arrived = step_towards(q, cdf_at_margin(pair, x), deviation, &x)
        if isnan(x):
            break
        # The density may have a kink at 0, so a step that crosses it is not always to be trusted.
        if has_arrived and (
            x * before > 0 or fabs(x - before) < SHORTEST_CROSSING * deviation
            or (low.a + high.a > SMOOTH_SHAPES and not pair.is_lift)
        ):
            x *= pair.scale
            return x / (1 - x) if pair.is_lift and x > 0 else x
    return NAN
