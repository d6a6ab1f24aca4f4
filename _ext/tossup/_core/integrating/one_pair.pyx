"""The methods that take one pair at a time: `mellin` and `saddle` for ratios, `convolution`, `behrens_fisher`,
and last the sweep.

Each function returns False if it has no answer.
"""

from libc.math cimport NAN, exp, expm1, isnan, log, log1p

from tossup._core.family cimport BETA, GAMMA, HURDLE, STUDENT_T
from tossup._core.integrating.behrens_fisher cimport Mixture, mixture_quantile, prepare_mixture
from tossup._core.integrating.contrast cimport DIFFERENCE, LIFT, MARGINAL, Contrast, contrast_cdf
from tossup._core.integrating.convolution cimport Convolution, convolved_cdf, convolved_quantile, prepare_convolution
from tossup._core.integrating.integrator cimport SMALL, Map, Sweep, load_arm, place
from tossup._core.integrating.mellin cimport (
    Inversion, Product, cumulants_of, multiply, product_quantile, start_product,
)
from tossup._core.integrating.pearson cimport hurdle_mean, is_supported
from tossup._core.integrating.quantile cimport corrected_quantile
from tossup._core.integrating.question cimport CHANCE_ERROR, RANKS
from tossup._core.integrating.race cimport race
from tossup._core.integrating.saddle cimport lower_tail
from tossup._core.vecmath cimport larger

cdef double HURDLE_ERROR = 1e-9  # the rounding that a Hurdle's chance may have, which is less than the sweep's
cdef double LARGEST_QUANTILE = 1e240  # from near where the sweep gives infinity, it is left to that


cdef inline bint both_supported(const Questions* questions, const Question* question) noexcept nogil:
    return is_supported(questions.family, question.first, questions.stride) and is_supported(
        questions.family, question.second, questions.stride)


cdef inline bint convolve(Convolution* pair, const Questions* questions, const Question* question) noexcept nogil:
    return questions.family in (BETA, GAMMA) and prepare_convolution(
        pair, questions.family, question.first, question.second, questions.stride, question.kind)


cdef inline void divide(
    Product* ratio, const Questions* questions, const double* top, const double* bottom
) noexcept nogil:
    start_product(ratio)
    multiply(ratio, questions.family, top, questions.stride, 1)
    multiply(ratio, questions.family, bottom, questions.stride, -1)


cdef double hurdle_excess(const double* arm, const double* rival, Py_ssize_t stride) noexcept nogil:
    """E[(arm - rival)+]. Weighting a Hurdle by its value raises its a by 1, and lowers its shape by 1."""
    cdef double[4] weighted = [arm[0] + 1, arm[stride], arm[2 * stride] - 1, arm[3 * stride]]
    cdef Product ratio
    start_product(&ratio)
    multiply(&ratio, HURDLE, rival, stride, 1)
    multiply(&ratio, HURDLE, weighted, 1, -1)
    return hurdle_mean(arm, stride) * lower_tail(&ratio, -log(ratio.size), HURDLE_ERROR, True)


cdef bint race_by_ratio(const Questions* questions, const Question* question, Race* out) noexcept nogil:
    """The chance comes from the rarer side, and the loss from the arm with the lower mean."""
    cdef double error = HURDLE_ERROR if questions.family == HURDLE else CHANCE_ERROR, gap, overshoot
    cdef Product ratio
    divide(&ratio, questions, question.second, question.first)
    cdef double w = log1p(question.x[0]) - log(ratio.size)
    if not -1000 < w < 1000:
        return False
    if w < cumulants_of(&ratio).mean:
        out.below = lower_tail(&ratio, w, error, False)
        out.above = 1 - out.below
    else:
        divide(&ratio, questions, question.first, question.second)
        out.above = lower_tail(&ratio, -w, error, False)
        out.below = 1 - out.above
    if isnan(out.below) or not questions.with_losses:
        return not isnan(out.below)
    gap = hurdle_mean(question.second, questions.stride) - hurdle_mean(question.first, questions.stride)
    if gap > 0:
        overshoot = hurdle_excess(question.first, question.second, questions.stride)
    else:
        overshoot = hurdle_excess(question.second, question.first, questions.stride)
    out.first_loss, out.second_loss = overshoot + larger(gap, 0), overshoot + larger(-gap, 0)
    return not isnan(overshoot)


cdef bint load_pair(Sweep* pair, const Questions* questions, const Question* question) noexcept nogil:
    """Into the workspace of the questions' own sweep."""
    cdef int i
    pair[0] = questions.sweep[0]
    pair.size = 1 + (question.kind != MARGINAL)
    for i in range(pair.size):
        pair.arms[i].win = 0
        if not load_arm(
            &pair.arms[i], questions.family, question.second if i else question.first, questions.stride, False
        ):
            return False
    if question.kind == LIFT and pair.arms[0].dist.concentration:  # it is free of the unit, which might overflow
        pair.arms[0].dist.scale, pair.arms[1].dist.scale = 1, pair.arms[1].dist.scale / pair.arms[0].dist.scale
        for i in range(2):
            place(&pair.arms[i], Map(1, 0, 0))
    return True


