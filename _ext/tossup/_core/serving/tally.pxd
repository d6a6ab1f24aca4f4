# What is known of one arm. A row is a Tally, or for 0/1 rewards only its first part; and for a linear arm, its moments.

from libc.math cimport fabs

from tossup._core.models.statistics cimport Statistics, merge
from tossup._core.serving.moments cimport add_moments, origin_at, shape_within
from tossup._core.vecmath cimport larger, smaller


cdef enum:
    SCALES = 13  # of waiting time: a quarter of the clock's unit, and then each four times the last
    BINARY_WIDTH = 5 + SCALES
    REAL_WIDTH = 10 + SCALES


cdef struct Tally:
    double trials
    double events  # successes; or real rewards, other than zeros and the largest
    double opened  # the trials that were counted before their rewards were known
    double waits[SCALES]  # the sum over those of exp(-age / scale)
    double matched  # how many of those have been matched with late rewards, as `swings` explains
    double contested  # the same, with each weighed by the other arms' share at its time
    double mean, squares, losses  # of the events: the last is the total size of those below 0
    double largest, largest_weight  # held apart, so that it cannot set the other arms' prior


cdef inline Statistics ordinary(const Tally* tally) noexcept nogil:
    return Statistics(tally.events, tally.trials, tally.mean, tally.squares)


cdef inline Statistics with_largest(const Tally* tally, double value) noexcept nogil:
    cdef Statistics rewards = ordinary(tally)
    merge(&rewards, Statistics(tally.largest_weight, 0, value, 0))
    return rewards


cdef inline double count_rewards(const Tally* tally, Py_ssize_t width) noexcept nogil:
    return tally.events if width == BINARY_WIDTH else tally.events + tally.largest_weight


cdef inline double total_reward(const Tally* tally, Py_ssize_t width) noexcept nogil:
    return tally.events if width == BINARY_WIDTH else tally.events * tally.mean + tally.largest * tally.largest_weight


cdef inline void add_ordinary(Tally* tally, Statistics more, double losses) noexcept nogil:
    cdef Statistics both = ordinary(tally)
    merge(&both, more)
    tally.events, tally.mean, tally.squares, tally.losses = both.events, both.mean, both.squares, tally.losses + losses


cdef inline void add_reward(Tally* tally, double value, double weight) noexcept nogil:
    if weight * value * value > tally.largest_weight * tally.largest * tally.largest:
        value, weight, tally.largest, tally.largest_weight = tally.largest, tally.largest_weight, value, weight
    if value != 0 and weight > 0:
        add_ordinary(tally, Statistics(weight, 0, value, 0), weight * larger(-value, 0))


cdef inline void remove_ordinary(Tally* tally, Statistics part, double losses) noexcept nogil:
    """The inverse of `add_ordinary`."""
    cdef double rest = tally.events - part.events, gap = tally.mean - part.mean
    if not rest > 1e-9 * tally.events:
        tally.events = tally.mean = tally.squares = tally.losses = 0
        return
    tally.squares = larger(tally.squares - part.squares - gap * gap * part.events * (tally.events / rest), 0)
    tally.events, tally.mean = rest, tally.mean + gap * (part.events / rest)
    tally.losses = larger(tally.losses - losses, 0)


cdef inline void add_row(double* row, const double* more, Py_ssize_t width) noexcept nogil:
    cdef Tally* tally = <Tally*>row
    cdef const Tally* other = <const Tally*>more
    cdef Py_ssize_t i
    for i in range(BINARY_WIDTH):
        row[i] += more[i] * (i != 1 or width == BINARY_WIDTH)
    if width > BINARY_WIDTH:
        add_ordinary(tally, ordinary(other), other.losses)
        add_reward(tally, other.largest, other.largest_weight)
    if width > REAL_WIDTH:
        add_moments(row + REAL_WIDTH, more + REAL_WIDTH, 1, shape_within(width - REAL_WIDTH))


cdef inline void remove_row(double* row, const double* part, Py_ssize_t width) noexcept nogil:
    """For a part that was added to the row before."""
    cdef Tally* tally = <Tally*>row
    cdef const Tally* other = <const Tally*>part
    cdef double shared, weight
    cdef Py_ssize_t i
    for i in range(BINARY_WIDTH):
        row[i] = larger(row[i] - part[i] * (i != 1 or width == BINARY_WIDTH), 0)
    if width > BINARY_WIDTH:
        shared = smaller(tally.largest_weight, other.largest_weight) * (tally.largest == other.largest)
        weight, tally.largest_weight = other.largest_weight - shared, tally.largest_weight - shared
        remove_ordinary(tally, ordinary(other), other.losses)
        if weight > 1e-9 * other.largest_weight:
            remove_ordinary(tally, Statistics(weight, 0, other.largest, 0), weight * larger(-other.largest, 0))
    if width > REAL_WIDTH:
        add_moments(row + REAL_WIDTH, part + REAL_WIDTH, -1, shape_within(width - REAL_WIDTH))


cdef inline void age_row(double* row, Py_ssize_t width, double kept, const double* still_waiting) noexcept nogil:
    """Decay leaves the share `kept` of everything. Subnormal numbers, which are slow, become 0."""
    cdef Tally* tally = <Tally*>row
    cdef double value
    cdef Py_ssize_t i
    for i in range(SCALES):
        value = tally.waits[i] * (kept * still_waiting[i])
        tally.waits[i] = value if value > 1e-100 else 0
    if kept == 1:
        return
    kept *= larger(tally.trials, tally.events) * kept > 1e-100 or (
        width > BINARY_WIDTH and fabs(tally.largest_weight) * kept > 1e-100)
    tally.trials, tally.events, tally.opened = kept * tally.trials, kept * tally.events, kept * tally.opened
    tally.matched, tally.contested = kept * tally.matched, kept * tally.contested
    if width > BINARY_WIDTH:
        tally.squares, tally.losses = kept * tally.squares, kept * tally.losses
        tally.largest_weight *= kept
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
