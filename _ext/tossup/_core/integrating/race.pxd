# A race: every arm's chance to be the largest, and its expected loss.
#
# One sweep finds the chances and the leader's loss. Each other arm's loss is that plus the gap between the two means,
# so nothing large cancels.
#
# That sweep's errors are absolute, which says little about a tiny chance. So when two arms are far apart, a second
# sweep finds the tail probability to relative accuracy. It integrates the density of the likely winner, the favourite,
# against the survival function of the other arm, the underdog. For the loss it takes the integral of that function
# instead. No term cancels, and a panel spans only a few e-folds of either tail.

from libc.math cimport INFINITY, exp, fabs

from tossup._core.integrating.integrator cimport (
    CHANCE_NOISE, RACE, RACE_AND_LOSS, SMALL_CHANCE, TAIL_PROBABILITY, Arm, Sweep, descend, reached, start, tail_moment,
)
from tossup._core.integrating.pearson cimport has_mean, reach_of
from tossup._core.integrating.point cimport Point, distance
from tossup._core.vecmath cimport larger, smaller


cdef extern from *:
    const double TOTAL_ERROR "1e-9"  # A race fails if its chances miss adding up to 1 by this much.
    # A smaller tail probability is given as 0. The promise goes down to 1e-100.
    const double LEAST_TAIL_CHANCE "1e-105"
    # The tails are never followed deeper. 1e-100 is 230 e-folds, and the rest is a margin.
    const double DEEPEST_TAIL "260.0"
    # The first try guesses the answer's depth as if the arms were normal, and follows the tails EXTRA_DEPTH further.
    # Its answer stands if that is SPARE_DEPTH above the mass that was left out.
    const double LEAST_GUESSED_DEPTH "20.0"
    const double EXTRA_DEPTH "25.0"
    const double SPARE_DEPTH "12.0"


cdef inline bint sweep_tail(Sweep* sweep, Arm* underdog, Arm* favourite, double depth) noexcept nogil:
    """Sweep from far above the underdog to far below the favourite, following both tails to `depth`.

    Once the underdog has no mass left, the favourite goes on alone.
    """
    cdef Point top = underdog.top, bottom = favourite.bottom
    cdef Sweep alone
    underdog.top = reached(underdog, 1, reach_of(&underdog.dist, 1, depth))
    favourite.bottom = reached(favourite, -1, reach_of(&favourite.dist, -1, depth))
    start(sweep, TAIL_PROBABILITY)
    sweep.leader, sweep.underdog, sweep.depth, sweep.cursor = favourite, underdog, depth, underdog.top
    sweep.finished, sweep.total = distance(sweep.cursor, favourite.bottom) <= 0, tail_moment(sweep, underdog)
    cdef bint answered = descend(sweep, -INFINITY)
    alone = sweep[0]
    if answered and underdog.survival > 0.5 and distance(underdog.bottom, favourite.bottom) > 0:
        alone.size, alone.arms, alone.active_count = 1, favourite, 0
        alone.finished = favourite.active = False
        alone.floor, alone.bottom = favourite.lower, favourite.bottom
        answered = descend(&alone, -INFINITY)
    sweep.total = alone.total + (tail_moment(&alone, favourite) if underdog.win else 0)
    underdog.top, favourite.bottom = top, bottom
    return answered


cdef inline bint refine_small_chance(Sweep* sweep) noexcept nogil:
    """Work out the smaller of two arms' chances again, and the leader's loss too if it is the favourite."""
    cdef bint second_leads = sweep.arms[1].win > sweep.arms[0].win
    cdef Arm* underdog = &sweep.arms[not second_leads]
    cdef Arm* favourite = &sweep.arms[second_leads]
    cdef Arm* leader = sweep.leader
    cdef double loss = sweep.total, gap = distance(favourite.centre, underdog.centre)
    cdef double variance = underdog.dist.v0 * underdog.unit ** 2 + favourite.dist.v0 * favourite.unit ** 2
    cdef double depth = smaller(larger(gap * gap / variance / 2, LEAST_GUESSED_DEPTH) + EXTRA_DEPTH, DEEPEST_TAIL)
    if not sweep_tail(sweep, underdog, favourite, depth):
        return False
    cdef bint is_deep_enough = (
        depth == DEEPEST_TAIL or smaller(underdog.win, sweep.total / fabs(gap)) > exp(SPARE_DEPTH - depth))
    if not (is_deep_enough or sweep_tail(sweep, underdog, favourite, DEEPEST_TAIL)):
        return False
    if underdog.win < LEAST_TAIL_CHANCE:
        underdog.win = sweep.total = 0
    favourite.win = 1 - underdog.win
    sweep.leader = leader
    if leader != favourite:
        sweep.total = loss
    return True


cdef inline void normalise_chances(double* chances, Py_ssize_t count, double noise) noexcept nogil:
    """Set the chances under `noise` to 0, and scale the rest to add up to 1.

    Many that are just under it matter together, so the threshold is lowered if over three times `noise` would be lost.
    """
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
    """Write each placed arm's chance to be the largest, and its expected loss. Either output may be NULL.

    It returns False if the sweep has no answer.
    """
    cdef double total = 0, least = 1, widest = 0, loss
    cdef double noise = CHANCE_NOISE if sweep.wants_tails and sweep.size > 2 else 0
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
    if not fabs(total - 1) < TOTAL_ERROR:
        return False
    normalise_chances(sweep.gains, sweep.size, noise)
    for i in range(sweep.size):
        arms[i].win = sweep.gains[i]
    if sweep.wants_tails and sweep.size == 2:
        if least < SMALL_CHANCE or (has_loss and sweep.total < SMALL_CHANCE * widest):
            if not refine_small_chance(sweep):
                return False
    if prob_best != NULL:
        for i in range(sweep.size):
            prob_best[i] = arms[i].win
    if expected_loss != NULL:
        loss = larger(sweep.total, 0) if has_means else INFINITY
        if sweep.size == 1 or (sweep.leader.win == 1 and loss < noise * widest):
            loss = 0
        for i in range(sweep.size):
            expected_loss[i] = loss + distance(sweep.leader.centre, arms[i].centre)
    return True
