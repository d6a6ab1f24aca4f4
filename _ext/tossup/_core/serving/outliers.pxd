# The weight of a row whose features are far from all the others.
#
# In least squares, a row's hold on a slope grows with the square of its distance from the mean. One 999 among values
# from 0 to 1 outweighs ten million ordinary rows, and sums cannot give a row back. So a row is weighed as it arrives.
# Past a limit it gets Mallows's weight, (limit / distance)², which leaves it the hold of a row at the limit. Each such
# row widens the limit, so a feature that has really moved is soon taken in full.
#
# The limits come from the sums and not from the fit, so a process that only updates has them too. As in `moments`, u is
# a feature's value less the origin, which is a value that it has had.

from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

from tossup._core.serving.moments cimport origin_at
from tossup._core.serving.regression cimport Shape
from tossup._core.serving.spreads cimport Spread, pooled_spread
from tossup._core.serving.arm_statistics cimport ArmStatistics
from tossup._core.vecmath cimport larger, smaller, to_bits


cdef enum:
    # The limit is at least this many standard deviations, once there are this many trials to estimate one. A normal
    # value then passes it about three times in ten million at first, and in effect never by 100 trials.
    LIMIT_DEVIATIONS = 8
    LEAST_TRIALS = 20
    # The limit is also at least this many times a feature's usual step, so that a rare 1 among 0s is well within it.
    LIMIT_STEPS = 2
    # A reward within this many standard deviations of the arm's others is no sign that its row is on the arm's line.
    USUAL_REWARD_DEVIATIONS = 2


cdef inline bint is_usual_for_arm(const double* moments, const double* x, Shape shape) noexcept nogil:
    """A quick test that nearly every row passes: all its features are near the means of this arm's own trials."""
    cdef const double* sums = moments + shape.pitch
    cdef const double* origin = moments + origin_at(shape)
    cdef double trials = sums[0]
    cdef Py_ssize_t i
    if trials < LEAST_TRIALS:
        return False
    cdef double per_trial = 1 / trials, scale = LIMIT_DEVIATIONS * LIMIT_DEVIATIONS * per_trial, mean, gap
    cdef int64_t signs = 0
    for i in range(1, shape.size):
        mean = sums[i] * per_trial
        gap = x[i] - origin[i] - mean
        signs |= to_bits(scale * (sums[i * shape.pitch + i] - sums[i] * mean) - gap * gap)
    return signs >= 0  # no feature's margin was negative. Unlike a comparison for each, this is vectorised


cdef inline double limit_of(Spread spread) noexcept nogil:
    """The furthest from the mean that a value may be, and keep its whole weight."""
    cdef double mean = spread.total / spread.trials
    cdef double deviation = sqrt(larger(spread.squares / spread.trials - mean * mean, 0))
    # For a feature with two values, the sum of u² over the sum of u is the step between them. No step that a feature
    # has taken can be above the root of the sum of u², which bounds the ratio when the sum of u is near 0.
    cdef double step = sqrt(spread.squares)
    if fabs(spread.total) > step:
        step = spread.squares / fabs(spread.total)
    return larger(LIMIT_DEVIATIONS * deviation, LIMIT_STEPS * step)


cdef inline double widening_for_reward(const ArmStatistics* stats, double reward) noexcept nogil:
    """The factor by which the limits widen for a row with this reward. It is 1 for rewards of 0 and 1.

    A far feature with a reward that is as far is the tail of a real slope. The arm's statistics hold all of that
    reward, so whatever the moments left out of it would be taken for noise.
    """
    if reward == 0 or not stats.squares > 0:
        return 1
    return larger(fabs(reward - stats.mean) / (USUAL_REWARD_DEVIATIONS * sqrt(stats.squares / stats.events)), 1)


cdef inline double outlier_weight(
    const double* rows, Py_ssize_t arms, Py_ssize_t width, Shape shape, const double* origin, const double* x,
    double widening,
) noexcept nogil:
    """From 0 to 1, by the feature that is furthest past its limit over the trials of all the arms."""
    cdef double ratio = 1, distance
    cdef Spread spread
    cdef Py_ssize_t i
    for i in range(1, shape.size):
        spread = pooled_spread(rows, arms, width, shape, i, origin[i])
        if spread.trials < LEAST_TRIALS:
            return 1
        distance = fabs(x[i] - origin[i] - spread.total / spread.trials)
        if spread.squares > 0 and distance > 0:  # a feature that has not varied has no scale to judge by
            ratio = smaller(widening * limit_of(spread) / distance, ratio)
    return ratio * ratio