cdef bint race_by_sweep(const Questions* questions, const Question* question, Race* out) noexcept nogil:
    cdef Sweep pair
    cdef Contrast contrast = Contrast(&pair, 0, question.kind, 1, NULL)
    cdef double[2] chances, losses
    if not load_pair(&pair, questions, question):
        return False
    pair.wants_tails = True
    if questions.goal == RANKS:
        place(&pair.arms[0], Map(1, 0, question.x[0]))
        if not race(&pair, chances, &losses[0] if questions.with_losses else NULL):
            return False
        out[0] = Race(chances[0], chances[1], losses[0], losses[1])
        return True
    out.below = contrast_cdf(&contrast, question.x[0])
    out.above = 1 - out.below
    if -1e-15 < pair.arms[1].win - out.above < 1e-15:  # if one race gave it, the rival's own chance has more digits
        out.above = pair.arms[1].win
    return not isnan(out.below)


cdef bint race_one_pair(const Questions* questions, const Question* question, Race* out) noexcept nogil:
    cdef Convolution pair
    cdef bint is_ratio = question.kind == LIFT or question.x[0] == 0
    if not both_supported(questions, question):
        return False
    if questions.goal != RANKS and convolve(&pair, questions, question):
        out.below = convolved_cdf(&pair, question.x[0])
        out.above = 1 - out.below
        if SMALL * 10 < out.below < 1 - SMALL * 10:
            return True
    if is_ratio and (questions.family == HURDLE or questions.family == BETA and questions.goal != RANKS):
        if race_by_ratio(questions, question, out):
            return True
    return race_by_sweep(questions, question, out)


cdef void quantiles_by_convolution(const Questions* questions, const Question* question) noexcept nogil:
    cdef Convolution pair
    cdef double* out = question.out
    cdef int k
    if question.kind == MARGINAL or not convolve(&pair, questions, question):
        return
    for k in range(questions.points):
        if isnan(out[k * questions.field_step]):
            out[k * questions.field_step] = convolved_quantile(&pair, question.x[k])


cdef void quantiles_by_mixture(const Questions* questions, const Question* question) noexcept nogil:
    cdef Mixture mixture
    cdef double* out = question.out
    cdef int k
    if not prepare_mixture(&mixture, question.first, question.second, questions.stride, question.kind == LIFT):
        return
    for k in range(questions.points):
        if isnan(out[k * questions.field_step]):
            out[k * questions.field_step] = mixture_quantile(&mixture, question.x[k])


cdef void quantiles_by_mellin(const Questions* questions, const Question* question) noexcept nogil:
    cdef Product product
    cdef Inversion inversion
    cdef double* out = question.out
    cdef double found
    cdef int k
    if question.kind == MARGINAL:
        start_product(&product)
        multiply(&product, questions.family, question.first, questions.stride, 1)
    else:
        divide(&product, questions, question.second, question.first)
    inversion.tail = NAN
    for k in range(questions.points):
        if isnan(out[k * questions.field_step]):
            found = product_quantile(&inversion, &product, question.x[k])
            found = product.size * exp(found) if question.kind == MARGINAL else expm1(found + log(product.size))
            out[k * questions.field_step] = found if found < LARGEST_QUANTILE else NAN


cdef inline bint is_complete(const Questions* questions, const Question* question) noexcept nogil:
    cdef int k
    for k in range(questions.points):
        if isnan(question.out[k * questions.field_step]):
            return False
    return True


cdef bint complete_quantiles(const Questions* questions, const Question* question, const Guess* guesses) noexcept nogil:
    """Replace those that are NaN. The method for each does not depend on the others."""
    cdef Sweep pair
    cdef Contrast contrast = Contrast(&pair, 0, question.kind, 1, NULL)
    cdef double* out = question.out
    cdef int k
    if not both_supported(questions, question):
        return False
    quantiles_by_convolution(questions, question)
    if question.kind != MARGINAL and questions.family == STUDENT_T:
        quantiles_by_mixture(questions, question)
    if question.kind != DIFFERENCE and questions.family in (BETA, HURDLE) and not is_complete(questions, question):
        quantiles_by_mellin(questions, question)
    for k in range(questions.points):
        if isnan(out[k * questions.field_step]) and load_pair(&pair, questions, question):
            pair.wants_tails = False
            out[k * questions.field_step] = corrected_quantile(
                &contrast, question.x[k], guesses[k].value, guesses[k].rate)
    return is_complete(questions, question)
