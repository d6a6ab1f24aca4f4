"""Simulate whole conversion experiments, day by day, until their stopping rule fires.

Every rule is a statistic of doubt about the champion, and stops once that is at or under a limit.
"""

from cython cimport final
from libc.math cimport INFINITY, floor, isnan, log, log1p
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free

from tossup._core.family cimport BETA
from tossup._core.integrating.contrast cimport LIFT, Contrast, contrast_cdf
from tossup._core.integrating.integrator cimport Sweep, close_sweep, load_arm, open_sweep, race
from tossup._core.models.conjugate cimport update_beta
from tossup._core.models.statistics cimport Statistics
from tossup._core.sampling.sampler cimport Stream, binomial, one_uniform, seed_words
from tossup._core.serving.thompson cimport (
    CONTENDER_DOUBLES, Contenders, choose_beta, contenders_in, set_beta, set_shape,
)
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
    bint auto_prior  # in place of the arms' own


cdef enum:
    TOGETHER = 4  # runs in flight: one visitor's choice waits on the last, but another run's need not
    RUN_DOUBLES = 5 + CONTENDER_DOUBLES  # of storage for each arm


cdef struct Run:
    Stream stream
    Sweep* sweep
    Py_ssize_t row, arms
    int64_t day
    double least_doubt
    const double* prior_a
    const double* prior_b
    bint auto_prior
    double odds  # of a success, over all arms so far
    double* rates
    double* successes
    double* trials
    double* today  # each arm's visitors
    double* wait  # how many of them come before its next conversion
    double* prob_best
    double* loss
    Contenders contenders


cdef inline void posterior(const Run* run, Py_ssize_t arm, double* shapes) noexcept nogil:
    cdef double[2] prior = [run.prior_a[arm], run.prior_b[arm]]
    if run.auto_prior:
        prior[0], prior[1] = larger(run.odds, 1), larger(1 / run.odds, 1)
    update_beta(prior, Statistics(run.successes[arm], run.trials[arm], 1, 0), shapes)


cdef inline void pool(Run* run) noexcept nogil:
    """As `auto_prior` does in Python."""
    cdef double successes = 0.5, failures = 0.5
    cdef Py_ssize_t i
    for i in range(run.arms):
        successes, failures = successes + run.successes[i], failures + run.trials[i] - run.successes[i]
    run.odds = smaller(larger(successes / failures, 1e-11), 1e11)


cdef inline double geometric(Stream* stream, double p) noexcept nogil:
    """The number of failures before a success."""
    return floor(log(one_uniform(stream)) / log1p(-p)) if p > 0 else INFINITY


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


cdef inline void serve_visitor(Run* run, Py_ssize_t arm) noexcept nogil:
    cdef Py_ssize_t slot = 2 * arm + 1
    run.today[arm] += 1
    if run.today[arm] > run.wait[arm]:
        run.successes[arm] += 1
        run.wait[arm] = run.today[arm] + geometric(&run.stream, run.rates[arm])
        slot = 2 * arm
    set_shape(&run.contenders, slot, run.contenders.shape[slot] + 1)


cdef void serve_each_visitor(Run** runs, int count, int64_t visitors) noexcept nogil:
    cdef Py_ssize_t[TOGETHER] chosen
    cdef double[2] shapes
    cdef Run* run
    cdef Py_ssize_t i
    cdef int j
    for j in range(count):
        run = runs[j]
        run.contenders.any_small = False
        for i in range(run.arms):
            posterior(run, i, shapes)
            set_beta(&run.contenders, i, shapes[0], shapes[1])
            run.today[i], run.wait[i] = 0, geometric(&run.stream, run.rates[i])
    for _ in range(visitors):
        for j in range(count):
            chosen[j] = choose_beta(&runs[j].stream, &runs[j].contenders)
        for j in range(count):
            serve_visitor(runs[j], chosen[j])
    for j in range(count):
        for i in range(runs[j].arms):
            runs[j].trials[i] += runs[j].today[i]


cdef bint rank_arms(Run* run, bint with_loss) noexcept nogil:
    cdef double[2] shapes
    cdef Py_ssize_t i
    for i in range(run.arms):
        posterior(run, i, shapes)
        if not load_arm(&run.sweep.arms[i], BETA, shapes, 1, False):
            return False
    return race(run.sweep, run.prob_best, run.loss if with_loss else NULL)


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
    cdef Contrast contrast = Contrast(run.sweep, champion, LIFT)
    if protocol.doubt == NOT_BEST:
        return 1 - run.prob_best[champion]
    if protocol.doubt == LOSS:
        return run.loss[champion]
    return 1 - contrast_cdf(&contrast, protocol.tolerance)


