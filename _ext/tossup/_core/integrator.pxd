from libc.math cimport INFINITY, fabs

from tossup._core.law cimport Law
from tossup._core.point cimport Point, distance, exact_sum, moved, point
from tossup._core.radau cimport NODES


cdef struct Map:
    # x -> factor * x + shift, for a positive factor. `stretch` is factor - 1, with its own digits.
    double factor, stretch, shift


cdef struct Arm:
    Law law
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
    bint finished
    double pace
    Py_ssize_t panels, active_count
    Arm** active
    Column* columns
    double* gains
    void* memory


cdef bint open_sweep(Sweep* sweep, Py_ssize_t size) noexcept nogil
cdef void close_sweep(Sweep* sweep) noexcept nogil
cdef void start(Sweep* sweep, Integrand integrand) noexcept nogil
cdef bint descend(Sweep* sweep, double until) noexcept nogil
cdef bint race(Sweep* sweep, double* prob_best, double* expected_loss) noexcept nogil


cdef inline Map identity() noexcept nogil:
    return Map(1, 0, 0)


cdef inline Point image(Map map, double x) noexcept nogil:
    if fabs(x) == INFINITY:
        return point(x)
    if map.stretch == 0:
        return exact_sum(x, map.shift)
    if fabs(map.stretch) < 0.5:
        return moved(exact_sum(x, map.stretch * x), map.shift)
    return exact_sum(map.factor * x, map.shift)


cdef inline void place(Arm* arm, Map map) noexcept nogil:
    """Put the image of the arm's law under `map` on the common axis."""
    cdef const Law* law = &arm.law
    cdef double unit = law.scale * map.factor
    arm.unit, arm.per_unit = unit, 1 / unit
    arm.lower, arm.upper = image(map, law.low.bound), image(map, law.high.bound)
    if not law.concentration:
        arm.centre = image(map, law.loc)
    elif law.low.span <= law.high.span:
        arm.centre = moved(arm.lower, law.low.span * unit)
    else:
        arm.centre = moved(arm.upper, -law.high.span * unit)
    arm.top = moved(arm.centre, law.high.reach * unit) if law.high.reach < law.high.span else arm.upper
    arm.bottom = moved(arm.centre, -law.low.reach * unit) if law.low.reach < law.low.span else arm.lower


cdef inline double offset(const Arm* arm, Point y) noexcept nogil:
    """How far y is above the arm's centre, in its standard units."""
    return distance(y, arm.centre) * arm.per_unit
