"""The rows of a live bandit, its clock, and the requests that any policy serves.

Every read or change of the state is within `critical_section(self)`, which is a lock on free-threaded Python and the
GIL otherwise. Either would be let go by a call to Python, so the clock and the arm are read before the state is
touched.
"""

import os
import time

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.time cimport time as wall_clock
from cython cimport critical_section
from libc.math cimport NAN, fabs, isfinite, isnan
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from libc.time cimport time as whole_seconds

from tossup._core.family cimport Family
from tossup._core.sampling.sampler cimport Stream, seed_words
from tossup._core.serving.choice cimport count_places, draw_slate, find_shares, gather, hash_slate
from tossup._core.serving.evidence cimport MOST_REWARD, MOST_TRIALS, Layout, Table, check_reading, new_table
from tossup._core.serving.arm_index cimport ArmIndex, stable_hash
from tossup._core.serving.positions cimport estimate_visibility, exposure
from tossup._core.serving.process cimport LOCAL_WORDS, Local, forks, getpid, local_memory, prefetch, watch_forks
from tossup._core.serving.recording cimport record
from tossup._core.serving.requests cimport (
    Update, Request, Selection, check_shares, moment_of, open_selection, position_of,
)
from tossup._core.serving.swings cimport SECONDS_IN_HOUR, Periods
from tossup._core.serving.arm_statistics cimport BINARY_WIDTH, ArmStatistics, count_rewards, total_reward
from tossup._core.serving.thompson cimport POSTERIOR_DOUBLES, Posteriors, posteriors_in, get_parameters
from tossup._core.serving.waits cimport settled_trials, weigh_waits
from tossup._core.vecmath cimport larger, smaller

assert sizeof(Local) <= LOCAL_WORDS * sizeof(uint64_t)
watch_forks()

cdef uint64_t[4] process_key = np.frombuffer(os.urandom(32), np.uint64).tolist()
cdef object default_clock = time.time
cdef ArmIndex NO_ARMS = ArmIndex((), 0, np.empty((0, 2)), np.empty(0, np.int64), ())

cdef enum:
    VISIBILITY_LASTS = 100  # updates, in a process that makes no choices. One that does estimates it for each
    DRAWS_AT_ONCE = 20_000  # of an arm's score, between which other threads and Ctrl-C get their turn
    MOST_DRAWS = 1_000_000_000  # of an arm's score in one call, which take about ten seconds
    SPARE_SUCCESSES = 20

# A request ages the evidence only once this much time has passed: a 64th of the shortest scale of waits, or so small a
# share of the half-life that decay is within 0.01%.
cdef double LONGEST_TICK = 1.0 / 256, TICK_IN_HALF_LIVES = 1e-4


cpdef bint has_too_many_successes(double successes, double trials) noexcept:
    """A fifth more, and a few besides, may only have come ahead of their trials from another worker."""
    return successes > 1.2 * trials + SPARE_SUCCESSES


def fork_count():
    """It is higher in a child than in its parent, even where a server forks without telling Python."""
    return forks


cdef inline int get_ready(Engine engine) except -1:
    engine._is_used = True
    if engine.ready_at != forks:
        engine._get_ready()
    return 0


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


