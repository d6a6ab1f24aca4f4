"""The scan behind every way of resampling.

The weights are laid end to end along a line, and each particle gets a copy for every point that falls on it. For a
block of particles, the scan finds how far along the line each one has `reached`, counts the points before that to get
the `ends` of its copies in the result, and writes those copies.
"""

from libc.math cimport INFINITY, floor
from libc.stdint cimport int64_t

from tossup._core.vecmath cimport larger, smaller, to_bits, vexp


cdef enum:
    BLOCK = 256

cdef double ROUNDING_MARGIN = 1 + 1e-14  # A share that should be exactly 3 must not round down to 2.


cdef inline int64_t whole_part(double x) noexcept nogil:
    """For x from 0 to 2**51. Adding 2**52 leaves it in the low bits, since not every CPU converts vectors of floats."""
    return to_bits(floor(x) + 4503599627370496.0) & 0xFFFFFFFFFFFFFULL


cdef inline int find_shares(
    const double[::1] log_weights, Py_ssize_t start, Py_ssize_t stop, double top, double scale, double* out
) noexcept nogil:
    cdef int n = min(BLOCK, stop - start), i
    for i in range(n):
        out[i] = scale * vexp(log_weights[start + i] - top)
    return n


cdef inline void accumulate(double* values, int n, double* total) noexcept nogil:
    """Turn values into running sums from `total`. Taking them in pairs halves the chain of additions."""
    cdef double before = total[0]
    cdef int i
    for i in range(0, n - 1, 2):
        values[i], values[i + 1] = before + values[i], before + (values[i] + values[i + 1])
        before = values[i + 1]
    if n % 2:
        values[n - 1] += before
    total[0] = values[n - 1]


cdef inline void count_in_strata(
    const double* reached, int n, const double[::1] offsets, Py_ssize_t size, int64_t* out
) noexcept nogil:
    """Count the points before each place that is reached, where point j lies at j plus its offset."""
    cdef double offset = offsets[0], edge
    cdef int i
    if offsets.shape[0] == 1:
        for i in range(n):
            edge = smaller(reached[i], size)
            out[i] = whole_part(edge) + (offset < edge - floor(edge))
        return
    for i in range(n):
        out[i] = whole_part(smaller(reached[i], size - 1))
        out[i] += offsets[out[i]] < reached[i] - out[i]


cdef inline Py_ssize_t passed_by(double reached, const double[::1] points, Py_ssize_t passed) noexcept nogil:
    cdef Py_ssize_t more = 4, j
    while more == 4 and passed + 4 <= points.shape[0]:  # several at once, so that few branches are missed
        more = 0
        for j in range(4):  # positive floats compare as their bits do, and those sooner
            more += to_bits(points[passed + j]) < to_bits(reached)
        passed += more
    while more == 4 and passed < points.shape[0] and points[passed] < reached:
        passed += 1
    return passed


cdef inline Py_ssize_t count_sorted(
    const double* reached, int n, const double[::1] points, Py_ssize_t passed, int64_t* out
) noexcept nogil:
    """The same for sorted points. Each count waits on the last, so the block's quarters are counted side by side."""
    cdef Py_ssize_t[4] own
    cdef int length = (n + 3) // 4, i, j, k
    for j in range(4):  # each need only start at or before its place
        while passed + 8 <= points.shape[0] and points[passed + 7] < reached[min(j * length, n - 1)]:
            passed += 8
        own[j] = passed
    for i in range(length):
        for j in range(4):
            k = min(j * length + i, n - 1)
            out[k] = own[j] = passed_by(reached[k], points, own[j])
    return out[n - 1]


cdef inline Py_ssize_t write_copies(
    const int64_t* ends, int n, Py_ssize_t first, Py_ssize_t written, Py_ssize_t[::1] out
) noexcept nogil:
    """Each particle marks where its copies would start, and the marks are carried forward, so no branch is missed."""
    cdef Py_ssize_t stop = min(ends[n - 1], out.shape[0]), latest = first, i
    for i in range(written, stop):
        out[i] = first
    for i in range(1, n):
        if ends[i - 1] >= stop:
            break
        out[ends[i - 1]] = first + i
    for i in range(written, stop):
        out[i] = latest = max(latest, out[i])
    return stop


def whole_shares(const double[::1] log_weights, double top, double scale):
    """The sum of the weights' whole parts, once they are multiplied by `scale`."""
    cdef double[BLOCK] shares
    cdef Py_ssize_t start = 0, total = 0
    cdef int i
    with nogil:
        while start < log_weights.shape[0]:
            for i in range(find_shares(log_weights, start, log_weights.shape[0], top, scale, shares)):
                total += whole_part(ROUNDING_MARGIN * shares[i])
            start += BLOCK
    return total


def cumulate(double[::1] values):
    """Replace the values with their running sums."""
    cdef Py_ssize_t start = 0
    cdef double total = 0
    with nogil:
        while start < values.shape[0]:
            accumulate(&values[start], min(BLOCK, values.shape[0] - start), &total)
            start += BLOCK


def resample(
    const double[::1] log_weights, double top, double total, const double[::1] points, double span,
    Py_ssize_t[::1] out,
):
    """Write the particle that each point falls on, when weights that sum to `total` are laid end to end.

    With a `span` of 0, each point is a fraction of its own stratum, or one serves for all. Otherwise they are sorted,
    from 0 to `span`; and if they are fewer than `out`, each particle has first been given the whole part of its share.
    A particle of no weight is never chosen, however the sums round.
    """
    cdef Py_ssize_t size = out.shape[0], last = log_weights.shape[0] - 1, count = points.shape[0]
    cdef Py_ssize_t start = 0, passed = 0, written = 0, given = 0, j
    cdef bint is_residual = span > 0 and count < size
    cdef double scale = (span if span and not is_residual else size) / total, cumulative = 0, remainder
    cdef double[BLOCK] reached
    cdef int64_t[BLOCK] ends, wholes
    cdef int n, i
    cdef bint is_valid = 0 < span < INFINITY and count <= size or span == 0 and count in (1, size)
    if last < 0 or not (is_valid and 0 < total < INFINITY):
        raise ValueError("the points or weights are not valid")
    with nogil:
        while last > 0 and not vexp(log_weights[last] - top) > 0:
            last -= 1
        while start <= last and size:
            n = find_shares(log_weights, start, last + 1, top, scale, reached)
            if is_residual:
                for i in range(n):
                    wholes[i] = whole_part(ROUNDING_MARGIN * reached[i])
                    remainder = larger(reached[i] - floor(ROUNDING_MARGIN * reached[i]), 0)
                    reached[i] = remainder * (span / max(count, 1))
            accumulate(reached, n, &cumulative)
            if span:
                passed = count_sorted(reached, n, points, passed, ends)
            else:
                count_in_strata(reached, n, points, size, ends)
            if is_residual:
                for i in range(n):
                    given += wholes[i]
                    ends[i] += given
            written = write_copies(ends, n, start, written, out)
            start += n
        for j in range(written, size):
            out[j] = last
