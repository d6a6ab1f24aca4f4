"""The rows of a live bandit, its clock, and the requests that any policy serves.

Every read or change of the state is within `critical_section(self)`, which is a lock on free-threaded Python and the
GIL otherwise. Either would be let go by a call to Python, so the clock and the arm are read before the state is
touched.
"""

import os
import time

import numpy as np

from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.time cimport time as wall_clock
from cython cimport critical_section
from libc.math cimport M_LN2, NAN, exp2, fabs, isfinite, isnan
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from tossup._core.family cimport Family
from tossup._core.sampling.sampler cimport Stream, seed_words
from tossup._core.serving.choice cimport draw_slate, estimate_places, find_shares, gather, hash_slate
from tossup._core.serving.lineup cimport Lineup, stable_hash
from tossup._core.serving.process cimport LOCAL_WORDS, Local, forks, getpid, local_memory, prefetch, watch_forks
from tossup._core.serving.requests cimport Report, Request, Selection, check_shares, moment_of, open_selection
from tossup._core.serving.rows cimport MOST_REWARD, MOST_TRIALS, age_rows, check_reading
from tossup._core.serving.tally cimport BINARY_WIDTH, SCALES, Tally, add_reward, add_row
from tossup._core.serving.thompson cimport CONTENDER_DOUBLES, Contenders, contenders_in, get_parameters
from tossup._core.serving.waits cimport find_still_waiting, record_delay, settled_trials, weigh_waits
from tossup._core.vecmath cimport larger, smaller

assert sizeof(Local) <= LOCAL_WORDS * sizeof(uint64_t)
watch_forks()

cdef uint64_t[4] process_key = np.frombuffer(os.urandom(32), np.uint64).tolist()
cdef object default_clock = time.time
cdef Lineup NO_ARMS = Lineup((), 0, np.empty((0, 2)), ())


cdef double* allocate_rows(Py_ssize_t rows, Py_ssize_t width, Py_ssize_t more) except NULL:
    cdef double* memory = <double*>PyMem_Calloc(rows * width + more, sizeof(double))
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline Stream* stream_for(Engine engine) noexcept:
    if engine.own_stream != NULL:
        return engine.own_stream
    cdef Local* local = <Local*>local_memory
    cdef uint64_t[4] key
    if local.forks != forks:
        key, local.forks = process_key, forks
        key[0], key[1] = key[0] ^ <uint64_t>(wall_clock() * 1e9), key[1] + <uint64_t>local
        seed_words(&local.stream, key, getpid())
    return &local.stream


cdef inline int record(
    Engine engine, arm, Py_ssize_t place, const Report* report, double age, double lead, bint is_dated
) except -1:
    """`age` is that of the trials, and `lead` how far the clock is ahead of the rows."""
    cdef Tally* tally = tally_of(engine, place)
    cdef double[SCALES] waiting
    cdef double weight = 1, events = report.successes
    cdef Py_ssize_t i, side
    for i in range(report.count):
        events += report.rewards[i] != 0
    if engine._half_life:
        weight = exp2((lead - age) / engine._half_life)
        if report.is_late and events and not is_dated:
            if not engine._delay:
                raise ValueError(
                    f"arm {arm!r} got a late reward, which must fade with its trial; pass the trial's time as when=")
            weight /= (1 + M_LN2 * engine._delay / engine._half_life)
    cdef double total = tally.events + weight * events, trials = tally.trials + weight * report.trials
    # With decay, the trial and its reward may have been stamped a moment apart.
    if report.is_late and not report.is_vouched and total > trials * (1.001 if engine._half_life else 1):
        raise ValueError(
            f"arm {arm!r} would have {total:.15g} successes in {trials:.15g} trials; successes cannot exceed trials")
    if larger(total, trials) > MOST_TRIALS:
        raise ValueError(f"arm {arm!r} would pass the limit of {MOST_TRIALS:g} trials")

    if engine.unsent == NULL and not engine.is_all_unsent:
        engine.unsent = allocate_rows(len(engine.lineup.names) + 1, engine.width, 0)
    if report.opened and age:
        find_still_waiting(age, waiting)
    for side in range(1 + (engine.unsent != NULL)):
        tally = <Tally*>((engine.unsent if side else engine.known) + (place + 1) * engine.width)
        tally.trials += weight * report.trials
        if report.opened:
            tally.opened += weight * report.opened
            for i in range(SCALES):
                tally.waits[i] += weight * report.opened * (waiting[i] if age else 1)
        if engine.width == BINARY_WIDTH:
            tally.events += weight * events
        for i in range(report.count * (engine.width > BINARY_WIDTH)):
            add_reward(tally, report.rewards[i], weight)
        if report.is_late and is_dated and events:
            record_delay(<Tally*>(engine.unsent if side else engine.known), age, weight * events)
            engine.has_weights, engine.is_waiting = False, True
    engine.is_timed |= report.opened > 0
    engine.has_contenders = engine.has_shares = engine.has_promised = False
    engine.note(place, report, weight, weight * (report.trials - report.opened * engine.is_waiting))
    return 0


