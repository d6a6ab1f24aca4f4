# Dense symmetric algebra for one arm's coefficients. Rows are `pitch` apart, a whole number of lanes, and padded with
# 0.

from libc.math cimport log

from tossup._core.vecmath cimport larger


cdef enum:
    LANES = 8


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
    cdef double* row
    cdef double total = 0, product = 1, pivot, ratio
    cdef Py_ssize_t i, j, start
    for i in range(shape.size):
        row = matrix + i * shape.pitch
        pivot = row[i] = larger(row[i], 1e-200)
        product *= pivot
        if not 1e-50 < product < 1e50:
            total, product = total + log(product), 1
        for j in range(i + 1, shape.size):
            ratio, start = row[j] / pivot, j // LANES * LANES
            add_scaled(matrix + j * shape.pitch + start, row + start, -ratio, shape.pitch - start)
            target[j] -= ratio * target[i]
    return total + log(product)


cdef inline double explained(const double* factors, const double* target, Shape shape) noexcept nogil:
    """b' A⁻¹ b, from what `factorise` left of A and b."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(shape.size):
        total += target[i] * (target[i] / factors[i * shape.pitch + i])
    return total


cdef inline void invert(const double* factors, Shape shape, double* work, double* out) noexcept nogil:
    """The inverse, as a sum of the outer products of L⁻¹'s rows. `work` is as large as a matrix."""
    cdef double* row
    cdef Py_ssize_t i, j
    for i in range(shape.size * shape.pitch):
        work[i] = out[i] = 0
    for i in range(shape.size):
        row = work + i * shape.pitch
        row[i] = 1
        for j in range(i):
            add_scaled(
                row, work + j * shape.pitch, -factors[j * shape.pitch + i] / factors[j * shape.pitch + j], shape.pitch)
        add_outer(out, row, 1 / factors[i * shape.pitch + i], shape, True)
