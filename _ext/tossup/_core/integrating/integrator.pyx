"""The integrator: one sweep down the real line, over panels that all arms share.

The sweep carries each arm's survival function S. On a panel it evaluates every density f, integrates
them to S at the nodes, and adds to each arm's chance of being the largest,

    P(i is best) = integral of f[i] * product over j != i of (1 - S[j]).

It ends once the chance that every arm lies below the cursor is negligible, so an arm that cannot win
costs almost nothing. docs/method.md explains the panels and gives the accuracy.
"""

from libc.math cimport INFINITY, exp, fabs, log
from libc.stdlib cimport free, malloc

from tossup._core.family cimport HURDLE, INVERSE_GAMMA, STUDENT_T
from tossup._core.integrating.panel cimport Panel, lay_graded, lay_plain, log_densities, shape_at
from tossup._core.integrating.pearson cimport (
    TAIL, Pearson, has_heavy_tail, has_mean, inverse_gamma_exponent, log_density, log_moment,
)
from tossup._core.integrating.point cimport Point, distance, higher, moved, point
from tossup._core.integrating.radau cimport NODES, Rule, build_rule
from tossup._core.integrating.step_size cimport GROWTH, longest_panel, usual_step
from tossup._core.vecmath cimport larger, smaller, vexp

cdef double GRADED_SHARE = 0.3  # the part of a panel's length that may be graded
cdef double RESIDUAL = 1e-11  # the error in total probability at which a panel is halved
cdef double NEGLIGIBLE = 1e-13

cdef Rule rule
build_rule(&rule)


cdef bint open_sweep(Sweep* sweep, Py_ssize_t size) noexcept nogil:
    """Allocate the workspace for `size` arms. False if memory ran out."""
    sweep.size, sweep.wants_tails = size, False
    sweep.memory = malloc(64 + size * (sizeof(Column) + sizeof(Arm) + sizeof(Arm*) + sizeof(double)))
    if sweep.memory == NULL:
        return False
    sweep.columns = <Column*>(<char*>sweep.memory + (64 - <size_t>sweep.memory % 64))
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
    sweep.cursor, sweep.floor, sweep.bottom, sweep.leader = arm.top, arm.lower, arm.bottom, arm
    for i in range(sweep.size):
        arm = &sweep.arms[i]
        arm.active, arm.survival, arm.win = False, 0, 0
        sweep.cursor = higher(sweep.cursor, arm.top)
        sweep.floor = higher(sweep.floor, arm.lower)
        sweep.bottom = higher(sweep.bottom, arm.bottom)
        if distance(arm.centre, sweep.leader.centre) > 0:
            sweep.leader = arm
    sweep.integrand, sweep.all_below, sweep.total, sweep.finished = integrand, 1, 0, False
    sweep.moment = sweep.excess = 0
    sweep.panels = sweep.active_count = sweep.loss_closed = 0
    sweep.step = usual_step(sweep)


cdef inline double weighted_sum(const double* x, const double* y) noexcept nogil:
    cdef double[NODES] t
    cdef int n
    for n in range(NODES):
        t[n] = x[n] * y[n]
    for n in range(4):
        t[n] = (t[n] + t[n + 4]) + (t[n + 8] + t[n + 12])
    return (t[0] + t[2]) + (t[1] + t[3])


cdef inline void fill_densities(Sweep* sweep, Panel* panel) noexcept nogil:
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
        cdf = larger(1 - mass[n], 1e-100)  # never 0, so that dividing it out of the product is exact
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
        for n in range(NODES * (sweep.active[i] == sweep.leader)):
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


cdef void add_upset(Sweep* sweep, Panel* panel) noexcept nogil:
    """Integrate the leader's density against the underdog's survival and excess, in which nothing cancels."""
    cdef double[NODES] survival, excess, leading, unused
    cdef Arm* underdog = sweep.underdog
    cdef Arm* arm
    cdef Py_ssize_t i
    cdef int j, n
    fill_densities(sweep, panel)
    for n in range(NODES):
        survival[n], excess[n], leading[n], unused[n] = underdog.survival, sweep.excess, 0, 1
    for i in range(sweep.active_count):
        arm = sweep.active[i]
        arm.log_density = arm.log_density if panel.graded else arm.next_log_density
        if arm == underdog:
            integrate_density(&sweep.columns[i], underdog.survival, unused)
            survival = sweep.columns[i].survival
        for n in range(NODES * (arm != underdog)):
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
    sweep.panels += 1
    if sweep.integrand < UPSET:
        return add_race(sweep, panel)
    if sweep.integrand == UPSET:
        add_upset(sweep, panel)
    else:
        add_overlap(sweep, panel)
    return True


