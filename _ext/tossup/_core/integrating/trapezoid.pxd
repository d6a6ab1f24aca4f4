# A race of several Beta or Gamma arms that are large and about equally wide, by the trapezoid rule.
#
# Such arms' integrands are so smooth that evenly spaced nodes converge exponentially. The rule needs half of the
# sweep's nodes, and no choice of steps. Ordinary arms take 32 nodes, which are 0.3 to 0.45 of the narrowest deviation
# apart.
#
# Each survival function is a running sum of densities. Such a sum stops where the density is not small, so five terms
# of the Euler-Maclaurin formula correct that end. They need the density's derivatives, which follow from the Stein
# kernel (see pearson.pxd). Here that is kernel(x) / size: x (1 - x) / (a + b) for a Beta, and x / rate for a Gamma.
#
# If the chances do not add up to 1 within CHANCE_NOISE, the race is left to the sweep.

from libc.math cimport INFINITY, M_PI, fabs, sqrt

from tossup._core.family cimport BETA, GAMMA, Family
from tossup._core.integrating.integrator cimport CHANCE_NOISE, LEAST_CDF
from tossup._core.integrating.pearson cimport MAX_SHAPE, MAX_SIZE, bernstein_reach
from tossup._core.integrating.race cimport normalise_chances
from tossup._core.lanes cimport VECTOR, CacheLine, dot, whole_vectors
from tossup._core.vecmath cimport larger, smaller, stirling_series, vexp, vlog1pmx


cdef extern from *:
    const double TOP_DEPTH "24.0"  # The nodes start where each arm has only about 2e-12 of its mass beyond them.
    const double BOTTOM_DEPTH "27.0"  # They end where the chance that all arms are below is about exp(-27) = 2e-12.
    const double HIGHEST_MEAN "0.9"  # A Beta leader with a higher mean is too near its other bound.


cdef enum:
    MOST_ARMS = 32
    LEAST_SHAPE = 20  # a smaller one is too skewed for evenly spaced nodes
    LEAST_NODES = 24
    MOST_NODES = LEAST_NODES + (VECTOR - 1) * VECTOR  # `lay_nodes` tries one count in each lane of a vector


cdef struct LargeArms:
    # Rates over one half are mirrored, since a double has too few digits near 1.
    CacheLine aligned
    double a[MOST_ARMS]
    double b[MOST_ARMS]  # 0 for a Gamma
    double size[MOST_ARMS]
    double mean[MOST_ARMS]
    double variance[MOST_ARMS]
    double top[MOST_ARMS]  # how far towards the winning side it reaches, past the leader's mean
    double bend  # kernel(x) = x (1 - bend x)
    double side  # 1 if the largest wins, and -1 if the least
    int count, leader


cdef struct Nodes:
    CacheLine aligned
    double densities[MOST_ARMS][MOST_NODES]  # f times the spacing, until integration turns it into that over F
    double survivals[MOST_ARMS][MOST_NODES]
    double offsets[MOST_NODES]  # from the leader's mean, starting on the winning side
    double all_below[MOST_NODES]
    double spacing
    int count


cdef struct Derivatives:
    # The last two derivatives of a density, in units of the spacing. By Stein's identity the next one is
    #     -pull * latest - memory * previous.
    # With each order, `pull` grows by `lean`, `memory` grows by `rise`, and `rise` falls by `slowing`.
    double previous, latest
    double pull, lean
    double memory, rise, slowing


cdef inline bint describe_large_arms(
    LargeArms* arms, Family family, const double* parameters, Py_ssize_t stride, int count, bint negated
) noexcept nogil:
    """Fill in the arms from their parameters. False unless every arm is large enough."""
    cdef bint is_beta = family == BETA, mirrored = is_beta and parameters[0] > parameters[stride]
    cdef const double* first = parameters + stride if mirrored else parameters
    cdef const double* second = parameters if mirrored else parameters + stride
    cdef double least = LEAST_SHAPE if is_beta else 1 / MAX_SIZE, most = MAX_SHAPE if is_beta else MAX_SIZE
    cdef double bend = is_beta, side = -1 if negated != mirrored else 1, per_size, best
    cdef int i, leader = 0
    for i in range(count):
        if not (LEAST_SHAPE <= first[i] <= MAX_SHAPE and least <= second[i] <= most):
            return False
    for i in range(whole_vectors(count)):
        arms.a[i], arms.size[i] = first[min(i, count - 1)], second[min(i, count - 1)]
    for i in range(whole_vectors(count)):
        arms.b[i], arms.size[i] = bend * arms.size[i], bend * arms.a[i] + arms.size[i]
        per_size, arms.mean[i] = 1 / arms.size[i], arms.a[i] / arms.size[i]
        arms.variance[i] = arms.mean[i] * (1 - bend * arms.mean[i]) * per_size
        arms.top[i] = side * arms.mean[i] + bernstein_reach(
            arms.variance[i], side * 2 * (1 - 2 * bend * arms.mean[i]) * per_size, TOP_DEPTH)
    best = side * arms.mean[0]
    for i in range(count):
        leader += (i - leader) * (side * arms.mean[i] > best)  # a choice without a branch to mispredict
        best = larger(best, side * arms.mean[i])
    for i in range(whole_vectors(count)):
        arms.top[i] -= best
    arms.bend, arms.side, arms.count, arms.leader = bend, side, count, leader
    return bend * arms.mean[leader] < HIGHEST_MEAN


