# The span of a bandit's real rewards, which sets the scale of its default prior.

from libc.math cimport exp2

from tossup._core.vecmath cimport larger, smaller


cdef struct Range:
    # The lowest and highest real rewards, or (inf, -inf) for none, and when the latest of them came.
    double low, high, time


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
