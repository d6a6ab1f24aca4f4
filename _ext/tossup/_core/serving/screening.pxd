# The prior strength of each of an arm's slopes.
#
# When most features say nothing, the shared strength grows until every slope is held at 0. That is wrong for a slope
# that the arm's trials have hardly tested, such as that of a segment which arrived after the arm was dropped: the arm
# would never be tried on it. It is wrong too for one real slope among many useless ones.
#
# So each slope is screened on its own with a spike-and-slab prior: it is either 0, or is drawn from a wide normal, the
# slab. If the slab's precision is w and the trials' information is g, a slope that is in the slab with probability p
# has a posterior variance of about p / (g + w). A normal prior of strength (g + w) / p - g gives the same variance and
# the same mean. The slope gets that strength if it is below the shared one.
#
# The prior odds of the spike rise with the slope's coverage: the share of the arm's trials that bear on it. At full
# coverage, the trials that count against an arm have tested the slope too, so it takes strong evidence to free it. At
# low coverage they have not, and the slope is free until they have.

from libc.math cimport exp, sqrt

from tossup._core.serving.regression cimport Shape
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    # At full coverage, the prior odds of the spike. They fall with the cube of the coverage, so they are even at about
    # a quarter. Both were set by simulation, on the cases in tests/bandit/test_linear_bandit.py: lower odds lose clicks
    # to useless features, and a lower power misses rare segments.
    SPIKE_ODDS = 50


cdef inline double count_peers(const double* steps, Shape shape, Py_ssize_t feature) noexcept nogil:
    """The indicators that are about as rare as this one, with itself. For any other feature it is 1.

    Each level of a category with m levels is in only 1 / m of the trials. It is no worse covered than its peers, and
    to explore each level afresh would cost m times as much.
    """
    cdef Py_ssize_t peers = 0, i
    if steps[feature] == 0:
        return 1
    for i in range(1, shape.size):
        peers += steps[feature] / 2 < steps[i] < 2 * steps[feature]  # twice the step is about four times as rare
    return peers


cdef inline void screen_slopes(
    const double* gram, const double* target, const double* steps, Shape shape, double variance, double worth,
    double shared_strength, double* out,
) noexcept nogil:
    """Write each slope's strength. The arrays are a `Fit`'s, and `variance` is that of the arm's rewards.

    The slab is as wide as the intercept's prior, which has this `worth`. That is for a change of one standard deviation
    in the feature, or of one step in an indicator.
    """
    cdef double information, score, squared_unit, slab, precision, coverage, bayes_factor, spike_odds
    cdef Py_ssize_t i
    for i in range(1, shape.size):
        # The sums about the arm's own means, so that the slope gets no credit for the intercept's work.
        information = larger(gram[i * shape.pitch + i] - gram[i] * gram[i] / gram[0], 0)
        score = target[i] - gram[i] * target[0] / gram[0]

        # For a rare indicator, the information over the squared step is about the number of trials in which it was on.
        squared_unit = larger(steps[i] * steps[i], 1)
        # The prior's worth is counted on both sides of the share, so an arm with few trials has full coverage.
        coverage = smaller(count_peers(steps, shape, i) * (information / squared_unit + worth) / gram[0], 1)

        slab = worth * squared_unit
        precision = information + slab
        bayes_factor = sqrt(precision / slab) * exp(-0.5 * (score / variance) * (score / precision))  # for the spike
        spike_odds = SPIKE_ODDS * coverage * coverage * coverage * bayes_factor
        out[i] = smaller(slab + precision * spike_odds, shared_strength)  # since 1 / p is 1 + spike_odds
