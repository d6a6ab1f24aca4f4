# How long the integrator's next panel may be.
#
# A race tests each panel and halves one that fails, so for it these constants set only the speed: they are
# about the longest steps that pass at the first try.

from libc.math cimport INFINITY, copysign, fabs, log, sqrt

from tossup._core.family cimport HURDLE, INVERSE_GAMMA
from tossup._core.integrating.hurdle cimport local_scale, log_slope
from tossup._core.integrating.integrator cimport OVERLAP, TAIL_PROBABILITY, Arm, Sweep, from_zero, offset
from tossup._core.integrating.pearson cimport Pearson
from tossup._core.integrating.point cimport Point, coincide, distance, higher
from tossup._core.vecmath cimport larger, smaller


cdef extern from *:
    # The length of a panel, in local standard deviations.
    const double STEP "5.0"
    # The same for a product of two densities, which is up to sqrt(2) times as narrow, and has no test to fall back on.
    const double OVERLAP_STEP "3.0"
    # The maximum of n arms is narrower than any one of them, by about 1 + CROWDING * log(n / 2).
    const double CROWDING "0.3"
    # Beside a bound, a density is a power times a smooth factor. A panel may span this many of that factor's e-folds.
    const double BOUND_STEP "9.0"
    # The ratio of a panel's two distances to a singularity. The rule's error then falls as 3 ** -32.
    const double GROWTH "4.0"
    # For a tail probability, the leader's tail may change by this many e-folds on a panel.
    const double LEADER_E_FOLDS "25.0"
    # The underdog's tail is interpolated as well as summed, and so is allowed fewer.
    const double UNDERDOG_E_FOLDS "9.0"
    # A density that is this many e-folds under the depth that matters may take longer panels.
    const double IDLE_DEPTH "30.0"
    # A Hurdle's panel starts at this share of the usual length, and shrinks by it until it fits.
    const double HURDLE_SHRINK "0.7"
    # It fits once it is within this share of the length that its far end would allow.
    const double HURDLE_FAR_END "0.8"
    const double HURDLE_BOUND_SHARE "0.6"  # Beside its bound, a Hurdle takes this share of BOUND_STEP.


cdef inline double usual_step(const Sweep* sweep) noexcept nogil:
    """The usual length of this sweep's panels, in local standard deviations."""
    if sweep.integrand >= OVERLAP:
        return OVERLAP_STEP
    return STEP / (1 + CROWDING * log(sweep.size / 2.0)) if sweep.size > 2 else STEP


cdef inline double step_length(const Pearson* dist, double x, double step) noexcept nogil:
    """The length of a panel down from x: `step` times the local scale at its own midpoint."""
    # The positive root of length**2 = step**2 * v(x - length / 2), where v is quadratic.
    cdef double step2 = step * step
    cdef double v = larger(dist.v0 + x * (dist.v1 + x * dist.v2), 0)
    cdef double a = 1 - step2 * dist.v2 / 4, b = step2 * (dist.v1 + 2 * x * dist.v2) / 4
    cdef double length = (sqrt(b * b + a * step2 * v) - b) / a
    # At a bound the local scale vanishes, but the smooth factor's e-fold does not: it is 1 / (a + b) for a Beta,
    # and 1 for a Gamma. For the unbounded families this is not positive, and sets no floor.
    cdef double e_fold = -dist.v2 if dist.v2 else fabs(dist.v1)
    return larger(length, BOUND_STEP * e_fold)


cdef inline double hurdle_step(const Pearson* dist, double x, double step) noexcept nogil:
    """`step_length` for a Hurdle, from x above its bound. Its scale can change fast, so both ends are tested."""
    cdef double e_fold = (dist.df - 1) * (1 + dist.b / dist.a) / ((dist.b + 30) * (dist.a + dist.df))
    if dist.b < 1:
        step *= HURDLE_SHRINK
    cdef double least = HURDLE_BOUND_SHARE * BOUND_STEP * e_fold * (x < 2 * e_fold)
    cdef double length = HURDLE_SHRINK * step * local_scale(dist, x)
    while length > larger(least, HURDLE_FAR_END * step * local_scale(dist, larger(x - copysign(length, dist.v1), 0))):
        length *= HURDLE_SHRINK
    return larger(length, least)


