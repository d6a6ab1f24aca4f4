"""Simulate whole conversion experiments, day by day, until their stopping rule fires.

Every rule is a statistic of doubt about the champion, and stops once that is at or under a limit.
"""

from libc.math cimport INFINITY, exp, floor, isnan, log1p
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free

from tossup._core.contrast cimport LIFT, Contrast, contrast_cdf
from tossup._core.integrator cimport Sweep, close_sweep, identity, open_sweep, place, race
from tossup._core.law cimport BETA, describe
from tossup._core.sampler cimport Stream, one_uniform, seed_words
from tossup._core.thompson cimport Contender, GammaLaw, choose_beta, draw_gamma, gamma_law
from tossup._core.vecmath cimport larger, smaller


cpdef enum Allocation:
    FIXED
    THOMPSON_DAILY
    THOMPSON_PER_VISITOR


cpdef enum Doubt:
    NOT_BEST  # the chance that the champion is not the best
    LOSS  # its expected loss
    VALUE_REMAINING  # the chance that the best exceeds it by more than a fraction, `tolerance`


cdef struct Protocol:
    Allocation allocation
    Doubt doubt
    double limit, tolerance
    int64_t visitors, first_day, last_day


cdef struct Run:
    Stream stream
    Sweep sweep
    Py_ssize_t arms
    const double* rates
    const double* prior_a
    const double* prior_b
    double* successes
    double* trials
    double* today  # each arm's visitors
    double* prob_best
    double* loss
    Contender* contenders


cdef double binomial(Stream* stream, double n, double p) noexcept nogil:
    """An exact Binomial draw. The uniform order statistic nearest p settles most trials at once."""
    cdef double count = 0, rank, x, u, mass, odds, k = 0
    cdef GammaLaw below, above
    while n * smaller(p, 1 - p) > 16:
        rank = floor(n * p + 0.5)
        below, above = gamma_law(rank), gamma_law(n + 1 - rank)
        x = draw_gamma(stream, &below)
        x /= x + draw_gamma(stream, &above)
        if x <= p:
            count, n, p = count + rank, n - rank, (p - x) / (1 - x)
        else:
            n, p = rank - 1, p / x
    cdef double rare = smaller(p, 1 - p)
    u, mass, odds = one_uniform(stream), exp(n * log1p(-rare)), rare / (1 - rare)
    while u > mass > 0:
        u -= mass
        k += 1
        mass *= odds * (n + 1 - k) / k
    k = smaller(k, n)
    return count + (k if p <= 0.5 else n - k)


cdef void split_traffic(Run* run, const Protocol* protocol, const double* weights) noexcept nogil:
    cdef double left = protocol.visitors, share = 1, edge = 0, offset
    cdef Py_ssize_t last = run.arms - 1, i
    if protocol.allocation == FIXED:  # as near to the weights as whole visitors allow, with no arm favoured
        offset = one_uniform(&run.stream)
        for i in range(last):
            edge += weights[i] * protocol.visitors
            run.today[i] = smaller(floor(edge + offset) - (protocol.visitors - left), left)
            left -= run.today[i]
    else:
        for i in range(last):
            run.today[i] = binomial(&run.stream, left, run.prob_best[i] / larger(share, run.prob_best[i] + 1e-300))
            left, share = left - run.today[i], share - run.prob_best[i]
    run.today[last] = left


cdef void serve_batch(Run* run) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(run.arms):
        run.successes[i] += binomial(&run.stream, run.today[i], run.rates[i])
        run.trials[i] += run.today[i]


cdef void serve_each_visitor(Run* run, int64_t visitors) noexcept nogil:
    cdef bint small_shapes = False
    cdef GammaLaw* grown
    cdef Contender* arm
    cdef bint converted
    cdef Py_ssize_t i
    for i in range(run.arms):
        arm, run.today[i] = &run.contenders[i], 0
        arm.first = gamma_law(run.prior_a[i] + run.successes[i])
        arm.second = gamma_law(run.prior_b[i] + (run.trials[i] - run.successes[i]))
        small_shapes |= smaller(arm.first.shape, arm.second.shape) < 1
    for _ in range(visitors):
        i = choose_beta(&run.stream, run.contenders, run.arms, small_shapes)
        converted = one_uniform(&run.stream) < run.rates[i]
        grown = &run.contenders[i].first if converted else &run.contenders[i].second
        grown[0] = gamma_law(grown.shape + 1)
        run.successes[i] += converted
        run.today[i] += 1
    for i in range(run.arms):
        run.trials[i] += run.today[i]


cdef bint rank_arms(Run* run, bint with_loss) noexcept nogil:
    cdef double[2] shapes
    cdef Py_ssize_t i
    for i in range(run.arms):
        shapes[0] = run.prior_a[i] + run.successes[i]
        shapes[1] = run.prior_b[i] + (run.trials[i] - run.successes[i])
        if not describe(&run.sweep.arms[i].law, BETA, shapes, 1):
            return False
        place(&run.sweep.arms[i], identity())
    return race(&run.sweep, run.prob_best, run.loss if with_loss else NULL)


