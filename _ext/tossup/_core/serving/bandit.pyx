"""A bandit's evidence and its request path.

No method calls Python, or lets go of the GIL, between reading the state and writing it. That makes each
atomic without a lock, which could block a request or be inherited, held, across a fork.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, exp2, fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

import operator
import os
import time

import numpy as np

from tossup._core.family cimport BETA, STUDENT_T
from tossup._core.integrating.integrator cimport Sweep, close_sweep, load_arm, open_sweep, race
from tossup._core.models.conjugate cimport MOST_PARAMETERS, update_beta, update_student_t
from tossup._core.models.statistics cimport Statistics, blanks, discounted, merge
from tossup._core.sampling.sampler cimport Stream, one_uniform, seed_words
from tossup._core.serving.reward_range cimport Range, widened
from tossup._core.serving.thompson cimport (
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
cdef double least_spread = 1e-80  # of rewards: over the root of the trials, it is still a scale that can be integrated


cdef struct Record:
    Statistics known
    Statistics unsent  # the part of it that this process has gathered since its last delta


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
    cdef double given[2]  # the Beta prior; or for real rewards, two pseudo-rewards or (inf, -inf) for none
    cdef double prior[MOST_PARAMETERS]  # for real rewards, the conjugate prior that those make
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
        self.given[0], self.given[1] = prior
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
            memset(&self.records[row].unsent, 0, sizeof(Statistics))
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
                self.records[row].known = discounted(self.records[row].known, factor)
                self.records[row].unsent = discounted(self.records[row].unsent, factor)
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

    cdef int learn(self, arm, Statistics more, Range rewards, bint counted, when) except -1:
        """Record valid evidence. Unless its trials were `counted`, there must be enough of them."""
        cdef double moment = 0 if when is None else when
        self.catch_up()
        cdef Py_ssize_t row = self.find(arm)
        cdef Statistics known = self.records[row].known
        cdef bint late = more.events > more.trials
        if not fabs(moment) < INFINITY:
            raise ValueError(f"when must be a reading of the bandit's clock, not {when!r}")
        if self._half_life:
            if late and when is None:
                raise ValueError(
                    f"arm {arm!r} got a late reward, which must fade with its trial; pass the trial's time as when=")
            rewards.time = self.now if when is None else smaller(moment, self.now)
            more = discounted(more, self.weight(rewards.time))
        known.events, known.trials = known.events + more.events, known.trials + more.trials
        # With decay, the trial and its reward may have been stamped a moment apart.
        if late and not counted and known.events > known.trials * (1.001 if self._half_life else 1):
            raise ValueError(
                f"arm {arm!r} would have {known.events:.15g} successes in {known.trials:.15g} trials; "
                "successes cannot exceed trials")
        if larger(known.trials, known.events) > most_trials:
            raise ValueError(f"arm {arm!r} would pass the limit of {most_trials:g} trials")
        merge(&self.records[row].known, more)
        merge(&self.records[row].unsent, more)
        if self._real:
            self.seen = widened(self.seen, rewards, self._half_life)
        self.changed()
        return 0

    def update(self, arm, reward, *, bint counted=False, when=None):
        """Record one trial of an arm, and its reward.

        Parameters
        ----------
        arm : str or int
            The arm that was shown.
        reward : float
            0 or 1, unless the bandit has real rewards.
        counted : bool
            Record the reward alone, for a trial that `update_counts` has counted already, here or in another
            worker. Until its reward comes, such a trial stands as a 0.
        when : float, optional
            With decay, the clock's reading at the trial. It is now by default, and a late reward must give it.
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
        cdef Statistics more = Statistics(1, not counted, value, 0)
        if not self._real:
            more.events, more.mean = value, 1
        self.learn(arm, more, Range(value, value, 0), counted, when)

    def _add(self, arm, row, double lowest, double highest, bint counted, when):
        self.learn(arm, Statistics(row[0], row[1], row[2], row[3]), Range(lowest, highest, 0), counted, when)

    def _merge(self, tuple before, const double[:, ::1] rows not None, tuple rewards, double when, bint replace):
        """Add a row of statistics for each arm, or `replace` all but the unsent. False if the arms changed."""
        cdef Range seen = Range(rewards[0], rewards[1], rewards[2])
        cdef Statistics more
        cdef Py_ssize_t row
        self.catch_up()
        if before is not self._names or rows.shape[0] != len(before) or rows.shape[1] != 4:
            return False
        for row in range(len(before)):
            if not replace and self.records[row].known.trials + rows[row, 1] > most_trials:
                raise ValueError(f"arm {self._names[row]!r} would pass the limit of {most_trials:g} trials")
        for row in range(len(before)):
            if replace:
                self.records[row].known = self.records[row].unsent
            more = Statistics(rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3])
            merge(&self.records[row].known, discounted(more, self.weight(when)))
        self.seen = widened(self.seen, seen, self._half_life)
        self.changed()
        return True

    cdef double[:, ::1] table(self, Py_ssize_t columns):
        """Catch up, and make an array with a row for each arm. Making it may let another thread change them."""
        cdef double[:, ::1] rows
        while True:
            rows = np.empty((len(self._names), columns))
            self.catch_up()
            if rows.shape[0] == len(self._names):
                return rows

    def _snapshot(self, bint take_unsent=False):
        """The names, how many are live, a row of statistics for each, the time, and the range of rewards."""
        cdef double[:, ::1] rows = self.table(4)
        cdef Statistics data
        cdef Py_ssize_t row
        for row in range(rows.shape[0]):
            data = self.records[row].unsent if take_unsent else self.records[row].known
            rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = data.events, data.trials, data.mean, data.squares
            if take_unsent:
                memset(&self.records[row].unsent, 0, sizeof(Statistics))
        return self._names, self._live, rows.base, self.now, self.seen.low, self.seen.high, self.seen.time

    cdef void derive_prior(self) noexcept:
        """As Beta(1, 1) adds a 0 and a 1 to every arm, add the lowest and the highest real reward.

        An arm that has paid only zeros so far then keeps a fair chance.
        """
        cdef double low = self.given[0], high = self.given[1], centre, reach
        cdef Py_ssize_t row
        if low > high:
            low, high = self.seen.low, self.seen.high
            for row in range(self._live):
                if blanks(self.records[row].known) > 0:
                    low, high = smaller(low, 0), larger(high, 0)
        if not high - low > least_spread:
            centre = 0 if low > high else low
            reach = fabs(centre) if fabs(centre) > least_spread else 1
            low, high = centre - reach, centre + reach
        self.prior = [2, (low + high) / 2, 2, (high - low) * (high - low) / 2]

    cdef inline void posterior(self, Py_ssize_t row, double* out) noexcept:
        if self._real:
            update_student_t(self.prior, self.records[row].known, out)
            out[2] = larger(out[2], 1e-17 * fabs(out[1]))  # the integrator's least scale for such a loc
        else:
            update_beta(self.given, self.records[row].known, out)

    cdef void derive_contenders(self) noexcept:
        cdef double[MOST_PARAMETERS] parameters
        cdef Py_ssize_t row
        self.has_contenders, self.contenders.any_small = True, False
        if self._real:
            self.derive_prior()
        for row in range(self._live):
            self.posterior(row, parameters)
            if self._real:
                set_student_t(&self.contenders, row, parameters[0], parameters[1], parameters[2])
            else:
                set_beta(&self.contenders, row, parameters[0], parameters[1])

    cdef int derive_shares(self) except -1:
        cdef Sweep sweep
        cdef double[MOST_PARAMETERS] parameters
        cdef bint answered = True
        cdef Py_ssize_t row
        if not self.has_contenders:
            self.derive_contenders()
        if not open_sweep(&sweep, self._live):
            raise MemoryError
        for row in range(self._live):
            self.posterior(row, parameters)
            answered &= load_arm(&sweep.arms[row], STUDENT_T if self._real else BETA, parameters, 1, False)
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

    def _posteriors(self):
        """A row of parameters for each live arm, and for real rewards the prior's."""
        cdef double[:, ::1] rows = self.table(MOST_PARAMETERS)
        cdef Py_ssize_t live = self._live, row
        cdef double[MOST_PARAMETERS] prior
        self.derive_contenders()
        prior = self.prior
        for row in range(live):
            self.posterior(row, &rows[row, 0])
        return rows.base[:live], prior

    def allocation(self):
        """Each arm's exact share of traffic: its chance to be best, raised to allow for `min_share`.

        Returns
        -------
        ndarray
            In the order of `arms`.
        """
        cdef double[:, ::1] rows = self.table(1)
        cdef Py_ssize_t live = self._live, row
        if live and not self.has_shares:
            self.derive_shares()
        for row in range(live):
            rows[row, 0] = self.shares[row]
        return rows.base[:live, 0]

    @property
    def arms(self):
        """The arms that can be chosen, in the order of `posterior` and `allocation`."""
        return self._names[:self._live]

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
        """The arm to show now, by Thompson sampling.

        Parameters
        ----------
        n : int, optional
            Make this many independent choices.

        Returns
        -------
        str, int or list
            The arm's name, or a list of `n` names.
        """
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
        """A choice, and the exact probability that it had, for off-policy analysis.

        Returns
        -------
        arm : str or int
            The arm to show.
        probability : float
            Its share of `allocation`.
        """
        self.ready()
        if not self.has_shares:
            self.derive_shares()
        cdef Py_ssize_t row = self.pick()
        return self._names[row], self.shares[row]