cdef inline double inverse_gamma_step(const Pearson* dist, double x, double step) noexcept nogil:
    """`step_length` for an inverse Gamma, from x above its bound.

    Its logarithm has the scale of a Gamma's, and it steepens towards the bound.
    """
    cdef double share = step / sqrt(dist.df * larger(dist.a / x, 1) + step * step / 2)
    return x * (share / (1 + share) if dist.v1 > 0 else share)


cdef inline double steady_length(const Sweep* sweep, const Arm* arm, Point y) noexcept nogil:
    """For a tail probability, the length over which the arm's tail changes little enough to keep its digits."""
    cdef const Pearson* dist = &arm.dist
    cdef double x = offset(arm, y), size, per_slope
    if (x > 0) == (arm == sweep.leader) or coincide(y, arm.upper):
        return INFINITY
    if dist.family == HURDLE:
        size = from_zero(arm, y)
        per_slope = size / (1 + fabs(log_slope(dist, size)))
    elif dist.family == INVERSE_GAMMA:
        size = from_zero(arm, y)
        per_slope = size / (1 + dist.df * fabs(dist.a / size - 1))
    elif dist.concentration:  # v itself would cancel beside a bound
        per_slope = arm.per_unit / (
            dist.concentration * fabs(x) * (1 / distance(y, arm.lower) + 1 / distance(arm.upper, y))
        )
    else:
        per_slope = (dist.v0 + dist.v2 * x * x) / fabs(x)
    cdef double extra = 0
    if arm.active:
        extra = larger(-sweep.depth - IDLE_DEPTH - arm.log_density - log(1 + fabs(x)), 0) / 2
    return (extra + (LEADER_E_FOLDS if arm == sweep.leader else UNDERDOG_E_FOLDS)) * per_slope * arm.unit


cdef inline double longest_panel(const Sweep* sweep, Point* barrier, bint* at_ceiling) noexcept nogil:
    """The longest panel below the cursor that resolves every arm, were it not for the floor.

    An arm too narrow for that panel raises `barrier` to its own top, where the panel must end exactly.
    `at_ceiling` says that the cursor is on the upper bound of an arm with mass there.
    """
    cdef double longest = INFINITY, length, gap, headroom
    # Far above the arms their maximum is no sharper than they are, so the first panel need not be shorter.
    cdef double step = STEP if sweep.panels == 0 and sweep.integrand < OVERLAP else sweep.step
    cdef const Arm* arm
    cdef Point origin
    cdef Py_ssize_t i
    at_ceiling[0] = False
    for i in range(sweep.size):
        arm = &sweep.arms[i]
        gap = distance(sweep.cursor, arm.top)
        if gap > longest or distance(arm.top, sweep.floor) <= 0:
            continue
        origin = arm.top if gap > 0 else sweep.cursor
        if arm.dist.family == HURDLE:
            length = arm.unit * hurdle_step(&arm.dist, from_zero(arm, origin), step)
        elif arm.dist.family == INVERSE_GAMMA:
            length = arm.unit * inverse_gamma_step(&arm.dist, from_zero(arm, origin), step)
        else:
            length = arm.unit * step_length(&arm.dist, offset(arm, origin), step)
        if sweep.integrand == TAIL_PROBABILITY:
            length = smaller(length, steady_length(sweep, arm, origin))
        headroom = distance(arm.upper, sweep.cursor)
        if headroom == 0 and gap == 0:
            at_ceiling[0] = True
        else:
            length = smaller(length, (GROWTH - 1) * headroom)
        if not coincide(arm.lower, sweep.floor):
            length = smaller(length, (1 - 1 / GROWTH) * distance(sweep.cursor, arm.lower))
        if gap >= length:
            barrier[0] = higher(barrier[0], arm.top)
        else:
            longest = smaller(longest, length)
    return smaller(longest, distance(sweep.cursor, barrier[0]))
