"""Questions about pairs of arms, answered several at a time by Fourier inversion, or failing that by the sweep.

Every lane does the same arithmetic on its own numbers, so an answer never depends on the questions beside it.
"""

from libc.math cimport INFINITY, M_PI, NAN, copysign, fabs, isnan, sqrt

from tossup._core.family cimport HURDLE, NORMAL, STUDENT_T
from tossup._core.integrating.contrast cimport LIFT, MARGINAL, Contrast, contrast_cdf
from tossup._core.integrating.fourier cimport Arms, Gap, describe_arms, expand_quantile, measure_gap, race_gap
from tossup._core.integrating.integrator cimport SMALL, Map, load_arm, place
from tossup._core.integrating.race cimport race
from tossup._core.integrating.quantile cimport corrected_quantile
from tossup._core.lanes cimport whole_vectors
from tossup._core.vecmath cimport larger, normal_quantile, smaller, vexp

cdef double CHANCE_ERROR = 2e-11
cdef double QUANTILE_ERROR = 4e-8  # in deviations
cdef double ROUGH_ERROR = 1e-2  # in deviations: an answer within this is a good start for the sweep
cdef double ONE_SIGNED = 9  # the deviations from 0 at which an unbounded arm can be a lift's divisor


cdef struct Lanes:
    int count
    Arms first, second
    Gap gap
    double x[LANES]
    # W's factor is base + per_lift * contrast, and its shift is the contrast if per_lift is 0.
    double base[LANES]
    double per_lift[LANES]


cdef inline void advance(Question* question, const Questions* questions) noexcept nogil:
    question.first += questions.parameter_step
    question.second += questions.parameter_step
    question.out += questions.out_step
    question.row += 1


cdef inline void load(Lanes* lanes, const Questions* questions) noexcept nogil:
    """Spare lanes repeat the first."""
    cdef Question question
    cdef Py_ssize_t stride = questions.stride, last = (1 + (questions.family == STUDENT_T)) * stride
    cdef double sign = -1 if questions.negated else 1, mean
    cdef double[LANES] is_lift
    cdef int n = 0, i = 0
    lanes.count = questions.lanes
    while n < whole_vectors(lanes.count):
        question = questions.waiting[i if i < questions.count else 0]
        for _ in range(question.rows if i < questions.count else 1):
            lanes.first.parameters[0][n], lanes.second.parameters[0][n] = question.first[0], question.second[0]
            lanes.first.parameters[1][n] = question.first[stride]
            lanes.second.parameters[1][n] = question.second[stride]
            lanes.first.parameters[2][n], lanes.second.parameters[2][n] = question.first[last], question.second[last]
            lanes.x[n], lanes.base[n], is_lift[n] = question.x, question.kind != MARGINAL, question.kind == LIFT
            advance(&question, questions)
            n += 1
        i += 1
    describe_arms(&lanes.first, questions.family, sign, lanes.count)
    describe_arms(&lanes.second, questions.family, sign, lanes.count)
    cdef double least = ONE_SIGNED * (questions.family in (NORMAL, STUDENT_T))
    for n in range(whole_vectors(lanes.count)):
        mean = lanes.first.mean[n]
        mean = copysign(1, mean) if fabs(mean) > least * lanes.first.deviation[n] else NAN
        lanes.per_lift[n] = mean if is_lift[n] else 0


cdef inline void place_gap(Lanes* lanes, const double* contrast) noexcept nogil:
    """W is then under 0 just when the contrast is under this."""
    cdef int n
    for n in range(whole_vectors(lanes.count)):
        lanes.gap.factor[n] = lanes.base[n] + lanes.per_lift[n] * contrast[n]
        lanes.gap.shift[n] = contrast[n] if lanes.per_lift[n] == 0 else 0
    measure_gap(&lanes.gap, &lanes.first, &lanes.second, lanes.count)


cdef inline void find_rates(const Lanes* lanes, const double* scores, double* out) noexcept nogil:
    """How far the contrast must rise to lower W's quantile by a deviation, where that is `scores` from its mean."""
    cdef double fall
    cdef int n
    for n in range(whole_vectors(lanes.count)):
        fall = lanes.first.mean[n] + scores[n] * lanes.gap.first_share[n] * lanes.first.deviation[n]
        out[n] = lanes.gap.deviation[n] / (1 if lanes.per_lift[n] == 0 else lanes.per_lift[n] * fall)


