# One panel of the sweep: where its nodes lie, and each arm's density at them.
#
# Most panels are linear, with the Gauss-Radau nodes spread over an interval. Beside a bound, a density goes as a power
# of the distance to it, and may be infinite. There a panel is graded: its nodes are spread over the logarithm of that
# distance, in which a power is a smooth exponential. The bound is then called the panel's anchor.

from libc.math cimport NAN, copysign, log

from tossup._core.family cimport HURDLE, INVERSE_GAMMA, NORMAL, STUDENT_T
from tossup._core.integrating.hurdle cimport LEAST_VALUE, hurdle_log_densities
from tossup._core.integrating.integrator cimport Arm, from_zero, offset
from tossup._core.integrating.pearson cimport Pearson, inverse_gamma_exponent
from tossup._core.integrating.point cimport Point, coincide, distance, point
from tossup._core.integrating.radau cimport NODES, Rule
from tossup._core.vecmath cimport larger, reduced_log1pmx, smaller, vexp, vlog, vlog1p, vlog1pmx


cdef struct LogDistance:
    # The curved part of log(distance to a bound), which all arms with that bound share.
    double values[NODES]
    Point bound
    double ratio  # the panel's length over the distance from its origin to the bound


cdef struct Panel:
    # The nodes lie at origin - length * drop. On a linear panel the drops are the rule's own nodes. On a graded one,
    # the distance to the anchor is length * exp(depth), for depths that are laid out by the rule.
    double drop[NODES]
    double depth[NODES]
    double measure[NODES]  # quadrature weights, as fractions of `length`
    LogDistance low, high
    Point origin
    double length
    bint graded
    Point anchor  # the bound that a graded panel lies beside
    double depth_range


cdef inline void forget_curves(Panel* panel) noexcept nogil:
    """Mark both cached logarithms as stale. NaN coincides with no bound."""
    panel.low.bound = panel.high.bound = point(NAN)


cdef inline void lay_linear(Panel* panel, const Rule* rule, Point origin, double length) noexcept nogil:
    cdef int n
    panel.origin, panel.length, panel.graded = origin, length, False
    for n in range(NODES):
        panel.drop[n] = rule.nodes[n]
        panel.measure[n] = rule.weights[n]
    forget_curves(panel)


cdef inline void lay_graded(
    Panel* panel, const Rule* rule, Point origin, Point anchor, double first, double last
) noexcept nogil:
    """Lay nodes from depth `first` to depth `last`, where the origin is at 0 and the anchor at -inf."""
    cdef double to_anchor = distance(origin, anchor)
    cdef double direction = 1 if to_anchor > 0 else -1
    cdef double fraction
    cdef int n
    panel.origin, panel.length, panel.graded = origin, direction * to_anchor, True
    panel.anchor, panel.depth_range = anchor, direction * (first - last)
    for n in range(NODES):
        panel.depth[n] = first + (last - first) * rule.nodes[n]
        fraction = vexp(panel.depth[n])
        panel.drop[n] = direction * (1 - fraction)
        panel.measure[n] = rule.weights[n] * fraction * panel.depth_range
    forget_curves(panel)


cdef inline void tabulate_log_distance(LogDistance* curve, const Panel* panel, Point bound) noexcept nogil:
    """Cache log(1 + t) - t at each node, where t is the relative change in the distance to `bound`."""
    cdef double ratio = panel.length / distance(panel.origin, bound)
    cdef int n
    curve.bound, curve.ratio = bound, ratio
    if panel.graded and coincide(bound, panel.anchor):
        for n in range(NODES):  # the logarithm itself is the depth, which log_densities adds
            curve.values[n] = ratio * panel.drop[n]
    elif -0.41 < ratio < 0.29 and not panel.graded:  # 1 + t is then within the range of `reduced_log1pmx`
        for n in range(NODES):
            curve.values[n] = reduced_log1pmx(-ratio * panel.drop[n])
    else:
        for n in range(NODES):
            curve.values[n] = vlog1pmx(-ratio * panel.drop[n])


cdef inline double shape_at(const Arm* arm, Point anchor) noexcept nogil:
    """The power of the distance to `anchor` that the arm's mass beside it grows by."""
    if coincide(arm.lower, anchor):
        return arm.dist.low.shape
    return arm.dist.high.shape if coincide(arm.upper, anchor) else 1


cdef inline void hurdle_panel(const Panel* panel, const Arm* arm, double* out) noexcept nogil:
    """`log_densities` for a Hurdle arm. Below LEAST_VALUE, the density is continued as a power."""
    cdef double[NODES] x
    cdef double origin = from_zero(arm, panel.origin), length = panel.length * arm.per_unit, lost
    cdef bint is_anchored = panel.graded and coincide(panel.anchor, arm.lower if arm.dist.v1 > 0 else arm.upper)
    cdef int n
    for n in range(NODES):
        x[n] = length * vexp(panel.depth[n]) if is_anchored else origin - copysign(length, arm.dist.v1) * panel.drop[n]
        x[n] = larger(x[n], LEAST_VALUE)
    hurdle_log_densities(&arm.dist, x, out)
    for n in range(NODES):
        if is_anchored:
            lost = smaller(vlog(length) + panel.depth[n] - vlog(LEAST_VALUE), 0)
            out[n] += arm.dist.a * lost - vlog(length)
        else:
            out[n] += (panel.depth[n] if panel.graded else 0) - vlog(x[n])


cdef inline void log_densities(Panel* panel, const Arm* arm, double* out) noexcept nogil:
    """Write the log density at each node, in standard units. On a graded panel it is per unit of depth."""
    cdef const Pearson* dist = &arm.dist
    cdef double x = offset(arm, panel.origin), length = panel.length * arm.per_unit
    cdef double at_origin = arm.log_density
    cdef double z, slope, low_power, high_power, shape, per_df
    cdef int n
    if dist.family == HURDLE:
        hurdle_panel(panel, arm, out)
        return
    if dist.family == STUDENT_T:
        at_origin, slope, per_df = dist.log_correction + log(dist.amplitude), (dist.df + 1) / 2, 1 / dist.df
        for n in range(NODES):
            z = x - length * panel.drop[n]
            out[n] = at_origin - slope * vlog1p(z * z * per_df)
    elif dist.family == INVERSE_GAMMA:
        x, length = from_zero(arm, panel.origin), copysign(length, dist.v1)
        for n in range(NODES):
            z = larger(x - length * panel.drop[n], LEAST_VALUE)
            out[n] = inverse_gamma_exponent(dist, z) + vlog(dist.amplitude / z)
    elif dist.family == NORMAL:
        for n in range(NODES):
            z = length * panel.drop[n]
            out[n] = at_origin + z * (x - z / 2)
    else:
        if not coincide(panel.low.bound, arm.lower):
            tabulate_log_distance(&panel.low, panel, arm.lower)
        if not coincide(panel.high.bound, arm.upper):
            tabulate_log_distance(&panel.high, panel, arm.upper)
        # (a - 1) log(x) + (b - 1) log(1 - x) would cancel to six digits at counts of 1e10, so the
        # linear parts of the two logarithms are merged by hand.
        slope = x * dist.concentration * (panel.low.ratio - panel.high.ratio) + (
            panel.low.ratio + panel.high.ratio)
        low_power, high_power = dist.low.shape - 1, dist.high.shape - 1
        for n in range(NODES):
            out[n] = (at_origin + slope * panel.drop[n]
                      + low_power * panel.low.values[n] + high_power * panel.high.values[n])
    if panel.graded:
        shape = shape_at(arm, panel.anchor)
        for n in range(NODES):
            out[n] += shape * panel.depth[n]
