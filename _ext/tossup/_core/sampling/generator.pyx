"""The sampler behind NumPy's calling conventions.

Both entries return None for arguments that are invalid or extreme, before they use any random bits.
The caller then passes them to NumPy, whose errors and edge cases so stay exactly its own.
"""

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport signbit
from libc.string cimport memcpy

import numpy as np

from tossup._core.family cimport BETA, GAMMA, NORMAL, STUDENT_T, Family
from tossup._core.sampling.sampler cimport (
    BLOCK, Shapes, Stream, betas, dirichlets, gammas, normals, prepare, seed_from, student_ts, unwrap,
)

cnp.import_array()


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


cdef void fill(Stream* stream, Family family, const Cycle* cycles, double* out, Py_ssize_t size) noexcept nogil:
    cdef Shapes first, second
    cdef double[BLOCK] draws
    cdef Py_ssize_t start = 0, period = max(cycles[0].length, cycles[1].length)
    cdef int stride = BLOCK, n, i
    if 1 < period <= BLOCK:  # whole periods in a block, so that its constants are derived only once
        stride -= BLOCK % period
    while start < size:
        n = min(stride, size - start)
        if gather(&cycles[0], start, stride, first.shape, n) and family != NORMAL:
            if family == STUDENT_T:
                for i in range(n):
                    first.shape[i] /= 2
            prepare(&first, n)
        if gather(&cycles[1], start, stride, second.shape, n) and family == BETA:
            prepare(&second, n)
        if family == BETA:
            betas(stream, &first, &second, out + start, n)
        elif family == STUDENT_T:
            student_ts(stream, &first, out + start, n)
        elif family == GAMMA:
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


cdef inline bint is_ordinary(Family family, const Cycle* cycles) noexcept nogil:
    cdef double least_first = -DBL_MAX if family == NORMAL else 0 if family == GAMMA else 1e-320
    return (
        within(cycles[0].values, cycles[0].length, least_first, DBL_MAX if family == NORMAL else 1e300)
        and within(cycles[1].values, cycles[1].length, 1e-320 if family == BETA else 0, 1e300)
    )


cdef inline cnp.ndarray as_doubles(object values):
    return cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_ENSUREARRAY)


cdef inline tuple shape_of(object size):
    return tuple(size) if np.iterable(size) else (size,)


cdef inline cnp.ndarray allocate(object size):
    cdef cnp.npy_intp length
    if type(size) is int and 0 <= size < MANY:
        length = size
        return cnp.PyArray_EMPTY(1, &length, cnp.NPY_DOUBLE, False)
    return np.empty(size)


cpdef draw(bit_generator, Family family, first, second, size, out=None):
    """Draw from a Beta, Gamma, normal or t, into `out` if it is given.

    As in NumPy, a Gamma's second parameter is its scale, and a t has only its df. Single draws come through
    here, so it reads the arrays directly.
    """
    cdef Cycle[2] cycles
    cdef Stream stream
    cdef cnp.ndarray array = None
    cdef double single
    cdef double* target = &single
    cdef Py_ssize_t count = 1

    if out is not None:
        if not (
            cnp.PyArray_CheckExact(out) and cnp.PyArray_ISCARRAY(out)
            and cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE and (size is None or out.shape == shape_of(size))
        ):
            return None
        array = out
    elif size is not None:
        array = allocate(size)

    if isinstance(first, (float, int)) and isinstance(second, (float, int)):
        cycles[0] = Cycle(&cycles[0].scalar, 1, 1, first)
        cycles[1] = Cycle(&cycles[1].scalar, 1, 1, second)
    else:
        if isinstance(first, (str, bytes)) or isinstance(second, (str, bytes)):
            return None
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
    if not is_ordinary(family, cycles):
        return None

    if array is not None:
        target, count = <double*>cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array)
    if count <= FEW:
        stream.source, stream.spares = unwrap(bit_generator), 0
        lock = bit_generator.lock
        lock.acquire()
        fill(&stream, family, cycles, target, count)
        lock.release()
    else:
        seed_from(&stream, bit_generator)
        if count < MANY:
            fill(&stream, family, cycles, target, count)
        else:
            with nogil:
                fill(&stream, family, cycles, target, count)
    return single if array is None else array


cdef void fill_dirichlet(
    Stream* stream, const double[::1] alpha, double[:, ::1] blocks, double[:, ::1] out
) noexcept nogil:
    cdef Py_ssize_t start = 0, k
    cdef int n, i
    while start < out.shape[0]:
        n = min(BLOCK, out.shape[0] - start)
        dirichlets(stream, &alpha[0], alpha.shape[0], &blocks[0, 0], n)
        for i in range(n):
            for k in range(alpha.shape[0]):
                out[start + i, k] = blocks[k, i]
        start += n


cdef void normalise_rows(double[:, ::1] out) noexcept nogil:
    cdef Py_ssize_t row, k
    cdef double total
    for row in range(out.shape[0]):
        total = 0
        for k in range(out.shape[1]):
            total += out[row, k]
        for k in range(out.shape[1]):
            out[row, k] /= total


def dirichlet(bit_generator, alpha, size):
    """Draw shares with the concentrations `alpha`."""
    cdef cnp.ndarray array = as_doubles(alpha)
    if array.ndim != 1 or array.shape[0] == 0:
        return None
    cdef const double[::1] concentrations = array
    cdef Py_ssize_t categories = concentrations.shape[0]
    if not within(&concentrations[0], categories, 1e-320, 1e300):
        return None
    shape = () if size is None else shape_of(size)
    result = np.empty((*shape, categories))
    cdef double[:, ::1] out = result.reshape(-1, categories)
    if (out.shape[0] <= FEW or categories > 1000) and not within(&concentrations[0], categories, 0, 1):
        # Blocks along the draws would be nearly empty, or huge; and one Gamma is sure not to underflow.
        draw(bit_generator, GAMMA, array, 1.0, None, result)
        normalise_rows(out)
        return result
    if categories > 10_000:
        return None
    cdef double[:, ::1] blocks = np.empty((categories, BLOCK))
    cdef Stream stream
    seed_from(&stream, bit_generator)
    if out.shape[0] * categories < MANY:
        fill_dirichlet(&stream, concentrations, blocks, out)
    else:
        with nogil:
            fill_dirichlet(&stream, concentrations, blocks, out)
    return result
