# A race: one sweep for every arm's chance and loss, and if two arms are far apart, another for the upset.

from libc.math cimport INFINITY, exp, fabs

from tossup._core.integrating.integrator cimport (
    NOISE, RACE, RACE_AND_LOSS, SMALL, UPSET, Arm, Sweep, descend, reached, start, tail_moment,
)
from tossup._core.integrating.pearson cimport has_mean, reach_of
from tossup._core.integrating.point cimport Point, distance
from tossup._core.vecmath cimport larger, smaller


cdef inline bint sweep_upset(Sweep* sweep, Arm* underdog, Arm* favourite, double depth) noexcept nogil:
    """From far above the underdog to far below the favourite, which goes on alone once the underdog is spent."""
    cdef Point top = underdog.top, bottom = favourite.bottom
    cdef Sweep alone
    underdog.top = reached(underdog, 1, reach_of(&underdog.dist, 1, depth))
    favourite.bottom = reached(favourite, -1, reach_of(&favourite.dist, -1, depth))
    start(sweep, UPSET)
    sweep.leader, sweep.underdog, sweep.depth, sweep.cursor = favourite, underdog, depth, underdog.top
    sweep.finished, sweep.total = distance(sweep.cursor, favourite.bottom) <= 0, tail_moment(sweep, underdog)
    cdef bint answered = descend(sweep, -INFINITY)
    alone = sweep[0]
    if answered and underdog.survival > 0.5 and distance(underdog.bottom, favourite.bottom) > 0:
        alone.size, alone.arms, alone.active_count, alone.finished, favourite.active = 1, favourite, 0, False, False
        alone.floor, alone.bottom = favourite.lower, favourite.bottom
        answered = descend(&alone, -INFINITY)
    sweep.total = alone.total + (tail_moment(&alone, favourite) if underdog.win else 0)
    underdog.top, favourite.bottom = top, bottom
    return answered


cdef inline bint find_upset(Sweep* sweep) noexcept nogil:
    """Work out the smaller of two chances again, and the loss if that is the other arm's."""
    cdef bint second_leads = sweep.arms[1].win > sweep.arms[0].win
    cdef Arm* underdog = &sweep.arms[not second_leads]
    cdef Arm* favourite = &sweep.arms[second_leads]
    cdef Arm* leader = sweep.leader
    cdef double deepest = 260  # e-folds: 1e-100, and a margin
    cdef double loss = sweep.total, gap = distance(favourite.centre, underdog.centre)
    cdef double spread = underdog.dist.v0 * underdog.unit ** 2 + favourite.dist.v0 * favourite.unit ** 2
    cdef double depth = smaller(larger(gap * gap / spread / 2, 20) + 25, deepest)  # as if they were normal
    if not sweep_upset(sweep, underdog, favourite, depth):
        return False
    cdef bint is_deep_enough = depth == deepest or smaller(underdog.win, sweep.total / fabs(gap)) > exp(12 - depth)
    if not (is_deep_enough or sweep_upset(sweep, underdog, favourite, deepest)):
        return False
    if underdog.win < 1e-105:
        underdog.win = sweep.total = 0
    favourite.win, sweep.leader, sweep.total = 1 - underdog.win, leader, sweep.total if leader == favourite else loss
    return True


cdef inline void tidy_chances(double* chances, Py_ssize_t count, double noise) noexcept nogil:
    """Make those under `noise` 0, and the rest add up to 1. If very many are just under it, they matter together."""
    cdef double dropped = 0, kept = 0
    cdef Py_ssize_t i
    for i in range(count):
        dropped += 0 if chances[i] > noise else chances[i]
    if dropped > 3 * noise:
        noise *= 3.0 / count
    for i in range(count):
        chances[i] = chances[i] if chances[i] > noise else 0
        kept += chances[i]
    for i in range(count):
        chances[i] /= kept


cdef inline bint race(Sweep* sweep, double* prob_best, double* expected_loss) noexcept nogil:
    """Write each placed arm's chance to be the largest, and its expected loss. Either may be NULL."""
    cdef double total = 0, least = 1, widest = 0, loss
    cdef double noise = NOISE if sweep.wants_tails and sweep.size > 2 else 0
    cdef bint has_means = True
    cdef Arm* arms = sweep.arms
    cdef Py_ssize_t i
    for i in range(sweep.size):
        has_means &= has_mean(&arms[i].dist)
    cdef bint has_loss = expected_loss != NULL and has_means
    start(sweep, RACE_AND_LOSS if has_loss else RACE)
    if not descend(sweep, -INFINITY):
        return False
    for i in range(sweep.size):
        sweep.gains[i] = arms[i].win
        total += arms[i].win
        widest = larger(widest, distance(sweep.leader.centre, arms[i].centre))
        least = smaller(least, arms[i].win)
    if not fabs(total - 1) < 1e-9:
        return False
    tidy_chances(sweep.gains, sweep.size, noise)
    for i in range(sweep.size):
        arms[i].win = sweep.gains[i]
    if sweep.wants_tails and sweep.size == 2 and (least < SMALL or has_loss and sweep.total < SMALL * widest):
        if not find_upset(sweep):
            return False
    if prob_best != NULL:
        for i in range(sweep.size):
            prob_best[i] = arms[i].win
    if expected_loss != NULL:
        loss = larger(sweep.total, 0) if has_means else INFINITY
        if sweep.size == 1 or sweep.leader.win == 1 and loss < noise * widest:
            loss = 0
        for i in range(sweep.size):
            expected_loss[i] = loss + distance(sweep.leader.centre, arms[i].centre)
    return True
