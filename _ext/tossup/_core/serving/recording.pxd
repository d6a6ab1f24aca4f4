# Adding one call's evidence to a live bandit. Only `engine` uses it, within its critical section.
#
# Evidence goes into two tables: the totals, from which the bandit chooses, and the news, which it has yet to share.
# Until a bandit first shares, those are one table.

from cpython.mem cimport PyMem_Realloc
from libc.math cimport M_LN2, exp2, fabs, isnan

from tossup._core.serving.engine cimport Engine, statistics_of
from tossup._core.serving.evidence cimport MOST_TRIALS, Table, new_table
from tossup._core.serving.positions cimport Slot
from tossup._core.serving.requests cimport Update
from tossup._core.serving.arm_statistics cimport BINARY_WIDTH, SCALES, ArmStatistics, add_reward
from tossup._core.serving.waits cimport find_still_waiting, record_delay
from tossup._core.vecmath cimport larger


cdef inline Py_ssize_t count_tables(Engine engine) noexcept:
    return 1 if engine.unsent == NULL else 2


cdef inline int record_position(
    Engine engine, Py_ssize_t place, Py_ssize_t position, Update* update, double weight
) except -1:
    """It also scales the update's trials down to what was seen of them."""
    cdef double* visibility
    cdef double earned = update.successes, appeal = engine.appeal(place, update)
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
    for i in range(update.count):
        earned += fabs(update.rewards[i])
    for i in range(count_tables(engine)):
        table = engine.news if i else engine.totals
        slot = &table.slots[(place + 1) * table.positions + position]
        slot.trials += weight * update.trials
        slot.appeal += weight * update.trials * appeal
        slot.seen += weight * update.trials * seen
        slot.earned += weight * earned
    update.trials, update.deferred = seen * update.trials, seen * update.deferred
    return 0


cdef inline int record(
    Engine engine, arm, Py_ssize_t place, Py_ssize_t position, const Update* update, double moment, double reading
) except -1:
    """`moment` is that of the trials, and `reading` the clock's; either may be NaN. `position` is -1 for none."""
    cdef double age = larger(reading - moment, 0), lead = larger(reading - engine.totals.time, 0)
    cdef bint is_dated = not isnan(moment)
    cdef ArmStatistics* stats = statistics_of(engine, place)
    cdef double[SCALES] waiting
    cdef double weight = 1, events = update.successes
    cdef Py_ssize_t i, side
    for i in range(update.count):
        events += update.rewards[i] != 0
    if engine._half_life:
        weight = exp2((lead - age) / engine._half_life)
        if update.is_late and events and not is_dated:
            if not engine._delay:
                raise ValueError(
                    f"arm {arm!r} got a late reward, which must fade with its trial; pass the trial's time as when=")
            # This is the mean share that decay leaves over an exponential wait.
            weight /= (1 + M_LN2 * engine._delay / engine._half_life)
    cdef double total = stats.events + weight * events, trials = stats.trials + weight * update.trials
    # With decay, the trial and its reward may have been stamped a moment apart.
    if update.is_late and not update.may_precede_trials and total > trials * (1.001 if engine._half_life else 1):
        raise ValueError(
            f"arm {arm!r} would have {total:.15g} successes in {trials:.15g} trials; successes cannot exceed trials")
    if update.is_late and events and position < 0 and engine.totals.positions > 1:
        raise ValueError(f"arm {arm!r} got a late reward, and this bandit has slots; pass the trial's as position=")
    if larger(total, trials) > MOST_TRIALS:
        raise ValueError(f"arm {arm!r} would pass the limit of {MOST_TRIALS:g} trials")

    if engine.news is None:
        engine.set_tables(engine.totals, new_table(engine._layout, engine.arm_index, engine.totals.time))
    cdef Update as_seen
    cdef const Update* noted = update
    if position >= 0:
        as_seen, noted = update[0], &as_seen
        record_position(engine, place, position, &as_seen, weight)
    if update.deferred and age:
        find_still_waiting(age, waiting)
    for side in range(count_tables(engine)):
        stats = <ArmStatistics*>((engine.unsent if side else engine.known) + (place + 1) * engine.width)
        stats.trials += weight * update.trials
        if update.deferred:
            stats.deferred += weight * update.deferred
            for i in range(SCALES):
                stats.waits[i] += weight * update.deferred * (waiting[i] if age else 1)
        if engine.width == BINARY_WIDTH:
            stats.events += weight * events
        else:
            for i in range(update.count):
                add_reward(stats, update.rewards[i], weight)
        if update.is_late and is_dated and events:
            record_delay(<ArmStatistics*>(engine.unsent if side else engine.known), age, weight * events)
            engine.has_weights, engine.is_waiting = False, True
    engine.is_timed |= update.deferred > 0
    engine.has_posteriors = engine.has_shares = engine.has_given_probability = False
    if update.is_late and events and place < engine.arm_index.live:
        engine.match(weight * events, moment)
    cdef double pending = noted.deferred if engine.is_waiting else 0
    engine.note(place, noted, weight, weight * (noted.trials - pending))
    return 0
