"""Evidence as a table, which adds and ages; and as packed text, in which form Python stores and sends it."""

from binascii import a2b_base64, b2a_base64

import numpy as np

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cython cimport final, no_gc
from libc.math cimport NAN, exp2, fabs, isnan
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from tossup._core.serving cimport arm_statistics
from tossup._core.serving.arm_index cimport ArmIndex
from tossup._core.serving.moments cimport origin_at
from tossup._core.serving.packing cimport (
    MOST_VALUES, PREAMBLE_BYTES, Header, checksum, longest_row, read_row, write_row,
)
from tossup._core.serving.positions cimport MOST_POSITIONS, SLOT_DOUBLES, Slot
from tossup._core.serving.regression cimport Shape, shape_for
from tossup._core.serving.swings cimport FADING_DOUBLES, SWING_DOUBLES, Periods
from tossup._core.serving.arm_statistics cimport SCALES, ArmStatistics, add_row, age_row, remove_row
from tossup._core.serving.waits cimport find_still_waiting
from tossup._core.vecmath cimport larger, smaller

TRIALS_LIMIT, REWARD_LIMIT = MOST_TRIALS, MOST_REWARD
BINARY_WIDTH, REAL_WIDTH = arm_statistics.BINARY_WIDTH, arm_statistics.REAL_WIDTH

cdef double UNIX_TIMES = 1e9  # a reading over this is taken to count from 1970, in seconds or in less
cdef str DAMAGED = "some evidence does not match its checksum, or is not of this kind of bandit"


cdef bint is_same_clock(double reading, double now, double half_life) noexcept:
    """Unix times may be a day ahead, or 30% behind. Others have no known unit, and may be about their size ahead."""
    if now > UNIX_TIMES:
        return 0.7 * now <= reading <= now + 5e-5 * now
    return -1e300 <= reading <= now + larger(fabs(now), smaller(10 * half_life, 1e6) + 100)


cdef int check_reading(double reading, double now, double half_life, str subject) except -1:
    if not is_same_clock(reading, now, half_life):
        raise ValueError(
            f"{subject} is {reading:.12g}, but the clock reads {now:.12g}; they must come from the same clock, in the "
            "same unit")
    return 0


cdef void* allocate(Py_ssize_t doubles) except NULL:
    cdef void* memory = PyMem_Calloc(doubles, sizeof(double))
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline double share_kept(double age, double half_life) noexcept:
    return exp2(-age / half_life) if half_life else 1


cdef inline void fade(double* values, Py_ssize_t count, double kept) noexcept:
    """Subnormal numbers, which are slow, become 0."""
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = values[i] * kept if fabs(values[i] * kept) > 1e-100 else 0


@final
@no_gc
cdef class Packed:
    """Packed text that has passed its checksum, to be read a row at a time."""

    cdef bytes data
    cdef const char* start  # of the row that was last read
    cdef const char* next
    cdef const char* end
    cdef double time
    cdef Header header
    cdef double* values

    def __cinit__(self, str text not None):
        cdef uint64_t expected
        self.data = a2b_base64(text, strict_mode=True)
        cdef const char* first = self.data
        if len(self.data) < PREAMBLE_BYTES:
            raise ValueError(DAMAGED)
        memcpy(&expected, first, 8)
        memcpy(&self.time, first + 8, 8)
        if expected != checksum(first + 8, len(self.data) - 8):
            raise ValueError(DAMAGED)
        self.next, self.end = first + PREAMBLE_BYTES, first + len(self.data)
        self.values = <double*>PyMem_Malloc(min(8 * len(self.data), MOST_VALUES) * sizeof(double))  # one for each bit
        if self.values == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.values)

    cdef bint advance(self) except -1:
        if self.next == self.end:
            return False
        self.start, self.next = self.next, read_row(self.next, self.end, &self.header, self.values)
        if self.next == NULL:
            raise ValueError(DAMAGED)
        return True


