# A contrast's quantiles by the sweep, without a guess and with one. quantile.pyx explains the method.

from tossup._core.integrating.contrast cimport Contrast


cdef double contrast_quantile(const Contrast* contrast, double q) noexcept nogil
cdef double corrected_quantile(const Contrast* contrast, double q, double guess, double rate) noexcept nogil
