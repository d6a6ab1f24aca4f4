# A race of several Beta or Gamma arms that are large and about equally wide, on evenly spaced nodes.
#
# Their integrands are then so smooth that the trapezoid rule needs half of the sweep's nodes, and no choice of steps.
# Running sums give the CDFs, once Euler and Maclaurin's terms have mended the open end. docs/method.md has the limits.
#
# An arm's Stein kernel is kernel(x) / size, where the first is x (1 - x) or x, and the second is a + b or the rate.

from libc.math cimport INFINITY, M_PI, fabs, sqrt

from tossup._core.family cimport BETA, GAMMA, Family
from tossup._core.integrating.integrator cimport NOISE
from tossup._core.integrating.pearson cimport MAX_SHAPE, MAX_SIZE, bernstein_reach
from tossup._core.integrating.race cimport tidy_chances
from tossup._core.lanes cimport VECTOR, CacheLine, dot, whole_vectors
from tossup._core.vecmath cimport larger, smaller, stirling_series, vexp, vlog1pmx


cdef enum:
    MOST_ARMS = 32
    LEAST_SHAPE = 20
    LEAST_NODES = 24
    MOST_NODES = LEAST_NODES + (VECTOR - 1) * VECTOR


cdef struct Field:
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


cdef struct Lattice:
    CacheLine aligned
    double densities[MOST_ARMS][MOST_NODES]  # f times the spacing, until integration turns it into that over F
    double survivals[MOST_ARMS][MOST_NODES]
    double offsets[MOST_NODES]  # from the leader's mean, starting on the winning side
    double all_below[MOST_NODES]
    double spacing
    int count


cdef struct Derivatives:
    # Of a density, in units of the spacing. By Stein's identity the next is -pull * latest - memory * previous, where
    # `pull` is linear in the order and `memory` is quadratic.
    double previous, latest
    double pull, lean
    double memory, rise, slowing


cdef inline bint describe_field(
    Field* field, Family family, const double* parameters, Py_ssize_t stride, int count, bint negated
) noexcept nogil:
    """False unless every arm is large."""
    cdef bint is_beta = family == BETA, mirrored = is_beta and parameters[0] > parameters[stride]
    cdef const double* first = parameters + stride * mirrored
    cdef const double* second = parameters + stride * (1 - mirrored)
    cdef double least = LEAST_SHAPE if is_beta else 1 / MAX_SIZE, most = MAX_SHAPE if is_beta else MAX_SIZE
    cdef double bend = is_beta, side = -1 if negated != mirrored else 1, per_size, best
    cdef int i, leader = 0
    for i in range(count):
        if not (LEAST_SHAPE <= first[i] <= MAX_SHAPE and least <= second[i] <= most):
            return False
    for i in range(whole_vectors(count)):
        field.a[i], field.size[i] = first[min(i, count - 1)], second[min(i, count - 1)]
    for i in range(whole_vectors(count)):
        field.b[i], field.size[i] = bend * field.size[i], bend * field.a[i] + field.size[i]
        per_size, field.mean[i] = 1 / field.size[i], field.a[i] / field.size[i]
        field.variance[i] = field.mean[i] * (1 - bend * field.mean[i]) * per_size
        field.top[i] = side * field.mean[i] + bernstein_reach(
            field.variance[i], side * 2 * (1 - 2 * bend * field.mean[i]) * per_size, 24)  # all but about 2e-12
    best = side * field.mean[0]
    for i in range(count):
        leader += (i - leader) * (side * field.mean[i] > best)
        best = larger(best, side * field.mean[i])
    for i in range(whole_vectors(count)):
        field.top[i] -= best
    field.bend, field.side, field.count, field.leader = bend, side, count, leader
    return bend * field.mean[leader] < 0.9


cdef inline double usual_spacing(int arms) noexcept nogil:
    """In deviations. The best of many arms is narrower than each."""
    return 0.24 + 2.5 / (arms + 9)


