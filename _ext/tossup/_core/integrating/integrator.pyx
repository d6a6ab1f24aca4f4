"""The sweep: adaptive quadrature down the real line, over panels that all arms share.

Write f for an arm's density, F for its CDF and S = 1 - F for its survival function. For independent arms,

    P(i is best)      = integral of f[i] * product over j != i of F[j]
    the leader's loss = integral of F[leader] * (1 - product over j != leader of F[j]).

A cursor starts above all of the arms, where each S is 0, and moves down. On each panel the sweep evaluates every
density at 16 nodes. One fixed matrix integrates those values to S at the same nodes, so no CDF is ever called, and the
cost is arms times nodes. The chances gained on a panel must add up to the fall in the product of all F. If they do not,
the panel was too long, and it is halved.

The sweep ends once the chance that every arm lies below the cursor is negligible, so an arm that cannot win costs
almost nothing. Two ordinary arms take three panels, whatever their counts.

Towards a bound, where a density may be singular, panels shrink geometrically and then switch to the logarithm of the
distance. Towards a heavy tail they grow geometrically, and the last of the loss comes in closed form.
"""

from libc.math cimport INFINITY, exp, fabs, log
from libc.stdlib cimport free, malloc

from tossup._core.family cimport HURDLE, INVERSE_GAMMA, STUDENT_T
from tossup._core.integrating.panel cimport Panel, lay_graded, lay_linear, log_densities, shape_at
from tossup._core.integrating.pearson cimport (
    TAIL, Pearson, has_heavy_tail, has_mean, inverse_gamma_exponent, log_density, log_moment,
)
from tossup._core.integrating.point cimport Point, distance, higher, moved, point
from tossup._core.integrating.radau cimport NODES, Rule, build_rule
from tossup._core.integrating.step_size cimport GROWTH, longest_panel, usual_step
from tossup._core.vecmath cimport larger, smaller, vexp
from tossup._core.workspace cimport CACHE_LINE


cdef extern from *:
    const double GRADED_EXTRA_DEPTH "5.0"  # Graded panels go this many e-folds past TAIL.
    # The first graded panel spans at most this depth, and the densities' product falls by at most this many e-folds.
    const double FIRST_GRADED_DEPTH "2.0"
    const double FIRST_GRADED_FALL "12.0"
    const double REGROWTH "1.5"  # After a panel has been halved, those that follow grow back by this factor.
    # A tail probability is finished once the mass that is left can add at most 1 / TAIL_CHANCE_MARGIN of the chance,
    # and TAIL_LOSS_MARGIN times that share of the loss.
    const double TAIL_CHANCE_MARGIN "1e9"
    const double TAIL_LOSS_MARGIN "1e3"


cdef enum:
    # No supported input needs nearly as many panels as these allow. They only keep a fault from hanging.
    MOST_PANELS = 5000
    MOST_PANELS_PER_ARM = 100

cdef double GRADED_SHARE = 0.3  # the part of a panel's length that may be graded
cdef double RESIDUAL = 1e-11  # the error in total probability at which a panel is halved
cdef double NEGLIGIBLE = 1e-13  # the chance that all arms are below the cursor, at which a race ends

cdef Rule rule
build_rule(&rule)


cdef bint open_sweep(Sweep* sweep, Py_ssize_t size) noexcept nogil:
    """Allocate the workspace for `size` arms. False if memory ran out."""
    sweep.size, sweep.wants_tails = size, False
    sweep.memory = malloc(CACHE_LINE + size * (sizeof(Column) + sizeof(Arm) + sizeof(Arm*) + sizeof(double)))
    if sweep.memory == NULL:
        return False
    sweep.columns = <Column*>(<char*>sweep.memory + (CACHE_LINE - <size_t>sweep.memory % CACHE_LINE))
    sweep.arms = <Arm*>(sweep.columns + size)
    sweep.gains = <double*>(sweep.arms + size)
    sweep.active = <Arm**>(sweep.gains + size)
    return True


cdef void close_sweep(Sweep* sweep) noexcept nogil:
    free(sweep.memory)


