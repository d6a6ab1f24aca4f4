from tossup._core.family cimport Family
from tossup._core.models.columns cimport Column


cdef void log_densities(Family family, const Column* columns, double* out, Py_ssize_t size) noexcept nogil
