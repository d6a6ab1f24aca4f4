"""The methods that take one pair of arms at a time.

Each query tries the quick methods that suit its family: `convolution`, `behrens_fisher`, and for ratios `mellin` and
`saddle`. The sweep comes last. A function that returns a bool gives False if it has no answer, and a quantile that is
still unknown is NaN.
"""

from libc.math cimport NAN, exp, expm1, isnan, log, log1p

from tossup._core.family cimport BETA, GAMMA, HURDLE, STUDENT_T
from tossup._core.integrating.behrens_fisher cimport ScaleMixture, mixture_quantile, prepare_mixture
from tossup._core.integrating.contrast cimport DIFFERENCE, LIFT, MARGINAL, Contrast, contrast_cdf, single_contrast
from tossup._core.integrating.convolution cimport Convolution, convolved_cdf, convolved_quantile, prepare_convolution
from tossup._core.integrating.integrator cimport SMALL_CHANCE, Sweep, load_arm, place, translation
from tossup._core.integrating.mellin cimport (
    Inversion, Product, cumulants_of, multiply, product_quantile, set_ratio, start_product,
)
from tossup._core.integrating.pair_query cimport CHANCE_ERROR, LARGEST_QUANTILE, RANKS
from tossup._core.integrating.pearson cimport hurdle_mean, is_supported
from tossup._core.integrating.quantile cimport corrected_quantile
from tossup._core.integrating.race cimport race
from tossup._core.integrating.saddle cimport lower_tail
from tossup._core.vecmath cimport larger

cdef double HURDLE_ERROR = 1e-9  # the rounding that a Hurdle's chance may have, which is less than the sweep's
cdef double LARGEST_LOG_RATIO = 1000  # past the range of floats. The sweep takes any ratio that is further out


