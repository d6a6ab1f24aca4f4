# Each family's quantiles at the lower tails `below`, whose complements `above` have their own digits.
#
# `shapes` is as in `tails`.

from libc.math cimport INFINITY, NAN, copysign, fabs, sqrt

from tossup._core.family cimport (
    BERNOULLI, BETA, BINOMIAL, EXPONENTIAL, GAMMA, HALF_CAUCHY, HALF_NORMAL, LOG_NORMAL, NORMAL, POISSON, STUDENT_T,
    UNIFORM, Family,
)
from tossup._core.lanes cimport LANES, any_set
from tossup._core.models.columns cimport Operands
from tossup._core.models.incomplete cimport BetaShapes, describe_shapes, find_odds
from tossup._core.models.special cimport exponential
from tossup._core.models.tails cimport clip, count_tails
from tossup._core.vecmath cimport (
    CENTRAL_GAP, any_log, central_score, log_less_tangent, larger, sincos_quarter_turns, refined_score,
    rough_score, smaller,
    whole_part,
)


cdef extern from *:
    """
    #define TOSSUP_FULL_ACCURACY 5e-4
    #define TOSSUP_TAIL_ROUNDING 1e-13
    """
    const double FULL_ACCURACY "TOSSUP_FULL_ACCURACY"  # a last step of `find_odds` that leaves only rounding
    # The relative error of a count's tail. One that is this near to a probability is taken to equal it.
    const double TAIL_ROUNDING "TOSSUP_TAIL_ROUNDING"


cdef enum:
    MOST_TRIES = 2100  # That is enough to double a stride across all the floats, and to bisect back.


cdef inline void normal_scores(const double* below, const double* above, double* out, int count) noexcept nogil:
    """The standard normal's quantiles."""
    cdef double[LANES] logs
    cdef double gap, z
    cdef int n
    for n in range(count):
        logs[n] = any_log(smaller(below[n], above[n]))
    for n in range(count):
        out[n] = rough_score(logs[n])
    for n in range(count):
        gap = below[n] - 0.5 if below[n] < above[n] else 0.5 - above[n]
        z = refined_score(out[n], logs[n])
        z = copysign(z if logs[n] > -INFINITY else INFINITY, below[n] - above[n])
        out[n] = central_score(gap) if fabs(gap) < CENTRAL_GAP else z


cdef inline void continuous_quantiles(
    const Operands* operands, const BetaShapes* shapes, const double* below, const double* above, double last_step,
    double* out,
) noexcept nogil:
    """Of a Beta, a Gamma or a t, whose shapes are described."""
    cdef double[LANES] outer, inner, odds
    cdef double x
    cdef int n
    if shapes.family == STUDENT_T:
        for n in range(shapes.count):
            outer[n] = 2 * smaller(below[n], above[n])
            inner[n] = 1 - outer[n]
        find_odds(shapes, outer, inner, last_step, odds)
        for n in range(shapes.count):
            x = 0 if inner[n] == 0 else INFINITY if outer[n] == 0 else sqrt(2 * shapes.a[n] / odds[n])
            out[n] = operands.parameters[1][n] + operands.parameters[2][n] * copysign(x, below[n] - above[n])
        return
    find_odds(shapes, below, above, last_step, odds)
    for n in range(shapes.count):
        if shapes.family == BETA:
            x = 1 - 1 / (1 + odds[n]) if odds[n] > 1 else odds[n] / (1 + odds[n])
            out[n] = 0 if below[n] == 0 else 1 if above[n] == 0 else x
        else:
            out[n] = 0 if below[n] == 0 else INFINITY if above[n] == 0 else odds[n] / operands.parameters[1][n]


