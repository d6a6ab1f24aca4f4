# What the search for a quantile is given. A miss is the probit of the CDF at a trial point, less that of the target.

cdef struct Axis:
    # The variable w that a search moves: a contrast itself, or the log of a positive arm or of a ratio.
    bint logarithmic
    double least, most
    double resolution  # values nearer to 0 than this are 0


ctypedef double (*Cdf)(const void* subject, double w) noexcept nogil


cdef struct Problem:
    Cdf cdf  # which is NaN if it fails
    const void* subject
    Axis axis
    # The most that the product of the last two misses may be; and the same after two trials, when a good start has
    # shown the curvature to be slight.
    double tolerance, first_tolerance


cdef extern from *:
    const double LOG_RANGE "575"  # log(1e250): a quantile is 0 or inf past that many times the arms' scale
    const double LOG_FLOAT_RANGE "700"  # exp of this, or of its negative, is a normal float
    const double FARTHEST "1e280"  # leaves room to add an arm's own position without overflow
    # Within this miss, the CDF is straight enough for a secant's error to be predicted.
    const double NEAR_MISS "1e-2"
    const double LOG_RESOLUTION "1e-17"  # exp(w) cannot tell a smaller w from 0.


cdef double solve(const Problem* problem, double target, double w, double slope) noexcept nogil
