"""The sampler behind NumPy's calling conventions.

The entries return None for arguments that are invalid or extreme, before they use any random bits.
The caller then passes them to NumPy, whose errors and edge cases so stay exactly its own.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from tossup._core.family cimport (
    BETA, BINOMIAL, HURDLE, INVERSE_GAMMA, LOG_NORMAL, NEGATIVE_BINOMIAL, NORMAL, POISSON, SCALED_GAMMA,
    Family, parameter_count,
)
from tossup._core.sampling.families cimport Parameters, draw_block, prepare_parameter, range_of
from tossup._core.sampling.sampler cimport BLOCK, Stream, bitgen_t, dirichlets, seed_from, unwrap
from tossup._core.vecmath cimport all_within, to_bits

cnp.import_array()


cdef enum:
    FEW_DRAWS = 16  # Up to this many draws are cheaper straight from the bit generator than from newly seeded lanes.
    MANY_DRAWS = 100_000  # This many take long enough to repay releasing the GIL.
    MANY_CATEGORIES = 1000  # With more, a block of draws for each category (2 KB) no longer stays in the cache.
    MOST_CATEGORIES = 10_000  # With more, those blocks would take over 20 MB.

cdef double MOST_POISSON_MEAN = 9e18  # whose draws fit an int64. NumPy's spread too widely from about 1e16
cdef double MOST_COUNT = 1e15  # of trials or a mean, where draws are integers. Soon after, floats cannot hold them all


cdef struct Cycle:
    # A parameter broadcast over the flat output: element i is values[i // repeat % length].
    const double* values
    Py_ssize_t length, repeat
    double scalar


@cython.final
cdef class Source:
    """A NumPy bit generator, with what a single draw needs of it looked up once."""

    cdef object bit_generator, acquire, release
    cdef bitgen_t* bits

    def __cinit__(self, bit_generator):
        self.bit_generator, self.bits = bit_generator, unwrap(bit_generator)
        self.acquire, self.release = bit_generator.lock.acquire, bit_generator.lock.release

    def key(self):
        """Four words, for a numbered family of streams."""
        cdef cnp.npy_intp length = 4, word
        cdef cnp.ndarray words = cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT64, False)
        self.acquire()
        for word in range(length):
            (<uint64_t*>cnp.PyArray_DATA(words))[word] = self.bits.next_uint64(self.bits.state)
        self.release()
        return words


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


cdef void fill(
    Stream* stream, Family family, const Cycle* cycles, void* out, Py_ssize_t size, bint as_integers
) noexcept nogil:
    cdef Parameters parameters
    cdef double[BLOCK] counts
    cdef Py_ssize_t start = 0, period = 1
    cdef int stride = BLOCK, n, i, j
    for j in range(parameter_count(family)):
        period = max(period, cycles[j].length)
    if period <= BLOCK:  # With whole periods in a block, its constants are derived only once.
        stride -= BLOCK % period
    while start < size:
        n = min(stride, size - start)
        for j in range(parameter_count(family)):
            if gather(&cycles[j], start, stride, parameters.each[j].shape, n):
                prepare_parameter(&parameters, family, j, n)
        draw_block(stream, family, &parameters, &counts[0] if as_integers else <double*>out + start, n)
        if as_integers:
            for i in range(n):
                (<int64_t*>out)[start + i] = <int64_t>counts[i]
        start += n


cdef inline bint has_sign(const double* values, Py_ssize_t length) noexcept nogil:
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    for i in range(length):
        bits |= to_bits(values[i])
    return bits >> 63


cdef inline bint is_ordinary(Family family, const Cycle* cycles, bint as_integers) noexcept nogil:
    """Whether every parameter is in the sampler's range. If not, the call is left to NumPy."""
    cdef double least, most
    cdef int j
    for j in range(parameter_count(family)):
        least, most = range_of(family, j)
        if as_integers:
            most = MOST_POISSON_MEAN if family == POISSON else min(most, MOST_COUNT)
        if not all_within(cycles[j].values, cycles[j].length, least, most):
            return False
        if least == 0 and family in (SCALED_GAMMA, NORMAL, LOG_NORMAL) and has_sign(cycles[j].values, cycles[j].length):
            return False  # NumPy refuses -0.0 there
    return True


cdef inline cnp.ndarray as_doubles(object values):
    return cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_ENSUREARRAY)


cdef inline tuple shape_of(object size):
    return tuple(size) if np.iterable(size) else (size,)


cdef inline cnp.ndarray allocate(object size, bint as_integers):
    cdef cnp.npy_intp length
    if type(size) is int and 0 <= size < MANY_DRAWS:
        length = size
        return cnp.PyArray_EMPTY(1, &length, cnp.NPY_INT64 if as_integers else cnp.NPY_DOUBLE, False)
    return np.empty(size, np.int64 if as_integers else np.float64)