cdef class Engine:
    def __cinit__(self):
        self.arm_index, self.forks, self.width = NO_ARMS, forks, BINARY_WIDTH

    def __dealloc__(self):
        PyMem_Free(self.shares)
        PyMem_Free(self.visibility)
        PyMem_Free(self.own_stream)

    def _configure(self, Family family, Layout layout not None, bint is_binary, double delay, clock, key):
        """Once, before anything else. A `key` of 32 bytes gives it a stream of its own."""
        cdef uint64_t[4] words
        cdef double half_life = layout.half_life
        if self.totals is not None or (key is not None and len(<bytes?>key) != sizeof(words)):
            raise ValueError("the bandit is set up already, or its key is not 32 bytes")
        cdef Table totals = new_table(layout, NO_ARMS, NAN)
        totals.keep_swings()
        self.set_tables(totals, totals)
        self.posteriors.family, self._is_binary, self._clock = family, is_binary, clock
        self._layout, self.width = layout, layout.width
        self._half_life, self._delay, self.is_timed = half_life, delay, half_life > 0
        self.tick = smaller(LONGEST_TICK, TICK_IN_HALF_LIVES * half_life) if half_life else LONGEST_TICK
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
        """Fill in the posteriors."""
        raise NotImplementedError

    cdef void note(self, Py_ssize_t arm, const Update* update, double weight, double settled) noexcept:
        """Take in what an arm's statistics do not hold of an update. `settled` is how many trials it adds so far."""

    cdef void invalidate(self, bint is_replaced) noexcept:
        """The rows have aged, or been replaced."""
        self.has_posteriors = self.has_shares = self.has_weights = self.has_given_probability = False

    cdef void be_exact(self, bint is_firm) noexcept:
        """Depend on the rows alone; but unless it `is_firm`, stand by any probability that has just been given."""

    cdef double appeal(self, Py_ssize_t arm, const Update* update) noexcept:
        """What the arm is expected to earn from these visitors, over what it earns from any."""
        return 1

    cdef int keep_hours(self, double moment, bint is_dated) except -1:
        """Some trials of this moment are about to be recorded."""
        return 0

    cdef int match(self, double rewards, double moment) except -1:
        """So many late rewards of a live arm have been recorded, for trials of this moment or of none that is known."""
        return 0

    def _get_ready(self):
        """Called before the first request in each process, and after `_is_ready` is cleared. It must set that."""
        self._is_ready = True

    def _look_for_arms(self):
        """Called when a request names an unknown arm."""

    @property
    def _is_ready(self):
        return self.ready_at == forks

    @_is_ready.setter
    def _is_ready(self, bint value):
        self.ready_at = forks if value else 0

    cdef void set_tables(self, Table totals, Table news) noexcept:
        self.totals, self.news, self.known = totals, news, totals.rows
        self.unsent = NULL if news is None or news is totals else news.rows

    cdef double read_clock(self, bint is_needed) except? -1:
        if not is_needed:
            return NAN
        if self._clock is default_clock:
            return wall_clock()
        cdef double reading
        given = self._clock()
        try:
            reading = given
        except (TypeError, OverflowError):
            raise TypeError(f"clock must give a number, as time.time does, not {given!r:.80}") from None
        if not isfinite(reading):
            raise ValueError(f"the clock gave {reading}")
        return reading

    cdef int catch_up(self, double reading, bint exactly) except -1:
        """Allow for a fork, and for time that has passed. It never moves back, and in requests only by ticks."""
        if self.known == NULL:
            raise ValueError("the bandit has not been set up")
        if self.forks != forks:  # the parent will send its news
            self.forks, self._is_changed = forks, False
            self.set_tables(self.totals, None)
        if isnan(reading):
            return 0
        cdef double now = self.totals.time
        if fabs(reading - now) <= (0 if exactly else self.tick):
            return 0
        if not isnan(now):
            check_reading(now, reading, self._half_life, "the bandit's own time")
        if not reading <= now:
            self.totals.age_to(reading)
            if self.unsent != NULL:
                self.news.age_to(reading)
            self.invalidate(False)
        return 0

    cdef int settle(self, double* trials) except -1:
        """Each live arm's trials, less what is pending."""
        cdef const ArmStatistics* stats
        cdef Py_ssize_t arm
        if self.arm_index.live == 0:
            raise ValueError("the bandit has no arms yet; add them with add_arm")
        if self.is_waiting and not self.has_weights:
            weigh_waits(self.known, len(self.arm_index.names) + 1, self.width, self._delay, self.weights)
            self.has_weights = True
        for arm in range(self.arm_index.live):
            stats = statistics_of(self, arm)
            trials[arm] = stats.trials
            if self.is_waiting:
                trials[arm] = settled_trials(stats, self.weights, count_rewards(stats, self.width))
        return 0

    cdef int expose(self, double* trials) except -1:
        """The same, with each worth only as much as its slot is seen."""
        cdef Py_ssize_t positions = self.totals.positions, arm
        cdef double counted
        Engine.settle(self, trials)
        if positions == 0:
            return 0
        Engine.find_visibility(self)
        for arm in range(self.arm_index.live):
            counted = statistics_of(self, arm).trials
            if counted > 0:
                trials[arm] *= exposure(counted, slots_of(self, arm), positions, self.visibility) / counted
        return 0

    cdef void find_visibility(self) noexcept:
        cdef Py_ssize_t positions = self.totals.positions, arms = self.totals.count - 1, arm
        cdef double rewards = 0, size = 0
        self.typical_reward = 1
        if not self._is_binary:
            for arm in range(arms):
                rewards += count_rewards(statistics_of(self, arm), self.width)
                size += fabs(total_reward(statistics_of(self, arm), self.width))
            self.typical_reward = size / rewards if size > 0 else 1
        estimate_visibility(slots_of(self, 0), arms, positions, self.typical_reward, self.visibility)
        self.visibility_lasts = VISIBILITY_LASTS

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

    cdef int learn(self, arm, const Update* update, when, position) except -1:
        cdef double moment = NAN if when is None else moment_of(when)
        cdef Py_ssize_t slot = -1 if position is None else position_of(position), place
        cdef bint is_needed = self._half_life or update.deferred or when is not None
        cdef bint is_dated = when is not None and not update.is_late, was_changed, must_warn
        cdef double trials, successes
        cdef ArmIndex arm_index
        get_ready(self)
        cdef double reading = Engine.read_clock(self, is_needed or self._clock is not default_clock)
        if when is not None:
            check_reading(moment, reading, self._half_life, "when")
        cdef double hour_mark = reading  # the time by which the trials are put in an hour
        if is_dated:
            hour_mark = moment
        elif isnan(reading):
            hour_mark = whole_seconds(NULL)  # which is far cheaper to read than the precise time
        if not is_needed:
            reading = NAN
        while True:
            with critical_section(self):
                arm_index = self.arm_index
                place = arm_index.place_of(arm)
                if place >= 0:
                    if arm_index is not self.arm_index:  # finding a name can run Python
                        continue
                    Engine.catch_up(self, reading, False)
                    if not 0 <= hour_mark - self.hour_start < SECONDS_IN_HOUR:
                        self.keep_hours(hour_mark, is_dated)
                    record(self, arm, place, slot, update, moment, reading)
                    was_changed, self._is_changed = self._is_changed, True
                    must_warn = False
                    if update.is_late and self._is_alone and self._is_binary:
                        trials, successes = statistics_of(self, place).trials, statistics_of(self, place).events
                        # With hardly any trials, it may be a worker that only takes rewards and has yet to share.
                        must_warn = trials >= SPARE_SUCCESSES and has_too_many_successes(successes, trials)
                    notify = None if was_changed else self._on_change
                    break
            self._look_for_arms()
            self._arm_index_now().require(arm)
        if notify is not None:
            notify(self)
        if must_warn:
            self._warn()
        return 0

    cdef object choose_one(self, const double* context):
        get_ready(self)
        cdef double reading = Engine.read_clock(self, self._half_life or self.is_waiting)
        cdef Py_ssize_t chosen = 0, line
        cdef double floor
        with critical_section(self):
            for line in range(8):  # one of many bandits is out of the cache, and these would be missed one by one
                prefetch(self.posteriors.shape + 8 * line)
            Engine.catch_up(self, reading, False)
            self.derive(context)
            floor = smaller(self._min_share, 1.0 / self.arm_index.live)
            draw_slate(stream_for(self), &self.posteriors, floor, 1, &chosen)
            return self.arm_index.names[chosen]

    cdef object select(self, Request request, among, key):
        """A slate's names, or None; and their probabilities, or with no slate every live arm's, or None."""
        get_ready(self)
        cdef uint64_t key_hash = 0 if key is None else stable_hash(key, self._salt)
        cdef ArmIndex arm_index
        cdef Selection found
        cdef double reading
        cdef Py_ssize_t place
        while True:
            with critical_section(self):
                arm_index = self.arm_index
            found = open_selection(arm_index.live)
            try:
                if among is not None:
                    try:
                        found.count = arm_index.eligible(among, found.places, found.seen)
                    except ValueError:
                        self._look_for_arms()
                        if self._arm_index_now() is arm_index or not hasattr(among, "__len__"):  # an iterator is spent
                            raise
                        continue
                if <double>request.draws * found.count > MOST_DRAWS:
                    raise ValueError(f"{found.count:,} arms allow at most {MOST_DRAWS // found.count:,} draws")
                if request.slate_size > found.count > 0:
                    raise ValueError(f"a slate of {request.slate_size} needs more arms than the {found.count} eligible")
                reading = Engine.read_clock(self, self._half_life or self.is_waiting)
                with critical_section(self):
                    if arm_index is not self.arm_index:
                        continue
                    Engine.catch_up(self, reading, request.slate_size == 0)
                    self.fill(&found, request, among is not None, key is not None, key_hash)
                if request.slate_size > 1 and request.draws > 0:
                    self.estimate_later_places(&found, request)
                if request.slate_size == 0:
                    shares = np.zeros(arm_index.live)
                    for place in range(found.count):
                        shares[found.places[place]] = found.shares[place]
                    return None, shares
                return (
                    [arm_index.names[found.places[found.slate[place]]] for place in range(request.slate_size)],
                    None if request.draws < 0 else [found.shares[place] for place in range(request.slate_size)])
            finally:
                PyMem_Free(found.storage)

    cdef int fill(self, Selection* found, Request request, bint is_some, bint is_keyed, uint64_t key_hash) except -1:
        if is_keyed or request.slate_size == 0:
            self.be_exact(is_keyed)
        self.derive(request.context)
        cdef Posteriors arms = self.posteriors
        cdef double floor = smaller(self._min_share, 1.0 / found.count)
        cdef Py_ssize_t i
        if is_some or request.draws > 0:  # further slates are drawn from this copy, while other requests go on
            arms = posteriors_in(found.storage, arms.family, found.count)
            gather(&self.posteriors, found.places, &arms)
        found.arms, found.floor = arms, floor
        if is_keyed:
            for i in range(found.count):
                found.names[i] = self.arm_index.hashes[found.places[i]]
            hash_slate(key_hash, found.names, &arms, floor, request.slate_size, found.slate)
        elif request.slate_size:
            draw_slate(stream_for(self), &arms, floor, request.slate_size, found.slate)
        if request.draws < 0:
            return 0
        if is_some:
            check_shares(find_shares(&arms, floor, found.shares))
        else:
            if not self.has_shares:
                check_shares(find_shares(&arms, floor, self.shares))
            memcpy(found.shares, self.shares, found.count * sizeof(double))
        self.has_shares, self.has_given_probability = self.has_shares or not is_some, True
        if request.slate_size:
            found.shares[0] = found.shares[found.slate[0]]
        return 0

    cdef int estimate_later_places(self, Selection* found, Request request) except -1:
        """The chance that each of a slate's arms has of its place, from further slates and this one.

        Counting this one makes the reciprocal all but unbiased, and that is what weights are made of.
        """
        cdef Py_ssize_t left = request.draws, draws, place
        for place in range(1, request.slate_size):
            found.shares[place] = 1
        while True:
            draws = min(left, DRAWS_AT_ONCE // found.count + 1)
            with critical_section(self):
                count_places(
                    stream_for(self), &found.arms, found.floor, request.slate_size, found.slate, draws,
                    found.other_slate, found.shares)
            left -= draws
            if left == 0:
                break
            with nogil:
                pass
            PyErr_CheckSignals()
        for place in range(1, request.slate_size):
            found.shares[place] /= request.draws + 1
        return 0

    cdef object list_posteriors(self, const double* context):
        """The arm index, and a row for each live arm: its posterior's parameters, and from the fifth, its prior's."""
        cdef double[:, ::1] rows
        cdef ArmIndex arm_index
        cdef double reading
        cdef Py_ssize_t arm
        get_ready(self)
        while True:
            with critical_section(self):
                arm_index = self.arm_index
            rows, reading = np.zeros((arm_index.live, 8)), Engine.read_clock(self, self._half_life or self.is_waiting)
            with critical_section(self):
                if arm_index is not self.arm_index:
                    continue
                Engine.catch_up(self, reading, True)
                self.be_exact(False)
                self.derive(context)
                for arm in range(arm_index.live):
                    get_parameters(&self.posteriors, arm, &rows[arm, 0])
                    self.describe_prior(arm, &rows[arm, 4])
            return arm_index, rows.base

    @property
    def arms(self):
        """The arms that can be chosen, in the order of `posterior` and `allocation`."""
        get_ready(self)
        cdef ArmIndex arm_index = self._arm_index_now()
        return arm_index.names[:arm_index.live]

    def _arm_index_now(self):
        with critical_section(self):
            return self.arm_index

    def _counts(self):
        """Each arm's trials and total reward, by its name; and how far they are dated ahead of the clock."""
        cdef double reading = Engine.read_clock(self, self.is_timed)
        cdef Py_ssize_t arm
        cdef Table table
        with critical_section(self):
            Engine.catch_up(self, reading, True)
            table = new_table(self._layout, self.arm_index, NAN)
            table.add_table(self.totals, False)
        cdef const ArmStatistics* stats
        counts = {}
        for arm in range(table.count - 1):
            stats = <const ArmStatistics*>(table.rows + (arm + 1) * self.width)
            counts[table.arm_index.names[arm]] = stats.trials, total_reward(stats, self.width)
        return counts, table.time - reading

    def _visibility(self):
        cdef Py_ssize_t position
        get_ready(self)
        with critical_section(self):
            if self.totals is not None and self.totals.positions:
                Engine.find_visibility(self)
                return [self.visibility[position] for position in range(self.totals.positions)]
        return []

    def _seal(self, str earlier, int64_t stamp):
        """Take the news. Returns it packed, on top of what was sealed `earlier`, or None if there is none."""
        cdef double reading = Engine.read_clock(self, self.is_timed)
        cdef Table table = new_table(self._layout, self._arm_index_now(), NAN)
        if earlier is not None:
            table.add_packed(earlier, False, NAN)
        with critical_section(self):
            Engine.catch_up(self, reading, True)
            if not self._is_changed:
                return None
            table.add_table(self.news, False)
            self.set_tables(self.totals, None)
            self._is_changed = False
            self.be_exact(True)
        return table.packed(stamp)

    def _packed_swings(self):
        """The record of swings, or None if no hour has begun."""
        with critical_section(self):
            if self.totals is None or (<const Periods*>self.totals.swings).hour == 0:
                return None
            return self.totals.packed_swings()

    def _install(self, ArmIndex arm_index not None, parts, str swings, double min_share, bint is_shared, bint is_first):
        """Take up these arms; and unless `parts` is None, the sum of that packed evidence, with the news on top.

        A record of `swings` stands if it is further on than ours, or as far on and `is_shared`. If this `is_first` word
        of the shared state, then the news is newer than any deletion in it. Returns a time that some part had from
        another clock, or NaN.
        """
        if self.totals is None:
            raise ValueError("the bandit has not been set up")
        cdef double reading = Engine.read_clock(self, self.is_timed or parts is not None)
        cdef Table totals = new_table(self._layout, arm_index, NAN), news = None, swing_table = None
        cdef Py_ssize_t row
        cdef const ArmStatistics* stats
        totals.keep_swings()
        for text in parts or ():
            totals.add_packed(text, False, reading)
        for row in range(1, totals.count):
            stats = <const ArmStatistics*>(totals.rows + row * self.width)
            if larger(stats.trials, stats.events) > MOST_TRIALS:
                raise ValueError(f"arm {arm_index.names[row - 1]!r} would pass the limit of {MOST_TRIALS:g} trials")
        if swings is not None:
            swing_table = new_table(self._layout, arm_index, NAN)
            swing_table.keep_swings()
            swing_table.unpack_swings(swings, reading)
        cdef bint is_timed = self.is_timed or not isnan(totals.time)
        if not is_timed:
            reading = NAN
        elif totals.time > reading:
            reading = totals.time
        cdef double* shares = <double*>PyMem_Calloc((1 + POSTERIOR_DOUBLES + WORK_DOUBLES) * arm_index.live + 1, 8)
        cdef double* visibility = NULL
        try:
            with critical_section(self):
                Engine.catch_up(self, reading, True)
                if self._is_changed and (parts is not None or self.news is not self.totals):
                    news = new_table(self._layout, arm_index, NAN)
                    news.add_table(self.news, is_first)
                if parts is None:
                    totals.add_table(self.totals, False)
                    news = totals if self.news is self.totals else news
                elif news is not None:
                    totals.add_table(news, False)
                totals.age_to(self.totals.time)
                totals.take_swings(self.totals, True)
                if swing_table is not None:
                    totals.take_swings(swing_table, is_shared)
                visibility = <double*>PyMem_Malloc((totals.positions + 1) * sizeof(double))
                if shares == NULL or visibility == NULL:
                    raise MemoryError
                self.make_room(arm_index.live)
                self.set_tables(totals, news)
                # The old arrays and arms are swapped out, so that they are freed outside the critical section.
                self.shares, shares = shares, self.shares
                self.visibility, visibility = visibility, self.visibility
                self.posteriors = posteriors_in(self.shares + arm_index.live, self.posteriors.family, arm_index.live)
                self.workspace = self.shares + (1 + POSTERIOR_DOUBLES) * arm_index.live
                self.arm_index, arm_index = arm_index, self.arm_index
                self._min_share = min_share
                self.is_timed, self.visibility_lasts, self.hour_start = is_timed, 0, NAN
                self.is_waiting = self._delay > 0 or (<ArmStatistics*>self.known).trials != 0
                self.invalidate(True)
        finally:
            PyMem_Free(shares)
            PyMem_Free(visibility)
        return totals.other_time

    def _keep_hours(self):
        """For a bandit that is given evidence by others, and not by requests."""
        cdef double reading = Engine.read_clock(self, True)
        with critical_section(self):
            Engine.catch_up(self, reading if self.is_timed else NAN, True)
            self.keep_hours(reading, False)
