# One feature at a time, over all the arms, read straight from their moments. `rows` are the live arms' rows.
#
# As in `moments`, u is the feature's value less an origin, which is a value that it has had.

from libc.math cimport fabs

from tossup._core.serving.moments cimport origin_at
from tossup._core.serving.regression cimport Shape
from tossup._core.serving.arm_statistics cimport REAL_WIDTH


cdef struct Spread:
    double trials, total, squares  # the sums of 1, u and u²


cdef inline const double* first_origin(
    const double* rows, Py_ssize_t arms, Py_ssize_t width, Shape shape
) noexcept nogil:
    """The origin of the first arm that has trials, or NULL if none has."""
    cdef const double* moments
    cdef Py_ssize_t arm
    for arm in range(arms):
        moments = rows + arm * width + REAL_WIDTH
        if moments[shape.pitch] > 0:
            return moments + origin_at(shape)
    return NULL


cdef inline Spread arm_spread(const double* row, Shape shape, Py_ssize_t feature, double origin) noexcept nogil:
    cdef const double* moments = row + REAL_WIDTH
    cdef const double* sums = moments + shape.pitch
    cdef double shift = moments[origin_at(shape) + feature] - origin
    return Spread(
        sums[0], sums[feature] + shift * sums[0],
        sums[feature * shape.pitch + feature] + shift * (2 * sums[feature] + shift * sums[0]))


cdef inline Spread pooled_spread(
    const double* rows, Py_ssize_t arms, Py_ssize_t width, Shape shape, Py_ssize_t feature, double origin
) noexcept nogil:
    cdef Spread pooled = Spread(0, 0, 0), own
    cdef Py_ssize_t arm
    for arm in range(arms):
        own = arm_spread(rows + arm * width, shape, feature, origin)
        pooled.trials += own.trials
        pooled.total += own.total
        pooled.squares += own.squares
    return pooled


cdef inline double indicator_step(
    const double* rows, Py_ssize_t arms, Py_ssize_t width, Shape shape, Py_ssize_t feature, double origin
) noexcept nogil:
    """The distance between the values of an indicator, which is a feature with just two; or 0 for any other feature.

    An indicator's u is 0 or the step, so each arm's sum of u² is the step times its sum of u. One arm's sums always
    have some ratio, but no other kind of feature gives two arms the same ratio to nine digits.
    """
    cdef double step = 0
    cdef Py_ssize_t agreeing = 0, arm
    cdef Spread own
    for arm in range(arms):
        own = arm_spread(rows + arm * width, shape, feature, origin)
        if not own.squares > 0:
            continue
        if agreeing == 0 and own.total != 0:
            step = own.squares / own.total
        if not fabs(own.squares - step * own.total) <= 1e-9 * own.squares:
            return 0
        agreeing += 1
    return fabs(step) if agreeing > 1 else 0