cdef inline double usual_spacing(int arm_count) noexcept nogil:
    """The distance between nodes, in deviations of the narrowest arm.

    The best of many arms is narrower than each, so it falls from 0.45 for 3 arms to 0.3 for 32.
    """
    return 0.24 + 2.5 / (arm_count + 9)


cdef inline bint lay_nodes(Nodes* nodes, const LargeArms* arms) noexcept nogil:
    """Lay nodes from the top of every arm to where all are hardly ever below. False if that takes too many."""
    cdef double[VECTOR] ends, rarity
    cdef double origin = arms.mean[arms.leader], top = 0, narrowest = INFINITY, spacing, gap, x
    cdef int i, n, sufficient = 0
    for i in range(arms.count):
        top, narrowest = larger(top, arms.top[i]), smaller(narrowest, arms.variance[i])
    spacing = sqrt(narrowest) * usual_spacing(arms.count)
    for n in range(VECTOR):
        ends[n], rarity[n] = origin + arms.side * (top - (LEAST_NODES - 1 + n * VECTOR) * spacing), 0
    for i in range(arms.count):
        for n in range(VECTOR):  # about the log odds against the arm's being below that end
            gap = ends[n] - arms.mean[i]
            x = arms.mean[i] + gap / 3
            x = 1.5 + gap * gap * arms.size[i] / (2 * larger(x * (1 - arms.bend * x), 0))
            rarity[n] += x if arms.side * gap < 0 else 0
    for n in range(VECTOR):
        sufficient += rarity[n] > BOTTOM_DEPTH
    if not sufficient:
        return False
    nodes.spacing, nodes.count = spacing, MOST_NODES - (sufficient - 1) * VECTOR
    for n in range(nodes.count):
        nodes.offsets[n] = arms.side * (top - n * spacing)
    x, gap = origin + nodes.offsets[0], origin + nodes.offsets[nodes.count - 1]
    return spacing > 0 and smaller(x, gap) > 0 and arms.bend * larger(x, gap) < 1


cdef inline void tabulate_densities(Nodes* nodes, const LargeArms* arms) noexcept nogil:
    """Fill in each arm's density at the nodes.

    As in a panel, the logarithms' linear parts are merged by hand, and the arms share their curved parts.
    """
    cdef double[MOST_NODES] low, high
    cdef double[MOST_ARMS] at_origin, slope, scale
    cdef double origin = arms.mean[arms.leader], bend = arms.bend, gap, rest
    cdef double per_low = 1 / origin, per_high = bend / (1 - bend * origin), per_kernel = per_low + per_high
    cdef int i, n
    for i in range(whole_vectors(arms.count)):
        gap, rest = origin - arms.mean[i], 1 - bend * arms.mean[i]
        at_origin[i] = arms.a[i] * vlog1pmx(gap / arms.mean[i]) + arms.b[i] * vlog1pmx(-bend * gap / rest)
        slope[i] = (per_high - per_low) - gap * arms.size[i] * per_kernel
    for i in range(whole_vectors(arms.count)):
        rest = stirling_series(arms.size[i]) - stirling_series(arms.b[i])
        at_origin[i] += (rest if bend else 0) - stirling_series(arms.a[i])
        scale[i] = sqrt(arms.variance[i] * (0.5 / M_PI)) * arms.size[i] * (nodes.spacing * per_kernel)
    for n in range(nodes.count):
        low[n], high[n] = vlog1pmx(nodes.offsets[n] * per_low), vlog1pmx(-nodes.offsets[n] * per_high)
    for i in range(arms.count):
        for n in range(nodes.count):
            nodes.densities[i][n] = (
                at_origin[i] + slope[i] * nodes.offsets[n] + (arms.a[i] - 1) * low[n] + (arms.b[i] - 1) * high[n])
    for i in range(arms.count):
        for n in range(nodes.count):
            nodes.densities[i][n] = scale[i] * vexp(nodes.densities[i][n])


