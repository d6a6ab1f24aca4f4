"""Exact Binomial and Poisson draws, a block at a time, with parameters that may differ for each.

A Poisson is a Binomial whose chance is 0 and whose trials are infinite. Small means invert the CDF, in step across the
lanes. Large ones take Hörmann's (1993) transformed rejection, with the full test for every proposal, since in lanes
that costs less than setting aside those that his squeeze misses.

The hat is the curve above the probabilities from which proposals are drawn. `bounded` is true for a Binomial.
"""

from libc.math cimport INFINITY, fabs, sqrt

from tossup._core.lanes cimport LANES, CacheLine, any_set, whole_vectors
from tossup._core.sampling.sampler cimport BLOCK, uniforms
from tossup._core.vecmath cimport (
    NORMAL_PEAK, log_less_tangent, larger, smaller, stirling_series, vexp, vlog1p, whole_part,
)

# From this mean up, rejection is the quicker. The counts at which Stirling's series is short of full accuracy then have
# chances under 1e-6, and are wrong by about a uniform's last bit at most.
cdef double LARGE_MEAN = 30
cdef double LEAST_MASS = 1e-19  # a uniform that is left over when the masses have fallen to this is rounding

cdef enum:
    STRIDE = 6  # counts that are tried between tests of whether all lanes have found theirs


cdef struct Counts:
    # Chances are at most 1/2.
    CacheLine aligned
    double mean[BLOCK]
    double chance[BLOCK]
    double trials[BLOCK]


cdef inline void invert(const Counts* counts, int start, int count, double* out, bint bounded) noexcept nogil:
    """Turn up to LANES uniforms into counts. Those with large means come out as 0."""
    cdef double[LANES] left, mass, odds, gain, found
    cdef double[STRIDE] per_k
    cdef double k = 0, mean, chance, term, rest, steps
    cdef int n, j
    for n in range(count):
        mean, chance = counts.mean[start + n], counts.chance[start + n]
        odds[n] = chance / (1 - chance) if bounded else 0
        gain[n] = (mean + chance) * (1 + odds[n])  # each mass is the last times gain / k - odds
        mass[n] = vexp(counts.trials[start + n] * vlog1p(-chance) if bounded else -mean)
        left[n], found[n] = out[start + n] - mass[n] if mean < LARGE_MEAN else 0, 0
    while True:
        for j in range(STRIDE):
            per_k[j] = 1 / (k + 1 + j)
        for n in range(count):
            term, rest, steps = mass[n], left[n], found[n]
            for j in range(STRIDE):
                term *= larger(gain[n] * per_k[j] - odds[n], 0)
                steps, rest = steps + (1.0 if rest > 0 else 0.0), rest - term
            mass[n], found[n], left[n] = term, steps, larger(rest, 0) if term > LEAST_MASS else 0
        k += STRIDE
        if not any_set(left, count):
            break
    for n in range(count):
        out[start + n] = smaller(found[n], counts.trials[start + n])


cdef inline void propose(const Counts* counts, double* u, double* v, double* k, int count) noexcept nogil:
    """Turn each u into a count, and each v into a height under the hat there.

    The hat's shape is Hörmann's. Its height is for probabilities that add up to 1, and tests show that it covers them.
    """
    cdef double a, b, per_edge, x
    cdef int n
    for n in range(count):
        b = 1.15 + 2.53 * sqrt(counts.mean[n] * (1 - counts.chance[n]))
        a, per_edge = -0.0873 + 0.0248 * b + 0.01 * counts.chance[n], 1 / (0.5 - fabs(u[n] - 0.5))
        x = (2 * a * per_edge + b) * (u[n] - 0.5) + (counts.mean[n] + 0.5)
        k[n] = whole_part(larger(x, 0))
        u[n] = b * (a * per_edge * per_edge + b)  # the denominator of that height
        v[n] = v[n] * (1.129 * b + 2.2) if (x >= 0) & (k[n] <= counts.trials[n]) else INFINITY


