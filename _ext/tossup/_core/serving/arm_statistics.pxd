# What is known of one arm. A row is an ArmStatistics, or for 0/1 rewards only its first part; and for a linear arm, its
# moments.

from libc.math cimport fabs

from tossup._core.models.statistics cimport Statistics, merge
from tossup._core.serving.moments cimport add_moments, origin_at, shape_within
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    SCALES = 13  # of waiting time: a quarter of the clock's unit, and then each four times the last
    BINARY_WIDTH = 5 + SCALES
    REAL_WIDTH = 10 + SCALES


cdef struct ArmStatistics:
    double trials
    double events  # successes; or real rewards, other than zeros and the largest
    double deferred  # the trials that were counted before their rewards were known
    double waits[SCALES]  # the sum over those of exp(-age / scale)
    double matched  # how many of those have been matched with late rewards, as `swings` explains
    double contested  # the same, with each weighed by the other arms' share at its time
    double mean, squares, losses  # of the events: the last is the total size of those below 0
    double largest, largest_weight  # held apart, so that it cannot set the other arms' prior


cdef inline Statistics ordinary(const ArmStatistics* stats) noexcept nogil:
    return Statistics(stats.events, stats.trials, stats.mean, stats.squares)


cdef inline Statistics with_largest(const ArmStatistics* stats, double value) noexcept nogil:
    cdef Statistics rewards = ordinary(stats)
    merge(&rewards, Statistics(stats.largest_weight, 0, value, 0))
    return rewards


cdef inline double count_rewards(const ArmStatistics* stats, Py_ssize_t width) noexcept nogil:
    return stats.events if width == BINARY_WIDTH else stats.events + stats.largest_weight


cdef inline double total_reward(const ArmStatistics* stats, Py_ssize_t width) noexcept nogil:
    return stats.events if width == BINARY_WIDTH else stats.events * stats.mean + stats.largest * stats.largest_weight


cdef inline void add_ordinary(ArmStatistics* stats, Statistics more, double losses) noexcept nogil:
    cdef Statistics both = ordinary(stats)
    merge(&both, more)
    stats.events, stats.mean, stats.squares, stats.losses = both.events, both.mean, both.squares, stats.losses + losses


cdef inline void add_reward(ArmStatistics* stats, double value, double weight) noexcept nogil:
    if weight * value * value > stats.largest_weight * stats.largest * stats.largest:
        value, weight, stats.largest, stats.largest_weight = stats.largest, stats.largest_weight, value, weight
    if value != 0 and weight > 0:
        add_ordinary(stats, Statistics(weight, 0, value, 0), weight * larger(-value, 0))


cdef inline void remove_ordinary(ArmStatistics* stats, Statistics part, double losses) noexcept nogil:
    """The inverse of `add_ordinary`."""
    cdef double rest = stats.events - part.events, gap = stats.mean - part.mean
    if not rest > 1e-9 * stats.events:
        stats.events = stats.mean = stats.squares = stats.losses = 0
        return
    stats.squares = larger(stats.squares - part.squares - gap * gap * part.events * (stats.events / rest), 0)
    stats.events, stats.mean = rest, stats.mean + gap * (part.events / rest)
    stats.losses = larger(stats.losses - losses, 0)


cdef inline void add_row(double* row, const double* more, Py_ssize_t width) noexcept nogil:
    cdef ArmStatistics* stats = <ArmStatistics*>row
    cdef const ArmStatistics* other = <const ArmStatistics*>more
    cdef Py_ssize_t i
    cdef double events = stats.events
    for i in range(BINARY_WIDTH):
        row[i] += more[i]
    if width > BINARY_WIDTH:
        stats.events = events  # real rewards are counted as their means are merged
        add_ordinary(stats, ordinary(other), other.losses)
        add_reward(stats, other.largest, other.largest_weight)
    if width > REAL_WIDTH:
        add_moments(row + REAL_WIDTH, more + REAL_WIDTH, 1, shape_within(width - REAL_WIDTH))


cdef inline void remove_row(double* row, const double* part, Py_ssize_t width) noexcept nogil:
    """For a part that was added to the row before."""
    cdef ArmStatistics* stats = <ArmStatistics*>row
    cdef const ArmStatistics* other = <const ArmStatistics*>part
    cdef double shared, weight
    cdef Py_ssize_t i
    cdef double events = stats.events
    for i in range(BINARY_WIDTH):
        row[i] = larger(row[i] - part[i], 0)
    if width > BINARY_WIDTH:
        stats.events = events  # as in `add_row`
        shared = smaller(stats.largest_weight, other.largest_weight) if stats.largest == other.largest else 0
        weight, stats.largest_weight = other.largest_weight - shared, stats.largest_weight - shared
        remove_ordinary(stats, ordinary(other), other.losses)
        if weight > 1e-9 * other.largest_weight:
            remove_ordinary(stats, Statistics(weight, 0, other.largest, 0), weight * larger(-other.largest, 0))
    if width > REAL_WIDTH:
        add_moments(row + REAL_WIDTH, part + REAL_WIDTH, -1, shape_within(width - REAL_WIDTH))


cdef inline void age_row(double* row, Py_ssize_t width, double kept, const double* still_waiting) noexcept nogil:
    """Decay leaves the share `kept` of everything. Subnormal numbers, which are slow, become 0."""
    cdef ArmStatistics* stats = <ArmStatistics*>row
    cdef double value
    cdef Py_ssize_t i
    for i in range(SCALES):
        value = stats.waits[i] * (kept * still_waiting[i])
        stats.waits[i] = value if value > 1e-100 else 0
    if kept == 1:
        return
    cdef double largest_count = larger(stats.trials, stats.events)
    if width > BINARY_WIDTH:
        largest_count = larger(largest_count, fabs(stats.largest_weight))
    if not largest_count * kept > 1e-100:
        kept = 0
    stats.trials, stats.events, stats.deferred = kept * stats.trials, kept * stats.events, kept * stats.deferred
    stats.matched, stats.contested = kept * stats.matched, kept * stats.contested
    if width > BINARY_WIDTH:
        stats.squares, stats.losses = kept * stats.squares, kept * stats.losses
        stats.largest_weight *= kept
    if width > REAL_WIDTH:
        for i in range(origin_at(shape_within(width - REAL_WIDTH))):
            row[REAL_WIDTH + i] *= kept


cdef inline Statistics per_trial(Statistics rewards, double trials) noexcept nogil:
    """The statistics of what each trial earned. Rewards beyond one a trial are taken to fall among them by chance."""
    if rewards.events <= trials or trials == 0:  # with no trial yet, the rewards have come ahead of them
        return Statistics(rewards.events, trials, rewards.mean, rewards.squares)
    return Statistics(
        trials, trials, rewards.mean * (rewards.events / trials),
        rewards.squares + rewards.mean * rewards.mean * (rewards.events - trials))
