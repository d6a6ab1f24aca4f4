# What a caller asks of a bandit, or tells it, once its arguments are read.

from cpython.mem cimport PyMem_Malloc
from cpython.number cimport PyNumber_Index
from libc.math cimport isfinite
from libc.stdint cimport uint64_t

from tossup._core.serving.choice cimport NO_MEMORY
from tossup._core.serving.positions cimport MOST_POSITIONS
from tossup._core.serving.thompson cimport POSTERIOR_DOUBLES, Posteriors


cdef struct Update:
    # One call's evidence.
    double trials, deferred  # all that it counts, and those whose rewards are still to come
    const double* rewards  # or NULL, for `successes`
    Py_ssize_t count
    double successes
    bint is_late  # whether its rewards are of earlier trials
    bint may_precede_trials  # whether those may have been counted by another worker
    const double* context  # for a policy that has one: a vector for each reward, or for all the trials


cdef struct Request:
    const double* context
    Py_ssize_t slate_size  # or 0 for the shares alone
    Py_ssize_t draws  # for the probabilities of later places, or -1 for no probabilities at all


cdef struct Selection:
    # A request's workspace. Each array has room for all the live arms.
    Py_ssize_t count  # of the eligible
    double* storage  # for their posteriors
    double* shares
    uint64_t* names
    Py_ssize_t* places  # theirs in the arm index
    Py_ssize_t* slate
    Py_ssize_t* other_slate
    char* seen
    Posteriors arms  # the eligible, as the slate was drawn from them
    double floor


cdef inline Update update_of_rewards(
    const double* rewards, Py_ssize_t count, bint counted, const double* context
) noexcept nogil:
    """One trial for each, unless those were `counted` before."""
    return Update(
        trials=0 if counted else count, deferred=0, rewards=rewards, count=count, successes=0, is_late=counted,
        may_precede_trials=True, context=context)


cdef inline int check_shares(int status) except -1:
    if status == NO_MEMORY:
        raise MemoryError
    if status:
        raise ValueError("the arms' posteriors are past the range that can be integrated")
    return 0


cdef inline Selection open_selection(Py_ssize_t live) except *:
    cdef double* storage = <double*>PyMem_Malloc((live + 1) * (POSTERIOR_DOUBLES + 6) * sizeof(double))
    cdef double* shares = storage + POSTERIOR_DOUBLES * live
    cdef Py_ssize_t* places = <Py_ssize_t*>(shares + 2 * live)
    cdef Py_ssize_t i
    if storage == NULL:
        raise MemoryError
    for i in range(live):
        places[i] = i
    cdef Selection found
    found.count, found.storage, found.shares, found.names = live, storage, shares, <uint64_t*>(shares + live)
    found.places, found.slate, found.other_slate = places, places + live, places + 2 * live
    found.seen = <char*>(places + 3 * live)
    return found


cdef inline double count_of(arm, count) except? -1:
    cdef double value
    try:
        value = count
    except (TypeError, OverflowError):
        raise TypeError(f"arm {arm!r}'s count must be one number, not {count!r}") from None
    if not (value >= 0 and isfinite(value)):
        raise ValueError(f"arm {arm!r} has the count {count!r}; counts must be finite, and cannot be negative")
    return value


cdef inline double moment_of(when) except? -1:
    try:
        return when
    except TypeError:
        raise TypeError(f"when must be one reading of the clock, such as time.time(), not {when!r:.80}") from None


cdef inline Py_ssize_t position_of(position) except -1:
    try:
        slot = PyNumber_Index(position)
    except TypeError:
        raise TypeError(f"position must be one whole number, counted from 0, not {position!r:.80}") from None
    if not 0 <= slot < MOST_POSITIONS:
        raise ValueError(f"position must be from 0 to {MOST_POSITIONS - 1}, not {position}")
    return slot


cdef inline Request slate_request(const double* context, places, draws) except *:
    if not 1 <= PyNumber_Index(places) <= 1_000_000:
        raise ValueError(f"k must be from 1 to the number of arms, not {places}")
    if draws is not None and not 1 <= PyNumber_Index(draws) <= 1_000_000:
        raise ValueError(f"draws must be from 1 to 1,000,000, not {draws}")
    return Request(context, places, -1 if draws is None else draws)