cdef inline void find_masses(
    const Counts* counts, const double* k, double* out, int count, bint bounded
) noexcept nogil:
    """The probabilities of the counts.

    Each is the density of a Gamma(k + 1) at the mean, or of a Beta(k + 1, n - k + 1) at the chance, in Loader's form.
    """
    cdef double[BLOCK] logs
    cdef double a, b, expected, total
    cdef int n
    if not bounded:
        for n in range(count):
            a = k[n] + 1
            logs[n] = a * log_less_tangent(counts.mean[n] * (1 / a), (counts.mean[n] - a) * (1 / a))
            logs[n] -= stirling_series(a)
        for n in range(count):
            out[n] = NORMAL_PEAK * vexp(logs[n]) * sqrt(k[n] + 1) / counts.mean[n]
        return
    for n in range(count):
        a, expected = k[n] + 1, counts.mean[n] + 2 * counts.chance[n]
        logs[n] = a * log_less_tangent(expected * (1 / a), (expected - a) * (1 / a)) - stirling_series(a)
    for n in range(count):
        b, expected = larger(counts.trials[n] - k[n], 0) + 1, counts.mean[n] + 2 * counts.chance[n]
        total = counts.trials[n] + 2
        logs[n] += b * log_less_tangent((total - expected) * (1 / b), (k[n] + 1 - expected) * (1 / b)) + (
            stirling_series(total) - stirling_series(b))
    for n in range(count):
        total = counts.trials[n] + 2
        out[n] = NORMAL_PEAK * vexp(logs[n]) * sqrt((k[n] + 1) * (total - k[n] - 1) * (1 / total)) / (
            (counts.mean[n] + counts.chance[n]) * (1 - counts.chance[n]))


cdef inline void reject(Stream* stream, Counts* counts, double* out, int count, bint bounded) noexcept nogil:
    """Draw those with large means. They move to the front of `counts`, as do those that are rejected in each round."""
    cdef double[BLOCK] u, v, k, masses
    cdef int[BLOCK] places, rejected
    cdef int pending = 0, n
    for n in range(count):
        places[pending] = n
        pending += counts.mean[n] >= LARGE_MEAN
    if pending < count:
        for n in range(pending):
            move(counts, places[n], n)
    while pending:
        count = whole_vectors(pending) if stream.source == NULL else pending  # spare lanes repeat the first
        for n in range(pending, count):
            move(counts, 0, n)
        uniforms(stream, u, count)
        uniforms(stream, v, count)
        propose(counts, u, v, k, count)
        find_masses(counts, k, masses, count, bounded)
        for n in range(count):
            k[n] = k[n] if v[n] < masses[n] * u[n] else -1
        count, pending = pending, 0
        for n in range(count):
            out[places[n]] = k[n]
            places[pending], rejected[pending] = places[n], n
            pending += k[n] < 0
        for n in range(pending):
            move(counts, rejected[n], n)


cdef inline void move(Counts* counts, int source, int target) noexcept nogil:
    counts.mean[target], counts.chance[target] = counts.mean[source], counts.chance[source]
    counts.trials[target] = counts.trials[source]


cdef inline void draw_counts(Stream* stream, Counts* counts, double* out, int count, bint bounded) noexcept nogil:
    cdef long long small = 0
    cdef int block, n
    for n in range(count):
        small += counts.mean[n] < LARGE_MEAN
    if small:
        uniforms(stream, out, count)
        for block in range((count + LANES - 1) // LANES):
            invert(counts, block * LANES, min(LANES, count - block * LANES), out, bounded)
    if small < count:
        reject(stream, counts, out, count, bounded)


cdef void poissons(Stream* stream, const double* means, double* out, int n) noexcept nogil:
    cdef Counts counts
    cdef int i
    for i in range(n):
        counts.mean[i], counts.chance[i], counts.trials[i] = means[i], 0, INFINITY
    draw_counts(stream, &counts, out, n, False)


cdef void binomials(Stream* stream, const double* trials, const double* chances, double* out, int n) noexcept nogil:
    cdef Counts counts
    cdef int i
    for i in range(n):
        counts.chance[i], counts.trials[i] = smaller(chances[i], 1 - chances[i]), trials[i]
        counts.mean[i] = trials[i] * counts.chance[i]
    draw_counts(stream, &counts, out, n, True)
    for i in range(n):
        out[i] = trials[i] - out[i] if chances[i] > 0.5 else out[i]