@final
cdef class Batch:
    """Runs on consecutive streams of one key, and the arrays that their results go to."""

    cdef Protocol protocol
    cdef const double[:, ::1] arms
    cdef const double[:, :] rates
    cdef const uint64_t[::1] key
    cdef uint64_t first_stream
    cdef int64_t[::1] days, winner
    cdef double[:, :, ::1] counts
    cdef double[:, :, :, ::1] paths
    cdef double[:, ::1] records
    cdef bint keep_paths, keep_records, failed
    cdef Py_ssize_t started, written

    cdef void begin(self, Run* run) noexcept nogil:
        cdef Py_ssize_t row = self.started, i
        self.started += 1
        seed_words(&run.stream, &self.key[0], self.first_stream + row)
        run.row, run.day, run.least_doubt, self.winner[row] = row, 0, INFINITY, -1
        run.successes, run.trials = &self.counts[row, 0, 0], &self.counts[row, 1, 0]
        for i in range(run.arms):
            run.rates[i], run.successes[i], run.trials[i] = self.rates[row, i], 0, 0
        run.auto_prior, run.odds = self.protocol.auto_prior, 1
        if self.protocol.allocation == THOMPSON_DAILY:
            self.failed |= not rank_arms(run, False)

    cdef bint end_day(self, Run* run) noexcept nogil:
        """Look at the results, and return whether the run is over."""
        cdef const Protocol* protocol = &self.protocol
        cdef Py_ssize_t row = run.row, champion, i
        cdef double doubt
        run.day += 1
        self.days[row] = run.day
        pool(run)
        if protocol.allocation == THOMPSON_DAILY or self.keep_paths or run.day >= protocol.first_day:
            self.failed |= not rank_arms(run, protocol.doubt == LOSS)
        if self.keep_paths:
            for i in range(run.arms):
                self.paths[row, run.day - 1, 0, i] = run.today[i] / protocol.visitors
                self.paths[row, run.day - 1, 1, i] = run.prob_best[i]
        if run.day >= protocol.first_day and not self.failed:
            champion = find_champion(run)
            doubt = measure_doubt(run, protocol, champion)
            self.failed |= isnan(doubt)
            if self.keep_records and doubt < run.least_doubt:
                i, self.written = self.written, self.written + 1
                self.records[i, 0], self.records[i, 1], self.records[i, 2] = row, run.day, champion
                self.records[i, 3], self.records[i, 4], run.least_doubt = doubt, run.least_doubt, doubt
            if doubt <= protocol.limit:
                self.winner[row] = champion
        return self.winner[row] >= 0 or run.day == protocol.last_day

    cdef void run_all(self, Sweep* sweep, double* storage) noexcept nogil:
        cdef Run[TOGETHER] slots
        cdef Run* active[TOGETHER]
        cdef Run* run
        cdef Py_ssize_t size = sweep.size
        cdef int count = min(TOGETHER, self.days.shape[0]), j
        for j in range(count):
            run = active[j] = &slots[j]
            run.sweep, run.arms, run.prior_a, run.prior_b = sweep, size, &self.arms[0, 0], &self.arms[1, 0]
            run.rates = storage + j * RUN_DOUBLES * size
            run.today, run.wait, run.prob_best = run.rates + size, run.rates + 2 * size, run.rates + 3 * size
            run.loss, run.contenders = run.rates + 4 * size, contenders_in(run.rates + 5 * size, size)
            self.begin(run)
        while count and not self.failed:
            if self.protocol.allocation == THOMPSON_PER_VISITOR:
                serve_each_visitor(active, count, self.protocol.visitors)
            else:
                for j in range(count):
                    split_traffic(active[j], &self.protocol, &self.arms[2, 0])
                    serve_batch(active[j])
            for j in range(count - 1, -1, -1):
                if not self.end_day(active[j]):
                    continue
                if self.started < self.days.shape[0]:
                    self.begin(active[j])
                else:
                    count -= 1
                    active[j] = active[count]


def simulate(
    Protocol protocol, const double[:, ::1] arms not None, const double[:, :] rates not None,
    const uint64_t[::1] key not None, uint64_t first_stream, int64_t[::1] days not None,
    int64_t[::1] winner not None, double[:, :, ::1] counts not None, double[:, :, :, ::1] paths,
    double[:, ::1] records,
):
    """Simulate a run for each row of `rates`, each on its own stream of `key`.

    `arms` holds the prior's a and b, and the weights. `counts` gets axes (run, [successes, trials], arm).
    `paths`, unless None, gets axes (run, day, [share of traffic, P(best)], arm). `records`, unless None,
    gets a row (run, day, champion, doubt, previous least doubt) whenever a run's doubt reaches a new low:
    from those, the outcome under any looser limit follows.

    Returns the number of records, or -1 if a posterior could not be integrated.
    """
    cdef Py_ssize_t runs = rates.shape[0], size = rates.shape[1]
    cdef Batch batch = Batch()
    cdef Sweep sweep
    if (
        size < 1 or (arms.shape[0], arms.shape[1]) != (3, size) or key.shape[0] != 4
        or days.shape[0] != runs or winner.shape[0] != runs or protocol.last_day < 1
        or (counts.shape[0], counts.shape[1], counts.shape[2]) != (runs, 2, size)
        or paths is not None and paths.base.shape != (runs, protocol.last_day, 2, size)
        or records is not None and (records.shape[0] < runs * protocol.last_day or records.shape[1] != 5)
    ):
        raise ValueError("the arrays' shapes do not agree")
    batch.protocol, batch.arms, batch.rates, batch.key, batch.first_stream = protocol, arms, rates, key, first_stream
    batch.days, batch.winner, batch.counts, batch.paths, batch.records = days, winner, counts, paths, records
    batch.keep_paths, batch.keep_records = paths is not None, records is not None

    cdef double* storage = <double*>calloc(TOGETHER * RUN_DOUBLES * size, sizeof(double))
    if storage == NULL or not open_sweep(&sweep, size):
        free(storage)
        raise MemoryError
    with nogil:
        batch.run_all(&sweep, storage)
    close_sweep(&sweep)
    free(storage)
    return -1 if batch.failed else batch.written
