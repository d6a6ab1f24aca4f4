# The state of a sweep, and how arms are placed on its axis. integrator.pyx explains the method.
#
# A caller opens a sweep, loads each arm into it, and then calls `race`; or it calls `start` and `descend` itself.

from libc.math cimport INFINITY, fabs

from tossup._core.family cimport Family
from tossup._core.integrating.pearson cimport Pearson, describe, mirror
from tossup._core.integrating.point cimport Point, distance, exact_sum, moved, point
from tossup._core.integrating.radau cimport NODES

cdef extern from *:
    const double SMALL_CHANCE "1e-7"  # Under this, an absolute error may exceed 0.1% of a chance.
    const double CHANCE_NOISE "1e-11"  # A chance under this cannot be told from 0.
    const double LEAST_CDF "1e-100"  # A CDF is kept from 0 by this, so that it can be divided out of a product again.


cdef struct Map:
    # The map x -> factor * x + shift, for a positive factor. `stretch` is factor - 1, without cancellation.
    double factor, stretch, shift


cdef struct Arm:
    Pearson dist
    # Where `place` put it on the common axis. Outside [bottom, top] its mass is negligible.
    Point lower, bottom, centre, top, upper
    double unit, per_unit
    # Its state at the sweep's cursor.
    bint active  # whether the cursor has reached its top
    double log_density, next_log_density
    double survival
    double win  # the chance that it is the largest and lies above the cursor


cdef struct Column:
    # One active arm at the nodes of the current panel.
    double density[NODES]  # f, until integration turns it into weight * f / F
    double survival[NODES]


cdef enum Integrand:
    RACE  # every arm's chance to be the largest
    RACE_AND_LOSS  # and the expected loss of the leader
    TAIL_PROBABILITY  # the underdog's chance to beat the favourite, and the favourite's loss, to relative accuracy
    OVERLAP  # the product of two arms' densities
    OVERLAP_MOMENT  # the same, times |y|


cdef struct Sweep:
    Py_ssize_t size
    Arm* arms
    Integrand integrand
    Point cursor  # everything above this has been integrated
    Point floor  # the highest lower bound: the only one that a sweep can meet
    Point bottom  # the highest of the arms' bottoms, below which the maximum hardly ever lies
    double all_below  # the chance that every arm is below the cursor
    Arm* leader  # the arm with the highest mean
    double total  # the leader's loss, or the overlap
    bint loss_closed  # whether `total` already has the closed form for all below the cursor
    double moment  # of a Hurdle leader: E[X - mean; X > cursor]
    # A tail probability needs the underdog's E[(X - cursor)+], and the depth to which the arms' tails matter.
    Arm* underdog
    double excess, depth
    bint wants_tails  # whether a race is to work out small answers, or with more than two arms make them 0
    bint finished
    double step  # the usual length of a panel, in local standard deviations
    Py_ssize_t panels, active_count
    Arm** active
    Column* columns
    double* gains  # scratch, with a number for each arm
    void* memory


cdef bint open_sweep(Sweep* sweep, Py_ssize_t size) noexcept nogil
cdef void close_sweep(Sweep* sweep) noexcept nogil
cdef void start(Sweep* sweep, Integrand integrand) noexcept nogil
cdef bint descend(Sweep* sweep, double until) noexcept nogil
cdef double tail_moment(const Sweep* sweep, const Arm* arm) noexcept nogil


cdef inline Map translation(double shift) noexcept nogil:
    return Map(factor=1, stretch=0, shift=shift)


cdef inline Point image(Map map, double x) noexcept nogil:
    """Apply the map to x, keeping the digits that one double would lose."""
    if fabs(x) == INFINITY:
        return point(x)
    if map.stretch == 0:
        return exact_sum(x, map.shift)
    if fabs(map.stretch) < 0.5:
        return moved(exact_sum(x, map.stretch * x), map.shift)
    return exact_sum(map.factor * x, map.shift)


cdef inline Point reached(const Arm* arm, double side, double reach) noexcept nogil:
    """The point that is `reach` above the arm's centre, or below it if `side` is -1. It stops at the bound."""
    if reach < (arm.dist.high.span if side > 0 else arm.dist.low.span):
        return moved(arm.centre, side * reach * arm.unit)
    return arm.upper if side > 0 else arm.lower


cdef inline void place(Arm* arm, Map map) noexcept nogil:
    """Put the image of the arm's distribution under `map` on the common axis."""
    cdef const Pearson* dist = &arm.dist
    cdef double unit = dist.scale * map.factor
    arm.unit, arm.per_unit = unit, 1 / unit
    arm.lower, arm.upper = image(map, dist.low.bound), image(map, dist.high.bound)
    if not dist.concentration:
        arm.centre = image(map, dist.loc)
    elif dist.low.span <= dist.high.span:
        arm.centre = moved(arm.lower, dist.low.span * unit)
    else:
        arm.centre = moved(arm.upper, -dist.high.span * unit)
    arm.top, arm.bottom = reached(arm, 1, dist.high.reach), reached(arm, -1, dist.low.reach)


cdef inline bint load_arm(
    Arm* arm, Family family, const double* parameters, Py_ssize_t stride, bint negated
) noexcept nogil:
    """Describe an arm from parameters `stride` apart, and place it. False if they are past the supported range."""
    if not describe(&arm.dist, family, parameters, stride):
        return False
    if negated:
        mirror(&arm.dist)
    place(arm, translation(0))
    return True


cdef inline double offset(const Arm* arm, Point y) noexcept nogil:
    """How far y is above the arm's centre, in its standard units."""
    return distance(y, arm.centre) * arm.per_unit


cdef inline double from_zero(const Arm* arm, Point y) noexcept nogil:
    """How far y is from the one bound of a Hurdle or an inverse Gamma, in its standard units: negative outside."""
    return (distance(y, arm.lower) if arm.dist.v1 > 0 else distance(arm.upper, y)) * arm.per_unit
