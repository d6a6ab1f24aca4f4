# A race of several Hurdle arms, by the trapezoid rule in the logarithm of revenue.
#
# `mellin` gives the characteristic function of each arm's logarithm. Inverting it at evenly spaced nodes gives the
# arm's density f and CDF F there. Arm i's chance is then the sum of f[i] / F[i] times the product of all F. Where the
# least arm wins, the logarithms change sign.

from libc.math cimport INFINITY, M_PI, fabs, log

from tossup._core.family cimport HURDLE
from tossup._core.integrating.integrator cimport CHANCE_NOISE, LEAST_CDF
from tossup._core.integrating.mellin cimport (
    Cumulants, Product, Spectrum, cumulants_of, find_spectrum, multiply, start_product, tail_reach,
)
from tossup._core.integrating.pearson cimport hurdle_mean, is_supported
from tossup._core.integrating.race cimport normalise_chances
from tossup._core.integrating.trapezoid cimport MOST_ARMS, usual_spacing
from tossup._core.lanes cimport VECTOR, CacheLine, dot, whole_vectors
from tossup._core.vecmath cimport larger, smaller, sincos_turns, vexp


cdef extern from *:
    const double REVENUE_DEPTH "29"  # mass under exp(-REVENUE_DEPTH) is left out of each tail
    const double REVENUE_ERROR "1e-10"  # the most by which the chances may miss adding up to 1
    const double HIGHEST_LOG "8"  # over the leader's mean. Further up, the loss would magnify rounding


cdef enum:
    MOST_LOG_NODES = 256  # nodes


cdef struct LogNodes:
    # Nodes, as the log of a value over the leader's mean, and each arm there.
    CacheLine aligned
    double nodes[MOST_LOG_NODES]
    double all_below[MOST_LOG_NODES]
    double leader_below[MOST_LOG_NODES]
    double ratios[MOST_ARMS][MOST_LOG_NODES]  # f / F
    int count


cdef struct LogRevenue:
    Product product
    double origin, bottom, top  # on the nodes' axis


cdef inline void add_arm(
    LogNodes* logs, int i, const LogRevenue* arm, const Spectrum* spectrum, bint leads
) noexcept nogil:
    """Invert arm i's spectrum at the nodes, and multiply its CDF into `all_below`.

    Each frequency's wave is the last one rotated by a fixed step. Outside the arm's own period, its CDF is 0 or 1.
    """
    cdef double[VECTOR] sines, cosines, step_sines, step_cosines, cdf, density
    cdef double h = spectrum.spacing, w, real, imaginary, per_k
    cdef int vector, node, k, n
    for vector in range(logs.count // VECTOR):
        for n in range(VECTOR):
            sincos_turns((logs.nodes[vector * VECTOR + n] - arm.origin) * (h / (4 * M_PI)), &sines[n], &cosines[n])
            step_sines[n], step_cosines[n] = 2 * sines[n] * cosines[n], 1 - 2 * sines[n] * sines[n]
            cdf[n] = density[n] = 0
        for k in range(spectrum.count):
            real, imaginary, per_k = spectrum.real[k], spectrum.imaginary[k], 1 / (k + 0.5)
            for n in range(VECTOR):
                density[n] += real * cosines[n] + imaginary * sines[n]
                cdf[n] += (imaginary * per_k) * cosines[n] - (real * per_k) * sines[n]
                sines[n], cosines[n] = (
                    sines[n] * step_cosines[n] + cosines[n] * step_sines[n],
                    cosines[n] * step_cosines[n] - sines[n] * step_sines[n])
        for n in range(VECTOR):
            node = vector * VECTOR + n
            w, cdf[n] = logs.nodes[node], 0.5 - cdf[n] / M_PI
            cdf[n] = 1 if w > arm.top else larger(cdf[n] if w > arm.bottom else 0, LEAST_CDF)
            logs.ratios[i][node] = density[n] * (h / M_PI) / cdf[n] if (w > arm.bottom) & (w <= arm.top) else 0
            logs.all_below[node] *= cdf[n]
            logs.leader_below[node] = cdf[n] if leads else logs.leader_below[node]


cdef inline bint race_hurdles(
    const double* parameters, Py_ssize_t stride, Py_ssize_t count, bint minimize, double* prob_best,
    double* expected_loss,
) noexcept nogil:
    """As `race`, from the arms' parameters. If they do not suit it, write nothing and return False."""
    cdef LogRevenue[MOST_ARMS] arms
    cdef double[MOST_ARMS] means, wins
    cdef LogNodes logs
    cdef Spectrum spectrum
    cdef Cumulants c
    cdef double sign = -1 if minimize else 1, top = -INFINITY, narrowest = INFINITY, total = 0, loss = 0, spacing
    cdef int leader = 0, i, n
    if not 2 < count <= MOST_ARMS:
        return False
    for i in range(count):
        if not is_supported(HURDLE, parameters + i, stride):
            return False
        means[i] = hurdle_mean(parameters + i, stride)
        leader = i if sign * means[i] > sign * means[leader] else leader
    for i in range(count):
        start_product(&arms[i].product)
        multiply(&arms[i].product, HURDLE, parameters + i, stride, sign)
        c = cumulants_of(&arms[i].product)
        arms[i].origin = log(arms[i].product.size * means[leader] ** -sign)
        arms[i].bottom = arms[i].origin + c.mean - c.deviation ** 2
        arms[i].bottom -= tail_reach(&c, c.low_rate - minimize, REVENUE_DEPTH)
        arms[i].top = arms[i].origin + c.mean + c.deviation ** 2
        arms[i].top += tail_reach(&c, c.high_rate - (1 - minimize), REVENUE_DEPTH)
        top, narrowest = larger(top, arms[i].top), smaller(narrowest, c.deviation)
        if not c.rounding < REVENUE_ERROR / 10:
            return False
    spacing = usual_spacing(count) * narrowest / (1 + narrowest / 2)  # a skewed arm is steeper on one side
    cdef double bottom = arms[leader].bottom
    if not ((-bottom if minimize else top) < HIGHEST_LOG and top - bottom < spacing * MOST_LOG_NODES):
        return False

    logs.count = whole_vectors(<int>((top - bottom) / spacing) + 1)
    for n in range(logs.count):
        logs.nodes[n], logs.all_below[n], logs.leader_below[n] = top - n * spacing, 1, 1
    for i in range(count):
        if not find_spectrum(&spectrum, &arms[i].product, arms[i].top - arms[i].bottom, vexp(-REVENUE_DEPTH)):
            return False
        add_arm(&logs, i, &arms[i], &spectrum, i == leader)
    for i in range(count):
        wins[i] = spacing * dot(logs.ratios[i], logs.all_below, logs.count)
        total += wins[i]
    if not fabs(total - 1) < REVENUE_ERROR:
        return False

    normalise_chances(wins, count, CHANCE_NOISE)
    if prob_best != NULL:
        for i in range(count):
            prob_best[i] = wins[i]
    if expected_loss == NULL:
        return True
    # The loss is the integral of P(leader < y < best rival) dy. Two arrays are reused for those two factors.
    for n in range(logs.count):
        logs.all_below[n] = logs.leader_below[n] - logs.all_below[n]
        logs.nodes[n] = vexp(sign * logs.nodes[n])
    if wins[leader] < 1:
        loss = larger(means[leader] * spacing * dot(logs.all_below, logs.nodes, logs.count), 0)
    for i in range(count):
        expected_loss[i] = loss + sign * (means[leader] - means[i])
    return True
