"""Answer queries about pairs of arms, in batches.

`ask` adds a query to a queue, and `answer` empties the queue. The methods in `pair_lanes` take all of the waiting pairs
at once. Any pair that they cannot answer accurately then goes to `one_pair`. So an answer is not written until the
queue fills, or until the caller calls `answer`.
"""

from libc.math cimport NAN, isnan

from tossup._core.family cimport BETA, GAMMA, HURDLE, INVERSE_GAMMA, STUDENT_T, Family, parameter_count
from tossup._core.integrating.contrast cimport LIFT
from tossup._core.integrating.newton cimport LAST_STEP
from tossup._core.integrating.one_pair cimport Guess, complete_quantiles, race_one_pair
from tossup._core.integrating.pair_lanes cimport Pairs, QuantileLanes, load_pairs, pair_quantiles, place_gap, race_pairs
from tossup._core.integrating.pair_query cimport (
    CHANCE_ABOVE, CHANCE_BELOW, INTERVAL, MOST_POINTS, QUANTILES, PairResult, advance,
)
from tossup._core.lanes cimport LANES, pad, whole_vectors
from tossup._core.models.columns cimport Operands
from tossup._core.models.incomplete cimport BetaShapes
from tossup._core.models.quantiles cimport find_quantiles
from tossup._core.vecmath cimport larger, smaller

cdef double LITTLE_DATA = 45  # with a shape or df under this, the cumulants seldom give a quantile. It saves trying


cdef inline void record_failure(QueryQueue* queue, const PairQuery* query) noexcept nogil:
    """Remember the first experiment that has no answer."""
    if queue.failed < 0 or query.row < queue.failed:
        queue.failed = query.row


cdef inline void write_race(const QueryQueue* queue, PairResult found, double* out) noexcept nogil:
    """Write the parts of a result that the queue's goal asks for.

    To minimize, swap the arms: the lower one wins just when the other is the higher, and each loses what the other
    would have.
    """
    cdef int first = queue.minimize, second = 1 - first
    if queue.goal == CHANCE_BELOW:
        out[0] = found.below
    elif queue.goal == CHANCE_ABOVE:
        out[0] = found.above
    if queue.with_chances:
        out[first], out[second] = found.below, found.above
        out += queue.field_step
    if queue.with_losses:
        out[first], out[second] = found.first_loss, found.second_loss


cdef void answer_races(QueryQueue* queue) noexcept nogil:
    cdef Pairs pairs
    cdef PairQuery query
    cdef PairResult found
    cdef double mean, overshoot
    cdef bint has_lanes = queue.family != HURDLE
    cdef int n = 0, i
    if has_lanes:
        load_pairs(&pairs, queue)
        place_gap(&pairs, pairs.x[0])
        race_pairs(&pairs)
    for i in range(queue.count):
        query = queue.waiting[i]
        for _ in range(query.rows):
            if has_lanes and not pairs.is_open[n]:
                mean, overshoot = pairs.gap.mean[n], pairs.gap.overshoot[n]
                found = PairResult(
                    below=pairs.gap.below[n], above=pairs.gap.above[n],
                    first_loss=overshoot + larger(mean, 0), second_loss=overshoot + larger(-mean, 0))
                write_race(queue, found, query.out)
            else:
                race_alone(queue, query)
            advance(&query, queue)
            n += 1


cdef void race_alone(QueryQueue* queue, PairQuery query) noexcept nogil:
    cdef PairResult found
    if race_one_pair(queue, &query, &found):
        write_race(queue, found, query.out)
    else:
        record_failure(queue, &query)


cdef void quantiles_alone(QueryQueue* queue, const PairQuery* query) noexcept nogil:
    cdef Guess[MOST_POINTS] guesses
    cdef int k
    for k in range(queue.points):
        query.out[k * queue.field_step], guesses[k] = NAN, Guess(NAN, NAN)
    if not complete_quantiles(queue, query, guesses):
        record_failure(queue, query)


cdef inline bint has_little_data(const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    """Whether the pair is so far from normal that its quantiles are better sought by `one_pair`."""
    cdef double least = smaller(query.first[0], query.second[0])
    if queue.family == BETA:
        least = smaller(least, smaller(query.first[queue.stride], query.second[queue.stride]))
        return least < LITTLE_DATA
    if queue.family == STUDENT_T:
        return least < LITTLE_DATA
    return queue.family in (GAMMA, INVERSE_GAMMA) and query.kind != LIFT and least < LITTLE_DATA


cdef void answer_quantiles(QueryQueue* queue) noexcept nogil:
    """Write the contrasts' quantiles. Each query is about one experiment."""
    cdef Pairs pairs
    cdef QuantileLanes lanes
    cdef const PairQuery* query
    cdef Guess[MOST_POINTS] guesses
    cdef bint is_known
    cdef int n, k
    load_pairs(&pairs, queue)
    pair_quantiles(&pairs, queue.points, &lanes)
    for n in range(queue.count):
        query, is_known = &queue.waiting[n], True
        for k in range(queue.points):
            query.out[k * queue.field_step] = lanes.found[k][n] if lanes.is_known[k][n] else NAN
            guesses[k] = Guess(lanes.found[k][n], lanes.rates[k][n])
            is_known &= lanes.is_known[k][n] != 0
        if not (is_known or complete_quantiles(queue, query, guesses)):
            record_failure(queue, query)


cdef void answer_intervals(QueryQueue* queue) noexcept nogil:
    """Write each arm's own interval. Each query is about one experiment, and all have the same tail."""
    cdef Operands arms
    cdef BetaShapes shapes
    cdef double[LANES] low, high
    cdef const PairQuery* query
    cdef Family family = GAMMA if queue.family == INVERSE_GAMMA else queue.family
    cdef int count = whole_vectors(queue.count), n, j
    for j in range(parameter_count(queue.family)):
        for n in range(queue.count):
            arms.parameters[j][n] = queue.waiting[n].first[j * queue.stride]
        pad(arms.parameters[j], queue.count)
    for n in range(count):
        arms.x[n] = queue.waiting[0].x[0]
    arms.is_fresh = True
    find_quantiles(family, &arms, &shapes, False, LAST_STEP, low, count)
    arms.is_fresh = False
    find_quantiles(family, &arms, &shapes, True, LAST_STEP, high, count)
    if queue.family == INVERSE_GAMMA:
        for n in range(count):
            low[n], high[n] = 1 / high[n], 1 / low[n]
    for n in range(queue.count):
        query = &queue.waiting[n]
        query.out[0], query.out[queue.field_step] = low[n], high[n]
        if isnan(low[n] - high[n]):
            quantiles_alone(queue, query)


cdef void answer(QueryQueue* queue) noexcept nogil:
    """Answer all of the queries that are waiting."""
    if queue.count == 0:
        return
    if queue.goal == QUANTILES:
        answer_quantiles(queue)
    elif queue.goal == INTERVAL:
        answer_intervals(queue)
    else:
        answer_races(queue)
    queue.count = queue.lanes = 0


cdef void ask(QueryQueue* queue, const PairQuery* query) noexcept nogil:
    """Add a query. Its answer is written once the lanes are full, or by `answer`."""
    cdef bint is_hurdle_quantile = queue.goal in (QUANTILES, INTERVAL) and queue.family == HURDLE
    if is_hurdle_quantile or (queue.goal == QUANTILES and has_little_data(queue, query)):
        quantiles_alone(queue, query)
        return
    if queue.lanes + query.rows > LANES:
        answer(queue)
    queue.waiting[queue.count] = query[0]
    queue.count, queue.lanes = queue.count + 1, queue.lanes + query.rows
