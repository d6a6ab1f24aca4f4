"""Two arms compared within blocks, such as days or strata, and the sandwich variance of each arm's estimate.

A unit has an outcome x and a denominator y, which for a mean is 1. A plot is one arm's units in one block, with the
totals X and Y. Within a block, each plot is weighted by the other plot's share of their Y (Mantel and Haenszel, 1959),
so both arms have the same mix of blocks. An arm's level is its weighted X over its weighted Y.

A unit's residual is x - f y, where f is its plot's level in a fit of block and arm to its stratum. Squared residuals
are divided by 1 less their leverage (MacKinnon and White, 1985), and the degrees of freedom are those that the sum
would have if all units were equally variable (Bell and McCaffrey, 2002). With one block that is the usual standard
error, by the delta method. With one unit in each plot it is the paired t test's.
"""

from libc.math cimport NAN, fabs

import numpy as np

from tossup._core.models.accumulation cimport check_indices
from tossup._core.vecmath cimport larger


cpdef enum Variation:  # how a unit's variance depends on its block's level p
    CONSTANT
    POISSON  # as p
    BINOMIAL  # as p (1 - p)


cdef enum:  # the variables of a matrix of products, which any covariates follow
    ONE
    OUTCOME
    DENOMINATOR
    COVARIATES


cdef enum:  # the fields of a result
    LEVEL
    VARIANCE
    EXPOSURE  # the Y of one unweighted plot that would be as precise
    UNITS  # and its number of equal units
    DF
    IS_MULTIPLICATIVE
    FIELDS


cdef double ROUNDING = 1e-11  # a sum of squares that has cancelled to this share of its terms is 0
cdef double PRECISION = 4e-15  # and so is one whose residuals are this share of their fitted values
cdef double SATURATED = 1e-9  # a plot whose leverage is within this of 1 says nothing of the variance


cdef struct Plot:
    # Sums over its units of u and v, which are the adjusted x and y less their origins, and of their products.
    double count, u, v, uu, uv, vv
    double x_origin, y_origin
    double x, y, yy  # the totals of x, y and y**2 themselves
    double raw_x, raw_uu  # before the covariates' adjustment
    double weight


cdef struct Block:
    Plot plots[2]  # of the arm, and of its reference
    Py_ssize_t stratum


cdef struct Side:
    # One arm's sums over its plots.
    double x, y  # weighted
    double squares, seen, unseen, df_terms  # of its variance
    double yy, level_weights, squared_level_weights, squared_weights


cdef inline void read_plot(
    Plot* plot, const double* products, const double* origins, const double* slopes, const double* centres,
    Py_ssize_t size,
) noexcept nogil:
    """Adjust x by the covariates' distance from their centres. Each array has an entry for every variable."""
    cdef const double* ones = products
    cdef const double* outcomes = products + OUTCOME * size
    cdef const double* denominators = products + DENOMINATOR * size
    cdef Py_ssize_t i, j
    plot.count, plot.u, plot.v = ones[<int>ONE], ones[<int>OUTCOME], ones[<int>DENOMINATOR]
    plot.uu, plot.uv, plot.vv = outcomes[<int>OUTCOME], outcomes[<int>DENOMINATOR], denominators[<int>DENOMINATOR]
    plot.x_origin, plot.y_origin = origins[<int>OUTCOME], origins[<int>DENOMINATOR]
    plot.raw_x, plot.raw_uu = plot.u + plot.count * plot.x_origin, plot.uu
    for i in range(<int>COVARIATES, size):
        if slopes[i] == 0:
            continue
        plot.x_origin -= slopes[i] * (origins[i] - centres[i])
        plot.u -= slopes[i] * ones[i]
        plot.uv -= slopes[i] * denominators[i]
        plot.uu -= 2 * slopes[i] * outcomes[i]
        for j in range(<int>COVARIATES, size):
            plot.uu += slopes[i] * slopes[j] * products[i * size + j]
    plot.x, plot.y = plot.u + plot.count * plot.x_origin, plot.v + plot.count * plot.y_origin
    plot.yy = plot.vv + plot.y_origin * (plot.v + plot.y)


cdef inline double squared_residuals(const Plot* plot, double fitted) noexcept nogil:
    cdef double constant = plot.x_origin - fitted * plot.y_origin
    cdef double terms = fitted * fitted * plot.vv + plot.count * constant * constant
    cdef double total = plot.uu - 2 * fitted * plot.uv + 2 * constant * (plot.u - fitted * plot.v) + terms
    cdef double noise = ROUNDING * (larger(plot.uu, plot.raw_uu) + terms) + (PRECISION * fitted) ** 2 * plot.yy
    return 0 if total <= noise else total


