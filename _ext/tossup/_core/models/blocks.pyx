"""Two arms compared within blocks, and the sandwich variance of each arm's estimate.

A block is a set of units that are alike in time and kind: those first seen on one day, in one stratum. Comparing arms
only within blocks removes whatever the arms share, such as a weekend's dip, and any bias from a split that changes.

Notation
--------
x, y        a unit's outcome and its denominator. For a mean, y is 1.
arm block   one arm's units in one block. X and Y are its totals of x and y.
w           an arm block's weight: the other arm's share of the block's Y (Mantel and Haenszel, 1959). These weights
            give both arms the same mix of blocks.
point       an arm's point estimate, sum(w X) / sum(w Y).
f           an arm block's fitted value of X / Y, from a fit of block and arm effects within its stratum.
h           its leverage: how much its own data move f.

The variance of a point estimate is sum(w**2 (x - f y)**2 / (1 - h)) / sum(w Y)**2, over all of the arm's units. That
is the HC2 sandwich estimator (MacKinnon and White, 1985). Its degrees of freedom are those that the sum would have if
all units were equally variable (Bell and McCaffrey, 2002). With one block, this gives the usual standard error of the
delta method. With one unit in each arm block, it gives that of the paired t test.

The units themselves are never seen here. Each sum is worked out from sums of products, as `tables.moments` keeps them.
"""

from libc.math cimport NAN, fabs

import numpy as np

from tossup._core.models.accumulation cimport check_indices
from tossup._core.vecmath cimport larger


cpdef enum VarianceFunction:  # How a unit's variance depends on its block's rate p, as in a generalised linear model.
    CONSTANT
    POISSON  # as p
    BINOMIAL  # as p (1 - p)


cdef enum:  # The variables of a matrix of products, as in `tables.moments`.
    ONE
    OUTCOME
    DENOMINATOR
    COVARIATES  # the first of them


cdef enum:  # The fields of a result, which `ArmEstimate` in `tables.estimate.uncertainty` describes.
    POINT
    VARIANCE
    EXPOSURE
    UNITS
    DF
    IS_MULTIPLICATIVE
    FIELDS  # their number


# A sum of squared residuals is taken as 0 if rounding could explain it. It may have cancelled to this share of its
# terms, which leaves about five of a double's sixteen digits.
cdef double CANCELLATION = 1e-11
# Or the residuals may be this share of their fitted values, which is about twenty times a double's precision.
cdef double PRECISION = 4e-15
# An arm block whose leverage is within this of 1 is fitted exactly, so its residuals say nothing of the variance.
cdef double SATURATED = 1e-9


cdef struct ArmBlock:
    # u and v are x and y less their origins, after x has been adjusted for the covariates.
    double count, u, v, uu, uv, vv  # sums over the units
    double x_origin, y_origin
    double x, y, yy  # the totals of x, y and y**2 themselves
    double raw_x, raw_uu  # the same sums as x and uu, before the adjustment
    double weight


cdef struct Block:
    ArmBlock arms[2]  # the arm's part, and then its reference's
    Py_ssize_t stratum


cdef struct ArmSums:
    # Sums over one arm's blocks. A block's "size" is w**2 |Y|, its part in the variance if all units vary alike.
    double x, y  # w X and w Y
    double yy  # w**2 y**2
    double squares  # w**2 (x - f y)**2 / (1 - h)
    double size
    double informative_size, saturated_size  # of the blocks that have residuals, and of those that are fitted exactly
    double df_terms  # size**2 / df, for Satterthwaite's rule
    double weighted_variance, sized_variance  # w |Y| and the size, each times the variance function


