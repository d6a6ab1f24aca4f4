"""The sampler behind NumPy's calling conventions.

Both entries return None for arguments that are invalid or extreme, before they use any random bits.
The caller then passes them to NumPy, whose errors and edge cases so stay exactly its own.
"""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport signbit
from libc.string cimport memcpy

import numpy as np

from tossup._core.sampler cimport (
    BLOCK, Shapes, Stream, betas, dirichlets, gammas, normals, prepare, seed_from, student_ts, unwrap,
)

cnp.import_array()


cpdef enum Kind:
    BETA  # a, b
    GAMMA  # shape, scale
    NORMAL  # loc, scale
    STUDENT_T  # df, and a second parameter that is ignored


cdef enum:
    FEW = 16  # draws that are cheaper without lanes
    MANY = 100_000  # draws that take long enough to release the GIL


cdef struct Cycle:
    # A parameter broadcast over the flat output: element i is values[i // repeat % length].
    const double* values
    Py_ssize_t length, repeat
    double scalar


cdef object read_cycle(Cycle* cycle, object parameter, cnp.ndarray out):
    """Describe `parameter` as a cycle over `out`, and return the array that holds its values."""
    cdef cnp.ndarray array = parameter
    cdef int lead = out.ndim - array.ndim, axis = out.ndim - 1
    cycle.length = cycle.repeat = 1
    while axis >= 0 and (axis < lead or array.shape[axis - lead] == 1):
        cycle.repeat *= out.shape[axis]
        axis -= 1
    while axis >= 0 and axis >= lead and array.shape[axis - lead] == out.shape[axis]:
        cycle.length *= out.shape[axis]
        axis -= 1
    if cycle.length != cnp.PyArray_SIZE(array):
        array = np.ascontiguousarray(np.broadcast_to(array, (<object>out).shape))
        cycle.length, cycle.repeat = cnp.PyArray_SIZE(array), 1
    cycle.values = <const double*>cnp.PyArray_DATA(array)
    return array


cdef bint gather(const Cycle* cycle, Py_ssize_t start, int stride, double* block, int n) noexcept nogil:
    """Copy n elements from `start`. False if the block before, `stride` earlier, left the same ones."""
    cdef Py_ssize_t index, run, i = 0, j
    if cycle.length == 1:
        if start == 0:
            for i in range(n):
                block[i] = cycle.values[0]
        return start == 0
    if start and (
        stride % (cycle.length * cycle.repeat) == 0
        or (start - stride) // cycle.repeat == (start + n - 1) // cycle.repeat
    ):
        return False
    while i < n:
        index = (start + i) // cycle.repeat % cycle.length
        if cycle.repeat == 1:
            run = min(n - i, cycle.length - index)
            memcpy(block + i, cycle.values + index, run * sizeof(double))
        else:
            run = min(n - i, cycle.repeat - (start + i) % cycle.repeat)
            for j in range(run):
                block[i + j] = cycle.values[index]
        i += run
    return True


cdef void fill(Stream* stream, Kind kind, const Cycle* cycles, double* out, Py_ssize_t size) noexcept nogil:
    cdef Shapes first, second
    cdef double[BLOCK] draws
    cdef Py_ssize_t start = 0, period = max(cycles[0].length, cycles[1].length)
    cdef int stride = BLOCK, n, i
    if 1 < period <= BLOCK:  # whole periods in a block, so that its constants are derived only once
        stride -= BLOCK % period
    while start < size:
        n = min(stride, size - start)
        if gather(&cycles[0], start, stride, first.shape, n) and kind != NORMAL:
            if kind == STUDENT_T:
                for i in range(n):
                    first.shape[i] /= 2
            prepare(&first, n)
        if gather(&cycles[1], start, stride, second.shape, n) and kind == BETA:
            prepare(&second, n)
        if kind == BETA:
            betas(stream, &first, &second, out + start, n)
        elif kind == STUDENT_T:
            student_ts(stream, &first, out + start, n)
        elif kind == GAMMA:
            gammas(stream, &first, draws, n)
            for i in range(n):
                out[start + i] = second.shape[i] * draws[i]
        else:
            normals(stream, draws, n)
            for i in range(n):
                out[start + i] = first.shape[i] + second.shape[i] * draws[i]
        start += n


cdef bint within(const double* values, Py_ssize_t length, double least, double most) noexcept nogil:
    cdef Py_ssize_t inside = 0, i
    for i in range(length):
        inside += (values[i] >= least) & (values[i] <= most) & (least != 0 or not signbit(values[i]))
    return inside == length