cdef inline bint lay_lattice(Lattice* lattice, const Field* field) noexcept nogil:
    """From the top of every arm to where all are hardly ever below. False if that takes too many nodes."""
    cdef double[VECTOR] ends, rarity
    cdef double origin = field.mean[field.leader], top = 0, narrowest = INFINITY, spacing, gap, x
    cdef int i, n, spare = 0
    for i in range(field.count):
        top, narrowest = larger(top, field.top[i]), smaller(narrowest, field.variance[i])
    spacing = sqrt(narrowest) * usual_spacing(field.count)
    for n in range(VECTOR):
        ends[n], rarity[n] = origin + field.side * (top - (LEAST_NODES - 1 + n * VECTOR) * spacing), 0
    for i in range(field.count):
        for n in range(VECTOR):  # about the log odds against the arm's being below that end
            gap = ends[n] - field.mean[i]
            x = field.mean[i] + gap / 3
            x = 1.5 + gap * gap * field.size[i] / (2 * larger(x * (1 - field.bend * x), 0))
            rarity[n] += x if field.side * gap < 0 else 0
    for n in range(VECTOR):
        spare += rarity[n] > 27
    if not spare:
        return False
    lattice.spacing, lattice.count = spacing, MOST_NODES - (spare - 1) * VECTOR
    for n in range(lattice.count):
        lattice.offsets[n] = field.side * (top - n * spacing)
    x, gap = origin + lattice.offsets[0], origin + lattice.offsets[lattice.count - 1]
    return spacing > 0 and smaller(x, gap) > 0 and field.bend * larger(x, gap) < 1


cdef inline void tabulate_densities(Lattice* lattice, const Field* field) noexcept nogil:
    """As in a panel, the logarithms' linear parts are merged by hand, and the arms share their curved parts."""
    cdef double[MOST_NODES] low, high
    cdef double[MOST_ARMS] level, slope, scale
    cdef double origin = field.mean[field.leader], bend = field.bend, gap, rest
    cdef double per_low = 1 / origin, per_high = bend / (1 - bend * origin), per_kernel = per_low + per_high
    cdef int i, n
    for i in range(whole_vectors(field.count)):
        gap, rest = origin - field.mean[i], 1 - bend * field.mean[i]
        level[i] = field.a[i] * vlog1pmx(gap / field.mean[i]) + field.b[i] * vlog1pmx(-bend * gap / rest)
        slope[i] = (per_high - per_low) - gap * field.size[i] * per_kernel
    for i in range(whole_vectors(field.count)):
        rest = stirling_series(field.size[i]) - stirling_series(field.b[i])
        level[i] += (rest if bend else 0) - stirling_series(field.a[i])
        scale[i] = sqrt(field.variance[i] * (0.5 / M_PI)) * field.size[i] * (lattice.spacing * per_kernel)
    for n in range(lattice.count):
        low[n], high[n] = vlog1pmx(lattice.offsets[n] * per_low), vlog1pmx(-lattice.offsets[n] * per_high)
    for i in range(field.count):
        for n in range(lattice.count):
            lattice.densities[i][n] = (
                level[i] + slope[i] * lattice.offsets[n] + (field.a[i] - 1) * low[n] + (field.b[i] - 1) * high[n])
    for i in range(field.count):
        for n in range(lattice.count):
            lattice.densities[i][n] = scale[i] * vexp(lattice.densities[i][n])