cdef inline bint read_numbers(Cycle* cycles, tuple parameters, int count) except -1:
    """False unless they are all plain numbers."""
    cdef int j
    for j in range(count):
        if not isinstance(parameters[j], (float, int)):
            return False
        cycles[j] = Cycle(&cycles[j].scalar, 1, 1, parameters[j])
    return True


cdef inline bint is_whole(object trials) except -1:
    """NumPy has its own rules for a number of trials of any other type."""
    return 0 <= trials <= MOST_COUNT if type(trials) is int else np.asarray(trials).dtype.kind == "i"


cpdef draw(Source source, int code, tuple parameters, size, out=None, bint as_integers=False):
    """Draw from the family with that code, into `out` if it is given. Any parameters past its own are ignored.

    Single draws come through here, so it reads the arrays directly.
    """
    cdef Family family = <Family>code
    cdef Cycle[3] cycles
    cdef Stream stream
    cdef cnp.ndarray array = None
    cdef double single
    cdef int64_t whole
    cdef void* target = <void*>&whole if as_integers else <void*>&single
    cdef Py_ssize_t count = 1
    cdef int j
    if not BETA <= code <= NEGATIVE_BINOMIAL or HURDLE <= family <= INVERSE_GAMMA:
        raise ValueError("the family has no sampler")
    if source is None or len(parameters) < parameter_count(family) or as_integers and out is not None:
        raise ValueError("the arguments do not suit the family")
    if as_integers and family == BINOMIAL and not is_whole(parameters[0]):
        return None

    if out is not None:
        if not (
            cnp.PyArray_CheckExact(out) and cnp.PyArray_ISCARRAY(out)
            and cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE and (size is None or out.shape == shape_of(size))
        ):
            return None
        array = out
    elif size is not None:
        array = allocate(size, as_integers)

    if not read_numbers(cycles, parameters, parameter_count(family)):
        held = []
        for j in range(parameter_count(family)):
            if isinstance(parameters[j], (str, bytes)):
                return None
            held.append(as_doubles(parameters[j]))
        try:
            shape = np.broadcast(*held, 0 if array is None else array).shape
        except ValueError:
            return None
        result = allocate(shape, as_integers) if array is None else array
        if shape != (<object>result).shape or not result.size:
            return None
        if out is not None and np.may_share_memory(held[0], out):
            return None
        for j in range(parameter_count(family)):
            held[j] = read_cycle(&cycles[j], held[j], result)
        if shape:
            array = result
    if not is_ordinary(family, cycles, as_integers):
        return None

    if array is not None:
        target, count = cnp.PyArray_DATA(array), cnp.PyArray_SIZE(array)
    if count <= FEW_DRAWS:
        stream.source, stream.spares = source.bits, 0
        source.acquire()
        fill(&stream, family, cycles, target, count, as_integers)
        source.release()
    else:
        seed_from(&stream, source.bit_generator)
        if count < MANY_DRAWS:
            fill(&stream, family, cycles, target, count, as_integers)
        else:
            with nogil:
                fill(&stream, family, cycles, target, count, as_integers)
    if array is not None:
        return array
    return <object>whole if as_integers else <object>single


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


def dirichlet(Source source not None, alpha, size):
    """Draw shares with the concentrations `alpha`."""
    cdef cnp.ndarray array = as_doubles(alpha)
    if array.ndim != 1 or array.shape[0] == 0:
        return None
    cdef const double[::1] concentrations = array
    cdef Py_ssize_t categories = concentrations.shape[0]
    if not all_within(&concentrations[0], categories, 1e-320, 1e300):
        return None
    shape = () if size is None else shape_of(size)
    result = np.empty((*shape, categories))
    cdef double[:, ::1] out = result.reshape(-1, categories)
    cdef bint blocks_are_wasteful = out.shape[0] <= FEW_DRAWS or categories > MANY_CATEGORIES
    if blocks_are_wasteful and not all_within(&concentrations[0], categories, 0, 1):
        # With a concentration over 1, one Gamma is sure not to underflow, so they can simply be normalised.
        draw(source, SCALED_GAMMA, (array, 1.0), None, result)
        normalise_rows(out)
        return result
    if categories > MOST_CATEGORIES:
        return None
    cdef double[:, ::1] blocks = np.empty((categories, BLOCK))
    cdef Stream stream
    seed_from(&stream, source.bit_generator)
    if out.shape[0] * categories < MANY_DRAWS:
        fill_dirichlet(&stream, concentrations, blocks, out)
    else:
        with nogil:
            fill_dirichlet(&stream, concentrations, blocks, out)
    return result
