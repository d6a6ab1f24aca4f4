"""The visitors of simulated experiments: which arms they are sent to, and what they do there."""

import numpy as np

from cython cimport final
from libc.math cimport INFINITY, floor, log, log1p
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc

from tossup._core.family cimport BETA
from tossup._core.models.statistics cimport Statistics, merge
from tossup._core.sampling.sampler cimport Stream, binomial, mix, one_uniform, seed_words, to_uniform
from tossup._core.serving.thompson cimport (
    POSTERIOR_DOUBLES, Posteriors, choose, posteriors_in, prepare_shapes, set_shape,
)
from tossup._core.vecmath cimport TINY, larger, smaller


cdef enum:
    TOGETHER = 4  # runs in flight: one visitor's choice waits on the last, but another run's need not
    SEARCHES = 64  # binary searches that run side by side, for the same reason


cdef int require_shapes(bint do_agree) except -1:
    if not do_agree:
        raise ValueError("the arrays' shapes do not agree")
    return 0


cdef inline double next_uniform(uint64_t* counter) noexcept nogil:
    """By SplitMix64."""
    counter[0] += 0x9E3779B97F4A7C15ULL
    return to_uniform(mix(counter[0]))


cdef inline void split_exactly(double edge, const double[:] shares, double visitors, double* out) noexcept nogil:
    """As near to the shares as whole visitors allow. If `edge` is uniform, no arm is favoured."""
    cdef double left = visitors
    cdef Py_ssize_t last = shares.shape[0] - 1, i
    for i in range(last):
        edge += shares[i] * visitors
        out[i] = smaller(floor(edge) - (visitors - left), left)
        left -= out[i]
    out[last] = left


cdef inline double take(Stream* stream, double* left, double* rest, double chance) noexcept nogil:
    """One count of a multinomial, given those before it."""
    cdef double count = binomial(stream, left[0], chance / larger(rest[0], chance + TINY))
    left[0], rest[0] = left[0] - count, rest[0] - chance
    return count


cdef inline void look_up(
    const double* table, Py_ssize_t size, const double* uniforms, Py_ssize_t* places, int count
) noexcept nogil:
    """Binary searches, side by side."""
    cdef int n
    for n in range(count):
        places[n] = 0
    while size > 1:
        size //= 2
        for n in range(count):
            places[n] += size & -<Py_ssize_t>(table[places[n] + size - 1] < uniforms[n])


cdef struct Queue:
    # One run's day of Thompson choices.
    Stream* stream
    Posteriors posteriors
    double* rates
    double* served
    double* successes
    double* wait  # how many of each arm's visitors come before its next success
    int success_side  # of the Beta's two


cdef inline double geometric(Stream* stream, double p) noexcept nogil:
    """The number of failures before a success."""
    return floor(log(one_uniform(stream)) / log1p(-p)) if p > 0 else INFINITY


cdef inline void serve_visitor(Queue* queue, Py_ssize_t arm) noexcept nogil:
    cdef Py_ssize_t side = 1 - queue.success_side
    queue.served[arm] += 1
    if queue.served[arm] > queue.wait[arm]:
        queue.successes[arm] += 1
        queue.wait[arm] = queue.served[arm] + geometric(queue.stream, queue.rates[arm])
        side = queue.success_side
    cdef Py_ssize_t slot = side * queue.posteriors.count + arm
    set_shape(&queue.posteriors, slot, queue.posteriors.shape[slot] + 1)


cdef void serve_queues(Queue* queues, int count, int64_t visitors) noexcept nogil:
    cdef Py_ssize_t[TOGETHER] chosen
    cdef int j
    for _ in range(visitors):
        for j in range(count):
            chosen[j] = choose(queues[j].stream, &queues[j].posteriors)
        for j in range(count):
            serve_visitor(&queues[j], chosen[j])


