"""Pooled arms as a mixture of independent ones, which the integrator can race.

Each of several spreads says how far the arms lie from their shared level. For each, the level's posterior is laid on
a grid, which also weighs the spread. A component is one spread with one level.
"""

import numpy as np

from cython cimport view
from libc.math cimport INFINITY, ceil, exp, fabs, log, sqrt
from libc.stdlib cimport free, malloc

from tossup._core.family cimport BETA, GAMMA, STUDENT_T, Family, parameter_count
from tossup._core.integrating.gauss cimport MOST_ORDER, gauss_rule
from tossup._core.integrating.level cimport (
    GRID, Group, Moments, conditional, conditional_moments, log_posterior, match, member, moments, offset_unit_near_one,
    rough_level, squared_lift_unit,
)
from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger, smaller, vexp

LEVELS = GRID

cdef double TOLERANCE = 1e-5  # in a probability, for each spread's rule
cdef double NEGLIGIBLE = 1e-8  # a spread or a level with less weight is left out
cdef double WIDEST = 2  # the most that a logit or a logarithm is stepped by, and so how wide its grid's unit can be


cpdef enum Form:
    FEWEST  # as few levels as differences and lifts need
    EVERY  # all of the grid's
    MARGINS  # one for each spread, with the arms' own moments: they hold for one arm at a time


cdef struct Grid:
    # Levels lie at centre + unit * positions[n].
    Py_ssize_t size
    double* positions
    double* widths
    double* chances
    double centre, unit


cdef void lay_positions(Grid* grid) noexcept nogil:
    """The trapezoid rule, stretched at its ends to reach the exponential tails that few events leave."""
    cdef double step = 11.2 / grid.size, u, square
    cdef Py_ssize_t n
    for n in range(grid.size):
        u = step * (n - (grid.size - 1) / 2.0)
        square = u * u
        grid.positions[n] = u * (1 + square * (0.02 + 0.002 * square))
        grid.widths[n] = step * (1 + square * (0.06 + 0.01 * square))