cdef inline void count_quantiles(
    Family family, const Operands* operands, BetaShapes* shapes, bint upper, const double* below, const double* above,
    double* out, int count,
) noexcept nogil:
    """The least count whose tail reaches its target: double a stride from the Cornish-Fisher guess, then bisect."""
    cdef double[LANES] low, high, k, stride, tail, is_open
    cdef double p, mean, slack, middle
    cdef bint reached
    cdef int n
    normal_scores(below, above, k, count)
    for n in range(count):
        p = operands.parameters[1][n] if family == BINOMIAL else 0
        mean = operands.parameters[0][n] * (p if family == BINOMIAL else 1)
        low[n], high[n] = -1, operands.parameters[0][n] if family == BINOMIAL else INFINITY
        k[n] = mean + sqrt(mean * (1 - p)) * k[n] + (1 - 2 * p) * (k[n] * k[n] - 1) / 6 + 0.5
        k[n] = whole_part(clip(k[n], 0, high[n]))
        stride[n], is_open[n] = larger(1e-15 * k[n], 1), 1.0 if (below[n] > 0) & (above[n] > 0) else 0.0
        high[n] = 0 if below[n] == 0 else high[n]
    for _ in range(MOST_TRIES):
        count_tails(family, operands, k, shapes, upper, tail, count)
        for n in range(count):
            slack = TAIL_ROUNDING * smaller(below[n], above[n])
            reached = (above[n] - tail[n] if upper else tail[n] - below[n]) >= -slack
            low[n] = k[n] if (is_open[n] != 0) & (not reached) else low[n]
            high[n] = k[n] if (is_open[n] != 0) & reached else high[n]
            high[n] = NAN if (is_open[n] != 0) & (tail[n] != tail[n]) else high[n]
            middle = whole_part(larger((low[n] + high[n]) / 2, 0))
            k[n] = larger(k[n] - stride[n], middle) if reached else smaller(k[n] + stride[n], middle)
            stride[n] *= 2
            is_open[n] = is_open[n] if (low[n] < k[n]) & (k[n] < high[n]) else 0
        if not any_set(is_open, count):
            break
    for n in range(count):
        out[n] = high[n]


cdef inline void find_quantiles(
    Family family, const Operands* operands, BetaShapes* shapes, bint upper, double last_step, double* out, int count
) noexcept nogil:
    """At the operands' probabilities, which with `upper` are of the upper tail. `last_step` is for `find_odds`."""
    cdef const double* first = operands.parameters[0]
    cdef const double* second = operands.parameters[1]
    cdef double[LANES] below, above, halves, rest
    cdef double sine, cosine, width
    cdef int n
    for n in range(count):
        below[n] = 1 - operands.x[n] if upper else operands.x[n]
        above[n] = operands.x[n] if upper else 1 - operands.x[n]
    if family in (BETA, GAMMA, STUDENT_T):
        if operands.is_fresh:
            describe_shapes(shapes, family, first, second, count)
        shapes.count = count
        continuous_quantiles(operands, shapes, below, above, last_step, out)
    elif family in (BINOMIAL, POISSON):
        count_quantiles(family, operands, shapes, upper, below, above, out, count)
    elif family in (NORMAL, LOG_NORMAL):
        normal_scores(below, above, out, count)
        for n in range(count):
            out[n] = first[n] + second[n] * out[n]
        if family == LOG_NORMAL:
            for n in range(count):
                out[n] = exponential(out[n])
    elif family == UNIFORM:
        for n in range(count):
            width = second[n] - first[n]
            out[n] = second[n] - above[n] * width if upper else first[n] + below[n] * width
    elif family == EXPONENTIAL:
        for n in range(count):
            out[n] = (below[n] - log_less_tangent(above[n], -below[n])) / first[n] if above[n] > 0 else INFINITY
    elif family == HALF_NORMAL:
        for n in range(count):
            halves[n], rest[n] = above[n] / 2, 0.5 + below[n] / 2
        normal_scores(rest, halves, out, count)
        for n in range(count):
            out[n] = first[n] * (central_score(below[n] / 2) if below[n] < 2 * CENTRAL_GAP else out[n])
    elif family == HALF_CAUCHY:
        for n in range(count):
            sincos_quarter_turns(smaller(below[n], above[n]), &sine, &cosine)
            out[n] = first[n] * ((sine if below[n] < 0.5 else cosine) / (cosine if below[n] < 0.5 else sine))
    elif family == BERNOULLI:
        for n in range(count):
            width = above[n] - first[n] if upper else (1 - first[n]) - below[n]
            out[n] = 0.0 if (width >= 0) & (above[n] > 0) else 1.0