cdef void start(Sweep* sweep, Integrand integrand) noexcept nogil:
    """Put the cursor above all of the arms, which must have been placed."""
    cdef Arm* arm = sweep.arms
    cdef Py_ssize_t i
    sweep.leader = arm
    sweep.cursor, sweep.floor, sweep.bottom = arm.top, arm.lower, arm.bottom
    for i in range(sweep.size):
        arm = &sweep.arms[i]
        arm.active, arm.survival, arm.win = False, 0, 0
        sweep.cursor = higher(sweep.cursor, arm.top)
        sweep.floor = higher(sweep.floor, arm.lower)
        sweep.bottom = higher(sweep.bottom, arm.bottom)
        if distance(arm.centre, sweep.leader.centre) > 0:
            sweep.leader = arm
    sweep.integrand = integrand
    sweep.all_below = 1
    sweep.total = sweep.moment = sweep.excess = 0
    sweep.panels = sweep.active_count = 0
    sweep.finished = sweep.loss_closed = False
    sweep.step = usual_step(sweep)


cdef inline double weighted_sum(const double* x, const double* y) noexcept nogil:
    """The dot product over a panel's nodes, added up in an order that vectorises."""
    cdef double[NODES] t
    cdef int n
    for n in range(NODES):
        t[n] = x[n] * y[n]
    for n in range(4):
        t[n] = (t[n] + t[n + 4]) + (t[n + 8] + t[n + 12])
    return (t[0] + t[2]) + (t[1] + t[3])


cdef inline void fill_densities(Sweep* sweep, Panel* panel) noexcept nogil:
    """Put each active arm's density at the nodes, times the panel's length, in its column."""
    cdef double[NODES] logs
    cdef double* density
    cdef double length
    cdef Arm* arm
    cdef Py_ssize_t i
    cdef int n
    for i in range(sweep.active_count):
        arm, density = sweep.active[i], sweep.columns[i].density
        length = panel.length * arm.per_unit * (panel.depth_range if panel.graded else 1)
        log_densities(panel, arm, logs)
        arm.next_log_density = logs[NODES - 1]
        for n in range(NODES):
            density[n] = length * vexp(logs[n])


cdef inline void integrate_density(Column* column, double survival, double* all_below) noexcept nogil:
    """Fill in the column from its density and its survival so far, and multiply in its CDF."""
    cdef double[NODES] mass
    cdef double even, odd, cdf
    cdef int j, n
    for n in range(NODES):
        even, odd = survival, 0
        for j in range(0, NODES, 2):
            even += rule.partial[j][n] * column.density[j]
            odd += rule.partial[j + 1][n] * column.density[j + 1]
        mass[n] = even + odd
    for n in range(NODES):
        cdf = larger(1 - mass[n], LEAST_CDF)
        all_below[n] *= cdf
        column.survival[n] = mass[n]
        column.density[n] *= rule.weights[n] / cdf


cdef inline double leader_loss(const Sweep* sweep, const Panel* panel) noexcept nogil:
    """The panel's part of the integral of P(leader < y < best rival), whose terms never cancel."""
    cdef double[NODES] beaten, weights
    cdef const Column* column
    cdef Py_ssize_t i
    cdef int n
    for n in range(NODES):
        beaten[n], weights[n] = 0, panel.measure[n]
    for i in range(sweep.active_count):
        column = &sweep.columns[i]
        if sweep.active[i] == sweep.leader:
            for n in range(NODES):
                weights[n] *= 1 - column.survival[n]
        else:
            for n in range(NODES):
                beaten[n] += column.survival[n] * (1 - beaten[n])
    return panel.length * weighted_sum(weights, beaten)


cdef double leader_moment(const Sweep* sweep, const Panel* panel) noexcept nogil:
    """The panel's part of E[leader - its mean], for a family that has no closed form of it."""
    cdef double total = 0, origin = distance(panel.origin, sweep.leader.centre)
    cdef Py_ssize_t i
    cdef int n
    for i in range(sweep.active_count):
        if sweep.active[i] != sweep.leader:
            continue
        for n in range(NODES):
            total += rule.weights[n] * sweep.columns[i].density[n] * (origin - panel.length * panel.drop[n])
    return total


