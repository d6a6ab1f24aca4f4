# Scratch memory that NumPy owns. It is aligned to a cache line, because a vector that lies across two costs double.

cdef enum:
    CACHE_LINE = 64  # the bytes in a cache line


cdef inline object allocate(Py_ssize_t doubles):
    """An array of zeros, with room for that many doubles after `aligned` has skipped to a cache line."""
    import numpy as np
    return np.zeros(doubles + CACHE_LINE // sizeof(double))


cdef inline double* aligned(double[::1] memory) noexcept nogil:
    """The first address in `memory` that begins a cache line."""
    return <double*>(<char*>&memory[0] + (CACHE_LINE - <size_t>&memory[0] % CACHE_LINE) % CACHE_LINE)
