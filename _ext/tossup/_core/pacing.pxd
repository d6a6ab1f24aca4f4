# How long the integrator's next panel may be.

from libc.math cimport INFINITY, fabs, log, sqrt

from tossup._core.integrator cimport OVERLAP, Arm, Sweep, offset
from tossup._core.law cimport Law
from tossup._core.point cimport Point, coincide, distance, higher
from tossup._core.vecmath cimport larger, smaller


cdef extern from *:
    """
    #define TOSSUP_PACE 5.0
    #define TOSSUP_GROWTH 4.0
    """
    const double PACE "TOSSUP_PACE"  # the length of a panel, in local standard deviations
    const double GROWTH "TOSSUP_GROWTH"  # the ratio of a panel's two distances to a singularity


cdef inline double usual_pace(const Sweep* sweep) noexcept nogil:
    """A product of two densities, and the maximum of many arms, are sharper than any one arm."""
    if sweep.integrand >= OVERLAP:
        return 0.6 * PACE
    return PACE / (1 + 0.3 * log(sweep.size / 2.0)) if sweep.size > 2 else PACE


cdef inline double stride(const Law* law, double x, double pace) noexcept nogil:
    """The length of a panel down from x: `pace` times the local scale at its own midpoint."""
    cdef double pace2 = pace * pace
    cdef double v = larger(law.v0 + x * (law.v1 + x * law.v2), 0)
    cdef double a = 1 - pace2 * law.v2 / 4, b = pace2 * (law.v1 + 2 * x * law.v2) / 4
    cdef double length = (sqrt(b * b + a * pace2 * v) - b) / a
    # At a bound the local scale vanishes, but the density's smooth factor varies no faster there.
    return larger(length, -9 * law.v2 if law.v2 else 9 * fabs(law.v1))


cdef inline double longest_panel(const Sweep* sweep, Point* barrier, bint* at_ceiling) noexcept nogil:
    """The longest panel below the cursor that resolves every arm, were it not for the floor.

    An arm too narrow for that panel raises `barrier` to its own top, where the panel must end exactly.
    `at_ceiling` says that the cursor is on the upper bound of an arm with mass there.
    """
    cdef double longest = INFINITY, length, gap, headroom
    # Far above the arms their maximum is no sharper than they are, so the first panel need not be shorter.
    cdef double pace = PACE if sweep.panels == 0 and sweep.integrand < OVERLAP else sweep.pace
    cdef const Arm* arm
    cdef Py_ssize_t i
    at_ceiling[0] = False
    for i in range(sweep.size):
        arm = &sweep.arms[i]
        gap = distance(sweep.cursor, arm.top)
        if gap > 2 * longest or distance(arm.top, sweep.floor) <= 0:
            continue
        length = arm.unit * stride(&arm.law, smaller(offset(arm, sweep.cursor), arm.law.high.reach), pace)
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
