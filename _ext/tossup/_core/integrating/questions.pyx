"""Questions about pairs of arms. They wait until they fill the lanes, and what the lanes leave goes one by one."""

from libc.math cimport NAN, isnan

from tossup._core.family cimport BETA, GAMMA, HURDLE, INVERSE_GAMMA, STUDENT_T, Family, parameter_count
from tossup._core.integrating.contrast cimport LIFT
from tossup._core.integrating.newton cimport LAST_STEP
from tossup._core.integrating.one_pair cimport Guess, complete_quantiles, race_one_pair
from tossup._core.integrating.pair_lanes cimport Pairs, Quantiles, load, pair_quantiles, place_gap, race_pairs
from tossup._core.integrating.question cimport (
    CHANCE_ABOVE, CHANCE_BELOW, INTERVAL, MOST_POINTS, QUANTILES, Race, advance,
)
from tossup._core.lanes cimport LANES, pad, whole_vectors
from tossup._core.models.columns cimport Operands
from tossup._core.models.incomplete cimport Shapes
from tossup._core.models.quantiles cimport find_quantiles
from tossup._core.vecmath cimport larger, smaller

cdef double LITTLE_DATA = 45  # with a shape or df under this, the cumulants seldom give a quantile. It saves trying


cdef inline void fail(Questions* questions, const Question* question) noexcept nogil:
    if questions.failed < 0 or question.row < questions.failed:
        questions.failed = question.row


cdef inline void write_race(const Questions* questions, Race found, double* out) noexcept nogil:
    """The lower of two arms wins just when the other is the higher, and each loses what the other would have."""
    cdef int first = questions.minimize, second = 1 - first
    if questions.goal == CHANCE_BELOW:
        out[0] = found.below
    elif questions.goal == CHANCE_ABOVE:
        out[0] = found.above
    if questions.with_chances:
        out[first], out[second] = found.below, found.above
        out += questions.field_step
    if questions.with_losses:
        out[first], out[second] = found.first_loss, found.second_loss


cdef void answer_races(Questions* questions) noexcept nogil:
    cdef Pairs pairs
    cdef Question question
    cdef bint has_lanes = questions.family != HURDLE
    cdef int n = 0, i
    if has_lanes:
        load(&pairs, questions)
        place_gap(&pairs, pairs.x[0])
        race_pairs(&pairs)
    for i in range(questions.count):
        question = questions.waiting[i]
        for _ in range(question.rows):
            if has_lanes and not pairs.is_open[n]:
                write_race(questions, Race(
                    pairs.gap.below[n], pairs.gap.above[n], pairs.gap.overshoot[n] + larger(pairs.gap.mean[n], 0),
                    pairs.gap.overshoot[n] + larger(-pairs.gap.mean[n], 0)), question.out)
            else:
                race_alone(questions, question)
            advance(&question, questions)
            n += 1


cdef void race_alone(Questions* questions, Question question) noexcept nogil:
    cdef Race found
    if race_one_pair(questions, &question, &found):
        write_race(questions, found, question.out)
    else:
        fail(questions, &question)


cdef void quantiles_alone(Questions* questions, const Question* question) noexcept nogil:
    cdef Guess[MOST_POINTS] guesses
    cdef int k
    for k in range(questions.points):
        question.out[k * questions.field_step], guesses[k] = NAN, Guess(NAN, NAN)
    if not complete_quantiles(questions, question, guesses):
        fail(questions, question)


cdef inline bint has_little_data(const Questions* questions, const Question* question) noexcept nogil:
    """Whether its quantiles are better sought one pair at a time."""
    cdef double least = smaller(question.first[0], question.second[0])
    if questions.family == BETA:
        least = smaller(least, smaller(question.first[questions.stride], question.second[questions.stride]))
        return least < LITTLE_DATA
    if questions.family == STUDENT_T:
        return least < LITTLE_DATA
    return questions.family in (GAMMA, INVERSE_GAMMA) and question.kind != LIFT and least < LITTLE_DATA


cdef void answer_quantiles(Questions* questions) noexcept nogil:
    """Each question is of one experiment."""
    cdef Pairs pairs
    cdef Quantiles lanes
    cdef const Question* question
    cdef Guess[MOST_POINTS] guesses
    cdef bint is_known
    cdef int n, k
    load(&pairs, questions)
    pair_quantiles(&pairs, questions.points, &lanes)
    for n in range(questions.count):
        question, is_known = &questions.waiting[n], True
        for k in range(questions.points):
            question.out[k * questions.field_step] = lanes.found[k][n] if lanes.is_known[k][n] else NAN
            guesses[k] = Guess(lanes.found[k][n], lanes.rates[k][n])
            is_known &= lanes.is_known[k][n] != 0
        if not (is_known or complete_quantiles(questions, question, guesses)):
            fail(questions, question)


cdef void answer_intervals(Questions* questions) noexcept nogil:
    """Each question is of one experiment, and all have the same tail."""
    cdef Operands arms
    cdef Shapes shapes
    cdef double[LANES] low, high
    cdef const Question* question
    cdef Family family = GAMMA if questions.family == INVERSE_GAMMA else questions.family
    cdef int count = whole_vectors(questions.count), n, j
    for j in range(parameter_count(questions.family)):
        for n in range(questions.count):
            arms.parameters[j][n] = questions.waiting[n].first[j * questions.stride]
        pad(arms.parameters[j], questions.count)
    for n in range(count):
        arms.x[n] = questions.waiting[0].x[0]
    arms.is_fresh = True
    find_quantiles(family, &arms, &shapes, False, LAST_STEP, low, count)
    arms.is_fresh = False
    find_quantiles(family, &arms, &shapes, True, LAST_STEP, high, count)
    if questions.family == INVERSE_GAMMA:
        for n in range(count):
            low[n], high[n] = 1 / high[n], 1 / low[n]
    for n in range(questions.count):
        question = &questions.waiting[n]
        question.out[0], question.out[questions.field_step] = low[n], high[n]
        if isnan(low[n] - high[n]):
            quantiles_alone(questions, question)


cdef void answer(Questions* questions) noexcept nogil:
    """All that are waiting."""
    if questions.count == 0:
        return
    if questions.goal == QUANTILES:
        answer_quantiles(questions)
    elif questions.goal == INTERVAL:
        answer_intervals(questions)
    else:
        answer_races(questions)
    questions.count = questions.lanes = 0


cdef void ask(Questions* questions, const Question* question) noexcept nogil:
    """It has its answer once the lanes are full, or after `answer`."""
    if questions.goal in (QUANTILES, INTERVAL) and questions.family == HURDLE or (
        questions.goal == QUANTILES and has_little_data(questions, question)
    ):
        quantiles_alone(questions, question)
        return
    if questions.lanes + question.rows > LANES:
        answer(questions)
    questions.waiting[questions.count] = question[0]
    questions.count, questions.lanes = questions.count + 1, questions.lanes + question.rows
