"""The difference of two Beta or Gamma arms with few events, and the lift of two rates near 1, on one fixed grid.

Rates over one half are mirrored, and a Gamma is a Beta with a vast b, so both arms lie near a bound at 0. For a margin
m,

    P(B > A + m) = integral from 0 of F_A(s) f_B(s + m) ds.

The grid is even in the square root of the count, in which every such arm has the same width, and crowds towards 0. So
the trapezoid rule converges exponentially, even where a density is singular. F_A comes once from A's density by sinc
integration (Stenger, 1993), and each margin then costs one density. A lift of mirrored rates is the same, with the
margin m (1 - s). Answers are right to about 1e-11, or NaN.
"""

from libc.math cimport M_PI, NAN, exp, fabs, log, log1p, sin, sqrt

from tossup._core.family cimport GAMMA
from tossup._core.integrating.contrast cimport LIFT
from tossup._core.integrating.newton cimport MOST_STEPS, cornish_fisher, step_towards
from tossup._core.integrating.pearson cimport bernstein_reach
from tossup._core.integrating.radau cimport NODES, Rule, build_rule
from tossup._core.lanes cimport VECTOR, vector_total, whole_vectors
from tossup._core.vecmath cimport larger, rough_probit, smaller, vexp, vlog, vlog1p

# The root of a node is KNEE * softplus(t - CROWDING * exp(-t)), at steps of SPACING / KNEE in t. Of the constants that
# were tried against SciPy, these take the fewest nodes for 1e-11.
cdef double SPACING = 0.25, KNEE = 0.8, CROWDING = 0.5
cdef int FIRST_STEP = -13  # its node is 1e-29

cdef double LEAST_SHAPE = 0.45  # the mass below the first node is then negligible
cdef double LEAST_SHAPES = 2  # of both arms together. With less, the difference's density has a cusp or a pole
cdef double SMOOTH_SHAPES = 5  # with these, a step may cross a difference of 0
cdef double DEPTH = 29  # mass under exp(-DEPTH) is left out of each tail
cdef double HIGHEST_RATE = 0.8  # the grid does not follow an arm to its other bound
cdef double ROUGHNESS = 2e-7  # the most that a density's alternating sum may be. Its CDF rings by a little of that
cdef double VAST = 1e30  # the b of a Gamma with the larger rate

cdef enum:
    GRID = 320


cdef struct Grid:
    CacheLine aligned
    double nodes[GRID + MOST_WINDOW]
    double logs[GRID + MOST_WINDOW]
    double weights[GRID + MOST_WINDOW]
    double integrals[2 * MOST_WINDOW]  # of the sinc function, up to each whole number from -MOST_WINDOW


cdef Grid grid


cdef void build_grid() noexcept nogil:
    cdef Rule rule
    cdef double t, v, root, x, total = 0
    cdef int j, n
    for j in range(GRID + MOST_WINDOW):
        t = (j + FIRST_STEP) * SPACING / KNEE
        v = t - CROWDING * exp(-t)
        root = KNEE * (larger(v, 0) + log1p(exp(-fabs(v))))
        grid.nodes[j], grid.logs[j] = root * root, 2 * log(root)
        grid.weights[j] = 2 * root * SPACING * (1 + CROWDING * exp(-t)) / (1 + exp(-v))
    build_rule(&rule)
    for j in range(MOST_WINDOW):
        grid.integrals[MOST_WINDOW + j], grid.integrals[MOST_WINDOW - j] = 0.5 + total, 0.5 - total
        for n in range(NODES):
            x = M_PI * (j + rule.nodes[n])
            total += rule.weights[n] * sin(x) / x


build_grid()


cdef inline int nodes_below(double x) noexcept nogil:
    """Far from 0 the roots are even, and nearer they are a little higher than that."""
    cdef int count = <int>smaller(sqrt(larger(x, 0)) * (1 / SPACING) + (1 - FIRST_STEP), GRID)
    while count > 0 and grid.nodes[count - 1] >= x:
        count -= 1
    return count


cdef inline void describe(Curve* curve, double a, double b) noexcept nogil:
    """Its moments and its top, as rates."""
    cdef double per_n = 1 / (a + b)
    cdef double lean = (b - a) * per_n / (a + b + 2)
    curve.a, curve.b, curve.mean, curve.is_integrated = a, b, a * per_n, False
    curve.variance = curve.mean * (b * per_n) / (a + b + 1)
    curve.third = 2 * lean * curve.variance
    curve.fourth = 3 * curve.third * lean * (a + b + 2) / (a + b + 3) - 6 * curve.variance ** 2 / (a + b + 3)
    curve.top = curve.mean + bernstein_reach(curve.variance, 2 * lean, DEPTH)


