"""Pooled arms as a mixture of independent ones, which the other methods can compare.

The model is in hierarchy.pxd: arms vary about a shared mean, mu. How far they vary is uncertain too, so the prior is a
weighted list of spreads, each with a variance and an offset for every arm. For each spread:

  1. A grid of values of mu is centred and scaled on mu's posterior.
  2. The posterior's total on that grid is the spread's marginal likelihood, which updates its weight.
  3. The grid is condensed to a Gauss rule, with only as many nodes as mu's pull on the arms needs.

One spread with one value of mu is a component, and within a component the arms are independent.
"""

import numpy as np

from cython cimport view
from libc.math cimport INFINITY, ceil, exp, fabs, log, sqrt
from libc.stdlib cimport free, malloc

from tossup._core.family cimport BETA, GAMMA, STUDENT_T, Family, parameter_count
from tossup._core.integrating.gauss cimport MOST_ORDER, gauss_rule
from tossup._core.integrating.hierarchy cimport (
    GRID, Group, Moments, conditional, conditional_moments, log_posterior, match_moments, member, moments,
    offset_unit_near_one, rough_mu, squared_lift_unit,
)
from tossup._core.lanes cimport dot
from tossup._core.vecmath cimport larger, smaller, vexp


cdef extern from *:
    const double GRID_SPAN "11.2"  # Before it is stretched, a grid spans this many of mu's posterior deviations.
    const double STRETCH_CUBIC "0.02"  # A point u then moves to u + STRETCH_CUBIC u**3 + STRETCH_QUINTIC u**5.
    const double STRETCH_QUINTIC "0.002"
    # A grid is well placed if the posterior's width is between these two, in its units.
    const double NARROWEST_FIT "0.7"
    const double WIDEST_FIT "1.3"
    const double HEAVY_SPREAD "0.01"  # A spread with more weight than this gets at least two nodes.

GRID_POINTS = GRID  # the usual number of points on a grid

cdef double TOLERANCE = 1e-5  # in a probability, for each spread's rule
cdef double NEGLIGIBLE = 1e-8  # a spread or a grid point with less weight is left out
cdef int MOST_RECENTRINGS = 60
cdef double WIDEST = 2  # the most that a logit or a logarithm is stepped by, and so how wide its grid's unit can be


cpdef enum Form:
    FEWEST  # as few values of mu as differences and lifts need
    EVERY  # all of the grid's
    MARGINS  # one for each spread, with the arms' own moments: they hold for one arm at a time


cdef struct MuGrid:
    # The values of mu lie at centre + unit * positions[n].
    Py_ssize_t size
    double* positions
    double* widths
    double* chances
    double centre, unit


cdef void lay_positions(MuGrid* grid) noexcept nogil:
    """Lay the trapezoid rule, stretched at its ends to reach the exponential tails that few events leave."""
    cdef double step = GRID_SPAN / grid.size, u, square
    cdef Py_ssize_t n
    for n in range(grid.size):
        u = step * (n - (grid.size - 1) / 2.0)
        square = u * u
        grid.positions[n] = u * (1 + square * (STRETCH_CUBIC + STRETCH_QUINTIC * square))
        grid.widths[n] = step * (1 + square * (3 * STRETCH_CUBIC + 5 * STRETCH_QUINTIC * square))