cdef inline void weigh(Block* blocks, Py_ssize_t count, bint is_steady) noexcept nogil:
    """Multiply in each plot's Mantel-Haenszel weight. If the split `is_steady`, it is that of all the blocks."""
    cdef double own = 0, other = 0, share
    cdef Py_ssize_t i
    for i in range(count):
        own, other = own + fabs(blocks[i].plots[0].y), other + fabs(blocks[i].plots[1].y)
    for i in range(count):
        if not is_steady:
            own, other = fabs(blocks[i].plots[0].y), fabs(blocks[i].plots[1].y)
        share = own / (own + other) if own + other > 0 else 0.5
        if count > 1:  # an only block needs no weights, and one arm's may be 0
            blocks[i].plots[0].weight *= 1 - share
            blocks[i].plots[1].weight *= share


cdef void add_stratum(
    Side* sides, const Block* blocks, Py_ssize_t count, bint is_multiplicative, Variation variation
) noexcept nogil:
    cdef double[2] x = [0, 0], y = [0, 0], levels, loadings
    cdef double miss, loading, effect, rate, block_share, leverage, part, freedom
    cdef const Plot* plots
    cdef const Plot* plot
    cdef Side* side
    cdef Py_ssize_t i
    cdef int arm
    for i in range(count):
        for arm in range(2):
            plot = &blocks[i].plots[arm]
            x[arm], y[arm] = x[arm] + plot.weight * plot.x, y[arm] + plot.weight * plot.y
    for arm in range(2):
        sides[arm].x, sides[arm].y = sides[arm].x + x[arm], sides[arm].y + y[arm]
        levels[arm] = x[arm] / y[arm] if y[arm] != 0 else 0
        loadings[arm] = larger(levels[arm], 0) if is_multiplicative else 1  # how far a block's effect moves this arm
    for i in range(count):
        plots = blocks[i].plots
        miss = (plots[0].x - levels[0] * plots[0].y) + (plots[1].x - levels[1] * plots[1].y)
        loading = loadings[0] * plots[0].y + loadings[1] * plots[1].y
        effect = miss / loading if loading != 0 and count > 1 else 0
        rate = (plots[0].raw_x + plots[1].raw_x) / (plots[0].y + plots[1].y) if plots[0].y + plots[1].y > 0 else 0
        rate = 1 if variation == CONSTANT else larger(rate * (1 - rate if variation == BINOMIAL else 1), 0)
        for arm in range(2):
            plot, side = &plots[arm], &sides[arm]
            part = plot.weight * plot.weight * fabs(plot.y)
            side.yy, side.squared_weights = side.yy + plot.weight * plot.weight * plot.yy, side.squared_weights + part
            side.level_weights += plot.weight * fabs(plot.y) * rate
            side.squared_level_weights += part * rate
            if part == 0:
                continue
            block_share = loadings[arm] * plot.y / loading if loading != 0 else 0
            leverage = plot.yy / (plot.y * plot.y) * (block_share + (1 - block_share) * plot.weight * plot.y / y[arm])
            if plot.yy > plot.y * plot.y * (1 + SATURATED):  # denominators of both signs: count the units as equal
                leverage = 1 / plot.count
            if not leverage < 1 - SATURATED:
                side.unseen += part
                continue
            freedom = larger(plot.y * plot.y / plot.yy, 1) * (1 - leverage)
            side.seen, side.df_terms = side.seen + part, side.df_terms + part * part / freedom
            side.squares += plot.weight * plot.weight / (1 - leverage) * squared_residuals(
                plot, levels[arm] + loadings[arm] * effect)


