"""The rows of a live bandit, its clock, and the requests that any policy serves.

Every read or change of the state is within `critical_section(self)`, which is a lock on free-threaded Python and the
GIL otherwise. Either would be let go by a call to Python, so the clock and the arm are read before the state is
touched.
"""

import os
import time

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.time cimport time as wall_clock
from cython cimport critical_section
from libc.math cimport M_LN2, NAN, exp2, fabs, isfinite, isnan
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from libc.time cimport time as whole_seconds

from tossup._core.family cimport Family
from tossup._core.sampling.sampler cimport Stream, seed_words
from tossup._core.serving.choice cimport count_places, draw_slate, find_shares, gather, hash_slate
from tossup._core.serving.evidence cimport MOST_REWARD, MOST_TRIALS, Layout, Table, check_reading, new_table
from tossup._core.serving.lineup cimport Lineup, stable_hash
from tossup._core.serving.positions cimport Slot, estimate_visibility, exposure
from tossup._core.serving.process cimport LOCAL_WORDS, Local, forks, getpid, local_memory, prefetch, watch_forks
from tossup._core.serving.requests cimport (
    Report, Request, Selection, check_shares, moment_of, open_selection, position_of,
)
from tossup._core.serving.swings cimport SECONDS_IN_HOUR, Periods
from tossup._core.serving.tally cimport BINARY_WIDTH, SCALES, Tally, add_reward, count_rewards, total_reward
from tossup._core.serving.thompson cimport CONTENDER_DOUBLES, Contenders, contenders_in, get_parameters
from tossup._core.serving.waits cimport find_still_waiting, record_delay, settled_trials, weigh_waits
from tossup._core.vecmath cimport larger, smaller

assert sizeof(Local) <= LOCAL_WORDS * sizeof(uint64_t)
watch_forks()

cdef uint64_t[4] process_key = np.frombuffer(os.urandom(32), np.uint64).tolist()
cdef object default_clock = time.time
cdef Lineup NO_ARMS = Lineup((), 0, np.empty((0, 2)), np.empty(0, np.int64), ())

cdef enum:
    VISIBILITY_LASTS = 100  # updates, in a process that makes no choices. One that does estimates it for each
    DRAWS_AT_ONCE = 20_000  # of an arm's score, between which other threads and Ctrl-C get their turn
    MOST_DRAWS = 1_000_000_000  # of an arm's score in one call, which take about ten seconds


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


cdef int record_position(
    Engine engine, Py_ssize_t place, Py_ssize_t position, Report* report, double weight
) except -1:
    """It also scales the report's trials down to what was seen of them."""
    cdef double* visibility
    cdef double earned = report.successes, appeal = engine.appeal(place, report)
    cdef Table table
    cdef Slot* slot
    cdef Py_ssize_t i
    if position >= engine.totals.positions:
        visibility = <double*>PyMem_Realloc(engine.visibility, (position + 1) * sizeof(double))
        if visibility == NULL:
            raise MemoryError
        engine.visibility, engine.visibility_lasts = visibility, 0
        engine.totals.make_room_for(position + 1)
    engine.news.make_room_for(position + 1)
    if engine.visibility_lasts <= 0:
        engine.find_visibility()
    engine.visibility_lasts -= 1
    cdef double seen = engine.visibility[position]
    for i in range(report.count):
        earned += fabs(report.rewards[i])
    for i in range(1 + (engine.unsent != NULL)):
        table = engine.news if i else engine.totals
        slot = &table.slots[(place + 1) * table.positions + position]
        slot.trials += weight * report.trials
        slot.appeal += weight * report.trials * appeal
        slot.seen += weight * report.trials * seen
        slot.earned += weight * earned
    report.trials, report.opened = seen * report.trials, seen * report.opened
    return 0


cdef inline int record(
    Engine engine, arm, Py_ssize_t place, Py_ssize_t position, const Report* report, double moment, double reading
) except -1:
    """`moment` is that of the trials, and `reading` the clock's; either may be NaN. `position` is -1 for none."""
    cdef double age = larger(reading - moment, 0), lead = larger(reading - engine.totals.time, 0)
    cdef bint is_dated = not isnan(moment)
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
    if report.is_late and events and position < 0 and engine.totals.positions > 1:
        raise ValueError(f"arm {arm!r} got a late reward, and this bandit has slots; pass the trial's as position=")
    if larger(total, trials) > MOST_TRIALS:
        raise ValueError(f"arm {arm!r} would pass the limit of {MOST_TRIALS:g} trials")

    if engine.news is None:
        engine.set_tables(engine.totals, new_table(engine._layout, engine.lineup, engine.totals.time))
    cdef Report as_seen
    cdef const Report* noted = report
    if position >= 0:
        as_seen, noted = report[0], &as_seen
        record_position(engine, place, position, &as_seen, weight)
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
    if report.is_late and events and place < engine.lineup.live:
        engine.match(weight * events, moment)
    engine.note(place, noted, weight, weight * (noted.trials - noted.opened * engine.is_waiting))
    return 0