cdef Py_ssize_t fill_logs(const Group* group, MuGrid* grid) noexcept nogil:
    """Put the log posterior in `chances`, and return where it peaks."""
    cdef double[GRID] mus
    cdef Py_ssize_t block, n, peak = 0
    for block in range(grid.size // GRID):
        for n in range(GRID):
            mus[n] = grid.centre + grid.unit * grid.positions[block * GRID + n]
        log_posterior(group, mus, grid.chances + block * GRID)
    for n in range(grid.size):
        if grid.chances[n] > grid.chances[peak]:
            peak = n
    return peak


cdef bint recentre(MuGrid* grid, Py_ssize_t peak, double widest) noexcept nogil:
    """Move and scale the grid by Newton's step, from the parabola about the peak. False if it is well placed."""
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
    if fabs(mode) < 1 and NARROWEST_FIT < width < WIDEST_FIT:
        return False
    grid.centre += smaller(larger(mode * grid.unit, -widest), widest)
    grid.unit *= width
    return True


cdef double fit_grid(const Group* group, MuGrid* grid) noexcept nogil:
    """Place the grid, fill in its chances, and return the spread's log marginal likelihood."""
    cdef Moments rough = rough_mu(group)
    cdef double widest = WIDEST if group.family <= GAMMA else INFINITY, top, total = 0
    cdef Py_ssize_t peak, n
    grid.centre, grid.unit = rough.mean, smaller(sqrt(rough.variance), widest)
    peak = fill_logs(group, grid)
    for _ in range(MOST_RECENTRINGS):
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


cdef double nodes_needed(const Group* group, const MuGrid* grid, double weight) noexcept nogil:
    """The order of the Gauss rule that a spread of this weight needs.

    Its error falls by a steady ratio with each node, and that ratio is set by how far mu moves the arms apart.
    """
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
        precision += 1 / variance
        drift += step / variance
        squares += step * step / variance
    squares = larger(squares - drift * drift / precision, 0)
    step = grid.unit if group.family <= GAMMA else common / (low.mean + high.mean) * 8  # a lift divides by mu
    ratio = larger(squares / (2 + squares) + step * step / 3, 1e-9)
    if not ratio < 1:
        return INFINITY
    return larger(ceil(log(TOLERANCE / weight) / log(ratio)), 2 if weight > HEAVY_SPREAD else 1)


cdef struct Output:
    # The arrays that one form's components are written to.
    Form form
    double* parameters
    double* weights
    Py_ssize_t* starts
    Py_ssize_t stride, written


cdef inline void put_arm(Output* output, const Group* group, Py_ssize_t i, const double* parameters) noexcept nogil:
    cdef int k
    for k in range(parameter_count(group.family)):
        output.parameters[k * output.stride + output.written * group.arms + i] = parameters[k]


cdef void put_component(Output* output, const Group* group, double mu, double weight) noexcept nogil:
    cdef double[3] parameters
    cdef Py_ssize_t i
    for i in range(group.arms):
        conditional(group, member(group, i), mu, parameters)
        put_arm(output, group, i, parameters)
    output.weights[output.written] = weight
    output.written += 1


cdef void put_margins(Output* output, const Group* group, const MuGrid* grid, double weight) noexcept nogil:
    """Write one component whose arms have the same means and variances as over the whole grid, of GRID points."""
    cdef double[3] parameters
    cdef double[GRID] mus, means, squares, variances
    cdef Moments one
    cdef double start, mean, own
    cdef Py_ssize_t i, n
    for n in range(GRID):
        mus[n] = grid.centre + grid.unit * grid.positions[n]
    for i in range(group.arms):
        conditional(group, member(group, i), grid.centre, parameters)
        conditional_moments(group, member(group, i), mus, means, variances)
        start = means[GRID // 2]
        for n in range(GRID):
            means[n] -= start
            squares[n] = means[n] * means[n]
        mean, own = dot(grid.chances, means, GRID), dot(grid.chances, variances, GRID)
        one = Moments(start + mean, own + larger(dot(grid.chances, squares, GRID) - mean * mean, 0))
        match_moments(group.family, one, parameters)
        if group.family == STUDENT_T:  # only the arm's own part has its heavy tails (Satterthwaite, 1946)
            parameters[0] *= (one.variance / own) ** 2
        put_arm(output, group, i, parameters)
    output.weights[output.written] = weight
    output.written += 1


cdef void put_spread(Output* output, const Group* group, const MuGrid* grid, double weight, Form form) noexcept nogil:
    """Write one spread's components, in the given form."""
    cdef double[MOST_ORDER] nodes, chances
    cdef double[3 * GRID] work
    cdef double order = nodes_needed(group, grid, weight) if form == FEWEST else INFINITY
    cdef Py_ssize_t n
    if form == MARGINS:
        put_margins(output, group, grid, weight)
    elif order <= MOST_ORDER:
        gauss_rule(grid.positions, grid.chances, GRID, <int>order, work, nodes, chances)
        for n in range(<int>order):
            put_component(output, group, grid.centre + grid.unit * nodes[n], weight * chances[n])
    else:
        for n in range(grid.size):
            if weight * grid.chances[n] * grid.size > NEGLIGIBLE:
                put_component(output, group, grid.centre + grid.unit * grid.positions[n], weight * grid.chances[n])


cdef struct Spreads:
    # One experiment's spreads. The variances and offsets have a row for each spread, a stride apart.
    Py_ssize_t count, variance_stride, offset_stride
    const double* weights
    const double* variances
    const double* offsets
    double* chances  # which `weigh_spreads` fills in


cdef inline void use_spread(Group* group, const Spreads* spreads, Py_ssize_t s) noexcept nogil:
    group.variances = spreads.variances + s * spreads.variance_stride
    group.offsets = spreads.offsets + s * spreads.offset_stride


cdef void weigh_spreads(Group* group, Spreads* spreads, MuGrid* grids) noexcept nogil:
    """Fit a grid for each spread, and fill in the spreads' posterior chances."""
    cdef double top = -INFINITY, total = 0
    cdef Py_ssize_t s
    for s in range(spreads.count):
        use_spread(group, spreads, s)
        spreads.chances[s] = log(spreads.weights[s]) + fit_grid(group, &grids[s])
        top = larger(top, spreads.chances[s])
    for s in range(spreads.count):
        spreads.chances[s] = exp(spreads.chances[s] - top)
        total += spreads.chances[s]
    for s in range(spreads.count):
        spreads.chances[s] /= total


cdef void put_experiment(Output* output, Group* group, const Spreads* spreads, const MuGrid* grids) noexcept nogil:
    """Write one experiment's components, with weights that add up to 1."""
    cdef double total = 0
    cdef Py_ssize_t first = output.written, s
    for s in range(spreads.count):
        if spreads.chances[s] > NEGLIGIBLE:
            use_spread(group, spreads, s)
            put_spread(output, group, &grids[s], spreads.chances[s], output.form)
    for s in range(first, output.written):
        total += output.weights[s]
    for s in range(first, output.written):
        output.weights[s] /= total


cdef inline void load_group(Group* group, const double* parameters, const double* shared, bint of_lifts) noexcept nogil:
    cdef Py_ssize_t i
    group.parameters = parameters
    group.origin = parameters[group.stride] if group.family == STUDENT_T else parameters[0]
    group.shared[0], group.shared[1] = shared[0], shared[1]
    for i in range(group.arms):
        group.shared[0] = smaller(group.shared[0], parameters[i])
        group.shared[1] = smaller(group.shared[1], parameters[i + group.stride])
    group.variance_unit = squared_lift_unit(group) if of_lifts else 1
    group.offset_unit = sqrt(group.variance_unit)
    if of_lifts and group.family == BETA:
        group.offset_unit = offset_unit_near_one(group)


cdef tuple open_output(Output* output, Form form, Family family, Py_ssize_t rows, Py_ssize_t most, Py_ssize_t arms):
    """Allocate and return the arrays to fill, with room for the `most` components in each row."""
    cdef Py_ssize_t room = rows * most + 1
    cdef double[:, :, ::1] parameters = np.empty((parameter_count(family), room, arms))
    cdef double[::1] weights = np.empty(room)
    cdef Py_ssize_t[::1] starts = np.zeros(rows + 1, np.intp)
    output[0] = Output(form, &parameters[0, 0, 0], &weights[0], &starts[0], room * arms, 0)
    return parameters.base, weights.base, starts.base


cdef inline bint fits(Py_ssize_t size, Py_ssize_t wanted) noexcept:
    return size == 1 or size == wanted


def mix(
    Family family, const double[:, :, ::view.contiguous] parameters not None, const double[:, ::1] shared not None,
    const double[:, ::1] weights not None, const double[:, :, ::1] variances not None,
    const double[:, :, ::1] offsets not None, bint of_lifts, tuple forms not None, Py_ssize_t levels,
):
    """Find each experiment's components, from its arms' separate posteriors.

    `parameters` has axes (parameter, experiment, arm), `shared` has (experiment, 2), and `weights` has (experiment,
    spread). `variances` and `offsets` have (experiment, spread, arm), and are on mu's axis unless they are `of_lifts`.
    In these last four, any axis of experiments or arms may have size 1. `levels` is the number of points on each grid.

    For each of one or two forms, it returns four arrays:

      - the components' parameters, with axes (parameter, component, arm);
      - their weights;
      - where each experiment's components start, and where the last one's end;
      - the posterior chance of each experiment's spreads.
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
    cdef Output[2] outputs
    cdef int kinds = len(forms), k
    found = []
    for k in range(kinds):
        most = count if forms[k] == MARGINS else count * levels
        found.append(open_output(&outputs[k], forms[k], family, rows, most, arms))
    posterior = np.empty((rows, count))
    cdef double[:, ::1] chances = posterior
    cdef Spreads spreads
    cdef Group group
    group.family, group.arms, group.stride = family, arms, parameters.strides[0] // <Py_ssize_t>sizeof(double)
    group.variance_step, group.offset_step = variances.shape[2] > 1, offsets.shape[2] > 1
    spreads.count, spreads.variance_stride = count, variances.shape[2]
    spreads.offset_stride = offsets.shape[2] if offsets.shape[1] > 1 else 0

    cdef MuGrid* grids = <MuGrid*>malloc(count * sizeof(MuGrid) + (count + 2) * levels * sizeof(double))
    if grids == NULL:
        raise MemoryError
    cdef double* memory = <double*>(grids + count)
    with nogil:
        for s in range(count):
            grids[s] = MuGrid(levels, memory, memory + levels, memory + (s + 2) * levels, 0, 0)
        lay_positions(grids)
        for row in range(rows):
            spreads.chances = &chances[row, 0]
            spreads.weights = &weights[row % weights.shape[0], 0]
            group.variances = spreads.variances = &variances[row % variances.shape[0], 0, 0]
            group.offsets = spreads.offsets = &offsets[row % offsets.shape[0], 0, 0]
            load_group(&group, &parameters[0, row, 0], &shared[row % shared.shape[0], 0], of_lifts)
            weigh_spreads(&group, &spreads, grids)
            for k in range(kinds):
                put_experiment(&outputs[k], &group, &spreads, grids)
                outputs[k].starts[row + 1] = outputs[k].written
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
