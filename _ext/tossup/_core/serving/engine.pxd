from libc.stdint cimport uint64_t

from tossup._core.sampling.sampler cimport Stream
from tossup._core.serving.lineup cimport Lineup
from tossup._core.serving.requests cimport Report, Request, Selection
from tossup._core.serving.tally cimport SCALES, Tally
from tossup._core.serving.thompson cimport Contenders


cdef class Engine:
    cdef Lineup lineup
    cdef Py_ssize_t width
    cdef double* known  # a row of delays, and then one for each arm
    cdef double* unsent  # the part that this process has gathered since it was last taken; NULL for none, or for all
    cdef bint is_all_unsent
    cdef double* shares
    cdef Contenders contenders
    cdef bint has_contenders, has_shares, has_weights
    cdef bint has_promised  # whether a probability has been given since the evidence changed
    cdef bint is_timed  # whether the rows depend on the time
    cdef bint is_waiting  # whether pending trials are discounted
    cdef readonly bint _is_changed  # whether anything is unsent
    cdef double now, tick
    cdef Stream* own_stream
    cdef unsigned long forks
    cdef readonly bint _is_binary
    cdef readonly double _half_life, _delay
    cdef readonly double _min_share
    cdef public uint64_t _salt
    cdef public bint _is_alone
    cdef readonly object _clock
    cdef public object _changes, _key
    cdef double weights[SCALES]  # of the waits

    # What a policy provides. All are called within the critical section.
    cdef int make_room(self, Py_ssize_t live) except -1
    cdef void describe_prior(self, Py_ssize_t arm, double* out) noexcept
    cdef int derive(self, const double* context) except -1
    cdef void note(self, Py_ssize_t arm, const Report* report, double weight, double settled) noexcept
    cdef void invalidate(self, bint is_replaced) noexcept
    cdef void be_exact(self, bint is_firm) noexcept

    cdef double read_clock(self, bint is_needed) except? -1
    cdef int catch_up(self, double reading, bint exactly) except -1
    cdef int settle(self, double* trials) except -1
    cdef double reward_of(self, arm, reward) except? -1
    cdef int learn(self, arm, const Report* report, when) except -1
    cdef void drop_unsent(self) noexcept
    cdef object choose_one(self, const double* context)
    cdef object select(self, Request request, among, key)
    cdef int fill(self, Selection* found, Request request, bint is_some, bint is_keyed, uint64_t luck) except -1
    cdef object posteriors(self, const double* context)


cdef inline Tally* tally_of(Engine engine, Py_ssize_t arm) noexcept:
    return <Tally*>(engine.known + (arm + 1) * engine.width)