cdef class Engine:
    def __cinit__(self):
        self.lineup, self.forks, self.now, self.width = NO_ARMS, forks, NAN, BINARY_WIDTH
        self.is_all_unsent = True

    def __dealloc__(self):
        PyMem_Free(self.known)
        PyMem_Free(self.unsent)
        PyMem_Free(self.own_stream)

    def _configure(self, Family family, Py_ssize_t width, bint is_binary, double half_life, double delay, clock, key):
        """Once, before anything else. A `key` of 32 bytes gives it a stream of its own."""
        cdef uint64_t[4] words
        if self.known != NULL or (key is not None and len(<bytes?>key) != sizeof(words)):
            raise ValueError("the bandit is set up already, or its key is not 32 bytes")
        self.contenders.family, self.width, self._is_binary, self._clock = family, width, is_binary, clock
        self._half_life, self._delay, self.is_timed = half_life, delay, half_life > 0
        self.tick = smaller(1.0 / 256, 1e-4 * half_life) if half_life else 1.0 / 256
        if key is not None:
            self.own_stream = <Stream*>PyMem_Malloc(sizeof(Stream))
            if self.own_stream == NULL:
                raise MemoryError
            memcpy(words, <const char*>key, sizeof(words))
            seed_words(self.own_stream, words, 0)

    cdef int make_room(self, Py_ssize_t live) except -1:
        """For whatever it keeps of that many arms."""
        return 0

    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept:
        """Write up to four parameters, as of the last `derive`."""

    cdef int derive(self, const double* context) except -1:
        """Fill in the contenders."""
        raise NotImplementedError

    cdef void note(self, Py_ssize_t arm, const Report* report, double weight, double settled) noexcept:
        """Take in whatever of a report a tally does not hold. `settled` is how many trials it adds so far."""

    cdef void invalidate(self, bint is_replaced) noexcept:
        """The rows have aged, or been replaced."""
        self.has_contenders = self.has_shares = self.has_weights = self.has_promised = False

    cdef void be_exact(self, bint is_firm) noexcept:
        """Depend on the rows alone; but unless it `is_firm`, stand by any probability that has just been given."""

    cdef void drop_unsent(self) noexcept:
        PyMem_Free(self.unsent)
        self.unsent, self.is_all_unsent, self._is_changed = NULL, False, False

    cdef double read_clock(self, bint is_needed) except? -1:
        if not is_needed:
            return NAN
        cdef double reading = wall_clock() if self._clock is default_clock else self._clock()
        if not isfinite(reading):
            raise ValueError(f"the clock gave {reading}")
        return reading

    cdef int catch_up(self, double reading, bint exactly) except -1:
        """Allow for a fork, and for time that has passed. It never moves back, and in requests only by ticks."""
        cdef Py_ssize_t rows
        if self.known == NULL:
            raise ValueError("the bandit has not been set up")
        if self.forks != forks:  # the parent will send these
            self.forks = forks
            self.drop_unsent()
        if not fabs(reading - self.now) > (0 if exactly else self.tick):
            self.now = reading if isnan(self.now) else self.now
            return 0
        check_reading(self.now, reading, self._half_life, "the bandit's own time")
        if reading > self.now:
            rows = len(self.lineup.names) + 1
            age_rows(self.known, rows, self.width, reading - self.now, self._half_life)
            if self.unsent != NULL:
                age_rows(self.unsent, rows, self.width, reading - self.now, self._half_life)
            self.now = reading
            self.invalidate(False)
        return 0

    cdef int settle(self, double* trials) except -1:
        """Each live arm's trials, less what is pending."""
        cdef const Tally* tally
        cdef Py_ssize_t arm
        if self.lineup.live == 0:
            raise ValueError("the bandit has no arms yet; add them with add_arm")
        if self.is_waiting and not self.has_weights:
            weigh_waits(self.known, len(self.lineup.names) + 1, self.width, self._delay, self.weights)
            self.has_weights = True
        for arm in range(self.lineup.live):
            tally = tally_of(self, arm)
            trials[arm] = tally.trials
            if self.is_waiting:
                trials[arm] = settled_trials(
                    tally, self.weights, tally.events + (tally.largest_weight if self.width > BINARY_WIDTH else 0))
        return 0

    cdef double reward_of(self, arm, reward) except? -1:
        cdef double value
        try:
            value = reward
        except (TypeError, OverflowError):
            raise TypeError(f"arm {arm!r} got the reward {reward!r}; a reward is one real number") from None
        if self._is_binary and value != 0 and value != 1:
            raise ValueError(
                f"arm {arm!r} got the reward {reward!r}; it must be 0 or 1, unless the bandit has reward='real'")
        if not fabs(value) <= MOST_REWARD:
            raise ValueError(f"arm {arm!r} got the reward {reward!r}; it must be finite, and within {MOST_REWARD:g}")
        return value

    cdef int learn(self, arm, const Report* report, when) except -1:
        cdef double moment = NAN if when is None else moment_of(when)
        cdef double reading = Engine.read_clock(self, self._half_life or report.opened or when is not None)
        cdef Lineup lineup = None
        cdef Py_ssize_t place = 0
        cdef bint was_changed, is_absurd
        if when is not None:
            check_reading(moment, reading, self._half_life, "when")
        with critical_section(self):
            while lineup is not self.lineup:
                lineup = self.lineup
                place = lineup.find(arm)
            Engine.catch_up(self, reading, False)
            record(
                self, arm, place, report, larger(reading - moment, 0), larger(reading - self.now, 0), when is not None)
            was_changed, self._is_changed = self._is_changed, True
            is_absurd = report.is_late and self._is_alone and self._is_binary and (
                tally_of(self, place).events > 1.2 * tally_of(self, place).trials + 20 >= 44)
        if not was_changed and self._changes is not None:
            self._changes.add(self._key)
        if is_absurd:
            self._warn()
        return 0

    cdef object choose_one(self, const double* context):
        cdef double reading = Engine.read_clock(self, self._half_life or self.is_waiting)
        cdef Py_ssize_t chosen = 0, line
        with critical_section(self):
            for line in range(8):  # one of many bandits is out of the cache, and these would be missed one by one
                prefetch(self.contenders.shape + 8 * line)
            Engine.catch_up(self, reading, False)
            self.derive(context)
            draw_slate(stream_for(self), &self.contenders, smaller(self._min_share, 1.0 / self.lineup.live), 1, &chosen)
            return self.lineup.names[chosen]

    cdef object select(self, Request request, among, key):
        """A slate's names, or None; and their probabilities, or with no slate every live arm's, or None."""
        cdef uint64_t luck = 0 if key is None else stable_hash(key, self._salt)
        cdef Lineup lineup
        cdef Selection found
        cdef double reading
        cdef Py_ssize_t place
        while True:
            with critical_section(self):
                lineup = self.lineup
            found = open_selection(lineup.live)
            try:
                if among is not None:
                    found.count = lineup.eligible(among, found.places, found.seen)
                if request.places > found.count > 0:
                    raise ValueError(f"a slate of {request.places} needs more arms than the {found.count} eligible")
                reading = Engine.read_clock(self, self._half_life or self.is_waiting)
                with critical_section(self):
                    if lineup is not self.lineup:
                        continue
                    Engine.catch_up(self, reading, request.places == 0)
                    self.fill(&found, request, among is not None, key is not None, luck)
                if request.places == 0:
                    shares = np.zeros(lineup.live)
                    for place in range(found.count):
                        shares[found.places[place]] = found.shares[place]
                    return None, shares
                return (
                    [lineup.names[found.places[found.slate[place]]] for place in range(request.places)],
                    None if request.draws < 0 else [found.shares[place] for place in range(request.places)])
            finally:
                PyMem_Free(found.storage)

    cdef int fill(self, Selection* found, Request request, bint is_some, bint is_keyed, uint64_t luck) except -1:
        if is_keyed or request.places == 0:
            self.be_exact(is_keyed)
        self.derive(request.context)
        cdef Contenders arms = self.contenders
        cdef double floor = smaller(self._min_share, 1.0 / found.count), first
        cdef Py_ssize_t i
        if is_some:
            arms = contenders_in(found.storage, arms.family, found.count)
            gather(&self.contenders, found.places, &arms)
        for i in range(found.count * is_keyed):
            found.names[i] = self.lineup.hashes[found.places[i]]
        if is_keyed:
            hash_slate(luck, found.names, &arms, floor, request.places, found.slate)
        elif request.places:
            draw_slate(stream_for(self), &arms, floor, request.places, found.slate)
        if request.draws < 0:
            return 0
        if is_some:
            check_shares(find_shares(&arms, floor, found.shares))
        else:
            if not self.has_shares:
                check_shares(find_shares(&arms, floor, self.shares))
            memcpy(found.shares, self.shares, found.count * sizeof(double))
        self.has_shares, self.has_promised = self.has_shares or not is_some, True
        if request.places:
            first = found.shares[found.slate[0]]
            estimate_places(
                stream_for(self), &arms, floor, request.places, found.slate, request.draws * (request.places > 1),
                found.other_slate, found.shares)
            found.shares[0] = first
        return 0

    cdef object posteriors(self, const double* context):
        """The lineup, and a row for each live arm: its posterior's parameters, and from the fifth on, its prior's."""
        cdef double[:, ::1] rows
        cdef Lineup lineup
        cdef double reading
        cdef Py_ssize_t arm
        while True:
            with critical_section(self):
                lineup = self.lineup
            rows, reading = np.zeros((lineup.live, 8)), Engine.read_clock(self, self._half_life or self.is_waiting)
            with critical_section(self):
                if lineup is not self.lineup:
                    continue
                Engine.catch_up(self, reading, True)
                self.be_exact(False)
                self.derive(context)
                for arm in range(lineup.live):
                    get_parameters(&self.contenders, arm, &rows[arm, 0])
                    self.describe_prior(arm, &rows[arm, 4])
            return lineup, rows.base

    @property
    def arms(self):
        """The arms that can be chosen, in the order of `posterior` and `allocation`."""
        with critical_section(self):
            lineup = self.lineup
        return lineup.names[:lineup.live]

    def _snapshot(self, Lineup lineup not None, bint take):
        """The rows and their time, or NaN; and if `take` is set, the rows that are new since it last was, or None."""
        cdef Py_ssize_t size = (len(lineup.names) + 1) * self.width
        cdef double[:, :, ::1] out = np.empty((2, len(lineup.names) + 1, self.width))
        cdef double reading = Engine.read_clock(self, self.is_timed), now
        with critical_section(self):
            if lineup is not self.lineup:
                raise RuntimeError("the arms changed without the lock")
            Engine.catch_up(self, reading, True)
            memcpy(&out[0, 0, 0], self.known, size * sizeof(double))
            take, now = take and self._is_changed, self.now if self.is_timed else NAN
            if take:
                memcpy(&out[1, 0, 0], self.known if self.is_all_unsent else self.unsent, size * sizeof(double))
                self.drop_unsent()
                self.be_exact(True)
        return out.base[0], now, out.base[1] if take else None

    def _install(
        self, Lineup lineup not None, const Py_ssize_t[::1] sources not None, const double[:, ::1] base, double when,
        double min_share,
    ):
        """Replace the arms, whose rows come from `sources`, or from none for -1. With a `base`, only the unsent do."""
        cdef Py_ssize_t rows = len(lineup.names) + 1, width = self.width, row, old, new
        if sources.shape[0] != rows or (base is not None and (base.shape[0], base.shape[1]) != (rows, width)):
            raise ValueError("the arrays' shapes do not agree")
        cdef double reading = Engine.read_clock(self, self.is_timed or not isnan(when))
        if not isnan(when):
            check_reading(when, reading, self._half_life, "the stored time")
            reading = larger(reading, when)
        cdef double* known = allocate_rows(rows, width, (1 + CONTENDER_DOUBLES) * lineup.live)
        cdef double* unsent = NULL
        try:
            with critical_section(self):
                if self.known != NULL:
                    Engine.catch_up(self, reading, True)
                if self._is_changed and not (self.is_all_unsent and base is None):
                    unsent = allocate_rows(rows, width, 0)
                self.make_room(lineup.live)
                self.now = reading if isnan(self.now) else self.now
                if base is not None:
                    memcpy(known, &base[0, 0], rows * width * sizeof(double))
                    age_rows(known, rows, width, 0 if isnan(when) else self.now - when, self._half_life)
                for row in range(rows * (self.known != NULL)):
                    if not 0 <= sources[row] <= len(self.lineup.names):
                        continue
                    old, new = sources[row] * width, row * width
                    if unsent != NULL:
                        add_row(unsent + new, (self.known if self.is_all_unsent else self.unsent) + old, width)
                    if base is None or unsent != NULL:
                        add_row(known + new, self.known + old if base is None else unsent + new, width)
                self.known, known, self.unsent, unsent = known, self.known, unsent, self.unsent
                self.shares, self.is_all_unsent = self.known + rows * width, self.is_all_unsent and base is None
                self.contenders = contenders_in(self.shares + lineup.live, self.contenders.family, lineup.live)
                self.lineup, lineup, self._min_share = lineup, self.lineup, min_share
                self.is_timed |= not isnan(when)
                self.is_waiting = self._delay or (<Tally*>self.known).trials
                self.invalidate(True)
        finally:
            PyMem_Free(known)
            PyMem_Free(unsent)
