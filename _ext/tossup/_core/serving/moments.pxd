# A linear arm's evidence, which follows its statistics: the sums of reward * u, the upper part of those of u u', and an
# origin.
#
# u is 1 and then the features less the origin, which is the first vector that the row was given. Raw sums of a feature
# such as a Unix time would lose its variance to rounding. The origin's own first entry says whether it is set.

from tossup._core.serving.regression cimport Shape, add_outer, add_scaled, shape_for


cdef inline Py_ssize_t origin_at(Shape shape) noexcept nogil:
    return (shape.size + 1) * shape.pitch


cdef inline Shape shape_within(Py_ssize_t doubles) noexcept nogil:
    """Of the moments that take this many. If none do, it is the largest that take fewer."""
    cdef Py_ssize_t features = 0
    while origin_at(shape_for(features + 1)) + shape_for(features + 1).pitch <= doubles:
        features += 1
    return shape_for(features)


cdef inline void adopt_origin(double* moments, const double* origin, Shape shape) noexcept nogil:
    cdef Py_ssize_t i
    if moments[origin_at(shape)] == 0:
        for i in range(shape.pitch):
            moments[origin_at(shape) + i] = origin[i]


cdef inline void add_vector(
    double* moments, const double* x, double trials, double reward, Shape shape, double* u
) noexcept nogil:
    """`x` starts with a 1, and `u` is room for a vector."""
    cdef Py_ssize_t i
    adopt_origin(moments, x, shape)
    for i in range(shape.pitch):
        u[i] = x[i] - moments[origin_at(shape) + i] * (i > 0)
    add_scaled(moments, u, reward, shape.pitch)
    if trials:
        add_outer(moments + shape.pitch, u, trials, shape, False)


cdef inline void add_moments(double* moments, const double* more, double sign, Shape shape) noexcept nogil:
    cdef const double* sums = more + shape.pitch
    cdef const double* theirs = more + origin_at(shape)
    cdef const double* ours = moments + origin_at(shape)
    cdef double shift, lead
    cdef Py_ssize_t i, j
    adopt_origin(moments, theirs, shape)
    if theirs[0] == 0:  # they are empty
        return
    for i in range(shape.size):
        shift = theirs[i] - ours[i]
        lead = sums[i] + shift * sums[0]
        moments[i] += sign * (more[i] + shift * more[0])
        for j in range(i, shape.size):
            moments[(i + 1) * shape.pitch + j] += sign * (
                sums[i * shape.pitch + j] + shift * sums[j] + (theirs[j] - ours[j]) * lead)