cdef inline bint is_ordinary(Kind kind, const Cycle* cycles) noexcept nogil:
    cdef double least_first = -DBL_MAX if kind == NORMAL else 0 if kind == GAMMA else 1e-320
    return (
        within(cycles[0].values, cycles[0].length, least_first, DBL_MAX if kind == NORMAL else 1e300)
        and within(cycles[1].values, cycles[1].length, 1e-320 if kind == BETA else 0, 1e300)
    )


cdef inline cnp.ndarray as_doubles(object values):
    return cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_ENSUREARRAY)


cdef inline cnp.ndarray allocate(object size):
    cdef cnp.npy_intp length
    if type(size) is int and 0 <= size < MANY:
        length = size
        return cnp.PyArray_EMPTY(1, &length, cnp.NPY_DOUBLE, False)
    return np.empty(size)


def draw(bit_generator, Kind kind, first, second, size, out=None):
    """Draw from one of the four kinds, into `out` if it is given."""
    cdef Cycle[2] cycles
    cdef Stream stream
    cdef cnp.ndarray array = None
    cdef double single
    cdef double* target = &single
    cdef Py_ssize_t count = 1

    if out is not None:
        if not (
            cnp.PyArray_CheckExact(out) and cnp.PyArray_ISCARRAY(out)
            and cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE and (size is None or out.shape in (size, (size,)))
        ):
            return None
        array = out
    elif size is not None:
        array = allocate(size)

    if isinstance(first, (float, int)) and isinstance(second, (float, int)):
        cycles[0] = Cycle(&cycles[0].scalar, 1, 1, first)
        cycles[1] = Cycle(&cycles[1].scalar, 1, 1, second)
    else:
        first, second = as_doubles(first), as_doubles(second)
        try:
            shape = np.broadcast(first, second, 0 if array is None else array).shape
        except ValueError:
            return None
        frame = np.empty(shape) if array is None else array
        if shape != frame.shape or not frame.size or out is not None and np.may_share_memory(first, out):
            return None
        first, second = read_cycle(&cycles[0], first, frame), read_cycle(&cycles[1], second, frame)
        if shape:
            array = frame
    if not is_ordinary(kind, cycles):
        return None

    if array is not None:
        target, count = <double*>cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array)
    if count <= FEW:
        stream.source, stream.spares = unwrap(bit_generator), 0
        lock = bit_generator.lock
        lock.acquire()
        fill(&stream, kind, cycles, target, count)
        lock.release()
    else:
        seed_from(&stream, bit_generator)
        if count < MANY:
            fill(&stream, kind, cycles, target, count)
        else:
            with nogil:
                fill(&stream, kind, cycles, target, count)
    return single if array is None else array


cdef void fill_dirichlet(
    Stream* stream, const double* alpha, Py_ssize_t categories, double* blocks, double* out, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t start = 0, k
    cdef int n, i
    while start < size:
        n = min(BLOCK, size - start)
        dirichlets(stream, alpha, categories, blocks, n)
        for i in range(n):
            for k in range(categories):
                out[(start + i) * categories + k] = blocks[k * BLOCK + i]
        start += n


cdef void normalise_rows(double* out, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t row, k
    cdef double total
    for row in range(rows):
        total = 0
        for k in range(columns):
            total += out[row * columns + k]
        for k in range(columns):
            out[row * columns + k] /= total


def dirichlet(bit_generator, alpha, size):
    """Draw shares with the concentrations `alpha`."""
    cdef cnp.ndarray concentrations = as_doubles(alpha)
    cdef Py_ssize_t categories = cnp.PyArray_SIZE(concentrations)
    cdef const double* values = <const double*>cnp.PyArray_DATA(concentrations)
    if concentrations.ndim != 1 or categories == 0 or not within(values, categories, 1e-320, 1e300):
        return None
    shape = () if size is None else size if isinstance(size, (tuple, list, np.ndarray)) else (size,)
    cdef cnp.ndarray out = np.empty((*shape, categories))
    cdef Py_ssize_t count = cnp.PyArray_SIZE(out) // categories
    if (count <= FEW or categories > 1000) and not within(values, categories, 0, 1):
        # Blocks along the draws would be nearly empty, or huge; and one Gamma is sure not to underflow.
        draw(bit_generator, GAMMA, concentrations, 1.0, None, out)
        normalise_rows(<double*>cnp.PyArray_DATA(out), count, categories)
        return out
    if categories > 10_000:
        return None
    cdef cnp.ndarray workspace = np.empty(categories * BLOCK)
    cdef double* blocks = <double*>cnp.PyArray_DATA(workspace)
    cdef double* target = <double*>cnp.PyArray_DATA(out)
    cdef Stream stream
    seed_from(&stream, bit_generator)
    if count * categories < MANY:
        fill_dirichlet(&stream, values, categories, blocks, target, count)
    else:
        with nogil:
            fill_dirichlet(&stream, values, categories, blocks, target, count)
    return out
