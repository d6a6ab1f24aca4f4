from tossup._core.integrator cimport Sweep


cdef enum Kind:  # the values of `_kind` in tossup.comparison.contrasts
    DIFFERENCE = 0  # best rival - pivot
    LIFT = 1  # (best rival - pivot) / |pivot|
    MARGINAL = 2  # the pivot itself, in a sweep of one arm


cdef struct Contrast:
    Sweep* sweep  # its arms are described and placed; the pivot is moved about
    Py_ssize_t pivot
    Kind kind


cdef double contrast_cdf(const Contrast* contrast, double x) noexcept nogil
cdef double contrast_pdf(const Contrast* contrast, double x) noexcept nogil
cdef double contrast_quantile(const Contrast* contrast, double q) noexcept nogil
