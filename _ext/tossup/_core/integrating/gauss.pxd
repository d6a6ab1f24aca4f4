# Gaussian quadrature for a discrete distribution: `order` weighted nodes with the same moments, up to 2 * order - 1.
#
# The polynomials that are orthonormal under the distribution obey a three-term recurrence. The nodes are the roots of
# the one whose degree is `order`, and a node's weight is 1 over the sum of the squares of the lower ones there.

from libc.math cimport sqrt

from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger


cdef enum:
    MOST_ORDER = 10


cdef struct Recurrence:
    # The orthonormal polynomials obey rise[k + 1] p[k + 1] = (x - centre[k]) p[k] - rise[k] p[k - 1].
    double centre[MOST_ORDER]
    double rise[MOST_ORDER + 1]


cdef inline void stieltjes(
    const double* x, const double* weights, Py_ssize_t size, int order, double* work, Recurrence* out
) noexcept nogil:
    """Find the recurrence by Stieltjes' procedure, which builds each polynomial from its values at the points."""
    cdef double* now = work
    cdef double* before = work + size
    cdef double* moments = work + 2 * size
    cdef double centre, per_rise = 1
    cdef Py_ssize_t i
    cdef int k
    out.rise[0] = 0
    for i in range(size):
        now[i], before[i] = sqrt(weights[i]), 0
    for k in range(order):
        for i in range(size):
            now[i] *= per_rise
            moments[i] = x[i] * now[i]
        centre = dot(moments, now, size)
        for i in range(size):
            now[i], before[i] = (x[i] - centre) * now[i] - out.rise[k] * before[i], now[i]
        out.centre[k], out.rise[k + 1] = centre, sqrt(dot(now, now, size))
        per_rise = 1 / out.rise[k + 1]


cdef inline void find_roots(const Recurrence* terms, int order, double* out) noexcept nogil:
    """Write the last polynomial's roots, from the highest down.

    Each search starts above all roots that are left, from where Newton's method cannot overshoot.
    """
    cdef double top = terms.centre[0], x, now, before, slope, slope_before, found, step
    cdef int j, k
    for k in range(order):  # Gershgorin's bound
        top = larger(top, terms.centre[k] + terms.rise[k] + (terms.rise[k + 1] if k + 1 < order else 0))
    for j in range(order):
        x, step = top + 0.25, 1
        while step > 1e-6:
            now, before, slope, slope_before, found = 1, 0, 0, 0, 0
            for k in range(order):
                slope, slope_before = now + (x - terms.centre[k]) * slope - terms.rise[k] ** 2 * slope_before, slope
                now, before = (x - terms.centre[k]) * now - terms.rise[k] ** 2 * before, now
            for k in range(j):  # Maehly's deflation
                found += 1 / (x - out[k])
            step = now / (slope - now * found)
            x -= step
        out[j] = x


cdef inline void gauss_rule(
    const double* x, const double* weights, Py_ssize_t size, int order, double* work, double* nodes, double* chances
) noexcept nogil:
    """Write the rule's `nodes`, and their weights in `chances`.

    The given weights sum to 1, on more than `order` distinct points of about unit size. `work` holds 3 * size doubles,
    and each output holds MOST_ORDER.
    """
    cdef Recurrence terms
    cdef double now, before, squares, total = 0
    cdef int j, k
    stieltjes(x, weights, size, order, work, &terms)
    find_roots(&terms, order, nodes)
    for j in range(order):
        now, before, squares = 1, 0, 1
        for k in range(order - 1):
            now, before = ((nodes[j] - terms.centre[k]) * now - terms.rise[k] * before) / terms.rise[k + 1], now
            squares += now * now
        chances[j] = 1 / squares
        total += chances[j]
    for j in range(order):
        chances[j] /= total