cdef inline void read_arm_block(
    ArmBlock* part, const double* products, const double* origins, const double* slopes, const double* centres,
    Py_ssize_t variables,
) noexcept nogil:
    """Fill in the sums, with x replaced by x - slopes . (covariates - centres).

    `products` is a square matrix over the variables, and the other arrays have an entry for each variable.
    """
    cdef const double* ones = products
    cdef const double* outcomes = products + OUTCOME * variables
    cdef const double* denominators = products + DENOMINATOR * variables
    cdef Py_ssize_t i, j
    part.count = ones[<int>ONE]
    part.u = ones[<int>OUTCOME]
    part.v = ones[<int>DENOMINATOR]
    part.uu = outcomes[<int>OUTCOME]
    part.uv = outcomes[<int>DENOMINATOR]
    part.vv = denominators[<int>DENOMINATOR]
    part.x_origin = origins[<int>OUTCOME]
    part.y_origin = origins[<int>DENOMINATOR]
    part.raw_x = part.u + part.count * part.x_origin
    part.raw_uu = part.uu
    for i in range(<int>COVARIATES, variables):
        if slopes[i] == 0:
            continue
        part.x_origin -= slopes[i] * (origins[i] - centres[i])
        part.u -= slopes[i] * ones[i]
        part.uv -= slopes[i] * denominators[i]
        part.uu -= 2 * slopes[i] * outcomes[i]
        for j in range(<int>COVARIATES, variables):
            part.uu += slopes[i] * slopes[j] * products[i * variables + j]
    part.x = part.u + part.count * part.x_origin
    part.y = part.v + part.count * part.y_origin
    part.yy = part.vv + part.y_origin * (part.v + part.y)


cdef inline double squared_residuals(const ArmBlock* part, double fitted) noexcept nogil:
    """The sum over the units of (x - f y)**2, which is (u - f v + constant)**2."""
    cdef double constant = part.x_origin - fitted * part.y_origin
    cdef double terms = fitted * fitted * part.vv + part.count * constant * constant
    cdef double total = part.uu - 2 * fitted * part.uv + 2 * constant * (part.u - fitted * part.v) + terms
    cdef double noise = CANCELLATION * (larger(part.uu, part.raw_uu) + terms) + (PRECISION * fitted) ** 2 * part.yy
    return 0 if total <= noise else total


cdef inline void apply_mantel_haenszel_weights(Block* blocks, Py_ssize_t count, bint has_constant_split) noexcept nogil:
    """Multiply each weight by the other arm's share of Y: in that block, or with a constant split in all blocks."""
    cdef double own = 0, other = 0, share
    cdef Py_ssize_t i
    for i in range(count):
        own += fabs(blocks[i].arms[0].y)
        other += fabs(blocks[i].arms[1].y)
    for i in range(count):
        if not has_constant_split:
            own = fabs(blocks[i].arms[0].y)
            other = fabs(blocks[i].arms[1].y)
        share = own / (own + other) if own + other > 0 else 0.5
        if count > 1:  # A single block needs no weights, and one arm's weight there might be 0.
            blocks[i].arms[0].weight *= 1 - share
            blocks[i].arms[1].weight *= share


cdef inline double unit_variance(const ArmBlock* pair, VarianceFunction variance_function) noexcept nogil:
    """The variance function, at the rate of a block's two arms together."""
    cdef double y = pair[0].y + pair[1].y
    cdef double rate = (pair[0].raw_x + pair[1].raw_x) / y if y > 0 else 0
    if variance_function == CONSTANT:
        return 1
    if variance_function == BINOMIAL:
        return larger(rate * (1 - rate), 0)
    return larger(rate, 0)