cdef Py_ssize_t fill_logs(const Group* group, Grid* grid) noexcept nogil:
    """Put the log posterior in `chances`, and return where it peaks."""
    cdef double[GRID] levels
    cdef Py_ssize_t block, n, peak = 0
    for block in range(grid.size // GRID):
        for n in range(GRID):
            levels[n] = grid.centre + grid.unit * grid.positions[block * GRID + n]
        log_posterior(group, levels, grid.chances + block * GRID)
    for n in range(grid.size):
        if grid.chances[n] > grid.chances[peak]:
            peak = n
    return peak


cdef bint recentre(Grid* grid, Py_ssize_t peak, double widest) noexcept nogil:
    """Newton's step, from the parabola about the peak. False if the grid is well placed already."""
    cdef Py_ssize_t reach = grid.size // GRID
    cdef Py_ssize_t middle = min(max(peak, reach), grid.size - 1 - reach)
    cdef const double* x = grid.positions + middle
    cdef const double* y = grid.chances + middle
    cdef double rising = (y[0] - y[-reach]) / (x[0] - x[-reach]), falling = (y[reach] - y[0]) / (x[reach] - x[0])
    cdef double curvature = larger(2 * (rising - falling) / (x[reach] - x[-reach]), 1e-2)
    cdef double mode = (x[0] + x[-reach]) / 2 + rising / curvature, width = 1 / sqrt(curvature)
    if middle == peak:
        mode = smaller(larger(mode, x[-reach]), x[reach])
    width = smaller(width, widest / grid.unit)
    if fabs(mode) < 1 and 0.7 < width < 1.3:
        return False
    grid.centre += smaller(larger(mode * grid.unit, -widest), widest)
    grid.unit *= width
    return True


cdef double weigh_levels(const Group* group, Grid* grid) noexcept nogil:
    """Place the grid, fill in its chances, and return the log evidence for the spread."""
    cdef Moments rough = rough_level(group)
    cdef double widest = WIDEST if group.family <= GAMMA else INFINITY, top, total = 0
    cdef Py_ssize_t peak, n
    grid.centre, grid.unit = rough.mean, smaller(sqrt(rough.variance), widest)
    peak = fill_logs(group, grid)
    for _ in range(60):
        if not recentre(grid, peak, widest):
            break
        peak = fill_logs(group, grid)
    top = grid.chances[peak]
    for n in range(grid.size):
        grid.chances[n] = grid.widths[n] * vexp(larger(grid.chances[n] - top, -400))
    for n in range(grid.size):
        total += grid.chances[n]
    for n in range(grid.size):
        grid.chances[n] /= total
    return top + log(total * grid.unit)


cdef double levels_needed(const Group* group, const Grid* grid, double weight) noexcept nogil:
    """A Gauss rule's error falls by a steady ratio, which is set by how far the level moves the arms apart."""
    cdef double[3] parameters
    cdef Moments low, high
    cdef double precision = 0, drift = 0, squares = 0, step, variance, common = 0, ratio
    cdef Py_ssize_t i
    for i in range(group.arms):
        conditional(group, member(group, i), grid.centre - grid.unit, parameters)
        low = moments(group.family, parameters)
        conditional(group, member(group, i), grid.centre + grid.unit, parameters)
        high = moments(group.family, parameters)
        if i == 0:
            common = (high.mean - low.mean) / 2
        step, variance = (high.mean - low.mean) / 2 - common, smaller(low.variance, high.variance)
        precision, drift, squares = precision + 1 / variance, drift + step / variance, squares + step * step / variance
    squares = larger(squares - drift * drift / precision, 0)
    step = grid.unit if group.family <= GAMMA else common / (low.mean + high.mean) * 8  # a lift divides by the level
    ratio = larger(squares / (2 + squares) + step * step / 3, 1e-9)
    return larger(ceil(log(TOLERANCE / weight) / log(ratio)), 1 + (weight > 0.01)) if ratio < 1 else INFINITY


cdef struct Sink:
    Form form
    double* parameters
    double* weights
    Py_ssize_t* starts
    Py_ssize_t stride, written


cdef inline void put_arm(Sink* sink, const Group* group, Py_ssize_t i, const double* parameters) noexcept nogil:
    cdef int k
    for k in range(parameter_count(group.family)):
        sink.parameters[k * sink.stride + sink.written * group.arms + i] = parameters[k]


cdef void put_level(Sink* sink, const Group* group, double level, double weight) noexcept nogil:
    cdef double[3] parameters
    cdef Py_ssize_t i
    for i in range(group.arms):
        conditional(group, member(group, i), level, parameters)
        put_arm(sink, group, i, parameters)
    sink.weights[sink.written] = weight
    sink.written += 1


cdef void put_margins(Sink* sink, const Group* group, const Grid* grid, double weight) noexcept nogil:
    """For a grid of GRID levels."""
    cdef double[3] parameters
    cdef double[GRID] levels, means, squares, variances
    cdef Moments one
    cdef double start, mean, own
    cdef Py_ssize_t i, n
    for n in range(GRID):
        levels[n] = grid.centre + grid.unit * grid.positions[n]
    for i in range(group.arms):
        conditional(group, member(group, i), grid.centre, parameters)
        conditional_moments(group, member(group, i), levels, means, variances)
        start = means[GRID // 2]
        for n in range(GRID):
            means[n] -= start
            squares[n] = means[n] * means[n]
        mean, own = dot(grid.chances, means, GRID), dot(grid.chances, variances, GRID)
        one = Moments(start + mean, own + larger(dot(grid.chances, squares, GRID) - mean * mean, 0))
        match(group.family, one, parameters)
        if group.family == STUDENT_T:  # only the arm's own part has its heavy tails (Satterthwaite, 1946)
            parameters[0] *= (one.variance / own) ** 2
        put_arm(sink, group, i, parameters)
    sink.weights[sink.written] = weight
    sink.written += 1


cdef void put_spread(Sink* sink, const Group* group, const Grid* grid, double weight, Form form) noexcept nogil:
    cdef double[MOST_ORDER] nodes, chances
    cdef double[3 * GRID] work
    cdef double order = levels_needed(group, grid, weight) if form == FEWEST else INFINITY
    cdef Py_ssize_t n
    if form == MARGINS:
        put_margins(sink, group, grid, weight)
    elif order <= MOST_ORDER:
        gauss_rule(grid.positions, grid.chances, GRID, <int>order, work, nodes, chances)
        for n in range(<int>order):
            put_level(sink, group, grid.centre + grid.unit * nodes[n], weight * chances[n])
    else:
        for n in range(grid.size):
            if weight * grid.chances[n] * grid.size > NEGLIGIBLE:
                put_level(sink, group, grid.centre + grid.unit * grid.positions[n], weight * grid.chances[n])


cdef struct Spreads:
    # One experiment's. Its variances and offsets have a row for each, a stride apart.
    Py_ssize_t count, variance_stride, offset_stride
    const double* weights
    const double* variances
    const double* offsets
    double* chances  # which `weigh_spreads` fills in


cdef inline void use_spread(Group* group, const Spreads* spreads, Py_ssize_t s) noexcept nogil:
    group.variances = spreads.variances + s * spreads.variance_stride
    group.offsets = spreads.offsets + s * spreads.offset_stride


cdef void weigh_spreads(Group* group, Spreads* spreads, Grid* grids) noexcept nogil:
    cdef double top = -INFINITY, total = 0
    cdef Py_ssize_t s
    for s in range(spreads.count):
        use_spread(group, spreads, s)
        spreads.chances[s] = log(spreads.weights[s]) + weigh_levels(group, &grids[s])
        top = larger(top, spreads.chances[s])
    for s in range(spreads.count):
        spreads.chances[s] = exp(spreads.chances[s] - top)
        total += spreads.chances[s]
    for s in range(spreads.count):
        spreads.chances[s] /= total


cdef void put_experiment(Sink* sink, Group* group, const Spreads* spreads, const Grid* grids) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t first = sink.written, s
    for s in range(spreads.count):
        if spreads.chances[s] > NEGLIGIBLE:
            use_spread(group, spreads, s)
            put_spread(sink, group, &grids[s], spreads.chances[s], sink.form)
    for s in range(first, sink.written):
        total += sink.weights[s]
    for s in range(first, sink.written):
        sink.weights[s] /= total


cdef inline void load_group(Group* group, const double* parameters, const double* shared, bint of_lifts) noexcept nogil:
    cdef Py_ssize_t i
    group.parameters, group.origin = parameters, parameters[group.stride * (group.family == STUDENT_T)]
    group.shared[0], group.shared[1] = shared[0], shared[1]
    for i in range(group.arms):
        group.shared[0] = smaller(group.shared[0], parameters[i])
        group.shared[1] = smaller(group.shared[1], parameters[i + group.stride])
    group.variance_unit = squared_lift_unit(group) if of_lifts else 1
    group.offset_unit = sqrt(group.variance_unit)
    if of_lifts and group.family == BETA:
        group.offset_unit = offset_unit_near_one(group)


cdef tuple open_sink(Sink* sink, Form form, Family family, Py_ssize_t rows, Py_ssize_t most, Py_ssize_t arms):
    """The arrays that it fills, with room for the `most` components in each row."""
    cdef Py_ssize_t room = rows * most + 1
    cdef double[:, :, ::1] parameters = np.empty((parameter_count(family), room, arms))
    cdef double[::1] weights = np.empty(room)
    cdef Py_ssize_t[::1] starts = np.zeros(rows + 1, np.intp)
    sink[0] = Sink(form, &parameters[0, 0, 0], &weights[0], &starts[0], room * arms, 0)
    return parameters.base, weights.base, starts.base


cdef inline bint fits(Py_ssize_t size, Py_ssize_t wanted) noexcept:
    return size == 1 or size == wanted


def mix(
    Family family, const double[:, :, ::view.contiguous] parameters not None, const double[:, ::1] shared not None,
    const double[:, ::1] weights not None, const double[:, :, ::1] variances not None,
    const double[:, :, ::1] offsets not None, bint of_lifts, tuple forms not None, Py_ssize_t levels,
):
    """The components of each experiment, from its arms' separate posteriors, with axes (parameter, experiment, arm).

    `shared` has axes (experiment, 2), `weights` (experiment, spread), and the other two (experiment, spread, arm).
    Any axis of experiments or arms may have size 1. Those two are on the level's axis, unless they are `of_lifts`.

    For each of one or two forms, it returns the components' parameters, with axes (parameter, component, arm); their
    weights; where each experiment's start, and the last one's end; and the posterior chance of each experiment's
    spreads.
    """
    cdef Py_ssize_t rows = parameters.shape[1], arms = parameters.shape[2], count = weights.shape[1], row, s
    if not (
        BETA <= family <= STUDENT_T and parameters.shape[0] >= parameter_count(family) and arms > 0 and count > 0
        and levels > 0 and levels % GRID == 0 and 0 < len(forms) <= 2 and (levels == GRID or forms == (EVERY,))
        and fits(shared.shape[0], rows) and shared.shape[1] == 2 and fits(weights.shape[0], rows)
        and fits(variances.shape[0], rows) and variances.shape[1] == count and fits(variances.shape[2], arms)
        and fits(offsets.shape[0], rows) and fits(offsets.shape[1], count) and fits(offsets.shape[2], arms)
    ):
        raise ValueError("the arrays' shapes do not agree")
    cdef Sink[2] sinks
    cdef int kinds = len(forms), k
    found = []
    for k in range(kinds):
        found.append(open_sink(&sinks[k], forms[k], family, rows, count * (1 if forms[k] == MARGINS else levels), arms))
    posterior = np.empty((rows, count))
    cdef double[:, ::1] chances = posterior
    cdef Spreads spreads
    cdef Group group
    group.family, group.arms, group.stride = family, arms, parameters.strides[0] // <Py_ssize_t>sizeof(double)
    group.variance_step, group.offset_step = variances.shape[2] > 1, offsets.shape[2] > 1
    spreads.count, spreads.variance_stride = count, variances.shape[2]
    spreads.offset_stride = offsets.shape[2] * (offsets.shape[1] > 1)

    cdef Grid* grids = <Grid*>malloc(count * sizeof(Grid) + (count + 2) * levels * sizeof(double))
    if grids == NULL:
        raise MemoryError
    cdef double* memory = <double*>(grids + count)
    with nogil:
        for s in range(count):
            grids[s] = Grid(levels, memory, memory + levels, memory + (s + 2) * levels, 0, 0)
        lay_positions(grids)
        for row in range(rows):
            spreads.chances = &chances[row, 0]
            spreads.weights = &weights[row % weights.shape[0], 0]
            group.variances = spreads.variances = &variances[row % variances.shape[0], 0, 0]
            group.offsets = spreads.offsets = &offsets[row % offsets.shape[0], 0, 0]
            load_group(&group, &parameters[0, row, 0], &shared[row % shared.shape[0], 0], of_lifts)
            weigh_spreads(&group, &spreads, grids)
            for k in range(kinds):
                put_experiment(&sinks[k], &group, &spreads, grids)
                sinks[k].starts[row + 1] = sinks[k].written
    free(grids)
    return [(each[:, :starts[rows]], shares[:starts[rows]], starts, posterior) for each, shares, starts in found]


def condense(const double[::1] values not None, const double[::1] weights not None, int order):
    """`order` values and their chances, with the same low moments as these standardised and weighted ones."""
    if not (0 < order <= MOST_ORDER and order < values.shape[0] == weights.shape[0]):
        raise ValueError("the arrays' shapes do not agree")
    cdef double[::1] work = np.empty(3 * values.shape[0])
    cdef double[MOST_ORDER] nodes, chances
    gauss_rule(&values[0], &weights[0], values.shape[0], order, &work[0], nodes, chances)
    return np.array([(nodes[j], chances[j]) for j in range(order)]).T
