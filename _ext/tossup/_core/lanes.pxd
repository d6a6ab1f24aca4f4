# Helpers for doing the same arithmetic on many numbers at once (SIMD).
#
# A kernel holds its numbers side by side in short arrays, and each place in them is a lane. It loops over the lanes
# without calls or branches, so that the C compiler can use vector instructions. A condition is kept as an array of
# flags, and `x if flag else y` compiles to a selection instead of a jump.
#
# Loops cover whole vectors only. A lane then takes the same instructions, and so rounds in the same way, whatever is
# beside it.

cdef enum:
    LANES = 32  # A block is several vectors, so that the CPU can overlap their long chains of arithmetic.
    VECTOR = 8  # The widest vector, that of AVX-512, holds this many doubles.


cdef extern from *:
    """
    #ifdef _MSC_VER
    typedef struct { __declspec(align(64)) char unused; } CacheLine;
    #else
    typedef struct { _Alignas(64) char unused; } CacheLine;
    #endif
    """
    # As a member of a struct, it aligns the arrays that follow. A vector that lies across two lines costs double.
    ctypedef struct CacheLine:
        pass


cdef inline int whole_vectors(int count) noexcept nogil:
    """Round a count of lanes up to a multiple of VECTOR."""
    return (count + VECTOR - 1) // VECTOR * VECTOR


cdef inline void pad(double* values, int count) noexcept nogil:
    """Fill the last vector's spare lanes with copies of the last value."""
    cdef int n
    for n in range(count, whole_vectors(count)):
        values[n] = values[count - 1]


cdef inline double vector_total(const double* values) noexcept nogil:
    """Add up one vector, in a fixed order."""
    return ((values[0] + values[4]) + (values[2] + values[6])) + ((values[1] + values[5]) + (values[3] + values[7]))


cdef inline double dot(const double* x, const double* y, Py_ssize_t count) noexcept nogil:
    """The dot product. A compiler may not reorder one running sum, so this keeps a sum for each lane."""
    cdef double[VECTOR] sums
    cdef Py_ssize_t vector, n
    for n in range(VECTOR):
        sums[n] = 0
    for vector in range(count // VECTOR):
        for n in range(VECTOR):
            sums[n] += x[vector * VECTOR + n] * y[vector * VECTOR + n]
    cdef double total = vector_total(sums)
    for n in range(count - count % VECTOR, count):
        total += x[n] * y[n]
    return total


cdef inline bint any_set(const double* flags, int count) noexcept nogil:
    """Whether any flag is set. Flags are the doubles 0 and 1, which vectorise with the arithmetic around them."""
    cdef long long found = 0
    cdef int n
    for n in range(count):
        found += flags[n] != 0
    return found != 0