cdef bint add_race(Sweep* sweep, Panel* panel) noexcept nogil:
    """Integrate over one panel. If it proves too long, change nothing and return False."""
    cdef double[NODES] all_below
    cdef double gained = 0
    cdef Arm* arm
    cdef Py_ssize_t i
    cdef int n

    fill_densities(sweep, panel)
    cdef double moment = leader_moment(sweep, panel) if sweep.leader.dist.family == HURDLE else 0
    for n in range(NODES):
        all_below[n] = 1
    for i in range(sweep.active_count):
        integrate_density(&sweep.columns[i], sweep.active[i].survival, all_below)
    for i in range(sweep.active_count):
        sweep.gains[i] = weighted_sum(sweep.columns[i].density, all_below)
        gained += sweep.gains[i]

    # The gains must add up to the fall in P(all below), which tests the panel's length for free.
    if not fabs(gained - (sweep.all_below - all_below[NODES - 1])) <= RESIDUAL:
        return False

    sweep.all_below, sweep.moment = all_below[NODES - 1], sweep.moment + moment
    if sweep.loss_closed:
        sweep.total -= panel.length * weighted_sum(panel.measure, all_below)
    elif sweep.integrand == RACE_AND_LOSS:
        sweep.total += leader_loss(sweep, panel)
    for i in range(sweep.active_count):
        arm = sweep.active[i]
        arm.win += sweep.gains[i]
        arm.survival = sweep.columns[i].survival[NODES - 1]
        if not panel.graded:
            arm.log_density = arm.next_log_density
    return True


cdef void add_tail_probability(Sweep* sweep, Panel* panel) noexcept nogil:
    """Integrate the leader's density against the underdog's survival and excess, in which nothing cancels."""
    cdef double[NODES] survival, excess, leading, unused_product
    cdef Arm* underdog = sweep.underdog
    cdef Arm* arm
    cdef Py_ssize_t i
    cdef int j, n
    fill_densities(sweep, panel)
    for n in range(NODES):
        survival[n], excess[n] = underdog.survival, sweep.excess
        leading[n], unused_product[n] = 0, 1
    for i in range(sweep.active_count):
        arm = sweep.active[i]
        if not panel.graded:
            arm.log_density = arm.next_log_density
        if arm == underdog:
            integrate_density(&sweep.columns[i], underdog.survival, unused_product)
            survival = sweep.columns[i].survival
        else:
            for n in range(NODES):
                leading[n] = rule.weights[n] * sweep.columns[i].density[n]
    for j in range(NODES):
        for n in range(NODES):
            excess[n] += rule.partial[j][n] * (survival[j] * panel.length * panel.measure[j] / rule.weights[j])
    underdog.win += weighted_sum(leading, survival)
    sweep.total += weighted_sum(leading, excess)
    underdog.survival, sweep.excess = survival[NODES - 1], excess[NODES - 1]


cdef void add_overlap(Sweep* sweep, Panel* panel) noexcept nogil:
    """Integrate the product of two densities over one panel, in logs, since both may be singular."""
    cdef double[NODES] logs, terms
    cdef double log_length = log(panel.length * (panel.depth_range if panel.graded else 1))
    cdef Arm* arm
    cdef Py_ssize_t i
    cdef int n
    for n in range(NODES):
        terms[n] = log_length - (panel.depth[n] if panel.graded else 0)
        if sweep.integrand != OVERLAP_MOMENT:
            continue
        if panel.graded and panel.anchor.hi == 0:
            terms[n] += log(panel.length) + panel.depth[n]
        else:
            terms[n] += log(fabs(moved(panel.origin, -panel.length * panel.drop[n]).hi))
    for i in range(sweep.active_count):
        arm = sweep.active[i]
        log_densities(panel, arm, logs)
        for n in range(NODES):
            terms[n] += logs[n] + log(arm.per_unit)
        if not panel.graded:
            arm.log_density = logs[NODES - 1]
    if sweep.active_count == 2:
        for n in range(NODES):
            sweep.total += rule.weights[n] * exp(terms[n])


cdef inline bint add_panel(Sweep* sweep, Panel* panel) noexcept nogil:
    """Add a panel to whatever the sweep integrates. False if it proves too long."""
    sweep.panels += 1
    if sweep.integrand < TAIL_PROBABILITY:
        return add_race(sweep, panel)
    if sweep.integrand == TAIL_PROBABILITY:
        add_tail_probability(sweep, panel)
    else:
        add_overlap(sweep, panel)
    return True