cdef inline void accumulate(const double* values, double* out, int count) noexcept nogil:
    """In fours, which shortens the chain of additions."""
    cdef double total = 0, pair
    for _ in range(count // 4):
        pair = values[0] + values[1]
        out[0], out[1] = total + values[0], total + pair
        out[2], total = out[1] + values[2], total + (pair + (values[2] + values[3]))
        out[3] = total
        values, out = values + 4, out + 4


cdef inline double two_more(Derivatives* d) noexcept nogil:
    for _ in range(2):
        d.pull, d.memory, d.rise = d.pull + d.lean, d.memory + d.rise, d.rise - d.slowing
        d.previous, d.latest = d.latest, -d.pull * d.latest - d.memory * d.previous
    return d.latest


cdef inline double end_terms(double f, double pull, double lean, double rise, double slowing) noexcept nogil:
    """What a running sum that ends with f lacks of the integral (DLMF 2.10.1)."""
    cdef Derivatives d = Derivatives(f, -pull * f, pull, lean, 0, rise, slowing)
    cdef double total = (d.latest - 6 * f) * (1.0 / 12)
    total -= two_more(&d) * (1.0 / 720)
    total += two_more(&d) * (1.0 / 30240)
    total -= two_more(&d) * (1.0 / 1209600)
    return total + two_more(&d) * (1.0 / 47900160)


cdef inline void integrate_densities(Lattice* lattice, const Field* field) noexcept nogil:
    cdef double[MOST_NODES] per_kernel, lean, curve
    cdef double origin = field.mean[field.leader], step = field.side * lattice.spacing, bend = field.bend, x, cdf
    cdef int i, n
    for n in range(lattice.count):
        x = origin + lattice.offsets[n]
        per_kernel[n] = step / (x * (1 - bend * x))
        lean[n], curve[n], lattice.all_below[n] = (1 - 2 * bend * x) * per_kernel[n], step * per_kernel[n], 1
    for i in range(field.count):
        accumulate(lattice.densities[i], lattice.survivals[i], lattice.count)
    for i in range(field.count):
        for n in range(lattice.count):
            x = field.size[i] * (lattice.offsets[n] + (origin - field.mean[i])) * per_kernel[n] + lean[n]
            lattice.survivals[i][n] += end_terms(
                lattice.densities[i][n], x, lean[n], (field.size[i] - 2 * bend) * curve[n], 2 * bend * curve[n])
    for i in range(field.count):
        for n in range(lattice.count):
            cdf = larger(1 - lattice.survivals[i][n], 1e-100)  # never 0, so that dividing it out is exact
            lattice.all_below[n] *= cdf
            lattice.densities[i][n] /= cdf


cdef inline double lattice_sum(const Lattice* lattice, const double* values) noexcept nogil:
    """Weighted by the chance that all arms are below."""
    return dot(values, lattice.all_below, lattice.count)


cdef inline double lattice_loss(const Lattice* lattice, const Field* field) noexcept nogil:
    """The leader's: where a rival wins at x, its shortfall E[x - X; X < x] is (x - mean) F + v f."""
    cdef double[MOST_NODES] rivals
    cdef double origin = field.mean[field.leader], per_size = 1 / (field.size[field.leader] * lattice.spacing), x
    cdef int i, n
    for n in range(lattice.count):
        rivals[n] = 0
    for i in range(field.count - 1):
        for n in range(lattice.count):
            rivals[n] += lattice.densities[i + (i >= field.leader)][n]
    for n in range(lattice.count):
        x = origin + lattice.offsets[n]
        rivals[n] *= field.side * lattice.offsets[n] + (
            x * (1 - field.bend * x) * per_size * lattice.densities[field.leader][n])
    return larger(lattice_sum(lattice, rivals), 0)


cdef inline bint race_on_lattice(
    Family family, const double* parameters, Py_ssize_t stride, Py_ssize_t count, bint negated,
    double* prob_best, double* expected_loss,
) noexcept nogil:
    """As `race`, from the arms' parameters. If they do not suit it, write nothing and return False."""
    cdef Field field
    cdef Lattice lattice
    cdef double[MOST_ARMS] wins
    cdef double total = 0, loss
    cdef int i
    if not (
        family in (BETA, GAMMA) and 2 < count <= MOST_ARMS
        and describe_field(&field, family, parameters, stride, count, negated) and lay_lattice(&lattice, &field)
    ):
        return False
    tabulate_densities(&lattice, &field)
    integrate_densities(&lattice, &field)
    for i in range(count):
        wins[i] = lattice_sum(&lattice, lattice.densities[i])
        total += wins[i]
    if not fabs(total - 1) < NOISE:
        return False
    tidy_chances(wins, count, NOISE)
    for i in range(count * (prob_best != NULL)):
        prob_best[i] = wins[i]
    if expected_loss != NULL:
        loss = lattice_loss(&lattice, &field) if wins[field.leader] < 1 else 0
        for i in range(count):
            expected_loss[i] = loss + field.side * (field.mean[field.leader] - field.mean[i])
    return True
