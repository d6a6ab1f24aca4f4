"""The search for a quantile, by safeguarded secants. It is on the probit scale, where a CDF is nearly straight."""

from libc.math cimport INFINITY, NAN, copysign, fabs, isnan, nextafter, sqrt

from tossup._core.vecmath cimport larger, rough_probit, smaller

# Misses are on the probit scale.
cdef double EXACT_MISS = 1e-11  # the integrator's own error
cdef double FAST_FALL = 0.05  # a miss that falls to this share of the last shows that the CDF is straight
cdef int MOST_TRIALS = 400  # over twice what bisecting the whole range of floats takes


cdef struct Trial:
    double w, miss


cdef struct Search:
    Trial latest, previous
    double slope
    double low, high  # the answer lies between these
    double growth  # by which the last step is multiplied, while the search stalls with an open end


cdef inline void record(Search* search, double w, double miss) noexcept nogil:
    """Take in a trial, which updates the secant's slope and one end of the bracket."""
    search.previous, search.latest = search.latest, Trial(w, miss)
    cdef double slope = (miss - search.previous.miss) / (w - search.previous.w)
    if slope > 0:
        search.slope = slope
    if miss < 0:
        search.low = w
    else:
        search.high = w


cdef inline double secant_step(const Search* search) noexcept nogil:
    return -search.latest.miss / search.slope


cdef inline bint secant_suffices(const Search* search, double tolerance) noexcept nogil:
    """The secant's error is the product of the last two misses, times the curvature."""
    cdef double latest = fabs(search.latest.miss), previous = fabs(search.previous.miss)
    return previous < NEAR_MISS and latest < FAST_FALL * previous and latest * previous < tolerance


cdef inline double between(double low, double high, double resolution) noexcept nogil:
    """Bisect by order of magnitude first, since quantiles crowd against 0 when shapes are small."""
    if low < 0 < high:
        return 0
    cdef double near = larger(smaller(fabs(low), fabs(high)), resolution)
    cdef double far = larger(fabs(low), fabs(high))
    return copysign(sqrt(near) * sqrt(far), low + high) if far > 4 * near else (low + high) / 2


cdef double next_point(Search* search, const Axis* axis) noexcept nogil:
    """The secant's point while that halves the miss. Otherwise gallop until the answer is bracketed, then bisect."""
    cdef bint stalled = fabs(search.latest.miss) > fabs(search.previous.miss) / 2
    cdef bint bracketed = search.high - search.low < INFINITY
    cdef double w = search.latest.w, step = secant_step(search)
    if stalled and not bracketed:
        step = copysign(search.growth * fabs(w - search.previous.w), step)
        search.growth *= 2
    w = w + step if w + step != w else nextafter(w, copysign(INFINITY, step))
    if bracketed and (stalled or not search.low < w < search.high):
        return between(search.low, search.high, axis.resolution)
    return w


cdef inline bint bracket_is_spent(const Search* search, const Axis* axis, double w) noexcept nogil:
    """Whether the answer is pinned down as far as floats or the integrator can tell."""
    cdef double width = search.high - search.low
    return width < INFINITY and (width <= 2 * axis.resolution or not search.low < w < search.high)


cdef double solve(const Problem* problem, double target, double w, double slope) noexcept nogil:
    """The w at which the CDF's probit is `target`, from a guess and the probit's slope there.

    It is infinite if it lies off the axis, and NaN if the CDF fails.
    """
    cdef Trial untried = Trial(w=NAN, miss=INFINITY)
    cdef Search search = Search(latest=untried, previous=untried, slope=slope, low=-INFINITY, high=INFINITY, growth=2)
    cdef const Axis* axis = &problem.axis
    cdef double p
    cdef int trials
    for trials in range(1, MOST_TRIALS):
        w = smaller(larger(w, axis.least), axis.most)
        p = problem.cdf(problem.subject, w)
        if isnan(p):
            break
        record(&search, w, rough_probit(p) - target)
        if fabs(search.latest.miss) < EXACT_MISS:
            return w
        if secant_suffices(&search, problem.first_tolerance if trials == 2 else problem.tolerance):
            return w + secant_step(&search)
        if search.low == axis.most or search.high == axis.least:
            return copysign(INFINITY, -search.latest.miss)
        w = next_point(&search, axis)
        if bracket_is_spent(&search, axis, w):
            return search.high if fabs(search.high) > 2 * axis.resolution else 0
    return NAN