cdef inline bint has_too_many_panels(const Sweep* sweep) noexcept nogil:
    """Whether the sweep has used far more panels than any supported input needs."""
    return sweep.panels > MOST_PANELS + MOST_PANELS_PER_ARM * sweep.size


cdef inline void measure_density(Arm* arm, Point y) noexcept nogil:
    """Set the arm's log density at y. A panel finds the densities at its nodes relative to this."""
    if arm.dist.family == HURDLE:  # its panels find their densities afresh
        arm.log_density = 0
        return
    cdef double below = distance(y, arm.lower) * arm.per_unit, above = distance(arm.upper, y) * arm.per_unit
    arm.log_density = log_density(&arm.dist, offset(arm, y), below, above)


cdef double partial_moment(const Arm* arm, Point y) noexcept nogil:
    """E[X - mean; X > y], in closed form."""
    cdef const Pearson* dist = &arm.dist
    cdef double x = offset(arm, y)
    cdef double below = distance(y, arm.lower) * arm.per_unit, above = distance(arm.upper, y) * arm.per_unit
    if below <= 0 or above <= 0:
        return 0
    if dist.family == INVERSE_GAMMA:
        x = smaller(below, above)
        return dist.amplitude * vexp(inverse_gamma_exponent(dist, x)) * x / (dist.df - 1) * arm.unit
    cdef double moment = dist.amplitude * vexp(log_moment(dist, x, below, above))
    if dist.family == STUDENT_T:
        moment *= (dist.df + x * x) / (dist.df - 1)
    return moment * arm.unit


cdef double tail_moment(const Sweep* sweep, const Arm* arm) noexcept nogil:
    """E[X - mean; X > cursor] for an arm with a heavy tail, and otherwise 0.

    Such a tail may have negligible mass beyond the cursor, and still hold most of the mean.
    """
    return partial_moment(arm, sweep.cursor) if has_heavy_tail(&arm.dist) and has_mean(&arm.dist) else 0


cdef inline void close_loss(Sweep* sweep) noexcept nogil:
    """Once a rival is probably above the cursor, add E[(cursor - leader)+] in closed form.

    That is the rest of the leader's loss, less the integral of P(all below), which dies away sooner.
    """
    cdef const Arm* leader = sweep.leader
    cdef double cdf = 1 - leader.survival, moment
    if sweep.integrand == RACE_AND_LOSS and not sweep.loss_closed and sweep.all_below < cdf / 2:
        sweep.loss_closed = True
        moment = sweep.moment if leader.dist.family == HURDLE else partial_moment(leader, sweep.cursor)
        sweep.total += larger(distance(sweep.cursor, leader.centre) * cdf + moment, 0)


cdef inline void activate_arms(Sweep* sweep, Point end, Point origin) noexcept nogil:
    """Activate the arms whose mass begins above `end`, measuring their densities at `origin`."""
    cdef Arm* arm
    cdef Py_ssize_t i
    if sweep.active_count == sweep.size:
        return
    for i in range(sweep.size):
        arm = &sweep.arms[i]
        if arm.active or distance(arm.top, end) <= 0:
            continue
        arm.active = True
        sweep.active[sweep.active_count] = arm
        sweep.active_count += 1
        measure_density(arm, origin)
        if sweep.integrand == RACE_AND_LOSS and arm != sweep.leader:
            sweep.total += tail_moment(sweep, arm)


cdef inline bint is_rest_negligible(const Sweep* sweep) noexcept nogil:
    """Whether all that lies below the cursor is negligible, or known in closed form."""
    cdef const Arm* leader = sweep.leader
    cdef double below, mass
    if sweep.integrand == TAIL_PROBABILITY:
        # The leader's mass below the cursor is at most about its density times the distance from its centre.
        below = -offset(leader, sweep.cursor)
        mass = TAIL_CHANCE_MARGIN * below * exp(leader.log_density) if leader.active and below > 0 else INFINITY
        return mass < sweep.underdog.win and (
            mass * (sweep.excess + below * leader.unit) < TAIL_LOSS_MARGIN * sweep.total)
    if sweep.all_below > NEGLIGIBLE:
        return False
    if sweep.integrand != RACE_AND_LOSS or not has_heavy_tail(&sweep.leader.dist):
        return True
    return sweep.all_below * distance(sweep.leader.centre, sweep.cursor) <= 10 * NEGLIGIBLE * sweep.total


