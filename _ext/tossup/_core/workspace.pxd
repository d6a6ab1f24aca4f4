# Scratch memory that NumPy owns, and whose rows of lanes begin on cache lines.

cdef enum:
    LINE = 64  # bytes


cdef inline object allocate(Py_ssize_t doubles):
    import numpy as np
    return np.zeros(doubles + LINE // sizeof(double))


cdef inline double* aligned(double[::1] memory) noexcept nogil:
    return <double*>(<char*>&memory[0] + (LINE - <size_t>&memory[0] % LINE) % LINE)
