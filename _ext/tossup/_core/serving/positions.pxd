# How much each slot of a slate is seen, under the position-based model of clicks (Craswell and others, 2008).
#
# An arm in a slot earns its own rate times the slot's *visibility*, which is 1 for the first slot in use. So a trial
# there is worth that fraction of a trial, and an arm's *exposure* is the sum of those fractions.
#
# `slots` has a row of `positions` Slots for each arm.

from tossup._core.vecmath cimport larger, smaller


cdef enum:
    SLOT_DOUBLES = 4
    MOST_POSITIONS = 1000


cdef struct Slot:
    # One arm's record in one position.
    double trials
    double appeal  # the same, with each weighed by how well its visitor suited the arm. With no features that is 1
    double seen  # the same, with each weighed by the visibility as it was estimated at the time
    double earned  # the total size of the rewards


cdef inline double slot_trials(const Slot* slots, Py_ssize_t arms, Py_ssize_t positions, Py_ssize_t p) noexcept nogil:
    cdef double trials = 0
    cdef Py_ssize_t arm
    for arm in range(arms):
        trials += slots[arm * positions + p].trials
    return trials


cdef inline (double, double) compare_slots(
    const Slot* slots, Py_ssize_t arms, Py_ssize_t positions, Py_ssize_t above, Py_ssize_t below, double typical_reward
) noexcept nogil:
    """The lower slot's visibility over the upper one's, and the variance of its log.

    Better arms are put higher, so the slots' plain rates would overstate the decline. So this is Mantel and Haenszel's
    ratio within arms, with a prior of one typical reward in both slots. The variance is Greenland and Robins's.
    """
    cdef double for_upper = typical_reward, for_lower = typical_reward, overlap = 2 * typical_reward
    cdef double both, lower_share
    cdef const Slot* upper
    cdef const Slot* lower
    cdef Py_ssize_t arm
    for arm in range(arms):
        upper, lower = &slots[arm * positions + above], &slots[arm * positions + below]
        both = upper.appeal + lower.appeal
        if both > 0:
            lower_share = lower.appeal / both
            for_upper += upper.earned * lower_share
            for_lower += lower.earned * (1 - lower_share)
            overlap += (upper.earned + lower.earned) * lower_share * (1 - lower_share)
    return for_lower / for_upper, (typical_reward / for_upper) * (overlap / for_lower)


cdef inline void estimate_visibility(
    const Slot* slots, Py_ssize_t arms, Py_ssize_t positions, double typical_reward, double* out
) noexcept nogil:
    """Compare each slot with the last one in use above it (Agarwal and others, 2019)."""
    cdef Py_ssize_t above = -1, position
    for position in range(positions):
        out[position] = 1 if above < 0 else out[above]
        if not slot_trials(slots, arms, positions, position) > 0:
            continue
        if above >= 0:
            out[position] *= compare_slots(slots, arms, positions, above, position, typical_reward)[0]
        above = position


cdef inline double exposure(
    double trials, const Slot* row, Py_ssize_t positions, const double* visibility
) noexcept nogil:
    """Of an arm with this many trials in all. Those that were given no position count in full."""
    cdef double seen = 0
    cdef Py_ssize_t position
    for position in range(positions):
        trials -= row[position].trials
        seen += row[position].trials * visibility[position]
    return larger(trials, 0) + seen


cdef inline double exposure_as_recorded(double trials, const Slot* row, Py_ssize_t positions) noexcept nogil:
    """The same by the visibilities of the time, so that it never changes in hindsight."""
    cdef double seen = 0
    cdef Py_ssize_t position
    for position in range(positions):
        trials -= row[position].trials
        seen += row[position].seen
    return larger(trials, 0) + seen


cdef inline void find_efficiencies(
    const Slot* slots, Py_ssize_t arms, Py_ssize_t positions, const double* visibility, const double* exposures,
    double* out,
) noexcept nogil:
    """The share of each arm's evidence that is left once the visibilities have been estimated from it too.

    An arm is compared with the others only within a slot. Its information there is its exposure times the others'
    share of that slot. If two arms never changed places, nothing would tell their rates from their slots'.
    """
    cdef Py_ssize_t position, arm
    cdef double total = 0, unplaced = 0, trials, own, pooled
    for arm in range(arms):
        out[arm] = larger(exposures[arm] - exposure(0, slots + arm * positions, positions, visibility), 0)
        total, unplaced = total + exposures[arm], unplaced + out[arm]
    for arm in range(arms):
        out[arm] *= 1 - out[arm] / larger(unplaced, 1e-100)
    for position in range(positions):
        trials = larger(slot_trials(slots, arms, positions, position), 1e-100)
        for arm in range(arms):
            own = slots[arm * positions + position].trials
            out[arm] += visibility[position] * own * (1 - own / trials)
    for arm in range(arms):
        pooled = exposures[arm] * (1 - exposures[arm] / larger(total, 1e-100))
        out[arm] = smaller(out[arm] / pooled, 1) if pooled > 1e-9 * exposures[arm] else 1


cdef inline void allow_for_visibility_error(
    const Slot* slots, Py_ssize_t arms, Py_ssize_t positions, const double* visibility, const double* exposures,
    double typical_reward, double* efficiencies,
) noexcept nogil:
    """Lower the efficiencies of arms in low slots. Two spare arrays follow those.

    Arms that share a low slot are well compared with each other, but with those above only through the visibilities.
    An error in one slot's ratio moves an arm's log rate by the share of its exposure that lies there or below. Without
    this, a slot that seems too bright would keep its arms down, and they would never move up to correct it.
    """
    cdef double* below = efficiencies + arms  # each arm's exposure in the slots passed so far, from the last up
    cdef double* variances = below + arms  # that the ratios add to each arm's log rate
    cdef double earned = 0, seen = 1e-100, variance, share, expected_rewards
    cdef const Slot* slot
    cdef Py_ssize_t lower = -1, position, arm
    for arm in range(arms):
        below[arm] = variances[arm] = 0
    for position in range(positions - 1, -1, -1):
        if not slot_trials(slots, arms, positions, position) > 0:
            continue
        variance = 0 if lower < 0 else compare_slots(slots, arms, positions, position, lower, typical_reward)[1]
        for arm in range(arms):
            share = smaller(below[arm] / larger(exposures[arm], 1e-100), 1)
            variances[arm] += variance * share * share
            slot = &slots[arm * positions + position]
            below[arm] += slot.trials * visibility[position]
            earned, seen = earned + slot.earned, seen + slot.trials * visibility[position]
        lower = position
    for arm in range(arms):  # the log rate's own variance is 1 over the rewards
        expected_rewards = exposures[arm] * (earned / seen) / typical_reward
        efficiencies[arm] = smaller(efficiencies[arm], 1 / (1 + expected_rewards * variances[arm]))
