# A prior that follows the arms: centred on the mean of their own estimates, and worth about one reward.
#
# Their overall rate would lean to the best arms, which get most of the trials, and so overrate every newcomer.
# `rows` are the live arms' tallies, and `trials` their settled ones.

from libc.math cimport INFINITY, fabs, sqrt

from tossup._core.models.statistics cimport Statistics, blanks, merge
from tossup._core.serving.tally cimport Tally, ordinary, per_trial, with_largest
from tossup._core.vecmath cimport larger, smaller

cdef enum:
    # The rewards that the arms' common variance is worth, in each one's own. An arm that has missed its rewards has a
    # low variance too, and would otherwise be dropped for good.
    NOISE_WORTH = 10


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
    cdef const Tally* tally
    cdef double least = INFINITY
    cdef Py_ssize_t i
    for i in range(arms):
        tally = <const Tally*>(rows + i * width)
        merge(&rest, ordinary(tally))
        least = smaller(least, fabs(tally.largest)) if tally.largest_weight else least
    if rest.events < 3:
        return 3 * least
    return fabs(rest.mean) + 6 * sqrt(rest.squares / rest.events)


cdef inline Statistics cut_rewards(const Tally* tally, double trials, double most) noexcept nogil:
    cdef Statistics data = per_trial(with_largest(tally, smaller(larger(tally.largest, -most), most)), trials)
    merge(&data, Statistics(blanks(data), 0, 0, 0))
    return data


cdef inline void student_t_prior(
    const double* rows, const double* trials, Py_ssize_t arms, Py_ssize_t width, double* out
) noexcept nogil:
    """(df, loc, n, squares). Where few trials pay, it is worth as many as it takes for one to."""
    cdef double most = largest_credible(rows, arms, width), losses = 0, worth, weight, variance, size
    cdef Statistics data, overall = Statistics(0, 0, 0, 0), typical = overall
    cdef const Tally* tally
    cdef Py_ssize_t i
    for i in range(arms):
        tally = <const Tally*>(rows + i * width)
        merge(&overall, cut_rewards(tally, trials[i], most))
        losses += tally.losses + tally.largest_weight * smaller(larger(-tally.largest, 0), most)
    size = overall.mean + 2 * losses / overall.events if overall.events else 0  # of a trial's reward, whatever its sign
    worth = larger(overall.squares / overall.events / size / size, 2) if size > 0 else 2
    for i in range(arms):
        data = cut_rewards(<const Tally*>(rows + i * width), trials[i], most)
        weight = 1 / (data.events + worth)
        merge(&typical, Statistics(weight * data.events, 0, data.mean, weight * data.squares))
    variance = typical.squares / typical.events if typical.events else 0
    if not variance > 1e-160:  # every reward so far is the same
        variance = typical.mean * typical.mean if fabs(typical.mean) > 1e-80 else 1
    if size > 0:
        worth = smaller(larger(variance / (typical.mean + 2 * losses / overall.events) ** 2, 2), 1e11)
    out[0], out[1], out[2], out[3] = NOISE_WORTH * worth, typical.mean, worth, NOISE_WORTH * worth * variance
