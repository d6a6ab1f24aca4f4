from libc.stdint cimport uint64_t

from tossup._core.sampling.sampler cimport Stream
from tossup._core.serving.evidence cimport Layout, Table
from tossup._core.serving.arm_index cimport ArmIndex
from tossup._core.serving.positions cimport Slot
from tossup._core.serving.requests cimport Update, Request, Selection
from tossup._core.serving.arm_statistics cimport SCALES, ArmStatistics
from tossup._core.serving.thompson cimport Posteriors


cdef enum:
    WORK_DOUBLES = 10


cdef class Engine:
    cdef ArmIndex arm_index
    cdef readonly Layout _layout
    cdef Py_ssize_t width
    cdef Table totals  # all the evidence that it knows
    cdef Table news  # the part that has come since it was last sealed: None, or the totals themselves, or another
    cdef double* known  # the rows of the totals
    cdef double* unsent  # those of the news, if that is another table; or NULL
    cdef double* shares  # for each live arm. The posteriors and the workspace follow them
    cdef double* workspace  # WORK_DOUBLES for each live arm, for the policy
    cdef double* visibility  # of each position
    cdef double typical_reward  # its size, when the visibility was last estimated
    cdef Py_ssize_t visibility_lasts  # the updates that may still use it
    cdef Posteriors posteriors
    cdef bint has_posteriors, has_shares, has_weights
    cdef bint has_given_probability  # whether a probability has been given since the evidence changed
    cdef bint is_timed  # whether the rows depend on the time
    cdef bint is_waiting  # whether pending trials are discounted
    cdef readonly bint _is_changed  # whether there is any news
    cdef double tick
    cdef double hour_start  # of the hour for which `keep_hours` has nothing more to do; or NaN
    cdef Stream* own_stream
    cdef unsigned long forks  # the count of them in the process that gathered the news
    cdef unsigned long ready_at  # that in the process for which `_get_ready` was last called; or 0 if it is due
    cdef readonly bint _is_binary
    cdef readonly double _half_life, _delay
    cdef readonly double _min_share
    cdef public uint64_t _salt
    cdef public bint _is_alone
    cdef readonly object _clock
    cdef public bint _is_used  # set by every request, for whoever frees cold bandits
    cdef public object _on_change  # None, or what to call with the bandit when it first has news
    cdef double weights[SCALES]  # of the waits

    # What a policy provides. All are called within the critical section.
    cdef int make_room(self, Py_ssize_t live) except -1
    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept
    cdef int derive(self, const double* context) except -1
    cdef void note(self, Py_ssize_t arm, const Update* update, double weight, double settled) noexcept
    cdef void invalidate(self, bint is_replaced) noexcept
    cdef void be_exact(self, bint is_firm) noexcept
    cdef double appeal(self, Py_ssize_t arm, const Update* update) noexcept
    cdef int keep_hours(self, double moment, bint is_dated) except -1
    cdef int match(self, double rewards, double moment) except -1

    cdef double read_clock(self, bint is_needed) except? -1
    cdef int catch_up(self, double reading, bint exactly) except -1
    cdef int settle(self, double* trials) except -1
    cdef int expose(self, double* trials) except -1
    cdef void find_visibility(self) noexcept
    cdef double reward_of(self, arm, reward) except? -1
    cdef int learn(self, arm, const Update* update, when, position) except -1
    cdef void set_tables(self, Table totals, Table news) noexcept
    cdef object choose_one(self, const double* context)
    cdef object select(self, Request request, among, key)
    cdef int fill(self, Selection* found, Request request, bint is_some, bint is_keyed, uint64_t key_hash) except -1
    cdef int estimate_later_places(self, Selection* found, Request request) except -1
    cdef object list_posteriors(self, const double* context)


cdef inline ArmStatistics* statistics_of(Engine engine, Py_ssize_t arm) noexcept:
    return <ArmStatistics*>(engine.known + (arm + 1) * engine.width)


cdef inline Slot* slots_of(Engine engine, Py_ssize_t arm) noexcept:
    return engine.totals.slots + (arm + 1) * engine.totals.positions