cdef Py_ssize_t find_champion(Run* run) noexcept nogil:
    """The arm most likely to be best; of several with the same data, any one at random."""
    cdef Py_ssize_t champion = 0, tied = 1, i
    for i in range(1, run.arms):
        if run.prob_best[i] > run.prob_best[champion] + 1e-12:
            champion, tied = i, 1
        elif run.prob_best[i] > run.prob_best[champion] - 1e-12:
            tied += 1
            if one_uniform(&run.stream) * tied < 1:
                champion = i
    return champion


cdef double measure_doubt(Run* run, const Protocol* protocol, Py_ssize_t champion) noexcept nogil:
    cdef Contrast contrast = Contrast(&run.sweep, champion, LIFT)
    if protocol.doubt == NOT_BEST:
        return 1 - run.prob_best[champion]
    if protocol.doubt == LOSS:
        return run.loss[champion]
    return 1 - contrast_cdf(&contrast, protocol.tolerance)


def simulate(
    Protocol protocol, const double[:, ::1] arms, const double[:, :] rates, const uint64_t[::1] key,
    uint64_t first_run, int64_t[::1] days, int64_t[::1] winner, double[:, :, ::1] counts,
    double[:, :, :, ::1] paths, double[:, ::1] records,
):
    """Simulate a run for each row of `rates`, each on its own stream of `key`.

    `arms` holds the prior's a and b, and the weights. `counts` gets axes (run, [successes, trials], arm).
    `paths`, unless None, gets axes (run, day, [share of traffic, P(best)], arm). `records`, unless None,
    gets a row (run, day, champion, doubt, previous least doubt) whenever a run's doubt reaches a new low:
    from those, the outcome under any looser limit follows. Returns the number of records.
    """
    cdef Py_ssize_t runs = rates.shape[0], size = rates.shape[1], written = 0, row, champion, i
    cdef bint keep_paths = paths is not None, keep_records = records is not None, answered = True
    cdef bint daily = protocol.allocation == THOMPSON_DAILY
    cdef double doubt, least
    cdef int64_t day
    cdef Run run
    if (
        size < 1 or (arms.shape[0], arms.shape[1]) != (3, size) or key.shape[0] != 4
        or days.shape[0] != runs or winner.shape[0] != runs or protocol.first_day < 1
        or (counts.shape[0], counts.shape[1], counts.shape[2]) != (runs, 2, size)
        or keep_paths and (paths.shape[0], paths.shape[1], paths.shape[2], paths.shape[3]) != (runs, protocol.last_day, 2, size)
        or keep_records and (records.shape[0] < runs * protocol.last_day or records.shape[1] != 5)
    ):
        raise ValueError("the arrays' shapes do not agree")

    cdef double* workspace = <double*>calloc(size, 4 * sizeof(double) + sizeof(Contender))
    if workspace == NULL or not open_sweep(&run.sweep, size):
        free(workspace)
        raise MemoryError
    run.arms, run.prior_a, run.prior_b, run.rates = size, &arms[0, 0], &arms[1, 0], workspace
    run.today, run.prob_best, run.loss = workspace + size, workspace + 2 * size, workspace + 3 * size
    run.contenders = <Contender*>(workspace + 4 * size)

    with nogil:
        for row in range(runs):
            seed_words(&run.stream, &key[0], first_run + row)
            run.successes, run.trials = &counts[row, 0, 0], &counts[row, 1, 0]
            for i in range(size):
                workspace[i], run.successes[i], run.trials[i] = rates[row, i], 0, 0
            answered = answered and (not daily or rank_arms(&run, False))
            day, least, winner[row] = 0, INFINITY, -1
            while answered and day < protocol.last_day and winner[row] < 0:
                day += 1
                if protocol.allocation == THOMPSON_PER_VISITOR:
                    serve_each_visitor(&run, protocol.visitors)
                else:
                    split_traffic(&run, &protocol, &arms[2, 0])
                    serve_batch(&run)
                if daily or keep_paths or day >= protocol.first_day:
                    answered = rank_arms(&run, protocol.doubt == LOSS)
                if keep_paths:
                    for i in range(size):
                        paths[row, day - 1, 0, i] = run.today[i] / protocol.visitors
                        paths[row, day - 1, 1, i] = run.prob_best[i]
                if day < protocol.first_day or not answered:
                    continue
                champion = find_champion(&run)
                doubt = measure_doubt(&run, &protocol, champion)
                answered = not isnan(doubt)
                if keep_records and doubt < least:
                    records[written, 0], records[written, 1], records[written, 2] = row, day, champion
                    records[written, 3], records[written, 4] = doubt, least
                    written, least = written + 1, doubt
                if doubt <= protocol.limit:
                    winner[row] = champion
            days[row] = day
    close_sweep(&run.sweep)
    free(workspace)
    if not answered:
        raise ValueError("a posterior is past the range that can be integrated")
    return written