cdef bint cross_graded(Sweep* sweep, Point origin, Point anchor) noexcept nogil:
    """Integrate between a bound and `origin`, in the logarithm of the distance to the bound."""
    cdef double shape, least = 1, total = 0
    cdef Py_ssize_t i
    for i in range(sweep.active_count):
        shape = shape_at(sweep.active[i], anchor)
        least = smaller(least, shape)
        if shape != 1:
            total += shape
    if sweep.integrand >= OVERLAP and sweep.active_count == 2:
        shape = shape_at(sweep.active[0], anchor) + shape_at(sweep.active[1], anchor)
        if not (sweep.integrand == OVERLAP_MOMENT and anchor.hi == 0):
            shape -= 1
        if shape <= 0:  # the product of the densities has a pole that cannot be integrated
            sweep.total, sweep.finished = INFINITY, True
            return True
        least = smaller(least, shape)

    # Every integrand is now a sum of decaying exponentials, which geometric panels resolve.
    cdef bint downward = distance(origin, anchor) > 0
    cdef double deepest = -(TAIL + GRADED_EXTRA_DEPTH) / least
    cdef double first = smaller(FIRST_GRADED_DEPTH, FIRST_GRADED_FALL / larger(total, 1))
    cdef double depth = 0 if downward else deepest
    cdef double target
    cdef Panel panel
    while (depth > deepest and sweep.all_below > NEGLIGIBLE) if downward else (depth < 0):
        target = GROWTH * depth - first if downward else smaller((depth + first) / GROWTH, 0)
        lay_graded(&panel, &rule, origin, anchor, depth, target)
        while not add_panel(sweep, &panel):
            if has_too_many_panels(sweep):
                return False
            target = (depth + target) / 2
            lay_graded(&panel, &rule, origin, anchor, depth, target)
        depth = target
    if downward:
        sweep.cursor, sweep.finished = moved(anchor, distance(origin, anchor) * exp(depth)), True
    else:
        sweep.cursor = origin
    close_loss(sweep)
    return True


cdef bint descend(Sweep* sweep, double until) noexcept nogil:
    """Move the cursor down to `until`, or to where nothing is left. False if that cannot be done."""
    cdef Panel panel
    cdef Point barrier, end
    cdef double length, clearance, length_cap = INFINITY
    cdef bint at_ceiling
    cdef Py_ssize_t i
    if distance(sweep.floor, point(until)) >= 0:
        until = -INFINITY
    while not sweep.finished and distance(sweep.cursor, point(until)) > 0:
        barrier = point(until)
        length = longest_panel(sweep, &barrier, &at_ceiling)
        clearance = distance(sweep.cursor, sweep.floor)
        # Close to the floor, graded panels finish the sweep.
        if clearance <= GRADED_SHARE * length and not at_ceiling:
            activate_arms(sweep, sweep.floor, sweep.cursor)
            return cross_graded(sweep, sweep.cursor, sweep.floor)

        length = smaller(length, smaller(length_cap, (1 - 1 / GROWTH) * clearance))
        if has_too_many_panels(sweep) or not 0 < length < INFINITY:
            return False

        # On an arm's upper bound, graded panels lead away from it.
        if at_ceiling:
            end = moved(sweep.cursor, -GRADED_SHARE * length)
            for i in range(sweep.active_count):
                measure_density(sweep.active[i], end)
            activate_arms(sweep, end, end)
            if not cross_graded(sweep, end, sweep.cursor):
                return False
            continue

        end = barrier if length >= distance(sweep.cursor, barrier) else moved(sweep.cursor, -length)
        activate_arms(sweep, end, sweep.cursor)
        lay_linear(&panel, &rule, sweep.cursor, length)
        if not add_panel(sweep, &panel):
            length_cap = length / 2
            continue
        length_cap = REGROWTH * length if length_cap == length else INFINITY
        sweep.cursor = end
        close_loss(sweep)
        sweep.finished = is_rest_negligible(sweep) or distance(sweep.cursor, sweep.bottom) <= 0
    return True
