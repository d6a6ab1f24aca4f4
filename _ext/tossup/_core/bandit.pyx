"""A bandit's evidence and its request path.

No method calls Python, or lets go of the GIL, between reading the state and writing it. That makes each
atomic without a lock, which could block a request or be inherited, held, across a fork.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, exp2, fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

import operator
import os
import time

from tossup._core.evidence cimport Evidence, Range, faded, pool, unpaid, widened
from tossup._core.integrator cimport Sweep, close_sweep, identity, open_sweep, place, race
from tossup._core.law cimport BETA, STUDENT_T, describe
from tossup._core.sampler cimport Stream, one_uniform, seed_words
from tossup._core.thompson cimport (
    CONTENDER_DOUBLES, Contenders, choose_beta, choose_student_t, contenders_in, set_beta, set_student_t,
)
from tossup._core.vecmath cimport larger, smaller

cdef extern from *:
    """
    static unsigned long tossup_forks = 0;
    #ifdef _WIN32
    #define tossup_watch_forks() ((void)0)
    #else
    #include <pthread.h>
    static void tossup_count_fork(void) { tossup_forks++; }
    #define tossup_watch_forks() ((void)pthread_atfork(NULL, NULL, tossup_count_fork))
    #endif
    """
    unsigned long forks "tossup_forks"
    void watch_forks "tossup_watch_forks" ()

watch_forks()

MOST_TRIALS = 9e11  # with the prior, within the integrator's range
MOST_REWARD = 1e90
cdef double most_trials = MOST_TRIALS, most_reward = MOST_REWARD


cdef struct Record:
    Evidence known
    Evidence unsent  # the part of it that this process has gathered since its last delta


cdef class Engine:
    """Arms are rows. The first `_live` of them can be chosen, and the rest are retired."""

    cdef readonly tuple _names
    cdef readonly Py_ssize_t _live
    cdef readonly bint _real
    cdef readonly double _min_share, _half_life
    cdef readonly object _clock
    cdef dict rows
    cdef Record* records
    cdef Contenders contenders
    cdef double* shares
    cdef double prior[2]  # Beta shapes; or for real rewards, two pseudo-rewards or (inf, -inf) for none
    cdef Range seen
    cdef double now
    cdef bint has_contenders, has_shares, seeded
    cdef unsigned long forks
    cdef uint64_t key[4]
    cdef Stream stream

    def __cinit__(self):
        self._names, self.rows, self.forks = (), {}, forks
        self.seen, self.now = Range(INFINITY, -INFINITY, 0), -INFINITY
        seed_words(&self.stream, self.key, 0)

    def __dealloc__(self):
        PyMem_Free(self.records)

    def _configure(self, bint real, prior, double min_share, double half_life, clock):
        self._real, self._min_share, self._half_life, self._clock = real, min_share, half_life, clock
        self.prior[0], self.prior[1] = prior
        self.changed()

    def _seed(self, bytes key not None, bint seeded):
        if len(key) != sizeof(self.key):
            raise ValueError("a key is 32 bytes")
        memcpy(self.key, <const char*>key, sizeof(self.key))
        seed_words(&self.stream, self.key, 0)
        self.seeded = seeded

    def _arrange(self, tuple before, tuple names not None, Py_ssize_t live):
        """Replace the arms, keeping evidence by name. False if they are no longer `before`."""
        cdef Py_ssize_t size = len(names), row
        if not 0 < live <= size:
            raise ValueError("there must be an arm to choose")
        rows = {name: position for position, name in enumerate(names)}
        cdef list sources = [self.rows.get(name, -1) for name in names]
        if before is not self._names:
            return False
        cdef Record* records = <Record*>PyMem_Calloc(size, sizeof(Record) + (1 + CONTENDER_DOUBLES) * sizeof(double))
        if records == NULL:
            raise MemoryError
        for row in range(size):
            if sources[row] >= 0:
                records[row] = self.records[<Py_ssize_t>sources[row]]
        PyMem_Free(self.records)
        self.records, self.shares = records, <double*>(records + size)
        self.contenders = contenders_in(self.shares + size, live)
        self._live = live
        self.changed()
        self._names, self.rows = names, rows
        return True

    cdef inline void changed(self) noexcept:
        self.has_contenders = self.has_shares = False

    cdef inline int catch_up(self) except -1:
        """Allow for a fork and for the passing of time. It may call Python, so it comes first."""
        if self.forks != forks:
            self.enter_child()
        if self._half_life:
            self.fade(self._clock())
        return 0

    cdef int enter_child(self) except -1:
        cdef uint64_t process = os.getpid(), moment = time.time_ns()
        cdef Py_ssize_t row
        if self.forks == forks:
            return 0
        self.forks = forks
        for row in range(len(self._names)):  # the parent will send these
            memset(&self.records[row].unsent, 0, sizeof(Evidence))
        if not self.seeded:
            self.key[0] ^= moment
            self.key[1] += process
            seed_words(&self.stream, self.key, process)
        return 0

    cdef int fade(self, double now) except -1:
        cdef double factor = exp2((self.now - now) / self._half_life)
        cdef Py_ssize_t row
        if not fabs(now) < INFINITY:
            raise ValueError(f"the clock gave {now}")
        if now > self.now:
            for row in range(len(self._names)):
                self.records[row].known = faded(self.records[row].known, factor)
                self.records[row].unsent = faded(self.records[row].unsent, factor)
            self.now = now
            self.changed()
        return 0

    cdef inline Py_ssize_t find(self, arm) except -1:
        row = self.rows.get(arm)
        if row is None or not 0 <= <Py_ssize_t>row < len(self._names):
            raise ValueError(f"there is no arm {arm!r}; the arms are {list(self._names[:20])}")
        return row

    cdef inline double weight(self, double when) noexcept:
        """What evidence from then is worth now. A time ahead of this clock counts as now."""
        return exp2(smaller(when - self.now, 0) / self._half_life) if self._half_life else 1

    cdef int learn(self, arm, Evidence more, Range rewards, bint counted, when) except -1:
        """Record valid evidence. Unless its trials were `counted`, there must be enough of them."""
        cdef double moment = 0 if when is None else when
        self.catch_up()
        cdef Py_ssize_t row = self.find(arm)
        cdef Evidence known = self.records[row].known
        cdef bint late = more.count > more.trials
        if not fabs(moment) < INFINITY:
            raise ValueError(f"when must be a reading of the bandit's clock, not {when!r}")
        if self._half_life:
            if late and when is None:
                raise ValueError(
                    f"arm {arm!r} got a late reward, which must fade with its trial; pass the trial's time as when=")
            rewards.time = self.now if when is None else smaller(moment, self.now)
            more = faded(more, self.weight(rewards.time))
        known.count, known.trials = known.count + more.count, known.trials + more.trials
        # With decay, the trial and its reward may have been stamped a moment apart.
        if late and not counted and known.count > known.trials * (1.001 if self._half_life else 1):
            raise ValueError(
                f"arm {arm!r} would have {known.count:.15g} successes in {known.trials:.15g} trials; "
                "successes cannot exceed trials")
        if larger(known.trials, known.count) > most_trials:
            raise ValueError(f"arm {arm!r} would pass the limit of {most_trials:g} trials")
        pool(&self.records[row].known, more)
        pool(&self.records[row].unsent, more)
        if self._real:
            self.seen = widened(self.seen, rewards, self._half_life)
        self.changed()
        return 0

    def update(self, arm, reward, *, bint counted=False, when=None):
        """Record one trial of `arm` and its reward.

        With ``counted=True`` it records the reward alone, for a trial that `update_counts` has counted
        already, here or in another worker. Until then, such a trial stands as a reward of 0. With decay,
        `when` is the clock's reading at the trial: it is now by default, and a late reward must give it.
        """
        cdef double value
        try:
            value = reward
        except (TypeError, OverflowError):
            raise TypeError(f"arm {arm!r} got the reward {reward!r}; a reward is one real number") from None
        if self._real and not fabs(value) <= most_reward:
            raise ValueError(f"arm {arm!r} got the reward {reward!r}; it must be finite, and within {most_reward:g}")
        if not self._real and value != 0 and value != 1:
            raise ValueError(
                f"arm {arm!r} got the reward {reward!r}; it must be 0 or 1, unless the bandit has reward='real'")
        cdef Evidence more = Evidence(not counted, 1, value, 0) if self._real else Evidence(not counted, value, 0, 0)
        self.learn(arm, more, Range(value, value, 0), counted, when)

    def _add(self, arm, tuple row, double lowest, double highest, bint counted, when):
        self.learn(arm, Evidence(row[0], row[1], row[2], row[3]), Range(lowest, highest, 0), counted, when)

    def _merge(self, tuple before, bytes evidence not None, tuple rewards, double when, bint replace):
        """Add a row of evidence for each arm, or `replace` all but the unsent. False if the arms changed."""
        cdef const Evidence* rows = <const Evidence*><const char*>evidence
        cdef Range seen = Range(rewards[0], rewards[1], rewards[2])
        cdef Py_ssize_t row
        self.catch_up()
        if before is not self._names or <size_t>len(evidence) != len(before) * sizeof(Evidence):
            return False
        for row in range(len(before)):
            if not replace and self.records[row].known.trials + rows[row].trials > most_trials:
                raise ValueError(f"arm {self._names[row]!r} would pass the limit of {most_trials:g} trials")
        for row in range(len(before)):
            if replace:
                self.records[row].known = self.records[row].unsent
            pool(&self.records[row].known, faded(rows[row], self.weight(when)))
        self.seen = widened(self.seen, seen, self._half_life)
        self.changed()
        return True

    def _snapshot(self, bint take_unsent=False):
        """The names, how many are live, their evidence as bytes, the time, and the range of rewards."""
        self.catch_up()
        cdef Py_ssize_t row
        cdef bytes copy = PyBytes_FromStringAndSize(NULL, len(self._names) * sizeof(Evidence))
        cdef Evidence* rows = <Evidence*><char*>copy
        for row in range(len(self._names)):
            rows[row] = self.records[row].unsent if take_unsent else self.records[row].known
            if take_unsent:
                memset(&self.records[row].unsent, 0, sizeof(Evidence))
        return self._names, self._live, copy, self.now, self.seen.low, self.seen.high, self.seen.time

    cdef void derive_contenders(self) noexcept:
        """Turn evidence into posteriors."""
        cdef double low = self.prior[0], high = self.prior[1], centre, reach, scale
        cdef Evidence evidence
        cdef Py_ssize_t row
        self.has_contenders, self.contenders.any_small = True, False
        if not self._real:
            for row in range(self._live):
                evidence = self.records[row].known
                set_beta(&self.contenders, row, self.prior[0] + evidence.count, self.prior[1] + unpaid(evidence))
            return

        # As Beta(1, 1) adds a 0 and a 1 to every arm, add the lowest and the highest reward seen. An arm
        # that has paid only zeros so far then keeps a fair chance.
        if low > high:
            low, high = self.seen.low, self.seen.high
            for row in range(self._live):
                if self.records[row].known.trials > self.records[row].known.count:
                    low, high = smaller(low, 0), larger(high, 0)
        if not high - low > 1e-80:
            centre = 0 if low > high else low
            reach = fabs(centre) if fabs(centre) > 1e-80 else 1
            low, high = centre - reach, centre + reach
        for row in range(self._live):
            evidence = self.records[row].known
            pool(&evidence, Evidence(0, unpaid(evidence), 0, 0))
            pool(&evidence, Evidence(0, 2, (low + high) / 2, (high - low) * (high - low) / 2))
            scale = larger(sqrt(evidence.squares) / evidence.count, 1e-17 * fabs(evidence.mean))
            set_student_t(&self.contenders, row, evidence.count, evidence.mean, scale)

    cdef inline void parameters(self, Py_ssize_t row, double* out) noexcept:
        cdef const Contenders* arms = &self.contenders
        if self._real:
            out[0], out[1], out[2] = 2 * arms.shape[row], arms.shape[arms.count + row], arms.d[arms.count + row]
        else:
            out[0], out[1], out[2] = arms.shape[2 * row], arms.shape[2 * row + 1], 0

    cdef int derive_shares(self) except -1:
        cdef Sweep sweep
        cdef double[3] values
        cdef bint answered = True
        cdef Py_ssize_t row
        if not self.has_contenders:
            self.derive_contenders()
        if not open_sweep(&sweep, self._live):
            raise MemoryError
        for row in range(self._live):
            self.parameters(row, values)
            answered &= describe(&sweep.arms[row].law, STUDENT_T if self._real else BETA, values, 1)
            place(&sweep.arms[row], identity())
        answered = answered and race(&sweep, self.shares, NULL)
        close_sweep(&sweep)
        if not answered:
            raise ValueError("the arms' posteriors are past the range that can be integrated")
        for row in range(self._live):
            self.shares[row] = self._min_share + (1 - self._live * self._min_share) * self.shares[row]
        self.has_shares = True
        return 0

    cdef inline int ready(self) except -1:
        self.catch_up()
        if self._live == 0:
            raise ValueError("the bandit has no arms")
        if not self.has_contenders:
            self.derive_contenders()
        return 0

    def _describe(self, bint with_shares):
        """The live arms' names, and as bytes either their shares or three parameters for each."""
        cdef Py_ssize_t row
        self.ready()
        if with_shares:
            if not self.has_shares:
                self.derive_shares()
            copy = PyBytes_FromStringAndSize(<char*>self.shares, self._live * sizeof(double))
        else:
            copy = PyBytes_FromStringAndSize(NULL, 3 * self._live * sizeof(double))
            for row in range(self._live):
                self.parameters(row, <double*><char*>copy + 3 * row)
        return self._names[:self._live], copy

    cdef inline Py_ssize_t pick(self) noexcept:
        cdef double u
        if self._min_share:
            u = one_uniform(&self.stream) / self._min_share
            if u < self._live:
                return <Py_ssize_t>u
        if self._real:
            return choose_student_t(&self.stream, &self.contenders)
        return choose_beta(&self.stream, &self.contenders)

    def choose(self, n=None):
        """The arm to show now, by Thompson sampling; or a list of `n` independent choices."""
        cdef Py_ssize_t size, i
        if n is None:
            self.ready()
            return self._names[self.pick()]
        size = operator.index(n)
        if size < 0:
            raise ValueError(f"n must not be negative, but is {n}")
        choices = [None] * size
        for i in range(size):
            if i % 1024 == 0:
                PyErr_CheckSignals()
                self.ready()
            choices[i] = self._names[self.pick()]
        return choices

    def choose_with_probability(self):
        """A choice, and the exact probability that it had, for off-policy analysis."""
        self.ready()
        if not self.has_shares:
            self.derive_shares()
        cdef Py_ssize_t row = self.pick()
        return self._names[row], self.shares[row]
