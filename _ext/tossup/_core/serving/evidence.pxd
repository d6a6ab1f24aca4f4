from cython cimport final, no_gc
from libc.stdint cimport int64_t

from tossup._core.serving.arm_index cimport ArmIndex
from tossup._core.serving.positions cimport Slot


cdef extern from *:
    """
    #define TOSSUP_MOST_TRIALS 9e11
    #define TOSSUP_MOST_REWARD 1e90
    """
    const double MOST_TRIALS "TOSSUP_MOST_TRIALS"  # with the prior, within the integrator's range
    const double MOST_REWARD "TOSSUP_MOST_REWARD"


@final
cdef class Layout:
    cdef readonly Py_ssize_t width
    cdef readonly double half_life
    cdef Py_ssize_t[::1] columns  # those of a row that are stored


@final
@no_gc
cdef class Table:
    cdef Layout layout
    cdef ArmIndex arm_index
    cdef Py_ssize_t count  # of rows: one that is no arm's, and then one for each arm
    cdef double* rows  # the first holds the delays, and the rest are statistics
    cdef Slot* slots  # `positions` for each row
    cdef Py_ssize_t positions
    cdef double* swings  # SWING_DOUBLES for each row; or NULL in a table that is only part of the evidence
    cdef double time  # to which it has been aged; or NaN, if it never has
    cdef double other_time  # that of some part that came from another clock; or NaN

    cdef int make_room_for(self, Py_ssize_t positions) except -1
    cdef int keep_swings(self) except -1
    cdef void age_to(self, double time) noexcept
    cdef int add_table(self, Table other, bint ignores_deletions) except -1
    cdef int add_packed(self, str text, bint remove, double reading) except -1
    cdef int take_swings(self, Table other, bint wins_ties) except -1
    cdef int unpack_swings(self, str text, double reading) except -1
    cdef str packed(self, int64_t stamp)
    cdef str packed_swings(self)


cdef Table new_table(Layout layout, ArmIndex arm_index, double time)
cdef int check_reading(double reading, double now, double half_life, str subject) except -1