cdef void find_quantiles(Lanes* lanes, Family family, double* found, double* errors, double* rates) noexcept nogil:
    """Newton's method, on the Cornish-Fisher expansion and then on the chance. `rates` are for a unit of that."""
    cdef double[LANES] z, scores, density, stretch, is_open
    cdef double step, x, y
    cdef int n, opened
    for n in range(whole_vectors(lanes.count)):
        z[n], found[n], scores[n], errors[n], is_open[n] = normal_quantile(lanes.x[n]), 0, 0, INFINITY, 1
        density[n] = sqrt(0.5 / M_PI) * vexp(-z[n] * z[n] / 2)
    for _ in range(4):
        place_gap(lanes, found)
        if family == NORMAL:
            scores, stretch = z, is_open
        else:
            expand_quantile(&lanes.gap, &lanes.first, &lanes.second, z, scores, stretch, lanes.count)
        find_rates(lanes, scores, rates)
        for n in range(whole_vectors(lanes.count)):
            found[n] += rates[n] * (lanes.gap.mean[n] / lanes.gap.deviation[n] + scores[n])
    for _ in range(4):
        place_gap(lanes, found)
        race_gap(&lanes.gap, &lanes.first, &lanes.second, family, lanes.count)
        for n in range(whole_vectors(lanes.count)):
            step = (lanes.x[n] - lanes.gap.below[n]) * stretch[n] / density[n]
            found[n] += step * rates[n] if is_open[n] else 0
            # The slope is about as wrong as the start was, and the chance bends by z.
            x = lanes.gap.error[n] / density[n]
            y = fabs(step) * (fabs(step) * (1 + fabs(z[n])) + lanes.gap.roughness[n] * (1 + z[n] * z[n]))
            errors[n] = x + y if is_open[n] else errors[n]
            is_open[n] = is_open[n] if (y > QUANTILE_ERROR / 2) & (y > x / 100) & (x < ROUGH_ERROR) else 0
        opened = 0
        for n in range(whole_vectors(lanes.count)):
            opened += is_open[n] != 0
        if not opened:
            break
    for n in range(whole_vectors(lanes.count)):
        rates[n] *= stretch[n] / density[n]


cdef bint sweep_for(Questions* questions, Question question, double guess, double rate) noexcept nogil:
    cdef Sweep few = questions.sweep[0]  # the same workspace
    cdef Contrast contrast = Contrast(&few, 0, question.kind, 1, NULL)
    cdef double* out = question.out
    cdef const double* parameters[2]
    cdef double* chances = out + questions.chances if questions.chances >= 0 else NULL
    cdef int i
    parameters[0], parameters[1] = question.first, question.second
    few.size, few.wants_tails = 1 + (question.kind != MARGINAL), questions.goal != QUANTILE_AT
    for i in range(few.size):
        few.arms[i].win = 0
        if not load_arm(&few.arms[i], questions.family, parameters[i], questions.stride, questions.negated):
            return False
    if question.kind == LIFT and few.arms[0].dist.concentration:  # it is free of the unit, which might overflow
        few.arms[0].dist.scale, few.arms[1].dist.scale = 1, few.arms[1].dist.scale / few.arms[0].dist.scale
        for i in range(2):
            place(&few.arms[i], Map(1, 0, 0))
    if questions.goal == RANKS:
        place(&few.arms[0], Map(1, 0, question.x))
        return race(&few, chances, out + questions.losses if questions.losses >= 0 else NULL)
    if questions.goal == QUANTILE_AT:
        out[0] = corrected_quantile(&contrast, question.x, guess, rate)
    else:
        out[0] = contrast_cdf(&contrast, question.x)
    if questions.goal == CHANCE_ABOVE:  # if one race gave it, the rival's own chance has more digits
        out[0] = few.arms[1].win if fabs(few.arms[1].win - (1 - out[0])) < 1e-15 else 1 - out[0]
    return not isnan(out[0])


cdef inline void write_ranks(const Questions* questions, const Gap* gap, int n, double* out) noexcept nogil:
    if questions.chances >= 0:
        out[questions.chances], out[questions.chances + 1] = gap.below[n], gap.above[n]
    if questions.losses >= 0:
        out[questions.losses] = gap.overshoot[n] + larger(gap.mean[n], 0)
        out[questions.losses + 1] = gap.overshoot[n] + larger(-gap.mean[n], 0)


cdef void answer(Questions* questions) noexcept nogil:
    """All that are waiting."""
    cdef Lanes lanes
    cdef double[LANES] found, errors, rates
    cdef double least = -1 if questions.family == NORMAL else SMALL, rarer
    cdef Question question
    cdef int n, i
    if questions.count == 0:
        return
    if questions.family == HURDLE:
        for n in range(questions.lanes):
            found[n], errors[n], rates[n] = NAN, INFINITY, NAN
    elif questions.goal == QUANTILE_AT:
        load(&lanes, questions)
        find_quantiles(&lanes, questions.family, found, errors, rates)
        for n in range(whole_vectors(lanes.count)):
            found[n] = found[n] if errors[n] < ROUGH_ERROR else NAN
            errors[n] *= 1 / QUANTILE_ERROR
    else:
        load(&lanes, questions)
        place_gap(&lanes, lanes.x)
        race_gap(&lanes.gap, &lanes.first, &lanes.second, questions.family, lanes.count)
        for n in range(whole_vectors(lanes.count)):
            found[n] = lanes.gap.above[n] if questions.goal == CHANCE_ABOVE else lanes.gap.below[n]
            rarer = smaller(lanes.gap.below[n], lanes.gap.above[n])
            errors[n] = lanes.gap.error[n] * (1 / CHANCE_ERROR) if rarer > least else INFINITY
    n = 0
    for i in range(questions.count):
        question = questions.waiting[i]
        for _ in range(question.rows):
            if not errors[n] <= 1:
                if not sweep_for(questions, question, found[n], rates[n]) and questions.failed < 0:
                    questions.failed = question.row
            elif questions.goal == RANKS:
                write_ranks(questions, &lanes.gap, n, question.out)
            else:
                question.out[0] = found[n]
            advance(&question, questions)
            n += 1
    questions.count = questions.lanes = 0