cdef void add_stratum(
    ArmSums* both_sums, const Block* blocks, Py_ssize_t count, bint is_multiplicative,
    VarianceFunction variance_function,
) noexcept nogil:
    """Fit one stratum's blocks, and add them to the two arms' sums.

    The fit is f = point[arm] + loading[arm] * effect[block]. A block's effect multiplies the point estimates if the
    loadings are those estimates, and is added to them if the loadings are 1.
    """
    cdef double[2] x = [0, 0], y = [0, 0], points, loadings
    cdef double residual, total_loading, effect, variance, block_share, leverage, size, df
    cdef const ArmBlock* pair
    cdef const ArmBlock* part
    cdef ArmSums* sums
    cdef Py_ssize_t i
    cdef int arm
    for i in range(count):
        for arm in range(2):
            part = &blocks[i].arms[arm]
            x[arm] += part.weight * part.x
            y[arm] += part.weight * part.y
    for arm in range(2):
        both_sums[arm].x += x[arm]
        both_sums[arm].y += y[arm]
        points[arm] = x[arm] / y[arm] if y[arm] != 0 else 0
        loadings[arm] = larger(points[arm], 0) if is_multiplicative else 1

    for i in range(count):
        pair = blocks[i].arms
        residual = (pair[0].x - points[0] * pair[0].y) + (pair[1].x - points[1] * pair[1].y)
        total_loading = loadings[0] * pair[0].y + loadings[1] * pair[1].y
        effect = residual / total_loading if total_loading != 0 and count > 1 else 0
        variance = unit_variance(pair, variance_function)
        for arm in range(2):
            part = &pair[arm]
            sums = &both_sums[arm]
            size = part.weight * part.weight * fabs(part.y)
            sums.yy += part.weight * part.weight * part.yy
            sums.size += size
            sums.weighted_variance += part.weight * fabs(part.y) * variance
            sums.sized_variance += size * variance
            if size == 0:
                continue

            # A unit moves its fitted value through its block's effect, and also through its arm's point estimate.
            block_share = loadings[arm] * part.y / total_loading if total_loading != 0 else 0
            leverage = part.yy / (part.y * part.y) * (block_share + (1 - block_share) * part.weight * part.y / y[arm])
            if part.yy > part.y * part.y * (1 + SATURATED):  # Denominators have both signs, so count units as equal.
                leverage = 1 / part.count
            if not leverage < 1 - SATURATED:
                sums.saturated_size += size
                continue
            df = larger(part.y * part.y / part.yy, 1) * (1 - leverage)
            sums.informative_size += size
            sums.df_terms += size * size / df
            sums.squares += part.weight * part.weight / (1 - leverage) * squared_residuals(
                part, points[arm] + loadings[arm] * effect)


cdef inline void write_estimate(const ArmSums* sums, double* out, Py_ssize_t stride) noexcept nogil:
    out[POINT * stride] = sums.x / sums.y
    out[UNITS * stride] = sums.y * sums.y / sums.yy
    if sums.informative_size:
        # Saturated blocks are taken to vary as the others do.
        out[VARIANCE * stride] = sums.squares * (1 + sums.saturated_size / sums.informative_size) / (sums.y * sums.y)
        out[DF * stride] = sums.informative_size * sums.informative_size / sums.df_terms
    else:
        out[VARIANCE * stride] = NAN
        out[DF * stride] = 0
    if sums.weighted_variance > 0:
        out[EXPOSURE * stride] = fabs(sums.y) * sums.weighted_variance / sums.sized_variance
    else:
        out[EXPOSURE * stride] = sums.y * sums.y / sums.size if sums.y != 0 else 0