cdef class Engine:
    def __cinit__(self):
        self.lineup, self.forks, self.width = NO_ARMS, forks, BINARY_WIDTH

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
        self.contenders.family, self._is_binary, self._clock = family, is_binary, clock
        self._layout, self.width = layout, layout.width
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

    cdef double appeal(self, Py_ssize_t arm, const Report* report) noexcept:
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
        cdef double reading = wall_clock() if self._clock is default_clock else self._clock()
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
                trials[arm] = settled_trials(tally, self.weights, count_rewards(tally, self.width))
        return 0

    cdef int expose(self, double* trials) except -1:
        """The same, with each worth only as much as its slot is seen."""
        cdef Py_ssize_t positions = self.totals.positions, arm
        cdef double counted
        Engine.settle(self, trials)
        if positions == 0:
            return 0
        Engine.find_visibility(self)
        for arm in range(self.lineup.live):
            counted = tally_of(self, arm).trials
            if counted > 0:
                trials[arm] *= exposure(counted, slots_of(self, arm), positions, self.visibility) / counted
        return 0

    cdef void find_visibility(self) noexcept:
        cdef Py_ssize_t positions = self.totals.positions, arms = self.totals.count - 1, arm
        cdef double rewards = 0, size = 0, typical = 1
        if not self._is_binary:
            for arm in range(arms):
                rewards += count_rewards(tally_of(self, arm), self.width)
                size += fabs(total_reward(tally_of(self, arm), self.width))
            typical = size / rewards if size > 0 else 1
        estimate_visibility(slots_of(self, 0), arms, positions, typical, self.visibility)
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

    cdef int learn(self, arm, const Report* report, when, position) except -1:
        cdef double moment = NAN if when is None else moment_of(when)
        cdef Py_ssize_t slot = -1 if position is None else position_of(position), place
        cdef bint is_needed = self._half_life or report.opened or when is not None
        cdef bint is_dated = when is not None and not report.is_late, was_changed, is_absurd
        cdef Lineup lineup
        get_ready(self)
        cdef double reading = Engine.read_clock(self, is_needed or self._clock is not default_clock)
        if when is not None:
            check_reading(moment, reading, self._half_life, "when")
        cdef double hour_mark = moment if is_dated else <double>whole_seconds(NULL) if isnan(reading) else reading
        reading = reading if is_needed else NAN
        while True:
            with critical_section(self):
                lineup = self.lineup
                place = lineup.place_of(arm)
                if place >= 0:
                    if lineup is not self.lineup:  # finding a name can run Python
                        continue
                    Engine.catch_up(self, reading, False)
                    if not 0 <= hour_mark - self.hour_start < SECONDS_IN_HOUR:
                        self.keep_hours(hour_mark, is_dated)
                    record(self, arm, place, slot, report, moment, reading)
                    was_changed, self._is_changed = self._is_changed, True
                    is_absurd = report.is_late and self._is_alone and self._is_binary and (
                        tally_of(self, place).events > 1.2 * tally_of(self, place).trials + 20 >= 44)
                    notify = None if was_changed else self._on_change
                    break
            self._look_for_arms()
            self._lineup_now().require(arm)
        if notify is not None:
            notify(self)
        if is_absurd:
            self._warn()
        return 0

    cdef object choose_one(self, const double* context):
        get_ready(self)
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
        get_ready(self)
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
                    try:
                        found.count = lineup.eligible(among, found.places, found.seen)
                    except ValueError:
                        self._look_for_arms()
                        if self._lineup_now() is lineup or not hasattr(among, "__len__"):  # an iterator is spent
                            raise
                        continue
                if <double>request.draws * found.count > MOST_DRAWS:
                    raise ValueError(f"{found.count:,} arms allow at most {MOST_DRAWS // found.count:,} draws")
                if request.places > found.count > 0:
                    raise ValueError(f"a slate of {request.places} needs more arms than the {found.count} eligible")
                reading = Engine.read_clock(self, self._half_life or self.is_waiting)
                with critical_section(self):
                    if lineup is not self.lineup:
                        continue
                    Engine.catch_up(self, reading, request.places == 0)
                    self.fill(&found, request, among is not None, key is not None, luck)
                if request.places > 1 and request.draws > 0:
                    self.estimate_later_places(&found, request)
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
        cdef double floor = smaller(self._min_share, 1.0 / found.count)
        cdef Py_ssize_t i
        if is_some or request.draws > 0:  # further slates are drawn from this copy, while other requests go on
            arms = contenders_in(found.storage, arms.family, found.count)
            gather(&self.contenders, found.places, &arms)
        found.arms, found.floor = arms, floor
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
            found.shares[0] = found.shares[found.slate[0]]
        return 0

    cdef int estimate_later_places(self, Selection* found, Request request) except -1:
        """The chance that each of a slate's arms has of its place, from further slates and this one.

        Counting this one makes the reciprocal all but unbiased, and that is what weights are made of.
        """
        cdef Py_ssize_t left = request.draws, draws, place
        for place in range(1, request.places):
            found.shares[place] = 1
        while True:
            draws = min(left, DRAWS_AT_ONCE // found.count + 1)
            with critical_section(self):
                count_places(
                    stream_for(self), &found.arms, found.floor, request.places, found.slate, draws, found.other_slate,
                    found.shares)
            left -= draws
            if left == 0:
                break
            with nogil:
                pass
            PyErr_CheckSignals()
        for place in range(1, request.places):
            found.shares[place] /= request.draws + 1
        return 0

    cdef object posteriors(self, const double* context):
        """The lineup, and a row for each live arm: its posterior's parameters, and from the fifth on, its prior's."""
        cdef double[:, ::1] rows
        cdef Lineup lineup
        cdef double reading
        cdef Py_ssize_t arm
        get_ready(self)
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
        get_ready(self)
        cdef Lineup lineup = self._lineup_now()
        return lineup.names[:lineup.live]

    def _lineup_now(self):
        with critical_section(self):
            return self.lineup

    def _counts(self):
        """Each arm's trials and total reward, by its name; and how far they are dated ahead of the clock."""
        cdef double reading = Engine.read_clock(self, self.is_timed)
        cdef Py_ssize_t arm
        cdef Table table
        with critical_section(self):
            Engine.catch_up(self, reading, True)
            table = new_table(self._layout, self.lineup, NAN)
            table.add_table(self.totals, False)
        cdef const Tally* tally
        counts = {}
        for arm in range(table.count - 1):
            tally = <const Tally*>(table.rows + (arm + 1) * self.width)
            counts[table.lineup.names[arm]] = tally.trials, total_reward(tally, self.width)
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
        cdef Table table = new_table(self._layout, self._lineup_now(), NAN)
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

    def _install(self, Lineup lineup not None, parts, str swings, double min_share, bint is_shared, bint is_first):
        """Take up these arms; and unless `parts` is None, the sum of that packed evidence, with the news on top.

        A record of `swings` stands if it is further on than ours, or as far on and `is_shared`. If this `is_first` word
        of the shared state, then the news is newer than any deletion in it. Returns a time that some part had from
        another clock, or NaN.
        """
        if self.totals is None:
            raise ValueError("the bandit has not been set up")
        cdef double reading = Engine.read_clock(self, self.is_timed or parts is not None)
        cdef Table totals = new_table(self._layout, lineup, NAN), news = None, record = None
        cdef Py_ssize_t row
        cdef const Tally* tally
        totals.keep_swings()
        for text in parts or ():
            totals.add_packed(text, False, reading)
        for row in range(1, totals.count):
            tally = <const Tally*>(totals.rows + row * self.width)
            if larger(tally.trials, tally.events) > MOST_TRIALS:
                raise ValueError(f"arm {lineup.names[row - 1]!r} would pass the limit of {MOST_TRIALS:g} trials")
        if swings is not None:
            record = new_table(self._layout, lineup, NAN)
            record.keep_swings()
            record.unpack_swings(swings, reading)
        cdef bint is_timed = self.is_timed or not isnan(totals.time)
        reading = NAN if not is_timed else totals.time if totals.time > reading else reading
        cdef double* shares = <double*>PyMem_Calloc((1 + CONTENDER_DOUBLES + WORK_DOUBLES) * lineup.live + 1, 8)
        cdef double* visibility = NULL
        try:
            with critical_section(self):
                Engine.catch_up(self, reading, True)
                if self._is_changed and (parts is not None or self.news is not self.totals):
                    news = new_table(self._layout, lineup, NAN)
                    news.add_table(self.news, is_first)
                if parts is None:
                    totals.add_table(self.totals, False)
                    news = totals if self.news is self.totals else news
                elif news is not None:
                    totals.add_table(news, False)
                totals.age_to(self.totals.time)
                totals.take_swings(self.totals, True)
                if record is not None:
                    totals.take_swings(record, is_shared)
                visibility = <double*>PyMem_Malloc((totals.positions + 1) * sizeof(double))
                if shares == NULL or visibility == NULL:
                    raise MemoryError
                self.make_room(lineup.live)
                self.set_tables(totals, news)
                self.shares, shares, self.visibility, visibility = shares, self.shares, visibility, self.visibility
                self.contenders = contenders_in(self.shares + lineup.live, self.contenders.family, lineup.live)
                self.workspace = self.shares + (1 + CONTENDER_DOUBLES) * lineup.live
                self.lineup, lineup, self._min_share = lineup, self.lineup, min_share
                self.is_timed, self.visibility_lasts, self.hour_start = is_timed, 0, NAN
                self.is_waiting = self._delay or (<Tally*>self.known).trials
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
