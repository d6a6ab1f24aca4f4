# How late rewards come, and so how much of a pending trial's reward is still to be expected.
#
# If waits were exponential with mean s, a trial of age t would have the share exp(-t / s) still to come. The sum of
# that over an arm's trials ages by one multiplication, and adds across workers. So it is kept for each of a few
# *scales* s, and the real distribution of waits is written as a mixture of those exponentials.
#
# A bandit's first row is not an arm's. Its `trials` are the rewards whose delays are known, and its `waits` share them
# out among the scales. Whatever is left over came at once. Its `matched` is what `swings` calls prompt.

from libc.math cimport M_LN2, floor, log

from tossup._core.serving.arm_statistics cimport SCALES, ArmStatistics
from tossup._core.vecmath cimport larger, smaller, vexp


cdef inline double scale_of(double wait) noexcept nogil:
    """Among the scales, from 0 at the first."""
    return log(larger(wait, 1e-9)) / (2 * M_LN2) + 1


cdef inline void find_still_waiting(double age, double* out) noexcept nogil:
    cdef double rate = 4
    cdef int j
    for j in range(SCALES):
        out[j], rate = -age * rate, rate / 4
    for j in range(SCALES):
        out[j] = vexp(out[j])


cdef inline void record_delay(ArmStatistics* delays, double delay, double weight) noexcept nogil:
    cdef double position = smaller(larger(scale_of(delay), -1), SCALES - 1)
    cdef int below = <int>floor(position)
    delays.trials += weight
    if below >= 0:
        delays.waits[below] += weight * (below + 1 - position)
    if below + 1 < SCALES:
        delays.waits[below + 1] += weight * (position - below)


cdef inline void add_exponential(double mean, double weight, double* out) noexcept nogil:
    """Its chance to outlast an age, by cubic interpolation among the scales'."""
    cdef double position = smaller(scale_of(mean), SCALES - 1), share
    cdef int first = min(<int>floor(position) - 1, SCALES - 4), j, k
    for j in range(max(first, 0), first + 4):
        share = weight
        for k in range(first, first + 4):
            share *= (position - k) / (j - k) if k != j else 1
        out[j] += share


cdef inline void weigh_waits(
    const double* rows, Py_ssize_t count, Py_ssize_t width, double stated, double* out
) noexcept nogil:
    """Weights on an arm's `waits`, which give the share of its trials' rewards that is still to come.

    A delay is less often seen the fewer trials are old enough to show it, and is counted up to match. A scale that none
    is old enough for is expected to be three times as common as the last, as in a wait with no end in sight. Each
    stands as the sum of two exponential waits, which is sharper than one. A `stated` mean is worth ten delays that were
    seen.
    """
    cdef const ArmStatistics* delays = <const ArmStatistics*>rows
    cdef const ArmStatistics* stats
    cdef double[SCALES] young
    cdef double worth = 0.5  # the delays that this expectation is worth
    cdef double deferred = 1e-100, total = delays.trials + 1, mass = 0, trust = 1, seen
    cdef Py_ssize_t i
    cdef int j
    for j in range(SCALES):
        young[j] = out[j] = 0
    for i in range(1, count):
        stats = <const ArmStatistics*>(rows + i * width)
        deferred += stats.deferred
        for j in range(SCALES):
            young[j] += stats.waits[j]
    for j in range(SCALES):
        seen = larger(1 - (young[j] + (young[j] - young[max(j - 1, 0)]) / 3) / deferred, 0)
        mass = (delays.waits[j] + worth * (1 - seen)) / (seen + worth / (3 * mass + delays.waits[j] + 1e-9))
        total += mass - delays.waits[j]
        out[j] += mass * 4 / 3
        out[max(j - 1, 0)] -= mass / 3
    if stated:
        trust = delays.trials / (delays.trials + 10)
    for j in range(SCALES):
        out[j] *= trust / total
    if stated:
        add_exponential(stated, 1 - trust, out)


cdef inline double share_waiting(const double* weights, double age) noexcept nogil:
    """Of the rewards of a trial of this age."""
    cdef double[SCALES] still_waiting
    cdef double share = 0
    cdef int j
    find_still_waiting(age, still_waiting)
    for j in range(SCALES):
        share += weights[j] * still_waiting[j]
    return larger(share, 0)


cdef inline double settled_trials(const ArmStatistics* stats, const double* weights, double rewards) noexcept nogil:
    """Each pending trial counts for the part of its wait that has passed; but one that has paid counts whole."""
    cdef double pending = 0
    cdef int j
    for j in range(SCALES):
        pending += weights[j] * stats.waits[j]
    return larger(stats.trials - smaller(larger(pending, 0), stats.deferred), smaller(rewards, stats.trials))
