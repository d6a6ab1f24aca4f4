from tossup._core.integrating.integrator cimport Sweep


cpdef enum Kind:
    DIFFERENCE  # best rival - pivot
    LIFT  # (best rival - pivot) / |pivot|
    MARGINAL  # the pivot itself, in a sweep of one arm


cpdef enum Function:
    CDF
    PDF
    QUANTILE
    SF  # of two independent arms only


cdef struct Contrast:
    Sweep* sweep  # its arms are described and placed; the pivot is moved about
    Py_ssize_t pivot
    Kind kind
    # A mixture has further sets of arms after the sweep's own, and a weight for each set. Or 1 and NULL.
    Py_ssize_t components
    const double* weights


cdef extern from *:
    """
    #define TOSSUP_LEAST_MARGIN 1e-270
    """
    # In standard units, the smallest margin that the integrator resolves. Nodes crowd further in still, and
    # this leaves them 38 orders of magnitude before floats underflow.
    const double LEAST_MARGIN "TOSSUP_LEAST_MARGIN"


cdef double contrast_cdf(const Contrast* contrast, double x) noexcept nogil
cdef double contrast_pdf(const Contrast* contrast, double x) noexcept nogil