cdef void compare(
    Block* blocks, Py_ssize_t count, VarianceFunction variance_function, double* out, Py_ssize_t stride
) noexcept nogil:
    """Write each field of the arm, and then each field of its reference, `stride` apart."""
    cdef ArmSums[2] both_sums
    cdef bint is_multiplicative = True
    cdef Py_ssize_t start = 0, i
    cdef int arm
    for arm in range(2):
        both_sums[arm] = ArmSums(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
        for i in range(count):
            is_multiplicative &= (blocks[i].arms[arm].raw_x >= 0) & (blocks[i].arms[arm].y >= 0)
    for i in range(1, count + 1):
        if i == count or blocks[i].stratum != blocks[start].stratum:
            add_stratum(both_sums, blocks + start, i - start, is_multiplicative, variance_function)
            start = i
    for arm in range(2):
        write_estimate(&both_sums[arm], out, stride)
        out[IS_MULTIPLICATIVE * stride] = is_multiplicative
        out += FIELDS * stride


def compare_within_blocks(cells, arm_blocks, rows, VarianceFunction variance_function):
    """Each row's estimates against its reference, with axes ([arm, reference], field, row).

    A row is an arm at the end of a day, and an arm's rows are in the order of their days. The cells of each day are
    added to their arm blocks before that day's rows are estimated. The arguments are the `CellSums`, `ArmBlocks` and
    `Rows` of `tables.estimate.uncertainty`.
    """
    cdef const double[:, :, ::1] products = cells.products
    cdef const Py_ssize_t[::1] cell_order = cells.order, cell_arm_block = cells.arm_block
    cdef const Py_ssize_t[::1] arm_start = arm_blocks.arm_start, block = arm_blocks.block, stratum = arm_blocks.stratum
    cdef const double[::1] share = arm_blocks.share
    cdef const Py_ssize_t[::1] arm = rows.arm, reference = rows.reference, cells_known = rows.cells_known
    cdef const double[:, ::1] origins = rows.origins, slopes = rows.slopes, centres = rows.centres
    cdef const unsigned char[::1] has_constant_split = rows.has_constant_split.view(np.uint8)
    cdef Py_ssize_t variables = products.shape[1], row_count = arm.shape[0], arm_block_count = block.shape[0]
    check_indices(cell_order, products.shape[0], 0, products.shape[0])
    check_indices(cell_arm_block, products.shape[0], 0, arm_block_count)
    check_indices(arm_start, arm_start.shape[0], 0, arm_block_count + 1)
    check_indices(arm, row_count, 0, arm_start.shape[0] - 1)
    check_indices(reference, row_count, -1, row_count)
    check_indices(cells_known, row_count, 0, products.shape[0] + 1)
    if not (
        products.shape[2] == variables >= COVARIATES and stratum.shape[0] == share.shape[0] == arm_block_count
        and origins.shape[0] == slopes.shape[0] == centres.shape[0] == has_constant_split.shape[0] == row_count
        and origins.shape[1] == slopes.shape[1] == centres.shape[1] == variables
    ):
        raise ValueError("the arrays' shapes do not agree")

    cdef double[:, :, ::1] out = np.full((2, FIELDS, row_count), NAN)
    cdef double[:, :, ::1] totals = np.zeros((arm_block_count, variables, variables))
    cdef Py_ssize_t most_blocks = max(np.diff(arm_start).max(initial=0), 1)
    cdef double[:, ::1] workspace = np.empty((most_blocks, sizeof(Block) // sizeof(double) + 1))
    cdef Block* blocks = <Block*>&workspace[0, 0]
    cdef Py_ssize_t added = 0, row, reference_row, shared, own, theirs, cell, i
    cdef ArmBlock* pair
    cdef const double* addition
    cdef double* total
    with nogil:
        for row in range(row_count):
            while added < cells_known[row]:
                cell = cell_order[added]
                addition = &products[cell, 0, 0]
                total = &totals[cell_arm_block[cell], 0, 0]
                for i in range(variables * variables):
                    total[i] += addition[i]
                added += 1
            reference_row = reference[row]
            if reference_row < 0:
                continue

            # Both arms list their blocks in order, so one merge finds those that they share.
            shared = 0
            own = arm_start[arm[row]]
            theirs = arm_start[arm[reference_row]]
            while own < arm_start[arm[row] + 1] and theirs < arm_start[arm[reference_row] + 1]:
                if block[own] < block[theirs]:
                    own += 1
                    continue
                if block[theirs] < block[own]:
                    theirs += 1
                    continue
                if totals[own, 0, 0] > 0 and totals[theirs, 0, 0] > 0 and share[own] * share[theirs] > 0:
                    pair = blocks[shared].arms
                    read_arm_block(
                        pair, &totals[own, 0, 0], &origins[row, 0], &slopes[row, 0], &centres[row, 0], variables)
                    read_arm_block(
                        pair + 1, &totals[theirs, 0, 0], &origins[reference_row, 0], &slopes[row, 0], &centres[row, 0],
                        variables)
                    # Dividing by the planned shares makes each stratum count by its size, and not by its precision.
                    pair[0].weight = pair[1].weight = 1 / share[own] + 1 / share[theirs]
                    blocks[shared].stratum = stratum[own]
                    shared += 1
                own += 1
                theirs += 1
            if shared:
                apply_mantel_haenszel_weights(blocks, shared, has_constant_split[row])
                compare(blocks, shared, variance_function, &out[0, 0, row], row_count)
    return out.base