cdef inline bint tabulate(Curve* curve, double unit) noexcept nogil:
    """Its density on the grid. False if that does not resolve it."""
    cdef double[VECTOR] sums
    cdef double a = curve.a, b = curve.b, mean = curve.mean / unit, total, alternating
    cdef double bottom = larger(
        mean - sqrt(2 * DEPTH * curve.variance) / unit + (0 if a < b else -mean),
        mean * vexp(-sqrt(2 * DEPTH / a) - DEPTH / a))
    cdef int last = nodes_below(curve.top / unit), first = max(nodes_below(bottom) - 1, 0), vector, n
    curve.first, curve.count = first, whole_vectors(last - first)
    if last == GRID or not 0 < curve.count <= MOST_WINDOW:
        return False
    curve.level = (a - 1) * vlog(mean) + (b - 1) * vlog1p(-curve.mean)
    for n in range(curve.count):
        curve.values[n] = (a - 1) * grid.logs[first + n] - curve.level + (b - 1) * vlog1p(
            -smaller(unit * grid.nodes[first + n], 1 - 1e-16))
    for n in range(curve.count):
        curve.values[n] = grid.weights[first + n] * vexp(curve.values[n])
    for n in range(VECTOR):
        sums[n] = 0
    for vector in range(curve.count // VECTOR):
        for n in range(VECTOR):
            sums[n] += curve.values[vector * VECTOR + n]
    total = vector_total(sums)
    alternating = total - 2 * ((sums[1] + sums[3]) + (sums[5] + sums[7]))
    curve.level += vlog(total)
    for n in range(curve.count):
        curve.values[n] *= 1 / total
    return fabs(alternating) < ROUGHNESS * total


cdef inline void integrate(Curve* curve) noexcept nogil:
    cdef double[MOST_WINDOW] densities
    cdef double[VECTOR] even, odd
    cdef const double* row
    cdef int vector, j, n
    for n in range(curve.count):
        densities[n] = curve.values[n]
    for vector in range(curve.count // VECTOR):
        row = &grid.integrals[MOST_WINDOW + vector * VECTOR]
        for n in range(VECTOR):
            even[n] = odd[n] = 0
        for j in range(curve.count // 2):
            for n in range(VECTOR):
                even[n] += densities[2 * j] * row[n - 2 * j]
                odd[n] += densities[2 * j + 1] * row[n - 2 * j - 1]
        for n in range(VECTOR):
            curve.values[vector * VECTOR + n] = even[n] + odd[n]
    for n in range(curve.count, MOST_WINDOW):
        curve.values[n] = 1
    curve.is_integrated = True


cdef bint prepare_convolution(
    Convolution* pair, Family family, const double* first, const double* second, Py_ssize_t stride, Kind kind
) noexcept nogil:
    """For arms within the supported range. False if they do not suit the grid."""
    cdef double stretch = VAST / larger(first[stride], second[stride]) if family == GAMMA else 1, top
    cdef bint is_mirrored = family != GAMMA and first[0] * second[0] > first[stride] * second[stride]
    if is_mirrored:  # Y - X is (1 - X) - (1 - Y)
        describe(&pair.curves[0], second[stride], second[0])
        describe(&pair.curves[1], first[stride], first[0])
    else:
        describe(&pair.curves[0], first[0], first[stride] * stretch)
        describe(&pair.curves[1], second[0], second[stride] * stretch)
    cdef Curve* low = &pair.curves[0]
    cdef Curve* high = &pair.curves[1]
    top, pair.is_lift = larger(low.top, high.top), kind == LIFT
    pair.unit = (1 - top) / larger(low.a + low.b, high.a + high.b)
    pair.scale = pair.unit * stretch
    return (
        (is_mirrored or not pair.is_lift) and top < HIGHEST_RATE
        and smaller(low.a, high.a) >= LEAST_SHAPE and low.a + high.a >= LEAST_SHAPES
        and tabulate(low, pair.unit) and tabulate(high, pair.unit)
    )


cdef Local local_at(Convolution* pair, double x) noexcept nogil:
    """At a signed margin, in the grid's units. The arm that the margin is added to is A."""
    cdef Curve* raised = &pair.curves[x < 0]
    cdef const Curve* other = &pair.curves[x >= 0]
    cdef double[MOST_WINDOW] terms, near, far
    cdef double[VECTOR] chance, first, second, third
    cdef double margin = fabs(x), unit = pair.unit, shrink = unit * pair.is_lift, kept = 1 - shrink * margin
    cdef double a = other.a - 1, b = other.b - 1, y, rest, share, p, q, slope, bend, twist, term
    cdef int count = whole_vectors(max(nodes_below((other.top / unit - margin) / kept) - raised.first, 1)), vector, n
    if count > MOST_WINDOW or not kept > 0:
        return Local(NAN, NAN, NAN, NAN)
    if not raised.is_integrated:
        integrate(raised)
    for n in range(count):
        share = 1 - shrink * grid.nodes[raised.first + n]
        y = grid.nodes[raised.first + n] + margin * share
        rest = smaller(unit * y, 1 - 1e-16)
        terms[n], share = a * vlog(y) + b * vlog1p(-rest) - other.level, share / (y * (1 - rest))
        near[n], far[n] = share * (1 - rest), share * y * unit  # the slopes of log y and of -log(1 - y)
    for n in range(count):
        terms[n] = kept * grid.weights[raised.first + n] * raised.values[n] * vexp(terms[n])
    b += pair.is_lift  # the factor `kept` has the same slope as 1 - y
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
        return Local(vector_total(chance), -vector_total(first), vector_total(second), -vector_total(third))
    return Local(1 - vector_total(chance), -vector_total(first), -vector_total(second), -vector_total(third))


cdef double convolved_cdf(Convolution* pair, double x) noexcept nogil:
    if pair.is_lift and x > 0:
        x /= 1 + x
    return local_at(pair, x / pair.scale).cdf


cdef double convolved_quantile(Convolution* pair, double q) noexcept nogil:
    cdef const Curve* low = &pair.curves[0]
    cdef const Curve* high = &pair.curves[1]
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
        has_arrived = step_towards(q, local_at(pair, x), deviation, &x)
        if x != x:
            break
        if has_arrived and (
            x * before > 0 or fabs(x - before) < 1e-5 * deviation or low.a + high.a > SMOOTH_SHAPES and not pair.is_lift
        ):
            x *= pair.scale
            return x / (1 - x) if pair.is_lift and x > 0 else x
    return NAN
