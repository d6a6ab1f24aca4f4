# Evidence as bytes, which docs/protocol.md describes. Every number is little-endian, as are all the CPUs that we build
# for.

from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from tossup._core.sampling.sampler cimport mix


cdef enum:
    PREAMBLE_BYTES = 16  # a checksum of all that follows it, and the time
    HEADER_BYTES = 20
    MOST_VALUES = 20_000  # in a row: those of 128 features and 1,000 positions


cdef struct Header:
    # Of a row. After it come a bit for each value, which is set unless that is 0, and then the values that are not.
    uint64_t arm  # the hash of its name, or 0 for the row that is no arm's
    int64_t stamp  # the row is void if the arm was deleted at this stamp or later
    uint32_t values


cdef inline uint64_t checksum(const char* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t total = size, word
    cdef Py_ssize_t start
    for start in range(0, size, 8):
        word = 0
        memcpy(&word, data + start, min(8, size - start))
        total = mix(total ^ word)
    return total


cdef inline Py_ssize_t longest_row(Py_ssize_t values) noexcept nogil:
    return HEADER_BYTES + (values + 7) // 8 + 8 * values


cdef inline char* write_row(char* out, Header header, const double* values) noexcept nogil:
    """Returns its end. A row of zeros takes no room."""
    cdef char* mask = out + HEADER_BYTES
    cdef char* start = mask + (header.values + 7) // 8
    cdef char* end = start
    cdef Py_ssize_t i
    memcpy(out, &header, HEADER_BYTES)
    memset(mask, 0, start - mask)
    for i in range(<Py_ssize_t>header.values):
        if values[i] != 0:
            mask[i // 8] |= 1 << (i % 8)
            memcpy(end, values + i, 8)
            end += 8
    return out if end == start else end


cdef inline const char* read_row(const char* row, const char* end, Header* header, double* values) noexcept nogil:
    """Returns its end, or NULL if it is damaged. `values` has room for MOST_VALUES."""
    cdef const char* mask = row + HEADER_BYTES
    cdef Py_ssize_t i
    if end - row < HEADER_BYTES:
        return NULL
    memcpy(header, row, HEADER_BYTES)
    if header.values > MOST_VALUES or end - mask < (header.values + 7) // 8:
        return NULL
    row = mask + (header.values + 7) // 8
    for i in range(<Py_ssize_t>header.values):
        values[i] = 0
        if mask[i // 8] >> (i % 8) & 1:
            if end - row < 8:
                return NULL
            memcpy(values + i, row, 8)
            row += 8
            if not isfinite(values[i]):
                return NULL
    return row
