# What a bandit knows about its rewards, as statistics that add up and decay.

from libc.math cimport exp2

from tossup._core.vecmath cimport larger, smaller


cdef struct Evidence:
    # `count` rewards with this mean and sum of squared deviations. Trials beyond them paid 0. For 0/1
    # rewards, `count` is the successes, and the two moments are unused.
    double trials, count, mean, squares


cdef struct Range:
    # The lowest and highest real rewards, or (inf, -inf) for none, and when the latest of them came.
    double low, high, time


cdef inline void pool(Evidence* total, Evidence more) noexcept:
    """Chan, Golub and LeVeque's update, which keeps the variance's digits whatever the mean."""
    cdef double count = total.count + more.count, gap = more.mean - total.mean, share
    total.trials += more.trials
    if gap != 0 and more.count > 0:
        share = more.count / count
        total.squares += gap * gap * total.count * share
        total.mean = total.mean + gap * share if total.count > 0 else more.mean
    total.squares += more.squares
    total.count = count


cdef inline double unpaid(Evidence evidence) noexcept:
    """A late reward can reach a worker before the count of its trial does."""
    return larger(evidence.trials - evidence.count, 0)


cdef inline Evidence faded(Evidence evidence, double factor) noexcept:
    return Evidence(evidence.trials * factor, evidence.count * factor, evidence.mean, evidence.squares * factor)


cdef inline Range widened(Range old, Range new, double half_life) noexcept:
    """Both ranges. With decay the older one shrinks towards the newer, so that outliers fade too."""
    cdef double kept
    if new.low > new.high:
        return old
    if half_life and old.low <= old.high:
        if old.time > new.time:
            old, new = new, old
        kept = exp2((old.time - new.time) / half_life)
        old.low, old.high = new.low + (old.low - new.low) * kept, new.high + (old.high - new.high) * kept
    return Range(smaller(old.low, new.low), larger(old.high, new.high), new.time)
