# A prior that follows the arms: centred on the mean of their own estimates, and worth about one reward.
#
# Their overall rate would lean to the best arms, which get most of the trials, and so overrate every newcomer.
# `rows` are the live arms' statistics, and `trials` their settled ones.

from libc.math cimport INFINITY, fabs, sqrt

from tossup._core.models.statistics cimport Statistics, trials_without_events, merge
from tossup._core.serving.arm_statistics cimport (
    REAL_WIDTH, ArmStatistics, ordinary, per_trial, total_reward, with_largest,
)
from tossup._core.vecmath cimport larger, smaller

cdef enum:
    # The rewards that the arms' common variance is worth, in each one's own. An arm that has missed its rewards has a
    # low variance too, and would otherwise be dropped for good.
    NOISE_WORTH = 10
    LEAST_WORTH = 2  # trials, of a prior on real rewards. It is more only if they vary by well over their mean size
    WORST_LUCK = 3  # standard errors, by which an arm may have fallen short of its true mean


cdef inline void beta_prior(const double* successes, const double* trials, Py_ssize_t arms, double* out) noexcept nogil:
    """(a, b), of which the smaller is 1. An arm's weight levels off once it is worth more than the prior."""
    cdef double wins = 0.5, total = 1, rarer, share, good, bad
    cdef Py_ssize_t i
    for i in range(arms):
        wins, total = wins + successes[i], total + trials[i]
    rarer = smaller(wins, total - wins)  # so the prior is worth total / rarer trials
    good = bad = 0.5 / (total * (rarer + 1))
    for i in range(arms):
        share = 1 / (trials[i] * rarer + total)
        good, bad = good + share * successes[i], bad + share * (trials[i] - successes[i])
    share = smaller(larger(good, bad) / smaller(good, bad), 1e11)
    out[0], out[1] = share if good > bad else 1, 1 if good > bad else share


cdef inline double largest_credible(const double* rows, Py_ssize_t arms, Py_ssize_t width) noexcept nogil:
    """The size to which each arm's largest reward is cut, as far as the prior is concerned."""
    cdef Statistics rest = Statistics(0, 0, 0, 0)
    cdef const ArmStatistics* stats
    cdef double least = INFINITY
    cdef Py_ssize_t i
    for i in range(arms):
        stats = <const ArmStatistics*>(rows + i * width)
        merge(&rest, ordinary(stats))
        least = smaller(least, fabs(stats.largest)) if stats.largest_weight else least
    if rest.events < 3:
        return 3 * least
    return fabs(rest.mean) + 6 * sqrt(rest.squares / rest.events)


cdef inline Statistics cut_rewards(const ArmStatistics* stats, double trials, double most) noexcept nogil:
    cdef Statistics data = per_trial(with_largest(stats, smaller(larger(stats.largest, -most), most)), trials)
    merge(&data, Statistics(trials_without_events(data), 0, 0, 0))
    return data


cdef inline void student_t_prior(
    const double* rows, const double* trials, Py_ssize_t arms, Py_ssize_t width, double* out
) noexcept nogil:
    """(df, loc, n, squares). Where few trials pay, it is worth as many as it takes for one to."""
    cdef double most = largest_credible(rows, arms, width), losses = 0, worth, weight, variance, size
    cdef Statistics data, overall = Statistics(0, 0, 0, 0), typical = overall
    cdef const ArmStatistics* stats
    cdef Py_ssize_t i
    for i in range(arms):
        stats = <const ArmStatistics*>(rows + i * width)
        merge(&overall, cut_rewards(stats, trials[i], most))
        losses += stats.losses + stats.largest_weight * smaller(larger(-stats.largest, 0), most)
    size = overall.mean + 2 * losses / overall.events if overall.events else 0  # of a trial's reward, whatever its sign
    worth = larger(overall.squares / overall.events / size / size, LEAST_WORTH) if size > 0 else LEAST_WORTH
    for i in range(arms):
        data = cut_rewards(<const ArmStatistics*>(rows + i * width), trials[i], most)
        weight = 1 / (data.events + worth)
        merge(&typical, Statistics(weight * data.events, 0, data.mean, weight * data.squares))
    variance = typical.squares / typical.events if typical.events else 0
    if not variance > 1e-160:  # every reward so far is the same
        variance = typical.mean * typical.mean if fabs(typical.mean) > 1e-80 else 1
    if size > 0:
        worth = smaller(larger(variance / (typical.mean + 2 * losses / overall.events) ** 2, LEAST_WORTH), 1e11)
    out[0], out[1], out[2], out[3] = NOISE_WORTH * worth, typical.mean, worth, NOISE_WORTH * worth * variance


cdef inline double squares_despite_bad_luck(
    Statistics rewards, const ArmStatistics* stats, double trials, const double* prior
) noexcept nogil:
    """The squared deviations that an arm would have, if it is behind the typical arm only by chance.

    Revenue's spread grows with its mean, so an unlucky arm seems both worse and less noisy than it is, and the bandit
    would soon be sure of that. So its rewards are scaled up by as much of the gap as luck can explain, as in a score
    test, but never past the arms' common variance. The correction vanishes as the trials grow.

    `rewards` are those of each trial, after any allowance for swings, and `trials` is their number before it.
    """
    cdef double common_variance = prior[3] / prior[0]
    cdef double common_squares = common_variance * rewards.events
    if prior[2] == LEAST_WORTH or rewards.squares >= common_squares:  # the former are not rare rewards, such as orders
        return rewards.squares
    cdef double losses = stats.losses + stats.largest_weight * larger(-stats.largest, 0)
    cdef double size = (total_reward(stats, REAL_WIDTH) + 2 * losses) / trials  # the mean absolute reward
    cdef double shortfall = larger(prior[1] - total_reward(stats, REAL_WIDTH) / trials, prior[1] - rewards.mean)
    shortfall = smaller(larger(shortfall, 0), WORST_LUCK * sqrt(common_variance / rewards.events))
    if not size > 0:  # it has paid only zeros, which have no spread to scale
        return rewards.squares
    cdef double growth = 1 + shortfall / size
    return smaller(rewards.squares * growth * growth, common_squares)