@final
cdef class Runs:
    """Experiments on consecutive streams of one key. Each method plays one day of the `live` ones.

    A visitor's outcome is one of a few `values`, with `chances`. Both have axes (run, arm, outcome). `totals` has axes
    (statistic, live run, arm): the sum of the values, the visitors, and the squared deviations if it has room for them.
    """

    cdef Stream* streams
    cdef uint64_t[::1] counters  # for days that take only a few uniforms: thousands of streams do not stay in cache
    cdef const double[:, :, :] values
    cdef const double[:, :, :] chances

    def __cinit__(
        self, const uint64_t[::1] key not None, uint64_t first_stream, const double[:, :, :] values not None,
        const double[:, :, :] chances not None,
    ):
        cdef Py_ssize_t run
        if key.shape[0] != 4 or values.base.shape != chances.base.shape or 0 in values.base.shape:
            raise ValueError("the arrays' shapes do not agree")
        self.values, self.chances, self.counters = values, chances, np.empty(values.shape[0], np.uint64)
        self.streams = <Stream*>malloc(values.shape[0] * sizeof(Stream))
        if self.streams == NULL:
            raise MemoryError
        for run in range(values.shape[0]):
            seed_words(&self.streams[run], &key[0], first_stream + run)
            self.counters[run] = mix(self.streams[run].state[0][0])

    def __dealloc__(self):
        free(self.streams)

    cdef int check(self, const Py_ssize_t[::1] live, Py_ssize_t rows, Py_ssize_t arms) except -1:
        cdef bint valid = rows == live.shape[0] and arms == self.values.shape[1]
        cdef Py_ssize_t j
        for j in range(live.shape[0]):
            valid &= 0 <= live[j] < self.values.shape[0]
        return require_shapes(valid)

    def split(
        self, const Py_ssize_t[::1] live not None, const double[:, :] shares not None, double visitors, bint exact
    ):
        """Each arm's visitors: either in these shares, or each sent at random with these chances."""
        self.check(live, shares.shape[0], shares.shape[1])
        today = np.empty((shares.shape[0], shares.shape[1]))
        cdef double[:, ::1] out = today
        cdef Py_ssize_t last = shares.shape[1] - 1, j, i
        cdef double left, rest
        with nogil:
            for j in range(live.shape[0]):
                if exact:
                    split_exactly(next_uniform(&self.counters[live[j]]), shares[j], visitors, &out[j, 0])
                    continue
                left, rest = visitors, 1
                for i in range(last):
                    out[j, i] = take(&self.streams[live[j]], &left, &rest, shares[j, i])
                out[j, last] = left
        return today

    def serve(
        self, const Py_ssize_t[::1] live not None, const double[:, ::1] today not None,
        double[:, :, ::1] totals not None,
    ):
        """Add the outcomes of these visitors to the totals."""
        self.check(live, today.shape[0], today.shape[1])
        self.check(live, totals.shape[1], totals.shape[2])
        require_shapes(totals.shape[0] >= 2)
        cdef Py_ssize_t last = self.values.shape[2] - 1, j, i, k, run
        cdef double left, rest, count, value
        cdef bint with_squares = totals.shape[0] > 2
        cdef Statistics seen
        with nogil:
            for j in range(live.shape[0]):
                for i in range(today.shape[1]):
                    run, left, rest = live[j], today[j, i], 1
                    if with_squares:
                        seen = Statistics(totals[1, j, i], 0, totals[0, j, i] / larger(totals[1, j, i], 1), 0)
                    for k in range(last + 1):
                        count = take(&self.streams[run], &left, &rest, self.chances[run, i, k]) if k < last else left
                        value = self.values[run, i, k]
                        totals[0, j, i] += count * value
                        if with_squares:
                            merge(&seen, Statistics(count, 0, value, 0))
                    totals[1, j, i] += today[j, i]
                    if with_squares:
                        totals[2, j, i] += seen.squares

    def serve_from_tables(
        self, const Py_ssize_t[::1] live not None, const double[:, ::1] today not None,
        double[:, :, ::1] totals not None, const double[:, ::1] tables not None,
    ):
        """The same where all runs have the same rates, and an arm's visitors are about as many every day.

        Its row of `tables` has their least number, a count of successes among those, and the CDF at a power of two of
        counts from there.
        """
        cdef Py_ssize_t size = tables.shape[1] - 2, arms = tables.shape[0], start = 0, j, i
        self.check(live, today.shape[0], today.shape[1])
        self.check(live, today.shape[0], arms)
        self.check(live, totals.shape[1], totals.shape[2])
        cdef bint is_power_of_two = size > 0 and size & (size - 1) == 0
        require_shapes(totals.shape[0] == 2 and is_power_of_two)
        cdef double[SEARCHES] uniforms
        cdef Py_ssize_t[SEARCHES] places
        cdef int count, n
        with nogil:
            while start < live.shape[0]:
                count = min(SEARCHES, live.shape[0] - start)
                for i in range(arms):
                    for n in range(count):
                        uniforms[n] = next_uniform(&self.counters[live[start + n]])
                    look_up(&tables[i, 2], size, uniforms, places, count)
                    for j in range(start, start + count):
                        totals[0, j, i] += tables[i, 1] + places[j - start]
                        totals[1, j, i] += today[j, i]
                        for _ in range(<Py_ssize_t>(today[j, i] - tables[i, 0])):
                            totals[0, j, i] += next_uniform(&self.counters[live[j]]) < self.chances[live[j], i, 0]
                start += count

    def serve_each(
        self, const Py_ssize_t[::1] live not None, const double[:, :, :] shapes not None, int64_t visitors,
        double[:, :, ::1] totals not None, bint minimize,
    ):
        """Choose for one visitor at a time from Beta posteriors, and return each arm's visitors.

        The first outcome is a success. To minimize those, it seeks the highest rate of failure.
        """
        self.check(live, shapes.shape[1], shapes.shape[2])
        self.check(live, totals.shape[1], totals.shape[2])
        require_shapes(shapes.shape[0] == 2 and totals.shape[0] == 2)
        cdef Py_ssize_t arms = shapes.shape[2], j, i
        today = np.zeros((live.shape[0], arms))
        cdef double[:, ::1] served = today
        cdef double[:, ::1] storage = np.zeros((TOGETHER, (2 + POSTERIOR_DOUBLES) * arms))
        cdef Queue[TOGETHER] queues
        cdef Queue* queue
        cdef double* own
        with nogil:
            for j in range(live.shape[0]):
                queue, own = &queues[j % TOGETHER], &storage[j % TOGETHER, 0]
                queue[0] = Queue(
                    &self.streams[live[j]], posteriors_in(own + 2 * arms, BETA, arms), own, &served[j, 0],
                    &totals[0, j, 0], own + arms, minimize)
                for i in range(arms):
                    queue.posteriors.shape[i] = shapes[<int>minimize, j, i]
                    queue.posteriors.shape[arms + i] = shapes[1 - minimize, j, i]
                    queue.rates[i] = self.chances[live[j], i, 0]
                    queue.wait[i] = geometric(queue.stream, queue.rates[i])
                prepare_shapes(&queue.posteriors)
                if j % TOGETHER == TOGETHER - 1 or j == live.shape[0] - 1:
                    serve_queues(queues, j % TOGETHER + 1, visitors)
            for j in range(live.shape[0]):
                for i in range(arms):
                    totals[1, j, i] += served[j, i]
        return today