cdef str sealed_text(char* start, const char* end, double time):
    """Fill in the preamble, and encode it all."""
    memcpy(start + 8, &time, 8)
    cdef uint64_t total = checksum(start + 8, end - start - 8)
    memcpy(start, &total, 8)
    return b2a_base64(PyBytes_FromStringAndSize(start, end - start), newline=False).decode("ascii")


cdef Table new_table(Layout layout, ArmIndex arm_index, double time):
    cdef Table table = Table.__new__(Table)
    table.layout, table.arm_index, table.count = layout, arm_index, len(arm_index.names) + 1
    table.time, table.other_time = time, NAN
    table.rows = <double*>allocate(table.count * layout.width)
    return table


@final
@no_gc
cdef class Table:
    def __dealloc__(self):
        PyMem_Free(self.rows)
        PyMem_Free(self.slots)
        PyMem_Free(self.swings)

    cdef int make_room_for(self, Py_ssize_t positions) except -1:
        cdef Py_ssize_t row
        if positions <= self.positions:
            return 0
        cdef Slot* slots = <Slot*>allocate(self.count * positions * SLOT_DOUBLES)
        if self.positions:
            for row in range(self.count):
                memcpy(slots + row * positions, self.slots + row * self.positions, self.positions * sizeof(Slot))
        PyMem_Free(self.slots)
        self.slots, self.positions = slots, positions
        return 0

    cdef int keep_swings(self) except -1:
        self.swings = <double*>allocate(self.count * SWING_DOUBLES)
        return 0

    cdef void age_to(self, double time) noexcept:
        """Its time never moves back."""
        cdef double[SCALES] still_waiting
        cdef Py_ssize_t width = self.layout.width, row
        cdef double age = time - self.time
        if isnan(self.time) or age > 0:
            self.time = time
        if not age > 0:
            return
        cdef double kept = share_kept(age, self.layout.half_life)
        find_still_waiting(age, still_waiting)
        for row in range(1, self.count):
            age_row(self.rows + row * width, width, kept, still_waiting)
        if kept == 1:
            return
        fade(self.rows, arm_statistics.BINARY_WIDTH, kept)
        fade(<double*>self.slots, self.count * self.positions * SLOT_DOUBLES, kept)
        if self.swings != NULL:
            fade(self.swings + SWING_DOUBLES, (self.count - 1) * SWING_DOUBLES, kept)
            fade(self.swings, FADING_DOUBLES, kept)

    cdef int add_table(self, Table other, bint ignores_deletions) except -1:
        """Both are first aged to the later of their times."""
        cdef Py_ssize_t width = self.layout.width, source, row, i
        cdef double* slots
        self.age_to(other.time)
        other.age_to(self.time)
        self.make_room_for(other.positions)
        for source in range(other.count):
            row = self.arm_index.row_from(other.arm_index, source, ignores_deletions)
            if row < 0:
                continue
            add_row(self.rows + row * width, other.rows + source * width, width)
            slots = <double*>(self.slots + row * self.positions)
            for i in range(other.positions * SLOT_DOUBLES):
                slots[i] += (<double*>(other.slots + source * other.positions))[i]
        return 0

    cdef int add_packed(self, str text, bint remove, double reading) except -1:
        """What is removed must have been added.

        Given a clock's `reading`, a time from another clock is not believed.
        """
        cdef Packed part = Packed(text)
        cdef Layout layout = self.layout
        cdef Py_ssize_t width = layout.width, stored = layout.columns.shape[0], row = 0, more, i
        cdef double[SCALES] still_waiting
        cdef double* slots
        if not (isnan(part.time) or isnan(reading) or is_same_clock(part.time, reading, layout.half_life)):
            self.other_time, part.time = part.time, reading
        self.age_to(part.time)
        cdef double age = 0 if isnan(part.time) else self.time - part.time
        cdef double kept = share_kept(age, layout.half_life)
        find_still_waiting(age, still_waiting)
        cdef double* found = <double*>allocate(width)
        try:
            while part.advance():
                more = part.header.values - stored
                if not (0 <= more <= MOST_POSITIONS * SLOT_DOUBLES and more % SLOT_DOUBLES == 0):
                    raise ValueError(DAMAGED)
                row = self.arm_index.row_of(part.header.arm, part.header.stamp, row + 1)
                if row < 0:
                    continue
                memset(found, 0, width * sizeof(double))
                for i in range(stored):
                    found[layout.columns[i]] = part.values[i]
                if row == 0:
                    fade(found, arm_statistics.BINARY_WIDTH, kept)
                elif age:
                    age_row(found, width, kept, still_waiting)
                if remove:
                    remove_row(self.rows + row * width, found, width)
                else:
                    add_row(self.rows + row * width, found, width)
                self.make_room_for(more // SLOT_DOUBLES)
                slots = <double*>(self.slots + row * self.positions)
                for i in range(more):
                    slots[i] = larger(slots[i] + (-kept if remove else kept) * part.values[stored + i], 0)
        finally:
            PyMem_Free(found)
        return 0

    cdef int take_swings(self, Table other, bint wins_ties) except -1:
        """The other's record of swings, if it is further on."""
        cdef const Periods* ours = <const Periods*>self.swings
        cdef const Periods* theirs = <const Periods*>other.swings
        cdef double lead = theirs.count - ours.count if theirs.count != ours.count else theirs.hour - ours.hour
        cdef Py_ssize_t source, row
        if lead < 0 or (lead == 0 and not wins_ties):
            return 0
        self.age_to(other.time)
        other.age_to(self.time)
        memset(self.swings, 0, self.count * SWING_DOUBLES * sizeof(double))
        for source in range(other.count):
            row = self.arm_index.row_from(other.arm_index, source, False)
            if row >= 0:
                memcpy(
                    self.swings + row * SWING_DOUBLES, other.swings + source * SWING_DOUBLES,
                    SWING_DOUBLES * sizeof(double))
        return 0

    cdef int unpack_swings(self, str text, double reading) except -1:
        """Into a table that has no record yet."""
        cdef Packed record = Packed(text)
        cdef Py_ssize_t row = 0
        cdef double kept = 1
        if not isnan(record.time) and is_same_clock(record.time, reading, self.layout.half_life):
            self.age_to(record.time)
            kept = share_kept(self.time - record.time, self.layout.half_life)
        while record.advance():
            if record.header.values != SWING_DOUBLES:
                raise ValueError(DAMAGED)
            row = self.arm_index.row_of(record.header.arm, record.header.stamp, row + 1)
            if row >= 0:
                memcpy(self.swings + row * SWING_DOUBLES, record.values, SWING_DOUBLES * sizeof(double))
        fade(self.swings + SWING_DOUBLES, (self.count - 1) * SWING_DOUBLES, kept)
        fade(self.swings, FADING_DOUBLES, kept)
        return 0

    cdef str packed(self, int64_t stamp):
        """Each row gets this stamp, or the first after its arm's last deletion."""
        cdef Layout layout = self.layout
        cdef Py_ssize_t stored = layout.columns.shape[0], size = stored + self.positions * SLOT_DOUBLES, row, i
        cdef double* values = <double*>allocate(size + (PREAMBLE_BYTES + self.count * longest_row(size)) // 8 + 1)
        cdef char* start = <char*>(values + size)
        cdef char* end = start + PREAMBLE_BYTES
        cdef bint is_timed = layout.half_life > 0
        try:
            for row in range(self.count):
                is_timed |= (<ArmStatistics*>(self.rows + row * layout.width)).deferred > 0
                for i in range(stored):
                    values[i] = self.rows[row * layout.width + layout.columns[i]]
                if self.positions:
                    memcpy(values + stored, self.slots + row * self.positions, self.positions * sizeof(Slot))
                end = write_row(end, self.arm_index.header_of(row, stamp, size), values)
            return sealed_text(start, end, self.time if is_timed else NAN)
        finally:
            PyMem_Free(values)

    cdef str packed_swings(self):
        cdef char* start = <char*>allocate((PREAMBLE_BYTES + self.count * longest_row(SWING_DOUBLES)) // 8 + 1)
        cdef char* end = start + PREAMBLE_BYTES
        cdef Py_ssize_t row
        try:
            for row in range(self.count):
                end = write_row(end, self.arm_index.header_of(row, 0, SWING_DOUBLES), self.swings + row * SWING_DOUBLES)
            return sealed_text(start, end, self.time if self.layout.half_life else NAN)
        finally:
            PyMem_Free(start)


@final
cdef class Layout:
    """What the rows of one kind of bandit hold, and how they fade. `features` and `half_life` are 0 for none."""

    def __cinit__(self, bint is_binary, Py_ssize_t features, double half_life):
        cdef Shape shape = shape_for(features)
        if features < 0 or (features + 3) * (features + 3) > MOST_VALUES:
            raise ValueError(f"a bandit cannot have {features} features")
        self.half_life = half_life
        self.width = arm_statistics.BINARY_WIDTH if is_binary and not features else arm_statistics.REAL_WIDTH
        columns = np.arange(self.width)
        if features:  # the sums of reward * u, the upper triangle of those of u u', and the origin
            (i, j), vector = np.triu_indices(shape.size), np.arange(shape.size)
            columns = np.r_[columns, self.width + np.r_[vector, shape.pitch * (i + 1) + j, origin_at(shape) + vector]]
            self.width += origin_at(shape) + shape.pitch
        self.columns = columns.astype(np.intp)

    @property
    def values(self):
        """How many a row stores, before those of any positions."""
        return self.columns.shape[0]

    def pack(self, ArmIndex arm_index not None, const double[:, ::1] values not None, double time, int64_t stamp):
        """From the stored values of the delays, and then of each arm."""
        cdef Table table = new_table(self, arm_index, time)
        cdef Py_ssize_t row, i
        if (values.shape[0], values.shape[1]) != (table.count, self.columns.shape[0]):
            raise ValueError("the arrays' shapes do not agree")
        for row in range(table.count):
            for i in range(values.shape[1]):
                table.rows[row * self.width + self.columns[i]] = values[row, i]
        return table.packed(stamp)

    def combine(self, ArmIndex arm_index not None, added, removed=()):
        """The sum of some packed evidence, less some that is within it. Only these arms' rows are kept."""
        cdef Table table = new_table(self, arm_index, NAN)
        for text in added:
            table.add_packed(text, False, NAN)
        for text in removed:
            table.add_packed(text, True, NAN)
        return table.packed(0)

    def trials(self, ArmIndex arm_index not None, str text not None, double time):
        """Of all the arms, aged to a time if that is later."""
        cdef Table table = new_table(self, arm_index, time)
        cdef Py_ssize_t row
        table.add_packed(text, False, NAN)
        return sum([table.rows[row * self.width] for row in range(1, table.count)])

    def check_time(self, double stored, double now):
        check_reading(stored, now, self.half_life, "the stored time")


def time_of(str text not None):
    """That to which packed evidence has been aged, or NaN if it does not depend on the time. It checks the text too."""
    return Packed(text).time


def without_deleted(ArmIndex arm_index not None, str text not None):
    cdef Packed part = Packed(text)
    cdef char* start = <char*>allocate(len(part.data) // 8 + 1)
    cdef char* end = start + PREAMBLE_BYTES
    try:
        while part.advance():
            if arm_index.row_of(part.header.arm, part.header.stamp, 0) >= 0:
                memcpy(end, part.start, part.next - part.start)
                end += part.next - part.start
        return sealed_text(start, end, part.time)
    finally:
        PyMem_Free(start)