cdef void compare(Block* blocks, Py_ssize_t count, Variation variation, double* out, Py_ssize_t stride) noexcept nogil:
    """Write each field of the arm, and then each of its reference, `stride` apart."""
    cdef Side[2] sides
    cdef Side* side
    cdef bint is_multiplicative = True
    cdef Py_ssize_t start = 0, i
    cdef int arm
    for arm in range(2):
        sides[arm] = Side(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
        for i in range(count):
            is_multiplicative &= (blocks[i].plots[arm].raw_x >= 0) & (blocks[i].plots[arm].y >= 0)
    for i in range(1, count + 1):
        if i == count or blocks[i].stratum != blocks[start].stratum:
            add_stratum(sides, blocks + start, i - start, is_multiplicative, variation)
            start = i
    for arm in range(2):
        side = &sides[arm]
        out[LEVEL * stride] = side.x / side.y
        out[VARIANCE * stride] = side.squares * (1 + side.unseen / side.seen) / (side.y * side.y) if side.seen else NAN
        if side.level_weights > 0:
            out[EXPOSURE * stride] = fabs(side.y) * side.level_weights / side.squared_level_weights
        else:
            out[EXPOSURE * stride] = side.y * side.y / side.squared_weights if side.y != 0 else 0
        out[UNITS * stride] = side.y * side.y / side.yy
        out[DF * stride] = side.seen * side.seen / side.df_terms if side.seen else 0
        out[IS_MULTIPLICATIVE * stride] = is_multiplicative
        out += FIELDS * stride


def compare_within_blocks(cells, plots, rows, Variation variation):
    """Each row's estimates against its reference, with axes ([arm, reference], field, row).

    A row is an arm at the end of a day, and rows are in the order of their days. The cells of each day are added to
    their plots before its rows are estimated. The arguments are the `Additions`, `Plots` and `Rows` of `uncertainty`.
    """
    cdef const double[:, :, ::1] products = cells.products
    cdef const Py_ssize_t[::1] cell_order = cells.order, cell_plot = cells.plot
    cdef const Py_ssize_t[::1] arm_start = plots.arm_start, block = plots.block, stratum = plots.stratum
    cdef const double[::1] share = plots.share
    cdef const Py_ssize_t[::1] arm = rows.arm, reference = rows.reference, cells_known = rows.cells_known
    cdef const double[:, ::1] origins = rows.origins, slopes = rows.slopes, centres = rows.centres
    cdef const unsigned char[::1] is_steady = rows.is_steady.view(np.uint8)
    cdef Py_ssize_t size = products.shape[1], count = arm.shape[0], plot_count = block.shape[0]
    check_indices(cell_order, products.shape[0], 0, products.shape[0])
    check_indices(cell_plot, products.shape[0], 0, plot_count)
    check_indices(arm_start, arm_start.shape[0], 0, plot_count + 1)
    check_indices(arm, count, 0, arm_start.shape[0] - 1)
    check_indices(reference, count, -1, count)
    check_indices(cells_known, count, 0, products.shape[0] + 1)
    if not (
        products.shape[2] == size >= COVARIATES and stratum.shape[0] == share.shape[0] == plot_count
        and origins.shape[0] == slopes.shape[0] == centres.shape[0] == is_steady.shape[0] == count
        and origins.shape[1] == slopes.shape[1] == centres.shape[1] == size
    ):
        raise ValueError("the arrays' shapes do not agree")

    cdef double[:, :, ::1] out = np.full((2, FIELDS, count), NAN), totals = np.zeros((plot_count, size, size))
    cdef Py_ssize_t most = max(np.diff(arm_start).max(initial=0), 1), added = 0, row, other, found, own, theirs, i
    cdef double[:, ::1] room = np.empty((most, sizeof(Block) // sizeof(double) + 1))
    cdef Block* blocks = <Block*>&room[0, 0]
    cdef Plot* pair
    cdef const double* part
    cdef double* total
    with nogil:
        for row in range(count):
            while added < cells_known[row]:
                part, total = &products[cell_order[added], 0, 0], &totals[cell_plot[cell_order[added]], 0, 0]
                for i in range(size * size):
                    total[i] += part[i]
                added += 1
            other = reference[row]
            if other < 0:
                continue
            found, own, theirs = 0, arm_start[arm[row]], arm_start[arm[other]]
            while own < arm_start[arm[row] + 1] and theirs < arm_start[arm[other] + 1]:
                if block[own] != block[theirs]:
                    own, theirs = own + (block[own] < block[theirs]), theirs + (block[theirs] < block[own])
                    continue
                if totals[own, 0, 0] > 0 and totals[theirs, 0, 0] > 0 and share[own] * share[theirs] > 0:
                    pair = blocks[found].plots
                    read_plot(pair, &totals[own, 0, 0], &origins[row, 0], &slopes[row, 0], &centres[row, 0], size)
                    read_plot(
                        pair + 1, &totals[theirs, 0, 0], &origins[other, 0], &slopes[row, 0], &centres[row, 0], size)
                    # Dividing by the planned shares makes each stratum count by its size, and not by its precision.
                    pair[0].weight = pair[1].weight = 1 / share[own] + 1 / share[theirs]
                    blocks[found].stratum = stratum[own]
                    found += 1
                own, theirs = own + 1, theirs + 1
            if found:
                weigh(blocks, found, is_steady[row])
                compare(blocks, found, variation, &out[0, 0, row], count)
    return out.base
