# Two arms with few events, laid on one grid. convolution.pyx explains the method.
#
# Call `prepare_convolution` once, and then ask for any number of points.

from tossup._core.family cimport Family
from tossup._core.integrating.contrast cimport Kind
from tossup._core.lanes cimport CacheLine


cdef enum:
    MOST_WINDOW = 128  # nodes for one arm


cdef struct GridArm:
    # A Beta arm on the grid, in its units.
    CacheLine aligned
    double values[MOST_WINDOW]  # from `first` on, its density times the grid's weights; then its CDF, once integrated
    double a, b, mean, variance, third, fourth, top
    double log_normaliser  # of its density
    int first, count
    bint is_integrated


cdef struct Convolution:
    GridArm arms[2]  # the contrast is of the second with the first
    double unit  # the grid's, as a rate
    double scale  # the grid's unit, in that of the contrast
    bint is_lift


cdef bint prepare_convolution(
    Convolution* pair, Family family, const double* first, const double* second, Py_ssize_t stride, Kind kind
) noexcept nogil
cdef double convolved_cdf(Convolution* pair, double x) noexcept nogil
cdef double convolved_quantile(Convolution* pair, double q) noexcept nogil
