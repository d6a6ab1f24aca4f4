# A fit that can stop and resume, so that no one request pays for all of a large one.
#
# A fit passes over the arms three times: to pool their moments, to search for the slopes' shared strength, and to
# replace each arm's posterior. A request takes steps until its budget is spent. Updates may come between steps. The
# basis and the strength are then a few trials old, which does no harm, since they only set the prior. An arm's
# posterior is made in a single step, from its sums as they are then, so it misses no update.
#
# Work is counted and never timed, so that a seed gives the same choices on any machine. Its unit is one factorisation
# of an arm's matrix.

from tossup._core.serving.fitting cimport (
    CANDIDATES, Fit, begin_search, end_search, find_basis, pool_arm, replace_arm, search_arm, try_candidate
)
from tossup._core.vecmath cimport larger


cdef enum:
    # Any request may do this many multiply-adds, in about 0.2 ms. That is a whole fit of 10 arms with 28 features.
    LEAST_BUDGET = 1_500_000
    # With more arms a choice costs more itself, so the budget grows: by one factorisation for this many.
    ARMS_PER_FACTORISATION = 7
    # The work of replacing an arm: to load it, factorise, and invert, which is two more.
    REPLACING_WORK = 4


cdef enum Stage:
    IDLE
    POOLING
    SEARCHING
    REPLACING


cdef struct Progress:
    Stage stage
    Py_ssize_t arm
    int candidate


cdef inline double request_budget(const Fit* fit) noexcept nogil:
    # The multiply-adds of one factorisation. The lesser terms are its loops' overhead, which rules in a small matrix.
    cdef double factorisation = fit.shape.size * fit.shape.pitch * (fit.shape.size / 6.0 + 6) + 200
    return larger(LEAST_BUDGET / factorisation, <double>fit.arms / ARMS_PER_FACTORISATION)


cdef inline bint fits_in_one_request(const Fit* fit) noexcept nogil:
    return fit.arms * (1 + CANDIDATES + REPLACING_WORK) <= request_budget(fit)


cdef inline void start_fit(Fit* fit, Progress* progress) noexcept nogil:
    """If this cuts short a fit that had replaced some arms, the new one must finish before any arm is used."""
    progress.stage, progress.arm, progress.candidate = POOLING, 0, 0
    fit.replaced = 0


cdef inline void continue_fit(
    Fit* fit, Progress* progress, const double* rows, Py_ssize_t width, const double* trials, double budget
) noexcept nogil:
    """Take one step, and as many more as the budget allows. `trials` are each arm's settled trials."""
    cdef const double* row
    cdef double spent = 0, work
    while progress.stage != IDLE:
        work = REPLACING_WORK if progress.stage == REPLACING else 1
        if spent > 0 and spent + work > budget:
            return
        spent += work
        row = rows + progress.arm * width

        if progress.stage == POOLING:
            pool_arm(fit, row, progress.arm == 0)
            progress.arm += 1
            if progress.arm == fit.arms:
                find_basis(fit, rows, width, trials)
                begin_search(fit)
                progress.stage, progress.arm = SEARCHING, 0

        elif progress.stage == SEARCHING:
            if progress.candidate == 0:
                search_arm(fit, progress.arm, row, trials[progress.arm])
            try_candidate(fit, progress.arm, progress.candidate)
            progress.candidate += 1
            if progress.candidate == CANDIDATES:
                progress.arm, progress.candidate = progress.arm + 1, 0
            if progress.arm == fit.arms:
                end_search(fit)
                progress.stage, progress.arm = REPLACING, 0

        else:
            replace_arm(fit, row, trials[progress.arm])
            progress.arm += 1
            if progress.arm == fit.arms:
                progress.stage = IDLE
