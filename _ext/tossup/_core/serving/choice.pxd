# From the arms' posteriors to a choice or a slate, and the probability that it had.
#
# With a `floor`, the first place goes with that chance to each arm, whatever its score.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from tossup._core.integrating.integrator cimport Sweep, close_sweep, load_arm, open_sweep
from tossup._core.integrating.race cimport race
from tossup._core.sampling.sampler cimport Stream, one_uniform, to_uniform
from tossup._core.serving.thompson cimport Posteriors, draw_scores, get_parameters, hash_scores, hashed, highest


cdef enum:
    OUT_OF_RANGE = -1
    NO_MEMORY = -2


cdef inline void gather(const Posteriors* arms, const Py_ssize_t* rows, Posteriors* some) noexcept nogil:
    cdef Py_ssize_t side, i, source, slot
    some.any_small = arms.any_small
    for side in range(2):
        for i in range(some.count):
            source, slot = side * arms.count + rows[i], side * some.count + i
            some.shape[slot], some.d[slot], some.c[slot] = arms.shape[source], arms.d[source], arms.c[source]


cdef inline void take_best(const Posteriors* arms, Py_ssize_t places, Py_ssize_t* slate) noexcept nogil:
    """By insertion, which after the first few arms is seldom needed."""
    cdef const double* scores = arms.scores
    cdef double bar = -INFINITY
    cdef Py_ssize_t filled = 0, i, place
    if places == 1:
        slate[0] = highest(scores, arms.count)
        return
    for i in range(arms.count):
        if filled == places and not scores[i] > bar:
            continue
        filled += filled < places
        place = filled - 1
        while place and scores[i] > scores[slate[place - 1]]:
            slate[place], place = slate[place - 1], place - 1
        slate[place] = i
        bar = scores[slate[filled - 1]]


cdef inline void draw_slate(
    Stream* stream, const Posteriors* arms, double floor, Py_ssize_t places, Py_ssize_t* slate
) noexcept nogil:
    cdef double lot = one_uniform(stream) / floor if floor else INFINITY
    draw_scores(stream, arms)
    if lot < arms.count:
        arms.scores[<Py_ssize_t>lot] = INFINITY
    take_best(arms, places, slate)


cdef inline void hash_slate(
    uint64_t key, const uint64_t* names, const Posteriors* arms, double floor, Py_ssize_t places, Py_ssize_t* slate
) noexcept nogil:
    cdef Py_ssize_t lucky = 0, i
    hash_scores(key, names, arms)
    if to_uniform(hashed(key, 0)) < floor * arms.count:
        for i in range(arms.count):
            lucky = i if hashed(key ^ names[i], 3) > hashed(key ^ names[lucky], 3) else lucky
        arms.scores[lucky] = INFINITY
    take_best(arms, places, slate)


cdef inline int find_shares(const Posteriors* arms, double floor, double* out) noexcept nogil:
    """Each arm's exact chance of the first place."""
    cdef double[3] parameters
    cdef Sweep sweep
    cdef bint answered = True
    cdef Py_ssize_t i
    if not open_sweep(&sweep, arms.count):
        return NO_MEMORY
    for i in range(arms.count):
        get_parameters(arms, i, parameters)
        answered &= load_arm(&sweep.arms[i], arms.family, parameters, 1, False)
    answered = answered and race(&sweep, out, NULL)
    close_sweep(&sweep)
    if not answered:
        return OUT_OF_RANGE
    for i in range(arms.count):
        out[i] = floor + (1 - arms.count * floor) * out[i]
    return 0


cdef inline void count_places(
    Stream* stream, const Posteriors* arms, double floor, Py_ssize_t places, const Py_ssize_t* slate,
    Py_ssize_t draws, Py_ssize_t* other, double* counts,
) noexcept nogil:
    """Draw further slates, and add up how often each place after the first has the same arm as in `slate`."""
    cdef Py_ssize_t place
    for _ in range(draws):
        draw_slate(stream, arms, floor, places, other)
        for place in range(1, places):
            counts[place] += other[place] == slate[place]
