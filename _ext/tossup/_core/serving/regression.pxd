# Dense symmetric algebra for one arm's coefficients. Rows are `pitch` apart, a whole number of lanes, and padded with
# 0.

from libc.math cimport log

from tossup._core.vecmath cimport larger


cdef enum:
    LANES = 8
    MOST_PITCH = 136  # 128 features and the constant, in whole lanes


cdef struct Shape:
    Py_ssize_t size, pitch  # the size counts the constant, which comes first


cdef inline Shape shape_for(Py_ssize_t features) noexcept nogil:
    return Shape(features + 1, (features + LANES) // LANES * LANES)


cdef inline double lane_sum(const double* x) noexcept nogil:
    cdef double[4] t
    cdef int n
    for n in range(4):
        t[n] = x[n] + x[n + 4]
    return (t[0] + t[2]) + (t[1] + t[3])


cdef inline double dot(const double* x, const double* y, Py_ssize_t pitch) noexcept nogil:
    cdef double[LANES] total
    cdef Py_ssize_t block
    cdef int n
    for n in range(LANES):
        total[n] = 0
    for block in range(pitch // LANES):
        for n in range(LANES):
            total[n] += x[block * LANES + n] * y[block * LANES + n]
    return lane_sum(total)


cdef inline void add_scaled(double* out, const double* x, double factor, Py_ssize_t pitch) noexcept nogil:
    cdef double[LANES] part
    cdef Py_ssize_t block
    cdef int n
    for block in range(pitch // LANES):
        for n in range(LANES):
            part[n] = out[block * LANES + n] + factor * x[block * LANES + n]
        for n in range(LANES):
            out[block * LANES + n] = part[n]


cdef inline void add_four(
    double* out, const double* rows, const double* factors, Py_ssize_t pitch, Py_ssize_t length
) noexcept nogil:
    """Add multiples of four adjacent rows. This reads and writes `out` a quarter as often as `add_scaled` would."""
    cdef double[LANES] part
    cdef double a = factors[0], b = factors[1], c = factors[2], d = factors[3]
    cdef const double* x
    cdef Py_ssize_t block
    cdef int n
    for block in range(length // LANES):
        x = rows + block * LANES
        for n in range(LANES):
            part[n] = out[block * LANES + n] + a * x[n] + b * x[pitch + n] + c * x[2 * pitch + n] + d * x[3 * pitch + n]
        for n in range(LANES):
            out[block * LANES + n] = part[n]


cdef inline void add_rows(
    double* out, const double* rows, const double* factors, Py_ssize_t count, Py_ssize_t pitch, Py_ssize_t length
) noexcept nogil:
    """Add a multiple of the first `length` entries of each of `count` rows."""
    cdef Py_ssize_t i
    for i in range(count // 4):
        add_four(out, rows + 4 * i * pitch, factors + 4 * i, pitch, length)
    for i in range(count - count % 4, count):
        add_scaled(out, rows + i * pitch, factors[i], length)


cdef inline void add_outer(double* matrix, const double* x, double factor, Shape shape, bint is_whole) noexcept nogil:
    """Unless it `is_whole`, the matrix is to be read only on and above its diagonal."""
    cdef Py_ssize_t block, i
    cdef double[LANES] part
    cdef double weight
    cdef int n
    for block in range(shape.pitch // LANES):
        for n in range(LANES):
            part[n] = factor * x[block * LANES + n]
        for i in range(shape.size if is_whole else min((block + 1) * LANES, shape.size)):
            weight = x[i]
            for n in range(LANES):
                matrix[i * shape.pitch + block * LANES + n] += weight * part[n]


cdef inline void multiply(const double* matrix, const double* x, Shape shape, double* out) noexcept nogil:
    cdef double[LANES] total
    cdef Py_ssize_t block, i
    cdef int n
    for block in range(shape.pitch // LANES):
        for n in range(LANES):
            total[n] = 0
        for i in range(shape.size):
            for n in range(LANES):
                total[n] += x[i] * matrix[i * shape.pitch + block * LANES + n]
        for n in range(LANES):
            out[block * LANES + n] = total[n]


cdef inline (double, double) quadratics(
    const double* first, const double* second, const double* x, Shape shape
) noexcept nogil:
    """x' matrix x, from the blocks on and above the diagonal. It is never quite 0.

    Two matrices go side by side, since each addition waits on the last.
    """
    cdef double[LANES] first_total, second_total, first_column, second_column
    cdef Py_ssize_t block, start, i
    cdef int n
    for n in range(LANES):
        first_total[n] = second_total[n] = 0
    for block in range(shape.pitch // LANES):
        start = block * LANES
        for n in range(LANES):
            first_column[n] = second_column[n] = 0
        for i in range(start):
            for n in range(LANES):
                first_column[n] += 2 * x[i] * first[i * shape.pitch + start + n]
                second_column[n] += 2 * x[i] * second[i * shape.pitch + start + n]
        for i in range(start, min(start + LANES, shape.size)):
            for n in range(LANES):
                first_column[n] += x[i] * first[i * shape.pitch + start + n]
                second_column[n] += x[i] * second[i * shape.pitch + start + n]
        for n in range(LANES):
            first_total[n] += first_column[n] * x[start + n]
            second_total[n] += second_column[n] * x[start + n]
    return larger(lane_sum(first_total), 1e-30), larger(lane_sum(second_total), 1e-30)


cdef inline double factorise(double* matrix, double* target, Shape shape) noexcept nogil:
    """Eliminate, leaving D L' on and above the diagonal, and the target over L. Returns log |matrix|."""
    cdef double[MOST_PITCH] per_pivots, ratios
    cdef double* row
    cdef double total = 0, product = 1
    cdef Py_ssize_t pitch = shape.pitch, i, j, start
    for i in range(shape.size):
        row, start = matrix + i * pitch, i // LANES * LANES
        for j in range(i):
            ratios[j] = -matrix[j * pitch + i] * per_pivots[j]
        add_rows(row + start, matrix + start, ratios, i, pitch, pitch - start)
        row[i] = larger(row[i], 1e-200)
        per_pivots[i] = 1 / row[i]
        for j in range(i + 1, shape.size):
            target[j] -= row[j] * per_pivots[i] * target[i]
        product *= row[i]
        if not 1e-50 < product < 1e50:
            total, product = total + log(product), 1
    return total + log(product)


cdef inline double explained(const double* factors, const double* target, Shape shape) noexcept nogil:
    """b' A⁻¹ b, from what `factorise` left of A and b."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(shape.size):
        total += target[i] * (target[i] / factors[i * shape.pitch + i])
    return total


cdef inline void invert(const double* factors, Shape shape, double* work, double* out) noexcept nogil:
    """The inverse, as a sum of the outer products of L⁻¹'s rows. `work` is as large as a matrix.

    L⁻¹ is lower triangular and the inverse is symmetric, so only lower triangles are computed.
    """
    cdef double[MOST_PITCH] per_pivots, ratios
    cdef double* row
    cdef Py_ssize_t size = shape.size, pitch = shape.pitch, band, i, j
    for i in range(size * pitch):
        work[i] = out[i] = 0
    for i in range(size):  # a row of L⁻¹, from those above it, which are taken in bands of one length
        row, per_pivots[i] = work + i * pitch, 1 / factors[i * pitch + i]
        row[i] = 1
        for j in range(i):
            ratios[j] = -factors[j * pitch + i] * per_pivots[j]
        for band in range((i + LANES - 1) // LANES):
            j = band * LANES
            add_rows(row, work + j * pitch, ratios + j, min(<Py_ssize_t>LANES, i - j), pitch, j + LANES)
    for i in range(size):  # a row of the inverse, from L⁻¹'s rows that reach as far as column i
        for j in range(i, size):
            ratios[j] = work[j * pitch + i] * per_pivots[j]
        add_rows(out + i * pitch, work + i * pitch, ratios + i, size - i, pitch, (i // LANES + 1) * LANES)
        for j in range(i):
            out[j * pitch + i] = out[i * pitch + j]