cdef inline bint both_supported(const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    return is_supported(queue.family, query.first, queue.stride) and is_supported(
        queue.family, query.second, queue.stride)


cdef inline bint convolve(Convolution* pair, const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    return queue.family in (BETA, GAMMA) and prepare_convolution(
        pair, queue.family, query.first, query.second, queue.stride, query.kind)


cdef double hurdle_excess(const double* arm, const double* rival, Py_ssize_t stride) noexcept nogil:
    """E[(arm - rival)+]. Weighting a Hurdle by its value raises its a by 1, and lowers its shape by 1."""
    cdef double[4] weighted = [arm[0] + 1, arm[stride], arm[2 * stride] - 1, arm[3 * stride]]
    cdef Product ratio
    start_product(&ratio)
    multiply(&ratio, HURDLE, rival, stride, 1)
    multiply(&ratio, HURDLE, weighted, 1, -1)
    return hurdle_mean(arm, stride) * lower_tail(&ratio, -log(ratio.size), HURDLE_ERROR, True)


cdef bint race_by_ratio(const QueryQueue* queue, const PairQuery* query, PairResult* out) noexcept nogil:
    """Answer from the ratio of the arms.

    The chance comes from the rarer side, and the loss from the arm with the lower mean, so that both keep their digits.
    """
    cdef double error = HURDLE_ERROR if queue.family == HURDLE else CHANCE_ERROR, gap, overshoot
    cdef Product ratio
    set_ratio(&ratio, queue.family, query.second, query.first, queue.stride)
    cdef double w = log1p(query.x[0]) - log(ratio.size)
    if not -LARGEST_LOG_RATIO < w < LARGEST_LOG_RATIO:
        return False
    if w < cumulants_of(&ratio).mean:
        out.below = lower_tail(&ratio, w, error, False)
        out.above = 1 - out.below
    else:
        set_ratio(&ratio, queue.family, query.first, query.second, queue.stride)
        out.above = lower_tail(&ratio, -w, error, False)
        out.below = 1 - out.above
    if isnan(out.below) or not queue.with_losses:
        return not isnan(out.below)
    gap = hurdle_mean(query.second, queue.stride) - hurdle_mean(query.first, queue.stride)
    if gap > 0:
        overshoot = hurdle_excess(query.first, query.second, queue.stride)
    else:
        overshoot = hurdle_excess(query.second, query.first, queue.stride)
    out.first_loss, out.second_loss = overshoot + larger(gap, 0), overshoot + larger(-gap, 0)
    return not isnan(overshoot)


cdef bint load_pair(Sweep* pair, const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    """Make `pair` a sweep of the query's arms, in the workspace of the queue's own sweep."""
    cdef int i
    pair[0] = queue.sweep[0]
    pair.size = 1 if query.kind == MARGINAL else 2
    for i in range(pair.size):
        pair.arms[i].win = 0
        if not load_arm(
            &pair.arms[i], queue.family, query.second if i else query.first, queue.stride, False
        ):
            return False
    if query.kind == LIFT and pair.arms[0].dist.concentration:  # it is free of the unit, which might overflow
        pair.arms[0].dist.scale, pair.arms[1].dist.scale = 1, pair.arms[1].dist.scale / pair.arms[0].dist.scale
        for i in range(2):
            place(&pair.arms[i], translation(0))
    return True


cdef bint race_by_sweep(const QueryQueue* queue, const PairQuery* query, PairResult* out) noexcept nogil:
    cdef Sweep pair
    cdef Contrast contrast = single_contrast(&pair, 0, query.kind)
    cdef double[2] chances, losses
    if not load_pair(&pair, queue, query):
        return False
    pair.wants_tails = True
    if queue.goal == RANKS:
        place(&pair.arms[0], translation(query.x[0]))
        if not race(&pair, chances, &losses[0] if queue.with_losses else NULL):
            return False
        out[0] = PairResult(below=chances[0], above=chances[1], first_loss=losses[0], second_loss=losses[1])
        return True
    out.below = contrast_cdf(&contrast, query.x[0])
    out.above = 1 - out.below
    if -1e-15 < pair.arms[1].win - out.above < 1e-15:  # if one race gave it, the rival's own chance has more digits
        out.above = pair.arms[1].win
    return not isnan(out.below)


cdef bint race_one_pair(const QueryQueue* queue, const PairQuery* query, PairResult* out) noexcept nogil:
    """Find the chances, and the losses if the queue wants them, by the first method that holds."""
    cdef Convolution pair
    cdef bint is_ratio = query.kind == LIFT or query.x[0] == 0
    if not both_supported(queue, query):
        return False
    if queue.goal != RANKS and convolve(&pair, queue, query):
        out.below = convolved_cdf(&pair, query.x[0])
        out.above = 1 - out.below
        if SMALL_CHANCE * 10 < out.below < 1 - SMALL_CHANCE * 10:
            return True
    if is_ratio and (queue.family == HURDLE or (queue.family == BETA and queue.goal != RANKS)):
        if race_by_ratio(queue, query, out):
            return True
    return race_by_sweep(queue, query, out)


cdef void quantiles_by_convolution(const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    cdef Convolution pair
    cdef double* out = query.out
    cdef int k
    if query.kind == MARGINAL or not convolve(&pair, queue, query):
        return
    for k in range(queue.points):
        if isnan(out[k * queue.field_step]):
            out[k * queue.field_step] = convolved_quantile(&pair, query.x[k])


cdef void quantiles_by_behrens_fisher(const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    cdef ScaleMixture mixture
    cdef double* out = query.out
    cdef int k
    if not prepare_mixture(&mixture, query.first, query.second, queue.stride, query.kind == LIFT):
        return
    for k in range(queue.points):
        if isnan(out[k * queue.field_step]):
            out[k * queue.field_step] = mixture_quantile(&mixture, query.x[k])


cdef void quantiles_by_mellin(const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    cdef Product product
    cdef Inversion inversion
    cdef double* out = query.out
    cdef double found
    cdef int k
    if query.kind == MARGINAL:
        start_product(&product)
        multiply(&product, queue.family, query.first, queue.stride, 1)
    else:
        set_ratio(&product, queue.family, query.second, query.first, queue.stride)
    inversion.tail = NAN
    for k in range(queue.points):
        if isnan(out[k * queue.field_step]):
            found = product_quantile(&inversion, &product, query.x[k])
            found = product.size * exp(found) if query.kind == MARGINAL else expm1(found + log(product.size))
            out[k * queue.field_step] = found if found < LARGEST_QUANTILE else NAN


cdef inline bint is_complete(const QueryQueue* queue, const PairQuery* query) noexcept nogil:
    cdef int k
    for k in range(queue.points):
        if isnan(query.out[k * queue.field_step]):
            return False
    return True


cdef bint complete_quantiles(const QueryQueue* queue, const PairQuery* query, const Guess* guesses) noexcept nogil:
    """Fill in the query's quantiles that are still NaN. The method for each does not depend on the others."""
    cdef Sweep pair
    cdef Contrast contrast = single_contrast(&pair, 0, query.kind)
    cdef double* out = query.out
    cdef int k
    if not both_supported(queue, query):
        return False
    quantiles_by_convolution(queue, query)
    if query.kind != MARGINAL and queue.family == STUDENT_T:
        quantiles_by_behrens_fisher(queue, query)
    if query.kind != DIFFERENCE and queue.family in (BETA, HURDLE) and not is_complete(queue, query):
        quantiles_by_mellin(queue, query)
    for k in range(queue.points):
        if isnan(out[k * queue.field_step]) and load_pair(&pair, queue, query):
            pair.wants_tails = False
            out[k * queue.field_step] = corrected_quantile(
                &contrast, query.x[k], guesses[k].value, guesses[k].rate)
    return is_complete(queue, query)
