# Positions on the real line, as the unevaluated sum of two doubles (Dekker, 1971).
#
# One double cannot tell 1 - 1e-20 from 1, nor place a node within an arm at 1e9 with a scale of 1e-6.
# Only positions need the extra digits: all other arithmetic is on distances between them.

cdef struct Point:
    double hi
    double lo


cdef inline Point point(double x) noexcept nogil:
    return Point(x, 0)


cdef inline Point exact_sum(double x, double y) noexcept nogil:
    """Knuth's two-sum, for finite x and y."""
    cdef double total = x + y
    cdef double from_y = total - x
    return Point(total, (x - (total - from_y)) + (y - from_y))


cdef inline Point moved(Point start, double by) noexcept nogil:
    """start + by, without rounding to one double."""
    cdef Point rough = exact_sum(start.hi, by)
    return exact_sum(rough.hi, rough.lo + start.lo)


cdef inline double distance(Point high, Point low) noexcept nogil:
    """high - low. One of them may be infinite."""
    return (high.hi - low.hi) + (high.lo - low.lo)


cdef inline bint coincide(Point x, Point y) noexcept nogil:
    return x.hi == y.hi and x.lo == y.lo


cdef inline Point higher(Point x, Point y) noexcept nogil:
    return y if distance(y, x) > 0 else x
