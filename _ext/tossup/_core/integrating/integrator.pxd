from libc.math cimport INFINITY, fabs

from tossup._core.family cimport Family
from tossup._core.integrating.pearson cimport Pearson, describe, mirror
from tossup._core.integrating.point cimport Point, distance, exact_sum, moved, point
from tossup._core.integrating.radau cimport NODES

cdef extern from *:
    """
    #define TOSSUP_SMALL 1e-7
    #define TOSSUP_NOISE 1e-11
    """
    const double SMALL "TOSSUP_SMALL"  # a chance under this is not known to 0.1% of itself from an absolute error
    const double NOISE "TOSSUP_NOISE"  # and one under this is not known at all


cdef struct Map:
    # x -> factor * x + shift, for a positive factor. `stretch` is factor - 1, with its own digits.
    double factor, stretch, shift


cdef struct Arm:
    Pearson dist
    # Where `place` put it on the common axis. Outside [bottom, top] its mass is negligible.
    Point lower, bottom, centre, top, upper
    double unit, per_unit
    # Its state at the sweep's cursor.
    bint active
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
    UPSET  # the chance that the other of two arms beats the leader, and the leader's loss, to relative accuracy
    OVERLAP  # the product of two arms' densities
    OVERLAP_MOMENT  # the same, times |y|


cdef struct Sweep:
    Py_ssize_t size
    Arm* arms
    Integrand integrand
    Point cursor
    Point floor  # the highest lower bound: the only one that a sweep can meet
    Point bottom
    double all_below  # the chance that every arm is below the cursor
    Arm* leader  # the arm with the highest mean
    double total  # the leader's loss, or the overlap
    bint loss_closed  # whether `total` already has the closed form for all below the cursor
    double moment  # of a Hurdle leader: E[X - mean; X > cursor]
    # For an upset: the underdog's E[(X - cursor)+], and how many e-folds down the arms' tails matter.
    Arm* underdog
    double excess, depth
    bint wants_tails  # whether a race is to work out small answers, or with more than two arms make them 0
    bint finished
    double step  # the usual length of a panel, in local standard deviations
    Py_ssize_t panels, active_count
    Arm** active
    Column* columns
    double* gains
    void* memory


cdef bint open_sweep(Sweep* sweep, Py_ssize_t size) noexcept nogil
cdef void close_sweep(Sweep* sweep) noexcept nogil
cdef void start(Sweep* sweep, Integrand integrand) noexcept nogil
cdef bint descend(Sweep* sweep, double until) noexcept nogil
cdef double tail_moment(const Sweep* sweep, const Arm* arm) noexcept nogil


cdef inline Point image(Map map, double x) noexcept nogil:
    if fabs(x) == INFINITY:
        return point(x)
    if map.stretch == 0:
        return exact_sum(x, map.shift)
    if fabs(map.stretch) < 0.5:
        return moved(exact_sum(x, map.stretch * x), map.shift)
    return exact_sum(map.factor * x, map.shift)


cdef inline Point reached(const Arm* arm, double side, double reach) noexcept nogil:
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
    place(arm, Map(1, 0, 0))
    return True


cdef inline double offset(const Arm* arm, Point y) noexcept nogil:
    """How far y is above the arm's centre, in its standard units."""
    return distance(y, arm.centre) * arm.per_unit


cdef inline double from_zero(const Arm* arm, Point y) noexcept nogil:
    """How far y is from the one bound of a Hurdle or an inverse Gamma, in its standard units: negative outside."""
    return (distance(y, arm.lower) if arm.dist.v1 > 0 else distance(arm.upper, y)) * arm.per_unit
