# A contrast between one arm of a sweep, the pivot, and the best of the others. contrast.pyx explains the method.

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
    # A mixture has further sets of arms after the sweep's own, each with a weight. Otherwise these are 1 and NULL.
    Py_ssize_t components
    const double* weights


cdef extern from *:
    # In standard units, the smallest margin that the integrator resolves. Nodes crowd further in still, and
    # this leaves them 38 orders of magnitude before floats underflow.
    const double LEAST_MARGIN "1e-270"


cdef double contrast_cdf(const Contrast* contrast, double x) noexcept nogil
cdef double contrast_pdf(const Contrast* contrast, double x) noexcept nogil


cdef inline Contrast single_contrast(Sweep* sweep, Py_ssize_t pivot, Kind kind) noexcept nogil:
    """The contrast among the sweep's own arms, which are not a mixture."""
    return Contrast(sweep=sweep, pivot=pivot, kind=kind, components=1, weights=NULL)