cdef inline void accumulate(const double* values, double* out, int count) noexcept nogil:
    """Write the running sums of `values`. Taking them in fours shortens the chain of additions."""
    cdef double total = 0, pair
    for _ in range(count // 4):
        pair = values[0] + values[1]
        out[0], out[1] = total + values[0], total + pair
        out[2], total = out[1] + values[2], total + (pair + (values[2] + values[3]))
        out[3] = total
        values, out = values + 4, out + 4


cdef inline double advance_two_orders(Derivatives* d) noexcept nogil:
    for _ in range(2):
        d.pull, d.memory, d.rise = d.pull + d.lean, d.memory + d.rise, d.rise - d.slowing
        d.previous, d.latest = d.latest, -d.pull * d.latest - d.memory * d.previous
    return d.latest


cdef inline double end_terms(double f, double pull, double lean, double rise, double slowing) noexcept nogil:
    """What a running sum that ends with f lacks of the integral (DLMF 2.10.1)."""
    cdef Derivatives d = Derivatives(
        previous=f, latest=-pull * f, pull=pull, lean=lean, memory=0, rise=rise, slowing=slowing)
    cdef double total = (d.latest - 6 * f) * (1.0 / 12)
    total -= advance_two_orders(&d) * (1.0 / 720)
    total += advance_two_orders(&d) * (1.0 / 30240)
    total -= advance_two_orders(&d) * (1.0 / 1209600)
    return total + advance_two_orders(&d) * (1.0 / 47900160)


cdef inline void integrate_densities(Nodes* nodes, const LargeArms* arms) noexcept nogil:
    """Fill in each survival function and the product of the CDFs, and divide each density by its own CDF."""
    cdef double[MOST_NODES] per_kernel, lean, curve
    cdef double origin = arms.mean[arms.leader], step = arms.side * nodes.spacing, bend = arms.bend, x, cdf
    cdef int i, n
    for n in range(nodes.count):
        x = origin + nodes.offsets[n]
        per_kernel[n] = step / (x * (1 - bend * x))
        lean[n], curve[n], nodes.all_below[n] = (1 - 2 * bend * x) * per_kernel[n], step * per_kernel[n], 1
    for i in range(arms.count):
        accumulate(nodes.densities[i], nodes.survivals[i], nodes.count)
    for i in range(arms.count):
        for n in range(nodes.count):
            x = arms.size[i] * (nodes.offsets[n] + (origin - arms.mean[i])) * per_kernel[n] + lean[n]
            nodes.survivals[i][n] += end_terms(
                nodes.densities[i][n], x, lean[n], (arms.size[i] - 2 * bend) * curve[n], 2 * bend * curve[n])
    for i in range(arms.count):
        for n in range(nodes.count):
            cdf = larger(1 - nodes.survivals[i][n], LEAST_CDF)
            nodes.all_below[n] *= cdf
            nodes.densities[i][n] /= cdf


cdef inline double sum_where_all_below(const Nodes* nodes, const double* values) noexcept nogil:
    """Add up the values at the nodes, each weighted by the chance that all arms are below it."""
    return dot(values, nodes.all_below, nodes.count)


cdef inline double trapezoid_loss(const Nodes* nodes, const LargeArms* arms) noexcept nogil:
    """The leader's expected loss. Where a rival wins at x, its shortfall E[x - X; X < x] is (x - mean) F + v f."""
    cdef double[MOST_NODES] rivals
    cdef double origin = arms.mean[arms.leader], per_size = 1 / (arms.size[arms.leader] * nodes.spacing), x
    cdef int i, n
    for n in range(nodes.count):
        rivals[n] = 0
    for i in range(arms.count - 1):  # every arm but the leader
        for n in range(nodes.count):
            rivals[n] += nodes.densities[i + (i >= arms.leader)][n]
    for n in range(nodes.count):
        x = origin + nodes.offsets[n]
        rivals[n] *= arms.side * nodes.offsets[n] + (
            x * (1 - arms.bend * x) * per_size * nodes.densities[arms.leader][n])
    return larger(sum_where_all_below(nodes, rivals), 0)


cdef inline bint race_by_trapezoid(
    Family family, const double* parameters, Py_ssize_t stride, Py_ssize_t count, bint negated,
    double* prob_best, double* expected_loss,
) noexcept nogil:
    """As `race`, from the arms' parameters. If they do not suit it, write nothing and return False."""
    cdef LargeArms arms
    cdef Nodes nodes
    cdef double[MOST_ARMS] wins
    cdef double total = 0, loss
    cdef int i
    if not (
        family in (BETA, GAMMA) and 2 < count <= MOST_ARMS
        and describe_large_arms(&arms, family, parameters, stride, count, negated) and lay_nodes(&nodes, &arms)
    ):
        return False
    tabulate_densities(&nodes, &arms)
    integrate_densities(&nodes, &arms)
    for i in range(count):
        wins[i] = sum_where_all_below(&nodes, nodes.densities[i])
        total += wins[i]
    if not fabs(total - 1) < CHANCE_NOISE:
        return False
    normalise_chances(wins, count, CHANCE_NOISE)
    if prob_best != NULL:
        for i in range(count):
            prob_best[i] = wins[i]
    if expected_loss != NULL:
        loss = trapezoid_loss(&nodes, &arms) if wins[arms.leader] < 1 else 0
        for i in range(count):
            expected_loss[i] = loss + arms.side * (arms.mean[arms.leader] - arms.mean[i])
    return True
