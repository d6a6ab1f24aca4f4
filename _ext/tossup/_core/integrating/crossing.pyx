"""The heights that a Brownian motion first crosses with given chances, when it is seen only at some times.

It is the recursive integration of Armitage, McPherson and Rowe (1969). After each look, the paths that have not yet
crossed are a density, rows as masses at quadrature nodes. That gives the chance of crossing any height at the next
look, and a convolution with the normal step between the looks gives the next density.

A *step* is the standard deviation of the motion between two looks, which is the square root of the time between them.
The nodes lie in equal *panels*, each with its own Gauss-Legendre rule. `planning/boundaries.py` turns the heights into
the boundaries of a group-sequential test.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, ceil, erfc, exp, fabs, log, sqrt

from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger, smaller, vexp


cdef enum:
    ORDER = 8  # Each panel has this many nodes.
    MOST_ITERATIONS = 100  # Bisection alone would converge in fewer.

cdef double[ORDER] UNIT_NODES = [  # These are for a panel from -1 to 1.
    -0.9602898564975363, -0.7966664774136267, -0.5255324099163290, -0.1834346424956498,
    0.1834346424956498, 0.5255324099163290, 0.7966664774136267, 0.9602898564975363,
]
cdef double[ORDER] UNIT_WEIGHTS = [
    0.1012285362903763, 0.2223810344533745, 0.3137066458778873, 0.3626837833783620,
    0.3626837833783620, 0.3137066458778873, 0.2223810344533745, 0.1012285362903763,
]

cdef double PANEL = 4  # A panel is this many times as wide as the shorter of the two steps that meet at a look.
cdef double REACH = 7  # Beyond this many deviations, a normal has 1e-12 of its mass.
cdef double FARTHEST = 38  # Beyond this many deviations, a normal's tail underflows.
cdef double LEAST_GAP = 1e-6  # Looks closer than this fraction of the time so far would need too many nodes.
cdef double TOLERANCE = 1e-7  # Newton's method stops at a change this small, in deviations of the motion.


cdef struct Density:  # This holds the paths that have not yet ended.
    Py_ssize_t size
    double* nodes  # They rise.
    double* masses  # Each is the density at a node, times the node's quadrature weight.
    double* scratch


cdef inline Density density_in(double[:, ::1] rows):
    return Density(rows.shape[1], &rows[0, 0], &rows[1, 0], &rows[2, 0])


cdef double height_crossed(Density paths, double step, double time, double chance) noexcept nogil:
    """Find the height that the paths are above, after one more step, with this chance.

    It is Newton's method on the log of the chance, which is concave. An iterate that leaves the bracket is replaced by
    bisection.
    """
    # A normal's tail beyond z is under exp(-z * z / 2), which bounds the height.
    cdef double most_deviations = sqrt(-2 * log(chance)), total = 0, tail, slope, z, change
    cdef double low = paths.nodes[0] - REACH * step
    cdef double high = smaller(most_deviations * sqrt(time), paths.nodes[paths.size - 1] + most_deviations * step)
    cdef double height = high
    cdef Py_ssize_t i
    for i in range(paths.size):
        total += paths.masses[i]
    if total <= chance:
        return -INFINITY
    for _ in range(MOST_ITERATIONS):
        tail = slope = 0
        for i in range(paths.size - 1, -1, -1):
            z = (height - paths.nodes[i]) / step
            if z > most_deviations + REACH:
                break
            tail += paths.masses[i] * erfc(z * M_SQRT1_2) / 2
            slope += paths.masses[i] * exp(-z * z / 2) / (step * sqrt(2 * M_PI))
        if tail > chance:
            low = height
        else:
            high = height
        change = log(tail / chance) * tail / slope  # This is NaN where the tail underflows, which leads to bisection.
        if fabs(change) < TOLERANCE * sqrt(time):
            return height + change
        height = height + change if low < height + change < high else (low + high) / 2
    return height


cdef void convolve(Density before, Density after, double low, double high, double step, double shrink) noexcept nogil:
    """Move the paths on by one step, onto the nodes of `after`, which are laid from `low` to `high`.

    A path that ends at x most likely came from `shrink * x`, as for a Brownian bridge. So only the nodes of `before`
    from `first` to `last`, which are within REACH steps of there, are summed.
    """
    cdef Py_ssize_t panels = after.size // ORDER, first = 0, last = 0, i, j
    cdef double half_width = (high - low) / panels / 2, per_step = 1 / step, x, source, total, z
    for j in range(after.size):
        x = low + half_width * (2 * (j // ORDER) + 1 + UNIT_NODES[j % ORDER])
        source = smaller(larger(shrink * x, before.nodes[0]), before.nodes[before.size - 1])
        while before.nodes[first] < source - REACH * step:
            first += 1
        while last < before.size and before.nodes[last] <= source + REACH * step:
            last += 1
        for i in range(first, last):
            z = (x - before.nodes[i]) * per_step
            before.scratch[i] = vexp(-z * z / 2)
        total = dot(before.masses + first, before.scratch + first, last - first)
        after.nodes[j] = x
        after.masses[j] = total * half_width * UNIT_WEIGHTS[j % ORDER] * per_step / sqrt(2 * M_PI)


def heights_crossed(
    const double[::1] times not None, const double[::1] chances not None, const double[::1] floors not None
):
    """For each look, the height that the motion is first above with that chance. Paths under a floor have ended.

    Times are positive and do not fall. A height is inf if its chance is 0, and -inf if too few paths are left.
    """
    cdef Py_ssize_t looks = times.shape[0], k
    if not looks == chances.shape[0] == floors.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    time_array = np.asarray(times)
    if not ((time_array > 0) & (time_array < np.inf)).all():
        raise ValueError("the times must be positive")
    cdef double[::1] steps = np.sqrt(np.maximum(np.diff(time_array, prepend=0), LEAST_GAP * time_array))
    cdef double[::1] heights = np.full(looks, -np.inf)
    # The rows are a Density's nodes, masses and scratch. At the start, all of the mass is at 0.
    cdef double[:, ::1] rows = np.array([[0.0], [1.0], [0.0]]), next_rows
    cdef double low, high, step
    cdef Density paths
    for k in range(looks):
        paths = density_in(rows)
        heights[k] = height_crossed(paths, steps[k], times[k], chances[k]) if chances[k] > 0 else INFINITY
        low = larger(floors[k], -REACH * sqrt(times[k]))
        high = smaller(heights[k], FARTHEST * sqrt(times[k]))
        if k == looks - 1 or not low < high:
            break
        step = larger(smaller(steps[k], steps[k + 1]), sqrt(LEAST_GAP * times[k]))
        next_rows = np.empty((3, ORDER * <Py_ssize_t>ceil((high - low) / (PANEL * step))))
        convolve(paths, density_in(next_rows), low, high, steps[k], 1 - steps[k] * steps[k] / times[k])
        rows = next_rows
    return heights.base
