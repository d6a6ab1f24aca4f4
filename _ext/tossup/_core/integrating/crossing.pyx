"""The heights that a Brownian motion first crosses with given chances, when it is seen only at some times.

It is the recursive integration of Armitage, McPherson and Rowe (1969). After each look, the paths that have not yet
crossed are a density, held as masses at quadrature nodes. That gives the chance of crossing any height at the next
look, and a convolution with the normal step between the looks gives the next density.
"""

import numpy as np

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, ceil, erfc, exp, fabs, log, sqrt

from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger, smaller, vexp


cdef enum:
    ORDER = 8  # of the Gauss-Legendre rule on each panel

cdef double[ORDER] UNIT_NODES = [  # on [-1, 1]
    -0.9602898564975363, -0.7966664774136267, -0.5255324099163290, -0.1834346424956498,
    0.1834346424956498, 0.5255324099163290, 0.7966664774136267, 0.9602898564975363,
]
cdef double[ORDER] UNIT_WEIGHTS = [
    0.1012285362903763, 0.2223810344533745, 0.3137066458778873, 0.3626837833783620,
    0.3626837833783620, 0.3137066458778873, 0.2223810344533745, 0.1012285362903763,
]

cdef double PANEL = 4  # its width, in deviations of the shorter of the two steps that meet at a look
cdef double REACH = 7  # deviations, beyond which a normal has 1e-12 of its mass
cdef double FARTHEST = 38  # deviations, beyond which a normal's tail underflows
cdef double LEAST_STEP = 1e-6  # as a fraction of the time so far. A shorter step would need too many nodes
cdef double TOLERANCE = 1e-7  # of Newton's last step, in deviations of the motion


cdef struct Density:
    Py_ssize_t size
    double* nodes  # rising
    double* masses
    double* scratch


cdef inline Density density_in(double[:, ::1] rows):
    return Density(rows.shape[1], &rows[0, 0], &rows[1, 0], &rows[2, 0])


cdef double height_crossed(Density paths, double step, double time, double chance) noexcept nogil:
    """Newton's method on the log of the chance, which is concave, within a bracket. `step` is its deviation."""
    cdef double most_deviations = sqrt(-2 * log(chance)), total = 0, tail, slope, z, change
    cdef double low = paths.nodes[0] - REACH * step
    cdef double high = smaller(most_deviations * sqrt(time), paths.nodes[paths.size - 1] + most_deviations * step)
    cdef double height = high
    cdef Py_ssize_t i
    for i in range(paths.size):
        total += paths.masses[i]
    if total <= chance:
        return -INFINITY
    for _ in range(100):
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
        change = log(tail / chance) * tail / slope  # NaN where the tail underflows
        if fabs(change) < TOLERANCE * sqrt(time):
            return height + change
        height = height + change if low < height + change < high else (low + high) / 2
    return height


cdef void convolve(Density before, Density after, double low, double high, double step, double shrink) noexcept nogil:
    """Lay the nodes of `after` from `low` to `high`. A path that ends at x most likely came from `shrink * x`."""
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
    clock = np.asarray(times)
    if not ((clock > 0) & (clock < np.inf)).all():
        raise ValueError("the times must be positive")
    cdef double[::1] steps = np.sqrt(np.maximum(np.diff(clock, prepend=0), LEAST_STEP * clock))
    cdef double[::1] heights = np.full(looks, -np.inf)
    cdef double[:, ::1] held = np.array([[0.0], [1.0], [0.0]]), following
    cdef double low, high, step
    cdef Density paths
    for k in range(looks):
        paths = density_in(held)
        heights[k] = height_crossed(paths, steps[k], times[k], chances[k]) if chances[k] > 0 else INFINITY
        low, high = larger(floors[k], -REACH * sqrt(times[k])), smaller(heights[k], FARTHEST * sqrt(times[k]))
        if k == looks - 1 or not low < high:
            break
        step = larger(smaller(steps[k], steps[k + 1]), sqrt(LEAST_STEP * times[k]))
        following = np.empty((3, ORDER * <Py_ssize_t>ceil((high - low) / (PANEL * step))))
        convolve(paths, density_in(following), low, high, steps[k], 1 - steps[k] * steps[k] / times[k])
        held = following
    return heights.base
