"""A bandit's rows as a table: one of delays, and then a tally for each arm. Python adds and ages stored ones here."""

from libc.math cimport exp2, fabs

from tossup._core.serving cimport tally
from tossup._core.serving.moments cimport origin_at, shape_within
from tossup._core.serving.regression cimport Shape
from tossup._core.serving.tally cimport SCALES, add_row, age_row, remove_row
from tossup._core.serving.waits cimport find_still_waiting
from tossup._core.vecmath cimport larger, smaller

TRIALS_LIMIT, REWARD_LIMIT = MOST_TRIALS, MOST_REWARD
BINARY_WIDTH, REAL_WIDTH = tally.BINARY_WIDTH, tally.REAL_WIDTH

cdef double UNIX_TIMES = 1e9  # a reading over this is taken to count from 1970, in seconds or in less


cdef void age_rows(double* rows, Py_ssize_t count, Py_ssize_t width, double age, double half_life) noexcept nogil:
    cdef double[SCALES] still_waiting
    cdef double kept = exp2(-age / half_life) if half_life else 1
    cdef Py_ssize_t row
    find_still_waiting(0, still_waiting)
    age_row(rows, width, kept, still_waiting)
    find_still_waiting(age, still_waiting)
    for row in range(1, count):
        age_row(rows + row * width, width, kept, still_waiting)


cdef int check_reading(double reading, double now, double half_life, str subject) except -1:
    """Unix times may be a day ahead, or 30% behind. Others have no known unit, and may be about their size ahead."""
    cdef double slack = 5e-5 * now if now > UNIX_TIMES else larger(fabs(now), smaller(10 * half_life, 1e6) + 100)
    if not (0.7 * now if now > UNIX_TIMES else -1e300) <= reading <= now + slack:
        raise ValueError(
            f"{subject} is {reading:.12g}, but the clock reads {now:.12g}; they must come from the same clock, in the "
            "same unit")
    return 0


cdef int check_table(const double[:, ::1] rows) except -1:
    cdef Py_ssize_t more = rows.shape[1] - tally.REAL_WIDTH
    cdef Shape shape = shape_within(more)
    if not (rows.shape[0] and more in (tally.BINARY_WIDTH - tally.REAL_WIDTH, 0, origin_at(shape) + shape.pitch)):
        raise ValueError("the arrays' shapes do not agree")
    return 0


def age(double[:, ::1] rows not None, double elapsed, double half_life):
    check_table(rows)
    age_rows(&rows[0, 0], rows.shape[0], rows.shape[1], elapsed, half_life)


def add(
    double[:, ::1] rows not None, const Py_ssize_t[::1] places not None, const double[:, ::1] more not None, bint remove
):
    """Add each of `more` to the row at its place, unless that is -1; or take away what was added."""
    cdef Py_ssize_t i
    check_table(rows)
    if places.shape[0] != more.shape[0] or more.shape[1] != rows.shape[1]:
        raise ValueError("the arrays' shapes do not agree")
    for i in range(places.shape[0]):
        if remove and 0 <= places[i] < rows.shape[0]:
            remove_row(&rows[places[i], 0], &more[i, 0], rows.shape[1])
        elif 0 <= places[i] < rows.shape[0]:
            add_row(&rows[places[i], 0], &more[i, 0], rows.shape[1])


def check_time(double stored, double now, double half_life):
    check_reading(stored, now, half_life, "the stored time")