cdef inline bint exhausted(const Sweep* sweep) noexcept nogil:
    """Whether the sweep has used far more panels than any supported input needs."""
    return sweep.panels > 5000 + 100 * sweep.size


cdef inline void measure_density(Arm* arm, Point y) noexcept nogil:
    arm.log_density = 0 if arm.dist.family == HURDLE else log_density(
        &arm.dist, offset(arm, y), distance(y, arm.lower) * arm.per_unit, distance(arm.upper, y) * arm.per_unit)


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
    """A heavy tail beyond the cursor may have negligible mass, and still hold most of the mean."""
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


cdef inline void admit(Sweep* sweep, Point end, Point origin) noexcept nogil:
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


cdef inline bint spent(const Sweep* sweep) noexcept nogil:
    """Whether all that lies below the cursor is negligible, or known in closed form."""
    cdef const Arm* leader = sweep.leader
    cdef double below, mass
    if sweep.integrand == UPSET:  # the leader's mass below is less than its density times that distance, or near it
        below = -offset(leader, sweep.cursor)
        mass = 1e9 * below * exp(leader.log_density) if leader.active and below > 0 else INFINITY
        return mass < sweep.underdog.win and mass * (sweep.excess + below * leader.unit) < 1e3 * sweep.total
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
        least, total = smaller(least, shape), total + (shape if shape != 1 else 0)
    if sweep.integrand >= OVERLAP and sweep.active_count == 2:
        shape = shape_at(sweep.active[0], anchor) + shape_at(sweep.active[1], anchor)
        if not (sweep.integrand == OVERLAP_MOMENT and anchor.hi == 0):
            shape -= 1
        if shape <= 0:
            sweep.total, sweep.finished = INFINITY, True
            return True
        least = smaller(least, shape)

    # Every integrand is now a sum of decaying exponentials, which geometric panels resolve.
    cdef bint downward = distance(origin, anchor) > 0
    cdef double deepest = -(TAIL + 5) / least, first = smaller(2, 12 / larger(total, 1))
    cdef double depth = 0 if downward else deepest
    cdef double target
    cdef Panel panel
    while depth > deepest and sweep.all_below > NEGLIGIBLE if downward else depth < 0:
        target = GROWTH * depth - first if downward else smaller((depth + first) / GROWTH, 0)
        lay_graded(&panel, &rule, origin, anchor, depth, target)
        while not add_panel(sweep, &panel):
            if exhausted(sweep):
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
    cdef double length, clearance, caution = INFINITY
    cdef bint at_ceiling
    cdef Py_ssize_t i
    if distance(sweep.floor, point(until)) >= 0:
        until = -INFINITY
    while not sweep.finished and distance(sweep.cursor, point(until)) > 0:
        barrier = point(until)
        length = longest_panel(sweep, &barrier, &at_ceiling)
        clearance = distance(sweep.cursor, sweep.floor)
        if clearance <= GRADED_SHARE * length and not at_ceiling:
            admit(sweep, sweep.floor, sweep.cursor)
            return cross_graded(sweep, sweep.cursor, sweep.floor)

        length = smaller(length, smaller(caution, (1 - 1 / GROWTH) * clearance))
        if exhausted(sweep) or not 0 < length < INFINITY:
            return False

        if at_ceiling:
            end = moved(sweep.cursor, -GRADED_SHARE * length)
            for i in range(sweep.active_count):
                measure_density(sweep.active[i], end)
            admit(sweep, end, end)
            if not cross_graded(sweep, end, sweep.cursor):
                return False
            continue

        end = barrier if length >= distance(sweep.cursor, barrier) else moved(sweep.cursor, -length)
        admit(sweep, end, sweep.cursor)
        lay_plain(&panel, &rule, sweep.cursor, length)
        if not add_panel(sweep, &panel):
            caution = length / 2
            continue
        caution = 1.5 * length if caution == length else INFINITY
        sweep.cursor = end
        close_loss(sweep)
        sweep.finished = spent(sweep) or distance(sweep.cursor, sweep.bottom) <= 0
    return True
