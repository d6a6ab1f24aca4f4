from tossup._core.sampling.sampler cimport Stream


cdef void poissons(Stream* stream, const double* means, double* out, int n) noexcept nogil
cdef void binomials(Stream* stream, const double* trials, const double* chances, double* out, int n) noexcept nogil
