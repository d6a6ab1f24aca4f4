from tossup._core.family cimport Family
from tossup._core.lanes cimport LANES, CacheLine
from tossup._core.models.expansion cimport Expansion


cdef struct BetaShapes:
    # Beta(a, b) variables. A Gamma is the limit of b X as b grows, and a t is Beta(df / 2, 1 / 2) in df / (df + t**2).
    Family family
    int count  # of lanes, in whole vectors
    CacheLine aligned
    double a[LANES]
    double b[LANES]
    double per_a[LANES]
    double per_b[LANES]  # 0 for a Gamma
    double amplitude[LANES]  # the moment at the mean, or for a t 1 / B(a, b); NaN if the shapes are out of range
    double reach[LANES]  # the half deviance up to which the expansion holds
    Expansion expansion


cdef struct Tails:
    CacheLine aligned
    double x[LANES]
    double y[LANES]  # 1 - x with its own digits, or 1 for a Gamma
    # What `find_tails` finds there. The smaller tail has relative accuracy.
    double below[LANES]
    double above[LANES]
    double moment[LANES]  # x**a y**b / B(a, b), which is the density of log(x / y)
    double gap[LANES]  # a y - b x, which is the slope of that density's logarithm


cdef void describe_shapes(
    BetaShapes* shapes, Family family, const double* first, const double* second, int count
) noexcept nogil
cdef void find_tails(const BetaShapes* shapes, Tails* tails) noexcept nogil
cdef void find_odds(
    const BetaShapes* shapes, const double* below, const double* above, double last_step, double* odds
) noexcept nogil
